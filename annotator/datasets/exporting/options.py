"""The options of an export."""

from collections.abc import Sequence
from dataclasses import dataclass

from annotator.formats.registry import DEFAULT_FORMAT
from annotator.utils.errors import InvalidValueError

_RELEASE_FIELDS = ("version", "licence", "authors", "ethics", "title", "doi")


@dataclass(frozen=True)
class ExportOptions:
    format: str = DEFAULT_FORMAT
    publish: bool = False  # pseudonyms, no dates or details; checksums, a data card and a citation
    details: bool = False  # the patients table's other columns, which may hold names
    # These need `publish`.
    version: str | None = None  # such as "1.0"; its content can then never change
    licence: str | None = None  # an SPDX identifier, such as "CC-BY-4.0", or a URL
    authors: Sequence[str] = ()  # each as "Family, Given (affiliation) ORCID" or "{Organization}"
    ethics: str | None = None  # the statement of approval and consent
    title: str | None = None  # default: the project's name
    doi: str | None = None

    def __post_init__(self) -> None:
        authors = (self.authors,) if isinstance(self.authors, str) else tuple(self.authors)
        object.__setattr__(self, "authors", authors)
        for name in _RELEASE_FIELDS:
            if getattr(self, name) and not self.publish:
                raise InvalidValueError(
                    name, f"{name} is only for a published export. Add --publish."
                )
