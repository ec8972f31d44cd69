"""Mask photos and cubes from outside the project, with its model in use or with a bundle."""

from annotator.rounds.inference.bundle import Bundle, open_bundle
from annotator.rounds.inference.directory import predict_folder, predict_with_bundle
from annotator.rounds.inference.mask_writer import PredictReport
from annotator.rounds.inference.model import Model, load_bundle, load_model

__all__ = [
    "Bundle",
    "Model",
    "PredictReport",
    "load_bundle",
    "load_model",
    "open_bundle",
    "predict_folder",
    "predict_with_bundle",
]
