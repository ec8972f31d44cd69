// The review page. It takes a verdict only on a mask that has been on screen.

import { ApiError, describeError, sleep } from "./api.js";
import { describeReadOnlyReason, renderBanners, renderQueueStatus } from "./banners.js";
import { showNotice } from "./controls.js";
import { criteria } from "./criteria.js";
import { getElement, queryAll } from "./dom.js";
import { HEARTBEAT_INTERVAL_MS, watchPresence } from "./presence.js";
import { ReviewQueue } from "./queue.js";
import { UnreadableFileError } from "./review_item.js";
import { watchRound } from "./round_watcher.js";
import { verdictBuffer } from "./verdict_buffer.js";
import { noWoundLabel, TOO_QUICK_MESSAGE, Workspace } from "./workspace.js";

const DEBOUNCE_MS = 100; // remote desktops send a held key as presses this close together
const DECISION_LABELS = { accept: "Accepted", reject: "Rejected", skip: "Skipped" };

const workspace = new Workspace({
  accept: (event) => submitDecision("accept", event),
  acceptEmpty: (event) => submitDecision("accept", event, { nothing_here: true }),
  reject: (event) => submitDecision("reject", event),
  rejectCriterion: (event, control) =>
    submitDecision("reject", event, { criterion: control.value }),
  promptCriterion: () => showNotice("Press the number of the criterion that failed."),
  skip: (event) => submitDecision("skip", event),
  undo: undoLastAction,
});
const { viewer, editor } = workspace;
const queue = new ReviewQueue();
let lastPressTime = -DEBOUNCE_MS;
let isUndoing = false;
let isStarted = false;

function renderPage() {
  const [item = null, nextItem] = queue.items;
  renderBanners(item); // first, because a note reduces the canvas size
  if (item !== viewer.item) showItem(item);
  renderQueueStatus(queue);
  for (const button of queryAll("[data-requires-editable]")) button.disabled = !item?.isEditable;
  getElement("alternative-masks").hidden = !item?.isEditable;
  // A prefetch error recurs, and is shown, when the item is displayed.
  for (const upcoming of queue.items.slice(1, 4)) upcoming.load("preview").catch(() => {});
  if (nextItem) viewer.prefetch(nextItem).catch(() => {});
}

async function showItem(item) {
  workspace.show(item);
  // A reload returns to a photo that came from the gallery.
  const query = item?.isFromGallery ? `?photo=${item.data.photo}` : "";
  if (query !== location.search) history.replaceState(null, "", location.pathname + query);
  while (item && item === viewer.item && !item.preview) {
    try {
      await item.load("preview");
    } catch (error) {
      if (item !== viewer.item) return;
      if (error instanceof UnreadableFileError) return handleUnreadable(item);
      showNotice(`${item.data.name} cannot be loaded. Trying again.`);
      await sleep(1000);
    }
    viewer.repaint();
  }
}

function handleUnreadable(item) {
  item.data.unreadable = true;
  if (item.isFromGallery) return renderPage();
  showNotice(`Passed over ${item.data.name}: a file is missing or damaged.`, 8000);
  queue.dropUnreadable();
}

function submitDecision(decision, { timeStamp }, extraFields = {}) {
  const { item } = viewer;
  const isRepeatedPress = timeStamp - lastPressTime < DEBOUNCE_MS;
  lastPressTime = timeStamp;
  if (!item || isUndoing) return;
  if (!item.isEditable) {
    if (decision !== "skip") showNotice(`${item.data.name} cannot be judged.`);
    else if (!isRepeatedPress) queue.dropCurrent();
    return;
  }
  const verdict = { decision, criteria_version: criteria.version, ...extraFields };
  if (!workspace.checkVerdict(verdict, timeStamp)) return;
  if (isRepeatedPress) return showNotice(TOO_QUICK_MESSAGE);
  const { photoShownTime } = workspace;
  if (photoShownTime !== null) {
    verdict.milliseconds = Math.min(Math.round(timeStamp - photoShownTime), 2 ** 31 - 1);
  }
  queue.submitVerdict(verdict);
  criteria.acknowledge();
  showNotice(
    `${extraFields.nothing_here ? "Nothing in" : DECISION_LABELS[decision]} ${item.data.name}`,
    1200,
  );
}

async function undoLastAction() {
  if (!isStarted || isUndoing || editor.undo()) return;
  const { item } = viewer;
  if (item?.isFromGallery && describeReadOnlyReason(item.data)) {
    return showNotice(`Nothing on ${item.data.name} can be undone.`);
  }
  isUndoing = true;
  try {
    const undoneVerdict = await queue.undo({ criteria_version: criteria.version });
    if (undoneVerdict) {
      const description = undoneVerdict.nothing_here
        ? `said “${noWoundLabel}” of`
        : DECISION_LABELS[undoneVerdict.decision].toLowerCase();
      showNotice(`Taken back: you had ${description} ${undoneVerdict.item.data.name}.`, 4000);
    } else {
      showNotice(
        item?.isFromGallery ? `You have no verdict on ${item.data.name}.` : "Nothing to undo.",
      );
    }
  } catch (error) {
    showNotice(describeError(error));
  } finally {
    isUndoing = false;
  }
}

workspace.addEventListener("change", renderPage);
editor.addEventListener("apierror", () => queue.refill()); // the photo may have been set aside
queue.addEventListener("change", renderPage);
queue.addEventListener(
  "criteria",
  (event) => criteria.update(event.detail) && workspace.resetSeen(),
);
queue.addEventListener("error", ({ detail: error }) => {
  if (!viewer.item) showNotice(describeError(error), HEARTBEAT_INTERVAL_MS);
  else if (editor.isSlow && !(error instanceof ApiError)) {
    editor.cancelGestures(0, "The server does not answer. Nothing was changed.");
  }
});
queue.addEventListener("leaselost", () =>
  showNotice("That photo went to another reader, or was withdrawn.", 4000),
);
verdictBuffer.addEventListener("discarded", ({ detail: { key, error } }) => {
  queue.removeFromHistory(key);
  showNotice(`Not saved. ${error.message}`, 10_000);
});
addEventListener("beforeunload", (event) => {
  if (viewer.item?.hasDraft && viewer.item.isEditable) event.preventDefault();
});

await verdictBuffer.flush(); // unsaved verdicts of the last visit affect the queue
const photo = new URLSearchParams(location.search).get("photo");
if (photo) {
  await queue.loadPhoto(Number(photo)).catch((error) => showNotice(describeError(error), 8000));
}
verdictBuffer.addEventListener("change", (event) => {
  if (event.detail || (verdictBuffer.permanentError && !verdictBuffer.pendingVerdicts.length)) {
    queue.handleSaved(event.detail);
  }
});
verdictBuffer.submitHandler = (verdict) => queue.submitAndRefill(verdict);
watchRound(queue);
watchPresence(queue, { onHide: () => editor.storeUnsent(), onReturn: () => workspace.resetSeen() });
isStarted = true;
queue.refill();
