"""Start a round's training from the model of the earlier round that `start_round` names."""

from dataclasses import replace

from annotator.projects.class_mapping import get_class_mapping
from annotator.projects.splits import get_trained_image_ids
from annotator.rounds.records import RoundRecord, find_round
from annotator.rounds.round_plan import RoundPlan
from annotator.rounds.snapshot import Snapshot
from annotator.storage.home import Home
from annotator.storage.models import Project, Round
from annotator.utils.errors import InvalidValueError
from annotator.utils.formatting import format_count
from learner.core.settings import ARCHITECTURE_SETTINGS, PhotoSettings


class StartRoundError(InvalidValueError):
    """The model of round `round_number` cannot initialise this round. `reason` is a clause."""

    def __init__(self, round_number: int, reason: str) -> None:
        message = f"Training cannot start from start_round={round_number}: {reason}."
        super().__init__("start_round", f"{message} Choose another round, or leave it unset.")
        self.round_number, self.reason = round_number, reason


def resolve_start_round(
    home: Home, project: Project, snapshot: Snapshot, plan: RoundPlan
) -> RoundPlan:
    """Return `plan` with its `start_round`, and that round's architecture where it sets none."""
    settings = plan.settings
    if not isinstance(settings, PhotoSettings) or settings.start_round is None:
        return plan
    if plan.is_automatic:  # it repeats old settings, and nobody is there to answer a refusal
        return replace(plan, settings=settings.model_copy(update={"start_round": None}))
    with home.read() as session:
        start_round = find_round(session, project, settings.start_round)
        learned_ids = get_trained_image_ids(session, [start_round.id])
    stored_settings = RoundRecord(**start_round.record).settings
    architecture = {n: v for n, v in stored_settings.items() if n in ARCHITECTURE_SETTINGS}
    reason = _find_mismatch(project, plan, start_round, architecture) or _find_leak(
        start_round, learned_ids, snapshot
    )
    if reason:
        raise StartRoundError(settings.start_round, reason)
    return replace(plan, settings=settings.model_copy(update=architecture), start_round=start_round)


def _find_mismatch(
    project: Project, plan: RoundPlan, start_round: Round, architecture: dict
) -> str | None:
    record = RoundRecord(**start_round.record)
    if record.learner != plan.learner:
        return f"its learner is {record.learner}, not {plan.learner}"
    if not get_class_mapping(project, start_round.class_version).is_identity:
        return "a class has been added, merged or split since"
    for name, value in plan.settings.model_dump(exclude_unset=True).items():
        if architecture.get(name, value) != value:
            return f"it has {name}={architecture[name]}, not {value}"
    return None


def _find_leak(start_round: Round, learned_ids: set[int], snapshot: Snapshot) -> str | None:
    """Whatever the initial weights learned from must still be allowed in training."""
    if start_round.learned_from_erased:
        return "its model learned from photos that have since been erased"
    if barred_ids := learned_ids - {image.id for image in (*snapshot.training, *snapshot.pool)}:
        photos = format_count(len(barred_ids), "photo")
        return f"its model learned from {photos} now held out, withheld or set aside"
    return None
