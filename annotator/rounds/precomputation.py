"""Encode photos in idle time, so that a round finds their features in the cache."""

import logging
import shutil
from collections import deque
from dataclasses import dataclass

from sqlalchemy import exists, func, select

from annotator.imaging.image_io import StoredImage, to_learner_input
from annotator.projects.modality import Capability, get_modality
from annotator.projects.presets import resolve_settings
from annotator.projects.repository import get_latest_round
from annotator.rounds.jobs import RoundJob
from annotator.rounds.learner_factory import create_learner
from annotator.rounds.pipeline import yield_to_reviewers
from annotator.rounds.scheduler import get_next_round_parameters
from annotator.rounds.streaming import select_unlabelled_ids
from annotator.storage.blob_store import StoredFileError
from annotator.storage.garbage_collection import protect_from_gc
from annotator.storage.home import Home
from annotator.storage.models import ACTIVE_SPLITS, Image, Project, Proposal, Split
from annotator.utils.errors import UserError
from learner.core.types import Learner

CHUNK_SIZE = 4  # photos between two checks for a job
MIN_FREE_BYTES = 2 << 30

logger = logging.getLogger(__name__)


@dataclass
class _Backlog:
    revision: tuple[int | None, ...]  # the backlog is rebuilt when this changes
    learner: Learner | None
    image_ids: deque[int]


class Precomputer:
    def __init__(self, home: Home, first_round: dict) -> None:
        self._home = home
        self._first_round = first_round
        self._backlogs: dict[str, _Backlog] = {}

    def run_chunk(self, project: Project) -> bool:
        """Encode the next few photos of `project`. Return False if none is left."""
        home = self._home
        if not get_modality(project).supports(Capability.AUTOMATIC_JOBS):
            return False
        backlog = self._get_backlog(project)
        if not (backlog.learner and backlog.image_ids):
            return False
        if shutil.disk_usage(home.cache).free < MIN_FREE_BYTES:
            return False
        chunk = [
            backlog.image_ids.popleft() for _ in range(min(CHUNK_SIZE, len(backlog.image_ids)))
        ]
        with protect_from_gc(home), yield_to_reviewers(home):
            with home.read() as session:  # some may have been erased or set aside since
                query = select(Image).where(Image.id.in_(chunk), Image.split != Split.SET_ASIDE)
                photos = [to_learner_input(home, image) for image in session.scalars(query)]
            try:
                deque(backlog.learner.precompute(photos), maxlen=0)
            except StoredFileError:
                logger.info("A damaged photo was not encoded. The next round will name it.")
        return True

    def _get_backlog(self, project: Project) -> _Backlog:
        with self._home.read() as session:
            latest_round = get_latest_round(session, project)
            # The first photos to box are the first that a model trains on.
            seed_id = None if latest_round else session.scalar(select(func.max(Proposal.id)))
            revision = (
                session.scalar(select(func.max(Image.id))),
                latest_round.id if latest_round else None,
                seed_id,
            )
        backlog = self._backlogs.get(project.key)
        if backlog is None or backlog.revision != revision:
            backlog = self._backlogs[project.key] = _Backlog(revision, None, deque())
            try:
                self._fill_backlog(project, backlog)
            except UserError as error:  # such as weights that cannot be downloaded
                logger.warning("Photos are not encoded in advance. %s", error)
        return backlog

    def _fill_backlog(self, project: Project, backlog: _Backlog) -> None:
        """List the photos in the order in which a round needs them."""
        home = self._home
        has_proposal = exists().where(Proposal.image_id == Image.id)
        query = (
            select(Image.id, Image.sha256, Image.width, Image.height)
            .where(Image.project_id == project.id, Image.split.in_([*ACTIVE_SPLITS, Split.TEST]))
            .order_by(
                Image.split == Split.TEST, Image.label_id.is_(None), ~has_proposal, Image.sha256
            )
        )
        with home.read() as session:
            if not session.scalar(select(select_unlabelled_ids(project).exists())):
                return
            rows = session.execute(query).all()
            next_round = RoundJob(**get_next_round_parameters(session, project, self._first_round))
        settings = resolve_settings(project, next_round.learner, next_round.settings)
        learner = backlog.learner = create_learner(home, project, next_round.learner, settings)
        for row in rows:
            photo = to_learner_input(home, StoredImage(row.sha256, (row.width, row.height)))
            if not learner.is_precomputed(photo):
                backlog.image_ids.append(row.id)
