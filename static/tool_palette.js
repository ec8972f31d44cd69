// The selected tool and class, the brush size, and which classes are shown.

import { selectControl } from "./controls.js";
import { getElement, queryAll } from "./dom.js";
import { canErase } from "./gesture_overlay.js";

const findControl = (action, value) =>
  document.querySelector(`[data-action=${action}][value="${value}"]`);

// The only place that decides which tool a photo starts with. A box costs fewer actions than
// strokes only on an empty mask of one class.
function getDefaultTool({ item, style }) {
  const isEmpty = !item?.box && !item?.guidance?.strokes.length;
  return isEmpty && style.colours.length === 1 ? "box" : "guide";
}

// Events: "reveal", when a class that may have been hidden is shown.
export class ToolPalette extends EventTarget {
  #viewer;
  #overlay;
  #editor;
  #chosenTool = null; // overrides the default, until the reviewer chooses the default tool again

  constructor(viewer, overlay, editor) {
    super();
    this.#viewer = viewer;
    this.#overlay = overlay;
    this.#editor = editor;
    overlay.colours = viewer.style.colours;
    this.selectClass(1);
    getElement("brush-size").addEventListener("input", () => this.#scaleBrush(1));
  }

  get #isMulticlass() {
    return this.#viewer.style.colours.length > 1;
  }

  get actions() {
    return {
      selectTool: (event, control) => {
        if (event.key === "Escape") this.#editor.cancelGestures();
        this.chooseTool(control.value);
      },
      selectClass: (_, control) => this.selectClass(Number(control.value)),
      markAbsent: () => this.#editor.markAbsent(),
      toggleDivide: (_, control) => {
        this.#editor.dividesBoxes = !this.#editor.dividesBoxes;
        control.ariaPressed = String(this.#editor.dividesBoxes);
      },
      shrinkBrush: () => this.#scaleBrush(0.75),
      growBrush: () => this.#scaleBrush(1.33),
      toggleClass: (_, control) => this.#toggleClass(Number(control.value)),
      toggleSelectedClass: () =>
        this.#isMulticlass && !this.#overlay.isErasing && this.#toggleClass(this.#editor.classId),
    };
  }

  // Call this when another item is shown.
  reset() {
    const { item } = this.#viewer;
    this.showAllClasses();
    this.selectClass(item?.data.region ? (item.shapes[0]?.classId ?? 1) : this.#editor.classId);
    getElement("divide").hidden = !this.#editor.canDivideBoxes;
    this.render();
  }

  // Call this when the mask or its guidance has changed. It does not interrupt a drag.
  render() {
    const { item } = this.#viewer;
    const tool = this.#chosenTool ?? getDefaultTool(this.#viewer);
    selectControl(findControl("selectTool", tool));
    this.#overlay.tool = getElement("review").dataset.tool = tool;
    if (this.#overlay.isErasing && !canErase(tool)) this.selectClass(this.#editor.classId);
    const absentClassIds = item?.guidance?.absent_classes ?? [];
    for (const button of queryAll("[data-action=selectClass]")) {
      button.classList.toggle("absent", absentClassIds.includes(Number(button.value)));
    }
    this.#viewer.repaint();
  }

  chooseTool(tool) {
    this.#overlay.cancel();
    this.#chosenTool = tool === getDefaultTool(this.#viewer) ? null : tool;
    this.render();
  }

  // Class 0 is the background. It leaves the editor's class for the tools that cannot erase.
  selectClass(classId) {
    const control = findControl("selectClass", classId);
    selectControl(control);
    this.#overlay.isErasing = classId === 0;
    if (classId === 0) {
      if (!canErase(this.#overlay.tool)) this.chooseTool("guide");
    } else {
      this.#editor.classId = classId;
      this.#overlay.colour = control.dataset.colour;
      if (this.#viewer.style.hiddenClasses.has(classId)) this.#toggleClass(classId);
    }
    this.#viewer.repaint();
  }

  showAllClasses() {
    this.#viewer.style.hiddenClasses.clear();
    for (const button of queryAll("[data-action=toggleClass]")) button.ariaPressed = "true";
    this.dispatchEvent(new Event("reveal"));
  }

  #toggleClass(classId) {
    const { hiddenClasses } = this.#viewer.style;
    if (hiddenClasses.delete(classId)) this.dispatchEvent(new Event("reveal"));
    else hiddenClasses.add(classId);
    findControl("toggleClass", classId).ariaPressed = String(!hiddenClasses.has(classId));
    this.#viewer.repaint();
  }

  #scaleBrush(factor) {
    const slider = getElement("brush-size");
    slider.value = Math.round(slider.value * factor);
    this.#overlay.radius = Number(slider.value);
    this.#viewer.repaint();
  }
}
