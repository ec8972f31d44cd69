import numpy as np
import pytest
from sqlalchemy import func, select

from annotator.datasets.exporting import export_folder
from annotator.datasets.removal import exclude_image
from annotator.imaging.masks import load_mask, store_mask
from annotator.review.editing import operations
from annotator.review.verdicts import add_repair, set_readers
from annotator.rounds.snapshot import take_snapshot
from annotator.spectral.fold_inputs import build_labelled_cubes
from annotator.spectral.mark_removal import find_mark_at, list_marks, remove_mark, restore_mark
from annotator.spectral.protocol.constraints import ProtocolConflictError
from annotator.spectral.protocol.editing import save_records
from annotator.spectral.protocol.validation import check_protocol
from annotator.spectral.region_annotation import NewMark, add_mark
from annotator.spectral.region_notes import get_region_note
from annotator.spectral.white_plate import mark_white_plate
from annotator.storage.models import Piece, Proposal, ProposalState, Verdict
from annotator.utils.errors import VerdictRefusedError
from tests.cubes import (
    add_cubes,
    generate_raw_counts,
    get_user,
    import_protocol_rows,
    mark_box,
    open_released_cubes,
    write_envi,
)
from tests.support import get_images, get_labels, get_owner_id, judge_proposal, list_queue

HEADER = "animal,piece,temperature,cube,x,y,width,height"
SECOND_CUBE = "simulated-2/simulated-2.hdr"


@pytest.fixture
def cube(home, spectral_project, input_directory):
    add_cubes(
        home,
        spectral_project,
        write_envi(input_directory / "a.hdr", generate_raw_counts(shape=(10, 30, 21))),
    )
    return get_images(home, spectral_project)["a.hdr"]


@pytest.fixture
def released_project(tmp_path):
    return open_released_cubes(tmp_path / "released")


def import_pieces(home, spectral_project, *temperatures):
    """Pieces 1, 2, … in adjacent boxes of 10 × 10 pixels."""
    rows = [
        f"P,{index + 1},{temperature},a,{10 * index},0,10,10"
        for index, temperature in enumerate(temperatures)
    ]
    return import_protocol_rows(home, spectral_project, HEADER, *rows)


def get_class_names(project, label):
    return [project.classes[class_id - 1] for class_id in np.unique(label[label > 0])]


def list_departures(home, spectral_project):
    return [piece.departures for piece in check_protocol(home, spectral_project)[0]]


def count_verdicts(home):
    with home.read() as session:
        return session.scalar(select(func.count()).select_from(Verdict))


def get_state(home, proposal):
    with home.read() as session:
        return session.get_one(Proposal, proposal.id).state


def find_burn_region(home, project):
    return next(p for p in list_queue(home, project) if p.piece_id and p.image.name == SECOND_CUBE)


@pytest.mark.parametrize("is_marked_first", [False, True])
def test_class_key_mark_follows_its_corrected_piece(home, spectral_project, cube, is_marked_first):
    if not is_marked_first:
        import_pieces(home, spectral_project, 200, 200)
    mark_box(home, spectral_project, (2, 2, 6, 6), "200 °C")
    mark_box(home, spectral_project, (0, 8, 9, 10), "unburnt skin")
    mark_box(home, spectral_project, (12, 2, 16, 6), "200 °C")
    import_pieces(home, spectral_project, 200, 200)
    for temperature in (250, 50, 200):
        assert not any(
            "a.hdr" in note
            for note in import_pieces(home, spectral_project, temperature, 200).notes
        )
        [labelled_cube] = build_labelled_cubes(home, [get_images(home, spectral_project)["a.hdr"]])
        for label in (get_labels(home, spectral_project)["a.hdr"], labelled_cube.example.mask()):
            assert get_class_names(spectral_project, label[:, :10]) == [
                "unburnt skin",
                f"{temperature} °C",
            ]
            assert get_class_names(spectral_project, label[:, 10:]) == ["200 °C"]


def test_class_key_marks_follow_swapped_boxes(home, spectral_project, cube):
    import_pieces(home, spectral_project, 100, 300)
    mark_box(home, spectral_project, (2, 2, 6, 6), "100 °C")
    import_protocol_rows(
        home, spectral_project, HEADER, "P,1,100,a,10,0,10,10", "P,2,300,a,0,0,10,10"
    )
    assert get_class_names(spectral_project, get_labels(home, spectral_project)["a.hdr"]) == [
        "300 °C"
    ]


def test_class_key_mark_follows_the_only_piece_of_its_class_without_a_box(
    home, spectral_project, cube
):
    import_protocol_rows(home, spectral_project, HEADER, "P,1,200,a", "P,2,100,a")
    mark_box(home, spectral_project, (2, 2, 6, 6), "200 °C")
    import_protocol_rows(home, spectral_project, HEADER, "P,1,250,a")
    assert get_class_names(spectral_project, get_labels(home, spectral_project)["a.hdr"]) == [
        "250 °C"
    ]


def test_mark_across_two_pieces_is_flagged_when_one_is_corrected(home, spectral_project, cube):
    import_pieces(home, spectral_project, 200, 200)
    mark_box(home, spectral_project, (6, 0, 12, 2), "200 °C")
    notes = import_pieces(home, spectral_project, 250, 200).notes
    assert get_class_names(spectral_project, get_labels(home, spectral_project)["a.hdr"]) == [
        "200 °C"
    ]
    assert [len(departures) for departures in list_departures(home, spectral_project)] == [1, 0]
    assert "8 px labelled 200 °C" in notes[-1]


def test_mark_left_behind_by_an_earlier_correction_is_flagged(home, spectral_project, cube):
    import_pieces(home, spectral_project, 200)
    mark_box(home, spectral_project, (2, 2, 6, 6), "200 °C")
    with home.write() as session:  # all that a correction did in the first release
        piece = session.scalar(select(Piece))
        piece.record, piece.class_id = piece.record | {"temperature_c": 250}, piece.class_id + 1
    assert list_departures(home, spectral_project) == [["16 px labelled 200 °C in its region"]]


def test_imported_map_is_flagged_when_its_piece_is_corrected(released_project):
    home, project = released_project
    piece = check_protocol(home, project)[0][0]
    assert piece.departures == []
    save_records(home, project, [piece.record.model_copy(update={"temperature_c": 250})])
    assert [len(departures) for departures in list_departures(home, project)[:2]] == [1, 0]


@pytest.mark.parametrize(
    ("box", "class_name"),
    [((5, 0, 15, 5), "300 °C"), ((0, 0, 11, 5), "100 °C"), ((19, 0, 30, 5), "300 °C")],
)
def test_burn_mark_that_reaches_into_another_temperature_is_refused(
    home, spectral_project, cube, box, class_name
):
    import_pieces(home, spectral_project, 100, 150)
    with pytest.raises(ProtocolConflictError):
        mark_box(home, spectral_project, box, class_name)
    assert get_labels(home, spectral_project) == {}
    mark_box(home, spectral_project, box, "unburnt skin")
    assert get_class_names(spectral_project, get_labels(home, spectral_project)["a.hdr"]) == [
        "unburnt skin"
    ]


def test_stroke_with_a_piece_that_reaches_into_another_is_refused(home, spectral_project, cube):
    import_pieces(home, spectral_project, 100, 100)
    stroke = operations.Stroke(tool="brush", points=[(1, 5), (11, 5)], radius=1)
    mark = NewMark(gesture=stroke, piece=check_protocol(home, spectral_project)[0][0].id)
    with pytest.raises(ProtocolConflictError):
        add_mark(home, spectral_project, cube, get_owner_id(home), mark)


def test_removed_mark_is_restored_in_its_original_order(home, spectral_project, cube):
    lower = mark_box(home, spectral_project, (0, 0, 6, 6), "not skin")
    upper = mark_box(home, spectral_project, (4, 4, 9, 9), "unburnt skin")
    expected = get_labels(home, spectral_project)["a.hdr"]
    verdict_count = count_verdicts(home)
    assert [find_mark_at(home, cube, x, x) for x in (1, 5, 9)] == [lower, upper, None]
    for _ in range(2):
        remove_mark(home, cube, get_user(home), lower)
    assert [mark.id for mark in list_marks(home, cube)] == [upper]
    with pytest.raises(VerdictRefusedError):
        restore_mark(home, cube, get_user(home, "other"), lower)
    for _ in range(2):
        restore_mark(home, cube, get_user(home), lower)
    assert np.array_equal(get_labels(home, spectral_project)["a.hdr"], expected)
    assert count_verdicts(home) == verdict_count + 2


@pytest.mark.parametrize(
    ("readers", "remover", "expected_state"),
    [
        (["ann"], "ann", ProposalState.REJECTED),
        (["ann"], "owner", ProposalState.REJECTED),
        (["ann", "bob"], "owner", ProposalState.REJECTED),
        (["ann", "bob"], "ann", ProposalState.DISPUTED),
    ],
)
def test_accepted_region_is_removed_by_one_new_verdict(
    released_project, readers, remover, expected_state
):
    home, project = released_project
    set_readers(home, project, len(readers))
    removed_region, other_region, *_ = [
        p for p in list_queue(home, project) if p.image.name == SECOND_CUBE
    ]
    for region in (removed_region, other_region):
        for reader in readers:
            judge_proposal(home, project, region, "accept", by=reader)
    image, before = removed_region.image, get_labels(home, project)[SECOND_CUBE]
    marks_by_id = {mark.id: mark for mark in list_marks(home, image, with_accepted_regions=True)}
    assert (
        marks_by_id[removed_region.id].is_accepted_region,
        marks_by_id[removed_region.id].reader_names,
    ) == (True, ", ".join(readers))
    with pytest.raises(VerdictRefusedError):
        remove_mark(home, image, get_user(home, "other"), removed_region.id)
    verdict_count = count_verdicts(home)

    remove_mark(home, image, get_user(home, remover), removed_region.id)
    is_outside = load_mask(home, removed_region.mask.sha256) == 0
    assert np.array_equal(get_labels(home, project)[SECOND_CUBE], before * is_outside)
    assert (get_state(home, removed_region), count_verdicts(home)) == (
        expected_state,
        verdict_count + 1,
    )

    restore_mark(home, image, get_user(home, remover), removed_region.id)
    assert np.array_equal(get_labels(home, project)[SECOND_CUBE], before)


def test_margin_painted_in_a_repair_keeps_its_class(released_project):
    home, project = released_project
    region = find_burn_region(home, project)
    repaired = load_mask(home, region.mask.sha256)
    rows, columns = np.nonzero(repaired)
    repaired[rows[:5], columns[:5]] = 2
    sha256 = store_mask(home, repaired)
    with home.write() as session:
        proposal = session.get_one(Proposal, region.id)
        add_repair(session, proposal, proposal.mask, sha256, "brush")
    judge_proposal(home, project, region, "accept", mask=sha256)
    label = get_labels(home, project)[SECOND_CUBE]
    assert np.array_equal(label[rows, columns], repaired[rows, columns])


def test_region_note_compares_the_stored_map_with_the_current_protocol(released_project):
    home, project = released_project
    region = find_burn_region(home, project)
    [piece] = [p for p in check_protocol(home, project)[0] if p.id == region.piece_id]
    disagreements = []
    for temperature in (50, 100, 150, 200, 250, 300):
        save_records(
            home, project, [piece.record.model_copy(update={"temperature_c": temperature})]
        )
        disagreements.append(get_region_note(home, project, region).model_disagrees)
        if temperature == piece.record.temperature_c:
            assert get_region_note(home, project, region).text == region.note
    assert disagreements.count(False) == 1


def test_set_aside_cube_is_not_changed_trained_on_or_exported(released_project, tmp_path):
    home, project = released_project
    region = find_burn_region(home, project)
    image = region.image
    user = get_user(home)
    [mark] = list_marks(home, image)
    exclude_image(home, project, image.id, "no consent")
    for change in [
        lambda: mark_box(home, project, (0, 0, 3, 3), "not skin", SECOND_CUBE),
        lambda: remove_mark(home, image, user, mark.id),
        lambda: restore_mark(home, image, user, mark.id),
        lambda: judge_proposal(home, project, region, "accept"),
    ]:
        with pytest.raises(VerdictRefusedError):
            change()
    snapshot = take_snapshot(home, project)
    assert {image.stem for image in snapshot.training + snapshot.to_propose} == {"simulated-1"}
    export_folder(home, project, output_directory := tmp_path / "export")
    for path in filter(lambda path: path.is_file(), output_directory.rglob("*")):
        assert b"simulated-2" not in path.name.encode() + path.read_bytes()


def test_set_aside_cube_takes_no_white_plate_or_map(home, spectral_project, cube, input_directory):
    exclude_image(home, spectral_project, cube.id, "blurred")
    with pytest.raises(VerdictRefusedError):
        mark_white_plate(home, spectral_project, cube, get_owner_id(home), (0, 0, 4, 4), 1)
    np.save(input_directory / "a_gt.npy", np.ones((10, 30), np.uint8))
    assert [
        problem.file for problem in add_cubes(home, spectral_project, input_directory).problems
    ] == ["a_gt.npy"]
    assert get_labels(home, spectral_project) == {}
