// The gesture that is being drawn. Coordinates are in the photo's pixels.

import { GUIDE_WIDTH } from "./rendering.js";

export const CLICK_TOLERANCE = 6; // CSS pixels that a pointer may move during a click
const HIT_RADIUS = 8; // CSS pixels from a region at which a click still hits it
const DOUBLE_CLICK_MS = 500; // the default of Windows and macOS
const DOUBLE_CLICK_DISTANCE = 20; // CSS pixels; a finger is imprecise
const MAX_POINTS = 5000;
const GUIDE_RADIUS = 2; // CSS pixels on each side of a guided stroke that keep its class
const BRUSH_TOOLS = ["brush", "eraser", "snap"];

const isStrokeTool = (tool) => tool === "guide" || BRUSH_TOOLS.includes(tool);
// Whether the tool can also draw class 0, the background.
export const canErase = (tool) => tool === "guide" || tool === "snap";

export class GestureOverlay extends EventTarget {
  tool = "box";
  radius = 12; // CSS pixels
  colour = "#fff"; // of the selected class
  colours = []; // of each class
  isErasing = false; // the background is selected
  corners = []; // vertices of the unfinished polygon
  markers = []; // points drawn as circles joined by a line
  labelledBoxes = []; // {box, name}
  pendingGestures = []; // drawn until the server responds
  #dragPoints = null; // null unless a pointer is down
  #dragTool = null; // the default tool may change during a drag
  #isDragErasing = false;
  #hoverPoint = null;
  #scale = 1;
  #pressTime = 0;
  #lastClick = null; // {point, time}

  get isDrawing() {
    return Boolean(this.#dragPoints || this.corners.length);
  }

  cancel() {
    this.#dragPoints = null;
    this.corners = [];
  }

  // Discards the drag, as when a second finger turns it into a pinch.
  cancelDrag() {
    this.#dragPoints = null;
  }

  // Returns whether the overlay needs a repaint.
  setHoverPoint(point) {
    this.#hoverPoint = point;
    return BRUSH_TOOLS.includes(this.tool) || this.corners.length > 0;
  }

  startDrag(point, scale, usesEraser = false) {
    this.#dragTool = this.tool;
    this.#isDragErasing = canErase(this.tool) && (usesEraser || this.isErasing);
    this.#scale = scale;
    this.#dragPoints = [point];
    this.#pressTime = performance.now();
  }

  continueDrag(point) {
    this.#hoverPoint = point;
    if (!this.#dragPoints || this.#getScreenDistance(point, this.#dragPoints.at(-1)) < 1.5) return;
    if (isStrokeTool(this.#dragTool) && this.#dragPoints.length >= MAX_POINTS) {
      this.endDrag();
      this.#dragPoints = [];
    }
    this.#dragPoints.push(point);
  }

  endDrag() {
    const dragPoints = this.#dragPoints;
    if (!dragPoints) return;
    this.#dragPoints = null;
    const [first, last] = [dragPoints[0], dragPoints.at(-1)];
    if (isStrokeTool(this.#dragTool)) {
      this.#emitGesture(this.#buildStroke(dragPoints));
    } else if (this.#dragTool === "polygon") {
      const endPoints = [this.corners[0], this.corners.at(-1)];
      if (endPoints.some((end) => end && this.#getScreenDistance(end, last) < HIT_RADIUS)) {
        this.closePolygon();
      } else this.corners.push(last);
    } else if (this.#isDoubleClick(dragPoints)) {
      this.#lastClick.time = performance.now();
    } else if (this.#isClick(dragPoints)) {
      this.#lastClick = { point: first, time: performance.now() };
      this.#emitGesture({ tool: "click", point: first, tolerance: HIT_RADIUS / this.#scale });
    } else {
      this.#emitGesture({ tool: "box", corners: [first, last] });
    }
  }

  closePolygon() {
    if (this.corners.length < 3) return;
    this.#emitGesture({ tool: "polygon", points: this.corners.splice(0) });
  }

  #buildStroke(points) {
    const stroke = { tool: this.#dragTool, ...(this.#isDragErasing && { class_id: 0 }) };
    if (stroke.tool !== "guide") return { ...stroke, points, radius: this.radius / this.#scale };
    // Every later request carries these points in its guidance, so they are rounded.
    const roundedPoints = points
      .slice(0, this.#isClick(points) ? 1 : undefined)
      .map((point) => point.map((value) => Math.round(10 * value) / 10));
    return { ...stroke, points: roundedPoints, radius: GUIDE_RADIUS / this.#scale };
  }

  #isClick(points) {
    return points.every((point) => this.#getScreenDistance(point, points[0]) < CLICK_TOLERANCE);
  }

  // A double-click counts once: its second click would act on the unseen result of the first.
  #isDoubleClick(dragPoints) {
    const last = this.#lastClick;
    if (!last || this.#pressTime - last.time > DOUBLE_CLICK_MS) return false;
    return dragPoints.every(
      (point) => this.#getScreenDistance(point, last.point) < DOUBLE_CLICK_DISTANCE,
    );
  }

  #getScreenDistance(a, b) {
    return Math.hypot(a[0] - b[0], a[1] - b[1]) * this.#scale;
  }

  #emitGesture(detail) {
    this.dispatchEvent(new CustomEvent("gesture", { detail }));
  }

  // `context` is already transformed to the photo's pixel coordinates.
  draw(context, scale) {
    const dragPoints = this.#dragPoints;
    const shapes = [...this.pendingGestures];
    if (dragPoints && isStrokeTool(this.#dragTool)) {
      shapes.push(this.#buildStroke(dragPoints));
    } else if (dragPoints && this.#dragTool === "box") {
      shapes.push({ corners: [dragPoints[0], dragPoints.at(-1)] });
    }
    if (this.corners.length) shapes.push({ points: [...this.corners, this.#hoverPoint] });
    if (this.markers.length) shapes.push({ points: this.markers });
    for (const { box, name } of this.labelledBoxes) {
      shapes.push({ corners: [box.slice(0, 2), box.slice(2)] });
      context.save();
      context.translate(box[0], box[1]);
      context.scale(1 / scale, 1 / scale);
      Object.assign(context, { font: "13px system-ui", fillStyle: "#000c" });
      context.fillRect(0, -18, context.measureText(name).width + 8, 18);
      Object.assign(context, { fillStyle: "#fff" }).fillText(name, 4, -5);
      context.restore();
    }
    const lines = new Path2D();
    Object.assign(context, { lineCap: "round", lineJoin: "round" });
    for (const { tool, points, corners, radius, class_id: classId } of shapes) {
      const path = radius ? new Path2D() : lines;
      if (points) path.moveTo(...points[0]);
      for (const point of points ?? []) if (point) path.lineTo(...point);
      if (corners) {
        const [[left, top], [right, bottom]] = corners;
        path.rect(left, top, right - left, bottom - top);
      }
      if (radius) {
        const isEraser = tool === "eraser" || classId === 0;
        context.strokeStyle = `${isEraser ? "#000000" : (this.colours[classId - 1] ?? this.colour)}80`;
        context.lineWidth = tool === "guide" ? GUIDE_WIDTH / scale : 2 * radius;
        context.stroke(path);
      }
    }
    const rings = [...this.corners.slice(0, 1), ...this.markers].map((point) => [
      point,
      HIT_RADIUS,
    ]);
    if (BRUSH_TOOLS.includes(this.tool) && this.#hoverPoint) {
      rings.push([this.#hoverPoint, this.radius]);
    }
    for (const [[x, y], radius] of rings) {
      lines.moveTo(x + radius / scale, y);
      lines.arc(x, y, radius / scale, 0, 2 * Math.PI);
    }
    for (const [strokeStyle, width] of [
      ["#000", 3.5],
      ["#fff", 1.5],
    ]) {
      Object.assign(context, { strokeStyle, lineWidth: width / scale });
      context.stroke(lines);
    }
  }
}
