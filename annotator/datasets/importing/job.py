"""The job that imports an upload."""

from dataclasses import asdict
from typing import Literal
from uuid import UUID

from pydantic import JsonValue
from pydantic_core import to_jsonable_python

from annotator.datasets.importing.grouping import DoubtfulGroupingError
from annotator.datasets.importing.options import ImportOptions, MaskOrientation
from annotator.datasets.importing.uploads import import_upload
from annotator.jobs.handler import JobContext, JobHandler
from annotator.storage.models import Origin


class ImportJob(JobHandler):
    """The options of an import that name no file on the server. The job's id is the upload's."""

    test: bool | None = None
    cohort: str | None = None
    origin: Literal[Origin.IMPORTED, Origin.MODEL] = Origin.IMPORTED
    patient: str | None = None
    patient_folders: bool = False
    patient_level: int | None = None
    accept_patients: bool = False
    invert: bool | None = None
    class_map: str | None = None
    mask_orientation: MaskOrientation | None = None
    keep_empty: bool = False
    reader: str | None = None
    review: bool = False
    dry_run: bool = False
    directory_name: str | None = None  # of the directory that was chosen

    def run(self, context: JobContext) -> JsonValue:
        values = dict(self)
        directory_name = values.pop("directory_name")
        options = ImportOptions(**values, by=context.job.user_name)
        upload_id = UUID(context.job.id)
        try:
            report = import_upload(
                context.home, context.project, upload_id, options, directory_name, context.progress
            )
        except DoubtfulGroupingError as error:
            return to_jsonable_python({"grouping": asdict(error.grouping)})
        return to_jsonable_python(report) | {"summary": report.summary()}
