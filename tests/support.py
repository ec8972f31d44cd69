"""What many tests need: files to import, proposals to judge, and small settings."""

import socket
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from functools import cache
from itertools import batched
from pathlib import Path

import numpy as np
import pytest
from PIL import Image as Picture

from annotator.datasets.importing import ImportOptions, import_folder
from annotator.imaging.masks import load_mask, store_mask
from annotator.imaging.synthetic import generate_photo
from annotator.projects.repository import list_images
from annotator.projects.users import get_or_create_user
from annotator.review.partial_labels import load_partial_label
from annotator.review.queue import find_proposal, get_next_proposals, release_proposals
from annotator.review.ranking import rank_whole_queue
from annotator.review.verdicts import NewVerdict, add_repair, record_verdict
from annotator.rounds.commit import TrainedModel, insert_round
from annotator.rounds.proposals import to_proposed_mask
from annotator.rounds.publishing import MAX_BATCH_SIZE, ProposalSource, publish_proposals
from annotator.rounds.records import Gate, RoundRecord
from annotator.rounds.snapshot import take_snapshot
from learner.core.types import Prediction

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
needs_shared = pytest.mark.skipif(
    not SHARED_DATA.is_dir(), reason="the public data sets are absent"
)

SAMPLE_SIZE = (128, 96)
SMALL_SETTINGS = {"patches": 108, "close_up": 6, "close_ups": 8, "batch": 12, "steps": 80}


def to_cli_options(settings):
    return [f"--set={name}={value}" for name, value in settings.items()]


@cache
def generate_sample(seed, size=SAMPLE_SIZE, classes=1):
    return generate_photo(seed, size, classes)


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Picture.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels).save(path, **options)
    return path


def write_photos(directory, seeds, masks=False, size=SAMPLE_SIZE, classes=1):
    """`p<seed>.png`, with `p<seed>_mask.png` if asked."""
    for seed in seeds:
        pixels, mask = generate_sample(seed, size, classes)
        save_image(directory / f"p{seed}.png", pixels)
        if masks:
            save_image(directory / f"p{seed}_mask.png", mask)
    return directory


def add_photos(home, project, seeds, masks=False, size=SAMPLE_SIZE, **options):
    directory = home.directory.parent / uuid.uuid4().hex
    write_photos(directory, seeds, masks, size, len(project.classes))
    return import_folder(home, project, directory, ImportOptions(**options))


def get_images(home, project):
    with home.read() as session:
        return {image.name: image for image in list_images(session, project)}


def get_labels(home, project):
    return {
        name: load_mask(home, image.label.mask.sha256)
        for name, image in get_images(home, project).items()
        if image.label
    }


def to_prediction(mask, classes):
    """A model that is sure of `mask`, unless a prediction is given."""
    if isinstance(mask, Prediction):
        return mask
    step = max(mask.shape) // 640 + 1
    planes = [mask[::step, ::step] == class_id for class_id in range(1 + classes)]
    return Prediction(mask, np.array(planes, np.float32))


def publish_masks(home, project, get_mask, snapshot=None):
    """A round without a model, which proposes `mask_for(image)`; equal ones in import order."""
    snapshot = snapshot or take_snapshot(home, project)
    record = RoundRecord(
        learner="quick",
        settings={},
        classes=project.classes,
        seed=0,
        versions={},
        device="cpu",
        seconds=0,
        labels=len(snapshot.training),
        losses=[],
        validation=None,
        test=None,
        notes=[],
        gate=Gate(outcome="not gated", reason="no model was trained"),
    )
    proposed = [
        to_proposed_mask(
            home,
            image,
            to_prediction(get_mask(image), len(project.classes)),
            set(),
            partial_label=load_partial_label(home, project, image),
        )
        for image in sorted(snapshot.to_propose, key=lambda image: image.id)
    ]
    with home.write() as session:
        round_ = insert_round(session, project, TrainedModel(snapshot, record, home.files.put(b"")))
        round_.is_complete = True
    for batch in batched(proposed, MAX_BATCH_SIZE, strict=False):
        publish_proposals(home, project, ProposalSource(round_, round_), batch)
    rank_whole_queue(home, project)
    return round_.number


def make_square_masker(side, left=10, top=10):
    def get_mask(image):
        mask = np.zeros((image.height, image.width), np.uint8)
        mask[top : top + side, left : left + side] = 1
        return mask

    return get_mask


def get_user_id(home, name):
    with home.write() as session:
        return get_or_create_user(session, name).id


def get_owner_id(home):
    return get_user_id(home, "owner")


def list_queue(home, project, by="owner"):
    """Someone's queue, without holding it."""
    proposals, _ = get_next_proposals(home, project, get_user_id(home, by), 200)
    release_proposals(home, project, get_user_id(home, by))
    return proposals


def judge_proposal(home, project, proposal, decision, undoes=None, mask=None, by="owner", **fields):
    verdict = NewVerdict(
        key=uuid.uuid4().hex,
        proposal=proposal.id,
        mask=mask or proposal.mask.sha256,
        decision=decision,
        undoes=undoes,
        **fields,
    )
    record_verdict(home, project, get_user_id(home, by), verdict)
    return verdict.key


def submit_repair(home, project, proposal, mask, by="owner"):
    """Accept `mask` as a brush repair of the proposal. Gives the verdict's key."""
    sha256 = store_mask(home, mask)
    with home.write() as session:
        stored_proposal = find_proposal(session, project, proposal.id)
        add_repair(session, stored_proposal, stored_proposal.mask, sha256, "brush")
    return judge_proposal(home, project, proposal, "accept", mask=sha256, by=by)


COMMAND = [sys.executable, "-m", "annotator"]


def run_command(*arguments, ok=True, **options):
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert (result.returncode == 0) == ok, result.stderr
    assert "Traceback" not in result.stderr
    return result


@contextmanager
def run_server(*arguments):
    """Run a command that serves, and give its sign-in link. The server is killed at the end."""
    with subprocess.Popen(
        [*COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            yield next(line.split()[-1] for line in server.stdout if "token=" in line)
        finally:
            server.kill()


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        return server_socket.getsockname()[1]


def wait_until(predicate, timeout=60):
    """Poll until `predicate()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        assert time.monotonic() < deadline, f"{predicate} was still false after {timeout} s"
        time.sleep(0.05)
    return value
