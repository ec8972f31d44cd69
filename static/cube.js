// A cube's page: mark regions with a class or a protocol piece, and remove them.

import { ApiError, callApi, describeError } from "./api.js";
import {
  bindControls,
  createViewActions,
  drawLegend,
  selectControl,
  showNotice,
} from "./controls.js";
import { getElement } from "./dom.js";
import { GestureOverlay } from "./gesture_overlay.js";
import { bindPointerEvents } from "./pointers.js";
import { ReviewItem } from "./review_item.js";
import { Spectra } from "./spectra.js";
import { Viewer } from "./viewer.js";

const DAMAGED_MARK_MESSAGE =
  "The file of the mark listed as “Damaged” is missing or damaged, so the label cannot change. " +
  "Remove that mark and draw it again, or have an owner restore the file.";

const cubePath = `cubes/${getElement("review").dataset.cube}`;
const overlay = new GestureOverlay();
const viewer = new Viewer(getElement("view"), null, drawLegend(), overlay);
const spectra = new Spectra(viewer);
const rows = new Map(); // by mark id; a removed mark keeps its row, so that no other row moves
const undoStack = []; // the requests that reverse this page's changes
let selectedControl = document.querySelector("[data-action=selectClass]");
let requestQueue = Promise.resolve();
let cubeState = await callApi(cubePath);
let selectedId = null;

const isInLabel = (id) => cubeState.marks.some((mark) => mark.id === id);

function createRow(id) {
  const row = getElement("mark-row").content.firstElementChild.cloneNode(true);
  const [select, restore, remove] = row.children;
  select.addEventListener("click", () => selectMark(id === selectedId ? null : id));
  for (const button of [remove, restore]) {
    button.addEventListener("click", (event) => {
      if (event.detail > 1) return; // the list may have scrolled since a double-click's first click
      remove.focus({ preventScroll: true }); // `restore` is about to be hidden
      enqueueTask(() => changeMark(button.name, id));
    });
  }
  rows.set(id, row);
  getElement("marks").prepend(row);
  return row;
}

function selectMark(id) {
  selectedId = id;
  for (const [rowId, row] of rows) row.firstElementChild.ariaPressed = String(rowId === id);
  const selected = cubeState.marks.filter((mark) => mark.id === id && mark.box);
  overlay.labelledBoxes = [
    ...cubeState.pieces,
    ...selected.map(({ box }) => ({ box, name: "Selected" })),
  ];
  viewer.repaint();
}

function renderState(state) {
  cubeState = state;
  viewer.item.pushVersion(state.item);
  spectra.update(true);
  for (const mark of state.marks) {
    const { id, title: name, reader_names: readerNames, box } = mark;
    const row = rows.get(id) ?? createRow(id);
    const title = `${name}, ${mark.is_accepted_region ? "accepted " : ""}by ${readerNames}`;
    row.firstElementChild.textContent = box ? title : `Damaged: ${title}`;
    row.firstElementChild.classList.toggle("warning", !box);
  }
  const fileError = state.marks.some((mark) => !mark.box) ? DAMAGED_MARK_MESSAGE : state.file_error;
  getElement("file-error").hidden = !fileError;
  getElement("file-error").textContent = fileError;
  for (const [id, row] of rows) {
    const isRemoved = !isInLabel(id);
    row.classList.toggle("removed", isRemoved);
    row.lastElementChild.textContent = isRemoved ? "Removed" : "Remove";
    row.lastElementChild.ariaDisabled = String(isRemoved); // `disabled` would drop the focus
  }
  getElement("conflicts").hidden = !state.conflicts.length;
  getElement("conflicts").textContent =
    `Against the protocol: ${state.conflicts.join("; ")}. Correct the label or the protocol.`;
  selectMark(selectedId);
}

// Runs `task` after the earlier ones, and shows its error.
function enqueueTask(task) {
  requestQueue = requestQueue.then(task).catch((error) => showNotice(describeError(error), 8000));
  return requestQueue;
}

const postJson = (path, json) => callApi(`${cubePath}/${path}`, { json, signal: null });

async function changeMark(action, id) {
  if (isInLabel(id) !== (action === "remove")) return;
  renderState(await postJson(`marks/${action}`, { mark: id }));
  undoStack.push({ action: action === "remove" ? "restore" : "remove", id });
}

async function undoChange() {
  if (!undoStack.length) {
    return showNotice("Nothing to undo. Earlier marks can be removed in the list.");
  }
  const { action, id } = undoStack.at(-1);
  const state = await postJson(`marks/${action}`, { mark: id }).catch((error) => {
    if (error instanceof ApiError) undoStack.pop(); // after a network error, U tries again
    throw error;
  });
  undoStack.pop();
  renderState(state);
}

async function selectMarkAt(point) {
  const [x, y] = point.map(Math.floor);
  const { mark } = await callApi(`${cubePath}/marks/at?x=${x}&y=${y}`);
  selectMark(mark);
  rows.get(mark)?.scrollIntoView({ block: "nearest" });
}

async function addMark(gesture, piece) {
  const state = await postJson("marks", { gesture, piece });
  undoStack.push({ action: "remove", id: state.added });
  renderState(state);
}

async function markWhitePlate(corners) {
  await postJson("white-plate", { corners, reflectance: getElement("plate-reflectance").value });
  location.reload();
}

overlay.addEventListener("gesture", async ({ detail }) => {
  if (detail.tool === "click") return enqueueTask(() => selectMarkAt(detail.point));
  const { value, dataset } = selectedControl;
  overlay.pendingGestures.push(detail);
  if (!("plate" in dataset)) {
    await enqueueTask(() => addMark({ ...detail, class_id: Number(value) }, dataset.piece));
  } else if (detail.corners) await enqueueTask(() => markWhitePlate(detail.corners));
  else showNotice("Drag a box within the white plate.");
  overlay.pendingGestures.shift();
  viewer.repaint();
});

bindControls(
  {
    ...createViewActions(viewer, overlay),
    undo: () => (overlay.corners.pop() ? viewer.repaint() : enqueueTask(undoChange)),
    selectClass: (_, control) => {
      selectControl(control);
      selectedControl = control;
      overlay.colour = viewer.style.colours[control.value - 1];
    },
  },
  viewer,
);

const item = new ReviewItem({ ...cubeState.item, isDrawable: true });
item.box = null;
viewer.show(item);
bindPointerEvents(viewer, overlay);
renderState(cubeState);
await item.load("preview");
viewer.repaint();
getElement("review").dataset.seen = item.data.photo;
