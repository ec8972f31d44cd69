"""Predict masks for the photos that need one, and publish them in small batches as they come."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import batched

from sqlalchemy import ColumnElement, Select, exists, func, select

from annotator.imaging.image_io import to_learner_input
from annotator.review.partial_labels import load_partial_label
from annotator.review.rejections import get_rejected_masks
from annotator.rounds.learner_factory import load_learner
from annotator.rounds.proposals import ProposedMask, to_proposed_mask
from annotator.rounds.publishing import MAX_BATCH_SIZE, ProposalSource, publish_proposals
from annotator.storage.blob_store import StoredFileError
from annotator.storage.home import Home
from annotator.storage.models import ACTIVE_SPLITS, Image, Mask, Project, Proposal, ProposalState
from learner.core.parallel import parallel_map
from learner.core.types import Photo, Predictor, Progress

PUBLISH_INTERVAL_SECONDS = 1.0
_LOAD_CHUNK_SIZE = 32  # photos whose state is read just before they are predicted


def select_unlabelled_ids(project: Project) -> Select[int]:
    return select(Image.id).where(
        Image.project_id == project.id, Image.split.in_(ACTIVE_SPLITS), Image.label_id.is_(None)
    )


def select_unproposed_ids(project: Project) -> Select[int]:
    """Return a query for the unlabelled photos that have never had a proposal."""
    return select_unlabelled_ids(project).where(~exists().where(Proposal.image_id == Image.id))


@dataclass
class ProposalStream:
    home: Home
    project: Project
    source: ProposalSource
    learner: Predictor | None = None  # None: load that of `source.model_round` when it is needed
    repeat_rejected: bool = False
    should_stop: Callable[[], bool] = lambda: False  # asked after each batch
    has_stopped: bool = False
    read_error: StoredFileError | None = None  # of the first photo that was skipped as damaged

    def _is_proposed(self) -> ColumnElement[bool]:
        """Whether the source has made a proposal for the image, which was not replaced."""
        is_from_source = Proposal.round_id == self.source.round.id
        if self.source.round.id == self.source.model_round.id:
            is_from_source |= Proposal.mask.has(Mask.round_id == self.source.model_round.id)
        return exists().where(
            Proposal.image_id == Image.id, Proposal.state != ProposalState.REPLACED, is_from_source
        )

    def list_remaining_ids(self) -> list[int]:
        """Return the photos without an open proposal, then the others in the queue's order."""
        open_rank = (
            select(func.min(Proposal.rank))
            .where(Proposal.image_id == Image.id, Proposal.state == ProposalState.OPEN)
            .scalar_subquery()
        )
        query = select_unlabelled_ids(self.project).where(~self._is_proposed())
        with self.home.read() as session:
            # By hash, so that the first proposals are not all of one patient.
            return list(session.scalars(query.order_by(open_rank.nulls_first(), Image.sha256)))

    def publish_remaining(self, progress: Progress, attempted_ids: Set[int] = frozenset()) -> int:
        """Propose for every remaining photo, including those that are imported meanwhile."""
        published_count = 0
        while not self.has_stopped and (
            image_ids := [i for i in self.list_remaining_ids() if i not in attempted_ids]
        ):
            published_count += self.publish(image_ids, progress)
            attempted_ids = {*attempted_ids, *image_ids}
        return published_count

    def publish(self, image_ids: Sequence[int], progress: Progress) -> int:
        """Propose for those of `image_ids` that are still unlabelled. Return the number queued."""
        positions = {image_id: index for index, image_id in enumerate(image_ids, 1)}
        batch: list[ProposedMask] = []
        published_count, last_publish_time = 0, -PUBLISH_INTERVAL_SECONDS
        for proposed in self._generate_masks(image_ids):
            batch.append(proposed)
            is_due = time.monotonic() - last_publish_time >= PUBLISH_INTERVAL_SECONDS
            if is_due or len(batch) == MAX_BATCH_SIZE:
                published_count += publish_proposals(self.home, self.project, self.source, batch)
                batch, last_publish_time = [], time.monotonic()
                if self.should_stop():
                    self.has_stopped = True
                    break
            progress("Proposing", positions[proposed.image_id], len(image_ids))
        if batch:
            published_count += publish_proposals(self.home, self.project, self.source, batch)
        return published_count

    def _load_images(self, image_ids: Sequence[int]) -> Iterator[tuple[Image, Set[str]]]:
        """Yield each photo that is still unlabelled, with the hashes of its rejected masks."""
        query = select_unlabelled_ids(self.project).with_only_columns(Image)
        for chunk in batched(image_ids, _LOAD_CHUNK_SIZE, strict=False):
            with self.home.read() as session:
                images = {i.id: i for i in session.scalars(query.where(Image.id.in_(chunk)))}
                rejected_hashes = get_rejected_masks(session, Proposal.image_id.in_(chunk))
            yield from ((images[i], rejected_hashes[i]) for i in chunk if i in images)

    def _generate_masks(self, image_ids: Sequence[int]) -> Iterator[ProposedMask]:
        """Skip a photo whose file is damaged, or was erased after its row was read."""
        unreadable_hashes = set()
        while image_ids:
            if self.learner is None:
                self.learner = load_learner(self.home, self.project, self.source.model_round)
            finished_ids = set()
            try:
                for proposed in self._predict_masks(self.learner, image_ids):
                    finished_ids.add(proposed.image_id)
                    yield proposed
                return
            except StoredFileError as error:
                if error.sha256 in unreadable_hashes:
                    raise
                unreadable_hashes.add(error.sha256)
                with self.home.read() as session:
                    query = select_unlabelled_ids(self.project).where(Image.sha256 == error.sha256)
                    if (damaged_id := session.scalar(query)) is not None:
                        self.read_error = self.read_error or error
                image_ids = [i for i in image_ids if i not in finished_ids and i != damaged_id]

    def _predict_masks(
        self, learner: Predictor, image_ids: Sequence[int]
    ) -> Iterator[ProposedMask]:
        in_flight: deque[tuple[Image, Set[str]]] = deque()

        def generate_inputs() -> Iterator[Photo]:
            for image, rejected_hashes in self._load_images(image_ids):
                in_flight.append((image, rejected_hashes))
                yield to_learner_input(self.home, image)

        def convert(item: tuple) -> ProposedMask:
            prediction, (image, rejected_hashes) = item
            partial_label = load_partial_label(self.home, self.project, image)
            return to_proposed_mask(
                self.home, image, prediction, rejected_hashes, self.repeat_rejected, partial_label
            )

        items = (
            (prediction, in_flight.popleft()) for prediction in learner.predict(generate_inputs())
        )
        first_item = next(items, None)
        if first_item:  # at once, as the thread pool reads several predictions ahead
            yield convert(first_item)
            yield from parallel_map(convert, items)
