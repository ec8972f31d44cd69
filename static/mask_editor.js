// Send gestures to the server in order, and show the model's alternative masks.

import { ApiError, callApi, describeError, REQUEST_TIMEOUT_MS, sleep } from "./api.js";
import { drawItem } from "./rendering.js";
import { toShapes } from "./review_item.js";

const PREFETCH_DELAY_MS = 900; // after this long on one photo, an edit is likely
const SLOW_REQUEST_MS = 1500;
const RETRY_DELAY_MS = 1000;
const MODEL_BY_TOOL = { box: "box", click: "box", guide: "stroke", absent: "stroke" };
const MODEL_TIMEOUT_MS = 60_000;
const FIRST_MODEL_TIMEOUT_MS = 300_000; // the first use of a model may wait for a download

const { project, user } = document.body.dataset;
const getStorageKey = ({ data }) => `gestures/${project}/${user}/${data.proposal}`;

export class MaskEditor extends EventTarget {
  classId = 1; // the class that gestures assign
  dividesBoxes = true; // the model assigns the classes inside a box, if it can
  #loadedModels = new Set(); // values of MODEL_BY_TOOL
  #viewer;
  #overlay;
  #alternativesElement;
  #item = null;
  #pendingJobs = []; // {request, controller, time} of each gesture without a response, oldest first
  #requestChain = Promise.resolve();
  #prefetchTimer = null;

  constructor(viewer, overlay, alternativesElement) {
    super();
    this.#viewer = viewer;
    this.#overlay = overlay;
    this.#alternativesElement = alternativesElement;
    overlay.addEventListener("gesture", (event) => this.applyGesture(event.detail));
    viewer.canvas.addEventListener("pointerdown", () => this.#loadAlternatives(viewer.item));
  }

  get isPending() {
    return this.#pendingJobs.length > 0;
  }

  get isSlow() {
    return this.isPending && performance.now() - this.#pendingJobs[0].time > SLOW_REQUEST_MS;
  }

  get canDivideBoxes() {
    const { item, style } = this.#viewer;
    return style.colours.length > 1 && Boolean(item?.data.has_probabilities);
  }

  setItem(item) {
    this.#overlay.cancel();
    this.cancelGestures();
    this.storeUnsent();
    this.#item = item;
    this.#alternativesElement.replaceChildren();
    clearTimeout(this.#prefetchTimer);
    const isImmediate = item?.data.blank || item?.alternatives;
    this.#prefetchTimer = setTimeout(
      () => this.#loadAlternatives(item),
      isImmediate ? 0 : PREFETCH_DELAY_MS,
    );
    if (item?.isEditable) this.#restoreUnsent(item);
  }

  applyGesture(gesture) {
    const { item, style } = this.#viewer;
    if (!item?.isEditable || !item.preview) return;
    if (style.isMaskHidden) return this.#showNotice("Nothing was changed: the mask is hidden.");
    const isDivided = gesture.tool === "box" && this.dividesBoxes && this.canDivideBoxes;
    this.#enqueue({
      gesture: { class_id: this.classId, ...gesture, ...(isDivided && { divide: true }) },
      seen_mask: item.mask,
      hidden_classes: [...style.hiddenClasses],
    });
  }

  markAbsent() {
    if (this.#overlay.isErasing) this.#showNotice("Choose the class that is absent first.");
    else this.applyGesture({ tool: "absent" });
  }

  // Cancels the pending gestures from `index` on.
  cancelGestures(index = 0, message = "The change was cancelled.") {
    const jobs = this.#pendingJobs.splice(index);
    for (const { controller } of jobs) controller.abort();
    if (!jobs.length) return;
    this.#showNotice(message, 8000);
    this.#renderPending();
  }

  // The server stores applied gestures as a draft. This keeps the unsent ones across a reload.
  storeUnsent() {
    if (!this.#item) return;
    const { corners } = this.#overlay;
    const requests = this.#pendingJobs.map(({ request }) => request);
    const unsent = { mask: this.#item.mask, classId: this.classId, corners, requests };
    const key = getStorageKey(this.#item);
    if (corners.length || requests.length) localStorage.setItem(key, JSON.stringify(unsent));
    else localStorage.removeItem(key);
  }

  #restoreUnsent(item) {
    const unsent = JSON.parse(localStorage.getItem(getStorageKey(item)));
    if (!unsent) return;
    if (unsent.corners.length) {
      this.dispatchEvent(new CustomEvent("polygonrestored", { detail: unsent.classId }));
      this.#overlay.corners = unsent.corners;
    }
    // A different mask means that the server applied the first gesture after the page had closed.
    const appliedCount = item.mask === unsent.mask ? 0 : 1;
    for (const request of unsent.requests.slice(appliedCount)) this.#enqueue(request);
  }

  #enqueue(request) {
    const job = { request, controller: new AbortController(), time: performance.now() };
    this.#pendingJobs.push(job);
    this.#renderPending();
    this.#requestChain = this.#requestChain.then(
      () => this.#pendingJobs.includes(job) && this.#send(job),
    );
  }

  async #send({ request, controller: { signal } }) {
    const item = this.#item;
    const { gesture } = request;
    const model = MODEL_BY_TOOL[gesture.tool];
    const isLoadingModel = model && !this.#loadedModels.has(model);
    const modelTimeout = isLoadingModel ? FIRST_MODEL_TIMEOUT_MS : MODEL_TIMEOUT_MS;
    const timeout = model ? modelTimeout : REQUEST_TIMEOUT_MS;
    const loadingMessage = isLoadingModel
      ? `The first ${model} loads the model, and may have to download it.`
      : "";
    const timers = [
      setTimeout(
        () => this.#showNotice(`Working. ${loadingMessage} Undo cancels it.`, timeout),
        SLOW_REQUEST_MS,
      ),
      setTimeout(
        () => this.cancelGestures(0, "The server did not answer. Nothing was changed."),
        timeout,
      ),
    ];
    try {
      const json = {
        proposal: item.data.proposal,
        mask: item.mask,
        guidance: item.guidance,
        ...request,
      };
      // A browser may fail a request just before pagehide, when the gesture must still be pending.
      const response = await callApi("repairs", { json, signal }).catch(async (error) => {
        if (error instanceof ApiError || signal.aborted) throw error;
        await sleep(RETRY_DELAY_MS);
        return callApi("repairs", { json, signal });
      });
      signal.throwIfAborted();
      const hasChanged = item.pushVersion(response);
      if (["box", "guide"].includes(gesture.tool)) this.#loadedModels.add(model);
      this.#showNotice(hasChanged ? "" : "That changed nothing.");
      if (hasChanged) this.dispatchEvent(new CustomEvent("change", { detail: gesture }));
    } catch (error) {
      if (!signal.aborted) this.#showNotice(describeError(error), 8000);
      if (error instanceof ApiError) this.dispatchEvent(new Event("apierror"));
    }
    for (const timer of timers) clearTimeout(timer);
    if (!signal.aborted) this.#pendingJobs.shift();
    this.#renderPending();
  }

  #renderPending() {
    this.#overlay.pendingGestures = this.#pendingJobs.map(({ request }) => request.gesture);
    this.#viewer.repaint();
    this.storeUnsent();
  }

  async selectNextAlternative() {
    const { item } = this.#viewer;
    const alternatives = await this.#loadAlternatives(item);
    if (!alternatives || item !== this.#viewer.item) return;
    if (!alternatives.length) {
      return this.#showNotice("The model has no other mask for this photo.");
    }
    item.alternativeIndex = ((item.alternativeIndex ?? -1) + 1) % alternatives.length;
    this.applyGesture({ tool: "pick", index: item.alternativeIndex });
  }

  // Undoes the latest corner or gesture. Returns false if there is none.
  undo() {
    const item = this.#item;
    if (this.#overlay.corners.pop()) {
      this.#viewer.repaint();
      return true;
    }
    if (this.isPending) this.cancelGestures(-1);
    else if (item?.isEditable && item.popVersion()) this.dispatchEvent(new Event("undone"));
    else return false;
    this.#rewindDraft(item);
    return true;
  }

  // If this fails, the undone step shows again after a reload, as a change to accept or undo.
  #rewindDraft(item) {
    this.#requestChain = this.#requestChain.then(() => {
      if (item !== this.#item) return; // its verdict has already updated the draft
      const json = { proposal: item.data.proposal, mask: item.mask, guidance: item.guidance };
      return callApi("repairs/draft", { json, keepalive: true }).catch(() => {});
    });
  }

  async #loadAlternatives(item) {
    if (!item?.isEditable) return null;
    item.alternatives ??= callApi("repairs/prepare", { json: { proposal: item.data.proposal } });
    try {
      const alternatives = await item.alternatives;
      await item.load("preview");
      if (item === this.#viewer.item && !this.#alternativesElement.children.length) {
        this.#renderAlternatives(item, alternatives);
      }
      return alternatives;
    } catch {
      item.alternatives = null;
      return null;
    }
  }

  #renderAlternatives(item, alternatives) {
    for (const [index, outlines] of alternatives.entries()) {
      const button = document.createElement("button");
      const canvas = button.appendChild(document.createElement("canvas"));
      button.ariaLabel = `Other mask ${index + 1}`;
      button.addEventListener("click", () => {
        button.blur();
        item.alternativeIndex = index;
        this.applyGesture({ tool: "pick", index });
      });
      this.#alternativesElement.append(button);
      const alternative = { ...item, ...toShapes(outlines), full: null };
      const style = {
        ...this.#viewer.style,
        isMaskHidden: false,
        hiddenClasses: new Set(),
        hatchedRegions: {},
      };
      drawItem(canvas, alternative, this.#viewer.getInitialView(alternative, canvas), style);
    }
  }

  #showNotice(text, durationMs) {
    this.dispatchEvent(new CustomEvent("notice", { detail: [text, durationMs] }));
  }
}
