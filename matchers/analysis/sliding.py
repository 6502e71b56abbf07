"""How a layer's result moves when its operands move along an axis of time. A *column* is one step of that axis."""

from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import NamedTuple

from graphrewrite.core.matcher import Declined, require
from graphrewrite.core.node import Parameters, Value, qrec_of
from graphrewrite.matchers.building import raised
from graphrewrite.ops.axes import reshaped_axis, with_length
from graphrewrite.ops.control import ScanLoopParameters
from graphrewrite.ops.convolution import ConvParameters
from graphrewrite.ops.fourier import Framed
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.linear import FullyConnectedParameters, MatMulParameters
from graphrewrite.ops.movement import (
    ConcatParameters,
    PadParameters,
    ReshapeParameters,
    SliceParameters,
    SplitParameters,
    reshape,
)
from graphrewrite.ops.normalization import BatchNormParameters, Norm
from graphrewrite.ops.pooling import AveragePoolParameters, Pool
from graphrewrite.ops.recurrent import Recurrent
from graphrewrite.ops.softmax import AlongAxis
from graphrewrite.ops.streaming import QuantizedLSTMParameters

ALL_STEPS = "it reads all steps at once"


class Recurrence(NamedTuple):
    """The ports of a layer that runs along its sequence's first axis. Its other results are its last states."""

    sequence: int
    states: range
    output: int
    forward: bool


def recurrence(node: Parameters) -> Recurrence | None:
    if isinstance(node, Recurrent):
        return Recurrence(0, range(4, 4 + node.states), 0, node.direction == "forward")
    if isinstance(node, QuantizedLSTMParameters):
        return Recurrence(0, range(4, 6), 0, True)
    if isinstance(node, ScanLoopParameters) and node.input_axes == node.output_axes == (0,):
        forward = not any(node.inputs_reversed + node.outputs_reversed)
        return Recurrence(node.carried, range(node.carried), node.carried, forward)
    return None


class Sliding(NamedTuple):
    """Column j of each result depends only on `span` columns of the moving operands, from j * stride + offset on."""

    axis: int | None
    """Of time in the results. None if they have one column, and no axis for it."""
    apply: Callable[[Sequence[Value], int], Sequence[Value]]
    """Drafts of so many columns of the results, from operands that have just the columns for them."""
    span: int = 1
    stride: int = 1
    offset: int = 0

    def read_by(self, columns: range) -> range:
        return range(columns[0] * self.stride + self.offset, columns[-1] * self.stride + self.offset + self.span)

    def made_from(self, columns: range, length: int) -> range:
        """Those of a result's `length` columns that read only these."""
        first = -((self.offset - columns.start) // self.stride)
        return range(max(first, 0), min((columns.stop - self.offset - self.span) // self.stride + 1, length))


class MovingValues(NamedTuple):
    """A layer's values. Each operand moves or is a constant."""

    operands: Sequence[Value]
    results: Sequence[Value]
    axes: Sequence[int | None]
    """Of time, in each operand that moves."""

    def only_first(self) -> int:
        """The first operand's axis of time, where no other moves."""
        first, *others = self.axes
        if first is None or any(axis is not None for axis in others):
            raise Declined(ALL_STEPS)
        return first


def _unchanged(node: Parameters, axis: int | None, **reach: int) -> Sliding:
    return Sliding(axis, lambda operands, _: node.apply(*operands), **reach)


@singledispatch
def sliding(node: Parameters, site: MovingValues) -> Sliding:
    """Declines unless the layer does the same at each step. An operator with an `axis_after` needs no entry here."""
    rank = max(x.rank for x in site.operands)
    moving = [(x, axis) for x, axis in zip(site.operands, site.axes, strict=True) if axis is not None]
    places = {(axis + rank - x.rank, x.shape[axis]) for x, axis in moving}
    require(len(places) == 1, ALL_STEPS)
    ((axis, _),) = places
    after = node.axis_after(axis, qrec_of(site.operands, site.results))
    require(after is not None, ALL_STEPS)
    constants = [x for x, own in zip(site.operands, site.axes, strict=True) if own is None]
    require(all(raised(x.shape, rank)[axis] == 1 for x in constants), "it has other constants for each step")
    return _unchanged(node, after)


@sliding.register(ConvParameters)
@sliding.register(Pool)
def _window(node: ConvParameters | Pool, site: MovingValues) -> Sliding:
    axis, rank = site.only_first(), site.operands[0].rank
    if axis == 0:
        return _unchanged(node, axis)
    spatial = node.spatial(tuple(range(rank)))
    require(axis in spatial, ALL_STEPS)
    at = spatial.index(axis)
    kernel = node.kernel if isinstance(node, Pool) else node.spatial(site.operands[1].shape)
    unpadded = node.but(pads=(*node.pads[:at], (0, 0), *node.pads[at + 1 :]))
    if isinstance(unpadded, AveragePoolParameters) and (counted := unpadded.counted_pads):
        unpadded = unpadded.but(counted_pads=(*counted[:at], (0, 0), *counted[at + 1 :]))
    return _unchanged(unpadded, axis, span=node.spans(kernel)[at], stride=node.strides[at], offset=-node.pads[at][0])


@sliding.register(Framed)
def _framed(node: Framed, site: MovingValues) -> Sliding:
    if site.only_first() == 0:
        return _unchanged(node, 0)
    return _unchanged(node.but(margins=(0, 0)), 1, span=node.window.size, stride=node.hop, offset=-node.margins[0])


@sliding.register(PadParameters)
def _pad(node: PadParameters, site: MovingValues) -> Sliding:
    axis = site.only_first()
    pads = (*node.pads[:axis], (0, 0), *node.pads[axis + 1 :])
    if any(map(any, pads)):
        return _unchanged(node.but(pads=pads), axis, offset=-node.pads[axis][0])
    return Sliding(axis, lambda operands, _: operands, offset=-node.pads[axis][0])


@sliding.register(SliceParameters)
def _slice(node: SliceParameters, site: MovingValues) -> Sliding:
    axis, shape = site.only_first(), site.results[0].shape
    after = reshaped_axis(node.sizes, shape, axis) if node.sizes[axis] > 1 else None
    require(node.sizes[axis] == 1 or (after is not None and node.steps[axis] > 0), ALL_STEPS)

    def apply(operands: Sequence[Value], count: int) -> Sequence[Value]:
        part = node.but(starts=with_length(node.starts, axis, 0), sizes=with_length(node.sizes, axis, count))
        return part.but(shape=shape if after is None else with_length(shape, after, count)).apply(*operands)

    return Sliding(after, apply, stride=abs(node.steps[axis]), offset=node.starts[axis])


@sliding.register(GatherParameters)
def _gather(node: GatherParameters, site: MovingValues) -> Sliding:
    axis, (x, indices) = site.only_first(), site.operands
    if axis != node.axis:
        return _unchanged(node, axis if axis < node.axis else axis + indices.rank - 1)
    require(indices.data is not None and indices.size == 1, ALL_STEPS)
    index, shape = indices.array.item(), site.results[0].shape
    return Sliding(None, lambda operands, _: [reshape(operands[0], shape)], offset=index + x.shape[axis] * (index < 0))


@sliding.register(ReshapeParameters)
def _reshape(node: ReshapeParameters, site: MovingValues) -> Sliding:
    """It may also cut time into frames."""
    axis, before = site.only_first(), site.operands[0].shape
    for after, frames in enumerate(node.shape):
        size = before[axis] // frames
        framed = (*before[:axis], frames, size, *before[axis + 1 :])
        if frames > 1 and frames * size == before[axis] and reshaped_axis(framed, node.shape, axis) == after:
            break
    else:
        raise Declined(ALL_STEPS)
    return Sliding(after, lambda xs, n: node.but(shape=with_length(node.shape, after, n)).apply(*xs), size, size)


@sliding.register(ConcatParameters)
def _concat(node: ConcatParameters, site: MovingValues) -> Sliding:
    (port, axis), *others = [(port, axis) for port, axis in enumerate(site.axes) if axis is not None]
    if axis == node.axis and not others:  # The constants are padding.
        before = sum(x.shape[axis] for x in site.operands[:port])
        return Sliding(axis, lambda operands, _: [operands[port]], offset=-before)
    require(axis != node.axis and set(site.axes) == {axis}, ALL_STEPS)
    return _unchanged(node, axis)


@sliding.register(AlongAxis)
@sliding.register(BatchNormParameters)
@sliding.register(SplitParameters)
def _along_one_axis(node: AlongAxis | BatchNormParameters | SplitParameters, site: MovingValues) -> Sliding:
    require(site.only_first() != node.axis, ALL_STEPS)
    return _unchanged(node, site.only_first())


@sliding.register(Norm)
def _layer_norm(node: Norm, site: MovingValues) -> Sliding:
    axis, (x, *constants) = site.only_first(), site.operands
    require(axis not in node.axes and all(raised(c.shape, x.rank)[axis] == 1 for c in constants), ALL_STEPS)
    return _unchanged(node, axis)


@sliding.register(FullyConnectedParameters)
def _fully_connected(node: FullyConnectedParameters, site: MovingValues) -> Sliding:
    require(site.only_first() < site.operands[0].rank - 1, ALL_STEPS)
    return _unchanged(node, site.only_first())


@sliding.register(MatMulParameters)
def _matmul(node: MatMulParameters, site: MovingValues) -> Sliding:
    """Time may run down the left matrix, across the right one, or along a leading axis of both."""
    (left, right), rank = site.operands, site.results[0].rank
    first, second = site.axes
    if first is not None and first == second and first < rank - 2 and left.shape[:-2] == right.shape[:-2]:
        return _unchanged(node, first)
    require(site.axes in ((left.rank - 2, None), (None, right.rank - 1)), ALL_STEPS)
    return _unchanged(node, rank - 1 if site.axes[0] is None else rank - 2)
