"""Pool photos with the probabilities of a model that did not train on them."""

import random
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from annotator.datasets.importing.mask_decoding import read_mask
from annotator.review.editing.sam_worker import load_embedder
from annotator.storage.blob_store import hash_bytes
from benchmarks.common import DATA_DIRECTORY, WORK_DIRECTORY, read_image
from learner.core.disk_cache import read_entry, write_entry
from learner.core.registry import PHOTO_LEARNERS
from learner.core.types import ClassMap, Example, Photo, Pixels, Probabilities, ignore_progress
from learner.ops.crops import CropRegion
from learner.ops.mask_editing import Box
from learner.ops.resize import get_size
from learner.prompting import geometry
from learner.prompting.stroke_window import EMBEDDED_SIDE, Embedding, PhotoEvidence

_SHUFFLE_SEED = 99
_get_embedder = cache(load_embedder)


@dataclass(frozen=True)
class Recipe:
    class_count: int
    label_count: int  # behind the probabilities
    sample_count: int  # the first half fits the stroke classifier, and the second is held out
    settings: dict[str, object]  # that shorten the training of `quick`


RECIPES = {
    "dfutissue": Recipe(3, 20, 74, {}),
    "fuseg": Recipe(1, 73, 160, {"close_ups": 440, "steps": 900}),
    "ph2": Recipe(
        1, 12, 40, {"patches": 256, "crop": 12, "batch": 12, "steps": 250, "close_ups": 60}
    ),
}


@dataclass
class Sample:
    pixels: Pixels
    true_mask: ClassMap
    proposed_mask: ClassMap
    probabilities: Probabilities
    embeddings: dict[CropRegion, Embedding] = field(default_factory=dict)

    def get_evidence(self, has_model: bool, has_embedding: bool) -> PhotoEvidence:
        size = get_size(self.pixels)
        probabilities = self.probabilities if has_model else None
        likely_crops = geometry.list_likely_crops(probabilities, size)

        def embed(box: Box) -> tuple[CropRegion, Embedding] | None:
            if not has_embedding:
                return None
            crop = geometry.select_crop(box, [*likely_crops, *self.embeddings], size)
            if crop not in self.embeddings:
                self.embeddings[crop] = _get_embedder()(crop.extract(self.pixels, EMBEDDED_SIDE))
            return crop, self.embeddings[crop]

        return PhotoEvidence(self.pixels, probabilities, embed)


def load_example(path: Path, class_count: int) -> Example:
    pixels = read_image(path)[..., ::-1].copy()
    mask_path = next((path.parents[1] / "masks").glob(f"{path.stem}.*"))
    mask = read_mask(mask_path.read_bytes(), class_count)
    photo = Photo(lambda: pixels, get_size(pixels), hash_bytes(path.read_bytes()))
    return Example(photo, lambda: mask)


def list_pool_photos(dataset: str, seed: int = _SHUFFLE_SEED) -> list[Path]:
    paths = sorted((DATA_DIRECTORY / dataset / "pool/images").iterdir())
    random.Random(seed).shuffle(paths)
    return paths


@cache
def load_samples(dataset: str) -> tuple[list[Sample], list[Sample]]:
    """Return the samples for fitting and the held-out ones, without those that have no wound."""
    recipe = RECIPES[dataset]
    paths = list_pool_photos(dataset)[: recipe.label_count + recipe.sample_count]
    examples = [load_example(path, recipe.class_count) for path in paths]
    labels, examples = examples[: recipe.label_count], examples[recipe.label_count :]
    cache_paths = [WORK_DIRECTORY / "strokes" / f"{item.photo.key}.npz" for item in examples]
    if not all(path.exists() for path in cache_paths):
        settings = PHOTO_LEARNERS.build_settings("quick", recipe.settings)
        learner = PHOTO_LEARNERS.create_learner(
            "quick", settings, recipe.class_count, WORK_DIRECTORY / "cache"
        )
        learner.fit(labels, [], 0, ignore_progress)
        predictions = learner.predict(example.photo for example in examples)
        for path, prediction in zip(cache_paths, predictions, strict=True):
            half_precision = prediction.probabilities.astype(np.float16)
            write_entry(path, {"mask": prediction.mask, "probabilities": half_precision})
    samples = []
    for example, path in zip(examples, cache_paths, strict=True):
        arrays = read_entry(path)
        assert arrays
        probabilities = arrays["probabilities"].astype(np.float32)
        samples.append(
            Sample(example.photo.pixels(), example.mask(), arrays["mask"], probabilities)
        )
    middle = len(samples) // 2
    fitting, held_out = (
        [sample for sample in half if sample.true_mask.any()]
        for half in (samples[:middle], samples[middle:])
    )
    return fitting, held_out
