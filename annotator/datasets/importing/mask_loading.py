"""Load the masks of one photo into the file store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from annotator.datasets.importing.class_map import (
    PartialMaskError,
    check_file_classes,
    find_class_version,
    match_labels,
    parse_class_map,
)
from annotator.datasets.importing.diagnostics import Diagnostic, DiagnosticCode
from annotator.datasets.importing.discovery import InputFile
from annotator.datasets.importing.label_history import LabelHistory
from annotator.datasets.importing.mask_attribution import LoadedMask, MaskAttributor
from annotator.datasets.importing.mask_decoding import (
    NoBackgroundError,
    read_mask,
    read_palette,
)
from annotator.datasets.importing.mask_matching import Pair
from annotator.datasets.importing.mask_provenance import MaskSource, SourceIndex
from annotator.datasets.importing.mask_validation import (
    check_label_area,
    check_same_size,
    detect_polarity,
    fit_to_photo,
)
from annotator.datasets.importing.options import (
    ImportOptions,
    ImportReport,
    MaskOrientation,
)
from annotator.datasets.importing.staged_image import StagedImage
from annotator.datasets.importing.staged_mask import StagedMask
from annotator.formats.annotation import (
    IGNORED_CLASS,
    ImageAnnotation,
    check_omitted_shapes,
    normalize_label,
    rasterize_annotation,
)
from annotator.formats.registry import list_conventions
from annotator.imaging import image_io
from annotator.imaging.masks import Colour, get_unique_values, store_mask
from annotator.imaging.near_duplicates import is_same_scene
from annotator.projects.class_mapping import get_class_mapping
from annotator.storage.home import Home
from annotator.storage.models import HUMAN_ORIGINS, Origin, Project
from annotator.utils.errors import FileFormatError, UserError
from learner.core.types import ClassMap, Pixels


class ModelMaskError(FileFormatError):
    """A model made the mask, and a person's mask is required."""


class EmbeddedImageMismatchError(FileFormatError):
    """An annotation file embeds a different photo from the one that it names."""


@dataclass(frozen=True)
class MaskLoader:
    home: Home
    project: Project
    class_ids_by_colour: dict[Colour, int] | None  # for mask images
    class_ids_by_label: Mapping[str, int]  # for annotation files
    options: ImportOptions
    attributor: MaskAttributor

    def load_masks(
        self, pair: Pair, staged_image: StagedImage, pixels: Pixels, orientation: int
    ) -> None:
        lossy_suffixes = image_io.SUFFIXES_BY_FORMAT["JPEG"]
        first_by_author: dict[str | None, tuple[str, ClassMap]] = {}  # by author
        for file in sorted(pair.masks, key=lambda file: file.path.suffix.lower() in lossy_suffixes):
            try:
                if file.annotation is None:
                    loaded_mask, staged_mask = self._load_mask_image(file, staged_image)
                elif result := self._load_annotation(file, file.annotation, staged_image):
                    loaded_mask, staged_mask = result
                else:
                    staged_image.has_empty_annotation = True
                    continue
                self._resolve_origin(staged_mask, staged_image)
                staged_mask.names_current_classes = self._names_current_classes(loaded_mask.source)
                mask_orientation = (
                    MaskOrientation.UPRIGHT if loaded_mask.source else self.options.mask_orientation
                )
                mask = fit_to_photo(
                    loaded_mask.mask, pixels, staged_image.size, orientation, mask_orientation
                )
            except UserError as error:
                staged_image.problems.append(Diagnostic.from_error(file.display_name, error))
                continue
            first_name, first_mask = first_by_author.setdefault(
                staged_mask.author, (file.display_name, mask)
            )
            if first_mask is mask:
                has_no_overrides = self.class_ids_by_colour is None and self.options.invert is None
                is_binary = has_no_overrides and len(self.project.classes) == 1
                if is_binary and not _has_known_polarity(file, loaded_mask.source):
                    staged_mask.polarity = detect_polarity(mask, pixels)
                staged_mask.sha256 = store_mask(self.home, mask)
                staged_image.masks.append(staged_mask)
            elif np.count_nonzero(first_mask != mask) > 0.02 * np.count_nonzero(first_mask):
                reason = f"its photo has another, different mask, {first_name}; keep one"
                staged_image.problems.append(
                    Diagnostic(file.display_name, reason, DiagnosticCode.CONFLICTING_MASKS)
                )
                return staged_image.masks.clear()

    def _resolve_origin(self, staged_mask: StagedMask, staged_image: StagedImage) -> None:
        """Apply `--origin model`, and refuse a model's mask where a person's is required."""
        default_origin = self.options.origin
        if staged_mask.origin == Origin.IMPORTED or (
            default_origin not in HUMAN_ORIGINS and staged_mask.origin != Origin.MODEL
        ):
            staged_mask.origin = default_origin
            staged_mask.accepted_by = None
        if staged_image.is_test and staged_mask.origin not in HUMAN_ORIGINS:
            raise ModelMaskError("a model made it, as `predict` does; test masks need a person")
        if self.options.reader is not None and staged_mask.origin == Origin.MODEL:
            raise ModelMaskError(
                "it is a model's mask, not the reader's; import it without --reader"
            )

    def _load_mask_image(
        self, file: InputFile, staged_image: StagedImage
    ) -> tuple[LoadedMask, StagedMask]:
        content = file.read_bytes()
        class_count = len(self.project.classes)
        source = self.attributor.sources.find_source(file, content, staged_image.sha256)
        if source and self.class_ids_by_colour is None:
            check_file_classes(self.project, source.provenance.classes)
        background_error = None
        try:
            mask = read_mask(content, class_count, self.class_ids_by_colour, stem=file.stem)
        except NoBackgroundError as error:  # the import's other masks decide whether it is valid
            mask = error.mask
            background_error = str(error)
        if self.options.invert and not _has_known_polarity(file, source):
            mask = 1 - mask
        loaded_mask = LoadedMask(file, staged_image.sha256, mask, source)
        staged_mask = self.attributor.attribute_mask_image(loaded_mask, content)
        staged_mask.background_error = background_error
        if staged_mask.is_edited or not source:
            check_label_area(mask)
        palette = (
            read_palette(content) if class_count > 1 and self.class_ids_by_colour is None else {}
        )
        if palette and palette.keys() == get_unique_values(mask):
            staged_mask.palette = palette
        return loaded_mask, staged_mask

    def _names_current_classes(self, source: MaskSource | None) -> bool:
        """Return whether the file says that it has the current classes.

        Raises `PartialMaskError` if the file says that it predates a class.
        """
        if self.options.class_map or source is None:
            return False
        version = find_class_version(self.project, source.provenance.classes)
        if version is not None and not get_class_mapping(self.project, version).is_exact:
            raise PartialMaskError(source.provenance.classes)
        return version == self.project.class_version

    def _load_annotation(
        self, file: InputFile, annotation: ImageAnnotation, staged_image: StagedImage
    ) -> tuple[LoadedMask, StagedMask] | None:
        """Return None if nothing is drawn, and that does not mean an empty label."""
        class_ids = {
            self.class_ids_by_label[normalize_label(shape.label)] for shape in annotation.shapes
        } - {IGNORED_CLASS}
        source = self.attributor.sources.find_source(file, b"", staged_image.sha256)
        is_label = bool(class_ids or source or annotation.is_complete or self.options.keep_empty)
        size = annotation.size or staged_image.size
        if not (is_label or annotation.omitted_shapes):
            return None
        if size[::-1] != staged_image.size:  # else it may have been drawn before a rotation
            check_same_size(size, staged_image.size)
        if annotation.read_embedded_image and not is_same_scene(
            annotation.read_embedded_image(), staged_image.thumbnail
        ):
            raise EmbeddedImageMismatchError(
                f"the image inside it is not {staged_image.name}; one was renamed"
            )
        mask, notes = rasterize_annotation(annotation, self.class_ids_by_label, size)
        check_omitted_shapes(annotation, self.class_ids_by_label, mask)
        staged_image.notes += [
            Diagnostic(file.display_name, note, DiagnosticCode.SHAPES_ADJUSTED)
            for note in (*annotation.notes, *notes)
        ]
        if not is_label:
            return None
        loaded_mask = LoadedMask(file, staged_image.sha256, mask, source)
        staged_mask = self.attributor.attribute_annotation(loaded_mask, annotation)
        if staged_mask.is_edited or not source:
            check_label_area(mask, has_shapes=max(class_ids, default=0) > 0)
        return loaded_mask, staged_mask


def _has_known_polarity(file: InputFile, source: MaskSource | None) -> bool:
    return bool(file.annotation or source) or any(
        conventions.has_known_polarity(file.stem) for conventions in list_conventions()
    )


def create_mask_loader(
    home: Home,
    project: Project,
    pairs: Sequence[Pair],
    options: ImportOptions,
    report: ImportReport,
) -> MaskLoader:
    masks = [mask for pair in pairs for mask in pair.masks]
    labels = [
        (mask, shape.label) for mask in masks if mask.annotation for shape in mask.annotation.shapes
    ]
    class_ids = match_labels((label for _, label in labels), options.class_map, project.classes)
    if len(project.classes) == 1 and not options.class_map:
        expected_labels = (normalize_label(project.classes[0]), "background")
        for mask, label in labels:
            if normalize_label(label) not in expected_labels:
                reason = f"the only label, {label!r}, is read as {project.classes[0]}"
                report.add_note(mask.container_name, reason, DiagnosticCode.LABEL_MAPPED)
                break
    colours = None
    if options.class_map and any(not mask.annotation for mask in masks):
        colours = parse_class_map(options.class_map, project.classes)
    sources = SourceIndex(masks, project.classes)
    history = LabelHistory(home, project)
    attributor = MaskAttributor(sources, history, class_ids, bool(options.class_map))
    return MaskLoader(home, project, colours, class_ids, options, attributor)
