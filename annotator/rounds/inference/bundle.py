"""Open and check a model bundle. It needs no home, and none of its content is executed."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources.abc import Traversable
from pathlib import Path, PurePosixPath

import safetensors
from pydantic import TypeAdapter

from annotator.formats.json_file import validate_json
from annotator.projects.modality import load_modality
from annotator.rounds.bundle_manifest import (
    FORMAT_VERSION,
    GRAPH_FILENAME,
    MANIFEST_FILENAME,
    WEIGHTS_FILENAME,
    BundleManifest,
)
from annotator.storage.blob_store import hash_bytes
from annotator.utils.errors import FileFormatError, LimitExceededError, NotFoundError, UserError
from learner.core.types import Predictor
from learner.runtime.onnx_session import check_onnx_model

MAX_MANIFEST_BYTES = 64 << 20  # about 400,000 photos
MAX_FILE_BYTES = 1 << 30  # the largest learner's files have 350 MB


class InvalidBundleError(FileFormatError):
    """The file `filename` of the bundle at `path` cannot be used."""

    def __init__(self, path: Path, filename: str, reason: str) -> None:
        super().__init__(f"{reason.rstrip('.')}.", path / filename)
        self.filename = filename


@dataclass(frozen=True, repr=False)
class Bundle:
    """A checked bundle, in memory. `files` has the content of each of `manifest.files`."""

    path: Path
    manifest: BundleManifest
    files: dict[str, bytes]

    def __repr__(self) -> str:
        return f"Bundle(path={self.path}, classes={self.classes})"

    @property
    def kind(self) -> str:
        return self.manifest.kind

    @property
    def classes(self) -> list[str]:
        return self.manifest.classes

    @property
    def model_sha256(self) -> str:
        return self.manifest.files[WEIGHTS_FILENAME]

    @property
    def training_hashes(self) -> frozenset[str]:
        return frozenset(self.manifest.training_hashes)

    def load_predictor(self) -> Predictor:
        return load_modality(self.kind).load_bundled_model(self.manifest, self.files.__getitem__)


def open_bundle(path: Path | str) -> Bundle:
    """Read the bundle at `path`: its directory, a file in that directory, or a ZIP file of it."""
    path = Path(path)
    if not path.exists():
        raise NotFoundError("bundle", path, f"There is no model bundle at {path}.")
    if path.is_file() and path.name in (MANIFEST_FILENAME, GRAPH_FILENAME, WEIGHTS_FILENAME):
        path = path.parent
    with _open_directory(path) as directory:
        with _attribute_errors(path, MANIFEST_FILENAME):
            manifest = _parse_manifest(_read(directory / MANIFEST_FILENAME, MAX_MANIFEST_BYTES))
        files = {}
        for name, sha256 in manifest.files.items():
            with _attribute_errors(path, name):
                files[name] = _read(directory / name, MAX_FILE_BYTES)
                _check_file(name, files[name], sha256)
    return Bundle(path, manifest, files)


@contextmanager
def _open_directory(path: Path) -> Iterator[Traversable]:
    if path.is_dir():
        yield path
        return
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile as error:
        raise FileFormatError("it is neither a directory nor a complete ZIP file.", path) from error
    with archive:
        names = [n for n in archive.namelist() if PurePosixPath(n).name == MANIFEST_FILENAME]
        if len(names) != 1:
            raise FileFormatError(f"expected one {MANIFEST_FILENAME}, found {len(names)}.", path)
        yield zipfile.Path(archive, names[0].removesuffix(MANIFEST_FILENAME))


@contextmanager
def _attribute_errors(path: Path, filename: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise InvalidBundleError(path, filename, getattr(error, "reason", str(error))) from error


def _read(file: Traversable, limit: int) -> bytes:
    if not file.is_file():
        raise FileFormatError("it is missing; copy the whole directory of `annotator model export`")
    try:
        with file.open("rb") as stream:
            content = stream.read(limit + 1)
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise FileFormatError(f"it cannot be read ({error})") from error
    if len(content) > limit:
        raise LimitExceededError("bytes", limit, f"it is larger than the limit of {limit >> 20} MB")
    return content


def _parse_manifest(content: bytes) -> BundleManifest:
    try:
        value = json.loads(content, parse_constant=lambda _: None)  # NaN is not JSON
    except (ValueError, RecursionError) as error:
        raise FileFormatError(f"it is not valid JSON ({error})") from error
    version = value.get("format_version") if isinstance(value, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise FileFormatError(f"its format_version is {version}; upgrade annotator to read it")
    manifest = validate_json(TypeAdapter(BundleManifest), value, "as a model bundle's manifest")
    learners = load_modality(manifest.kind).get_learners()
    learners.build_settings(manifest.learner, manifest.settings)
    return manifest


def _check_file(name: str, content: bytes, expected_sha256: str) -> None:
    if hash_bytes(content) != expected_sha256:
        raise FileFormatError(
            f"its SHA-256 differs from that in {MANIFEST_FILENAME}; copy it again"
        )
    if name == GRAPH_FILENAME:
        return check_onnx_model(content)
    try:
        safetensors.deserialize(content)
    except safetensors.SafetensorError as error:
        raise FileFormatError(f"it is not a safetensors file ({error})") from error
