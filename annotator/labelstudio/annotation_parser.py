"""Parse a Label Studio annotation into a verdict."""

from dataclasses import dataclass, replace

import numpy as np

from annotator.datasets.importing.mask_validation import check_same_size
from annotator.formats.annotation import ImageAnnotation, normalize_label, rasterize_shapes
from annotator.formats.label_studio import (
    ACCEPT_CHOICE,
    EMPTY_CHOICE,
    FAILED_CRITERIA_CONTROL,
    REJECT_CHOICE,
    VERDICT_CONTROL,
    Annotation,
    escape_config_value,
    parse_annotation,
)
from annotator.imaging.masks import load_mask, store_empty_mask, store_mask
from annotator.labelstudio.label_names import LabelIds, resolve_label_names
from annotator.review.partial_labels import load_converted_mask, store_repair
from annotator.storage.blob_store import hash_bytes
from annotator.storage.home import Home
from annotator.storage.models import MODEL_ORIGINS, Decision, Image, Mask, Origin, Project
from annotator.utils.errors import FileFormatError, UserError
from learner.core.types import ClassMap


@dataclass(frozen=True)
class ParsedVerdict:
    decision: Decision | None  # None if the annotation is not a verdict
    mask_sha256: str | None = None  # the accepted mask, if it differs from the proposed one
    origin: Origin = Origin.IMPORTED
    criterion: str | None = None
    note: str | None = None
    problem: str | None = None
    class_version: int | None = None  # of `mask_sha256`


def hash_annotation(annotation: Annotation) -> str:
    content = annotation.model_dump_json(include={"result", "was_cancelled", "completed_by"})
    return hash_bytes(content.encode())[:16]


def _rasterize_annotation(
    parsed: ImageAnnotation, class_ids: dict[str, int], image: Image
) -> ClassMap:
    check_same_size(parsed.size or image.size, image.size)
    if (
        unknown_labels := {normalize_label(shape.label) for shape in parsed.shapes}
        - class_ids.keys()
    ):
        raise FileFormatError(
            f"its label {min(unknown_labels)!r} matches no class; map it with --class-map"
        )
    return rasterize_shapes(parsed, class_ids, image.size)


def has_mask(annotation: Annotation, keep_empty: bool) -> bool:
    if annotation.was_cancelled or annotation.is_rejection:
        return False
    parsed = parse_annotation(annotation)
    return bool(parsed.shapes) or (keep_empty and parsed.is_empty)


def parse_adopted_verdict(
    home: Home, annotation: Annotation, image: Image, label_ids: LabelIds, keep_empty: bool
) -> ParsedVerdict:
    """Parse an annotation of an adopted project, where submitting a mask accepts it."""
    parsed = parse_annotation(annotation)
    if not has_mask(annotation, keep_empty):
        notes = parsed.notes or ["nothing is drawn on it; if that means clear, add --keep-empty"]
        return ParsedVerdict(
            None, note=None if parsed.shapes or annotation.was_cancelled else notes[0]
        )
    try:
        sha256 = store_mask(home, _rasterize_annotation(parsed, label_ids.class_ids, image))
    except UserError as error:
        return ParsedVerdict(None, problem=str(error))
    return ParsedVerdict(
        Decision.ACCEPT,
        sha256,
        parsed.origin,
        note=next(iter(parsed.notes), None),
        class_version=label_ids.class_version,
    )


def parse_verdict(
    home: Home,
    project: Project,
    annotation: Annotation,
    image: Image,
    proposed_mask: Mask,
    class_revision: int,
) -> ParsedVerdict:
    """Parse an annotation of a task that the sync created with the prediction `proposed_mask`.

    `class_revision` is the project's when the task was sent.
    """
    choices = [choice.casefold() for choice in annotation.get_choices(VERDICT_CONTROL)]
    if annotation.was_cancelled:
        return ParsedVerdict(None)
    if choices not in ([ACCEPT_CHOICE], [REJECT_CHOICE], [EMPTY_CHOICE]):
        return ParsedVerdict(None, note="submitted with no choice, so it is not a verdict")
    parsed = parse_annotation(annotation)
    if choices == [REJECT_CHOICE]:
        failed_criteria = annotation.get_choices(FAILED_CRITERIA_CONTROL)
        is_edited = parsed.shapes and parsed.origin != Origin.MODEL
        return ParsedVerdict(
            Decision.REJECT,
            criterion=next(
                (
                    criterion
                    for criterion in project.criteria
                    if escape_config_value(criterion) in failed_criteria
                ),
                None,
            ),
            note="rejected, so its edits are not kept; accept it there to keep them"
            if is_edited
            else None,
        )
    proposed_pixels = load_mask(home, proposed_mask.sha256)
    is_blank = proposed_mask.origin == Origin.BLANK
    # Keep `parsed.origin` otherwise: the Label Studio project may have its own ML backend.
    origin = Origin.DRAWN if parsed.origin == Origin.IMPORTED else parsed.origin
    origin = Origin.CORRECTED if proposed_mask.origin in MODEL_ORIGINS else origin
    if choices == [EMPTY_CHOICE]:
        is_unchanged = not is_blank and not proposed_pixels.any()
        return ParsedVerdict(
            Decision.ACCEPT,
            None if is_unchanged else store_empty_mask(home, image.size),
            origin,
            class_version=proposed_mask.class_version,
        )
    if not parsed.shapes and (
        is_blank or (proposed_pixels.any() and not annotation.parent_prediction)
    ):
        return ParsedVerdict(
            None, note=f"accepted with no mask on it; choose '{EMPTY_CHOICE}' if it is clear"
        )
    labels = {normalize_label(shape.label) for shape in parsed.shapes}
    class_ids, version = resolve_label_names(
        project, labels, proposed_mask.class_version, class_revision
    )
    if uses_later_classes := version != proposed_mask.class_version:
        proposed_pixels = load_converted_mask(home, project, proposed_mask)
    try:
        mask = _rasterize_edit(parsed, proposed_pixels, class_ids, image)
    except UserError as error:
        return ParsedVerdict(None, problem=str(error))
    if uses_later_classes:
        sha256 = store_repair(home, project, proposed_mask, mask)
    elif is_blank or not np.array_equal(mask, proposed_pixels):
        sha256 = store_mask(home, mask)
    else:
        return ParsedVerdict(Decision.ACCEPT, None, origin)
    return ParsedVerdict(Decision.ACCEPT, sha256, origin, class_version=version)


def _rasterize_edit(
    parsed: ImageAnnotation, proposed_pixels: ClassMap, class_ids: dict[str, int], image: Image
) -> ClassMap:
    """Rasterize the edited mask. Where two classes overlap, the newly painted one prevails."""
    mask = _rasterize_annotation(parsed, class_ids, image)
    used_ids = {class_ids[normalize_label(shape.label)] for shape in parsed.shapes}
    for class_id in used_ids if len(used_ids) > 1 else ():
        class_shapes = [
            shape for shape in parsed.shapes if class_ids[normalize_label(shape.label)] == class_id
        ]
        is_painted = (
            rasterize_shapes(replace(parsed, shapes=class_shapes), class_ids, image.size) > 0
        )
        mask[is_painted & (mask == proposed_pixels) & (proposed_pixels != class_id)] = class_id
    return mask
