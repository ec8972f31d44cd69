"""`simulate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from annotator.cli.common import JsonOption, print_json, print_table, show_progress
from annotator.utils.errors import InvalidValueError
from annotator.utils.formatting import format_number
from annotator.utils.progress import format_duration


def simulate(
    images: Annotated[Path, typer.Argument(help="A directory of photos.")],
    masks: Annotated[Path, typer.Option(help="Their true masks, which only the reviewer sees.")],
    seed_masks: Annotated[int, typer.Option(min=0, help="True masks to start from.")] = 0,
    until: Annotated[str, typer.Option(metavar="SHARE", help="Stop at this share.")] = "0.95",
    policy: Annotated[
        Literal["annotator", "deepskin"],
        typer.Option(case_sensitive=False, help="deepskin: accept or reject, every photo a round."),
    ] = "annotator",
    tool: Annotated[
        Literal["strokes", "box"],
        typer.Option(case_sensitive=False, help="What the reviewer repairs masks with."),
    ] = "strokes",
    accept_at: Annotated[
        str, typer.Option(metavar="DICE", help="The least Dice that the reviewer accepts.")
    ] = "0.80",
    error_rate: Annotated[
        str, typer.Option(metavar="SHARE", help="How often it misjudges a mask.")
    ] = "0",
    rounds: Annotated[int, typer.Option(min=1, max=1000, help="Stop after this many.")] = 12,
    verdict_seconds: Annotated[
        float, typer.Option(min=0.1, max=3600, help="The simulated time that a verdict takes.")
    ] = 3,
    gesture_seconds: Annotated[
        float, typer.Option(min=0.1, max=3600, help="The same for a stroke, box or other gesture.")
    ] = 6,
    concurrent: Annotated[
        bool, typer.Option(help="Review while rounds run. Without it, results are repeatable.")
    ] = True,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1)] = 0,
    preset: Annotated[str, typer.Option(help="wound, lesion or burn-depth.")] = "wound",
    classes: Annotated[str | None, typer.Option(help="In place of the preset's: a,b,c.")] = None,
    class_map: Annotated[str | None, typer.Option(help="As for import.")] = None,
    invert: Annotated[bool | None, typer.Option(help="As for import.")] = None,
    learner: Annotated[str, typer.Option(help="As for round next.")] = "quick",
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="As for round next.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="A directory for the actions, the labels and the plot.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(help="An SVG file. Without --out: simulation.svg.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Run the whole loop with a simulated reviewer, in a scratch home, and count its actions."""
    from annotator.analysis.simulation import runner
    from annotator.analysis.simulation.config import SimulationConfig
    from annotator.datasets.importing import ImportOptions
    from learner.core.settings import parse_changes

    config = SimulationConfig(
        seed_masks=seed_masks,
        until=_parse_fraction(until, "--until"),
        policy=policy,
        tool=tool,
        accept_at=_parse_fraction(accept_at, "--accept-at"),
        error_rate=_parse_fraction(error_rate, "--error-rate"),
        rounds=rounds,
        seed=seed,
        preset=preset,
        classes=None if classes is None else classes.split(","),
        learner=learner.lower(),
        settings=parse_changes(changes or []),
        verdict_seconds=verdict_seconds,
        gesture_seconds=gesture_seconds,
        concurrent=concurrent,
        import_options=ImportOptions(masks=masks, class_map=class_map, invert=invert),
    )
    plot = plot or (None if out else Path("simulation.svg"))
    if plot and plot.suffix.lower() != ".svg":
        raise InvalidValueError("--plot", "The plot is an SVG file: end its name with .svg.")
    with show_progress() as progress:
        result = runner.simulate(images, config, out, plot, progress)
    if as_json:
        return print_json(result)
    print_table(
        ["round", "labels", "proposed", "good enough", "AUC of the estimate"],
        ([r.number, r.labels, r.proposed, r.good, format_number(r.auc)] for r in result.rounds),
    )
    print(
        f"With a simulated reviewer, {result.labelled_share:.1%} of {result.photos} photos are "
        f"labelled, {result.seed_masks} of them seed masks. It ended as {result.ended}."
    )
    if result.labels_gained:
        kinds = ", ".join(f"{number} {kind}" for kind, number in result.actions_by_kind.items())
        print(f"{result.actions} actions ({kinds}) gained {result.labels_gained} labels.")
        print(f"{result.actions_per_label:.2f} actions a label; true Dice {result.label_dice:.3f}.")
    for milestone in result.milestones:
        print(f"  to {milestone.share:.0%}: {milestone.actions_per_label:.2f} actions a label")
    print(
        f"The reviewer waited {format_duration(result.waiting_seconds)} of "
        f"{format_duration(result.reviewer_seconds)} ({result.waiting_share:.1%})."
    )
    print(f"The plot is in {plot or out}.")


def _parse_fraction(text: str, option: str) -> float:
    try:
        fraction = float(text.removesuffix("%").replace(",", ".")) / (100 if "%" in text else 1)
    except ValueError:
        fraction = -1
    if not 0 <= fraction <= 1:
        raise InvalidValueError(option, f"{option} takes a share from 0 to 1, such as 0.95 or 95%.")
    return fraction
