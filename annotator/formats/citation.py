"""Parse a release's authors and licence, and write them in the Citation File Format 1.2.0."""

import re
from collections.abc import Iterable

import yaml

from annotator.formats.manifest import Author, ReleaseInfo
from annotator.utils.errors import InvalidValueError

# The identifiers in the CFF 1.2.0 schema that suit a data set. Any other licence needs its URL.
_LICENCE_IDS = (
    "CC0-1.0",
    *(
        f"CC-BY{terms}-{version}"
        for version in ("4.0", "3.0")
        for terms in ("", "-SA", "-ND", "-NC", "-NC-SA", "-NC-ND")
    ),
    *("ODbL-1.0", "ODC-By-1.0", "PDDL-1.0", "CDLA-Permissive-1.0", "CDLA-Sharing-1.0"),
    *("C-UDA-1.0", "O-UDA-1.0", "OGL-UK-3.0", "OGL-Canada-2.0", "etalab-2.0"),
    *("MIT", "Apache-2.0", "BSD-2-Clause", "BSD-3-Clause", "GPL-3.0-only", "GPL-3.0-or-later"),
)
_URL = re.compile(r"https?://[\w.~:/?#@!$&'()*+,;=%-]+", re.ASCII)
_DOI = re.compile(r"(?:https?://(?:dx\.)?doi\.org/|doi:\s*)?(10\.\d{4,9}/[\w:/;.()-]+)", re.ASCII)
_ORCID = re.compile(r"(?:(?:https?://)?orcid\.org/)?((?:\d{4}-){3}\d{3}[\dX])", re.ASCII)
_AUTHOR = re.compile(r"(?:\{(?P<entity>[^{}]+)\}|(?P<person>[^(){}]+))\s*(?:\((?P<place>.+)\))?")
# Those words start a family name, as in "Anna van der Berg".
_FAMILY_NAME = re.compile(r"(?:^| )((?:(?:van|von|de[lnr]?|d[aiou]s?|la|le|ten|ter) )*\S+)$")


def parse_licence(text: str) -> str:
    """Return a URL, or the SPDX identifier that `text` spells, as in "CC BY 4.0"."""
    if _URL.fullmatch(text):
        return text
    spelling = re.sub(r"[\s_-]+", "-", text).casefold()
    for licence_id in _LICENCE_IDS:
        if spelling in (licence_id.casefold(), "cc0" if licence_id == "CC0-1.0" else None):
            return licence_id
    raise InvalidValueError(
        "licence",
        f"licence must be the URL of its text, or one of {', '.join(_LICENCE_IDS)}, got {text!r}.",
    )


def parse_doi(text: str) -> str:
    if not (match := _DOI.fullmatch(text)):
        raise InvalidValueError("doi", f"doi must be like 10.5281/zenodo.1234567, got {text!r}.")
    return match[1]


def _check_orcid(orcid: str) -> None:
    """Verify the last character, which is a checksum by ISO 7064 MOD 11-2."""
    total = 0
    for digit in orcid[:-1].replace("-", ""):
        total = 2 * (total + int(digit))
    if "0123456789X"[(12 - total % 11) % 11] != orcid[-1]:
        raise InvalidValueError("authors", f"The ORCID {orcid} has a wrong digit.")


def _parse_author(text: str) -> Author:
    orcid = None
    if orcid_match := _ORCID.search(text):
        _check_orcid(orcid_match[1])
        orcid = f"https://orcid.org/{orcid_match[1]}"
    name_text = _ORCID.sub("", text, 1).replace("()", "").replace("<>", "").strip(" ,")
    match = _AUTHOR.fullmatch(name_text)
    if match and match["entity"] and not match["place"]:
        return Author(name=match["entity"], orcid=orcid)
    if not (match and (person := (match["person"] or "").strip(" ,"))) or re.search(
        r"[\d@]", person
    ):
        raise InvalidValueError(
            "authors",
            "An author must be 'Family, Given' or 'Given Family', optionally followed by "
            f"'(affiliation)' and an ORCID, or else '{{Organization}}', got {text!r}.",
        )
    family_names, comma, given_names = person.partition(",")
    if "," in given_names:
        raise InvalidValueError(
            "authors", f"Separate authors with semicolons, or repeat --author, got {text!r}."
        )
    if not comma and (family_match := _FAMILY_NAME.search(person)):
        family_names, given_names = family_match[1], person[: family_match.start()]
    return Author(
        family_names=family_names.strip(),
        given_names=given_names.strip() or None,
        affiliation=match["place"],
        orcid=orcid,
    )


def parse_authors(texts: Iterable[str]) -> list[Author]:
    """Return the distinct authors in `texts`, each of which may list several with semicolons."""
    entries = (entry.strip() for text in texts for entry in text.split(";"))
    return list(dict.fromkeys(map(_parse_author, filter(None, entries))))


class _QuotingDumper(yaml.SafeDumper):
    """Quotes every string. CFF is YAML 1.2, which reads more plain scalars as numbers."""

    def choose_scalar_style(self) -> str:
        return "" if self.simple_key_context else '"'


def format_citation(release: ReleaseInfo, abstract: str) -> bytes:
    authors = release.authors or [Author(name=f"The contributors to {release.title}")]
    is_licence_url = bool(_URL.fullmatch(release.licence or ""))
    fields = {
        "cff-version": "1.2.0",
        "message": "If you use this data set, please cite it as below.",
        "type": "dataset",
        "title": release.title,
        "authors": [
            {key.replace("_", "-"): value for key, value in author if value} for author in authors
        ],
        "version": release.version,
        "date-released": release.date and release.date.isoformat(),
        "license-url" if is_licence_url else "license": release.licence,
        "doi": release.doi,
        "abstract": abstract,
    }
    present_fields = {key: value for key, value in fields.items() if value}
    text = yaml.dump(
        present_fields, Dumper=_QuotingDumper, allow_unicode=True, sort_keys=False, width=1 << 20
    )
    return text.encode()
