"""Count the different photos that share a file name, to check a table of patients."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import PurePosixPath

from sqlalchemy import select

from annotator.datasets.importing.discovery import InputFile
from annotator.datasets.importing.image_loader import THUMBNAIL_SOURCE_SIDE
from annotator.datasets.importing.staged_image import Patient
from annotator.imaging import image_io
from annotator.imaging.near_duplicates import count_distinct_photos
from annotator.projects.patient_metadata import normalize_patient_id
from annotator.storage.blob_store import hash_bytes
from annotator.storage.home import Home
from annotator.storage.models import Image, Project
from annotator.utils.errors import UserError


class DuplicateNameCounter:
    def __init__(self, home: Home, project: Project, files: Mapping[str, InputFile]) -> None:
        self._home, self._project, self._files = home, project, files

    @cached_property
    def _stored_thumbnails(self) -> dict[tuple[str, str], dict[str, bytes]]:
        """The project's thumbnails, keyed by (patient, file name) and then by hash."""
        query = select(Image.patient, Image.name, Image.sha256, Image.thumbnail).where(
            Image.project_id == self._project.id, Image.patient.is_not(None)
        )
        thumbnails: dict[tuple[str, str], dict[str, bytes]] = defaultdict(dict)
        with self._home.read() as session:
            for patient, name, sha256, thumbnail in session.execute(query):
                thumbnails[_get_key(str(patient), name)][sha256] = thumbnail
        return thumbnails

    def count_photos(self, names: Sequence[str], patient: Patient) -> int:
        """Count the photos among the files `names`, taking copies and near copies for one.

        Photos that `patient` already has under that name count too, since the table may have
        been used for another directory. Files that cannot be read do not count.
        """
        stored = self._stored_thumbnails.get(_get_key(patient.name, names[0]), {})
        if len(names) == 1 and not stored:
            return 1
        new_thumbnails = []
        for name in names:
            with suppress(UserError):
                if hash_bytes(content := self._files[name].read_bytes()) not in stored:
                    pixels, _ = image_io.decode_image(content, THUMBNAIL_SOURCE_SIDE)
                    new_thumbnails.append(image_io.compute_thumbnail(pixels))
        return count_distinct_photos([*stored.values(), *new_thumbnails]) if new_thumbnails else 1


def _get_key(patient: str, name: str) -> tuple[str, str]:
    return normalize_patient_id(patient), PurePosixPath(name).name.casefold()
