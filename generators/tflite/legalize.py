"""Rewrites a graph until each of its layers is one TFLite operator."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from graphrewrite.core.errors import RequestError
from graphrewrite.core.graph import NNGraph, State, is_layer
from graphrewrite.core.matcher import Declined, require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.registry import import_submodules
from graphrewrite.core.terminals import OpaqueParameters
from graphrewrite.core.types import FLOAT32, INT32
from graphrewrite.core.unsupported import refuse_opaque
from graphrewrite.generators.tflite.fallbacks import by_table_or_floats, through_floats
from graphrewrite.generators.tflite.fusion import with_activations_fused
from graphrewrite.generators.tflite.reshapes import with_reshapes_merged
from graphrewrite.importers.tflite.layer import folded
from graphrewrite.importers.tflite.model import Tensor
from graphrewrite.importers.tflite.opaque import FORMAT
from graphrewrite.importers.tflite.table import STATEFUL_WRITINGS, WRITINGS, Results
from graphrewrite.importers.tflite.variables import reset_contents
from graphrewrite.ops.arithmetic import Arithmetic, Unary
from graphrewrite.ops.control import IfParameters, WhileParameters
from graphrewrite.ops.conversion import ReinterpretParameters
from graphrewrite.ops.lengths import LengthsParameters
from graphrewrite.ops.movement import Rearrangement
from graphrewrite.ops.spelling import spell_out

_MOST_ROUNDS = 32

import_submodules("graphrewrite.generators.tflite.operators")


def legalized(graph: NNGraph) -> NNGraph:
    """A graph of opaque TFLite operators, Ifs and Whiles. Raises one error that lists every layer that can't be."""
    refuse_opaque(graph, unless_from=FORMAT)
    graph = _in_rounds(_with_states_inside(graph), patient=True)
    return with_reshapes_merged(_in_rounds(with_activations_fused(graph), patient=False))


def _in_rounds(graph: NNGraph, patient: bool) -> NNGraph:
    """What one round gives may need rewriting in turn. If `patient`, nodes that others may fuse are left."""
    refusals: dict[str, list[str]] = {}
    for _ in range(_MOST_ROUNDS):
        waiting = {node for node in graph if _is_illegal(node, patient)}
        if not waiting:
            return graph
        graph = graph.rebuilt(graph.redraft(partial(_round, graph, waiting, refusals)))
        if refusals:
            listed = "; ".join(f"{', '.join(layers)}: {reason}" for reason, layers in refusals.items())
            raise RequestError(f"it can't be written as TFLite: {listed}")
    raise RequestError(f"{', '.join(sorted({node.kind for node in waiting}))} keeps being written in terms of itself")


def _is_illegal(node: Parameters, patient: bool) -> bool:
    if isinstance(node, IfParameters | WhileParameters) or (
        isinstance(node, LengthsParameters) and node.dtype is INT32
    ):
        return False
    if not is_layer(node) or (isinstance(node, OpaqueParameters) and node.format == FORMAT):
        return False
    return not (patient and type(node) in WRITINGS and WRITINGS[type(node)].last)


def _round(
    graph: NNGraph,
    waiting: set[Parameters],
    refusals: dict[str, list[str]],
    node: Parameters,
    operands: Sequence[Value],
) -> Sequence[Value] | None:
    if node not in waiting:
        return None
    try:
        made = _written(node, graph.results(node)[0], operands)
    except Declined as declined:
        refusals.setdefault(str(declined), []).append(f"{node.kind} {node.name!r}")
        return None
    results = [made] if isinstance(made, Value) else made
    return [new.named(old.name) for new, old in zip(results, graph.results(node), strict=True)]


def _written(node: Parameters, y: Value, operands: Sequence[Value]) -> Results:
    rearranges = isinstance(node, Rearrangement | ReinterpretParameters) and y.size == operands[0].size
    if rearranges and operands[0].data is not None and not y.type.symbolic:
        return folded(node(*operands))
    require(not y.dtype.is_float or y.dtype is FLOAT32, f"TFLite computes in float32, not in {y.dtype}")
    if type(node) in WRITINGS:
        return WRITINGS[type(node)].write(node, y.type, *operands)
    if simpler := spell_out(node, operands):
        return simpler
    if isinstance(node, Unary) and y.qtype:
        return by_table_or_floats(node, y.type, *operands)
    if isinstance(node, Arithmetic) and any(value.qtype for value in (y, *operands)):
        return through_floats(node, y.type, *operands)
    require(type(node) not in STATEFUL_WRITINGS, "TFLite keeps its state inside it, starting from zero")
    raise Declined("TFLite has no such operator")


def _with_states_inside(graph: NNGraph) -> NNGraph:
    """Hands each state that only one stateful operator touches to that operator, as a variable tensor."""
    by_read = {state.read: state for state in graph.states}
    taken: set[Value] = set()

    def translate(node: Parameters, operands: Sequence[Value]) -> Sequence[Value] | None:
        if not (writing := STATEFUL_WRITINGS.get(type(node))):
            return None
        y = graph.results(node)[0]
        reads, writes = graph.operands(node)[-writing.states :], graph.results(node)[-writing.states :]
        if not all(_is_private(graph, by_read.get(read), write) for read, write in zip(reads, writes, strict=True)):
            return None
        variables = [Tensor(read.name, read.type, variable=True) for read in reads]
        try:
            made = writing.write(node, y.type, operands[: -writing.states], *variables)
        except Declined:
            return None
        taken.update(operands[-writing.states :])
        return [*([made] if isinstance(made, Value) else made), *operands[-writing.states :]]

    if not by_read:
        return graph
    drafts = graph.redraft(translate)
    return graph.rebuilt(drafts, states=[s for s in graph.states_among(drafts) if s.read not in taken])


def _is_private(graph: NNGraph, state: State | None, write: Value) -> bool:
    if state is None or state.write is not write or len(graph.uses(state.read)) + len(graph.uses(write)) > 2:
        return False
    return np.array_equal(state.initial, reset_contents(write.type))
