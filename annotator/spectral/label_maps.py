"""Import a cube's label map: read it, establish who made it, and add it to the label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.datasets.importing.class_map import parse_class_map
from annotator.datasets.importing.mask_decoding import read_mask
from annotator.formats import array_files, envi
from annotator.formats.provenance import ReviewStatus
from annotator.imaging import image_io
from annotator.imaging.masks import load_mask
from annotator.projects.proposal_states import create_proposal
from annotator.review.label_resolution import recompute_image_state
from annotator.review.precedence import Authority, can_displace, get_file_authority
from annotator.review.region_composition import Layer, compose_layers, encode_label, list_layers
from annotator.review.submission import Submission, submit_verdict
from annotator.spectral.diagnostics import CubeFault, CubeFileError
from annotator.spectral.map_files import read_model_stamp, read_provenance
from annotator.storage.blob_store import hash_bytes
from annotator.storage.home import Home
from annotator.storage.models import (
    Attachment,
    Decision,
    Image,
    Label,
    Mask,
    Origin,
    Project,
    VerdictSource,
)
from learner.core.types import ClassMap


class UnreviewedMapError(CubeFileError):
    """A label map is a model's output that no verdict has accepted."""

    def __init__(self) -> None:
        super().__init__(
            CubeFault.UNREVIEWED_MAP,
            "a model made it and no verdict accepts it, so it is not a label; review the "
            "cube's regions after a round, or import an export's marks/",
        )


@dataclass(frozen=True)
class LabelMap:
    mask: ClassMap
    origin: Origin  # IMPORTED: people's; MODEL: accepted; CORRECTED: a model's, edited since
    authority: Authority
    is_unedited_export: bool = False


def _remap_class_ids(
    values: np.ndarray, class_names: Sequence[str], project: Project
) -> np.ndarray:
    """Convert the values 1, 2, …, which denote `class_names`, to the project's class ids."""
    if values.dtype.kind not in "ui" or not 0 <= values.min() <= values.max() <= len(class_names):
        return values
    class_ids = {name.casefold(): class_id for class_id, name in enumerate(project.classes, 1)}
    lookup = np.array([0, *(class_ids.get(name.casefold(), 0) for name in class_names)], np.uint8)
    if unknown_names := [
        name
        for value, name in enumerate(class_names, 1)
        if not lookup[value] and (values == value).any()
    ]:
        raise CubeFileError(
            CubeFault.UNKNOWN_CLASS, f"the project has no class {', '.join(unknown_names)}"
        )
    return lookup[values]


def _read_values(
    path: Path,
    scratch_directory: Path,
    project: Project,
    class_map: str | None,
    class_names: Sequence[str],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the stored values, and the same as class ids. `class_names` are the provenance's."""
    if path.suffix.lower() == ".hdr":
        source = envi.read_cube(path)
        if source.values.shape[2] != 1:
            raise CubeFileError(
                CubeFault.MAP_SHAPE, f"it has {source.values.shape[2]} bands; a label map has one"
            )
        values = source.values[..., 0]
        class_names = class_names or source.class_names[1:]
    elif path.suffix.lower() in (".npy", ".npz", ".mat"):
        values = array_files.read_map(path, scratch_directory)
    else:
        colours = parse_class_map(class_map, project.classes) if class_map else None
        with image_io.open_image(content := image_io.read_file(path)) as pillow_image:
            if (page_count := getattr(pillow_image, "n_frames", 1)) > 1:
                raise CubeFileError(
                    CubeFault.MAP_SHAPE, f"it has {page_count} pages; a label map has one"
                )
            values = np.asarray(pillow_image)
            is_indexed = pillow_image.mode in ("L", "I;16") or (
                class_names and pillow_image.mode == "P"
            )
        if colours or not is_indexed:
            return values, read_mask(content, len(project.classes), colours)
    return values, _remap_class_ids(values, class_names, project) if class_names else values


def read_label_map(
    path: Path,
    scratch_directory: Path,
    project: Project,
    size: tuple[int, int],
    class_map: str | None,
) -> LabelMap:
    """Read a map of `size` (width, height). Raise `UnreviewedMapError` for a model's output."""
    try:
        provenance = read_provenance(path)
        stamp = read_model_stamp(path)
        class_names = provenance.classes if provenance else []
        stored_values, values = _read_values(
            path, scratch_directory, project, class_map, class_names
        )
    except OSError as error:
        raise CubeFileError(
            CubeFault.UNREADABLE, f"it cannot be read ({error.strerror})"
        ) from error
    if values.shape != size[::-1]:
        raise CubeFileError(
            CubeFault.MAP_SHAPE, f"its size must be its cube's, {size[0]} × {size[1]} pixels"
        )
    if not np.isin(values, range(len(project.classes) + 1)).all():
        raise CubeFileError(
            CubeFault.UNKNOWN_CLASS,
            "it holds values other than 0 (unlabelled) and the classes 1 to "
            f"{len(project.classes)}; map an image's values to classes with --class-map",
        )
    mask = values.astype(np.uint8, order="C")
    # The values as stored are compared too, so that renumbering its classes is not an edit.
    versions = [array.astype(np.uint8) for array in (stored_values, mask) if array.ndim == 2]
    if provenance:
        status = provenance.status
        is_unedited = any(map(provenance.matches, versions))
    else:  # a stamp alone does not say whether the map was accepted
        status = ReviewStatus.UNREVIEWED if stamp else ReviewStatus.PERSON
        is_unedited = any(hash_bytes(array.tobytes()) == stamp for array in versions)
    if status == ReviewStatus.PERSON:
        return LabelMap(mask, Origin.IMPORTED, Authority.IMPORTED, is_unedited)
    if not is_unedited:
        # An edit somewhere in a prediction does not outweigh verdicts on its other regions.
        authority = Authority.CORRECTED if status == ReviewStatus.ACCEPTED else Authority.ACCEPTED
        return LabelMap(mask, Origin.CORRECTED, authority)
    if status == ReviewStatus.UNREVIEWED:
        raise UnreviewedMapError
    return LabelMap(mask, Origin.MODEL, Authority.ACCEPTED, is_unedited_export=True)


def _list_mask_hashes(session: Session, image: Image, *origins: Origin) -> list[str]:
    """Return the cube's masks of those origins, the latest first."""
    query = select(Mask.sha256).where(Mask.image_id == image.id, Mask.origin.in_(origins))
    return list(session.scalars(query.order_by(Mask.id.desc())))


def _subtract_masks(
    home: Home, mask: ClassMap, hashes: Sequence[str], compare_classes: bool = True
) -> ClassMap:
    """Clear the pixels that a stored mask labels: with the same class if `compare_classes`."""
    remaining = mask.copy()
    for sha256 in dict.fromkeys(hashes):
        if not remaining.any():
            break
        stored_mask = load_mask(home, sha256)
        remaining[stored_mask == mask if compare_classes else stored_mask > 0] = 0
    return remaining


def _equals_any(home: Home, mask: ClassMap, hashes: Sequence[str]) -> bool:
    return any(np.array_equal(mask, load_mask(home, sha256)) for sha256 in set(hashes))


def _select_model_layer(home: Home, image: Image, label_map: LabelMap) -> LabelMap | None:
    """Crop a model's map to the pixels where it changes the label and takes precedence."""
    with home.read() as session:
        layers = list_layers(session, image)
        past_label_hashes = _list_mask_hashes(session, image, Origin.COMPOSED)
    outranking_layers = [
        layer
        for layer in layers
        if not can_displace(label_map.authority, get_file_authority(layer.mask.origin, True))
    ]
    is_unchanged = label_map.mask == compose_layers(home, image, layers)
    is_outranked = compose_layers(home, image, outranking_layers) > 0
    new_mask = np.where(is_unchanged | is_outranked, 0, label_map.mask)
    if label_map.authority == Authority.ACCEPTED:
        new_mask = _subtract_masks(home, new_mask, past_label_hashes)
    return replace(label_map, mask=new_mask) if new_mask.any() else None


def _select_human_layer(home: Home, image: Image, label_map: LabelMap) -> LabelMap | None:
    """Return a person's map, unless it only repeats the cube's present or past masks."""
    with home.read() as session:
        layers = list_layers(session, image)
        past_label_hashes = _list_mask_hashes(session, image, Origin.COMPOSED)
        human_mask_hashes = _list_mask_hashes(session, image, Origin.IMPORTED, Origin.DRAWN)
        prediction_hashes = session.scalars(
            select(Attachment.sha256).where(
                Attachment.image_id == image.id, Attachment.kind == "map"
            )
        ).all()
    mask = label_map.mask
    human_layers = [
        layer for layer in layers if layer.mask.origin in (Origin.IMPORTED, Origin.DRAWN)
    ]
    imported_hashes = [layer.mask.sha256 for layer in layers if layer.proposal is None]
    if _equals_any(home, mask, imported_hashes) or np.array_equal(
        mask, compose_layers(home, image, human_layers)
    ):
        return None
    if label_map.is_unedited_export:
        is_new = (
            _subtract_masks(home, mask, past_label_hashes).any()
            or _subtract_masks(home, mask, human_mask_hashes, compare_classes=False).any()
        )
        return label_map if is_new else None
    # Converting a map to another format drops its provenance, but keeps its pixels.
    if _equals_any(home, mask, prediction_hashes):
        raise UnreviewedMapError
    has_model_layers = len(human_layers) < len(layers)
    return None if has_model_layers and _equals_any(home, mask, past_label_hashes) else label_map


def select_new_layer(home: Home, image: Image, label_map: LabelMap) -> LabelMap | None:
    """Return what `label_map` adds to an existing cube's label, or None if it adds nothing.

    An unedited export repeats the cube's history, so it must not undo later removals and
    corrections.
    """
    if label_map.origin == Origin.IMPORTED:
        return _select_human_layer(home, image, label_map)
    return _select_model_layer(home, image, label_map)


def precompute_label(
    home: Home, image: Image | None, size: tuple[int, int], sha256: str, origin: Origin
) -> None:
    """Compose the label that `record_label_map` will give, before the write lock is taken."""
    with home.read() as session:
        layers = list_layers(session, image) if image else []
    marks = [layer for layer in layers if layer.mask.origin == Origin.DRAWN]
    imported = [layer for layer in layers if layer.proposal is None]
    accepted = layers[: len(layers) - len(marks) - len(imported)]
    new_layer = Layer(Mask(sha256=sha256))
    map_layers = [new_layer] if origin == Origin.IMPORTED else [new_layer, *imported]
    encode_label(home, size, [*accepted, *map_layers, *marks])


def record_label_map(
    home: Home, session: Session, image: Image, user_id: int, sha256: str, origin: Origin
) -> None:
    """Add the stored map: as the imported layer if it is people's, else as an accepted region."""
    mask = Mask(image_id=image.id, sha256=sha256, origin=origin)
    if origin == Origin.IMPORTED:
        session.add(Label(image_id=image.id, mask=mask, user_id=user_id))
    else:
        proposal = create_proposal(session, image.project_id, mask, reader_count=1, from_file=True)
        session.flush()
        source = VerdictSource.EXPORT if origin == Origin.MODEL else VerdictSource.IMPORT
        acceptance = Submission(source, user_id, Decision.ACCEPT, mask.id)
        submit_verdict(home, session, proposal, acceptance, recompute=False)
    recompute_image_state(home, session, image)
