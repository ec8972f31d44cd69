"""Jobs that are killed at a random moment, or whose disk fills, and what must hold afterwards."""

import json
import os
import random
import shutil
import subprocess
import sys
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from http.client import HTTPException

import numpy as np
from sqlalchemy import select, update

from annotator.cli import main
from annotator.formats.manifest import read_manifest
from annotator.projects.maintenance import check_home, restore
from annotator.projects.repository import create_project, find_project
from annotator.review.project_status import project_status
from annotator.rounds import queue_feeder
from annotator.rounds.pipeline import run_round
from annotator.rounds.records import list_rounds
from annotator.storage.blob_store import hash_file
from annotator.storage.home import Home
from annotator.storage.models import Project, Proposal, Round, Verdict
from learner.core.registry import get_draft_settings
from tests.label_studio import TOKEN
from tests.processes import PROCESS_CONTEXT, start_fork_server
from tests.reviewer import HttpStatusError, ReviewClient
from tests.support import (
    SMALL_SETTINGS,
    add_photos,
    get_labels,
    judge_proposal,
    list_queue,
    make_square_masker,
    publish_masks,
    to_cli_options,
    write_photos,
)

# With more steps, most kills would fall between two writes, in the training loop.
_DRAFT_SETTINGS = get_draft_settings(4) | {"steps": 10, "close_ups": 4}


def _run_child(arguments, log_path, token):
    queue_feeder.get_draft_settings = lambda *_: _DRAFT_SETTINGS
    with open(log_path, "w") as file:  # noqa: PTH123
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.argv, os.environ["LABEL_STUDIO_API_KEY"] = ["annotator", *arguments], token
    main()


class CrashScenario:
    """On a copy of a home with 4 labels, 26 open proposals and 2 verdicts."""

    def __init__(self, work_directory, label_studio=None):
        self.work_directory = work_directory
        self.label_studio = label_studio
        self.log_path = work_directory / "log"
        home = Home.create(work_directory / "template" / "home")
        project = create_project(home, "wounds")
        add_photos(home, project, range(2), masks=True)
        add_photos(home, project, range(2, 30))
        self.verdict_keys = self.add_proposals(home, project)
        self.labels = get_labels(home, project)
        home.engine.dispose()

    def add_proposals(self, home, project):
        """Return the keys of the verdicts that it adds."""
        publish_masks(home, project, make_square_masker(20))
        return {judge_proposal(home, project, p, "accept") for p in list_queue(home, project)[:2]}

    def reset(self, directory):
        self.directory, self.confirmed_keys = directory, set(self.verdict_keys)
        for path in directory.glob("*"):
            shutil.rmtree(path)
        shutil.copytree(self.work_directory / "template" / "home", directory / "home")

    @contextmanager
    def open_project(self, name="home"):
        home = Home(self.directory / name)
        try:
            yield home, find_project(home)
        finally:
            home.engine.dispose()

    def start(self):
        arguments = [*map(str, self.get_arguments()), f"--home={self.directory / 'home'}"]
        self.log_path.write_text("")
        (
            child := PROCESS_CONTEXT.Process(
                target=_run_child, args=(arguments, self.log_path, TOKEN)
            )
        ).start()
        return child

    def run(self, seconds=None):
        """Return the exit code, which is negative if it was killed after `seconds`."""
        child = self.start()
        child.join(seconds)
        child.kill()
        child.join()
        return child.exitcode

    def assert_intact(self):
        with self.open_project() as (home, project):
            assert check_home(home).damage == []
            current_labels = get_labels(home, project)
            assert all(
                np.array_equal(current_labels[name], mask) for name, mask in self.labels.items()
            )
            with home.read() as session:
                assert self.confirmed_keys <= set(session.scalars(select(Verdict.key)))

    def finish(self):
        self.assert_intact()
        self.assert_consistent()
        assert self.run() == 0, self.log_path.read_text()
        self.assert_intact()
        self.assert_finished()

    def get_status(self):
        with self.open_project() as (home, project):
            return project_status(home, project)


class ImportScenario(CrashScenario):
    def get_arguments(self):
        if not (self.work_directory / "new").exists():
            write_photos(self.work_directory / "new", range(30, 60), masks=True)
        return ["import", self.work_directory / "new"]

    def assert_consistent(self):
        assert (self.get_status().images, self.get_status().labelled) in [(30, 4), (60, 34)]

    def assert_finished(self):
        assert (self.get_status().images, self.get_status().labelled) == (60, 34)


class NextRoundScenario(CrashScenario):
    """A later round, whose proposals replace the open ones."""

    def get_arguments(self):
        settings = SMALL_SETTINGS | {"steps": 15, "close_ups": 0, "patches": 48}
        return ["round", "next", *to_cli_options(settings)]

    def assert_consistent(self):
        with self.open_project() as (home, project):
            rounds = list_rounds(home, project)
            assert rounds[-1].in_use and len(list_queue(home, project)) == 26
        self.expected_number = sum(summary.complete for summary in rounds) + 1

    def assert_finished(self):
        with self.open_project() as (home, project):
            numbers = [proposal.round.number for proposal in list_queue(home, project)]
            assert numbers == [self.expected_number] * 26
            assert list_rounds(home, project)[-1].complete


class FirstRoundScenario(NextRoundScenario):
    """It trains a draft model, which proposes while the round trains."""

    def add_proposals(self, home, project):
        add_photos(home, project, [2, 3], masks=True)
        return set()

    def get_arguments(self):
        steps = 2 * _DRAFT_SETTINGS["steps"] + 1
        settings = SMALL_SETTINGS | {"steps": steps, "batch": 2, "close_ups": 0, "patches": 48}
        return ["round", "next", *to_cli_options(settings)]

    def assert_consistent(self):
        with self.open_project() as (home, project):
            image_ids = [proposal.image_id for proposal in list_queue(home, project)]
            assert len(image_ids) == len(set(image_ids))
            self.expected_number = sum(r.complete for r in list_rounds(home, project)) + 1

    def assert_finished(self):
        super().assert_finished()
        with self.open_project() as (home, _), home.read() as session:
            assert session.query(Round).filter_by(number=None).count() == 1


class ProposeScenario(CrashScenario):
    def add_proposals(self, home, project):
        add_photos(home, project, [2, 3], masks=True)
        run_round(home, project, settings=SMALL_SETTINGS | {"steps": 25, "patches": 48})
        add_photos(home, project, range(30, 60))
        return set()

    def get_arguments(self):
        return ["propose"]

    def assert_consistent(self):
        assert 26 <= self.get_status().pending <= 56

    def assert_finished(self):
        with self.open_project() as (home, _), home.read() as session:
            assert session.query(Proposal).count() == self.get_status().pending == 56


class ExportScenario(CrashScenario):
    """Over an earlier export, in another format."""

    def reset(self, directory):
        super().reset(directory)
        self.layout = "coco"
        assert self.run() == 0
        self.layout = "deepskin-rounds"

    def get_arguments(self):
        return ["export", self.directory / "out", "--format", self.layout]

    def read_verified_manifest(self):
        output_directory = self.directory / "out"
        manifest = read_manifest(self.directory / "out")
        assert not manifest or all(
            hash_file(output_directory / n) == h for n, h in manifest.files.items()
        )
        return manifest

    def assert_consistent(self):
        self.read_verified_manifest()

    def assert_finished(self):
        files = [path for path in (self.directory / "out").rglob("*") if path.is_file()]
        assert (
            self.read_verified_manifest().layout == "deepskin-rounds"
            and len(files) == len(self.read_verified_manifest().files) + 1
        )


class BackupScenario(CrashScenario):
    def get_arguments(self):
        return ["backup", self.directory / "out"]

    def assert_consistent(self):
        if (self.directory / "out" / "backup.sqlite3").exists():
            self.assert_finished()

    def assert_finished(self):
        assert restore(self.directory / "out", self.directory / "restored").damage == []
        with self.open_project("restored") as (home, project):
            assert (
                check_home(home).damage == [] and project_status(home, project) == self.get_status()
            )
        shutil.rmtree(self.directory / "restored")


class SyncScenario(CrashScenario):
    """Verdicts wait there, and a new round here: it pulls, removes, uploads and pushes."""

    def reset(self, directory):
        super().reset(directory)
        with self.open_project() as (home, _), home.write() as session:
            session.execute(update(Project).values(secret=uuid.uuid4().hex))
        assert self.run() == 0, self.log_path.read_text()
        text = self.log_path.read_text()
        self.remote_project_id = int(
            json.loads(text[text.index("{") :])["address"].rpartition("/")[2]
        )
        for task in self.label_studio.list_tasks(self.remote_project_id)[:3]:
            self.label_studio.submit_annotation(task, "accept")
        with self.open_project() as (home, project):
            add_photos(home, project, range(30, 34))
            publish_masks(home, project, make_square_masker(30))

    def get_arguments(self):
        return ["sync", "label-studio", "--url", self.label_studio.url, "--json"]

    def assert_consistent(self):
        assert self.get_status().labelled in (4, 7)
        self.label_studio.wait_for_abandoned_requests()

    def assert_finished(self):
        tasks = self.label_studio.list_tasks(self.remote_project_id)
        uploads = self.label_studio.call_api(
            "GET", f"projects/{self.remote_project_id}/file-uploads", all="true"
        )
        assert len({task["data"]["image"] for task in tasks}) == len(tasks) == len(uploads) == 30
        assert {len(task["predictions"]) for task in tasks} == {1}
        with self.open_project() as (home, _), home.read() as session:
            assert session.query(Verdict).count() == 5 and self.get_status().labelled == 7


class ServeScenario(CrashScenario):
    """A reviewer judges every proposal. The moment of the kill counts from the first verdict."""

    def get_arguments(self):
        return ["serve", "--port=0", "--worker"]

    def run(self, seconds=None):
        child = self.start()
        exit_code = 1
        while "token=" not in (text := self.log_path.read_text()) and child.is_alive():
            time.sleep(0.01)
        kill_timer = threading.Timer(seconds or 600, child.kill)
        reviewer = None
        with suppress(OSError, HTTPException, HttpStatusError, StopIteration):
            reviewer = ReviewClient(next(word for word in text.split() if "token=" in word))
            start_time = time.monotonic()
            kill_timer.start()
            while reviewer.submit_verdict():
                pass
            exit_code, self.seconds = 0, time.monotonic() - start_time
        exit_code = exit_code if exit_code == 0 or seconds is None else -9
        kill_timer.cancel()
        child.kill()
        child.join()
        self.confirmed_keys |= set(reviewer.confirmed_keys if reviewer else ())
        return exit_code

    def assert_consistent(self):
        status = self.get_status()
        assert status.labelled + status.pending == 30

    def assert_finished(self):
        with self.open_project() as (home, _), home.read() as session:
            assert session.query(Verdict).count() == 28 and self.get_status().labelled == 30


SCENARIOS = [
    ServeScenario,
    ImportScenario,
    NextRoundScenario,
    FirstRoundScenario,
    ProposeScenario,
    ExportScenario,
    BackupScenario,
    SyncScenario,
]


def kill_at_random(scenario, kill_count, seed=0):
    """Run `scenario` until it has been killed before its end `kill_count` times."""
    (directory := scenario.work_directory / "place").mkdir(exist_ok=True)
    start_fork_server()
    scenario.reset(directory)
    start_time = time.monotonic()
    assert scenario.run() == 0, scenario.log_path.read_text()
    seconds = getattr(scenario, "seconds", time.monotonic() - start_time)
    rng = random.Random(seed)
    while kill_count:
        scenario.reset(directory)
        if scenario.run(kill_delay := rng.uniform(0, seconds)) < 0:
            kill_count -= 1
        else:
            seconds = (seconds + kill_delay) / 2
        scenario.finish()


@contextmanager
def mount_small_disk(directory):
    """Mount a 24 MB disk. Yield False if this account may not mount one."""
    directory.mkdir()
    arguments = ["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", directory]
    mounted = (
        shutil.which("mount") and subprocess.run(arguments, capture_output=True).returncode == 0
    )
    try:
        yield bool(mounted)
    finally:
        if mounted:
            subprocess.run(["umount", "-l", directory], check=True)


def run_on_full_disk(scenario, directory, free_bytes):
    """Run `scenario` with `free_bytes` left on the disk. Return whether it failed."""
    scenario.reset(directory)
    (directory / "filler").write_bytes(bytes(shutil.disk_usage(directory).free - free_bytes))
    failed = scenario.run() != 0
    log_text = scenario.log_path.read_text()
    assert "Traceback" not in log_text, log_text
    assert not failed or any(message in log_text for message in ("No space", "disk")), log_text
    (directory / "filler").unlink()
    scenario.finish()
    return failed
