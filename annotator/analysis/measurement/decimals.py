"""Parse typed numbers that have a decimal point or a decimal comma."""

import math
import re
import unicodedata

from annotator.utils.errors import InvalidValueError

_DECIMAL_PATTERN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_THOUSANDS_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_ARABIC_DECIMAL_SEPARATOR = "\u066b"


def parse_decimal(text: str) -> float:
    """Parse `2,5` or `2.5`. `1,250` is refused, because it may mean 1.25 or 1250."""
    text = unicodedata.normalize("NFKC", text).strip().replace(_ARABIC_DECIMAL_SEPARATOR, ".")
    normalized = text.replace(",", ".")
    if _THOUSANDS_PATTERN.fullmatch(text):
        raise InvalidValueError(
            "text", f"'{text}' is ambiguous. Type {normalized} or {text.replace(',', '')}."
        )
    if not (_DECIMAL_PATTERN.fullmatch(text) and math.isfinite(value := float(normalized))):
        raise InvalidValueError("text", "Type one number, without a unit, such as 2.5 or 2,5.")
    return value
