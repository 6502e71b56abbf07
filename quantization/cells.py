"""A recurrent layer in integers: a loop over one step, which is made of ordinary layers and quantized as they are."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from graphrewrite.core.dimensions import as_usual
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.nesting import Body, redrafted
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import constant, placeholder
from graphrewrite.core.types import Array
from graphrewrite.core.walk import post_order
from graphrewrite.matchers.analysis.integer_forms import qtype_of, requantized
from graphrewrite.ops.control import ScanLoopParameters
from graphrewrite.ops.movement import reshape
from graphrewrite.ops.recurrent import Recurrent
from graphrewrite.ops.unrolling import MOST_BYTES_AHEAD, entry, feeding, next_states
from graphrewrite.quantization.observe import Observer, Sample
from graphrewrite.quantization.prepare import substituted


def has_cells(graph: NNGraph, node: object) -> bool:
    """Whether it is a recurrent layer with some steps, whose weights are constants."""
    if not isinstance(node, Recurrent):
        return False
    x, *rest = graph.operands(node)
    weights = [*rest[:3], *rest[3 + node.states :]]
    return all(value.size for value in (x, *rest)) and all(value.data is not None for value in weights)


def state_ends(graph: NNGraph) -> list[Parameters]:
    """The inputs and outputs through which a caller hands recurrent layers their state from run to run.

    Rounding them to 8 bits would add up over the runs, which no single sample shows.
    """

    def before(value: Value) -> list[Value]:
        return [x for x in graph.operands(value.node) if x.dtype.is_float] if value.node.selects else []

    def after(value: Value) -> list[Value]:
        return [y for user in graph.users(value) if user.selects for y in graph.results(user) if y.dtype.is_float]

    ends: dict[Parameters, None] = {}
    for node in graph.layers():
        if isinstance(node, Recurrent):
            firsts = post_order(graph.operands(node)[4 : 4 + node.states], before)
            if inputs := [x.node for x in firsts if x in graph.inputs]:
                lasts = set(post_order(graph.results(node)[1:], after))
                ends |= dict.fromkeys(inputs + [y for y in graph.output_nodes if graph.operands(y)[0] in lasts])
    return list(ends)


def cell_of(graph: NNGraph, node: Recurrent, direction: int) -> NNGraph:
    """One direction's step, from x and the states to the next states. It has a row for each step of each sequence."""
    x, *rest = graph.operands(node)
    rows, first_states = as_usual(x.shape[0] * x.shape[1]), rest[3 : 3 + node.states]
    inputs = [placeholder(f"in_{port}", (rows, v.shape[2]), x.dtype) for port, v in enumerate([x, *first_states])]
    weights, recurrent, biases, *extras = (constant(v.array[direction]) for v in (*rest[:3], *rest[3 + node.states :]))
    fed, state_bias = feeding(inputs[0], weights, biases)
    return substituted(NNGraph(inputs, next_states(node, fed, recurrent, state_bias, *inputs[1:], *extras)))


def watching_steps(
    graph: NNGraph, node: Recurrent, direction: int, show: Callable[[Sample], None]
) -> Iterator[Observer]:
    """Observers that `show` the inputs of a direction's cell, for all steps at once."""
    operands = graph.operands(node)
    arrays = {value: value.data for value in operands if value.data is not None}

    def replay(_: Array) -> None:
        x, *rest = (arrays[value] for value in operands)
        times, later = zip(*node.run(direction, x, *rest), strict=True)
        earlier = zip([state[direction] for state in rest[3 : 3 + node.states]], *later[:-1], strict=True)
        show([np.concatenate(steps) for steps in (list(x[list(times)]), *earlier)])

    yield from ((value, partial(arrays.__setitem__, value)) for value in operands if value.data is None)
    yield graph.results(node)[0], replay


def looped(node: Recurrent, direction: int, cell: NNGraph, x: Value, states: Sequence[Value]) -> list[Value]:
    """One direction's outputs[T, B, H] and last states[B, H], from its quantized cell."""
    x, *states = (
        requantized(value, qtype_of(port))
        for value, port in zip([x, *(entry(state, direction) for state in states)], cell.inputs, strict=True)
    )
    step, *carried = (placeholder("", value.shape[-2:], qtype=value.qtype) for value in (x, *states))
    results = [requantized(y, qtype_of(c)) for y, c in zip(redrafted(cell, [step, *carried]), carried, strict=True)]
    body = Body.between([*carried, step], [*results, results[0]])
    if x.shape[0] == 1:
        *last, y = body.inlined(*states, reshape(x, step.shape))
        return [reshape(y, (1, *y.shape)), *last]
    (first,) = body.users(body.inputs[-1])
    if as_usual(x.shape[0] * (fed := body.results(first)[0]).type.nbytes) <= MOST_BYTES_AHEAD:
        inputs = [*carried, placeholder("", fed.shape, qtype=fed.qtype)]
        given = dict(zip([*(value.node for value in body.inputs[:-1]), first], inputs, strict=True))
        drafts = body.redraft(lambda each, _: given.get(each))
        x = first.but(name="")(x, *(drafts[value].node() for value in body.operands(first)[1:]))
        body = Body(inputs, [drafts[value] for value in body.outputs])
    order = (node.backwards[direction],)
    *last, y = ScanLoopParameters(body, (0,), order, (0,), order, name=node.name, origin=node.origin).apply(*states, x)
    return [y, *last]
