"""The archives that the running import has extracted, through which `walk_files` descends."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from annotator.datasets.importing.diagnostics import Diagnostic


@dataclass
class ArchiveIndex:
    """The keys are paths of archives, with resolved directories."""

    directories: dict[Path, Path] = field(default_factory=dict)  # of the extracted files
    skip_reasons: dict[Path, str] = field(default_factory=dict)  # of those not extracted
    problems: list[Diagnostic] = field(default_factory=list)  # named as in the import's plan

    def get_source_path(self, path: Path) -> Path:
        """Return where `path` would be if each archive were a directory named by its stem."""
        for archive, directory in self.directories.items():
            if path.is_relative_to(directory):
                return self.get_source_path(archive.with_suffix("")) / path.relative_to(directory)
        return path


ACTIVE_ARCHIVES: ContextVar[ArchiveIndex] = ContextVar("active_archives")


def get_archive_index() -> ArchiveIndex:
    """Return the index of the enclosing `extract_archives`, or an empty one."""
    return ACTIVE_ARCHIVES.get(None) or ArchiveIndex()


def get_archive_key(path: Path) -> Path:
    return path.parent.resolve() / path.name
