"""How a new mask from each source affects a photo's label."""

from datetime import timedelta

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sqlalchemy import select, update

from annotator import ExportOptions, Home, ImportOptions, export_folder, import_folder
from annotator.datasets.importing.verdict_table import import_responses
from annotator.datasets.removal import exclude_image, restore_image
from annotator.imaging.masks import store_mask
from annotator.projects.repository import create_project, find_project, set_criteria
from annotator.review.gallery import get_gallery_page
from annotator.review.project_status import project_status
from annotator.review.queue import get_next_proposals
from annotator.review.verdicts import EmptyMaskError, mark_viewed, set_readers
from annotator.storage.models import (
    Event,
    EventType,
    Origin,
    Proposal,
    ReviewAssignment,
    Verdict,
    get_utc_now,
)
from annotator.utils.errors import VerdictRefusedError
from tests.released.release import unpack_home
from tests.support import (
    add_photos,
    get_images,
    get_labels,
    get_user_id,
    judge_proposal,
    list_queue,
    make_square_masker,
    publish_masks,
    save_image,
    submit_repair,
    write_photos,
)


def create_mask(side):
    mask = np.zeros((96, 128), np.uint8)
    mask[10 : 10 + side, 10 : 10 + side] = 1
    return mask


@pytest.fixture
def proposal(home, project):
    """Round 1's proposal for p1.png, a square of side 20."""
    add_photos(home, project, [0], masks=True)
    add_photos(home, project, [1])
    publish_masks(home, project, make_square_masker(20))
    return list_queue(home, project)[0]


@pytest.fixture
def import_mask(home, project, tmp_path):
    def import_mask(mask, **options):
        directory = write_photos(tmp_path / "masks", [1])
        save_image(directory / "p1_mask.png", mask * 255)
        return import_folder(home, project, directory, ImportOptions(**options))

    return import_mask


def get_label(home, project, name="p1.png"):
    return get_labels(home, project).get(name)


@pytest.mark.both_databases
def test_import_model_mask_becomes_proposal_that_next_round_replaces(
    home, project, proposal, import_mask
):
    report = import_mask(create_mask(40), origin=Origin.MODEL)

    [imported] = list_queue(home, project)
    assert (report.labels, report.proposals, get_label(home, project)) == (0, 1, None)
    assert imported.mask.sha256 == store_mask(home, create_mask(40))
    assert import_mask(create_mask(40), origin=Origin.MODEL).proposals == 0
    publish_masks(home, project, make_square_masker(60))
    assert [p.round.number for p in list_queue(home, project)] == [2]


def test_import_model_mask_keeps_leased_proposal(home, project, proposal, import_mask):
    get_next_proposals(home, project, get_user_id(home, "ann"), 1)
    assert import_mask(create_mask(40), origin=Origin.MODEL).proposals == 0
    assert [p.id for p in list_queue(home, project, "ann")] == [proposal.id]


def test_import_rejected_model_mask_is_not_proposed_again(home, project, proposal, import_mask):
    judge_proposal(home, project, proposal, "reject")
    import_mask(create_mask(20), origin=Origin.MODEL)
    assert (list_queue(home, project), get_label(home, project)) == ([], None)


def test_import_proposed_mask_without_provenance_is_no_label(home, project, proposal, import_mask):
    assert import_mask(create_mask(20)).labels == 0


def test_import_empty_mask_equal_to_proposal_is_label(home, project, proposal, import_mask):
    publish_masks(home, project, make_square_masker(0))
    assert import_mask(create_mask(0)).labels == 1
    assert get_images(home, project)["p1.png"].label.mask.origin == Origin.IMPORTED


@pytest.mark.parametrize("review", [False, True])
@pytest.mark.parametrize("outcome", ["accepted", "repaired", "imported"])
def test_import_model_mask_keeps_label(home, project, proposal, import_mask, outcome, review):
    if outcome == "accepted":
        judge_proposal(home, project, proposal, "accept")
    elif outcome == "repaired":
        submit_repair(home, project, proposal, create_mask(30))
    else:
        import_mask(create_mask(30))
    expected = get_label(home, project)

    report = import_mask(create_mask(50), origin=Origin.MODEL, review=review)

    assert_array_equal(get_label(home, project), expected)
    assert (report.labels, len(report.notes), list_queue(home, project)) == (0, 1, [])


def test_import_persons_mask_replaces_repair(home, project, proposal, import_mask):
    submit_repair(home, project, proposal, create_mask(30))
    assert import_mask(create_mask(50)).labels == 1
    assert_array_equal(get_label(home, project), create_mask(50))


def test_import_old_file_keeps_later_repair(home, project, proposal, import_mask):
    import_mask(create_mask(30))
    import_mask(create_mask(30), review=True)
    submit_repair(home, project, list_queue(home, project)[0], create_mask(50))
    assert import_mask(create_mask(30)).labels == 0
    assert_array_equal(get_label(home, project), create_mask(50))


def test_review_of_label_does_not_restore_replaced_import(home, project, proposal, import_mask):
    import_mask(create_mask(30))
    import_mask(create_mask(50))
    import_mask(create_mask(50), review=True)
    assert get_label(home, project) is None


def test_import_label_again_as_models_flags_it(home, project, proposal, import_mask):
    import_mask(create_mask(30))
    import_mask(create_mask(30), origin=Origin.MODEL)

    assert_array_equal(get_label(home, project), create_mask(30))
    assert project_status(home, project).unreviewed == 1
    judge_proposal(home, project, list_queue(home, project)[0], "reject")
    assert get_label(home, project) is None


def test_import_empty_model_mask_keeps_persons_empty_label(home, project, proposal, import_mask):
    import_mask(create_mask(0))
    import_mask(create_mask(0), origin=Origin.MODEL)
    assert get_images(home, project)["p1.png"].label.mask.origin == Origin.IMPORTED


def test_accepted_mask_is_no_label_once_photo_joins_test_set(home, project, proposal):
    judge_proposal(home, project, proposal, "accept")
    add_photos(home, project, [1], test=True)
    assert get_label(home, project) is None


def test_import_export_restores_accepted_label_of_withheld_photo(home, project, proposal, tmp_path):
    judge_proposal(home, project, proposal, "accept")
    add_photos(home, project, [1], patient="P1")
    add_photos(home, project, [2], masks=True, patient="P1", test=True)
    export_folder(home, project, tmp_path / "export")
    other = create_project(home, "other")

    import_folder(home, other, tmp_path / "export")

    assert get_images(home, other)["p1.png"].split == "withheld"
    assert_array_equal(get_label(home, other), create_mask(20))


@pytest.mark.parametrize("name", ["deepskin", "labelme", "labelme-polygons", "coco"])
def test_import_old_export_keeps_later_repair(home, project, proposal, tmp_path, name):
    judge_proposal(home, project, proposal, "accept")
    export_folder(home, project, tmp_path / "export", ExportOptions(name))
    submit_repair(home, project, proposal, create_mask(30))
    expected = get_labels(home, project)

    report = import_folder(home, project, tmp_path / "export")

    assert (report.labels, report.proposals, report.problems) == (0, 0, [])
    np.testing.assert_equal(get_labels(home, project), expected)


def test_import_export_restores_accepted_label_with_its_reader(home, project, proposal, tmp_path):
    judge_proposal(home, project, proposal, "accept", by="ann")
    export_folder(home, project, tmp_path / "export")
    other = create_project(home, "other")
    set_readers(home, other, 2)

    import_folder(home, other, tmp_path / "export")

    label = get_images(home, other)["p1.png"].label
    assert (label.mask.origin, label.user_id) == (Origin.MODEL, get_user_id(home, "ann"))
    assert not label.is_unreviewed and project_status(home, other).pending == 0


def test_import_export_of_accepted_mask_keeps_other_label(home, project, proposal, tmp_path):
    judge_proposal(home, project, proposal, "accept")
    export_folder(home, project, tmp_path / "export")
    other = create_project(home, "other")
    add_photos(home, other, [0], masks=True)
    add_photos(home, other, [1])
    publish_masks(home, other, make_square_masker(50))
    judge_proposal(home, other, list_queue(home, other)[0], "accept")

    import_folder(home, other, tmp_path / "export")

    assert_array_equal(get_label(home, other), create_mask(50))


@pytest.mark.parametrize("source", ["page", "table"])
@pytest.mark.parametrize("same_proposal", [False, True])
def test_late_acceptance_keeps_repair(home, project, proposal, tmp_path, source, same_proposal):
    if not same_proposal:
        publish_masks(home, project, make_square_masker(50))
    key = submit_repair(home, project, repaired := list_queue(home, project)[0], create_mask(30))

    if source == "page":
        judge_proposal(home, project, proposal, "accept", by="ann")
    else:
        (table := tmp_path / "response_round1.csv").write_text("Filename,response\np1.png,yes\n")
        assert import_responses(home, project, table, "ann")[0] == 1

    assert_array_equal(get_label(home, project), create_mask(30))
    judge_proposal(home, project, repaired, "undo", key)
    assert_array_equal(get_label(home, project), create_mask(20))


def test_acceptance_from_second_device_keeps_own_repair(home, project, proposal):
    submit_repair(home, project, proposal, create_mask(30))
    with pytest.raises(VerdictRefusedError):
        judge_proposal(home, project, proposal, "accept")
    assert_array_equal(get_label(home, project), create_mask(30))


def test_repair_of_colleagues_accepted_mask_becomes_label(home, project, proposal):
    judge_proposal(home, project, proposal, "accept", by="ann")
    key = submit_repair(home, project, proposal, create_mask(30))
    assert_array_equal(get_label(home, project), create_mask(30))
    judge_proposal(home, project, proposal, "undo", key)
    assert_array_equal(get_label(home, project), create_mask(20))


@pytest.mark.both_databases
def test_mark_viewed_keeps_other_readers_lease(home, project, proposal):
    user_ids = [get_user_id(home, name) for name in ("ann", "bo")]
    get_next_proposals(home, project, user_ids[0], 1)
    mark_viewed(home, proposal, user_ids[1])
    for user_id in user_ids:
        assert get_next_proposals(home, project, user_id, 0, [proposal.id])[1] == {}


@pytest.mark.parametrize("decision", ["accept", "reject", "skip"])
def test_verdict_on_set_aside_photo_is_refused(home, project, proposal, decision):
    exclude_image(home, project, proposal.image_id, "no consent")
    with pytest.raises(VerdictRefusedError) as error:
        judge_proposal(home, project, proposal, decision)
    assert (error.value.image_name, get_label(home, project)) == ("p1.png", None)


def test_accept_emptied_repair_is_refused(home, project, proposal):
    with pytest.raises(EmptyMaskError):
        submit_repair(home, project, proposal, create_mask(0))
    assert get_label(home, project) is None


@pytest.mark.both_databases
def test_gallery_lists_no_wound_apart_from_repairs(home, project, proposal):
    judge_proposal(home, project, proposal, "accept", nothing_here=True)
    [card], _ = get_gallery_page(home, project, "no wound")
    assert (card.state, get_gallery_page(home, project, "repaired")[0]) == ("no wound", [])


def test_verdict_keeps_criteria_that_were_shown(home, project, proposal):
    first_criteria = project.criteria
    judge_proposal(home, project, proposal, "skip")
    set_criteria(home, project, ["Stricter"], by="ann")
    judge_proposal(home, project, proposal, "reject", criteria_version=1)
    judge_proposal(home, project, proposal, "accept")

    with home.read() as session:
        versions = session.scalars(select(Verdict.criteria_version).order_by(Verdict.id)).all()
        event = session.scalar(select(Event).where(Event.kind == EventType.CRITERIA_CHANGED))
    stored = find_project(home)
    assert [*map(stored.get_criteria, versions)] == [first_criteria, first_criteria, ["Stricter"]]
    assert event.user_id == get_user_id(home, "ann")


def test_lease_ends_when_clock_steps_back(home, project, proposal):
    get_next_proposals(home, project, get_user_id(home, "ann"), 1)
    with home.write() as session:
        session.execute(
            update(ReviewAssignment).values(lease_expires_at=get_utc_now() + timedelta(hours=1))
        )
    assert [p.id for p in list_queue(home, project, "bo")] == [proposal.id]


def test_second_review_result_survives_clock_stepping_back(home, project, proposal, import_mask):
    import_mask(create_mask(30), review=True)
    with home.write() as session:
        session.execute(update(Proposal).values(created_at=get_utc_now() + timedelta(hours=1)))
    judge_proposal(home, project, list_queue(home, project)[0], "accept")
    assert_array_equal(get_label(home, project), create_mask(30))


class TestReleasedHome:
    """In this home, imported model masks are the labels of p26, over a repair, and of p27."""

    @pytest.fixture
    def home(self, tmp_path):
        return Home(unpack_home(1, "photos", tmp_path) / "home")

    @pytest.fixture
    def project(self, home):
        return find_project(home)

    @pytest.fixture
    def flagged(self, home, project):
        set_readers(home, project, 1)
        return {p.image.name: p for p in list_queue(home, project) if p.note}

    def test_unreviewed_labels_stay_and_are_queued(self, home, project, flagged):
        expected = get_labels(home, project)
        publish_masks(home, project, make_square_masker(30))
        for proposal in flagged.values():
            judge_proposal(home, project, proposal, "skip")
            exclude_image(home, project, proposal.image_id, "blurred")
            restore_image(home, project, proposal.image_id)

        assert flagged.keys() == {"P013/p26.jpg", "P013/p27.jpg"}
        assert {p.image.name for p in list_queue(home, project) if p.note} == flagged.keys()
        assert project_status(home, project).unreviewed == 2
        np.testing.assert_equal(get_labels(home, project), expected)

    def test_acceptance_confirms_unreviewed_label(self, home, project, flagged):
        expected = get_labels(home, project)
        for proposal in flagged.values():
            judge_proposal(home, project, proposal, "accept")
        assert project_status(home, project).unreviewed == 0
        np.testing.assert_equal(get_labels(home, project), expected)

    def test_rejection_restores_displaced_repair(self, home, project, flagged):
        for proposal in flagged.values():
            judge_proposal(home, project, proposal, "reject")
        images = get_images(home, project)
        assert images["P013/p26.jpg"].label.mask.origin == Origin.CORRECTED
        assert images["P013/p27.jpg"].label is None

    @pytest.mark.parametrize("name", ["deepskin", "labelme-polygons"])
    def test_import_of_released_export_changes_no_label(self, home, project, tmp_path, name):
        expected = get_labels(home, project)
        report = import_folder(home, project, tmp_path / "exports" / name)
        assert (report.photos, report.labels, report.problems) == (0, 0, [])
        np.testing.assert_equal(get_labels(home, project), expected)

    def test_import_of_released_export_restores_only_judged_labels(self, home, tmp_path):
        other = create_project(home, "other")
        report = import_folder(home, other, tmp_path / "exports" / "deepskin")
        assert (report.labels, report.proposals) == (17, 2)
