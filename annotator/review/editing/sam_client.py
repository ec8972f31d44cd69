"""The client of the worker process that runs SAM and DINOv2, as the server never imports torch."""

import logging
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from multiprocessing.connection import Pipe
from queue import SimpleQueue
from typing import Any, Self

import numpy as np

from annotator.review.editing.sam_messages import ModelName, Reply, Request
from annotator.storage.home import Home
from annotator.storage.models import Image
from annotator.utils.errors import UserError
from learner.ops.crops import CropRegion

logger = logging.getLogger(__name__)

REPLY_TIMEOUT = 60.0  # seconds
LOAD_TIMEOUT = 600.0  # seconds; the first load downloads the weights
_EMBEDDING_CACHE_SIZE = 128  # 55 kB each
_EXIT_TIMEOUT = 5.0  # seconds; a process that is blocked in a driver may outlive a kill

# -P: a directory named `annotator` in the server's working directory must not be imported.
WORKER_COMMAND = (sys.executable, "-P", "-m", "annotator.review.editing.sam_worker")


class SamUnavailableError(UserError):
    """SAM cannot segment a box or a click."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"Boxes are not available. {cause} "
            "The brush, the polygon and the other tools still work."
        )


class SamTimeoutError(SamUnavailableError):
    """The worker sent no reply within `timeout` seconds, and was killed."""

    def __init__(self, timeout: float) -> None:
        super().__init__(
            f"The model did not respond within {timeout:g} seconds; the next box restarts it."
        )
        self.timeout = timeout


class SamExitedError(SamUnavailableError):
    """The worker exited before it replied."""

    def __init__(self) -> None:
        super().__init__("The model's process stopped; the next box restarts it.")


class SamBusyError(SamUnavailableError):
    """Other prompts occupied the worker for the whole reply timeout."""

    def __init__(self) -> None:
        super().__init__("The model is still loading or busy; try again in a minute.")


def _start_process(command: Sequence[str], handle: int) -> subprocess.Popen[bytes]:
    """Start `command`, which inherits the pipe `handle` and gets it as its last argument."""
    arguments = [*command, str(handle)]
    null_device = subprocess.DEVNULL  # what a library prints must not mix with --json output
    if sys.platform == "win32":
        os.set_handle_inheritable(handle, True)
        startup_info = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]})
        return subprocess.Popen(
            arguments, stdin=null_device, stdout=null_device, startupinfo=startup_info
        )
    return subprocess.Popen(arguments, stdin=null_device, stdout=null_device, pass_fds=[handle])


def _build_request(image: Image, crop: CropRegion, model: ModelName, **fields: Any) -> Request:
    return Request(
        model=model, image_sha256=image.sha256, image_size=image.size, crop=crop, **fields
    )


class _WorkerProcess:
    """One worker and its connection. The worker exits when the connection closes.

    `multiprocessing.Process` is not used: it would import the program's main module again.
    """

    def __init__(self, home: Home) -> None:
        self.connection, worker_connection = Pipe()
        with worker_connection:
            command = [*WORKER_COMMAND, str(home.directory), str(home.cache)]
            self.process = _start_process(command, worker_connection.fileno())
        self.loaded_models: set[ModelName] = set()
        self._is_killed = False
        self._send_queue: SimpleQueue[bytes | None] = SimpleQueue()
        threading.Thread(target=self._write_requests, daemon=True).start()

    @property
    def is_alive(self) -> bool:
        return not self._is_killed and self.process.poll() is None

    def _write_requests(self) -> None:
        """Runs in a thread, because a write blocks once a hung worker's pipe is full."""
        with suppress(OSError):  # the worker has exited, which `receive_reply` reports
            while message := self._send_queue.get():
                self.connection.send_bytes(message)

    def send_request(self, request: Request) -> None:
        self._send_queue.put(request.model_dump_json().encode())

    def receive_reply(self, timeout: float) -> Reply:
        """Return the next reply. Kill the worker if it has none within `timeout` seconds."""
        try:
            if self.connection.poll(timeout):
                return Reply.model_validate_json(self.connection.recv_bytes())
        except (EOFError, OSError) as error:
            self.kill()
            logger.warning("The SAM worker exited with code %s.", self.process.returncode)
            raise SamExitedError from error
        self.kill()  # a late reply would otherwise be taken for the next prompt's
        logger.warning("The SAM worker sent no reply within %g s, and was killed.", timeout)
        raise SamTimeoutError(timeout)

    def kill(self) -> None:
        self._is_killed = True
        self._send_queue.put(None)
        self.process.kill()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_EXIT_TIMEOUT)


class SamClient:
    """Starts a worker on the first request, and another after that one exits or times out.

    It is thread-safe. `load_timeout` replaces `reply_timeout` until the model is loaded; both are
    in seconds.
    """

    def __init__(
        self, home: Home, reply_timeout: float = REPLY_TIMEOUT, load_timeout: float = LOAD_TIMEOUT
    ) -> None:
        self.home = home
        self.reply_timeout = reply_timeout
        self.load_timeout = load_timeout
        self.is_installed = all(map(find_spec, ["torch", "transformers"]))
        self._worker: _WorkerProcess | None = None
        self._embeddings: dict[tuple[str, CropRegion], np.ndarray] = {}  # oldest first
        self._worker_lock = threading.Lock()
        self._prompt_lock = threading.Lock()  # replies have no ids, so one prompt at a time

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._worker:
            self._worker.kill()

    def _get_or_start_worker(self) -> _WorkerProcess:
        with self._worker_lock:
            if self._worker and not self._worker.is_alive:
                self._worker.kill()  # ends its writer thread
                self._worker = None
            self._worker = self._worker or _WorkerProcess(self.home)
            return self._worker

    def prefetch(
        self, image: Image, crops: Sequence[CropRegion], is_urgent: bool, model: ModelName = "sam"
    ) -> None:
        """Request the embeddings of `crops` without waiting for the worker."""
        if not self.is_installed:
            return
        for crop in crops:
            request = _build_request(image, crop, model, is_prefetch=True, is_urgent=is_urgent)
            self._get_or_start_worker().send_request(request)

    def segment(self, image: Image, crop: CropRegion, prompt: Sequence[float]) -> np.ndarray:
        """Return float32 logits of shape (side, side) that cover `crop`.

        Args:
            prompt: A point (x, y) or a box (left, top, right, bottom), in pixels of `image`.

        Raises:
            SamUnavailableError: SAM is not installed, or the worker failed, exited or timed out.
        """
        return self._request_array(_build_request(image, crop, "sam", prompt=[*prompt]))

    def embed(self, image: Image, crop: CropRegion) -> np.ndarray:
        """Return DINOv2's embedding (side, side, channels) of `crop`. It raises like `segment`."""
        if (embedding := self._embeddings.get((image.sha256, crop))) is None:
            embedding = self._request_array(_build_request(image, crop, "dinov2"))
            with self._worker_lock:
                self._embeddings[image.sha256, crop] = embedding
                if len(self._embeddings) > _EMBEDDING_CACHE_SIZE:
                    del self._embeddings[next(iter(self._embeddings))]
        return embedding

    def list_embedded_crops(self, image: Image) -> list[CropRegion]:
        """Return the crops of `image` for which `embed` need not wait."""
        with self._worker_lock:
            return [crop for sha256, crop in self._embeddings if sha256 == image.sha256]

    def _request_array(self, request: Request) -> np.ndarray:
        if not self.is_installed:
            raise SamUnavailableError("They need the `train` extra on the server.")
        reply = self._run_prompt(request)
        if reply.kind == "error":
            raise SamUnavailableError(reply.error_message)
        return np.frombuffer(reply.values, np.float32).reshape(reply.shape)

    def _run_prompt(self, request: Request) -> Reply:
        if not self._prompt_lock.acquire(timeout=self.reply_timeout):
            raise SamBusyError
        try:
            worker = self._get_or_start_worker()
            worker.send_request(request)
            while True:
                is_loaded = request.model in worker.loaded_models
                reply = worker.receive_reply(self.reply_timeout if is_loaded else self.load_timeout)
                if reply.kind != "model_loaded":
                    return reply
                worker.loaded_models.add(reply.model)
        finally:
            self._prompt_lock.release()
