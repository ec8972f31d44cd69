"""Convert all of a project's labels and open proposals to changed classes.

The result is what `recompute_image_state` derives, without replaying each photo's history.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import Session, joinedload

from annotator.projects.proposal_states import TransitionCause, supersede_proposal
from annotator.review.class_conversion import ClassConverter
from annotator.review.label_resolution import recompute_image_state
from annotator.storage.blob_store import StoredFileError
from annotator.storage.models import (
    ACTIVE_SPLITS,
    Image,
    Label,
    Mask,
    Project,
    Proposal,
    ProposalState,
    ReviewAssignment,
)
from learner.core.parallel import parallel_map
from learner.core.types import Progress


def _has_state(project: Project, state: ProposalState) -> ColumnElement[bool]:
    return (Proposal.project_id == project.id) & (Proposal.state == state)


def _load_rows(session: Session, project: Project) -> tuple[Sequence[Image], Sequence[Proposal]]:
    """Return the project's photos and open proposals."""
    images = select(Image).where(Image.project_id == project.id).options(joinedload(Image.label))
    proposals = select(Proposal).where(_has_state(project, ProposalState.OPEN))
    return (
        session.scalars(images.order_by(Image.id)).all(),
        session.scalars(proposals.options(joinedload(Proposal.mask))).all(),
    )


def convert_files(converter: ClassConverter, progress: Progress) -> None:
    """Store the converted masks and probabilities, so that `convert_rows` need not."""

    def convert(row: Label | Proposal) -> None:
        with suppress(StoredFileError):  # `convert_rows` decides whether it is needed
            converter.convert_mask(row.mask)
            if isinstance(row, Proposal):
                converter.convert_probabilities(row)

    with converter.home.read() as session:
        images, proposals = _load_rows(session, converter.project)
        rows: list[Label | Proposal] = [
            *(label for image in images if (label := image.source_label)),
            *proposals,
        ]
    for done_count, _ in enumerate(parallel_map(convert, rows), 1):
        progress("Converting masks", done_count, len(rows))


def _requeue_image(
    session: Session,
    converter: ClassConverter,
    image: Image,
    previous: Proposal | None,
) -> Proposal | None:
    """Return the photo's new open proposal, given its `previous` one."""
    if previous and (image.label is None or previous.is_imported_for_review):
        with suppress(StoredFileError):  # a damaged proposal is retired; a round replaces it
            return converter.convert_proposal(session, previous)
    if image.partial_label and image.split in ACTIVE_SPLITS:
        return converter.propose_partial_label(session, image)
    return None


def convert_rows(session: Session, converter: ClassConverter) -> None:
    """Add the converted labels, proposals and drafts. The project's row must have changed."""
    project = converter.project
    images, proposals = _load_rows(session, project)
    open_by_image_id = {proposal.image_id: proposal for proposal in proposals}
    disputed = select(Proposal.image_id).where(_has_state(project, ProposalState.DISPUTED))
    disputed_ids = set(session.scalars(disputed))
    conversions = defaultdict(list)
    conversion_query = select(Label).join(Image, Image.id == Label.image_id)
    for label in session.scalars(
        conversion_query.where(Image.project_id == project.id, Label.source_id.is_not(None))
    ):
        conversions[label.image_id].append(label)

    replacements: dict[int, Proposal] = {}  # by the id of the proposal that each replaces
    images_to_replay = []
    with session.no_autoflush:
        for image in images:
            source, previous = image.source_label, open_by_image_id.get(image.id)
            if image.id in disputed_ids or (source and source.is_unreviewed):
                images_to_replay.append(image)
                continue
            converter.assign_label(image, source, conversions[image.id])
            proposal = _requeue_image(session, converter, image, previous)
            if previous:
                supersede_proposal(previous, TransitionCause.CLASSES_CHANGED)
            if previous and proposal:
                replacements[previous.id] = proposal
    session.flush()
    for image in images_to_replay:
        recompute_image_state(converter.home, session, image)
    _convert_drafts(session, converter, replacements)
    # Their planes are those of the earlier classes, and nothing else says so.
    is_outdated = Proposal.mask.has(Mask.class_version < project.class_version)
    session.execute(
        update(Proposal)
        .where(Proposal.project_id == project.id, is_outdated)
        .where(Proposal.probabilities_sha256.is_not(None))
        .values(probabilities_sha256=None),
        execution_options={"synchronize_session": False},
    )


def _convert_drafts(
    session: Session, converter: ClassConverter, replacements: dict[int, Proposal]
) -> None:
    query = (
        select(ReviewAssignment)
        .join(Proposal)
        .where(Proposal.project_id == converter.project.id)
        .where(ReviewAssignment.repair_steps.is_not(None))
    )
    for draft in session.scalars(query).all():
        if target := replacements.get(draft.proposal_id):
            with suppress(StoredFileError):
                converter.convert_draft(session, draft, target)
            draft.repair_steps = None
        else:  # such as of a dispute. Its guided strokes name the earlier classes.
            draft.repair_steps = [[sha256, None] for sha256, _ in draft.repair_steps or []]
