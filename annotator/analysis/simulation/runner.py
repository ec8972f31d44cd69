"""Run the loop in a scratch home until enough is labelled."""

import random
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from annotator.analysis.simulation import results
from annotator.analysis.simulation.config import SimulationConfig
from annotator.analysis.simulation.loops import AlternatingLoop, ConcurrentLoop, SimulationLoop
from annotator.analysis.simulation.results import Milestone, Simulation
from annotator.analysis.simulation.review_session import ReferencePhoto, ReviewSession
from annotator.analysis.simulation.reviewer import SimulatedReviewer
from annotator.datasets.importing.archives import extract_archives
from annotator.datasets.importing.pipeline import commit_staged_images, stage_directory
from annotator.datasets.importing.staged_mask import StagedMask
from annotator.formats.provenance import Provenance, ReviewStatus, compute_fingerprint, embed_in_png
from annotator.imaging.masks import encode_mask_file, load_mask
from annotator.projects.modality import Capability, require_capability
from annotator.projects.output_directory import OutputDirectory, OutputFile
from annotator.projects.presets import resolve_settings
from annotator.projects.repository import create_project
from annotator.projects.users import get_or_create_user
from annotator.review.editing.sam_client import SamClient
from annotator.storage.home import Home
from annotator.storage.models import Origin, Project
from annotator.utils.errors import InvalidValueError
from annotator.utils.filenames import claim_stem
from annotator.utils.formatting import format_count
from learner.core.types import ClassMap, Progress, ignore_progress
from learner.metrics.segmentation import compute_mask_dice

MILESTONES = (0.5, 0.8, 0.9, 0.95)


def simulate(
    images: Path | str,
    config: SimulationConfig,
    output_directory: Path | None = None,
    plot_path: Path | None = None,
    progress: Progress = ignore_progress,
    cache_directory: Path | None = None,
) -> Simulation:
    """Simulate the labelling of the photos in `images`.

    Args:
        output_directory: Receives the actions, the labels and the plot.
        plot_path: Receives the plot alone.
        cache_directory: Lets simulations share encoded features.
    """
    if config.policy == "deepskin" and not config.seed_masks:
        raise InvalidValueError(
            "seed_masks", "Deepskin's loop cannot start from no masks. Give --seed-masks."
        )
    if output_directory:
        OutputDirectory(output_directory, patient_data=None).check_only_outputs()
    if plot_path:
        OutputFile(plot_path, patient_data=None).check_writable()
    start_time = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="annotator-", ignore_cleanup_errors=True) as directory:
        home = Home.create(directory, cache_directory)
        project = create_project(home, "simulation", config.preset, config.classes)
        require_capability(project, Capability.SIMULATION)
        resolve_settings(project, config.learner, config.settings)  # before the slow import
        references, seed_stems = _import_photos(home, project, Path(images), config, progress)
        with home.write() as database:
            user_id = get_or_create_user(database, "simulated reviewer").id
        rng = np.random.default_rng(config.seed)
        reviewer = SimulatedReviewer(config.accept_at, config.error_rate, rng, config.tool)
        with SamClient(home) as sam_client:
            session = ReviewSession(
                sam_client, project, user_id, config, reviewer, references, len(seed_stems)
            )
            is_concurrent = config.concurrent and config.policy == "annotator"
            loop = (ConcurrentLoop if is_concurrent else AlternatingLoop)(session, progress)
            end_reason = loop.run()
        result = _summarize_run(loop, seed_stems, end_reason, time.monotonic() - start_time)
        if output_directory:
            labels = (
                (photo.stem, _encode_label(load_mask(home, mask_sha256), project.classes))
                for sha256, mask_sha256 in session.gained_labels.items()
                for photo in references[sha256]
            )
            results.write_results(output_directory, result, session.actions, labels)
        home.engine.dispose()  # Windows cannot delete an open file
    if plot_path:
        OutputFile(plot_path, patient_data=None).write(
            results.plot_simulation(result, session.actions)
        )
    return result


def _encode_label(mask: ClassMap, classes: list[str]) -> bytes:
    """A PNG marked as unreviewed, since only the simulated reviewer has accepted it."""
    provenance = Provenance(
        status=ReviewStatus.UNREVIEWED,
        origin=Origin.MODEL,
        classes=classes,
        fingerprint=compute_fingerprint(mask),
    )
    return embed_in_png(encode_mask_file(mask, len(classes)), provenance)


def _import_photos(
    home: Home, project: Project, images: Path, config: SimulationConfig, progress: Progress
) -> tuple[dict[str, list[ReferencePhoto]], list[str]]:
    """Import every photo, but only the seed masks. Return the references and the seeds' stems."""
    with extract_archives(home, images, config.import_options, progress) as (root, options):
        staged_images, report = stage_directory(home, project, root, options, progress)
    problems = [f"{problem.file}: {problem.reason}" for problem in sorted(report.problems)] or [
        f"{image.name}: it has no mask" for image in staged_images if not image.masks
    ]
    if problems:
        raise InvalidValueError(
            "masks",
            "A simulation needs every photo with its true mask, and "
            f"{format_count(len(problems), 'file')} cannot be used. {'; '.join(problems[:3])}.",
        )
    references = defaultdict(list)
    stems = set[str]()
    for image in staged_images:
        stem = claim_stem(image.name, image.sha256, stems)
        references[image.sha256].append(ReferencePhoto(stem, image.masks[0].sha256))
    if config.seed_masks >= len(references):
        raise InvalidValueError(
            "seed_masks",
            f"Ask for fewer seed masks than the {format_count(len(references), 'photo')} given.",
        )
    order = random.Random(config.seed).sample(sorted(references), len(references))
    seeds = set(sorted(order, key=lambda sha256: len(references[sha256]))[: config.seed_masks])
    for image in staged_images:
        image.is_test = image.is_validation = False
        # A seed is a true mask, and so a label, even if its file says that a model made it.
        seed_mask = StagedMask(image.masks[0].name, image.masks[0].sha256, Origin.IMPORTED)
        image.masks = [seed_mask] if image.sha256 in seeds else []
    commit_staged_images(home, project, staged_images, config.import_options, report)
    return references, sorted(photo.stem for sha256 in seeds for photo in references[sha256])


def _find_milestones(session: ReviewSession, seed_count: int) -> Iterator[Milestone]:
    for fraction in MILESTONES:
        threshold = fraction * session.photo_count
        action = next((a for a in session.actions if a.labelled >= threshold), None)
        if action and seed_count < threshold:
            cost = action.number / (action.labelled - seed_count)
            yield Milestone(share=fraction, actions=action.number, actions_per_label=cost)


def _summarize_run(
    loop: SimulationLoop, seed_stems: list[str], end_reason: str, seconds: float
) -> Simulation:
    session = loop.session
    home, config, actions = session.home, session.config, session.actions
    dice_scores = [
        compute_mask_dice(load_mask(home, mask_sha256), load_mask(home, photo.true_sha256))
        for sha256, mask_sha256 in session.gained_labels.items()
        for photo in session.references[sha256]
    ]
    reviewer_seconds = loop.working_seconds + loop.waiting_seconds
    return Simulation(
        policy=config.policy,
        tool=config.tool,
        accept_at=config.accept_at,
        error_rate=config.error_rate,
        seed=config.seed,
        photos=session.photo_count,
        seed_masks=len(seed_stems),
        labels_gained=len(dice_scores),
        distinct_labels_gained=len(session.gained_labels),
        labelled_share=session.labelled_count / session.photo_count,
        actions=len(actions),
        actions_by_kind=dict(Counter(action.action for action in actions).most_common()),
        actions_per_label=len(actions) / len(dice_scores) if dice_scores else None,
        label_dice=float(np.mean(dice_scores)) if dice_scores else None,
        milestones=list(_find_milestones(session, len(seed_stems))),
        rounds=loop.summarize_rounds(),
        ended=end_reason,
        seed_stems=seed_stems,
        seconds=round(seconds, 1),
        reviewer_seconds=round(reviewer_seconds, 1),
        waiting_seconds=round(loop.waiting_seconds, 1),
        waiting_share=loop.waiting_seconds / reviewer_seconds if reviewer_seconds else 0,
    )
