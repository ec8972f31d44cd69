"""Annotation files as other tools write them, and helpers that import them."""

import json

import numpy as np
from label_studio_sdk.converter import brush as sdk

from annotator.datasets.importing import ImportOptions, import_folder
from tests.support import (
    get_labels,
)

BOX_MASK = np.zeros((96, 128), np.uint8)
BOX_MASK[10:30, 20:60] = 1
BOX_CORNERS = [20, 10, 60, 10, 60, 30, 20, 30]


def write_json(path, value, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, ensure_ascii=False), encoding)
    return path


def import_labels(home, project, input_directory, **options):
    """Import the directory, and return the project's labels and the import's problems."""
    report = import_folder(home, project, input_directory, ImportOptions(**options))
    return get_labels(home, project), report.problems


def create_labelme_file(shapes, **fields):
    shapes = [{"label": "wound", "shape_type": kind, "points": points} for kind, points in shapes]
    return {"shapes": shapes, "imagePath": "a.jpg", "imageWidth": 128, "imageHeight": 96} | fields


BOX_SHAPES = [("rectangle", [[59, 29], [20, 10]])]


def create_coco_file(*segmentations, names=("a.jpg",), size=(128, 96)):
    return {
        "images": [
            {"id": number, "file_name": name, "width": size[0], "height": size[1]}
            for number, name in enumerate(names)
        ],
        "categories": [{"id": 7, "name": "Wound"}],
        "annotations": [
            {"image_id": "0", "category_id": 7, "segmentation": segmentation}
            for segmentation in segmentations
        ],
    }


BOX_RLE_COUNTS = [20 * 96 + 10, *[20, 76] * 39, 20, 66 + 68 * 96]


def create_brush_result(mask, origin="manual"):
    value = {"rle": sdk.mask2rle(mask * 255), "brushlabels": ["wound"]}
    return {"type": "brushlabels", "value": value, "origin": origin}
