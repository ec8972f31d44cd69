"""Any sequence of imports, rounds, verdicts, syncs, undos and erasures, against a model."""

import shutil
import tempfile
import uuid
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from sqlalchemy import select

from annotator.datasets.exporting import ExportOptions, export_folder
from annotator.datasets.importing import ImportOptions, import_folder
from annotator.datasets.importing.verdict_table import import_responses
from annotator.datasets.removal import erase_images, exclude_image, restore_image
from annotator.imaging.masks import store_mask
from annotator.labelstudio.annotation_parser import ParsedVerdict
from annotator.labelstudio.options import SyncReport
from annotator.labelstudio.pull import AnnotationUpdate, Puller, TaskChange
from annotator.projects.maintenance import check_home
from annotator.projects.repository import create_project
from annotator.review.project_status import project_status
from annotator.storage.home import Home
from annotator.storage.models import (
    Decision,
    LabelStudioLink,
    Origin,
    RemoteTask,
    Verdict,
    VerdictSource,
)
from annotator.utils.errors import VerdictRefusedError
from tests.support import (
    add_photos,
    generate_sample,
    get_images,
    get_labels,
    judge_proposal,
    list_queue,
    publish_masks,
    save_image,
    submit_repair,
    write_photos,
)

SEEDS = st.integers(1, 5)
OUTCOMES = st.sampled_from(["accept", "reject", "correct"])


@dataclass
class Vote:
    key: str | None  # None: from a table, which has no undo
    proposal: object
    outcome: str
    mask: np.ndarray


@dataclass
class Photo:
    imported_mask: np.ndarray | None = None  # a person's latest file
    votes: list[Vote] = field(default_factory=list)  # the owner's, not undone, oldest first
    keys: set[str] = field(default_factory=set)  # of all its verdicts and undos from the page
    approved: list[np.ndarray] = field(default_factory=list)  # all that a person gave or accepted
    is_synced: bool = False  # a second person has judged it, so it may be disputed

    def get_expected_label(self):
        """Return a person's file, else the latest correction, else the first acceptance."""
        if self.imported_mask is not None:
            return self.imported_mask
        latest = {vote.proposal.id: vote for vote in self.votes}
        votes = [vote for vote in self.votes if latest[vote.proposal.id] is vote]
        corrected = [vote.mask for vote in votes if vote.outcome == "correct"]
        accepted = [vote.mask for vote in votes if vote.outcome == "accept"]
        return next(iter(corrected[::-1] + accepted), None)


def get_patient(seed):
    return f"P{seed // 2 + bool(seed)}"


def get_seed(name):
    return int(name[1])


class ReviewLoopMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory = Path(tempfile.mkdtemp())
        self.home = Home.create(self.directory / "home")
        self.project = create_project(self.home, "wounds")
        self.photos = {}
        self.erased = set()
        self.shown = {}
        self.exports = []
        self.mask_count = self.task_count = 0
        with self.home.write() as session:
            self.link = LabelStudioLink(
                project_id=self.project.id, url="", remote_id=1, remote_created=""
            )
            session.add(self.link)

    def teardown(self):
        self.home.engine.dispose()
        shutil.rmtree(self.directory)

    def create_mask(self):
        """Return a unique mask, so that no round omits it as similar to a rejected one."""
        self.mask_count += 1
        mask = np.zeros((96, 128), np.uint8)
        mask[self.mask_count // 16 * 8 :, self.mask_count % 16 * 8 :][:8, :8] = 1
        return mask

    def draw_name(self, data):
        return data.draw(st.sampled_from(sorted(self.photos)))

    def draw_proposal(self, data):
        """Return any proposal that was ever shown, with its mask and its photo."""
        proposal, mask = self.shown[data.draw(st.sampled_from(sorted(self.shown)))]
        return proposal, mask, self.photos[proposal.image.name]

    def import_mask(self, name, mask, **options):
        directory = write_photos(self.directory / uuid.uuid4().hex, [get_seed(name)])
        save_image(directory / name.replace(".", "_mask."), mask * 255)
        return import_folder(self.home, self.project, directory, ImportOptions(**options))

    def record_shown(self, mask):
        queued = list_queue(self.home, self.project)
        self.shown |= {p.id: (p, mask) for p in queued if p.id not in self.shown}
        return {proposal.image.name for proposal in queued}

    @contextmanager
    def expect_labels_unchanged(self, except_for=None):
        """Assert that the block changes no label, except that of the photo `except_for`."""
        before = get_labels(self.home, self.project)
        yield
        after = get_labels(self.home, self.project)
        before.pop(except_for, None)
        after.pop(except_for, None)
        np.testing.assert_equal(after, before)

    @initialize()
    def create_first_round(self):
        self.import_photo(0, True)
        self.import_photo(1, False)
        self.import_photo(2, False)
        self.run_round()

    @rule(seed=SEEDS, masks=st.booleans())
    def import_photo(self, seed, masks):
        name = f"p{seed}.png"
        is_new_mask = masks and not (name in self.photos and self.photos[name].is_synced)
        with self.expect_labels_unchanged(except_for=name if is_new_mask else None):
            add_photos(self.home, self.project, [seed], is_new_mask, patient=get_patient(seed))
        if get_patient(seed) not in self.erased:
            photo = self.photos.setdefault(name, Photo())
            if is_new_mask:
                photo.imported_mask = generate_sample(seed)[1]
                photo.approved.append(photo.imported_mask)

    @rule(data=st.data())
    def import_human_mask(self, data):
        name = self.draw_name(data)
        mask = self.create_mask()
        with self.expect_labels_unchanged(except_for=name):
            assert self.import_mask(name, mask).labels == 1
        self.photos[name].imported_mask = mask
        self.photos[name].approved.append(mask)

    @rule(data=st.data(), review=st.booleans())
    def import_model_mask(self, data, review):
        mask = self.create_mask()
        with self.expect_labels_unchanged():
            report = self.import_mask(
                self.draw_name(data), mask, origin=Origin.MODEL, review=review
            )
        if report.proposals:
            self.record_shown(mask)

    @rule(name=st.sampled_from(["deepskin", "deepskin-rounds", "labelme-polygons", "coco"]))
    def export_labels(self, name):
        self.exports.append(self.directory / uuid.uuid4().hex)
        export_folder(self.home, self.project, self.exports[-1], ExportOptions(name))

    @precondition(lambda self: self.exports)
    @rule(data=st.data())
    def import_unedited_export(self, data):
        with self.expect_labels_unchanged():
            import_folder(self.home, self.project, data.draw(st.sampled_from(self.exports)))

    @rule()
    def run_round(self):
        mask = self.create_mask()
        with self.expect_labels_unchanged():
            publish_masks(self.home, self.project, lambda _: mask)
        queued = self.record_shown(mask)
        for name, photo in self.photos.items():
            assert photo.is_synced or (name in queued) == (photo.get_expected_label() is None)

    @precondition(lambda self: self.shown)
    @rule(data=st.data(), outcome=OUTCOMES)
    def submit_page_verdict(self, data, outcome):
        proposal, mask, photo = self.draw_proposal(data)
        earlier = [vote.outcome for vote in photo.votes if vote.proposal is proposal]
        if outcome == "accept" and earlier[-1:] == ["correct"]:
            with self.expect_labels_unchanged(), pytest.raises(VerdictRefusedError):
                judge_proposal(self.home, self.project, proposal, outcome)
            return
        with self.expect_labels_unchanged(except_for=proposal.image.name):
            if outcome == "correct":
                key = submit_repair(self.home, self.project, proposal, mask := self.create_mask())
            else:
                key = judge_proposal(self.home, self.project, proposal, outcome)
        photo.votes.append(Vote(key, proposal, outcome, mask))
        photo.keys.add(key)
        if outcome != "reject":
            photo.approved.append(mask)

    @precondition(lambda self: self.shown)
    @rule(data=st.data(), accepted=st.booleans())
    def import_verdict_table(self, data, accepted):
        proposal, mask, photo = self.draw_proposal(data)
        directory = self.directory / uuid.uuid4().hex
        name = proposal.image.name
        save_image(directory / "masks" / name, mask * 255)
        table = directory / "responses.csv"
        table.write_text(f"Filename,response\n{name},{'yes' if accepted else 'no'}\n")
        with self.expect_labels_unchanged(except_for=name):
            added, _ = import_responses(self.home, self.project, table, masks=directory / "masks")
        if added:
            photo.votes.append(Vote(None, proposal, "accept" if accepted else "reject", mask))
            if accepted:
                photo.approved.append(mask)

    @precondition(lambda self: self.shown)
    @rule(data=st.data(), outcome=OUTCOMES)
    def pull_annotation(self, data, outcome):
        """Apply a parsed annotation. The sync's requests are tested against a real server."""
        proposal, mask, photo = self.draw_proposal(data)
        repair_sha256 = (
            store_mask(self.home, mask := self.create_mask()) if outcome == "correct" else None
        )
        decision = Decision.REJECT if outcome == "reject" else Decision.ACCEPT
        update = AnnotationUpdate(
            "fingerprint", ParsedVerdict(decision, repair_sha256, Origin.CORRECTED), 1, None
        )
        self.task_count += 1
        task = RemoteTask(
            link_id=self.link.id,
            task_id=self.task_count,
            image_id=proposal.image_id,
            proposal_id=proposal.id,
            identity="",
        )
        name = proposal.image.name
        keeps_label = outcome == "accept" and not photo.is_synced and name in self.get_labels()
        was_rejected = any(v.proposal is proposal and v.outcome == "reject" for v in photo.votes)
        with (
            self.expect_labels_unchanged(None if keeps_label and not was_rejected else name),
            self.home.write() as session,
        ):
            session.add(task)
            session.flush()
            puller = Puller(self.home, self.project, self.link, [], SyncReport())
            puller.apply(session, TaskChange(task.task_id, "revision", {"1": update}))
        photo.is_synced = True
        if outcome != "reject":
            photo.approved.append(mask)

    def get_labels(self):
        return get_labels(self.home, self.project)

    def list_undoable_votes(self):
        return [
            (p, index) for p in self.photos.values() for index, v in enumerate(p.votes) if v.key
        ]

    @precondition(lambda self: self.list_undoable_votes())
    @rule(data=st.data())
    def undo_verdict(self, data):
        photo, index = data.draw(st.sampled_from(self.list_undoable_votes()))
        vote = photo.votes.pop(index)
        with self.expect_labels_unchanged(except_for=vote.proposal.image.name):
            photo.keys.add(judge_proposal(self.home, self.project, vote.proposal, "undo", vote.key))

    @rule(data=st.data())
    def exclude_and_restore_image(self, data):
        image_id = get_images(self.home, self.project)[self.draw_name(data)].id
        with self.expect_labels_unchanged():
            exclude_image(self.home, self.project, image_id, "blurred")
            restore_image(self.home, self.project, image_id)

    @precondition(lambda self: len(self.photos) > 3)
    @rule(data=st.data())
    def erase_patient(self, data):
        patient = get_patient(get_seed(data.draw(st.sampled_from(sorted(self.photos)[1:]))))
        erased = {name for name in self.photos if get_patient(get_seed(name)) == patient}
        hashes = [get_images(self.home, self.project)[name].sha256 for name in erased]
        assert erase_images(self.home, self.project, patient.lower()).photos == len(erased)
        assert not any(self.home.files.get_path(sha256).exists() for sha256 in hashes)
        self.erased.add(patient)
        self.photos = {name: photo for name, photo in self.photos.items() if name not in erased}
        self.shown = {key: p for key, p in self.shown.items() if p[0].image.name not in erased}

    @invariant()
    def check_labels(self):
        labels = self.get_labels()
        assert get_images(self.home, self.project).keys() == self.photos.keys()
        for name, photo in self.photos.items():
            label = labels.get(name)
            assert label is None or any(np.array_equal(label, mask) for mask in photo.approved)
            assert photo.is_synced or np.array_equal(label, photo.get_expected_label())

    @invariant()
    def check_queue_and_history(self):
        queued = [proposal.image.name for proposal in list_queue(self.home, self.project)]
        assert len(set(queued) - self.get_labels().keys()) == len(queued)
        assert project_status(self.home, self.project).pending == len(queued)
        with self.home.read() as session:
            stored = set(
                session.scalars(select(Verdict.key).where(Verdict.source == VerdictSource.PAGE))
            )
        assert stored == {key for photo in self.photos.values() for key in photo.keys}
        assert check_home(self.home).damage == []


TestReviewLoop = ReviewLoopMachine.TestCase
TestReviewLoop.settings = settings(max_examples=20, stateful_step_count=30)
