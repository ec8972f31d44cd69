// A write-ahead buffer: each verdict stays in localStorage until the server has committed it.

import { callApi, sleep } from "./api.js";

const { project, user } = document.body.dataset;
const KEY_PREFIX = `verdict/${project}/${user}/`;
const RETRY_DELAY_MS = 1000;

// Events: "change", whose detail is the response if a verdict was saved, and "discarded".
class VerdictBuffer extends EventTarget {
  transientError = null; // why the oldest verdict is not saved yet
  permanentError = null; // why the last discarded verdict was invalid
  submitHandler = null; // if set, sends the newest verdict in place of the plain request
  #flushPromise = null;

  // Each verdict has its own entry, so that two tabs never overwrite each other's.
  #listStorageKeys() {
    return Object.keys(localStorage)
      .filter((key) => key.startsWith(KEY_PREFIX))
      .sort();
  }

  get pendingVerdicts() {
    return this.#listStorageKeys().map((key) => JSON.parse(localStorage.getItem(key)));
  }

  add(verdict) {
    const lastKey = this.#listStorageKeys().at(-1);
    const lastIndex = Number(lastKey?.slice(KEY_PREFIX.length).split("/")[0] ?? 0);
    const index = String(lastIndex + 1).padStart(9, "0");
    localStorage.setItem(`${KEY_PREFIX}${index}/${verdict.key}`, JSON.stringify(verdict));
    this.dispatchEvent(new Event("change"));
    this.flush();
  }

  // Resolves once the buffer is empty, retrying for as long as it takes.
  flush() {
    this.#flushPromise ??= this.#sendInOrder().finally(() => {
      this.#flushPromise = null;
    });
    return this.#flushPromise;
  }

  // Like `flush`, but rejects at the first transient error.
  flushOrThrow() {
    return new Promise((resolve, reject) => {
      const rejectOnError = () => this.transientError && reject(this.transientError);
      this.addEventListener("change", rejectOnError);
      rejectOnError();
      this.flush()
        .then(resolve, reject)
        .finally(() => this.removeEventListener("change", rejectOnError));
    });
  }

  #send(verdict) {
    // A retry goes without the handler's queue refill, which could be what failed.
    const usesHandler =
      this.submitHandler && !this.transientError && this.#listStorageKeys().length === 1;
    return usesHandler ? this.submitHandler(verdict) : callApi("verdicts", { json: verdict });
  }

  async #sendInOrder() {
    for (let [key] = this.#listStorageKeys(); key; [key] = this.#listStorageKeys()) {
      let response = null;
      const verdict = JSON.parse(localStorage.getItem(key)); // null if another tab has sent it
      try {
        response = verdict && (await this.#send(verdict));
        this.transientError = null;
      } catch (error) {
        // The status cannot decide: a 404 is an erased proposal, or a suspended membership.
        this.transientError = error.body?.is_permanent ? null : error;
        if (!this.transientError) {
          this.permanentError = error;
          this.dispatchEvent(new CustomEvent("discarded", { detail: { key: verdict.key, error } }));
        }
      }
      if (!this.transientError) localStorage.removeItem(key);
      this.dispatchEvent(new CustomEvent("change", { detail: response }));
      if (this.transientError) await sleep(RETRY_DELAY_MS);
    }
  }
}

export const verdictBuffer = new VerdictBuffer();
