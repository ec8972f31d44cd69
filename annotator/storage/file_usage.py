"""Which rows refer to a stored file, for the garbage collector and for error messages."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from itertools import batched

from sqlalchemy import Engine, String, cast, null, select, union
from sqlalchemy.orm import Session

from annotator.storage.models import Attachment, Image, Mask, Piece, Proposal, Round


class FileKind(StrEnum):
    PHOTO = "photo"
    CUBE = "cube"
    MASK = "mask"
    PROBABILITIES = "probabilities"
    MODEL = "model"
    HISTOLOGY = "histology"
    UNREFERENCED = "unreferenced"


# The only list of the columns that reference files: a file in no such column is garbage.
# Each query selects a hash, then the name of its image or the number of its round.
_QUERIES = (
    (FileKind.PHOTO, select(Image.sha256, Image.name)),
    (FileKind.MODEL, select(Round.model_sha256, cast(Round.number, String))),
    (FileKind.MODEL, select(Round.onnx_sha256, cast(Round.number, String))),
    (FileKind.MASK, select(Mask.sha256, Image.name).join(Image, Image.id == Mask.image_id)),
    (FileKind.PROBABILITIES, select(Proposal.probabilities_sha256, Image.name).join(Image)),
    (
        FileKind.MASK,
        select(Attachment.sha256, Image.name).join(Image).where(Attachment.kind != "cube"),
    ),
    (FileKind.CUBE, select(Attachment.sha256, Image.name).join(Image)),
    (FileKind.HISTOLOGY, select(Piece.histology_sha256, null())),
)
HASH_COLUMNS = tuple(dict.fromkeys(query.selected_columns[0] for _, query in _QUERIES))
# For each kind: the description without a name, and the template with one.
_DESCRIPTIONS = {
    FileKind.PHOTO: ("a photo", "the photo {!r}"),
    FileKind.CUBE: ("part of a cube", "part of the cube {!r}"),
    FileKind.MASK: ("a mask", "a mask of {!r}"),
    FileKind.PROBABILITIES: ("a probability map", "the probability map of {!r}"),
    FileKind.MODEL: ("a model", "the model of round {}"),
    FileKind.HISTOLOGY: ("a histology image", "a histology image"),
    FileKind.UNREFERENCED: ("a file", "a file"),
}
MAX_HASHES_PER_QUERY = 1000


@dataclass(frozen=True)
class FileUsage:
    kind: FileKind = FileKind.UNREFERENCED
    names: tuple[str, ...] = ()  # of the images, or the numbers of the rounds, that use the file

    def describe(self, name: str | None) -> str:
        anonymous, template = _DESCRIPTIONS[self.kind]
        return anonymous if name is None else template.format(name)


def get_referenced_hashes(session: Session, candidates: Collection[str] | None = None) -> set[str]:
    """Return all referenced hashes, or those among up to `MAX_HASHES_PER_QUERY` `candidates`."""
    queries = (
        select(column).where(column.is_not(None) if candidates is None else column.in_(candidates))
        for column in HASH_COLUMNS
    )
    return set(session.scalars(union(*queries)))


def find_file_usages(session: Session, hashes: Collection[str]) -> dict[str, FileUsage]:
    """Return the usage of each of `hashes` that a row refers to."""
    usages: dict[str, FileUsage] = {}
    for batch in batched(hashes, MAX_HASHES_PER_QUERY, strict=False):
        for kind, query in _QUERIES:
            names: dict[str, set[str | None]] = {}
            for sha256, name in session.execute(query.where(query.selected_columns[0].in_(batch))):
                names.setdefault(sha256, set()).add(name)
            for sha256, file_names in names.items():
                usages.setdefault(sha256, FileUsage(kind, tuple(sorted(filter(None, file_names)))))
    return usages


def find_file_usage(engine: Engine, sha256: str) -> FileUsage:
    with Session(engine) as session:
        return find_file_usages(session, [sha256]).get(sha256, FileUsage())
