"""The steps that every comparison shares: settings, cached trials, the table and the plot."""

import json
import statistics
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar

from pydantic import BaseModel

from annotator.analysis.plots import ComparisonPoint, plot_comparison
from annotator.formats.tabular import write_table
from annotator.projects.modality import get_modality
from annotator.projects.output_directory import OutputDirectory
from annotator.projects.presets import resolve_settings
from annotator.rounds.dependencies import require_train_extra
from annotator.storage.blob_store import hash_bytes
from annotator.storage.garbage_collection import protect_from_gc
from annotator.storage.home import Home
from annotator.storage.models import Project
from annotator.utils.errors import InvalidValueError
from learner.core.atomic_write import write_atomically
from learner.core.settings import Settings, parse_changes
from learner.core.types import Progress, ignore_progress

_TABLE_FILENAME = "comparison.csv"
_PLOT_FILENAME = "comparison.svg"


@dataclass(frozen=True)
class LearnerConfig:
    name: str  # the learner and its changed settings, such as "sbcu contrastive=false"
    learner: str
    settings: Settings


@dataclass(frozen=True)
class ComparisonSummary:
    """A finished comparison, as the command prints it."""

    json_value: object
    header: list[str]
    rows: list[list[str]]
    notes: list[str]


class Comparison[TrialT: BaseModel, ResultT](ABC):
    """Train each learner once per seed on the same data, without changing the project."""

    default_learners: ClassVar[Sequence[str]]
    default_seed_count: ClassVar[int]
    extra_filenames: ClassVar[Sequence[str]] = ()  # outputs besides the table and the plot
    trial_class: type[TrialT]

    def __init__(
        self, home: Home, project: Project, learners: Sequence[str], output_directory: Path | str
    ) -> None:
        """Each of `learners` is a name with changed settings, such as "sbcu contrastive=false"."""
        self.home = home
        self.project = project
        self.output_path = Path(output_directory)
        if self.output_path.is_file():
            raise InvalidValueError(
                "out", f"--out must be a directory, but {self.output_path} is a file."
            )
        self._output_directory = OutputDirectory(self.output_path, patient_data=None)
        for filename in [_TABLE_FILENAME, _PLOT_FILENAME, *self.extra_filenames]:
            self._output_directory.check_writable(filename)
        require_train_extra()
        self.configs = [_parse_learner_config(project, text) for text in learners]

    def run(self, seed_count: int, progress: Progress = ignore_progress) -> ResultT:
        """Write the table and the plot. Finished trials are cached, so the same call resumes."""
        trials_by_name = {
            config.name: [
                self._load_or_run_trial(config, seed, progress) for seed in range(seed_count)
            ]
            for config in self.configs
        }
        return self._write_results(trials_by_name)

    @abstractmethod
    def summarize(self, result: ResultT) -> ComparisonSummary:
        """Format the return value of `run` for the command line."""

    @abstractmethod
    def _get_cache_key(self, config: LearnerConfig) -> list[object]:
        """Return all that determines a trial of `config` except its seed, as JSON values."""

    @abstractmethod
    def _run_trial(self, config: LearnerConfig, seed: int, progress: Progress) -> TrialT:
        """Train and score one learner with one seed."""

    @abstractmethod
    def _write_results(self, trials_by_name: Mapping[str, list[TrialT]]) -> ResultT:
        """Aggregate each learner's trials, and write the output files."""

    def _load_or_run_trial(self, config: LearnerConfig, seed: int, progress: Progress) -> TrialT:
        cache_key = json.dumps([*self._get_cache_key(config), seed, version("annotator")])
        path = self.output_path / "trials" / f"{hash_bytes(cache_key.encode())[:20]}.json"
        if not path.exists():
            with protect_from_gc(self.home):
                trial = self._run_trial(config, seed, progress)
            write_atomically(path, trial.model_dump_json().encode())
        return self.trial_class.model_validate_json(path.read_bytes())

    def _write_file(self, filename: str, content: bytes) -> None:
        self._output_directory.write(filename, content)

    def _write_table_and_plot(
        self, rows: Sequence[Mapping[str, Any]], points: Sequence[ComparisonPoint], score_name: str
    ) -> None:
        table = write_table(list(rows[0]), [list(row.values()) for row in rows])
        self._write_file(_TABLE_FILENAME, table)
        self._write_file(_PLOT_FILENAME, plot_comparison(points, score_name))


def _parse_learner_config(project: Project, text: str) -> LearnerConfig:
    learner, *changes = text.replace(",", " ").split() or [""]
    settings = resolve_settings(project, learner, parse_changes(changes))
    return LearnerConfig(" ".join([learner, *changes]), learner, settings)


def compute_std(values: Sequence[float]) -> float | None:
    """Return the sample standard deviation, or None for fewer than two values."""
    return statistics.stdev(values) if len(values) > 1 else None


def get_comparison_class(project: Project) -> type[Comparison]:
    return resolve_name(get_modality(project).comparison_class)
