"""The fused LSTM and SVDF, which keep their states in variable tensors."""

import math
from collections.abc import Sequence

import numpy as np

from graphrewrite.core.errors import check
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT32, INT8, INT16, INT32, INT64, QType
from graphrewrite.importers.tflite.layer import OperatorView, check_rank, folded, known
from graphrewrite.importers.tflite.operators.loops import MOST_STEPS
from graphrewrite.importers.tflite.operators.weighted import is_hybrid
from graphrewrite.importers.tflite.table import reads
from graphrewrite.ops.conversion import dequantize
from graphrewrite.ops.hybrid import DynamicRoundParameters
from graphrewrite.ops.linear import fully_connected
from graphrewrite.ops.movement import reshape, split, transpose
from graphrewrite.ops.recurrent import LSTMParameters
from graphrewrite.ops.streaming import QuantizedLSTMParameters, SVDFParameters
from graphrewrite.ops.unrolling import lstm_step, stack

LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
_WEIGHTS, _RECURRENT, _BIASES, _HIDDEN, _CELL = range(1, 5), range(5, 9), range(12, 16), 18, 19
"""Positions among the LSTM's inputs. Each range has the input, forget, candidate and output gates."""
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


def _unrolled(node: LSTMParameters, rounding: DynamicRoundParameters, x: Value, *operands: Value) -> list[Value]:
    """A hybrid LSTM, which rounds its input and its hidden state anew at each step."""
    weights, recurrent, bias, hidden, cell = operands
    require(0 < x.shape[0] <= MOST_STEPS, f"it is hybrid, and past the limit of {MOST_STEPS} steps")
    fed, outputs = fully_connected(rounding.but(axis=2)(x), weights), []
    for step in split(fed, 0, [1] * x.shape[0]):
        hidden, cell = lstm_step(node, reshape(step, step.shape[1:]), recurrent, bias, rounding(hidden), cell)
        outputs.append(hidden)
    return [stack(outputs, 0), hidden, cell]


@reads(LSTM)
def read_lstm(layer: OperatorView, x: Value, *rest: Value | None) -> Value:
    given = {position: operand for position, operand in enumerate(rest, 1) if operand}
    plain = {*_WEIGHTS, *_RECURRENT, *_BIASES, _HIDDEN, _CELL}
    require(set(given) == plain, "it has peepholes, a projection, layer normalization or coupled gates")
    require(layer.activation == "TANH", f"its activation is {layer.activation}")
    expected = dict.fromkeys(plain, x.dtype)
    for positions, dtype in zip(((*_WEIGHTS, *_RECURRENT), _BIASES, (_CELL,)), _TYPES.get(x.dtype, ()), strict=False):
        expected |= dict.fromkeys(positions, dtype)
    if hybrid := is_hybrid(x, given[_WEIGHTS[0]]):
        expected |= dict.fromkeys((*_WEIGHTS, *_RECURRENT), INT8)
    require(x.dtype in _TYPES and all(given[p].dtype is expected[p] for p in plain), "no kernel takes its types")
    check_rank(3, x)
    x, cell_clip = _time_first(x, layer["time_major"]), layer["cell_clip"] if layer["cell_clip"] > 0 else math.inf
    order = ONNX_GATES if x.dtype is FLOAT32 else range(4)
    weights, recurrent, bias = (_stacked([given[part[g]] for g in order]) for part in (_WEIGHTS, _RECURRENT, _BIASES))
    shape = (1,) * (x.dtype is FLOAT32 and not hybrid) + (x.shape[1], bias.size // 4)
    states = [layer.state(position, shape) for position in (_HIDDEN, _CELL)]
    if hybrid:
        rounding = DynamicRoundParameters(1, bool(layer["asymmetric_quantize_inputs"]))
        y, hidden, cell = _unrolled(LSTMParameters(cell_clip=cell_clip), rounding, x, weights, recurrent, bias, *states)
    elif x.dtype is FLOAT32:
        arrays = weights.array, recurrent.array, np.append(bias.array, np.zeros_like(bias.array))
        y, hidden, cell = LSTMParameters(cell_clip=cell_clip).apply(x, *(constant(a[None]) for a in arrays), *states)
        y = reshape(y, (x.shape[0], *shape[1:]))
    else:
        y, hidden, cell = QuantizedLSTMParameters(cell_clip).apply(x, weights, recurrent, bias, *states)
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
