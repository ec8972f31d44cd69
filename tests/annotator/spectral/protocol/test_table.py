"""Importing, validating and exporting the protocol."""

import json
import shlex

import numpy as np
import pytest

from annotator.analysis.report.render import ReportOptions, render_report
from annotator.datasets.exporting import export_folder
from annotator.projects.repository import create_project, find_project
from annotator.review.editing import operations
from annotator.spectral.fold_inputs import build_labelled_cubes
from annotator.spectral.protocol.records import list_pieces
from annotator.spectral.protocol.table import import_protocol
from annotator.spectral.protocol.table_reader import read_protocol
from annotator.spectral.protocol.validation import check_protocol
from annotator.spectral.region_annotation import NewMark, add_mark
from annotator.utils.errors import ConflictError
from tests.cubes import (
    PROTOCOL_CSV,
    add_cubes,
    generate_raw_counts,
    import_protocol_rows,
    write_envi,
)
from tests.support import get_images, get_labels, get_owner_id, run_command, save_image


def test_protocol_commands_import_show_and_export(home, spectral_project, tmp_path):
    (tmp_path / "t.csv").write_text(PROTOCOL_CSV, encoding="utf-8")
    run_command("protocol", "import", tmp_path / "t.csv", "--home", home.directory)
    save_image(tmp_path / "slide.png", np.zeros((9, 9, 3), np.uint8))
    (tmp_path / "more.csv").write_text(
        "animal,sample,piece,depth mm,H&E,note\nP1,S1,1,0.13,slide.png,=x"
    )
    report = import_protocol(home, spectral_project, tmp_path / "more.csv")
    assert (report.added, "was 120.0, and is now 130.0" in report.notes[0]) == (0, True)

    arguments = [
        "protocol",
        "show",
        "--json",
        "--plot",
        tmp_path / "depth.svg",
        "--home",
        home.directory,
    ]
    output = json.loads(run_command(*arguments).stdout)
    first, second, third = output["pieces"]
    assert {"depth (µm)", "H&E picture"} == set(second["missing"]) - set(first["missing"])
    assert (first["departures"], third["departures"]) == (
        [],
        ["8 s, not 6 s", "fixed in ethanol, not formalin"],
    )
    assert output["remarks"][0] == "Sample P1/S1 has no piece at 150, 200, 250, 300 °C."
    run_command("protocol", "export", tmp_path / "out.csv", "--home", home.directory)
    exported_records = [row.record for row in read_protocol(tmp_path / "out.csv")]
    assert [record.model_dump() for record in exported_records] == [
        {k: p[k] for k in exported_records[0].model_dump()} for p in output["pieces"]
    ]


def test_export_links_boxless_piece_by_unique_class(home, spectral_project, tmp_path):
    write_envi(tmp_path / "in/a.hdr", generate_raw_counts())
    label = np.tile(np.uint8([2, 2, 3, 3, 4, 4, 0, 0]), (6, 1))
    np.save(tmp_path / "in/a_gt.npy", label)
    add_cubes(home, spectral_project, tmp_path / "in")
    rows = [
        "animal,piece,temperature,depth (mm),cube",
        "P,1,50,780,a",
        "P,2,100,1,a",
        "P,3,100,2,a",
    ]
    (table := tmp_path / "t.csv").write_text("\n".join(rows))
    import_protocol(home, spectral_project, table)
    assert [len(piece.departures) for piece in check_protocol(home, spectral_project)[0]] == [
        1,
        0,
        0,
    ]
    export_folder(home, spectral_project, tmp_path / "out")
    arrays = np.load(tmp_path / "out/spectra/a.npz")
    assert set(arrays["animal"]) == {"P"}
    assert set(zip(arrays["label"], arrays["piece"], strict=True)) == {(2, ""), (3, "1"), (4, "")}


def test_note_gives_command_that_adds_missing_class(home, spectral_project, burn_project, tmp_path):
    (table := tmp_path / "t.csv").write_text(
        PROTOCOL_CSV.replace(",300,", ",350,"), encoding="utf-8"
    )
    [note] = import_protocol(home, spectral_project, table).notes
    run_command(*shlex.split(note.split("`")[1])[1:], "--home", home.directory)
    extended_project = find_project(home, "pigs")
    assert extended_project.classes == [*spectral_project.classes, "350 °C"]
    assert not import_protocol(home, extended_project, table).notes
    with home.read() as session:
        assert list_pieces(session, extended_project.id)[-1].class_id == len(
            extended_project.classes
        )
    for project, classes in [
        (extended_project, extended_project.classes[1:]),
        (burn_project, [*burn_project.classes, "eschar"]),
    ]:
        with pytest.raises(ConflictError):
            create_project(home, project.name, project.preset, classes)


def test_import_matches_renamed_piece_by_location(home, spectral_project, tmp_path):
    header = "animal,sample,piece,cube,x,y,width,height"
    import_protocol_rows(home, spectral_project, header, ",S,1,a,0,0,2,2", ",S,2,a")
    assert (
        import_protocol_rows(home, spectral_project, header, "A,S,1,a,0,0,2,2", "A,S,2,a").added
        == 0
    )
    report = import_protocol_rows(home, spectral_project, header, "B,S,1,a,0,0,2,2", "B,S,2,b")
    assert (report.added, report.notes) == (1, ["A/S/1: animal was A, and is now B"])
    assert [p.record.title for p in check_protocol(home, spectral_project)[0]] == [
        "B/S/1",
        "A/S/2",
        "B/S/2",
    ]


def test_text_and_numeric_values_replace_each_other(home, spectral_project, tmp_path):
    header = "animal,piece,temperature,depth (mm),note,note"
    import_protocol_rows(home, spectral_project, header, "SD,1,100,0.12,first,kept")
    notes = import_protocol_rows(
        home, spectral_project, header, "SD,1,control,<0.1,second,kept"
    ).notes
    assert sum(" was " in note for note in notes) == 3
    [piece] = check_protocol(home, spectral_project)[0]
    assert (piece.record.temperature_c, piece.record.depth_um) == (None, None)
    assert set(piece.record.custom_values.values()) == {"control", "<0.1 mm", "second", "kept"}
    import_protocol_rows(home, spectral_project, header, "SD,1,100,0.2", "SD,,12,0.1")
    [piece] = check_protocol(home, spectral_project)[0]
    assert (piece.record.depth_um, list(piece.record.custom_values)) == (200, ["note", "note (2)"])


def test_folds_use_cube_patient_if_protocol_has_no_animal(
    home, spectral_project, input_directory, tmp_path
):
    write_envi(input_directory / "PigA/a.hdr", generate_raw_counts())
    np.save(input_directory / "PigA/a_gt.npy", np.ones((6, 8), np.uint8))
    add_cubes(home, spectral_project, input_directory, patient_folders=True)
    import_protocol_rows(
        home, spectral_project, "sample,piece,cube,x,y,width,height", "S,1,a,0,0,2,2"
    )
    [labelled_cube] = build_labelled_cubes(home, list(get_images(home, spectral_project).values()))
    assert [part["animal"] for part in labelled_cube.parts] == ["piga"]


def test_report_hides_piece_names_by_default(home, spectral_project, input_directory, tmp_path):
    add_cubes(home, spectral_project, write_envi(input_directory / "a.hdr", generate_raw_counts()))
    import_protocol_rows(
        home, spectral_project, "animal,piece,temperature,cube", "Rosie,1,50,rosies-back"
    )
    report = render_report(home, spectral_project, ReportOptions()).decode()
    assert "a piece at 50 °C, its cube is not" in report and "rosie" not in report.lower()
    assert b"Rosie" in render_report(home, spectral_project, ReportOptions(names=True))


def test_protocol_commands_refuse_to_replace_edited_output(home, spectral_project, tmp_path):
    import_protocol_rows(home, spectral_project, PROTOCOL_CSV)
    for arguments, output_path in [
        (["export"], tmp_path / "o.csv"),
        (["show", "--plot"], tmp_path / "o.svg"),
    ]:
        for _ in range(2):
            run_command("protocol", *arguments, output_path, "--home", home.directory)
        output_path.write_bytes(edited_content := output_path.read_bytes() + b"P2,S1,1")
        run_command("protocol", *arguments, output_path, "--home", home.directory, ok=False)
        assert output_path.read_bytes() == edited_content


def test_marks_keep_class_when_animals_are_swapped(
    home, spectral_project, input_directory, tmp_path
):
    def import_pieces(first_animal, second_animal):
        header = "animal,piece,temperature,cube,x,y,width,height"
        import_protocol_rows(
            home,
            spectral_project,
            header,
            f"{first_animal},1,100,a,0,0,4,4",
            f"{second_animal},1,300,b,0,0,4,4",
        )

    for seed, name in enumerate("ab"):
        add_cubes(
            home,
            spectral_project,
            write_envi(input_directory / f"{name}.hdr", generate_raw_counts(seed)),
        )
    import_pieces("P", "Q")
    box = operations.Box(corners=((0, 0), (4, 4)))
    for piece in check_protocol(home, spectral_project)[0]:
        add_mark(
            home,
            spectral_project,
            piece.cube,
            get_owner_id(home),
            NewMark(gesture=box, piece=piece.id),
        )
    import_pieces("Q", "P")
    assert [mask.max() for mask in get_labels(home, spectral_project).values()] == [4, 8]


def test_check_protocol_tolerates_unit_rounding(home, spectral_project):
    report = import_protocol_rows(
        home,
        spectral_project,
        "animal,piece,temperature,duration,force,bath,depth",
        "P,1,323 K,0.1 min,500 g,303 K,1 cm",
        "P,2,212 °F,6001 ms,4.9 N,104 °F,10.01 mm",
        "P,3,423 K,6 s,0.5 kg,35,1 mm",
        "P,4,200,6,4.90332 N,35,1 mm",
        "P,5,250,6,4900 mN,35,1 mm",
        "P,6,573 K,6,4.91 N,35,1 mm",
        "Q,1,52,6.5,5.2 N,41,12 mm",
    )
    pieces, remarks = check_protocol(home, spectral_project)
    assert [len(piece.departures) for piece in pieces] == [0, 0, 0, 0, 0, 0, 5]
    assert (len(remarks), len(report.notes)) == (1, 1)  # both are about animal Q
    with home.read() as session:
        assert [p.class_id for p in list_pieces(session, spectral_project.id)] == [
            3,
            4,
            5,
            6,
            7,
            8,
            None,
        ]


@pytest.mark.parametrize("fixation", ["10% FORMALIN.", "\uff2e\uff22\uff26"])
def test_check_protocol_accepts_fixation_spelling(home, spectral_project, fixation):
    import_protocol_rows(home, spectral_project, "piece,fixation", f"1,{fixation}")
    [piece], _ = check_protocol(home, spectral_project)
    assert piece.departures == []
