"""The job that previews or applies a change of classes."""

from pydantic import JsonValue

from annotator.classes.change import ClassChange, build_changed_project
from annotator.classes.operations import change_classes
from annotator.jobs.handler import JobContext, JobHandler
from annotator.storage.class_version import ClassesChangedError
from annotator.storage.home import Home
from annotator.storage.models import OWNER_NAME, Project


class ClassChangeJob(JobHandler):
    change: ClassChange
    class_revision: int  # of the classes that the user saw
    dry_run: bool = False

    def check(self, home: Home, project: Project) -> None:
        if project.class_revision != self.class_revision:
            raise ClassesChangedError
        build_changed_project(project, self.change)

    def run(self, context: JobContext) -> JsonValue:
        self.check(context.home, context.project)
        report = change_classes(
            context.home,
            context.project,
            self.change,
            self.dry_run,
            context.progress,
            context.job.user_name or OWNER_NAME,
        )
        return report.model_dump(mode="json")
