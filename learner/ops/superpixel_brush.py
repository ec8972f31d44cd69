"""A brush that paints whole SLIC superpixels, so that its edge snaps to the photo's edges."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
import skimage  # it loads each of its parts when that is first used
from numpy.typing import NDArray

from learner.core.types import ClassMap, Pixels
from learner.ops.mask_editing import Point, Window, box_to_slices, draw_stroke
from learner.ops.resize import get_size, resize

MIN_SUPERPIXEL_SIDE = 4  # pixels of the photo
_SIDE_PER_RADIUS = 1.5
_MAX_SUPERPIXELS_PER_EXTENT = 64  # bounds the number of tiles that one stroke computes
# These three are in pixels of the downscaled photo.
_WORKING_SIDE = 12
_TILE_SIDE = 128
_TILE_MARGIN = 24
_COMPACTNESS = 0.08  # SLIC rescales each tile's colours to [0, 1]
_ITERATION_COUNT = 5


def select_superpixel_side(points: Sequence[Point], radius: float, size: tuple[int, int]) -> int:
    """Return the superpixels' side in pixels, for a stroke on a photo of `size` (width, height).

    It is a power of two, so that strokes at a similar zoom share their superpixels.
    """
    extent = np.ptp(np.clip(points, 0, size), axis=0).max()
    side = max(_SIDE_PER_RADIUS * radius, extent / _MAX_SUPERPIXELS_PER_EXTENT, MIN_SUPERPIXEL_SIDE)
    return 2 ** round(math.log2(side))


def get_working_size(size: tuple[int, int], superpixel_side: int) -> tuple[int, int]:
    """Return the (width, height) at which superpixels of `superpixel_side` are computed."""
    scale = min(_WORKING_SIDE / superpixel_side, 1)
    return math.ceil(size[0] * scale), math.ceil(size[1] * scale)


class SuperpixelGrid:
    """The superpixels of one photo at one size, computed and cached in overlapping tiles.

    Args:
        pixels: The photo, with at least the resolution of `get_working_size`.
        size: The (width, height) of its masks.
        superpixel_side: In pixels of its masks.
    """

    def __init__(self, pixels: Pixels, size: tuple[int, int], superpixel_side: int) -> None:
        self._pixels = resize(pixels, get_working_size(size, superpixel_side))
        self._scale = np.divide(get_size(self._pixels), size)  # (x, y)
        self._side = min(superpixel_side, _WORKING_SIDE)
        self._labels_by_tile: dict[tuple[int, int], NDArray[np.uint16]] = {}

    def draw_stroke(
        self, mask: ClassMap, points: Sequence[Point], radius: float, class_id: int
    ) -> None:
        """Paint in place each superpixel that the stroke's centre line crosses, or half covers."""
        shape = self._pixels.shape[:2]
        scaled_points = (np.array(points) * self._scale).tolist()
        centre_line, footprint, selection = np.zeros((3, *shape), np.uint8)
        draw_stroke(centre_line, scaled_points, 0, 1)
        draw_stroke(footprint, scaled_points, radius * self._scale.min(), 1)
        left, top, width, height = cv2.boundingRect(footprint)
        for y in range(top // _TILE_SIDE * _TILE_SIDE, top + height, _TILE_SIDE):
            for x in range(left // _TILE_SIDE * _TILE_SIDE, left + width, _TILE_SIDE):
                tile_box = (x, y, x + _TILE_SIDE, y + _TILE_SIDE)
                tile = box_to_slices(tile_box, shape)
                if not footprint[tile].any():
                    continue
                window = box_to_slices(tile_box, shape, _TILE_MARGIN)
                labels = self._get_labels((x, y), window)
                areas = np.bincount(labels.ravel())
                covered_areas = np.bincount(labels[footprint[window] > 0], minlength=len(areas))
                is_selected = covered_areas > areas / 2
                is_selected[labels[centre_line[window] > 0]] = True
                # A superpixel that lies wholly in the margin is cut by the window's border.
                tile_labels = labels[y - window[0].start :, x - window[1].start :]
                is_in_tile = np.isin(np.arange(len(areas)), tile_labels[:_TILE_SIDE, :_TILE_SIDE])
                selection[window][(is_selected & is_in_tile)[labels]] = 255
        self._paint_selection(mask, selection, class_id)

    def _get_labels(self, tile_origin: tuple[int, int], window: Window) -> NDArray[np.uint16]:
        if tile_origin not in self._labels_by_tile:
            pixels = cv2.GaussianBlur(self._pixels[window], (0, 0), 0.8)
            self._labels_by_tile[tile_origin] = skimage.segmentation.slic(
                cv2.cvtColor(pixels, cv2.COLOR_RGB2Lab).astype(np.float32),
                n_segments=max(pixels[..., 0].size // self._side**2, 1),
                compactness=_COMPACTNESS,
                max_num_iter=_ITERATION_COUNT,
                convert2lab=False,
            ).astype(np.uint16)
        return self._labels_by_tile[tile_origin]

    def _paint_selection(self, mask: ClassMap, selection: NDArray[np.uint8], class_id: int) -> None:
        """Upsample `selection` (0 or 255) within its bounding box, and paint it on `mask`."""
        left, top, width, height = cv2.boundingRect(selection)
        if not width:
            return
        scale_x, scale_y = self._scale
        box = np.array([left - 1, top - 1, left + width + 1, top + height + 1])
        rows, columns = box_to_slices(tuple(box / np.tile(self._scale, 2)), mask.shape)
        to_selection = np.array(
            [
                [scale_x, 0, (columns.start + 0.5) * scale_x - 0.5],
                [0, scale_y, (rows.start + 0.5) * scale_y - 0.5],
            ]
        )
        region = mask[rows, columns]
        coverage = cv2.warpAffine(
            selection,
            to_selection,
            get_size(region),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        region[coverage > 127] = class_id
