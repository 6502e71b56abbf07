"""Operators that move elements, in the few forms that MIVisionX's shape inference knows."""

import math

import numpy as np

from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.generators.nnir.table import Line, Written, around, stored_shape, write
from graphrewrite.importers.nnir.text import RANK
from graphrewrite.matchers.building import reshaped
from graphrewrite.ops import movement
from graphrewrite.ops.axes import with_length
from graphrewrite.ops.binary import mul

TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)
_MOST_PARTS = 8
"""The most inputs of a concat, and outputs of a slice, that MIVisionX takes."""


@write.register
def _reshape(node: movement.ReshapeParameters | movement.IdentityParameters, result: Value, x: Value) -> Written:
    return Line("reshape", [x], {"shape": stored_shape(result.shape)})


@write.register
def _transpose(node: movement.TransposeParameters, result: Value, x: Value) -> Written:
    """Any other permutation is a series of changes to NHWC, each of which moves a run of axes to the end."""
    if (perm := (*node.perm, *range(x.rank, RANK))) in (TO_NHWC, TO_NCHW):
        return Line("permute", [x], {"order": perm})  # `nnir_update` would delete a `transpose`.
    order, wanted = ([axis for axis in axes if x.shape[axis] != 1] for axes in (range(x.rank), node.perm))
    moved = x
    place = next((place for place in range(1, len(wanted)) if wanted[place] < wanted[place - 1]), len(wanted))
    while place < len(wanted):
        start, count = order.index(wanted[place]), 1
        while start + count < len(order) and order[start : start + count + 1] == wanted[place : place + count + 1]:
            count += 1
        before, run, after = order[:start], order[start : start + count], order[start + count :]
        lengths = [math.prod(x.shape[axis] for axis in axes) for axes in (before, run, after)]
        moved = movement.transpose(reshaped(moved, [*lengths, 1]), TO_NHWC)
        order, place = [*before, *after, *run], place + count
    return reshaped(moved, result.shape)


def permuted_the_other_way(line: Line) -> Value:
    """What a change of layout gives, by the opposite change between reshapes."""
    (x,), order = line.inputs, line.attributes["order"]
    batch, first, second, third = stored_shape(x.shape)
    if order == TO_NHWC:
        return movement.transpose(reshaped(x, [batch, first, 1, second * third]), TO_NCHW)
    return movement.transpose(reshaped(x, [batch, first * second, third, 1]), TO_NHWC)


@write.register
def _concat(node: movement.ConcatParameters, result: Value, *parts: Value) -> Written:
    if len(parts) > _MOST_PARTS:
        return node(*(node(*parts[at : at + _MOST_PARTS]) for at in range(0, len(parts), _MOST_PARTS)))
    if len(parts) == 1:
        return parts[0]
    if node.axis in (1, 2):
        return Line("concat", parts, {"axis": node.axis})
    return reshaped(movement.concat([around(part, node.axis) for part in parts], 1), result.shape)


@write.register
def _split(node: movement.SplitParameters, result: Value, x: Value) -> Written:
    if node.axis == 1 and len(set(node.sizes)) == 1 and len(node.sizes) <= _MOST_PARTS:
        return Line("slice", [x], {})
    ends, whole = np.cumsum(node.sizes).tolist(), [slice(None)] * node.axis
    return [movement.sliced(x, *whole, slice(end - size, end)) for size, end in zip(node.sizes, ends, strict=True)]


@write.register
def _slice(node: movement.SliceParameters, result: Value, x: Value) -> Written:
    """As windows of images, since MIVisionX infers the wrong shape for `crop`."""
    if any(step != 1 for step in node.steps):
        return None
    if result.shape != node.sizes:
        return reshaped(node.but(shape=None)(x), result.shape)
    if x.rank == RANK and node.sizes[:2] == x.shape[:2]:
        return Line("crop_and_resize", [x], {"coord": node.starts[:1:-1], "shape": node.sizes[:1:-1], "scale": 1})
    for axis, (start, size) in enumerate(zip(node.starts, node.sizes, strict=True)):
        if size != x.shape[axis]:
            image = reshaped(x, (1, *around(x, axis).shape))
            rows = movement.sliced(image, slice(None), slice(None), slice(start, start + size))
            x = reshaped(rows, with_length(x.shape, axis, size))
    return x


@write.register
def _pad(node: movement.PadParameters, result: Value, x: Value) -> Written:
    if node.mode != "constant":
        return None
    for axis, (before, after) in enumerate(node.pads):
        first, last = (constant(np.full(with_length(x.shape, axis, n), node.value), x.dtype) for n in (before, after))
        x = movement.concat([part for part in (first, x, last) if part.size], axis) if before or after else x
    return x


@write.register
def _expand(node: movement.ExpandParameters, result: Value, x: Value) -> Written:
    return mul(constant(np.ones(node.shape), x.dtype), x)
