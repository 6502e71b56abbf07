"""Operator names and patterns as users type them."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import cast

from graphrewrite.commands.session import Session
from graphrewrite.core.chains import Link
from graphrewrite.core.dimensions import Undecided
from graphrewrite.core.errors import RequestError, unknown
from graphrewrite.core.foreign import is_foreign
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Declined
from graphrewrite.core.node import OPERATORS, Parameters, Value
from graphrewrite.core.notation import parse
from graphrewrite.core.patterns import Each, Search, computed
from graphrewrite.core.vocabulary import Kind, kind_named


def kind_names(session: Session) -> list[str]:
    return sorted({node.kind for node in session.graph.layers()}) if session.past else []


def _names_of(cls: type) -> list[str]:
    """An operator's name, and its traits'."""
    return [base.__name__.removesuffix("Parameters") for base in cls.__mro__ if Parameters in base.__mro__[1:]]


def is_of_kind(kind: str, graph: NNGraph) -> Callable[[Parameters], bool]:
    """A test for an operator or a trait. A misspelt one is an error, or `expect no Transpos` would always pass."""
    wanted = kind.lower()
    known = {part for node in graph for part in [node.kind, *node.kind.split("+")]}
    if wanted not in map(str.lower, known):
        known |= {name for cls in OPERATORS.values() for name in (*_names_of(cls), *cls.other_kinds)}
        if wanted not in map(str.lower, known):
            raise unknown("operator", kind, sorted(known))
    return lambda node: wanted in map(str.lower, (node.kind, *node.kind.split("+"), *_names_of(type(node))))


def is_pattern(query: str) -> bool:
    """Whether it is no part of a layer's name. A sign counts only between spaces, since names have `/` and `-`."""
    return bool(re.search(r"[(|]| [-+*/@]+ |^(onnx|tflite)\.\w+$", query))


def match_rows(text: str, graph: NNGraph) -> Iterator[dict[str, str]]:
    """Each layer that a pattern ends in, with what it captures there."""

    def kind_in_graph(name: str) -> Kind:
        """Users type what `show` prints, such as the name of an unknown operator or of a part of a fused one."""
        if any(node.kind.lower() == name.lower() and is_foreign(node) for node in graph):
            return Kind((Parameters,), is_of_kind(name, graph), name)
        kind = kind_named(name)
        is_part = Kind((OPERATORS["Fused"],), lambda node: name.lower() in node.kind.lower().split("+"), name)
        return kind.either(is_part)._replace(label=name)

    search, (pattern, *others) = Search(graph), parse(text, kind_in_graph)
    if others:
        raise RequestError("`find` takes one pattern")
    for node in graph.layers():
        fits = (captures for value in graph.results(node) for captures in pattern.match(value, {}, search))
        with suppress(Declined, Undecided):
            if (captures := next(fits, None)) is not None:
                named = {name: _shown(computed(found)) for name, found in captures.items() if isinstance(name, str)}
                yield {"name": node.name, "kind": node.kind, **named}


def _shown(found: object) -> str:
    if isinstance(found, Link):
        return found.node.name
    if type(found) in (tuple, list, Each):
        return ", ".join(map(_shown, cast(Sequence[object], found)))
    return found.name if isinstance(found, Value | Parameters) else str(found)
