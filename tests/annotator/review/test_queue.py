from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from annotator.review import queue
from annotator.review.queue import get_next_proposals
from annotator.review.verdicts import set_readers
from tests.annotator.review.helpers import get_stems
from tests.support import (
    get_labels,
    get_user_id,
    judge_proposal,
    list_queue,
)

pytestmark = pytest.mark.both_databases


def test_concurrent_readers_give_each_proposal_two_verdicts(home, project, first_proposal):
    def review_until_empty(name):
        leased = []
        verdict_count = 0
        while True:
            assigned, end_reasons = get_next_proposals(
                home, project, get_user_id(home, name), 6 - len(leased), [p.id for p in leased]
            )
            leased = [p for p in leased if p.id not in end_reasons] + assigned
            if not leased:
                return verdict_count
            judge_proposal(home, project, leased.pop(0), "accept", by=name)
            verdict_count += 1

    with ThreadPoolExecutor(5) as pool:
        assert sum(pool.map(review_until_empty, "abcde")) == 16
    assert len(get_labels(home, project)) == 9


def test_queue_reassigns_preemptible_or_expired_leases(home, project, first_proposal, monkeypatch):
    set_readers(home, project, 1)
    ann, bo, cy = (get_user_id(home, name) for name in ("ann", "bo", "cy"))
    leased_ids = [p.id for p in get_next_proposals(home, project, ann, 8)[0]]
    assert get_stems(get_next_proposals(home, project, bo, 6)[0]) == ["p3", "p4"]
    monkeypatch.setattr(queue, "LEASE_DURATION", timedelta(0))  # ann's last renewal
    assert get_next_proposals(home, project, ann, 0, leased_ids)[1] == {
        leased_ids[2]: "taken",
        leased_ids[3]: "taken",
    }
    assert get_stems(get_next_proposals(home, project, cy, 3)[0]) == ["p1", "p2", "p5"]


def test_skip_is_per_reader_and_fewer_readers_resolve_proposal(home, project, first_proposal):
    judge_proposal(home, project, first_proposal, "skip", by="ann")
    assert get_stems(list_queue(home, project, "ann"))[-1] == "p1"
    assert get_stems(list_queue(home, project, "bo"))[0] == "p1"
    judge_proposal(home, project, first_proposal, "accept", by="bo")
    set_readers(home, project, 1)
    set_readers(home, project, 3)
    assert "p1.png" in get_labels(home, project)
