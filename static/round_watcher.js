// While the review queue is short, watch for new proposals and show the round's progress.

import { callApi, sleep } from "./api.js";
import { getElement } from "./dom.js";
import { POLL_INTERVAL_MS, showJobProgress } from "./jobs.js";

const IDLE_POLL_INTERVAL_MS = 2000;

function showRoundStatus(job) {
  getElement("round-running").hidden = !job;
  getElement("queue-finished").hidden = Boolean(job);
  if (!job) return;
  getElement("round-message").textContent = job.message;
  showJobProgress(getElement("round-progress"), job);
}

export async function watchRound(queue) {
  let latestProposalId = null;
  let job = null;
  for (let idleTime = 0; ; idleTime += POLL_INTERVAL_MS) {
    await sleep(POLL_INTERVAL_MS);
    if (!queue.isExhausted || document.hidden) continue;
    if (!job && queue.items.length && idleTime < IDLE_POLL_INTERVAL_MS) continue;
    idleTime = 0;
    const status = await callApi("round").catch(() => null);
    if (!status) continue;
    job = status.job;
    showRoundStatus(job);
    const hasNewProposals = status.latest_proposal !== latestProposalId;
    latestProposalId = status.latest_proposal;
    if (hasNewProposals) queue.dispatchEvent(new Event("proposals"));
  }
}
