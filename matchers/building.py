"""Builders for replacements that add no node where none is needed."""

from collections.abc import Callable, Sequence

import numpy as np

from graphrewrite.core.executor import evaluate_on_constants
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.specializing import holds_symbols
from graphrewrite.core.terminals import constant, constant_like
from graphrewrite.core.types import Array, Axes, Layout, QType, Shape
from graphrewrite.ops.axes import broadcast, permute
from graphrewrite.ops.binary import add
from graphrewrite.ops.convolution import ConvTransposeParameters, conv
from graphrewrite.ops.movement import ReshapeParameters, TransposeParameters, pad


def folded(node: Parameters, *operands: Value) -> Value:
    """The node's result, which is computed at once if its operands are constants."""
    results = node.apply(*operands)
    if any(operand.data is None for operand in operands) or holds_symbols(node):
        return results[0]
    return constant_like(results[0], evaluate_on_constants(node, operands, results)[0])


def reshaped(x: Value, shape: Sequence[int]) -> Value:
    return x if x.shape == tuple(shape) else folded(ReshapeParameters(tuple(shape)), x)


def raised(shape: Shape, rank: int) -> Shape:
    """The shape with the leading axes of length 1 that broadcasting would give it."""
    return (1,) * (rank - len(shape)) + shape


def moves_data(shape: Shape, perm: Axes) -> bool:
    """Whether the transpose changes the order of the elements, which axes of length 1 have no say in."""
    long = [axis for axis in perm if shape[axis] != 1]
    return long != sorted(long)


def transposed(x: Value, perm: Axes) -> Value:
    """x transposed, by a reshape where no data has to move. A lower rank first gets leading axes of length 1."""
    shape = raised(x.shape, len(perm))
    if moves_data(shape, perm):
        return folded(TransposeParameters(perm), reshaped(x, shape))
    return reshaped(x, permute(shape, perm))


def with_border_apart(node: ConvTransposeParameters, x: Value, weights: Value, bias: Value | None = None) -> Value:
    """A channels-first transposed convolution whose negative pads, which lengthen its result, become a Pad."""
    cuts = tuple((max(before, 0), max(after, 0)) for before, after in node.pads)
    extras = [(max(-before, 0), max(-after, 0)) for before, after in node.pads]
    extended = pad(node.but(pads=cuts)(x, weights), [(0, 0), (0, 0), *extras])
    return add(extended, reshaped(bias, [bias.size, *[1] * len(cuts)])) if bias else extended


def taken(value: Value, indices: Array, axis: int) -> Value:
    """A constant's slices at these indices, with their scales if each has its own."""
    qtype = value.qtype
    if qtype and qtype.axis == axis:
        qtype = QType.of(qtype.dtype, np.take(qtype.scales, indices), np.take(qtype.zero_points, indices), axis)
    return constant(value.array.take(indices, axis), value.dtype, qtype)


def as_depthwise(node: Parameters, x: Value, scale: Array, offset: Array, hold: Callable[[Array], Value]) -> Value:
    """x * scale + offset as a 1x1 depthwise convolution in a node's place. `hold` makes the weights a value."""
    varying = {axis for a in (scale, offset) for axis, length in enumerate(raised(a.shape, x.rank)) if length > 1}
    channels_first = varying == {1} and x.rank in (3, 4)
    require(broadcast(x.shape, scale.shape, offset.shape) == x.shape, "its coefficients stretch its operand")
    require(channels_first or varying == {x.rank - 1}, "its coefficients are not one for each channel")
    channels = x.shape[varying.pop()]
    image = x if channels_first or x.rank == 4 else reshaped(x, (1, x.size // channels, 1, channels))
    scale, offset = (np.broadcast_to(part.ravel(), channels) for part in (scale, offset))
    weights, bias = hold(scale.reshape(-1, *[1] * (image.rank - 1))), constant(offset)
    layer = conv(image, weights, bias, layout=Layout.NCHW if channels_first else Layout.NHWC, groups=channels).node
    return reshaped(layer.but(name=node.name, origin=node.origin)(image, weights, bias), x.shape)
