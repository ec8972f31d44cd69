// The photo with its editing tools, for editor.html. It tracks how long a mask has been on screen.

import { callApi, describeError } from "./api.js";
import { bindControls, createViewActions, drawLegend, showNotice } from "./controls.js";
import { getElement } from "./dom.js";
import { GestureOverlay } from "./gesture_overlay.js";
import { MaskEditor } from "./mask_editor.js";
import { bindPointerEvents } from "./pointers.js";
import { toRegionPath } from "./review_item.js";
import { Spectra } from "./spectra.js";
import { ToolPalette } from "./tool_palette.js";
import { MIN_VIEW_MS, Viewer } from "./viewer.js";

export const TOO_QUICK_MESSAGE = "Too quick: this mask is not judged yet.";
export const noWoundLabel = getElement("review").dataset.noWound;

// Events: "change", when a gesture or its undo has changed the item.
export class Workspace extends EventTarget {
  overlay = new GestureOverlay();
  viewer = new Viewer(getElement("view"), getElement("overview"), drawLegend(), this.overlay);
  editor = new MaskEditor(this.viewer, this.overlay, getElement("alternative-masks"));
  photoShownTime = null;
  #palette = new ToolPalette(this.viewer, this.overlay, this.editor);
  #spectra = getElement("spectra") && new Spectra(this.viewer);
  #maskShownTime = null;
  #itemShownTime = null; // its name appears before the photo has loaded
  #isUncertaintyShown = false;

  // `actions` has the page's own functions, by `data-action`.
  constructor(actions) {
    super();
    const { viewer, overlay, editor } = this;
    const palette = this.#palette;
    bindControls(
      {
        ...createViewActions(viewer, overlay),
        ...palette.actions,
        resizeMask: (_, control) => editor.applyGesture({ tool: control.value }),
        nextAlternative: () => editor.selectNextAlternative(),
        toggleUncertainty: () => this.#toggleUncertainty(),
        ...actions,
      },
      viewer,
    );
    bindPointerEvents(viewer, overlay);
    viewer.addEventListener("painted", () => this.#recordSeen());
    palette.addEventListener("reveal", () => this.resetSeen());
    editor.addEventListener("notice", (event) => showNotice(...event.detail));
    editor.addEventListener("change", (event) => {
      this.resetSeen();
      if (event.detail.tool === "pick") viewer.revealMask();
      palette.render();
      this.dispatchEvent(new Event("change"));
    });
    editor.addEventListener("undone", () => {
      palette.showAllClasses(); // the undone gesture may have changed a class that is now hidden
      palette.render();
      this.dispatchEvent(new Event("change"));
    });
    editor.addEventListener("polygonrestored", (event) => {
      palette.selectClass(event.detail);
      palette.chooseTool("polygon");
    });
  }

  show(item) {
    this.photoShownTime = null;
    this.#itemShownTime = performance.now();
    this.viewer.show(item);
    this.#palette.reset();
    this.editor.setItem(item);
    this.#spectra?.update();
    this.#renderUncertainty();
  }

  // Restarts the minimum viewing time, from the next paint.
  resetSeen() {
    this.#maskShownTime = null;
    delete getElement("review").dataset.seen;
    this.viewer.repaint();
  }

  #recordSeen() {
    if (this.viewer.style.isMaskHidden || this.#maskShownTime !== null) return;
    this.#maskShownTime = performance.now();
    this.photoShownTime ??= this.#maskShownTime;
    getElement("review").dataset.seen = this.viewer.item.data.photo;
  }

  // Returns whether `verdict` can be given at `time`. If it cannot, this shows why.
  checkVerdict(verdict, time) {
    const blockingMessage = this.#getBlockingMessage(verdict, time);
    if (blockingMessage) {
      showNotice(blockingMessage);
      return false;
    }
    const { item, style } = this.viewer;
    const hasHiddenClass = item.shapes.some(({ classId }) => style.hiddenClasses.has(classId));
    if (verdict.decision !== "accept" || !hasHiddenClass) return true;
    this.#palette.showAllClasses();
    showNotice("Not accepted: a class was hidden. Check the whole mask, then accept.", 5000);
    return false;
  }

  #getBlockingMessage({ decision, nothing_here }, time) {
    const { overlay, editor } = this;
    const { item, style } = this.viewer;
    const isAccept = decision === "accept";
    const acceptsMask = isAccept && !nothing_here;
    if (overlay.isDrawing) {
      return overlay.corners.length ? "Close the polygon first, or press Esc." : TOO_QUICK_MESSAGE;
    }
    // A slow repair blocks only the acceptance of the mask that it is about to change.
    if (editor.isPending && (!editor.isSlow || acceptsMask)) {
      return "Wait for the repair, or cancel it with Undo.";
    }
    if (!item.preview) {
      const canSkip = decision === "skip" && time - this.#itemShownTime >= MIN_VIEW_MS;
      return canSkip ? null : "The photo has not loaded yet. Wait, or skip it.";
    }
    if (isAccept && style.isMaskHidden) return "Not accepted: the mask is hidden.";
    if (this.#maskShownTime === null || time - this.#maskShownTime < MIN_VIEW_MS) {
      return TOO_QUICK_MESSAGE;
    }
    if (acceptsMask && !item.box && (item.data.blank || item.mask !== item.data.mask)) {
      const alternative = item.data.region ? "reject it" : `press “${noWoundLabel}” if that is so`;
      return `Nothing is marked. Draw a stroke or a box, or ${alternative}.`;
    }
    return null;
  }

  #toggleUncertainty() {
    if (!this.viewer.item?.data.has_probabilities) {
      return showNotice("The model’s uncertainty is not available for this photo.");
    }
    this.#isUncertaintyShown = !this.#isUncertaintyShown;
    this.#renderUncertainty();
  }

  async #renderUncertainty() {
    const { item, style } = this.viewer;
    const isAvailable = Boolean(item?.data.has_probabilities);
    const isShown = isAvailable && this.#isUncertaintyShown;
    Object.assign(getElement("uncertainty"), { ariaPressed: isShown, disabled: !isAvailable });
    style.hatchedRegions.uncertainty = null;
    this.viewer.repaint();
    if (!isShown) return;
    try {
      item.uncertainty ??= await callApi(`proposals/${item.data.proposal}/uncertainty`);
    } catch (error) {
      return showNotice(describeError(error));
    }
    if (item !== this.viewer.item || !this.#isUncertaintyShown) return;
    style.hatchedRegions.uncertainty = toRegionPath(item.uncertainty, item.data);
    this.viewer.repaint();
  }
}
