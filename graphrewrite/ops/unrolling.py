"""Recurrent layers as one set of ordinary operators for each step."""

import math
from collections.abc import Callable

import numpy as np

from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant, constant_like
from graphrewrite.ops.activation import clip
from graphrewrite.ops.binary import add, mul, sub
from graphrewrite.ops.linear import fully_connected
from graphrewrite.ops.movement import reshape, sliced, split, stack
from graphrewrite.ops.recurrent import GRUParameters, LSTMParameters, ProjectedLSTMParameters, Recurrent, RNNParameters
from graphrewrite.ops.spelling import spells

MOST_BYTES_AHEAD = 16 * 1024
"""The input's products are faster for all steps at once, but must then be stored. Longer ones stay in a scan."""


def _rows(x: Value, start: int, stop: int) -> Value:
    return sliced(x, slice(start, stop)) if x.data is None else constant_like(x, x.data[start:stop])


def entry(x: Value, index: int) -> Value:
    """x[index], as a constant if x is one."""
    return reshape(_rows(x, index, index + 1), x.shape[1:]) if x.data is None else constant_like(x, x.data[index])


def _parts(x: Value, count: int) -> tuple[Value, ...]:
    if x.data is not None:
        return tuple(map(constant, np.split(x.data, count, -1)))
    return split(x, x.rank - 1, [x.shape[-1] // count] * count)


def _bounded(x: Value, bound: float) -> Value:
    return clip(x, -bound, bound) if math.isfinite(bound) else x


def _gate(node: Recurrent, index: int, sums: Value) -> Value:
    return node.activations[index](_bounded(sums, node.clip))


def _rnn_step(node: RNNParameters, fed: Value, recurrent: Value, bias: Value, hidden: Value) -> list[Value]:
    return [_gate(node, 0, add(fed, fully_connected(hidden, recurrent, bias)))]


def _gru_step(node: GRUParameters, fed: Value, recurrent: Value, bias: Value, hidden: Value) -> list[Value]:
    units = hidden.shape[1]

    def recalled(state: Value, start: int, stop: int) -> Value:
        return fully_connected(state, _rows(recurrent, start, stop), _rows(bias, start, stop))

    fed_gates, fed_candidate = split(fed, 1, [2 * units, units])
    update, reset = _parts(_gate(node, 0, add(fed_gates, recalled(hidden, 0, 2 * units))), 2)
    past = recalled(hidden if node.linear_before_reset else mul(reset, hidden), 2 * units, 3 * units)
    candidate = _gate(node, 1, add(fed_candidate, mul(reset, past) if node.linear_before_reset else past))
    return [add(candidate, mul(update, sub(hidden, candidate)))]


def lstm_step(
    node: LSTMParameters, fed: Value, recurrent: Value, bias: Value, hidden: Value, cell: Value, *peepholes: Value
) -> list[Value]:
    """The next hidden and cell states, from x's biased products."""

    def gate(sums: Value, index: int, state: Value) -> Value:
        return _gate(node, 0, add(sums, mul(state, _parts(peepholes[0], 3)[index])) if peepholes else sums)

    entering, exit_, forget, candidate = _parts(add(fed, fully_connected(hidden, recurrent, bias)), 4)
    kept, admitted = mul(gate(forget, 2, cell), cell), mul(gate(entering, 0, cell), _gate(node, 1, candidate))
    cell = _bounded(add(kept, admitted), node.cell_clip)
    return [mul(gate(exit_, 1, cell), node.activations[2](cell)), cell]


def projected(node: ProjectedLSTMParameters, shown: Value, weights: Value, bias: Value) -> Value:
    return _bounded(fully_connected(shown, weights, bias), node.projection_clip)


def _projected_step(node: ProjectedLSTMParameters, *operands: Value) -> list[Value]:
    shown, cell = lstm_step(node, *operands[:5], *operands[7:])
    return [projected(node, shown, *operands[5:7]), cell]


_STEPS: dict[type[Recurrent], Callable[..., list[Value]]] = {
    RNNParameters: _rnn_step,
    GRUParameters: _gru_step,
    LSTMParameters: lstm_step,
    ProjectedLSTMParameters: _projected_step,
}


def feeding(x: Value, weights: Value, biases: Value) -> tuple[Value, Value]:
    """x's biased products, and the bias that is left for the state's."""
    rows = weights.shape[0]
    return fully_connected(x, weights, _rows(biases, 0, rows)), _rows(biases, rows, 2 * rows)


def next_states(node: Recurrent, fed: Value, *operands: Value) -> list[Value]:
    """`Recurrent.step`, in operators."""
    return _STEPS[type(node)](node, fed, *operands)


@spells(RNNParameters)
@spells(GRUParameters)
@spells(LSTMParameters)
@spells(ProjectedLSTMParameters)
def _unrolled(node: Recurrent, x: Value, *operands: Value) -> list[Value]:
    sequences, last = [], []
    for direction, backwards in enumerate(node.backwards):
        weights, recurrent, biases, *states = (entry(operand, direction) for operand in operands)
        fed, state_bias = feeding(x, weights, biases)
        outputs = {}
        for time in range(x.shape[0])[:: -1 if backwards else 1]:
            states[: node.states] = next_states(node, entry(fed, time), recurrent, state_bias, *states)
            outputs[time] = states[0]
        sequences.append(stack([outputs[time] for time in sorted(outputs)], 0))
        last.append(states[: node.states])
    return [stack(sequences, 1), *(stack(state, 0) for state in zip(*last, strict=True))]
