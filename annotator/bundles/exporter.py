"""`model export`: write a round's model, its manifest and its card."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select

from annotator.bundles.description import describe_round
from annotator.bundles.model_card import format_model_card
from annotator.jobs.runner import track_job
from annotator.projects.audit_events import MODEL_BUNDLE, record_copy
from annotator.projects.modality import get_modality
from annotator.projects.output_directory import OutputDirectory
from annotator.projects.redaction import Redactor
from annotator.projects.training_hashes import get_training_hashes
from annotator.rounds.bundle_manifest import (
    CARD_FILENAME,
    GRAPH_FILENAME,
    MANIFEST_FILENAME,
    WEIGHTS_FILENAME,
    BundleManifest,
    get_imported_manifest,
)
from annotator.rounds.inference.model import find_round_in_use
from annotator.rounds.records import RoundRecord, find_round
from annotator.storage.blob_store import hash_bytes
from annotator.storage.home import Home
from annotator.storage.models import Image, Project, Round
from annotator.utils.errors import ConflictError, InvalidValueError, UserError
from learner.core.parallel import parallel_map
from learner.core.types import Progress, ignore_progress


class ErasedTrainingDataError(ConflictError):
    """The model of `round_number` learned from photos that have been erased."""

    def __init__(self, round_number: int) -> None:
        super().__init__(
            "model",
            f"The model of round {round_number} learned from photos that have since been erased, "
            "so it may not leave the home. Run a new round, and export that.",
        )
        self.round_number = round_number


@dataclass(frozen=True)
class ModelExport:
    directory: str
    round: int
    classes: list[str]
    files: list[str]


def export_model(
    home: Home,
    project: Project,
    out: Path | str,
    round_number: int | None = None,
    by: Sequence[str] = (),
    progress: Progress = ignore_progress,
) -> ModelExport:
    """Write the model in use, or that of `round_number`, as a bundle in the directory `out`.

    `by` names columns of the patients table, by which the model card splits the test scores.
    """
    if round_number is None:
        round_number = find_round_in_use(home, project).require_number()
    round_ = _find_exportable_round(home, project, round_number)
    output = OutputDirectory(Path(out), patient_data=None)
    for name in (GRAPH_FILENAME, WEIGHTS_FILENAME, CARD_FILENAME, MANIFEST_FILENAME):
        output.check_writable(name)
    with track_job(home, project, "model-export", progress) as job_progress:
        description, files = _pack_round(home, project, round_, by, job_progress)
        manifest = BundleManifest.model_validate(
            description
            | {
                "files": {name: hash_bytes(content) for name, content in files.items()},
                "training_hashes": _list_training_hashes(home, project, round_, job_progress),
            }
        )
    files[CARD_FILENAME] = format_model_card(manifest).encode()
    files[MANIFEST_FILENAME] = manifest.model_dump_json(indent=2).encode()
    # Recorded before the last check, so that a concurrent erasure either lists it or stops it.
    record_copy(home, project, MODEL_BUNDLE, output.path.resolve(), round=round_number)
    _find_exportable_round(home, project, round_number)
    for name, content in files.items():
        output.write(name, content)
    return ModelExport(str(output.path.resolve()), round_number, manifest.classes, list(files))


def _find_exportable_round(home: Home, project: Project, round_number: int) -> Round:
    with home.read() as session:
        round_ = find_round(session, project, round_number)
    if round_.learned_from_erased:
        raise ErasedTrainingDataError(round_number)
    return round_


def _pack_round(
    home: Home, project: Project, round_: Round, columns: Sequence[str], progress: Progress
) -> tuple[dict[str, object], dict[str, bytes]]:
    """Return the manifest's descriptive fields, and the model's files by name."""
    record = RoundRecord(**round_.record)
    if record.imported:  # it is passed on as it came
        if columns:
            raise InvalidValueError("by", "An imported model has no test scores in this project.")
        manifest = get_imported_manifest(record)
        files = {name: home.files.read(sha256) for name, sha256 in manifest.files.items()}
        return dict(manifest), files
    description = describe_round(home, project, round_, columns)
    progress("Converting the model", 0, 1)
    files = get_modality(project).pack_model(record, home.files.read(round_.model_sha256))
    progress("Converting the model", 1, 1)
    return description, files


def _list_training_hashes(
    home: Home, project: Project, round_: Round, progress: Progress
) -> list[str]:
    """Include the hash of each photo as an export writes it, which is how others receive it."""
    with home.read() as session:
        hashes = get_training_hashes(session, round_.id)
        query = select(Image).where(Image.project_id == project.id, Image.cube.is_(None))
        photos = [image for image in session.scalars(query) if image.sha256 in hashes]
    redactor = Redactor(home)

    def hash_exported_file(image: Image) -> str:
        with suppress(UserError):  # a damaged photo cannot be exported either
            return hash_bytes(redactor.read_file(image)[0])
        return image.sha256

    for done, sha256 in enumerate(parallel_map(hash_exported_file, photos), 1):
        hashes.add(sha256)
        progress("Hashing photos", done, len(photos))
    return sorted(hashes)
