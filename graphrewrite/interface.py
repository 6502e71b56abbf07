"""Changes to what a graph takes and gives. Each returns a new graph, or the same one if nothing is asked."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from graphrewrite.core.dimensions import Dim, symbols_in
from graphrewrite.core.errors import RequestError, unknown
from graphrewrite.core.executor import conform
from graphrewrite.core.fixing import inputs_named, with_fixed_shapes
from graphrewrite.core.graph import NNGraph, State
from graphrewrite.core.node import Parameters, Value, drafts_behind
from graphrewrite.core.specializing import (
    lengths_in,
    symbols_of,
)
from graphrewrite.core.terminals import constant, placeholder
from graphrewrite.core.types import DType


def bind(graph: NNGraph, arrays: Mapping[str, ArrayLike]) -> NNGraph:
    """Makes inputs constants. One number fills the whole input."""
    graph, constants = with_fixed_shapes(graph, arrays), {}
    for name, value in inputs_named(graph, arrays).items():
        given = np.asarray(arrays[name])
        if given.size not in (1, value.size):
            raise RequestError(f"input {name!r} needs one number or {value.size}, but got {given.size}")
        (data,) = conform([value], [np.resize(given, value.shape)])
        constants[value.node] = constant(data, value.dtype, value.qtype, name)
    if not constants:
        return graph
    drafts = graph.redraft(lambda node, _: constants.get(node))
    return graph.rebuilt(drafts, [drafts[value] for value in graph.inputs if value.node not in constants])


def narrow_inputs(graph: NNGraph, dtypes: Mapping[str, str | DType]) -> NNGraph:
    """Gives inputs a narrower type, such as uint2. The layers see the same numbers, in the type that they had."""
    if not dtypes:
        return graph
    from graphrewrite.ops.conversion import ReinterpretParameters, cast

    inputs, widened = {}, {}
    for name, value in inputs_named(graph, dtypes).items():
        dtype = DType.of(dtypes[name])
        if not (value.dtype.min <= dtype.min and dtype.max <= value.dtype.max):
            raise RequestError(f"input {name!r} is {value.dtype}, which doesn't hold all of {dtype}")
        inputs[value] = placeholder(name, value.shape, dtype)
        wide = cast(inputs[value], value.dtype)
        widened[value.node] = ReinterpretParameters(value.qtype)(wide) if value.qtype else wide
    drafts = graph.redraft(lambda node, _: widened.get(node))
    return graph.rebuilt(drafts, [inputs.get(value, drafts[value]) for value in graph.inputs])


def pair_states(graph: NNGraph, input_of_output: Mapping[str, str]) -> NNGraph:
    """Makes each of these outputs the next run's input. Both leave the interface, and the state starts at zero."""
    if not input_of_output:
        return graph
    graph = with_fixed_shapes(graph, input_of_output.values())
    reads = inputs_named(graph, input_of_output.values())
    if len(reads) < len(input_of_output):
        raise RequestError("two outputs can't both be the state of one input")
    drafts = graph.redraft()
    outputs = graph.outputs_among(drafts)
    states = graph.states_among(drafts)
    for output, name in input_of_output.items():
        if output not in outputs:
            raise unknown("output", output, outputs)
        read = drafts[reads[name]]
        zero = np.zeros(read.shape, read.dtype.numpy)
        initial = read.qtype.quantize(zero) if read.qtype else zero
        states.append(State(read, _as_type_of(read, outputs.pop(output), output), initial))
    inputs = [drafts[value] for value in graph.inputs if value.node.name not in reads]
    return graph.rebuilt(drafts, inputs, outputs, states)


def cut(graph: NNGraph, outputs: Sequence[str], inputs: Sequence[str] = ()) -> NNGraph:
    """The part that computes these tensors, from the tensors named as `inputs` and whatever else it needs."""
    values = graph.values()
    if missing := [name for name in (*inputs, *outputs) if name not in values]:
        raise unknown("tensor", missing[0], values)
    entries = {
        values[name]: placeholder(name, values[name].shape, values[name].dtype, values[name].qtype) for name in inputs
    }

    def enter(node: Parameters, operands: tuple[Value, ...]) -> list[Value]:
        return [entries.get(old, new) for old, new in zip(graph.results(node), node.apply(*operands), strict=True)]

    drafts = graph.redraft(enter)
    results = {name: drafts[values[name]] for name in outputs}
    needed, states = _needed(list(results.values()), graph.states_among(drafts))
    sources = dict.fromkeys([*entries.values(), *(drafts[value] for value in graph.inputs)])
    used = [value for value in sources if value.node in needed]
    # An input may also be needed for its shape alone.
    told = {length.name for value in used for length in value.shape if type(length) is Dim}
    wanted = {factor.name for factor in symbols_in(lengths_in(tuple(needed)))} - told
    used = [value for value in sources if value.node in needed or not wanted.isdisjoint(symbols_of([value]))]
    return graph.rebuilt(drafts, used, results, states)


def _needed(results: list[Value], states: list[State]) -> tuple[set[Parameters], list[State]]:
    """The nodes behind the results, and the states that they read, in this run or by way of an earlier one."""
    kept: list[State] = []
    while True:
        needed = {draft.node for draft in drafts_behind(results + [state.write for state in kept])}
        read = [state for state in states if state.read.node in needed]
        if read == kept:
            return needed, kept
        kept = read


def _as_type_of(read: Value, write: Value, name: str) -> Value:
    from graphrewrite.ops.conversion import quantize
    from graphrewrite.ops.movement import reshape

    if write.size != read.size or write.dtype is not read.dtype or bool(write.qtype) != bool(read.qtype):
        raise RequestError(f"output {name!r} is {write.type}, so it can't be the state of {read}")
    if read.qtype and read.qtype != write.qtype:
        write = quantize(write, read.qtype)
    return write if write.shape == read.shape else reshape(write, read.shape)
