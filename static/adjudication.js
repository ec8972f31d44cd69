// The adjudication page: one view for each candidate mask, with synchronized pan and zoom.

import {
  bindControls,
  createDifferenceToggle,
  createViewActions,
  drawLegend,
  showNotice,
} from "./controls.js";
import { queryAll } from "./dom.js";
import { GestureOverlay } from "./gesture_overlay.js";
import { bindPointerEvents } from "./pointers.js";
import { ReviewItem, UnreadableFileError } from "./review_item.js";
import { MIN_VIEW_MS, Viewer } from "./viewer.js";

const colours = drawLegend();
const canvases = queryAll("[data-item]");
const items = canvases.map((canvas) => new ReviewItem(JSON.parse(canvas.dataset.item)));
const boxes = items.map((item) => item.box).filter(Boolean);
const getUnionEdge = (index) => Math[index < 2 ? "min" : "max"](...boxes.map((box) => box[index]));

const viewers = canvases.map((canvas, index) => {
  const overlay = Object.assign(new GestureOverlay(), { tool: "move" });
  const viewer = new Viewer(canvas, null, colours, overlay);
  items[index].box = boxes.length ? [0, 1, 2, 3].map(getUnionEdge) : null;
  viewer.show(items[index]);
  bindPointerEvents(viewer, overlay);
  viewer.addEventListener("moved", () => {
    for (const other of viewers) {
      other.view = viewer.view;
      other.repaint();
    }
  });
  return viewer;
});

// Keys and buttons act on the first view, and the others follow it.
for (const viewer of viewers) viewer.style = viewers[0].style;
viewers[0]?.addEventListener("painted", () => {
  for (const other of viewers.slice(1)) other.repaint();
});
bindControls(
  {
    ...createViewActions(viewers[0], new GestureOverlay()),
    toggleDifferences: createDifferenceToggle(viewers[0]),
    promptRepair: () => showNotice("Press the number of the mask to repair."),
  },
  viewers[0],
);

document.getElementById("adjudication-form")?.addEventListener("submit", (event) => {
  if (!(viewers[0]?.style.isMaskHidden && event.submitter.value)) return;
  event.preventDefault();
  showNotice("Not accepted: the masks are hidden.");
});

try {
  await Promise.all(items.map((item) => item.load("preview")));
  for (const viewer of viewers) viewer.repaint();
  setTimeout(() => {
    for (const button of queryAll("[name=mask]")) button.disabled = false;
  }, MIN_VIEW_MS);
} catch (error) {
  document.getElementById("notice").textContent =
    error instanceof UnreadableFileError
      ? `A file of ${items[0].data.name} is missing or damaged. Skip it.`
      : "The photo cannot be loaded. Reload the page.";
}
