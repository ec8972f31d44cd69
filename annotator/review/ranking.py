"""The order of the review queue."""

from collections.abc import Sequence
from itertools import batched

import numpy as np
from sqlalchemy import Row, bindparam, func, select, update
from sqlalchemy.orm import Session

from annotator.imaging.image_io import decode_thumbnail
from annotator.review.queue_statistics import should_start_round
from annotator.storage.bulk_update import update_rows
from annotator.storage.home import Home
from annotator.storage.models import Image, Project, Proposal, ProposalState, Round
from learner.acquisition import acceptance_model
from learner.acquisition.diversity_sampling import select_diverse
from learner.acquisition.learning_value import estimate_learning_values, list_candidates

TEST_RANK, LAST_RANK = -1.0, 1e12  # of photos to box; a model's masks rank from 0 to 1
HARD_EXAMPLE_INTERVAL = 16  # queue positions
HARD_EXAMPLE_THRESHOLD = 0.6  # of the acceptance probability
REPAIR_THRESHOLD = 0.25  # below this acceptance probability, a repair is all but certain
_INFORMATIVE_REPAIR_COUNT = 20  # about as many verdicts as come between two rankings
_RERANK_WINDOW = 2000  # proposals that verdicts reorder; a round orders all
_RANK_STEP = 1e-12
_MAX_TRAINING_VERDICTS = 5000  # the latest train the acceptance model
_JUDGED_STATES = (ProposalState.ACCEPTED, ProposalState.CORRECTED, ProposalState.REJECTED)
_DECREMENT_COUNTDOWN = (
    update(Project)
    .where(Project.id == bindparam("project"))
    .values(verdicts_until_ranking=Project.verdicts_until_ranking - 1)
    .returning(Project.verdicts_until_ranking)
)


def _fit_acceptance_weights(session: Session, project: Project) -> np.ndarray:
    rows = session.execute(
        select(Proposal.features, Proposal.state, func.coalesce(Round.number, 0).label("number"))
        .join(Proposal.round)
        .where(
            Proposal.project_id == project.id,
            Proposal.state.in_(_JUDGED_STATES),
            Proposal.features.is_not(None),
        )
        .order_by(Proposal.id.desc())
        .limit(_MAX_TRAINING_VERDICTS)
    ).all()
    latest_number = max((row.number for row in rows), default=0)
    return acceptance_model.fit_weights(
        [acceptance_model.ProposalFeatures(**row.features) for row in rows],
        [row.state == ProposalState.ACCEPTED for row in rows],
        [0.5 ** (latest_number - row.number) for row in rows],  # older models erred differently
    )


def estimate_acceptance(
    session: Session, project: Project, features: Sequence[acceptance_model.ProposalFeatures]
) -> np.ndarray:
    """Return the probability that each mask is accepted, given the project's verdicts so far."""
    return acceptance_model.predict_acceptance(_fit_acceptance_weights(session, project), features)


def compute_rank(acceptance_probability: float) -> float:
    """A rank is independent of the other proposals, so new ones join the queue without a sort."""
    return 1 - float(acceptance_probability)


def _select_informative(
    session: Session, rows: Sequence[Row], values: np.ndarray, indices: Sequence[int], count: int
) -> list[int]:
    """Return `count` of `indices` into `rows`, whose photos differ and have high `values`."""
    candidates = [indices[i] for i in list_candidates(values[list(indices)], count)]
    image_ids = [rows[index].image_id for index in candidates]
    query = select(Image.id, Image.thumbnail).where(Image.id.in_(image_ids))
    thumbnails = {row.id: row.thumbnail for row in session.execute(query)}
    images = [decode_thumbnail(thumbnails[image_id]) for image_id in image_ids]
    return [candidates[i] for i in select_diverse(images, count, values[candidates])]


def _load_open_proposals(session: Session, project: Project, limit: int | None) -> Sequence[Row]:
    return session.execute(
        select(Proposal.id, Proposal.image_id, Proposal.features)
        .where(
            Proposal.project_id == project.id,
            Proposal.state == ProposalState.OPEN,
            Proposal.features.is_not(None),
        )
        .order_by(Proposal.remaining_verdicts, Proposal.rank, Proposal.id)
        .limit(limit)
    ).all()


def rank_whole_queue(home: Home, project: Project) -> None:
    """Rank every open proposal, holding the write lock only to store each part."""
    with home.read() as session:
        rows = _load_open_proposals(session, project, None)
        ranks = _compute_ranks(session, project, rows) if rows else []
    for batch in batched(ranks, _RERANK_WINDOW, strict=False):
        with home.write(project) as session:
            update_rows(session, Proposal, batch, id_key="proposal")
    with home.write(project) as session:
        _reset_countdown(session, project, len(rows))


def rank_queue(session: Session, project: Project) -> None:
    """Re-estimate acceptance probabilities at the front of the queue, and reorder it."""
    if rows := _load_open_proposals(session, project, _RERANK_WINDOW):
        update_rows(session, Proposal, _compute_ranks(session, project, rows), id_key="proposal")
    _reset_countdown(session, project, len(rows))


def _reset_countdown(session: Session, project: Project, queue_length: int) -> None:
    session.execute(
        update(Project)
        .where(Project.id == project.id)
        .values(
            verdicts_until_ranking=min(max(queue_length // 20, 20), 100),
            round_due=should_start_round(session, project),
        )
    )


def _compute_ranks(
    session: Session, project: Project, rows: Sequence[Row]
) -> list[dict[str, float]]:
    """Sort by acceptance probability, and promote the hard examples that would teach most.

    Some are interleaved with the easy masks. Others lead those that need a repair anyway.
    """
    features = [acceptance_model.ProposalFeatures(**row.features) for row in rows]
    probabilities = estimate_acceptance(session, project, features)
    order = np.argsort(-probabilities, kind="stable").tolist()
    ranks = {  # distinct even for equal probabilities, so that one can lie between two others
        index: compute_rank(probabilities[index]) + position * _RANK_STEP
        for position, index in enumerate(order)
    }
    hard_indices = [index for index in order if probabilities[index] < HARD_EXAMPLE_THRESHOLD]
    values = estimate_learning_values([item.class_uncertainty for item in features])
    slot_count = min((len(order) - len(hard_indices)) // HARD_EXAMPLE_INTERVAL, 50)
    promoted_indices = _select_informative(session, rows, values, hard_indices, slot_count)
    repair_indices = [index for index in order if probabilities[index] < REPAIR_THRESHOLD]
    leading_indices = _select_informative(
        session, rows, values, repair_indices, _INFORMATIVE_REPAIR_COUNT
    )
    for position, index in enumerate(leading_indices):
        ranks[index] = compute_rank(REPAIR_THRESHOLD) + position * _RANK_STEP
    for slot, index in enumerate(promoted_indices, 1):
        position = slot * (HARD_EXAMPLE_INTERVAL - 1)  # among the proposals that keep their rank
        ranks[index] = (ranks[order[position - 1]] + ranks[order[position]]) / 2
    return [
        {
            "proposal": row.id,
            "rank": ranks[index],
            "acceptance_probability": float(probabilities[index]),
        }
        for index, row in enumerate(rows)
    ]


def rerank_if_due(session: Session, project: Project) -> None:
    """Reorder the queue if enough verdicts have come since the last time."""
    if (
        session.connection().execute(_DECREMENT_COUNTDOWN, {"project": project.id}).scalar_one()
        <= 0
    ):
        rank_queue(session, project)
