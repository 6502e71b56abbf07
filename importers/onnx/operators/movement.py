"""Operators that rearrange elements."""

import math
from collections.abc import Sequence

from graphrewrite.core.dimensions import at_least, differ, greater, is_symbolic, lesser, never_below
from graphrewrite.core.errors import check
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.types import Layout
from graphrewrite.importers.onnx.node import Node
from graphrewrite.importers.onnx.table import reads
from graphrewrite.ops import movement
from graphrewrite.ops.axes import broadcast, check_axes, normalized
from graphrewrite.ops.blocks import DepthToSpaceParameters, SpaceToDepthParameters
from graphrewrite.ops.conversion import reinterpret
from graphrewrite.ops.movement import Span, reshape, sliced

_UNBOUNDED = (2**31 - 1, 2**63 - 1)


def distinct_axes(axes: Sequence[int], rank: int) -> list[int]:
    counted = [normalized(axis, rank) for axis in axes]
    check_axes(counted, rank)
    return counted


@reads("Identity", quantized=True)
def identity(node: Node, x: Value) -> Value:
    return movement.IdentityParameters()(x)


@reads("Reshape", quantized=True)
def reshape_to(node: Node, x: Value, shape: Value | None = None) -> Value:
    lengths = node.listed(shape, "shape")
    check(lengths.count(-1) <= 1, "only one length can be -1")
    if not node.flag("allowzero"):
        check(0 not in lengths[x.rank :], f"{x.type} has no length for a 0 in {list(lengths)} to keep")
        lengths = tuple(length or x.shape[axis] for axis, length in enumerate(lengths))
    return reshape(x, lengths)


@reads("Flatten", quantized=True)
def flatten(node: Node, x: Value) -> Value:
    axis = x.rank if node.integer("axis", 1) == x.rank else node.axis(x.rank, 1)
    return reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@reads("Squeeze", quantized=True)
def squeeze(node: Node, x: Value, axes: Value | None = None) -> Value:
    units = [axis for axis, length in enumerate(x.shape) if length == 1]
    dropped = [normalized(axis, x.rank) for axis in node.listed(axes, "axes", ())]
    require(dropped or not any(map(_may_be_one, x.shape)), "its rank depends on a symbolic length")
    return reshape(x, [length for axis, length in enumerate(x.shape) if axis not in (dropped or units)])


def _may_be_one(length: int) -> bool:
    return length != 1 and not differ(length, 1)


@reads("Unsqueeze", quantized=True)
def unsqueeze(node: Node, x: Value, axes: Value | None = None) -> Value:
    added, shape = node.listed(axes, "axes"), list(x.shape)
    for axis in sorted(distinct_axes(added, x.rank + len(added))):
        shape.insert(axis, 1)
    return reshape(x, shape)


@reads("Transpose", quantized=True)
def transpose(node: Node, x: Value) -> Value:
    return movement.TransposeParameters(node.integers("perm", range(x.rank)[::-1]))(x)


@reads("Concat", quantized=True)
def concat(node: Node, *parts: Value) -> Value:
    # Exporters leave empty tensors of rank 1 among parts of any rank.
    parts = tuple(part for part in parts if part.shape != (0,)) or parts
    qtypes = {part.qtype for part in parts if part.data is None}
    shared = qtypes.pop() if len(qtypes) == 1 else None
    return movement.concat([reinterpret(part, shared) for part in parts], node.integer("axis"))


@reads("Split", quantized=True)
def split(node: Node, x: Value, sizes: Value | None = None) -> Sequence[Value]:
    axis, count = node.axis(x.rank, 0), len(node.outputs)
    length = x.shape[axis]
    most = -(-length // count)
    pieces = node.listed(sizes, "split", ()) or [greater(0, lesser(most, length - most * i)) for i in range(count)]
    check(len(pieces) == count, f"{len(pieces)} pieces don't fit its {count} outputs")
    return movement.split(x, axis, pieces)


@reads("Slice", quantized=True)
def slice_of(
    node: Node,
    x: Value,
    starts: Value | None = None,
    ends: Value | None = None,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    firsts, lasts = node.listed(starts, "starts"), node.listed(ends, "ends")
    along = distinct_axes(node.listed(axes, "axes", range(len(firsts))), x.rank)
    ranges = [slice(None)] * x.rank
    for axis, start, end, step in zip(along, firsts, lasts, node.listed(steps, "", [1] * len(firsts)), strict=True):
        # A backward slice that starts before the axis takes its first element, where Python's takes none.
        first = greater(start + x.shape[axis], 0) if step < 0 and start < -1 else start
        ranges[axis] = slice(first, None if end in _UNBOUNDED else end, step)
    return sliced(x, *ranges)


@reads("Expand", quantized=True)
def expand(node: Node, x: Value, shape: Value) -> Value:
    return movement.ExpandParameters(broadcast(x.shape, node.listed(shape)))(x)


@reads("Tile", quantized=True)
def tile(node: Node, x: Value, repeats: Value) -> Value:
    return movement.TileParameters(node.listed(repeats))(x)


@reads("Pad", quantized=True)
def pad(
    node: Node, x: Value, pads: Value | None = None, fill: Value | None = None, axes: Value | None = None
) -> Value | Sequence[Value]:
    amounts, along = node.listed(pads, "pads"), distinct_axes(node.listed(axes, "", range(x.rank)), x.rank)
    check(len(amounts) == 2 * len(along), f"{len(amounts)} pads don't fit {len(along)} axes")
    sides = dict(zip(along, zip(amounts[: len(along)], amounts[len(along) :], strict=True), strict=True))
    pairs = [sides.get(axis, (0, 0)) for axis in range(x.rank)]
    value = node.scalar(reinterpret(fill, None)) if fill and fill.size else node.real("value", 0.0)
    require(x.dtype.is_float or float(value) == value, "its value is an integer that no float holds")
    if x.qtype:
        value = (value - x.qtype.zero_point) * x.qtype.scale
    mode: movement.PadMode = node.choice("mode", "constant", "reflect", "edge", "wrap")
    if all(never_below(amount, 0) for amount in amounts):
        return movement.pad(x, pairs, mode, float(value))
    if is_symbolic(amounts):
        require(mode == "constant", "it may cut as well as pad")
        padded = movement.pad(x, [(greater(a, 0), greater(b, 0)) for a, b in pairs], mode, float(value))
        spans = [Span(greater(-a, 0), at_least(n + a + b, 0)) for n, (a, b) in zip(x.shape, pairs, strict=True)]
        return node.as_one(movement.SliceParameters.of(spans)(padded))
    cuts = [slice(max(-before, 0), after if after < 0 else None) for before, after in pairs]
    if max(amounts) <= 0:
        return sliced(x, *cuts)
    borders = [(max(before, 0), max(after, 0)) for before, after in pairs]
    if mode == "constant":  # A cut may reach into the other side's border.
        result = sliced(movement.pad(x, borders, mode, float(value)), *cuts)
    else:
        result = movement.pad(sliced(x, *cuts), borders, mode)
    return result if axes else node.as_one(result)


@reads("DepthToSpace", "SpaceToDepth", quantized=True)
def shuffle_blocks(node: Node, x: Value) -> Value:
    kind = DepthToSpaceParameters if node.op_type == "DepthToSpace" else SpaceToDepthParameters
    return kind(node.integer("blocksize"), Layout.NCHW, node.choice("mode", "DCR", "CRD") == "CRD")(x)
