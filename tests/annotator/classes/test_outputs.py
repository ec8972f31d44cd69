"""No output presents a partial label as a complete one."""

import pytest
from numpy.testing import assert_array_equal, assert_equal

import annotator
from annotator import ExportOptions, ImportOptions, export_folder, import_folder
from annotator.analysis.audit_trail import build_audit_table
from annotator.datasets.importing.class_map import ClassMismatchError, PartialMaskError
from annotator.formats.manifest import read_manifest
from annotator.review.verdicts import set_readers
from tests.annotator.classes.helpers import add_labelled_photos, draw_bands, get_open_proposals
from tests.annotator.cli.in_process import invoke_command
from tests.support import get_labels, judge_proposal, submit_repair


def test_export_keeps_partial_labels_apart_and_import_skips_them(home, project, tmp_path):
    annotator.split_class(home, project, "b", ["b1", "b2"])

    report = export_folder(home, project, tmp_path / "out")

    assert (report.masks, report.partial) == (2, 1)
    entry = read_manifest(tmp_path / "out").photos[0]
    assert (entry.label, entry.partial_label.candidates) == (None, [[0], [1], [2, 4], [3]])
    copy = annotator.create_project(home, "copy", classes=project.classes)
    assert not import_folder(home, copy, tmp_path / "out").problems
    assert_equal(get_labels(home, copy), get_labels(home, project))
    earlier = annotator.create_project(home, "earlier", classes=entry.partial_label.classes)
    photo = tmp_path / "out" / entry.file
    photo = photo.copy_into(tmp_path)
    import_folder(home, earlier, photo, ImportOptions(masks=tmp_path / "out" / "partial_labels"))
    assert_array_equal(get_labels(home, earlier)["p0.png"], draw_bands(1, 2, 3))


def test_export_without_partial_labels_reports_their_omission(home, project, tmp_path):
    annotator.split_class(home, project, "b", ["b1", "b2"])
    report = export_folder(home, project, tmp_path / "out", ExportOptions("nnunet"))
    assert (report.photos, report.partial, len(report.notes)) == (2, 0, 1)


def test_earlier_export_imports_after_rename_but_not_after_add(home, project, tmp_path):
    for name in ("deepskin", "coco"):
        export_folder(home, project, tmp_path / name, ExportOptions(name))
    annotator.rename_class(home, project, "a", "x")
    assert not import_folder(home, project, tmp_path / "deepskin").problems
    annotator.rename_class(home, project, "x", "a")

    annotator.add_class(home, project, "d")

    with pytest.raises(ClassMismatchError):
        import_folder(home, project, tmp_path / "deepskin")
    problems = import_folder(home, project, tmp_path / "coco").problems
    assert {type(problem.cause) for problem in problems} == {PartialMaskError}
    assert not get_labels(home, project)


def test_repeated_import_does_not_reinterpret_class_numbers(home, project):
    directory = add_labelled_photos(home, project, {3: draw_bands(2)})
    annotator.merge_classes(home, project, ["a", "b"], "ab")

    import_folder(home, project, directory)
    assert_array_equal(get_labels(home, project)["p3.png"], draw_bands(1))

    annotator.add_class(home, project, "d")
    import_folder(home, project, directory)
    assert not get_labels(home, project)


def test_merged_label_keeps_its_provenance(home, project, tmp_path):
    set_readers(home, project, 2)
    proposal = get_open_proposals(home, project)["p8.png"]
    for reader in ("ann", "bob"):
        judge_proposal(home, project, proposal, "accept", by=reader)
    annotator.merge_classes(home, project, ["a", "b"], "ab")

    export_folder(home, project, tmp_path / "out")

    label = read_manifest(tmp_path / "out").photos[3].label
    assert (label.by, label.status, label.model_round) == (["ann", "bob"], "accepted", 1)
    assert build_audit_table(home, project).count(b"mask imported") == 3


def test_agreement_after_split_is_on_the_union(home, project):
    set_readers(home, project, 2)
    proposal = get_open_proposals(home, project)["p8.png"]
    submit_repair(home, project, proposal, draw_bands(1, 2), by="ann")
    submit_repair(home, project, proposal, draw_bands(1, 2, 2), by="bob")

    annotator.split_class(home, project, "b", ["b1", "b2"])

    dice = {entry.name: entry.dice for entry in annotator.measure_agreement(home, project).classes}
    assert dice == {"a": 1, "b1": None, "c": None, "b2": None, "b1 + b2": pytest.approx(2 / 3)}


def test_measurements_give_shares_over_time_of_complete_labels(home, project, tmp_path):
    (tmp_path / "visits.csv").write_text(
        "file,patient,date\np3.png,P,2026-01-05\np4.png,P,2026-02-05\np5.png,P,2026-03-05\n"
    )
    masks = {3: draw_bands(1, 3, 3, 3), 4: draw_bands(1, 2), 5: draw_bands(1, 1, 1, 3)}
    add_labelled_photos(home, project, masks, patients=tmp_path / "visits.csv")
    annotator.split_class(home, project, "b", ["b1", "b2"])

    result = invoke_command("measure", "--home", home.directory, "--out", tmp_path / "m", "--json")

    [partial] = [photo for photo in result.json["photos"] if photo["photo"] == "p4.png"]
    assert partial["partial"] and partial["area"] == 1600
    assert partial["class_shares"] == {"a": 0.5, "b1": None, "c": 0, "b2": None}
    shares = result.json["shares_over_time"]["P"]
    assert {day: shares[day]["a"] for day in shares} == {"2026-01-05": 0.25, "2026-03-05": 0.75}
    assert (tmp_path / "m" / "shares-over-time" / "P.svg").is_file()
