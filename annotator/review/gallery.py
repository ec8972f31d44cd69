"""A project's photos, filtered and paginated, and thumbnails of their masks."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from sqlalchemy import ColumnElement, String, cast, select, true
from sqlalchemy.orm import Mapped, Session, joinedload

from annotator.imaging import image_io
from annotator.imaging.masks import draw_outlines, get_class_colour, load_mask
from annotator.projects.class_mapping import get_class_mapping
from annotator.projects.redaction import Redactor
from annotator.review.partial_labels import load_converted_mask
from annotator.review.strategies import Card, get_review_strategy
from annotator.storage.database import is_sqlite
from annotator.storage.home import Home
from annotator.storage.models import (
    ACTIVE_SPLITS,
    NO_WOUND_TOOL,
    Image,
    Label,
    Mask,
    Project,
    Proposal,
    ProposalState,
    Split,
)
from annotator.utils.errors import InvalidValueError, NotFoundError
from learner.core.settings import QuickSettings
from learner.ops.soft_labels import compute_soft_label

PAGE_SIZE = 48
_THUMBNAIL_SIZE = 360
_UNDECIDED_COLOUR = (200, 200, 200)


# Matches the last item of the serialised JSON list `Mask.tools`.
_IS_NO_WOUND = cast(Mask.tools, String).endswith(f'"{NO_WOUND_TOOL}"]')
_IN_ACTIVE_SPLIT = Image.split.in_(ACTIVE_SPLITS)
FILTERS: dict[str, ColumnElement[bool]] = {
    "all": true(),
    "to review": true(),
    "accepted": Image.label.has(Label.verdict_id.is_not(None)),
    "repaired": Image.label.has(Label.mask.has(Mask.base_id.is_not(None) & ~_IS_NO_WOUND)),
    "no wound": Image.label.has(Label.mask.has(_IS_NO_WOUND)),
    "rejected": Image.label_id.is_(None),
    "disputed": Image.label_id.is_(None),
    "imported": _IN_ACTIVE_SPLIT & Image.label.has(Label.verdict_id.is_(None)),
    "unlabelled": _IN_ACTIVE_SPLIT & Image.label_id.is_(None),
    "partly labelled": Image.partial_label_id.is_not(None),
    "validation": Image.split == Split.VALIDATION,
    "test": Image.split == Split.TEST,
    "withheld": Image.split == Split.WITHHELD,
    "set aside": Image.split == Split.SET_ASIDE,
}
_PROPOSAL_STATE_FILTERS = {
    "to review": ProposalState.OPEN,
    "rejected": ProposalState.REJECTED,
    "disputed": ProposalState.DISPUTED,
}


def _build_cards(session: Session, images: Sequence[Image]) -> list[Card]:
    proposals = session.scalars(
        select(Proposal)
        .where(
            Proposal.image_id.in_([image.id for image in images]),
            Proposal.state != ProposalState.REPLACED,
        )
        .options(joinedload(Proposal.mask), joinedload(Proposal.round))
        .order_by(Proposal.state == ProposalState.OPEN, Proposal.id)
    ).all()
    latest_by_image_id = {proposal.image_id: proposal for proposal in proposals}
    proposals_by_mask_id = {proposal.mask_id: proposal for proposal in proposals}
    return [
        get_review_strategy(image).build_card(
            image, latest_by_image_id.get(image.id), proposals_by_mask_id
        )
        for image in images
    ]


def _contains_text(home: Home, column: Mapped[Any], text: str) -> ColumnElement[bool]:
    """Return a case-insensitive substring condition on `column`."""
    if not text.isascii():  # LIKE may fold the case of ASCII letters only
        case_variants = (
            {char, char.lower(), char.upper()} for char in unicodedata.normalize("NFC", text)
        )
        return column.regexp_match(
            "".join(f"(?:{'|'.join(map(re.escape, variants))})" for variants in case_variants)
        )
    # SQLite's LIKE is already case-insensitive, and twice as fast as `icontains`.
    return (column.contains if is_sqlite(home.engine) else column.icontains)(text, autoescape=True)


def get_gallery_page(
    home: Home, project: Project, filter_name: str = "all", search: str = "", after_id: int = 0
) -> tuple[list[Card], bool]:
    """Return a page of cards whose image id exceeds `after_id`, and whether more follow.

    `filter_name` is a key of `FILTERS`. `search` is a substring of the name or the patient.
    """
    if filter_name not in FILTERS:
        raise InvalidValueError(
            "filter_name", f"There is no filter {filter_name!r}. Choose from: {', '.join(FILTERS)}."
        )
    id_column: Mapped[int] = Image.id
    query = select(id_column).where(Image.project_id == project.id)
    # A state filter selects from proposals, to avoid scanning all images when few match.
    if state := _PROPOSAL_STATE_FILTERS.get(filter_name):
        query = select(id_column := Proposal.image_id).join(Proposal.image).distinct()
        query = query.where(Proposal.project_id == project.id, Proposal.state == state)
    query = (
        query.where(id_column > after_id, FILTERS[filter_name])
        .order_by(id_column)
        .limit(PAGE_SIZE + 1)
    )
    if search:
        query = query.where(
            _contains_text(home, Image.name, search) | _contains_text(home, Image.patient, search)
        )
    with home.read() as session:
        image_query = (
            select(Image).where(Image.id.in_(session.scalars(query).all())).order_by(Image.id)
        )
        images = session.scalars(image_query.options(joinedload(Image.label))).all()
        return _build_cards(session, images[:PAGE_SIZE]), len(images) > PAGE_SIZE


def find_card(home: Home, project: Project, image_id: int) -> Card | None:
    with home.read() as session:
        image = session.get(Image, image_id, options=[joinedload(Image.label)])
        return (
            _build_cards(session, [image])[0] if image and image.project_id == project.id else None
        )


def render_thumbnail(
    home: Home, image: Image, mask: Mask | None, side: int = _THUMBNAIL_SIZE
) -> bytes:
    """Return a JPEG thumbnail with the mask's outline, which is grey if its class was split."""
    pixels = Redactor(home).load_pixels(image, side)
    if mask:
        with home.read() as session:
            project = session.get_one(Project, image.project_id)
        colours = [
            get_class_colour(class_ids[0]) if len(class_ids) == 1 else _UNDECIDED_COLOUR
            for class_ids in get_class_mapping(project, mask.class_version).class_sets
        ]
        pixels = draw_outlines(pixels, load_mask(home, mask.sha256), colours.__getitem__)
    return image_io.encode_image(pixels)


def render_soft_label(home: Home, project: Project, card: Card) -> bytes:
    """Return a PNG of the photo beside its soft label, in which the classes' colours blend."""
    if card.mask is None:
        raise NotFoundError("mask", card.image.id, "This photo has no mask.")
    photo = image_io.to_learner_input(home, card.image)
    class_count = len(project.classes)
    mask = load_converted_mask(home, project, card.mask)
    soft_label = compute_soft_label(
        photo, mask, class_count, QuickSettings.model_validate({}).superpixels, home.cache
    )
    colours = np.array(
        [get_class_colour(class_id) for class_id in range(1 + class_count)], np.float32
    )
    blended = np.einsum("chw,ck->hwk", soft_label, colours).round().astype(np.uint8)
    pixels = Redactor(home).load_pixels(card.image)
    resized_photo = cv2.resize(pixels, blended.shape[1::-1], interpolation=cv2.INTER_AREA)
    return image_io.encode_image(np.hstack([resized_photo, blended]), "PNG")
