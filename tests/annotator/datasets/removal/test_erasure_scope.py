"""An erasure affects only the projects that the requesting user owns."""

import json
import uuid

import pytest
from sqlalchemy import select

from annotator import import_cubes
from annotator.analysis.audit_trail import build_audit_table
from annotator.datasets.exporting import export_folder
from annotator.datasets.importing import ImportOptions, import_folder, uploads
from annotator.datasets.removal import erase_images, preview_erasure
from annotator.projects import accounts, tombstones
from annotator.projects.erasure_notices import list_notices
from annotator.projects.membership import set_suspended
from annotator.projects.pseudonyms import hash_image
from annotator.projects.repository import create_project
from annotator.spectral.synthetic import write_samples
from annotator.storage.garbage_collection import protect_from_gc
from annotator.storage.home import Home
from annotator.storage.models import Base, Image
from annotator.utils.errors import InvalidValueError
from tests.erasures import find_traces
from tests.released.release import unpack_home
from tests.support import generate_sample, get_images, get_labels, run_command, save_image

OTHER_PROJECT_TERMS = ["secret-trial", "Quentin", "quentin"]


@pytest.fixture
def other_project(home, project, tmp_path):
    """A second project with the same photo as `project`, and a near copy, under other names."""
    other_project = create_project(home, "secret-trial")
    pixels, mask = generate_sample(7, (1700, 1275))
    for current_project, patient in [(project, "Zebulon"), (other_project, "Quentin")]:
        directory = tmp_path / patient
        save_image(directory / f"{patient.lower()}.jpg", pixels)
        save_image(directory / f"{patient.lower()}_mask.png", mask)
        if current_project is other_project:
            save_image(directory / "quentin-small.jpg", pixels[::2, ::2])
        import_folder(home, current_project, directory, ImportOptions(patient=patient))
    export_folder(home, other_project, tmp_path / "for Zebulon")
    accounts.add_user(home, "ann", [project], is_owner=True)
    return other_project


def dump_project(home, project):
    """The rows of every table that belong to `project` or to its photos."""
    image_ids = select(Image.id).where(Image.project_id == project.id)
    with home.read() as session:
        return {
            name: session.execute(
                select(table)
                .order_by(*table.primary_key)
                .where(
                    table.c.project_id == project.id
                    if "project_id" in table.c
                    else table.c.image_id.in_(image_ids)
                )
            ).all()
            for name, table in Base.metadata.tables.items()
            if {"project_id", "image_id"} & set(table.c.keys())
        }


@pytest.mark.both_databases
def test_erase_by_project_owner_changes_and_reveals_nothing_of_another(
    home, project, other_project, tmp_path
):
    content = (tmp_path / "Quentin/quentin.jpg").read_bytes()
    uploads.store_upload_file(home, other_project, uuid.uuid4(), "photos", "waiting.jpg", content)
    rows = dump_project(home, other_project)
    previews = set(home.cache.glob("previews/*/*"))

    preview = preview_erasure(home, project, "Zebulon", by="ann")
    erasure = erase_images(home, project, "Zebulon", by="ann")

    assert [photo.name for photo in preview.selection.photos] == ["zebulon.jpg"]
    assert (erasure.photos, erasure.copies, erasure.notes) == (1, [], [])
    assert get_images(home, project) == {}
    assert not any(
        term.encode() in build_audit_table(home, project) for term in OTHER_PROJECT_TERMS
    )
    assert dump_project(home, other_project) == rows
    assert home.files.read(get_images(home, other_project)["quentin.jpg"].sha256) == content
    assert get_labels(home, other_project)["quentin.jpg"].any()
    assert previews
    assert set(home.cache.glob("previews/*/*")) == previews
    assert len(list(home.scratch.rglob("waiting.jpg"))) == 1


def test_tombstones_of_project_owner_cover_that_project_alone(
    home, project, other_project, tmp_path
):
    sha256 = get_images(home, project)["zebulon.jpg"].sha256
    export_folder(home, project, tmp_path / "out")
    erase_images(home, project, "Zebulon", by="ann")
    third_project = create_project(home, "third")

    assert import_folder(home, project, tmp_path / "Quentin/quentin.jpg").photos == 0
    assert import_folder(home, project, tmp_path / "out").photos == 0
    report = import_folder(
        home, third_project, tmp_path / "Zebulon", ImportOptions(patient="Zebulon")
    )
    assert (report.photos, report.notes) == (1, [])
    with home.read() as session:  # as a sync asks
        assert [
            tombstones.load_tombstones(session, current_project).is_erased(
                pseudonym=hash_image(current_project, sha256)
            )
            for current_project in (project, other_project)
        ] == [True, False]


def test_erase_by_project_owner_spares_another_projects_running_import(home, project, tmp_path):
    path = save_image(tmp_path / "in/a.png", generate_sample(1)[0])
    import_folder(home, project, path, ImportOptions(patient="Zebulon"))
    accounts.add_user(home, "ann", [project], is_owner=True)
    with protect_from_gc(home):
        sha256 = home.files.put(path.read_bytes())
        erase_images(home, project, "Zebulon", by="ann")
        assert home.files.read(sha256) == path.read_bytes()


@pytest.mark.both_databases
def test_home_owner_gets_notices_and_finishes_the_erasure(home, project, other_project):
    sha256 = get_images(home, project)["zebulon.jpg"].sha256
    erase_images(home, project, "Zebulon", by="ann")
    assert {
        (notice.image_stem, notice.project_name, notice.source_project_name, notice.actor)
        for notice in list_notices(home)
    } == {
        ("quentin-small", "secret-trial", "wounds", "ann"),
        ("quentin", "secret-trial", "wounds", "ann"),
    }

    options = ["--home", home.directory, "--project", "secret-trial", "--yes", "--json"]
    assert json.loads(run_command("erase", "--photo", "quentin", *options).stdout)["photos"] == 2
    assert list_notices(home) == []
    assert find_traces(home, ["quentin.jpg", sha256]) == set()


@pytest.mark.parametrize(("is_suspended", "expected_count"), [(False, 1), (True, 2)])
def test_erase_reaches_other_owned_project_unless_suspended(
    home, project, other_project, is_suspended, expected_count
):
    accounts.add_user(home, "ann", [other_project], is_owner=True)
    set_suspended(home, other_project, "ann", is_suspended)
    erasure = erase_images(home, project, "Zebulon", by="ann")
    assert len(get_images(home, other_project)) == expected_count
    assert any("quentin-small.jpg" in note for note in erasure.notes) != is_suspended
    assert bool(list_notices(home)) == is_suspended


def test_erase_by_home_owner_reaches_every_project(home, project, other_project, tmp_path):
    erase_images(home, project, "Zebulon")
    assert list(get_images(home, other_project)) == ["quentin-small.jpg"]
    assert list_notices(home) == []
    assert import_folder(home, create_project(home, "third"), tmp_path / "Zebulon").photos == 0


def test_erase_refuses_someone_who_does_not_own_the_project(home, project, other_project):
    accounts.add_user(home, "bob", [other_project])
    for name in ("ann", "bob", "nobody"):
        with pytest.raises(InvalidValueError):
            erase_images(home, other_project, "Quentin", by=name)
    assert len(get_images(home, other_project)) == 2


def test_released_tombstones_cover_every_project(tmp_path):
    home = Home(unpack_home(1, "photos", tmp_path) / "home")
    assert import_folder(home, create_project(home, "new"), tmp_path / "erased").photos == 0


def test_erased_cube_is_refused_in_its_project_alone(home, spectral_project, input_directory):
    write_samples(input_directory, 1, side=24)
    other_project = create_project(home, "other", "pig-skin")
    accounts.add_user(home, "ann", [spectral_project], is_owner=True)
    import_cubes(home, spectral_project, input_directory, ImportOptions(patient="pig-a"))
    erase_images(home, spectral_project, "pig-a", by="ann")
    reports = [
        import_cubes(home, current_project, input_directory, ImportOptions())
        for current_project in (spectral_project, other_project)
    ]
    assert [report.photos for report in reports] == [0, 1]
