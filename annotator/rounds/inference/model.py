"""The model in use, loaded once for any number of photos."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from annotator.datasets.importing.photo_validation import decode_new_photo
from annotator.imaging import image_io
from annotator.projects.modality import Capability, load_modality, require_capability
from annotator.projects.repository import get_round_in_use
from annotator.rounds.inference.bundle import open_bundle
from annotator.rounds.learner_factory import load_learner
from annotator.rounds.records import check_not_retired
from annotator.storage.home import Home
from annotator.storage.models import Project, Round
from annotator.utils.errors import FileFormatError, InvalidValueError, NotFoundError, UserError
from learner.core.types import ClassMap, Photo, Pixels, Predictor, Probabilities
from learner.ops.resize import get_size, resize_planes


def find_round_in_use(home: Home, project: Project) -> Round:
    with home.read() as session:
        round_ = get_round_in_use(session, project)
        if round_ is None:
            check_not_retired(session, project)
    if round_ is None:
        raise NotFoundError(
            "model", project.name, "This project has no model yet. Run `annotator round next`."
        )
    return round_


def decode_learner_input(content: bytes) -> tuple[Photo, list[str]]:
    """Return the photo in `content`, and notes on what decoding leaves out."""
    pixels, size, notes = decode_new_photo(content, image_io.PREVIEW_SIDE)
    return Photo(lambda: pixels, size), notes


@dataclass(frozen=True, repr=False)
class Model:
    round: int | None  # None: a bundle's
    classes: list[str]  # the names of 1, 2, … in its masks
    _learner: Predictor

    def __repr__(self) -> str:
        return f"Model(round={self.round}, classes={self.classes})"

    def predict(self, photo: Path | str | Pixels) -> ClassMap:
        """Class numbers (height, width) for a photo's file, or for RGB bytes (height, width, 3)."""
        [prediction] = self._learner.predict([_to_photo(photo)])
        return prediction.mask

    def predict_probabilities(self, photo: Path | str | Pixels) -> Probabilities:
        """Class probabilities (1 + classes, height, width) as float32; plane 0 is background."""
        [prediction] = self._learner.predict([_to_photo(photo)])
        planes = prediction.probabilities.astype(np.float32)
        return resize_planes(planes, get_size(prediction.mask))


def _to_photo(photo: Path | str | Pixels) -> Photo:
    if isinstance(photo, Path | str):
        try:
            return decode_learner_input(image_io.read_file(Path(photo)))[0]
        except UserError as error:
            raise FileFormatError(f"{error}.", photo) from error
    pixels = np.ascontiguousarray(photo)
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
        raise InvalidValueError(
            "photo",
            "A photo's array must be uint8 (height, width, 3), in RGB order, "
            f"not {pixels.dtype} {pixels.shape}.",
        )
    preview = image_io.resize_to_preview(pixels)
    return Photo(lambda: preview, get_size(pixels))


def load_model(home: Home, project: Project) -> Model:
    """Load the model in use in a project of photos."""
    require_capability(project, Capability.SINGLE_PREDICTION)
    round_ = find_round_in_use(home, project)
    return Model(
        round_.require_number(), list(project.classes), load_learner(home, project, round_)
    )


def load_bundle(path: Path | str) -> Model:
    """Load the photo model in the bundle at `path`. It needs no home and no torch."""
    bundle = open_bundle(path)
    load_modality(bundle.kind).require_capability(Capability.SINGLE_PREDICTION)
    return Model(None, bundle.classes, bundle.load_predictor())
