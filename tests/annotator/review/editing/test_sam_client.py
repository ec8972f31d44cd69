"""The client with a real worker process, in which only the model is a fake."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from annotator.review.editing import sam_client
from annotator.review.editing.sam_client import (
    SamBusyError,
    SamClient,
    SamExitedError,
    SamTimeoutError,
)
from learner.ops.crops import CropRegion
from tests.support import add_photos, get_images

pytestmark = pytest.mark.prefetches

CROP = CropRegion(49.5, 49.5, 100)  # covers pixels 0 to 100
HANG_PROMPT = (10, 50)
EXIT_PROMPT = (20, 50)
VALID_PROMPT = (30, 50)

# The fake model's logits are the prompt's x coordinate. Like SciPy's OpenBLAS on Windows, it uses
# descriptor 0 while it loads; like many libraries, it writes to descriptor 1.
FAKE_MODEL_WORKER = """
import os, time
import numpy as np
from annotator.review.editing import sam_worker

class FakePredictor:
    side = 8

    def __init__(self):
        os.read(0, 1)
        os.write(1, b"a library's banner")
        time.sleep(float(os.environ.get("LOAD_SECONDS", 0)))

    def encode(self, pixels):
        return []

    def segment(self, embeddings, prompt):
        x = round(100 * prompt[0])
        if x == 10:
            time.sleep(600)
        if x == 20:
            os._exit(3)
        return np.full((112, 112), x, np.float32)

sam_worker.load_predictor = FakePredictor
sam_worker.main()
"""
NEVER_READING_WORKER = "import time; time.sleep(120)"


@pytest.fixture
def image(home, project):
    add_photos(home, project, [0])
    return get_images(home, project)["p0.png"]


@pytest.fixture
def client(home, monkeypatch):
    monkeypatch.setattr(sam_client, "WORKER_COMMAND", (sys.executable, "-c", FAKE_MODEL_WORKER))
    with SamClient(home) as client:
        yield client


def assert_segments(client, image):
    logits = client.segment(image, CROP, VALID_PROMPT)
    assert logits.shape == (112, 112)
    assert (logits == VALID_PROMPT[0]).all()


def test_segment_kills_and_restarts_hung_worker(client, image):
    assert_segments(client, image)
    hung_process = client._worker.process
    client.reply_timeout = 0.2

    with pytest.raises(SamTimeoutError) as error:
        client.segment(image, CROP, HANG_PROMPT)

    assert error.value.timeout == 0.2
    assert hung_process.poll() is not None
    client.reply_timeout = sam_client.REPLY_TIMEOUT
    assert_segments(client, image)


def test_segment_restarts_worker_that_exits_during_prompt(client, image):
    with pytest.raises(SamExitedError):
        client.segment(image, CROP, EXIT_PROMPT)
    assert_segments(client, image)


def test_segment_restarts_worker_that_was_killed_while_idle(client, image):
    assert_segments(client, image)
    client._worker.process.kill()
    client._worker.process.wait()
    assert_segments(client, image)


def test_reply_timeout_excludes_loading(client, image, monkeypatch):
    monkeypatch.setenv("LOAD_SECONDS", "4")
    client.reply_timeout = 3
    assert_segments(client, image)


def test_worker_that_never_reads_blocks_no_caller(client, image, monkeypatch):
    monkeypatch.setattr(sam_client, "WORKER_COMMAND", (sys.executable, "-c", NEVER_READING_WORKER))
    client.load_timeout = 0.2
    client.prefetch(image, [CROP] * 5000, is_urgent=False)  # more than a pipe's buffer holds
    assert client._worker.is_alive

    with pytest.raises(SamTimeoutError) as error:
        client.segment(image, CROP, VALID_PROMPT)

    assert error.value.timeout == 0.2


def test_segment_times_out_behind_another_prompt(client, image, monkeypatch):
    monkeypatch.setattr(sam_client, "WORKER_COMMAND", (sys.executable, "-c", NEVER_READING_WORKER))
    client.reply_timeout = 0.1
    with ThreadPoolExecutor(1) as pool:
        first_prompt = pool.submit(client.segment, image, CROP, VALID_PROMPT)
        while client._worker is None and not first_prompt.done():
            time.sleep(0.01)
        with pytest.raises(SamBusyError):
            client.segment(image, CROP, VALID_PROMPT)
        client._worker.process.kill()
        assert isinstance(first_prompt.exception(), SamExitedError)


def test_concurrent_prompts_and_prefetches_get_matching_replies(client, image, capfd):
    def segment_at(x):
        client.prefetch(image, [CropRegion(x, x, 20)], is_urgent=x % 2 == 0)
        return client.segment(image, CROP, (x, 50))[0, 0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(segment_at, range(30, 50))) == list(range(30, 50))
    assert capfd.readouterr().out == ""


def test_worker_exits_when_connection_closes(client, image):
    assert_segments(client, image)
    client._worker.connection.close()  # as when the server is killed
    assert client._worker.process.wait(60) == 0
