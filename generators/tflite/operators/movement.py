"""Operators that change a tensor's shape, join tensors or part them."""

import math

import numpy as np

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant_like
from graphrewrite.core.types import TensorType
from graphrewrite.generators.tflite.fallbacks import is_wide, picked_in_floats
from graphrewrite.importers.tflite.spelling import emit, emit_several, indices
from graphrewrite.importers.tflite.table import Results, writes
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.movement import (
    ConcatParameters,
    ExpandParameters,
    IdentityParameters,
    PadParameters,
    ReshapeParameters,
    SplitParameters,
    TileParameters,
    TransposeParameters,
    reshape,
    transpose,
)

_MOST_PARTS = 10
"""That TensorFlow Lite Micro concatenates at once."""
_MOST_AXES = 5
"""That it transposes or pads at once. A longer transpose moves one axis at a time."""
_MIRRORS = ("reflect", "symmetric")


@writes(ReshapeParameters, IdentityParameters)
def write_reshape(node: ReshapeParameters | IdentityParameters, y: TensorType, x: Value) -> Value:
    return emit("RESHAPE", y, x, indices(y.shape), new_shape=list(y.shape))


@writes(TransposeParameters)
def write_transpose(node: TransposeParameters, y: TensorType, x: Value) -> Value:
    if x.rank <= _MOST_AXES:
        return emit("TRANSPOSE", y, x, indices(node.perm))
    order = [axis for axis in range(x.rank) if x.shape[axis] != 1]
    wanted, lengths = [axis for axis in node.perm if axis in order], x.shape
    for place, axis in enumerate(wanted):
        if (found := order.index(axis)) != place:
            groups = order[:place], order[place:found], [axis], order[found + 1 :]
            x = transpose(reshape(x, [math.prod(lengths[a] for a in group) for group in groups]), (0, 2, 1, 3))
            order.insert(place, order.pop(found))
    return reshape(x, y.shape)


@writes(ConcatParameters)
def write_concat(node: ConcatParameters, y: TensorType, *parts: Value) -> Value:
    if len(parts) > _MOST_PARTS:
        return node(*(node(*parts[first : first + _MOST_PARTS]) for first in range(0, len(parts), _MOST_PARTS)))
    return emit("CONCATENATION", y, *parts, axis=node.axis) if len(parts) > 1 else parts[0]


@writes(SplitParameters)
def write_split(node: SplitParameters, y: TensorType, x: Value) -> Results:
    types, count = node.infer(x.type), len(node.sizes)
    if len(set(node.sizes)) == 1:
        return emit_several("SPLIT", types, indices(node.axis), x, num_splits=count)
    return emit_several("SPLIT_V", types, x, indices(node.sizes), indices(node.axis), num_splits=count)


@writes(ExpandParameters)
def write_expand(node: ExpandParameters, y: TensorType, x: Value) -> Value:
    return emit("BROADCAST_TO", y, x, indices(y.shape))


@writes(TileParameters)
def write_tile(node: TileParameters, y: TensorType, x: Value) -> Value:
    """As broadcasts, since TensorFlow Lite Micro has no TILE."""
    for axis, count in enumerate(node.repeats):
        if count != 1:
            rows = reshape(x, (math.prod(x.shape[:axis]), 1, -1))
            repeated = ExpandParameters((rows.shape[0], count, rows.shape[2]))(rows)
            x = reshape(repeated, y.shape[: axis + 1] + x.shape[axis + 1 :])
    return x


@writes(PadParameters)
def write_pad(node: PadParameters, y: TensorType, x: Value) -> Value:
    require(x.rank <= _MOST_AXES, f"TFLite pads at most {_MOST_AXES} axes")
    if node.mode == "constant":
        if node.value == 0:
            return emit("PAD", y, x, indices(node.pads))
        value = constant_like(x, x.qtype.quantize([node.value]) if x.qtype else [node.value])
        return emit("PADV2", y, x, indices(node.pads), value)
    if is_wide(x):
        return picked_in_floats(node, y, x)
    if node.mode in _MIRRORS and all(max(pads) < max(n, 1) for pads, n in zip(node.pads, x.shape, strict=True)):
        return emit("MIRROR_PAD", y, x, indices(node.pads), mode=_MIRRORS.index(node.mode))
    for axis, pads in enumerate(node.pads):
        if any(pads):
            x = GatherParameters(axis)(x, indices(np.pad(np.arange(x.shape[axis]), pads, node.mode)))
    return x
