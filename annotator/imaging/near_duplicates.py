"""Find near duplicates: the same shot resized, recompressed, rotated or mirrored."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cache

import cv2
import numpy as np

from annotator.imaging.image_io import (
    THUMBNAIL_SIDE,
    compute_thumbnail,
    decode_image,
    decode_thumbnail,
)

MAX_MEAN_DIFFERENCE = 3.0  # grey levels between two thumbnails
_MAX_DIFFERENCE = 28
_MAX_CONTRAST_RATIO = 0.25
_AMBIGUOUS_ERROR_RATIO = 1.5  # to the best symmetry's mean squared error
_PROBE_COUNT = 12
_COARSE_SIDE = 8
_BLOCK_SIZE = 32
_TOLERANCE = 1.001  # keeps float32 rounding from rejecting a pair at the limit


def _apply_symmetry(image: np.ndarray, symmetry: int) -> np.ndarray:
    """Apply one of the eight rotations and reflections of a square."""
    return np.rot90(image if symmetry < 4 else image[::-1], symmetry)


@cache
def _get_permutations(side: int) -> np.ndarray:
    """Return the eight symmetries as indices into a flattened image, shape (8, side² × 3)."""
    indices = np.arange(side * side * 3).reshape(side, side, 3)
    return np.stack([_apply_symmetry(indices, symmetry).ravel() for symmetry in range(8)])


def _subtract_channel_means(values: np.ndarray) -> np.ndarray:
    """Subtract each channel's mean from flattened RGB images, shape (count, pixels × 3)."""
    pixels = values.reshape(len(values), -1, 3).astype(np.float32)
    means = np.ones(pixels.shape[1], np.float32) @ pixels / pixels.shape[1]
    return (pixels - means[:, None]).reshape(len(values), -1)


class _ThumbnailIndex:
    """Two vectorised filters that reject no near duplicate, and then the exact comparison."""

    def __init__(self, thumbnails: Sequence[bytes]) -> None:
        self.values = np.frombuffer(b"".join(thumbnails), np.uint8).reshape(len(thumbnails), -1)
        self.columns = cv2.transpose(self.values)
        histograms = np.stack([np.bincount(column, minlength=256) for column in self.columns])
        cumulative = np.pad(histograms.cumsum(1, np.int32), [(0, 0), (1, 0)])
        levels = np.arange(256)
        upper = cumulative[:, np.minimum(levels + _MAX_DIFFERENCE + 1, 256)]
        lower = cumulative[:, np.maximum(levels - _MAX_DIFFERENCE, 0)]
        self.neighbour_counts = (upper - lower).ravel()  # by position × 256 + level
        self.offsets = np.arange(len(self.columns)) * 256
        self.permutations = _get_permutations(THUMBNAIL_SIDE)
        self.coarse_permutations = _get_permutations(_COARSE_SIDE)
        size = (_COARSE_SIDE, _COARSE_SIDE)
        images = (decode_thumbnail(content).astype(np.float32) for content in thumbnails)
        coarse = np.stack(
            [cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in images]
        )
        self.mean_colours = coarse.mean((1, 2))
        self.coarse = _subtract_channel_means(coarse)
        self.squared_norms = np.square(self.coarse).sum(1)

    def iter_coarse_matches(self, start: int) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each index from `start` with a mask of shape (8, index) over earlier photos.

        Averaging never widens a difference, so the limits hold for coarse images too.
        """
        for block_start in range(start, len(self.values), _BLOCK_SIZE):
            end = min(block_start + _BLOCK_SIZE, len(self.values))
            queries = self.coarse[block_start:end, self.coarse_permutations]
            products = queries.reshape(-1, queries.shape[2]) @ self.coarse[:end].T
            variances = _subtract_channel_means(self.values[block_start:end]).var(1)
            limits = _MAX_CONTRAST_RATIO**2 * variances * queries.shape[2]
            for index, product, limit in zip(
                range(block_start, end), products.reshape(-1, 8, end), limits, strict=True
            ):
                norms = (self.squared_norms[:index] + self.squared_norms[index]) / _TOLERANCE
                shifts = np.abs(self.mean_colours[:index] - self.mean_colours[index]).sum(1) / 3
                matches = product[:, :index] >= (norms - limit) / 2  # |a - b|² <= limit
                yield index, matches & (shifts <= MAX_MEAN_DIFFERENCE * _TOLERANCE)

    def filter_probes(self, index: int, candidates: np.ndarray, symmetry: int) -> np.ndarray:
        """Photos on one backdrop agree in most pixels, so compare each band's rarest value."""
        query = self.values[index][self.permutations[symmetry]]
        counts = self.neighbour_counts[self.offsets + query].reshape(_PROBE_COUNT, -1)
        probes = counts.argmin(1) + np.arange(_PROBE_COUNT) * counts.shape[1]
        for probe in probes[counts.min(1).argsort()]:
            if len(candidates) < _PROBE_COUNT:
                break
            differences = self.columns[probe][candidates].astype(np.int16) - query[probe]
            candidates = candidates[np.abs(differences) <= _MAX_DIFFERENCE]
        return candidates

    def filter_exact(self, index: int, candidates: np.ndarray, symmetry: int) -> np.ndarray:
        query = self.values[index][self.permutations[symmetry]][None]
        return candidates[_find_matching_rows(self.values[candidates], query)]


def _find_matching_rows(values: np.ndarray, query: np.ndarray) -> np.ndarray:
    """Return the indices of the flattened thumbnails in `values` that match the one in `query`."""
    differences = np.abs(values.astype(np.int16) - query)
    indices = np.flatnonzero(
        (differences.max(1) <= _MAX_DIFFERENCE) & (differences.mean(1) <= MAX_MEAN_DIFFERENCE)
    )
    if not len(indices):
        return indices
    # Two nearly featureless images are close anyway: their features must match too.
    centered = _subtract_channel_means(query)
    residuals = _subtract_channel_means(values[indices]) - centered
    return indices[residuals.std(1) <= _MAX_CONTRAST_RATIO * centered.std()]


def find_symmetries(source: bytes, target: bytes, is_known_duplicate: bool = False) -> list[int]:
    """Return the symmetries that turn the thumbnail `source` into `target`, if it is a duplicate.

    There are several only where the photo is too symmetric to decide between them.
    """
    values = np.frombuffer(source, np.uint8)[_get_permutations(THUMBNAIL_SIDE)]
    query = np.frombuffer(target, np.uint8)[None]
    if not (is_known_duplicate or len(_find_matching_rows(values, query))):
        return []
    errors = np.square(values.astype(np.float32) - query).mean(1)
    return np.flatnonzero(errors <= _AMBIGUOUS_ERROR_RATIO * errors.min()).tolist()


def transform_unit_box(box: np.ndarray, symmetry: int) -> np.ndarray:
    """Apply `symmetry` to (left, top, right, bottom), in fractions of the width and height."""
    left, top, right, bottom = box
    if symmetry >= 4:
        top, bottom = 1 - bottom, 1 - top
    for _ in range(symmetry % 4):
        left, top, right, bottom = top, 1 - right, bottom, 1 - left
    return np.array([left, top, right, bottom])


def find_near_duplicates(
    thumbnails: Sequence[bytes], first_new: int = 0, groups: Sequence[Hashable] | None = None
) -> Iterator[tuple[int, int]]:
    """Yield index pairs (later, earlier) of near duplicates, with `later` >= `first_new`.

    With `groups`, the known group of each thumbnail, only pairs that join two groups are yielded.
    """
    if first_new >= len(thumbnails) or len(thumbnails) < 2:
        return
    search_index = _ThumbnailIndex(thumbnails)
    group_indices: dict[Hashable, int] = {}
    group_ids = np.array(
        [
            group_indices.setdefault(group, len(group_indices))
            for group in groups or range(len(thumbnails))
        ]
    )
    for later, matches in search_index.iter_coarse_matches(first_new):
        is_eligible = group_ids[:later] != group_ids[later]
        for symmetry in np.flatnonzero(matches.any(1)).tolist():
            candidates = np.flatnonzero(matches[symmetry] & is_eligible)
            if len(candidates) >= _PROBE_COUNT:
                candidates = search_index.filter_probes(later, candidates, symmetry)
            while len(candidates):
                block, candidates = candidates[:_BLOCK_SIZE], candidates[_BLOCK_SIZE:]
                for earlier in search_index.filter_exact(later, block, symmetry).tolist():
                    if is_eligible[earlier]:
                        yield later, earlier
                        is_eligible[earlier] = False
                        if groups:
                            group_ids[group_ids == group_ids[later]] = group_ids[earlier]
                            is_eligible &= group_ids[:later] != group_ids[later]
                candidates = candidates[is_eligible[candidates]]


def count_distinct_photos(thumbnails: Sequence[bytes]) -> int:
    """Count the photos, with each group of near duplicates as one."""
    merges = find_near_duplicates(thumbnails, groups=range(len(thumbnails)))
    return len(thumbnails) - sum(1 for _ in merges)


def is_same_scene(content: bytes, other_thumbnail: bytes) -> bool:
    """Compare by correlation: a tool that embeds a photo may drop its orientation and profile."""
    thumbnails = (compute_thumbnail(decode_image(content, 512)[0]), other_thumbnail)
    grey, other_grey = (
        decode_thumbnail(thumbnail).astype(np.float32).mean(2) for thumbnail in thumbnails
    )
    grey, other_grey = grey - grey.mean(), other_grey - other_grey.mean()
    scale = np.linalg.norm(grey) * np.linalg.norm(other_grey)
    return any(
        (_apply_symmetry(grey, symmetry) * other_grey).sum() >= 0.97 * scale
        for symmetry in range(8)
    )
