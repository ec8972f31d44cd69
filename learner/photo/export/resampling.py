"""OpenCV's resampling, for planes (planes, height, width) and sizes (height, width)."""

from learner.photo.export.opset import FLOAT, INT64, Floats, Integers, op, script


@script
def get_size(planes: Floats) -> Integers:
    return op.Shape(planes, start=1)


@script
def get_positions(count: Integers) -> Floats:
    return op.Cast(op.Range(0, count, 1), to=FLOAT)


@script
def round_pixels(planes: Floats) -> Floats:
    return op.Clip(op.Round(planes), 0.0, 255.0)


@script
def average_rows(planes: Floats, row_count: Integers) -> Floats:
    """Average by area to `row_count` rows, and transpose to (planes, width, row_count)."""
    height = op.Cast(op.Shape(planes)[1], to=FLOAT)
    scale = height / op.Cast(row_count, to=FLOAT)
    edges = get_positions(row_count + 1) * scale
    rows = op.Min(op.Floor(edges), height - 1.0)
    indices = op.Cast(rows, to=INT64)
    whole_rows = op.Gather(op.CumSum(planes, 1, exclusive=1), indices, axis=1)
    integral = whole_rows + op.Unsqueeze(edges - rows, [1]) * op.Gather(planes, indices, axis=1)
    return op.Transpose((integral[:, 1:] - integral[:, :-1]) / scale, perm=[0, 2, 1])


@script
def resize_by_area(planes: Floats, size: Integers) -> Floats:
    return average_rows(average_rows(planes, size[0]), size[1])


@script
def resize_linear(planes: Floats, size: Integers) -> Floats:
    sizes = op.Concat(op.Shape(planes, end=1), size, axis=0)
    return op.Resize(planes, None, None, sizes, mode="linear")


@script
def sample_rows(planes: Floats, positions: Floats) -> Floats:
    """Interpolate bicubically at the rows `positions`, reflecting at the border, and transpose."""
    column = op.Unsqueeze(positions, [1])
    taps = op.Floor(column) + op.Constant(value_floats=[-1.0, 0.0, 1.0, 2.0])
    distance = op.Abs(taps - column)
    weights = op.Where(  # Keys's kernel, with a = -0.75
        distance <= 1.0,
        (1.25 * distance - 2.25) * distance * distance + 1.0,
        ((3.75 - 0.75 * distance) * distance - 6.0) * distance + 3.0,
    )
    period = op.Max(2 * op.Shape(planes)[1] - 2, 1)
    folded = op.Mod(op.Abs(op.Cast(taps, to=INT64)), period)
    rows = op.Gather(planes, op.Min(folded, period - folded), axis=1)
    return op.Transpose(op.Squeeze(op.Unsqueeze(weights, [1]) @ rows, [2]), perm=[0, 2, 1])


@script
def resize_rows_cubic(planes: Floats, row_count: Integers) -> Floats:
    height = op.Cast(op.Shape(planes)[1], to=FLOAT)
    positions = (get_positions(row_count) + 0.5) * height / op.Cast(row_count, to=FLOAT) - 0.5
    return sample_rows(op.Pad(planes, [0, 2, 0, 0, 2, 0], mode="edge"), positions + 2.0)


@script
def resize_pixels(pixels: Floats, size: Integers) -> Floats:
    """See `learner.ops.resize.resize`."""
    if op.ReduceProd(size) < op.ReduceProd(get_size(pixels)):
        resized = resize_by_area(pixels, size)
    else:  # several times as fast as ONNX Runtime's bicubic Resize
        resized = resize_rows_cubic(resize_rows_cubic(pixels, size[0]), size[1])
    return round_pixels(resized)


@script
def resize_planes(planes: Floats, size: Integers) -> Floats:
    """See `learner.ops.resize.resize_planes`."""
    if op.ReduceProd(size) < op.ReduceProd(get_size(planes)):
        resized = resize_by_area(planes, size)
    else:
        resized = resize_linear(planes, size)
    return resized
