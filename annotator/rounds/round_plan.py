"""A round's configuration, and the part of its record that every modality shares."""

import platform
from dataclasses import dataclass
from importlib.metadata import version

from annotator.rounds.records import Gate, RoundRecord
from annotator.rounds.snapshot import Snapshot
from annotator.storage.models import Project, Round
from learner.core.settings import Settings
from learner.core.types import SINGLE_PROCESS, Learner, ProcessGroup

LIBRARIES = (
    "annotator",
    "torch",
    "timm",
    "segmentation-models-pytorch",
    "numpy",
    "pillow",
    "opencv-python-headless",
)


@dataclass(frozen=True)
class RoundPlan:
    learner: str
    settings: Settings
    seed: int = 0
    process_group: ProcessGroup = SINGLE_PROCESS
    may_freeze_test_set: bool = True  # else it is scored only on test masks that are frozen
    is_automatic: bool = False  # it stops proposing once the next round is due
    feeds_queue: bool = True  # an earlier model or a draft proposes while it trains
    repeat_rejected: bool = False  # Deepskin's loop, for simulations
    start_round: Round | None = None  # from `resolve_start_round`


def build_record(
    project: Project,
    snapshot: Snapshot,
    plan: RoundPlan,
    model: Learner,
    gate: Gate,
) -> RoundRecord:
    """Return the record without its duration, scores or notes."""
    return RoundRecord(
        learner=plan.learner,
        settings=model.settings.model_dump(),
        classes=project.classes,
        seed=plan.seed,
        versions={"python": platform.python_version()}
        | {name: version(name) for name in LIBRARIES},
        device=str(model.device),
        seconds=0,
        labels=len(snapshot.training),
        losses=model.losses,
        validation=None,
        test=None,
        gate=gate,
        notes=[],
        active_labels=len(snapshot.training) + snapshot.untrained_label_count,
        unseen_classes=list(snapshot.partial_targets.unseen_classes),
        automatic=plan.is_automatic,
    )
