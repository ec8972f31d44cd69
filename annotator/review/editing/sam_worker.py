"""The process that runs SAM and DINOv2. Its arguments: a home, its cache and a pipe handle."""

import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from annotator.imaging import image_io
from annotator.jobs.priority import PauseRequester
from annotator.review.editing.sam_messages import ModelName, Reply, Request
from annotator.storage.home import Home
from learner.core.errors import UserError
from learner.core.types import Pixels
from learner.ops.crops import CropRegion
from learner.prompting.stroke_window import (
    EMBEDDED_SIDE,
    STROKE_ENCODER,
    Embedding,
    reduce_embedding,
)

if sys.platform == "win32":
    from multiprocessing.connection import PipeConnection as Connection
else:
    from multiprocessing.connection import Connection

if TYPE_CHECKING:
    from torch import Tensor

    from learner.prompting.sam import SamPredictor

EMBEDDING_CACHE_SIZE = 96  # 1.6 MB each, or twice that in float32
IMAGE_CACHE_SIZE = 8


class RequestQueue:
    """Orders requests by priority: prompts, then urgent prefetches, then other prefetches.

    A request for which `try_reply` returns True is never queued.
    """

    def __init__(self, connection: Connection, try_reply: Callable[[Request], bool]) -> None:
        self._connection, self._try_reply = connection, try_reply
        self._prompts: deque[Request] = deque()
        # Prefetching is speculative, so a full queue drops its oldest request.
        self._urgent_prefetches: deque[Request] = deque(maxlen=6)
        self._prefetches: deque[Request] = deque(maxlen=24)
        self._priority_queues = (self._prompts, self._urgent_prefetches, self._prefetches)
        self._not_empty = threading.Condition()
        threading.Thread(target=self._read_requests, daemon=True).start()

    def _read_requests(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                request = Request.model_validate_json(self._connection.recv_bytes())
                if not self._try_reply(request):
                    self._put(request)
        os._exit(0)  # the server has exited

    def _put(self, request: Request) -> None:
        with self._not_empty:
            if not request.is_prefetch:
                self._prompts.append(request)
            elif request.is_urgent:
                self._urgent_prefetches.append(request)
            else:
                self._prefetches.append(request)
            self._not_empty.notify()

    def get(self) -> Request:
        """Block until there is a request, and remove the one with the highest priority."""
        with self._not_empty:
            self._not_empty.wait_for(lambda: any(self._priority_queues))
            return next(filter(None, self._priority_queues)).popleft()


def load_predictor() -> SamPredictor:
    from learner.prompting.sam import SamPredictor
    from learner.runtime.device import select_device

    return SamPredictor(select_device())


def load_embedder() -> Callable[[Pixels], Embedding]:
    from learner.networks.frozen_vit import get_frozen_vit
    from learner.runtime.device import select_device

    encoder = get_frozen_vit(STROKE_ENCODER, select_device())
    return lambda pixels: reduce_embedding(encoder(pixels[None])[0].cpu().numpy())


class SamWorker:
    def __init__(self, home: Home, connection: Connection) -> None:
        self._home = home
        self._connection = connection
        self._send_lock = threading.Lock()
        self._pause_requester = PauseRequester(home)
        self._get_pixels = lru_cache(IMAGE_CACHE_SIZE)(self._load_pixels)
        self._get_sam_embeddings = lru_cache(EMBEDDING_CACHE_SIZE)(self._compute_sam_embeddings)
        self._stroke_embeddings: dict[tuple[str, CropRegion], Embedding] = {}  # oldest first

    @cached_property
    def _predictor(self) -> SamPredictor:
        predictor = load_predictor()
        self._send_reply(Reply(kind="model_loaded", model="sam"))
        return predictor

    @cached_property
    def _embedder(self) -> Callable[[Pixels], Embedding]:
        embedder = load_embedder()
        self._send_reply(Reply(kind="model_loaded", model="dinov2"))
        return embedder

    def _send_reply(self, reply: Reply) -> None:
        # On an OSError the server has exited, so the reader thread ends this process.
        with suppress(OSError), self._send_lock:
            self._connection.send_bytes(reply.model_dump_json().encode())

    def _send_array(self, model: ModelName, array: np.ndarray) -> None:
        self._send_reply(
            Reply(kind="array", model=model, values=array.tobytes(), shape=array.shape)
        )

    def _load_pixels(self, sha256: str, size: tuple[int, int]) -> Pixels:
        return image_io.decode_image(image_io.read_preview_or_original(self._home, sha256, size))[0]

    def _extract_crop(
        self, sha256: str, size: tuple[int, int], crop: CropRegion, side: int
    ) -> Pixels:
        pixels = self._get_pixels(sha256, size)
        return crop.rescale(pixels.shape[1] / size[0]).extract(pixels, side)

    def _compute_sam_embeddings(
        self, sha256: str, size: tuple[int, int], crop: CropRegion
    ) -> list[Tensor]:
        return self._predictor.encode(self._extract_crop(sha256, size, crop, self._predictor.side))

    def _segment_crop(self, request: Request) -> None:
        crop = request.crop
        embeddings = self._get_sam_embeddings(request.image_sha256, request.image_size, crop)
        if request.prompt:
            points = crop.normalise_points(np.reshape(request.prompt, (-1, 2)))
            self._send_array("sam", self._predictor.segment(embeddings, points.ravel().tolist()))

    def _embed_crop(self, request: Request) -> None:
        sha256, crop, embeddings = request.image_sha256, request.crop, self._stroke_embeddings
        if (sha256, crop) not in embeddings:
            pixels = self._extract_crop(sha256, request.image_size, crop, EMBEDDED_SIDE)
            embeddings[sha256, crop] = self._embedder(pixels)
            if len(embeddings) > EMBEDDING_CACHE_SIZE:
                del embeddings[next(iter(embeddings))]
        self._reply_from_cache(request)

    def _reply_from_cache(self, request: Request) -> bool:
        """Return whether `request` needed no model. A stroke then waits for no prefetch."""
        embedding = self._stroke_embeddings.get((request.image_sha256, request.crop))
        if request.model != "dinov2" or embedding is None:
            return False
        if not request.is_prefetch:
            self._send_array("dinov2", embedding)
        return True

    def serve_forever(self) -> None:
        requests = RequestQueue(self._connection, self._reply_from_cache)
        failed_models: set[ModelName] = set()
        while request := requests.get():
            if request.is_prefetch and request.model in failed_models:
                continue  # only a gesture retries loading the model
            handle_request = self._segment_crop if request.model == "sam" else self._embed_crop
            # The photo is on screen, so its gesture may follow within seconds.
            pause = self._pause_requester.pause_model_work if request.is_urgent else nullcontext
            try:
                with pause():
                    handle_request(request)
                failed_models.discard(request.model)
            except UserError as error:
                failed_models.add(request.model)
                if not request.is_prefetch:
                    reply = Reply(kind="error", model=request.model, error_message=str(error))
                    self._send_reply(reply)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server handles Ctrl+C
    home_directory, cache_directory, handle = sys.argv[1:]
    SamWorker(Home(home_directory, Path(cache_directory)), Connection(int(handle))).serve_forever()


if __name__ == "__main__":
    main()
