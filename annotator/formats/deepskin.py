"""Deepskin's directory layout, per-round directories, validator table and mask colours."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import cv2
import numpy as np
from numpy.typing import NDArray

from annotator.formats.conventions import OVERLAY_SKIP_REASON, FileConventions, VerdictIndex
from annotator.formats.errors import UnclearMaskError
from annotator.formats.provenance import Provenance, embed_in_png, encode_overlay
from annotator.formats.tabular import MissingColumnsError, TableRowError, read_table, write_table
from annotator.formats.writer import DatasetInfo, DatasetWriter, ExportItem, Files, ItemPaths
from annotator.imaging import image_io
from annotator.imaging.masks import Colour, encode_mask_file, get_class_colour
from annotator.projects.patient_metadata import normalize_column_name
from annotator.storage.blob_store import hash_bytes, hash_file
from learner.core.types import ClassMap

IMAGE_DIRECTORY, MASK_DIRECTORY = "deepskin_images", "deepskin_masks"
_TRAINING_DIRECTORY = re.compile(r"deepskin_(images|masks)_round\d+", re.IGNORECASE)
_PROPOSAL_DIRECTORY = re.compile(r"validation_(images|masks)_pred_round\d+", re.IGNORECASE)
RESPONSE_FILENAME = re.compile(r"response_round(\d+)\.\w+", re.IGNORECASE)

_OUTLINE_COLOUR, _OUTLINE_WIDTH = (255, 255, 0), 3  # as Deepskin's notebook draws them
_ACCEPTANCE_BY_ANSWER = {"yes": True, "y": True, "true": True, "1": True}
_ACCEPTANCE_BY_ANSWER |= {"no": False, "n": False, "false": False, "0": False}
_MISSING_ANSWERS = ("", "nan", "na", "n/a", "#n/a", "none", "null")
_ANSWER_BY_ACCEPTANCE = {True: "yes", False: "no", None: "NaN"}
_MASK_SUFFIX = "_deepskin_mask"  # Deepskin's command appends it to the photo's stem
_OUTPUT_SUFFIX_PATTERN = r"deepskin_(mask|labels|rgb|onehot)"
_PRIMARY_COLOURS = ((255, 0, 0), (0, 255, 0), (0, 0, 255))
_ROUND_SKIP_REASON = (
    "it belongs to a round; `annotator review import` reads the verdicts on proposals"
)


def get_proposal_directory_name(round_number: int) -> str:
    return f"validation_masks_pred_round{round_number}"


@dataclass(frozen=True)
class Response:
    line: int
    name: str
    accepted: bool | None


def read_responses(path: Path) -> list[Response]:
    table = read_table(
        path, lambda cells: {"filename", "response"} <= set(map(normalize_column_name, cells))
    )
    if table is None:
        raise MissingColumnsError(path, ["Filename", "response"])
    columns = [
        [*map(normalize_column_name, table.header)].index(key) for key in ("filename", "response")
    ]
    responses = []
    for line, cells in table.rows:
        name, answer = (
            cells[column_index] if column_index < len(cells) else "" for column_index in columns
        )
        if answer.casefold() not in (*_ACCEPTANCE_BY_ANSWER, *_MISSING_ANSWERS):
            raise TableRowError(path, [line], f"{answer!r} is not yes, no or NaN.")
        if name:
            name = unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("'")
            responses.append(Response(line, name, _ACCEPTANCE_BY_ANSWER.get(answer.casefold())))
    return responses


def _encode_mask(mask: ClassMap, provenance: Provenance) -> bytes:
    return embed_in_png(encode_mask_file(mask, len(provenance.classes)), provenance)


def _render_overlay(photo_content: bytes, mask: ClassMap, class_count: int) -> bytes:
    """Draw the outline of `mask` on its photo: Deepskin's validator shows only this image."""
    pixels = image_io.decode_image(photo_content)[0].copy()
    # The validator scales the image to the window, so the line grows with the photo.
    width = max(_OUTLINE_WIDTH, max(mask.shape) // 500)
    for class_id in range(1, class_count + 1):
        class_mask = (mask == class_id).view(np.uint8)
        contours, _ = cv2.findContours(class_mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        colour = _OUTLINE_COLOUR if class_count == 1 else get_class_colour(class_id)
        cv2.drawContours(pixels, contours, -1, colour, width)
    return encode_overlay(pixels, "PNG")


class DeepskinWriter(DatasetWriter):
    directories = (IMAGE_DIRECTORY, MASK_DIRECTORY)

    def write_item(self, item: ExportItem) -> tuple[ItemPaths, Files]:
        photo = f"{item.choose_name('images', IMAGE_DIRECTORY)}/{item.name}"
        label = f"{item.choose_name('masks', MASK_DIRECTORY)}/{item.stem}.png"
        if item.mask is None or item.provenance is None:
            return ItemPaths(photo, None), [(photo, item.content)]
        mask = _encode_mask(item.mask, item.provenance)
        return ItemPaths(photo, label), [(photo, item.content), (label, mask)]


class DeepskinRoundsWriter(DeepskinWriter):
    """Also writes each round's training set, its proposals and their outcomes."""

    includes_rounds = True

    def __init__(self, dataset: DatasetInfo) -> None:
        super().__init__(dataset)
        self._responses_by_round: dict[int, list[tuple[str, str]]] = defaultdict(list)

    def write_item(self, item: ExportItem) -> tuple[ItemPaths, Files]:
        paths, files = super().write_item(item)
        if item.is_held_out:  # it may have been in the pool during earlier rounds
            return paths, files
        png_name = f"{item.stem}.png"
        for label in item.training_masks:
            content = _encode_mask(label.mask, label.provenance)
            files.append((f"{IMAGE_DIRECTORY}_round{label.round_number}/{item.name}", item.content))
            files.append((f"{MASK_DIRECTORY}_round{label.round_number}/{png_name}", content))
        for proposal in item.proposed_masks:
            round_number = proposal.round_number
            content = _encode_mask(proposal.mask, proposal.provenance)
            overlay = _render_overlay(item.content, proposal.mask, len(self.dataset.classes))
            files.append((f"validation_images_pred_round{round_number}/{png_name}", overlay))
            files.append((f"{get_proposal_directory_name(round_number)}/{png_name}", content))
            answer = _ANSWER_BY_ACCEPTANCE[proposal.is_accepted]
            self._responses_by_round[round_number].append((png_name, answer))
        return paths, files

    def finalize(self) -> Iterator[tuple[str, bytes]]:
        for round_number, rows in sorted(self._responses_by_round.items()):
            table = write_table(["Filename", "response"], sorted(rows))
            yield f"response_round{round_number}.csv", table


def _is_mask_directory(directory: Path) -> bool:
    name = directory.name
    return name.startswith(MASK_DIRECTORY) or bool(_PROPOSAL_DIRECTORY.fullmatch(name))


def _normalize_stem(stem: str) -> str:
    return unicodedata.normalize("NFC", stem).casefold()


class _ResponseIndex(VerdictIndex):
    """The "yes" rows of the response tables beside the mask `directories`."""

    def __init__(self, directories: Collection[Path]) -> None:
        self._accepted_rounds: dict[tuple[Path, str], list[int]] = defaultdict(list)
        for root in {path.parent for path in directories if _is_mask_directory(path)}:
            for table in sorted(root.iterdir()):
                if match := RESPONSE_FILENAME.fullmatch(table.name):
                    self._add_table(table, int(match[1]))

    def _add_table(self, table: Path, round_number: int) -> None:
        for response in read_responses(table):
            if response.accepted:
                stem = _normalize_stem(PurePosixPath(response.name).stem)
                self._accepted_rounds[table.parent, stem].append(round_number)

    def _get_accepted_rounds(self, path: Path) -> list[int]:
        if not _is_mask_directory(path.parent):
            return []
        return self._accepted_rounds.get((path.parent.parent, _normalize_stem(path.stem)), [])

    def is_model_output(self, path: Path) -> bool:
        return bool(
            _PROPOSAL_DIRECTORY.fullmatch(path.parent.name)
            or re.search(rf"_{_OUTPUT_SUFFIX_PATTERN}$", path.stem, re.IGNORECASE)
            or self._get_accepted_rounds(path)
        )

    def is_accepted(self, path: Path, content: bytes, has_provenance: bool) -> bool:
        round_numbers = self._get_accepted_rounds(path)
        if not has_provenance and not _PROPOSAL_DIRECTORY.fullmatch(path.parent.name):
            return bool(
                round_numbers
            )  # Deepskin copies only accepted masks to its other directories
        proposal_paths = (
            path.parent.with_name(get_proposal_directory_name(round_number)) / path.name
            for round_number in round_numbers
        )
        return any(
            proposal_path.is_file() and hash_file(proposal_path) == hash_bytes(content)
            for proposal_path in proposal_paths
        )


def _count_pixels(values: NDArray[np.uint8], colour: Colour) -> int:
    return cv2.countNonZero(cv2.inRange(values, np.array(colour), np.array(colour)))


def _find_primary_colours(values: NDArray[np.uint8]) -> list[Colour]:
    """Return the primary colours in `values`, or none if it has any other colour but black."""
    if values.ndim == 2:
        return []
    pixel_counts = {colour: _count_pixels(values, colour) for colour in _PRIMARY_COLOURS}
    if sum(pixel_counts.values()) + _count_pixels(values, (0, 0, 0)) != values[..., 0].size:
        return []
    return [colour for colour, pixel_count in pixel_counts.items() if pixel_count]


def _extract_wound(values: NDArray[np.uint8], colours: list[Colour]) -> ClassMap:
    """Return the red channel, if the image's border confirms that blue is the background.

    Deepskin's code unpacks (wound, body, background), and its docstring states the reverse.
    """
    red, _, blue = cv2.split(values)
    border = np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]]) > 0
    red_fraction, _, blue_fraction = border.mean(axis=0)
    has_red_border = red_fraction > max(blue_fraction, 0.1)
    has_only_enclosed_blue = blue.any() and not blue_fraction and not red.any()
    if has_red_border or has_only_enclosed_blue:
        raise UnclearMaskError(colours, "it is unclear whether red or blue is the wound")
    return (red > 0).view(np.uint8)


class DeepskinConventions(FileConventions):
    photo_directory_pattern = IMAGE_DIRECTORY
    label_directory_pattern = rf"{MASK_DIRECTORY}(_round\d+)?|(?i:{_PROPOSAL_DIRECTORY.pattern})"
    mask_suffix_pattern = _OUTPUT_SUFFIX_PATTERN

    def get_current_label_name(self, path: Path) -> str | None:
        is_training_mask = _TRAINING_DIRECTORY.fullmatch(path.parent.name)
        return f"{MASK_DIRECTORY}/{path.name}" if is_training_mask else None

    def get_skip_reason(self, path: Path, is_in_subdirectory: bool) -> str | None:
        directory = path.parent
        if RESPONSE_FILENAME.fullmatch(path.name):
            return _ROUND_SKIP_REASON
        if match := _PROPOSAL_DIRECTORY.fullmatch(directory.name):
            if match[1].lower() == "images":
                return OVERLAY_SKIP_REASON
            return _ROUND_SKIP_REASON if is_in_subdirectory else None
        # The labels that a round trained on may since have been replaced or rejected.
        is_training_file = is_in_subdirectory and _TRAINING_DIRECTORY.fullmatch(directory.name)
        if is_training_file and (directory.parent / IMAGE_DIRECTORY).is_dir():
            return _ROUND_SKIP_REASON
        return None

    def has_known_polarity(self, stem: str) -> bool:
        return stem.casefold().endswith(_MASK_SUFFIX)

    def decode_binary_mask(self, values: NDArray[np.uint8], stem: str) -> ClassMap | None:
        colours = _find_primary_colours(values)
        if colours and stem.casefold().endswith(_MASK_SUFFIX):
            return _extract_wound(values, colours)
        # People paint tissues in the same colours, though mostly on black.
        if len(colours) > 1 and values.any(axis=2).mean() > 0.9:
            raise UnclearMaskError(
                colours,
                f"if Deepskin wrote it, name it PHOTO{_MASK_SUFFIX}.png; "
                "else it is unclear what its values mean",
            )
        return None

    def load_verdicts(self, directories: Collection[Path]) -> VerdictIndex:
        return _ResponseIndex(directories)
