"""The protocol records: what was done to each piece of skin, and what was measured in it."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import BaseModel, Field, StringConstraints, ValidationError
from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.projects.modality import Capability, require_capability
from annotator.projects.patient_metadata import normalize_patient_id
from annotator.review.region_composition import get_burn_classes
from annotator.spectral.discovery import get_cube_stem
from annotator.spectral.stored_keys import map_stored_keys
from annotator.spectral.tolerances import is_same_temperature
from annotator.storage.models import Image, Piece, Project, Proposal
from annotator.utils.errors import InvalidValueError
from annotator.utils.filenames import has_common_suffix
from learner.ops.mask_editing import Box

ShortText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]
Quantity = Annotated[float, Field(ge=0, le=1e6)]


@lru_cache(maxsize=4096)
def _split_cube_path(path: str) -> tuple[str, ...]:
    """Return the directories and the stem. Cached, as every piece is compared with every cube."""
    directories = PurePosixPath(path.replace("\\", "/").casefold()).parent.parts
    return *directories, get_cube_stem(path).casefold()


class PieceRecord(BaseModel, extra="forbid"):
    """The protocol's entry for one piece. A value that was not given is None."""

    model_config = map_stored_keys(custom_values="other")

    animal: ShortText | None = Field(None, title="animal")
    sample: ShortText = Field(title="sample")
    piece: ShortText = Field(title="piece")
    temperature_c: Quantity | None = Field(None, title="temperature (°C)")
    duration_s: Quantity | None = Field(None, title="duration (s)")
    force_n: Quantity | None = Field(None, title="force (N)")
    bath_c: Quantity | None = Field(None, title="bath temperature (°C)")
    acquired: ShortText | None = Field(None, title="acquisition")
    fixation: ShortText | None = Field(None, title="fixation")
    depth_um: Quantity | None = Field(None, title="depth (µm)")
    cube: ShortText | None = Field(None, title="cube")
    x: Quantity | None = Field(None, title="x (px)")
    y: Quantity | None = Field(None, title="y (px)")
    width: Quantity | None = Field(None, title="width (px)")
    height: Quantity | None = Field(None, title="height (px)")
    custom_values: dict[str, str] = {}  # of unrecognized columns, by title

    @property
    def key(self) -> tuple[str, ...]:
        """The normalized animal, sample and piece, which identify the record."""
        return tuple(
            normalize_patient_id(name or "") for name in (self.animal, self.sample, self.piece)
        )

    @property
    def has_temperature(self) -> bool:
        """Whether a temperature was given, as a number or as text such as "control"."""
        return (
            self.temperature_c is not None
            or get_text_column_title("temperature_c") in self.custom_values
        )

    @property
    def short_title(self) -> str:
        return self.piece + ("" if self.temperature_c is None else f" ({self.temperature_c:g} °C)")

    @property
    def title(self) -> str:
        return "/".join(filter(None, [self.animal, self.sample, self.short_title]))

    @property
    def box(self) -> Box | None:
        if self.x is None or self.y is None or not (self.width and self.height):
            return None
        return self.x, self.y, self.x + self.width, self.y + self.height

    @property
    def location(self) -> tuple[str, Box] | None:
        """The cube and the box, if both are given."""
        return (self.cube.casefold(), self.box) if self.cube and self.box else None

    def is_on_cube(self, image: Image) -> bool:
        """Return whether `cube` is the export stem of `image`, its path, or a suffix of that."""
        record_parts, image_parts = _split_cube_path(self.cube or ""), _split_cube_path(image.name)
        if len(record_parts) == 1 or len(image_parts) == 1:
            return bool(self.cube) and record_parts[-1] == image.stem.casefold()
        return has_common_suffix(record_parts, image_parts)


FIELD_TITLES = {
    name: field.title for name, field in PieceRecord.model_fields.items() if field.title
}


def get_text_column_title(name: str) -> str:
    """Return the title of the custom column that keeps a non-numeric value of field `name`."""
    return f"{FIELD_TITLES[name].partition(' (')[0]}, as written"


def get_piece_record(piece: Piece) -> PieceRecord:
    return PieceRecord(**piece.record)


def build_record(values: Mapping[str, object]) -> PieceRecord:
    """Validate `values`, or raise `InvalidValueError` for the first invalid field."""
    try:
        return PieceRecord.model_validate(values)
    except ValidationError as error:
        details = error.errors()[0]
        field = str(details["loc"][0])
        problem = "missing" if details["type"] == "missing" else f"invalid: {details['msg']}"
        raise InvalidValueError(
            field, f"The {FIELD_TITLES.get(field, 'row')} is {problem}."
        ) from error


def find_burn_class(project: Project, temperature_c: float | None) -> int | None:
    """Return the id of the class nearest to `temperature_c`, if it is within tolerance."""
    if temperature_c is None:
        return None
    class_ids = get_burn_classes(project)
    matches = [class_c for class_c in class_ids if is_same_temperature(class_c, temperature_c)]
    return (
        class_ids[min(matches, key=lambda class_c: abs(class_c - temperature_c))]
        if matches
        else None
    )


def list_pieces(session: Session, project_id: int) -> Sequence[Piece]:
    return session.scalars(
        select(Piece).where(Piece.project_id == project_id).order_by(Piece.id)
    ).all()


def list_image_pieces(session: Session, image: Image) -> list[Piece]:
    """Return the pieces whose record names this cube, or no cube."""
    pieces = list_pieces(session, image.project_id)
    return [
        piece
        for piece in pieces
        if not (record := get_piece_record(piece)).cube or record.is_on_cube(image)
    ]


def require_protocol(project: Project) -> None:
    require_capability(project, Capability.PROTOCOL)


def find_piece_ids(
    session: Session, project: Project, image_ids: Sequence[int], animal: str | None
) -> set[int]:
    """Return the pieces that lie on the cubes `image_ids`, or that belong to `animal`."""
    images = session.scalars(select(Image).where(Image.id.in_(image_ids))).all()
    linked_piece_ids = select(Proposal.piece_id).where(Proposal.image_id.in_(image_ids))
    piece_ids = set(filter(None, session.scalars(linked_piece_ids)))
    for piece in list_pieces(session, project.id):
        record = get_piece_record(piece)
        is_from_animal = animal and record.key[0] == normalize_patient_id(animal)
        if is_from_animal or any(map(record.is_on_cube, images)):
            piece_ids.add(piece.id)
    return piece_ids
