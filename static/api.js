// Requests to the current project's API.

const csrfToken = document.querySelector("meta[name=csrf-token]").content;
export const REQUEST_TIMEOUT_MS = 15000; // a dead connection must not block queued requests

// A response with an error status. `body` is its JSON, or {} if it has none.
export class ApiError extends Error {
  constructor(message, status, body) {
    super(message);
    this.status = status;
    this.body = body;
  }
}

// Whether the page shows masks, and the project's classes have changed since it was loaded.
function hasOutdatedClasses(response) {
  const revisions = [document.body.dataset.classRevision, response.headers.get("X-Class-Revision")];
  return revisions.every(Boolean) && revisions[0] !== revisions[1];
}

export async function callApi(path, { json, timeout = REQUEST_TIMEOUT_MS, ...options } = {}) {
  const response = await fetch(`${document.body.dataset.root}api/${path}`, {
    method: json ? "POST" : "GET",
    body: json && JSON.stringify(json),
    signal: AbortSignal.timeout(timeout),
    headers: {
      "X-CSRFToken": csrfToken,
      "Content-Type": json ? "application/json" : "application/octet-stream",
    },
    ...options,
  });
  if (hasOutdatedClasses(response)) {
    location.reload(); // buffered verdicts and drafts outlast it
    await new Promise(() => {});
  }
  if (response.ok) return response.json();
  const body = await response.json().catch(() => ({}));
  throw new ApiError(body.error ?? response.statusText, response.status, body);
}

export const describeError = (error) =>
  error instanceof ApiError ? error.message : "The server cannot be reached.";

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
