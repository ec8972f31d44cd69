"""Parse a table's column of dates, in the formats that people and spreadsheets use."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta
from enum import Enum, auto

from dateutil import parser

from annotator.utils.errors import InvalidValueError

_YEAR_FIRST = re.compile(r"(\d{4})(?:(\d\d)(\d\d)|\D(\d\d?)\D(\d\d?))(?!\d)")
_DAY_AND_MONTH = re.compile(r"(\d\d?)([/.\- ]) ?(\d\d?)\2 ?\d\d")
_WEEKDAY_OR_TIME_PREFIX = re.compile(
    r"^(?:(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?|\d\d?(?::\d\d)+(?: ?[ap]m)?)[ ,]+)+",
    re.IGNORECASE,
)
_SERIAL_DATE = re.compile(r"[2-6]\d{4}(\.\d+)?")  # a spreadsheet's count of days, shown as a number


class DateFault(Enum):
    MIXED_ORDER = auto()  # some dates have the day first, and some the month
    AMBIGUOUS_ORDER = auto()
    INVALID = auto()


class DateParseError(InvalidValueError):
    def __init__(self, fault: DateFault, message: str) -> None:
        super().__init__("date", message)
        self.fault = fault


def _is_day_first(texts: set[str]) -> bool:
    date_parts = [
        (int(match[1]), match[2], int(match[3]))
        for text in texts
        if (match := _DAY_AND_MONTH.match(text))
    ]
    day_first = any(first > 12 or separator == "." for first, separator, _ in date_parts)
    month_first = any(second > 12 for _, _, second in date_parts)
    if day_first and month_first:
        raise DateParseError(
            DateFault.MIXED_ORDER,
            "Some dates have the day first and some the month. Write them as 2026-03-31.",
        )
    if not (day_first or month_first) and any(first != second for first, _, second in date_parts):
        example = min(text for text in texts if _DAY_AND_MONTH.match(text))
        raise DateParseError(
            DateFault.AMBIGUOUS_ORDER,
            f"Dates such as {example} could have the day or the month first. "
            "Write them as 2026-03-31, and import the table again.",
        )
    return day_first


def _parse_date(text: str, day_first: bool) -> date:
    if _SERIAL_DATE.fullmatch(text):
        return date(1899, 12, 30) + timedelta(int(float(text)))
    with suppress(ValueError, OverflowError):
        if parts := _YEAR_FIRST.match(text):  # dateutil would take a month above 12 for the day
            return date(*map(int, filter(None, parts.groups())))
        # A missing component comes from `default`, so an incomplete date gives two candidates.
        orders = [day_first] if _DAY_AND_MONTH.match(text) else [True, False]
        candidates = {
            parser.parse(text, dayfirst=order, default=default, ignoretz=True).date()
            for order in orders
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        }
        if len(candidates) == 1:
            return candidates.pop()
    raise DateParseError(
        DateFault.INVALID, f"'{text}' is not a whole date. Write it as 2026-03-31."
    )


def parse_dates(column: Iterable[str]) -> dict[str, date]:
    stripped_texts = {text: _WEEKDAY_OR_TIME_PREFIX.sub("", text) for text in sorted(set(column))}
    day_first = _is_day_first(set(stripped_texts.values()))
    return {
        text: _parse_date(stripped_text, day_first)
        for text, stripped_text in stripped_texts.items()
    }
