"""Finds the values whose last bit matters, because a pole, a domain's edge or a step lies after them.

`Floor(x / 61)` at 61 and `Log((1 - p) + 1e-8)` at 1 rely on a result being exact. No model can rely on that behind a
layer with trained weights, whose sums every runtime rounds in its own way. Such values are *noisy*, and the search
back from a singularity ends at them, so the bulk of a network is free to be regrouped. Only zero is exact in
every runtime, so the search goes on through layers that have no bias.
"""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.intervals import Interval
from graphrewrite.core.matcher import Declined, Replacements
from graphrewrite.core.node import Noise, Parameters, Singularity, Value, qrec_of
from graphrewrite.core.types import Array
from graphrewrite.core.walk import post_order

GUARDED = frozenset({Singularity.POLE, Singularity.STEP, Singularity.TIE})
"""The singularities that rounding must not cross."""
_MOST_STEPS_TO_WEIGHTS = 4
"""The most casts, transposes and quantizers between a constant and the layer that has it as weights."""


def singular_operands(
    graph: NNGraph, nodes: Iterable[Parameters], kinds: Collection[Singularity] = GUARDED
) -> Iterator[tuple[Parameters, Value]]:
    """Each of the nodes that has such a singularity, with the operand that meets it."""
    for node in nodes:
        operands = graph.operands(node)
        for port, value in enumerate(operands):
            if node.singularity_at(port, operands) in kinds:
                yield node, value


class Exposure:
    """Each exposed value of a graph, with a node whose singularity it reaches. No value is visited twice."""

    def __init__(
        self, graph: NNGraph, after: Parameters | None = None, kinds: Collection[Singularity] = GUARDED
    ) -> None:
        """`after` is a node outside the graph that exposes all of its outputs."""
        self._graph, self._kinds = graph, kinds
        self._reaches: dict[Value, Parameters] = {}
        self._noisy: dict[Value, bool] = {}
        self._zero: dict[Value, bool] = {}
        self._spread_from(graph)
        if after:
            for value in graph.outputs:
                self._spread(value, after)

    def __contains__(self, value: Value) -> bool:
        return value in self._reaches

    def check_may_round(self, values: Iterable[Value]) -> None:
        """Declines if a later node could turn an error in the last bit of one of these values into a large one."""
        for value in values:
            if singular := self._reaches.get(value):
                raise Declined(f"it rounds, and {singular} could turn that into a large error")

    def follow(self, replacements: Replacements, added: Iterable[Parameters]) -> None:
        """Keeps up with an edit. It only ever adds, so a new analysis may find that fewer values are exposed."""
        for old, new in replacements.items():
            if self._noisy.get(old):
                self._noisy[new] = True
            if old in self._reaches and new.node in self._graph:
                self._spread(new, self._reaches[old])
        self._spread_from(added)

    def _spread_from(self, nodes: Iterable[Parameters]) -> None:
        for node, value in singular_operands(self._graph, nodes, self._kinds):
            self._spread(value, node)

    def _spread(self, start: Value, singular: Parameters) -> None:
        pending = [start]
        while pending:
            value = pending.pop()
            if value in self._reaches or value.data is not None or not value.dtype.is_float:
                continue
            if self._is_noisy(value) and (singular.singularity is Singularity.TIE or not self._may_be_zero(value)):
                continue
            self._reaches.update(dict.fromkeys(self._graph.results(value.node), singular))
            if operands := self._graph.operands(value.node):
                pending += operands if value.node.singularity is not Singularity.GRID else ()
            else:
                pending += [state.write for state in self._graph.states if state.read is value]

    def _may_be_zero(self, wanted: Value) -> bool:
        """Whether a noisy value is exactly zero once the exact values that it comes from are."""

        def sources(value: Value) -> list[Value]:
            if value not in self._zero and not self._keeps_zero(value):
                self._zero[value] = False
            operands = () if value in self._zero else self._graph.operands(value.node)
            return [x for x in operands if x.data is None and self._is_noisy(x)]

        for value in post_order([wanted], sources):
            self._zero.setdefault(value, all(self._zero[x] for x in sources(value)))
        return self._zero[wanted]

    def _keeps_zero(self, value: Value) -> bool:
        """Whether zeros in a node's operands, constants aside, make this result exactly zero."""
        operands = self._graph.operands(value.node)
        if not all(x.type.static for x in (value, *operands)):
            return False
        # Two arrays, since one for both ends would pass for a constant of no axes.
        given = [Interval(np.zeros(()), np.zeros(())) if x.data is None else Interval(x.data, x.data) for x in operands]
        qrec = qrec_of(operands, self._graph.results(value.node))
        with np.errstate(all="ignore"):
            bounds = None if qrec.quantized else value.node.bounds(qrec, *given)
        return bounds is not None and not (np.any(bounds.low) or np.any(bounds.high))

    def _is_noisy(self, wanted: Value) -> bool:
        for value in post_order([wanted], self._sources):
            if value not in self._noisy:
                noisy = [self._noisy[source] for source in self._sources(value)]
                enough = all if value.node.noise is Noise.KEPT else any
                self._noisy[value] = self._is_trained(value.node) or (bool(noisy) and enough(noisy))
        return self._noisy[wanted]

    def _sources(self, value: Value) -> list[Value]:
        """The operands that decide whether a value is noisy, if that is still open."""
        if value in self._noisy or value.node.noise is Noise.LOST or self._is_trained(value.node):
            return []
        if any(x.data is None for _, x in singular_operands(self._graph, [value.node])):
            return []  # Quotients saturate: 1 / (1 + x * x) and x / sqrt(x * x) may be exactly 1.
        return [operand for operand in self._graph.operands(value.node) if operand.data is None]

    def _is_trained(self, node: Parameters) -> bool:
        """Whether it sums products with weights that are quantized, or that look trained."""
        if node.noise is not Noise.MADE:
            return False
        for factor in self._graph.operands(node)[:2]:
            quantized = False
            for _ in range(_MOST_STEPS_TO_WEIGHTS):
                if len(operands := self._graph.operands(factor.node)) == 1:
                    quantized, factor = quantized or not factor.node.foldable, operands[0]
            if factor.data is not None and (quantized or factor.qtype or _looks_trained(factor.data)):
                return True
        return False


def _looks_trained(weights: Array) -> bool:
    """Whether they have both signs and many sizes, and are not all whole multiples of a coarse power of two.

    Filters that people design (sums, differences, averages, mel bands) give exact results or keep a sign.
    """
    sample = weights.flat[:: weights.size // 256 | 1].astype(np.float64)
    sizes = np.unique(np.abs(sample))
    if len(sizes) < 4 or not sample.min() < 0 < sample.max() or not np.isfinite(sizes[-1]):
        return False
    return bool((np.ldexp(sizes, max(8 - np.frexp(sizes[-1])[1], 0)) % 1).any())
