import re

import pytest
from sqlalchemy import select, update

from annotator.analysis.evaluation.options import EvaluateOptions
from annotator.analysis.evaluation.pipeline import evaluate_model
from annotator.analysis.report.render import ReportOptions, render_report, write_report
from annotator.datasets.importing import ImportOptions, import_folder
from annotator.review.adjudication import accept_candidate
from annotator.review.verdicts import set_readers
from annotator.rounds.pipeline import run_round
from annotator.storage.models import Image, Piece
from annotator.utils.errors import ConflictError, NotFoundError
from tests.cubes import mark_box, open_released_cubes
from tests.support import (
    SMALL_SETTINGS,
    add_photos,
    generate_sample,
    get_images,
    get_owner_id,
    judge_proposal,
    list_queue,
    make_square_masker,
    publish_masks,
    run_command,
    save_image,
    write_photos,
)


@pytest.fixture
def round_summary(home, project, input_directory):
    table = input_directory / "patients.csv"
    skin_types = ["<b>II</b>", "<B>ii</b>", "VI", "VI"] * 5 + ["unique"]
    rows = [
        f"p{i}.png,secret{i},{skin_type},{20 + 3 * i}" for i, skin_type in enumerate(skin_types)
    ]
    table.write_text("\n".join(["file,patient,Skin type,age", *rows]))
    for name, seeds in [
        ("labelled", range(6)),
        ("test", range(6, 18)),
        ("unlabelled", range(18, 21)),
    ]:
        write_photos(input_directory / name, seeds, masks=name != "unlabelled")
        import_folder(
            home,
            project,
            input_directory / name,
            ImportOptions(test=name == "test", patients=table),
        )
    round_summary = run_round(home, project, settings=SMALL_SETTINGS)
    judge_proposal(home, project, list_queue(home, project)[0], "accept", by="Dr Secret")
    return round_summary


def parse_table_rows(html):
    return [
        re.findall(r"<t[dh][^>]*>(.*?)</t[dh]>", row) for row in re.findall(r"<tr>(.*?)</tr>", html)
    ]


def test_report_is_self_contained_and_deidentified(home, project, round_summary, tmp_path):
    report_path = tmp_path / "report.html"
    run_command("report", report_path, "--by", "skin_type", "--by", "Age", "--home", home.directory)
    html = report_path.read_text(encoding="utf-8")
    rows = {row[0]: row[1:] for row in parse_table_rows(html)}
    low, high = round_summary.test.dice_interval
    assert rows["Dice"] == [f"{round_summary.test.dice:.3f} ({low:.3f} to {high:.3f})"]
    assert (rows["Training photos"], rows["Accepted as proposed"]) == (["6 (67%)"], ["1 (100%)"])
    subgroups = [rows["&lt;b&gt;II&lt;/b&gt;"], rows["VI"]]
    assert [subgroup[:2] for subgroup in subgroups] == [["10", "6 (6)"]] * 2
    means = [float(subgroup[3].split()[0]) for subgroup in subgroups]
    assert sum(means) / 2 == pytest.approx(round_summary.test.mean_dice, abs=0.001)
    assert "1: below 35" in rows
    text = re.sub(r'src="data:image/svg[^"]*"', "", html)
    assert not re.search(r"(?i)secret|unique|p\d+\.png|src=|href=|<script|<b>", text)

    identifying_html = render_report(
        home, project, ReportOptions(["skin type"], photos=2, names=True)
    ).decode()
    assert identifying_html.count("data:image/jpeg") == 2
    assert "Dr Secret" in identifying_html
    assert "unique" in identifying_html
    with pytest.raises(NotFoundError, match="Skin type, age") as raised:
        render_report(home, project, ReportOptions(["site"]))
    assert (raised.value.resource, raised.value.key) == ("column", "site")


def test_write_report_refuses_to_replace_other_file(home, project, tmp_path):
    add_photos(home, project, [0], masks=True)
    path = tmp_path / "paper.html"
    path.write_text("manuscript")
    with pytest.raises(ConflictError):
        write_report(home, project, path)
    assert path.read_text() == "manuscript"


def test_render_report_reports_progress(home, project):
    add_photos(home, project, [0], masks=True)
    steps = []
    render_report(home, project, ReportOptions(), lambda _stage, *step: steps.append(step))
    total = steps[0][1]
    assert total > 1
    assert steps == [(done, total) for done in range(total + 1)]


def test_report_counts_patients_rulings_and_readers(home, project, input_directory):
    add_photos(home, project, [0], masks=True, patient="a")
    add_photos(home, project, [1, 2, 3], patient="b")
    save_image(
        input_directory / "copy.jpg", generate_sample(0)[0]
    )  # a near copy, assigned to another patient
    import_folder(home, project, input_directory, ImportOptions(patient="c"))
    set_readers(home, project, 2)
    publish_masks(home, project, make_square_masker(20))
    agreed, disputed, *_ = list_queue(home, project)
    for proposal, second_decision in [(agreed, "accept"), (disputed, "reject")]:
        judge_proposal(home, project, proposal, "accept", by="A")
        judge_proposal(home, project, proposal, second_decision, by="B")
    accept_candidate(home, project, get_owner_id(home), disputed.id, disputed.mask.sha256)
    html = render_report(home, project, ReportOptions()).decode()
    rows = {row[0]: row[1:] for row in parse_table_rows(html)}
    assert rows["pool"][:2] == ["5", "3"]
    assert rows["Of those three, settled by a ruling"] == ["1"]
    assert rows["Waiting, disputed, or replaced unjudged"] == ["2"]
    for basis in ("an import alone", "2 readers", "an owner’s ruling"):
        assert f"1 rests on {basis}" in html


def test_report_has_methods_cohorts_failures_and_numbered_captions(home, project, study, tmp_path):
    stored_only = render_report(home, project, ReportOptions()).decode()
    assert "Leeds has not been evaluated" in stored_only

    write_report(home, project, path := tmp_path / "report.html", ReportOptions(failures=2))

    html = path.read_text("utf-8")
    methods = " ".join(re.search(r'(?s)<p id="methods">(.*?)</p>', html)[1].split())
    cohort = evaluate_model(home, project, EvaluateOptions(cohort="Leeds"))
    for phrase in [
        "10 photos of 10 patients",
        "trained on 3 labelled photos",
        "tested on 4 held-out photos",
        f"Pooled Dice was {study.test.dice:.3f}",
        f"Leeds (3 photos), pooled Dice was {cohort.dice:.3f}",
    ]:
        assert phrase in methods
    for title, tag in [("Table", "<table"), ("Figure", "<figure")]:
        numbers = re.findall(rf"<strong>{title} (\d+)\.", html)
        assert list(map(int, numbers)) == list(range(1, html.count(tag) + 1))
    assert html.count("data:image/jpeg") == 4
    assert f"Case 1: Dice {cohort.rows[0].dice:.3f}" in html
    assert not re.search(r"p\d+\.png", html)
    assert "data:image/jpeg" not in render_report(home, project, ReportOptions()).decode()


def test_cube_report_has_animals_class_intervals_and_maps(tmp_path):
    home, project = open_released_cubes(tmp_path)
    for index, name in enumerate(get_images(home, project)):
        with home.write() as session:
            for piece in session.scalars(select(Piece)):
                piece.record = piece.record | {"animal": None}
            session.execute(update(Image).where(Image.name == name).values(patient=f"Rosie{index}"))
        for offset, class_name in enumerate(project.classes[:2]):
            mark_box(home, project, (0, 8 * offset, 2, 8 * offset + 3), class_name, name)
    folds = run_round(home, project, settings={"steps": 10, "batch": 64}).folds

    html = render_report(home, project, ReportOptions(["Animal"])).decode()

    rows = {row[0]: row[1:] for row in parse_table_rows(html)}
    assert "2 hyperspectral cubes from 2 animals" in html
    assert "cross-validation in 2 folds (animals held out" in html
    assert rows["Cross-validation folds <code>folds</code>"][-1] == "2"
    assert re.fullmatch(rf"{folds.oa:.3f} \(\S+ to \S+\)", rows["All classes (OA)"][1])
    assert " to " in rows[project.classes[0]][1]
    assert int(rows["Animal 1"][1]) + int(rows["Animal 2"][1]) == folds.pixels
    assert html.count('alt="The model’s map"') == 2
    assert "Rosie" not in html
    home.engine.dispose()
