// Draw a review item on a canvas. A view is {x, y, scale}: the image pixel at the canvas's centre,
// and the number of CSS pixels per image pixel.

const DASHES = [[], [12, 5], [4, 4], [12, 4, 3, 4], [22, 5], [7, 9]];
const BACKGROUND_COLOUR = "#1b1b1b";
const HATCH_ANGLES = { uncertainty: 45, differences: -45 }; // degrees
const HATCH_PERIOD = 9; // CSS pixels
export const GUIDE_WIDTH = 7; // CSS pixels; a guided stroke is displayed wider than it acts

export const getDashPattern = (classId) => DASHES[(classId - 1) % DASHES.length];

export function drawItem(
  canvas,
  item,
  view,
  { colours, hiddenClasses, isMaskHidden, isMaskFilled, hatchedRegions, bandImage },
) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  const pixelRatio = devicePixelRatio;
  if (canvas.width !== Math.round(width * pixelRatio)) {
    canvas.width = Math.round(width * pixelRatio);
  }
  if (canvas.height !== Math.round(height * pixelRatio)) {
    canvas.height = Math.round(height * pixelRatio);
  }
  const context = canvas.getContext("2d", { alpha: false });
  context.resetTransform();
  context.fillStyle = BACKGROUND_COLOUR;
  context.fillRect(0, 0, canvas.width, canvas.height);
  if (!item?.preview) return context;

  context.scale(pixelRatio, pixelRatio);
  context.translate(width / 2, height / 2);
  context.scale(view.scale, view.scale);
  context.translate(-view.x, -view.y);
  context.imageSmoothingEnabled = !item.data.region || view.scale < 2; // a cube's pixels are data
  const bitmap = bandImage || (needsFullResolution(item, view) && item.full) || item.preview;
  context.drawImage(bitmap, 0, 0, item.data.width, item.data.height);
  if (isMaskHidden) return context;
  drawHatching(context, hatchedRegions, view.scale);
  for (const shape of item.shapes) {
    if (hiddenClasses.has(shape.classId)) continue;
    const colour = colours[shape.classId - 1];
    if (isMaskFilled) fillShape(context, shape, colour);
    strokeOutline(context, item, shape, colour, 1 / view.scale, colours.length === 1);
  }
  return context;
}

// `regions` has a path or null for each key of HATCH_ANGLES. Light and dark lines alternate, so
// that they are visible on any tissue.
function drawHatching(context, regions, scale) {
  for (const [name, path] of Object.entries(regions)) {
    if (!path) continue;
    const tile = Object.assign(document.createElement("canvas"), {
      width: HATCH_PERIOD,
      height: 1,
    });
    const tileContext = tile.getContext("2d");
    Object.assign(tileContext, { fillStyle: "#ffffff14" }).fillRect(0, 0, HATCH_PERIOD, 1);
    Object.assign(tileContext, { fillStyle: "#fffa" }).fillRect(0, 0, 1, 1);
    Object.assign(tileContext, { fillStyle: "#0006" }).fillRect(1, 0, 1, 1);
    const pattern = context.createPattern(tile, "repeat");
    pattern.setTransform(new DOMMatrix().scale(1 / scale).rotate(HATCH_ANGLES[name]));
    context.save();
    Object.assign(context, { fillStyle: pattern, imageSmoothingEnabled: true });
    context.fill(path, "evenodd");
    context.restore();
  }
}

// Draws each guided stroke as a faint band, with its class id at the start.
export function drawGuidance(context, strokes, { colours, hiddenClasses, isMaskHidden }, scale) {
  if (isMaskHidden) return;
  for (const { points, class_id: classId } of strokes) {
    if (hiddenClasses.has(classId)) continue;
    context.save();
    const path = new Path2D();
    path.moveTo(...points[0]);
    for (const point of points) path.lineTo(...point);
    Object.assign(context, { lineCap: "round", lineJoin: "round", globalAlpha: 0.35 });
    context.strokeStyle = colours[classId - 1] ?? "#000";
    context.lineWidth = GUIDE_WIDTH / scale;
    context.stroke(path);
    context.translate(...points[0]);
    context.scale(1 / scale, 1 / scale);
    Object.assign(context, { font: "600 10px system-ui", textAlign: "center", globalAlpha: 0.8 });
    Object.assign(context, { strokeStyle: "#000", lineWidth: 2.5 }).strokeText(classId, 0, 4);
    Object.assign(context, { fillStyle: "#fff" }).fillText(classId, 0, 4);
    context.restore();
  }
}

export function needsFullResolution(item, view) {
  const displayedWidth = item.data.width * view.scale * devicePixelRatio;
  return Boolean(item.data.full && item.preview && displayedWidth > item.preview.width);
}

function fillShape(context, shape, colour) {
  context.globalAlpha = 0.45;
  context.fillStyle = colour;
  context.fill(shape.path, "evenodd");
  context.globalAlpha = 1;
}

// A single class is outlined outside its edge, so that no pixel of the wound is covered. Classes
// that may touch are each outlined inside their edge, and differ in dashes as well as colour.
function strokeOutline(context, item, shape, colour, pixelSize, isOutside) {
  const clipPath = new Path2D(shape.path);
  const { width, height } = item.data;
  if (isOutside) clipPath.rect(-width, -height, 3 * width, 3 * height);
  context.save();
  context.clip(clipPath, "evenodd");
  context.setLineDash(getDashPattern(shape.classId).map((length) => length * pixelSize));
  context.lineCap = "butt"; // round caps would close the gaps between dashes
  context.lineJoin = "bevel";
  context.strokeStyle = "#0009";
  context.lineWidth = (isOutside ? 6 : 4) * pixelSize;
  context.stroke(shape.path);
  context.strokeStyle = colour;
  context.lineWidth = 4 * pixelSize;
  context.stroke(shape.path);
  context.restore();
}
