"""Puts other layers in the place of a model's input."""

from collections.abc import Mapping, Sequence

import numpy as np

from graphrewrite.core.errors import RequestError, unknown
from graphrewrite.core.graph import NNGraph, State
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import InputParameters
from graphrewrite.core.types import TensorType
from graphrewrite.matchers.analysis.integer_forms import requantized
from graphrewrite.matchers.building import reshaped
from graphrewrite.ops.conversion import dequantize, in_dtype, reinterpret
from graphrewrite.ops.history import HistoryParameters


def chosen_input(graph: NNGraph, name: str) -> Value:
    """The first, unless one is named."""
    if not graph.inputs or (name and name not in graph.input_names):
        raise unknown("input", name, graph.input_names)
    return graph.inputs[graph.input_names.index(name) if name else 0]


def latest(new: Value, length: int, name: str) -> tuple[Value, State]:
    """The last `length` steps along the first axis, with the state that holds the earlier ones. It starts at zero."""
    earlier = InputParameters(new.type.with_shape((length - new.shape[0], *new.shape[1:])), name=f"{name}_history")()
    window, following = HistoryParameters(length, name=f"{name}_window").apply(new, earlier)
    return window, State(earlier, following, np.full(earlier.shape, new.type.zero_point, new.dtype.numpy))


def in_type_of(given: Value, wanted: TensorType) -> Value:
    """The same real numbers as another element type. Plain integers are the stored form of their quantized type."""
    if wanted.qtype and (given.qtype or given.dtype.is_float):
        return requantized(given, wanted.qtype)
    if given.dtype is wanted.dtype:
        return reinterpret(given, wanted.qtype)
    if not wanted.dtype.is_float:
        raise RequestError(f"{given.dtype} can't feed an input of {wanted.dtype}")
    real = dequantize(given) if given.qtype else given
    return in_dtype(real, wanted.dtype)


def fed(
    graph: NNGraph,
    feeds: Mapping[Value, Value],
    inputs: Sequence[Value],
    states: Sequence[State],
    outputs: Mapping[str, Value] | None = None,
) -> NNGraph:
    """The graph with drafts in the place of some inputs. `inputs`, `states` and `outputs` come with those drafts."""
    given = {x.node: reshaped(in_type_of(new, x.type), x.shape) for x, new in feeds.items()}
    drafts = graph.redraft(lambda node, _: given.get(node))
    others = [drafts[x] for x in graph.inputs if x not in feeds]
    named = graph.outputs_among(drafts)
    if taken := named.keys() & (outputs or {}):
        raise RequestError(f"both models have an output {min(taken)!r}: give one another name with rename-tensor")
    states = [*states, *graph.states_among(drafts)]
    return graph.rebuilt(drafts, [*inputs, *others], named | dict(outputs or {}), states)
