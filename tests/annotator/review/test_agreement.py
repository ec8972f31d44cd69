import json
from datetime import timedelta

import pytest
from sqlalchemy import update

from annotator.review.agreement import measure_agreement
from annotator.review.queue_statistics import count_disputes
from annotator.review.verdicts import set_readers
from annotator.storage.models import Verdict, get_utc_now
from tests.annotator.review.helpers import accept_polygon_repair
from tests.support import (
    get_labels,
    judge_proposal,
    list_queue,
    run_command,
)

pytestmark = pytest.mark.both_databases


def test_kappa_counts_blind_verdicts_only(home, project, first_proposal):
    for proposal, verdicts in zip(
        list_queue(home, project), ["aa", "aa", "aa", "rr", "rr", "ar"], strict=False
    ):
        for name, verdict in zip(["ann", "bo"], verdicts, strict=True):
            decision = {"a": "accept", "r": "reject"}[verdict]
            key = judge_proposal(home, project, proposal, decision, by=name, milliseconds=1500)
    with home.write() as session:
        session.execute(update(Verdict).values(created_at=get_utc_now() - timedelta(minutes=1)))
    judge_proposal(home, project, proposal, "undo", key, by="bo")
    judge_proposal(home, project, proposal, "accept", by="bo")  # no longer blind
    judge_proposal(home, project, first_proposal, "reject", by="cy")
    agreement = json.loads(
        run_command("review", "agreement", "--home", home.directory, "--json").stdout
    )
    assert (agreement["verdicts"]["kind"], agreement["verdicts"]["items"]) == ("Cohen", 6)
    assert agreement["verdicts"]["kappa"] == pytest.approx(2 / 3)
    assert agreement["readers"][0] | {"acceptance_rate": 0} == {
        "name": "ann",
        "verdicts": 6,
        "repairs": 0,
        "no_wound": 0,
        "imported_masks": 0,
        "acceptance_rate": 0,
        "median_seconds": 1.5,
    }


def test_agreement_ignores_unblinded_redrawn_mask(home, project, first_proposal):
    accept_polygon_repair(home, project, first_proposal, "ann", 90)
    accept_polygon_repair(home, project, first_proposal, "bo", 50)
    [blind] = measure_agreement(home, project).classes
    accept_polygon_repair(home, project, first_proposal, "bo", 89)
    assert measure_agreement(home, project).classes[0].dice == blind.dice < 0.5


def test_set_readers_lower_keeps_agreement(home, project, first_proposal):
    set_readers(home, project, 3)
    for index, proposal in enumerate(list_queue(home, project)[:4]):
        judge_proposal(home, project, proposal, "accept", by="ann")
        judge_proposal(home, project, proposal, "accept" if index % 2 else "reject", by="bo")
    before = measure_agreement(home, project).verdicts
    set_readers(home, project, 1)
    assert before and measure_agreement(home, project).verdicts == before
    assert (len(get_labels(home, project)), count_disputes(home, project)) == (3, 2)
