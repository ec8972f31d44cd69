"""Compute the report's statistics, and render its template."""

import base64
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import count, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, Template
from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from annotator.analysis import plots
from annotator.analysis.report.held_out import predict_held_out_sets, score_held_out_sets
from annotator.analysis.report.provenance import (
    count_criteria_uses,
    count_label_bases,
    describe_origin,
)
from annotator.analysis.report.settings import tabulate_settings, tabulate_versions
from annotator.analysis.report.subgroups import ImageResults, compute_subgroups
from annotator.projects.modality import Capability, get_modality, require_capability
from annotator.projects.output_directory import OutputFile, PatientData
from annotator.projects.patient_metadata import normalize_column_name, normalize_patient_id
from annotator.projects.repository import get_round_in_use, list_images
from annotator.projects.splits import assign_group_ids, count_cohort_images, group_related_images
from annotator.review import gallery
from annotator.review.agreement import measure_agreement
from annotator.review.label_resolution import is_active_verdict
from annotator.rounds.records import RoundSummary, ScoreKind, describe_mixed_sets, list_rounds
from annotator.storage.home import Home
from annotator.storage.models import (
    ACTIVE_SPLITS,
    Event,
    EventType,
    Image,
    Project,
    Proposal,
    ProposalState,
    Round,
    RoundImage,
    Split,
    Verdict,
    VerdictSource,
    get_utc_now,
)
from annotator.utils.errors import ConflictError, InvalidValueError
from annotator.utils.formatting import TEMPLATE_FILTERS
from learner.core.types import Progress, ignore_progress
from learner.metrics.segmentation import compute_mean_dice

SIGNATURE = b'<meta name="generator" content="annotator report">'
_STATISTICS_STAGE = "Computing statistics"
_DICE_KINDS: tuple[ScoreKind, ...] = ("test", "validation")
_JUDGED_STATES = (ProposalState.ACCEPTED, ProposalState.CORRECTED, ProposalState.REJECTED)


@dataclass(frozen=True)
class ReportOptions:
    by: Sequence[str] = ()  # columns of the patients table to compute subgroups by
    photos: int = 0  # the number of test photos to show, from the worst score to the best
    names: bool = False  # show the names of readers and photos, and rare values of `by`
    failures: int = 0  # the number of worst predictions to show, of the test set and of each cohort

    def __post_init__(self) -> None:
        for name in ("photos", "failures"):
            if (value := getattr(self, name)) < 0:
                raise InvalidValueError(name, f"{name} must be 0 or more, got {value}.")


class _SplitSummary(NamedTuple):
    name: str
    image_count: int
    group_count: int  # patients, or groups of related photos if a patient is unknown
    origin_counts: Counter[str]


class _Example(NamedTuple):
    image_name: str
    dice: float
    thumbnail_uri: str


def _encode_data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _plot_learning_curves(rounds: Sequence[RoundSummary]) -> str:
    """Return the plot as a data URI."""
    points_by_set = defaultdict(list)
    for kind, round_ in product(_DICE_KINDS, rounds):
        if scores := getattr(round_, kind):
            point = plots.Point(round_.labels, scores.dice, interval=scores.dice_interval)
            points_by_set[round_.get_set_label(kind) or kind].append(point)
    losses = {round_.number: round_.losses for round_ in rounds}
    return _encode_data_uri(plots.plot_learning_curve(points_by_set, losses), "image/svg+xml")


def _plot_burn_depths(points: Sequence[tuple[float, float]]) -> str:
    """Return the plot as a data URI."""
    return _encode_data_uri(plots.plot_burn_depths(points), "image/svg+xml")


def _get_first_outcomes(session: Session, project: Project) -> dict[int, bool]:
    """Return whether each image's first judged proposal was accepted unchanged, by image id."""
    rows = session.execute(
        select(Proposal.image_id, Proposal.state)
        .where(Proposal.project_id == project.id, Proposal.round_id.is_not(None))
        .where(Proposal.state.in_(_JUDGED_STATES))
        .order_by(Proposal.id.desc())
    )
    return {row.image_id: row.state == ProposalState.ACCEPTED for row in rows}


def _count_rulings(session: Session, project: Project) -> Counter[int | None]:
    """Count the proposals that an owner adjudicated, by round number."""
    has_ruling = exists().where(
        Verdict.proposal_id == Proposal.id,
        Verdict.source == VerdictSource.RULING,
        is_active_verdict(),
    )
    query = select(Round.number).select_from(Proposal).join(Proposal.round)
    return Counter(session.scalars(query.where(Proposal.project_id == project.id, has_ruling)))


def _count_erased_images(session: Session, project: Project) -> int:
    query = select(Event.details).where(
        Event.project_id == project.id, Event.kind == EventType.ERASED
    )
    return sum(details["photos"] for details in session.scalars(query))


def _load_pixel_counts(session: Session, project: Project) -> dict[int, list[list[int]]]:
    """Return the pixel counts of the model in use on each test image, by image id."""
    round_ = get_round_in_use(session, project)
    rows = session.scalars(select(RoundImage).where(RoundImage.round_id == (round_ and round_.id)))
    return {row.image_id: row.counts for row in rows if row.counts}


def _summarize_splits(images: Sequence[Image], are_patients_known: bool) -> list[_SplitSummary]:
    summaries = []
    members_by_name = defaultdict(list)
    for image in sorted(images, key=lambda i: (list(Split).index(i.split), i.cohort or "")):
        is_in_cohort = image.split == Split.TEST and image.cohort
        members_by_name[f"cohort {image.cohort}" if is_in_cohort else image.split.value].append(
            image
        )
    for name, members in members_by_name.items():
        if are_patients_known:
            group_count = len({normalize_patient_id(image.patient or "") for image in members})
        else:
            group_count = len(group_related_images(members))
        origin_counts = Counter(describe_origin(image.label) for image in members if image.label)
        summaries.append(_SplitSummary(name, len(members), group_count, origin_counts))
    return summaries


def _render_examples(
    home: Home,
    images: Sequence[Image],
    results: ImageResults,
    requested_count: int,
    progress: Progress,
) -> list[_Example]:
    """Render test photos that are evenly spaced in rank, from the worst Dice to the best."""
    dice_by_image = {
        image: compute_mean_dice(np.array(results.pixel_counts[image.id]))
        for image in images
        if image.id in results.pixel_counts and image.known_label
    }
    if requested_count and not dice_by_image:
        raise InvalidValueError(
            "photos", f"--photos is {requested_count}, but no test photo has a score. Omit it."
        )
    ranked = sorted(dice_by_image, key=dice_by_image.__getitem__)
    indices = np.linspace(0, len(ranked) - 1, min(requested_count, len(ranked))).round().astype(int)
    examples: list[_Example] = []
    for image in (ranked[index] for index in indices):
        assert image.known_label
        thumbnail = gallery.render_thumbnail(home, image, image.known_label.mask)
        examples.append(
            _Example(image.name, dice_by_image[image], _encode_data_uri(thumbnail, "image/jpeg"))
        )
        progress("Rendering test photos", len(examples), len(indices))
    return examples


def _build_label_context(
    home: Home, project: Project, all_images: Sequence[Image]
) -> dict[str, object]:
    """Return the template variables that describe the splits and the labels' provenance."""
    images = [image for image in all_images if image.split != Split.SET_ASIDE]
    are_patients_known = all(image.patient for image in images)
    with home.read() as session:
        return {
            "pool_count": sum(image.split in ACTIVE_SPLITS for image in images),
            "splits": _summarize_splits(all_images, are_patients_known),
            "patients_known": are_patients_known,
            "image_count": len(images),
            "patient_count": len({normalize_patient_id(image.patient or "") for image in images}),
            "origin_counts": Counter(
                describe_origin(image.label) for image in images if image.label
            ),
            "partial_count": sum(bool(image.partial_label) for image in images),
            "cohorts": count_cohort_images(session, project),
            "label_bases": count_label_bases(session, project),
            "criteria_uses": count_criteria_uses(session, project),
            "unreviewed_count": sum(image.label.is_unreviewed for image in images if image.label),
            "erased_count": _count_erased_images(session, project),
        }


def _build_round_context(home: Home, project: Project) -> dict[str, object]:
    """Return the template variables that describe the rounds."""
    rounds = list_rounds(home, project)
    with home.read() as session:
        ruling_counts = _count_rulings(session, project)
    return {
        "rounds": rounds,
        "round_in_use": next((round_ for round_ in rounds if round_.in_use), None),
        "set_notes": describe_mixed_sets(rounds),
        "ruling_counts": ruling_counts,
        "learning_curves": _plot_learning_curves(rounds) if rounds else None,
        "settings_table": tabulate_settings(rounds),
        "versions_table": tabulate_versions(rounds),
    }


def _build_held_out_context(
    home: Home, project: Project, failure_count: int, progress: Progress
) -> dict[str, object]:
    if failure_count:
        require_capability(project, Capability.EVALUATION)
    if not get_modality(project).supports(Capability.EVALUATION):
        return {}
    return {"held_out_sets": score_held_out_sets(home, project, failure_count, progress)}


def _number_captions(page: str) -> str:
    """Number the tables and the figures. Users' text is escaped, so it cannot match."""
    counters = {"caption": ("Table", count(1)), "figcaption": ("Figure", count(1))}

    def add_number(match: re.Match[str]) -> str:
        title, counter = counters[match[1]]
        return f"{match[0]}<strong>{title} {next(counter)}.</strong> "

    return re.sub("<(caption|figcaption)>", add_number, page)


def _load_template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader("annotator.templates", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        TEMPLATE_FILTERS, plot_burn_depths=_plot_burn_depths, data_uri=_encode_data_uri
    )
    return environment.get_template(name)


def render_report(
    home: Home, project: Project, options: ReportOptions, progress: Progress = ignore_progress
) -> bytes:
    """Return the report as one self-contained HTML page."""
    with home.read() as session:
        all_images = list_images(session, project)
        results = ImageResults(
            group_ids=assign_group_ids(all_images),
            pixel_counts=_load_pixel_counts(session, project),
            is_first_accepted=_get_first_outcomes(session, project),
        )
    images = [image for image in all_images if image.split != Split.SET_ASIDE]
    if not images:
        raise ConflictError(
            "project", "This project has no photos to report on. Add some with `annotator import`."
        )
    modality = get_modality(project)
    context_builders: list[Callable[[], Mapping[str, object]]] = [
        lambda: _build_label_context(home, project, all_images),
        lambda: _build_round_context(home, project),
        lambda: modality.build_report_context(home, project, images),
        lambda: {"agreement": measure_agreement(home, project)},
        lambda: _build_held_out_context(home, project, options.failures, progress),
    ]
    context: dict[str, Any] = {}
    step_count = len(context_builders) + len(options.by)
    for step, build_context in enumerate(context_builders):
        progress(_STATISTICS_STAGE, step, step_count)
        context |= build_context()
    subgroup_tables = []
    for step, column in enumerate(options.by, len(context_builders)):
        progress(_STATISTICS_STAGE, step, step_count)
        if normalize_column_name(column) not in context.get("tabulated_columns", ()):
            subgroup_tables.append(compute_subgroups(images, column, results, options.names))
    progress(_STATISTICS_STAGE, step_count, step_count)
    page = _load_template(modality.report_template).render(
        context,
        project=project,
        options=options,
        created_at=get_utc_now(),
        version=version("annotator"),
        remaining_test_count=sum(image.id in results.pixel_counts for image in images),
        subgroup_tables=subgroup_tables,
        examples=_render_examples(home, images, results, options.photos, progress),
    )
    return _number_captions(page).encode()


def write_report(
    home: Home,
    project: Project,
    out: Path | str,
    options: ReportOptions | None = None,
    progress: Progress = ignore_progress,
) -> None:
    """Write the report to `out`, which must be a new file or an earlier report.

    The model in use first predicts any photo of a cohort that it has not predicted before.
    """
    options = options or ReportOptions()
    is_identifying = options.photos or options.failures or options.names
    patient_data = PatientData(home, project, "report") if is_identifying else None
    output_file = OutputFile(Path(out), patient_data, lambda path: SIGNATURE in path.read_bytes())
    output_file.check_writable()
    if get_modality(project).supports(Capability.EVALUATION):
        predict_held_out_sets(home, project, bool(options.failures), progress)
    output_file.write(render_report(home, project, options, progress))
