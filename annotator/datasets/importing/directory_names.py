"""Interpret directory names that state a role (`images`, `masks`) or a split (`Test set`)."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path, PurePosixPath

from annotator.formats.registry import list_conventions

MASK_WORDS = (
    r"masks?|segmentations?|segs?|gt|ground[ _-]?truths?|lesions?|labels?|annotations?|regions?"
)
PHOTO_WORDS = r"images?|imgs?|photos?|pictures?|pics?|originals?|raw|inputs?"

_ROLE = re.compile(rf"(?<![a-z])({MASK_WORDS}|{PHOTO_WORDS})(?=(tr|ts)?(?![a-z]))")
_WORD_BOUNDARY = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z\d])|(?<=[A-Z])(?=\d)")
_TEST = r"(test(ing)?|h[eo]ld ?out)"
_TRAIN = r"(train(ing)?|val(id(ation)?)?|pool|(un)?labell?ed)"
_CONTENT = rf"(set|data ?set|data|split|cohort|cases|patients|{MASK_WORDS}|{PHOTO_WORDS})"
_QUALIFIER = rf"({_CONTENT}|(in|ex)ternal|independent|final|20[0-3]\d)"
_SPLIT_NAME = re.compile(rf"({_QUALIFIER} ?)*({_TEST}|{_TRAIN}|withheld)( ?{_QUALIFIER})*")
_TEST_NAME = re.compile(
    rf"({_QUALIFIER} ?)*{_TEST}( ?{_QUALIFIER})*"
    rf"|(images|labels) ?ts|(.* )?{_TEST} ?(set|data ?set|data|split|input)( .*)?"
)
_TEST_SET_NAME = re.compile(
    rf"({_QUALIFIER} ?)*(test(ing)? ?(set|data ?set|cohort|split)|h[eo]ld ?out)( ?{_QUALIFIER})*"
    r"|images ?ts"
)
_TEST_WORD = re.compile(rf"\b{_TEST}\b")
_TRAIN_WORD = re.compile(rf"\b{_TRAIN}\b")


@lru_cache(maxsize=4096)
def _normalize_name(name: str) -> str:
    """Return the words of `name` in lower case, separated by single spaces."""
    return " ".join(filter(None, _WORD_BOUNDARY.split(name))).casefold()


def strip_role_words(names: Sequence[str]) -> tuple[str, ...]:
    """Remove role words from directory names, so that `Anna/masks` equals `Anna/images`."""
    remainders = (_ROLE.sub("", name.casefold()).strip(" _.-") for name in names)
    return tuple(filter(None, remainders))


def is_role_directory(name: str) -> bool:
    """Return whether `name` states only a role or a split, and so cannot be a patient's."""
    normalized_name = _normalize_name(name)
    return bool(
        not strip_role_words([name])
        or _SPLIT_NAME.fullmatch(normalized_name)
        or _TEST_NAME.fullmatch(normalized_name)
        or re.fullmatch(r"(images|labels) ?tr", normalized_name)
        or _is_export_directory(normalized_name.replace(" ", "_"))
    )


def _is_export_directory(name: str) -> bool:
    return any(
        conventions.is_photo_directory(name) or conventions.is_label_directory(name)
        for conventions in list_conventions()
    )


def has_test_word(name: str) -> bool:
    return bool(_TEST_WORD.search(_normalize_name(name)))


def _is_test_directory(name: str, sibling_names: Sequence[str]) -> bool:
    """Return whether `name` denotes a test set.

    `wound_test` is a test set only beside its counterpart, such as `wound_train`.
    """
    normalized_name = _normalize_name(name)
    if _TEST_NAME.fullmatch(normalized_name):
        return True
    return has_test_word(name) and any(
        _TRAIN_WORD.sub("*", _normalize_name(sibling)) == _TEST_WORD.sub("*", normalized_name)
        for sibling in sibling_names
    )


def find_test_directories(directories: set[PurePosixPath]) -> set[PurePosixPath]:
    """Return those of the relative `directories` that are, or lie in, a test set's directory."""
    ancestors = {parent for path in directories for parent in (path, *path.parents)}
    child_names: dict[PurePosixPath, list[str]] = {}
    for path in ancestors:
        child_names.setdefault(path.parent, []).append(path.name)
    test_roots = {
        path for path in ancestors if _is_test_directory(path.name, child_names[path.parent])
    }
    return {path for path in directories if not test_roots.isdisjoint([path, *path.parents])}


def get_named_directory(root: Path) -> Path:
    """Return the directory `root`, or its parent if `root` is named like `images`."""
    return root if strip_role_words([root.name]) else root.parent


def is_test_root(root: Path) -> bool:
    """Return whether the imported directory `root` is a test set, or a patient or visit in one.

    `test` or `test_images` is as often a trial of the program, and a test set is frozen, so such
    a name counts only beside a directory of another split.
    """
    directory = get_named_directory(root)
    if any(map(_is_test_split, [directory, *directory.parents[:2]])):
        return True
    return (
        has_test_word(directory.name)
        and not is_role_directory(directory.name)
        and _is_test_directory(directory.name, _list_sibling_names(directory))
    )


def _is_test_split(directory: Path) -> bool:
    normalized_name = _normalize_name(directory.name)
    if _TEST_SET_NAME.fullmatch(normalized_name):
        return True
    return bool(has_test_word(directory.name) and _SPLIT_NAME.fullmatch(normalized_name)) and any(
        _TRAIN_WORD.search(_normalize_name(name)) for name in _list_sibling_names(directory)
    )


def _list_sibling_names(directory: Path) -> list[str]:
    archives = directory.parent.glob("*.zip", case_sensitive=False)
    return [*(path.name for path in directory.parent.glob("*/")), *(path.stem for path in archives)]
