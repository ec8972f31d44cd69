// A photo's page: the zoomable photo, and two clicks on a ruler.

import { drawLegend } from "./controls.js";
import { GestureOverlay } from "./gesture_overlay.js";
import { bindPointerEvents } from "./pointers.js";
import { ReviewItem } from "./review_item.js";
import { Viewer } from "./viewer.js";

const canvas = document.getElementById("view");
const ruler = document.getElementById("ruler");
const fields = ruler.querySelector("form").elements;
const colours = drawLegend();
const item = new ReviewItem(JSON.parse(canvas.dataset.item));
const overlay = Object.assign(new GestureOverlay(), { tool: "move" });
const viewer = new Viewer(canvas, null, colours, overlay);
const savedRuler = JSON.parse(ruler.dataset.savedRuler ?? "null");
let points = [];
let isFocusPending = false;

// The ruler in use, with its length. While the form is open, the points in its fields instead.
function drawRuler() {
  const values = ruler.open ? readFields() : (savedRuler ?? {});
  overlay.markers = [
    [values.x1, values.y1],
    [values.x2, values.y2],
  ].filter((point) => point.every(Number.isFinite));
  overlay.labelledBoxes = [];
  if (overlay.markers.length === 2 && values.cm > 0) {
    const middle = [(values.x1 + values.x2) / 2, (values.y1 + values.y2) / 2];
    overlay.labelledBoxes = [{ box: [...middle, ...middle], name: `${values.cm} cm` }];
  }
  viewer.repaint();
}

function readFields() {
  const parse = (name) => Number(fields[name].value.replace(",", ".") || Number.NaN);
  return Object.fromEntries(["x1", "y1", "x2", "y2", "cm"].map((name) => [name, parse(name)]));
}

item.box = null; // the whole photo, where the ruler is too
viewer.show(item);
bindPointerEvents(viewer, overlay);

viewer.addEventListener("tap", ({ detail }) => {
  if (!ruler.open) return;
  const { x2, y2 } = readFields();
  if (Number.isFinite(x2 + y2)) fields.cm.value = ""; // it belongs to the points being replaced
  points = points.length === 1 ? [...points, detail] : [detail];
  for (const index of [0, 1]) {
    fields[`x${index + 1}`].value = points[index]?.[0].toFixed(1) ?? "";
    fields[`y${index + 1}`].value = points[index]?.[1].toFixed(1) ?? "";
  }
  drawRuler();
  isFocusPending = points.length === 2;
});
// Focusing scrolls the page. Before a touch's synthetic click, that would move a button under it.
canvas.addEventListener("click", () => {
  if (!isFocusPending) return;
  isFocusPending = false;
  fields.cm.focus();
  fields.cm.select();
});
ruler.addEventListener("toggle", drawRuler);
ruler.addEventListener("input", drawRuler);

await item.load("preview");
drawRuler();
