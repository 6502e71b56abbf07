"""Slices."""

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.types import FLOAT32, INT8, INT16, INT32, TensorType
from graphrewrite.importers.tflite.spelling import emit, indices
from graphrewrite.importers.tflite.table import writes
from graphrewrite.ops.movement import SliceParameters, reshape


@writes(SliceParameters)
def write_slice(node: SliceParameters, y: TensorType, x: Value) -> Value:
    if y.shape != node.sizes:
        return reshape(node.but(shape=None)(x), y.shape)
    require(x.rank <= 5, "TFLite slices at most 5 axes")
    if set(node.steps) == {1} and x.dtype in (FLOAT32, INT8, INT16, INT32):
        return emit("SLICE", y, x, indices(node.starts), indices(node.sizes))
    axes = zip(node.starts, node.sizes, node.steps, strict=True)
    stops = [start + (size - 1) * step + (1 if step > 0 else -1) if size else start for start, size, step in axes]
    to_the_front = sum(1 << axis for axis, stop in enumerate(stops) if stop < 0)
    return emit("STRIDED_SLICE", y, x, indices(node.starts), indices(stops), indices(node.steps), end_mask=to_the_front)
