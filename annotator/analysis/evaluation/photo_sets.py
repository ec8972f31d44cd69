"""The labelled photos that a model is scored on: the test set, a cohort or a directory."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy.orm import undefer

from annotator.analysis.evaluation.options import EvaluateOptions
from annotator.datasets.importing import ImportOptions, ImportReport, import_folder
from annotator.imaging.image_io import to_learner_input
from annotator.projects.repository import create_project, list_images
from annotator.projects.splits import assign_group_ids, count_cohort_images
from annotator.rounds.scoring_classes import ScoringClasses
from annotator.rounds.snapshot import is_scorable
from annotator.storage.home import Home
from annotator.storage.models import Image, Project, Split
from annotator.utils.errors import NotFoundError
from annotator.utils.formatting import format_list
from learner.core.types import Photo, Progress


@dataclass(frozen=True)
class PhotoSet:
    description: str  # such as "the test set"
    home: Home  # the one that stores `images`
    project: Project
    images: Sequence[Image]
    group_ids: Mapping[int, int]  # by image id: shared by a patient's photos and near duplicates
    classes: ScoringClasses
    unscored_count: int = 0  # further photos, without a mask that may score a model
    is_temporary: bool = False  # `home` is not the user's
    import_report: ImportReport = field(default_factory=ImportReport)

    @property
    def groups(self) -> list[int]:
        return [self.group_ids[image.id] for image in self.images]

    def load_input(self, image: Image) -> Photo:
        """Without a key, a photo from outside the project leaves no features in its cache."""
        photo = to_learner_input(self.home, image)
        return replace(photo, key=None) if self.is_temporary else photo


def load_held_out_set(home: Home, project: Project, cohort: str | None) -> PhotoSet:
    """Return the cohort of that name, ignoring case, or else the test set. It may be empty."""
    with home.read() as session:
        images = list_images(session, project)
        cohort_names = list(count_cohort_images(session, project))
    if cohort is not None:
        cohort = _find_cohort(cohort, cohort_names)
    members = [image for image in images if image.split == Split.TEST and image.cohort == cohort]
    description = f"the cohort {cohort}" if cohort else "the test set"
    return _build_photo_set(description, home, project, members, assign_group_ids(images))


def _find_cohort(requested_name: str, names: Sequence[str]) -> str:
    for name in names:
        if name.casefold() == requested_name.strip().casefold():
            return name
    advice = (
        f"Choose from: {format_list(names)}."
        if names
        else "Add one with `annotator import FOLDER --cohort NAME`."
    )
    raise NotFoundError(
        "cohort", requested_name, f"There is no cohort '{requested_name}'. {advice}"
    )


def _build_photo_set(
    description: str,
    home: Home,
    project: Project,
    members: Sequence[Image],
    group_ids: Mapping[int, int],
) -> PhotoSet:
    images = [image for image in members if is_scorable(project, image)]
    classes = ScoringClasses.from_labels(project, images)
    return PhotoSet(
        description, home, project, images, group_ids, classes, len(members) - len(images)
    )


@contextmanager
def open_directory_set(
    options: EvaluateOptions, class_names: Sequence[str], secret: str | None, progress: Progress
) -> Iterator[PhotoSet]:
    """Import `options.path` into a temporary home, so that it is read exactly as an import is.

    `secret` is that of the user's project, so that DICOM patients get the same pseudonyms.
    """
    assert options.path is not None
    reading_options = options.import_options or ImportOptions()
    import_options = replace(
        reading_options,
        masks=Path(options.masks) if options.masks else reading_options.masks,
        test=True,  # which refuses masks that a model made
        cohort=None,
        dry_run=False,
        contact_sheet=False,
    )

    def report_progress(_stage: str, done: int, total: int) -> None:
        progress("Reading photos", done, total)

    with TemporaryDirectory(prefix="annotator-evaluate-") as directory:
        home = Home.create(Path(directory))
        try:
            project = create_project(home, "evaluation", classes=class_names)
            with home.write() as session:
                session.add(project)
                project.secret = secret or project.secret
            report = import_folder(home, project, options.path, import_options, report_progress)
            with home.read() as session:
                images = list_images(session, project, undefer(Image.thumbnail))
            photo_set = _build_photo_set(
                str(options.path), home, project, images, assign_group_ids(images)
            )
            yield replace(photo_set, is_temporary=True, import_report=report)
        finally:
            home.engine.dispose()  # Windows deletes no open file
