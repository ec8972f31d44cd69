"""Resume an interrupted round's training from its checkpoint, although labels were added since."""

from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from pydantic import ValidationError
from sqlalchemy import select

from annotator.rounds.learner_factory import TrainingSpec, build_training_spec
from annotator.rounds.snapshot import Snapshot
from annotator.storage.blob_store import hash_bytes
from annotator.storage.home import Home
from annotator.storage.models import Project, Round, RoundImage, RoundRole
from learner.core.atomic_write import write_atomically
from learner.core.disk_cache import read_with_checksum
from learner.core.types import Learner

_MIN_LABEL_FRACTION = 0.8  # of the current labels; work that used fewer is not resumed


def get_checkpoint_directory(home: Home) -> Path:
    """No row references a checkpoint's hash, so an erasure's garbage collection deletes it."""
    return home.cache / "checkpoints"


def has_current_labels(home: Home, round_: Round, snapshot: Snapshot) -> bool:
    """Return whether `round_` trained on current labels only, and on most of them."""
    trained_ids = load_training_mask_ids(home, round_)
    current_ids = snapshot.training_mask_ids
    return (
        not round_.learned_from_erased
        and round_.class_version == snapshot.project.class_version
        and trained_ids <= current_ids
        and len(trained_ids) >= _MIN_LABEL_FRACTION * len(current_ids)
    )


def load_training_mask_ids(home: Home, round_: Round) -> set[int | None]:
    query = select(RoundImage.mask_id).where(
        RoundImage.round_id == round_.id, RoundImage.role == RoundRole.TRAIN
    )
    with home.read() as session:
        return set(session.scalars(query))


@dataclass(frozen=True)
class TrainingAttempt:
    snapshot: Snapshot
    spec: TrainingSpec
    checkpoint: Path
    resumed: bool

    def delete_checkpoint(self) -> None:
        for path in (self.checkpoint, self.checkpoint.with_suffix(".json")):
            path.unlink(missing_ok=True)


def begin_or_resume(
    home: Home, project: Project, snapshot: Snapshot, learner: Learner, learner_name: str, seed: int
) -> TrainingAttempt:
    """Resume an interrupted training on its original labels if all are current, else start anew."""
    cache_key = [
        project.key,
        project.classes,
        project.class_version,
        learner_name,
        learner.settings,
        seed,
        str(learner.device),
    ]
    cache_key += [snapshot.in_use and snapshot.in_use.id, version("annotator")]
    checkpoint = (
        get_checkpoint_directory(home) / f"{hash_bytes(repr(cache_key).encode())}.safetensors"
    )
    home.pins.add(checkpoint.stem)
    spec_path = checkpoint.with_suffix(".json")
    spec = build_training_spec(snapshot, seed, learner.learns_from_unlabelled)
    with suppress(OSError, ValidationError):
        stored_spec = TrainingSpec.model_validate_json(spec_path.read_bytes())
        labels, pool = set(stored_spec.labels), {photo.sha256 for photo in stored_spec.pool}
        usable_images = [*snapshot.training, *snapshot.pool]
        is_still_valid = labels <= set(spec.labels) and pool <= {
            image.sha256 for image in usable_images
        }
        if (
            is_still_valid
            and len(labels) >= _MIN_LABEL_FRACTION * len(spec.labels)
            and read_with_checksum(checkpoint)
        ):
            trained_hashes = {photo.sha256 for photo, *_ in labels}
            resumed_snapshot = replace(
                snapshot,
                training=[image for image in snapshot.training if image.sha256 in trained_hashes],
                pool=[image for image in usable_images if image.sha256 in pool],
            )
            return TrainingAttempt(resumed_snapshot, stored_spec, checkpoint, resumed=True)
    checkpoint.unlink(missing_ok=True)
    write_atomically(spec_path, spec.model_dump_json().encode())
    return TrainingAttempt(snapshot, spec, checkpoint, resumed=False)
