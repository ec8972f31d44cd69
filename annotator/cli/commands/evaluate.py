"""The `evaluate` command."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from annotator.cli.commands.import_ import MaskReadingOptions, PatientOptions
from annotator.cli.common import (
    HomeOption,
    JsonOption,
    ProjectOption,
    open_project,
    print_diagnostics,
    print_json,
    show_progress,
)
from annotator.cli.option_groups import expand_option_groups

if TYPE_CHECKING:
    from annotator.storage.home import Home
    from annotator.storage.models import Project


@dataclass(frozen=True)
class ModelOptions:
    round_number: Annotated[
        int | None, typer.Option("--round", help="Score this round's model, not the one in use.")
    ] = None
    model: Annotated[Path | None, typer.Option(help="Score this bundle.")] = None
    against: Annotated[
        str | None,
        typer.Option(metavar="ROUND|BUNDLE", help="Compare with this model, on the same photos."),
    ] = None

    def to_evaluate_fields(self) -> dict[str, Any]:
        is_round = self.against and self.against.isdecimal()
        against = int(self.against or "") if is_round else self.against
        return {"round": self.round_number, "model": self.model, "against": against}


@dataclass(frozen=True)
class DataOptions:
    cohort: Annotated[str | None, typer.Option(help="Score on this imported cohort.")] = None
    folds: Annotated[
        int | None, typer.Option(help="Cross-validate by patient, training this many models.")
    ] = None
    learner: Annotated[
        str | None, typer.Option(help="With --folds: the learner. Default: the round's.")
    ] = None
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="With --folds: change a setting."),
    ] = None
    seed: Annotated[
        int, typer.Option(min=0, max=2**32 - 1, help="With --folds: the random seed.")
    ] = 0

    def to_evaluate_fields(self) -> dict[str, Any]:
        from learner.core.settings import parse_changes

        fields = asdict(self)
        return {"settings": parse_changes(fields.pop("changes") or []), **fields}


@dataclass(frozen=True)
class OutputOptions:
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Add subgroups by this column of the patients table."),
    ] = None
    out: Annotated[
        Path | None, typer.Option(help="A directory for the tables, the plot and the pictures.")
    ] = None
    pictures: Annotated[
        int | None, typer.Option(help="With --out: write only this many of the worst photos.")
    ] = None


@expand_option_groups
def evaluate(
    path: Annotated[
        Path | None,
        typer.Argument(help="Photos with masks, which are not imported. Default: the test set."),
    ] = None,
    *,
    model_options: ModelOptions,
    data_options: DataOptions,
    output_options: OutputOptions,
    mask_options: MaskReadingOptions,
    patient_options: PatientOptions,
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a model on the test set, a cohort or a directory, or cross-validate.

    Exits with 1 if a file was refused.
    """
    from annotator.analysis.evaluation.options import EvaluateOptions
    from annotator.analysis.evaluation.pipeline import evaluate_model
    from annotator.cli.evaluation_summary import print_evaluation
    from annotator.datasets.importing import ImportOptions

    options = EvaluateOptions(
        path=path,
        import_options=ImportOptions(**mask_options.to_import_fields(), **asdict(patient_options)),
        **model_options.to_evaluate_fields(),
        **data_options.to_evaluate_fields(),
        by=output_options.by or (),
        out=output_options.out,
        pictures=output_options.pictures,
    )
    needs_project = not (path and options.model) or isinstance(options.against, int)
    home, project = (
        open_project(home_directory, project_name)
        if needs_project or project_name
        else _open_optional_project(home_directory)
    )
    with show_progress() as progress:
        evaluation = evaluate_model(home, project, options, progress)
    print_diagnostics("Note", evaluation.notes)
    print_diagnostics("Problem", evaluation.problems)
    if as_json:
        print_json(evaluation)
    else:
        print_evaluation(evaluation, output_options.out)
    raise typer.Exit(1 if evaluation.problems else 0)


def _open_optional_project(home_directory: Path | None) -> tuple[Home | None, Project | None]:
    """A bundle needs no home. One that exists adds its redactions, and its project's patients."""
    from annotator.projects.modality import Capability, get_modality
    from annotator.projects.repository import list_projects
    from annotator.storage.home import Home, is_home, locate_home

    if home_directory is None and not is_home(locate_home()):
        return None, None
    home = Home(home_directory)
    projects = [p for p in list_projects(home) if get_modality(p).supports(Capability.EVALUATION)]
    return home, projects[0] if len(projects) == 1 else None
