"""How many nodes use each constant. Equal constants count as one, transposed or not, since files store them once."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from functools import partial
from typing import Self

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Faithfulness, Match, Matcher, Replacements, require
from graphrewrite.core.nesting import Nested
from graphrewrite.core.node import Value, drafts_behind
from graphrewrite.core.terminals import ConstantParameters
from graphrewrite.core.types import Array, fingerprint

FEW_ELEMENTS = 256
"""A fold may add this many to the model's constants, since it saves a node."""


class ConstantUses:
    """The counts in a graph and its bodies, as they are when this is made."""

    def __init__(self, graph: NNGraph) -> None:
        self._unsorted: defaultdict[int, list[tuple[Array, int]]] = defaultdict(list)
        """By size. Those of one size are told apart only once one of them is asked about."""
        self._alike: defaultdict[Hashable, list[tuple[Array, int]]] = defaultdict(list)
        self._counts: dict[Hashable, Counter[str]] = {}
        self._later: dict[Value, int] = {}
        self._add(graph)

    def _add(self, graph: NNGraph) -> None:
        for node in graph:
            if isinstance(node, ConstantParameters) and node.constant_data.size:
                uses = len(graph.successors(node))
                self._unsorted[node.constant_data.size].append((node.constant_data, uses))
            elif isinstance(node, Nested):
                for body in node.bodies.values():
                    self._add(body)

    def of(self, value: Value, graph: NNGraph) -> int:
        """A constant that was made later has the users that it had when it was first asked about."""
        return self._count(value.array) or self._later.setdefault(value, len(graph.successors(value.node)))

    def _count(self, array: Array) -> int:
        for other, uses in self._unsorted.pop(array.size, ()):
            self._alike[_glance(other)].append((other, uses))
        alike = self._alike.get(glance := _glance(array), [])
        if len(alike) <= 1:
            return sum(uses for _, uses in alike)
        if glance not in self._counts:
            counts = self._counts[glance] = Counter()
            for other, uses in alike:
                counts[fingerprint(other)] += uses
        return self._counts[glance][fingerprint(array)]


def _glance(array: Array) -> Hashable:
    """No transpose or reshape moves the first or the last element. They tell most weights apart at no cost."""
    return array.size, array.item(0), array.item(-1)


class WeightFolding(Matcher):
    """A rule that makes new weights. It declines where other layers would still need the old ones."""

    group = "fold"
    faithfulness = Faithfulness.ROUNDING
    _uses: ConstantUses | None = None

    def for_body(self, around: NNGraph) -> Self:
        inner = super().for_body(around)
        inner._uses = self._uses = self._uses or ConstantUses(around)
        return inner

    def propose(self, match: Match, graph: NNGraph) -> Replacements:
        replacements = super().propose(match, graph)
        before = {x for node in match.nodes for x in graph.operands(node) if x.data is not None and x.size}
        if not (large := [value for value in before if value.size > FEW_ELEMENTS]):
            return replacements
        self._uses = self._uses or ConstantUses(graph)
        if any(self._uses.of(value, graph) > 1 for value in large):
            _check_stored_once(before, replacements, partial(self._uses.of, graph=graph))
        return replacements


def _check_stored_once(before: set[Value], replacements: Replacements, uses_of: Callable[[Value], int]) -> None:
    after = {x for draft in drafts_behind([*replacements.values()]) for x in draft.operands if x.data is not None}
    if (added := sum(value.size for value in after - before)) > FEW_ELEMENTS:
        uses = {value: uses_of(value) for value in before - after}
        freed = sum(value.size / count for value, count in uses.items())
        # If all of the constants are shared, as in an unrolled loop, their other uses fold to the same weights.
        sharers = min(uses.values(), default=1)
        if any(count > sharers and value.size > FEW_ELEMENTS for value, count in uses.items()):
            require(added / sharers <= freed + FEW_ELEMENTS, "the shared weights would be stored twice")
