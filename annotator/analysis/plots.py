"""Render plots as SVG."""

import io
import threading
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date
from statistics import fmean
from typing import NamedTuple

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from annotator.imaging.masks import format_hex_colour, get_class_colour
from learner.metrics.results import Interval

_MARKERS = "os^Dv<>P"
_DARK_PAGE_TEXT_COLOUR = "#d6d9dd"
_MATPLOTLIB_LOCK = threading.Lock()  # Matplotlib's font cache is shared


def encode_svg(figure: Figure, *, transparent: bool, has_user_text: bool = False) -> bytes:
    """Encode `figure`.

    With `has_user_text`, text is not converted to paths, because the viewer has fonts for scripts
    that Matplotlib lacks.
    """
    buffer = io.BytesIO()
    font_type = "none" if has_user_text else "path"
    with _MATPLOTLIB_LOCK, rc_context({"svg.fonttype": font_type}), warnings.catch_warnings():
        if has_user_text:
            warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format="svg", transparent=transparent, metadata={"Date": None})
    return buffer.getvalue()


def _create_axes(size: tuple[float, float]) -> tuple[Figure, Axes]:
    figure = Figure(size, layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.2)
    return figure, axes


class Point(NamedTuple):
    x: int
    y: float
    set_label: str = (
        ""  # names the photos that `y` is measured on; see `RoundSummary.get_set_label`
    )
    interval: Interval | None = None


def _draw_series(
    axes: Axes, series_index: int, name: str, points: Sequence[Point], colour: str
) -> None:
    """Connect only points with the same `set_label`, and annotate each labelled set."""
    for set_index, set_label in enumerate(dict.fromkeys(point.set_label for point in points)):
        xs, ys = zip(*(point[:2] for point in points if point.set_label == set_label), strict=True)
        marker = _MARKERS[series_index % len(_MARKERS)]
        label = name if set_index == 0 else None
        axes.plot(xs, ys, marker=marker, color=colour, label=label, clip_on=False)
        if set_label:
            axes.annotate(
                set_label,
                (xs[0], ys[0]),
                (-3 + 9 * series_index, -7),
                textcoords="offset points",
                color=colour,
                fontsize=8,
                rotation=90,
                ha="right" if not series_index else "left",
                va="top",
            )
    for point in points:
        if point.interval:
            axes.vlines(point.x, *point.interval, color=colour, alpha=0.5)


def plot_rounds(series: Mapping[str, Sequence[Point]], round_count: int, y_label: str) -> bytes:
    """Plot fractions (0 to 1) by round number, with a colour per series, for a dark page."""
    figure, axes = _create_axes((5.2, 2.6))
    for index, (name, points) in enumerate(series.items()):
        _draw_series(axes, index, name, points, format_hex_colour(get_class_colour(index + 1)))
    axes.set(xlim=(0.5, round_count + 0.5), ylim=(0, 1))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlabel("Round", color=_DARK_PAGE_TEXT_COLOUR)
    axes.set_ylabel(y_label, color=_DARK_PAGE_TEXT_COLOUR)
    axes.tick_params(colors=_DARK_PAGE_TEXT_COLOUR)
    axes.spines[:].set_color(_DARK_PAGE_TEXT_COLOUR)
    if series:
        legend = axes.legend(frameon=False, labelcolor=_DARK_PAGE_TEXT_COLOUR, loc="lower right")
        for text in legend.get_texts():
            text.set_parse_math(False)  # a class's name may contain a $
    return encode_svg(figure, transparent=True)


def plot_label_counts(
    label_counts: Sequence[int], photo_count: int, round_starts: Mapping[int, int]
) -> bytes:
    """Plot the number of labelled photos after each action of a simulation.

    `round_starts` maps each round's number to the index of the action at which it began.
    """
    figure, axes = _create_axes((7, 4.5))
    axes.plot(label_counts, label="simulated reviewer")
    ideal_counts = [label_counts[0], photo_count]
    axes.plot(
        [0, photo_count - label_counts[0]],
        ideal_counts,
        ":",
        color="grey",
        label="one action a label",
    )
    for round_number, start in round_starts.items():
        axes.plot(start, label_counts[start], "ko", markersize=4, clip_on=False)
        axes.annotate(
            f"round {round_number}",
            (start, label_counts[start]),
            (6, -10),
            textcoords="offset points",
        )
    axes.set(xlabel="Actions", ylabel=f"Photos labelled, of {photo_count}", ylim=(0, photo_count))
    axes.set_xlim(left=0)
    axes.legend(frameon=False, loc="lower right")
    return encode_svg(figure, transparent=False)


def plot_learning_curve(
    dice: Mapping[str, Sequence[Point]], losses: Mapping[int, Sequence[float]]
) -> bytes:
    """Plot Dice against the number of training labels, and each round's training loss."""
    figure = Figure((9, 3.4), layout="constrained")
    has_scores = any(dice.values())
    dice_axes, loss_axes = figure.subplots(1, 2, width_ratios=[has_scores or 1e-3, 1])
    dice_axes.set_visible(has_scores)
    for index, (name, points) in enumerate(dice.items()):
        _draw_series(dice_axes, index, name, points, f"C{index}")
    for round_number, curve in losses.items():
        percentages = [100 * (step + 0.5) / len(curve) for step in range(len(curve))]
        loss_axes.plot(
            percentages,
            curve,
            label=f"round {round_number}",
            dashes=(2 + 3 * round_number, round_number - 1 and 2),
        )
    dice_axes.set(xlabel="Labels trained on", ylabel="Dice, with 95% interval", ylim=(0, 1))
    dice_axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    loss_axes.set(xlabel="Training done (%)", ylabel="Training loss")
    for axes in (dice_axes, loss_axes):
        axes.spines[["top", "right"]].set_visible(False)
        if axes.lines:
            axes.legend(frameon=False)
    return encode_svg(figure, transparent=False)


def plot_area_series(series_by_wound: Mapping[str, Mapping[date, Sequence[float]]]) -> bytes:
    """Plot each wound's areas in cm² by date, with a line through the daily means."""
    figure, axes = _create_axes((7, 3.4))
    lines = []
    for index, areas_by_date in enumerate(series_by_wound.values()):
        days = [day for day, areas in areas_by_date.items() for _ in areas]
        lines += axes.plot(
            date2num(list(areas_by_date)),
            [fmean(areas) for areas in areas_by_date.values()],
            marker=_MARKERS[index % len(_MARKERS)],
        )
        axes.plot(
            date2num(days),
            [area for areas in areas_by_date.values() for area in areas],
            ".",
            color=lines[-1].get_color(),
        )
    axes.xaxis_date()
    axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    axes.set(ylabel="Area (cm²)", ylim=(0, None))
    for text in axes.legend(
        lines, [f" {name}" for name in series_by_wound], frameon=False
    ).get_texts():
        text.set_parse_math(False)  # a name may contain a $
    return encode_svg(figure, transparent=False, has_user_text=True)


def _draw_shares(axes: Axes, name: str, shares_by_date: Mapping[date, Mapping[str, float]]) -> None:
    class_names = list(next(iter(shares_by_date.values())))
    lines = []
    for index, class_name in enumerate(class_names):
        lines += axes.plot(
            date2num(list(shares_by_date)),
            [100 * shares[class_name] for shares in shares_by_date.values()],
            marker=_MARKERS[index % len(_MARKERS)],
            markeredgecolor="#333333",
            color=format_hex_colour(get_class_colour(index + 1)),
            clip_on=False,
        )
    axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis_date()
    axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    axes.set(ylabel="Share of the wound (%)", ylim=(0, 100))
    labels = [f" {class_name}" for class_name in class_names]  # a leading _ would hide one
    legend = axes.legend(lines, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    for text in (axes.set_title(name), *legend.get_texts()):
        text.set_parse_math(False)


def plot_share_series(series_by_wound: Mapping[str, Mapping[date, Mapping[str, float]]]) -> bytes:
    """Plot each class's share by date, in one panel for each wound."""
    figure = Figure((7, 3.4 * max(len(series_by_wound), 1)), layout="constrained")
    for row, (name, series) in enumerate(series_by_wound.items(), 1):
        _draw_shares(figure.add_subplot(len(series_by_wound), 1, row), name, series)
    return encode_svg(figure, transparent=False, has_user_text=True)


def plot_burn_depths(points: Sequence[tuple[float, float]]) -> bytes:
    """Plot (temperature in °C, depth in µm) pairs, with a line through the mean depths."""
    figure, axes = _create_axes((6, 3.4))
    depths_by_temperature = defaultdict(list)
    for temperature, depth in sorted(points):
        depths_by_temperature[temperature].append(depth)
    mean_depths = [fmean(depths) for depths in depths_by_temperature.values()]
    axes.plot(list(depths_by_temperature), mean_depths, color="0.6", label="mean")
    axes.plot(
        [temperature for temperature, _ in points],
        [depth for _, depth in points],
        "o",
        label="a piece",
    )
    axes.set(xlabel="Temperature (°C)", ylabel="Measured depth (µm)", ylim=(0, None))
    axes.legend(frameon=False)
    return encode_svg(figure, transparent=False)


class ComparisonPoint(NamedTuple):
    name: str
    seconds: float
    score: float
    std: float | None  # over the seeds; None for one seed


def plot_comparison(points: Sequence[ComparisonPoint], score_name: str) -> bytes:
    """Plot each learner's score against its training time."""
    figure, axes = _create_axes((7, 4.5))
    for index, point in enumerate(points):
        marker = _MARKERS[index % len(_MARKERS)]
        axes.errorbar(
            point.seconds, point.score, point.std or 0, fmt=marker, capsize=3, label=point.name
        )
    axes.set_xlim(left=0)
    axes.set(xlabel="Training time (s)", ylabel=f"{score_name} (mean ± SD over seeds)")
    figure.legend(loc="outside lower center", frameon=False, ncols=1 + len(points) // 4)
    return encode_svg(figure, transparent=False)
