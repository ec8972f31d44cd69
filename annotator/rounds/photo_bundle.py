"""The files of a photo model's bundle: write them, and predict from them."""

from collections.abc import Callable

from annotator.imaging.image_io import PREVIEW_SIDE
from annotator.rounds.bundle_manifest import GRAPH_FILENAME, WEIGHTS_FILENAME, BundleManifest
from annotator.rounds.dependencies import require_train_extra
from annotator.rounds.records import RoundRecord
from annotator.utils.errors import InvalidValueError
from learner.core.registry import PHOTO_LEARNERS
from learner.core.settings import PhotoSettings
from learner.photo.inference.onnx_predictor import OnnxPredictor


def _build_settings(learner_name: str, values: dict) -> PhotoSettings:
    settings = PHOTO_LEARNERS.build_settings(learner_name, values)
    if not isinstance(settings, PhotoSettings):
        raise InvalidValueError("learner", f"The learner {learner_name} has no ONNX graph.")
    return settings


def pack_photo_model(record: RoundRecord, weights: bytes) -> dict[str, bytes]:
    settings = _build_settings(record.learner, record.settings)
    require_train_extra()  # the next import loads torch
    from learner.photo.export.model import export_onnx

    graph = export_onnx(record.learner, settings, len(record.classes), weights, PREVIEW_SIDE)
    return {GRAPH_FILENAME: graph, WEIGHTS_FILENAME: weights}


def load_photo_model(manifest: BundleManifest, read_file: Callable[[str], bytes]) -> OnnxPredictor:
    settings = _build_settings(manifest.learner, manifest.settings)
    return OnnxPredictor(read_file(GRAPH_FILENAME), settings, len(manifest.classes))
