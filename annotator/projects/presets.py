"""Presets: a new project's default classes, criteria, protocol and learner settings."""

import tomllib
from collections.abc import Mapping
from importlib.resources import files
from typing import Literal

from pydantic import BaseModel, JsonValue

from annotator.projects.modality import get_modality
from annotator.storage.models import Project
from annotator.utils.errors import NotFoundError
from learner.core.settings import Settings


class Protocol(BaseModel):
    temperatures_c: list[float]
    duration_s: float
    bath_c: tuple[float, float]
    fixation: str


class Preset(BaseModel):
    kind: Literal["photo", "spectral"] = "photo"
    protocol: Protocol | None = None
    classes: list[str]
    criteria: list[str]
    # Overrides of the default settings, by learner name.
    settings: dict[str, dict[str, JsonValue]] = {}


def load_preset(name: str) -> Preset:
    files_by_name = {
        file.name.removesuffix(".toml"): file
        for file in files("annotator.data").iterdir()
        if file.name.endswith(".toml")
    }
    if name.lower() not in files_by_name:
        raise NotFoundError(
            "preset",
            name,
            f"There is no preset '{name}'. Choose from: {', '.join(sorted(files_by_name))}.",
        )
    return Preset(**tomllib.loads(files_by_name[name.lower()].read_text(encoding="utf-8")))


def resolve_settings(project: Project, learner: str, overrides: Mapping[str, object]) -> Settings:
    """Return the learner's defaults, overridden by the preset and then by `overrides`."""
    preset_settings = load_preset(project.preset).settings.get(learner, {})
    return (
        get_modality(project)
        .get_learners()
        .build_settings(learner, {**preset_settings, **overrides})
    )
