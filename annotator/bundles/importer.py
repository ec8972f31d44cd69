"""`model import`: record a bundle's model as a round, and put it in use."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sqlalchemy.orm import Session

from annotator.datasets.importing.class_map import UnknownLabelsError, match_labels
from annotator.formats.annotation import normalize_label
from annotator.jobs.runner import track_job
from annotator.projects.modality import get_modality, load_modality
from annotator.projects.repository import get_latest_round, select_rounds
from annotator.projects.splits import get_trained_image_ids, load_split_rows
from annotator.projects.tombstones import load_tombstones
from annotator.projects.training_hashes import insert_inherited_hashes
from annotator.rounds.bundle_manifest import GRAPH_FILENAME
from annotator.rounds.inference.bundle import Bundle, open_bundle
from annotator.rounds.pipeline import acquire_round_lock
from annotator.rounds.records import Gate, ImportedModel, RoundRecord
from annotator.storage.garbage_collection import protect_from_gc
from annotator.storage.home import Home
from annotator.storage.models import Project, Round, Split
from annotator.utils.errors import ConflictError, InvalidValueError
from annotator.utils.formatting import format_count
from learner.core.types import Photo, Progress, ignore_progress

_TRIAL_SIZE = (48, 32)


class ModelClassesError(InvalidValueError):
    """The model's classes `unmatched` are none of `project_classes`."""

    def __init__(self, unmatched: Sequence[str], project_classes: Sequence[str]) -> None:
        example = ",".join(f"{name}=CLASS" for name in unmatched)
        super().__init__(
            "class_map",
            f"The model's classes {', '.join(unmatched)} are not classes of this project. Give "
            f"each a class ({', '.join(project_classes)} or background) with --class-map "
            f"{example!r}, or import it into a new project with the model's classes.",
        )
        self.unmatched, self.project_classes = unmatched, project_classes


@dataclass(frozen=True)
class ModelImport:
    round: int
    learner: str
    classes: dict[str, str]  # the project's class, or "background", for each of the model's
    is_new: bool  # False if the project had this model already
    trained_images: int  # of this project, which the model has learned from
    notes: list[str]


def import_model(
    home: Home,
    project: Project,
    path: Path | str,
    class_map: str | None = None,
    progress: Progress = ignore_progress,
) -> ModelImport:
    """Check the bundle at `path`, and make its model the one in use, as a new round.

    Classes are matched by name, or else by `class_map`, such as "ulcer=wound,ruler=background".
    """
    with track_job(home, project, "model-import", progress) as job_progress:
        job_progress("Checking the bundle", 0, 1)
        bundle = open_bundle(path)
        _check_kind(bundle, project)
        class_ids = _match_classes(bundle.classes, class_map, project.classes)
        _run_trial(bundle)
        job_progress("Checking the bundle", 1, 1)
    imported = ImportedModel(
        class_ids=class_ids,
        manifest=bundle.manifest.model_dump(mode="json", exclude={"training_hashes"}),
    )
    with acquire_round_lock(home, project, preempt=True), protect_from_gc(home):
        for content in bundle.files.values():
            home.files.put(content)
        with home.write(project) as session:
            stored_project = session.get_one(Project, project.id)
            get_modality(project).adopt_bundle(session, stored_project, bundle.manifest)
            existing = _find_imported_round(session, project, imported)
            round_ = existing or _insert_round(session, project, bundle, imported)
            previous_id, stored_project.model_round_id = stored_project.model_round_id, round_.id
            trained_ids = get_trained_image_ids(session, [round_.id])
            notes = _build_notes(session, project, round_, trained_ids)
            if previous_id not in (None, round_.id):
                number = session.get_one(Round, previous_id).number
                notes.append(f"To return to the earlier model: `annotator round use {number}`.")
    project.bands = stored_project.bands
    names = ["background", *project.classes]
    return ModelImport(
        round=round_.require_number(),
        learner=bundle.manifest.learner,
        classes={name: names[i] for name, i in zip(bundle.classes, class_ids, strict=True)},
        is_new=existing is None,
        trained_images=len(trained_ids),
        notes=notes,
    )


def _check_kind(bundle: Bundle, project: Project) -> None:
    if bundle.kind != project.kind:
        model_noun, noun = load_modality(bundle.kind).item_noun, get_modality(project).item_noun
        raise ConflictError(
            "kind", f"The model is for {model_noun}s, but this project has {noun}s."
        )


def _match_classes(
    model_classes: Sequence[str], class_map: str | None, project_classes: Sequence[str]
) -> list[int]:
    """Return the project's class id, or 0, for each of `model_classes`."""
    try:
        ids_by_label = match_labels(model_classes, class_map, project_classes)
    except UnknownLabelsError as error:
        unmatched = [name for name in model_classes if normalize_label(name) in error.label_counts]
        raise ModelClassesError(unmatched, project_classes) from error
    class_ids = [max(ids_by_label[normalize_label(name)], 0) for name in model_classes]
    if not any(class_ids):
        raise InvalidValueError("class_map", "class_map leaves the model no class to predict.")
    return class_ids


def _run_trial(bundle: Bundle) -> None:
    """Raise `UserError` now, and not in a later job, if the model cannot predict."""
    predictor = bundle.load_predictor()
    if GRAPH_FILENAME in bundle.files:
        pixels = np.full((*_TRIAL_SIZE[::-1], 3), 128, np.uint8)
        next(predictor.predict([Photo(pixels.copy, _TRIAL_SIZE)]))


def _find_imported_round(
    session: Session, project: Project, imported: ImportedModel
) -> Round | None:
    rounds = session.scalars(
        select_rounds(project).where(Round.class_version == project.class_version)
    )
    return next((r for r in rounds if r.record.get("imported") == imported.model_dump()), None)


def _insert_round(
    session: Session, project: Project, bundle: Bundle, imported: ImportedModel
) -> Round:
    manifest, tombstones = bundle.manifest, load_tombstones(session, project)
    predicted_ids = {
        class_id
        for name, class_id in zip(manifest.classes, imported.class_ids, strict=True)
        if name not in manifest.unseen_classes
    }
    record = RoundRecord(
        learner=manifest.learner,
        settings={n: value for n, value in manifest.settings.items() if n != "start_round"},
        classes=project.classes,
        seed=manifest.seed,
        versions=manifest.versions,
        device="imported",
        seconds=0,
        labels=manifest.data.labels,
        losses=[],
        validation=None,
        test=None,
        gate=Gate(outcome="not gated", reason="it was imported"),
        notes=["It was trained elsewhere, and has no score here. See `annotator evaluate`."],
        unseen_classes=[n for i, n in enumerate(project.classes, 1) if i not in predicted_ids],
        imported=imported,
    )
    hashes = {sha256 for sha256 in bundle.training_hashes if not tombstones.is_erased(sha256)}
    latest = get_latest_round(session, project)
    round_ = Round(
        project_id=project.id,
        number=latest.require_number() + 1 if latest else 1,
        model_sha256=bundle.model_sha256,
        onnx_sha256=manifest.files.get(GRAPH_FILENAME),
        record=record.model_dump(mode="json"),
        learned_from_erased=hashes != bundle.training_hashes,
    )
    session.add(round_)
    session.flush()
    insert_inherited_hashes(session, round_, hashes)
    return round_


def _build_notes(
    session: Session, project: Project, round_: Round, trained_ids: set[int]
) -> list[str]:
    notes = []
    if names := round_.record["unseen_classes"]:
        notes.append(f"It never predicts {', '.join(names)}.")
    if held_out_count := sum(
        image.id in trained_ids and image.split in (Split.TEST, Split.VALIDATION)
        for image in load_split_rows(session, project)
    ):
        photos = format_count(held_out_count, "test or validation photo")
        notes.append(f"It learned from {photos} of this project, which cannot score it.")
    if round_.learned_from_erased:
        notes.append("It learned from photos that have been erased here, and is marked.")
    return notes
