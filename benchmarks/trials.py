"""Train on a public data set and score on its test set. Results are cached."""

import random
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import starmap
from pathlib import Path

import psutil
from pydantic import BaseModel

from annotator.datasets.importing import ImportOptions, import_folder
from annotator.datasets.importing.mask_decoding import read_mask
from annotator.imaging import image_io
from annotator.projects.presets import resolve_settings
from annotator.projects.repository import create_project
from annotator.rounds.learner_factory import load_learner, train_learner
from annotator.rounds.records import RoundSummary, find_round, show_round
from annotator.rounds.snapshot import take_snapshot
from annotator.storage.blob_store import hash_bytes
from annotator.storage.home import Home
from annotator.storage.models import Project
from benchmarks.common import DATA_DIRECTORY, WORK_DIRECTORY, load_or_measure
from learner.core.settings import parse_changes
from learner.core.types import ClassMap, Photo, Predictor
from learner.metrics.results import Scores
from learner.metrics.segmentation import compare_masks, summarise_scores

PRESETS = {"fuseg": "wound", "ph2": "lesion", "dfutissue": "burn-depth"}

# A number of the pool's masks to sample, a directory of masks, or None for all of them.
type LabelSelection = int | Path | None


class TrialResult(BaseModel):
    round: RoundSummary
    test: Scores
    seconds: float  # wall-clock time of the whole command
    peak_gb: float


def _hash_photos(dataset: str, subdirectory: str) -> dict[Path, str]:
    return {
        path: hash_bytes(path.read_bytes())
        for path in sorted((DATA_DIRECTORY / dataset / subdirectory / "images").iterdir())
    }


def find_mask_path(photo_path: Path) -> Path:
    return next((photo_path.parents[1] / "masks").glob(f"{photo_path.stem}.*"))


def create_home(
    directory: Path, dataset: str, labels: LabelSelection, seed: int
) -> tuple[Home, Project]:
    home = Home.create(directory / "home")
    project = create_project(home, dataset, PRESETS[dataset])
    masks = DATA_DIRECTORY / dataset / "pool" / "masks"
    if isinstance(labels, Path):
        masks = labels
    elif labels:
        masks = directory / "masks"
        masks.mkdir()
        for photo_path in random.Random(seed).sample(list_pool_photos(dataset), labels):
            shutil.copyfile(find_mask_path(photo_path), masks / find_mask_path(photo_path).name)
    imports = [("pool/images", ImportOptions(masks=masks)), ("test", ImportOptions(test=True))]
    if dataset == "dfutissue":
        imports.append(("unlabelled", ImportOptions()))
    for subdirectory, options in imports:
        if problems := import_folder(
            home, project, DATA_DIRECTORY / dataset / subdirectory, options
        ).problems:
            sys.exit(f"{dataset}/{subdirectory} did not import: {problems[0]}")
    return home, project


def list_pool_photos(dataset: str) -> list[Path]:
    """Return the pool's distinct photos, except those that are also in the test set."""
    test = set(_hash_photos(dataset, "test").values())
    paths_by_hash = {
        sha256: photo_path
        for photo_path, sha256 in _hash_photos(dataset, "pool").items()
        if sha256 not in test
    }
    return list(paths_by_hash.values())


def list_test_photos(dataset: str) -> dict[Path, str]:
    """Return the hash of each test photo by path, except photos that are also in the pool."""
    pool = set(_hash_photos(dataset, "pool").values())
    return {
        photo_path: sha256
        for photo_path, sha256 in _hash_photos(dataset, "test").items()
        if sha256 not in pool
    }


def score_masks(masks: Iterable[ClassMap], dataset: str, class_count: int) -> Scores:
    """Score `masks`, which are in the order of `list_test_photos`."""
    test = list_test_photos(dataset)
    comparisons = [
        compare_masks(
            mask, read_mask(find_mask_path(photo_path).read_bytes(), class_count), class_count
        )
        for photo_path, mask in zip(test, masks, strict=True)
    ]
    return summarise_scores(comparisons, list(test.values()))


def _score_learner(learner: Predictor, project: Project, dataset: str) -> Scores:
    def load_photo(photo_path: Path, sha256: str) -> Photo:
        pixels, size = image_io.decode_image(photo_path.read_bytes())
        return Photo(lambda: pixels, size, sha256)

    predictions = learner.predict(starmap(load_photo, list_test_photos(dataset).items()))
    return score_masks(
        (prediction.mask for prediction in predictions), dataset, len(project.classes)
    )


@contextmanager
def _open_trial_home(
    name: str, dataset: str, labels: LabelSelection, seed: int, cold_cache: bool
) -> Iterator[tuple[Home, Project]]:
    """Yield a new home. Unless `cold_cache`, it shares the feature cache of other trials."""
    directory = WORK_DIRECTORY / "homes" / name
    shared_cache = WORK_DIRECTORY / "cache"
    shutil.rmtree(directory, ignore_errors=True)
    home, project = create_home(directory, dataset, labels, seed)
    shared_cache.mkdir(exist_ok=True)
    if not cold_cache:
        home.cache.rmdir()
        home.cache.symlink_to(shared_cache.resolve())
    yield home, project
    if cold_cache:
        shutil.copytree(home.cache, shared_cache, dirs_exist_ok=True)
    shutil.rmtree(directory)


def _build_trial_name(dataset: str, labels: LabelSelection, learner_spec: str, seed: int) -> str:
    return "-".join([dataset, Path(str(labels or "all")).name, *learner_spec.split(), str(seed)])


def measure_accuracy(dataset: str, labels: LabelSelection, learner_spec: str, seed: int) -> Scores:
    """Train as a round does, without proposing. `learner_spec` is like "quick steps=100"."""
    name = _build_trial_name(dataset, labels, learner_spec, seed) + "-accuracy"

    def measure() -> dict:
        learner, *changes = learner_spec.split()
        with _open_trial_home(name, dataset, labels, seed, cold_cache=False) as (home, project):
            settings = resolve_settings(project, learner, parse_changes(changes))
            model = train_learner(
                home, take_snapshot(home, project), learner, settings, len(project.classes), seed
            )
            return _score_learner(model, project, dataset).model_dump(mode="json")

    return Scores(**load_or_measure(name, measure))


def run_trial(
    dataset: str,
    labels: LabelSelection,
    learner: str = "quick",
    seed: int = 0,
    cold_cache: bool = False,
) -> TrialResult:
    """Run `annotator round next` with default settings, and score its model."""
    name = _build_trial_name(dataset, labels, learner, seed) + ("-cold" if cold_cache else "")

    def measure() -> dict:
        with _open_trial_home(name, dataset, labels, seed, cold_cache) as (home, project):
            command = [sys.executable, "-m", "annotator", "round", "next", f"--seed={seed}"]
            start_time = time.perf_counter()
            peak_bytes = 0
            process = psutil.Popen(
                [*command, f"--home={home.directory}", f"--learner={learner}"], stdout=sys.stderr
            )
            while process.poll() is None:
                peak_bytes = max(peak_bytes, process.memory_info().rss)
                time.sleep(0.05)
            seconds = time.perf_counter() - start_time
            with home.read() as session:
                model = load_learner(home, project, find_round(session, project, 1))
            summary = show_round(home, project, 1)
            test = _score_learner(model, project, dataset)
        return TrialResult(
            round=summary, test=test, seconds=seconds, peak_gb=peak_bytes / 1e9
        ).model_dump(mode="json")

    return TrialResult(**load_or_measure(name, measure))
