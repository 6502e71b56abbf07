"""The fused LSTM and SVDF, which keep their states in variable tensors."""

import math
from collections.abc import Sequence

import numpy as np

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT8, QType, TensorType
from graphrewrite.importers.tflite import schema
from graphrewrite.importers.tflite.layer import known
from graphrewrite.importers.tflite.model import Tensor
from graphrewrite.importers.tflite.operators.recurrent import LSTM, ONNX_GATES
from graphrewrite.importers.tflite.spelling import emit_several
from graphrewrite.importers.tflite.table import writes_with_states
from graphrewrite.ops.movement import ReshapeParameters, reshape
from graphrewrite.ops.recurrent import LSTMParameters
from graphrewrite.ops.streaming import GATE, QuantizedLSTMParameters, SVDFParameters


def _gates(stacked: Value) -> list[Value]:
    arrays = np.split(known(stacked, "weights"), 4)
    if not stacked.qtype or stacked.dtype is not INT8:
        return [constant(array, stacked.dtype) for array in arrays]
    scales = np.broadcast_to(stacked.qtype.scales, stacked.shape[0]).reshape(4, -1)
    require((scales == scales[:, :1]).all(), "TFLite's LSTM has one scale for each gate")
    return [constant(array, qtype=QType.of(INT8, scale)) for array, scale in zip(arrays, scales[:, 0], strict=True)]


def _lstm(x: Value, gates: Sequence[Value], hidden: Tensor, cell: Tensor, cell_clip: float) -> Value:
    """`gates` are the four weights, the four recurrent ones and the four biases."""
    for state in (hidden, cell):
        state.type = state.type.with_shape(state.type.shape[-2:])
    (steps, batch, depth), units = x.shape, hidden.type.shape[-1]
    # Converters put the batch first, so a lone sequence was most likely reshaped from that order.
    time_major = batch > 1 or not isinstance(x.node, ReshapeParameters)
    x = x if time_major else reshape(x, (1, steps, depth))
    y = hidden.type.with_shape((*x.shape[:2], units))
    # LiteRT takes an integer LSTM's hidden quantization from the last of five intermediates.
    qtypes = [GATE, GATE, GATE, GATE, y.qtype] if y.qtype else []
    (outputs,) = emit_several(
        LSTM,
        [y],
        *(x, *gates[:8], None, None, None, *gates[8:], None, None, hidden, cell, None, None, None, None),
        intermediates=[Tensor("", TensorType.quantized((0,), qtype)) for qtype in qtypes],
        fused_activation_function=schema.numbers("ActivationFunctionType")["TANH"],
        cell_clip=cell_clip if math.isfinite(cell_clip) else 0.0,
        time_major=time_major,
    )
    return reshape(outputs, (steps, batch, units))


@writes_with_states(QuantizedLSTMParameters, 2)
def write_quantized_lstm(
    node: QuantizedLSTMParameters, y: TensorType, operands: Sequence[Value], hidden: Tensor, cell: Tensor
) -> Value:
    x, *stacked = operands
    return _lstm(x, [gate for part in stacked for gate in _gates(part)], hidden, cell, node.cell_clip)


@writes_with_states(LSTMParameters, 2)
def write_lstm(node: LSTMParameters, y: TensorType, operands: Sequence[Value], hidden: Tensor, cell: Tensor) -> Value:
    require(
        len(operands) == 4 and node.signature() == LSTMParameters(cell_clip=node.cell_clip).signature(), "not plain"
    )
    x, *stacked = operands
    weights, recurrent, biases = (known(part, "weights")[0] for part in stacked)
    parts = (_gates(constant(array)) for array in (weights, recurrent, biases.reshape(2, -1).sum(0)))
    gates = [part[ONNX_GATES.index(gate)] for part in parts for gate in range(4)]
    return reshape(_lstm(x, gates, hidden, cell, node.cell_clip), y.shape)


@writes_with_states(SVDFParameters, 1)
def write_svdf(node: SVDFParameters, y: TensorType, operands: Sequence[Value], history: Tensor) -> Value:
    history.type = history.type.with_shape((y.shape[0], math.prod(history.type.shape[1:])))
    # LiteRT's integer kernel insists on RELU, and ignores it too.
    activation = schema.numbers("ActivationFunctionType")["RELU" if y.qtype else "NONE"]
    return emit_several("SVDF", [y], *operands, history, rank=node.rank, fused_activation_function=activation)[0]
