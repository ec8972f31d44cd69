"""Write an export atomically to a directory, or to a ZIP file."""

import shutil
import zipfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO

from annotator.datasets.exporting.builder import ExportBuilder
from annotator.datasets.exporting.options import ExportOptions
from annotator.datasets.exporting.release_changes import ReleaseChanges
from annotator.datasets.exporting.releases import VersionConflictError
from annotator.formats.manifest import MANIFEST_FILENAME, Manifest, read_manifest
from annotator.formats.provenance import ReviewStatus
from annotator.formats.writer import HELD_OUT_SPLITS
from annotator.projects import pseudonyms
from annotator.projects.audit_events import record_copy
from annotator.storage.blob_store import hash_bytes, hash_file
from annotator.storage.home import Home
from annotator.storage.models import OWNER_NAME, Project
from annotator.utils.errors import ConflictError
from learner.core.types import Progress, ignore_progress

_IGNORED_FILENAMES = {".DS_Store", "Thumbs.db", "desktop.ini"}
_STAGING_DIRECTORY = ".annotator-export.partial"  # holds `new`, and `old` during the swap


@dataclass(frozen=True)
class ExportReport:
    folder: str
    photos: int
    masks: int
    unreviewed: int = 0  # of `masks`, those that a model made and no verdict has accepted
    partial: int = 0  # partial labels, which are in a directory of their own and not in `masks`
    held_out: dict[str, int] = field(default_factory=dict)  # test and withheld photos, by directory
    version: str | None = None
    changes: ReleaseChanges | None = None  # if it is published, since the last numbered version
    notes: list[str] = field(default_factory=list)


def export_folder(
    home: Home,
    project: Project,
    out: Path | str,
    options: ExportOptions | None = None,
    progress: Progress = ignore_progress,
) -> ExportReport:
    """Write the data set. `out` is new, empty, or an unchanged export, which is replaced.

    A numbered version is never replaced, and its number is never given to other content.
    """
    out = Path(out).resolve()
    builder = ExportBuilder(home, project, options or ExportOptions())
    with home.exclusive_lock(
        f"export-{hash_bytes(bytes(out))[:16]}", f"An export to {out} is under way."
    ):
        earlier_manifest = _check_output_directory(out, project)
        _check_version_kept(out, earlier_manifest, builder.manifest, {"release", "layout"})
        record_copy(home, project, "export", out)
        _write_directory(builder, out, earlier_manifest, progress)
        if earlier_manifest and any(photo.redacted for photo in builder.manifest.photos):
            # The hash marks it as complete, so that a redaction no longer lists the earlier one.
            record_copy(home, project, "export", out, sha256=hash_file(out / MANIFEST_FILENAME))
    photos = builder.manifest.photos
    held_out_counts = Counter(
        PurePosixPath(photo.file).parts[0] for photo in photos if photo.split in HELD_OUT_SPLITS
    )
    return ExportReport(
        folder=str(out),
        photos=len(builder.images),
        masks=sum(bool(image.label) for image in builder.images),
        unreviewed=sum(
            photo.label.status == ReviewStatus.UNREVIEWED for photo in photos if photo.label
        ),
        partial=sum(photo.partial_label is not None for photo in photos),
        held_out=dict(sorted(held_out_counts.items())),
        version=builder.release.info.version if builder.release else None,
        changes=builder.release.changes if builder.release else None,
        notes=list(builder.generate_notes()),
    )


def _check_version_kept(
    directory: Path, earlier: Manifest | None, manifest: Manifest, fields: set[str] | None = None
) -> None:
    """Raise if `earlier` is of a numbered version, and differs in `fields` or else in any."""
    version = earlier.release.version if earlier and earlier.release else None
    if (
        earlier
        and version
        and earlier.model_dump(include=fields) != manifest.model_dump(include=fields)
    ):
        raise VersionConflictError(
            version,
            f"{directory} holds version {version}, which is never replaced. Name a new directory.",
        )


def _write_directory(
    builder: ExportBuilder,
    output_directory: Path,
    earlier_manifest: Manifest | None,
    progress: Progress,
) -> None:
    new_directory = output_directory / _STAGING_DIRECTORY / "new"
    old_directory = output_directory / _STAGING_DIRECTORY / "old"
    if (
        old_directory.exists() and not (output_directory / MANIFEST_FILENAME).exists()
    ):  # a killed export left parts of two
        for path in _list_outside_staging(output_directory):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    shutil.rmtree(output_directory / _STAGING_DIRECTORY, ignore_errors=True)
    try:
        for directory in ("", *builder.directories):
            (new_directory / directory).mkdir(parents=True)
        for name, content in builder.generate_files(progress):
            (new_directory / name).parent.mkdir(parents=True, exist_ok=True)
            (new_directory / name).write_bytes(content)
        _check_version_kept(output_directory, earlier_manifest, builder.manifest)
        builder.record_version()
    except BaseException:
        shutil.rmtree(output_directory / _STAGING_DIRECTORY, ignore_errors=True)
        raise
    # The manifest is removed first and added last, so its presence marks a complete export.
    old_directory.mkdir()
    for path in _list_outside_staging(output_directory):
        path.rename(old_directory / path.name)
    for path in sorted(new_directory.iterdir(), key=lambda path: path.name == MANIFEST_FILENAME):
        path.rename(output_directory / path.name)
    shutil.rmtree(output_directory / _STAGING_DIRECTORY)


def _list_outside_staging(output_directory: Path) -> list[Path]:
    return sorted(
        set(output_directory.iterdir()) - {output_directory / _STAGING_DIRECTORY},
        key=lambda path: path.name != MANIFEST_FILENAME,
    )


def _check_output_directory(output_directory: Path, project: Project) -> Manifest | None:
    """Raise unless the directory may be replaced. Return the manifest of the export in it."""
    if output_directory.is_file():
        raise ConflictError(
            "output directory", f"{output_directory} is a file. Name a new or empty directory."
        )
    swap_directories = (
        [
            output_directory / _STAGING_DIRECTORY / "old",
            output_directory / _STAGING_DIRECTORY / "new",
        ]
        if (output_directory / _STAGING_DIRECTORY / "old").exists()
        else []
    )
    manifests = [read_manifest(directory) for directory in (output_directory, *swap_directories)]
    project_manifests = [
        manifest
        for manifest in manifests
        if manifest and manifest.source == pseudonyms.hash_project(project)
    ]
    exported_files = {entry for manifest in project_manifests for entry in manifest.files.items()}
    exported_names = {name for name, _ in exported_files}
    for path in output_directory.rglob("*"):
        name = path.relative_to(output_directory).as_posix()
        is_export_file = name.startswith(f"{_STAGING_DIRECTORY}/") or (
            name == MANIFEST_FILENAME and manifests[0] in project_manifests
        )
        if is_export_file or path.name in _IGNORED_FILENAMES or path.is_dir():
            continue
        if name not in exported_names or (name, hash_file(path)) not in exported_files:
            raise ConflictError(
                "output directory",
                f"{output_directory} holds {name}, which is not from an export of this project or "
                "has changed since. Name a new or empty directory.",
            )
    return manifests[0]


def export_zip(
    home: Home,
    project: Project,
    file: IO[bytes],
    by: str = OWNER_NAME,
    options: ExportOptions | None = None,
    progress: Progress = ignore_progress,
) -> list[str]:
    """Write the data set to `file` as a ZIP archive, and record that `by` downloaded it.

    Returns the notes of an `ExportReport`.
    """
    builder = ExportBuilder(home, project, options or ExportOptions())
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in builder.generate_files(progress):
            archive.writestr(name, content)
    builder.record_version(by)
    record_copy(home, project, "export", f"downloaded by {by}", by)
    return list(builder.generate_notes())
