"""Match each mask to its photo by their names and directories."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from annotator.datasets.importing.diagnostics import DiagnosticCode
from annotator.datasets.importing.directory_names import MASK_WORDS, PHOTO_WORDS, strip_role_words
from annotator.datasets.importing.discovery import InputFile
from annotator.datasets.importing.options import ImportReport
from annotator.formats.registry import list_conventions
from annotator.imaging.image_io import IMAGE_SUFFIXES

_MASK_PREFIX = re.compile(rf"^({MASK_WORDS})[ _.-]*")
_MASK_DIRECTORY = re.compile(rf"(?<![a-z])({MASK_WORDS})(tr|ts)?(?![a-z])")
_PHOTO_AFFIX = re.compile(rf"[ _.-]+({PHOTO_WORDS})$|^({PHOTO_WORDS})[ _.-]*")


@dataclass
class Pair:
    photo: InputFile
    masks: list[InputFile] = field(default_factory=list)  # several where a mask was saved twice


def _get_mask_suffix_regex() -> re.Pattern[str]:
    patterns = filter(None, (conventions.mask_suffix_pattern for conventions in list_conventions()))
    return re.compile(rf"[ _.-]*({'|'.join([*patterns, MASK_WORDS])})$")


def generate_photo_stems(mask: InputFile) -> Iterator[str]:
    """Yield the case-folded stems that the photo of `mask` may have, the most likely first."""
    stem = mask.stem.casefold()
    if mask.annotation:  # it names its photo
        yield from map(str.casefold, [stem, *mask.annotation.other_stems])
        return
    for candidate in (stem, _get_mask_suffix_regex().sub("", stem), _MASK_PREFIX.sub("", stem)):
        yield candidate
        if PurePosixPath(candidate).suffix in IMAGE_SUFFIXES:  # x.jpg.png
            yield PurePosixPath(candidate).stem


def is_named_as_mask(file: InputFile) -> bool:
    stem = file.stem.casefold()
    return bool(
        _get_mask_suffix_regex().search(stem)
        or _MASK_PREFIX.search(stem)
        or any(_MASK_DIRECTORY.search(directory.casefold()) for directory in file.directories)
    )


def attach_masks(
    masks: Sequence[InputFile], pairs: Sequence[Pair], root_names: set[str], report: ImportReport
) -> list[InputFile]:
    """Add each mask to its photo's pair, and return the masks that match no photo.

    `root_names` are the names of the imported directory and its parent, without role words.
    """
    matcher = _PhotoMatcher(pairs, masks, root_names)
    orphans = []
    for mask in masks:
        candidates = matcher.find_candidates(mask)
        if not candidates:
            orphans.append(mask)
        elif reason := matcher.find_ambiguity(mask, candidates):
            report.add_problem(mask.display_name, reason, DiagnosticCode.AMBIGUOUS_PHOTO)
        else:
            candidates[0].masks.append(mask)
    return orphans


def _is_in_same_directory(mask: InputFile, photo: InputFile) -> bool:
    return photo.path.parent == mask.path.parent


def _contains_photo_filename(mask: InputFile, photo: InputFile) -> bool:
    """`x.jpg.png` is for `x.jpg`, and not for `x.bmp`."""
    return PurePosixPath(mask.name).name.casefold().startswith(photo.path.name.casefold())


def _contains_photo_directory_name(mask: InputFile, photo: InputFile) -> bool:
    """`instances_val2017.json` is for the photos in `val2017/`."""
    container_stem = mask.path.stem.casefold() if mask.annotation else ""
    return any(directory.casefold() in container_stem for directory in photo.directories)


_TIE_BREAKERS = (_is_in_same_directory, _contains_photo_filename, _contains_photo_directory_name)


class _PhotoMatcher:
    def __init__(
        self, pairs: Sequence[Pair], masks: Sequence[InputFile], root_names: set[str]
    ) -> None:
        self._root_names = root_names
        self._by_location: dict[tuple[str, tuple[str, ...]], list[Pair]] = defaultdict(list)
        self._by_stem: dict[str, list[Pair]] = defaultdict(list)
        self._by_stripped_stem: dict[str, list[Pair]] = defaultdict(list)
        self._by_converted_stem: dict[str, list[Pair]] = defaultdict(list)
        photo_directories = set(root_names)
        all_conventions = list_conventions()
        for pair in pairs:
            stem = pair.photo.stem.casefold()
            directories = strip_role_words(pair.photo.directories)
            photo_directories.update(directories)
            self._by_location[stem, directories].append(pair)
            self._by_stem[stem].append(pair)
            self._by_stripped_stem[_PHOTO_AFFIX.sub("", stem)].append(pair)
            for converted in {conventions.convert_stem(stem) for conventions in all_conventions}:
                self._by_converted_stem[converted].append(pair)
        # If one mask directory is named like a photo directory, its siblings' names are significant
        # too: a mask in one patient's directory is not for another patient's photo of that name.
        self._mirrored_parents = {
            directories[:depth]
            for directories in {strip_role_words(mask.directories) for mask in masks}
            for depth, name in enumerate(directories)
            if name in photo_directories
        }

    def find_candidates(self, mask: InputFile) -> list[Pair]:
        """Return the photos that match `mask` equally well."""
        directories = strip_role_words(mask.directories)
        required_names = {
            name
            for depth, name in enumerate(directories)
            if directories[:depth] in self._mirrored_parents
        }
        candidates = [
            pair
            for pair in self._find_by_name(mask, directories)
            if required_names <= self._root_names.union(strip_role_words(pair.photo.directories))
        ]
        for is_preferred in _TIE_BREAKERS:
            if len(candidates) > 1:
                preferred = [pair for pair in candidates if is_preferred(mask, pair.photo)]
                candidates = preferred or candidates
        return candidates

    def _find_by_name(self, mask: InputFile, directories: tuple[str, ...]) -> list[Pair]:
        stems = list(generate_photo_stems(mask))
        fallback_index = self._by_converted_stem if mask.annotation else self._by_stripped_stem
        matches = [
            *(self._by_location.get((stem, directories)) for stem in stems),
            *(self._by_stem.get(stem) for stem in stems),
            *(fallback_index.get(stem) for stem in stems),
        ]
        return next(filter(None, matches), [])

    def find_ambiguity(self, mask: InputFile, candidates: Sequence[Pair]) -> str | None:
        """Return why `mask` cannot be assigned to the first of `candidates`, or None."""
        if len(candidates) > 1:
            names = ", ".join(pair.photo.name for pair in candidates[:3])
            return (
                f"several photos have its name ({names}); "
                "put it beside its photo, or in a directory named like the photo's"
            )
        if not mask.annotation:
            return None
        photo = candidates[0].photo
        for stem in generate_photo_stems(mask):
            if (conflicts := self._by_stem.get(stem)) and stem != photo.stem.casefold():
                return f"it could be for {photo.name} or {conflicts[0].photo.name}; one was renamed"
        stated_names = strip_role_words(PurePosixPath(mask.annotation.image_name).parent.parts)
        actual_names = strip_role_words(photo.directories)
        is_unrelated = self._root_names.union(actual_names).isdisjoint(stated_names)
        if stated_names and actual_names and is_unrelated:
            return f"{photo.name} is in another directory; to use it, import that directory"
        return None
