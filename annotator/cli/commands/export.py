"""The `export` command."""

import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from annotator.cli.common import (
    HomeOption,
    JsonOption,
    ProjectOption,
    open_project,
    print_json,
    show_job_progress,
)
from annotator.cli.option_groups import expand_option_groups
from annotator.formats.registry import DEFAULT_FORMAT, get_writers
from annotator.utils.formatting import format_count

if TYPE_CHECKING:
    FormatName = str
else:
    FormatName = Literal[*get_writers()]

_PUBLISH_NOTICE = (
    "Before you share it, look through every photo for faces, tattoos, wristbands and writing. "
    "Black one out with `annotator redact add PSEUDONYM --box ...`, or take the photo out with "
    "`annotator review set-aside PSEUDONYM --reason ...`, and export again."
)
_REAL_NAMES_NOTICE = (
    "Files and patients have the names that you gave them. To share it, add --publish."
)


@dataclass(frozen=True)
class ReleaseOptions:
    version: Annotated[
        str | None, typer.Option(help="With --publish: a number, whose content can never change.")
    ] = None
    licence: Annotated[
        str | None,
        typer.Option("--licence", "--license", help="An SPDX identifier like CC-BY-4.0, or a URL."),
    ] = None
    authors: Annotated[
        list[str] | None,
        typer.Option(
            "--author",
            "--authors",
            help="'Family, Given (affiliation) ORCID', or '{Organization}'. Repeat it for each.",
        ),
    ] = None
    ethics: Annotated[
        str | None, typer.Option(help="The statement of ethical approval and consent.")
    ] = None
    title: Annotated[
        str | None, typer.Option(help="The data set's title. Default: the project's name.")
    ] = None
    doi: Annotated[str | None, typer.Option(help="A DOI that is reserved for it.")] = None


@expand_option_groups
def export_dataset(
    out: Annotated[Path, typer.Argument(help="A new directory, or an earlier export to replace.")],
    *,
    format_name: Annotated[
        FormatName, typer.Option("--format", case_sensitive=False, help="The data set format.")
    ] = DEFAULT_FORMAT,
    publish: Annotated[
        bool, typer.Option("--publish", help="Use pseudonyms; add a data card and a citation.")
    ] = False,
    details: Annotated[
        bool, typer.Option("--details", help="Include the patients table's other columns.")
    ] = False,
    release_options: ReleaseOptions,
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Export photos, labels and a manifest; for cubes, labelled spectra and maps."""
    from annotator.datasets.exporting import ExportOptions, export_folder
    from annotator.projects.modality import Capability, get_modality

    release_fields = {
        name: value for name, value in asdict(release_options).items() if value is not None
    }
    options = ExportOptions(format_name, publish, details, **release_fields)
    home, project = open_project(home_directory, project_name)
    with show_job_progress(home, project, "export") as progress:
        report = export_folder(home, project, out, options, progress)
    modality = get_modality(project)
    if modality.supports(Capability.EXPORT_OPTIONS):  # both notices are about --publish
        print(_PUBLISH_NOTICE if publish else _REAL_NAMES_NOTICE, file=sys.stderr)
    if as_json:
        return print_json(report)
    images = format_count(report.photos, modality.item_noun)
    masks = format_count(report.masks, "mask")
    print(modality.export_summary.format(images=images, masks=masks, out=out))
    if report.version:
        print(f"It is version {report.version}, which can no longer change.")
    if report.changes:
        print(report.changes.format_summary())
    if report.held_out:
        counts = (
            f"{format_count(photo_count, 'photo')} in {directory_name}/"
            for directory_name, photo_count in report.held_out.items()
        )
        print(
            f"Test and withheld photos are outside the training directories: {', '.join(counts)}."
        )
    for note in report.notes:
        print(note)
    if report.partial:
        print(
            f"In partial_labels/, and not among the masks: {format_count(report.partial, 'label')} "
            "from before a class was added or split."
        )
    if report.unreviewed:
        print(
            f"Marked as unreviewed: {format_count(report.unreviewed, 'mask')} that a model "
            "made and nobody has accepted."
        )
