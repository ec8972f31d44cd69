"""Write a bundle around a small graph that needs no export."""

import json

import numpy as np
import onnx.parser
import safetensors.numpy

from annotator.storage.blob_store import hash_bytes

# The probabilities of background, class 1 and class 2 are a pixel's red, green and blue.
GRAPH_TEXT = """
<ir_version: 10, opset_import: ["": 20]>
colours (uint8[h, w, 3] image) => (uint8[h, w] mask, float[3, h, w] probabilities)
<float scale = {255}>
{
    pixels = Cast<to = 1>(image)
    planes = Transpose<perm = [2, 0, 1]>(pixels)
    probabilities = Div(planes, scale)
    class_ids = ArgMax<keepdims = 0>(probabilities)
    mask = Cast<to = 2>(class_ids)
}
"""


def build_graph():
    return onnx.parser.parse_model(GRAPH_TEXT)


def to_colours(mask):
    """Return the photo for which `build_graph` predicts `mask`."""
    return np.eye(3, dtype=np.uint8)[mask] * 255


def write_bundle(directory, graph=None, weights=None, **manifest_fields):
    files = {
        "model.onnx": (graph or build_graph()).SerializeToString(),
        "weights.safetensors": weights or safetensors.numpy.save({"weight": np.ones(1)}),
    }
    manifest = {
        "format_version": 1,
        "kind": "photo",
        "classes": ["fibrin", "callus"],
        "learner": "quick",
        "settings": {},
        "seed": 0,
        "versions": {},
        "data": {
            "labels": 5,
            "unlabelled": 0,
            "patients": None,
            "origins": {},
            "is_warm_start": False,
        },
        "files": {name: hash_bytes(content) for name, content in files.items()},
        "training_hashes": [],
    }
    files["model.json"] = json.dumps(manifest | manifest_fields).encode()
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (directory / name).write_bytes(content)
    return directory
