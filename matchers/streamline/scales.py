"""Scales and offsets move towards the outputs, and leave plain integer arithmetic behind them."""

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Examples, Matcher, require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.patterns import Op
from graphrewrite.core.types import BIPOLAR, FLOAT32, UINT8, Array, QRec
from graphrewrite.matchers.analysis.scaled import AFFINE, Scaled, Slot, common_step, example
from graphrewrite.matchers.bases import MovesScale
from graphrewrite.matchers.building import folded
from graphrewrite.ops.arithmetic import Arithmetic
from graphrewrite.ops.axes import with_length
from graphrewrite.ops.binary import Additive, MulParameters, add, div, mul, sub
from graphrewrite.ops.conversion import CastParameters, cast
from graphrewrite.ops.movement import ConcatParameters, PadParameters, concat, pad, reshape, split, transpose
from graphrewrite.ops.normalization import BatchNormParameters
from graphrewrite.ops.qonnx import ScaledParameters, scaled
from graphrewrite.ops.resize import ResizeParameters


class CastToScaled(Matcher):
    """Integers that are cast to float have a scale of one."""

    group = "streamline"
    pattern = Op(CastParameters, "x", where=lambda node: node.dtype is FLOAT32)

    def replace(self, x: Value) -> Value:
        require(x.dtype.is_integer and not x.qtype, "its operand is no plain integer")
        return scaled(x)

    def examples(self, build: Builder) -> Examples:
        yield cast(build.input(2, 3, dtype=UINT8), FLOAT32)


class AffineIntoScaled(MovesScale):
    """A constant factor or term, or a batch norm, joins the scale and the offset before it."""

    pattern = Op(AFFINE, name="node")

    def replace(self, graph: NNGraph, node: Arithmetic) -> Value:
        require(any(isinstance(x.node, ScaledParameters) for x in graph.operands(node)), "it has no scaled operand")
        slot = Slot.of(graph, node)
        require(isinstance(slot.x.node, ScaledParameters) and not node.qtype, "x is no scaled integer")
        x = Scaled.of(graph, slot.x)
        with np.errstate(all="ignore"):
            at_scale, at_zero, at_offset = (
                node.compute(*(array.astype(np.float64) for array in slot.filled(probe)))
                for probe in (x.scale, np.zeros_like(x.scale), x.offset)
            )
            require(np.isfinite(np.float32(at_scale + at_offset)).all(), "the scale or the offset would not be finite")
        return scaled(x.integers, at_scale - at_zero, at_offset)

    def examples(self, build: Builder) -> Examples:
        yield sub(build.weights(3), div(mul(example(build, 2, 3), build.weights(3)), 7))
        vectors = (build.weights(3), build.weights(3), build.weights(3), build.positive(3))
        yield BatchNormParameters()(example(build, 1, 3, 4, 5), *vectors)


class ScaledPastMovement(Matcher):
    """Integers are rearranged or repeated before they are scaled."""

    group = "streamline"
    pattern = "(Movement | Resize)(x := scaled(_), node=node, qrec=qrec)"

    def replace(self, node: Parameters, x: Scaled, qrec: QRec) -> list[Value]:
        require(not isinstance(node, ResizeParameters) or (node.mode == "nearest" and not node.qtype), "it computes")
        moved = node.apply(x.integers) if len(qrec.outputs) > 1 else [folded(node, x.integers)]

        def following(array: Array) -> list[Array]:
            if array.size == 1:
                return [array.reshape(())] * len(moved)
            arrays = node.evaluate(qrec, np.broadcast_to(array.astype(np.float32), x.shape))
            return [arrays] if isinstance(arrays, np.ndarray) else list(arrays)

        return list(map(scaled, moved, following(x.scale), following(x.offset)))

    def examples(self, build: Builder) -> Examples:
        yield reshape(transpose(example(build, 1, 3, 4, 5, axis=1), [0, 2, 3, 1]), [1, -1])
        yield split(example(build, 2, 3, axis=1), 1, [1, 2])
        yield ResizeParameters((1, 3, 8, 10))(example(build, 1, 3, 4, 5))


class ScaledPastPad(MovesScale):
    """Zero padding pads the integers, once they have no offset and one scale along the padded axes."""

    pattern = "Pad(x := scaled(_), mode='constant', node=node)"

    def replace(self, node: PadParameters, x: Scaled) -> Value:
        require(node.value == 0, "it doesn't pad with zeros")
        x = x.even([axis for axis, pads in enumerate(node.pads) if any(pads)], offset=False)
        holding_zero = x.range.including(0).dtype
        integers = folded(CastParameters(holding_zero), x.integers) if x.integers.dtype is BIPOLAR else x.integers
        return x.on(folded(node, integers))

    def examples(self, build: Builder) -> Examples:
        yield pad(example(build, 1, 3, 4), [(0, 0), (2, 1), (0, 1)])
        yield pad(scaled(build.input(2, 3, dtype=BIPOLAR), 0.5), [(0, 0), (1, 1)])


class ScaledPastConcat(Matcher):
    """Integers are concatenated in a type that holds them all, and each part keeps its scale."""

    group = "streamline"
    pattern = "Concat(*(parts := scaled(_)), node=node)"

    def replace(self, node: ConcatParameters, parts: tuple[Scaled, ...]) -> Value:
        integers = [part.integers for part in parts]
        if len({x.dtype for x in integers}) > 1:
            dtype = parts[0].range.including(*(end for part in parts for end in part.range)).dtype
            integers = [x if x.dtype is dtype else folded(CastParameters(dtype), x) for x in integers]

        def joined(arrays: list[Array]) -> Array:
            shape = np.broadcast_shapes(*(with_length(array.shape, node.axis, 1) for array in arrays))
            shapes = [with_length(shape, node.axis, x.shape[node.axis]) for x in integers]
            return np.concatenate(list(map(np.broadcast_to, arrays, shapes)), node.axis)

        return scaled(node(*integers), joined([x.scale for x in parts]), joined([x.offset for x in parts]))

    def examples(self, build: Builder) -> Examples:
        yield concat([example(build, 1, 3, 4), example(build, 1, 2, 4, axis=1, dtype="uint2")], 1)


class ScaledPastAdd(MovesScale):
    """The branches of a residual sum are brought to one step, and added as integers."""

    pattern = "(Add | Sub)(first := scaled(_), second := scaled(_), node=node)"

    def replace(self, node: Additive, first: Scaled, second: Scaled) -> Value:
        require(first.shape == second.shape and not node.qtype, "its operands broadcast")
        require(first.integers.data is None and second.integers.data is None, "an operand is a constant")
        step = common_step([first.scale, second.scale])
        total = first.in_steps_of(step).through(node, second.in_steps_of(step).integers)
        return scaled(total, step, node.compute(first.offset, second.offset))

    def examples(self, build: Builder) -> Examples:
        yield add(example(build, 1, 3, 4), finer := scaled(build.input(1, 3, 4, dtype=UINT8), 0.075))
        yield sub(example(build, 1, 3, 4, axis=1), finer)


class FoldScaledBranches(MovesScale):
    """Two scalings of the same integers add up to one, with no fork."""

    group = "fold"
    pattern = "(Add | Sub)(first := scaled(x), second := scaled(x), node=node)"

    def replace(self, node: Additive, x: Value, first: Scaled, second: Scaled) -> Value:
        return scaled(x, node.compute(first.scale, second.scale), node.compute(first.offset, second.offset))

    def examples(self, build: Builder) -> Examples:
        x = build.input(2, 3, dtype=UINT8)
        yield add(scaled(x, 2, 14), scaled(x, 0.3, 16))


class ScaledPastMul(MovesScale):
    """The product of two scaled integers is their product, scaled."""

    pattern = "Mul(left := scaled(_), right := scaled(_), node=node, qtype=None)"

    def replace(self, node: MulParameters, left: Scaled, right: Scaled) -> Value:
        require(left.integers.data is None and right.integers.data is None, "an operand is a constant")
        first, second = (part.even((), offset=False) for part in (left, right))
        return scaled(first.through(node, second.integers), first.scale * second.scale)

    def examples(self, build: Builder) -> Examples:
        yield mul(example(build, 1, 3, 4), example(build, 1, 3, 4))
