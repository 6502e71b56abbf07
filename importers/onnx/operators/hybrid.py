"""The LSTM of ONNX Runtime's dynamic quantizer, which rounds its input once and its hidden state at each step."""

from collections.abc import Sequence

import numpy as np

from graphrewrite.core.errors import check
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT32
from graphrewrite.importers.onnx.node import Node
from graphrewrite.importers.onnx.operators.control import spend_on_unrolling
from graphrewrite.importers.onnx.operators.quantization import MICROSOFT
from graphrewrite.importers.onnx.operators.recurrent import recurrent_layer
from graphrewrite.importers.onnx.table import reads
from graphrewrite.ops.hybrid import DynamicRoundParameters
from graphrewrite.ops.linear import fully_connected
from graphrewrite.ops.movement import stack, unstacked
from graphrewrite.ops.recurrent import LSTMParameters
from graphrewrite.ops.unrolling import lstm_step

NODES_PER_STEP = 16
_ROUNDED = DynamicRoundParameters(0, asymmetric=True)


def _matrices(node: Node, steps: Value, scale: Value, zero: Value) -> list[Value]:
    """The real weights of each direction, from integers[D, inputs, 4 * H] with a scale for all or for each column."""
    check(steps.rank == 3, "its weights must have rank 3")
    scales, zeros = (node.array(value).reshape(steps.shape[0], 1, -1) for value in (scale, zero))
    return [constant(matrix.T, FLOAT32) for matrix in (node.array(steps).astype(np.float32) - zeros) * scales]


@reads("DynamicQuantizeLSTM", domains=[MICROSOFT])
def dynamic_lstm(
    node: Node,
    x: Value,
    weights: Value,
    state_weights: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    cell: Value | None = None,
    peepholes: Value | None = None,
    *grids: Value,
) -> Sequence[Value]:
    check(x.rank == 3 and len(grids) == 4 and all(grids), "it needs a sequence, and both weights' quantization")
    require(x.size and not peepholes, "it is empty, or has peepholes")
    require(not node.flag("input_forget"), "it couples its input and forget gates")
    layer = recurrent_layer(node, LSTMParameters, x, lengths)
    inputs, recurrent = _matrices(node, weights, *grids[:2]), _matrices(node, state_weights, *grids[2:])
    directions, units = len(layer.backwards), state_weights.shape[1]
    spend_on_unrolling(node, NODES_PER_STEP * directions * x.shape[0])
    node.table(directions, x.shape[1] + 8, units)
    biases = node.array(bias).reshape(directions, 2, -1) if bias else np.zeros((directions, 2, 4 * units), np.float32)
    zeros = constant(np.zeros((directions, x.shape[1], units)), FLOAT32)
    hiddens, cells, rounded, sequences = unstacked(hidden or zeros), unstacked(cell or zeros), _ROUNDED(x), []
    for d, backwards in enumerate(layer.backwards):
        fed_bias, state_bias = map(constant, biases[d])
        order, outputs = slice(None, None, -1 if backwards else 1), []
        for fed in unstacked(fully_connected(rounded, inputs[d], fed_bias))[order]:
            hiddens[d], cells[d] = lstm_step(layer, fed, recurrent[d], state_bias, _ROUNDED(hiddens[d]), cells[d])
            outputs.append(hiddens[d])
        sequences.append(stack(outputs[order], 0))
    return node.as_one(stack(sequences, 1), stack(hiddens, 0), stack(cells, 0))
