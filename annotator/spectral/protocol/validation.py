"""Find the protocol's missing values, and its departures from the preset."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from annotator.projects.presets import Protocol, load_preset
from annotator.projects.repository import list_images
from annotator.spectral.placement import Placement
from annotator.spectral.protocol.locations import (
    describe_conflict,
    find_label_conflicts,
    list_placements,
    load_piece_states,
)
from annotator.spectral.protocol.records import (
    FIELD_TITLES,
    PieceRecord,
    find_burn_class,
    get_piece_record,
    list_pieces,
    require_protocol,
)
from annotator.spectral.tolerances import is_same_amount, is_same_temperature
from annotator.storage.home import Home
from annotator.storage.models import Image, Piece, Project

_MAX_DEPTH_UM = 10_000
_REQUIRED_FIELDS = (
    "animal",
    "temperature_c",
    "duration_s",
    "force_n",
    "bath_c",
    "acquired",
    "fixation",
    "depth_um",
    "cube",
)


@dataclass(frozen=True)
class ValidatedPiece:
    id: int
    record: PieceRecord
    cube: Image | None
    has_histology: bool
    missing: list[str]
    departures: list[str]


def _find_usual_force(forces: Sequence[float]) -> float | None:
    """Return the force that most pieces share, within tolerance."""
    counts = Counter(forces)

    def count_matches(force: float) -> tuple[int, int]:
        matches = sum(count for other, count in counts.items() if is_same_amount(force, other))
        return matches, counts[force]

    return max(counts, key=count_matches, default=None)


def _list_value_departures(
    record: PieceRecord, protocol: Protocol, usual_force: float | None
) -> list[str]:
    min_bath_c, max_bath_c = protocol.bath_c
    checks: list[tuple[float | None, Callable[[float], bool], str]] = [
        (
            record.temperature_c,
            lambda celsius: any(
                is_same_temperature(celsius, expected) for expected in protocol.temperatures_c
            ),
            "°C is not a temperature of the protocol",
        ),
        (
            record.duration_s,
            lambda seconds: is_same_amount(seconds, protocol.duration_s),
            f"s, not {protocol.duration_s:g} s",
        ),
        (
            record.bath_c,
            lambda celsius: is_same_temperature(celsius, min(max(celsius, min_bath_c), max_bath_c)),
            f"°C in the bath, not {min_bath_c:g} to {max_bath_c:g} °C",
        ),
        (
            record.force_n,
            lambda newtons: is_same_amount(newtons, usual_force or 0),
            f"N, where most had {usual_force or 0:g} N",
        ),
        (
            record.depth_um,
            lambda depth_um: is_same_amount(depth_um, min(depth_um, _MAX_DEPTH_UM)),
            "µm is deeper than skin: is the unit right?",
        ),
    ]
    departures = [
        f"{value:g} {description}"
        for value, is_valid, description in checks
        if value is not None and not is_valid(value)
    ]
    if record.fixation and not re.search(
        f"{protocol.fixation}|formol|nbf",
        unicodedata.normalize("NFKC", record.fixation),
        re.IGNORECASE,
    ):
        departures.append(f"fixed in {record.fixation}, not {protocol.fixation}")
    return departures


def _list_missing_values(
    piece: Piece, record: PieceRecord, has_cube: bool, has_box: bool
) -> list[str]:
    missing = [
        FIELD_TITLES[name]
        for name in _REQUIRED_FIELDS
        if getattr(record, name) is None and not (name == "cube" and has_cube)
    ]
    if not has_box:
        missing.append("region")
    if not piece.histology_sha256:
        missing.append("H&E picture")
    return missing


def _list_location_departures(
    record: PieceRecord, cube: Image | None, location_counts: Counter[tuple]
) -> list[str]:
    departures = []
    if record.cube and cube is None:
        departures.append("its cube is not imported")
    elif cube and record.box and (record.box[2] > cube.width or record.box[3] > cube.height):
        departures.append("its region leaves its cube")
    if record.box and record.cube and location_counts[record.cube, record.box] > 1:
        departures.append("another piece has the same region")
    return departures


def _describe_label_conflicts(
    home: Home, project: Project, placements_by_image: Mapping[Image, Sequence[Placement]]
) -> tuple[dict[int, list[str]], list[str]]:
    """Return the conflicts within pieces by piece id, and remarks on those outside all pieces."""
    conflicts_by_piece_id = defaultdict(list)
    remarks = []
    for image, placements in placements_by_image.items():
        for conflict in find_label_conflicts(home, project, image, placements):
            description = describe_conflict(project, conflict, with_title=False)
            if conflict.placement:
                conflicts_by_piece_id[conflict.placement.piece_id].append(description)
            else:
                remarks.append(f"The cube {image.name} has {description}.")
    return conflicts_by_piece_id, remarks


def _describe_incomplete_samples(records: Iterable[PieceRecord], protocol: Protocol) -> list[str]:
    records_by_sample = defaultdict(list)
    for record in records:
        records_by_sample[record.key[:2]].append(record)
    remarks = []
    for sample_records in records_by_sample.values():
        temperatures = [
            record.temperature_c for record in sample_records if record.temperature_c is not None
        ]
        missing = [
            f"{expected:g}"
            for expected in protocol.temperatures_c
            if not any(is_same_temperature(actual, expected) for actual in temperatures)
        ]
        if missing:
            name = "/".join(filter(None, [sample_records[-1].animal, sample_records[-1].sample]))
            remarks.append(f"Sample {name} has no piece at {', '.join(missing)} °C.")
    return remarks


def _describe_unmatched_cubes(
    pieces: Sequence[ValidatedPiece], images: Sequence[Image]
) -> list[str]:
    missing_names = dict.fromkeys(
        piece.record.cube for piece in pieces if piece.record.cube and not piece.cube
    )
    used_images = {piece.cube for piece in pieces}
    return [
        *(f"The cube {name} is not imported." for name in missing_names),
        *(
            f"No piece is tied to the cube {image.name}."
            for image in images
            if image not in used_images
        ),
    ]


def check_protocol(home: Home, project: Project) -> tuple[list[ValidatedPiece], list[str]]:
    """Return the validated pieces, and remarks about whole samples and cubes."""
    require_protocol(project)
    protocol = load_preset(project.preset).protocol
    assert protocol
    with home.read() as session:
        images = list_images(session, project)
        records = {piece: get_piece_record(piece) for piece in list_pieces(session, project.id)}
        states = load_piece_states(session, project.id)
        placements_by_image = {
            image: list_placements(home, session, image, states) for image in images
        }
    images_by_piece_id = {
        placement.piece_id: image
        for image, placements in placements_by_image.items()
        for placement in placements
        if placement.box
    }
    label_conflicts, remarks = _describe_label_conflicts(home, project, placements_by_image)
    usual_force = _find_usual_force(
        [record.force_n for record in records.values() if record.force_n is not None]
    )
    location_counts = Counter((record.cube, record.box) for record in records.values())
    pieces = []
    for piece, record in records.items():
        cube = images_by_piece_id.get(piece.id) or next(filter(record.is_on_cube, images), None)
        missing = _list_missing_values(
            piece, record, cube is not None, piece.id in images_by_piece_id
        )
        departures = (
            _list_value_departures(record, protocol, usual_force) + label_conflicts[piece.id]
        )
        if piece.class_id != find_burn_class(project, record.temperature_c):
            departures.append("it has no class yet: save it or import the protocol again")
        departures += _list_location_departures(record, cube, location_counts)
        pieces.append(
            ValidatedPiece(
                piece.id, record, cube, bool(piece.histology_sha256), missing, departures
            )
        )
    remarks += _describe_incomplete_samples(records.values(), protocol)
    return pieces, remarks + _describe_unmatched_cubes(pieces, images)


def collect_depths(pieces: Sequence[ValidatedPiece]) -> list[tuple[float, float]]:
    """Return (temperature in °C, depth in µm) for each piece that has both."""
    pairs = ((piece.record.temperature_c, piece.record.depth_um) for piece in pieces)
    return [
        (temperature, depth)
        for temperature, depth in pairs
        if temperature is not None and depth is not None
    ]
