"""The interface that each kind of job implements."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

from pydantic import BaseModel, ConfigDict, JsonValue

from annotator.jobs.records import Download, Job, get_output_path
from annotator.jobs.registry import JOBS
from annotator.storage.home import Home
from annotator.storage.models import Project
from annotator.utils.errors import NotFoundError
from annotator.utils.filenames import sanitize_name
from learner.core.types import Progress


@dataclass(frozen=True)
class JobContext:
    home: Home
    project: Project
    job: Job
    progress: Progress  # raises `JobCancelledError` once the job is cancelled

    @contextmanager
    def open_output(self, filename_suffix: str, media_type: str) -> Iterator[BinaryIO]:
        """Open the file that the user downloads, as the project's name plus `filename_suffix`."""
        with get_output_path(self.home, self.job).open("w+b") as file:
            yield file
        filename = sanitize_name(self.project.name) + filename_suffix
        self.job.download = Download(filename=filename, media_type=media_type)


class JobHandler(BaseModel, ABC):
    """The fields of a subclass are the job's parameters."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    def check(self, home: Home, project: Project) -> None:
        """Raise `UserError` if the job should not be queued."""

    @abstractmethod
    def run(self, context: JobContext) -> JsonValue:
        """Do the work and return its result. After a kill, it is called again."""


def create_handler(kind: str, parameters: Mapping[str, object]) -> JobHandler:
    """Raise `pydantic.ValidationError` if `parameters` are invalid for `kind`."""
    if kind not in JOBS or not (handler_path := JOBS[kind].handler_path):
        raise NotFoundError("job kind", kind, f"There is no job kind '{kind}'.")
    return pkgutil.resolve_name(handler_path).model_validate(parameters)
