// Background jobs on the server: submit, follow and cancel one.

import { ApiError, callApi, sleep } from "./api.js";

export const POLL_INTERVAL_MS = 500;
const FIRST_POLL_MS = 50; // many jobs end at once

export const submitJob = (kind, parameters) => callApi("jobs", { json: { kind, parameters } });

export const cancelJob = (job) => callApi(`jobs/${job.id}`, { method: "DELETE" });

export function showJobProgress(progressBar, job) {
  if (job.fraction === null) progressBar.removeAttribute("value");
  else progressBar.value = job.fraction;
}

// Resolves to the finished job. It outlasts a server restart, after which the job resumes.
export async function waitForJob(job, onProgress) {
  for (let delay = FIRST_POLL_MS; ; delay = Math.min(1.5 * delay, POLL_INTERVAL_MS)) {
    await sleep(delay);
    try {
      const current = await callApi(`jobs/${job.id}`);
      if (!current.is_active) return current;
      onProgress(current);
    } catch (error) {
      if (error instanceof ApiError && error.status < 500) throw error;
    }
  }
}
