// Bind buttons and keyboard shortcuts. The markup defines each shortcut, in `data-key`.

import { getElement, queryAll } from "./dom.js";
import { getShortcutKey } from "./keys.js";
import { getDashPattern } from "./rendering.js";
import { toRegionPath } from "./review_item.js";

const PAN_OFFSETS = {
  arrowleft: [-60, 0],
  arrowright: [60, 0],
  arrowup: [0, -60],
  arrowdown: [0, 60],
};
// A key that takes a digit after it, on a page that has its action.
const PROMPT_BY_PREFIX = { c: "promptCriterion", e: "promptRepair" };
const TEXT_FIELDS = "textarea, select, input:not([type=range], [type=checkbox], [type=radio])";

let noticeTimer = null;

export function showNotice(text, durationMs = 2500) {
  const notice = getElement("notice");
  notice.textContent = text;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => notice.replaceChildren(), durationMs);
}

export function selectControl(control) {
  for (const other of queryAll(`[data-action=${control.dataset.action}]`)) {
    other.ariaPressed = String(other === control);
  }
}

// Draws each class's line in the legend, and returns the classes' colours.
export function drawLegend() {
  return queryAll("[data-colour]").map((entry, index) => {
    const context = entry.querySelector("canvas").getContext("2d");
    Object.assign(context, { strokeStyle: entry.dataset.colour, lineWidth: 3 });
    context.setLineDash(getDashPattern(index + 1));
    context.stroke(new Path2D("M0 6h44"));
    return entry.dataset.colour;
  });
}

export function createViewActions(viewer, overlay) {
  return {
    zoomIn: () => viewer.zoom(1.4),
    zoomOut: () => viewer.zoom(1 / 1.4),
    toggleFit: () => viewer.toggleFit(),
    selectTool: (_, control) => {
      selectControl(control);
      overlay.cancel();
      overlay.tool = control.closest("main").dataset.tool = control.value;
      viewer.repaint();
    },
    closePolygon: () => {
      const isOpen = overlay.corners.length > 0;
      overlay.closePolygon();
      return isOpen;
    },
  };
}

// Hatches the region in which a dispute's masks differ. Returns the action that toggles it.
export function createDifferenceToggle(viewer) {
  const button = getElement("differences");
  if (!button) return () => {};
  const path = toRegionPath(JSON.parse(button.dataset.region));
  const { hatchedRegions } = viewer.style;
  const toggleDifferences = () => {
    hatchedRegions.differences = hatchedRegions.differences ? null : path;
    button.ariaPressed = String(Boolean(hatchedRegions.differences));
    viewer.repaint();
  };
  toggleDifferences();
  return toggleDifferences;
}

// `actions` has a function for each `data-action`, which receives the event and the control.
export function bindControls(actions, viewer) {
  const setHeld = (control, isHeld) => {
    viewer.style[control.dataset.hold] = isHeld;
    viewer.repaint();
  };
  const findControl = (key) =>
    queryAll("[data-key]").find((control) => control.dataset.key.split(" ").includes(key));
  let prefix = ""; // the previous key, if a digit must follow it

  addEventListener("keydown", (event) => {
    let key = getShortcutKey(event);
    if (key === "z" && (event.ctrlKey || event.metaKey)) key = "u";
    else if (event.ctrlKey || event.metaKey || event.altKey || key === "shift") return;
    if (event.target.matches?.(TEXT_FIELDS)) return;
    if (key in PAN_OFFSETS && event.target.type === "range") return;
    const control = findControl(/\d/.test(key) ? prefix + key : key);
    prefix = PROMPT_BY_PREFIX[key] in actions ? key : "";
    if (prefix) actions[PROMPT_BY_PREFIX[prefix]]();
    else if (key in PAN_OFFSETS) viewer?.pan(...PAN_OFFSETS[key]);
    else if (key === "enter" && !event.repeat && actions.closePolygon()) event.preventDefault();
    else if (control?.dataset.hold) setHeld(control, true);
    else if (control && (!event.repeat || "repeats" in control.dataset)) {
      if (control.dataset.action) actions[control.dataset.action](event, control);
      else control.click();
    } else if (!event.repeat || key === "tab") return;
    event.preventDefault(); // a held Enter would press a focused button repeatedly
  });
  addEventListener("keyup", (event) => {
    const control = findControl(getShortcutKey(event));
    if (control?.dataset.hold) setHeld(control, false);
  });
  addEventListener("blur", () => {
    for (const control of queryAll("[data-hold]")) setHeld(control, false);
  });

  document.addEventListener("click", (event) => {
    const control = event.target.closest("[data-action]");
    if (!control || control.disabled) return;
    if (event.detail) control.blur(); // or a stray Space would press it again
    actions[control.dataset.action](event, control);
  });
  for (const control of queryAll("[data-hold]")) {
    control.addEventListener("pointerdown", (event) => {
      control.setPointerCapture(event.pointerId);
      setHeld(control, true);
    });
    control.addEventListener("lostpointercapture", () => setHeld(control, false));
    control.addEventListener("contextmenu", (event) => event.preventDefault());
  }
}
