import pytest

from annotator.datasets.exporting import ExportOptions, export_folder
from annotator.datasets.importing import ImportOptions, import_folder
from annotator.projects.repository import create_project
from annotator.review.manual_annotation import enqueue_test_images
from annotator.review.project_status import project_status
from annotator.rounds.snapshot import take_snapshot
from annotator.utils.errors import InvalidValueError
from tests.support import add_photos, get_images


def test_cohort_and_its_patients_reach_neither_training_nor_test_set(home, project):
    add_photos(home, project, [0], masks=True, patient="a")
    add_photos(home, project, [1], masks=True, patient="b")
    add_photos(home, project, [2], masks=True, patient="c", test=True)
    add_photos(home, project, [3], masks=True, patient="b", cohort="Leeds")
    add_photos(home, project, [4], patient="d", cohort=" leeds")
    add_photos(home, project, [3], masks=True, patient="b", test=False)

    snapshot = take_snapshot(home, project)
    status = project_status(home, project)

    assert [image.name for image in (*snapshot.training, *snapshot.pool)] == ["p0.png"]
    assert [image.name for image in snapshot.test] == ["p2.png"]
    assert (status.test, status.cohorts, status.withheld) == (1, {"Leeds": 2}, 1)


def test_test_photo_does_not_move_to_cohort(home, project):
    add_photos(home, project, [0], masks=True, test=True)
    add_photos(home, project, [0], masks=True, cohort="Leeds")
    assert get_images(home, project)["p0.png"].cohort is None


def test_project_with_cohort_can_still_get_test_set(home, project):
    add_photos(home, project, [0], masks=True, cohort="Leeds")
    add_photos(home, project, range(1, 5))
    assert enqueue_test_images(home, project, 2) == project_status(home, project).test == 2


def test_export_restores_cohort(home, project, tmp_path):
    add_photos(home, project, [0], masks=True)
    add_photos(home, project, [1], masks=True, cohort="Leeds")
    export_folder(home, project, tmp_path / "export")
    other_project = create_project(home, "other")
    import_folder(home, other_project, tmp_path / "export")
    status = project_status(home, other_project)
    assert (status.labelled, status.test, status.cohorts) == (1, 0, {"Leeds": 1})


def test_published_export_omits_cohort(home, project, tmp_path):
    add_photos(home, project, [0], masks=True, patient="a", test=True)
    add_photos(home, project, [1, 2], masks=True, patient="b", cohort="Leeds")
    report = export_folder(home, project, tmp_path / "export", ExportOptions(publish=True))
    card = (tmp_path / "export/DATA_CARD.md").read_text("utf-8")
    assert "| test | 1 | 1 | 1 |" in card
    assert len(list((tmp_path / "export/test_images").iterdir())) == 1
    assert ["Leeds" in note for note in report.notes] == [True]


@pytest.mark.parametrize(
    "fields", [{"cohort": " "}, {"cohort": "a\x1b"}, {"cohort": "a", "test": False}]
)
def test_import_options_refuse_invalid_cohort(fields):
    with pytest.raises(InvalidValueError) as raised:
        ImportOptions(**fields)
    assert raised.value.parameter == "cohort"
