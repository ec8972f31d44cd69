"""Checkpoints, several processes, and a worker for a server without torch."""

import os
import subprocess
import sys
import time

import pytest
from sqlalchemy import select

from annotator.datasets.removal import erase_images
from annotator.jobs.queue import get_model_job
from annotator.jobs.records import JobStatus
from annotator.projects.repository import create_project
from annotator.rounds.pipeline import run_round
from annotator.rounds.records import list_rounds
from annotator.storage.home import Home
from annotator.storage.models import Proposal, Round
from learner.training import checkpoints
from tests.reviewer import HttpStatusError, ReviewClient
from tests.support import (
    COMMAND,
    SMALL_SETTINGS,
    add_photos,
    get_images,
    run_command,
    run_server,
    to_cli_options,
)

SHORT_TRAINING_SETTINGS = SMALL_SETTINGS | {"steps": 30}
VIT_SETTINGS = {"patches": 16, "crop": 4, "batch": 2, "steps": 13, "trained_blocks": 1, "looks": 0}
UNET_SETTINGS = {"size": 64, "batch": 2, "steps": 24}


def interrupt_at(last_step):
    def progress(stage, done, _total):
        if (stage, done) == ("Training", last_step):
            raise KeyboardInterrupt

    return progress


def list_model_hashes(home):
    with home.read() as session:
        return session.scalars(select(Round.model_sha256).order_by(Round.id)).all()


@pytest.mark.parametrize(
    ("learner", "settings"),
    [
        ("quick", SHORT_TRAINING_SETTINGS),
        ("mean-teacher", SHORT_TRAINING_SETTINGS),
        ("unet", UNET_SETTINGS),
        ("finetune", VIT_SETTINGS),
    ],
)
def test_resumed_training_matches_uninterrupted_training(home, monkeypatch, learner, settings):
    uninterrupted_project = create_project(home, "whole")
    resumed_project = create_project(home, "stopped")
    steps = []
    for project in (uninterrupted_project, resumed_project):
        add_photos(home, project, range(5), masks=True)
        add_photos(home, project, [5, 6])
    run_round(home, uninterrupted_project, learner, settings)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        is_due_values = iter([False] * 10 + [True])
        patch.setattr(checkpoints.Checkpoint, "is_due", lambda _: next(is_due_values, False))
        run_round(home, resumed_project, learner, settings, progress=interrupt_at(12))
    add_photos(home, resumed_project, [5], masks=True)  # a label added after the checkpoint
    summary = run_round(
        home,
        resumed_project,
        learner,
        settings,
        progress=lambda stage, step, _total: stage == "Training" and steps.append(step),
    )
    assert steps[0] == 12 and len(set(list_model_hashes(home))) == 1
    assert "1 label given since" in " ".join(summary.notes) and summary.labels == 5
    assert not list((home.cache / "checkpoints").iterdir())


def test_erasure_deletes_checkpoints(home, project, monkeypatch):
    add_photos(home, project, range(3), masks=True)
    monkeypatch.setattr(checkpoints, "SAVE_INTERVAL_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        run_round(home, project, settings=SHORT_TRAINING_SETTINGS, progress=interrupt_at(2))
    assert len(list((home.cache / "checkpoints").iterdir())) == 2
    erase_images(home, project, image_id=get_images(home, project)["p0.png"].id)
    assert not list((home.cache / "checkpoints").iterdir())


@pytest.mark.both_databases
def test_round_lock_is_exclusive_until_holder_dies(home, project):
    add_photos(home, project, range(2), masks=True)
    arguments = ["round", "next", f"--home={home.directory}"]
    long_round_command = [*COMMAND, *arguments, *to_cli_options(SMALL_SETTINGS | {"steps": 10**6})]
    with subprocess.Popen(long_round_command, stderr=subprocess.DEVNULL) as lock_holder:
        try:
            while not home.locks.is_held(f"round-{project.key}"):
                assert lock_holder.poll() is None
                time.sleep(0.05)
            assert "running already" in run_command(*arguments, ok=False).stderr
        finally:
            lock_holder.kill()
    assert run_round(home, project, settings=SMALL_SETTINGS | {"steps": 1}).number == 1


def test_distributed_round_matches_single_process_accuracy(home):
    single_project = create_project(home, "alone")
    distributed_project = create_project(home, "together")
    for project in (single_project, distributed_project):
        add_photos(home, project, range(12), masks=True)
        add_photos(home, project, range(12, 19))
        add_photos(home, project, range(20, 30), masks=True, test=True)
    settings = SMALL_SETTINGS | {"steps": 150}
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    arguments = [
        "round",
        "next",
        f"--home={home.directory}",
        "--project=together",
        *to_cli_options(settings),
    ]
    subprocess.run([*torchrun, "--nproc-per-node=2", "-m", "annotator", *arguments], check=True)
    [distributed_summary] = list_rounds(home, distributed_project)
    single_summary = run_round(home, single_project, settings=settings)
    with home.read() as session:
        proposed_image_ids = session.scalars(
            select(Proposal.image_id).filter_by(project_id=distributed_project.id)
        ).all()
    assert len(proposed_image_ids) == len(set(proposed_image_ids)) == 7
    assert distributed_summary.device.endswith("2 processes")
    assert single_summary.test.dice > 0.85
    assert distributed_summary.test.dice == pytest.approx(single_summary.test.dice, abs=0.03)


@pytest.mark.parametrize("process_count", [1, 2])
def test_worker_runs_round_requested_from_server_without_torch(
    postgres, tmp_path, monkeypatch, process_count
):
    home = Home.create(tmp_path / "shared", database=postgres.create_database())
    project = create_project(home, "wounds")
    add_photos(home, project, [0], masks=True)
    add_photos(home, project, [1, 2])
    (tmp_path / "server").mkdir()
    (tmp_path / "server" / "sitecustomize.py").write_text("import sys; sys.modules['torch'] = None")
    worker_environment = dict(os.environ)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "server"))
    request = {"kind": "round", "parameters": {"settings": SHORT_TRAINING_SETTINGS}}
    with run_server("serve", "--port=0", "--home", home.directory) as sign_in_url:
        owner = ReviewClient(sign_in_url)
        job = owner.call_api("jobs", request)
        assert "annotator worker" in job["message"]
        owner.send_request("DELETE", f"/projects/1/api/jobs/{job['id']}")
        assert get_model_job(home, project).status == JobStatus.CANCELLED
        owner.call_api("jobs", request)
        with pytest.raises(HttpStatusError) as raised:
            owner.call_api("jobs", request)
        assert raised.value.status == 409
        arguments = [*COMMAND, "worker", f"--home={home.directory}", f"--processes={process_count}"]
        with subprocess.Popen(
            arguments, env=worker_environment, stdout=subprocess.PIPE, text=True
        ) as worker:
            message = next(line for line in worker.stdout if line.startswith("wounds"))
            worker.kill()
        assert JobStatus.SUCCEEDED in message
        [summary] = list_rounds(home, project)
        assert (summary.proposed, summary.complete) == (2, True)
        assert summary.device.endswith("2 processes") == (process_count == 2)
        assert ReviewClient(sign_in_url).submit_verdict()
