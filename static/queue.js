// The reviewer's prefetched proposals and undo history.

import { callApi } from "./api.js";
import { ReviewItem } from "./review_item.js";
import { verdictBuffer } from "./verdict_buffer.js";

const PREFETCH_COUNT = 6;
const UNDO_CACHE_SIZE = 2; // judged items that stay decoded, so that an undo is instant

// A photo has one proposal at a time; a cube has one for each region.
const isSameTarget = (a, b) => (a.region ? a.proposal === b.proposal : a.photo === b.photo);

export class ReviewQueue extends EventTarget {
  items = []; // the first is on screen
  pendingCount = null; // open proposals, as the server last counted them
  isExhausted = false;
  isRoundDue = false;
  unreadableNames = new Map(); // names of photos whose files cannot be read, by proposal id
  #history = []; // {key, decision, nothing_here, item}, latest last
  #isRefilling = false;
  #needsRefill = false;
  #inFlightKey = null; // the key of the verdict that the current refill request carries

  get #unsavedVerdicts() {
    return verdictBuffer.pendingVerdicts.filter(({ key }) => key !== this.#inFlightKey);
  }

  get #leasedIds() {
    const entries = [...this.items.map((item) => item.data), ...this.#unsavedVerdicts];
    const proposalIds = entries.map(({ proposal }) => proposal).filter(Boolean);
    // A lease on an unreadable proposal keeps the server from assigning it again.
    return [...new Set([...proposalIds, ...this.unreadableNames.keys()])];
  }

  // Also renews the leases, which keep a round from replacing these proposals.
  async refill() {
    this.#needsRefill = true;
    if (this.#isRefilling) return;
    this.#isRefilling = true;
    try {
      while (this.#needsRefill) {
        this.#needsRefill = false;
        await this.#fetchItems((json) => callApi("queue", { json }));
      }
    } catch (error) {
      this.dispatchEvent(new CustomEvent("error", { detail: error }));
    } finally {
      this.#isRefilling = false;
    }
  }

  // Saves a verdict and refills, in one request. Pass the result to `handleSaved`.
  async submitAndRefill(verdict) {
    await null; // lets `submitVerdict` remove the judged item first
    if (this.#isRefilling) return callApi("verdicts", { json: verdict });
    this.#isRefilling = true;
    this.#inFlightKey = verdict.key;
    try {
      await this.#fetchItems(
        async (refill) => (await callApi("verdicts", { json: { ...verdict, refill } })).queue,
      );
      return { refilled: true };
    } finally {
      this.#isRefilling = false;
      this.#inFlightKey = null;
    }
  }

  handleSaved(response) {
    if (response?.refilled && !this.#needsRefill) this.dispatchEvent(new Event("change"));
    else this.refill();
  }

  async #fetchItems(sendRequest) {
    const unsavedIds = this.#unsavedVerdicts.map(({ proposal }) => proposal);
    const count = Math.max(PREFETCH_COUNT - this.items.length, 0);
    const leasedIds = this.#leasedIds;
    const response = await sendRequest({ count, holding: leasedIds });
    unsavedIds.push(...this.#unsavedVerdicts.map(({ proposal }) => proposal));
    // A closed proposal was judged in another tab, or assigned to another reader.
    // The response is stale for proposals with a verdict in flight.
    const isClosed = ({ data }) =>
      data.proposal in response.closed && !unsavedIds.includes(data.proposal);
    for (const item of this.items.slice(1).filter(isClosed)) {
      this.items.splice(this.items.indexOf(item), 1);
      item.unload();
      this.#needsRefill = true;
    }
    for (const proposal in response.closed) this.unreadableNames.delete(Number(proposal));
    const [current] = this.items;
    if (leasedIds.includes(current?.data.proposal) && !unsavedIds.includes(current.data.proposal)) {
      current.data.state = response.closed[current.data.proposal];
      current.data.accepted = response.accepted_masks[current.data.proposal];
      current.data.set_aside = response.set_aside[current.data.proposal];
      if (current.data.state === "taken") {
        this.items.shift().unload();
        this.#needsRefill = true;
        this.dispatchEvent(new Event("leaselost"));
      }
    }
    for (const data of response.items) {
      const isQueued = this.items.some((item) => isSameTarget(item.data, data));
      if (!isQueued && !unsavedIds.includes(data.proposal)) this.items.push(new ReviewItem(data));
    }
    const { criteria, criteria_version: version } = response;
    this.dispatchEvent(new CustomEvent("criteria", { detail: { criteria, version } }));
    this.pendingCount = Math.max(response.pending - this.unreadableNames.size, 0);
    this.isRoundDue = response.round_due;
    this.isExhausted = response.items.length < count;
    this.dispatchEvent(new Event("change"));
  }

  releaseLeases() {
    callApi("release", { json: { holding: this.#leasedIds }, keepalive: true }).catch(() => {});
  }

  async loadPhoto(photo) {
    const item = new ReviewItem(await callApi(`photos/${photo}`));
    this.items.unshift(Object.assign(item, { isFromGallery: true }));
    this.dispatchEvent(new Event("change"));
  }

  // Removes the current item without a verdict.
  dropCurrent() {
    this.items.shift().unload();
    this.dispatchEvent(new Event("change"));
    this.refill();
  }

  dropUnreadable() {
    const { proposal, name } = this.items[0].data;
    this.unreadableNames.set(proposal, name);
    this.dropCurrent();
  }

  submitVerdict(verdict) {
    const [item] = this.items;
    const key = this.#bufferVerdict(item, verdict);
    this.items.shift();
    this.#history.push({ ...verdict, key, item });
    const staleItem = this.#history.at(-1 - UNDO_CACHE_SIZE)?.item;
    if (staleItem && !this.items.includes(staleItem)) staleItem.unload();
    this.dispatchEvent(new Event("change"));
  }

  // For a verdict that was undone, or that the server refused.
  removeFromHistory(key) {
    this.#history = this.#history.filter((verdict) => verdict.key !== key);
  }

  // Undoes a verdict and displays its photo. Returns that verdict, if there is one.
  // It is the latest on the photo on screen if that came from the gallery, else the latest of all.
  async undo(fields) {
    const [current] = this.items;
    const verdict = await (current?.isFromGallery
      ? this.#fetchVerdict(current)
      : this.#getLastVerdict());
    if (!verdict) return null;
    const { key, item } = verdict;
    this.#bufferVerdict(item, { decision: "undo", undoes: key, ...fields });
    this.removeFromHistory(key);
    const otherItems = this.items.filter(({ data }) => !isSameTarget(data, item.data));
    for (const staleItem of this.items) {
      if (staleItem !== item && !otherItems.includes(staleItem)) staleItem.unload();
    }
    this.items = [item, ...otherItems];
    for (const distantItem of this.items.slice(PREFETCH_COUNT)) distantItem.unload();
    this.dispatchEvent(new Event("change"));
    return verdict;
  }

  async #fetchVerdict({ data }) {
    await verdictBuffer.flushOrThrow();
    const { verdict } = await callApi(`photos/${data.photo}/verdict`);
    if (!verdict) return null;
    return {
      ...verdict,
      item: Object.assign(new ReviewItem(verdict.item), { isFromGallery: true }),
    };
  }

  async #getLastVerdict() {
    if (!this.#history.length) {
      await verdictBuffer.flushOrThrow();
      const savedVerdicts = (await callApi("verdicts")).reverse();
      this.#history = savedVerdicts.map((verdict) => ({
        ...verdict,
        item: new ReviewItem(verdict.item),
      }));
    }
    return this.#history.at(-1);
  }

  #bufferVerdict({ data, mask }, fields) {
    const key = crypto.randomUUID();
    verdictBuffer.add({ key, proposal: data.proposal, mask, ...fields });
    return key;
  }
}
