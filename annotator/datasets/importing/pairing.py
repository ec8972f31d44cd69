"""Separate masks from photos, and pair them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from annotator.datasets.importing.annotation_files import Annotations, find_annotations
from annotator.datasets.importing.diagnostics import DiagnosticCode
from annotator.datasets.importing.directory_names import PHOTO_WORDS, strip_role_words
from annotator.datasets.importing.discovery import InputFile, find_image_files
from annotator.datasets.importing.export_metadata import remove_skipped_files
from annotator.datasets.importing.mask_detection import ImageKind, classify_image
from annotator.datasets.importing.mask_matching import (
    Pair,
    attach_masks,
    generate_photo_stems,
    is_named_as_mask,
)
from annotator.datasets.importing.options import ImportReport
from annotator.formats.registry import get_reader_suffixes, list_conventions
from annotator.utils.errors import InvalidValueError
from learner.core.parallel import parallel_map

_STEM_TAG = re.compile(r"[ _.-][^ _.-]*$")


class _MaskClassifier:
    """Classifies each file by its pixels, its name and the other files with a related name."""

    def __init__(self, files: Sequence[InputFile], masks_elsewhere: bool) -> None:
        self._masks_elsewhere = masks_elsewhere
        kinds = parallel_map(lambda file: classify_image(file.path, is_named_as_mask(file)), files)
        self._kinds = dict(zip(files, kinds, strict=True))
        files_by_location = defaultdict(list)
        for file in files:
            files_by_location[file.stem.casefold(), strip_role_words(file.directories)].append(file)
        self._min_scores = {
            location: min(map(self._get_mask_score, group))
            for location, group in files_by_location.items()
        }
        self._stems = {file.stem.casefold() for file in files}
        self._photo_stems = {
            file.stem.casefold() for file in files if self._kinds[file] <= ImageKind.PHOTO
        }

    def is_mask(self, file: InputFile) -> bool:
        kind = self._kinds[file]
        stems = list(generate_photo_stems(file))
        extends_other_stem = any(stem in self._stems for stem in stems if stem != stems[0])
        if kind == ImageKind.UNREADABLE:
            return extends_other_stem
        is_illustration = kind == ImageKind.FLAT_COLOURS and self._photo_stems.isdisjoint(stems)
        if kind == ImageKind.PHOTO or is_illustration:
            return False
        if _is_in_label_directory(file):
            return True
        if is_named_as_mask(file) and (extends_other_stem or not self._masks_elsewhere):
            return True
        if kind == ImageKind.BLACK_AND_WHITE and not _is_in_photo_directory(file):
            return True
        return not self._masks_elsewhere and self._is_beside_photo(file, stems)

    def _get_mask_score(self, file: InputFile) -> tuple[ImageKind, bool]:
        return self._kinds[file], file.path.suffix.lower() == ".png"

    def _is_beside_photo(self, file: InputFile, stems: Sequence[str]) -> bool:
        """Return whether a neighbour with one of `stems` resembles a mask less than `file`."""
        score = self._get_mask_score(file)
        directories = strip_role_words(file.directories)
        return any(self._min_scores.get((stem, directories), score) < score for stem in stems)


def _is_in_label_directory(file: InputFile) -> bool:
    names = file.directories[-1:]
    return any(entry.is_label_directory(name) for entry in list_conventions() for name in names)


def _is_in_photo_directory(file: InputFile) -> bool:
    return any(re.fullmatch(PHOTO_WORDS, name.casefold()) for name in file.directories[-1:])


def split_images_and_masks(
    files: Sequence[InputFile], *, masks_elsewhere: bool = False
) -> tuple[list[InputFile], list[InputFile]]:
    """Return the photos and the masks. A name does not decide: `heel_lesion.jpg` may be a photo."""
    masks = set(filter(_MaskClassifier(files, masks_elsewhere).is_mask, files))
    return [file for file in files if file not in masks], [file for file in files if file in masks]


def find_pairs(
    path: Path, mask_source: Path | None, report: ImportReport
) -> tuple[list[Pair], Annotations]:
    """Return each photo below `path` with its masks, and the annotation files that were read.

    Masks come from `mask_source` if it is given, and else from `path`.
    """
    if _is_annotation_file(path):
        raise InvalidValueError(
            "path", f"Name the photos' folder: `annotator import FOLDER --masks {path.name}`."
        )
    annotations = find_annotations(mask_source or path, report)
    photos, masks = _find_photos_and_masks(path, mask_source, annotations, report)
    pairs = [Pair(photo) for photo in photos]
    root_names = set(strip_role_words(path.resolve().parts[-2:]))
    orphans = []
    for mask in attach_masks([*annotations.masks, *masks], pairs, root_names, report):
        if mask.annotation and mask.annotation.read_embedded_image:
            pairs.append(Pair(mask, [mask]))
        elif not mask.annotation or mask.annotation.shapes:
            orphans.append(mask)
    _report_orphans(orphans, pairs, report)
    return pairs, annotations


def _is_annotation_file(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in get_reader_suffixes()


def _list_images(root: Path, annotations: Annotations, report: ImportReport) -> list[InputFile]:
    files = remove_skipped_files(find_image_files(root, report, needs_labels=True), report)
    if _is_annotation_file(root):
        return []
    return [file for file in files if not annotations.is_in_mask_directory(file)]


def _find_photos_and_masks(
    path: Path, mask_source: Path | None, annotations: Annotations, report: ImportReport
) -> tuple[list[InputFile], list[InputFile]]:
    files = _list_images(path, annotations, report)
    if mask_source is None or mask_source.resolve() == path.resolve():
        return split_images_and_masks(files)
    if annotations.masks:  # any images beside an annotation file are copies of the photos
        photos, _ = split_images_and_masks(files, masks_elsewhere=True)
        return photos, []
    if path.resolve().is_relative_to(mask_source.resolve()):
        photos, _ = split_images_and_masks(files)
        _, masks = split_images_and_masks(_list_images(mask_source, annotations, ImportReport()))
        return photos, masks
    is_already_reported = mask_source.resolve().is_relative_to(path.resolve())
    masks = _list_images(
        mask_source, annotations, ImportReport() if is_already_reported else report
    )
    mask_paths = {mask.path for mask in masks}
    photos, other_masks = split_images_and_masks(
        [file for file in files if file.path not in mask_paths], masks_elsewhere=True
    )
    for file in other_masks:
        reason = "left out: it looks like a mask, and is not where --masks points"
        report.add_note(file.name, reason, DiagnosticCode.OUTSIDE_MASK_SOURCE)
    return photos, masks


def _report_orphans(
    orphans: Sequence[InputFile], pairs: Sequence[Pair], report: ImportReport
) -> None:
    labelled_stems = {pair.photo.stem.casefold() for pair in pairs if pair.masks}
    is_fully_labelled = bool(pairs) and all(pair.masks for pair in pairs)
    reason = "it is a mask, and no photo has its name"
    for mask in orphans:
        # While some photo lacks a mask, a mask without a photo is most likely a misspelt name.
        if is_fully_labelled or _is_tagged_variant(mask.stem.casefold(), labelled_stems):
            report.add_note(mask.display_name, f"left out: {reason}", DiagnosticCode.ORPHAN_MASK)
        else:
            report.add_problem(mask.display_name, reason, DiagnosticCode.ORPHAN_MASK)


def _is_tagged_variant(stem: str, stems: set[str]) -> bool:
    """Return whether `stem` is one of `stems` with tags appended, as `x_v2` is for `x`."""
    while (shorter := _STEM_TAG.sub("", stem)) != stem:
        if (stem := shorter) in stems:
            return True
    return False
