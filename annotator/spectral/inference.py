"""Predict maps for cube files, which are calibrated in the same way as on import."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from annotator.datasets.importing.diagnostics import Diagnostic
from annotator.datasets.importing.options import ImportReport
from annotator.formats.provenance import ReviewStatus
from annotator.projects.output_directory import OutputDirectory
from annotator.rounds.inference.mask_writer import PredictionRequest, PredictReport
from annotator.spectral.bands import Bands
from annotator.spectral.cube import Cube
from annotator.spectral.diagnostics import CubeFault, CubeFileError, CubeNote
from annotator.spectral.discovery import find_cubes
from annotator.spectral.map_files import encode_predicted_map, read_model_stamp, read_provenance
from annotator.spectral.staging import list_staging_notes, stage_cube
from annotator.storage.blob_store import hash_bytes
from annotator.storage.garbage_collection import protect_from_gc
from annotator.storage.home import Home
from annotator.utils.errors import UserError
from learner.core.types import ClassMap, Photo, Predictor, Progress

_NOTED_UNCLASSIFIED_FRACTION = 0.05  # a map with more unclassified pixels gets a note


def _is_stamped_prediction(path: Path) -> bool:
    """Recognize an unmodified ENVI pair from the first release, which kept no index of them."""
    header_path, data_path = path.with_suffix(".hdr"), path.with_suffix(".img")
    if not (header_path.is_file() and data_path.is_file()):
        return False
    if read_model_stamp(header_path) != hash_bytes(data_path.read_bytes()):
        return False
    provenance = read_provenance(header_path)
    return provenance is None or provenance.status == ReviewStatus.UNREVIEWED


@contextmanager
def _create_scratch_directory(home: Home | None) -> Iterator[Path]:
    with protect_from_gc(home) if home else TemporaryDirectory() as directory:
        yield Path(directory)


def _check_calibration(cube: Cube, expects_raw_values: bool) -> None:
    if (cube.info.calibration == "none") != expects_raw_values:
        state = "not raw" if expects_raw_values else "raw"
        raise CubeFileError(
            CubeFault.CALIBRATION_MISMATCH, f"it is {state}, unlike the model's training cubes"
        )


def _hash_raw_values(cube: Cube) -> str:
    return hash_bytes(b"".join(hash_bytes(line.tobytes()).encode() for line in cube.raw))


def _predict_map(learner: Predictor, cube: Cube) -> ClassMap:
    unused_pixels = np.zeros((1, 1, 3), np.uint8)  # a spectral learner reads only the spectra
    [prediction] = learner.predict([Photo(unused_pixels.copy, cube.size, None, cube.read_spectra)])
    return prediction.mask


def predict_cubes(request: PredictionRequest, progress: Progress) -> PredictReport:
    """Write a PNG and an ENVI classification for each cube at or below `request.input_path`."""
    model, mask_writer = request.model, request.mask_writer
    envi_output = OutputDirectory(mask_writer.output_directory, None, _is_stamped_prediction)
    report = ImportReport()
    cubes = find_cubes(request.input_path, request.options, report)
    learner = model.load_predictor()
    bands, expects_raw_values = Bands.model_validate(model.bands), "none" in model.calibrations
    output_names = {}
    for done, files in enumerate(cubes):
        progress("Predicting", done, len(cubes))
        name = files.file.name
        with _create_scratch_directory(request.home) as scratch_directory:
            try:
                staged = stage_cube(files, bands, request.options, scratch_directory)
                _check_calibration(staged.cube, expects_raw_values)
                sha256 = _hash_raw_values(staged.cube)
                stem = mask_writer.claim(f"{files.stem}.x", sha256)
                for suffix in (".hdr", ".img"):
                    envi_output.check_writable(f"{stem}_map{suffix}")
            except UserError as error:
                report.add_error(name, error)
                continue
            report.notes += list_staging_notes(staged)
            mask = _predict_map(learner, staged.cube)
            del staged  # Windows cannot delete files in `scratch_directory` while they are mapped
        contents = encode_predicted_map(model.classes, mask, model.sha256)
        output_names[name] = mask_writer.write(stem, sha256, contents.pop(".png"))
        for suffix, content in contents.items():
            envi_output.write(f"{stem}_map{suffix}", content)
        if (fraction := np.mean(mask == 0)) > _NOTED_UNCLASSIFIED_FRACTION:
            reason = f"{fraction:.0%} is unclassified, because it differs from the training data"
            report.notes.append(Diagnostic(name, reason, CubeNote.UNCLASSIFIED_PIXELS))
    return PredictReport(model.round_number, output_names, report.problems, report.notes)
