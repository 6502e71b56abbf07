"""Operators that take or give indices."""

import math

import numpy as np

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT32, TensorType
from graphrewrite.generators.tflite.fallbacks import is_wide, picked_in_floats
from graphrewrite.importers.tflite import schema
from graphrewrite.importers.tflite.spelling import emit, emit_several, indices
from graphrewrite.importers.tflite.table import Results, writes
from graphrewrite.ops.axes import inverse
from graphrewrite.ops.binary import LessParameters, add, mul, sub
from graphrewrite.ops.conversion import cast, in_dtype
from graphrewrite.ops.indexing import (
    ArgMaxParameters,
    GatherElementsParameters,
    GatherNDParameters,
    GatherParameters,
    TopKParameters,
)
from graphrewrite.ops.movement import reshape, sliced_along, transpose


def _narrowed(positions: Value, lengths: int | tuple[int, ...]) -> Value:
    """Indices as int32. Constant ones are made to count from the start."""
    if positions.data is not None:
        return indices(np.where(positions.data < 0, positions.data + lengths, positions.data))
    return in_dtype(positions, INT32)


@writes(GatherParameters)
def write_gather(node: GatherParameters, y: TensorType, x: Value, positions: Value) -> Value:
    if is_wide(x):
        return picked_in_floats(node, y, x, positions)
    return emit("GATHER", y, x, _narrowed(positions, x.shape[node.axis]), axis=node.axis)


@writes(GatherElementsParameters)
def write_gather_elements(node: GatherElementsParameters, y: TensorType, x: Value, positions: Value) -> Value:
    """A gather from the flattened tensor. Each index is added to the place at which its line starts."""
    length, stride = x.shape[node.axis], math.prod(x.shape[node.axis + 1 :])
    grid = np.indices(positions.shape)
    grid[node.axis] = 0
    starts, steps = np.ravel_multi_index(tuple(grid), x.shape).ravel(), _narrowed(positions, length)
    if steps.data is not None:
        places = indices(starts + steps.data.ravel() * stride)
    else:
        steps = reshape(steps, [-1])
        from_the_end = cast(LessParameters()(steps, indices([0])), INT32)
        places = add(mul(add(steps, mul(from_the_end, length)), stride), starts)
    return reshape(GatherParameters(0)(reshape(x, [-1]), places), y.shape)


@writes(GatherNDParameters)
def write_gather_nd(node: GatherNDParameters, y: TensorType, x: Value, positions: Value) -> Value:
    if is_wide(x):
        return picked_in_floats(node, y, x, positions)
    batch, depth = node.batch_dims, positions.shape[-1]
    positions = _narrowed(positions, x.shape[batch : batch + depth])
    if batch:
        # Each batch's rows follow the last one's.
        starts = np.zeros((math.prod(x.shape[:batch]), depth))
        starts[:, 0] = np.arange(len(starts)) * x.shape[batch]
        positions = add(positions, starts.reshape(*x.shape[:batch], *[1] * (positions.rank - batch - 1), depth))
        x = reshape(x, (-1, *x.shape[batch + 1 :]))
    return emit("GATHER_ND", y, x, positions)


@writes(ArgMaxParameters)
def write_arg_max(node: ArgMaxParameters, y: TensorType, x: Value) -> Value:
    if is_wide(x):
        return picked_in_floats(node, y, x)
    if node.keep_dims:
        return reshape(node.but(keep_dims=False)(x), y.shape)
    if node.last:
        backwards = sliced_along(x, node.axis, None, None, -1)
        return sub(constant(x.shape[node.axis] - 1, y.dtype), node.but(last=False)(backwards))
    output_type = schema.numbers("TensorType")[y.dtype.name.upper()]
    return emit("ARG_MAX" if node.largest else "ARG_MIN", y, x, indices([node.axis]), output_type=output_type)


@writes(TopKParameters)
def write_top_k(node: TopKParameters, y: TensorType, x: Value) -> Results:
    require(node.largest, "TFLite finds only the greatest elements")
    if node.axis != x.rank - 1:
        perm = (*(axis for axis in range(x.rank) if axis != node.axis), node.axis)
        return [transpose(found, inverse(perm)) for found in node.but(axis=x.rank - 1).apply(transpose(x, perm))]
    values, places = emit_several("TOPK_V2", node.but(dtype=INT32).infer(x.type), x, indices(node.k))
    return values, cast(places, node.dtype)
