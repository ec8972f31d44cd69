// A cube's single bands, the spectrum under the pointer, and each class's mean and SD.

import { callApi } from "./api.js";
import { getElement } from "./dom.js";
import { getDashPattern } from "./rendering.js";
import { fetchBitmap } from "./review_item.js";

const MARGIN = { left: 44, right: 10, top: 8, bottom: 20 };
const MIN_WIDTH_FOR_TICKS = 170; // CSS pixels; below this, three wavelength labels overlap

// Wraps `task` so that calls never overlap, and only the latest waiting call runs.
function coalesceCalls(task) {
  let nextArguments = null;
  let isRunning = false;
  return async (...args) => {
    nextArguments = args;
    while (nextArguments && !isRunning) {
      const currentArguments = nextArguments;
      nextArguments = null;
      isRunning = true;
      await task(...currentArguments).catch(() => {});
      isRunning = false;
    }
  };
}

// Returns the runs of consecutive indices at which `isIncluded` holds for `values`.
function findRuns(values, isIncluded) {
  const runs = [];
  for (const [index, value] of values.entries()) {
    if (!isIncluded(value)) continue;
    if (runs.at(-1)?.at(-1) === index - 1) runs.at(-1).push(index);
    else runs.push([index]);
  }
  return runs;
}

const isMeasured = (value) => value !== null;

export class Spectra {
  #isUnlit = []; // for each band: its white reference is not above its dark one
  #classSpectra = [];
  #pointerSpectrum = null;
  #cubeId = null;

  constructor(viewer) {
    this.viewer = viewer;
    this.bands = JSON.parse(getElement("spectra").dataset.bands);
    this.unit = getElement("spectra").dataset.unit;
    const loadSpectrum = coalesceCalls((...point) => this.#loadSpectrum(...point));
    this.showBand = coalesceCalls(() => this.#showBand());
    viewer.addEventListener("point", ({ detail }) => loadSpectrum(...detail.map(Math.floor)));
    getElement("band").addEventListener("input", () => this.showBand());
    new ResizeObserver(() => this.#draw()).observe(getElement("spectrum"));
  }

  // Loads the spectra of the cube on screen, unless they are current.
  async update(hasNewLabels = false) {
    const cubeId = this.viewer.item?.data.photo;
    if (!cubeId || (cubeId === this.#cubeId && !hasNewLabels)) return;
    if (cubeId !== this.#cubeId) {
      this.viewer.style.bandImage = null;
      this.#pointerSpectrum = null;
    }
    this.#cubeId = cubeId;
    this.showBand();
    const [classes, unlit] = await Promise.all([
      callApi(`cubes/${cubeId}/classes`).catch(() => []),
      callApi(`cubes/${cubeId}/unlit-bands`).catch(() => ({ is_unlit: [], ranges: "" })),
    ]);
    if (cubeId !== this.#cubeId) return;
    this.#classSpectra = classes;
    this.#isUnlit = unlit.is_unlit;
    getElement("unlit-bands").textContent =
      unlit.ranges && `Not measured (white ≤ dark): ${unlit.ranges}.`;
    this.#draw();
  }

  async #showBand() {
    const band = Number(getElement("band").value);
    const cubeId = this.#cubeId;
    const url = `${document.body.dataset.root}cubes/${cubeId}/bands/${band}`;
    const bandImage = band < 0 ? null : await fetchBitmap(url);
    if (cubeId !== this.#cubeId) return;
    this.viewer.style.bandImage?.close();
    this.viewer.style.bandImage = bandImage;
    const name = this.unit ? `${this.bands[band]?.toFixed(1)} nm` : `band ${this.bands[band] + 1}`;
    getElement("band-name").textContent = band < 0 ? "Colour" : name;
    this.viewer.repaint();
    this.#draw();
  }

  async #loadSpectrum(x, y) {
    const { photo, width, height } = this.viewer.item.data;
    if (x < 0 || y < 0 || x >= width || y >= height) return;
    const { values, flag } = await callApi(`cubes/${photo}/spectrum?x=${x}&y=${y}`);
    this.#pointerSpectrum = values;
    this.#draw();
    const classNote = this.#classSpectra.length ? " Shaded: each class's mean ± SD." : "";
    const hasPixelGap = values?.some((value, i) => value === null && !this.#isUnlit[i]);
    const gapNote = hasPixelGap ? " Gaps were not measured." : "";
    getElement("spectrum-note").textContent =
      `White line: x ${x}, y ${y}${flag ? `, ${flag}` : ""}.${gapNote}${classNote}`;
  }

  #draw() {
    const canvas = getElement("spectrum");
    const { clientWidth: width, clientHeight: height } = canvas;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    const getEnvelope = (sign) => (spectrum) =>
      spectrum.mean.map((value, i) => value + sign * spectrum.std[i]);
    const [upper, lower] = [1, -1].map((sign) => this.#classSpectra.map(getEnvelope(sign)));
    if (!upper.length && !this.#pointerSpectrum) return;
    const maxValue = Math.max(
      1e-6,
      ...[...upper, this.#pointerSpectrum ?? []].map((line) => Math.max(...line)),
    );
    const magnitude = 10 ** Math.floor(Math.log10(maxValue));
    const axisMax = Math.ceil(maxValue / magnitude) * magnitude;
    const [first, last] = [this.bands[0], this.bands.at(-1)];
    const plotWidth = width - MARGIN.left - MARGIN.right;
    const toCanvasX = (band) => MARGIN.left + (plotWidth * (band - first)) / (last - first || 1);
    const toCanvasY = (value) =>
      MARGIN.top + (height - MARGIN.top - MARGIN.bottom) * (1 - value / axisMax);
    const getPoints = (line, run) =>
      run.map((i) => `${toCanvasX(this.bands[i])} ${toCanvasY(line[i])}`);
    const strokeLine = (points, strokeStyle, lineWidth, dashes = []) => {
      Object.assign(context, { strokeStyle, lineWidth }).setLineDash(dashes);
      context.stroke(new Path2D(`M${points.join("L")}`));
    };

    context.fillStyle = "#ffffff20";
    const halfBand = plotWidth / this.bands.length / 2;
    for (const run of findRuns(this.#isUnlit, Boolean)) {
      const left = Math.max(toCanvasX(this.bands[run[0]]) - halfBand, MARGIN.left);
      const right = Math.min(toCanvasX(this.bands[run.at(-1)]) + halfBand, MARGIN.left + plotWidth);
      context.fillRect(left, toCanvasY(axisMax), right - left, toCanvasY(0) - toCanvasY(axisMax));
    }
    Object.assign(context, { font: "12px system-ui", fillStyle: "#b0b0b0", textAlign: "right" });
    for (const value of [0, axisMax / 2, axisMax]) {
      strokeLine(
        [first, last].map((band) => `${toCanvasX(band)} ${toCanvasY(value)}`),
        "#484848",
        1,
      );
      context.fillText(Number(value.toPrecision(3)), MARGIN.left - 5, toCanvasY(value) + 4);
    }
    const formatBand = (band) => (this.unit ? Math.round(band) : Math.round(band) + 1);
    const addUnit = (text) => (this.unit ? `${text} nm` : `band ${text}`);
    if (plotWidth < MIN_WIDTH_FOR_TICKS) {
      context.fillText(
        addUnit(`${formatBand(first)}–${formatBand(last)}`),
        toCanvasX(last),
        height - 4,
      );
    } else {
      for (const [index, textAlign] of ["left", "center", "right"].entries()) {
        const band = first + (index / 2) * (last - first);
        context.textAlign = textAlign;
        context.fillText(addUnit(formatBand(band)), toCanvasX(band), height - 4);
      }
    }
    const selectedBand = this.bands[getElement("band").value];
    if (selectedBand !== undefined)
      strokeLine(
        [0, axisMax].map((value) => `${toCanvasX(selectedBand)} ${toCanvasY(value)}`),
        "#b0b0b0",
        1,
      );
    for (const [index, { class_id: classId, mean }] of this.#classSpectra.entries()) {
      const colour = this.viewer.style.colours[classId - 1];
      context.fillStyle = `${colour}38`;
      for (const run of findRuns(mean, isMeasured)) {
        const ring = [...getPoints(upper[index], run), ...getPoints(lower[index], run).reverse()];
        context.fill(new Path2D(`M${ring.join("L")}`));
        strokeLine(getPoints(mean, run), colour, 1.2, getDashPattern(classId));
      }
    }
    for (const run of findRuns(this.#pointerSpectrum ?? [], isMeasured)) {
      strokeLine(getPoints(this.#pointerSpectrum, run), "#fff", 2);
    }
  }
}
