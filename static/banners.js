// Status messages for the current item and the queue.

import { getElement } from "./dom.js";
import { verdictBuffer } from "./verdict_buffer.js";

const MAX_LISTED_NAMES = 5;
const LABELLED_STATES = ["accepted", "corrected", "no wound"];
const STATE_MESSAGES = {
  accepted: "This mask was accepted.",
  rejected: "This mask was rejected.",
  corrected:
    "This mask has been repaired since. Open the photo from the gallery to see the repair.",
  imported: "This mask was imported.",
  unreviewed: "A model made this mask, and nobody has reviewed it.",
  disputed: "Its readers disagree. An owner will adjudicate.",
  judged: "You have judged this. It waits for another reader.",
};

// Returns why the item can be neither judged nor repaired, or "".
export function describeReadOnlyReason({ set_aside, unreadable, final }) {
  if (set_aside) return `Set aside: ${set_aside.reason}. It cannot be judged or repaired.`;
  if (unreadable) return "A file of this photo is missing or damaged. Tell an owner.";
  return final ?? "";
}

function describeState({ data, hasDraft, mask }) {
  if (hasDraft || !data.state) return "";
  // Each queue refill updates `data.accepted`, so it includes verdicts from other devices.
  const accepted = data.accepted ?? { mask: data.repair?.mask, no_wound: data.no_wound };
  const isOnScreen = (accepted.mask ?? mask) === mask;
  if (accepted.no_wound) {
    const verdict = `“${getElement("review").dataset.noWound}”`;
    const suffix = isOnScreen ? "" : " The mask on screen is not accepted.";
    if (data.state === "judged") {
      return `You said ${verdict}. It waits for another reader.${suffix}`;
    }
    if (LABELLED_STATES.includes(data.state)) return `The verdict ${verdict} stands.${suffix}`;
  }
  if (data.state === "judged" && !isOnScreen) return STATE_MESSAGES.corrected;
  if (data.state === "corrected" && accepted.mask === mask) return STATE_MESSAGES.accepted;
  return STATE_MESSAGES[data.state] ?? "";
}

function describeOrigin({ round, by_draft, by_model, proposal }) {
  if (by_draft) return "· draft model";
  if (round) return `· round ${round}`;
  return by_model && proposal ? "· a model’s mask, imported" : "";
}

export function renderBanners(item) {
  const data = item?.data ?? {};
  const lockMessage = describeReadOnlyReason(data);
  const stateMessage = item && !lockMessage ? describeState(item) : "";
  const hasDraft = item?.isEditable && item.hasDraft;
  const isEmpty = item?.isEditable && !item.box && !stateMessage;
  const isEmptyProposal = isEmpty && !data.blank && item.mask === data.mask;
  const textById = {
    name: data.name ?? "Review",
    "mask-origin": describeOrigin(data),
    note: (!lockMessage && data.note) || "",
    "lock-message": lockMessage,
    "review-state": stateMessage,
  };
  const visibilityById = {
    "history-link": item,
    "draft-message": hasDraft && !isEmpty,
    "empty-draft-message": hasDraft && isEmpty && !data.blank,
    "empty-prediction-message": isEmptyProposal && data.by_model,
    "empty-mask-message": isEmptyProposal && !data.by_model,
    "box-hint": isEmpty && data.blank,
    "test-set-hint": !lockMessage && data.blank && data.test,
  };
  for (const [id, text] of Object.entries(textById)) getElement(id).textContent = text;
  for (const [id, isVisible] of Object.entries(visibilityById)) getElement(id).hidden = !isVisible;
  getElement("note").classList.toggle("warning", Boolean(data.model_disagrees));
  getElement("history-link").href = data.page ?? "";
}

export function renderQueueStatus({
  items,
  isExhausted,
  pendingCount,
  isRoundDue,
  unreadableNames,
}) {
  getElement("empty-queue").hidden =
    items.length > 0 || !isExhausted || verdictBuffer.pendingVerdicts.length > 0;
  getElement("other-readers-message").hidden = !pendingCount;
  getElement("round-due").hidden = !isRoundDue;
  if (pendingCount !== null) getElement("pending").textContent = `${pendingCount} to review`;
  const names = [...new Set(unreadableNames.values())];
  const suffix =
    names.length > MAX_LISTED_NAMES ? ` and ${names.length - MAX_LISTED_NAMES} more` : "";
  getElement("unreadable").hidden = !names.length;
  getElement("unreadable-names").textContent = names.slice(0, MAX_LISTED_NAMES).join(", ") + suffix;
}
