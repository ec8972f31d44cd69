"""The causes of errors and notes about cube files, for code that must tell them apart."""

from enum import Enum, auto

from annotator.utils.errors import FileFormatError


class CubeFault(Enum):
    # Files
    UNREADABLE = auto()
    UNSUPPORTED_FORMAT = auto()
    MISSING_HEADER = auto()
    NOT_A_CUBE = auto()
    ORPHAN_FILE = auto()
    # Bands
    NO_GOOD_BANDS = auto()
    BAND_COUNT = auto()
    BAD_BANDS = auto()
    BAND_RANGE = auto()
    BAND_GAP = auto()
    # Calibration
    AMBIGUOUS_REFERENCE = auto()
    UNUSABLE_REFERENCE = auto()
    REFERENCE_MISMATCH = auto()
    EXPOSURE_MISMATCH = auto()
    SATURATED_WHITE = auto()
    DARK_WHITE = auto()
    ALREADY_CALIBRATED = auto()
    PLATE_TOO_SMALL = auto()
    CALIBRATION_MISMATCH = auto()
    # Label maps
    MAP_SHAPE = auto()
    UNKNOWN_CLASS = auto()
    CONFLICTING_MAPS = auto()
    DAMAGED_PROVENANCE = auto()
    UNREVIEWED_MAP = auto()
    # The project's state
    ERASED = auto()
    SET_ASIDE = auto()
    CONCURRENT_CHANGE = auto()


class CubeNote(Enum):
    READER_NOTE = auto()
    DUPLICATE_CAPTURE = auto()
    RESAMPLED = auto()
    BAD_BANDS_DROPPED = auto()
    BANDS_MATCHED_BY_INDEX = auto()
    PRECISION_LOSS = auto()
    ASSUMED_REFLECTANCE = auto()
    NO_WHITE_REFERENCE = auto()
    NO_DARK_REFERENCE = auto()
    UNLIT_BANDS = auto()
    SATURATED_PIXELS = auto()
    NO_DATA_PIXELS = auto()
    CALIBRATION_KEPT = auto()
    CALIBRATION_CHANGED = auto()
    MIXED_CALIBRATION = auto()
    MODEL_MAP = auto()
    UNCLASSIFIED_PIXELS = auto()


class CubeFileError(FileFormatError):
    """A cube, a reference or a label map is refused because of `fault`."""

    def __init__(self, fault: CubeFault, reason: str) -> None:
        super().__init__(reason)
        self.fault = fault
