"""Hashes that remain after an erasure, so that imports refuse the erased photos and patients.

A photo's tombstone covers one project if it is made from the photo's pseudonym there, and the
whole home if it is made from the file's hash. Only the home's owner leaves the second kind.
"""

from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.projects import pseudonyms
from annotator.storage.blob_store import hash_bytes
from annotator.storage.models import Project, Tombstone


def hash_image(sha256: str) -> str:
    return hash_bytes(f"photo {sha256}".encode())


def hash_project_image(project: Project, sha256: str) -> str:
    return hash_image(pseudonyms.hash_image(project, sha256))


def hash_patient(project: Project, patient: str) -> str:
    """Return a project-specific tombstone: another study may use the same id for someone else."""
    return hash_bytes(pseudonyms.hash_patient(project, patient).encode())


@dataclass(frozen=True)
class Tombstones:
    """The home's tombstones, for look-ups within `project`."""

    project: Project
    hashes: frozenset[str]

    def is_erased(
        self, *sha256s: str | None, patient: str | None = None, pseudonym: str | None = None
    ) -> bool:
        """Whether any given file hash, `patient` id or photo `pseudonym` was erased."""
        candidates = set()
        for sha256 in filter(None, sha256s):
            candidates |= {hash_image(sha256), hash_project_image(self.project, sha256)}
        if patient:
            candidates.add(hash_patient(self.project, patient))
        if pseudonym:
            candidates.add(hash_image(pseudonym))
        return not self.hashes.isdisjoint(candidates)


def load_tombstones(session: Session, project: Project) -> Tombstones:
    return Tombstones(project, frozenset(session.scalars(select(Tombstone.tombstone))))
