// On every page of a project: send the buffered verdicts, and show whether all are saved.

import { verdictBuffer } from "./verdict_buffer.js";

const statusElement = document.getElementById("save-status");

function describeStatus() {
  const count = verdictBuffer.pendingVerdicts.length;
  const unsaved = `${count} verdict${count === 1 ? "" : "s"} not saved yet.`;
  if (verdictBuffer.transientError?.status === 401) {
    return `${unsaved} Sign in again: they are kept here.`;
  }
  if (verdictBuffer.transientError?.status === 400) {
    return `${unsaved} Reload the page: they are kept here.`;
  }
  if ([404, 503].includes(verdictBuffer.transientError?.status)) {
    return `${unsaved} Kept here. ${verdictBuffer.transientError.message}`;
  }
  if (verdictBuffer.transientError) return `${unsaved} Kept here; trying again.`;
  if (verdictBuffer.permanentError) {
    return `A verdict was refused: ${verdictBuffer.permanentError.message}`;
  }
  return count ? "Saving…" : "All saved";
}

verdictBuffer.addEventListener("change", () => {
  statusElement.textContent = describeStatus();
  statusElement.classList.toggle(
    "warning",
    Boolean(verdictBuffer.transientError || verdictBuffer.permanentError),
  );
});
verdictBuffer.flush();
