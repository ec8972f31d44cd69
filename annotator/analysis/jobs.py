"""The jobs that produce the report and the tables for download."""

from pydantic import Field, JsonValue

from annotator.analysis.audit_trail import build_audit_table
from annotator.analysis.measurement.wounds import measure_project
from annotator.jobs.handler import JobContext, JobHandler
from annotator.projects.audit_events import record_copy


def _record_download(context: JobContext, description: str) -> None:
    user_name = context.job.user_name
    record_copy(context.home, context.project, description, f"downloaded by {user_name}", user_name)


def _write_table(context: JobContext, table_name: str, content: bytes) -> None:
    _record_download(context, f"{table_name} table")
    with context.open_output(f"-{table_name}.csv", "text/csv") as file:
        file.write(content)


class ReportJob(JobHandler):
    by: list[str] = Field([], max_length=20)  # columns of the patients table

    def run(self, context: JobContext) -> JsonValue:
        from annotator.analysis.report.render import ReportOptions, render_report  # slow to import

        options = ReportOptions(by=[column for column in self.by if column.strip()])
        content = render_report(context.home, context.project, options, context.progress)
        _record_download(context, "report")
        with context.open_output("-report.html", "text/html") as file:
            file.write(content)
        return None


class MeasurementJob(JobHandler):
    def run(self, context: JobContext) -> JsonValue:
        measurements = measure_project(context.home, context.project, context.progress)
        _write_table(context, "measurements", measurements.encode_table(context.project.classes))
        return None


class AuditTrailJob(JobHandler):
    def run(self, context: JobContext) -> JsonValue:
        content = build_audit_table(context.home, context.project, context.progress)
        _write_table(context, "audit", content)
        return None
