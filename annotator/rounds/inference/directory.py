"""`predict`: write a mask for each photo in a directory."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from pathlib import Path

from annotator.datasets.importing.archive_index import get_archive_index
from annotator.datasets.importing.archives import extract_archives
from annotator.datasets.importing.discovery import InputFile, find_image_files
from annotator.datasets.importing.options import ImportOptions, ImportReport
from annotator.datasets.importing.pairing import split_images_and_masks
from annotator.formats.provenance import (
    Provenance,
    ReviewStatus,
    compute_fingerprint,
    embed_in_png,
    encode_overlay,
)
from annotator.imaging import image_io
from annotator.imaging.masks import draw_outlines, encode_mask_file
from annotator.projects.modality import (
    Capability,
    Modality,
    get_modality,
    load_modality,
)
from annotator.projects.output_directory import OutputDirectory
from annotator.projects.redaction import Redactor, black_out
from annotator.rounds.inference.bundle import Bundle
from annotator.rounds.inference.mask_writer import (
    MaskWriter,
    ModelSource,
    PredictionRequest,
    PredictReport,
)
from annotator.rounds.inference.model import decode_learner_input, find_round_in_use
from annotator.rounds.learner_factory import load_learner
from annotator.rounds.records import get_training_calibrations
from annotator.storage.blob_store import hash_bytes
from annotator.storage.home import Home
from annotator.storage.models import Origin, Project
from annotator.utils.errors import InvalidValueError, NotFoundError, UserError
from learner.core.parallel import parallel_map
from learner.core.types import ClassMap, Photo, Progress, ignore_progress
from learner.ops.resize import get_size


def _read_photo(file: InputFile) -> tuple[Photo, list[str], str] | UserError:
    try:
        content = file.read_bytes()
        return *decode_learner_input(content), hash_bytes(content)
    except UserError as error:
        return error


def predict_folder(
    home: Home,
    project: Project,
    path: Path | str,
    out: Path | str,
    options: ImportOptions | None = None,
    progress: Progress = ignore_progress,
    outlines: Path | str | None = None,
) -> PredictReport:
    """Write `<stem>.png` into `out` for each photo or cube at or below `path`.

    `options` calibrate cubes. The folder `outlines` gets each photo with its mask drawn on.
    """
    round_ = find_round_in_use(home, project)
    with home.read() as session:
        calibrations = get_training_calibrations(session, round_)
    model = ModelSource(
        round_.require_number(),
        round_.model_sha256,
        project.classes,
        partial(load_learner, home, project, round_),
        project.bands,
        calibrations,
    )
    request = _build_request(model, home, path, out, options, outlines)
    return _predict(get_modality(project), request, progress)


def predict_with_bundle(
    bundle: Bundle,
    path: Path | str,
    out: Path | str,
    options: ImportOptions | None = None,
    progress: Progress = ignore_progress,
    outlines: Path | str | None = None,
    home: Home | None = None,
) -> PredictReport:
    """As `predict_folder`, with the model and classes of a bundle from `open_bundle`.

    It needs no home and, for photos, no torch. The redactions of `home` apply to `outlines`.
    """
    manifest = bundle.manifest
    model = ModelSource(
        None,
        bundle.model_sha256,
        bundle.classes,
        bundle.load_predictor,
        manifest.bands,
        manifest.calibrations,
    )
    request = _build_request(model, home, path, out, options, outlines)
    return _predict(load_modality(bundle.kind), request, progress)


def _build_request(
    model: ModelSource,
    home: Home | None,
    path: Path | str,
    out: Path | str,
    options: ImportOptions | None,
    outlines: Path | str | None,
) -> PredictionRequest:
    if outlines and Path(outlines).resolve().is_relative_to(Path(out).resolve()):
        raise InvalidValueError(
            "outlines", "Keep --outlines outside --out, or an import would take them for masks."
        )
    outline_directory = Path(outlines) if outlines else None
    return PredictionRequest(
        model,
        home,
        Path(path),
        MaskWriter(Path(out)),
        options or ImportOptions(),
        outline_directory,
    )


def _predict(modality: Modality, request: PredictionRequest, progress: Progress) -> PredictReport:
    if request.outline_directory:
        modality.require_capability(Capability.OUTLINES)
    with extract_archives(request.home, request.input_path, request.options, progress) as inputs:
        request = replace(request, input_path=inputs[0], options=inputs[1])
        report = modality.predict_directory(request, progress)
        return replace(report, problems=[*get_archive_index().problems, *report.problems])


def _find_photos(path: Path, report: ImportReport) -> list[InputFile]:
    files, masks = split_images_and_masks(find_image_files(path, report))
    archive_index = get_archive_index()
    if not (files or report.problems or archive_index.problems):
        path = archive_index.get_source_path(path)
        message = f"There are no photos ({image_io.FORMAT_NAMES}) in {path}."
        raise NotFoundError("photos", path, message)
    if masks:
        report.add_note(masks[0].name, f"passed over as a mask ({len(masks)} in all)")
    return files


def _encode_prediction(mask: ClassMap, model: ModelSource) -> bytes:
    provenance = Provenance(
        status=ReviewStatus.UNREVIEWED,
        origin=Origin.MODEL,
        classes=model.classes,
        fingerprint=compute_fingerprint(mask),
        model_sha256=model.sha256,
    )
    return embed_in_png(encode_mask_file(mask, len(model.classes)), provenance)


def predict_photos(request: PredictionRequest, progress: Progress) -> PredictReport:
    model, mask_writer, report = request.model, request.mask_writer, ImportReport()
    with ThreadPoolExecutor(1) as pool:  # importing torch occupies only one core
        pending_files = pool.submit(copy_context().run, _find_photos, request.input_path, report)
        learner = model.load_predictor()
        files = pending_files.result()
    pending_outputs: deque[tuple[InputFile, Photo, str, str]] = deque()
    outline_directory = (
        OutputDirectory(request.outline_directory, patient_data=None)
        if request.outline_directory
        else None
    )

    def iterate_readable_photos() -> Iterator[Photo]:
        for file, result in zip(files, parallel_map(_read_photo, files), strict=True):
            try:
                if isinstance(result, UserError):
                    raise result
                photo, notes, sha256 = result
                stem = mask_writer.claim(file.name, sha256)
                if outline_directory:
                    outline_directory.check_writable(f"{stem}_outlined.jpg")
                pending_outputs.append((file, photo, sha256, stem))
            except UserError as error:
                report.add_error(file.name, error)
            else:
                for note in notes:
                    report.add_note(file.name, note)
                yield photo

    mask_names = {}
    redactor = Redactor(request.home) if request.home else None
    for index, prediction in enumerate(learner.predict(iterate_readable_photos())):
        file, photo, sha256, stem = pending_outputs.popleft()
        content = _encode_prediction(prediction.mask, model)
        mask_names[file.name] = mask_writer.write(stem, sha256, content)
        if outline_directory:
            pixels = photo.pixels()
            boxes = redactor.match_boxes(pixels) if redactor else []
            mask = black_out(prediction.mask, boxes, get_size(pixels))  # it could trace a tattoo
            overlay = encode_overlay(draw_outlines(black_out(pixels, boxes), mask), "JPEG")
            outline_directory.write(f"{stem}_outlined.jpg", overlay)
        if stem != file.stem:
            report.add_note(file.name, f"its mask is {stem}.png")
        progress("Predicting", index + 1, len(files))
    return PredictReport(model.round_number, mask_names, report.problems, report.notes)
