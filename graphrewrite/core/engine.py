"""Applies matchers until none fits."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import Enum
from typing import NamedTuple

from attrs import Factory, define

from graphrewrite.core import limits
from graphrewrite.core.collector import collector_paused
from graphrewrite.core.dimensions import Undecided, shapes_differ
from graphrewrite.core.errors import GraphRewriteError, MatcherError, located
from graphrewrite.core.excerpts import Excerpt
from graphrewrite.core.exposure import GUARDED, Exposure
from graphrewrite.core.graph import Edit, NNGraph, is_layer
from graphrewrite.core.indexing import Classes, index_of
from graphrewrite.core.matcher import Declined, GraphMatcher, Match, Matcher, Replacements, Rule
from graphrewrite.core.nesting import Body, Nested, entrances, exposes_bodies, flat_size
from graphrewrite.core.node import Parameters, Singularity, drafts_behind
from graphrewrite.core.patterns import Search, roots_of
from graphrewrite.core.progress import LOG
from graphrewrite.core.retyping import reread_from
from graphrewrite.core.surroundings import Siblings
from graphrewrite.core.target import Needs
from graphrewrite.core.terminals import OpaqueParameters
from graphrewrite.core.verify import Verifier

REWRITES_PER_NODE = 50
"""Rules that need more than this are going round in a cycle."""
EXPOSURE_ANALYSES = 4
"""The most times that a run analyses exposure. Each takes linear time, and may free rewrites that the last held up."""


class Stop(Enum):
    FIXPOINT = "no matcher fits any more"
    ONCE = "one rewrite was asked for"
    CYCLE = "matchers keep undoing or repeating each other's work"


class Rewrite(NamedTuple):
    """The record of one rewrite. `removed` and `added` name each layer as "Kind 'name'"."""

    matcher: str
    at: str
    """The name of the node that it replaced. In a body, that has the body's path."""
    before: Excerpt = Excerpt({}, [])
    after: Excerpt = Excerpt({}, [])

    @property
    def removed(self) -> tuple[str, ...]:
        return tuple(map(repr, self.before.layers))

    @property
    def added(self) -> tuple[str, ...]:
        return tuple(map(repr, self.after.layers))


@define
class Outcome:
    steps: list[Rewrite] = Factory(list)
    stop: Stop = Stop.FIXPOINT
    unchecked: Counter[tuple[str, str]] = Factory(Counter)
    """How many rewrites couldn't be verified, for each matcher and the unknown operator that they involve."""

    @property
    def fired(self) -> Counter[str]:
        return Counter(step.matcher for step in self.steps)

    @property
    def reason(self) -> str:
        if self.stop is not Stop.CYCLE:
            return str(self.stop.value)
        return f"{self.stop.value}: {', '.join(sorted({step.matcher for step in self.steps[-200:]}))}"


def rewrite(
    graph: NNGraph,
    rules: Iterable[type[Rule]],
    needs: Needs | None = None,
    *,
    verify: bool = False,
    once: bool = False,
    at: Parameters | None = None,
    path: str = "",
    excerpts: bool = True,
) -> Outcome:
    """Rewrites the graph in place, to a fixpoint or `once`. With `at`, makes one rewrite, at that node.

    If that is in a body, `path` says in which, since several nodes may hold the same one.
    With `verify`, each rewrite is evaluated before it is made. If a rule fails that, or raises, the graph stays as
    the last sound rewrite left it. Without `excerpts`, the outcome doesn't say which layers each rewrite touched.
    """
    engine = _Engine(graph, [rule(needs) for rule in rules], verify, once or at is not None, at, excerpts)
    engine.path = path
    with collector_paused():
        outcome = engine.run()
    for (name, kind), count in outcome.unchecked.items():
        LOG.warning("can't verify %s, since the operator %s is unknown: %d unchecked", name, kind, count)
    return outcome


def optimize(
    graph: NNGraph,
    rules: Iterable[type[Rule]],
    needs: Needs | None = None,
    *,
    verify: bool = False,
    excerpts: bool = False,
) -> Outcome:
    """Rewrites the graph in place to a fixpoint, and raises if there is none."""
    outcome = rewrite(graph, rules, needs, verify=verify, excerpts=excerpts)
    if outcome.stop is Stop.CYCLE:
        raise MatcherError(outcome.reason)
    return outcome


@contextmanager
def blamed(rule: Rule, node: Parameters | None) -> Iterator[None]:
    try:
        yield
    except (Declined, Undecided, _Stopped, MatcherError):
        raise
    except Exception as error:
        raise _failure(rule, node, error) from error


def _failure(rule: Rule, node: Parameters | None, error: Exception) -> MatcherError:
    cause = str(error) if isinstance(error, GraphRewriteError) else f"{type(error).__name__}: {error}"
    return MatcherError(f"matcher {rule.name} failed{f' at {node}' if node else ''}: {cause}")


def takes_unknown_types(graph: NNGraph, rule: Matcher, node: Parameters) -> bool:
    """A rule that names an unknown operator may define it, and so tell the types of its results."""
    is_named = isinstance(node, OpaqueParameters) and any("." in op.label for op in roots_of(rule.patterns[0]))
    return is_named and all(value.type.static for value in graph.operands(node))


def check_shapes_decided(replacements: Replacements) -> None:
    """A shape that is the old one only for some lengths of its symbols is no fault of the rule's, but won't do."""
    for old, new in replacements.items():
        if old.type.static and old.shape != new.shape and not shapes_differ(old.shape, new.shape):
            raise Declined(f"it is unknown whether {new.type} has the shape of {old.type}")


def _unknown_operator(replacements: Replacements, match: Match | None) -> OpaqueParameters | None:
    """One that a rewrite takes apart or brings in, so that there is nothing to evaluate."""
    nodes = [*(match.nodes if match else ()), *(old.node for old in replacements)]
    nodes += [draft.node for draft in drafts_behind(replacements.values())]
    return next((node for node in nodes if isinstance(node, OpaqueParameters)), None)


class _Stopped(Exception):  # noqa: N818 (not an error)
    pass


def guarded(rules: Iterable[Rule]) -> frozenset[Singularity]:
    """Streamlining ranks exact integers in place of rounded scores, so it may decide ties in another way."""
    return GUARDED - {Singularity.TIE} if any(rule.group == "streamline" for rule in rules) else GUARDED


class _Engine:
    def __init__(
        self, graph: NNGraph, rules: Sequence[Rule], verify: bool, once: bool, at: Parameters | None, excerpts: bool
    ) -> None:
        self.graph, self.once, self.at, self.excerpts = graph, once, at, excerpts
        self.path = ""
        """Of the body that `at` is in, from this graph."""
        self.rules = rules
        self.settled: set[Body] = set()
        """The bodies in which no rule fits."""
        self.outcome = Outcome()
        self.local = [rule for rule in rules if isinstance(rule, Matcher)]
        self.whole = [rule for rule in rules if isinstance(rule, GraphMatcher)]
        self.verifier = Verifier(graph) if verify else None
        self.search = Search(graph)
        self.budget = 1000 + REWRITES_PER_NODE * min(flat_size(graph), limits.MAX_NODES)
        self.index = index_of(tuple(map(type, self.local)))
        self.candidates: dict[Classes, list[Matcher]] = {}
        self.changed: list[tuple[int, list[Parameters]]] = []
        """The number of each rewrite that hasn't been followed up, and the nodes that it touched."""
        self.tried: dict[Parameters, int] = {}
        """How many rewrites had been made when each node was last tried."""
        self.reach = max((pattern.depth for rule in self.local for pattern in rule.patterns), default=0)
        """A change matters as far downstream as patterns look back."""
        self.declined: dict[tuple[Parameters, Matcher], int] = {}
        """Where a rule that reads the graph declined, and after how many rewrites. A change anywhere may sway it."""
        self.exposure: Exposure | None = None
        """Made when a rule that rounds first fits."""
        self.exposed_by: Parameters | None = None
        """For a body whose outputs are exposed, the node that holds it."""
        self.held_up: dict[Parameters, None] = {}
        """The nodes at which a rewrite was refused because it would round an exposed value."""

    def run(self) -> Outcome:
        for rule in self.whole:
            rule.begin(self.graph)
        try:
            if not self.path:
                self._converge([self.at] if self.at else self.graph.order())
            # Bodies come last, since a rule may first inline or unroll them.
            while sum(map(self._enter, [node for node in self.graph if isinstance(node, Nested)])):
                self._converge([])
        except _Stopped as stopped:
            self.outcome.stop = stopped.args[0]
        return self.outcome

    def _enter(self, node: Nested) -> bool:
        """Rewrites copies of a node's bodies. If that changes any, a node with the new ones takes its place."""
        changes, results = {}, self.graph.results(node)
        for field, entrance, body in entrances(node):
            wanted = self.path.startswith(entrance) if self.at else body not in self.settled
            if wanted and self.outcome.stop is Stop.FIXPOINT:
                copy, rules = body.copy(), [rule.for_body(self.graph) for rule in self.rules]
                engine = _Engine(copy, rules, bool(self.verifier), self.once, self.at, self.excerpts)
                engine.path = self.path.removeprefix(entrance)
                if exposes_bodies(self.graph, node, self._exposure()):
                    engine.exposed_by = node
                with located(f"in {node}"):
                    inner = engine.run()
                self.outcome.steps += [step._replace(at=entrance + step.at) for step in inner.steps]
                self.outcome.stop = inner.stop
                self.outcome.unchecked += inner.unchecked
                if inner.steps:
                    changes[field] = body = Body.like(copy)
                self.settled.add(body)
        if changes:
            replacements = dict(zip(results, node.but(**changes).apply(*self.graph.operands(node)), strict=True))
            edit = self.graph.replace(replacements)
            self._exposure().follow(replacements, edit.added)
            self.changed.append((len(self.outcome.steps), edit.added + edit.rewired))
        if self.outcome.stop is not Stop.FIXPOINT:
            raise _Stopped(self.outcome.stop)
        return bool(changes)

    def _converge(self, nodes: list[Parameters]) -> None:
        for _ in range(EXPOSURE_ANALYSES):
            steps_before = len(self.outcome.steps)
            self._run_to_fixpoint(nodes)
            if not self.held_up or len(self.outcome.steps) == steps_before:
                break
            # A fusion may have taken a pole in, or folded constants may have turned out to be trained weights.
            nodes, self.held_up, self.exposure = list(self.held_up), {}, None

    def _run_to_fixpoint(self, nodes: list[Parameters]) -> None:
        self._settle(nodes)
        quiet = turn = 0
        while quiet < len(self.whole):
            steps_before = len(self.outcome.steps)
            self._run_whole(self.whole[turn % len(self.whole)])
            self._settle([])
            quiet = quiet + 1 if len(self.outcome.steps) == steps_before else 0
            turn += 1

    def _settle(self, nodes: list[Parameters]) -> None:
        """Tries the pattern rules at these nodes, and then around every change, until nothing changes."""
        while nodes or self.changed or self._retry_declined():
            queue = deque(nodes or self._stale())
            queued, nodes = set(queue), []
            while queue:
                node = queue.popleft()
                queued.discard(node)
                if node in self.graph and is_layer(node) and (edit := self._visit(node)):
                    fresh = [near for near in dict.fromkeys(edit.added + edit.rewired) if near not in queued]
                    queue.extendleft(reversed(fresh))
                    queued.update(fresh)

    def _retry_declined(self) -> bool:
        """Asks the rules that read the graph again, if it has changed since they declined. Says if any fired."""
        steps = len(self.outcome.steps)
        for node, rule in [where for where, when in self.declined.items() if when < steps]:
            if self.declined[node, rule] < steps:  # A sibling may have answered for it.
                del self.declined[node, rule]
                if node in self.graph and rule in self._candidates(node):
                    self._try(rule, node)
        return bool(self.changed)

    def _stale(self) -> list[Parameters]:
        """The nodes that were last tried before a change at them or within reach upstream."""
        stale, reached = [], dict[Parameters, int]()
        # The latest change goes first, so that earlier ones need go no further than where it has been.
        while self.changed:
            number, touched = self.changed.pop()
            pending = deque([(node, self.reach) for node in touched if node in self.graph])
            while pending:
                node, reach = pending.popleft()
                if node not in reached and self.tried.get(node, -1) < number:
                    stale.append(node)
                if reached.get(node, -1) < reach:
                    reached[node] = reach
                    pending += [(user, reach - 1) for user in self.graph.successors(node) if reach]
        return stale

    def _visit(self, node: Parameters) -> Edit | None:
        self.tried[node] = len(self.outcome.steps)
        for rule in self._candidates(node):
            if type(rule.patterns[0]) is Siblings:
                self.declined[node, rule] = -1  # It waits until other rules have brought all siblings to one form.
            elif edit := self._try(rule, node):
                return edit
        return None

    def _try(self, rule: Matcher, node: Parameters) -> Edit | None:
        try:
            greedy = rule.greedy_over and not self.at
            for match in self._longest_first(rule, node) if greedy else rule.matches(node, self.search):
                try:
                    return self._apply(rule, rule.propose(match, self.graph), match)
                except (Declined, Undecided):
                    if type(rule.patterns[0]) is Siblings:
                        self.declined.update(((root, rule), len(self.outcome.steps)) for root in match.roots)
                    elif rule.looks_around:
                        self.declined[node, rule] = len(self.outcome.steps)
            if self.search.may_change:
                self.declined[node, rule], self.search.may_change = len(self.outcome.steps), False
        except Undecided:
            pass
        except (_Stopped, MatcherError):
            raise
        except Exception as error:
            raise _failure(rule, node, error) from error
        return None

    def _longest_first(self, rule: Matcher, node: Parameters) -> Iterator[Match]:
        """The matches that end at a node, and before them the longer ones that a greedy rule finds through it."""
        for match in rule.matches(node, self.search):
            line = [node]
            while len(line) < rule.patterns[0].depth:
                user, *others = self.graph.successors(line[-1])
                if others or not isinstance(user, rule.greedy_over):
                    break
                line.append(user)
            for later in reversed(line[1:]):
                if rule in self._candidates(later):
                    yield from rule.matches(later, self.search)
            yield match

    def _candidates(self, node: Parameters) -> list[Matcher]:
        """The rules whose patterns could end in a node of this class, with operands from these classes."""
        operands = self.graph.operands(node)
        for value in operands + self.graph.results(node):
            if not value.type.static:
                return [rule for rule in self.local if takes_unknown_types(self.graph, rule, node)]
        classes = type(node), *[type(value.node) for value in operands]
        if (rules := self.candidates.get(classes)) is None:
            rules = self.candidates[classes] = [self.local[place] for place in self.index[classes]]
        return rules

    def _run_whole(self, rule: GraphMatcher) -> None:
        with suppress(Undecided), blamed(rule, None):
            for replacements in rule.rewrites(self.graph):
                if self.at and all(old.node is not self.at for old in replacements):
                    continue
                with suppress(Declined, Undecided):
                    rule.check_faithful_enough(replacements)
                    self._apply(rule, replacements, None)

    def _apply(self, rule: Rule, replacements: Replacements, match: Match | None) -> Edit | None:
        graph = self.graph
        if all(old is new or not graph.uses(old) for old, new in replacements.items()):
            return None
        check_shapes_decided(replacements)
        if rule.rounds(match):
            try:
                self._exposure().check_may_round(replacements)
            except Declined:
                self.held_up.update((old.node, None) for old in replacements)
                raise
        if self.verifier and (unknown := _unknown_operator(replacements, match)):
            self.outcome.unchecked[rule.name, unknown.qualified_name] += 1
        elif self.verifier:
            self.verifier.check(rule, replacements, match, self._exposure())
        edit = graph.replace(replacements, rule.name)
        if self.exposure:
            self.exposure.follow(replacements, edit.added)
        self.changed.append((len(self.outcome.steps) + 1, edit.added + edit.rewired + edit.relieved))
        if not all(old.type.static for old in replacements):
            for later in reread_from(graph, edit.rewired):
                self.changed.append((len(self.outcome.steps) + 1, later.added + later.rewired))
            self.exposure = None
        step = Rewrite(rule.name, next(iter(replacements)).node.name)
        if self.excerpts:
            before, after = Excerpt.of(edit.before, replacements), Excerpt.of(edit.after, replacements.values())
            step = step._replace(before=before, after=after)
        self.outcome.steps.append(step)
        if self.once:
            raise _Stopped(Stop.ONCE)
        if len(self.outcome.steps) > self.budget:
            raise _Stopped(Stop.CYCLE)
        return edit

    def _exposure(self) -> Exposure:
        self.exposure = self.exposure or Exposure(self.graph, self.exposed_by, guarded(self.rules))
        return self.exposure
