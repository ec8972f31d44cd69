"""The `round` commands, and `propose`."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from annotator.cli.common import (
    HomeOption,
    JsonOption,
    ProjectOption,
    open_project,
    print_fold_scores,
    print_json,
    print_table,
    show_progress,
)
from annotator.utils.formatting import format_count, format_number
from annotator.utils.progress import format_duration
from learner.core.registry import CUBE_LEARNERS, DEFAULT_LEARNER, PHOTO_LEARNERS

if TYPE_CHECKING:
    from annotator.rounds.records import RoundSummary, Scored, ScoreKind
    from annotator.storage.home import Home
    from annotator.storage.models import Project

app = typer.Typer(help="Train models and look at earlier rounds.", no_args_is_help=True)

Number = Annotated[int, typer.Argument(help="The round's number.")]


@app.command("next")
def next_(
    learner: Annotated[
        str,
        typer.Option(
            help=f"{', '.join(PHOTO_LEARNERS)}; cubes: "
            f"{', '.join(spec.name for spec in CUBE_LEARNERS.list_round_learners())}."
        ),
    ] = DEFAULT_LEARNER,
    soft_labels: Annotated[
        bool, typer.Option("--soft-labels", help="Also learn from superpixel soft labels.")
    ] = False,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1)] = 0,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Change a setting, such as epochs=20."),
    ] = None,
    home: HomeOption = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train on the labels, score and gate the model, and propose a mask for each other photo.

    In a project without masks, choose a few photos to box first.
    """
    from annotator.projects.presets import resolve_settings
    from annotator.review.project_status import project_status
    from annotator.rounds.distributed import distributed_context
    from annotator.rounds.pipeline import run_foreground_round
    from annotator.rounds.round_plan import RoundPlan
    from learner.core.settings import parse_changes

    settings = parse_changes(changes or []) | ({"soft_labels": True} if soft_labels else {})
    opened_home, opened_project = open_project(home, project)
    learner = learner.lower()
    resolved_settings = resolve_settings(opened_project, learner, settings)
    with distributed_context(opened_home, opened_project) as process_group:
        if process_group is None:
            return
        if not project_status(opened_home, opened_project).labelled:
            return _enqueue_seed_images(opened_home, opened_project, seed, as_json)
        plan = RoundPlan(learner, resolved_settings, seed, process_group)
        with show_progress() as progress:
            summary = run_foreground_round(opened_home, opened_project, plan, progress)
    advice = project_status(opened_home, opened_project).advice
    if as_json:
        return print_json({**dict(summary), "advice": advice})
    _print_round(summary, opened_project)
    print(advice)


def propose(
    round_number: Annotated[
        int | None, typer.Option("--round", help="Use this round's model, not the one in use.")
    ] = None,
    home: HomeOption = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Propose masks with a stored model, for the photos that it has not seen. Nothing trains."""
    from annotator.projects.modality import get_modality
    from annotator.rounds.pipeline import propose_masks

    opened_home, opened_project = open_project(home, project)
    with show_progress() as progress:
        report = propose_masks(opened_home, opened_project, round_number, progress)
    if as_json:
        return print_json(report)
    model = f"The model of round {report.round}" if report.round else "The draft model"
    noun = get_modality(opened_project).proposal_noun
    print(f"{model} proposed {format_count(report.proposed, noun)}.")


@app.command()
def cancel(home: HomeOption = None, project: ProjectOption = None) -> None:
    """Stop the round or `propose` that is running, wherever it was started."""
    from annotator.jobs.queue import cancel_model_jobs

    if cancel_model_jobs(*open_project(home, project)):
        print("The round is stopping. Its proposals so far stay in the queue.")
    else:
        print("No round is running.")


@app.command()
def auto(
    state: Annotated[Literal["on", "off"], typer.Argument(case_sensitive=False)],
    home: HomeOption = None,
    project: ProjectOption = None,
) -> None:
    """Choose whether a running server starts a round whenever one is due."""
    from annotator.rounds.scheduler import set_automatic_rounds

    set_automatic_rounds(*open_project(home, project), enabled=state == "on")
    print(f"Automatic rounds are {state}.")


def _enqueue_seed_images(home: Home, project: Project, seed: int, as_json: bool) -> None:
    from annotator.review.manual_annotation import enqueue_seed_images

    waiting = enqueue_seed_images(home, project, seed)
    advice = (
        "There are no labels yet, so no model was trained. Box "
        f"{format_count(waiting, 'photo')} on the "
        "review page (`annotator serve`), then run `annotator round next` again."
    )
    print_json({"to_box": waiting, "advice": advice}) if as_json else print(advice)


@app.command("list")
def list_(
    home: HomeOption = None, project: ProjectOption = None, as_json: JsonOption = False
) -> None:
    """List the rounds."""
    from annotator.rounds.records import describe_mixed_sets, list_rounds

    rounds = list_rounds(*open_project(home, project))
    if as_json:
        return print_json(rounds)
    if not rounds:
        return print("No round has run yet. Start one with `annotator round next`.")
    rows = [
        {
            "round": f"{r.number} (in use)" if r.in_use else r.number,
            "learner": f"{r.learner} (imported)" if r.imported else r.learner,
            "labels": r.labels,
            "score": r.folds and _format_score(r, "folds"),
            "test Dice": r.test and _format_score(r, "test"),
            "common Dice": r.common_test and format_number(r.common_test.dice),
            "validation Dice": r.validation and _format_score(r, "validation"),
            "proposed": r.proposed,
            "accepted": format_number(r.acceptance_rate, format_spec=".0%"),
            "gate": f"{r.gate.outcome}; learned from erased photos"
            if r.learned_from_erased
            else r.gate.outcome,
        }
        for r in rounds
    ]
    hidden = {"test Dice" if any(r.folds for r in rounds) else "score"}
    if not any(r.common_test for r in rounds):
        hidden.add("common Dice")
    header = [name for name in rows[0] if name not in hidden]
    print_table(header, ([row[name] for name in header] for row in rows))
    for line in describe_mixed_sets(rounds):
        print(line)


def _format_score(r: RoundSummary, kind: ScoreKind) -> str:
    scores = getattr(r, kind)
    if kind == "folds":
        value, qualifiers = f"OA {scores.oa:.3f}", [f"{scores.unit}s held out"]
    else:
        value = format_number(scores.dice)
        qualifiers = [scores.split]
        if r.test_leak if kind == "test" else r.validation_leak:
            qualifiers.append("leaked")
    return f"{value} ({'; '.join(filter(None, [r.get_set_label(kind), *qualifiers]))})"


@app.command()
def show(
    number: Number,
    home: HomeOption = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a round's scores, settings and versions."""
    from annotator.rounds.records import show_round

    opened_home, opened_project = open_project(home, project)
    summary = show_round(opened_home, opened_project, number)
    if as_json:
        return print_json(summary)
    _print_round(summary, opened_project, every_metric=True)
    outcomes = [f"{summary.accepted} accepted", f"{summary.corrected} repaired"]
    if summary.no_wound:
        outcomes.append(f"{summary.no_wound} no wound")
    print(*outcomes, f"{summary.rejected} rejected.", sep=", ")
    print("Settings:", ", ".join(f"{name}={value}" for name, value in summary.settings.items()))
    print("Versions:", ", ".join(f"{name} {value}" for name, value in summary.versions.items()))


@app.command()
def use(number: Number, home: HomeOption = None, project: ProjectOption = None) -> None:
    """Make an earlier round's model the one in use."""
    from annotator.rounds.records import use_round

    use_round(*open_project(home, project), number)
    print(f"The model of round {number} is in use.")


def _print_round(r: RoundSummary, project: Project, every_metric: bool = False) -> None:
    from annotator.projects.modality import get_modality

    modality = get_modality(project)
    source = "imported" if r.imported else f"in {format_duration(r.seconds)} ({r.device})"
    print(
        f"Round {r.number}: {r.learner} on {format_count(r.labels, modality.label_noun)}, "
        f"seed {r.seed}, {source}. It proposed "
        f"{format_count(r.proposed, modality.proposal_noun)}."
    )
    for name, scores, leak in [
        (r.get_set_label("validation") or "validation", r.validation, r.validation_leak),
        (r.get_set_label("test") or "test", r.test, r.test_leak),
    ]:
        if scores:
            dice = _format_dice(scores.dice, scores.dice_interval, scores.no_interval)
            print(
                f"{name.capitalize()}, {format_count(scores.photos, 'photo')}, {scores.split}: "
                f"Dice {dice}, mean Dice {scores.mean_dice:.3f}, "
                f"pixel accuracy {scores.pixel_accuracy:.3f}."
            )
            print(f"  Its masks: {scores.how_made}.")
            if leak:
                print("  Leak: some of these photos are related to photos that it trained on.")
            if every_metric or len(r.classes) > 1:
                _print_class_scores(r.get_class_names(scores), scores)
    if r.folds:
        print_fold_scores(r.folds, r.classes, every_metric)
    if not r.complete:
        print("It has not proposed for every photo. `annotator propose` continues it.")
    if r.learned_from_erased:
        print("Its model learned from photos that have since been erased.")
    print(f"Gate: {r.gate.outcome}: {r.gate.reason}.", *r.notes, sep="\n")


def _format_dice(dice: float, interval: tuple[float, float] | None, reason: str | None) -> str:
    if interval is None:
        return format_number(dice, reason=reason)
    return f"{dice:.3f} (95% interval {interval[0]:.3f} to {interval[1]:.3f})"


def _print_class_scores(names: list[str], scores: Scored) -> None:
    print_table(
        ["  class", "photos", "Dice", "IoU", "precision", "sensitivity", "ASD (px)", "HD95 (px)"],
        (
            [
                f"  {name}",
                c.photos,
                *map(format_number, (c.dice, c.iou, c.precision, c.sensitivity)),
                format_number(c.asd, format_spec=".1f"),
                format_number(c.hd95, format_spec=".1f"),
            ]
            for name, c in zip(names, scores.classes, strict=True)
        ),
    )
