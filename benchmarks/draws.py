"""Train a learner on a random draw of labels, and score it on other photos. Results are cached."""

import random
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pydantic import BaseModel, JsonValue

from annotator.datasets.importing.mask_decoding import read_mask
from annotator.imaging import image_io
from annotator.projects.presets import load_preset
from annotator.storage.blob_store import hash_bytes
from benchmarks.common import DATA_DIRECTORY, load_or_measure
from benchmarks.trials import PRESETS, find_mask_path, list_pool_photos, list_test_photos
from learner.core.registry import PHOTO_LEARNERS
from learner.core.settings import parse_changes
from learner.core.types import Example, Photo, ignore_progress
from learner.metrics.results import Scores
from learner.metrics.segmentation import compare_masks, summarise_scores

MAX_SCORED_POOL_PHOTOS = 200
_FIRST_DRAW_SEED = 99


@dataclass(frozen=True)
class Draw:
    dataset: str
    label_count: int | None  # None: the whole pool
    learner_spec: str  # like "quick steps=100"
    seed: int  # selects the labels, and seeds the training
    scored_on: str  # "pool", for its photos that are not labels, or "test"
    hardware: str  # "cpu" or "gpu"

    @property
    def name(self) -> str:
        return "-".join(["draw", *map(str, vars(self).values())]).replace(" ", "-")


class DrawResult(BaseModel):
    scores: Scores
    settings: dict[str, JsonValue]
    device: str
    seconds: float  # wall-clock, of training and scoring with nothing cached
    cpu_seconds: float


def _load_photo(path: Path) -> Photo:
    content = path.read_bytes()
    pixels, size = image_io.decode_image(content)
    return Photo(lambda: pixels, size, hash_bytes(content))


def _load_example(path: Path, class_count: int) -> Example:
    load_mask = cache(lambda: read_mask(find_mask_path(path).read_bytes(), class_count))
    return Example(_load_photo(path), load_mask)


def _run_draw(draw: Draw) -> DrawResult:
    preset, (name, *changes) = load_preset(PRESETS[draw.dataset]), draw.learner_spec.split()
    class_count, paths = len(preset.classes), list_pool_photos(draw.dataset)
    random.Random(_FIRST_DRAW_SEED + draw.seed).shuffle(paths)
    label_paths = paths[: draw.label_count]
    scored_paths = paths[len(label_paths) :][:MAX_SCORED_POOL_PHOTOS]
    if draw.scored_on == "test":
        scored_paths = list(list_test_photos(draw.dataset))
    labelled = [_load_example(path, class_count) for path in label_paths]
    scored = [_load_example(path, class_count) for path in scored_paths]
    overrides = preset.settings.get(name, {}) | parse_changes(changes)
    settings = PHOTO_LEARNERS.build_settings(name, overrides)

    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    learner = PHOTO_LEARNERS.create_learner(name, settings, class_count)
    unlabelled = []
    if learner.learns_from_unlabelled:
        unlabelled_paths = (DATA_DIRECTORY / draw.dataset / "unlabelled").rglob("*.jpg")
        unlabelled = [_load_photo(path) for path in sorted(unlabelled_paths)]
        if not unlabelled:
            raise FileNotFoundError(f"{draw.dataset}/unlabelled has no .jpg files.")
    learner.fit(labelled, unlabelled, draw.seed, ignore_progress)
    masks = [prediction.mask for prediction in learner.predict(e.photo for e in scored)]
    seconds, cpu_seconds = time.perf_counter() - start_time, time.process_time() - start_cpu_time
    comparisons = [
        compare_masks(mask, example.mask(), class_count)
        for mask, example in zip(masks, scored, strict=True)
    ]
    return DrawResult(
        scores=summarise_scores(comparisons, [example.photo.key for example in scored]),
        settings=learner.settings.model_dump(mode="json"),
        device=str(learner.device),
        seconds=seconds,
        cpu_seconds=cpu_seconds,
    )


def measure_draw(draw: Draw) -> DrawResult:
    return DrawResult(**load_or_measure(draw.name, lambda: _run_draw(draw).model_dump(mode="json")))
