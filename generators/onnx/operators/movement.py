"""Operators that move or pick elements. They work on quantized integers as these are."""

import math
from collections.abc import Sequence

import numpy as np

from graphrewrite.core.dimensions import Dim, below, is_symbolic
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT32, INT64, Layout, Shape
from graphrewrite.generators.onnx.table import Context, Written, call, integers, writes
from graphrewrite.matchers.building import raised
from graphrewrite.ops import indexing, movement
from graphrewrite.ops.axes import with_length
from graphrewrite.ops.blocks import BlockShuffle, DepthToSpaceParameters
from graphrewrite.ops.conversion import in_dtype
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.lengths import LengthsParameters, RangeParameters, lengths_value

_ALLOWS_ZERO_SINCE = 14
_MOST_LISTED = 1024
"""The most indices of a Gather that stands for a slice."""


@writes(movement.IdentityParameters, quantized=True)
def identity(context: Context, node: Parameters, x: Value) -> Written:
    return call("Identity", x)


@writes(movement.ReshapeParameters, quantized=True)
def reshape(context: Context, node: movement.ReshapeParameters, x: Value) -> Written:
    if 0 in node.shape:
        empty = constant(np.empty([1 if type(length) is Dim else length for length in node.shape]), x.dtype, x.qtype)
        return movement.ExpandParameters(node.shape)(empty) if is_symbolic(node.shape) else empty
    return _reshape(context, x, node.shape)


def _reshape(context: Context, x: Value, shape: Shape) -> Written:
    """A symbolic length is 0 where it stays in its place, and one more can be -1. Only the others are computed."""
    if not is_symbolic(shape):
        return call("Reshape", x, integers(shape))
    if (added := _unit_axes(x.shape, shape)) is not None:
        return call("Unsqueeze", x, integers(added))
    if (dropped := _unit_axes(shape, x.shape)) is not None:
        return call("Squeeze", x, integers(dropped))
    kept = [0 if type(n) is Dim and x.shape[axis : axis + 1] == (n,) else n for axis, n in enumerate(shape)]
    if sum(type(length) is Dim for length in kept) <= 1:
        return call("Reshape", x, integers([-1 if type(length) is Dim else length for length in kept]))
    if quotient := next(filter(_is_over_a_symbol, shape), None):
        shape = with_length(shape, shape.index(quotient), -1)
    return call("Reshape", x, integers(shape), allowzero=1 if context.opset >= _ALLOWS_ZERO_SINCE else None)


def _is_over_a_symbol(length: int) -> bool:
    """Such a quotient takes several nodes to compute, and fails for the same lengths as a -1 does."""
    factor = length.factor if type(length) is Dim else None
    return factor is not None and factor.kind == "floor" and type(factor.operands[1]) is Dim


def _unit_axes(short: Shape, long: Shape) -> list[int] | None:
    """The axes of length 1 that the longer shape has besides those of the shorter, if that is all."""
    left, units = list(short), []
    for axis, length in enumerate(long):
        if left[:1] == [length]:
            del left[0]
        else:
            units.append(axis)
    return units if units and not left and all(long[axis] == 1 for axis in units) else None


@writes(movement.TransposeParameters, quantized=True)
def transpose(context: Context, node: movement.TransposeParameters, x: Value) -> Written:
    return call("Transpose", x, perm=node.perm or None)


@writes(movement.SliceParameters, quantized=True)
def slice_of(context: Context, node: movement.SliceParameters, x: Value) -> Written:
    axes = [axis for axis in range(x.rank) if (node.sizes[axis], node.steps[axis]) != (x.shape[axis], 1)]
    shape = context.result.shape
    if not axes:
        return _reshape(context, x, shape)
    if shape != node.sizes:
        return _gathered(node, x, axes, shape) or movement.reshape(node.but(shape=None)(x), shape)
    starts, ends = zip(*(node.spans[axis].bounds(x.shape[axis]) for axis in axes), strict=True)
    return call("Slice", x, *map(integers, (starts, ends, axes, [node.steps[axis] for axis in axes])))


def _gathered(node: movement.SliceParameters, x: Value, axes: Sequence[int], shape: Sequence[int]) -> Written:
    """A Gather slices one axis and reshapes it in one node."""
    axis = axes[0]
    end, size = len(shape) - (x.rank - 1 - axis), node.sizes[axis]
    start = node.starts[axis] - (x.shape[axis] if is_symbolic([node.starts[axis]]) else 0)
    if len(axes) > 1 or end < axis or (*shape[:axis], size, *shape[end:]) != node.sizes:
        return None
    if is_symbolic([start, size]) or size > _MOST_LISTED:
        return None
    indices = start + node.steps[axis] * np.arange(size)
    return call("Gather", x, integers(indices).reshape(shape[axis:end]), axis=axis) if math.prod(shape) else None


@writes(movement.ConcatParameters, quantized=True)
def concat(context: Context, node: movement.ConcatParameters, *parts: Value) -> Written:
    return call("Concat", *parts, axis=node.axis)


@writes(movement.SplitParameters, quantized=True)
def split(context: Context, node: movement.SplitParameters, x: Value) -> Written:
    return call("Split", x, integers(node.sizes), axis=node.axis)


@writes(movement.ExpandParameters, quantized=True)
def expand(context: Context, node: movement.ExpandParameters, x: Value) -> Written:
    given = raised(x.shape, len(node.shape))
    lengths = [1 if type(n) is Dim and n == own else n for n, own in zip(node.shape, given, strict=True)]
    return call("Expand", x, integers(lengths))


@writes(LengthsParameters)
def narrow_lengths(context: Context, node: LengthsParameters) -> Written:
    return in_dtype(node.but(dtype=INT64)(), node.dtype)


@writes(RangeParameters)
def counted(context: Context, node: RangeParameters) -> Written:
    bounds = node.start, node.start + node.count * node.step, node.step
    return call("Range", *(lengths_value(bound, node.dtype) for bound in bounds))


@writes(movement.TileParameters, quantized=True)
def tile(context: Context, node: movement.TileParameters, x: Value) -> Written:
    return call("Tile", x, integers(node.repeats))


@writes(movement.PadParameters, quantized=True)
def pad(context: Context, node: movement.PadParameters, x: Value) -> Written:
    if x.dtype.bits == 16 and x.qtype:
        return None  # ONNX Runtime has no such kernel.
    amounts = integers(node.pads).T.ravel()
    if node.mode == "constant":
        fill = x.qtype.quantize(node.value) if x.qtype else np.array(node.value, x.dtype.numpy)
        return call("Pad", x, amounts, fill if fill else None) if x.rank else x
    within = not any(
        below(length - 1, side) for sides, length in zip(node.pads, x.shape, strict=True) for side in sides
    )
    if node.mode == "edge" or (within and (node.mode == "reflect" or (node.mode == "wrap" and context.opset >= 19))):
        return call("Pad", x, amounts, mode=node.mode)
    for axis, sides in enumerate(node.pads):
        if any(sides):
            x = GatherParameters(axis)(x, constant(np.pad(np.arange(x.shape[axis]), sides, node.mode), INT64))
    return x


@writes(BlockShuffle, quantized=True)
def shuffle_blocks(context: Context, node: BlockShuffle, x: Value) -> Written:
    spreads = isinstance(node, DepthToSpaceParameters)
    if node.layout is Layout.NHWC or not x.dtype.is_float or (node.channels_outermost and not spreads):
        return node.spelled_out(x)
    return call(node.kind, x, blocksize=node.block, mode="CRD" if node.channels_outermost else None)


@writes(GatherParameters, indexing.GatherElementsParameters, quantized=True)
def gather(context: Context, node: GatherParameters, x: Value, indices: Value) -> Written:
    return call(node.kind, x, indices if indices.dtype is INT32 else in_dtype(indices, INT64), axis=node.axis)


@writes(indexing.GatherNDParameters, quantized=True)
def gather_slices(context: Context, node: indexing.GatherNDParameters, x: Value, indices: Value) -> Written:
    return call("GatherND", x, in_dtype(indices, INT64), batch_dims=node.batch_dims)


@writes(indexing.Scatter, quantized=True)
def scatter(context: Context, node: indexing.Scatter, x: Value, indices: Value, updates: Value) -> Written:
    if context.opset < {"none": 0, "add": 16, "mul": 16}.get(node.reduction, 18):
        return None
    reduction = None if node.reduction == "none" else node.reduction
    axis = node.attributes.get("axis")
    return call(node.kind, x, in_dtype(indices, INT64), updates, axis=axis, reduction=reduction)


def _with_long_indices(context: Context, node: Parameters, x: Value) -> Written:
    wide = node.but(dtype=INT64).apply(x)
    return [in_dtype(new, old.dtype) for new, old in zip(wide, context.results, strict=True)]


@writes(indexing.ArgMaxParameters, quantized=True)
def extreme(context: Context, node: indexing.ArgMaxParameters, x: Value) -> Written:
    if x.qtype and x.dtype.bits != 8:
        return None
    if node.dtype is not INT64:
        return _with_long_indices(context, node, x)
    return call(node.kind, x, axis=node.axis, keepdims=int(node.keep_dims), select_last_index=int(node.last))


@writes(indexing.TopKParameters)
def top_k(context: Context, node: indexing.TopKParameters, x: Value) -> Written:
    if node.dtype is not INT64:
        return _with_long_indices(context, node, x)
    return call("TopK", x, integers([node.k]), axis=node.axis, largest=int(node.largest))
