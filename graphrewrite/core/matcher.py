"""Matchers: rules that say what could stand in a value's place. They never edit the graph."""

import difflib
import inspect
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum
from types import ModuleType
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

from graphrewrite.core.builder import Builder
from graphrewrite.core.errors import MatcherError, ModelError, located, unknown
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters, Value, drafts_behind
from graphrewrite.core.notation import parse
from graphrewrite.core.patterns import Captures, Pattern, Search, computed, outside_user, roots_of
from graphrewrite.core.registry import Registry
from graphrewrite.core.surroundings import Siblings, downstream
from graphrewrite.core.target import Needs
from graphrewrite.core.walk import post_order

GROUPS = ("cleanup", "fuse", "fold", "layout", "integer", "streamline", "lower")
"""Where several rules fit at one node, the earlier group goes first. A plugin's own groups come last."""
DEFAULT_GROUPS = ("cleanup", "fuse", "fold", "layout")

Replacements: TypeAlias = Mapping[Value, Value]
Examples: TypeAlias = Iterator[Value | Sequence[Value]]


class Faithfulness(Enum):
    EXACT = "exact"
    ROUNDING = "equal up to float rounding"
    """The engine keeps such a rule from values whose error could cross a pole, a domain's edge or a step."""
    ONE_STEP = "within one quantization step"
    """Only for turning simulated quantization into integer arithmetic."""


class Declined(Exception):  # noqa: N818 (not an error: most matches end this way)
    """A rule, a kernel or a TFLite handler doesn't apply here, for the reason given."""


def require(condition: object, reason: str) -> None:
    """A guard: unless the condition holds, its caller declines with this reason."""
    if not condition:
        raise Declined(reason)


class Match(NamedTuple):
    roots: tuple[Parameters, ...]
    captures: Captures

    @property
    def nodes(self) -> list[Parameters]:
        return [key for key in self.captures if not isinstance(key, str)]


@contextmanager
def declining(prefix: str = "") -> Iterator[None]:
    """Declines if what is built inside doesn't fit together, where that is no fault of the model."""
    try:
        yield
    except ModelError as error:
        raise Declined(f"{prefix}{error}") from error


class Rule:
    """What all matchers have. The name comes from the class's, and the description is its docstring."""

    name: ClassVar[str]
    group: ClassVar[str]
    faithfulness: ClassVar[Faithfulness] = Faithfulness.EXACT
    example_needs: ClassVar[Needs | None] = None
    """The target that its examples are meant for."""

    def __init__(self, needs: Needs | None = None) -> None:
        self.needs = needs or Needs()

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "-", cls.__name__).lower()
        if hasattr(cls, "group") and cls.group not in GROUPS:
            # A rule in a misspelt group would never run.
            if not isinstance(cls.group, str) or difflib.get_close_matches(cls.group.lower(), GROUPS, cutoff=0.75):
                raise MatcherError(f"{cls.name}: {unknown('group', str(cls.group), GROUPS)}")
            cls.group = cls.group.lower()

    @classmethod
    def is_complete(cls) -> bool:
        """False for a base class that only shares code between rules."""
        return False

    def examples(self, build: Builder) -> Examples:
        """The outputs of small graphs that this rule must rewrite."""
        yield from ()

    def for_body(self, around: NNGraph) -> Self:
        """The same rule, to work inside one of this graph's bodies."""
        return type(self)(self.needs)

    def check_faithful_enough(self, replacements: Replacements) -> None:
        if self.faithfulness is Faithfulness.ROUNDING:
            require(all(old.dtype.is_float for old in replacements), "integer values get only exact rules")

    def rounds(self, match: Match | None) -> bool:
        """Whether this rewrite must keep off exposed values. A rule may know that some of its matches are exact.

        Lowering is exempt, since a target has no other way to compute the operator. A whole-graph rule has no match.
        """
        return self.faithfulness is Faithfulness.ROUNDING and self.group != "lower"


class GraphMatcher(Rule):
    """A rule that looks at the whole graph."""

    def begin(self, graph: NNGraph) -> None:
        """Shows it the graph as it was given, before any rule has changed it."""

    def rewrites(self, graph: NNGraph) -> Iterator[Replacements]:
        """Replacements for values. The engine applies each before it asks for the next."""
        raise NotImplementedError

    @classmethod
    def is_complete(cls) -> bool:
        return cls.rewrites is not GraphMatcher.rewrites


class Matcher(Rule):
    """A rule with a pattern. A tuple of patterns that share a capture describes a match with several outputs."""

    pattern: ClassVar[str | Pattern | tuple[Pattern, ...]]
    patterns: ClassVar[tuple[Pattern, ...]]
    arguments: ClassVar[tuple[str, ...]]
    port: ClassVar[int | None] = None
    """The one result that it replaces, if its pattern names one."""
    looks_around: ClassVar[bool] = False
    """Whether a change anywhere in the graph may sway it."""
    greedy_over: ClassVar[tuple[type[Parameters], ...]] = ()
    """If nodes of these kinds follow a match, the engine first tries longer matches that end at one of them."""

    def replace(self, *_: Any, **captures: Any) -> Value | Sequence[Value]:
        """What replaces the results of the pattern's last node. It takes captures by name, and `graph` to read."""
        raise NotImplementedError

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if not cls.is_complete():
            return
        with located(cls.name):
            parsed = parse(cls.pattern) if isinstance(cls.pattern, str) else cls.pattern
        declared = parsed if isinstance(parsed, tuple) else (parsed,)
        if not hasattr(cls, "group"):
            raise MatcherError(f"{cls.name} needs a group: one of {', '.join(GROUPS)}")
        if cls.replace is Matcher.replace:
            raise MatcherError(f"{cls.name} needs a replace method")
        names: frozenset[str] = frozenset()
        for pattern in declared:
            roots_of(pattern)
            if names and not names & pattern.names:
                raise MatcherError(f"{cls.name}: each of its patterns must share a capture with an earlier one")
            names |= pattern.names
        cls.patterns = declared
        cls.arguments = tuple(inspect.signature(cls.replace).parameters)[1:]
        cls.looks_around = "graph" in cls.arguments or any(pattern.looks_around for pattern in declared)
        cls.port = roots_of(declared[0])[0].port
        for argument in cls.arguments:
            if argument not in names | {"graph"}:
                raise MatcherError(
                    f"{cls.name}: replace takes {argument}, but {unknown('capture', argument, sorted(names))}"
                )

    @classmethod
    def is_complete(cls) -> bool:
        return hasattr(cls, "pattern")

    def matches(self, node: Parameters, search: Search) -> Iterator[Match]:
        """Each way in which the patterns fit with this node as the first one's last."""
        first, results = self.patterns[0], search.graph.results(node)
        value = results[min(self.port, len(results) - 1) if self.port else 0]
        if type(first) is Siblings:
            yield from (Match(*family) for family in first.families(value, search))
            return
        for captures in first.match(value, {}, search):
            yield from self._with_siblings(Match((node,), captures), search)

    def _with_siblings(self, match: Match, search: Search) -> Iterator[Match]:
        if len(match.roots) == len(self.patterns):
            yield match
            return
        graph, pattern = search.graph, self.patterns[len(match.roots)]
        shared = [captured for name, captured in match.captures.items() if name in pattern.names]
        anchors = [
            found.node if isinstance(found, Value) else found
            for found in shared
            if isinstance(found, Value | Parameters)
        ]
        for node in downstream(graph, anchors, pattern.depth):
            if node not in match.roots and (results := graph.results(node)):
                for captures in pattern.match(results[0], match.captures, search):
                    yield from self._with_siblings(Match((*match.roots, node), captures), search)

    def propose(self, match: Match, graph: NNGraph) -> Replacements:
        """The replacements for one match. Raises Declined if the engine's guards or the rule's own say no."""
        captures = match.captures
        if reason := outside_user(graph, captures, match.roots):
            raise Declined(reason)
        new = self.replace(
            **{name: graph if name == "graph" else computed(captures.get(name)) for name in self.arguments}
        )
        old = [value for root in match.roots for value in graph.results(root) if self.port in (None, value.port)]
        listed = [new] if isinstance(new, Value) else new
        if not isinstance(listed, Sequence) or len(listed) != len(old) or not all(isinstance(v, Value) for v in listed):
            raise TypeError(f"replace must return {len(old)} Value{'s' * (len(old) > 1)}, not {new!r}")
        replacements = {before: after for before, after in zip(old, listed, strict=True) if before is not after}
        require(replacements, "it would change nothing")
        self.check_replacements(match, replacements)
        if len(match.roots) > 1:
            require(not _would_loop(graph, match, replacements), "one of its outputs is needed to compute another")
        return replacements

    def check_replacements(self, match: Match, replacements: Replacements) -> None:
        self.check_faithful_enough(replacements)


def _would_loop(graph: NNGraph, match: Match, replacements: Replacements) -> bool:
    """Whether a replacement reads something that is computed from a replaced value."""
    replaced = {old.node for old in replacements}
    new = list(replacements.values())
    read = [value for draft in drafts_behind(new) for value in draft.operands] + new
    matched = set(match.nodes)

    def feeding(root: Parameters) -> set[Parameters]:
        return set(post_order([root], lambda node: graph.nx.predecessors(node) if node in matched else ())) - {root}

    # A node that feeds all replaced nodes can't depend on any of them, so the walk stops there.
    safe = set.intersection(*map(feeding, replaced))
    starts = [value.node for value in read if value.draft is None and value.node not in replaced]
    ancestors = post_order(starts, lambda node: () if node in safe else graph.nx.predecessors(node))
    return not replaced.isdisjoint(ancestors)


MATCHERS: Registry[type[Rule]] = Registry("matcher", "graphrewrite.matchers.builtin")


def register_matchers(module: ModuleType, imported: bool = False) -> None:
    """Adds the rules that a module defines to MATCHERS, and perhaps those of others that it has `imported`."""
    for found in [*vars(module).values(), *vars(module).get("__rules__", ())]:
        if issubclass(type(found), type) and issubclass(found, Rule) and found.is_complete():
            is_builtin = found.__module__.startswith("graphrewrite.")
            if found.__module__ == module.__name__ or (imported and not is_builtin):
                MATCHERS.add(found.name, found)


def groups() -> list[str]:
    """The built-in groups, and then those of plugins."""
    return list(dict.fromkeys([*GROUPS, *(rule.group for rule in MATCHERS.values())]))


def select(names: Iterable[str] = DEFAULT_GROUPS, skip: Iterable[str] = ()) -> list[type[Rule]]:
    """The matchers with these names or in these groups, in the order in which the engine should try them."""
    known = groups()
    rules = sorted(MATCHERS.values(), key=lambda rule: known.index(rule.group))

    def expand(wanted: Iterable[str]) -> set[type[Rule]]:
        lowered = [name.lower() for name in wanted]
        for name in lowered:
            if name not in known and name not in MATCHERS:
                raise unknown("matcher", name, [*MATCHERS, *known])
        return {rule for rule in rules if rule.name in lowered or rule.group in lowered}

    chosen = expand(names) - expand(skip)
    return [rule for rule in rules if rule in chosen]
