// Mouse, fingers and pen on the photo: one pointer draws, and two pan and zoom.

import { CLICK_TOLERANCE, canErase } from "./gesture_overlay.js";

const ERASER_BUTTONS = [2, 5]; // the right button or a pen's barrel button, and a pen's eraser

export function bindPointerEvents(viewer, overlay) {
  const { canvas, overview } = viewer;
  const activePointers = new Map(); // CSS pixels from the canvas's centre, by pointer id
  let drawingPointerId = null;
  let panDistance = 0; // CSS pixels of panning since a pointer came down
  let hasPen = false; // once true, touches do not draw (palm rejection)

  const getCentreOffset = ({ clientX, clientY }, element = canvas) => {
    const { left, top, width, height } = element.getBoundingClientRect();
    return [clientX - left - width / 2, clientY - top - height / 2];
  };
  const toImagePoint = (event) => {
    const [offsetX, offsetY] = getCentreOffset(event);
    const { x, y, scale } = viewer.view;
    return [x + offsetX / scale, y + offsetY / scale];
  };

  const emitPoint = (event) =>
    viewer.dispatchEvent(new CustomEvent("point", { detail: toImagePoint(event) }));

  // One pointer pans. With two, the moving one also zooms about the other.
  function panAndZoom(id, position) {
    const previous = activePointers.get(id);
    const anchor = [...activePointers].find(([key]) => key !== id)?.[1];
    panDistance += Math.hypot(previous[0] - position[0], previous[1] - position[1]);
    const panFactor = anchor ? 0.5 : 1;
    viewer.pan(panFactor * (previous[0] - position[0]), panFactor * (previous[1] - position[1]));
    if (anchor) {
      const getDistance = ([x, y]) => Math.max(Math.hypot(x - anchor[0], y - anchor[1]), 1);
      viewer.zoom(
        getDistance(position) / getDistance(previous),
        (position[0] + anchor[0]) / 2,
        (position[1] + anchor[1]) / 2,
      );
    }
  }

  // A pen usually hovers before it lands, and by then the palm may have begun a stroke.
  function detectPen({ pointerType }) {
    if (hasPen || pointerType !== "pen") return;
    hasPen = true;
    drawingPointerId = null;
    activePointers.clear();
    overlay.cancelDrag();
    viewer.repaint();
  }

  canvas.addEventListener("pointerdown", (event) => {
    if (!viewer.item?.preview) return;
    emitPoint(event);
    detectPen(event);
    if (event.pointerType === "pen") activePointers.clear();
    else if (hasPen && drawingPointerId !== null) return;
    canvas.setPointerCapture(event.pointerId);
    activePointers.set(event.pointerId, getCentreOffset(event));
    panDistance = activePointers.size === 1 ? 0 : CLICK_TOLERANCE;
    const usesEraser = canErase(overlay.tool) && ERASER_BUTTONS.includes(event.button);
    const isDrawing =
      activePointers.size === 1 &&
      (event.button === 0 || usesEraser) &&
      !event.shiftKey &&
      !(hasPen && event.pointerType === "touch") &&
      overlay.tool !== "move" &&
      (viewer.item.isEditable || viewer.item.data.isDrawable);
    drawingPointerId = isDrawing ? event.pointerId : null;
    if (isDrawing) overlay.startDrag(toImagePoint(event), viewer.view.scale, usesEraser);
    else overlay.cancelDrag();
    viewer.repaint();
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!viewer.item) return;
    const id = event.pointerId;
    detectPen(event);
    emitPoint(event);
    if (id === drawingPointerId) {
      overlay.continueDrag(toImagePoint(event));
      viewer.repaint();
    } else if (activePointers.has(id)) {
      panAndZoom(id, getCentreOffset(event));
    } else if (overlay.setHoverPoint(toImagePoint(event))) {
      viewer.repaint();
    }
    if (activePointers.has(id)) activePointers.set(id, getCentreOffset(event));
  });
  canvas.addEventListener("pointerup", (event) => {
    if (event.pointerId === drawingPointerId) overlay.endDrag();
    else if (panDistance < CLICK_TOLERANCE && viewer.item) {
      viewer.dispatchEvent(new CustomEvent("tap", { detail: toImagePoint(event) }));
    }
  });
  canvas.addEventListener("lostpointercapture", (event) => {
    activePointers.delete(event.pointerId);
    if (event.pointerId !== drawingPointerId) return;
    drawingPointerId = null;
    overlay.cancelDrag();
    viewer.repaint();
  });
  canvas.addEventListener("pointerleave", () => {
    if (overlay.setHoverPoint(null)) viewer.repaint();
  });
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    const wheelDelta = Math.min(Math.max(event.deltaY, -100), 100);
    viewer.zoom(Math.exp(-wheelDelta / 400), ...getCentreOffset(event));
  });
  overview?.addEventListener("click", (event) =>
    viewer.centreOnOverviewPoint(...getCentreOffset(event, overview)),
  );
}
