"""Operators that only move elements."""

import math
from itertools import accumulate

import numpy as np

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.types import Layout, QRec, Shape
from graphrewrite.generators.dataflow.layers.base import Element, Stream
from graphrewrite.generators.dataflow.layers.movement import Concatenate, Select, Upsample
from graphrewrite.generators.dataflow.netlist import Netlist
from graphrewrite.generators.dataflow.translation.filters import windows_of
from graphrewrite.generators.dataflow.translation.table import translate
from graphrewrite.matchers.building import moves_data
from graphrewrite.ops.movement import (
    ConcatParameters,
    IdentityParameters,
    PadParameters,
    ReshapeParameters,
    SliceParameters,
    SplitParameters,
    TransposeParameters,
)
from graphrewrite.ops.resize import ResizeParameters
from graphrewrite.ops.window import Window


@translate.register(ReshapeParameters)
@translate.register(IdentityParameters)
@translate.register(TransposeParameters)
def _view(node: Parameters, netlist: Netlist, qrec: QRec, x: Value) -> Stream:
    reorders = isinstance(node, TransposeParameters) and moves_data(x.shape, node.perm)
    require(not reorders, "it changes the order of the elements")
    return netlist.take(x)


@translate.register(ConcatParameters)
def _concatenation(node: ConcatParameters, netlist: Netlist, qrec: QRec, *parts: Value) -> Stream:
    require(all(part.data is None for part in parts), "a part is a constant")
    stream, *others = map(netlist.take, parts)
    count = math.prod(qrec.output.shape[: node.axis])
    for other in others:
        first, second = stream.element, other.element
        either = Element(first.range.including(*second.range), first.bipolar and second.bipolar)
        layer = Concatenate(inputs=[stream, other], runs=(stream.size // count, other.size // count))
        stream = netlist.add(layer, stream.size + other.size, either)
    return stream


def _selected(netlist: Netlist, stream: Stream, shape: Shape, axis: int, start: int, length: int) -> Stream:
    """`shape` is right from the axis on."""
    if length == shape[axis]:
        return stream
    inner = math.prod(shape[axis + 1 :])
    layer = Select(inputs=[stream], run=shape[axis] * inner, first=start * inner, kept=length * inner)
    return netlist.add(layer, stream.size // shape[axis] * length)


@translate.register(SliceParameters)
def _slice(node: SliceParameters, netlist: Netlist, qrec: QRec, x: Value) -> Stream:
    require(min(node.steps, default=1) > 0, "it reverses elements")
    stream = netlist.take(x)
    for axis, (start, length, step) in enumerate(zip(node.starts, node.sizes, node.steps, strict=True)):
        span = (length - 1) * step + 1
        stream = _selected(netlist, stream, x.shape, axis, start, span)
        stream = _swept(netlist, stream, span, math.prod(x.shape[axis + 1 :]), step=step)
    return stream


@translate.register(PadParameters)
def _pad(node: PadParameters, netlist: Netlist, qrec: QRec, x: Value) -> Stream:
    require(node.mode == "constant" and not x.per_channel, "it pads with several values")
    stream, fill = netlist.take(x), int(x.qtype.quantize(node.value) if x.qtype else node.value)
    for axis, (before, after) in enumerate(node.pads):
        unit = math.gcd(x.shape[axis], before, after)
        length, inner = x.shape[axis] // unit, unit * math.prod(x.shape[axis + 1 :])
        stream = _swept(netlist, stream, length, inner, pads=(before // unit, after // unit), fill=fill)
    return stream


def _swept(
    netlist: Netlist,
    stream: Stream,
    length: int,
    inner: int,
    step: int = 1,
    pads: tuple[int, int] = (0, 0),
    fill: int = 0,
) -> Stream:
    """A window of one pixel strides or pads along an axis of this length, whose pixels have `inner` elements."""
    window = Window(layout=Layout.NHWC, strides=(step, 1), dilations=(1, 1), pads=(pads, (0, 0)))
    return windows_of(netlist, stream, window, (stream.size // (length * inner), length, 1, inner), (1, 1), fill)


@translate.register(SplitParameters)
def _split(node: SplitParameters, netlist: Netlist, qrec: QRec, x: Value) -> dict[Value, Stream]:
    pieces = zip(netlist.graph.results(node), accumulate(node.sizes, initial=0), strict=False)
    starts = {piece: start for piece, start in pieces if netlist.graph.uses(piece)}
    require(all(piece.size for piece in starts), "a piece is empty")
    streams = netlist.copies(x, netlist.take(x), len(starts))
    return {
        piece: _selected(netlist, stream, x.shape, node.axis, start, piece.shape[node.axis])
        for (piece, start), stream in zip(starts.items(), streams, strict=True)
    }


@translate.register(ResizeParameters)
def _upsampling(node: ResizeParameters, netlist: Netlist, qrec: QRec, x: Value) -> Stream:
    require(node.mode == "nearest" and x.qtype == qrec.output.qtype, "it interpolates")
    axes = node.resampled_axes(x.shape)
    last = max(axes, default=0)
    require(axes in ([last], [last - 1, last]), "it doesn't resize one axis, or two that are next to each other")
    factors = {axis: node.shape[axis] // x.shape[axis] for axis in axes}
    for axis, factor in factors.items():
        repeated = np.repeat(np.arange(x.shape[axis]), factor)
        require(np.array_equal(node.taps(axis, x.shape[axis])[0].ravel(), repeated), "it doesn't repeat pixels evenly")
    layer = Upsample(
        inputs=[netlist.take(x)],
        width=x.shape[last],
        channels=math.prod(x.shape[last + 1 :]),
        factors=(factors.get(last - 1, 1), factors[last]),
    )
    return netlist.add(layer, qrec.output.size)
