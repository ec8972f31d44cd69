"""A model worker in an installation without the `train` extra."""

import pytest

from annotator.bundles.importer import import_model
from annotator.jobs.queue import submit_job
from annotator.jobs.records import Job, JobStatus, list_jobs
from annotator.rounds import dependencies
from annotator.rounds.prediction_worker import run_next_prediction
from annotator.rounds.scheduler import set_automatic_rounds
from annotator.rounds.worker import ModelWorker
from tests.bundles import write_bundle
from tests.support import add_photos, get_images, list_queue, make_square_masker, publish_masks


@pytest.fixture(autouse=True)
def missing_train_extra(monkeypatch):
    monkeypatch.setattr(dependencies, "find_spec", lambda _: None)


def submit_prediction(home, project, name):
    parameters = {"image_id": get_images(home, project)[name].id}
    submit_job(home, project, Job(kind="predict", project_key=project.key, parameters=parameters))


def test_imported_model_proposes_and_round_stays_queued(home, project, tmp_path):
    add_photos(home, project, range(20), masks=True)  # enough for an automatic round
    add_photos(home, project, [20, 21])
    set_automatic_rounds(home, project, True)
    import_model(home, project, write_bundle(tmp_path / "bundle"), "fibrin=wound,callus=wound")
    worker = ModelWorker(home)

    submit_prediction(home, project, "p20.png")
    assert run_next_prediction(home) and len(list_queue(home, project)) == 1
    assert worker.run_next_task() and len(list_queue(home, project)) == 2
    assert not worker.run_next_task()
    submit_job(home, project, Job(kind="round", project_key=project.key, parameters={}))
    assert not worker.run_next_task()
    assert list_jobs(home, project)[-1].status == JobStatus.QUEUED


def test_jobs_of_trained_model_stay_queued(home, project):
    add_photos(home, project, [0], masks=True)
    publish_masks(home, project, make_square_masker(20))
    add_photos(home, project, [1])

    submit_prediction(home, project, "p1.png")

    assert not run_next_prediction(home) and not ModelWorker(home).run_next_task()
    assert [job.status for job in list_jobs(home, project)] == [JobStatus.QUEUED]
