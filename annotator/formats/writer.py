"""The interface that each export format implements."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from annotator.formats.provenance import Provenance
from annotator.storage.models import Split
from learner.core.types import ClassMap

IMAGE_DIRECTORY = "images"
PARTIAL_LABEL_DIRECTORY = "partial_labels"
# Exported outside the training directories, under names that a glob for those does not match.
HELD_OUT_SPLITS = (Split.TEST, Split.WITHHELD)

Files = list[tuple[str, bytes]]  # names within the export, and contents


def get_held_out_name(split: Split, name: str) -> str:
    """Return the counterpart of the file or directory `name` for `split`, as in `test_images`."""
    return f"{split}_{name}"


@dataclass(frozen=True)
class DatasetInfo:
    name: str
    classes: Sequence[str]  # the names of the class numbers 1, 2, …


@dataclass(frozen=True)
class RoundMask:
    """A photo's mask that a round trained on or proposed."""

    round_number: int
    mask: ClassMap
    provenance: Provenance
    is_accepted: bool | None = None  # the outcome of a proposal; None while it has none


@dataclass(frozen=True)
class ExportItem:
    """One photo to export, with its label."""

    number: int  # from 1
    stem: str
    suffix: str
    content: bytes  # without metadata
    size: tuple[int, int]  # width, height
    split: Split
    mask: ClassMap | None
    provenance: Provenance | None  # of `mask`
    # Filled only for a writer that sets `includes_rounds`. Each can be iterated once.
    training_masks: Iterable[RoundMask] = ()
    proposed_masks: Iterable[RoundMask] = ()

    @property
    def name(self) -> str:
        return self.stem + self.suffix

    @property
    def is_held_out(self) -> bool:
        return self.split in HELD_OUT_SPLITS

    def choose_name(self, name: str, training_name: str | None = None) -> str:
        """Return the name of this photo's file or directory `name`, according to its split."""
        if self.is_held_out:
            return get_held_out_name(self.split, name)
        return training_name or name


@dataclass(frozen=True)
class ItemPaths:
    photo: str
    label: str | None  # the file that holds the photo's label
    fingerprint: str | None = None  # of the label as written, if that only approximates the mask


class DatasetWriter:
    """Converts items to file contents. A writer accesses neither the home nor the disk."""

    directories: ClassVar[Sequence[str]] = (IMAGE_DIRECTORY,)  # created even if they stay empty
    includes_rounds: ClassVar[bool] = False  # items carry each round's masks
    # If the project has no validation labels, some pool photos come as `Split.VALIDATION` items.
    requires_validation: ClassVar[bool] = False

    def __init__(self, dataset: DatasetInfo) -> None:
        self.dataset = dataset

    def accepts_image(self, split: Split, has_label: bool) -> bool:
        return True

    def write_item(self, item: ExportItem) -> tuple[ItemPaths, Files]:
        """Return the paths and files of `item`. Called from several threads, in any order."""
        raise NotImplementedError

    def finalize(self) -> Iterator[tuple[str, bytes]]:
        """Yield the name and content of each file that covers the whole data set."""
        return iter(())
