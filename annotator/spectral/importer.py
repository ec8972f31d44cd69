"""Import cubes with their references and label maps."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from annotator.datasets.importing.archive_index import get_archive_index
from annotator.datasets.importing.archives import extract_archives
from annotator.datasets.importing.diagnostics import Diagnostic
from annotator.datasets.importing.options import ImportOptions, ImportReport
from annotator.datasets.importing.patient_sources import find_patients
from annotator.datasets.importing.staged_image import Patient
from annotator.formats.provenance import compute_fingerprint
from annotator.imaging.masks import store_mask
from annotator.projects import tombstones
from annotator.projects.modality import Capability, require_capability
from annotator.projects.repository import list_images
from annotator.projects.users import get_or_create_user
from annotator.review.region_composition import encode_label, list_layers
from annotator.spectral.calibration import (
    can_recalibrate,
    describe_mixed_calibration,
)
from annotator.spectral.cube import Cube, CubeInfo, StoredArray, get_bands
from annotator.spectral.diagnostics import CubeFault, CubeFileError, CubeNote
from annotator.spectral.discovery import CubeFiles, find_cubes
from annotator.spectral.label_maps import (
    LabelMap,
    precompute_label,
    read_label_map,
    record_label_map,
    select_new_layer,
)
from annotator.spectral.persistence import ColourView, build_colour_view, record_cube
from annotator.spectral.planning import ImportedCube, build_plan
from annotator.spectral.staging import (
    StagedCube,
    list_staging_notes,
    list_unlit_band_notes,
    stage_cube,
)
from annotator.storage.garbage_collection import protect_from_gc, remove_unreferenced
from annotator.storage.home import Home
from annotator.storage.models import Image, Origin, Project, Split
from annotator.utils.errors import InvalidValueError, UserError
from annotator.utils.filenames import claim_stem
from learner.core.types import Progress, ignore_progress

_DERIVED_FIELDS = {"saturated_count", "no_data_count"}  # of `CubeInfo`; set by rendering


@dataclass
class _CubeChange:
    """What the import of one cube will do, computed without the write lock."""

    staged: StagedCube
    patient: Patient | None
    existing: Image | None  # the project's cube with the same values
    info: CubeInfo  # as it will be stored
    view: ColourView | None = None  # None if the existing cube keeps its calibration and view
    layer: LabelMap | None = None
    is_map_used: bool = False  # the label map was not refused, though it may add no layer
    is_repair: bool = False
    notes: list[Diagnostic] = field(default_factory=list)


def _get_arrays_by_hash(cube: Cube) -> dict[str, np.ndarray]:
    pairs = [(cube.info.raw, cube.raw), (cube.info.white, cube.white), (cube.info.dark, cube.dark)]
    return {stored.sha256: values for stored, values in pairs if stored and values is not None}


def _is_recalibration(old: CubeInfo, new: CubeInfo) -> bool:
    before, after = (info.model_dump(exclude=_DERIVED_FIELDS) for info in (old, new))
    return new.calibration != "none" and before != after


def _check_options(options: ImportOptions) -> None:
    photo_options = {
        "test": options.test,
        "cohort": options.cohort,
        "reader": options.reader,
        "review": options.review,
        "origin": options.origin != Origin.IMPORTED,
    }
    for name, is_set in photo_options.items():
        if is_set:
            raise InvalidValueError(
                name,
                f"--{name} is for photos. Cubes are scored by folds, and only people's label maps "
                "are imported.",
            )


def import_cubes(
    home: Home,
    project: Project,
    path: Path | str,
    options: ImportOptions | None = None,
    progress: Progress = ignore_progress,
) -> ImportReport:
    """Import the cubes at or below `path`. A refused file is listed in `problems`."""
    options = options or ImportOptions()
    require_capability(project, Capability.CUBE_IMPORT)
    _check_options(options)
    with extract_archives(home, Path(path), options, progress) as (root, options):
        return _import_files(home, project, root, options, progress)


def _import_files(
    home: Home, project: Project, path: Path, options: ImportOptions, progress: Progress
) -> ImportReport:
    problems = [*get_archive_index().problems]
    report = ImportReport(noun="cube", dry_run=options.dry_run, problems=problems)
    cubes = find_cubes(path, options, report)
    patients = find_patients([files.file.name for files in cubes], options, report, root=path)
    with home.read() as session:
        existing_images = list_images(session, project)
    importer = _CubeImporter(home, project, options, report, existing_images)
    for done, files in enumerate(cubes):
        progress("Reading cubes", done, len(cubes))
        try:
            with protect_from_gc(home) as scratch_directory:
                importer.import_cube(files, patients.get(files.file.name), scratch_directory)
        except UserError as error:
            report.add_error(files.file.name, error)
    remove_unreferenced(home, importer.stored_hashes)
    images = list(importer.images.values())
    if warning := describe_mixed_calibration(images):
        report.notes.append(Diagnostic(project.name, warning, CubeNote.MIXED_CALIBRATION))
    report.calibrations = dict(Counter(image.cube["calibration"] for image in images if image.cube))
    report.plan = build_plan(path, options, report, cubes, importer.imported, existing_images)
    report.patients = len(report.plan.patients)
    return report


class _CubeImporter:
    """One import. It reads and computes first, and takes the write lock only to add rows."""

    def __init__(
        self,
        home: Home,
        project: Project,
        options: ImportOptions,
        report: ImportReport,
        existing_images: Sequence[Image],
    ) -> None:
        self.home, self.project, self.options, self.report = home, project, options, report
        self.bands = get_bands(project) if project.bands else None
        # Keyed by the hash of the raw values. In a dry run, new images have no database row.
        self.images = {image.duplicate_group: image for image in existing_images}
        self.imported: list[ImportedCube] = []
        self.stored_hashes: set[str] = set()
        self._added_maps: set[tuple[str, str]] = set()  # (cube hash, map fingerprint)

    def import_cube(
        self, files: CubeFiles, patient: Patient | None, scratch_directory: Path
    ) -> None:
        """Raise `UserError` if the cube is refused. A refused label map is only reported."""
        change = self._prepare_change(files, patient, scratch_directory)
        label_map = self._read_label_map(files, change.staged.cube.size, scratch_directory)
        if not self.options.dry_run:
            self._store_files(change, label_map)
        if label_map:
            self._select_layer(change, label_map)
        if self.options.dry_run:
            image = change.existing or Image(name=files.file.name, split=Split.POOL)
            image.cube = change.info.model_dump()
        else:
            image = self._commit(change)
        raw_sha256 = change.info.raw.sha256
        self.bands = change.staged.bands
        self.images[raw_sha256] = image
        self.report.known += change.existing is not None
        self.report.photos += change.existing is None
        self.report.repaired += change.is_repair
        self.report.labels += change.layer is not None
        self.report.notes += change.notes
        patient_name = patient.name if patient else None
        self.imported.append(ImportedCube(files, patient_name, image.split, change.is_map_used))

    def _check_not_erased(self, session: Session, info: CubeInfo, patient: Patient | None) -> None:
        project_tombstones = tombstones.load_tombstones(session, self.project)
        if project_tombstones.is_erased(info.raw.sha256, patient=patient.name if patient else None):
            raise CubeFileError(CubeFault.ERASED, "this cube or its patient was erased")

    def _find_existing(self, session: Session, info: CubeInfo) -> Image | None:
        is_same = (Image.project_id == self.project.id) & (Image.duplicate_group == info.raw.sha256)
        return session.scalar(select(Image).where(is_same).options(joinedload(Image.label)))

    def _prepare_change(
        self, files: CubeFiles, patient: Patient | None, scratch_directory: Path
    ) -> _CubeChange:
        staged = stage_cube(files, self.bands, self.options, scratch_directory)
        info = staged.cube.info
        info.raw = StoredArray.from_values(staged.cube.raw)
        with self.home.read() as session:
            self._check_not_erased(session, info, patient)
            existing = self._find_existing(session, info)
        if self.options.dry_run:
            existing = self.images.get(info.raw.sha256)
        change = _CubeChange(staged, patient, existing, info)
        if existing and not self._prepare_recalibration(change, existing):
            return change
        change.view = build_colour_view(staged.cube, staged.bands)
        change.notes = list_staging_notes(staged) + change.notes
        return change

    def _prepare_recalibration(self, change: _CubeChange, existing: Image) -> bool:
        """Return whether `existing` is recalibrated. Otherwise `change` gets the stored info."""
        assert existing.cube
        old, new = CubeInfo(**existing.cube), change.info
        name = change.staged.files.file.name
        if self.options.white_reflectance is None:
            new.white_reflectance = old.white_reflectance
        if existing.id:
            repairable_hashes = [existing.sha256, *set(old.file_hashes) & set(new.file_hashes)]
            change.is_repair = any(map(self.home.files.find_fault, repairable_hashes))
        if not _is_recalibration(old, new):
            change.notes = list_unlit_band_notes(change.staged)
        elif not can_recalibrate(old, new, self.options):
            reason = "it keeps its calibration; to change that, specify a reference or a scale"
            change.notes = [Diagnostic(name, reason, CubeNote.CALIBRATION_KEPT)]
        else:
            reason = f"its calibration is now: {new.calibration}"
            change.notes = [Diagnostic(name, reason, CubeNote.CALIBRATION_CHANGED)]
            return True
        change.info = old
        return False

    def _read_label_map(
        self, files: CubeFiles, size: tuple[int, int], scratch_directory: Path
    ) -> LabelMap | None:
        """Read the cube's map. Copies in several formats, as an export has, must be equal."""
        label_maps = []
        for file in files.label_maps:
            try:
                label_maps.append(
                    read_label_map(
                        file.path, scratch_directory, self.project, size, self.options.class_map
                    )
                )
            except UserError as error:
                self.report.add_error(file.name, error)
                return None
        if not all(np.array_equal(copy.mask, label_maps[0].mask) for copy in label_maps):
            names = ", ".join(file.name for file in files.label_maps)
            reason = f"it has several label maps, which differ: {names}"
            self.report.add_error(
                files.file.name, CubeFileError(CubeFault.CONFLICTING_MAPS, reason)
            )
            return None
        # Prefer a copy that records a model, because some formats cannot store provenance.
        return min(label_maps, key=lambda copy: copy.origin == Origin.IMPORTED, default=None)

    def _store_files(self, change: _CubeChange, label_map: LabelMap | None) -> None:
        """Store the cube's files. For an existing cube, this replaces damaged copies."""
        home = self.home
        existing = change.existing
        if change.view or change.is_repair:
            for sha256, values in _get_arrays_by_hash(change.staged.cube).items():
                if (
                    sha256 in change.info.file_hashes
                    and StoredArray.from_values(values, home).sha256 != sha256
                ):
                    raise CubeFileError(
                        CubeFault.CONCURRENT_CHANGE,
                        "its files changed while they were read; import it again",
                    )
        if label_map:
            self.stored_hashes.add(store_mask(home, label_map.mask))
        if existing and not change.view and home.files.find_fault(existing.sha256):
            change.view = build_colour_view(Cube.open(home, change.info), change.staged.bands)
        if existing and existing.label and home.files.find_fault(existing.label.mask.sha256):
            with home.read() as session:
                layers = list_layers(session, existing)
            if content := encode_label(home, existing.size, layers):
                home.files.put(content)

    def _select_layer(self, change: _CubeChange, label_map: LabelMap) -> None:
        """Set `change.layer` to what `label_map` adds to the cube's label."""
        existing = change.existing
        name = change.staged.files.label_maps[0].name
        try:
            is_stored = existing is not None and existing.id is not None
            layer = (
                select_new_layer(self.home, existing, label_map)
                if existing and is_stored
                else label_map
            )
            if layer and existing and existing.split == Split.SET_ASIDE:
                raise CubeFileError(
                    CubeFault.SET_ASIDE, "its cube is set aside; bring it back, then import again"
                )
        except UserError as error:
            self.report.add_error(name, error)
            return
        key = (change.info.raw.sha256, compute_fingerprint(label_map.mask))
        change.layer = None if key in self._added_maps else layer
        change.is_map_used = True
        self._added_maps.add(key)
        if change.layer and change.layer.origin != Origin.IMPORTED:
            reason = (
                "a model made it, wholly or in part: it is used for training but not for scoring, "
                "and people's marks and maps take precedence"
            )
            self.report.notes.append(Diagnostic(name, reason, CubeNote.MODEL_MAP))

    def _commit(self, change: _CubeChange) -> Image:
        home, project = self.home, self.project
        info, layer = change.info, change.layer
        size = change.staged.cube.size
        bands = change.staged.bands.model_dump()
        view_sha256 = home.files.put(change.view.png) if change.view else None
        layer_sha256 = store_mask(home, layer.mask) if layer else None
        if layer and layer_sha256:
            precompute_label(home, change.existing, size, layer_sha256, layer.origin)
        with home.write(project) as session:
            self._check_not_erased(session, info, change.patient)
            project_row = session.get_one(Project, project.id)
            image = self._find_existing(session, info)
            is_unchanged = (image and image.cube) == (change.existing and change.existing.cube)
            if project_row.bands not in (None, bands) or not is_unchanged:
                raise CubeFileError(
                    CubeFault.CONCURRENT_CHANGE,
                    "another import changed the project meanwhile; import it again",
                )
            project_row.bands = bands
            if image is None:
                stems = session.scalars(select(Image.stem).where(Image.project_id == project.id))
                used_stems = {stem.casefold() for stem in stems}
                image = Image(
                    project_id=project.id,
                    name=change.staged.files.file.name,
                    stem=claim_stem(f"{change.staged.files.stem}.x", info.raw.sha256, used_stems),
                    width=size[0],
                    height=size[1],
                    duplicate_group=info.raw.sha256,
                )
            if change.view and view_sha256:
                record_cube(session, image, info, view_sha256, change.view.thumbnail)
            if patient := change.patient:
                image.patient = patient.name
                image.details = patient.details or image.details
            if layer and layer_sha256:
                user_id = get_or_create_user(session, self.options.by).id
                record_label_map(home, session, image, user_id, layer_sha256, layer.origin)
        project.bands = bands
        return image
