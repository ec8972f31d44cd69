// Renew the leases on proposals while the reviewer is active, and release them afterwards.

export const HEARTBEAT_INTERVAL_MS = 5000;
const IDLE_TIMEOUT_MS = 180_000;

// iOS never fires beforeunload, and may end a hidden page without pagehide, so `onHide` is called
// whenever the page is hidden. `onReturn` is called before the input that ends an idle period.
export function watchPresence(queue, { onHide, onReturn }) {
  let lastInputTime = performance.now();
  let isIdle = false;

  function recordInput() {
    lastInputTime = performance.now();
    if (!isIdle) return;
    isIdle = false;
    onReturn();
    queue.refill();
  }

  for (const type of ["keydown", "pointerdown", "pointermove"]) {
    addEventListener(type, recordInput, { capture: true });
  }
  document.addEventListener("visibilitychange", () => {
    if (document.hidden) return onHide();
    isIdle = true;
    recordInput();
  });
  addEventListener("pagehide", () => {
    onHide();
    queue.releaseLeases();
  });
  queue.addEventListener("proposals", () => (isIdle && queue.items.length) || queue.refill());
  setInterval(() => {
    if (performance.now() - lastInputTime < IDLE_TIMEOUT_MS || !queue.items.length) queue.refill();
    else if (!isIdle) {
      isIdle = true;
      queue.releaseLeases();
    }
  }, HEARTBEAT_INTERVAL_MS);
}
