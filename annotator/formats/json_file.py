"""Read JSON files, and validate them against typed models."""

import json
import sys
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from annotator.formats.errors import MalformedFileError, TextEncodingError
from annotator.imaging.image_io import read_file
from annotator.utils.errors import LimitExceededError

MAX_BYTES = 500 << 20


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_file(path, MAX_BYTES))
    except UnicodeDecodeError as error:
        raise TextEncodingError(
            f"it is not UTF-8 (byte {error.start} seems to be of a legacy code page); "
            "save it again as UTF-8"
        ) from error
    except RecursionError as error:
        raise LimitExceededError(
            "nesting levels",
            sys.getrecursionlimit(),
            "it is nested more deeply than any annotation file",
        ) from error
    except ValueError as error:
        raise MalformedFileError("JSON", f"it is not valid JSON ({error})") from error


def validate_json[Value](adapter: TypeAdapter[Value], value: object, format_name: str) -> Value:
    """Return `value` as the type of `adapter`, or raise `MalformedFileError`."""
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        first_error = error.errors()[0]
        cause = f"{'.'.join(map(str, first_error['loc']))}: {first_error['msg']}".lstrip(": ")
        raise MalformedFileError(format_name, f"it is not valid {format_name} ({cause})") from error
