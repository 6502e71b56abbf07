"""Patterns that look at what lies around a value: its users, its siblings, and what an analysis knows of it."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeAlias

from graphrewrite.core.errors import MatcherError
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.patterns import Around, Capture, Captures, Pattern, Search, gathered, outside_user
from graphrewrite.core.vocabulary import Kind

Analysis: TypeAlias = Callable[[NNGraph, Value], Any]


class Analysed(Around):
    """Captures what an analysis says of a value, which is asked only once the whole pattern fits, and may decline."""

    def __init__(self, analysis: Analysis, inner: Pattern | str, name: str) -> None:
        super().__init__(inner)
        self.analysis, self.name = analysis, name
        if name in self.names:
            raise MatcherError(f"{name} names both a value and what an analysis says of it")
        self.value_names |= Capture(name).names
        self.looks_around = True

    def match(self, value: Value, captures: Captures, search: Search) -> Iterator[Captures]:
        for bound in self.inner.match(value, captures, search):
            yield {**bound, self.name: partial(self.analysis, search.graph, value)}


class UsedBy(Around):
    """A value whose users are all of a kind, or else none of them."""

    def __init__(self, inner: Pattern | str, kind: Kind, only: bool) -> None:
        super().__init__(inner)
        self.kind, self.only = kind, only

    def match(self, value: Value, captures: Captures, search: Search) -> Iterator[Captures]:
        for bound in self.inner.match(value, captures, search):
            if not (wrong := [user for user in search.graph.users(value) if self.kind.holds(user) != self.only]):
                yield {**bound, value.node: True} if self.only and value.node in bound else bound
                continue
            search.may_change = True
            if search.explain:
                search.miss(bound, f"{value.name!r} is used by {wrong[0]}")


class Siblings(Around):
    """Two or more matches of one pattern that agree on the `common` captures. Every other name captures a tuple."""

    def __init__(self, each: Pattern | str, *common: str) -> None:
        super().__init__(each)
        self.common = common
        if not common or not self.names.issuperset(common):
            raise MatcherError("siblings takes a pattern, and then the names in it that all of them have in common")

    def families(self, value: Value, search: Search) -> Iterator[tuple[tuple[Parameters, ...], Captures]]:
        """The last nodes of this value's siblings and its own, with all that they capture."""
        graph = search.graph
        for own in self.inner.match(value, {}, search):
            common = {name: own[name] for name in self.common if name in own}
            fits = {}
            for node in () if outside_user(graph, own, [value.node]) else self._candidates(graph, common):
                for fit in self.inner.match(graph.results(node)[0], common, search) if graph.results(node) else ():
                    if node in fit and not outside_user(graph, fit, [node]):
                        fits[node] = fit
                        break
            if len(fits) > 1 and value.node in fits:
                yield tuple(fits), gathered(common, list(fits.values()), self.names)
                continue
            search.may_change = True
            if search.explain:
                search.miss(
                    own, f"{value.node} has no sibling with the same {' and '.join(self.common)}", decisive=True
                )

    def _candidates(self, graph: NNGraph, common: Captures) -> list[Parameters]:
        """The nodes behind the least used of the common values, so that lone layers don't each scan all others."""
        values = [found for found in common.values() if isinstance(found, Value)]
        least_used = min(values, key=lambda value: len(graph.successors(value.node)), default=None)
        return downstream(graph, graph.users(least_used), max(self.depth - 1, 0)) if least_used else []

    def match(self, value: Value, captures: Captures, search: Search) -> Iterator[Captures]:
        return (captures | found for _, found in self.families(value, search))


def downstream(graph: NNGraph, nodes: Iterable[Parameters], depth: int) -> list[Parameters]:
    """The nodes, and those at most `depth` edges after them, nearest first."""
    reached = dict.fromkeys(nodes)
    frontier = list(reached)
    while frontier and depth:
        frontier = list(
            dict.fromkeys(user for node in frontier for user in graph.successors(node) if user not in reached)
        )
        reached.update(dict.fromkeys(frontier))
        depth -= 1
    return list(reached)
