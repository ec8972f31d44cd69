"""The data card: a Markdown page that describes a published data set."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from annotator.formats.manifest import LabelEntry, Manifest, PhotoEntry, ReleaseInfo
from annotator.formats.provenance import ReviewStatus
from annotator.formats.writer import HELD_OUT_SPLITS
from annotator.storage.models import Origin, Split
from annotator.utils.formatting import format_count

DATA_CARD_FILENAME, CHECKSUMS_FILENAME = "DATA_CARD.md", "SHA256SUMS"
CHANGES_FILENAME, CITATION_FILENAME = "CHANGES.md", "CITATION.cff"

ORIGIN_DESCRIPTIONS = {
    Origin.IMPORTED: "made by a person in another tool",
    Origin.DRAWN: "drawn by a person",
    Origin.BOXED: "boxed or clicked by a person, and outlined by a promptable model",
    Origin.CORRECTED: "proposed by a model, and corrected by a person",
    Origin.MODEL: "proposed by a model",
}
_SPLIT_PURPOSES = {
    Split.POOL: "for training",
    Split.VALIDATION: "held out to choose between models",
    Split.TEST: "held out for the final score",
    Split.WITHHELD: "of a test patient, or a near copy of a test photo: do not train on these",
}


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#&])", r"\\\1", text)


def format_checksums(manifest: Manifest) -> bytes:
    return "".join(f"{sha256}  {name}\n" for name, sha256 in manifest.files.items()).encode()


def _describe_criteria(manifest: Manifest) -> Iterator[str]:
    labels = [photo.label for photo in manifest.photos if photo.label]
    mask_counts = Counter(label.criteria_version for label in labels if label.how == "accepted")
    criteria_lists = [
        (f"Version {version}, for {format_count(mask_counts[version], 'mask')}", criteria)
        for version, criteria in manifest.criteria_versions.items()
    ]
    if manifest.criteria not in manifest.criteria_versions.values():
        criteria_lists.append(("The current criteria", manifest.criteria))
    for title, criteria in criteria_lists:
        yield f"\n{title}:\n"
        yield from (f"- {escape_markdown(criterion)}" for criterion in criteria)
    if mask_counts[None]:
        yield (
            "\nThe criteria were not recorded for "
            f"{format_count(mask_counts[None], 'accepted mask')}."
        )


def _describe_splits(photos: Sequence[PhotoEntry]) -> Iterator[str]:
    yield "| split | photos | masks | patients | use |\n| --- | --- | --- | --- | --- |"
    for split, purpose in _SPLIT_PURPOSES.items():
        if members := [photo for photo in photos if photo.split == split]:
            mask_count = sum(photo.label is not None for photo in members)
            patient_count = len({photo.patient for photo in members} - {None}) or "unknown"
            yield f"| {split} | {len(members)} | {mask_count} | {patient_count} | {purpose} |"
    held_out = {photo.file.partition("/")[0] for photo in photos if photo.split in HELD_OUT_SPLITS}
    if held_out:
        names = ", ".join(f"`{name}/`" for name in sorted(held_out))
        yield f"\nTest and withheld photos are outside the training folders, in {names}."
    if unassigned_count := sum(photo.patient is None for photo in photos):
        yield f"\n{unassigned_count} photos have no known patient, and are split by photo."
    else:
        yield "\nNo patient is in both the pool and a held-out split."


def _describe_origins(labels: Sequence[LabelEntry]) -> Iterator[str]:
    origin_counts = Counter((label.origin, label.how, len(label.by)) for label in labels)
    readers = {name for label in labels if label.how == "accepted" for name in label.by}
    yield "| masks | made | accepted by |\n| --- | --- | --- |"
    for (origin, method, reader_count), mask_count in origin_counts.most_common():
        is_accepted = method == "accepted"
        review = f"{reader_count} of {len(readers)} readers" if is_accepted else "not reviewed"
        yield f"| {mask_count} | {ORIGIN_DESCRIPTIONS[origin]} | {review} |"
    yield "\nDo not score a model on masks that a model proposed."
    if unreviewed_count := sum(label.status == ReviewStatus.UNREVIEWED for label in labels):
        yield (
            f"\nUnreviewed: {format_count(unreviewed_count, 'mask')} that a model made and no "
            "person has accepted. Their `status` is `unreviewed` in the manifest, and inside "
            "each file that has a provenance record."
        )


def _describe_redactions(photos: Sequence[PhotoEntry]) -> str:
    if not (photo_count := sum(bool(photo.redacted) for photo in photos)):
        return "The pixels are unchanged."
    return (
        f"Regions are blacked out in {format_count(photo_count, 'photo')}; the manifest lists them "
        "under `redacted`. Masks were made on the whole photo."
    )


def format_summary(manifest: Manifest) -> str:
    mask_count = sum(photo.label is not None for photo in manifest.photos)
    return (
        f"{format_count(len(manifest.photos), 'photo')} and {format_count(mask_count, 'mask')} of "
        f"{', '.join(entry.name for entry in manifest.classes)}."
    )


def _describe_release(release: ReleaseInfo) -> Iterator[str]:
    authors = (
        author.name or " ".join(filter(None, [author.given_names, author.family_names]))
        for author in release.authors
    )
    values = {
        "Version": release.version and f"{release.version}, of {release.date}",
        "Authors": "; ".join(authors),
        "Licence": release.licence,
        "DOI": release.doi,
    }
    yield "## Release\n"
    yield from (
        f"- {name}: {escape_markdown(text or 'not stated')}" for name, text in values.items()
    )
    yield "\n`CITATION.cff` gives the citation, and `CHANGES.md` what has changed."
    yield f"\n## Ethics\n\n{escape_markdown(release.ethics or 'No statement was given.')}\n"


def format_data_card(manifest: Manifest) -> bytes:
    assert manifest.release
    photos = manifest.photos
    labels = [photo.label for photo in photos if photo.label]
    lines = [
        f"# {escape_markdown(manifest.release.title)}\n",
        f"{len(photos)} photos and {len(labels)} masks, in the {manifest.layout} layout. "
        f"`manifest.json` gives each photo's split and patient, and each mask's origin. "
        f"`sha256sum -c {CHECKSUMS_FILENAME}` checks the files.\n",
        *_describe_release(manifest.release),
        "## Classes\n",
        "| number | class |\n| --- | --- |\n| 0 | background |",
        *(f"| {entry.number} | {escape_markdown(entry.name)} |" for entry in manifest.classes),
        "\n## Criteria for accepting a mask",
        *_describe_criteria(manifest),
        "\n## Splits\n",
        *_describe_splits(photos),
        "\n## How the masks were made\n",
        *_describe_origins(labels),
        "\n## Privacy\n",
        "Photos, patients and readers have pseudonyms. Metadata, dates and patients' details are "
        f"left out. {_describe_redactions(photos)}\n",
    ]
    return "\n".join(lines).encode()
