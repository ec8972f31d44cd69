"""A cube model's bundle: its weights, and the bands and calibration that they require."""

from collections.abc import Callable, Collection, Iterable

import safetensors.numpy
from pydantic import TypeAdapter
from sqlalchemy.orm import Session

from annotator.formats.json_file import validate_json
from annotator.projects.repository import list_images
from annotator.rounds.bundle_manifest import MANIFEST_FILENAME, WEIGHTS_FILENAME, BundleManifest
from annotator.rounds.dependencies import require_train_extra
from annotator.spectral.bands import Bands
from annotator.storage.models import ACTIVE_SPLITS, Image, Project
from annotator.utils.errors import ConflictError, FileFormatError
from learner.core.registry import CUBE_LEARNERS
from learner.core.types import Predictor
from learner.spectral.preprocessing import SpectralPreprocessor

_WAVELENGTH_DIGITS = 1


def pack_cube_model(weights: bytes) -> dict[str, bytes]:
    """A stored model has single pixels' spectra for its outlier test. A bundle has their means."""
    arrays = safetensors.numpy.load(weights)
    preprocessor = SpectralPreprocessor.pop_from_arrays(arrays).aggregate_prototypes()
    return {WEIGHTS_FILENAME: safetensors.numpy.save(arrays | preprocessor.to_arrays())}


def _read_bands(manifest: BundleManifest) -> Bands:
    bands = validate_json(
        TypeAdapter(Bands), manifest.bands, f"as the bands of {MANIFEST_FILENAME}"
    )
    indices = bands.band_indices
    if len(bands.names) != len(indices) or not all(
        0 <= i < bands.source_band_count for i in indices
    ):
        raise FileFormatError("its bands are inconsistent.", MANIFEST_FILENAME)
    return bands


def load_cube_model(manifest: BundleManifest, read_file: Callable[[str], bytes]) -> Predictor:
    require_train_extra()
    settings = CUBE_LEARNERS.build_settings(manifest.learner, manifest.settings)
    learner = CUBE_LEARNERS.create_learner(manifest.learner, settings, len(manifest.classes))
    weights, band_count = read_file(WEIGHTS_FILENAME), len(_read_bands(manifest).band_indices)
    try:
        SpectralPreprocessor.pop_from_arrays(safetensors.numpy.load(weights)).check_shapes(
            band_count
        )
        learner.load(weights)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        reason = f"it does not match the learner, classes and bands in {MANIFEST_FILENAME}."
        raise FileFormatError(reason, WEIGHTS_FILENAME) from error
    return learner


def check_calibrations(images: Iterable[Image], calibrations: Collection[str]) -> None:
    """Raise `ConflictError` unless `images` are raw exactly if a model's training cubes were."""
    expects_raw = "none" in calibrations
    for image in images:
        if image.cube and (image.cube["calibration"] == "none") != expects_raw:
            trained, actual = ("raw values", "reflectance")[:: 1 if expects_raw else -1]
            raise ConflictError(
                "calibration", f"The model learned from {trained}, but {image.name} has {actual}."
            )


def _get_band_key(bands: Bands) -> object:
    if bands.wavelengths is None:
        return bands.source_band_count, bands.band_indices
    return [round(wavelength, _WAVELENGTH_DIGITS) for wavelength in bands.wavelengths]


def _describe_bands(bands: Bands) -> str:
    return f"{len(bands.names)} bands ({bands.names[0]} to {bands.names[-1]})"


def adopt_cube_bundle(session: Session, project: Project, manifest: BundleManifest) -> None:
    """Give the stored `project` the model's bands if it has none. Refuse other bands."""
    bands = _read_bands(manifest)
    if project.bands is None:
        project.bands = bands.model_dump()
    elif _get_band_key(project_bands := Bands(**project.bands)) != _get_band_key(bands):
        raise ConflictError(
            "bands",
            f"The model takes {_describe_bands(bands)}, which differ from this project's "
            f"{_describe_bands(project_bands)}. Import it into a new project first, and then the "
            "cubes, which are resampled to its bands.",
        )
    images = [image for image in list_images(session, project) if image.split in ACTIVE_SPLITS]
    check_calibrations(images, manifest.calibrations)
