"""Finds the few rules that could fit at a node, by its class and those of its operands."""

from functools import lru_cache
from typing import TypeAlias

from graphrewrite.core.matcher import Matcher
from graphrewrite.core.node import Parameters
from graphrewrite.core.patterns import Op, roots_of

Classes: TypeAlias = tuple[type[Parameters], ...]
"""The class of a node, and then those of the nodes that give its operands."""


class RuleIndex(dict[Classes, list[int]]):
    """The places, among some rules, of those whose patterns could end in such a node. It fills as it is asked."""

    def __init__(self, rules: tuple[type[Matcher], ...]) -> None:
        self._roots = [(place, op) for place, rule in enumerate(rules) for op in roots_of(rule.patterns[0])]
        self._by_kind: dict[type[Parameters], list[tuple[int, Op]]] = {}

    def __missing__(self, classes: Classes) -> list[int]:
        kind, operands = classes[0], classes[1:]
        if kind not in self._by_kind:
            self._by_kind[kind] = [(place, op) for place, op in self._roots if op.admits(kind)]
        orders = [operands, operands[::-1]] if kind.commutative else [operands]
        fitting = (place for place, op in self._by_kind[kind] for order in orders if op.admits_node(kind, order))
        return self.setdefault(classes, list(dict.fromkeys(fitting)))


@lru_cache(32)
def index_of(rules: tuple[type[Matcher], ...]) -> RuleIndex:
    """One index serves every run of the same rules, and every body that a run enters."""
    return RuleIndex(rules)
