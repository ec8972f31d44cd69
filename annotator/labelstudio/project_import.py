"""Import the photos of an existing Label Studio project."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path

from sqlalchemy import select

from annotator.datasets.importing import Diagnostic, ImportOptions, ImportReport, import_folder
from annotator.datasets.importing.patient_sources import find_patients
from annotator.datasets.importing.persistence import commit_staged_images
from annotator.datasets.importing.staged_image import Patient, StagedImage
from annotator.formats.label_studio import Task, get_image_name, get_uploaded_name
from annotator.labelstudio.client import LabelStudioApiError, LabelStudioClient, TaskSummary
from annotator.labelstudio.options import SyncReport
from annotator.storage.blob_store import hash_bytes
from annotator.storage.garbage_collection import protect_from_gc
from annotator.storage.home import Home
from annotator.storage.models import Image, LabelStudioLink, Project, RemoteTask
from annotator.utils.filenames import sanitize_path
from learner.core.parallel import parallel_map
from learner.core.types import Progress

_BATCH_SIZE = 100


def _get_image_names(
    home: Home, project: Project, tasks: Sequence[TaskSummary], options: ImportOptions
) -> dict[int, str]:
    """Return file names by task id, with known patient ids spelled as before the upload."""
    names = {task.id: get_image_name(Task(data=task.data).image_url) for task in tasks}
    with home.read() as session:
        query = select(Image.patient).where(Image.project_id == project.id).distinct()
        patients = session.scalars(query).all() if options.patient_pattern else []
    original_ids = {
        get_uploaded_name(patient).casefold(): patient
        for patient in patients
        if patient and "/" not in patient
    }
    altered_ids = [
        key for key, patient in original_ids.items() if key and key != patient.casefold()
    ]
    if not altered_ids:
        return names
    alternatives = "|".join(map(re.escape, sorted(altered_ids, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![^\W_])(?:{alternatives})(?![^\W_])", re.IGNORECASE)
    return {
        task_id: pattern.sub(lambda match: original_ids.get(match[0].casefold(), match[0]), name)
        for task_id, name in names.items()
    }


@dataclass(frozen=True)
class ProjectImporter:
    home: Home
    project: Project
    client: LabelStudioClient
    link: LabelStudioLink
    options: ImportOptions
    report: SyncReport

    def import_images(self, new_tasks: Sequence[TaskSummary], progress: Progress) -> None:
        """Import the tasks' photos in batches, so that an interruption keeps finished batches."""
        if self.options.patient_pattern:  # an ambiguous grouping must fail before the first batch
            names = _get_image_names(self.home, self.project, new_tasks, self.options)
            find_patients(list(names.values()), self.options, ImportReport())
        done_count = 0
        for batch in batched(new_tasks, _BATCH_SIZE, strict=False):
            with protect_from_gc(self.home) as directory:
                if hashes := self._download_images(batch, directory):
                    options = replace(self.options, class_map=None)
                    import_report = import_folder(self.home, self.project, directory, options)
                    self.report.adopted += import_report.photos
                    self._merge_diagnostics(import_report)
            self._record_tasks(batch, hashes)
            progress("Fetching photos", done_count := done_count + len(batch), len(new_tasks))

    def _merge_diagnostics(self, import_report: ImportReport) -> None:
        self.report.problems += import_report.problems
        self.report.notes += import_report.notes

    def _download_images(self, summaries: Sequence[TaskSummary], directory: Path) -> dict[int, str]:
        """Write the tasks' photos into `directory`, and return their hashes by task id."""

        def download_image(task: Task) -> bytes | LabelStudioApiError:
            try:
                return self.client.download(task.image_url)
            except LabelStudioApiError as error:
                return error

        names = _get_image_names(self.home, self.project, summaries, self.options)
        # Only a full task has a URL on the server for a photo in cloud storage.
        tasks = self.client.get_tasks(self.link.remote_id, list(names))
        hashes = {}
        for task, content in zip(tasks, parallel_map(download_image, tasks), strict=True):
            if isinstance(content, LabelStudioApiError):
                self.report.problems.append(Diagnostic.from_error(f"task {task.id}", content))
                continue
            hashes[task.id] = sha256 = hash_bytes(content)
            path = directory / sanitize_path(names[task.id] or f"task-{task.id}")
            if path.exists():  # an upload drops directories, so duplicate names are common
                path = path.with_stem(f"{path.stem}-{sha256[:8]}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return hashes

    def _record_tasks(self, tasks: Sequence[TaskSummary], hashes: dict[int, str]) -> None:
        query = select(Image.sha256, Image.id).where(
            Image.project_id == self.project.id, Image.sha256.in_(hashes.values())
        )
        with self.home.write(self.project) as session:
            image_ids = {row.sha256: row.id for row in session.execute(query)}
            session.add_all(
                RemoteTask(
                    link_id=self.link.id,
                    task_id=task.id,
                    identity=task.created_at,
                    image_id=image_id,
                )
                for task in tasks
                if (image_id := image_ids.get(hashes.get(task.id)))
            )

    def update_patients(self, adopted: Sequence[tuple[TaskSummary, int]]) -> None:
        """Assign patients again to `adopted`: tasks imported earlier, with their image ids."""
        with self.home.read() as session:
            query = select(Image.id, Image.sha256).where(Image.project_id == self.project.id)
            hashes = {row.id: row.sha256 for row in session.execute(query)}
        names = _get_image_names(
            self.home, self.project, [task for task, _ in adopted], self.options
        )
        hashes_by_name = defaultdict(set)
        for task, image_id in adopted:
            hashes_by_name[names[task.id]].add(hashes.get(image_id))

        def count_photos(matched_names: Sequence[str], _patient: Patient) -> int:
            return len({sha256 for name in matched_names for sha256 in hashes_by_name[name]})

        import_report = ImportReport()
        patients = find_patients(
            list(hashes_by_name), self.options, import_report, count_photos=count_photos
        )
        staged_images = [
            StagedImage(name, hashes[image_id], patient=patients[name])
            for task, image_id in adopted
            if (name := names[task.id]) in patients and image_id in hashes
        ]
        commit_staged_images(self.home, self.project, staged_images, ImportOptions(), import_report)
        self._merge_diagnostics(import_report)
