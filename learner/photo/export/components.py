"""Connected components as graph nodes: a union-find over the horizontal runs of a mask."""

from learner.photo.export.opset import FLOAT, INT64, Bools, Floats, Integers, op, script


@script
def label_runs(mask: Bools) -> tuple[Integers, Integers, Integers, Integers]:
    """Label the 8-connected components of `mask` (height, width), padded by one pixel.

    Returns:
        Each padded pixel's run, flattened, where run 0 is the background; each run's first flat
        index, and that after its last; and each run's component, named by its first run.
    """
    padded = op.Pad(op.Cast(mask, to=INT64), [1, 1, 1, 1])
    width = op.Shape(padded)[1]
    flat = op.Reshape(padded, [-1])
    zero = op.Constant(value_ints=[0])
    steps = op.Concat(zero, flat[1:] - flat[:-1], axis=0)
    is_start = steps > 0
    run_ids = op.CumSum(op.Cast(is_start, to=INT64), 0) * flat
    starts = op.Concat(zero, op.Squeeze(op.NonZero(is_start), [0]), axis=0)
    ends = op.Concat(zero, op.Squeeze(op.NonZero(steps < 0), [0]), axis=0)
    parents = op.Range(0, op.Size(starts), 1)

    # Of two touching runs, the one that starts later has the other above or below its start.
    offsets = op.Constant(value_ints=[-1, -1, 1, 1]) * width - op.Constant(value_ints=[1, 0, 1, 0])
    neighbours = op.Gather(run_ids, op.Max(op.Unsqueeze(starts, [1]) + offsets, 0))
    own = op.Expand(op.Unsqueeze(parents, [1]), op.Shape(neighbours))
    first = op.Reshape(own, [-1])
    second = op.Reshape(op.Where((neighbours > 0) & (own > 0), neighbours, own), [-1])
    has_changed = op.Size(starts) > 1
    while has_changed:
        first_roots = op.Gather(parents, first)
        second_roots = op.Gather(parents, second)
        merged = op.ScatterElements(
            parents,
            op.Max(first_roots, second_roots),
            op.Min(first_roots, second_roots),
            reduction="min",
        )
        compressed = op.Gather(merged, merged)
        has_changed = op.ReduceMax(parents - compressed, keepdims=0) > 0
        parents = compressed
    return run_ids, starts, ends, parents


@script
def find_component_boxes(mask: Bools, max_count: Integers) -> Floats:
    """Return left, top, right and bottom (boxes, 4) of the largest components, largest first."""
    _, starts, ends, components = label_runs(mask)
    width = op.Shape(mask)[1] + 2
    zeros = starts * 0
    rows = starts / width - 1
    left = op.ScatterElements(zeros + width, components, starts % width - 1, reduction="min")
    right = op.ScatterElements(zeros, components, ends % width - 1, reduction="max")
    bottom = op.ScatterElements(zeros, components, rows + 1, reduction="max")
    areas = op.ScatterElements(zeros, components, ends - starts, reduction="add")
    box_count = op.Min(op.ReduceSum(op.Cast(areas > 0, to=INT64)), max_count)
    _, order = op.TopK(areas, box_count)
    boxes = op.Reshape(op.Concat(left, rows, right, bottom, axis=0), [4, -1])
    return op.Cast(op.Gather(op.Transpose(boxes), order), to=FLOAT)


@script
def remove_faint_components(foreground: Floats, threshold: Floats, min_peak: Floats) -> Floats:
    """Zero each component of `foreground > threshold` that nowhere exceeds `min_peak`."""
    run_ids, starts, _, components = label_runs(foreground > threshold)
    labels = op.Gather(components, run_ids)
    padded = op.Pad(foreground, [1, 1, 1, 1])
    is_background = op.Cast(starts == 0, to=FLOAT)  # a peak of 1, so that it is kept
    peaks = op.ScatterElements(is_background, labels, op.Reshape(padded, [-1]), reduction="max")
    is_kept = op.Reshape(op.Gather(op.Cast(peaks > min_peak, to=FLOAT), labels), op.Shape(padded))
    return foreground * is_kept[1:-1, 1:-1]
