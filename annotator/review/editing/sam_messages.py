"""The messages between `SamClient` and its worker process. They are JSON, never pickles."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from learner.ops.crops import CropRegion

type ModelName = Literal["sam", "dinov2"]  # for boxes and clicks; for guided strokes


class Request(BaseModel):
    """Segment `crop` with SAM, or embed it with DINOv2. A prefetch gets no reply."""

    model: ModelName = "sam"
    image_sha256: str
    image_size: tuple[int, int]  # width, height
    crop: CropRegion
    prompt: list[float] | None = None  # (x, y) or (left, top, right, bottom), in image pixels
    is_prefetch: bool = False
    is_urgent: bool = False  # a prefetch for the image on screen


class Reply(BaseModel):
    """The result of a request. "model_loaded" also comes once a model, before its first array."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    kind: Literal["model_loaded", "array", "error"]
    model: ModelName
    values: bytes = b""  # a square float32 array that covers the crop
    shape: tuple[int, ...] = ()
    error_message: str = ""
