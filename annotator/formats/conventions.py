"""The interface through which a format tells imports how its tool names and arranges files."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from annotator.imaging.masks import Colour
from learner.core.types import ClassMap

BACKGROUND_LABEL = "background"
OVERLAY_SKIP_REASON = "it is a photo with a mask's outline drawn on it; import the original"


@dataclass(frozen=True)
class MaskLegend:
    """The meaning of the colours in the mask images of `directory`."""

    directory: Path
    labels: Mapping[Colour, str]
    # Each object has an arbitrary colour, so every colour but black is the only foreground label.
    has_instance_colours: bool = False


class VerdictIndex:
    """What a tool's file names and tables say about mask files. This base class has no records."""

    def is_model_output(self, path: Path) -> bool:
        return False

    def is_accepted(self, path: Path, content: bytes, has_provenance: bool) -> bool:
        """Return whether a reviewer accepted the mask `content`, which was read from `path`."""
        return False


class FileConventions:
    """Imports consult every registered subclass. Each default means "no such convention"."""

    # Names of the directories that lie beside an export's manifest.
    photo_directory_pattern: ClassVar[str | None] = None
    label_directory_pattern: ClassVar[str | None] = None
    metadata_filenames: ClassVar[Collection[str]] = ()  # beside the manifest; they hold no labels
    mask_suffix_pattern: ClassVar[str | None] = None  # follows the photo's stem, in lower case

    def is_photo_directory(self, name: str) -> bool:
        pattern = self.photo_directory_pattern
        return bool(pattern and re.fullmatch(pattern, name))

    def is_label_directory(self, name: str) -> bool:
        pattern = self.label_directory_pattern
        return bool(pattern and re.fullmatch(pattern, name))

    def is_dataset_description(self, path: Path) -> bool:
        """Return whether importing the file `path` means importing its directory."""
        return False

    def find_export_root(self, path: Path) -> Path | None:
        """Return the directory whose manifest may list the label or photo `path`."""
        directory = path.parent
        return directory.parent if self.is_label_directory(directory.name) else None

    def get_current_label_name(self, path: Path) -> str | None:
        """Return the manifest's name for the label of which `path` may be an earlier version."""
        return None

    def get_skip_reason(self, path: Path, is_in_subdirectory: bool) -> str | None:
        """Return why `path` is neither a photo nor a label.

        `is_in_subdirectory` is false if the user named the file's own directory.
        """
        return None

    def get_unsupported_image_reason(self, path: Path) -> str | None:
        """Return why the photo `path` cannot be imported."""
        return None

    def get_unsupported_label_reason(self, path: Path) -> str | None:
        """Return why the labels in `path` cannot be imported."""
        return None

    def convert_stem(self, stem: str) -> str:
        """Return the stem under which the tool stores a photo that is given to it as `stem`."""
        return stem

    def convert_class_name(self, name: str) -> str:
        """Return the label that exports write for the class `name`."""
        return name

    def has_known_polarity(self, stem: str) -> bool:
        """Return whether a mask file with `stem` is certain to show the wound as foreground."""
        return False

    def decode_binary_mask(self, values: NDArray[np.uint8], stem: str) -> ClassMap | None:
        """Return the one-class mask in the tool's colour scheme, or None if `values` has another.

        Args:
            values: Shape (height, width) or (height, width, 3).
            stem: The stem of the mask's file name.

        Raises:
            UnclearMaskError: The mask may have that scheme, but cannot be read for certain.
        """
        return None

    def load_verdicts(self, directories: Collection[Path]) -> VerdictIndex:
        """Read the tool's review records for the mask files in `directories`."""
        return VerdictIndex()
