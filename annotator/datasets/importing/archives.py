"""Extract an import's ZIP archives to the home's scratch directory, for as long as it runs."""

import uuid
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from annotator.datasets.importing.archive_index import (
    ACTIVE_ARCHIVES,
    ArchiveIndex,
    get_archive_key,
)
from annotator.datasets.importing.diagnostics import Diagnostic
from annotator.datasets.importing.directory_names import is_role_directory
from annotator.datasets.importing.discovery import is_hidden_name, walk_files
from annotator.datasets.importing.options import ImportOptions, ImportReport
from annotator.formats import zip_archive
from annotator.formats.zip_archive import ExtractionBudget
from annotator.storage.home import Home
from annotator.utils.errors import FileFormatError, LimitExceededError, NotFoundError, UserError
from annotator.utils.filenames import sanitize_name
from learner.core.types import Progress

MAX_NESTING_DEPTH = 3  # archives within archives, including the outermost


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


@contextmanager
def extract_archives(
    home: Home | None, path: Path, options: ImportOptions, progress: Progress
) -> Iterator[tuple[Path, ImportOptions]]:
    """Yield `path` and `options`, with each path to or into an archive replaced by its files.

    Within the block, an archive below those paths is walked as a directory named by its stem.
    Without a `home`, the files are extracted to the system's temporary directory.

    Raises:
        UserError: An archive that is named itself is refused. Any other is only a problem.
    """
    with ExitStack() as stack:

        @cache
        def get_scratch_directory() -> Path:
            if home is None:
                return Path(stack.enter_context(TemporaryDirectory())).resolve()
            task = stack.enter_context(home.pins.open_task(pins_files=False))
            return task.temporary_directory.resolve()

        extractor = _Extractor(get_scratch_directory, progress)
        keeps_directories = options.patient_folders or options.patient_level is not None
        path = extractor.resolve_path(path, keeps_directories)
        for name in ("masks", "patients", "white", "dark"):
            if option_path := getattr(options, name):
                options = replace(options, **{name: extractor.resolve_path(option_path)})  # type: ignore[arg-type]
        for root in (path, options.masks):
            if root and root.is_dir():
                extractor.extract_below(root)
        with ACTIVE_ARCHIVES.set(extractor.index):
            yield path, options


def _list_visible(directory: Path) -> list[Path]:
    return [child for child in directory.iterdir() if not is_hidden_name(child.name)]


def _is_extracted_beside(archive: zipfile.ZipFile, path: Path) -> bool:
    """Whether every visible member is already beside the archive `path`, with its size."""
    members = [
        (zip_archive.get_member_path(name), member.file_size)
        for name, member in zip_archive.list_members(archive)
        if not any(map(is_hidden_name, name.split("/")))
    ]
    return bool(members) and any(
        all(
            (directory / name).is_file() and (directory / name).stat().st_size == size
            for name, size in members
        )
        for directory in (path.parent, path.with_suffix(""))
    )


class _Extractor:
    def __init__(self, get_scratch_directory: Callable[[], Path], progress: Progress) -> None:
        self.index = ArchiveIndex()
        self._get_scratch_directory = get_scratch_directory
        self._progress = partial(progress, "Extracting files")
        self._top_directories: dict[Path, Path] = {}  # by archive

    def resolve_path(self, path: Path, keeps_directories: bool = False) -> Path:
        """Return the extracted counterpart of `path`, if it is or lies in an archive.

        An archive of one directory stands for that directory. If `keeps_directories`, it does so
        only if that has subdirectories, as it is otherwise a patient's.
        """
        archive = next(filter(is_archive, (path, *path.parents)), None)
        if archive is None:
            return path
        key = get_archive_key(archive)
        if key not in self._top_directories:
            try:
                self._extract(key, "", ExtractionBudget(key.stat().st_size), 1)
            except (FileFormatError, LimitExceededError) as error:
                error.args = (f"{archive.name}: {error}.",)
                raise
        directory = self._top_directories[key]
        if path != archive:
            name = path.relative_to(archive)
            if ".." in name.parts or not (directory / name).exists():
                raise NotFoundError(
                    "path", path, f"{archive.name} has no file or directory {name}."
                )
            return directory / name
        children = _list_visible(directory)
        if len(children) == 1 and children[0].is_dir() and not is_role_directory(children[0].name):
            has_subdirectories = any(map(Path.is_dir, _list_visible(children[0])))
            if has_subdirectories or not keeps_directories:
                return children[0]
        return directory

    def extract_below(
        self, root: Path, prefix: str = "", budget: ExtractionBudget | None = None, depth: int = 1
    ) -> None:
        """Extract the archives below `root`, whose files are named with `prefix` in the plan."""
        for file, exclusion in list(walk_files(root, ImportReport())):
            if exclusion or not is_archive(file.path):
                continue
            key = get_archive_key(file.path)
            if key in self._top_directories or key in self.index.skip_reasons:
                continue
            name = prefix + file.name
            try:
                if depth > MAX_NESTING_DEPTH:
                    message = f"it is nested in more than {MAX_NESTING_DEPTH} levels of archives"
                    raise LimitExceededError("nesting levels", MAX_NESTING_DEPTH, message)
                archive_budget = budget or ExtractionBudget(key.stat().st_size)
                self._extract(key, f"{name[: -len('.zip')]}/", archive_budget, depth)
            except (FileFormatError, LimitExceededError) as error:
                self.index.skip_reasons[key] = str(error)
                self.index.problems.append(Diagnostic.from_error(name, error))

    def _extract(self, path: Path, prefix: str, budget: ExtractionBudget, depth: int) -> None:
        """Extract the archive `path`, and those in it. Only a named archive has no `prefix`."""
        with zip_archive.open_archive(path) as archive:
            with suppress(UserError, OSError):  # a member's name is unsafe or invalid
                if prefix and _is_extracted_beside(archive, path):
                    self.index.skip_reasons[path] = "its files are already extracted beside it"
                    return
            stem = sanitize_name(path.stem)
            directory = self._get_scratch_directory() / uuid.uuid4().hex[:8] / stem
            errors = zip_archive.extract_archive(archive, directory, budget, self._progress)
        self._top_directories[path] = directory
        if prefix and (directory / stem).is_dir() and len(_list_visible(directory)) == 1:
            directory /= stem  # else its name would be in every path twice
        self.index.directories[path] = directory
        self.index.problems += [
            Diagnostic.from_error(prefix + name, error) for name, error in errors
        ]
        self.extract_below(directory, prefix, budget, depth + 1)
