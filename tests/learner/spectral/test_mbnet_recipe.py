import re
from itertools import islice
from pathlib import Path

import torch

from learner.core.registry import CUBE_LEARNERS
from learner.core.settings import parse_changes
from learner.spectral.network_training import sample_batches

DOCUMENT = Path(__file__).parents[3] / "docs/methods.md"


def load_documented_recipe():
    [block] = [b for b in DOCUMENT.read_text("utf-8").split("\n\n") if "--set epochs=1000" in b]
    changes = parse_changes(re.findall(r"--set ([\w=.-]+)", block))
    return CUBE_LEARNERS.build_settings("mbnet", changes)


def test_documented_recipe_has_the_papers_settings():
    expected = {
        "epochs": 1000,
        "batch": 2048,
        "learning_rate": 1e-3,
        "schedule": "decay",
        "weight_decay": 0,
        "noise": 0,
        "whitening": None,
        "context": 0,
        "folds": 10,
        "hold_out": "pixel",
    }
    assert load_documented_recipe().model_dump(include=set(expected)) == expected


def test_each_epoch_visits_every_pixel_once():
    batches = sample_batches(5000, load_documented_recipe(), torch.device("cpu"))
    first, second = (torch.cat([*islice(batches, 3)]).tolist() for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(5000))
    assert first != second
