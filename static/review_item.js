// A photo under review: its decoded bitmaps, and the versions of its mask as paths.

const UNREADABLE_STATUS = 422;

// A file is missing or damaged, so a retry cannot help.
export class UnreadableFileError extends Error {}

export async function fetchBitmap(url, signal) {
  const response = await fetch(url, { signal, redirect: "error" });
  if (response.status === UNREADABLE_STATUS) throw new UnreadableFileError(url);
  if (!response.ok) throw new Error(response.statusText);
  return createImageBitmap(await response.blob()).catch((cause) => {
    throw new UnreadableFileError(url, { cause });
  });
}

// `outlines` maps a class id to rings of flat x, y coordinates. Returns a path for each class, and
// the mask's bounding box as [left, top, right, bottom], or null for an empty mask.
export function toShapes(outlines) {
  let box = null;
  const shapes = Object.entries(outlines).map(([classId, rings]) => {
    const path = new Path2D();
    for (const ring of rings) {
      path.moveTo(ring[0], ring[1]);
      for (let i = 0; i < ring.length; i += 2) {
        const [x, y] = [ring[i], ring[i + 1]];
        path.lineTo(x, y);
        const [left, top, right, bottom] = box ?? [x, y, x, y];
        box = [Math.min(left, x), Math.min(top, y), Math.max(right, x), Math.max(bottom, y)];
      }
      path.closePath();
    }
    return { classId: Number(classId), path };
  });
  return { shapes, box };
}

// Returns a path in the photo's pixels, for a region that was outlined at another `width` and `height`.
export function toRegionPath({ outlines, width, height }, photoSize = { width, height }) {
  const path = new Path2D();
  const transform = new DOMMatrix().scale(photoSize.width / width, photoSize.height / height);
  for (const shape of toShapes(outlines).shapes) path.addPath(shape.path, transform);
  return path;
}

export class ReviewItem {
  preview = null;
  full = null;
  isFromGallery = false;
  #versions = []; // the proposal's mask, then each repair: {mask, outlines, guidance}
  #baseCount; // versions that are not part of the draft: the proposal's, and an accepted repair
  #loadPromises = {};
  #abortController = new AbortController();

  constructor(data) {
    this.data = data;
    this.pushVersion(data);
    if (data.repair) this.pushVersion(data.repair);
    this.#baseCount = this.#versions.length;
    for (const version of data.draft ?? []) this.pushVersion(version);
  }

  get mask() {
    return this.#versions.at(-1)?.mask;
  }

  // The guided strokes and absent classes behind the mask. Each gesture sends it back unchanged.
  get guidance() {
    return this.#versions.at(-1)?.guidance ?? null;
  }

  get hasDraft() {
    return this.mask !== this.#versions[this.#baseCount - 1].mask;
  }

  get isEditable() {
    const { proposal, set_aside, unreadable } = this.data;
    return Boolean(proposal) && !set_aside && !unreadable;
  }

  // Returns whether the mask or its guidance changed.
  pushVersion(version) {
    const isSameGuidance =
      JSON.stringify(version.guidance ?? null) === JSON.stringify(this.guidance);
    if (version.mask === this.mask && isSameGuidance) return false;
    this.#versions.push(version);
    Object.assign(this, toShapes(version.outlines));
    return true;
  }

  popVersion() {
    if (this.#versions.length === this.#baseCount) return false;
    this.#versions.pop();
    Object.assign(this, toShapes(this.#versions.at(-1).outlines));
    return true;
  }

  // `size` is "preview" or "full". After a transient failure the next call tries again.
  load(size) {
    if (this.data.unreadable) return Promise.reject(new UnreadableFileError(this.data.name));
    const { signal } = this.#abortController;
    this.#loadPromises[size] ??= fetchBitmap(this.data[size], signal).then(
      (bitmap) => {
        if (signal.aborted) bitmap.close();
        else this[size] = bitmap;
      },
      (error) => {
        if (signal.aborted) return;
        if (!(error instanceof UnreadableFileError)) delete this.#loadPromises[size];
        throw error;
      },
    );
    return this.#loadPromises[size];
  }

  // A decoded 12-megapixel photo takes 48 MB, which the garbage collector does not see.
  unload() {
    this.#abortController.abort();
    this.#abortController = new AbortController();
    this.#loadPromises = {};
    this.preview?.close();
    this.full?.close();
    this.preview = this.full = null;
  }
}
