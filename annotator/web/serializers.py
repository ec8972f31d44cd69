"""Serialize a photo and its mask as JSON for the pages' scripts."""

from collections.abc import Sequence
from contextlib import suppress

from flask import url_for
from sqlalchemy import select

from annotator.imaging.image_io import PREVIEW_SIDE
from annotator.imaging.masks import load_mask, trace_outlines
from annotator.projects.class_mapping import get_class_mapping
from annotator.review.editing.drafts import DraftStep
from annotator.review.editing.uncertainty import has_usable_probabilities
from annotator.review.partial_labels import describe_partial_label, load_converted_mask
from annotator.review.strategies import get_review_strategy
from annotator.review.verdicts import StaleMaskError, get_shown_mask
from annotator.spectral.region_notes import RegionNote, get_region_note
from annotator.storage.blob_store import StoredFileError
from annotator.storage.models import Event, EventType, Image, Mask, Origin, Proposal, Split
from annotator.web.context import get_home, get_project
from learner.core.types import ClassMap


def _serialize_mask(mask: Mask | None) -> dict[str, object]:
    if mask is None:
        return {"mask": None, "outlines": {}}
    pixels = load_converted_mask(get_home(), get_project(), mask)
    return {"mask": mask.sha256, "outlines": trace_outlines(pixels)}


def _describe_if_partial(mask: Mask | None) -> str | None:
    """A partial mask is shown with each pixel's first candidate class, so it needs a caveat."""
    if mask is None or mask.origin == Origin.BLANK:
        return None
    mapping = get_class_mapping(get_project(), mask.class_version)
    if mapping.is_exact or mapping.is_complete(load_mask(get_home(), mask.sha256)):
        return None
    return describe_partial_label(mapping)


def serialize_region(region: ClassMap) -> dict[str, object]:
    """Serialize a binary mask that covers a photo at any resolution."""
    height, width = region.shape
    return {"outlines": trace_outlines(region), "width": width, "height": height}


def serialize_exclusion(image: Image) -> dict[str, str] | None:
    """Return the reason that `image` is set aside, or None if it is not."""
    if image.split != Split.SET_ASIDE:
        return None
    query = select(Event.details).where(
        Event.image_id == image.id, Event.kind == EventType.SET_ASIDE
    )
    with get_home().read() as session:
        details = session.scalar(query.order_by(Event.id.desc()).limit(1)) or {}
    return {"reason": details.get("reason", "")}


def _serialize_photo(image: Image, proposal: Proposal | None) -> dict[str, object]:
    has_preview = max(image.size) > PREVIEW_SIDE
    return {
        "proposal": proposal and proposal.id,
        "round": proposal and proposal.round and proposal.round.number,
        "by_draft": bool(proposal and proposal.round and proposal.round.number is None),
        "region": get_review_strategy(image).has_regions,
        "test": image.split == Split.TEST,
        "has_probabilities": bool(proposal and has_usable_probabilities(proposal, image)),
        "set_aside": serialize_exclusion(image),
        "photo": image.id,
        "name": image.name,
        "width": image.width,
        "height": image.height,
        "page": url_for("image_detail.show_page", image_id=image.id),
        "preview": url_for("image_files.get_preview", image_id=image.id),
        "full": url_for("image_files.get_original", image_id=image.id) if has_preview else None,
    }


def serialize_image(
    image: Image, mask: Mask | None, proposal: Proposal | None = None
) -> dict[str, object]:
    """Serialize `image`. With `proposal`, `mask` is the proposed mask or a repair of it."""
    base_mask = proposal.mask if proposal else mask
    note = get_region_note(get_home(), get_project(), proposal) if proposal else RegionNote(None)
    return {
        **_serialize_photo(image, proposal),
        **_serialize_mask(base_mask),
        "repair": _serialize_mask(mask) if mask and base_mask and mask.id != base_mask.id else None,
        "blank": bool(base_mask and base_mask.origin == Origin.BLANK),
        "by_model": bool(base_mask and base_mask.origin == Origin.MODEL),
        "no_wound": bool(mask and mask.is_no_wound),
        "note": _describe_if_partial(mask) or note.text,
        "model_disagrees": note.model_disagrees,
    }


def serialize_review_item(
    image: Image, mask: Mask | None, proposal: Proposal | None, draft: Sequence[DraftStep] = ()
) -> dict[str, object]:
    """Add the steps of `draft`. An unreadable mask is flagged, not raised."""
    try:
        item = serialize_image(image, mask, proposal)
    except StoredFileError:
        return _serialize_photo(image, proposal) | _serialize_mask(None) | {"unreadable": True}
    draft_masks = []
    for sha256, guidance in draft:
        assert proposal is not None
        with suppress(StoredFileError, StaleMaskError), get_home().read() as session:
            step_mask = get_shown_mask(session, proposal, sha256)
            draft_masks.append(_serialize_mask(step_mask) | {"guidance": guidance})
    return item | {"draft": draft_masks}
