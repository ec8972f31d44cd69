"""What a change of classes touches."""

from collections.abc import Iterator, Sequence

from pydantic import BaseModel
from sqlalchemy import exists, select

from annotator.classes.change import ClassChange, find_class_ids
from annotator.classes.listing import load_label_classes
from annotator.projects.class_mapping import get_class_mapping, is_model_retired
from annotator.projects.repository import get_round_in_use, list_images
from annotator.storage.home import Home
from annotator.storage.models import (
    ACTIVE_SPLITS,
    Image,
    LabelStudioLink,
    Project,
    Proposal,
    ProposalState,
    Split,
)
from annotator.utils.formatting import format_count
from learner.core.types import Progress

_EXAMPLE_COUNT = 6


class ClassChangeReport(BaseModel):
    """What a change of classes did or, with `dry_run`, would do.

    Attributes:
        classes: The names of class numbers 1, 2, … after the change.
        merged_labels: Labels that have one of the merged classes.
        partial_labels: Complete labels that become partial.
        queued_photos: Those of `partial_labels` that return to the review queue.
        partial_test_masks: Those of `partial_labels` that are test masks.
        converted_proposals: Open proposals, each replaced by a copy in the new classes.
        reopened_proposals: Those of `converted_proposals` whose readers must judge them again.
        retired_round: The round whose model can no longer be used.
        mapped_round: The round whose model stays in use, with its outputs merged.
        is_synced: A Label Studio project follows at the next sync.
        example_ids: The ids of a few photos whose labels are affected.
    """

    change: ClassChange
    dry_run: bool
    classes: list[str]
    merged_labels: int = 0
    partial_labels: int = 0
    queued_photos: int = 0
    partial_test_masks: int = 0
    converted_proposals: int = 0
    reopened_proposals: int = 0
    retired_round: int | None = None
    mapped_round: int | None = None
    is_synced: bool = False
    example_ids: list[int] = []

    @property
    def title(self) -> str:
        names, new_names = (", ".join(n) for n in (self.change.names, self.change.new_names))
        return {
            "add": f"Add {new_names}",
            "rename": f"Rename {names} to {new_names}",
            "merge": f"Merge {names} into {new_names}",
            "split": f"Split {names} into {new_names}",
        }[self.change.action]

    def describe_effects(self) -> Iterator[str]:
        """Yield one sentence for each effect. They name no command, since a page shows them."""
        if self.merged_labels:
            labels = format_count(self.merged_labels, "label")
            yield f"Converted to the merged class: {labels}. The originals stay in the history."
        if self.partial_labels:
            meaning = "The outline stays and is trained on, but is not yet divided"
            if self.change.action == "add":
                meaning = "What they mark is still trained on, but a new class may be anywhere else"
            yield f"Now partial: {format_count(self.partial_labels, 'label')}. {meaning}."
        if self.queued_photos:
            photos = format_count(self.queued_photos, "photo")
            yield f"Back in the review queue, to be completed: {photos}."
        if self.partial_test_masks:
            masks = format_count(self.partial_test_masks, "test mask")
            yield f"Scoring only the classes that were drawn: {masks}."
        if self.converted_proposals:
            proposals = format_count(self.converted_proposals, "waiting proposal")
            yield f"Carried over, with any unfinished repairs: {proposals}."
        if self.reopened_proposals:
            proposals = format_count(self.reopened_proposals, "partly read proposal")
            yield f"To be judged again by every reader: {proposals}."
        if self.retired_round:
            yield f"The model of round {self.retired_round} is retired. The next round replaces it."
        if self.mapped_round:
            yield f"The model of round {self.mapped_round} stays in use, with the classes merged."
        if self.is_synced:
            yield "Label Studio follows at the next sync."


def _find_affected_images(
    home: Home, images: Sequence[Image], class_ids: Sequence[int], progress: Progress
) -> list[Image]:
    """Return the `images` whose label has one of `class_ids` or, if there are none, all."""
    if not class_ids:
        return list(images)
    label_classes = load_label_classes(home, images, progress)
    return [i for i, ids in zip(images, label_classes, strict=True) if ids.intersection(class_ids)]


def preview_change(
    home: Home, project: Project, changed: Project, change: ClassChange, progress: Progress
) -> ClassChangeReport:
    """Count what differs between `project` and `changed`. Nothing is written."""
    report = ClassChangeReport(change=change, dry_run=True, classes=changed.classes)
    is_linked = exists().where(LabelStudioLink.project_id == project.id, ~LabelStudioLink.adopted)
    has_verdicts = select(Proposal.remaining_verdicts < Proposal.required_verdicts).where(
        Proposal.project_id == project.id, Proposal.state == ProposalState.OPEN
    )
    with home.read() as session:
        report.is_synced = bool(session.scalar(select(is_linked)))
        if changed.class_version == project.class_version:
            return report
        images = [image for image in list_images(session, project) if image.label]
        verdict_flags = session.scalars(has_verdicts).all()
        in_use = get_round_in_use(session, project)
    report.converted_proposals, report.reopened_proposals = len(verdict_flags), sum(verdict_flags)
    affected = _find_affected_images(home, images, find_class_ids(project, change.names), progress)
    report.example_ids = [i.id for i in affected if i.split in ACTIVE_SPLITS][:_EXAMPLE_COUNT]
    if get_class_mapping(changed, project.class_version).is_exact:
        report.merged_labels = len(affected)
    else:
        report.partial_labels = len(affected)
        report.queued_photos = sum(image.split in ACTIVE_SPLITS for image in affected)
        report.partial_test_masks = sum(image.split == Split.TEST for image in affected)
    if in_use and is_model_retired(changed, in_use):
        report.retired_round = in_use.number
    elif in_use:
        report.mapped_round = in_use.number
    return report
