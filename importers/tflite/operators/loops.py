"""Branches and loops. Keras 3 exports its recurrent layers as loops that run a fixed number of times."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from graphrewrite.core import limits
from graphrewrite.core.errors import ModelError
from graphrewrite.core.executor import evaluate
from graphrewrite.core.matcher import Declined, declining, require
from graphrewrite.core.nesting import nodes_within
from graphrewrite.core.node import Draft, Value, drafts_behind, qrec_of
from graphrewrite.core.terminals import ConstantParameters, InputParameters, constant
from graphrewrite.core.types import FLOAT32, Array
from graphrewrite.importers.tflite.layer import OperatorView, folded
from graphrewrite.importers.tflite.model import RESOURCE
from graphrewrite.importers.tflite.operators.weighted import is_hybrid
from graphrewrite.importers.tflite.table import Results, reads
from graphrewrite.ops.activation import Squashing
from graphrewrite.ops.binary import Additive, AddParameters, MulParameters
from graphrewrite.ops.control import ControlFlow, IfParameters, WhileParameters, while_steps
from graphrewrite.ops.conversion import CastParameters, dequantize
from graphrewrite.ops.hybrid import DynamicRoundParameters, hybrid_loop
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.linear import FullyConnectedParameters
from graphrewrite.ops.movement import Movement, reshape, sliced
from graphrewrite.ops.recurrent import GRUParameters, LSTMParameters, Recurrent, RNNParameters

MOST_STEPS = 2048

_CELLS: dict[int, tuple[Recurrent, list[int]]] = {
    1: (RNNParameters(), [0]),
    3: (GRUParameters(linear_before_reset=True), [0, 1, 2]),
    4: (LSTMParameters(), [0, 3, 1, 2]),
}
"""The recurrent layer for each number of gates, with the place where Keras has each gate."""
_SMOOTH = (
    *(ConstantParameters, InputParameters, Movement, GatherParameters),
    *(FullyConnectedParameters, Additive, MulParameters, Squashing),
)
"""Two functions made of these that agree at a random point are the same function."""


@reads("IF")
def read_if(layer: OperatorView, condition: Value, *operands: Value) -> Results:
    return _with_bodies(layer, IfParameters, ("then", "else"), [condition], operands)


@reads("WHILE")
def read_while(layer: OperatorView, *operands: Value) -> Results:
    """A counted loop is unrolled here, since the shapes in its body may follow from the counter, as in Keras' loops."""
    try:
        return _counted(layer, operands)
    except Declined:
        return _with_bodies(layer, WhileParameters, ("cond", "body"), [], operands)


def _with_bodies(
    layer: OperatorView,
    kind: Callable[..., ControlFlow],
    roles: Sequence[str],
    own: list[Value],
    passed: Sequence[Value],
) -> Results:
    types = tuple(value.type for value in passed)
    with declining():
        require(
            all(tensor.type.dtype is not RESOURCE for tensor in layer.operator.inputs if tensor), "it has variables"
        )
        return kind(*(layer.body(layer[f"{role}_subgraph_index"], types) for role in roles)).apply(*own, *passed)


def _counted(layer: OperatorView, operands: Sequence[Value]) -> Results:
    """Its counters must be constants. Any other operand is a stand-in, so that the loop can be tried by itself."""
    start = [_stand_in(operand) for operand in operands]
    condition, body = (partial(layer.call, layer[f"{role}_subgraph_index"]) for role in ("cond", "body"))
    with declining("it can't be unrolled: "):
        steps = while_steps(condition, body, start, MOST_STEPS)
    nodes = nodes_within(draft.node for draft in drafts_behind(steps[-1]))
    inner_size = sum(node.size for node in nodes if isinstance(node, WhileParameters) and node.steps)
    require(inner_size <= limits.MAX_UNROLLED_NODES, "the loops inside it are too long to unroll")
    loop = layer.as_several(start, steps[-1])
    hybrid = any(isinstance(draft.node, DynamicRoundParameters) for draft in drafts_behind(steps[-1]))
    first, last = (_unrounded(step) if hybrid else step for step in (steps[len(steps) > 1], steps[-1]))
    if len(steps) > 1 and (cell := _as_recurrent(start, first, last)):
        rolled = layer.as_several(start, cell)
        if _agree(start, layer.as_several(start, last) if hybrid else loop, rolled):
            return (hybrid_loop("WHILE", start, steps[-1], cell) if hybrid else rolled[0].node).apply(
                *_widened(operands)
            )
    return loop[0].node.apply(*operands)


def _unrounded(values: Sequence[Value]) -> list[Value]:
    """Copies of drafts, with float layers in place of the hybrid ones."""
    copies: dict[Value, Value] = {}
    for draft in drafts_behind(values):
        operands = [copies.get(value, value) for value in draft.operands]
        if isinstance(draft.node, DynamicRoundParameters):
            copies[draft.results[0]] = operands[0]
        elif operands:
            if isinstance(draft.node, FullyConnectedParameters) and is_hybrid(*operands[:2]):
                operands[1] = folded(dequantize(operands[1]))
            copies.update(zip(draft.results, draft.node.apply(*operands), strict=True))
    return [copies.get(value, value) for value in values]


def _stand_in(operand: Value) -> Value:
    counts = operand.data is not None and not (operand.dtype.is_float or operand.qtype)
    return constant(operand.array, operand.dtype) if counts else InputParameters(operand.type)()


def _as_recurrent(start: Sequence[Value], first: Sequence[Value], last: Sequence[Value]) -> list[Value] | None:
    """The results if it is Keras' loop over (counters, outputs, states, sequence), which remains to be checked."""
    body = [draft for draft in drafts_behind(first) if not _widens_constant(draft.results[0])]
    reals = [value for value in start if value.data is None]
    products = [draft for draft in body if isinstance(draft.node, FullyConnectedParameters)]
    products.sort(key=lambda draft: draft.operands[0] in reals)
    plain = all(isinstance(draft.node, _SMOOTH) for draft in body) and all(v.dtype is FLOAT32 for v in reals)
    weighted = all(
        v.data is not None and v.dtype is FLOAT32 and v.size for p in products for v in _widened(p.operands[1:])
    )
    if not (plain and weighted and len(products) == 2 and len(reals) >= 3):
        return None
    (outputs, *states, x), (weights, recurrent) = reals, (_widened(draft.operands)[1].array for draft in products)
    rows, units = recurrent.shape
    if rows // units not in _CELLS or len(weights) != rows or outputs.rank != 3:
        return None
    cell, order = _CELLS[rows // units]
    try:
        parts = ([weights], [recurrent], _biases(body, products))
        arrays = [np.concatenate([np.split(a, len(order))[gate] for a in part for gate in order]) for part in parts]
        y, *ends = cell.apply(x, *(constant(a[None]) for a in arrays), *(reshape(s, (1, *s.shape)) for s in states))
        made = [sliced(y, slice(-outputs.shape[0], None)), *ends, x]
        results = {old: new if new is x else reshape(new, old.shape) for old, new in zip(reals, made, strict=True)}
    except (ModelError, ValueError):
        return None
    return [results.get(old, new) for old, new in zip(start, last, strict=True)]


def _widens_constant(value: Value) -> bool:
    return (
        isinstance(value.node, CastParameters) and value.draft is not None and value.draft.operands[0].data is not None
    )


def _widened(values: Sequence[Value]) -> list[Value]:
    """The values, with float32 constants in place of casts of float16 ones."""
    return [folded(value) if _widens_constant(value) else value for value in values]


def _biases(body: Sequence[Draft], products: Sequence[Draft]) -> list[Array]:
    """What is added to the input's product, and what to the state's alone."""
    rows = products[0].results[0].shape[-1]
    biases = [
        _widened(draft.operands)[2].array if len(draft.operands) > 2 else np.zeros(rows, np.float32)
        for draft in products
    ]
    for draft in body:
        terms = [value.array for value in _widened(draft.operands) if value.data is not None and value.size == rows]
        if isinstance(draft.node, AddParameters) and terms:
            side = int(products[1].results[0] in draft.operands)
            biases[side] = biases[side] + terms[0].ravel()
    return biases


def _agree(start: Sequence[Value], one: Sequence[Value], other: Sequence[Value]) -> bool:
    if [value.type for value in one] != [value.type for value in other]:
        return False
    random = np.random.default_rng(0)
    arrays = [random.uniform(-0.5, 0.5, v.shape).astype(np.float32) if v.data is None else v.data for v in start]
    results = (evaluate(loop[0].node, qrec_of(start, loop), arrays) for loop in (one, other))
    return all(np.allclose(first, second, rtol=1e-5, atol=1e-5) for first, second in zip(*results, strict=True))
