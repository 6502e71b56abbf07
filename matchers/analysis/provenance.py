"""Where a tensor's elements come from, however an exporter has moved and scaled them on the way."""

import itertools
from typing import NamedTuple

import numpy as np

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Declined, require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.types import FLOAT32, Array
from graphrewrite.matchers.building import reshaped, transposed
from graphrewrite.ops.binary import DivParameters, MulParameters, PowParameters
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.movement import ConcatParameters, Movement, PadParameters, sliced
from graphrewrite.ops.unary import NegParameters

_MOST_STEPS = 24
_MOST_ELEMENTS = 2**24


class Provenance(NamedTuple):
    """Each element is its weight times the source's element at its flat place, to the power of `degree`."""

    places: Array
    weights: Array
    degree: int = 1


def is_square(graph: NNGraph, node: Parameters) -> bool:
    left, right = graph.operands(node)[0], graph.operands(node)[-1]
    return (isinstance(node, MulParameters) and left is right) or exponent(graph, node) == 2


def exponent(graph: NNGraph, node: Parameters) -> float | None:
    """That of a Pow with one constant exponent."""
    power = graph.operands(node)[1].data if isinstance(node, PowParameters) else None
    return None if power is None or power.size != 1 else float(power.item())


def carried(graph: NNGraph, value: Value) -> list[Value]:
    """The values whose elements a value's layer only moves, scales or squares. It is empty for any other layer."""
    node, operands = value.node, graph.operands(value.node)
    variables = list(dict.fromkeys(x for x in operands if x.data is None))
    if value.dtype is not FLOAT32 or not 0 < value.size <= _MOST_ELEMENTS:
        return []
    if isinstance(node, ConcatParameters):
        return variables if all(x.data is None for x in operands) else []
    if isinstance(node, MulParameters):
        return variables if len(variables) == 1 else []
    passes = isinstance(node, Movement | GatherParameters | NegParameters | DivParameters) or exponent(graph, node) == 2
    passes = passes or (isinstance(node, PadParameters) and node.mode == "constant" and node.value == 0)
    return variables if passes and variables == [operands[0]] else []


def sole_source(graph: NNGraph, reader: Parameters, kind: type[Parameters]) -> Value:
    """The one result of such a layer that the reader's variables are carried from, and that serves nothing else."""
    waiting, between, sources = [x for x in graph.operands(reader) if x.data is None], {reader}, set[Value]()
    for _ in range(_MOST_STEPS):
        if not waiting:
            break
        between.add((value := waiting.pop()).node)
        if isinstance(value.node, kind):
            sources.add(value)
        elif before := carried(graph, value):
            waiting += before
        else:
            raise Declined(f"{value.name!r} doesn't come from a {kind.__name__.removesuffix('Parameters')}")
    require(len(sources) == 1 and not waiting, "it has several sources, or a distant one")
    alone = all(user in between for node in between - {reader} for user in graph.successors(node))
    require(alone, "what it reads is needed elsewhere too")
    return sources.pop()


def provenance(graph: NNGraph, value: Value, source: Value) -> Provenance:
    """That of a value which is `carried` from the source."""
    if value is source:
        require(0 < source.size <= _MOST_ELEMENTS, "it is too large to follow")
        return Provenance(np.arange(source.size).reshape(source.shape), np.ones(source.shape))
    node, qrec, operands = value.node, graph.qrec(value.node), graph.operands(value.node)
    given = {x: provenance(graph, x, source) for x in carried(graph, value)}
    places, weights, degree = next(iter(given.values()))
    require(all(each.degree == degree for each in given.values()), "it joins squares and plain values")

    def applied(field: int) -> Array:
        results = node.evaluate(qrec, *(given[x][field] if x in given else x.array for x in operands))
        return np.asarray(results[value.port] if isinstance(results, list | tuple) else results)

    if is_square(graph, node):
        return Provenance(places.reshape(value.shape), np.square(weights).reshape(value.shape), 2 * degree)
    if isinstance(node, MulParameters | DivParameters | NegParameters):
        with np.errstate(all="ignore"):
            require(np.isfinite(weights := applied(1)).all(), "a factor is not finite")
        return Provenance(np.broadcast_to(places, value.shape), weights, degree)
    return Provenance(applied(0), applied(1), degree)


def arranged(source: Value, places: Array) -> Value:
    """The source's elements at these flat places, if a slice and a transpose can give them."""
    ranges = [slice(int(axis.min()), int(axis.max()) + 1) for axis in np.unravel_index(places, source.shape)]
    box = np.arange(source.size).reshape(source.shape)[tuple(ranges)]
    for perm in itertools.permutations(range(source.rank)):
        if np.array_equal(box.transpose(perm).ravel(), places.ravel()):
            cut = source if box.size == source.size else sliced(source, *ranges)
            return reshaped(transposed(cut, perm), places.shape)
    raise Declined("its elements are in an irregular order")
