"""Format counts, lists and numbers for messages and templates."""

from collections.abc import Sequence

_MAX_LISTED_ITEMS = 8


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def format_list(items: Sequence[object]) -> str:
    omitted_count = len(items) - _MAX_LISTED_ITEMS
    text = ", ".join(map(str, items[:_MAX_LISTED_ITEMS]))
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def format_number(
    value: float | None,
    bounds: tuple[float, float] | None = None,
    format_spec: str = ".3f",
    reason: str | None = None,
) -> str:
    """Format `value` with its confidence interval `bounds`, or the `reason` that it has none."""
    if value is None:
        return "-"
    if bounds:
        return f"{value:{format_spec}} ({bounds[0]:{format_spec}} to {bounds[1]:{format_spec}})"
    return f"{value:{format_spec}} (no interval: {reason})" if reason else f"{value:{format_spec}}"


def format_percent(fraction: float | None) -> str:
    return format_number(fraction, format_spec=".0%")


def format_p_value(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


TEMPLATE_FILTERS = {
    "format_number": format_number,
    "format_percent": format_percent,
    "format_count": format_count,
}
