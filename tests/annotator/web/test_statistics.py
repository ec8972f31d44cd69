"""Scores and counts as `round list`, the project page and the report show them."""

import json
import re

import numpy as np
import pytest

from annotator.analysis.report.render import ReportOptions, render_report
from annotator.datasets.importing import ImportOptions, import_folder
from annotator.datasets.removal import erase_images, exclude_image
from annotator.imaging.masks import load_mask
from annotator.projects.repository import find_project, set_criteria
from annotator.review.verdicts import set_readers
from annotator.rounds.evaluation import decide_gate, score_comparisons
from annotator.rounds.pipeline import run_round
from annotator.rounds.records import find_round, list_rounds
from annotator.rounds.snapshot import take_snapshot
from annotator.storage.home import Home
from annotator.storage.models import Event, EventType, Round, RoundImage
from annotator.web import create_app
from learner.metrics.results import NoInterval
from learner.metrics.segmentation import compare_masks
from tests.annotator.web.clients import create_member_client
from tests.cubes import mark_box
from tests.released.release import unpack_home
from tests.support import (
    add_photos,
    get_images,
    judge_proposal,
    list_queue,
    make_square_masker,
    publish_masks,
    run_command,
    write_photos,
)


def publish_scored_round(home, project, shift=2, validation_count=0):
    """Publish a round whose model predicts each true mask, shifted by `shift` pixels."""
    snapshot = take_snapshot(home, project)
    comparisons = []
    for image in snapshot.test:
        true_mask = load_mask(home, image.label.mask.sha256)
        comparisons.append(compare_masks(np.roll(true_mask, shift, 1), true_mask, 1))
    number = publish_masks(home, project, make_square_masker(9), snapshot)
    with home.write() as session:
        round_ = find_round(session, project, number)
        for split, photo_count in [("validation", validation_count), ("test", None)]:
            scores = score_comparisons(
                comparisons[:photo_count], snapshot.test[:photo_count], snapshot
            )
            round_.record = round_.record | {split: scores and scores.model_dump(mode="json")}
        for image, comparison in zip(snapshot.test, comparisons, strict=True):
            session.get_one(RoundImage, (round_.id, image.id)).counts = comparison.counts.tolist()


def render_rows(home, project, *columns):
    html = render_report(home, project, ReportOptions(columns)).decode()
    rows = (
        re.findall(r"<t[dh][^>]*>(.*?)</t[dh]>", row) for row in re.findall(r"<tr>(.*?)</tr>", html)
    )
    return {first: cells for first, *cells in rows}


@pytest.fixture
def scored_round(home, project, input_directory):
    """One round, scored on p10 to p17, two photos a patient, all of the site "heel"."""
    add_photos(home, project, [0], masks=True, patient="training")
    write_photos(input_directory / "test", range(10, 18), masks=True)
    rows = [f"p{seed}.png,T{seed // 2},heel" for seed in range(10, 18)]
    (table := input_directory / "patients.csv").write_text("\n".join(["file,patient,site", *rows]))
    import_folder(home, project, input_directory / "test", ImportOptions(test=True, patients=table))
    publish_scored_round(home, project)


TEST_SET_CHANGES = {
    "added": lambda home, project: add_photos(
        home, project, [30, 31], masks=True, test=True, patient="new"
    ),
    "erased": lambda home, project: erase_images(home, project, "T5"),
    "set aside": lambda home, project: exclude_image(
        home, project, get_images(home, project)["p11.png"].id, "blurred"
    ),
}


@pytest.mark.parametrize(
    ("change", "common_count"), [("added", 8), ("erased", 6), ("set aside", 7)]
)
def test_rounds_are_marked_when_test_set_changes(
    app, home, project, scored_round, change, common_count
):
    publish_scored_round(home, project, shift=4)
    assert [(summary.test_set, summary.common_test) for summary in list_rounds(home, project)] == [
        (1, None)
    ] * 2
    assert "Scored on" not in render_rows(home, project)
    TEST_SET_CHANGES[change](home, project)
    publish_scored_round(home, project)

    first, second, third = rounds = list_rounds(home, project)
    assert [summary.test_set for summary in rounds] == [1, 1, 2]
    assert first.test.dice != third.test.dice
    assert first.common_test == third.common_test != second.common_test
    assert first.common_test.photos == common_count
    assert all(summary.test.dice_interval for summary in rounds)
    labels = ["test set 1", "test set 1", "test set 2"]
    report_cells = render_rows(home, project)["Scored on"]
    assert [re.sub("<.*?>", "", cell) for cell in report_cells] == labels
    client = create_member_client(app, home, "lead", project, is_owner=True)
    page_url = client.get("/").location
    assert re.findall(r"test set \d", client.get(page_url).text) == labels[::-1]
    chart = client.get(f"{page_url}plots/dice.svg").text
    assert re.findall(r"test set \d", chart) == labels[1:]


def test_round_list_marks_test_and_validation_sets(home, project, scored_round):
    publish_scored_round(home, project, validation_count=3)
    TEST_SET_CHANGES["added"](home, project)
    publish_scored_round(home, project, validation_count=4)
    text = run_command("round", "list", "--home", home.directory).stdout
    assert re.findall(r"test set (\d)", text) == ["1", "1", "2"]
    assert re.findall(r"validation set (\d)", text) == ["1", "2"]
    rounds = json.loads(run_command("round", "list", "--json", "--home", home.directory).stdout)
    assert [(summary["test_set"], summary["validation_set"]) for summary in rounds] == [
        (1, None),
        (1, 1),
        (2, 2),
    ]


def test_cube_rounds_are_marked_when_marks_change(tmp_path):
    home = Home(unpack_home(1, "cubes", tmp_path) / "home")
    project = find_project(home)
    settings = {"steps": 10, "folds": 2, "batch": 64}
    name, cube = next(item for item in get_images(home, project).items() if "-2" in item[0])
    run_round(home, project, settings=settings)
    mark_box(home, project, (0, 20, 3, 23), project.classes[0], name)
    run_round(home, project, settings=settings)
    assert [summary.folds_set for summary in list_rounds(home, project)][-2:] == [1, 2]
    assert "set of marks 2" in render_rows(home, project)["Scored on"][-1]

    def count_pieces():
        html = render_report(home, project, ReportOptions()).decode()
        return int(re.search(r"The protocol has (\d+)", html)[1])

    piece_count = count_pieces()
    exclude_image(home, project, cube.id, "no consent")
    assert 0 < count_pieces() < piece_count
    home.engine.dispose()


def test_report_by_single_group_repeats_overall_figures(home, project, scored_round):
    rows = render_rows(home, project, "site")
    test = list_rounds(home, project)[0].test
    _, _, dice, mean_dice, _ = rows["heel"]
    assert [dice] == rows["Dice"] == rows["wound"][1:2]
    assert mean_dice == "{:.3f} ({:.3f} to {:.3f})".format(test.mean_dice, *test.mean_dice_interval)
    assert "Sensitivity" in rows
    assert "Sensitivity" in rows["Class"]


def test_released_intervals_are_recomputed_or_dropped(tmp_path):
    home = Home(unpack_home(1, "photos", tmp_path) / "home")
    project = find_project(home)
    with home.write() as session:
        stored_round = session.query(Round).order_by(Round.number).first()
        released_scores = stored_round.record["test"]
        gate = {"outcome": "passed", "reason": "+0.010 (95% interval -0.002 to +0.020) on 10"}
        stored_round.record = stored_round.record | {"validation": released_scores, "gate": gate}
    first, second = list_rounds(home, project)
    assert (first.test_set, second.test_set, first.test.patients) == (1, 1, 4)
    assert first.test.dice == pytest.approx(released_scores["dice"])
    assert first.test.dice_interval[0] < released_scores["dice_interval"][0] - 0.2
    assert first.test.classes[0].dice_interval == first.test.dice_interval
    assert first.gate.reason == "+0.010 on 10"

    erase_images(home, project, "P004")
    for scores in (first.validation, list_rounds(home, project)[0].test):
        intervals = scores.dice_interval, scores.mean_dice_interval, scores.classes[0].dice_interval
        assert (intervals, scores.no_interval) == ((None,) * 3, NoInterval.NO_COUNTS)
    home.engine.dispose()


def test_unreviewed_labels_of_released_home_are_flagged(tmp_path):
    home = Home(unpack_home(1, "photos", tmp_path) / "home")
    project = find_project(home)
    client = create_member_client(create_app(home, "token"), home, "lead", project, is_owner=True)
    report = render_report(home, project, ReportOptions()).decode()
    for html in (report, client.get(client.get("/").location).text):
        assert re.search(r'id="unreviewed".*?(\d+) label', html)[1] == "2"
    rows = render_rows(home, project)
    assert "2 unreviewed" in rows["pool"][2]
    assert (rows["not recorded"][0], rows["1 (current)"][0]) == ("5", "0")
    home.engine.dispose()


@pytest.mark.both_databases
def test_report_counts_labels_by_criteria_version(app, home, project):
    add_photos(home, project, [0], masks=True)
    add_photos(home, project, range(1, 6))
    publish_masks(home, project, make_square_masker(20))
    first, second, undone, third, shared = list_queue(home, project)
    original = project.criteria[0]
    judge_proposal(home, project, first, "accept")
    judge_proposal(home, project, second, "accept")
    judge_proposal(home, project, undone, "undo", judge_proposal(home, project, undone, "accept"))
    set_criteria(home, project, ["<b>Second</b>"])
    judge_proposal(home, project, third, "accept")
    set_readers(home, project, 2)
    judge_proposal(home, project, shared, "accept")
    client = create_member_client(app, home, "lead", project, is_owner=True)
    client.post(f"{client.get('/').location}criteria", data={"criteria": "Third"})
    judge_proposal(home, project, shared, "accept", by="B")

    rows = render_rows(home, project)
    assert [rows[version][0] for version in ("1", "2", "3 (current)")] == ["2", "2", "1"]
    assert original in rows["1"][1]
    assert rows["2"][1] == "<ol><li>&lt;b&gt;Second&lt;/b&gt;</li></ol>"
    with home.read() as session:
        events = session.query(Event).filter_by(kind=EventType.CRITERIA_CHANGED)
        assert len({event.user_id for event in events}) == 2


@pytest.mark.both_databases
def test_no_wound_is_counted_apart_from_repairs(home, project):
    add_photos(home, project, range(1, 4))
    add_photos(home, project, [0], masks=True)
    publish_masks(home, project, make_square_masker(20))
    first, second, _ = list_queue(home, project)
    judge_proposal(home, project, first, "accept")
    judge_proposal(home, project, second, "accept", nothing_here=True)
    (summary,) = list_rounds(home, project)
    assert (summary.corrected, summary.no_wound, summary.acceptance_rate) == (0, 1, 0.5)
    rows = render_rows(home, project)
    assert (rows["Repaired"], rows["No wound"]) == (["0"], ["1"])
    assert "1 no wound" in rows["pool"][2]
    reader = dict(zip(rows["Reader"], rows["Reader 1"], strict=True))
    assert (reader["Repairs and boxes"], reader["No wound"]) == ("0", "1")


@pytest.mark.parametrize(
    ("patient_gains", "outcome"),
    [([-0.01, -0.02, -0.09], "passed"), ([-0.7, -0.8, -0.6], "failed"), ([0, 0, 0], "passed")],
)
def test_decide_gate_fails_only_beyond_noise(patient_gains, outcome):
    gains, groups = np.repeat(patient_gains, 4), np.repeat([0, 1, 2], 4)
    assert decide_gate(gains, groups, 1).outcome == outcome
