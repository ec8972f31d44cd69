"""Recognize a protocol table's columns, and convert their cells to the fields' units."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

from annotator.projects.patient_metadata import normalize_column_name
from annotator.spectral.protocol.errors import ProtocolTableError, TableFault
from annotator.spectral.protocol.records import FIELD_TITLES

type Converters = dict[str, Callable[[float], float]]  # by normalized unit; "" is the default

HISTOLOGY_FIELD = "histology"  # the path of an H&E picture; not a field of `PieceRecord`
_ID_SUFFIX = "(id|no|nr|number|name|code)?"
_TITLE_PATTERNS = {
    "animal": rf"(animal|pig|subject){_ID_SUFFIX}",
    "sample": rf"(skin)?(sample|specimen){_ID_SUFFIX}",
    "piece": rf"(skin)?piece{_ID_SUFFIX}",
    "temperature_c": r"(burn|iron|plate|probe)?temp(erature)?|t",
    "duration_s": r"(burn|contact)?duration|(burn|contact)time|time(?=.)",
    "force_n": r"(burn|contact)?(force|load|weight(?=g$))",
    "bath_c": r"(water)?bath(temp(erature)?)?",
    "acquired": r"acqui(red|sition)(date|time)?|(scan|imaging)?date",
    "fixation": r"fix(ation|ative|edin)",
    "depth_um": r"(measured|burn|histology|histological)*depth(ofburn)?",
    "cube": rf"(cube|hsi|scan)?file(name)?|(cube|scan){_ID_SUFFIX}",
    "x": "x|left",
    "y": "y|top",
    "width": "width|w",
    "height": "height|h",
    HISTOLOGY_FIELD: r"(he|handE|histology)(picture|image|photo|file)?",
}
_TEMPERATURE_CONVERTERS: Converters = {
    **dict.fromkeys(["", "c", "degc", "celsius"], lambda celsius: celsius),
    **dict.fromkeys(["f", "degf"], lambda fahrenheit: (fahrenheit - 32) / 1.8),
    "k": lambda kelvin: kelvin - 273.15,
}


def _build_converters(factors: dict[str, float]) -> Converters:
    return {unit: factor.__mul__ for unit, factor in factors.items()}


# A force or a depth without a unit is ambiguous, so those have no default unit.
_CONVERTERS = {
    "temperature_c": _TEMPERATURE_CONVERTERS,
    "bath_c": _TEMPERATURE_CONVERTERS,
    "duration_s": _build_converters(
        {"": 1.0, "s": 1.0, "sec": 1.0, "secs": 1.0, "seconds": 1.0, "ms": 1e-3, "min": 60.0}
    ),
    "force_n": _build_converters(
        {"n": 1.0, "mn": 1e-3, "g": 0.00980665, "gf": 0.00980665, "kg": 9.80665, "kgf": 9.80665}
    ),
    "depth_um": _build_converters({"um": 1.0, "micron": 1.0, "microns": 1.0, "mm": 1e3, "cm": 1e4}),
    **dict.fromkeys(["x", "y", "width", "height"], _build_converters({"": 1.0, "px": 1.0})),
}
QUANTITY_FIELDS = tuple(_CONVERTERS)
_UNITS_WITH_THOUSANDS = {"um", "micron", "microns", "g", "gf", "ms", "mn", "px"}
_QUANTITY_PATTERN = re.compile(r"((?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d\d?)?) ?(\D*)")
_THOUSANDS_PATTERN = re.compile(r"[1-9]\d?[,.]\d{3}")
_SPACE_GROUPED_PATTERN = re.compile(r"^[1-9]\d{0,2}( \d{3})+(?!\d)")
# Not NFKC, which would also turn 10² into 102.
_FULL_WIDTH_TO_ASCII = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
_NON_NUMERIC_PATTERN = re.compile(r"[<>≤≥]|control|unburn[te]|pending", re.IGNORECASE)


def normalize_text(text: str) -> str:
    """Normalize a title or a unit for comparison. Degree signs are dropped, and µ becomes u."""
    return normalize_column_name(
        unicodedata.normalize("NFKC", text.replace("º", "")).casefold().replace("μ", "u")
    )


def _normalize_digits(text: str) -> str:
    """Convert full-width characters to ASCII, and remove spaces that group thousands."""
    ascii_text = text.translate(_FULL_WIDTH_TO_ASCII)
    return _SPACE_GROUPED_PATTERN.sub(lambda match: match[0].replace(" ", ""), ascii_text)


@dataclass(frozen=True)
class Column:
    field: str
    unit: str  # normalized; empty if the header has none

    def is_unit(self, text: str) -> bool:
        return normalize_text(text) in _CONVERTERS.get(self.field, ()) and not text[0].isdigit()

    def is_non_numeric(self, text: str) -> bool:
        """Return whether a quantity is given as a bound, or as a word such as "control"."""
        return self.field in _CONVERTERS and bool(_NON_NUMERIC_PATTERN.match(text))

    def parse_cell(self, text: str) -> float | str:
        """Return a quantity in its field's unit, and any other value as text."""
        if self.field not in _CONVERTERS:
            return re.sub(r"^(\d+)\.0+$", r"\1", text)  # spreadsheets write the id 1 as 1.0
        if not (match := _QUANTITY_PATTERN.fullmatch(_normalize_digits(text))):
            raise ProtocolTableError(
                TableFault.NOT_A_NUMBER,
                f"'{text}' is not one number. Leave a cell empty where it is unknown.",
            )
        number = match[1]
        unit = normalize_text(match[2]) or self.unit
        converters = _CONVERTERS[self.field]
        if unit not in converters:
            raise ProtocolTableError(
                TableFault.MISSING_UNIT,
                f"'{text}' needs a unit, in the cell or the header, as in "
                f"'{FIELD_TITLES[self.field]}': {', '.join(filter(None, converters))}.",
            )
        if _THOUSANDS_PATTERN.fullmatch(number) and unit in _UNITS_WITH_THOUSANDS:
            raise ProtocolTableError(
                TableFault.AMBIGUOUS_SEPARATOR,
                f"The point or comma in '{text}' could mark thousands or decimals. Remove it.",
            )
        return round(converters[unit](float(number.replace(",", "."))), 6)


def parse_column_title(title: str) -> Column | None:
    """Return the field and unit that `title` names, or None for a custom column."""
    for field, title_pattern in _TITLE_PATTERNS.items():
        unit_pattern = "|".join(filter(None, _CONVERTERS.get(field, ()))) or "$^"
        pattern = rf"(?:{title_pattern})(?:(?:in)?(?P<unit>{unit_pattern}))?"
        if match := re.fullmatch(pattern, normalize_text(title), re.IGNORECASE):
            return Column(field, match["unit"] or "")
    return None
