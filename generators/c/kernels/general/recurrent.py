"""Recurrent layers on floats. The loop over time is in the kernel, and constant weights go to the microkernels."""

import math
from typing import Any, NamedTuple

import numpy as np

from graphrewrite.core.matcher import require
from graphrewrite.core.types import FLOAT32, FLOAT64
from graphrewrite.generators.c.kernel import Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.general.elementwise import scalar_function
from graphrewrite.generators.c.kernels.general.matrices import Matrix, Workspace
from graphrewrite.generators.c.kernels.general.routine import SOURCES
from graphrewrite.generators.c.kernels.general.scalars import number
from graphrewrite.ops.recurrent import GRUParameters, LSTMParameters, Recurrent, RNNParameters

_CELLS = {RNNParameters: "rnn", GRUParameters: "gru", LSTMParameters: "lstm"}
_GATE_COST = 60


class _Product(NamedTuple):
    """Some rows of one direction's weights, with their bias. `packed` is None where these vary."""

    name: str
    weights: str
    first_weight: int
    first_bias: int
    channels: int
    depth: int
    packed: Matrix | None


@kernel(*_CELLS, takes=lambda op, qrec: type(op) in _CELLS and qrec.output.dtype in (FLOAT32, FLOAT64))
def recurrent(layer: Layer[Recurrent]) -> Kernel:
    op, x, dtype = layer.op, layer.inputs[0], layer.inputs[0].dtype
    require(type(op) in _CELLS, "it has a projection")
    require(dtype in (FLOAT32, FLOAT64) and all(v.dtype is dtype for v in layer.inputs), f"it can't compute in {dtype}")
    (steps, batch, _), units = x.shape, layer.inputs[2].shape[2]
    rows = op.gates * units
    apart = isinstance(op, GRUParameters) and not op.linear_before_reset
    parts = {"fed": (1, range(rows)), "recalled": (2, range(rows - units * apart))}
    parts |= {"candidates": (2, range(rows - units, rows))} if apart else {}
    directions = [
        {name: _product(layer, direction, name, *part) for name, part in parts.items()}
        for direction in range(len(op.backwards))
    ]
    packed = {p.name: p.packed for products in directions for p in products.values() if p.packed}
    ahead = math.ceil(packed["fed0"].pixels / batch) if packed else 1
    workspace = Workspace(*packed.values())
    sizes = {name: batch * len(part) * (ahead if name == "fed" else 1) for name, (_, part) in parts.items()}
    sizes |= {"kept": batch * units} if apart else {}
    gates = [scalar_function(activation, dtype) for activation in op.activations]
    body = SOURCES.render(
        "recurrent.c.j2",
        arrays=[workspace.array(name, dtype.numpy, size) for name, size in sizes.items()],
        op=op,
        cell=_CELLS[type(op)],
        directions=directions,
        gates=gates,
        ahead=ahead,
        y=layer.outputs[0],
        bound=lambda limit: number(dtype.numpy.type(limit)) if math.isfinite(limit) else None,
        peepholes=len(layer.inputs) > 4 + op.states,
    )
    names = ["x", "w", "r", "bias", *["first_hidden", "first_cell"][: op.states], "peepholes"]
    offered: dict[str, Any] = dict(zip(names, layer.inputs, strict=False))
    offered |= dict(zip(("y", "last_hidden", "last_cell"), layer.outputs, strict=False))
    offered |= {f"{name}_records": matrix.records for name, matrix in packed.items()}
    row_costs = [p.packed.cost if p.packed else 4 * p.channels * p.depth for each in directions for p in each.values()]
    cost = steps * batch * (sum(row_costs) + len(directions) * rows * _GATE_COST)
    return workspace.kernel(layer, body, offered, cost, gates)


def _product(layer: Layer[Recurrent], direction: int, name: str, operand: int, rows: range) -> _Product:
    x, weights, bias = layer.inputs[0], layer.inputs[operand], layer.inputs[3]
    _, height, depth = weights.shape
    first_bias = (2 * direction + operand - 1) * height + rows.start
    packed = None
    if x.dtype is FLOAT32 and all(value.data is not None and value.size for value in layer.inputs[1:4]):
        offsets = np.ravel(bias.array)[first_bias : first_bias + len(rows)]
        pixels = x.shape[1] * (x.shape[0] if operand == 1 else 1)
        packed = Matrix.of_floats(layer.cpu, weights.array[direction, rows.start : rows.stop], offsets, pixels)
    first_weight = (direction * height + rows.start) * depth
    return _Product(
        f"{name}{direction}", "w" if operand == 1 else "r", first_weight, first_bias, len(rows), depth, packed
    )
