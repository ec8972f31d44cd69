"""Compare a published data set with the last numbered version."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from pydantic import BaseModel

from annotator.formats.data_card import escape_markdown
from annotator.formats.manifest import ReleaseInfo
from annotator.storage.models import Split
from annotator.utils.formatting import format_count


class PhotoState(BaseModel):
    """Each text is a keyed hash, so the state of an erased photo reveals nothing."""

    split: Split
    label: str | None
    partial_label: str | None
    patient: str
    redactions: str


class ReleaseRecord(BaseModel):
    """What a version publishes, in whichever format. It is stored in `Release.record`."""

    info: ReleaseInfo
    classes: list[str]
    criteria: list[str]
    photos: dict[str, PhotoState]  # by the hash that the photo's erasure would leave


@dataclass(frozen=True)
class ReleaseChanges:
    """The differences from the version `since`. Each list of photos has their pseudonyms."""

    since: str
    added: list[str]
    removed: list[str]  # still in the project
    erased_count: int
    labels_added: list[str]
    labels_changed: list[str]
    labels_removed: list[str]
    splits_changed: list[str]
    patients_changed: list[str]
    redactions_changed: list[str]
    other_changes: list[str] = field(default_factory=list)  # such as "classes" or "licence"

    def list_sections(self) -> list[tuple[str, list[str]]]:
        """Return the heading and the photos of each kind of change that occurred."""
        sections = [
            ("photo", "added", self.added),
            ("photo", "removed", self.removed),
            ("label", "added to earlier photos", self.labels_added),
            ("label", "changed", self.labels_changed),
            ("label", "removed", self.labels_removed),
            ("photo", "moved to another split", self.splits_changed),
            ("photo", "with a corrected patient", self.patients_changed),
            ("photo", "with changed redactions", self.redactions_changed),
        ]
        return [
            (f"{format_count(len(names), noun)} {action}", names)
            for noun, action, names in sections
            if names
        ]

    def format_summary(self) -> str:
        phrases = [heading for heading, _ in self.list_sections()]
        if self.erased_count:
            phrases.append(f"{format_count(self.erased_count, 'photo')} erased")
        if self.other_changes:
            phrases.append(f"changed {', '.join(self.other_changes)}")
        return f"Since version {self.since}: {'; '.join(phrases) or 'no changes'}."


def compare_releases(
    old: ReleaseRecord,
    new: ReleaseRecord,
    pseudonyms_by_key: Mapping[str, str],
    accepts_image: Callable[[Split, bool], bool],
) -> ReleaseChanges:
    """Compare the photos that a format `accepts_image`. `pseudonyms_by_key` lacks erased ones."""
    old_photos, new_photos = (
        {
            key: state
            for key, state in record.photos.items()
            if accepts_image(state.split, state.label is not None)
        }
        for record in (old, new)
    )

    def list_names(keys: Iterable[str]) -> list[str]:
        return sorted(pseudonyms_by_key[key] for key in keys if key in pseudonyms_by_key)

    def list_changed(is_changed: Callable[[PhotoState, PhotoState], object]) -> list[str]:
        common_keys = old_photos.keys() & new_photos.keys()
        return list_names(
            key for key in common_keys if is_changed(old_photos[key], new_photos[key])
        )

    assert old.info.version
    old_values, new_values = (
        {"classes": record.classes, "criteria": record.criteria}
        | record.info.model_dump(exclude={"version", "date"})
        for record in (old, new)
    )
    return ReleaseChanges(
        since=old.info.version,
        added=list_names(new_photos.keys() - old_photos.keys()),
        removed=list_names(old_photos.keys() - new_photos.keys()),
        erased_count=len(old_photos.keys() - pseudonyms_by_key.keys()),
        labels_added=list_changed(lambda before, after: after.label and not before.label),
        labels_changed=list_changed(
            lambda before, after: (
                bool(before.label) == bool(after.label)
                and (before.label, before.partial_label) != (after.label, after.partial_label)
            )
        ),
        labels_removed=list_changed(lambda before, after: before.label and not after.label),
        splits_changed=list_changed(lambda before, after: before.split != after.split),
        patients_changed=list_changed(lambda before, after: before.patient != after.patient),
        redactions_changed=list_changed(
            lambda before, after: before.redactions != after.redactions
        ),
        other_changes=[name for name, value in new_values.items() if value != old_values[name]],
    )


def format_changes(changes: ReleaseChanges | None) -> bytes:
    if changes is None:
        return b"# Changes\n\nThere is no earlier numbered version.\n"
    lines = ["# Changes\n", escape_markdown(changes.format_summary())]
    if changes.removed or changes.erased_count or changes.redactions_changed:
        lines.append(
            "\nIf you hold an earlier version, delete each photo that this version's manifest "
            "lacks, and replace those with changed redactions."
        )
    for heading, names in changes.list_sections():
        lines += [f"\n## {heading}\n", *(f"- {name}" for name in names)]
    return "\n".join([*lines, ""]).encode()
