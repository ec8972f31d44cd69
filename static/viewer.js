// The zoomable photo, and the whole photo beside it if there is an `overview`.

import { drawGuidance, drawItem, needsFullResolution } from "./rendering.js";

export const MIN_VIEW_MS = 350; // how long a mask must be on screen; a double tap is quicker
const MAX_SCALE = 32;
const MAX_INITIAL_SCALE = 8; // a larger scale shows only blur
const MASK_VIEW_FRACTION = 0.55; // of the view, when a small mask opens zoomed in
const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

function getFitView(canvas, { data }) {
  const scale = Math.min(canvas.clientWidth / data.width, canvas.clientHeight / data.height);
  return { x: data.width / 2, y: data.height / 2, scale };
}

export class Viewer extends EventTarget {
  item = null;
  view = null;
  #animationFrame = null;
  #overlay;

  constructor(canvas, overview, colours, overlay) {
    super();
    this.#overlay = overlay;
    this.canvas = canvas;
    this.overview = overview;
    this.style = {
      colours,
      hiddenClasses: new Set(),
      isMaskHidden: false,
      isMaskFilled: false,
      hatchedRegions: {},
    };
    new ResizeObserver(() => this.#updateView({})).observe(canvas);
  }

  show(item) {
    this.item = item;
    this.view = item && this.getInitialView(item);
    this.style.hiddenClasses.clear();
    this.#updateView({});
  }

  // Loads the preview, and the full resolution if the initial view will need it.
  async prefetch(item) {
    await item.load("preview");
    if (needsFullResolution(item, this.getInitialView(item))) await item.load("full");
  }

  // Zooms in on a small mask, and otherwise fits the whole photo.
  getInitialView(item, canvas = this.canvas) {
    const fitView = getFitView(canvas, item);
    if (!item.box) return fitView;
    const [left, top, right, bottom] = item.box;
    const { clientWidth, clientHeight } = canvas;
    const maskScale = Math.min(clientWidth / (right - left), clientHeight / (bottom - top));
    const scale = Math.min(MASK_VIEW_FRACTION * maskScale, MAX_INITIAL_SCALE, 12 * fitView.scale);
    return scale > 1.3 * fitView.scale
      ? { x: (left + right) / 2, y: (top + bottom) / 2, scale }
      : fitView;
  }

  // Resets the view if part of the mask is outside it, so that all of it is judged.
  revealMask() {
    const { x, y, scale } = this.view;
    const [left, top, right, bottom] = this.item.box ?? [x, y, x, y];
    const [viewWidth, viewHeight] = [
      this.canvas.clientWidth / scale,
      this.canvas.clientHeight / scale,
    ];
    const isMaskInView =
      Math.max(x - left, right - x) <= viewWidth / 2 &&
      Math.max(y - top, bottom - y) <= viewHeight / 2;
    this.#updateView(isMaskInView ? {} : this.getInitialView(this.item));
  }

  // The offsets are CSS pixels from the overview's centre.
  centreOnOverviewPoint(offsetX, offsetY) {
    if (!this.item) return;
    const fitView = getFitView(this.overview, this.item);
    this.#updateView({
      x: fitView.x + offsetX / fitView.scale,
      y: fitView.y + offsetY / fitView.scale,
    });
  }

  toggleFit() {
    if (!this.item) return;
    const fitView = getFitView(this.canvas, this.item);
    this.#updateView(
      this.view.scale > fitView.scale * 1.01 ? fitView : this.getInitialView(this.item),
    );
  }

  // Zooms about a point, given in CSS pixels from the canvas's centre.
  zoom(factor, offsetX = 0, offsetY = 0) {
    if (!this.item) return;
    const { x, y, scale: previousScale } = this.view;
    const scale = this.#clampScale(previousScale * factor);
    const shift = 1 / previousScale - 1 / scale;
    this.#updateView({ x: x + offsetX * shift, y: y + offsetY * shift, scale });
  }

  pan(offsetX, offsetY) {
    if (!this.item) return;
    const { x, y, scale } = this.view;
    this.#updateView({ x: x + offsetX / scale, y: y + offsetY / scale });
  }

  #clampScale(scale) {
    const minScale = getFitView(this.canvas, this.item).scale;
    return clamp(scale, minScale, Math.max(MAX_SCALE, minScale));
  }

  #updateView(changes) {
    if (this.item) {
      const requested = { ...this.view, ...changes };
      const scale = this.#clampScale(requested.scale);
      const clampCentre = (centre, canvasSize, imageSize) => {
        const half = Math.min(canvasSize / scale, imageSize) / 2;
        return clamp(centre, half, imageSize - half);
      };
      this.view = {
        x: clampCentre(requested.x, this.canvas.clientWidth, this.item.data.width),
        y: clampCentre(requested.y, this.canvas.clientHeight, this.item.data.height),
        scale,
      };
      if (Object.keys(changes).length) this.dispatchEvent(new Event("moved"));
    }
    this.repaint();
  }

  repaint() {
    this.#animationFrame ??= requestAnimationFrame(() => {
      this.#animationFrame = null;
      this.#paint();
    });
  }

  #paint() {
    const { item, view, canvas, overview } = this;
    const mainContext = drawItem(canvas, item, view, this.style);
    const fitView = overview && item && getFitView(overview, item);
    const overviewContext = overview && drawItem(overview, item, fitView, this.style);
    if (!item?.preview) return;
    drawGuidance(mainContext, item.guidance?.strokes ?? [], this.style, view.scale);
    this.#overlay.draw(mainContext, view.scale);
    if (overview && view.scale > getFitView(canvas, item).scale * 1.01) {
      const [width, height] = [canvas.clientWidth / view.scale, canvas.clientHeight / view.scale];
      overviewContext.strokeStyle = "#fff";
      overviewContext.lineWidth = 1 / fitView.scale;
      overviewContext.strokeRect(view.x - width / 2, view.y - height / 2, width, height);
    }
    if (needsFullResolution(item, view) && !item.full) {
      item.load("full").then(
        () => this.repaint(),
        () => setTimeout(() => this.repaint(), 2000),
      );
    }
    this.dispatchEvent(new Event("painted"));
  }
}
