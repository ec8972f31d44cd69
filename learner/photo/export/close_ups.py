"""`learner.photo.inference.close_ups` and `CropRegion`, as graph nodes.

A region is (y, x, side) in the photo's pixels. It is never rotated, so each axis is resampled
separately. `size` is a close-up's side in pixels, as a scalar.
"""

from learner.ops.crops import MAX_PADDING_VALUE, MIN_PADDING_FRACTION, MIN_UNPADDED_SIDE
from learner.photo.export.components import find_component_boxes
from learner.photo.export.opset import FLOAT, INT64, Floats, Integers, op, script
from learner.photo.export.resampling import (
    get_positions,
    get_size,
    resize_by_area,
    round_pixels,
    sample_rows,
)
from learner.photo.inference.close_ups import MIN_COVERED_WEIGHT, REFINEMENT_THRESHOLD


@script
def find_content_span(black_fractions: Floats) -> tuple[Integers, Integers, Integers]:
    """Return the start, end and number of the lines that are not padding, each of shape (1,)."""
    is_content = op.Cast(black_fractions < MIN_PADDING_FRACTION, to=INT64)
    end = op.ArgMax(is_content, select_last_index=1) + 1
    return op.ArgMax(is_content), end, op.ReduceSum(is_content)


@script
def find_unpadded_window(pixels: Floats) -> tuple[Integers, Integers]:
    """Return the (top, left) and (bottom, right) of `learner.ops.crops.find_unpadded_window`."""
    is_black = op.Cast(op.ReduceMax(pixels, [0], keepdims=0) <= MAX_PADDING_VALUE, to=FLOAT)
    top, bottom, row_count = find_content_span(op.ReduceMean(is_black, [1], keepdims=0))
    left, right, column_count = find_content_span(op.ReduceMean(is_black, [0], keepdims=0))
    has_content = op.Min(row_count, column_count) >= MIN_UNPADDED_SIDE
    start = op.Where(has_content, op.Concat(top, left, axis=0), 0)
    return start, op.Where(has_content, op.Concat(bottom, right, axis=0), get_size(pixels))


@script
def to_close_up_positions(positions: Floats, centre: Floats, side: Floats, size: Floats) -> Floats:
    return (positions - centre) * size / side + (size - 1.0) / 2.0


@script
def compute_blend_weights(positions: Floats, size: Floats) -> Floats:
    """Return one axis of `build_blend_weights`, at `positions` in the close-up."""
    return op.Clip(op.Min(positions, size - 1.0 - positions) * 8.0 / size, 0.0, 1.0)


@script
def plan_close_ups(probabilities: Floats, size: Floats, max_count: Integers) -> Floats:
    """Return the regions (regions, 3) that `close_ups.plan_close_ups` chooses."""
    boxes = find_component_boxes(1.0 - probabilities[0] > REFINEMENT_THRESHOLD, max_count)
    longest_side = op.Cast(op.ReduceMax(get_size(probabilities), keepdims=0), to=FLOAT)
    xs = (boxes[:, 0:1] + boxes[:, 2:3]) / 2.0
    ys = (boxes[:, 1:2] + boxes[:, 3:4]) / 2.0
    extents = op.Max(boxes[:, 2:3] - boxes[:, 0:1], boxes[:, 3:4] - boxes[:, 1:2])
    sides = op.Min(1.5 * extents + 0.12 * longest_side, 0.9 * longest_side)
    box_count = op.Shape(boxes)[0]
    indices = op.Unsqueeze(op.Range(0, box_count, 1), [1])
    is_planned = xs * 0.0
    for index in range(box_count):
        box = op.Gather(boxes, index)
        rows = to_close_up_positions(op.Range(box[1], box[3], 1.0), ys, sides, size)
        columns = to_close_up_positions(op.Range(box[0], box[2], 1.0), xs, sides, size)
        row_weights = op.Transpose(compute_blend_weights(rows, size) * is_planned)
        covered_weight = op.ReduceMin(row_weights @ compute_blend_weights(columns, size))
        is_needed = (indices == index) & (covered_weight <= MIN_COVERED_WEIGHT)
        is_planned = is_planned + op.Cast(is_needed, to=FLOAT)
    return op.Compress(op.Concat(ys, xs, sides, axis=1), is_planned[:, 0] > 0.0, axis=0)


@script
def extract_region(pixels: Floats, region: Floats, size: Integers) -> Floats:
    """See `CropRegion.extract`."""
    warp_size = size * op.Cast(op.Ceil(region[2] / op.Cast(size, to=FLOAT) / 1.5), to=INT64)
    warp_side = op.Cast(warp_size, to=FLOAT)
    offsets = (get_positions(warp_size) - (warp_side - 1.0) / 2.0) * region[2] / warp_side
    warped = sample_rows(sample_rows(pixels, region[0] + offsets), region[1] + offsets)
    return round_pixels(resize_by_area(round_pixels(warped), op.Expand(size, [2])))


@script
def build_paste_matrix(length: Integers, centre: Floats, side: Floats, size: Integers) -> Floats:
    """Return the matrix (length, size) that weights a close-up's axis and maps it to the photo."""
    close_up_side = op.Cast(size, to=FLOAT)
    sources = get_positions(size)
    targets = to_close_up_positions(get_positions(length), centre, side, close_up_side)
    interpolation = op.Relu(1.0 - op.Abs(op.Unsqueeze(targets, [1]) - sources))
    return interpolation * compute_blend_weights(sources, close_up_side)


@script
def paste_region(close_up: Floats, region: Floats, photo_size: Integers) -> Floats:
    """Return the planes of `close_up` times its blend weights, at their position in the photo."""
    size = op.Shape(close_up)[1]
    rows = build_paste_matrix(photo_size[0], region[0], region[2], size)
    columns = build_paste_matrix(photo_size[1], region[1], region[2], size)
    return rows @ close_up @ op.Transpose(columns)
