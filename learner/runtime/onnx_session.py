"""Check an ONNX model from anywhere, and run it. This does not import torch."""

import os
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from learner.core.errors import UserError

INPUT_NAME = "image"
OUTPUT_NAMES = ("mask", "probabilities")
RUN_TIMEOUT_SECONDS = 300.0

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is on by default, and read as the library loads


class OnnxModelError(UserError):
    """An ONNX model is refused, or fails. `reason` is a clause, such as "it is damaged"."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The ONNX model cannot be used: {reason}.")
        self.reason = reason


def _iterate_messages(message: Any) -> Iterator[Any]:
    """Yield the protobuf `message` and all within it. The parser limits their nesting."""
    yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type and field.is_repeated:
            for child in getattr(message, field.name):
                yield from _iterate_messages(child)
        elif field.message_type and message.HasField(field.name):
            yield from _iterate_messages(getattr(message, field.name))


def check_onnx_model(content: bytes) -> None:
    """Raise `OnnxModelError` unless `content` has only standard operators and its own tensors."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError as error:
        raise OnnxModelError("it is not an ONNX file") from error
    if model.functions:
        raise OnnxModelError("it defines operators of its own")
    for message in _iterate_messages(model):
        if isinstance(message, onnx.TensorProto):
            if message.data_location or message.external_data:
                raise OnnxModelError("it reads tensors from other files")
        elif isinstance(message, onnx.NodeProto) and (
            message.domain or not onnx.defs.has(message.op_type)
        ):
            raise OnnxModelError(f"it uses the custom operator {message.op_type[:80]!r}")
    inputs, outputs = (
        [v.name for v in values] for values in (model.graph.input, model.graph.output)
    )
    if (inputs, outputs) != ([INPUT_NAME], list(OUTPUT_NAMES)):
        raise OnnxModelError(f"it does not take {INPUT_NAME} and give {' and '.join(OUTPUT_NAMES)}")


class OnnxSession:
    """Runs a model that `check_onnx_model` has accepted, on the CPU."""

    def __init__(self, content: bytes) -> None:
        import onnxruntime

        self._create_run_options = onnxruntime.RunOptions
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # errors are raised too
        options.intra_op_num_threads = os.process_cpu_count() or 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.load_model_format", "ONNX")
        try:
            self._session = onnxruntime.InferenceSession(
                content, options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # its errors have no other base class
            raise OnnxModelError(f"ONNX Runtime cannot load it ({error})") from error

    def run(self, image: np.ndarray) -> list[np.ndarray]:
        """Return the outputs for `image`. A graph may loop, so it has `RUN_TIMEOUT_SECONDS`."""
        options = self._create_run_options()
        timer = threading.Timer(RUN_TIMEOUT_SECONDS, setattr, (options, "terminate", True))
        timer.start()
        try:
            return self._session.run(OUTPUT_NAMES, {INPUT_NAME: image}, options)
        except Exception as error:
            timeout = f"it did not finish within {RUN_TIMEOUT_SECONDS:g} s"
            raise OnnxModelError(
                timeout if options.terminate else f"it failed ({error})"
            ) from error
        finally:
            timer.cancel()
