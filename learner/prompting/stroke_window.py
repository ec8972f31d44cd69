"""The window of a photo in which a guided stroke acts, resampled to a small square grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from learner.core.types import ClassMap, Pixels, Probabilities, Spectra
from learner.ops.crops import CropRegion, find_component_boxes
from learner.ops.mask_editing import Box, Point

GRID_SIDE = 96
STROKE_ENCODER = "vit_small_patch14_dinov2.lvd142m"  # the stroke classifier was fitted to it
EMBEDDED_SIDE = 336  # pixels of a crop that DINOv2 encodes: 24 patches
EMBEDDING_CHANNELS = 24
_SPECTRA_SIDE = 64  # spectra along the side of a cube's crop
# The total deviation of a cube's embedding. At 1, two tissues can lie twice as far apart as in the
# DINOv2 embeddings that the stroke classifier was fitted on.
_SPECTRAL_SCALE = 0.4
_WHITENING_FLOOR = 0.15  # of the largest component's deviation, so that noise stays small
_LAB_PER_EMBEDDING_UNIT = 50
_OVERVIEW_SIDE = 384  # pixels of the subsampled mask in which components are found

type Embedding = NDArray[np.float32]  # (side, side, channels)


@dataclass(frozen=True)
class Stroke:
    """The pixels within `radius` of the polyline `points` are of `class_id`, which may be 0."""

    points: Sequence[Point]
    radius: float
    class_id: int


@dataclass(frozen=True)
class PhotoEvidence:
    """What a stroke spreads by. Each array covers the whole photo, at any resolution.

    Attributes:
        pixels: None for a cube, whose colours are its embedding's first three components.
        probabilities: The model's, or None on a bare photo and on a test photo.
        embed: From a box of interest to a region that contains it and that region's embedding.
            Where it returns None, colour is the only measure of likeness.
    """

    pixels: Pixels | None
    probabilities: Probabilities | None
    embed: Callable[[Box], tuple[CropRegion, Embedding] | None]


@dataclass(frozen=True)
class StrokeWindow:
    """Arrays of (GRID_SIDE, GRID_SIDE, ...) that cover `region`."""

    region: CropRegion
    classes: ClassMap
    colours: NDArray[np.float32]  # Lab
    probabilities: NDArray[np.float32] | None  # with the classes last
    embedding: Embedding | None

    def to_cells(self, points: Sequence[Point]) -> np.ndarray:
        """Return `points` as (n, 2) coordinates (x, y) with cell centres at integers."""
        return self.region.normalise_points(np.array(points)) * GRID_SIDE - 0.5


def reduce_embedding(features: np.ndarray) -> Embedding:
    """Return the principal components of `features` (side, side, channels), of variance 1."""
    from sklearn.decomposition import PCA  # takes a second to import

    vectors = features.reshape(-1, features.shape[2])
    analysis = PCA(min(EMBEDDING_CHANNELS, *vectors.shape), iterated_power=2, random_state=0)
    with np.errstate(invalid="ignore"):  # the explained share of a variance of 0
        components = analysis.fit_transform(vectors)
    components /= np.sqrt(components.var(0).sum()) + 1e-6
    return components.reshape(*features.shape[:2], -1).astype(np.float32)


def embed_spectra(spectra: Spectra, crop: CropRegion, size: tuple[int, int]) -> Embedding:
    """Return the embedding of `crop` in a cube of `size` (width, height), by spectral likeness."""
    offsets = ((np.arange(_SPECTRA_SIDE) + 0.5) / _SPECTRA_SIDE - 0.5) * crop.side
    columns, rows = (
        (centre + offsets).round().clip(0, length - 1).astype(int)
        for centre, length in zip((crop.x, crop.y), size, strict=True)
    )
    embedding = reduce_embedding(np.nan_to_num(spectra(rows[:, None], columns[None])))
    # Unwhitened, the table and the deepest burn would hide how a mild burn differs from skin.
    deviations = embedding.std((0, 1))
    embedding /= deviations + _WHITENING_FLOOR * deviations.max() + 1e-6
    embedding *= _SPECTRAL_SCALE / (np.sqrt(embedding.var((0, 1)).sum()) + 1e-6)
    return embedding


def find_stroke_box(mask: ClassMap, stroke: Stroke) -> Box:
    """Return the bounding box of `stroke` and of the components of `mask` that are near it."""
    size = np.array(mask.shape[::-1])
    points = np.clip(stroke.points, 0, size)
    start, end = points.min(0), points.max(0)
    extent = max((end - start).max(), 0.01 * size.max())
    step = max(size.max() // _OVERVIEW_SIDE, 1)
    boxes = step * find_component_boxes(mask[::step, ::step] > 0)[:, :4]
    starts, ends = boxes[:, :2], boxes[:, :2] + boxes[:, 2:]
    reach = (0.5 * extent + 0.25 * boxes[:, 2:].max(1))[:, None]
    is_near = ((starts - reach < end) & (ends + reach > start)).all(1)
    # With no component to go by, the stroke's length is the only hint of the wound's size.
    margin = 0.15 * extent if is_near.any() else max(0.6 * extent, 0.04 * size.max())
    start = np.vstack([start - margin, starts[is_near]]).min(0).clip(0)
    end = np.minimum(np.vstack([end + margin, ends[is_near]]).max(0), size)
    return (*start.tolist(), *end.tolist())


def _get_region_around(box: Box, size: tuple[int, int]) -> CropRegion:
    """Return a square with a margin around `box`, as far inside the photo as it fits."""
    start, end = np.reshape(box, (2, 2))
    side = min(1.4 * (end - start).max() + 0.02 * max(size), max(size))
    half_sides = np.minimum(side, size) / 2
    x, y = np.clip((start + end) / 2, half_sides, size - half_sides) - 0.5
    return CropRegion(float(x), float(y), float(side))


def _sample_embedding(region: CropRegion, crop: CropRegion, embedding: Embedding) -> Embedding:
    side = len(embedding)
    x, y = crop.normalise_points(np.array([region.x, region.y]) + 0.5) * side - 0.5
    inner = CropRegion(x, y, region.side / crop.side * side)
    return np.atleast_3d(inner.sample(embedding, GRID_SIDE, cv2.INTER_LINEAR))


def build_window(mask: ClassMap, box: Box, evidence: PhotoEvidence) -> StrokeWindow:
    """Resample `mask` and `evidence` around `box`, which is in the pixels of `mask`."""
    height, width = mask.shape
    region = _get_region_around(box, (width, height))
    probabilities = embedding = None
    if evidence.probabilities is not None:
        plane_region = region.rescale(evidence.probabilities.shape[2] / width)
        probabilities = np.dstack(
            [plane_region.sample(p, GRID_SIDE, cv2.INTER_LINEAR) for p in evidence.probabilities]
        )
    if embedded_crop := evidence.embed(box):
        embedding = _sample_embedding(region, *embedded_crop)
    colours = np.zeros((GRID_SIDE, GRID_SIDE, 3), np.float32)
    if evidence.pixels is not None:
        pixel_region = region.rescale(evidence.pixels.shape[1] / width)
        pixels = pixel_region.extract(evidence.pixels, GRID_SIDE, cv2.INTER_LINEAR)
        colours[:] = cv2.cvtColor(pixels / np.float32(255), cv2.COLOR_RGB2LAB)
    elif embedding is not None:
        colours[..., : embedding.shape[2]] = _LAB_PER_EMBEDDING_UNIT * embedding[..., :3]
    classes = region.sample(mask, GRID_SIDE, cv2.INTER_NEAREST)
    return StrokeWindow(region, classes, colours, probabilities, embedding)
