"""The problems and notes that an import reports about single files."""

from dataclasses import InitVar, dataclass
from enum import Enum, auto
from typing import Self

from annotator.utils.errors import UserError


class DiagnosticCode(Enum):
    """The cause of a diagnostic that does not come from an exception."""

    # Files
    UNSUPPORTED_FORMAT = auto()
    UNREADABLE_DIRECTORY = auto()
    EXPORT_FILE_SKIPPED = auto()
    FILE_REMOVED = auto()
    # Photos
    DECODING_LOSS = auto()
    DUPLICATE = auto()
    NEAR_DUPLICATE = auto()
    ERASED = auto()
    REPAIRED = auto()
    # Splits
    POSSIBLE_TEST_DIRECTORY = auto()
    MOVED_TO_TEST = auto()
    WITHHELD = auto()
    WITHHELD_WITHOUT_TEST_PHOTO = auto()
    UNLABELLED_TEST_PHOTO = auto()
    # Patients
    NO_PATIENT = auto()
    PATIENT_CHANGED = auto()
    PATIENTS_LINKED = auto()
    PATIENTS_UNLINKED = auto()
    # Pairing masks with photos
    ORPHAN_MASK = auto()
    AMBIGUOUS_PHOTO = auto()
    OUTSIDE_MASK_SOURCE = auto()
    CONFLICTING_MASKS = auto()
    # Reading masks
    COLOUR_NOT_IN_LEGEND = auto()
    INVERTED_MASK = auto()
    INCONSISTENT_PALETTES = auto()
    NO_BACKGROUND = auto()
    SHAPES_ADJUSTED = auto()
    LABEL_MAPPED = auto()
    EMPTY_ANNOTATION = auto()
    # Recording masks
    LABEL_REPLACED = auto()
    LABEL_MARKED_UNREVIEWED = auto()
    DUPLICATE_HAS_MASK = auto()
    SUPERSEDED = auto()
    OUTRANKED = auto()
    TEST_SET_FROZEN = auto()
    INELIGIBLE_SPLIT = auto()
    NOT_READERS_MASK = auto()
    UNDER_REVIEW = auto()


@dataclass(frozen=True, order=True)
class Diagnostic:
    """A problem or a note about `file`. `reason` is for people.

    `cause` is for code: a `DiagnosticCode`, the `UserError` that was raised, or None. It is an
    attribute and not a field, so it is neither compared nor serialized to JSON.
    """

    file: str
    reason: str
    cause: InitVar[object] = None

    def __post_init__(self, cause: object) -> None:
        object.__setattr__(self, "cause", cause)

    @classmethod
    def from_error(cls, file: str, error: UserError) -> Self:
        # A traceback would keep the decoded image of every refused file in memory.
        error.__traceback__ = error.__cause__ = error.__context__ = None
        return cls(file, str(error), error)
