"""Chooses lengths for a graph's symbols, where a user gives them or some work needs them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from graphrewrite.core import progress
from graphrewrite.core.dimensions import Undecided, is_symbolic, symbol
from graphrewrite.core.errors import ModelError, RequestError, unknown
from graphrewrite.core.executor import conform
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.nesting import nodes_within
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.specializing import (
    batches_of,
    binding_for,
    bound,
    holds_symbols,
    specialized,
    symbols_of,
)
from graphrewrite.core.terminals import OpaqueParameters
from graphrewrite.core.types import Array, Shape
from graphrewrite.core.unsupported import refuse_opaque

Result = TypeVar("Result")
_OPAQUE = "some layers can be translated only at fixed shapes"


def with_input_shapes(graph: NNGraph, shapes: Mapping[str, Shape]) -> NNGraph:
    """Fixes the symbols that these inputs have."""
    inputs = inputs_named(graph, shapes)
    for name, value in inputs.items():
        if value.shape != shapes[name] and not value.type.symbolic:
            raise RequestError(f"input {name!r} has the fixed shape {list(value.shape)}, not {list(shapes[name])}")
    binding = binding_for(inputs.values(), shapes.values())
    return specialized(graph, binding) if binding else graph


def with_fixed_shapes(graph: NNGraph, only: Iterable[str] | None = None) -> NNGraph:
    """Gives the symbols of all inputs, or of these, their usual lengths: a batch is 1. Any other symbol is an error."""
    inputs = inputs_named(graph, graph.input_names if only is None else only)
    if not (symbols := symbols_of(inputs.values())):
        return graph
    usual = {name: factor.usual for name, factor in symbols.items() if factor.usual is not None}
    batches = {name: usual[name] for name in batches_of(inputs.values()) if name in usual}
    if len(usual) < len(symbols):
        shapes = {name: bound(value.shape, usual) for name, value in inputs.items()}
        flags = [f"--input-shape {name}={_shape_text(shape)}" for name, shape in shapes.items() if is_symbolic(shape)]
        raise RequestError(f"the model has symbolic dimensions; put in their lengths and pass {' '.join(flags)}")
    if batches == usual and "onnx" in graph.metadata:  # A TFLite file states its batch size beside the symbol.
        batched = ", ".join(repr(name) for name, value in inputs.items() if value.type.symbolic)
        progress.note(f"the batch size of {batched} is taken as 1; --input-shape sets another")
    elif batches != usual:
        listed = ", ".join(f"{name!r} as {_shape_text(bound(x.shape, usual))}" for name, x in inputs.items())
        progress.note(f"symbolic dimensions get the lengths in the file: {listed}; --input-shape sets others")
    return specialized(graph, usual)


def for_generators(graph: NNGraph) -> NNGraph:
    """The graph with no symbol in it. One that an unknown operator's result has can't be fixed."""
    graph = with_bounded_results(with_fixed_shapes(graph))
    if any(isinstance(node, OpaqueParameters) and holds_symbols(node) for node in nodes_within(graph)):
        refuse_opaque(graph)
    return graph


def is_unbounded_suppression(node: Parameters) -> bool:
    return isinstance(node, OpaqueParameters) and node.qualified_name == "NonMaxSuppression"


def with_bounded_results(graph: NNGraph) -> NNGraph:
    """The graph with room for all the boxes that ONNX's non-maximum suppression may keep."""
    if not any(map(is_unbounded_suppression, graph)):
        return graph
    from graphrewrite.core.transform import TRANSFORMS  # Imported here to avoid a cycle.

    bounded: NNGraph = TRANSFORMS["bound-detections"](graph)
    return bounded


def fitted_to(graph: NNGraph, samples: Sequence[Sequence[Array]]) -> NNGraph:
    """The graph at the lengths of the first sample."""
    if not (len(samples) and symbols_of(graph.inputs)):
        return graph
    return specialized(graph, binding_for(graph.inputs, map(np.shape, conform(graph.inputs, samples[0]))))


def as_sampled(work: Callable[[NNGraph], NNGraph], graph: NNGraph, samples: Sequence[Sequence[Array]]) -> NNGraph:
    """Does some work with the samples' lengths as the usual ones, so that it knows the shapes of what it measures."""
    if not (len(samples) and (symbols := symbols_of(graph.inputs))):
        return work(graph)
    fixed = fitted_to(graph, samples)
    for sample in samples:
        conform(fixed.inputs, sample)
    lengths = binding_for(graph.inputs, [value.shape for value in fixed.inputs])
    marked = specialized(graph, {name: symbol(f"{name}'", length) for name, length in lengths.items()})
    result = keeping_symbols(work, marked, samples)
    return specialized(result, {f"{name}'": symbol(name, factor.usual) for name, factor in symbols.items()})


def keeping_symbols(
    work: Callable[[NNGraph], Result], graph: NNGraph, samples: Sequence[Sequence[Array]] = ()
) -> Result:
    """Does some work on the graph. If that turns out to need lengths, they are the samples', or the usual ones."""
    try:
        return work(graph)
    except ModelError as error:
        if not (symbols_of(graph.inputs) and (isinstance(error, Undecided) or may_need_lengths(graph))):
            raise
        reason = error
    result = work(with_fixed_shapes(fitted_to(graph, samples)))
    progress.note(f"the symbolic dimensions can't be kept: {reason if isinstance(reason, Undecided) else _OPAQUE}")
    return result


def may_need_lengths(graph: NNGraph) -> bool:
    """Whether it has a known operator that the reader kept opaque, as it does with one that a symbol leaves open."""
    return any(isinstance(node, OpaqueParameters) and node.reason for node in nodes_within(graph))


def _shape_text(shape: Shape) -> str:
    return ",".join(str(length).replace(" ", "") for length in shape)


def inputs_named(graph: NNGraph, names: Iterable[str]) -> dict[str, Value]:
    inputs = dict(zip(graph.input_names, graph.inputs, strict=True))
    for name in (listed := list(names)):
        if name not in inputs:
            raise unknown("input", name, inputs)
    return {name: inputs[name] for name in listed}
