import pytest

from annotator.analysis.measurement.decimals import parse_decimal
from annotator.utils.errors import InvalidValueError


@pytest.mark.parametrize(
    "text",
    ["0.125", "0,125", " ,125 ", "1.25e-1", "\uff10\uff0c125", "\u0660\u066b\u0661\u0662\u0665"],
)
def test_parse_decimal_reads_each_notation(text):
    assert parse_decimal(text) == 0.125


@pytest.mark.parametrize("text", ["", "1,250", "1.250,5", "2 5", "1_0", "nan", "1e999", "2 cm"])
def test_parse_decimal_refuses_ambiguous_or_invalid_text(text):
    with pytest.raises(InvalidValueError):
        parse_decimal(text)
