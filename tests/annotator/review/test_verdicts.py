from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from annotator.review.project_status import project_status
from annotator.review.queue import get_next_proposals
from annotator.review.verdicts import (
    NewVerdict,
    StaleMaskError,
    list_undoable_verdicts,
    record_verdict,
)
from annotator.rounds.records import list_rounds
from annotator.rounds.snapshot import take_snapshot
from annotator.utils.errors import NotFoundError
from tests.annotator.review.helpers import get_stems
from tests.support import (
    add_photos,
    generate_sample,
    get_images,
    get_labels,
    get_owner_id,
    judge_proposal,
    list_queue,
    make_square_masker,
    publish_masks,
)

pytestmark = pytest.mark.both_databases


@pytest.fixture
def get_queue(home, project):
    """Publish four proposals, and return a function that lists the queue without leasing it."""
    add_photos(home, project, [0], masks=True)
    add_photos(home, project, [1, 2, 3, 4])
    publish_masks(home, project, make_square_masker(10))
    return lambda: list_queue(home, project)


def test_verdicts_update_queue_labels_and_acceptance_rate(home, project, get_queue):
    for proposal, decision in zip(get_queue(), ["accept", "reject", "skip"], strict=False):
        judge_proposal(home, project, proposal, decision)
    assert get_stems(get_queue()) == ["p4", "p3"]
    assert list(get_labels(home, project)) == ["p0.png", "p1.png"]
    assert list_rounds(home, project)[0].acceptance_rate == 0.5


def test_undo_of_every_verdict_restores_queue(home, project, get_queue):
    for proposal, decision in zip(get_queue(), ["accept", "reject", "skip", "accept"], strict=True):
        judge_proposal(home, project, proposal, decision)
    for verdict in list_undoable_verdicts(home, project, get_owner_id(home), 10):
        judge_proposal(home, project, verdict.proposal, "undo", verdict.key)
    assert get_stems(get_queue()) == ["p1", "p2", "p3", "p4"]
    assert list(get_labels(home, project)) == ["p0.png"]
    assert list_undoable_verdicts(home, project, get_owner_id(home), 10) == []


def test_undo_rejection_restores_accepted_label(home, project, get_queue):
    proposal = get_queue()[0]
    judge_proposal(home, project, proposal, "accept")
    key = judge_proposal(home, project, proposal, "reject")
    assert "p1.png" not in get_labels(home, project)
    judge_proposal(home, project, proposal, "undo", key)
    assert "p1.png" in get_labels(home, project)


def test_record_verdict_with_same_key_is_idempotent(home, project, get_queue):
    proposal = get_queue()[0]
    user_id = get_owner_id(home)
    verdict = NewVerdict(
        key="same key", proposal=proposal.id, mask=proposal.mask.sha256, decision="accept"
    )
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: record_verdict(home, project, user_id, verdict), range(16)))
    assert len(list_undoable_verdicts(home, project, user_id, 10)) == 1


def test_record_verdict_refuses_wrong_mask_or_project(home, project, burn_project, get_queue):
    proposal = get_queue()[0]
    with pytest.raises(StaleMaskError):
        record_verdict(
            home,
            project,
            1,
            NewVerdict(key="some key", proposal=proposal.id, mask="0", decision="accept"),
        )
    with pytest.raises(NotFoundError) as error:
        judge_proposal(home, burn_project, proposal, "accept")
    assert (error.value.resource, error.value.key) == ("proposal", proposal.id)
    with pytest.raises(NotFoundError) as error:
        judge_proposal(home, project, proposal, "undo", "unknown key")
    assert (error.value.resource, error.value.key) == ("verdict", "unknown key")


def test_round_keeps_judged_and_leased_proposals(home, project, get_queue):
    snapshot = take_snapshot(home, project)
    accepted, rejected, *_ = get_queue()
    judge_proposal(home, project, accepted, "accept")
    judge_proposal(home, project, rejected, "reject")
    get_next_proposals(home, project, get_owner_id(home), 1)
    publish_masks(home, project, make_square_masker(20), snapshot)
    assert {p.image.stem: p.round.number for p in get_queue()} == {"p2": 2, "p3": 1, "p4": 2}
    assert get_labels(home, project)["p1.png"].sum() == 100


def test_late_verdict_on_replaced_proposal_counts(home, project, get_queue):
    replaced = get_queue()[0]
    publish_masks(home, project, make_square_masker(20))
    key = judge_proposal(home, project, replaced, "accept")
    assert get_labels(home, project)["p1.png"].sum() == 100
    assert get_stems(get_queue()) == ["p2", "p3", "p4"]
    judge_proposal(home, project, replaced, "undo", key)
    assert [p.id for p in get_queue() if p.image.stem == "p1"] == [replaced.id]


def test_human_mask_outranks_proposal(home, project, get_queue):
    proposal = get_queue()[0]
    add_photos(home, project, [1], masks=True)
    assert get_stems(get_queue()) == ["p2", "p3", "p4"]
    judge_proposal(home, project, proposal, "accept")
    assert np.array_equal(get_labels(home, project)["p1.png"], generate_sample(1)[1])


def test_queue_drops_photo_that_joins_test_set(home, project, get_queue):
    add_photos(home, project, [1], test=True)
    assert get_stems(get_queue()) == ["p2", "p3", "p4"]
    assert get_images(home, project)["p1.png"].split == "test"


def test_status_reports_80_percent_labelled(home, project, get_queue):
    for proposal in get_queue()[:3]:
        assert "goal" not in project_status(home, project).advice
        judge_proposal(home, project, proposal, "accept")
    assert project_status(home, project).advice.startswith("80% is labelled")
