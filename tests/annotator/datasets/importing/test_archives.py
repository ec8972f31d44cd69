import io
import shutil
import stat
import unicodedata
import zipfile

import pytest

from annotator import predict_folder, run_round
from annotator.datasets.exporting import export_zip
from annotator.datasets.importing import ImportOptions, import_folder
from annotator.formats import zip_archive
from annotator.formats.errors import MalformedFileError, UnsupportedFeatureError
from annotator.imaging.image_io import encode_image
from annotator.projects.repository import create_project
from annotator.storage.models import Split
from annotator.utils.errors import LimitExceededError
from tests.annotator.cli.in_process import invoke_command
from tests.diagnostics import get_causes
from tests.fake_learner import register_fake_learner
from tests.support import add_photos, generate_sample, get_images, get_labels, write_photos


def encode_photo(seed):
    return encode_image(generate_sample(seed)[0], "PNG")


def encode_mask(seed):
    return encode_image(255 * generate_sample(seed)[1], "PNG")


def encode_archive(members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def write_archive(path, members):
    path.write_bytes(encode_archive(members))
    return path


def list_extracted_files(home):
    return [path for path in (home.scratch / "work").rglob("*") if path.is_file()]


@pytest.mark.parametrize("is_dry_run", [False, True])
def test_archive_is_read_with_table_inside_and_masks_beside(home, project, tmp_path, is_dry_run):
    table = "file,patient\na.png,P001\nb.png,P002\n"
    members = {"study/a.png": encode_photo(1), "study/b.png": encode_photo(2), "study/p.csv": table}
    archive = write_archive(tmp_path / "photos.zip", members)
    masks = write_archive(tmp_path / "masks.zip", {"a.png": encode_mask(1)})
    options = ImportOptions(masks=masks, patients=archive / "study/p.csv", dry_run=is_dry_run)
    report = import_folder(home, project, archive, options)
    assert (report.photos, report.labels, report.patients, report.problems) == (2, 1, 2, [])
    assert list(get_images(home, project)) == ([] if is_dry_run else ["a.png", "b.png"])
    assert not list_extracted_files(home)


def test_names_from_macos_and_windows_are_decoded(home, project, tmp_path):
    macos_name = unicodedata.normalize("NFD", "Zoë").encode()
    members = {
        "MACNM/a.png": encode_photo(1),
        "__MACOSX/MACNM/._a.png": b"\0\5\26\7",
        "MACNM/._a.png": b"\0\5\26\7",
        "MXller\\": b"",
        "MXller\\b.png": encode_photo(2),
    }
    content = encode_archive(members).replace(b"MACNM", macos_name)
    (tmp_path / "a.zip").write_bytes(content.replace(b"MXller", "Müller".encode("cp437")))
    assert not import_folder(home, project, tmp_path / "a.zip").problems
    assert set(get_images(home, project)) == {"Zoë/a.png", "Müller/b.png"}


def test_archives_in_directory_are_directories_in_plan(home, project, input_directory):
    inner = encode_archive({"b.png": encode_photo(2), "b_mask.png": encode_mask(2)})
    write_archive(input_directory / "P001.zip", {"P001/a.png": encode_photo(1)})
    write_archive(input_directory / "P002.zip", {"more.zip": inner})
    write_archive(input_directory / "test.zip", {"P003/c.png": encode_photo(3)})
    shutil.make_archive(
        input_directory / "P004", "zip", write_photos(input_directory / "P004", [4])
    )
    report = import_folder(home, project, input_directory, ImportOptions(patient_level=1))
    assert not report.problems
    assert {file.name: (file.role, file.patient, file.split) for file in report.plan.files} == {
        "P001.zip": ("archive", None, None),
        "P001/a.png": ("photo", "P001", Split.POOL),
        "P002.zip": ("archive", None, None),
        "P002/more.zip": ("archive", None, None),
        "P002/more/b.png": ("photo", "P002", Split.POOL),
        "P002/more/b_mask.png": ("mask", None, None),
        "P004.zip": ("skipped", None, None),
        "P004/p4.png": ("photo", "P004", Split.POOL),
        "test.zip": ("archive", None, None),
        "test/P003/c.png": ("photo", "P003", Split.TEST),
    }


def test_downloaded_export_restores_test_set(home, project, tmp_path):
    add_photos(home, project, [0], masks=True)
    add_photos(home, project, [1], masks=True, test=True)
    with (tmp_path / "wounds.zip").open("wb") as file:
        export_zip(home, project, file)
    other = create_project(home, "other")
    arguments = ["import", tmp_path / "wounds.zip", "--home", home.directory, "--project", "other"]
    assert invoke_command(*arguments).exit_status == 0
    assert set(get_labels(home, other)) == {"p0.png", "p1.png"}
    assert get_images(home, other)["p1.png"].split == Split.TEST


def test_predict_reads_archives_in_directory(home, project, input_directory, tmp_path):
    add_photos(home, project, [0], masks=True)
    write_archive(input_directory / "a.zip", {"a.png": encode_photo(1)})
    (input_directory / "b.zip").write_bytes(b"PK")
    with register_fake_learner() as learner:
        run_round(home, project, learner)
        report = predict_folder(home, project, input_directory, tmp_path / "out")
    assert report.masks == {"a/a.png": "a.png"}
    assert get_causes(report.problems) == {"b.zip": MalformedFileError}


def test_unsafe_or_damaged_member_is_refused_alone(home, project, tmp_path):
    link = zipfile.ZipInfo("link.png")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    outside_names = ["../" * 5 + "x.png", "a\\..\\..\\x.png", f"{tmp_path}/x.png", "C:/x.png"]
    members = dict.fromkeys(outside_names, encode_photo(2))
    members |= {link: "good.png", "good.png": encode_photo(1), "damaged.png": b"intact"}
    content = encode_archive(members, zipfile.ZIP_STORED).replace(b"intact", b"broken")
    (tmp_path / "a.zip").write_bytes(content)
    report = import_folder(home, project, tmp_path / "a.zip")
    assert list(get_images(home, project)) == ["good.png"] and not list(tmp_path.rglob("x.png"))
    assert len(report.problems) == 6 and len(report.plan.files) == 7


def test_unreadable_archive_is_problem_in_directory_and_error_alone(
    home, project, input_directory, monkeypatch
):
    monkeypatch.setattr(zip_archive, "MAX_MEMBER_COUNT", 5)
    monkeypatch.setattr(zip_archive, "MIN_LIMITED_BYTES", 1 << 20)
    encrypted = bytearray(encode_archive({"a.png": b"x"}))
    encrypted[encrypted.index(b"PK\1\2") + 8] |= 1
    archives = {
        "ratio.zip": (encode_archive({"a.png": bytes(2 << 20)}), LimitExceededError),
        "count.zip": (encode_archive(dict.fromkeys("abcdef", b"")), LimitExceededError),
        "truncated.zip": (encode_archive({"a.png": encode_photo(2)})[:-30], MalformedFileError),
        "bzip2.zip": (encode_archive({"a": b""}, zipfile.ZIP_BZIP2), UnsupportedFeatureError),
        "password.zip": (encrypted, UnsupportedFeatureError),
    }
    for name, (content, error_class) in archives.items():
        (input_directory / name).write_bytes(content)
        with pytest.raises(error_class):
            import_folder(home, project, input_directory / name)
    nested = encode_archive({"d.png": encode_photo(3)})
    for name in ("d.zip", "c.zip", "b.zip"):
        nested = encode_archive({name: nested})
    (input_directory / "a.zip").write_bytes(nested)
    report = import_folder(home, project, write_photos(input_directory, [1]))
    expected = {name: error_class for name, (_, error_class) in archives.items()}
    assert get_causes(report.problems) == expected | {"a/b/c/d.zip": LimitExceededError}
    assert (report.photos, len(report.problems)) == (1, 6) and not list_extracted_files(home)
