"""The Bland–Altman plot."""

from collections.abc import Sequence
from math import ceil

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from annotator.analysis.evaluation.areas import AreaPairs
from annotator.analysis.plots import encode_svg
from learner.metrics.bland_altman import compute_differences


def _draw_panel(axes: Axes, pairs: AreaPairs) -> None:
    agreement = pairs.agreement
    is_relative = agreement.unit == "%"
    differences = compute_differences(pairs.predicted, pairs.true, is_relative)
    axes.plot((pairs.predicted + pairs.true) / 2, differences, "o", markersize=3.5, alpha=0.6)
    axes.axhline(agreement.bias, color="black", linewidth=1, label="bias")
    for index, limit in enumerate(agreement.limits or ()):
        label = None if index else "limits of agreement"
        axes.axhline(limit, color="black", linewidth=1, linestyle="--", label=label)
    axes.set(
        xlabel=f"Mean of the two areas ({'px' if is_relative else agreement.unit})",
        ylabel=f"Predicted − true ({'% of the mean' if is_relative else agreement.unit})",
        xscale="log" if is_relative else "linear",
    )
    axes.set_title(agreement.class_name or "", parse_math=False)  # a name may contain a $
    axes.spines[["top", "right"]].set_visible(False)


def plot_bland_altman(panels: Sequence[AreaPairs]) -> bytes:
    """Return an SVG with a plot for each of `panels`, two in a row."""
    row_count = max(ceil(len(panels) / 2), 1)
    figure = Figure((9, 0.3 + 3.3 * row_count), layout="constrained")
    for index, pairs in enumerate(panels, 1):
        _draw_panel(figure.add_subplot(row_count, 2, index), pairs)
    if panels:
        handles, _ = figure.axes[0].get_legend_handles_labels()
        figure.legend(handles=handles, loc="outside lower center", frameon=False, ncols=2)
    else:
        figure.text(0.5, 0.5, "Every true and predicted mask is empty.", ha="center")
    has_class_names = any(pairs.agreement.class_name for pairs in panels)
    return encode_svg(figure, transparent=False, has_user_text=has_class_names)
