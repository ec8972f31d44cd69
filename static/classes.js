// The Classes page: follow the job that previews or applies a change, then show its result.

import { describeError } from "./api.js";
import { getElement } from "./dom.js";
import { cancelJob, showJobProgress, waitForJob } from "./jobs.js";

const section = getElement("class-job");
const message = section.querySelector("p");
const job = { id: section.dataset.jobId };

function showError(error) {
  message.textContent = describeError(error);
}

section.querySelector("button").addEventListener("click", () => cancelJob(job).catch(showError));
waitForJob(job, (current) => {
  message.textContent = current.message;
  showJobProgress(section.querySelector("progress"), current);
}).then(() => location.reload(), showError);
