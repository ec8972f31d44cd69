"""Find pretrained weights in `ANNOTATOR_WEIGHTS`, in the download cache, or on the hub."""

import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from safetensors import SafetensorError, safe_open

from learner.core.errors import InvalidValueError, UserError

SAM_NAME, SAM_ORGANISATION = "sam2.1-hiera-tiny", "facebook"
_WEIGHTS_FILENAME = "model.safetensors"

# timm warns that a classifier's weights go unused, which in an encoder they always do.
logging.getLogger("timm.models._builder").setLevel(logging.ERROR)


class PretrainedWeightsError(UserError):
    """The weights of `model_name` are damaged at `path`, or unavailable if `path` is None."""

    def __init__(self, model_name: str, path: Path | None, message: str) -> None:
        super().__init__(message)
        self.model_name, self.path = model_name, path


def get_weights_file(name: str, organisation: str = "timm") -> Path:
    """Return the safetensors file of `organisation/name`. Download it only if it is not local."""
    path = find_local_weights(name, organisation) or _download_weights(name, organisation)
    try:
        with safe_open(path, "numpy"):  # compares the header with the file's size
            return path
    except SafetensorError as error:
        raise PretrainedWeightsError(
            name,
            path,
            f"The pretrained model {name} is truncated or damaged. Delete {path.resolve()}, so "
            "that it is downloaded again, or replace it with a complete copy.",
        ) from error


def find_local_weights(name: str, organisation: str) -> Path | None:
    """Return the file in `ANNOTATOR_WEIGHTS` or in the download cache, without verifying it."""
    weights_directory = os.environ.get("ANNOTATOR_WEIGHTS")
    if weights_directory and (path := Path(weights_directory, name, _WEIGHTS_FILENAME)).is_file():
        return path
    with suppress(EntryNotFoundError):
        return Path(
            hf_hub_download(f"{organisation}/{name}", _WEIGHTS_FILENAME, local_files_only=True)
        )
    return None


def _download_weights(name: str, organisation: str) -> Path:
    if "." not in name:
        raise InvalidValueError(
            "encoder", f"Name the encoder {name} with its timm tag, as in resnet18.a1_in1k."
        )
    try:
        return Path(hf_hub_download(f"{organisation}/{name}", _WEIGHTS_FILENAME))
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        raise PretrainedWeightsError(
            name,
            None,
            f"The pretrained model {name} is not on this machine and could not be downloaded. "
            "On a machine with a network, fetch "
            f"https://huggingface.co/{organisation}/{name}/resolve/main/{_WEIGHTS_FILENAME}. "
            f"Save it here as FOLDER/{name}/{_WEIGHTS_FILENAME}, and set ANNOTATOR_WEIGHTS to "
            "FOLDER.",
        ) from error


def get_pretrained_config(name: str) -> dict[str, Any]:
    """Return the arguments that make `timm.create_model` load `get_weights_file(name)`."""
    return {"pretrained_cfg_overlay": {"file": str(get_weights_file(name))}}
