"""Groupings of patients that stop an import, and the options that settle them."""

import openpyxl
import pytest

from annotator.datasets.exporting import export_folder
from annotator.datasets.importing import (
    DoubtfulGroupingError,
    ImportOptions,
    ImportReport,
    import_folder,
)
from annotator.datasets.importing.patient_sources import find_patients
from tests.support import generate_sample, get_images, save_image


def get_patient_ids(names, root=None, **options):
    patients = find_patients(names, ImportOptions(**options), ImportReport(), root)
    return [patients[name].name for name in names]


def get_photo_names(directories):
    return [f"{directory}/{index}.jpg" for index, directory in enumerate(directories.split(","))]


def write_table(path, rows):
    path.write_text("\n".join(["file;patient", *rows]), "utf-8")
    return path


@pytest.mark.parametrize(
    "directories",
    [
        "2026-01-10,2026-02-03",
        "2026-01-10",
        "10.01.2026,03.02.26",
        "20260110,20260203",
        "260110,260203",
        "2026-01-10 14.30,10 Jan 2026",
        "January,February",
        "2025,2026",
        "Week 1,Week 2",
        "visit_01,baseline",
        "V1,V2",
        "T0,T1",
        "left heel,RightFoot",
        "sacrum",
        "DCIM/100APPLE",
        "P001,P002,New folder",
        "P001_week1,P002_week1",
        "P001 2026-01-10,P002 2026-01-10",
        "anna_left,anna_right",
        "week1/P001,week2/P001",
        "Leeds/P001,York/P002",
        "Leeds/anna,York/ben",
        "1/4711,2/4711",
        "viikko1/4711,viikko2/4711",
        "everything/anna,everything/ben",
        "2026/01/10",
        "20260110 review,20260117 Kontrolle",
        "2026年1月10日",
        "Lt heel,1st visit",
        "D1,D7,D14",
        "100MEDIA",
        "P001_20260110,P001_20260117",
        "P002_V1,P002_V2",
        "P001,P001 (2)",
        "4711_left,4711_right",
        "Leeds/Leeds-001,Leeds/Leeds-002",
        "101/101-001,101/101-002",
        "Site 101/1001",
        "Leeds/01,Leeds/02,York/01",
        "T1,T2",
        "10-01,24-01",
        "01.24,02.07",
        "Aufnahme,Entlassung",
        "NCT04512345/Smith,NCT04512345/Jones",
    ],
)
def test_find_patients_rejects_doubtful_directories(directories):
    names = get_photo_names(directories)
    with pytest.raises(DoubtfulGroupingError) as error:
        get_patient_ids(names, patient_folders=True)
    outer_names = [name.split("/")[0] for name in names]
    assert set(error.value.grouping.image_counts) == set(outer_names)
    assert get_patient_ids(names, patient_folders=True, accept_patients=True) == outer_names


@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        ("P001/2026-01-10,P002/2026-01-10", "P001,P002"),
        ("1,2,17", "1,2,17"),
        ("001/1,002/1", "001,002"),
        ("2001,2002", "2001,2002"),
        ("100101,100102", "100101,100102"),
        ("20260110,48213377", "20260110,48213377"),
        ("4711/week 1,4712/Dermatoskop", "4711,4712"),
        ("anna/left heel/20260110,ben/V1", "anna,ben"),
        ("Patient 1/whatever,Patient 2/whatever", "Patient 1,Patient 2"),
        ("DFU-0042,VLU-0042", "DFU-0042,VLU-0042"),
        ("2026-001,2026-002", "2026-001,2026-002"),
        ("Test set/P1,training_data/P2,imagesTs/P3", "P1,P2,P3"),
        ("Testa,Contestabile,TEST01,May", "Testa,Contestabile,TEST01,May"),
        ("DFU01,DFU02,DFU-2025-001", "DFU01,DFU02,DFU-2025-001"),
        ("T01,T02", "T01,T02"),
        ("10-01,45-67", "10-01,45-67"),
        ("DFU01/1,DFU02/1", "DFU01,DFU02"),
        ("AB123/Dermatoskop,AB124/Kamera", "AB123,AB124"),
        ("Patient A,Patient B", "Patient A,Patient B"),
        ("Ward J,Smith A,MAR001", "Ward J,Smith A,MAR001"),
        ("101-001,101-002", "101-001,101-002"),
        ("Smith/Lt heel,Jones/2026-01-10 Kontrolle", "Smith,Jones"),
        ("IMD002/IMD002_Dermoscopic_Image", "IMD002"),
    ],
)
def test_find_patients_accepts_plain_directories(directories, expected):
    ids = get_patient_ids(get_photo_names(directories), patient_folders=True)
    assert ids == expected.split(",")


@pytest.mark.parametrize("root_name", ["P001", "4711", "P001/images"])
def test_find_patients_rejects_subdirectories_of_one_patient(tmp_path, root_name):
    names = get_photo_names("1,Kontrolle")
    with pytest.raises(DoubtfulGroupingError):
        get_patient_ids(names, tmp_path / root_name, patient_folders=True)


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("{patient}_*", ["IMG_0001.jpg", "IMG_0002.jpg"]),
        ("{patient}_*", ["P1_heel.jpg", "DSC_0002.jpg"]),
        ("{patient}_*", ["20260110_101500.jpg", "20260111_093000.jpg"]),
        ("{patient}_*", ["2026-01-10_P1.jpg", "2026-01-10_P2.jpg"]),
        ("{patient}-*", ["2026-01-10_P1.jpg", "2026-01-11_P2.jpg"]),
        ("{patient}_*", ["patient_1_a.jpg", "patient_2_a.jpg"]),
        ("{patient}_*", ["PT_001_a.jpg", "PT_002_a.jpg"]),
        ("*_{patient}", ["IMG_0001.jpg", "IMG_0002.jpg"]),
        ("*_{patient}", ["P1_heel.jpg", "P2_heel.jpg"]),
    ],
)
def test_find_patients_rejects_doubtful_pattern(pattern, names):
    with pytest.raises(DoubtfulGroupingError):
        get_patient_ids(names, patient_pattern=pattern)


def test_pattern_with_slash_reads_directory():
    names = ["all/P001_week1/a.jpg", "P002_week1/a.jpg"]
    assert get_patient_ids(names, patient_pattern="{patient}_*/*") == ["P001", "P002"]


def test_doubtful_import_stores_nothing_until_level_is_given(home, project, input_directory):
    for seed, name in enumerate(["week1/P001", "week1/P002", "test/week2/P001"]):
        save_image(input_directory / name / f"{seed}.png", generate_sample(seed)[0])
    with pytest.raises(DoubtfulGroupingError) as error:
        import_folder(home, project, input_directory, ImportOptions(patient_folders=True))
    assert error.value.grouping.levels == {1: ["week1", "week2"], 2: ["P001", "P002"]}
    assert not get_images(home, project)
    assert not list(home.files.root.iterdir())

    import_folder(home, project, input_directory, ImportOptions(patient_level=2))

    assert {(image.patient, image.split) for image in get_images(home, project).values()} == {
        ("P001", "test"),
        ("P001", "withheld"),
        ("P002", "pool"),
    }


@pytest.mark.parametrize(
    "patient_id",
    ["1.23457E+11", "1,23457E+11", "123457000000", "1234567890123450", "#REF!", "####", "01-Mar"],
)
def test_table_with_corrupted_ids_names_lines(tmp_path, patient_id):
    rows = ["a.jpg;P1", f"b.jpg;{patient_id}", f"c.jpg;{patient_id}", f"other.jpg;{patient_id}"]
    with pytest.raises(DoubtfulGroupingError) as error:
        get_patient_ids(["a.jpg", "b.jpg", "c.jpg"], patients=write_table(tmp_path / "t.csv", rows))
    assert error.value.grouping.table_lines == [3, 4]


@pytest.mark.parametrize(
    "ids", [["123456789012", "123457000000"], ["12E3", "1-01"], ["MAR001", "X"]]
)
def test_table_with_unusual_ids_is_accepted(tmp_path, ids):
    table = write_table(tmp_path / "t.csv", [f"a.jpg;{ids[0]}", f"b.jpg;{ids[1]}"])
    assert get_patient_ids(["a.jpg", "b.jpg"], patients=table) == ids


def test_workbook_with_rounded_number_names_line(tmp_path):
    book = openpyxl.Workbook()
    for row in (["file", "patient"], ["a.jpg", 1.23456789012345e17]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(DoubtfulGroupingError) as error:
        get_patient_ids(["a.jpg"], patients=tmp_path / "t.xlsx")
    assert error.value.grouping.table_lines == [2]


@pytest.mark.parametrize(
    "second_name", ["b/IMG_0001.png", "a/IMG_0001.jpg", "a/IMG_0001-0123abcd.png"]
)
def test_table_row_for_two_different_photos_names_line(home, project, input_directory, second_name):
    options = ImportOptions(patients=write_table(input_directory / "t.csv", ["IMG_0001;P1"]))
    save_image(input_directory / "a/IMG_0001.png", generate_sample(1)[0])
    save_image(input_directory / second_name, generate_sample(2)[0])
    with pytest.raises(DoubtfulGroupingError) as error:
        import_folder(home, project, input_directory, options)
    assert error.value.grouping.table_lines == [2]

    save_image(input_directory / second_name, generate_sample(1)[0])  # now a copy or a near copy
    assert import_folder(home, project, input_directory, options).problems == []


def test_table_row_used_for_second_directory_names_line(home, project, input_directory):
    options = ImportOptions(patients=write_table(input_directory / "t.csv", ["IMG_0001.png;P1"]))
    for seed, name in enumerate("ab"):
        save_image(input_directory / name / "IMG_0001.png", generate_sample(seed)[0])
    for _ in range(2):
        import_folder(home, project, input_directory / "a", options)
    with pytest.raises(DoubtfulGroupingError):
        import_folder(home, project, input_directory / "b", options)
    assert len(get_images(home, project)) == 1


def test_table_row_confirmed_by_directory_covers_duplicate_names(tmp_path):
    table = write_table(tmp_path / "t.csv", ["P1/heel.jpg;P1"])
    assert get_patient_ids(["w1/P1/heel.jpg", "w2/P1/heel.jpg"], patients=table) == ["P1", "P1"]


def test_table_row_confirmed_by_numeric_id_covers_duplicate_names(tmp_path):
    table = write_table(tmp_path / "t.csv", ["4711_heel.jpg;4711"])
    names = ["w1/4711_heel.jpg", "w2/4711_heel.jpg"]
    assert get_patient_ids(names, patients=table) == ["4711", "4711"]


def test_table_row_of_neighbouring_directory_is_not_used(tmp_path):
    table = write_table(tmp_path / "t.csv", ["anna/1.jpg;P1", "bob/2.jpg;P2"])
    report = ImportReport()
    options = ImportOptions(patients=table)
    patients = find_patients(["1.jpg", "2.jpg"], options, report, tmp_path / "bob")
    assert {name: patient.name for name, patient in patients.items()} == {"2.jpg": "P2"}
    assert [problem.file for problem in report.problems] == ["1.jpg"]


@pytest.mark.parametrize("directory", ["Test set/P001", "test/P001/2026-01-10"])
def test_import_of_directory_within_test_set_gives_test_photos(
    home, project, input_directory, directory
):
    (input_directory / "train").mkdir()
    save_image(input_directory / directory / "a.png", generate_sample(1)[0])
    import_folder(home, project, input_directory / directory, ImportOptions(patient="P001"))
    assert get_images(home, project)["a.png"].split == "test"


def test_import_of_export_with_patient_folders_keeps_patients(
    home, project, input_directory, tmp_path
):
    save_image(input_directory / "P001/a.png", generate_sample(1)[0])
    options = ImportOptions(patient_folders=True)
    import_folder(home, project, input_directory, options)
    export_folder(home, project, tmp_path / "export")
    assert import_folder(home, project, tmp_path / "export", options).problems == []
    assert get_images(home, project)["P001/a.png"].patient == "P001"


def test_photo_renamed_before_it_had_a_patient_loses_former_name(home, project, input_directory):
    path = save_image(input_directory / "OLDID77_heel.png", generate_sample(1)[0])
    import_folder(home, project, input_directory)
    path.rename(input_directory / "NEWID88_heel.png")
    import_folder(home, project, input_directory, ImportOptions(patient_pattern="{patient}_*"))
    [image] = get_images(home, project).values()
    assert (image.name, image.stem, image.other_names) == ("NEWID88_heel.png", "NEWID88_heel", [])
