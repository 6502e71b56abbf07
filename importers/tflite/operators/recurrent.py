"""The fused LSTM and SVDF, which keep their states in variable tensors."""

import math
from collections.abc import Sequence

import numpy as np

from graphrewrite.core.errors import check
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant, constant_like
from graphrewrite.core.types import FLOAT32, INT8, INT16, INT32, INT64, QType
from graphrewrite.importers.tflite.layer import OperatorView, check_rank, folded, known
from graphrewrite.importers.tflite.operators.loops import MOST_STEPS
from graphrewrite.importers.tflite.operators.weighted import is_hybrid
from graphrewrite.importers.tflite.table import reads
from graphrewrite.ops.conversion import dequantize
from graphrewrite.ops.hybrid import DynamicRoundParameters, hybrid_loop
from graphrewrite.ops.linear import fully_connected
from graphrewrite.ops.movement import reshape, stack, transpose, unstacked
from graphrewrite.ops.recurrent import LSTMParameters, ProjectedLSTMParameters
from graphrewrite.ops.streaming import QuantizedLSTMParameters, SVDFParameters
from graphrewrite.ops.unrolling import lstm_step, projected

LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
_WEIGHTS, _RECURRENT, _BIASES, _HIDDEN, _CELL = range(1, 5), range(5, 9), range(12, 16), 18, 19
"""Positions among the LSTM's inputs. Each range has the input, forget, candidate and output gates."""
_PEEPHOLES, _PROJECTION = range(9, 12), 16
"""The candidate has no peephole. The projection's bias follows its weights."""
ONNX_GATES = (0, 3, 1, 2)
_TYPES = {FLOAT32: (FLOAT32, FLOAT32, FLOAT32), INT8: (INT8, INT32, INT16), INT16: (INT8, INT64, INT16)}
"""For each type of input: those of the weights, the biases and the cell."""


def _stacked(gates: Sequence[Value]) -> Value:
    """One constant with each gate's rows in turn, and each row's scale."""
    check(all(gate.shape == gates[0].shape != () for gate in gates), "its gates differ in shape")
    rows = np.concatenate([known(gate, "weights") for gate in gates])
    if gates[0].dtype is not INT8:
        return constant(rows, gates[0].dtype)
    scales = [gate.qtype.scale for gate in gates if gate.qtype and not any(gate.qtype.zero_points)]
    require(len(scales) == len(gates), "its weights are not symmetric")
    return constant(rows, qtype=QType.of(INT8, np.repeat(scales, len(rows) // len(gates)), axis=0))


def _time_first(x: Value, already: bool) -> Value:
    return x if already else transpose(x, (1, 0, 2))


def _negated(x: Value) -> Value:
    return constant_like(x, -known(x, "weights").clip(-x.dtype.max))


def _real(x: Value) -> Value:
    return folded(dequantize(x)) if x.qtype else x


def _with_input_gate(given: dict[int, Value]) -> dict[int, Value]:
    """A coupled input gate is 1 less the forget gate, which is the sigmoid of that gate's negated sum."""
    if _WEIGHTS[0] in given:
        return given
    return given | {p[0]: _negated(given[p[1]]) for p in (_WEIGHTS, _RECURRENT, _PEEPHOLES, _BIASES) if p[1] in given}


def _unrolled(node: LSTMParameters, rounding: DynamicRoundParameters, x: Value, *operands: Value) -> list[Value]:
    """A hybrid LSTM, which rounds its input and its hidden state anew at each step."""
    weights, recurrent, bias, hidden, cell, *extras = operands
    require(0 < x.shape[0] <= MOST_STEPS, f"it is hybrid, and past the limit of {MOST_STEPS} steps")
    fed, outputs = fully_connected(rounding.but(axis=2)(x), weights), []
    peepholes = extras[2:] if isinstance(node, ProjectedLSTMParameters) else extras
    for now in unstacked(fed):
        hidden, cell = lstm_step(node, now, recurrent, bias, rounding(hidden), cell, *peepholes)
        if isinstance(node, ProjectedLSTMParameters):
            hidden = projected(node, rounding(hidden), *extras[:2])
        outputs.append(hidden)
    return [stack(outputs, 0), hidden, cell]


def _in_floats(layer: OperatorView, x: Value, given: dict[int, Value]) -> Sequence[Value]:
    """The outputs and the last states of a float or a hybrid LSTM."""
    weights, recurrent, bias = (_stacked([given[p[g]] for g in ONNX_GATES]) for p in (_WEIGHTS, _RECURRENT, _BIASES))
    check_rank(2, weights, recurrent)
    cells, units = bias.size // 4, recurrent.shape[1]
    node, extras = LSTMParameters(cell_clip=_bound(layer, "cell_clip")), []
    if _PROJECTION in given:
        node = ProjectedLSTMParameters(
            cell_clip=node.cell_clip, cells=cells, projection_clip=_bound(layer, "proj_clip")
        )
        extras = [_stacked([given[_PROJECTION]]), _stacked([given.get(_PROJECTION + 1) or constant([0.0] * units)])]
    if _PEEPHOLES[0] in given:
        extras.append(_stacked([_real(given[_PEEPHOLES[gate]]) for gate in (0, 2, 1)]))
    hybrid = is_hybrid(x, weights)
    states = [layer.state(p, (1,) * (not hybrid) + (x.shape[1], n)) for p, n in ((_HIDDEN, units), (_CELL, cells))]
    arrays = _real(weights).array, _real(recurrent).array, np.append(bias.array, np.zeros_like(bias.array))
    y, *last = node.apply(
        x,
        *(constant(array[None]) for array in arrays),
        *(reshape(state, (1, *state.shape)) if hybrid else state for state in states),
        *(constant(_real(extra).array[None]) for extra in extras),
    )
    y = reshape(y, (*x.shape[:2], units))
    if not hybrid:
        return y, *last
    rounding, operands = DynamicRoundParameters(1, bool(layer["asymmetric_quantize_inputs"])), [x, *states]
    steps = _unrolled(node, rounding, x, weights, recurrent, bias, *states, *extras)
    unrounded = [y, *(reshape(state, state.shape[1:]) for state in last)]
    return hybrid_loop("LSTM", operands, steps, unrounded).apply(*operands)


def _bound(layer: OperatorView, option: str) -> float:
    return float(layer[option]) if layer[option] > 0 else math.inf


@reads(LSTM)
def read_lstm(layer: OperatorView, x: Value, *rest: Value | None) -> Value:
    given = {position: operand for position, operand in enumerate(rest, 1) if operand}
    plain = {*_WEIGHTS, *_RECURRENT, *_BIASES, _HIDDEN, _CELL}
    require(max(given, default=0) <= _CELL, "it has layer normalization")
    require(layer.activation == "TANH", f"its activation is {layer.activation}")
    require(x.dtype is FLOAT32 or set(given) == plain, "it has integer peepholes, projection or coupled gates")
    given = _with_input_gate(given)
    check(plain <= set(given) and len(given.keys() & _PEEPHOLES) in (0, 3), "some of its gates are missing")
    expected, matrices = dict.fromkeys(given, x.dtype), (*_WEIGHTS, *_RECURRENT, *_PEEPHOLES, _PROJECTION)
    for positions, dtype in zip((matrices, _BIASES, (_CELL,)), _TYPES.get(x.dtype, ()), strict=False):
        expected |= dict.fromkeys(positions, dtype)
    if is_hybrid(x, given[_WEIGHTS[0]]):
        expected |= dict.fromkeys(matrices, INT8)
    require(x.dtype in _TYPES and all(given[p].dtype is expected[p] for p in given), "no kernel takes its types")
    check_rank(3, x)
    x = _time_first(x, layer["time_major"])
    if x.dtype is FLOAT32:
        y, hidden, cell = _in_floats(layer, x, given)
    else:
        weights, recurrent, bias = (_stacked([given[p] for p in part]) for part in (_WEIGHTS, _RECURRENT, _BIASES))
        states = [layer.state(position, (x.shape[1], bias.size // 4)) for position in (_HIDDEN, _CELL)]
        node = QuantizedLSTMParameters(_bound(layer, "cell_clip"))
        y, hidden, cell = node.apply(x, weights, recurrent, bias, *states)
    layer.update(_HIDDEN, hidden)
    layer.update(_CELL, cell)
    return _time_first(y, layer["time_major"])


@reads("SVDF")
def read_svdf(
    layer: OperatorView, x: Value, features: Value, times: Value, bias: Value | None, history: Value
) -> Value:
    check_rank(2, x, features, times)
    if x.dtype is FLOAT32 and features.qtype and times.qtype:
        x = DynamicRoundParameters(1, bool(layer["asymmetric_quantize_inputs"]))(x)
        features, times = folded(dequantize(features)), folded(dequantize(times))
    floats = all(operand.dtype is FLOAT32 for operand in (x, features, times, history, layer.result))
    integer = x.dtype is features.dtype is INT8 and times.dtype is history.dtype in (INT8, INT16)
    scaled = all(operand.qtype for operand in (x, features, times, history, layer.result))
    require(floats or (integer and scaled), "its operands have types that no kernel takes")
    check(layer["rank"] > 0, "its rank must be positive")
    bias = bias or constant(np.zeros(features.shape[0] // layer["rank"]), FLOAT32 if floats else INT32)
    require(bias.dtype is (FLOAT32 if floats else INT32), f"its bias is {bias.dtype}")
    history = layer.state(4, (x.shape[0], *times.shape))
    y, history = SVDFParameters(layer["rank"], layer.qtype).apply(x, features, times, bias, history)
    layer.update(4, history)
    # The integer kernel ignores its activation.
    return layer.activated(y) if floats else y
