"""Compose a cube's label from layers: accepted regions, its imported map, and manual marks."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.imaging.masks import load_mask, store_mask
from annotator.projects.class_mapping import list_class_names
from annotator.projects.users import get_or_create_user
from annotator.storage.home import Home
from annotator.storage.models import Image, Label, Mask, Origin, Piece, Project, Proposal
from annotator.utils.errors import InvalidValueError
from learner.core.types import ClassMap
from learner.ops.mask_editing import Window, box_to_slices, get_bounding_box

_TEMPERATURE = re.compile(r"(\d+(?:\.\d+)?) ?°? ?C", re.IGNORECASE)

type _LayerKeys = tuple[tuple[str, bytes], ...]  # each layer's mask hash and class lookup


@dataclass(frozen=True)
class Layer:
    """One mask of a cube's label."""

    mask: Mask
    proposal: Proposal | None = None  # None for the imported map
    piece: Piece | None = None
    class_lookup: bytes = bytes(range(256))  # the label's class id for each value of the mask


def get_burn_classes(project: Project) -> dict[float, int]:
    """Return class ids by temperature, for the classes whose name is or was a temperature."""
    matches = (
        (_TEMPERATURE.fullmatch(name), class_id)
        for names in list_class_names(project, project.class_version)
        for class_id, name in enumerate(names, 1)
    )
    return {float(match[1]): class_id for match, class_id in matches if match}


def check_burn_class_names(project: Project, names: Sequence[str]) -> None:
    """Refuse `names` that would change the temperature of a class, or give two classes one."""
    class_ids = get_burn_classes(project)
    for class_id, name in enumerate(names, 1):
        if (match := _TEMPERATURE.fullmatch(name)) and name not in project.classes:
            if class_id > len(project.classes):
                class_ids.setdefault(float(match[1]), class_id)
            if class_ids.get(float(match[1])) != class_id:
                raise InvalidValueError(
                    "new_names",
                    f"A class called '{name}' takes the protocol's pieces of that temperature, so "
                    "this name would relabel them. Correct the protocol, or choose another name.",
                )


@lru_cache(maxsize=1024)
def _load_compressed_region(home: Home, sha256: str) -> tuple[Window, tuple[int, ...], bytes]:
    """Return the mask's bounding window, shape and pixels. Cached: each verdict reads all."""
    mask = load_mask(home, sha256)
    window = box_to_slices(get_bounding_box(mask), mask.shape)
    return window, mask[window].shape, zlib.compress(mask[window].tobytes(), 1)


def list_layers(session: Session, image: Image, human_only: bool = False) -> list[Layer]:
    """Return the layers of the label, the lowest first.

    In a layer that belongs to a piece, burn classes map to the piece's current class. Other
    classes, such as an unburnt margin painted during a repair, are unchanged.
    """
    burn_class_ids = set(get_burn_classes(session.get_one(Project, image.project_id)).values())
    accepted_layers: list[Layer] = []
    marked_layers: list[Layer] = []
    for mask, proposal, piece in session.execute(
        select(Mask, Proposal, Piece)
        .join(Proposal, Proposal.agreed_mask_id == Mask.id)
        .outerjoin(Piece, Piece.id == Proposal.piece_id)
        .where(Proposal.image_id == image.id)
        .order_by(Proposal.id)
    ):
        lookup = bytearray(range(256))
        for class_id in burn_class_ids if piece else ():
            lookup[class_id] = piece.class_id or 0
        layer = Layer(mask, proposal, piece, bytes(lookup))
        (marked_layers if mask.origin == Origin.DRAWN else accepted_layers).append(layer)
    imported_masks = select(Mask).where(Mask.image_id == image.id, Mask.origin == Origin.IMPORTED)
    imported_layers = [
        Layer(mask) for mask in session.scalars(imported_masks.order_by(Mask.id.desc()).limit(1))
    ]
    return (
        [*imported_layers, *marked_layers]
        if human_only
        else [*accepted_layers, *imported_layers, *marked_layers]
    )


def _load_region(home: Home, sha256: str) -> tuple[Window, ClassMap]:
    window, shape, compressed = _load_compressed_region(home, sha256)
    return window, np.frombuffer(zlib.decompress(compressed), np.uint8).reshape(shape)


def load_region_pixels(home: Home, mask: Mask) -> tuple[Window, ClassMap]:
    return _load_region(home, mask.sha256)


def _get_layer_keys(layers: Sequence[Layer]) -> _LayerKeys:
    return tuple((layer.mask.sha256, layer.class_lookup) for layer in layers)


def _compose_from_keys(home: Home, size: tuple[int, int], layer_keys: _LayerKeys) -> ClassMap:
    label = np.zeros(size[::-1], np.uint8)
    for sha256, class_lookup in layer_keys:
        window, region = _load_region(home, sha256)
        class_ids = np.frombuffer(region.tobytes().translate(class_lookup), np.uint8)
        np.copyto(label[window], class_ids.reshape(region.shape), where=region > 0)
    return label


def compose_layers(home: Home, image: Image, layers: Sequence[Layer]) -> ClassMap:
    return _compose_from_keys(home, image.size, _get_layer_keys(layers))


@lru_cache(maxsize=2)
def _encode_from_keys(home: Home, size: tuple[int, int], layer_keys: _LayerKeys) -> bytes | None:
    label = _compose_from_keys(home, size, layer_keys)
    return home.files.read(store_mask(home, label)) if label.any() else None


def encode_label(home: Home, size: tuple[int, int], layers: Sequence[Layer]) -> bytes | None:
    """Return the stored form of the composed label, or None if it is empty.

    The result is cached, so a caller can compute it before it takes the write lock.
    """
    return _encode_from_keys(home, size, _get_layer_keys(layers))


def build_composed_label(home: Home, session: Session, image: Image) -> Label | None:
    if (content := encode_label(home, image.size, list_layers(session, image))) is None:
        return None
    sha256 = home.files.put(content)
    if image.label and image.label.mask.sha256 == sha256:
        return image.label
    mask = Mask(image_id=image.id, sha256=sha256, origin=Origin.COMPOSED)
    return Label(image_id=image.id, mask=mask, user_id=get_or_create_user(session).id)
