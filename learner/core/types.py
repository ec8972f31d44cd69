"""The interface of every learner, and its input and output types. This does not import torch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

type Pixels = NDArray[np.uint8]  # (height, width, 3), sRGB
type ClassMap = NDArray[np.uint8]  # (height, width); 0 is background
# For each value of a mask, the classes that its pixels may be; 0 is background.
type ClassSets = tuple[tuple[int, ...], ...]
type Probabilities = NDArray[np.float32]  # (1 + classes, height, width)
# From NumPy indices of rows and columns to a new array of (…, bands). Unusable pixels are all NaN.
type Spectra = Callable[[Any, Any], NDArray[np.float32]]
type Progress = Callable[[str, int, int], None]  # stage, done, total


class Stage(StrEnum):
    """The stages of `Progress` that code tells apart. Any other stage is only text."""

    TRAINING = "Training"


def ignore_progress(stage: str, done: int, total: int) -> None:
    """A `Progress` callback that does nothing."""


@dataclass(frozen=True)
class Photo:
    """A lazily loaded photo, so that thousands take no memory."""

    pixels: Callable[[], Pixels]  # perhaps smaller than `size`
    size: tuple[int, int]  # (width, height) of its masks
    key: str | None = None  # its key in disk caches; None disables them
    spectra: Spectra | None = None  # if it is a cube, of which `pixels` is a colour view


@dataclass(frozen=True)
class Example:
    photo: Photo
    mask: Callable[[], ClassMap]
    # If set, the label is partial: a value of `mask` is an index into it, and not a class id.
    class_sets: ClassSets | None = None


@dataclass(frozen=True)
class Prediction:
    mask: ClassMap  # at the photo's `size`
    probabilities: Probabilities  # over the whole photo, at any size


@dataclass(frozen=True)
class ProcessGroup:
    """A group of one process. `runtime.distributed` subclasses it for several."""

    rank: int = 0  # rank 0 coordinates
    world_size: int = 1

    def shard[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        """Return this rank's subset of `items`."""
        return items[self.rank :: self.world_size]

    def gather(self, message: bytes) -> list[bytes]:
        """Send `message`, and return the messages of all ranks, in order of rank."""
        return [message]

    def average(self, tensors: Iterable[Any]) -> None:
        """Replace each of `tensors`, in place, with its mean over all ranks."""

    def distribute(self, module: Any) -> Any:
        """Wrap the torch `module` so that its backward pass averages gradients over all ranks."""
        return module


SINGLE_PROCESS = ProcessGroup()


@dataclass(frozen=True)
class TrainingContext:
    """Distribution and checkpointing of a training run. Every rank makes the same `fit` call."""

    process_group: ProcessGroup = SINGLE_PROCESS
    checkpoint: Path | None = None  # written periodically, and resumed from if it exists
    initial_weights: bytes | None = None  # from `save`; they replace the pretrained ones


DEFAULT_CONTEXT = TrainingContext()


@dataclass(frozen=True)
class SelfTestResult:
    """One computation on a device, compared with the same on the CPU in float32."""

    name: str
    failure: str | None  # a clause; None if it passed
    cpu_milliseconds: float
    milliseconds: float | None = None
    relative_error: float | None = None


class Predictor(Protocol):
    def predict(self, photos: Iterable[Photo]) -> Iterator[Prediction]:
        """Yield a prediction for each of `photos`, in order, reading a bounded number ahead.

        It may be called from the `progress` callback of another learner's `fit`.
        """


class Learner(Predictor, Protocol):
    @property
    def settings(self) -> BaseModel:
        """The settings, with hardware-dependent defaults resolved."""

    @property
    def device(self) -> object:
        """An object whose `str` names the device and the dtype."""

    @property
    def learns_from_unlabelled(self) -> bool: ...

    @property
    def losses(self) -> list[float]:
        """The loss curve of the last `fit`, at equal intervals."""

    def fit(
        self,
        labelled: Sequence[Example],
        unlabelled: Sequence[Photo],
        seed: int,
        progress: Progress,
        context: TrainingContext = DEFAULT_CONTEXT,
    ) -> None:
        """Train a new model. On one CPU the same arguments give the same one."""

    def precompute(self, photos: Iterable[Photo]) -> Iterator[None]:
        """Fill the disk cache that `fit` and `predict` read. Yields once a photo, in order.

        It needs no trained weights.
        """

    def is_precomputed(self, photo: Photo) -> bool:
        """Return whether `precompute` has nothing to do for `photo`, without decoding it."""

    def save(self) -> bytes:
        """Return the trained weights, as safetensors."""

    def load(self, weights: bytes) -> None:
        """Load weights saved by a learner with the same settings and class count."""
