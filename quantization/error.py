"""How far a quantized graph is from its float original, at the outputs and layer by layer."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from attrs import define
from numpy.typing import ArrayLike

from graphrewrite.core.dimensions import usual_shape
from graphrewrite.core.executor import Executor, evaluate
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.progress import track
from graphrewrite.core.types import Array
from graphrewrite.ops.arithmetic import Unary
from graphrewrite.ops.recurrent import Recurrent
from graphrewrite.ops.softmax import SoftmaxParameters
from graphrewrite.quantization.equalize import equalized
from graphrewrite.quantization.normalize import Normalization, normalized
from graphrewrite.quantization.observe import Sample, as_inputs
from graphrewrite.quantization.parts import partitions
from graphrewrite.quantization.prepare import computes_reals, prepared
from graphrewrite.quantization.selections import giving_choices, taking_choices

GAINS, NORMALIZATIONS = "equalization", "normalization"
"""The keys under which a quantized graph's metadata says how its inner channels differ from the float graph's."""


def _squares(reference: ArrayLike, other: ArrayLike) -> tuple[Array, Array]:
    """The squares of the signal and of the error. Both are 0 where the signal is not finite."""
    wanted = np.asarray(reference, np.float64)
    finite = np.isfinite(wanted)
    wanted = np.where(finite, wanted, 0)
    error = np.where(finite, other, 0) - wanted
    return np.square(wanted), np.where(np.isnan(error), math.inf, np.square(error))


@define
class Powers:
    """The powers of a signal and of its error, summed over any number of arrays."""

    signal: float = 0.0
    noise: float = 0.0

    def add(self, reference: ArrayLike, other: ArrayLike) -> None:
        signal, noise = _squares(reference, other)
        self.signal += float(signal.sum())
        self.noise += float(noise.sum())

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


class OutputError(NamedTuple):
    output: str
    part: str
    """It is empty if the output has one part."""
    sqnr_db: float

    @property
    def place(self) -> str:
        return f"{self.part!r} in " * bool(self.part) + f"output {self.output!r}"


def sqnr(reference: ArrayLike, other: ArrayLike) -> float:
    """The ratio of signal to quantization noise, in dB. It is infinite for equal arrays."""
    powers = Powers()
    powers.add(reference, other)
    return powers.decibels


class Judge:
    """Compares the outputs of other graphs with a reference's, each part of each output by itself."""

    def __init__(self, reference: NNGraph) -> None:
        self.reference = reference
        self._exact, choices = giving_choices(reference)
        outputs = self._exact.outputs[: -choices or None]
        found, self._first_choice = partitions(self._exact, outputs), len(outputs)
        self._judged = {index: found[y] for index, y in enumerate(outputs) if y.dtype.is_float or y.qtype}

    def powers(self, other: NNGraph, samples: Iterable[Sample]) -> Iterator[Array]:
        """For each sample, a row with the signal's power in each part, and a row with the noise's."""
        reference, other = self._exact, taking_choices(other)
        first, second = Executor(reference), Executor(other)
        for sample in samples:
            wanted = first.run(as_inputs(reference, sample))
            found = second.run(as_inputs(other, [*sample, *wanted[self._first_choice :]]))
            columns = [np.zeros((2, 0))]
            for index, (labels, parts) in self._judged.items():
                exact = reference.outputs[index].type.real(wanted[index])
                squares = _squares(exact, other.outputs[index].type.real(found[index]))
                flat = np.broadcast_to(labels, exact.shape).ravel()
                columns.append(np.array([np.bincount(flat, each.ravel(), len(parts)) for each in squares]))
            yield np.hstack(columns)

    def errors(self, other: NNGraph, samples: Iterable[Sample]) -> list[OutputError]:
        """The SQNR of each part over all samples. A dead part of a live output has no signal to judge."""
        totals, count = np.zeros((2, sum(len(p.parts) for p in self._judged.values()))), 0
        for powers in self.powers(other, samples):
            totals, count = totals + powers, count + 1
        errors = []
        for index, (labels, parts) in self._judged.items():
            own, totals = np.hsplit(totals, [len(parts)])
            elements = np.bincount(
                np.broadcast_to(labels, usual_shape(self._exact.outputs[index].shape)).ravel(), None, len(parts)
            )
            sizes = np.sqrt(own[0] / np.maximum(count * elements, 1))
            errors += [
                OutputError(self._exact.output_names[index], part.name * (len(parts) > 1), Powers(*pair).decibels)
                for part, pair, size in zip(parts, own.T.tolist(), sizes, strict=True)
                if size == sizes.max() or not part.is_unused(size, sizes.max())
            ]
        return errors

    def worst(self, other: NNGraph, samples: Iterable[Sample]) -> OutputError:
        return min(self.errors(other, samples), key=lambda error: error.sqnr_db, default=OutputError("", "", math.inf))


def output_sqnr(reference: NNGraph, other: NNGraph, samples: Iterable[Sample]) -> float:
    """The SQNR in dB over all samples, in the part of an output where it is lowest."""
    return Judge(reference).worst(other, samples).sqnr_db


def layer_errors(float_graph: NNGraph, quantized_graph: NNGraph, samples: Sequence[Sample]) -> list[LayerError]:
    """The SQNR of each layer that computes, and that both graphs have under one name.

    A layer is judged through the activation after it, since its range leaves out what that would drop anyway.
    """
    normalizations = [Normalization(*fields) for fields in quantized_graph.metadata.get(NORMALIZATIONS, [])]
    reference = equalized(normalized(prepared(float_graph), normalizations), quantized_graph.metadata.get(GAINS, {}))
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
                    seen, last = value.type.real(array).reshape(usual_shape(twin.shape)), twin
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
            candidates = [*results[exact.port : exact.port + 1], named.get(exact.name)]
            value = next((each for each in candidates if each and each.shape == exact.shape), None)
            if isinstance(node, Recurrent) and results and exact.port == 0 and results[-1].size == exact.size:
                value = results[-1]  # Its loop gives the sequence last, with no axis for the direction.
            if value and exact.dtype.is_float and exact.data is None:
                twins.setdefault(value, exact)
    return twins


def _followers(graph: NNGraph, value: Value) -> list[Parameters]:
    """The selections that alone read a value, and the activation after them."""
    chain: list[Parameters] = []
    while all(link.selects for link in chain[-1:]) and len(users := graph.users(value)) == 1:
        (node,), results = users, graph.results(users[0])
        simple = len(graph.operands(node)) == len(results) == 1 and results[0].dtype.is_float
        if not (simple and (node.selects or isinstance(node, Unary | SoftmaxParameters))):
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
                exact = wanted[twins[value]].reshape(usual_shape(value.shape))
                arrays[value] = value.qtype.quantize(exact) if value.qtype else exact
