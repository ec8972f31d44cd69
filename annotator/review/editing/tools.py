"""The effect of each gesture on a mask."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from annotator.imaging.masks import load_mask, load_probabilities
from annotator.projects.modality import get_modality
from annotator.projects.redaction import Redactor
from annotator.review.editing import operations
from annotator.review.editing.evidence import list_likely_crops, load_evidence
from annotator.review.editing.sam_client import SamClient
from annotator.review.editing.snapping import draw_snap_stroke
from annotator.review.editing.uncertainty import has_usable_probabilities
from annotator.review.partial_labels import load_partial_label
from annotator.review.rejections import get_rejected_masks
from annotator.storage.home import Home
from annotator.storage.models import Project, Proposal
from annotator.utils.errors import InvalidValueError, NotFoundError, UserError
from learner.acquisition.candidate_masks import generate_alternatives
from learner.core.types import ClassMap
from learner.ops import mask_editing
from learner.prompting import geometry, guided_strokes
from learner.prompting.stroke_window import PhotoEvidence, Stroke


class HiddenClassError(UserError):
    """A gesture would change the class `class_name`, which is hidden on the page."""

    def __init__(self, class_name: str) -> None:
        super().__init__(f"Nothing was changed: “{class_name}” is hidden. Show it first.")
        self.class_name = class_name


class EmptySegmentationError(UserError):
    """SAM found no region for a box or a click."""


def list_alternative_masks(home: Home, project: Project, proposal: Proposal) -> list[ClassMap]:
    """Return masks that differ from the proposed one, each other, and the photo's rejected ones."""
    if not (proposal.probabilities_sha256 and has_usable_probabilities(proposal, proposal.image)):
        return []
    probabilities = load_probabilities(home, proposal.probabilities_sha256, len(project.classes))
    with home.read() as session:
        rejected_hashes = get_rejected_masks(session, Proposal.image_id == proposal.image_id)
    excluded_masks = [
        load_mask(home, sha256)
        for sha256 in {proposal.mask.sha256, *rejected_hashes[proposal.image_id]}
    ]
    return list(generate_alternatives(probabilities, proposal.image.size, excluded_masks))


def get_clicked_class(mask: ClassMap, click: operations.Click) -> int:
    pixel = mask_editing.find_nearest_foreground(mask, click.point, click.tolerance)
    return int(mask[pixel[::-1]]) if pixel else 0


def _to_stroke(guide: operations.Guide) -> Stroke:
    return Stroke(guide.points, guide.radius, guide.class_id)


@dataclass
class MaskEditor:
    """Edits the masks of one proposal in place. The pixels of `hidden_classes` never change."""

    sam_client: SamClient
    project: Project
    proposal: Proposal
    guidance: operations.Guidance
    hidden_classes: Collection[int]

    @cached_property
    def _evidence(self) -> PhotoEvidence:
        return load_evidence(self.sam_client, self.project, self.proposal)

    @property
    def _strokes(self) -> list[Stroke]:
        return [_to_stroke(guide) for guide in self.guidance.strokes]

    def apply_gesture(self, mask: ClassMap, gesture: operations.Gesture) -> str:
        """Return the name of the tool, as the mask's history records it."""
        if not self.hidden_classes:
            return self._edit_mask(mask, gesture)
        self._check_classes_visible(mask, gesture)
        is_hidden = np.isin(mask, list(self.hidden_classes))
        hidden_pixels = mask[is_hidden]
        mask[is_hidden] = 0
        tool = self._edit_mask(mask, gesture)
        mask[is_hidden] = hidden_pixels
        return tool

    def _check_classes_visible(self, mask: ClassMap, gesture: operations.Gesture) -> None:
        affected_ids = {0} if gesture.tool == "eraser" else {gesture.class_id}
        if isinstance(gesture, operations.Pick):
            affected_ids = set(self.hidden_classes)
        elif isinstance(gesture, operations.Click):
            affected_ids.add(get_clicked_class(mask, gesture))
        if conflicting_ids := affected_ids.intersection(self.hidden_classes):
            raise HiddenClassError(self.project.classes[min(conflicting_ids) - 1])

    def _edit_mask(self, mask: ClassMap, gesture: operations.Gesture) -> str:
        class_id = gesture.class_id
        match gesture:
            case operations.Box():
                box = self._clip_box((*gesture.corners[0], *gesture.corners[1]))
                if gesture.divide and not self.proposal.piece_id:  # a piece has one class
                    self._outline_box(mask, box, class_id)
                else:
                    self._segment_box(mask, box, class_id)
            case operations.Guide():
                self._spread_stroke(mask, _to_stroke(gesture))
            case operations.Absent():
                self._remove_class(mask, class_id)
            case operations.Click():
                return self._apply_click(mask, gesture)
            case operations.Pick():
                mask[:] = self._get_alternative(gesture.index)
            case operations.Resize():
                mask_editing.resize_components(mask, class_id, grow=gesture.tool == "grow")
            case operations.Stroke():
                value = class_id if gesture.tool == "brush" else 0
                mask_editing.draw_stroke(mask, gesture.points, gesture.radius, value)
            case operations.SnapStroke():
                draw_snap_stroke(self.sam_client.home, self.proposal.image, mask, gesture)
            case operations.Polygon():
                mask_editing.draw_polygon(mask, gesture.points, class_id)
        return gesture.tool

    def _spread_stroke(self, mask: ClassMap, stroke: Stroke) -> None:
        points = np.array(stroke.points)
        if not ((points >= 0) & (points <= self.proposal.image.size)).all(1).any():
            raise InvalidValueError("points", "Draw on the photo.")
        is_allowed = get_modality(self.project).find_allowed_pixels(
            self.sam_client.home, self.project, self.proposal, stroke.class_id
        )
        # A spread into a redaction would trace what the page blacks out.
        boxes = Redactor(self.sam_client.home).find_boxes(self.proposal.image)
        windows = [mask_editing.box_to_slices(box, mask.shape) for box in boxes]
        redacted_values = [mask[window].copy() for window in windows]
        guided_strokes.apply_stroke(mask, stroke, self._strokes, self._evidence, is_allowed)
        for window, values in zip(windows, redacted_values, strict=True):
            mask[window] = values
        mask_editing.draw_stroke(mask, stroke.points, stroke.radius, stroke.class_id)

    def _remove_class(self, mask: ClassMap, class_id: int) -> None:
        was_removed = mask == class_id
        guided_strokes.remove_class(mask, class_id, self._evidence)
        if partial := load_partial_label(self.sam_client.home, self.project, self.proposal.image):
            # An accepted outline stays: its pixels go to the other classes that they may be.
            excluded_ids = {class_id, *self.guidance.absent_classes, *self.hidden_classes}
            confined = partial.exclude_classes(excluded_ids).confine(
                mask, self._evidence.probabilities
            )
            np.copyto(mask, confined, where=was_removed)

    def _get_alternative(self, index: int) -> ClassMap:
        alternatives = list_alternative_masks(self.sam_client.home, self.project, self.proposal)
        if index >= len(alternatives):
            raise NotFoundError("alternative", index, "The model has no other mask for this photo.")
        return alternatives[index]

    def _clip_box(self, corners: mask_editing.Box) -> mask_editing.Box:
        sorted_corners = np.sort(np.reshape(corners, (2, 2)), 0)
        (left, top), (right, bottom) = sorted_corners.clip(0, self.proposal.image.size)
        if min(right - left, bottom - top) < 1:
            raise InvalidValueError("corners", "Drag the box over the photo.")
        return left, top, right, bottom

    def _segment_box(self, mask: ClassMap, box: mask_editing.Box, class_id: int) -> None:
        image = self.proposal.image
        likely_crops = list_likely_crops(self.sam_client.home, self.project, self.proposal)
        crop = geometry.select_crop(box, likely_crops, image.size)
        logits = self.sam_client.segment(image, crop, box)
        region, window = geometry.extract_region(logits, crop, box, mask.shape)
        if not region.any():
            raise EmptySegmentationError("Nothing was found there. Try another box, or the brush.")
        mask_editing.place_region(mask, region, window, box, class_id)

    def _outline_box(self, mask: ClassMap, box: mask_editing.Box, fallback_id: int) -> None:
        """Move the outer edge. Pixels that stay inside keep their class."""
        outline = np.minimum(mask, 1)
        self._segment_box(outline, box, 1)
        is_marked = np.zeros_like(mask)
        for stroke in self._strokes:
            mask_editing.draw_stroke(is_marked, stroke.points, stroke.radius, 1)
        np.copyto(outline, mask > 0, where=is_marked.view(bool))
        mask *= outline
        is_added = (outline > 0) & (mask == 0)
        excluded_ids = {*self.guidance.absent_classes, *self.hidden_classes}
        class_ids = set(range(1, len(self.project.classes) + 1)) - excluded_ids
        if self._evidence.probabilities is not None and class_ids and is_added.any():
            guided_strokes.divide_region(mask, is_added, class_ids, self._evidence)
        else:
            mask[is_added] = fallback_id

    def _apply_click(self, mask: ClassMap, click: operations.Click) -> str:
        image, point = self.proposal.image, click.point
        if pixel := mask_editing.find_nearest_foreground(mask, point, click.tolerance):
            is_same_class = mask[pixel[::-1]] == click.class_id
            mask_editing.fill_region(mask, pixel, 0 if is_same_class else click.class_id)
            return "remove" if is_same_class else "relabel"
        if not (0 <= point[0] < image.width and 0 <= point[1] < image.height):
            raise InvalidValueError("point", "Click on the photo.")
        crop = geometry.get_full_crop(image.size)
        box = geometry.get_component_box(self.sam_client.segment(image, crop, point), crop, point)
        if box is None:
            raise EmptySegmentationError("Nothing was found there. Drag a box round it.")
        self._segment_box(mask, self._clip_box(box), click.class_id)
        return click.tool
