"""The inferers as graph nodes, around one placeholder node for the network."""

from typing import Any

import onnxscript

from learner.core.settings import PhotoSettings
from learner.networks.encoders import PIXELS_PER_PATCH
from learner.networks.frozen_vit import PATCH_SIZE
from learner.photo.export.close_ups import (
    extract_region,
    find_unpadded_window,
    paste_region,
    plan_close_ups,
)
from learner.photo.export.components import remove_faint_components
from learner.photo.export.opset import FLOAT, INT64, UINT8, Bytes, Floats, Integers, op, script
from learner.photo.export.resampling import get_size, resize_linear, resize_pixels, resize_planes
from learner.photo.inference.close_up_inferer import CloseUpInferer
from learner.photo.inference.image_inferer import ImageInferer

PLACEHOLDER_DOMAIN = "annotator.placeholder"

placeholder: Any = onnxscript.values.Opset(PLACEHOLDER_DOMAIN, 1)


def build_image_stage(inferer: ImageInferer) -> onnxscript.OnnxFunction:
    """Return `ImageInferer.predict_probabilities`, for one photo's planes."""
    input_size = list(inferer.input_size)

    @script
    def predict_resized(pixels: Floats) -> Floats:
        return placeholder.Network(resize_pixels(pixels, op.Constant(value_ints=input_size)))

    return predict_resized


def build_close_up_stage(inferer: CloseUpInferer) -> onnxscript.OnnxFunction:
    """Return `CloseUpInferer.predict_probabilities`, for one photo's planes.

    The network gets each view at `PATCH_SIZE` and at `PIXELS_PER_PATCH` pixels a patch.
    """
    patch_count, min_grid_side = float(inferer.patch_count), float(inferer.min_grid_side)
    max_close_ups, close_up_side = inferer.max_close_ups, inferer.close_up_side
    max_view_count, output_side = 1 + max_close_ups, len(inferer.blend_weights)

    @script
    def predict_with_close_ups(padded: Floats) -> Floats:
        start, end = find_unpadded_window(padded)
        pixels = op.Slice(padded, start, end, [1, 2])
        size = get_size(pixels)
        sides = op.Cast(size, to=FLOAT)
        scaled = op.Round(sides * op.Sqrt(patch_count / op.ReduceProd(sides)))
        grid = op.Cast(op.Clip(scaled, min_grid_side, patch_count), to=INT64)

        # One loop for the photo and its close-ups, so that the weights are loaded once. It carries
        # two variables: with five or more, ONNX Script 0.7 may permute a loop's outputs.
        totals = pixels[0:0]
        regions = op.ConstantOfShape([1, 3])  # the first is a placeholder, for the whole photo
        for index in range(max_view_count):
            if index < op.Shape(regions)[0]:
                region = op.Gather(regions, index)
                if index == 0:
                    view = pixels
                    view_grid = grid
                else:
                    view = extract_region(pixels, region, op.Constant(value_int=close_up_side))
                    view_grid = get_size(view) / PATCH_SIZE
                planes = placeholder.Network(
                    resize_pixels(view, view_grid * PATCH_SIZE),
                    resize_pixels(view, view_grid * PIXELS_PER_PATCH),
                )
                if index == 0:
                    totals = resize_planes(planes, size)
                    side = op.Cast(output_side, to=FLOAT)
                    planned = plan_close_ups(totals, side, op.Constant(value_int=max_close_ups))
                    regions = op.Concat(regions, planned, axis=0)
                else:
                    totals = totals + paste_region(planes, region, size)

        blended = totals / op.ReduceSum(totals, [0])  # probabilities sum to 1, so to the weights
        pads = op.Concat(start, get_size(padded) - end, axis=0)
        background = op.Pad(blended[0:1], pads, 1.0, [1, 2])
        return op.Concat(background, op.Pad(blended[1:], pads, 0.0, [1, 2]), axis=0)

    return predict_with_close_ups


@script
def flip_planes(planes: Floats, index: Integers) -> Floats:
    """Apply flip `index` of test-time augmentation: none, both axes, columns, rows."""
    steps = op.Gather(
        op.Reshape(op.Constant(value_ints=[1, 1, -1, -1, 1, -1, -1, 1]), [4, 2]), index
    )
    ends = steps * (get_size(planes) + 1)
    return op.Slice(planes, op.Min(steps, 0), ends, [1, 2], steps)


def build_pipeline(
    stage: onnxscript.OnnxFunction, settings: PhotoSettings, max_side: int
) -> onnxscript.OnnxFunction:
    """Return `Inferer.predict` around `stage`, for a photo first reduced to `max_side` pixels."""
    flip_count, threshold = settings.mirrors, settings.threshold
    min_peak, max_length = max(settings.peak, threshold), float(max_side)

    @script
    def predict_mask(image: Bytes) -> tuple[Bytes, Floats]:
        pixels = op.Cast(op.Transpose(image, perm=[2, 0, 1]), to=FLOAT)
        size = get_size(pixels)
        sides = op.Cast(size, to=FLOAT)
        scale = max_length / op.ReduceMax(sides)
        if scale < 1.0:
            preview_size = op.Cast(op.Max(op.Round(sides * scale), 1.0), to=INT64)
            pixels = resize_pixels(pixels, preview_size)
        total = op.ConstantOfShape([1, 1, 1])
        for index in range(flip_count):
            total = total + flip_planes(stage(flip_planes(pixels, index)), index)
        mean = total / op.Cast(flip_count, to=FLOAT)
        probabilities = resize_linear(mean, size)

        confident = remove_faint_components(
            1.0 - mean[0], op.Constant(value_float=threshold), op.Constant(value_float=min_peak)
        )
        is_foreground = resize_linear(op.Unsqueeze(confident, [0]), size)[0] > threshold
        class_ids = op.ArgMax(probabilities[1:], axis=0, keepdims=0) + 1
        mask = op.Cast(op.Where(is_foreground, class_ids, 0), to=UINT8)
        return mask, probabilities

    return predict_mask
