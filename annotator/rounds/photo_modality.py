"""The modality of projects of photos."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING

from sqlalchemy import Select
from sqlalchemy.orm import Session, aliased

from annotator.projects.modality import AdviceContext, Capability, Modality
from annotator.storage.home import Home
from annotator.storage.models import Image, Label, Project, Proposal, Round, Verdict
from annotator.utils.formatting import format_count
from learner.core.registry import PHOTO_LEARNERS, LearnerRegistry

if TYPE_CHECKING:
    import numpy as np

    from annotator.datasets.exporting.builder import ExportBuilder
    from annotator.datasets.importing import ImportOptions, ImportPlan, ImportReport
    from annotator.rounds.bundle_manifest import BundleManifest
    from annotator.rounds.inference.mask_writer import PredictionRequest, PredictReport
    from annotator.rounds.records import RoundRecord
    from annotator.rounds.round_plan import RoundPlan
    from annotator.rounds.snapshot import Snapshot
    from learner.core.types import ClassMap, Photo, Predictor, Progress

_TARGET_LABELLED_FRACTION = 0.8  # at which Deepskin stopped
_MIN_PHOTOS_FOR_TEST_SET = 50
_TEST_SET_ADVICE = (
    "For an accuracy figure, make a test set on the project page before the first round."
)


class PhotoModality(Modality):
    item_noun = "photo"
    label_noun = "label"
    proposal_noun = "mask"
    pending_noun = "photo"
    score_name = "Dice"
    no_patients_message = (
        "No patients were named, so scores may be too high. To name them, import again with "
        "--patient-folders (a folder each), --patients TABLE or --patient-pattern."
    )
    export_summary = "Wrote {images} and {masks} to {out}."
    project_template = "project_photos.html"
    report_template = "report_photos.html"
    macro_template = "macros_photos.html"
    comparison_class = "annotator.analysis.comparison.photos:PhotoComparison"
    hidden_review_actions = frozenset()
    no_labels_message = (
        "There are no labels to learn from. Box a few photos (`annotator round next` chooses "
        "them), or import masks: `annotator import FOLDER --masks FOLDER`."
    )
    unsupported = MappingProxyType(
        {
            Capability.CUBE_IMPORT: "This project holds photos. Add them with `import_folder`.",
            Capability.PROTOCOL: (
                "Only a project of cubes has a protocol. Make one with --preset pig-skin."
            ),
        }
    )

    def get_learners(self) -> LearnerRegistry:
        return PHOTO_LEARNERS

    def load_input(self, home: Home, image: Image) -> Photo:
        from annotator.imaging.image_io import to_learner_input

        return to_learner_input(home, image)

    def check_round(self, learner: str) -> None:
        """Every learner for photos can be stored."""

    def check_training_images(self, images: Sequence[Image]) -> None:
        """Any photos can be learned from together."""

    def needs_proposals(self, image: Image) -> bool:
        return image.label is None

    def run_round(
        self, home: Home, project: Project, snapshot: Snapshot, plan: RoundPlan, progress: Progress
    ) -> int:
        from annotator.rounds.photo_round import run_photo_round

        return run_photo_round(home, project, snapshot, plan, progress)

    def propose(self, home: Home, project: Project, model_round: Round, progress: Progress) -> int:
        from annotator.rounds.photo_round import propose_for_photos

        return propose_for_photos(home, project, model_round, progress)

    def pack_model(self, record: RoundRecord, weights: bytes) -> dict[str, bytes]:
        from annotator.rounds.photo_bundle import pack_photo_model

        return pack_photo_model(record, weights)

    def load_bundled_model(
        self, manifest: BundleManifest, read_file: Callable[[str], bytes]
    ) -> Predictor:
        from annotator.rounds.photo_bundle import load_photo_model

        return load_photo_model(manifest, read_file)

    def adopt_bundle(self, session: Session, project: Project, manifest: BundleManifest) -> None:
        """A model for photos takes any photo."""

    def predict_directory(self, request: PredictionRequest, progress: Progress) -> PredictReport:
        from annotator.rounds.inference.directory import predict_photos

        return predict_photos(request, progress)

    def generate_export(
        self, builder: ExportBuilder, progress: Progress
    ) -> Iterator[tuple[str, bytes]]:
        return builder.generate_photo_files(progress)

    def find_allowed_pixels(
        self, home: Home, project: Project, proposal: Proposal, class_id: int
    ) -> np.ndarray | None:
        from annotator.review.partial_labels import load_partial_label

        partial_label = load_partial_label(home, project, proposal.image)
        return partial_label.find_candidate_pixels(class_id) if partial_label else None

    def check_repair(
        self, home: Home, project: Project, proposal: Proposal, shown_sha256: str, mask: ClassMap
    ) -> None:
        """A photo's mask may take any shape."""

    def find_piece_ids(
        self, session: Session, project: Project, image_ids: Sequence[int], patient: str | None
    ) -> set[int]:
        return set()

    def can_change_classes(self, current: Sequence[str], requested: Sequence[str]) -> bool:
        """A mask covers the whole photo, so it would claim that an added class is absent."""
        return list(requested) == list(current)

    def check_class_names(self, project: Project, names: Sequence[str]) -> None:
        """A name has no meaning of its own."""

    def import_directory(
        self,
        home: Home,
        project: Project,
        path: Path,
        options: ImportOptions,
        progress: Progress,
        show_plan: Callable[[ImportPlan], None],
    ) -> ImportReport:
        from annotator.datasets.importing import import_folder

        return import_folder(home, project, path, options, progress, show_plan)

    def advise_next_step(self, context: AdviceContext) -> str:
        if context.unreviewed_count:
            labels = format_count(context.unreviewed_count, "label")
            return context.format_step(
                f"Review the {labels} that a model made and nobody has judged", "serve"
            )
        advice = _advise_on_loop(context)
        is_large_and_new = context.pool_count >= _MIN_PHOTOS_FOR_TEST_SET > context.labelled_count
        if is_large_and_new and not (context.has_model or context.test_count):
            return f"{advice} {_TEST_SET_ADVICE}"
        return advice

    def list_gallery_filters(self) -> Sequence[str]:
        from annotator.review.gallery import FILTERS

        return list(FILTERS)

    def filter_label_verdicts[Query: Select](self, query: Query) -> Query:
        deciding = aliased(Verdict)
        return (
            query.join(Label, Label.id == Image.label_id)
            .join(deciding, deciding.id == Label.verdict_id)
            .where(Verdict.proposal_id == deciding.proposal_id, Verdict.mask_id == deciding.mask_id)
        )

    def build_report_context(
        self, home: Home, project: Project, images: Sequence[Image]
    ) -> dict[str, object]:
        return {}

    def configure_export(self, builder: ExportBuilder) -> None:
        builder.directories = builder.writer.directories
        if len(builder.manifest.classes) == 1:  # binary masks are white on black
            builder.manifest.classes[0].colour = "#ffffff"


def _advise_on_loop(context: AdviceContext) -> str:
    format_step = context.format_step
    pool, labelled, pending = context.pool_count, context.labelled_count, context.pending_count
    if not pool:
        return format_step("Add photos", "import FOLDER")
    if context.has_model and not (labelled or pending):  # it was imported
        return format_step("Have the model propose masks", "propose")
    if not (labelled or pending or context.partial_count):
        return format_step("There are no masks yet. Have a few photos chosen to box", "round next")
    if context.partial_count and not context.has_model:
        step = format_step("Complete a few partial labels, which are in the queue", "serve")
        return f"The classes have changed. {step} {format_step('Then start a round', 'round next')}"
    if not context.has_model and pending:
        return format_step(
            f"Go through the {format_count(pending, 'photo')} waiting for a person", "serve"
        )
    if not context.has_model:
        return format_step("Start the first round", "round next")
    export_step = format_step("Export the data set", "export FOLDER")
    if labelled == pool:
        return f"Every photo is labelled. {export_step}"
    if context.is_round_due:
        step = format_step("A new round is worth more than reviewing on. Start it", "round next")
    elif pending:
        step = format_step(f"Review {format_count(pending, 'proposal')}", "serve")
    else:
        step = format_step("Start the next round", "round next")
    if labelled / pool >= _TARGET_LABELLED_FRACTION:
        return (
            f"{100 * labelled // pool}% is labelled: the goal of {_TARGET_LABELLED_FRACTION:.0%} "
            f"is reached. {export_step} Or go on. {step}"
        )
    return step
