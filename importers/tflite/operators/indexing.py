"""Operators that take or give indices."""

import numpy as np

from graphrewrite.core import limits
from graphrewrite.core.errors import check
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant_like
from graphrewrite.core.types import INT32, INT64
from graphrewrite.importers.tflite.layer import OperatorView, axis_of, integers
from graphrewrite.importers.tflite.table import Results, reads
from graphrewrite.ops.axes import normalized
from graphrewrite.ops.binary import MaximumParameters, MinimumParameters, add
from graphrewrite.ops.conversion import dequantize, reinterpret
from graphrewrite.ops.indexing import (
    ArgMaxParameters,
    GatherNDParameters,
    GatherParameters,
    ScatterNDParameters,
    TopKParameters,
)
from graphrewrite.ops.movement import reshape, sliced, transpose


def _plain(positions: Value) -> Value:
    check(positions.dtype.is_integer, f"indices can't be {positions.dtype}")
    return reinterpret(positions, None)


@reads("GATHER")
def read_gather(layer: OperatorView, x: Value, positions: Value) -> Value:
    axis, positions = normalized(layer["axis"], x.rank), _plain(positions)
    batch = layer["batch_dims"] + positions.rank * (layer["batch_dims"] < 0)
    if not batch:
        return GatherParameters(axis)(x, positions)
    check(0 < batch <= min(axis, positions.rank), f"it can't have {batch} batch axes")
    between, picked = range(batch, axis), range(batch, positions.rank)
    brought_forward = transpose(x, (*range(batch), axis, *between, *range(axis + 1, x.rank)))
    y = GatherNDParameters(batch)(brought_forward, reshape(positions, (*positions.shape, 1)))
    moved = range(positions.rank, positions.rank + len(between))
    return transpose(y, (*range(batch), *moved, *picked, *range(moved.stop, y.rank)))


@reads("EMBEDDING_LOOKUP")
def read_embedding(layer: OperatorView, positions: Value, table: Value) -> Value:
    to_floats = table.qtype and layer.result.dtype.is_float
    if table.per_channel and to_floats:
        return GatherParameters(0)(dequantize(table), _plain(positions))
    rows = GatherParameters(0)(table, _plain(positions))
    return dequantize(rows) if to_floats else rows


@reads("GATHER_ND")
def read_gather_nd(layer: OperatorView, x: Value, positions: Value) -> Value:
    return GatherNDParameters()(x, _plain(positions))


@reads("DYNAMIC_UPDATE_SLICE")
def read_update_slice(layer: OperatorView, x: Value, update: Value, start: Value) -> Value:
    fits = x.rank == update.rank == start.size > 0 and all(np.less_equal(update.shape, x.shape))
    check(fits and update.dtype is x.dtype, f"{update.type} from {start.type} doesn't fit into {x.type}")
    check(8 * update.size * x.rank <= limits.MAX_FOLDED_BYTES, "its update is too large")
    room = np.subtract(x.shape, update.shape)
    depth = max(np.flatnonzero(room), default=0) + 1
    corner = reshape(_plain(start), [-1])
    corner = MinimumParameters()(MaximumParameters()(corner, constant_like(corner, 0)), constant_like(corner, room))
    places = add(sliced(corner, slice(depth)), np.moveaxis(np.indices(update.shape[:depth]), 0, -1))
    return layer.as_one([x, update, start], ScatterNDParameters()(x, places, reinterpret(update, x.qtype)))


@reads("ARG_MAX", "ARG_MIN")
def read_arg_max(layer: OperatorView, x: Value, axis: Value) -> Value:
    require(layer.result.dtype in (INT32, INT64), f"its result is {layer.result.dtype}")
    along = axis_of(axis, x.rank)
    return ArgMaxParameters(along, largest=layer.operator.code == "ARG_MAX", dtype=layer.result.dtype)(x)


@reads("TOPK_V2")
def read_top_k(layer: OperatorView, x: Value, k: Value) -> Results:
    return TopKParameters(normalized(-1, x.rank), integers(k, "k", 1)[0], dtype=INT32).apply(x)
