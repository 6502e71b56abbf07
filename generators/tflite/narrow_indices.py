"""Turns int64 indices, which ONNX asks for and TensorFlow Lite Micro can neither make nor cast, into int32."""

from collections.abc import Sequence

from graphrewrite.core import progress
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import InputParameters, constant
from graphrewrite.core.types import INT32, INT64, TensorType
from graphrewrite.ops.binary import Comparison
from graphrewrite.ops.conversion import CastParameters, cast
from graphrewrite.ops.indexing import (
    ArgMaxParameters,
    GatherElementsParameters,
    GatherNDParameters,
    GatherParameters,
    TopKParameters,
)
from graphrewrite.ops.movement import Movement

_GATHERS = (GatherParameters, GatherElementsParameters, GatherNDParameters)


def with_int32_indices(graph: NNGraph, keep_interface: bool) -> NNGraph:
    """Unless the interface is kept, an input or an output that holds indices becomes int32 too."""
    narrow: dict[Value, Value] = {}
    """For each int64 draft that has one, the int32 draft with the same numbers."""

    def widened(x: Value) -> Value:
        wide = cast(x, INT64)
        narrow[wide] = x
        return wide

    def translate(node: Parameters, operands: Sequence[Value]) -> Sequence[Value] | None:
        results = graph.results(node)
        if isinstance(node, InputParameters) and results[0] in inputs:
            return [widened(InputParameters(TensorType(results[0].shape, INT32), name=node.name)())]
        if isinstance(node, ArgMaxParameters | TopKParameters) and results[-1] not in kept and node.dtype is INT64:
            *values, places = node.but(dtype=INT32).apply(*operands)
            return [*values, widened(places)]
        if isinstance(node, (*_GATHERS, Movement, Comparison, CastParameters)) and any(x in narrow for x in operands):
            narrowed = [narrow.get(x) or _narrow_constant(x) for x in operands]
            if all(x.dtype is not INT64 for x in narrowed) or (isinstance(node, _GATHERS) and operands[1] in narrow):
                pairs = zip(node.apply(*narrowed), results, strict=True)
                return [new if new.dtype is old.dtype else widened(new) for new, old in pairs]
        return None

    if not any(value.dtype is INT64 and value.data is None for node in graph for value in graph.results(node)):
        return graph
    kept = set(graph.outputs if keep_interface else ())
    inputs = {x for x in graph.inputs if not keep_interface and x.dtype is INT64 and _only_indexes(graph, x)}
    drafts = graph.redraft(translate)
    for value in (*inputs, *(() if keep_interface else graph.outputs)):
        if not any(value is state.write for state in graph.states):
            drafts[value] = narrow.get(drafts[value], drafts[value])
    return graph.rebuilt(drafts)


def note_narrowing(source: NNGraph, written: NNGraph) -> None:
    """Tells the user of each input and output that their code must now treat as int32."""
    names = (*source.input_names, *source.output_names)
    ends = zip(names, (*source.inputs, *source.outputs), (*written.inputs, *written.outputs), strict=True)
    if changed := [repr(name) for name, old, new in ends if (old.dtype, new.dtype) == (INT64, INT32)]:
        progress.note(f"TensorFlow Lite Micro has no int64 indices, so the file has int32 for {', '.join(changed)}")


def _narrow_constant(x: Value) -> Value:
    fits = x.dtype is INT64 and not x.qtype and x.data is not None and (x.data.astype("i4") == x.data).all()
    return constant(x.array, INT32, name=x.node.name) if fits else x


def _only_indexes(graph: NNGraph, x: Value) -> bool:
    """Whether its numbers serve only as indices, so that they all fit in 32 bits."""
    return x not in graph.outputs and all(
        (isinstance(node, _GATHERS) and graph.operands(node)[0] is not x)
        or (isinstance(node, Movement) and all(_only_indexes(graph, y) for y in graph.results(node)))
        for node in graph.users(x)
    )
