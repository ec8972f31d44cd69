"""One import of photos: plan it, show the plan, and commit."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath

from sqlalchemy import select

from annotator.datasets.importing.accounting import complete_plan
from annotator.datasets.importing.annotation_files import Annotations
from annotator.datasets.importing.archive_index import get_archive_index
from annotator.datasets.importing.archives import extract_archives
from annotator.datasets.importing.contact_sheet import write_contact_sheet
from annotator.datasets.importing.diagnostics import DiagnosticCode
from annotator.datasets.importing.directory_names import (
    find_test_directories,
    get_named_directory,
    has_test_word,
    is_role_directory,
    is_test_root,
)
from annotator.datasets.importing.dry_run import open_disposable_copy
from annotator.datasets.importing.duplicate_names import DuplicateNameCounter
from annotator.datasets.importing.export_metadata import (
    load_manifest_entries,
    restore_from_manifest,
)
from annotator.datasets.importing.image_loader import ImageLoader
from annotator.datasets.importing.mask_loading import create_mask_loader
from annotator.datasets.importing.mask_matching import Pair
from annotator.datasets.importing.mask_validation import Polarity
from annotator.datasets.importing.options import ImportOptions, ImportReport
from annotator.datasets.importing.pairing import find_pairs
from annotator.datasets.importing.patient_sources import find_patients
from annotator.datasets.importing.persistence import commit_staged_images
from annotator.datasets.importing.plan import FileRole, ImportPlan, PlannedFile
from annotator.datasets.importing.staged_image import StagedImage
from annotator.formats.registry import list_conventions
from annotator.imaging.image_io import FORMAT_NAMES
from annotator.imaging.masks import format_hex_colour
from annotator.projects import pseudonyms
from annotator.projects.modality import Capability, require_capability
from annotator.projects.tombstones import load_tombstones
from annotator.storage.garbage_collection import protect_from_gc, remove_unreferenced
from annotator.storage.home import Home
from annotator.storage.models import HUMAN_ORIGINS, Image, Project, Split
from annotator.utils.errors import InvalidValueError, NotFoundError
from learner.core.parallel import parallel_map
from learner.core.types import Progress, ignore_progress


class NoPhotosError(NotFoundError):
    def __init__(self, location: Path | str) -> None:
        super().__init__("photos", location, f"There are no photos ({FORMAT_NAMES}) in {location}.")


def import_folder(
    home: Home,
    project: Project,
    path: Path | str,
    options: ImportOptions | None = None,
    progress: Progress = ignore_progress,
    show_plan: Callable[[ImportPlan], None] = lambda _plan: None,
) -> ImportReport:
    """Import the photos at or below `path`, which may be a ZIP archive, and their masks.

    A bad file is named in the report's `problems`, and the rest are imported. `show_plan` is
    called before the project changes; the report has the same plan.

    Raises:
        DoubtfulGroupingError: The patients are in doubt, and nothing was stored.
    """
    options = options or ImportOptions()
    require_capability(project, Capability.PHOTO_IMPORT)
    if options.has_cube_options:
        raise InvalidValueError(
            "options", "References, white plates and bands are for cubes: init --preset pig-skin."
        )
    with extract_archives(home, Path(path), options, progress) as (root, options):
        masks = options.masks and _get_dataset_root(options.masks)
        options = replace(options, masks=masks)
        return _import_files(home, project, _get_dataset_root(root), options, progress, show_plan)


def _get_dataset_root(path: Path) -> Path:
    """Return the directory of a data set's description, such as `data.yaml`, or else `path`."""
    is_description = any(entry.is_dataset_description(path) for entry in list_conventions())
    return path.parent if is_description and path.is_file() else path


def _import_files(
    home: Home,
    project: Project,
    path: Path,
    options: ImportOptions,
    progress: Progress,
    show_plan: Callable[[ImportPlan], None],
) -> ImportReport:
    if options.dry_run:
        with open_disposable_copy(home) as home_copy:
            staged_images, report = stage_directory(home_copy, project, path, options, progress)
            commit_staged_images(
                home_copy, project, staged_images, options, report, progress, show_plan
            )
        return report
    with protect_from_gc(home):
        staged_images, report = stage_directory(home, project, path, options, progress)
        commit_staged_images(home, project, staged_images, options, report, progress, show_plan)
        imported_names = {file.name for file in report.plan.files if file.role == FileRole.PHOTO}
        labelled_images = [
            staged_image
            for staged_image in staged_images
            if staged_image.masks and staged_image.source_name in imported_names
        ]
        if options.contact_sheet and labelled_images:
            report.contact_sheet = str(write_contact_sheet(home, project, labelled_images))
    remove_unreferenced(
        home, {sha256 for staged_image in staged_images for sha256 in staged_image.file_hashes}
    )
    return report


def stage_directory(
    home: Home, project: Project, path: Path, options: ImportOptions, progress: Progress
) -> tuple[list[StagedImage], ImportReport]:
    """Read and check the files, and store those that pass. The project is not changed."""
    report = ImportReport(dry_run=options.dry_run, problems=[*get_archive_index().problems])
    if (options.test or options.cohort) and options.origin not in HUMAN_ORIGINS:
        raise InvalidValueError(
            "origin", "Test masks must be made by people. Drop --test or --origin model."
        )
    if options.reader is not None and options.origin not in HUMAN_ORIGINS:
        raise InvalidValueError(
            "origin", "A reader's masks are a person's. Drop --reader or --origin model."
        )
    if options.invert and (len(project.classes) > 1 or options.class_map):
        raise InvalidValueError(
            "invert", "--invert is for masks of one class. Name the colours in --class-map."
        )

    pairs, annotations = find_pairs(path, options.masks, report)
    if not pairs and not report.problems:
        raise NoPhotosError(get_archive_index().get_source_path(path))
    if (options.reader or options.review) and not any(pair.masks for pair in pairs):
        raise InvalidValueError(
            "masks", "--reader and --review are about masks, and none were found. Use --masks."
        )
    read_pair = _create_pair_reader(home, project, path, pairs, options, report)
    results = []
    for done_count, staged_image in enumerate(parallel_map(read_pair, pairs, io_bound=True), 1):
        progress("Reading photos", done_count, len(pairs))
        report.problems += staged_image.problems
        report.notes += staged_image.notes
        results.append(staged_image)
    staged_images = [staged_image for staged_image in results if staged_image.sha256]
    _drop_inverted_masks(staged_images, report)
    _drop_inconsistent_palette_masks(staged_images, report)
    _drop_one_based_masks(staged_images, report)
    _report_unlabelled_photos(staged_images, report)
    files = dict(_get_planned_files(pairs, results, annotations, report))
    report.plan = complete_plan(path, options, report, files)
    return staged_images, report


def _create_pair_reader(
    home: Home,
    project: Project,
    path: Path,
    pairs: Sequence[Pair],
    options: ImportOptions,
    report: ImportReport,
) -> Callable[[Pair], StagedImage]:
    """Return a function that stages one pair. All checks that stop the import run first."""
    photos = [pair.photo for pair in pairs]
    entries = load_manifest_entries(photos, project, has_class_map=bool(options.class_map))
    root = path.resolve()
    source_root = get_archive_index().get_source_path(root)  # the same in every import
    is_file = path.is_file()
    counter = DuplicateNameCounter(home, project, {photo.name: photo for photo in photos})
    unlisted_names = [photo.name for photo in photos if photo.path not in entries]
    # An export's directories are its layout, and its manifest has the patients.
    names = unlisted_names if options.patient_folders else [photo.name for photo in photos]
    patients = find_patients(names, options, report, root, counter.count_photos)
    infers_test = options.test is None and not options.cohort
    test_names = _find_test_photos(root, unlisted_names, report) if infers_test else set()
    with home.read() as session:
        existing_hashes = set(
            session.scalars(select(Image.sha256).where(Image.project_id == project.id))
        )
        tombstones = load_tombstones(session, project)
    mask_loader = create_mask_loader(home, project, pairs, options, report)
    loader = ImageLoader(home, project, options, existing_hashes, tombstones, mask_loader)
    export_options = replace(options, invert=False, keep_empty=True)
    export_loader = replace(loader, mask_loader=replace(mask_loader, options=export_options))
    hashes_by_pseudonym = (
        {pseudonyms.hash_image(project, sha256): sha256 for sha256 in existing_hashes}
        if entries
        else {}
    )

    @cache
    def hash_path(file_path: Path) -> list[str]:
        path_hash = pseudonyms.compute_keyed_hash(project, f"path {file_path.as_uri()}", 10)
        return (
            [path_hash]
            if file_path == file_path.parent
            else [path_hash, *hash_path(file_path.parent)]
        )

    def read_pair(pair: Pair) -> StagedImage:
        name = pair.photo.name
        exported = entries.get(pair.photo.path)
        is_exported_test = exported is not None and exported.entry.split == Split.TEST
        staged_image = StagedImage(
            name,
            is_test=bool(options.test or options.cohort) or is_exported_test or name in test_names,
            cohort=options.cohort and options.cohort.strip(),
            patient=patients.get(name),
            path_hashes=hash_path(source_root if is_file else source_root / name),
            root_hash=hash_path(source_root)[0],
            source_name=pair.photo.container_name or name,
        )
        (export_loader if exported and exported.entry.label else loader).read_pair(
            pair, staged_image
        )
        staged_image.file_hashes = [
            staged_image.sha256,
            *(mask.sha256 for mask in staged_image.masks),
        ]
        if exported:
            pseudonym = pair.photo.stem.partition("_")[0]  # nnU-Net appends a channel number
            restore_from_manifest(staged_image, exported, hashes_by_pseudonym.get(pseudonym))
        return staged_image

    return read_pair


def _find_test_photos(root: Path, names: Sequence[str], report: ImportReport) -> set[str]:
    """Return the `names` that lie in a test set's directory, which may be `root` itself."""
    root_directory = root if root.is_dir() else root.parent
    source_directory = get_archive_index().get_source_path(root_directory)
    if names and any(map(is_test_root, {root_directory, source_directory})):
        return set(names)
    directories = {name: PurePosixPath(name).parent for name in names}
    test_directories = find_test_directories(set(directories.values()))
    root_name = get_named_directory(root_directory).name
    root_names = [root_name] if is_role_directory(root_name) else []
    ambiguous_names = [
        name
        for directory in sorted(set(directories.values()) - test_directories)
        for name in (*root_names, *directory.parts)
        if has_test_word(name)
    ]
    if ambiguous_names:
        reason = "its photos join the pool; if it is a test set, import it again with --test"
        report.add_note(f"{ambiguous_names[0]}/", reason, DiagnosticCode.POSSIBLE_TEST_DIRECTORY)
    return {name for name, directory in directories.items() if directory in test_directories}


def _get_planned_files(
    pairs: Sequence[Pair],
    staged_images: Sequence[StagedImage],
    annotations: Annotations,
    report: ImportReport,
) -> Iterator[tuple[Path, PlannedFile]]:
    """Yield the role of each file that was read. A later entry for a path overrides an earlier."""
    for file, reason in annotations.skipped:
        yield file.path, PlannedFile(file.name, FileRole.SKIPPED, reason)
    for file in annotations.consumed:
        role = FileRole.MASK if annotations.is_in_mask_directory(file) else FileRole.ANNOTATION
        yield file.path, PlannedFile(file.name, role)
    reasons = {diagnostic.file: diagnostic.reason for diagnostic in report.problems}
    for pair, staged_image in zip(pairs, staged_images, strict=True):
        photo_name = staged_image.source_name
        for mask in (mask for mask in pair.masks if not mask.annotation):
            if (
                any(staged_mask.name == mask.display_name for staged_mask in staged_image.masks)
                or staged_image.is_erased
            ):
                yield mask.path, PlannedFile(mask.name, FileRole.MASK, image=photo_name)
                continue
            if not staged_image.sha256:
                reason = f"its photo {photo_name} is refused"
            else:
                reason = reasons.get(mask.display_name, f"{photo_name} has another mask")
            yield mask.path, PlannedFile(mask.name, FileRole.SKIPPED, reason)
        if staged_image.sha256:
            yield pair.photo.path, PlannedFile(photo_name, FileRole.PHOTO)
        else:
            reason = staged_image.problems[0].reason
            yield pair.photo.path, PlannedFile(photo_name, FileRole.SKIPPED, reason)


def _drop_inverted_masks(staged_images: Sequence[StagedImage], report: ImportReport) -> None:
    """Refuse masks that look black on white; where most do, the unclear ones too."""
    polarity_counts = Counter(
        mask.polarity for staged_image in staged_images for mask in staged_image.masks
    )
    refused_polarities = {Polarity.BLACK_ON_WHITE}
    if polarity_counts[Polarity.BLACK_ON_WHITE] > polarity_counts[Polarity.WHITE_ON_BLACK]:
        refused_polarities.add(Polarity.UNCLEAR)
    for staged_image in staged_images:
        for mask in [mask for mask in staged_image.masks if mask.polarity in refused_polarities]:
            staged_image.masks.remove(mask)
            report.add_problem(
                mask.name,
                "it looks drawn in black on white; import again with --invert if so, "
                "or with --no-invert if white is right",
                DiagnosticCode.INVERTED_MASK,
            )


def _drop_inconsistent_palette_masks(
    staged_images: Sequence[StagedImage], report: ImportReport
) -> None:
    """Refuse all palette masks if they give one index different colours.

    A palette's indices are class numbers only if every file gives them the same colours.
    """
    entries = {
        entry
        for staged_image in staged_images
        for mask in staged_image.masks
        for entry in mask.palette.items()
    }
    if len(entries) > len(dict(entries)):
        for staged_image in staged_images:
            for mask in [mask for mask in staged_image.masks if mask.palette]:
                staged_image.masks.remove(mask)
                colours = ", ".join(map(format_hex_colour, mask.palette.values()))
                reason = f"the masks' palettes disagree; give its colours ({colours}) a --class-map"
                report.add_problem(mask.name, reason, DiagnosticCode.INCONSISTENT_PALETTES)


def _drop_one_based_masks(staged_images: Sequence[StagedImage], report: ImportReport) -> None:
    """Refuse the masks without background if they are the majority.

    A mask without a 0 is a close-up if most masks have one, and may else be numbered from 1.
    """
    masks = [(staged_image, mask) for staged_image in staged_images for mask in staged_image.masks]
    masks_without_background = [
        (staged_image, mask) for staged_image, mask in masks if mask.background_error
    ]
    if 2 * len(masks_without_background) > len(masks):
        for staged_image, mask in masks_without_background:
            staged_image.masks.remove(mask)
            report.add_problem(mask.name, str(mask.background_error), DiagnosticCode.NO_BACKGROUND)


def _report_unlabelled_photos(staged_images: Sequence[StagedImage], report: ImportReport) -> None:
    if unannotated_names := [
        staged_image.name
        for staged_image in staged_images
        if staged_image.has_empty_annotation and not staged_image.masks
    ]:
        report.add_note(
            unannotated_names[0],
            f"left unlabelled, as nothing is drawn on it ({len(unannotated_names)} in all); "
            "if they were looked at and are clear, import again with --keep-empty",
            DiagnosticCode.EMPTY_ANNOTATION,
        )
    if test_names := [
        staged_image.name
        for staged_image in staged_images
        if staged_image.is_test and not staged_image.masks
    ]:
        report.add_note(
            test_names[0],
            f"a test photo scores nothing until it has a mask ({len(test_names)} in all)",
            DiagnosticCode.UNLABELLED_TEST_PHOTO,
        )
