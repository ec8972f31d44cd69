"""The job that exports the data set as a ZIP archive."""

from collections.abc import Sequence

from pydantic import JsonValue

from annotator.datasets.exporting.destinations import export_zip
from annotator.datasets.exporting.options import ExportOptions
from annotator.formats.registry import DEFAULT_FORMAT
from annotator.jobs.handler import JobContext, JobHandler


class ExportJob(JobHandler):
    format: str = DEFAULT_FORMAT
    publish: bool = False
    version: str | None = None
    licence: str | None = None
    authors: Sequence[str] = ()
    ethics: str | None = None
    title: str | None = None
    doi: str | None = None

    def run(self, context: JobContext) -> JsonValue:
        options = ExportOptions(**dict(self))
        with context.open_output(".zip", "application/zip") as file:
            notes = export_zip(
                context.home,
                context.project,
                file,
                context.job.user_name,
                options,
                context.progress,
            )
        return {"notes": [*notes]}
