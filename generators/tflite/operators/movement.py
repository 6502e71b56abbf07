"""Operators that change a tensor's shape, join tensors or part them."""

import math

import numpy as np

from graphrewrite.core.dimensions import Dim, below
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant_like
from graphrewrite.core.types import INT8, INT32, TensorType
from graphrewrite.generators.tflite.fallbacks import is_wide, picked_in_floats
from graphrewrite.generators.tflite.ranks import MOST_AXES, axis_by_axis
from graphrewrite.importers.tflite.spelling import emit, emit_several, indices
from graphrewrite.importers.tflite.table import Results, writes
from graphrewrite.matchers.building import raised
from graphrewrite.ops.conversion import cast
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.lengths import LengthsParameters, RangeParameters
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
"""The most tensors that TensorFlow Lite Micro concatenates at once."""
_MIRRORS = ("reflect", "symmetric")


def _has_too_many_axes(x: Value) -> bool:
    """CMSIS-NN transposes and pads int8 in 4 axes at most. The other kernels take 5."""
    return x.rank > (MOST_AXES if x.dtype is INT8 else 5)


@writes(ReshapeParameters, IdentityParameters)
def write_reshape(node: ReshapeParameters | IdentityParameters, y: TensorType, x: Value) -> Value:
    stated = [-1 if type(length) is Dim else length for length in y.shape]
    return emit("RESHAPE", y, x, indices(stated if stated.count(-1) <= 1 else y.shape), new_shape=stated)


@writes(LengthsParameters)
def write_wide_lengths(node: LengthsParameters, y: TensorType) -> Value:
    return cast(node.but(dtype=INT32)(), y.dtype)


@writes(RangeParameters)
def write_range(node: RangeParameters, y: TensorType) -> Value:
    if y.dtype is not INT32:
        return cast(node.but(dtype=INT32)(), y.dtype)
    return emit("RANGE", y, *map(indices, (node.start, node.start + node.count * node.step, node.step)))


@writes(TransposeParameters)
def write_transpose(node: TransposeParameters, y: TensorType, x: Value) -> Value:
    """A transpose with too many axes moves one axis at a time."""
    if list(node.perm) == sorted(node.perm):  # CMSIS-NN transposes a matrix whatever the permutation says.
        return x
    if not _has_too_many_axes(x):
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
    if y.rank <= 5:
        return emit("BROADCAST_TO", y, x, indices(y.shape))
    x = reshape(x, raised(x.shape, y.rank))
    return TileParameters(tuple(new if old == 1 else 1 for old, new in zip(x.shape, y.shape, strict=True)))(x)


@writes(TileParameters)
def write_tile(node: TileParameters, y: TensorType, x: Value) -> Value:
    """It is written as broadcasts, since TensorFlow Lite Micro has no TILE."""
    for axis, count in enumerate(node.repeats):
        if count != 1:
            rows = reshape(x, (math.prod(x.shape[:axis]), 1, -1))
            repeated = ExpandParameters((rows.shape[0], count, rows.shape[2]))(rows)
            x = reshape(repeated, y.shape[: axis + 1] + x.shape[axis + 1 :])
    return x


@writes(PadParameters)
def write_pad(node: PadParameters, y: TensorType, x: Value) -> Value:
    if _has_too_many_axes(x):
        padded = (axis for axis, pads in enumerate(node.pads) if any(pads))
        return axis_by_axis(x, padded, lambda view, axis: node.but(pads=((0, 0), node.pads[axis], (0, 0)))(view))
    if node.mode == "constant":
        if node.value == 0:
            return emit("PAD", y, x, indices(node.pads))
        value = constant_like(x, x.qtype.quantize([node.value]) if x.qtype else [node.value])
        return emit("PADV2", y, x, indices(node.pads), value)
    if is_wide(x):
        return picked_in_floats(node, y, x)
    if node.mode in _MIRRORS and not any(
        below(n - 1, max(pads)) for pads, n in zip(node.pads, x.shape, strict=True) if n
    ):
        return emit("MIRROR_PAD", y, x, indices(node.pads), mode=_MIRRORS.index(node.mode))
    for axis, pads in enumerate(node.pads):
        if any(pads):
            x = GatherParameters(axis)(x, indices(np.pad(np.arange(x.shape[axis]), pads, node.mode)))
    return x
