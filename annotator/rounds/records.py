"""The stored record of a round, and the summaries of a project's rounds."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Literal

from pydantic import BaseModel, JsonValue, field_validator
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from annotator.projects.class_mapping import get_model_mapping, is_model_retired
from annotator.projects.repository import (
    get_latest_draft,
    get_latest_round,
    get_round_in_use,
    select_rounds,
)
from annotator.review.label_resolution import is_active_verdict
from annotator.rounds.score_sets import StoredCounts, identify_set, load_round_masks, number_sets
from annotator.storage.home import Home
from annotator.storage.models import (
    Decision,
    Image,
    Mask,
    Origin,
    Project,
    Proposal,
    ProposalState,
    Round,
    RoundImage,
    RoundRole,
    Verdict,
)
from annotator.utils.errors import NotFoundError
from annotator.utils.formatting import format_count
from learner.metrics.results import ClassDice, DiceScores, Scores
from learner.spectral.scores import FoldScores

type ScoreKind = Literal["test", "validation", "folds"]

_SET_NAMES = {"test": "test set", "validation": "validation set", "folds": "set of marks"}
_ORIGIN_DESCRIPTIONS = {
    Origin.IMPORTED: "imported",
    Origin.DRAWN: "drawn here",
    Origin.BOXED: "boxed here and outlined by SAM 2.1",
}


class Gate(BaseModel):
    outcome: Literal["passed", "failed", "not gated"]
    reason: str
    p_value: float | None = None  # of the test that the new model is worse

    @field_validator("reason")
    @classmethod
    def _drop_percentile_interval(cls, reason: str) -> str:
        """Format 1 stored a bootstrap interval in the text, and no counts to recompute it from."""
        return re.sub(r" \(95% interval [^)]*\)", "", reason)


class Scored(Scores):
    split: Literal["split by patient", "split by photo"]
    made: dict[Origin, int]  # the masks that it was scored on
    masks_digest: str | None = None  # of those photos and masks; None in format 1
    # The names of `classes`. With partial masks they differ from the round's, and include unions.
    class_names: list[str] | None = None
    partial_masks: int = 0

    @property
    def how_made(self) -> str:
        return ", ".join(
            f"{number} {_ORIGIN_DESCRIPTIONS[origin]}" for origin, number in self.made.items()
        )


class ImportedModel(BaseModel):
    class_ids: list[int]  # for each class of the model, its id in `RoundRecord.classes`, or 0
    manifest: dict[str, JsonValue]  # see `bundle_manifest.get_imported_manifest`


class RoundRecord(BaseModel):
    learner: str
    settings: dict[str, JsonValue]
    classes: list[str]
    seed: int
    versions: dict[str, str]
    device: str
    seconds: float
    labels: int  # trained on
    losses: list[float]  # over the course of training
    validation: Scored | None
    test: Scored | None
    folds: FoldScores | None = None  # of cubes
    gate: Gate
    notes: list[str]
    active_labels: int | None = None  # in the pool and the validation set; None in format 1
    automatic: bool = False  # the scheduler started it
    unseen_classes: list[str] = []  # only candidates in partial labels, so it cannot predict them
    imported: ImportedModel | None = None  # if the model came from a bundle

    def get_class_names(self, scores: Scored) -> list[str]:
        """Return the name of each of `scores.classes`, for its `validation` or `test`."""
        return scores.class_names or self.classes


class RoundSummary(RoundRecord):
    number: int
    in_use: bool
    retired: bool  # a class has been added or split since, so its model cannot be used
    complete: bool  # False while it proposes, or if it was stopped before it had
    test_leak: bool
    validation_leak: bool
    learned_from_erased: bool
    proposed: int
    accepted: int
    corrected: int
    no_wound: int
    rejected: int
    acceptance_rate: float | None
    # Scores are comparable only between rounds with the same number, which counts from 1.
    test_set: int | None
    validation_set: int | None
    folds_set: int | None
    mixed_sets: list[ScoreKind]  # for which the project's rounds have different numbers
    # Where test sets differ: the scores on the test photos and masks that all rounds share.
    common_test: DiceScores[ClassDice] | None

    @property
    def judged(self) -> int:
        return self.accepted + self.corrected + self.no_wound + self.rejected

    def get_set_label(self, kind: ScoreKind) -> str:
        """Return a label such as "test set 2", or "" if all rounds share one set."""
        number = getattr(self, f"{kind}_set")
        return f"{_SET_NAMES[kind]} {number}" if number and kind in self.mixed_sets else ""


def describe_mixed_sets(rounds: Sequence[RoundSummary]) -> list[str]:
    """Return notes on which scores are not comparable across `rounds`."""
    if not rounds or not rounds[0].mixed_sets:
        return []
    names = " and the ".join(_SET_NAMES[kind] for kind in rounds[0].mixed_sets)
    lines = [f"The {names} changed. Compare only scores with the same set number."]
    if common := next((r.common_test for r in rounds if r.common_test), None):
        lines.append(
            f"Common Dice is on the {format_count(common.photos, 'test photo')} that every "
            "scored round "
            "shares, so it is comparable across rounds."
        )
    return lines


def has_failed_gate(round_: Round) -> bool:
    return round_.record["gate"]["outcome"] == "failed"


def get_training_calibrations(session: Session, round_: Round) -> list[str]:
    """Return the calibration methods of the cubes that the round's model learned from."""
    if imported := round_.record.get("imported"):
        return list(imported["manifest"]["calibrations"])
    query = select(Image.cube).join(RoundImage).where(RoundImage.round_id == round_.id)
    return sorted({cube["calibration"] for cube in session.scalars(query) if cube})


def find_round(session: Session, project: Project, number: int) -> Round:
    rounds = session.scalars(select_rounds(project))
    if matching_round := next((round_ for round_ in rounds if round_.number == number), None):
        return matching_round
    raise NotFoundError("round", number, f"There is no round {number}. See `annotator round list`.")


def check_not_retired(session: Session, project: Project) -> None:
    """Raise `RetiredModelError` if the latest round predates a class that was added or split."""
    if latest := get_latest_round(session, project):
        get_model_mapping(project, latest)


def find_model_round(session: Session, project: Project, number: int | None = None) -> Round:
    """Return round `number`. By default: the round in use or, before the first round, a draft."""
    if number is not None:
        return find_round(session, project, number)
    if round_ := get_round_in_use(session, project) or get_latest_draft(session, project):
        return round_
    check_not_retired(session, project)
    raise NotFoundError("model", None, "There is no model yet. Run `annotator round next`.")


def use_round(home: Home, project: Project, number: int) -> None:
    """Select the model of round `number` for prediction, and as the next gate's baseline."""
    with home.write(project) as session:
        stored_project, round_ = (
            session.get_one(Project, project.id),
            find_round(session, project, number),
        )
        get_model_mapping(stored_project, round_)  # refuses a retired model
        stored_project.model_round_id = round_.id


def _count_no_wound(session: Session, round_ids: Sequence[int]) -> Counter[int | None]:
    """By round id: the corrected proposals whose correction says that there is no wound."""
    rows = session.execute(
        select(Proposal.round_id, Proposal.id, Mask)
        .join(Verdict, Verdict.proposal_id == Proposal.id)
        .join(Mask, Mask.id == Verdict.mask_id)
        .where(Proposal.round_id.in_(round_ids), Proposal.state == ProposalState.CORRECTED)
        .where(Verdict.decision == Decision.ACCEPT, is_active_verdict())
        .order_by(Verdict.id)
    )
    latest = {(round_id, proposal_id): mask for round_id, proposal_id, mask in rows}
    return Counter(round_id for (round_id, _), mask in latest.items() if mask.is_no_wound)


def _number_score_sets(
    session: Session, records: dict[int, RoundRecord], stored: StoredCounts
) -> dict[ScoreKind, dict[int, int]]:
    """For each kind of score, by round id: the number of the set that it is of."""
    validation = load_round_masks(session, [*records], RoundRole.VALIDATION)
    marks = load_round_masks(session, [i for i, r in records.items() if r.folds], RoundRole.TRAIN)
    keys: dict[ScoreKind, dict[int, Hashable]] = {"test": {}, "validation": {}, "folds": {}}
    for i, record in records.items():
        if scores := record.test:
            keys["test"][i] = scores.masks_digest or identify_set(stored.by_round[i], scores.photos)
        if scores := record.validation:
            keys["validation"][i] = scores.masks_digest or identify_set(
                validation[i], scores.photos
            )
        if folds := record.folds:
            keys["folds"][i] = (identify_set(marks[i], record.labels), folds.split, folds.pixels)
    return {kind: number_sets(by_round) for kind, by_round in keys.items()}


def _refresh_intervals(test: Scored, round_id: int, stored: StoredCounts) -> Scored:
    """`test` with intervals from its counts, if all are stored: patients may have been merged."""
    masks = stored.by_round[round_id]
    scores = stored.score(round_id, masks) if len(masks) == test.photos else None
    return test.replace_dice(scores) if scores else test


def list_rounds(home: Home, project: Project) -> list[RoundSummary]:
    with home.read() as session:
        round_in_use = get_round_in_use(session, project)
        rounds = session.scalars(select_rounds(project).order_by(Round.number)).all()
        records = {round_.id: RoundRecord(**round_.record) for round_ in rounds}
        counts = session.execute(
            select(Proposal.round_id, Proposal.state, func.count())
            .where(Proposal.round_id.in_(records))
            .group_by(Proposal.round_id, Proposal.state)
        ).all()
        no_wound = _count_no_wound(session, [*records])
        tested_ids = [round_id for round_id, record in records.items() if record.test]
        stored = StoredCounts.load(session, project, tested_ids)
        sets = _number_score_sets(session, records, stored)
    mixed_sets = [kind for kind, numbers in sets.items() if len(set(numbers.values())) > 1]
    common_masks = stored.find_common_masks(tested_ids) if "test" in mixed_sets else []
    summaries = []
    for round_ in rounds:
        record = records[round_.id]
        if record.test:
            record.test = _refresh_intervals(record.test, round_.id, stored)
        states = {state: number for round_id, state, number in counts if round_id == round_.id}
        accepted, corrected, rejected = (
            states.get(state, 0)
            for state in (ProposalState.ACCEPTED, ProposalState.CORRECTED, ProposalState.REJECTED)
        )
        judged = accepted + corrected + rejected
        summaries.append(
            RoundSummary(
                **dict(record),
                number=round_.require_number(),
                in_use=round_ is round_in_use,
                retired=is_model_retired(project, round_),
                complete=round_.is_complete,
                test_leak=round_.test_leak,
                validation_leak=round_.validation_leak,
                learned_from_erased=round_.learned_from_erased,
                proposed=sum(states.values()),
                accepted=accepted,
                corrected=corrected - no_wound[round_.id],
                no_wound=no_wound[round_.id],
                rejected=rejected,
                acceptance_rate=accepted / judged if judged else None,
                test_set=sets["test"].get(round_.id),
                validation_set=sets["validation"].get(round_.id),
                folds_set=sets["folds"].get(round_.id),
                mixed_sets=mixed_sets,
                common_test=stored.score(round_.id, common_masks) if record.test else None,
            )
        )
    return summaries


def show_round(home: Home, project: Project, number: int) -> RoundSummary:
    with home.read() as session:
        find_round(session, project, number)
    return list_rounds(home, project)[number - 1]
