"""Recurrent layers, a step at a time. The steps are the images, and the cores share each step's units.

A record has all the weights of a few units: those for the input, those for the state, and the first unit's number.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from attrs import evolve

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value, qrec_of
from graphrewrite.core.types import FLOAT32, Array
from graphrewrite.generators.c.kernel import SCRATCH, TILE, WEIGHTS, Argument, Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.general.elementwise import scalar_function
from graphrewrite.generators.c.kernels.general.matrices import float_filters
from graphrewrite.generators.c.kernels.general.routine import SOURCES, function
from graphrewrite.generators.c.kernels.general.scalars import number
from graphrewrite.generators.c.kernels.general.streaming import gate_filters
from graphrewrite.generators.c.kernels.tiled.views import View, Viewed
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.source import Definition, c_type
from graphrewrite.generators.c.tiling import Axis, Box
from graphrewrite.ops.recurrent import GRUParameters, LSTMParameters, Recurrent, RNNParameters
from graphrewrite.ops.sigmoids import sigmoid_table
from graphrewrite.ops.streaming import GATE_STEPS, QuantizedLSTMParameters

_CELLS = {RNNParameters: "rnn", GRUParameters: "gru", LSTMParameters: "lstm"}
_GATE_COST = 60
_TRAILER_WORDS = 4
"""They keep the next record as aligned as any target asks for."""


@kernel(QuantizedLSTMParameters, priority=1, takes=lambda op, qrec: False)
def integer_lstm_step(layer: Layer[QuantizedLSTMParameters]) -> Kernel:
    require(layer.tiled, "it is not for a cluster")
    values = {"cell": "integer_lstm", "qrec": qrec_of(layer.inputs, layer.outputs), "gate_steps": GATE_STEPS}
    return _step(layer, gate_filters(layer), values, tables={"table": sigmoid_table()})


@kernel(*_CELLS, priority=1, takes=lambda op, qrec: False)
def float_step(layer: Layer[Recurrent]) -> Kernel:
    op, (_, weights, recurrent, bias, *states) = layer.op, layer.inputs
    require(layer.tiled and type(op) in _CELLS and len(states) == op.states, "it is not for a cluster")
    require(all(each.dtype is FLOAT32 for each in layer.inputs), "it is not float32")
    require(all(each.data is not None and each.size for each in (weights, recurrent, bias)), "its weights vary")
    require(len(op.backwards) == 1, "it is bidirectional")
    require(not isinstance(op, GRUParameters) or op.linear_before_reset, "its steps have two phases")
    filters = list(map(float_filters, (weights.array[0], recurrent.array[0]), np.split(bias.array[0], 2)))
    gates = [scalar_function(activation, FLOAT32) for activation in op.activations]
    values = {
        "cell": _CELLS[type(op)],
        "gates": gates,
        "bound": lambda limit: number(np.float32(limit)) if math.isfinite(limit) else None,
    }
    return _step(layer, filters, values, needs=gates, backwards=op.backwards[0])


def _step(
    layer: Layer[Any],
    products: Sequence[Filters],
    values: Mapping[str, Any],
    tables: Mapping[str, Array] = {},
    needs: Sequence[Definition] = (),
    backwards: bool = False,
) -> Kernel:
    """`products` are for the input and for the hidden state, with their channels gate by gate."""
    x, states = layer.inputs[0], layer.inputs[4:]
    (steps, batch, depth), units = x.shape, states[0].shape[-1]
    require(x.size and units, "it is empty")
    gates, choose = products[0].channels // units, layer.cpu.microkernels.dense_for
    width = math.lcm(*(choose(filters, 1).channels for filters in products))
    granule = width // math.gcd(width, gates)
    firsts = np.arange(0, units, granule)
    # The last unit fills up the last record.
    rows = np.minimum(firsts[:, None, None] + np.arange(granule), units - 1) + units * np.arange(gates)[:, None]
    micros = [choose(filters.reordered(rows.ravel()), 1) for filters in products]
    require(all(gates * granule % micro.channels == 0 for micro in micros), "its gates don't fill whole records")
    parts = [micro.records.reshape(len(firsts), -1).view(np.int32) for micro in micros]
    records = np.hstack([*parts, np.repeat(firsts[:, None], _TRAILER_WORDS, axis=1).astype(np.int32)])
    names = ["x", *["first_hidden", "first_cell"][: len(states)], "y", *["hidden", "cell"][: len(states)]]
    tensors: dict[str, Value] = dict(zip(names, (x, *states, *layer.outputs), strict=True))
    body = SOURCES.render(
        "tiled_step.c.j2",
        **values,
        op=layer.op,
        micros=micros,
        starts=[0, parts[0].shape[1], records.shape[1] - _TRAILER_WORDS, records.shape[1]],
        words=[c_type(micro.records.dtype) for micro in micros],
        element=c_type(products[0].element),
        real=c_type(products[0].result),
        channels=gates * granule,
        units=granule,
        depth=depth,
        all_units=units,
        has_cell=len(states) > 1,
    )
    parameters = [
        f"{'const ' * (value not in layer.outputs)}{c_type(value.dtype.numpy)} *{name}"
        for name, value in tensors.items()
    ]
    parameters += [f"const {c_type(table.dtype)} *{name}" for name, table in tables.items()]
    parameters = ["const tile_t *tile", *parameters, "const int32_t *records", "void *scratch"]
    step = function(f"{layer.op.kind}_step", parameters, body, [*needs, *(micro.function for micro in micros)])
    arguments: list[Argument] = [TILE, *tensors.values(), *tables.values(), WEIGHTS, SCRATCH]
    whole_rows, box = (Axis.ROWS, None, None), Box(batch, 1, units)
    operands = {0: View(Box(batch, 1, depth), whole_rows)}
    operands |= {4 + index: View(box, whole_rows, per_image=False, carried=1 + index) for index in range(len(states))}
    results = {1 + index: View(box, tuple(Axis), per_image=False) for index in range(len(states))}
    tiling = Viewed(operands[0].size, box, channel_granule=granule, operands=operands, results=results)
    per_step = sum(len(micro.records) * micro.cost + len(firsts) * (micro.call_cost + 10) for micro in micros)
    return Kernel(
        step,
        arguments,
        scratch=max(micro.scratch for micro in micros),
        weights=lambda channels: records,
        tiling=evolve(tiling, backwards=backwards),
        overread=max(micro.overread for micro in micros),
        cost=steps * batch * (per_step + units * gates * _GATE_COST),
    )
