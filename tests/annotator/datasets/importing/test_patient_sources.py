import shutil

import openpyxl
import pytest

from annotator.datasets.importing import ImportOptions, ImportReport, import_folder
from annotator.datasets.importing.patient_sources import find_patients
from annotator.formats.tabular import MissingColumnsError
from annotator.storage.models import Split
from annotator.utils.errors import UserError
from tests.support import add_photos, generate_sample, get_images, save_image

NAMES = ["a/Füß 1.jpg", "b/007.JPG"]
EXPECTED = {"a/Füß 1.jpg": "Müller", "b/007.JPG": "17"}
PLAIN_TABLE = "file,patient,site\nFüß 1.jpg,Müller,heel\n007.JPG,17,toe\n"


def get_patient_ids(names=NAMES, report=None, **options):
    patients = find_patients(names, ImportOptions(**options), report or ImportReport())
    return {name: patient.name for name, patient in patients.items()}


@pytest.fixture
def write_table(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "patients.csv").write_bytes(text.encode(encoding))
        return tmp_path / "patients.csv"

    return write


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (PLAIN_TABLE, "utf-8"),
        (PLAIN_TABLE.replace("\n", "\r\n"), "utf-8-sig"),
        (PLAIN_TABLE.replace(",", ";"), "utf-8"),
        (PLAIN_TABLE.replace(",", "\t"), "utf-16"),
        ("Photos, by patient\n\n" + PLAIN_TABLE.replace("\n", "\n,,\n"), "utf-8"),
        ("Patient ID , Image_Name\n Müller , C:\\pics\\a\\FÜß 1.JPG\n17,7\n", "utf-8"),
    ],
    ids=range(6),
)
def test_find_patients_reads_csv_dialect(write_table, text, encoding):
    assert get_patient_ids(patients=write_table(text, encoding)) == EXPECTED


def test_find_patients_reads_workbook_with_merged_cells(tmp_path):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Second")
    for row in (["Ward 3"], [], ["Photo", "MRN"], ["Füß 1", "Müller"], [7, 17]):
        sheet.append(row)
    book.save(tmp_path / "p.xlsx")
    assert get_patient_ids(patients=tmp_path / "p.xlsx") == EXPECTED
    sheet.merge_cells("B4:B5")
    book.save(tmp_path / "p.xlsx")
    assert list(get_patient_ids(patients=tmp_path / "p.xlsx").values()) == ["Müller", "Müller"]


def test_find_patients_keeps_other_columns(write_table):
    patients = find_patients(
        NAMES, ImportOptions(patients=write_table(PLAIN_TABLE)), ImportReport()
    )
    assert patients["b/007.JPG"].details == {"site": "toe"}


def test_find_patients_matches_duplicate_names_by_directory(write_table):
    path = write_table("file,patient\na/1.jpg,A\nb/1.jpg,B\n")
    assert get_patient_ids(["x/a/1.jpg", "b/1.jpg"], patients=path) == {
        "x/a/1.jpg": "A",
        "b/1.jpg": "B",
    }


@pytest.mark.parametrize(
    ("text", "expected_fields"),
    [
        ("name,who\n007.JPG,A\n", {"required_columns": ["file", "patient"]}),
        ("file,patient\n007.JPG,A\n007.JPG,B\n", {"line_numbers": [2, 3]}),
        ("file,patient\nother.jpg,A\n", {"parameter": "patients"}),
        ("file,patient\n007.JPG,Smith, J\n", {"line_numbers": [2]}),
    ],
)
def test_find_patients_refuses_invalid_table(write_table, text, expected_fields):
    with pytest.raises(UserError) as error:
        get_patient_ids(patients=write_table(text))
    assert {name: getattr(error.value, name) for name in expected_fields} == expected_fields


def test_find_patients_reports_photo_missing_from_table(write_table):
    report = ImportReport()
    get_patient_ids(report=report, patients=write_table("file,patient\n007.JPG,A\nFüß 1.jpg,n/a\n"))
    assert [problem.file for problem in report.problems] == ["a/Füß 1.jpg"]


def test_find_patients_reads_directories_and_patterns():
    names = ["images/P1/visit 1/P1_a.jpg", "test/P22/photos/p22_b_c.jpg"]
    assert list(get_patient_ids(names, patient_folders=True).values()) == ["P1", "P22"]
    for pattern in ("{patient}_*", r"^(P\d+)"):
        assert list(get_patient_ids(names, patient_pattern=pattern).values()) == ["P1", "p22"]


def test_import_withholds_other_photos_of_test_patient(home, project):
    add_photos(home, project, [1], masks=True, patient="P007")
    add_photos(home, project, [2], masks=True, patient="8")
    add_photos(home, project, [3], masks=True, patient="p7", test=True)
    add_photos(home, project, [4], patient="P 07")
    splits = [image.split for image in get_images(home, project).values()]
    assert splits == [Split.WITHHELD, Split.POOL, Split.TEST, Split.WITHHELD]


def test_repeated_import_corrects_patient(home, project):
    add_photos(home, project, [1], patient="A", test=True)
    add_photos(home, project, [2], patient="A")
    add_photos(home, project, [2], patient="B")
    assert get_images(home, project)["p2.png"].split == Split.POOL


def test_table_without_patient_column_lists_its_header(write_table):
    with pytest.raises(MissingColumnsError) as error:
        get_patient_ids(patients=write_table("Photo,Who\n007.JPG,17\n"))
    assert error.value.header == ["Photo", "Who"]
    assert "Call one 'patient'" in error.value.reason


def test_table_distinguishes_suffixes_if_both_files_exist(write_table):
    names = ["x.jpg", "x.png"]
    patients = get_patient_ids(names, patients=write_table("file,patient\nx.JPG,A\nx.png,B\n"))
    assert patients == {"x.jpg": "A", "x.png": "B"}
    assert get_patient_ids(names, patients=write_table("file,patient\nx.jpg,A\n")) == {"x.jpg": "A"}
    assert get_patient_ids(["x.png"], patients=write_table("file,patient\nx.heic,A\n")) == {
        "x.png": "A"
    }


def test_patient_id_ignores_unicode_composition(home, project):
    add_photos(home, project, [1], patient="Jos\u00e9", test=True)
    add_photos(home, project, [2], patient="Jose\u0301")
    assert get_images(home, project)["p2.png"].split == Split.WITHHELD


def import_exact_files(home, project, input_directory, seeds, **options):
    """Import a directory of only the files in `seeds`, and return each photo's patients."""
    shutil.rmtree(input_directory, ignore_errors=True)
    for name, seed in seeds.items():
        save_image(input_directory / name, generate_sample(seed)[0])
    import_folder(home, project, input_directory, ImportOptions(patient_level=1, **options))
    return [[image.patient, *image.other_patients] for image in get_images(home, project).values()]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("A/1 A/2 B/3", "A/1 B/2 B/3", "A B B"),
        ("A/1 B/2", "B/1 B/2", "B B"),
        ("A/1 A/2", "B/1 B/2", "B B"),
        ("Y/A/1 Y/B/2", "A/1 B/2", "A B"),
        ("A/1 B/1 B/2", "A/1 B/2", "A B"),
        ("A/1 B/1 B/2", "B/1 B/2", "B B"),
        ("A/1", "A/1 B/1", "AB"),
        ("B/1", "A/1 B/1", "BA"),
    ],
    ids=["moved", "last", "renamed", "level", "deleted", "first deleted", "both", "both, reversed"],
)
def test_moved_file_corrects_patient_and_copy_links_patients(
    home, project, input_directory, before, after, expected
):
    for names in (before, after, after):
        seeds = {f"{name}.png": int(name[-1]) for name in names.split()}
        patients = import_exact_files(home, project, input_directory, seeds)
    assert patients == [list(ids) for ids in expected.split()]


@pytest.mark.parametrize("copy", ["T/1.png", "T/other.png"])
@pytest.mark.parametrize("test_first", [False, True])
def test_copy_in_other_directory_stays_linked_after_repeated_imports(
    home, project, tmp_path, copy, test_first
):
    imports = [
        (tmp_path / "pool", {"A/1.png": 1, "A/2.png": 2, "T/4.png": 4}, False),
        (tmp_path / "held", {copy: 1, "U/3.png": 3}, True),
    ][:: -1 if test_first else 1]
    for number, (input_directory, seeds, test) in enumerate(imports * 3):
        import_exact_files(home, project, input_directory, seeds, test=test)
        splits = {
            get_images(home, project)[name].split for name in ("A/2.png", "T/4.png") if number
        }
        assert splits <= {Split.WITHHELD}


def test_corrected_photo_loses_former_details(home, project, input_directory, write_table):
    save_image(input_directory / "B/1.png", generate_sample(1)[0])
    options = ImportOptions(patients=write_table("file,patient,name\n1.png,A,Anna\n"))
    import_folder(home, project, input_directory, options)
    assert import_exact_files(home, project, input_directory, {"B/1.png": 1}) == [["B"]]
    assert get_images(home, project)["B/1.png"].details == {}


def test_moved_file_is_detected_in_renamed_directory(home, project, tmp_path):
    import_exact_files(home, project, tmp_path / "one", {"A/1.png": 1, "A/2.png": 2, "B/3.png": 3})
    patients = import_exact_files(
        home, project, tmp_path / "two", {"A/1.png": 1, "B/2.png": 2, "B/3.png": 3}
    )
    assert patients == [["A"], ["B"], ["B"]]


@pytest.mark.parametrize("copy", ["B/1.png", "B/other.png"])
def test_test_set_copy_under_other_patient_withholds_first_patient(
    home, project, input_directory, copy
):
    for _ in range(2):
        import_exact_files(home, project, input_directory, {"A/1.png": 1, "A/2.png": 2})
        patients = import_exact_files(
            home, project, input_directory, {copy: 1, "B/3.png": 3}, test=True
        )
        assert sorted(patients[0]) == ["A", "B"]
        assert get_images(home, project)["A/2.png"].split == Split.WITHHELD
