"""Parsing a column of dates."""

from datetime import date

import pytest

from annotator.formats.dates import DateFault, DateParseError, parse_dates


@pytest.mark.parametrize(
    "column",
    [
        ("2026-03-04", "2026-03-25 14:30:00"),
        ("04/03/2026", "25/03/2026"),
        ("3/4/26", "3/25/26"),
        ("04.03.2026", "25.03.2026"),
        ("4 Mar 2026", "March 25, 2026"),
        ("04-Mar-26", "2026:03:25 10:00:00"),
        ("20260304", "46106"),
        ("2026/03/04", "25.3.26"),
        ("Wed 04/03/2026", "09:30 25/03/2026"),
        ("Wednesday, 2026-03-04", "9:30 pm 25/03/2026"),
    ],
)
def test_dates_parse_in_common_notations(column):
    assert parse_dates(column) == {column[0]: date(2026, 3, 4), column[1]: date(2026, 3, 25)}


@pytest.mark.parametrize(
    ("column", "expected_fault"),
    [
        (["03/04/2026", "05/04/2026"], DateFault.AMBIGUOUS_ORDER),
        (["13/04/2026", "04/13/2026"], DateFault.MIXED_ORDER),
        (["Fri 03/04/2026"], DateFault.AMBIGUOUS_ORDER),
        (["on 03/04/2026"], DateFault.INVALID),
        (["March 2026"], DateFault.INVALID),
        (["2026-13-04"], DateFault.INVALID),
    ],
)
def test_ambiguous_dates_are_not_parsed(column, expected_fault):
    with pytest.raises(DateParseError) as error:
        parse_dates(column)
    assert error.value.fault is expected_fault
