import io
import json
from dataclasses import replace

import pytest
import yaml
from sqlalchemy import delete

import annotator
from annotator.datasets.exporting import ExportOptions, export_folder, export_zip
from annotator.datasets.exporting.releases import VersionConflictError
from annotator.datasets.removal import erase_images, exclude_image
from annotator.formats.citation import parse_authors, parse_licence
from annotator.formats.registry import get_writers
from annotator.projects import pseudonyms
from annotator.storage.models import Release
from annotator.utils.errors import InvalidValueError
from tests.annotator.cli.in_process import invoke_command
from tests.erasures import find_traces
from tests.support import add_photos, generate_sample, get_images, save_image

ORCID = "0000-0002-1825-0097"  # of ORCID's fictitious researcher
FIRST_VERSION = ExportOptions(publish=True, version="1.0", licence="CC-BY-4.0", authors=["Jo Ito"])


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def test_publish_command_writes_citation_card_and_checksums(home, project, tmp_path):
    add_photos(home, project, [0], masks=True)
    result = invoke_command(
        *("export", tmp_path / "out", "--home", home.directory, "--publish", "--version", "1.10"),
        *("--license", "cc by 4.0", "--ethics", "Approved by <IRB> #12.", "--title", "Burns: 1e3"),
        *("--author", f"Carberry, Josiah (Brown) {ORCID}", "--author", "{Burn Unit, St Mary's}"),
    )
    assert result.exit_status == 0, result.stderr
    citation = yaml.safe_load((tmp_path / "out/CITATION.cff").read_text("utf-8"))
    assert (citation["version"], citation["license"]) == ("1.10", "CC-BY-4.0")
    assert (citation["title"], citation["type"]) == ("Burns: 1e3", "dataset")
    assert citation["authors"] == [
        {
            "family-names": "Carberry",
            "given-names": "Josiah",
            "affiliation": "Brown",
            "orcid": f"https://orcid.org/{ORCID}",
        },
        {"name": "Burn Unit, St Mary's"},
    ]
    assert r"Approved by \<IRB\> \#12." in (tmp_path / "out/DATA_CARD.md").read_text("utf-8")
    checksums = (tmp_path / "out/SHA256SUMS").read_text()
    assert "CITATION.cff" in checksums and "CHANGES.md" in checksums
    report = annotator.import_folder(home, project, tmp_path / "out")
    assert (report.photos, report.problems, report.notes) == (0, [], [])


def test_unnumbered_publication_has_required_citation_fields(home, project, tmp_path):
    add_photos(home, project, [0], masks=True)
    export_folder(home, project, tmp_path / "out", ExportOptions(publish=True))
    citation = yaml.safe_load((tmp_path / "out/CITATION.cff").read_text())
    assert all(citation[key] for key in ("cff-version", "message", "title", "authors"))
    add_photos(home, project, [1])
    assert export_folder(home, project, tmp_path / "out", FIRST_VERSION).photos == 2


def test_author_and_licence_spellings_are_parsed():
    authors = parse_authors(["Anna M. van der Berg; Li, Wei", "Wei Li", "Sukarno"])
    assert [(author.family_names, author.given_names) for author in authors] == [
        ("van der Berg", "Anna M."),
        ("Li", "Wei"),
        ("Sukarno", None),
    ]
    licences = ["CC0", "CC BY-NC 4.0", "https://example.org/terms"]
    assert [*map(parse_licence, licences)] == ["CC0-1.0", "CC-BY-NC-4.0", licences[2]]


def test_invalid_release_option_is_refused_before_writing(home, project, tmp_path):
    add_photos(home, project, [0], masks=True)
    for name, value in [
        ("version", "latest"),
        ("version", ""),
        ("licence", "CC-BY"),
        ("doi", "zenodo.1"),
        ("authors", f"Jo Ito {ORCID[:-1]}8"),
        ("authors", "Jo Ito, Wei Li, Ann Lee"),
        ("title", "\x1b[2J"),
    ]:
        with pytest.raises(InvalidValueError):
            export_folder(home, project, tmp_path / "out", replace(FIRST_VERSION, **{name: value}))
    with pytest.raises(InvalidValueError):
        ExportOptions(version="1")
    assert not (tmp_path / "out").exists()


def test_version_can_be_written_again_in_every_format(home, project, tmp_path):
    add_photos(home, project, [0, 1], masks=True)
    for name in get_writers():
        export_folder(home, project, tmp_path / name, replace(FIRST_VERSION, format=name))
        expected = read_files(tmp_path / name)
        (tmp_path / name / "CITATION.cff").unlink()
        export_folder(home, project, tmp_path / name, ExportOptions(name, True, version="v1"))
        assert read_files(tmp_path / name) == expected


@pytest.mark.both_databases
def test_version_is_neither_overwritten_nor_reused(home, project, tmp_path):
    add_photos(home, project, [0], masks=True)
    export_folder(home, project, tmp_path / "v1", FIRST_VERSION)
    expected = read_files(tmp_path / "v1")
    for directory_name, options in [
        ("v1", ExportOptions()),
        ("v1", replace(FIRST_VERSION, version="2")),
        ("v1", replace(FIRST_VERSION, format="coco")),
        ("other", replace(FIRST_VERSION, licence="MIT")),
    ]:
        with pytest.raises(VersionConflictError):
            export_folder(home, project, tmp_path / directory_name, options)
    add_photos(home, project, [1])
    with pytest.raises(VersionConflictError):
        export_folder(home, project, tmp_path / "other", replace(FIRST_VERSION, version="1.0.0"))
    with pytest.raises(VersionConflictError):
        export_zip(home, project, io.BytesIO(), options=FIRST_VERSION)
    assert read_files(tmp_path / "v1") == expected and not (tmp_path / "other").exists()


def test_version_survives_home_that_has_no_record_of_it(home, project, tmp_path):
    add_photos(home, project, [0], masks=True)
    export_folder(home, project, tmp_path / "v1", FIRST_VERSION)
    expected = read_files(tmp_path / "v1")
    with home.write() as session:  # as after restoring an earlier backup
        session.execute(delete(Release))
    add_photos(home, project, [1])
    with pytest.raises(VersionConflictError):
        export_folder(home, project, tmp_path / "v1", FIRST_VERSION)
    assert read_files(tmp_path / "v1") == expected


def test_changes_name_what_differs_from_last_version(home, project, tmp_path, input_directory):
    add_photos(home, project, [0, 1, 2], masks=True)
    add_photos(home, project, [3])
    add_photos(home, project, [4], masks=True, patient="Ann Ito")
    assert export_folder(home, project, tmp_path / "v1", FIRST_VERSION).changes is None
    erased_name = pseudonyms.hash_image(project, get_images(home, project)["p4.png"].sha256)
    save_image(input_directory / "p0.png", generate_sample(0)[0])
    save_image(input_directory / "p0_mask.png", generate_sample(0)[1][::-1])
    annotator.import_folder(home, project, input_directory)
    add_photos(home, project, [3, 5], masks=True)
    exclude_image(home, project, get_images(home, project)["p1.png"].id, "no consent")
    annotator.add_redaction(home, project, "p2.png", (0, 0, 9, 9))
    erase_images(home, project, "Ann Ito")
    second_version = replace(FIRST_VERSION, version="1.1", licence="CC0-1.0")

    changes = export_folder(home, project, tmp_path / "v2", second_version).changes

    names = {
        image.stem: [pseudonyms.hash_image(project, image.sha256)]
        for image in get_images(home, project).values()
    }
    assert (changes.since, changes.erased_count, changes.other_changes) == ("1.0", 1, ["licence"])
    assert (changes.added, changes.removed) == (names["p5"], names["p1"])
    assert (changes.labels_added, changes.labels_changed) == (names["p3"], names["p0"])
    assert (changes.redactions_changed, changes.splits_changed) == (names["p2"], [])
    assert names["p0"][0] in (tmp_path / "v2/CHANGES.md").read_text()
    assert not find_traces(home, [erased_name, "Ann Ito"])
    manifest = json.loads((tmp_path / "v2/manifest.json").read_text())
    assert manifest["release"]["version"] == "1.1"
    draft = export_folder(home, project, tmp_path / "draft", replace(second_version, version=None))
    assert draft.changes.format_summary() == "Since version 1.1: no changes."
