"""The modality of projects of hyperspectral cubes."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING

from sqlalchemy import Select
from sqlalchemy.orm import Session

from annotator.projects.modality import AdviceContext, Capability, Modality
from annotator.storage.home import Home
from annotator.storage.models import Image, Project, Proposal, ProposalState, Round, Verdict
from annotator.utils.errors import ConflictError, InvalidValueError
from annotator.utils.formatting import format_count
from learner.core.registry import CUBE_LEARNERS, LearnerRegistry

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


class CubeModality(Modality):
    item_noun = "cube"
    label_noun = "labelled cube"
    proposal_noun = "region"
    pending_noun = "region"
    score_name = "OA"
    no_patients_message = None
    export_summary = "Wrote the spectra and maps of {images} to {out}."
    project_template = "project_cubes.html"
    report_template = "report_cubes.html"
    macro_template = "macros_cubes.html"
    comparison_class = "annotator.analysis.comparison.cubes:CubeComparison"
    hidden_review_actions = frozenset(
        {"nextAlternative", "toggleClass", "acceptEmpty", "markAbsent", "toggleUncertainty"}
    )
    no_labels_message = (
        "Cubes start from marks: open one from the gallery (`annotator serve`), and mark a few "
        "regions of each class. Or import label maps with --masks."
    )
    unsupported = MappingProxyType(
        {
            Capability.PHOTO_IMPORT: (
                "This project holds cubes. Add them with `annotator import`, or `import_cubes`."
            ),
            Capability.BOXING: no_labels_message,
            Capability.CLASS_MERGING: (
                "A cube's burn classes come from the protocol's temperatures, so they cannot be "
                "merged or split. You can rename a class, add one, or correct the protocol."
            ),
            Capability.VERDICT_TABLES: "Deepskin's tables are for photos.",
            Capability.SYNC: (
                "Label Studio cannot show spectra. Review cubes with `annotator serve`."
            ),
            Capability.EXPORT_OPTIONS: (
                "--format, --publish and --details are for photos. Export cubes without them."
            ),
            Capability.HELD_OUT_SPLITS: "Cubes are scored by folds, without a test set.",
            Capability.SINGLE_PREDICTION: "A cube needs its references. Use `predict_folder`.",
            Capability.OUTLINES: "--outlines is for photos. A cube's map is a picture already.",
            Capability.MEASUREMENT: (
                "Sizes are measured in photos. A cube's label covers skin and table too."
            ),
            Capability.AUTOMATIC_JOBS: "Rounds on cubes start only when you ask for one.",
            Capability.EVALUATION: (
                "`evaluate` and `labels check` are for photos. Each round on cubes is "
                "cross-validated: see `annotator round show` and `annotator report`."
            ),
            Capability.WARM_START: "A round on cubes trains from new weights.",
            Capability.SIMULATION: "Only projects of photos can be simulated.",
        }
    )

    def get_learners(self) -> LearnerRegistry:
        return CUBE_LEARNERS

    def load_input(self, home: Home, image: Image) -> Photo:
        from annotator.spectral.cube import to_learner_cube

        return to_learner_cube(home, image)

    def check_round(self, learner: str) -> None:
        names = [spec.name for spec in CUBE_LEARNERS.list_round_learners()]
        if learner not in names:
            raise InvalidValueError(
                "learner", f"{learner} is for `compare` only. Choose from: {', '.join(names)}."
            )

    def check_training_images(self, images: Sequence[Image]) -> None:
        from annotator.spectral.calibration import describe_mixed_calibration

        if reason := describe_mixed_calibration(images):
            raise ConflictError("calibration", reason)

    def needs_proposals(self, image: Image) -> bool:
        """A label covers only some regions of its cube."""
        return True

    def run_round(
        self, home: Home, project: Project, snapshot: Snapshot, plan: RoundPlan, progress: Progress
    ) -> int:
        from annotator.rounds.dependencies import require_train_extra

        require_train_extra()  # the next import loads torch
        from annotator.spectral.round_steps import run_cube_round

        return run_cube_round(home, project, snapshot, plan, progress)

    def propose(self, home: Home, project: Project, model_round: Round, progress: Progress) -> int:
        from annotator.rounds.dependencies import require_train_extra

        require_train_extra()  # the next import loads torch
        from annotator.spectral.round_steps import propose_for_cubes

        return propose_for_cubes(home, project, model_round, progress)

    def pack_model(self, record: RoundRecord, weights: bytes) -> dict[str, bytes]:
        from annotator.spectral.bundle import pack_cube_model

        return pack_cube_model(weights)

    def load_bundled_model(
        self, manifest: BundleManifest, read_file: Callable[[str], bytes]
    ) -> Predictor:
        from annotator.spectral.bundle import load_cube_model

        return load_cube_model(manifest, read_file)

    def adopt_bundle(self, session: Session, project: Project, manifest: BundleManifest) -> None:
        from annotator.spectral.bundle import adopt_cube_bundle

        adopt_cube_bundle(session, project, manifest)

    def predict_directory(self, request: PredictionRequest, progress: Progress) -> PredictReport:
        from annotator.spectral.inference import predict_cubes

        return predict_cubes(request, progress)

    def generate_export(
        self, builder: ExportBuilder, progress: Progress
    ) -> Iterator[tuple[str, bytes]]:
        from annotator.spectral.exporter import generate_export_files

        files = generate_export_files(builder.home, builder.project, builder.images)
        for done, file in enumerate(files, 1):
            progress("Writing files", done, done + 1)
            yield file

    def find_allowed_pixels(
        self, home: Home, project: Project, proposal: Proposal, class_id: int
    ) -> np.ndarray | None:
        from annotator.spectral.protocol.constraints import find_allowed_pixels

        return find_allowed_pixels(home, project, proposal, class_id)

    def check_repair(
        self, home: Home, project: Project, proposal: Proposal, shown_sha256: str, mask: ClassMap
    ) -> None:
        from annotator.imaging.masks import load_mask
        from annotator.spectral.protocol.constraints import check_repair_against_protocol

        check_repair_against_protocol(home, project, proposal, load_mask(home, shown_sha256), mask)

    def find_piece_ids(
        self, session: Session, project: Project, image_ids: Sequence[int], patient: str | None
    ) -> set[int]:
        from annotator.spectral.protocol.records import find_piece_ids

        return find_piece_ids(session, project, image_ids, patient)

    def can_change_classes(self, current: Sequence[str], requested: Sequence[str]) -> bool:
        """Labels cover regions only, so classes may be appended."""
        return list(requested[: len(current)]) == list(current)

    def check_class_names(self, project: Project, names: Sequence[str]) -> None:
        from annotator.review.region_composition import check_burn_class_names

        check_burn_class_names(project, names)

    def import_directory(
        self,
        home: Home,
        project: Project,
        path: Path,
        options: ImportOptions,
        progress: Progress,
        show_plan: Callable[[ImportPlan], None],
    ) -> ImportReport:
        from annotator.spectral.importer import import_cubes

        report = import_cubes(home, project, path, options, progress)
        show_plan(report.plan)
        return report

    def advise_next_step(self, context: AdviceContext) -> str:
        if not context.pool_count:
            return "Add cubes: `annotator import FOLDER`."
        if not context.labelled_count:
            return context.format_step(
                "Open a cube in the gallery, and mark a few regions of each class", "serve"
            )
        if context.pending_count:
            regions = format_count(context.pending_count, "region")
            return context.format_step(f"Review {regions}", "serve")
        ordinal = "next" if context.has_model else "first"
        return context.format_step(f"Start the {ordinal} round", "round next")

    def list_gallery_filters(self) -> Sequence[str]:
        return ("all", "to review", "unlabelled", "set aside")

    def filter_label_verdicts[Query: Select](self, query: Query) -> Query:
        return query.where(
            Proposal.state.in_([ProposalState.ACCEPTED, ProposalState.CORRECTED]),
            Verdict.mask_id == Proposal.agreed_mask_id,
        )

    def build_report_context(
        self, home: Home, project: Project, images: Sequence[Image]
    ) -> dict[str, object]:
        from annotator.spectral.report_context import build_cube_context

        return build_cube_context(home, project, images)

    def configure_export(self, builder: ExportBuilder) -> None:
        builder.manifest.layout = "spectral"
        builder.manifest.calibration = {
            image.stem: image.cube["calibration"] for image in builder.images if image.cube
        }
