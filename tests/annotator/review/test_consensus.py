import json

import numpy as np
import pytest

from annotator.analysis.audit_trail import get_image_history
from annotator.datasets.exporting import export_folder
from annotator.datasets.removal import exclude_image, restore_image
from annotator.review.verdicts import set_readers
from tests.annotator.review.helpers import accept_polygon_repair, get_stems
from tests.support import (
    get_labels,
    get_user_id,
    judge_proposal,
    list_queue,
    make_square_masker,
    publish_masks,
)

pytestmark = pytest.mark.both_databases


def test_label_with_two_readers_requires_both_acceptances(home, project, first_proposal, tmp_path):
    key = judge_proposal(home, project, first_proposal, "accept", by="ann")
    judge_proposal(home, project, first_proposal, "accept", by="ANN")
    assert "p1.png" not in get_labels(home, project)
    assert get_stems(list_queue(home, project, "ann"))[0] == "p2"
    assert get_stems(list_queue(home, project, "bo"))[0] == "p1"
    key = judge_proposal(home, project, first_proposal, "accept", by="bo")
    export_folder(home, project, tmp_path / "out")
    photos = json.loads((tmp_path / "out/manifest.json").read_text())["photos"]
    assert photos[1]["label"]["by"] == ["ann", "bo"]
    judge_proposal(home, project, first_proposal, "undo", key, by="bo")
    assert "p1.png" not in get_labels(home, project)


def test_repair_becomes_label_after_second_acceptance(home, project, first_proposal):
    key, mask = accept_polygon_repair(home, project, first_proposal, "ann")
    assert list_queue(home, project, "bo")[0].id == first_proposal.id  # blind to the repair
    judge_proposal(home, project, first_proposal, "reject", by="bo")
    follow_up = list_queue(home, project, "bo")[0]
    assert follow_up.parent_id == first_proposal.id
    assert "p1" not in get_stems(list_queue(home, project, "ann"))
    assert "p1.png" not in get_labels(home, project)
    judge_proposal(home, project, follow_up, "accept", by="bo")
    assert np.array_equal(get_labels(home, project)["p1.png"], mask)
    judge_proposal(home, project, first_proposal, "undo", key, by="ann")
    assert "p1.png" not in get_labels(home, project)
    assert list_queue(home, project, "ann")[0].id == first_proposal.id


def test_history_hides_other_verdicts_until_resolved(home, project, first_proposal):
    def list_visible_events(name):
        entries, _ = get_image_history(
            home, project, first_proposal.image_id, get_user_id(home, name)
        )
        return [(entry.event, entry.user_name) for entry in entries if entry.user_name]

    accept_polygon_repair(home, project, first_proposal, "ann")
    assert (
        list_visible_events("ann"),
        list_visible_events("bo"),
        list_visible_events("owner"),
    ) == ([("repair", "ann")], [], [])
    judge_proposal(home, project, first_proposal, "accept", by="bo")
    assert list_visible_events("bo") == [("repair", "ann"), ("accept", "bo")]


@pytest.mark.parametrize(("before", "after"), [(1, 2), (2, 1)])
def test_restored_photo_requires_current_reader_count(home, project, first_proposal, before, after):
    set_readers(home, project, before)
    exclude_image(home, project, first_proposal.image_id, "blurred")
    set_readers(home, project, after)
    restore_image(home, project, first_proposal.image_id)
    judge_proposal(home, project, first_proposal, "accept")
    assert ("p1.png" in get_labels(home, project)) == (after == 1)


def test_reopened_proposal_requires_current_reader_count(home, project, first_proposal):
    set_readers(home, project, 1)
    key = judge_proposal(home, project, first_proposal, "reject")
    set_readers(home, project, 2)
    judge_proposal(home, project, first_proposal, "undo", key)
    judge_proposal(home, project, first_proposal, "accept")
    assert "p1.png" not in get_labels(home, project)


def test_rejection_after_undo_reopens_later_proposal(home, project, first_proposal):
    set_readers(home, project, 1)
    key = judge_proposal(home, project, first_proposal, "reject")
    publish_masks(home, project, make_square_masker(60))
    judge_proposal(home, project, first_proposal, "undo", key)
    judge_proposal(home, project, first_proposal, "reject")
    assert [p.round.number for p in list_queue(home, project) if p.image.stem == "p1"] == [2]


def test_late_verdict_requires_current_reader_count(home, project, first_proposal):
    set_readers(home, project, 1)
    publish_masks(home, project, make_square_masker(60))
    set_readers(home, project, 2)
    judge_proposal(home, project, first_proposal, "accept")
    assert "p1.png" not in get_labels(home, project)
