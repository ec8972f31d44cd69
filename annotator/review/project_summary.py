"""One project's entry in a list of projects."""

from dataclasses import dataclass

from annotator.review.project_status import project_status
from annotator.storage.home import Home
from annotator.storage.models import Project


@dataclass(frozen=True)
class ProjectSummary:
    id: int  # in the project's URLs
    name: str
    preset: str
    classes: list[str]
    images: int
    labelled: int
    test: int
    pending: int
    round: int


def summarize_project(home: Home, project: Project) -> ProjectSummary:
    status = project_status(home, project)
    return ProjectSummary(
        id=project.id,
        name=project.name,
        preset=project.preset,
        classes=list(project.classes),
        images=status.images,
        labelled=status.labelled,
        test=status.test,
        pending=status.pending,
        round=status.round,
    )
