"""Find a mask file's provenance: in its embedded record, or else in a manifest or index."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from annotator.datasets.importing.discovery import InputFile
from annotator.formats.manifest import LabelEntry, Manifest, read_manifest
from annotator.formats.prediction_index import PredictionEntry, read_prediction_index
from annotator.formats.provenance import (
    Polygon,
    Provenance,
    ReviewStatus,
    compute_polygon_fingerprint,
    read_from_png,
)
from annotator.formats.registry import get_format, list_conventions
from annotator.imaging.masks import encode_mask_file
from annotator.storage.blob_store import hash_bytes, hash_file
from annotator.storage.models import Origin
from learner.core.types import ClassMap

_LABEL_DIRECTORY = re.compile(r"((test|withheld)_)?(images|masks)")


@dataclass(frozen=True)
class MaskSource:
    """What was recorded about a mask when we wrote it."""

    provenance: Provenance
    checksum: str | None = None  # of the whole file, where `provenance` has no fingerprint
    image_name: str = ""  # of its photo in the export
    original_sha256: str | None = None  # of its photo in the project that exported it
    project_pseudonym: str | None = None  # of that project
    is_in_changed_file: bool = False  # a shared file changed, but perhaps not this label

    def is_unchanged(
        self, file: InputFile, mask: ClassMap, polygons: Sequence[Polygon] | None
    ) -> bool:
        """Return whether `file` has the content that we wrote.

        `mask` is numbered by `provenance.classes`. `polygons` are its shapes, if it has any.
        """
        provenance = self.provenance
        if provenance.fingerprint:
            return provenance.matches(mask) or (
                polygons is not None
                and provenance.fingerprint == compute_polygon_fingerprint(polygons)
            )
        if self.checksum in (None, hash_file(file.path)):
            return True
        # Another program may only have saved it again: compare it as we would have encoded it.
        if file.annotation is None:
            content = encode_mask_file(mask, len(provenance.classes))
        elif encode_file := file.annotation.encode_file:
            content = encode_file(self.image_name, mask, provenance.classes, polygons)
        else:
            return False
        return hash_bytes(content) == self.checksum


def _get_key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _find_export_root(path: Path) -> Path | None:
    """Return the directory whose manifest may describe the mask file `path`."""
    if _LABEL_DIRECTORY.fullmatch(path.parent.name):
        return path.parent.parent
    roots = (conventions.find_export_root(path) for conventions in list_conventions())
    return next(filter(None, roots), None)


def _create_provenance(label: LabelEntry, manifest: Manifest, is_published: bool) -> Provenance:
    status = label.get_status()
    return Provenance(
        status=status,
        origin=label.origin,
        classes=[entry.name for entry in manifest.classes],
        fingerprint=label.fingerprint,
        model_sha256=label.model_sha256,
        mask_sha256=label.mask_sha256,
        accepted_by=label.by if status == ReviewStatus.ACCEPTED and not is_published else [],
    )


def _index_manifest(root: Path, manifest: Manifest) -> dict[tuple[str, str], MaskSource]:
    """Key each label by the name of its file and the stem of its photo."""
    sources = {}
    has_file_per_label = not get_format(manifest.layout).has_shared_label_files
    shared_names = (
        () if has_file_per_label else {photo.label.file for photo in manifest.photos if photo.label}
    )
    changed_names = {
        name
        for name in shared_names
        if (root / name).is_file() and hash_file(root / name) != manifest.files.get(name)
    }
    for photo in manifest.photos:
        if label := photo.label:
            photo_path = PurePosixPath(photo.file)
            stem = PurePosixPath(label.file).stem if has_file_per_label else photo_path.stem
            sources[_get_key(label.file), _get_key(stem)] = MaskSource(
                _create_provenance(label, manifest, is_published=photo.original_sha256 is None),
                manifest.files.get(label.file) if has_file_per_label else None,
                photo_path.name,
                photo.original_sha256,
                manifest.source,
                label.file in changed_names,
            )
    return sources


class SourceIndex:
    """The manifests, prediction indices and verdict tables that lie beside `files`."""

    def __init__(self, files: Sequence[InputFile], classes: list[str]) -> None:
        self._classes = classes
        self._exported: dict[Path, dict[tuple[str, str], MaskSource]] = {}
        self._predicted: dict[tuple[Path, str], list[PredictionEntry]] = defaultdict(list)

        paths = {file.path for file in files}
        for root in set(filter(None, map(_find_export_root, paths))):
            if manifest := read_manifest(root):
                self._exported[root] = _index_manifest(root, manifest)
        directories = {file.path.parent for file in files if not file.annotation}
        for directory in directories:
            for entry in read_prediction_index(directory):  # either key may have changed since
                self._predicted[directory, entry.photo_sha256].append(entry)
                self._predicted[directory, _get_key(entry.stem)].append(entry)
        self._verdict_indices = [
            conventions.load_verdicts(directories) for conventions in list_conventions()
        ]

    def find_source(self, file: InputFile, content: bytes, photo_sha256: str) -> MaskSource | None:
        """Return what we recorded when we wrote `file`, which holds `content` or an annotation."""
        provenance = file.annotation.provenance if file.annotation else read_from_png(content)
        if provenance:
            return MaskSource(provenance)
        return self._find_exported(file, content) or self._find_predicted(
            file, content, photo_sha256
        )

    def is_model_output(self, file: InputFile) -> bool:
        """Return whether another tool's names or tables say that a model made `file`."""
        return any(index.is_model_output(file.path) for index in self._verdict_indices)

    def is_accepted(self, file: InputFile, content: bytes, has_source: bool) -> bool:
        """Return whether another tool's tables say that a reviewer accepted `file`."""
        return any(
            index.is_accepted(file.path, content, has_source) for index in self._verdict_indices
        )

    def _find_exported(self, file: InputFile, content: bytes) -> MaskSource | None:
        root = _find_export_root(file.path)
        if root is None or not (sources := self._exported.get(root)):
            return None
        stem = _get_key(file.stem)
        for conventions in list_conventions():
            if current_name := conventions.get_current_label_name(file.path):
                source = sources.get((_get_key(current_name), stem))
                return source if source and source.checksum == hash_bytes(content) else None
        return sources.get((_get_key(file.path.relative_to(root).as_posix()), stem))

    def _find_predicted(
        self, file: InputFile, content: bytes, photo_sha256: str
    ) -> MaskSource | None:
        photo_entries = self._predicted.get((file.path.parent, photo_sha256), [])
        stem_entries = self._predicted.get((file.path.parent, _get_key(file.stem)), [])
        checksum = hash_bytes(content)
        entries = [
            entry for entry in (*photo_entries, *stem_entries) if entry.mask_sha256 == checksum
        ]
        entries = entries or [entry for entry in stem_entries if entry in photo_entries]
        if not entries:
            return None
        provenance = entries[-1].provenance or Provenance(
            status=ReviewStatus.UNREVIEWED,
            origin=Origin.MODEL,
            classes=self._classes,
            fingerprint=None,
        )
        return MaskSource(provenance, entries[-1].mask_sha256)
