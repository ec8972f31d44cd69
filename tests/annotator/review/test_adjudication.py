import numpy as np
import pytest

from annotator.review.adjudication import (
    accept_candidate,
    get_next_dispute,
    reject_candidates,
    undo_adjudication,
)
from annotator.review.agreement import measure_agreement
from annotator.review.project_status import project_status
from annotator.review.submission import AlreadyAdjudicatedError
from annotator.utils.errors import ConflictError
from tests.annotator.review.helpers import accept_polygon_repair
from tests.support import (
    get_labels,
    get_owner_id,
    judge_proposal,
    list_queue,
    make_square_masker,
    publish_masks,
)

pytestmark = pytest.mark.both_databases


def test_dispute_survives_round_until_adjudicated(home, project, first_proposal):
    judge_proposal(home, project, first_proposal, "accept", by="ann")
    judge_proposal(home, project, first_proposal, "reject", by="bo", criterion="edge")
    judge_proposal(home, project, list_queue(home, project)[0], "reject", by="bo")
    publish_masks(home, project, make_square_masker(30))
    assert [(p.image.stem, p.round.number) for p in list_queue(home, project)[:2]] == [
        ("p2", 1),
        ("p3", 2),
    ]
    dispute = get_next_dispute(home, project)
    assert ([candidate.reader_names for candidate in dispute.candidates], dispute.rejections) == (
        [["ann"]],
        [("bo", "edge")],
    )
    accept_candidate(
        home, project, get_owner_id(home), first_proposal.id, first_proposal.mask.sha256
    )
    assert "p1.png" in get_labels(home, project)
    with pytest.raises(AlreadyAdjudicatedError):
        judge_proposal(home, project, first_proposal, "reject", by="ann")
    with pytest.raises(ConflictError):
        reject_candidates(home, project, get_owner_id(home), first_proposal.id)
    undo_adjudication(home, project, get_owner_id(home), first_proposal.id)
    assert "p1.png" not in get_labels(home, project)
    assert project_status(home, project).disputed == 1


def test_different_repairs_create_dispute(home, project, first_proposal):
    accept_polygon_repair(home, project, first_proposal, "ann")
    _, mask = accept_polygon_repair(home, project, first_proposal, "bo", corner=79)
    candidates = get_next_dispute(home, project).candidates
    assert [candidate.reader_names for candidate in candidates] == [[], ["ann"], ["bo"]]
    accept_candidate(
        home, project, get_owner_id(home), first_proposal.id, candidates[2].mask.sha256
    )
    assert np.array_equal(get_labels(home, project)["p1.png"], mask)
    assert measure_agreement(home, project).classes[0].dice == pytest.approx(0.98, abs=0.005)


def test_undo_of_parent_verdict_keeps_follow_up_ruling(home, project, first_proposal):
    key, _ = accept_polygon_repair(home, project, first_proposal, "ann")
    judge_proposal(home, project, first_proposal, "reject", by="bo")
    [follow_up] = [p for p in list_queue(home, project, "bo") if p.parent_id]
    judge_proposal(home, project, follow_up, "reject", by="bo")
    accept_candidate(home, project, get_owner_id(home), follow_up.id, follow_up.mask.sha256)
    with pytest.raises(AlreadyAdjudicatedError):
        judge_proposal(home, project, first_proposal, "undo", key, by="ann")
    assert "p1.png" in get_labels(home, project)


def test_reject_candidates_resolves_dispute_without_label(home, project, first_proposal):
    accept_polygon_repair(home, project, first_proposal, "ann")
    judge_proposal(home, project, first_proposal, "accept", by="bo")

    reject_candidates(home, project, get_owner_id(home), first_proposal.id)

    assert get_next_dispute(home, project) is None
    assert "p1.png" not in get_labels(home, project)
