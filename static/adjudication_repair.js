// An adjudicator repairs one of a dispute's masks, and rules with the result.

import { createDifferenceToggle, showNotice } from "./controls.js";
import { getElement } from "./dom.js";
import { ReviewItem, UnreadableFileError } from "./review_item.js";
import { Workspace } from "./workspace.js";

const form = getElement("ruling-form");
const item = new ReviewItem(JSON.parse(form.dataset.item));
let isSubmitted = false;

function submitRuling({ timeStamp }, isEmpty) {
  const verdict = { decision: "accept", nothing_here: isEmpty };
  if (isSubmitted || !workspace.checkVerdict(verdict, timeStamp)) return;
  isSubmitted = true;
  form.elements.mask.value = item.mask;
  form.elements.nothing_here.value = isEmpty;
  form.submit();
}

const workspace = new Workspace({
  accept: (event) => submitRuling(event, false),
  acceptEmpty: (event) => submitRuling(event, true),
  undo: () => workspace.editor.undo() || showNotice("Nothing to undo."),
  toggleDifferences: () => toggleDifferences(),
});
const toggleDifferences = createDifferenceToggle(workspace.viewer);
workspace.show(item);

// Unsent gestures must not be replayed on a repair that starts from another mask.
addEventListener("pagehide", () => {
  workspace.overlay.cancel();
  workspace.editor.cancelGestures();
  workspace.editor.storeUnsent();
  isSubmitted = false; // the browser may restore this page from its back/forward cache
});

try {
  await item.load("preview");
  workspace.viewer.repaint();
} catch (error) {
  getElement("notice").textContent =
    error instanceof UnreadableFileError
      ? `A file of ${item.data.name} is missing or damaged.`
      : "The photo cannot be loaded. Reload the page.";
}
