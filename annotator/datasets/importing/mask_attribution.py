"""Decide who made an imported mask, who accepted it, and whether it was edited since."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from annotator.datasets.importing.class_map import match_labels
from annotator.datasets.importing.discovery import InputFile
from annotator.datasets.importing.label_history import LabelHistory
from annotator.datasets.importing.mask_decoding import read_mask
from annotator.datasets.importing.mask_provenance import MaskSource, SourceIndex
from annotator.datasets.importing.staged_mask import StagedMask
from annotator.formats.annotation import (
    IGNORED_CLASS,
    ImageAnnotation,
    normalize_label,
    rasterize_shapes,
)
from annotator.formats.errors import UnclearMaskError
from annotator.formats.provenance import Polygon, Provenance, ReviewStatus
from annotator.storage.models import MODEL_ORIGINS, Origin
from learner.core.types import ClassMap


@dataclass(frozen=True)
class LoadedMask:
    file: InputFile
    photo_sha256: str
    mask: ClassMap  # in the project's class numbers
    source: MaskSource | None  # if we wrote the file


@dataclass(frozen=True)
class MaskAttributor:
    sources: SourceIndex
    history: LabelHistory
    class_ids_by_label: Mapping[str, int]  # the class of each label in annotation files
    has_class_map: bool

    def attribute_mask_image(self, loaded_mask: LoadedMask, content: bytes) -> StagedMask:
        file = loaded_mask.file
        source = loaded_mask.source
        staged_mask = StagedMask(file.display_name, "", Origin.IMPORTED)
        if source:
            original = _read_as_written(content, source) if self.has_class_map else loaded_mask.mask
            self._apply_source(staged_mask, loaded_mask, source, original, None)
        elif self.sources.is_model_output(file):
            staged_mask.origin = Origin.MODEL
        self._recognise_label(staged_mask, loaded_mask, None)
        if self.sources.is_accepted(file, content, has_source=bool(source)):
            _add_anonymous_verdict(staged_mask)
        return staged_mask

    def attribute_annotation(
        self, loaded_mask: LoadedMask, annotation: ImageAnnotation
    ) -> StagedMask:
        source = loaded_mask.source
        staged_mask = StagedMask(
            loaded_mask.file.display_name, "", annotation.origin, annotation.author
        )
        class_ids = dict(self.class_ids_by_label)
        if source:  # undo the class map, except for labels that were added since
            class_ids = {key: class_id for key, class_id in class_ids.items() if class_id <= 0}
            class_ids |= match_labels((), None, source.provenance.classes)
        shapes = [
            shape
            for shape in annotation.shapes
            if class_ids.get(normalize_label(shape.label)) != IGNORED_CLASS
        ]
        polygons = _get_polygons(replace(annotation, shapes=shapes))
        if source:
            original = self._rasterize_as_written(annotation, class_ids, loaded_mask.mask)
            self._apply_source(staged_mask, loaded_mask, source, original, polygons)
        # Exports without a fingerprint wrote unreviewed masks as if they had been submitted.
        if annotation.is_submitted and (source is None or source.provenance.fingerprint):
            _add_anonymous_verdict(staged_mask)
        self._recognise_label(staged_mask, loaded_mask, polygons)
        return staged_mask

    def _rasterize_as_written(
        self, annotation: ImageAnnotation, class_ids: Mapping[str, int], mask: ClassMap
    ) -> ClassMap | None:
        """Rasterize with the record's `class_ids`. Return None if a label is not among them."""
        keys = {normalize_label(shape.label) for shape in annotation.shapes}
        if all(class_ids.get(key) == self.class_ids_by_label[key] for key in keys):
            return mask
        size = (mask.shape[1], mask.shape[0])
        return rasterize_shapes(annotation, class_ids, size) if keys <= class_ids.keys() else None

    def _apply_source(
        self,
        staged_mask: StagedMask,
        loaded_mask: LoadedMask,
        source: MaskSource,
        original: ClassMap | None,
        polygons: list[Polygon] | None,
    ) -> None:
        """Set the provenance of `staged_mask` from `source`, and whether it was edited.

        `original` is the mask in the class numbers of `source`, or None if it has others.
        """
        if original is None or not source.is_unchanged(loaded_mask.file, original, polygons):
            return _apply_provenance(staged_mask, source.provenance, is_edited=True)
        _apply_provenance(staged_mask, source.provenance, is_edited=False)
        mask_sha256 = source.provenance.mask_sha256
        if mask_sha256 in self.history.mask_hashes and np.array_equal(loaded_mask.mask, original):
            staged_mask.exported_sha256 = mask_sha256

    def _recognise_label(
        self, staged_mask: StagedMask, loaded_mask: LoadedMask, polygons: list[Polygon] | None
    ) -> None:
        """Compare a file that has no fingerprint with its photo's labels in this project."""
        source = loaded_mask.source
        if source and source.provenance.fingerprint:
            return
        is_from_project = source and source.project_pseudonym == self.history.project_pseudonym
        if not (polygons or is_from_project):
            return
        original_sha256 = source.original_sha256 if source else None
        photo_keys = [loaded_mask.photo_sha256, loaded_mask.file.stem, original_sha256 or ""]
        if stored_mask := self.history.find_label(photo_keys, loaded_mask.mask, polygons):
            staged_mask.exported_sha256 = stored_mask.sha256
            if source is None:
                staged_mask.origin = stored_mask.origin
        elif source and source.is_in_changed_file and not self.has_class_map:
            _apply_provenance(staged_mask, source.provenance, is_edited=True)


def _apply_provenance(staged_mask: StagedMask, provenance: Provenance, is_edited: bool) -> None:
    is_corrected = is_edited and provenance.origin in MODEL_ORIGINS
    is_accepted = provenance.status == ReviewStatus.ACCEPTED and not is_edited
    staged_mask.origin = Origin.CORRECTED if is_corrected else provenance.origin
    staged_mask.accepted_by = list(provenance.accepted_by) if is_accepted else None
    staged_mask.is_edited, staged_mask.model_sha256 = is_edited, provenance.model_sha256


def _add_anonymous_verdict(staged_mask: StagedMask) -> None:
    if staged_mask.origin == Origin.MODEL and staged_mask.accepted_by is None:
        staged_mask.accepted_by = []


def _get_polygons(annotation: ImageAnnotation) -> list[Polygon] | None:
    """Return the shapes of `annotation` if all of them are polygons with `vertices`."""
    polygons = [(shape.label, shape.vertices) for shape in annotation.shapes if shape.vertices]
    return polygons if len(polygons) == len(annotation.shapes) else None


def _read_as_written(content: bytes, source: MaskSource) -> ClassMap | None:
    """Read the mask without a class map. None: it has colours that we never write."""
    try:
        return read_mask(content, len(source.provenance.classes))
    except UnclearMaskError:
        return None
