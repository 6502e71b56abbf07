"""Says where a matcher fits, or else how near it comes."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from graphrewrite.core.dimensions import Undecided
from graphrewrite.core.engine import blamed, check_shapes_decided, guarded, rewrite, takes_unknown_types
from graphrewrite.core.exposure import Exposure
from graphrewrite.core.graph import NNGraph, is_layer
from graphrewrite.core.matcher import Declined, Match, Matcher, Rule, require
from graphrewrite.core.nesting import entrances, exposes_bodies, graphs_within
from graphrewrite.core.node import Parameters
from graphrewrite.core.patterns import Search
from graphrewrite.core.surroundings import downstream


class Attempt(NamedTuple):
    """How a matcher fares with a node as its pattern's last."""

    at: Parameters
    reason: str
    """Why it doesn't apply. Empty if it does."""
    progress: float = math.inf
    """How much of the pattern fits, as a count of nodes and names."""
    path: str = ""
    """Of the body that the node is in."""

    @property
    def rank(self) -> tuple[bool, float]:
        return not self.reason, self.progress


class _Scope(NamedTuple):
    """A graph or a body, with the rule and the exposure that the engine would have there."""

    path: str
    graph: NNGraph
    rule: Matcher
    exposure: Callable[[], Exposure]


def _scopes(graph: NNGraph, rule: Matcher, path: str = "", exposed_by: Parameters | None = None) -> Iterator[_Scope]:
    exposure = cache(lambda: Exposure(graph, exposed_by, guarded([rule])))
    yield _Scope(path, graph, rule, exposure)
    for node in graph:
        for _, entrance, body in entrances(node):
            exposing = node if exposes_bodies(graph, node, exposure()) else None
            yield from _scopes(body, rule.for_body(graph), path + entrance, exposing)


def explain(graph: NNGraph, rule: Rule, node: Parameters, path: str = "") -> Attempt:
    """The best attempt of those that the node is part of. `path` is that of the body that it is in."""
    if not isinstance(rule, Matcher):
        fits = rewrite(graph.copy(), [type(rule)], rule.needs, at=node, path=path).steps
        return Attempt(node, "" if fits else "it looks at the whole graph, and finds nothing to gain at this node")
    scope = next(scope for scope in _scopes(graph, rule) if scope.path == path)
    if not scope.graph.results(node):
        return Attempt(node, "it is an output")
    lasts = filter(is_layer, downstream(scope.graph, [node], max(pattern.depth for pattern in rule.patterns))[1:])
    return max(_attempts(scope, [node, *lasts], node), key=lambda attempt: attempt.rank)


def nearest(graph: NNGraph, rule: Rule) -> list[Attempt]:
    """The places where it applies, and then those where any of its pattern fits, the nearest misses first."""
    if not isinstance(rule, Matcher):
        names = {step.at for step in rewrite(graph.copy(), [type(rule)], rule.needs).steps}
        nodes = ((path, node) for path, inner in graphs_within(graph) for node in inner.order())
        return [Attempt(node, "", path=path) for path, node in nodes if path + node.name in names]
    attempts = (attempt for scope in _scopes(graph, rule) for attempt in _attempts(scope, scope.graph.layers(), None))
    found = [attempt for attempt in attempts if attempt.progress > 0]
    return sorted(found, key=lambda attempt: attempt.rank, reverse=True)


def _attempts(scope: _Scope, lasts: list[Parameters], part: Parameters | None) -> Iterator[Attempt]:
    path, graph, rule, exposure = scope

    def objection(match: Match) -> str:
        last = match.roots[0]
        try:
            static = all(value.type.static for value in graph.operands(last) + graph.results(last))
            require(static or takes_unknown_types(graph, rule, last), f"a shape at {last} is unknown")
            with blamed(rule, last):
                check_shapes_decided(replacements := rule.propose(match, graph))
                if rule.rounds(match):
                    exposure().check_may_round(replacements)
        except (Declined, Undecided) as declined:
            return f"the pattern fits, but {declined}"
        return ""

    for last in lasts:
        search, reasons = Search(graph, explain=True, through=None if last is part else part), []
        try:
            for match in rule.matches(last, search):
                if search.through is None or part in match.captures:
                    reasons.append(objection(match))
                    if not reasons[-1]:
                        break
        except Undecided as undecided:
            reasons.append(str(undecided))
        if reasons:
            yield Attempt(last, reasons[-1] and reasons[0], path=path)
        else:
            miss = search.closest_miss or "no other node fits the rest of its patterns"
            yield Attempt(last, miss, search.progress, path)
