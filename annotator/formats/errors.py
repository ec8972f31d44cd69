"""The errors that readers raise for a file whose content cannot be used."""

from enum import Enum, auto
from pathlib import Path

from annotator.imaging.masks import Colour, format_hex_colour
from annotator.utils.errors import FileFormatError


class TextEncodingError(FileFormatError):
    """A text file is not in a Unicode encoding."""


class MalformedFileError(FileFormatError):
    """A file is damaged, or violates the syntax or schema of `format_name`."""

    def __init__(self, format_name: str, reason: str, path: Path | str | None = None) -> None:
        super().__init__(reason, path)
        self.format_name = format_name


class UnsupportedFeatureError(FileFormatError):
    """A valid file uses `feature`, such as "video", which is not read."""

    def __init__(self, feature: str, reason: str) -> None:
        super().__init__(reason)
        self.feature = feature


class SizeMismatchError(FileFormatError):
    """A mask's (width, height) is `actual_size`, and its photo's is `expected_size`."""

    def __init__(self, actual_size: tuple[int, int], expected_size: tuple[int, int]) -> None:
        super().__init__(
            f"it is {actual_size[0]}×{actual_size[1]} pixels, "
            f"but its photo is {expected_size[0]}×{expected_size[1]}"
        )
        self.actual_size, self.expected_size = actual_size, expected_size


class ShapeFault(Enum):
    BOX_ONLY = auto()  # a bounding box without a segmentation
    NO_AREA = auto()  # a line or a point marks something that the mask lacks
    INVALID_POINTS = auto()
    NORMALIZED_COORDINATES = auto()
    OUT_OF_BOUNDS = auto()
    CORRUPT_RLE = auto()
    RLE_SIZE = auto()  # the run lengths do not add up to the photo's size
    RLE_AS_POLYGON = auto()
    ERASES_SHAPE = auto()  # a background shape covers most of a class's shape


class InvalidShapeError(FileFormatError):
    """A shape in an annotation file cannot be rasterized."""

    def __init__(self, fault: ShapeFault, reason: str) -> None:
        super().__init__(reason)
        self.fault = fault


class UnclearMaskError(FileFormatError):
    """A mask's `colours` need a class map. `description` is the message without that advice."""

    def __init__(
        self, colours: list[Colour], cause: str = "it is unclear what its values mean"
    ) -> None:
        names = [
            str(colour[0]) if len(set(colour)) == 1 else format_hex_colour(colour)
            for colour in colours[:12]
        ]
        example = ",".join(f"{name}=CLASS" for name in names) or "255=CLASS"
        self.colours = colours
        self.description = f"{cause} ({', '.join(names) or 'it has no flat area'})"
        super().__init__(
            f"{self.description}; give each a class, or background, with --class-map, "
            f"as in '{example}'"
        )
