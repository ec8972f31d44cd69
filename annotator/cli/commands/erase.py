"""The `erase` command."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from annotator.cli.common import HomeOption, JsonOption, ProjectOption, open_project, print_json
from annotator.utils.errors import InvalidValueError, UserError
from annotator.utils.formatting import format_count

if TYPE_CHECKING:
    from annotator.datasets.removal import ErasurePreview


def erase_patient(
    patient: Annotated[str | None, typer.Argument(help="The ID of the patient to erase.")] = None,
    photo: Annotated[str | None, typer.Option(help="Erase one photo, by its file name.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Skip the confirmation prompt.")] = False,
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Permanently delete all of a patient's data from the home."""
    from annotator.datasets import removal
    from annotator.projects.erasure_notices import describe_notices

    if bool(patient) == bool(photo):
        raise InvalidValueError("patient", "Name a patient, or one photo with --photo.")
    home, project = open_project(home_directory, project_name)
    try:
        image_id = removal.find_photo(home, project, photo).id if photo else None
    except UserError:
        removal.purge_deleted_data(home)  # an interrupted erasure may have deleted only rows
        raise
    fingerprint = None
    if not yes:
        preview = removal.preview_erasure(home, project, patient, image_id=image_id)
        fingerprint = preview.selection.fingerprint
        if preview.is_known and (question := _describe_preview(preview)):
            if not sys.stdin.isatty():
                raise InvalidValueError("yes", f"{question} Add --yes to confirm.")
            typer.confirm(f"{question} Continue?", abort=True, err=True)
    erasure = removal.erase_images(
        home, project, patient, image_id=image_id, fingerprint=fingerprint
    )
    erasure.notes.extend(describe_notices(home))
    if as_json:
        print_json(erasure)
    else:
        print(*erasure.format_summary(), sep="\n")


def _describe_preview(preview: ErasurePreview) -> str:
    selection = preview.selection
    sentences = []
    if selection.requested:
        names = [photo.name for photo in selection.requested] + [
            f"{photo.name} in the project {selection.projects[photo.project_id].name}"
            for photo in selection.identical
        ]
        labels = format_count(sum(bool(photo.label_id) for photo in selection.photos), "label")
        photos = format_count(len(names), "photo")
        sentences.append(f"This permanently erases {photos} and {labels}: {', '.join(names)}.")
    if names := [photo.name for photo in preview.mentions.assigned]:
        sentences.append(f"The id is removed from other patients' photos: {', '.join(names)}.")
    return " ".join(sentences)
