"""Pseudonyms: HMACs keyed with the project's secret. The hashed strings must never change."""

import hmac
import re

from annotator.projects.patient_metadata import normalize_patient_id
from annotator.projects.users import normalize_name
from annotator.storage.models import Project

PHOTO_PATTERN = re.compile(r"photo-[0-9a-f]{16}")
_PATIENT_PATTERN = re.compile(r"patient-[0-9a-f]{12}")


def compute_keyed_hash(project: Project, text: str, length: int) -> str:
    return hmac.new(project.secret.encode(), text.encode(), "sha256").hexdigest()[:length]


def hash_image(project: Project, sha256: str) -> str:
    return f"photo-{compute_keyed_hash(project, f'photo {sha256}', 16)}"


def hash_patient(project: Project, patient: str) -> str:
    """Return the patient's pseudonym. An id that already is one, as from DICOM, is unchanged."""
    if _PATIENT_PATTERN.fullmatch(patient):
        return patient
    return f"patient-{compute_keyed_hash(project, f'patient {normalize_patient_id(patient)}', 12)}"


def hash_project(project: Project) -> str:
    return f"project-{compute_keyed_hash(project, 'project', 16)}"


def hash_reader(project: Project, name: str) -> str:
    return f"reader-{compute_keyed_hash(project, f'reader {normalize_name(name)}', 8)}"
