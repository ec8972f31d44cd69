// The project page: start rounds and downloads, and show the progress of every job.

import { callApi, describeError, sleep } from "./api.js";
import { getElement } from "./dom.js";
import { cancelJob, POLL_INTERVAL_MS, showJobProgress, submitJob } from "./jobs.js";
import { verdictBuffer } from "./verdict_buffer.js";

const IDLE_POLL_INTERVAL_MS = 3000; // for jobs that start elsewhere

const roundForm = getElement("round");
const startButton = roundForm.querySelector("button");
const awaitedDownloadIds = new Set(); // of jobs that this page started
let activeModelJob = null;
let wakePoller = () => {};

const hasFailed = (job) => ["failed", "interrupted"].includes(job.status);

function showMessage(element, text, isWarning) {
  if (element.textContent !== text) element.textContent = text;
  element.classList.toggle("warning", isWarning);
}

function showModelJob(jobs) {
  const job = jobs.find(({ status }) => status === "running") ?? jobs.at(-1);
  // The rounds and counts have changed. Text that is being typed must not be lost.
  const isTyping = document.activeElement.matches("textarea, input:not([type=checkbox])");
  if (activeModelJob && !job?.is_active && !isTyping) return location.reload();
  activeModelJob = job?.is_active ? job : null;
  startButton.disabled = jobs.some((job) => job.is_active && job.trigger !== "automatic");
  getElement("round-cancel").hidden = getElement("round-progress").hidden = !activeModelJob;
  if (!job) return;
  showJobProgress(getElement("round-progress"), job);
  const text = job.status === "cancelled" ? "Cancelled." : job.message;
  showMessage(getElement("round-message"), text && `${job.title}: ${text}`, hasFailed(job));
}

function createJobRow(job) {
  const row = getElement("job-template").content.firstElementChild.cloneNode(true);
  row.id = `job-${job.id}`;
  row.querySelector("strong").textContent = job.title;
  row.querySelector("progress").ariaLabel = job.title;
  row.querySelector("button").addEventListener("click", () => request(() => cancelJob(job)));
  return getElement("jobs").appendChild(row);
}

function showOtherJobs(jobs) {
  const visibleJobs = jobs.filter((job) => job.is_active || job.download_url || hasFailed(job));
  const rows = visibleJobs.map((job) => {
    const row = getElement(`job-${job.id}`) ?? createJobRow(job);
    showMessage(row.querySelector("span"), job.message, hasFailed(job));
    showJobProgress(row.querySelector("progress"), job);
    row.querySelector("progress").hidden = !job.is_active;
    row.querySelector("button").textContent = job.is_active ? "Cancel" : "Dismiss";
    const link = row.querySelector("a");
    link.hidden = !job.download_url;
    link.href = job.download_url ?? "";
    if (job.download_url && awaitedDownloadIds.delete(job.id)) link.click();
    return row;
  });
  for (const row of [...getElement("jobs").children]) if (!rows.includes(row)) row.remove();
}

async function pollJobs() {
  for (;;) {
    const wakeSignal = new Promise((resolve) => {
      wakePoller = resolve;
    });
    const jobs = await callApi("jobs").catch(() => null);
    if (jobs) {
      showModelJob(jobs.filter((job) => job.uses_model));
      showOtherJobs(jobs.filter((job) => !job.uses_model));
    }
    const isBusy = jobs?.some((job) => job.is_active);
    await Promise.race([wakeSignal, sleep(isBusy ? POLL_INTERVAL_MS : IDLE_POLL_INTERVAL_MS)]);
  }
}

async function request(send) {
  showMessage(getElement("job-error"), "", false);
  try {
    await send();
  } catch (error) {
    showMessage(getElement("job-error"), describeError(error), true);
  }
  wakePoller();
}

roundForm.addEventListener("submit", (event) => {
  event.preventDefault();
  startButton.disabled = true;
  request(async () => {
    await verdictBuffer.flush(); // the round should learn from the last verdicts too
    const settings = roundForm.soft_labels.checked ? { soft_labels: true } : {};
    activeModelJob = await submitJob("round", { learner: roundForm.learner.value, settings });
  });
});
getElement("round-cancel").addEventListener("click", () =>
  request(() => cancelJob(activeModelJob)),
);
for (const form of document.querySelectorAll("form[data-job]")) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const parameters = Object.fromEntries(new FormData(form));
    if ("by" in parameters) parameters.by = [parameters.by];
    request(async () => awaitedDownloadIds.add((await submitJob(form.dataset.job, parameters)).id));
  });
  form.querySelector("button").disabled = false; // until now a click would have reloaded the page
}
pollJobs();
