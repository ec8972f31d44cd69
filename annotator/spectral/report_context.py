"""What only the report on cubes shows: animals, accuracy by class and by animal, and maps."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from sqlalchemy import select

from annotator.imaging.image_io import encode_image
from annotator.imaging.masks import format_hex_colour, get_class_colour, load_mask
from annotator.projects.patient_metadata import normalize_patient_id
from annotator.projects.redaction import Redactor, black_out
from annotator.projects.repository import get_round_in_use
from annotator.rounds.records import RoundRecord
from annotator.spectral.protocol.validation import ValidatedPiece, check_protocol, collect_depths
from annotator.storage.home import Home
from annotator.storage.models import Attachment, Image, Project, Round, RoundImage, Split
from learner.core.types import ClassMap
from learner.metrics.estimates import estimate_proportion
from learner.metrics.results import Proportion

_MAX_MAPS = 12
_MAP_SIDE = 400  # pixels
_MIN_NUMBERED_RADIUS = 7  # pixels; a thinner region has no room for its class number

type CountsByCube = Mapping[int, np.ndarray]  # see `RoundImage.counts`


@dataclass(frozen=True)
class ClassAccuracy:
    name: str
    pixel_count: int
    accuracy: Proportion
    precision: Proportion


@dataclass(frozen=True)
class AnimalAccuracy:
    name: str | None  # None: cubes of no known animal, or of several
    cube_count: int
    pixel_count: int  # held out and scored
    accuracy: float | None


@dataclass(frozen=True)
class CubeMap:
    name: str
    predicted_png: bytes
    label_png: bytes | None


def _find_animals(
    images: Sequence[Image], pieces: Sequence[ValidatedPiece]
) -> dict[int, dict[str, str]]:
    """By image id: its animals' names by normalized id, from its pieces or else its patient."""
    names: dict[int, list[str | None]] = defaultdict(list)
    for piece in pieces:
        if piece.cube and piece.record.animal:
            names[piece.cube.id].append(piece.record.animal)
    return {
        image.id: {normalize_patient_id(n): n for n in names[image.id] or [image.patient] if n}
        for image in images
    }


def _estimate_classes(
    record: RoundRecord, counts: CountsByCube, groups: Mapping[int, Hashable]
) -> tuple[Proportion, list[ClassAccuracy]]:
    """Return the overall accuracy and each class's. Without every cube's counts: no intervals."""
    assert record.folds
    values, group_keys = np.array([*counts.values()]), [groups[i] for i in counts]
    if not counts or values[..., [0, 2]].sum() != record.folds.pixels:
        confusion = np.array(record.folds.confusion)
        hits = confusion.diagonal()
        values = np.c_[hits, confusion.sum(0) - hits, confusion.sum(1) - hits][None]
        group_keys = [None]
    classes = [
        ClassAccuracy(
            name,
            int(values[:, index, [0, 2]].sum()),
            estimate_proportion(values[:, index, [0, 2]], group_keys),
            estimate_proportion(values[:, index, [0, 1]], group_keys),
        )
        for index, name in enumerate(record.classes)
    ]
    return estimate_proportion(values.sum(1)[:, [0, 2]], group_keys), classes


def _score_animals(
    animals: Mapping[int, Mapping[str, str]], counts: CountsByCube
) -> list[AnimalAccuracy]:
    image_ids: dict[str | None, list[int]] = defaultdict(list)
    for image_id, names in animals.items():
        image_ids[next(iter(names)) if len(names) == 1 else None].append(image_id)
    rows = []
    for key, ids in sorted(image_ids.items(), key=lambda item: item[0] is None):
        hits, _, misses = sum((counts[i].sum(0) for i in ids if i in counts), np.zeros(3, int))
        accuracy = hits / (hits + misses) if hits + misses else None
        rows.append(AnimalAccuracy(key and animals[ids[0]][key], len(ids), hits + misses, accuracy))
    return rows


def _render_map(class_map: ClassMap) -> bytes:
    """Return a PNG in the classes' colours, with the class number inside each large region."""
    height, width = (max(round(_MAP_SIDE * n / max(class_map.shape)), 1) for n in class_map.shape)
    resized = cv2.resize(class_map, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    class_ids = range(int(resized.max()) + 1)
    palette = np.array([get_class_colour(class_id) for class_id in class_ids], np.uint8)
    pixels = palette[np.asarray(resized, np.uint8)]
    for class_id in class_ids[1:]:
        inside = np.pad(resized == class_id, 1).view(np.uint8)
        distances = cv2.distanceTransform(inside, cv2.DIST_L2, 3)
        components = cv2.connectedComponents(inside)[1]
        for component in np.unique(components[distances >= _MIN_NUMBERED_RADIUS]):
            x, y = cv2.minMaxLoc(distances * (components == component))[3]
            origin, font = (x - 5, y + 4), cv2.FONT_HERSHEY_SIMPLEX
            cv2.putText(pixels, str(class_id), origin, font, 0.5, (0, 0, 0), 1, cv2.LINE_AA)
    return encode_image(pixels, "PNG")


def _render_maps(home: Home, round_: Round, images: Sequence[Image]) -> tuple[list[CubeMap], int]:
    """Return the first maps that `round_` predicted, and the number of all of them."""
    query = select(Attachment.image_id, Attachment.sha256).where(
        Attachment.round_id == round_.id, Attachment.kind == "map"
    )
    with home.read() as session:
        hashes = {row.image_id: row.sha256 for row in session.execute(query)}
    redactor = Redactor(home)

    def render_stored(image: Image, sha256: str) -> bytes:
        return _render_map(black_out(load_mask(home, sha256), redactor.find_boxes(image)))

    mapped = [image for image in images if image.id in hashes]
    maps = [
        CubeMap(
            image.name,
            render_stored(image, hashes[image.id]),
            render_stored(image, image.label.mask.sha256) if image.label else None,
        )
        for image in mapped[:_MAX_MAPS]
    ]
    return maps, len(mapped)


def _estimate_folds(
    home: Home, round_: Round, animals: Mapping[int, Mapping[str, str]]
) -> tuple[CountsByCube, bool, Proportion, list[ClassAccuracy]]:
    record = RoundRecord(**round_.record)
    query = select(RoundImage.image_id, RoundImage.counts).where(RoundImage.round_id == round_.id)
    with home.read() as session:
        counts = {i: np.array(rows) for i, rows in session.execute(query) if rows and i in animals}
    groups: dict[int, Hashable] = {image_id: frozenset(animals[image_id]) for image_id in counts}
    is_by_animal = len(set(groups.values())) > 1 and all(len(animals[i]) == 1 for i in counts)
    overall_accuracy, classes = _estimate_classes(
        record, counts, groups if is_by_animal else {image_id: image_id for image_id in counts}
    )
    return counts, is_by_animal, overall_accuracy, classes


def estimate_fold_accuracies(
    home: Home, project: Project, round_: Round, images: Sequence[Image]
) -> list[Proportion]:
    """Return the overall accuracy of a round that has folds, and then that of each class."""
    animals = _find_animals(images, check_protocol(home, project)[0])
    _, _, overall_accuracy, classes = _estimate_folds(home, round_, animals)
    return [overall_accuracy, *(class_accuracy.accuracy for class_accuracy in classes)]


def _build_model_context(
    home: Home, round_: Round, images: Sequence[Image], animals: Mapping[int, Mapping[str, str]]
) -> dict[str, object]:
    record = RoundRecord(**round_.record)
    maps, map_count = _render_maps(home, round_, images)
    context: dict[str, object] = {"maps": maps, "map_count": map_count}
    if not record.folds:
        return context
    counts, is_by_animal, overall_accuracy, classes = _estimate_folds(home, round_, animals)
    return context | {
        "interval_unit": "animal" if is_by_animal else "cube",
        "overall_accuracy": overall_accuracy,
        "class_accuracies": classes,
        "animal_accuracies": _score_animals(animals, counts),
    }


def build_cube_context(home: Home, project: Project, images: Sequence[Image]) -> dict[str, object]:
    """Return the variables of `report_cubes.html`. `images` excludes cubes that are set aside."""
    all_pieces, _ = check_protocol(home, project)
    pieces = [p for p in all_pieces if not p.cube or p.cube.split != Split.SET_ASIDE]
    cube_infos = [image.cube for image in images if image.cube]
    animals = _find_animals(images, pieces)
    with home.read() as session:
        round_ = get_round_in_use(session, project)
    return {
        "pieces": pieces,
        "depths": collect_depths(pieces),
        "calibrations": sorted({info["calibration"] for info in cube_infos}),
        "simulated_count": sum(info["simulated"] for info in cube_infos),
        "animal_count": len({key for names in animals.values() for key in names}),
        "unknown_animal_count": sum(not names for names in animals.values()),
        "class_colours": [
            format_hex_colour(get_class_colour(class_id))
            for class_id in range(1 + len(project.classes))
        ],
        "tabulated_columns": ("animal", "animals"),
        **(_build_model_context(home, round_, images, animals) if round_ else {}),
    }
