"""How far a quantized graph is from its float original, at the outputs and layer by layer."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from attrs import define
from numpy.typing import ArrayLike

from graphrewrite.core.executor import Executor, evaluate
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.progress import track
from graphrewrite.core.types import Array
from graphrewrite.matchers.analysis.integer_forms import selects
from graphrewrite.ops.arithmetic import Unary
from graphrewrite.ops.softmax import SoftmaxParameters
from graphrewrite.quantization.equalize import equalized
from graphrewrite.quantization.observe import Sample, as_inputs
from graphrewrite.quantization.prepare import computes_reals, prepared

GAINS = "equalization"
"""The key under which a quantized graph's metadata has the gains of its inner channels."""


@define
class Powers:
    """Of a signal and of its error, summed over any number of arrays."""

    signal: float = 0.0
    noise: float = 0.0

    def add(self, reference: ArrayLike, other: ArrayLike) -> None:
        wanted = np.asarray(reference, np.float64)
        finite = np.isfinite(wanted)
        error = np.nan_to_num(
            np.asarray(other)[finite] - wanted[finite], nan=math.inf, posinf=math.inf, neginf=math.inf
        )
        self.signal += float(np.square(wanted[finite]).sum())
        self.noise += float(np.square(error).sum())

    @property
    def decibels(self) -> float:
        if not self.noise:
            return math.inf
        ratio = self.signal / self.noise
        return 10 * math.log10(ratio) if ratio else -math.inf


class LayerError(NamedTuple):
    name: str
    kind: str
    alone_db: float
    """The SQNR if all layers before it were exact."""
    accumulated_db: float


def sqnr(reference: ArrayLike, other: ArrayLike) -> float:
    """The ratio of signal to quantization noise, in dB. It is infinite for equal arrays."""
    powers = Powers()
    powers.add(reference, other)
    return powers.decibels


def output_powers(reference: NNGraph, other: NNGraph, samples: Iterable[Sample]) -> Iterator[list[Powers]]:
    """For each sample, the powers at each output that stands for real numbers."""
    executors = Executor(reference), Executor(other)
    for sample in samples:
        wanted, found = (e.run(as_inputs(g, sample)) for e, g in zip(executors, (reference, other), strict=True))
        powers = []
        for exact, exact_array, value, array in zip(reference.outputs, wanted, other.outputs, found, strict=True):
            if exact.dtype.is_float or exact.qtype:
                powers.append(Powers())
                powers[-1].add(exact.type.real(exact_array), value.type.real(array))
        yield powers


def output_sqnr(reference: NNGraph, other: NNGraph, samples: Iterable[Sample]) -> float:
    """In dB, over all samples, at the output where it is lowest."""
    totals: dict[int, Powers] = {}
    for outputs in output_powers(reference, other, samples):
        for index, powers in enumerate(outputs):
            total = totals.setdefault(index, Powers())
            total.signal += powers.signal
            total.noise += powers.noise
    return min((total.decibels for total in totals.values()), default=math.inf)


def layer_errors(float_graph: NNGraph, quantized_graph: NNGraph, samples: Sequence[Sample]) -> list[LayerError]:
    """The SQNR of each layer that computes, and that both graphs have under one name.

    A layer is judged through the activation after it, since its range leaves out what that would drop anyway.
    """
    reference = equalized(prepared(float_graph), quantized_graph.metadata.get(GAINS, {}))
    twins = _twins(reference, quantized_graph)
    judged = {twin: _followers(reference, twin) for twin in twins.values() if computes_reals(reference, twin.node)}
    alone, accumulated = ({twin: Powers() for twin in judged} for _ in range(2))
    exact, quantized = Executor(reference), Executor(quantized_graph)
    for sample in track(samples, "comparing layers", len(samples)):
        wanted = dict(exact.trace(as_inputs(reference, sample)))
        found = dict(quantized.trace(as_inputs(quantized_graph, sample)))
        for powers, arrays in (accumulated, found.items()), (alone, _alone(quantized_graph, found, twins, wanted)):
            for value, array in arrays:
                if (twin := twins.get(value)) in judged:
                    seen, last = value.type.real(array), twin
                    for node in judged[twin]:
                        seen, last = evaluate(node, reference.qrec(node), [seen])[0], reference.results(node)[0]
                    powers[twin].add(wanted[last], seen)
    return [LayerError(v.node.name, v.node.kind, alone[v].decibels, accumulated[v].decibels) for v in judged]


def _twins(reference: NNGraph, quantized: NNGraph) -> dict[Value, Value]:
    """For values of the quantized graph, the float values of the same name and shape, in the float graph's order."""
    named, by_node = quantized.values(), {node.name: quantized.results(node) for node in quantized}
    twins: dict[Value, Value] = {}
    for node in reference.order():
        for exact in reference.results(node):
            results = by_node.get(node.name, ())
            value = results[exact.port] if exact.port < len(results) else named.get(exact.name)
            if value and value.shape == exact.shape and exact.dtype.is_float and exact.data is None:
                twins.setdefault(value, exact)
    return twins


def _followers(graph: NNGraph, value: Value) -> list[Parameters]:
    """The selections that alone read a value, and the activation after them."""
    chain: list[Parameters] = []
    while all(map(selects, chain[-1:])) and len(users := graph.users(value)) == 1:
        (node,), results = users, graph.results(users[0])
        simple = len(graph.operands(node)) == len(results) == 1 and results[0].dtype.is_float
        if not (simple and (selects(node) or isinstance(node, Unary | SoftmaxParameters))):
            break
        chain.append(node)
        value = results[0]
    return chain


def _alone(
    graph: NNGraph, found: Mapping[Value, Array], twins: Mapping[Value, Value], wanted: Mapping[Value, Array]
) -> Iterator[tuple[Value, Array]]:
    """Each value as its node computes it from the float graph's operands."""
    arrays: dict[Value, Array] = {}
    for node in graph.order():
        results, operands = graph.results(node), [arrays[value] for value in graph.operands(node)]
        computed = evaluate(node, graph.qrec(node), operands) if node.evaluable else [found[v] for v in results]
        for value, array in zip(results, computed, strict=True):
            yield value, array
            arrays[value] = array
            if value in twins:
                arrays[value] = value.qtype.quantize(wanted[twins[value]]) if value.qtype else wanted[twins[value]]
