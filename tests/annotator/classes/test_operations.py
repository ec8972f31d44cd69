import pytest
from numpy.testing import assert_array_equal, assert_equal
from sqlalchemy import select

from annotator import add_class, list_classes, merge_classes, rename_class, split_class
from annotator.datasets import removal
from annotator.imaging.masks import load_mask, load_probabilities, store_mask
from annotator.projects.modality import UnsupportedError
from annotator.projects.repository import find_project
from annotator.review.adjudication import accept_candidate
from annotator.review.editing import operations
from annotator.review.editing.drafts import DraftStep, get_drafts, save_draft
from annotator.review.editing.service import apply_gesture
from annotator.review.project_status import project_status
from annotator.review.queue import find_proposal
from annotator.review.region_composition import get_burn_classes
from annotator.review.verdicts import add_repair, set_readers
from annotator.storage.class_version import ClassesChangedError
from annotator.storage.models import Label, Mask
from annotator.utils.errors import InvalidValueError
from tests.annotator.classes.helpers import (
    add_labelled_photos,
    assert_replay_changes_nothing,
    draw_bands,
    get_open_masks,
    get_open_proposals,
)
from tests.annotator.cli.in_process import invoke_command
from tests.annotator.review.editing.test_tools import BoxFillingClient
from tests.annotator.review.helpers import edit_mask
from tests.support import (
    get_images,
    get_labels,
    get_owner_id,
    judge_proposal,
    publish_masks,
    submit_repair,
)


def get_history(home):
    with home.read() as session:
        masks = session.execute(select(Mask.id, Mask.sha256, Mask.class_version)).all()
        return {*masks, *session.execute(select(Label.id, Label.mask_id))}


@pytest.mark.both_databases
def test_merge_converts_labels_and_proposals_by_adding_rows(home, project):
    history = get_history(home)

    report = merge_classes(home, project, ["B", "a"], "ab")

    assert (report.merged_labels, report.converted_proposals, report.mapped_round) == (2, 2, 1)
    assert find_project(home).classes == project.classes == ["ab", "c"]
    assert_equal(
        get_labels(home, project),
        {"p0.png": draw_bands(1, 1, 2), "p1.png": draw_bands(1), "p2.png": draw_bands()},
    )
    proposal = get_open_proposals(home, project)["p8.png"]
    assert_array_equal(load_mask(home, proposal.mask.sha256), draw_bands(1, 2))
    probabilities = load_probabilities(home, proposal.probabilities_sha256, 2)
    assert_array_equal(probabilities.argmax(0), draw_bands(1, 2))
    assert history < get_history(home)
    assert_replay_changes_nothing(home, project)
    removal.erase_images(home, project, None, image_id=get_images(home, project)["p0.png"].id)
    assert_replay_changes_nothing(home, project)


def test_split_queues_only_labels_with_that_class(home, project):
    report = split_class(home, project, "b", ["b1", "b2"])

    assert project.classes == ["a", "b1", "c", "b2"]
    assert (report.partial_labels, report.queued_photos, report.retired_round) == (1, 1, 1)
    assert get_labels(home, project).keys() == {"p1.png", "p2.png"}
    assert list(get_open_proposals(home, project)) == ["p0.png", "p8.png", "p9.png"]
    status = project_status(home, project)
    assert (status.labelled, status.partly_labelled, status.round_in_use) == (2, 1, None)
    counts = [(summary.labels, summary.undecided_labels) for summary in list_classes(home, project)]
    assert counts == [(2, 0), (0, 1), (1, 0), (0, 1)]
    assert_replay_changes_nothing(home, project)


def test_completed_label_displaces_imported_partial_label_until_undone(home, project):
    split_class(home, project, "b", ["b1", "b2"])
    proposal = get_open_proposals(home, project)["p0.png"]

    key = submit_repair(home, project, proposal, draw_bands(1, 4, 3))
    assert_array_equal(get_labels(home, project)["p0.png"], draw_bands(1, 4, 3))
    assert get_images(home, project)["p0.png"].partial_label is None

    judge_proposal(home, project, proposal, "undo", key)
    assert get_images(home, project)["p0.png"].partial_label
    assert get_open_proposals(home, project)["p0.png"].id == proposal.id


def test_add_makes_every_label_partial_until_it_is_accepted_again(home, project):
    add_class(home, project, "d")
    assert not get_labels(home, project)

    judge_proposal(home, project, get_open_proposals(home, project)["p2.png"], "accept")

    assert_equal(get_labels(home, project), {"p2.png": draw_bands()})
    assert_replay_changes_nothing(home, project)


def test_merge_of_split_parts_restores_labels_and_model(home, project):
    expected = get_labels(home, project)
    split_class(home, project, "b", ["b1", "b2"])

    merge_classes(home, project, ["b1", "b2"], "b")

    assert_equal(get_labels(home, project), expected)
    assert get_open_proposals(home, project).keys() == {"p8.png", "p9.png"}
    assert project_status(home, project).round_in_use == 1
    assert_replay_changes_nothing(home, project)


def test_late_acceptance_after_merge_is_converted_and_can_be_undone(home, project):
    stale = get_open_proposals(home, project)["p8.png"]
    merge_classes(home, project, ["a", "b"], "ab")

    key = judge_proposal(home, project, stale, "accept")
    assert_array_equal(get_labels(home, project)["p8.png"], draw_bands(1, 2))
    assert "p8.png" not in get_open_proposals(home, project)

    judge_proposal(home, project, stale, "undo", key)
    assert "p8.png" not in get_labels(home, project)
    assert_array_equal(get_open_masks(home, project)["p8.png"], draw_bands(1, 2))
    assert_replay_changes_nothing(home, project)


def test_late_verdict_after_add_is_partial_and_displaces_no_complete_label(home, project):
    stale = get_open_proposals(home, project)
    add_class(home, project, "d")
    judge_proposal(home, project, get_open_proposals(home, project)["p9.png"], "accept")

    for proposal in stale.values():
        judge_proposal(home, project, proposal, "accept", nothing_here=True)

    assert_equal(get_labels(home, project), {"p9.png": draw_bands(2, 3)})
    assert_array_equal(get_open_masks(home, project)["p8.png"], draw_bands())
    assert_replay_changes_nothing(home, project)


def test_dispute_outlasts_split_and_its_ruling_is_partial(home, project):
    set_readers(home, project, 2)
    proposal = get_open_proposals(home, project)["p8.png"]
    judge_proposal(home, project, proposal, "accept", by="ann")
    judge_proposal(home, project, proposal, "reject", by="bob")
    eraser = operations.Stroke(tool="eraser", points=[(30, 30)], radius=3)
    request = operations.GestureRequest(
        proposal=proposal.id, mask=proposal.mask.sha256, gesture=eraser
    )
    repair = apply_gesture(BoxFillingClient(home), project, request, get_owner_id(home))
    split_class(home, project, "b", ["b1", "b2"])
    assert "p8.png" not in get_open_proposals(home, project)
    with home.read() as session:
        [draft] = get_drafts(session, [proposal.id], get_owner_id(home)).values()
    assert draft == [DraftStep(repair.sha256)]

    accept_candidate(home, project, get_owner_id(home), proposal.id, proposal.mask.sha256)

    assert "p8.png" not in get_labels(home, project)
    assert get_open_proposals(home, project)["p8.png"].is_converted


def test_merge_carries_draft_to_converted_proposal(home, project):
    user_id, sha256 = get_owner_id(home), store_mask(home, draw_bands(3, 3))
    proposal_id = get_open_proposals(home, project)["p8.png"].id
    with home.write(project) as session:
        proposal = find_proposal(session, project, proposal_id)
        add_repair(session, proposal, proposal.mask, sha256, "brush")
        save_draft(session, proposal, user_id, DraftStep(sha256))

    merge_classes(home, project, ["a", "b"], "ab")

    converted = get_open_proposals(home, project)["p8.png"]
    with home.read() as session:
        [step] = get_drafts(session, [converted.id], user_id)[converted.id]
    judge_proposal(home, project, converted, "accept", mask=step.sha256)
    assert_array_equal(get_labels(home, project)["p8.png"], draw_bands(2, 2))


def test_confined_proposal_outlasts_second_change(home, project):
    add_class(home, project, "d")
    publish_masks(home, project, lambda image: draw_bands(1, 4))

    merge_classes(home, project, ["a", "b"], "ab")

    assert_array_equal(get_open_masks(home, project)["p1.png"], draw_bands(1, 3))
    assert_replay_changes_nothing(home, project)


def test_note_names_the_classes_of_successive_changes(home, project):
    split_class(home, project, "b", ["slough", "eschar"])
    add_class(home, project, "callus")

    for name in ("p0.png", "p8.png"):
        note = get_open_proposals(home, project)[name].note
        assert "eschar" in note and "callus" in note


def test_photo_restored_after_split_returns_to_queue(home, project):
    images = get_images(home, project)
    for name in ("p0.png", "p8.png"):
        removal.exclude_image(home, project, images[name].id, "blurred")
    split_class(home, project, "b", ["b1", "b2"])
    assert get_open_proposals(home, project).keys() == {"p9.png"}

    for name in ("p0.png", "p8.png"):
        removal.restore_image(home, project, images[name].id)

    assert get_open_proposals(home, project).keys() == {"p0.png", "p8.png", "p9.png"}
    assert_replay_changes_nothing(home, project)


def test_stale_project_object_stores_no_mask(home, project):
    merge_classes(home, find_project(home), ["a", "b"], "ab")

    with pytest.raises(ClassesChangedError):
        add_labelled_photos(home, project, {3: draw_bands(3)})
    with pytest.raises(ClassesChangedError):
        rename_class(home, project, "c", "d")


def test_interrupted_change_changes_nothing(home, project):
    def interrupt(stage, done, total):
        if stage == "Converting masks":
            raise KeyboardInterrupt

    history = get_history(home)
    with pytest.raises(KeyboardInterrupt):
        merge_classes(home, project, ["a", "b"], "ab", progress=interrupt)

    assert find_project(home).classes == project.classes == ["a", "b", "c"]
    assert get_history(home) == history


def test_commands_validate_preview_and_apply(home, project):
    def invoke(*arguments):
        return invoke_command("class", *arguments, "--home", home.directory, "--json")

    for arguments in [
        ("add", "A"),
        ("add", "Background"),
        ("add", " "),
        ("add", ",".join(map(str, range(30)))),
        ("rename", "x", "y"),
        ("rename", "a", "b"),
        ("merge", "a", "A"),
        ("merge", "a", "b", "--into", "c"),
        ("split", "a", "x"),
        ("split", "a", "x", "X"),
    ]:
        assert invoke(*arguments).exit_status == 2, arguments
    assert invoke("split", "a", "x,y", "--dry-run").json["partial_labels"] == 2
    assert find_project(home).class_revision == 0

    proposal_ids = [proposal.id for proposal in get_open_proposals(home, project).values()]
    assert invoke("rename", "a", "slough").json["classes"] == ["slough", "b", "c"]
    assert [proposal.id for proposal in get_open_proposals(home, project).values()] == proposal_ids
    assert invoke("merge", "c", "--into", "b").json["classes"] == ["slough", "b"]
    assert [(row["name"], row["labels"]) for row in invoke("list").json] == [
        ("slough", 2),
        ("b", 1),
    ]


def test_cube_classes_keep_their_temperatures(home, spectral_project):
    project, expected = spectral_project, get_burn_classes(spectral_project)
    first, second, *_ = (project.classes[class_id - 1] for class_id in expected.values())

    rename_class(home, project, first, "superficial")
    add_class(home, project, "ink")

    assert (get_burn_classes(find_project(home)), project.class_version) == (expected, 0)
    for new_name in (first, "42 °C"):
        with pytest.raises(InvalidValueError):
            rename_class(home, project, second, new_name)
    with pytest.raises(UnsupportedError):
        merge_classes(home, project, ["superficial", second], "burn")


def test_guided_stroke_and_absent_key_keep_split_outline(home, project):
    split_class(home, project, "a", ["a1", "a2"])
    proposal, client = get_open_proposals(home, project)["p1.png"], BoxFillingClient(home)

    stroke = operations.Guide(class_id=4, points=[(25, 30), (35, 50)])
    mask = edit_mask(client, project, proposal, stroke).mask
    assert mask[40, 30] == 4
    assert_array_equal(mask > 0, draw_bands(1) > 0)

    mask = edit_mask(client, project, proposal, operations.Absent(class_id=1)).mask
    assert_array_equal(mask, draw_bands(4))
