"""Recurrent layers as scans over one step of ordinary layers, for a target that tiles those."""

import math
from collections.abc import Callable, Sequence

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Examples, Faithfulness, Matcher, require
from graphrewrite.core.nesting import Body
from graphrewrite.core.node import Value
from graphrewrite.core.target import Needs
from graphrewrite.core.terminals import constant_like, placeholder
from graphrewrite.core.types import INT8, INT16, INT32, INT64, QRec, QType
from graphrewrite.ops.activation import SigmoidParameters, TanhParameters, clip
from graphrewrite.ops.binary import AddParameters, MulParameters
from graphrewrite.ops.control import ScanLoopParameters
from graphrewrite.ops.conversion import ReinterpretParameters
from graphrewrite.ops.linear import fully_connected
from graphrewrite.ops.movement import split, stack
from graphrewrite.ops.recurrent import GRUParameters, LSTMParameters, ProjectedLSTMParameters, Recurrent
from graphrewrite.ops.sigmoids import UNIT_16
from graphrewrite.ops.streaming import GATE, QuantizedLSTMParameters
from graphrewrite.ops.unrolling import MOST_BYTES_AHEAD, entry, feeding, next_states


class RollRecurrent(Matcher):
    """Each direction of a recurrent layer on floats is a scan."""

    group = "lower"
    faithfulness = Faithfulness.ROUNDING
    pattern = "Recurrent(x, *operands, node=node)"
    example_needs = Needs(rolls=True)

    def replace(self, node: Recurrent, x: Value, operands: tuple[Value, ...]) -> list[Value]:
        require(self.needs.rolls, "the target runs it whole")
        require(all(value.type.static and value.size for value in (x, *operands)), "it is empty, or its size varies")
        sequences, *states = zip(
            *(self._direction(node, x, operands, at) for at in range(len(node.backwards))), strict=True
        )
        return [stack(sequences, 1), *(stack(state, 0) for state in states)]

    def _direction(self, node: Recurrent, x: Value, operands: Sequence[Value], direction: int) -> list[Value]:
        weights, recurrent, biases, *rest = (entry(operand, direction) for operand in operands)
        states, extras = rest[: node.states], rest[node.states :]
        state_bias = feeding(x, weights, biases)[1]
        return _scanned(
            lambda rows: feeding(rows, weights, biases)[0],
            lambda fed, *carried: next_states(node, fed, recurrent, state_bias, *carried, *extras),
            x,
            states,
            [weights, recurrent, biases, *extras],
            node.backwards[direction],
        )

    def examples(self, build: Builder) -> Examples:
        for cell in GRUParameters(), LSTMParameters("bidirectional"), ProjectedLSTMParameters("reverse", cells=5):
            x = build.input(3, 2, 4)
            yield cell.apply(x, *(build.weights(*shape) for shape in cell.operand_shapes(x.shape, 3)))


class RollIntegerLSTM(Matcher):
    """TFLite's integer LSTM is a scan, whose layers round as it does."""

    name = "roll-integer-lstm"
    group = "lower"
    pattern = "QuantizedLSTM(x, weights, recurrent, bias, hidden, cell, node=node, qrec=qrec)"
    example_needs = Needs(rolls=True)

    def replace(
        self,
        node: QuantizedLSTMParameters,
        qrec: QRec,
        x: Value,
        weights: Value,
        recurrent: Value,
        bias: Value,
        hidden: Value,
        cell: Value,
    ) -> list[Value]:
        require(self.needs.rolls, "the target runs it whole")
        require(x.type.static and x.size and hidden.size, "it is empty, or its size varies")
        require(not any(any(qrec.in_q(port).zero_points) for port in (1, 2, 5)), "it ignores a zero point")
        require(x.dtype is INT8 or bias.dtype is INT64, "a fully connected layer would round its sums otherwise")
        weights, recurrent, bias = (
            v if v.data is None else constant_like(v, v.data) for v in (weights, recurrent, bias)
        )
        cell_q, sigmoid, tanh = qrec.in_q(5), SigmoidParameters(qtype=UNIT_16), TanhParameters(qtype=UNIT_16)
        as_power_of_two = ReinterpretParameters(QType.of(INT16, 2.0 ** round(math.log2(cell_q.scale))))

        def step(fed: Value, hidden: Value, cell: Value) -> list[Value]:
            products = fed, fully_connected(hidden, recurrent, qtype=GATE)
            gates = (split(each, 1, [hidden.shape[1]] * 4) for each in products)
            entering, forget, candidate, exit_ = map(AddParameters(qtype=GATE), *gates)
            to_cell = MulParameters(qtype=cell_q)
            cell = AddParameters(qtype=cell_q)(
                to_cell(sigmoid(forget), cell), to_cell(sigmoid(entering), tanh(candidate))
            )
            if math.isfinite(node.cell_clip):
                cell = clip(cell, *(bound * cell_q.scale for bound in node.cell_bounds(qrec)))
            return [MulParameters(qtype=qrec.in_q(4))(sigmoid(exit_), tanh(as_power_of_two(cell))), cell]

        return _scanned(
            lambda rows: fully_connected(rows, weights, bias, GATE), step, x, [hidden, cell], [weights, recurrent, bias]
        )

    def examples(self, build: Builder) -> Examples:
        for dtype, cell_scale, cell_clip in (INT8, 2**-12, math.inf), (INT8, 0.0003, 0.7), (INT16, 2**-11, 3.0):
            data = QType.of(dtype, 2.0 ** (1 - dtype.bits), 3 * (dtype is INT8))
            weights = [build.weights(20, depth, qtype=QType.of(INT8, 0.02)) for depth in (7, 5)]
            states = build.input(2, 5, qtype=data), build.input(2, 5, qtype=QType.of(INT16, cell_scale))
            x, bias = build.input(4, 2, 7, qtype=data), build.weights(20, dtype=INT32 if dtype is INT8 else INT64)
            yield QuantizedLSTMParameters(cell_clip).apply(x, *weights, bias, *states)


def _scanned(
    feed: Callable[[Value], Value],
    step: Callable[..., list[Value]],
    x: Value,
    states: Sequence[Value],
    weights: Sequence[Value],
    backwards: bool = False,
) -> list[Value]:
    """Every step's output and the last states. `step` gives the next states from what `feed` makes of a row of x.

    Those of the `weights` that are constants must be drafts, since they go into the body.
    """
    ahead = (fed := feed(x)).type.nbytes <= MOST_BYTES_AHEAD
    sequence, varying = fed if ahead else x, [value for value in weights if value.data is None]
    row, *carried = (placeholder("", v.shape[-2:], v.dtype, v.qtype) for v in (sequence, *states))
    results = step(row if ahead else feed(row), *carried)
    body = Body.between([*carried, row, *varying], [*results, results[0]])
    *last, y = ScanLoopParameters(body, (0,), (backwards,), (0,), (backwards,)).apply(*states, sequence, *varying)
    return [y, *last]
