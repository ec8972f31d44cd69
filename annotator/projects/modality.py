"""The interface behind which photos and cubes differ.

Its implementations are in higher layers and are loaded by name. They import their own parts on
use, so that `status` and the server load no code for pixels or models.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, ClassVar

from sqlalchemy import Select
from sqlalchemy.orm import Session

from annotator.storage.home import Home
from annotator.storage.models import Image, Project, Proposal, Round
from annotator.utils.errors import UserError

if TYPE_CHECKING:
    import numpy as np

    from annotator.datasets.exporting.builder import ExportBuilder
    from annotator.datasets.importing import ImportOptions, ImportPlan, ImportReport
    from annotator.rounds.bundle_manifest import BundleManifest
    from annotator.rounds.inference.mask_writer import PredictionRequest, PredictReport
    from annotator.rounds.records import RoundRecord
    from annotator.rounds.round_plan import RoundPlan
    from annotator.rounds.snapshot import Snapshot
    from learner.core.registry import LearnerRegistry
    from learner.core.types import ClassMap, Photo, Predictor, Progress

_IMPLEMENTATIONS = {  # by `Project.kind`
    "photo": "annotator.rounds.photo_modality:PhotoModality",
    "spectral": "annotator.spectral.modality:CubeModality",
}


class Capability(Enum):
    PHOTO_IMPORT = auto()
    CUBE_IMPORT = auto()
    PROTOCOL = auto()
    BOXING = auto()
    VERDICT_TABLES = auto()
    SYNC = auto()
    EXPORT_OPTIONS = auto()
    HELD_OUT_SPLITS = auto()
    SINGLE_PREDICTION = auto()
    OUTLINES = auto()
    MEASUREMENT = auto()
    SIMULATION = auto()
    EVALUATION = auto()
    AUTOMATIC_JOBS = auto()
    WARM_START = auto()
    CLASS_MERGING = auto()  # and splitting


class UnsupportedError(UserError):
    """The project's modality lacks `capability`."""

    def __init__(self, capability: Capability, message: str) -> None:
        super().__init__(message)
        self.capability = capability


@dataclass(frozen=True)
class AdviceContext:
    """The state of a project from which its next step is chosen."""

    pool_count: int  # images in the active splits
    labelled_count: int
    unreviewed_count: int
    pending_count: int
    test_count: int
    has_model: bool
    is_round_due: bool
    on_page: bool  # a page names no commands
    partial_count: int = 0  # images in the active splits with a partial label

    def format_step(self, instruction: str, command: str) -> str:
        return f"{instruction}." if self.on_page else f"{instruction}: `annotator {command}`."


class Modality(ABC):
    item_noun: ClassVar[str]
    label_noun: ClassVar[str]  # what a round trains on
    proposal_noun: ClassVar[str]  # what a round proposes
    pending_noun: ClassVar[str]  # what waits for a verdict
    score_name: ClassVar[str]  # the headline metric
    no_labels_message: ClassVar[str]
    no_patients_message: ClassVar[str | None]  # after an import that named no patient
    export_summary: ClassVar[str]  # a format string, with `images`, `masks` and `out`
    project_template: ClassVar[str]  # extends project.html
    report_template: ClassVar[str]  # extends report.html
    macro_template: ClassVar[str]  # the parts of shared pages that differ
    comparison_class: ClassVar[str]  # the dotted name of a `Comparison`, which is in a higher layer
    hidden_review_actions: ClassVar[frozenset[str]]  # by `data-action` in editor.html
    unsupported: ClassVar[Mapping[Capability, str]]  # each with the message that refuses it

    def supports(self, capability: Capability) -> bool:
        return capability not in self.unsupported

    def require_capability(self, capability: Capability) -> None:
        if message := self.unsupported.get(capability):
            raise UnsupportedError(capability, message)

    @abstractmethod
    def get_learners(self) -> LearnerRegistry:
        """Return the registry of this modality's learners."""

    @abstractmethod
    def load_input(self, home: Home, image: Image) -> Photo:
        """Return `image` as a learner takes it."""

    @abstractmethod
    def check_round(self, learner: str) -> None:
        """Raise `UserError` if a round cannot train and store the learner of that name."""

    @abstractmethod
    def check_training_images(self, images: Sequence[Image]) -> None:
        """Raise `UserError` if one model cannot learn from all of `images`."""

    @abstractmethod
    def needs_proposals(self, image: Image) -> bool:
        """Return whether a round proposes masks for `image`, which is in an active split."""

    @abstractmethod
    def run_round(
        self, home: Home, project: Project, snapshot: Snapshot, plan: RoundPlan, progress: Progress
    ) -> int:
        """Train, score, propose and commit. Returns the round's number."""

    @abstractmethod
    def propose(self, home: Home, project: Project, model_round: Round, progress: Progress) -> int:
        """Propose with a stored model wherever it has not yet. Returns the number of proposals."""

    @abstractmethod
    def pack_model(self, record: RoundRecord, weights: bytes) -> dict[str, bytes]:
        """Return the files of a round's model for a bundle, by name."""

    @abstractmethod
    def load_bundled_model(
        self, manifest: BundleManifest, read_file: Callable[[str], bytes]
    ) -> Predictor:
        """Return the model of a checked bundle, whose files `read_file` returns by name."""

    @abstractmethod
    def adopt_bundle(self, session: Session, project: Project, manifest: BundleManifest) -> None:
        """Prepare the stored `project` for a bundle's model, or raise `UserError`."""

    @abstractmethod
    def predict_directory(self, request: PredictionRequest, progress: Progress) -> PredictReport:
        """Write a mask for each input at or below `request.input_path`."""

    @abstractmethod
    def generate_export(
        self, builder: ExportBuilder, progress: Progress
    ) -> Iterator[tuple[str, bytes]]:
        """Yield the name and content of each file of an export, except its manifest."""

    @abstractmethod
    def find_allowed_pixels(
        self, home: Home, project: Project, proposal: Proposal, class_id: int
    ) -> np.ndarray | None:
        """Return where a guided stroke of `class_id` may spread, or None for everywhere."""

    @abstractmethod
    def check_repair(
        self, home: Home, project: Project, proposal: Proposal, shown_sha256: str, mask: ClassMap
    ) -> None:
        """Raise `UserError` if the stored mask `shown_sha256` may not be changed to `mask`."""

    @abstractmethod
    def find_piece_ids(
        self, session: Session, project: Project, image_ids: Sequence[int], patient: str | None
    ) -> set[int]:
        """Return the protocol pieces of `project` to erase with these images and `patient`."""

    @abstractmethod
    def can_change_classes(self, current: Sequence[str], requested: Sequence[str]) -> bool:
        """Return whether existing labels stay valid with the classes `requested`."""

    @abstractmethod
    def check_class_names(self, project: Project, names: Sequence[str]) -> None:
        """Raise `UserError` if the project's classes may not be renamed or extended to `names`."""

    @abstractmethod
    def import_directory(
        self,
        home: Home,
        project: Project,
        path: Path,
        options: ImportOptions,
        progress: Progress,
        show_plan: Callable[[ImportPlan], None],
    ) -> ImportReport:
        """Import the inputs at or below `path`, and call `show_plan` once."""

    @abstractmethod
    def advise_next_step(self, context: AdviceContext) -> str:
        """Return the recommended next step, as sentences."""

    @abstractmethod
    def list_gallery_filters(self) -> Sequence[str]:
        """Return the keys of `gallery.FILTERS` that the gallery offers."""

    @abstractmethod
    def filter_label_verdicts[Query: Select](self, query: Query) -> Query:
        """Restrict a join of verdicts, proposals and images to the verdicts behind labels."""

    @abstractmethod
    def build_report_context(
        self, home: Home, project: Project, images: Sequence[Image]
    ) -> dict[str, object]:
        """Return the variables that only `report_template` uses."""

    @abstractmethod
    def configure_export(self, builder: ExportBuilder) -> None:
        """Set the directories of an export, and its manifest's modality-specific fields."""


@cache
def load_modality(kind: str) -> Modality:
    return resolve_name(_IMPLEMENTATIONS[kind])()


def get_modality(project: Project) -> Modality:
    return load_modality(project.kind)


def require_capability(project: Project, capability: Capability) -> None:
    get_modality(project).require_capability(capability)
