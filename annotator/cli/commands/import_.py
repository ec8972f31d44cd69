"""The `import` command."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from annotator.cli.common import (
    HomeOption,
    ImagePathArgument,
    JsonOption,
    ProjectOption,
    open_project,
    print_diagnostics,
    print_json,
    show_job_progress,
)
from annotator.cli.cube_options import CubeOptions
from annotator.cli.option_groups import expand_option_groups


@dataclass(frozen=True)
class PatientOptions:
    patients: Annotated[
        Path | None, typer.Option(help="A CSV or Excel table with the columns file and patient.")
    ] = None
    patient_folders: Annotated[
        bool, typer.Option("--patient-folders", help="Each directory in PATH is one patient.")
    ] = False
    patient_pattern: Annotated[
        str | None, typer.Option(help="The patient ID's position in file names: '{patient}_*'.")
    ] = None
    patient_level: Annotated[
        int | None,
        typer.Option(min=1, help="The depth of the patient's directory: 2 for week1/P001/x.jpg."),
    ] = None
    patient: Annotated[str | None, typer.Option(help="The patient of every photo.")] = None
    accept_patients: Annotated[
        bool, typer.Option("--accept-patients", help="Accept a doubtful grouping of patients.")
    ] = False


@dataclass(frozen=True)
class MaskReadingOptions:
    masks: Annotated[
        Path | None, typer.Option(help="The masks' directory or annotation file, if not in PATH.")
    ] = None
    invert: Annotated[bool | None, typer.Option(help="Whether the masks are black on white.")] = (
        None
    )
    class_map: Annotated[
        str | None,
        typer.Option(help="Map colours or labels to classes: '#ff0000=fibrin,ruler=background'."),
    ] = None
    mask_orientation: Annotated[
        Literal["upright", "stored"] | None,
        typer.Option(help="Whether masks were drawn after or before the photos' EXIF rotation."),
    ] = None
    keep_empty: Annotated[
        bool,
        typer.Option("--keep-empty", help="Give an empty label to a listed photo without shapes."),
    ] = False

    def to_import_fields(self) -> dict[str, Any]:
        """Return keyword arguments for `ImportOptions`."""
        from annotator.datasets.importing.options import MaskOrientation

        orientation = MaskOrientation(self.mask_orientation) if self.mask_orientation else None
        return asdict(self) | {"mask_orientation": orientation}


@dataclass(frozen=True)
class MaskOptions(MaskReadingOptions):
    origin: Annotated[
        Literal["imported", "model"],
        typer.Option(help="'model': the masks are predictions, and become proposals to review."),
    ] = "imported"
    reader: Annotated[
        str | None, typer.Option(help="Store the masks as this reader's, beside other readers'.")
    ] = None
    review: Annotated[
        bool, typer.Option("--review", help="Queue the masks for review before they are labels.")
    ] = False

    def to_import_fields(self) -> dict[str, Any]:
        from annotator.storage.models import Origin

        return super().to_import_fields() | {"origin": Origin(self.origin)}


@expand_option_groups
def import_images(
    path: ImagePathArgument,
    *,
    test: Annotated[
        bool | None,
        typer.Option(
            help="Add to the frozen test set. Default: photos in a directory like 'test'."
        ),
    ] = None,
    cohort: Annotated[
        str | None,
        typer.Option(help="Hold the photos for external validation, as the cohort of this name."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the plan for every file, and store nothing.")
    ] = False,
    mask_options: MaskOptions,
    patient_options: PatientOptions,
    cube_options: CubeOptions,
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add photos or cubes, with masks or annotation files. Exits with 1 if a file was refused."""
    from annotator.cli.import_plan import print_full_plan, print_short_plan
    from annotator.datasets.importing import ImportOptions, ImportPlan
    from annotator.projects.modality import get_modality
    from annotator.review.project_status import project_status

    options = ImportOptions(
        test=test,
        cohort=cohort,
        dry_run=dry_run,
        contact_sheet=True,
        **mask_options.to_import_fields(),
        **asdict(patient_options),
        **cube_options.to_import_fields(),
    )
    home, project = open_project(home_directory, project_name)
    modality = get_modality(project)

    def show_plan(plan: ImportPlan) -> None:
        if not (as_json or dry_run):
            print_short_plan(plan)

    with show_job_progress(home, project, "import") as progress:
        report = modality.import_directory(home, project, path, options, progress, show_plan)
    if dry_run and not as_json:
        print_full_plan(report.plan)
    print_diagnostics("Note", report.notes)
    print_diagnostics("Problem", report.problems)
    if as_json:
        print_json(report)
    else:
        print(report.summary())
        if report.contact_sheet:
            print(f"Check that the masks were read as you meant: {report.contact_sheet}")
        if report.photos and not report.patients and modality.no_patients_message:
            print(modality.no_patients_message)
        print("Nothing was stored." if dry_run else project_status(home, project).advice)
    raise typer.Exit(1 if report.problems else 0)
