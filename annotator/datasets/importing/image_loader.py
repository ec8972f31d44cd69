"""Read a photo and its mask into the file store, without touching the database."""

import re
from collections.abc import Set
from dataclasses import dataclass, replace

from annotator.datasets.importing.diagnostics import Diagnostic, DiagnosticCode
from annotator.datasets.importing.mask_loading import MaskLoader
from annotator.datasets.importing.mask_matching import Pair
from annotator.datasets.importing.options import ImportOptions
from annotator.datasets.importing.photo_validation import decode_new_photo
from annotator.datasets.importing.staged_image import Patient, StagedImage
from annotator.imaging import dicom, image_io
from annotator.projects import pseudonyms
from annotator.projects.tombstones import Tombstones
from annotator.storage.blob_store import hash_bytes
from annotator.storage.home import Home
from annotator.storage.models import Project
from annotator.utils.errors import UserError
from learner.core.types import Pixels

THUMBNAIL_SOURCE_SIDE = 256  # a JPEG is decoded faster at a smaller size


@dataclass(frozen=True)
class ImageLoader:
    home: Home
    project: Project
    options: ImportOptions
    existing_hashes: Set[str]  # hashes of the project's photos
    tombstones: Tombstones
    mask_loader: MaskLoader

    def read_pair(self, pair: Pair, staged_image: StagedImage) -> None:
        """Complete `staged_image`, whose patient and split are set. A refused one gets no hash."""
        try:
            content = pair.photo.read_bytes()
            if dicom.is_dicom(content):
                self._pseudonymize_dicom(staged_image, dicom.DicomImage(content))
            sha256 = hash_bytes(content)
            patient = staged_image.patient.name if staged_image.patient else None
            if self.tombstones.is_erased(sha256, patient=patient):
                staged_image.sha256, staged_image.is_erased = sha256, True
                return
            if sha256 in self.existing_hashes:
                self._read_existing_photo(pair, staged_image, content, sha256)
                return
            with image_io.open_image(content) as image:
                is_large = max(image.size) > image_io.PREVIEW_SIDE
            side = image_io.PREVIEW_SIDE if is_large or pair.masks else THUMBNAIL_SOURCE_SIDE
            pixels, staged_image.size, notes = decode_new_photo(content, side)
        except UserError as error:
            staged_image.problems.append(Diagnostic.from_error(pair.photo.display_name, error))
            return
        staged_image.sha256 = sha256
        staged_image.notes += [
            Diagnostic(pair.photo.display_name, note, DiagnosticCode.DECODING_LOSS)
            for note in notes
        ]
        if not self.options.dry_run:
            self.home.files.put(content)
            if is_large:
                image_io.write_preview(self.home, sha256, pixels)
        self._load_masks(pair, staged_image, content, pixels)

    def _read_existing_photo(
        self, pair: Pair, staged_image: StagedImage, content: bytes, sha256: str
    ) -> None:
        if fault := self.home.files.find_fault(sha256):
            staged_image.is_repaired = True
            staged_image.notes.append(
                Diagnostic(
                    staged_image.name,
                    f"it replaces its stored copy, which {fault}",
                    DiagnosticCode.REPAIRED,
                )
            )
            if not self.options.dry_run:
                self.home.files.put(content)
        staged_image.sha256 = sha256
        if pair.masks:
            pixels, staged_image.size = image_io.decode_image(content, image_io.PREVIEW_SIDE)
            self._load_masks(pair, staged_image, content, pixels)

    def _load_masks(
        self, pair: Pair, staged_image: StagedImage, content: bytes, pixels: Pixels
    ) -> None:
        staged_image.thumbnail = image_io.compute_thumbnail(pixels)
        if pair.masks:
            with image_io.open_image(content) as image:
                orientation = image_io.get_orientation(image)
            self.mask_loader.load_masks(pair, staged_image, pixels, orientation)

    def _pseudonymize_dicom(self, staged_image: StagedImage, dicom_image: dicom.DicomImage) -> None:
        """Replace the header's identifiers, which archives also use in file and directory names."""
        if dicom_image.patient:
            pseudonym = pseudonyms.hash_patient(self.project, dicom_image.patient)
            if staged_image.patient is None:
                staged_image.patient = Patient(pseudonym)
            elif pseudonyms.hash_patient(self.project, staged_image.patient.name) == pseudonym:
                staged_image.patient = replace(staged_image.patient, name=pseudonym)
        if patterns := sorted(map(re.escape, dicom_image.identifiers), key=len, reverse=True):
            long_patterns = [pattern for pattern in patterns if len(pattern) > 4]
            short_patterns = (
                rf"(?<![^\W_]){pattern}(?![^\W_])"
                for pattern in patterns
                if pattern not in long_patterns
            )
            staged_image.name = re.sub(
                "|".join([*long_patterns, *short_patterns]),
                lambda match: pseudonyms.compute_keyed_hash(self.project, match[0].casefold(), 8),
                staged_image.name,
                flags=re.IGNORECASE,
            )
