"""Apply the superpixel brush to a stored photo's mask."""

from functools import lru_cache

from annotator.imaging.image_io import PREVIEW_SIDE, StoredImage, decode_image, to_learner_input
from annotator.projects.redaction import PixelBox, Redactor, black_out
from annotator.review.editing.operations import SnapStroke
from annotator.storage.home import Home
from annotator.storage.models import Image
from learner.core.types import ClassMap
from learner.ops.superpixel_brush import SuperpixelGrid, get_working_size, select_superpixel_side


@lru_cache(maxsize=4)  # an entry holds up to one decoded photo
def _load_grid(
    home: Home, image: StoredImage, redacted_boxes: tuple[PixelBox, ...], superpixel_side: int
) -> SuperpixelGrid:
    working_side = max(get_working_size(image.size, superpixel_side))
    if working_side <= PREVIEW_SIDE:
        pixels = to_learner_input(home, image).pixels()
    else:
        pixels, _ = decode_image(home.files.read(image.sha256), working_side)
    # Otherwise a mask's edge could trace what is under a redaction.
    pixels = black_out(pixels, redacted_boxes, image.size)
    return SuperpixelGrid(pixels, image.size, superpixel_side)


def draw_snap_stroke(home: Home, image: Image, mask: ClassMap, stroke: SnapStroke) -> None:
    """Paint the superpixels under `stroke` on `mask`, in place."""
    superpixel_side = select_superpixel_side(stroke.points, stroke.radius, image.size)
    redacted_boxes = tuple(Redactor(home).find_boxes(image))
    grid = _load_grid(home, StoredImage(image.sha256, image.size), redacted_boxes, superpixel_side)
    grid.draw_stroke(mask, stroke.points, stroke.radius, stroke.class_id)
