"""Render a contact sheet: one image on which a person can check an import's masks."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from annotator.datasets.importing.staged_image import StagedImage
from annotator.imaging import image_io
from annotator.imaging.masks import get_class_colour, load_mask
from annotator.projects.redaction import Redactor
from annotator.storage.blob_store import hash_bytes
from annotator.storage.home import Home
from annotator.storage.models import Project
from learner.core.atomic_write import write_atomically
from learner.core.parallel import parallel_map

_MAX_TILES = 24
_COLUMN_COUNT = 6
_TILE_SIDE = 260  # pixels
_LINE_HEIGHT = 24  # pixels
_BACKGROUND_COLOUR = (32, 32, 32)


def _render_tile(home: Home, redactor: Redactor, staged_image: StagedImage) -> Image.Image:
    content = image_io.read_preview_or_original(home, staged_image.sha256, staged_image.size)
    photo = redactor.redact_pixels(image_io.decode_image(content, _TILE_SIDE - 8)[0])
    full_mask = load_mask(home, staged_image.masks[0].sha256)
    mask = cv2.resize(full_mask, photo.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    colours = np.array(
        [get_class_colour(class_id) for class_id in range(int(mask.max()) + 1)]
    ).take(mask.astype(int), 0)
    edge = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0
    opacity = ((mask > 0) * np.where(edge, 1, 0.4))[..., None]
    return Image.fromarray((photo * (1 - opacity) + colours * opacity).astype(np.uint8))


def write_contact_sheet(home: Home, project: Project, staged_images: Sequence[StagedImage]) -> Path:
    """Write evenly spaced photos with their masks tinted, replacing the project's last sheet."""
    classes = project.classes
    samples = [
        staged_images[index]
        for index in np.unique(np.linspace(0, len(staged_images) - 1, _MAX_TILES).astype(int))
    ]
    legend_height = math.ceil(len(classes) / _COLUMN_COUNT) * _LINE_HEIGHT + 8
    row_count = math.ceil(len(samples) / _COLUMN_COUNT)
    sheet = Image.new(
        "RGB",
        (_COLUMN_COUNT * _TILE_SIDE, legend_height + row_count * (_TILE_SIDE + _LINE_HEIGHT)),
        _BACKGROUND_COLOUR,
    )
    image_draw = ImageDraw.Draw(sheet)
    font = ImageFont.load_default(14)
    for index, name in enumerate(classes):
        x, y = index % _COLUMN_COUNT * _TILE_SIDE + 4, index // _COLUMN_COUNT * _LINE_HEIGHT + 6
        image_draw.rectangle((x, y, x + 16, y + 16), get_class_colour(index + 1))
        image_draw.text((x + 24, y), name[:30], "white", font)
    for index, tile in enumerate(
        parallel_map(partial(_render_tile, home, Redactor(home)), samples)
    ):
        x, y = (
            index % _COLUMN_COUNT * _TILE_SIDE + 4,
            legend_height + index // _COLUMN_COUNT * (_TILE_SIDE + _LINE_HEIGHT),
        )
        image_draw.text((x, y + 4), " ".join(samples[index].name.split())[-32:], "white", font)
        sheet.paste(tile, (x, y + _LINE_HEIGHT))
    content = image_io.encode_image(np.asarray(sheet))
    directory = home.cache / "contact-sheets" / str(project.id)
    for old_sheet in list(directory.glob("*.jpg")):
        with suppress(OSError):  # Windows refuses while a viewer has it open
            old_sheet.unlink()
    # No row references that hash, so an erasure's garbage collection removes the sheet.
    write_atomically(path := directory / f"{hash_bytes(content)}.jpg", content)
    return path
