"""Slices."""

from functools import partial

import numpy as np

from graphrewrite.core.dimensions import Dim, is_symbolic
from graphrewrite.core.node import Value
from graphrewrite.core.types import FLOAT32, INT8, INT16, INT32, TensorType
from graphrewrite.generators.tflite.ranks import MOST_AXES, axis_by_axis
from graphrewrite.importers.tflite.spelling import emit, indices
from graphrewrite.importers.tflite.table import writes
from graphrewrite.ops.movement import SliceParameters, Span, reshape

_FAR = 2**30
"""A bound that lies past the end of any axis, yet doesn't overflow 32 bits when a length is added."""


@writes(SliceParameters)
def write_slice(node: SliceParameters, y: TensorType, x: Value) -> Value:
    if y.shape != node.sizes:
        return reshape(node.but(shape=None)(x), y.shape)
    contiguous = set(node.steps) == {1} and x.dtype in (FLOAT32, INT8, INT16, INT32)
    if x.rank > (5 if contiguous else MOST_AXES):
        cut = (axis for axis in range(x.rank) if node.sizes[axis] != x.shape[axis] or node.steps[axis] < 0)
        return axis_by_axis(x, cut, partial(_slice_middle, node))
    sizes = [
        -1 if type(s.size) is Dim and s.start + s.size == n else s.size
        for s, n in zip(node.spans, x.shape, strict=True)
    ]
    if contiguous and (x.rank > MOST_AXES or not is_symbolic([*node.starts, *sizes])):
        return emit("SLICE", y, x, indices(node.starts), indices(sizes))
    if is_symbolic([*node.starts, *node.sizes]):
        bounds = zip(*map(Span.bounds, node.spans, x.shape), strict=True)
        firsts, lasts = ([n if type(n) is Dim else int(np.clip(n, -_FAR, _FAR)) for n in side] for side in bounds)
        return emit("STRIDED_SLICE", y, x, indices(firsts), indices(lasts), indices(node.steps))
    axes = zip(node.starts, node.sizes, node.steps, strict=True)
    stops = [start + (size - 1) * step + (1 if step > 0 else -1) if size else start for start, size, step in axes]
    to_the_front = sum(1 << axis for axis, stop in enumerate(stops) if stop < 0)
    return emit("STRIDED_SLICE", y, x, indices(node.starts), indices(stops), indices(node.steps), end_mask=to_the_front)


def _slice_middle(node: SliceParameters, view: Value, axis: int) -> Value:
    sizes = view.shape[0], node.sizes[axis], view.shape[2]
    return SliceParameters((0, node.starts[axis], 0), sizes, (1, node.steps[axis], 1))(view)
