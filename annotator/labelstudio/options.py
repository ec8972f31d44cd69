"""The options and the report of a sync."""

from dataclasses import dataclass, field
from typing import Literal

from annotator.datasets.importing import Diagnostic, ImportOptions
from annotator.utils.formatting import format_count


@dataclass(frozen=True)
class SyncOptions:
    dry_run: bool = False
    adopt: int | None = None  # the id of a Label Studio project to import
    adopting: ImportOptions = field(default_factory=ImportOptions)  # for the adopted project
    deleted: Literal["follow", "keep"] | None = None  # for deleted tasks' verdicts: undo or keep
    allow_http: bool = False


@dataclass
class SyncReport:
    dry_run: bool = False
    address: str | None = None  # the Label Studio project's URL
    adopted: int = 0  # photos imported
    verdicts: int = 0
    corrections: int = 0  # verdicts with a new mask
    taken_back: int = 0  # verdicts undone
    clashes: int = 0  # photos sent to adjudication
    pushed: int = 0  # tasks
    uploaded: int = 0  # photos
    removed: int = 0  # tasks
    redacted: int = 0  # tasks whose photo was replaced, because its redactions changed
    requests: int = 0  # HTTP requests
    problems: list[Diagnostic] = field(default_factory=list)
    notes: list[Diagnostic] = field(default_factory=list)

    def summary(self) -> str:
        steps = [
            (self.adopted, "photo", "adopted"),
            (self.verdicts, "verdict", f"pulled ({self.corrections} with a new mask)"),
            (self.taken_back, "verdict", "undone (edited or deleted there)"),
            (self.clashes, "photo", "sent to adjudication"),
            (self.pushed, "task", "pushed"),
            (self.removed, "task", "removed there"),
            (self.redacted, "task", "updated with the current redactions"),
        ]
        changes = "; ".join(
            f"{format_count(count, noun)} {action}" for count, noun, action in steps if count
        )
        prefix = "Dry run, which changed nothing. " if self.dry_run else ""
        return f"{prefix}{changes or 'Nothing new'}."
