"""TFLite's integer layers with a memory. Their matrix products go to the microkernels."""

import math
from typing import Any

import numpy as np

from graphrewrite.core.fixedpoint import ChannelRescale
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value, qrec_of
from graphrewrite.core.types import Array, QType
from graphrewrite.generators.c.kernel import Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.general.matrices import Matrix, Workspace
from graphrewrite.generators.c.kernels.general.routine import SOURCES, function
from graphrewrite.generators.c.microkernels.filters import Filters, Scaling
from graphrewrite.generators.c.source import Definition, c_type
from graphrewrite.ops.sigmoids import sigmoid_table
from graphrewrite.ops.streaming import GATE, GATE_STEPS, QuantizedLSTMParameters, SVDFParameters

_UNIT_COST = 150
_UNROLLED_TAPS = 16


def _filters(x: QType, weights: Value, bias: Array | int, rescale: ChannelRescale, y: QType) -> Filters:
    require(weights.data is not None and weights.size, "its weights are not constants")
    require(max(x.dtype.bits, weights.dtype.bits, y.dtype.bits) <= 16, "it has more than 16 bits")
    integers = weights.array.astype(np.int32)
    folded = bias - x.zero_point * integers.sum(1, np.int64)
    scaling = Scaling(*rescale, y.zero_point)
    return Filters(integers[:, None], folded, x.dtype.numpy, y.dtype.numpy, y.dtype.min, y.dtype.max, 0, scaling)


def _gate_filters(layer: Layer[QuantizedLSTMParameters]) -> tuple[Filters, Filters]:
    """The gates' products with the input, and with the hidden state."""
    (_, weights, recurrent, bias, *_), qrec = layer.inputs, qrec_of(layer.inputs, layer.outputs)
    require(bias.data is not None, "its bias is not a constant")
    from_x, from_hidden = layer.op.gate_rescales(qrec)
    fed = _filters(qrec.in_q(0), weights, bias.array, from_x, GATE)
    return fed, _filters(qrec.in_q(4), recurrent, 0, from_hidden, GATE)


@kernel(QuantizedLSTMParameters)
def integer_lstm(layer: Layer[QuantizedLSTMParameters]) -> Kernel:
    op, (x, *_, hidden, _) = layer.op, layer.inputs
    qrec, (steps, batch, _), units = qrec_of(layer.inputs, layer.outputs), x.shape, hidden.shape[1]
    from_x, from_hidden = _gate_filters(layer)
    fed, recalled = Matrix.of(layer.cpu, from_x, steps * batch), Matrix.of(layer.cpu, from_hidden, batch)
    ahead, workspace = math.ceil(fed.pixels / batch), Workspace(fed, recalled)
    sizes = {"fed": ahead * batch * 4 * units, "recalled": batch * 4 * units}
    body = SOURCES.render(
        "integer_lstm.c.j2",
        arrays=[workspace.array(name, GATE.dtype.numpy, size) for name, size in sizes.items()],
        op=op,
        qrec=qrec,
        ahead=ahead,
        fed=fed,
        recalled=recalled,
        gate_steps=GATE_STEPS,
    )
    names = "x", "first_hidden", "first_cell", "y", "hidden", "cell"
    offered: dict[str, Any] = dict(zip(names, (x, *layer.inputs[4:], *layer.outputs), strict=True))
    offered |= {"fed_records": fed.records, "recalled_records": recalled.records, "table": sigmoid_table()}
    return workspace.kernel(layer, body, offered, steps * batch * (fed.cost + recalled.cost + units * _UNIT_COST))


@kernel(SVDFParameters, takes=lambda op, _: op.qtype is not None)
def svdf(layer: Layer[SVDFParameters]) -> Kernel:
    op, (x, _, times, bias, history), (y, advanced) = layer.op, layer.inputs, layer.outputs
    require(op.qtype, "it is not quantized")
    qrec, (batch, filters, _) = layer.qrec, history.shape
    projection = Matrix.of(layer.cpu, feature_filters(layer), batch)
    workspace, advance = Workspace(projection), advancing(qrec.in_q(4), times)
    newest = workspace.array("newest", history.dtype.numpy, batch * filters)
    body = SOURCES.render("svdf.c.j2", op=op, qrec=qrec, newest=newest, projection=projection, advance=advance)
    offered: dict[str, Any] = {"x": x, "history": history, "times": times, "bias": bias, "records": projection.records}
    cost = batch * projection.cost + 5 * history.size
    return workspace.kernel(layer, body, offered | {"y": y, "advanced": advanced}, cost, [advance])


def feature_filters(layer: Layer[SVDFParameters]) -> Filters:
    qrec, features = layer.qrec, layer.inputs[1]
    (multiplier, shift, _), count = layer.op.rescales(qrec)[0], features.shape[0]
    rescale = ChannelRescale(np.full(count, multiplier), np.full(count, shift))
    return _filters(qrec.in_q(0), features, 0, rescale, qrec.in_q(4))


def advancing(history: QType, times: Value) -> Definition:
    """The function that moves one filter's history on by a step, and gives its product with the weights."""
    state, weight = c_type(history.dtype.numpy), c_type(times.dtype.numpy)
    parameters = [f"const {state} *old", f"{state} newest", f"{state} *next", f"const {weight} *weights"]
    sizes = {"memory": times.shape[1], "unrolled": _UNROLLED_TAPS, "zero_point": history.zero_point}
    body = SOURCES.render("svdf_filter.c.j2", state=state, **sizes)
    return function("advance", parameters, body, returns="NOINLINE uint32_t")
