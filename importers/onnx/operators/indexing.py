"""Operators that take or give indices, and those that pick elements by their places."""

import math
from collections.abc import Sequence
from typing import get_args

import numpy as np

from graphrewrite.core.errors import check
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT64
from graphrewrite.importers.onnx.node import Node
from graphrewrite.importers.onnx.operators.windows import window
from graphrewrite.importers.onnx.table import reads
from graphrewrite.ops import indexing
from graphrewrite.ops.axes import normalized
from graphrewrite.ops.binary import EqualParameters, LessParameters, WhereParameters, add, as_value, div
from graphrewrite.ops.conversion import cast, reinterpret
from graphrewrite.ops.elementary import ModParameters
from graphrewrite.ops.indexing import GatherElementsParameters, GatherParameters
from graphrewrite.ops.movement import ExpandParameters, reshape, sliced, unsqueezed
from graphrewrite.ops.pooling import MaxPoolParameters


def _scattered(node: Node, layer: indexing.Scatter, x: Value, indices: Value, updates: Value) -> Sequence[Value]:
    if node.text("reduction", "") != "mean":
        return layer.but(reduction=node.choice("reduction", *get_args(indexing.Combination))).apply(x, indices, updates)
    require(x.dtype.is_float, "it averages integers")
    adding = layer.but(reduction="add")
    own, each = (ExpandParameters(value.shape)(as_value(1, x)) for value in (x, updates))
    return node.as_one(div(adding(x, indices, updates), adding(own, indices, each)))


@reads("Gather", quantized=True)
def gather(node: Node, x: Value, indices: Value) -> Value:
    return GatherParameters(node.axis(x.rank, 0))(x, reinterpret(indices, None))


@reads("GatherElements")
def gather_elements(node: Node, x: Value, indices: Value) -> Value:
    return GatherElementsParameters(node.axis(x.rank, 0))(x, indices)


@reads("GatherND")
def gather_slices(node: Node, x: Value, indices: Value) -> Value:
    return indexing.GatherNDParameters(node.integer("batch_dims", 0))(x, indices)


@reads("ScatterElements", "Scatter")
def scatter_elements(node: Node, x: Value, indices: Value, updates: Value) -> Sequence[Value]:
    return _scattered(node, indexing.ScatterElementsParameters(axis=node.axis(x.rank, 0)), x, indices, updates)


@reads("ScatterND")
def scatter_slices(node: Node, x: Value, indices: Value, updates: Value) -> Sequence[Value]:
    return _scattered(node, indexing.ScatterNDParameters(), x, indices, updates)


@reads("TensorScatter")
def update_cache(node: Node, cache: Value, update: Value, starts: Value | None = None) -> Sequence[Value]:
    axis = node.axis(cache.rank, -2)
    node.table(update.shape[axis])
    places = constant(np.arange(update.shape[axis]).reshape(-1, *[1] * (cache.rank - 1 - axis)))
    if starts:
        places = add(reshape(starts, [-1, *[1] * (cache.rank - 1)]), places)
    if node.choice("mode", "linear", "circular") == "circular":
        places = ModParameters()(places, as_value(cache.shape[axis], places))
    scatter = indexing.ScatterElementsParameters(axis=axis)
    return node.as_one(scatter(cache, ExpandParameters(update.shape)(places), update))


@reads("ArgMax", "ArgMin", quantized=True)
def extreme(node: Node, x: Value) -> Value:
    keep_dims, last = node.flag("keepdims", True), node.flag("select_last_index")
    return indexing.ArgMaxParameters(node.axis(x.rank, 0), keep_dims, node.op_type == "ArgMax", last)(x)


@reads("TopK", quantized=True)
def top_k(node: Node, x: Value, k: Value | None = None) -> Sequence[Value]:
    count = node.lengths(k).item() if k else node.integer("k")
    return indexing.TopKParameters(node.axis(x.rank, -1), count, node.flag("largest", True)).apply(x)


@reads("OneHot")
def one_hot(node: Node, indices: Value, depth: Value, values: Value) -> Sequence[Value]:
    count, axis = int(node.scalar(depth)), node.axis(indices.rank + 1, -1)
    node.table(count)
    wanted = unsqueezed(cast(indices, INT64), axis)
    wanted = WhereParameters()(LessParameters()(wanted, as_value(0, wanted)), add(wanted, count), wanted)
    hot = EqualParameters()(wanted, constant(np.arange(count).reshape(-1, *[1] * (indices.rank - axis))))
    return node.as_one(WhereParameters()(hot, sliced(values, slice(1, 2)), sliced(values, slice(0, 1))))


@reads("Trilu")
def triangle(node: Node, x: Value, k: Value | None = None) -> Sequence[Value]:
    check(x.rank >= 2, "it needs matrices")
    node.table(*x.shape[-2:])
    rows, columns = np.indices(x.shape[-2:], sparse=True)
    diagonal = node.scalar(k) if k else 0
    kept = columns - rows >= diagonal if node.flag("upper", True) else columns - rows <= diagonal
    return node.as_one(WhereParameters()(constant(kept), x, as_value(0, x)))


@reads("Compress")
def compress(node: Node, x: Value, condition: Value) -> Value:
    picked = constant(np.flatnonzero(node.array(condition)), INT64)
    if "axis" in node.attributes:
        return GatherParameters(node.axis(x.rank))(x, picked)
    return GatherParameters(0)(reshape(x, [-1]), picked)


@reads("NonZero")
def non_zero(node: Node, x: Value) -> Value:
    node.table(x.rank, x.size if node.known(x) is not None else 0)
    require(x.rank, "its input is a scalar")
    return constant(np.array(np.nonzero(node.array(x))), INT64)


@reads("ReverseSequence")
def reverse_sequence(node: Node, x: Value, lengths: Value) -> Sequence[Value]:
    time = normalized(node.integer("time_axis", 0), 2)
    node.table(x.shape[time], lengths.size)
    steps, ends = np.arange(x.shape[time])[:, None], np.array(node.listed(lengths))
    places = np.where(steps < ends, ends - 1 - steps, steps)
    places = (places.T if time else places).reshape(*x.shape[:2], *[1] * (x.rank - 2))
    return node.as_one(GatherElementsParameters(time)(x, ExpandParameters(x.shape)(constant(places))))


@reads("Col2Im")
def fold_columns(node: Node, x: Value, image_shape: Value, block_shape: Value) -> Sequence[Value]:
    image, block = node.listed(image_shape), node.listed(block_shape)
    layer = MaxPoolParameters(block, **window(node, image, block))
    node.table(*image)
    node.table(*layer.positions((1, 1, *image), block), *block)
    pixels, planes = math.prod(image), x.shape[0] * x.shape[1] // math.prod(block)
    places = layer.patches(np.arange(pixels).reshape(1, 1, *image), block, pixels).reshape(-1, math.prod(block))
    updates = reshape(x, [planes, -1])
    spread = ExpandParameters(updates.shape)(constant(places.T.ravel()))
    zeros = ExpandParameters((planes, pixels + 1))(as_value(0, x))  # The last column takes what falls on padding.
    sums = indexing.ScatterElementsParameters("add", 1)(zeros, spread, updates)
    return node.as_one(reshape(sliced(sums, slice(None), slice(pixels)), [x.shape[0], -1, *image]))


@reads("MaxUnpool")
def max_unpool(node: Node, x: Value, indices: Value, wanted: Value | None = None) -> Sequence[Value]:
    kernel = node.integers("kernel_shape")
    rank = len(kernel)
    strides, pads = node.integers("strides", (1,) * rank), node.integers("pads", (0,) * 2 * rank)
    axes = zip(x.shape[2:], strides, kernel, pads[:rank], pads[rank:], strict=True)
    shape = (*x.shape[:2], *((n - 1) * stride + size - before - after for n, stride, size, before, after in axes))
    require(not wanted or node.listed(wanted) == shape, "runtimes disagree on its output_shape")
    zeros = ExpandParameters((math.prod(shape),))(as_value(0, x))
    return node.as_one(
        reshape(indexing.ScatterElementsParameters()(zeros, *(reshape(v, [-1]) for v in (indices, x))), shape)
    )
