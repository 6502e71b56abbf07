"""RNN, GRU and LSTM."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from graphrewrite.core.errors import check
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.importers.onnx.node import Node
from graphrewrite.importers.onnx.table import reads
from graphrewrite.ops import activation, elementary
from graphrewrite.ops.arithmetic import Unary
from graphrewrite.ops.binary import as_value
from graphrewrite.ops.movement import ExpandParameters, transpose
from graphrewrite.ops.recurrent import GRUParameters, LSTMParameters, Recurrent, RNNParameters

AnyRecurrent = TypeVar("AnyRecurrent", bound=Recurrent)
LAYERS: dict[str, type[Recurrent]] = {"RNN": RNNParameters, "GRU": GRUParameters, "LSTM": LSTMParameters}
ACTIVATIONS: dict[str, Unary] = {
    "Sigmoid": activation.SigmoidParameters(),
    "Tanh": activation.TanhParameters(),
    "Relu": activation.ClipParameters(0.0),
    "Softsign": elementary.SoftsignParameters(),
    "Softplus": elementary.SoftplusParameters(),
    "HardSigmoid": activation.HardSigmoidParameters(0.2, 0.5),
    "LeakyRelu": activation.LeakyReluParameters(0.01),
    "Elu": activation.EluParameters(1.0),
    "ThresholdedRelu": elementary.ThresholdedReluParameters(1.0),
}


def _activations(node: Node, layer: Recurrent) -> tuple[Unary, ...]:
    """Each activation takes its parameters from the lists of alphas and betas, in turn."""
    supplies = {name: list(node.reals(f"activation_{name}", ())) for name in ("alpha", "beta")}
    known = {name.lower(): function for name, function in ACTIVATIONS.items()}
    functions = []
    for name in node.texts("activations"):
        require(name.lower() in known, f"it has the activation {name!r}")
        function = known[name.lower()]
        taken = {key: supply.pop(0) for key, supply in supplies.items() if supply and key in function.attributes}
        functions.append(function.but(**taken))
    count, directions = len(layer.activations), len(layer.backwards)
    check(not functions or len(functions) >= count * directions, "it has too few activations")
    signatures = [function.signature() for function in functions[: count * directions]]
    require(signatures == signatures[:count] * directions, "its directions have different activations")
    return tuple(functions[:count]) or layer.activations


def recurrent_layer(node: Node, kind: type[AnyRecurrent], x: Value, lengths: Value | None) -> AnyRecurrent:
    """The layer with the attributes that RNN, GRU and LSTM share. The first axis of x is time."""
    require(not lengths or set(node.listed(lengths)) <= {x.shape[0]}, "its sequences differ in length")
    layer = kind(node.choice("direction", "forward", "reverse", "bidirectional"))
    return layer.but(clip=node.real("clip", math.inf), activations=_activations(node, layer))


def _is_odd(gate: Unary) -> bool:
    """Whether 1 - gate(x) is gate(-x)."""
    is_ramp = isinstance(gate, activation.HardSigmoidParameters) and gate.beta == 0.5
    return is_ramp or isinstance(gate, activation.SigmoidParameters)


def _coupled(node: Node, rows: Value, count: int) -> Value:
    """The rows of so many gates, where each forget gate's are the negatives of its input gate's."""
    check(rows.rank > 1 and rows.shape[1] % count == 0, f"{rows} doesn't hold {count} gates")
    gates = np.split(node.array(rows), count, 1)
    return constant(np.concatenate([-gates[g - 2] if g % 4 == 2 else gates[g] for g in range(count)], 1), rows.dtype)


@reads(*LAYERS)
def recurrent(
    node: Node,
    x: Value,
    weights: Value,
    state_weights: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    cell: Value | None = None,
    peepholes: Value | None = None,
) -> Sequence[Value]:
    check(x.rank == state_weights.rank == 3, "its input and weights must have rank 3")
    batch_first, kind = node.flag("layout"), LAYERS[node.op_type]
    states = [hidden, cell][: kind.states]
    if batch_first:
        x, states = transpose(x, [1, 0, 2]), [state and transpose(state, [1, 0, 2]) for state in states]
    layer = recurrent_layer(node, kind, x, lengths)
    if isinstance(layer, GRUParameters):
        layer = layer.but(linear_before_reset=node.flag("linear_before_reset"))
    shapes = layer.operand_shapes(x.shape, state_weights.shape[2])[2:]
    given = [
        value or node.folded(ExpandParameters(shape)(as_value(0, x)))
        for value, shape in zip([bias, *states], shapes, strict=False)
    ]
    if node.flag("input_forget"):
        require(_is_odd(layer.activations[0]), "its gates are coupled, and their activation is not symmetric")
        weights, state_weights = (_coupled(node, matrix, 4) for matrix in (weights, state_weights))
        given[0], peepholes = _coupled(node, given[0], 8), peepholes and _coupled(node, peepholes, 3)
    outputs, *last = layer.apply(x, weights, state_weights, *given, peepholes)
    if batch_first:
        return node.as_one(transpose(outputs, [2, 0, 1, 3]), *(transpose(state, [1, 0, 2]) for state in last))
    return outputs, *last
