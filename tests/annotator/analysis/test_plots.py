"""Rendering plots."""

from datetime import date

import pytest

from annotator.analysis.plots import plot_area_series


@pytest.mark.filterwarnings("error")
def test_area_plot_keeps_non_latin_name_as_text():
    plot = plot_area_series({"王伟 <b>": {date(2026, 1, 1): [1], date(2026, 1, 9): [2]}})
    assert "王伟 &lt;b&gt;</text>" in plot.decode()
