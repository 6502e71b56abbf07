"""Commands that rewrite a graph, and that explain rewrites."""

import inspect
from argparse import Namespace
from collections import Counter

from graphrewrite import api
from graphrewrite.commands import arguments
from graphrewrite.commands.command import Argument, Scope, command, list_of
from graphrewrite.commands.session import Session, nodes_in
from graphrewrite.core import engine
from graphrewrite.core.errors import MatcherError, RequestError
from graphrewrite.core.explaining import explain, nearest
from graphrewrite.core.formats import WRITERS, WriteOptions
from graphrewrite.core.graph import NNGraph, is_layer
from graphrewrite.core.matcher import DEFAULT_GROUPS, MATCHERS, groups, select
from graphrewrite.core.nesting import find_node
from graphrewrite.core.target import Needs
from graphrewrite.core.transform import TRANSFORMS
from graphrewrite.reports.describe import step_rows, summary_of

FOR_TARGET = arguments.target("rewrite for this target's layout and operators")
MOST_MISSES = 10
NODE = Argument("node", metavar="NODE", completes=arguments.node_names)


def needs_of(graph: NNGraph, args: Namespace) -> Needs:
    """What the target asks for, or else the format that is being written."""
    if getattr(args, "target", None):
        return api.find_target(args.target).needs
    if getattr(args, "output", None):
        return WRITERS.find(api.format_of(args.output)).needs(graph, WriteOptions(opset=args.opset))
    return Needs(keeps_defaults=True)


def with_free_layout(graph: NNGraph, needs: Needs) -> NNGraph:
    freed: NNGraph = TRANSFORMS["free-layout"](graph, *([needs.layout.name] if needs.layout else []))
    return freed


def _kinds(graph: NNGraph) -> Counter[str]:
    return Counter(node.kind for node in graph if is_layer(node))


@command(
    Scope.CHANGES,
    "optimize --skip fuse --verify",
    arguments.names(
        "--matchers",
        f"matchers or groups to use in place of {', '.join(DEFAULT_GROUPS)}",
        completes=arguments.matcher_names,
    ),
    arguments.SKIP,
    arguments.VERIFY,
    arguments.FREE_LAYOUT,
    FOR_TARGET,
)
def optimize(session: Session, args: Namespace) -> None:
    """Applies the default matchers until none fits, and says what fired."""
    graph = session.editable_graph()
    before, needs = _kinds(graph), needs_of(graph, args)
    in_file = nodes_in(session.present.path) if len(session.past) == 1 else None
    rules = select(DEFAULT_GROUPS if args.matchers is None else args.matchers, args.skip)
    outcome = engine.optimize(graph, rules, needs, verify=args.verify, excerpts=True)
    if args.free_layout:
        graph = with_free_layout(graph, needs)
        outcome.steps += engine.optimize(graph, rules, needs, verify=args.verify, excerpts=True).steps
    session.commit(graph, tuple(outcome.steps))
    after = _kinds(graph)
    session.out.table([{"matcher": name, "fired": count} for name, count in outcome.fired.most_common()])
    session.out.table(
        [{"kind": k, "before": before[k], "after": after[k]} for k in before | after if before[k] != after[k]]
    )
    if in_file is not None:
        session.out.say(f"the file's {in_file} nodes were read as {before.total()} layers")
    session.out.say(f"{before.total()} layers became {after.total()}; {outcome.reason}")


@command(
    Scope.CHANGES,
    "match remove-noop-slice fold --dry-run",
    Argument(
        "names",
        metavar="NAME",
        nargs="+",
        type=list_of(str),
        completes=arguments.matcher_names,
        help="matchers or groups",
    ),
    arguments.flag("--once", "stop after one rewrite"),
    Argument("--at", metavar="NODE", completes=arguments.node_names, help="make one rewrite, at this node"),
    arguments.flag("--dry-run", "list the rewrites, and leave the graph as it is"),
    arguments.VERIFY,
    FOR_TARGET,
)
def match(session: Session, args: Namespace) -> None:
    """Applies the named matchers until none fits."""
    graph = session.graph.copy()
    rules = select(name for names in args.names for name in names)
    at = find_node(graph, args.at)[1] if args.at else None
    needs, path = needs_of(graph, args), args.at.removesuffix(at.name) if at else ""
    outcome = engine.rewrite(graph, rules, needs, verify=args.verify, once=args.once, at=at, path=path)
    if outcome.stop is engine.Stop.CYCLE:
        raise MatcherError(outcome.reason)
    if args.dry_run or len(outcome.steps) == 1:
        session.out.table(step_rows(outcome.steps))
    else:
        session.out.table([{"matcher": name, "fired": count} for name, count in outcome.fired.most_common()])
    if outcome.steps and not args.dry_run:
        session.commit(graph, tuple(outcome.steps))
    count = f"{len(outcome.steps)} rewrite{'s' * (len(outcome.steps) != 1)}{' would be made' * args.dry_run}"
    session.out.say(f"{count}; {outcome.reason}" if outcome.steps else "nothing fits: `why MATCHER` says why")


@command(
    Scope.NOTHING,
    "matchers fold",
    Argument(
        "names",
        metavar="NAME",
        nargs="*",
        completes=arguments.matcher_names,
        help="groups to list, or matchers to describe",
    ),
)
def matchers(session: Session, args: Namespace) -> None:
    """Lists the matchers, or describes some."""
    rules = select(args.names or groups())
    if not args.names or any(name.lower() in groups() for name in args.names):
        session.out.table([{"matcher": rule.name, "group": rule.group, "does": summary_of(rule)} for rule in rules])
        return
    for rule in rules:
        session.out.pairs({"matcher": rule.name, "group": rule.group, "result": rule.faithfulness.value})
        for line in (inspect.getdoc(rule) or "").splitlines():
            session.out.say(line)


@command(
    Scope.GRAPH,
    "why merge-reshapes flatten",
    Argument("matcher", metavar="MATCHER", completes=lambda _: MATCHERS),
    Argument("node", metavar="NODE", nargs="?", completes=arguments.node_names, help="any node of the hoped-for match"),
    FOR_TARGET,
)
def why(session: Session, args: Namespace) -> None:
    """Says why a matcher doesn't apply: at the match that a node is part of, or else at its nearest misses."""
    graph = session.graph
    rule = MATCHERS.find(args.matcher)(needs_of(graph, args))
    if args.node:
        node = find_node(graph, args.node)[1]
        at, reason, *_ = explain(graph, rule, node, args.node.removesuffix(node.name))
        place = f"at {at}" + f", in a match that {node} is part of" * (at is not node)
        session.out.say(f"{rule.name} doesn't apply {place}: {reason}" if reason else f"{rule.name} applies {place}")
        return
    attempts = nearest(graph, rule)
    misses = [{"layer": path + at.name, "kind": at.kind, "miss": why} for at, why, _, path in attempts if why]
    session.out.table(misses[:MOST_MISSES])
    if fits := len(attempts) - len(misses):
        at, _, _, path = attempts[0]
        session.out.say(f"{rule.name} applies at {fits} of the layers, such as {at.but(name=path + at.name)}")
    elif not misses:
        session.out.say(f"nothing here comes near what {rule.name} looks for")
    if len(misses) > MOST_MISSES:
        session.out.say(f"{len(misses) - MOST_MISSES} more misses are no nearer")


@command(Scope.GRAPH, "origin conv_2", NODE)
def origin(session: Session, args: Namespace) -> None:
    """Says which of the source model's layers a node came from, and by which matchers.

    For a source layer that is gone, it says which nodes do its work.
    """
    try:
        history = find_node(session.graph, args.node)[1].origin
    except RequestError:
        if not (heirs := [node.name for node in session.graph.layers() if args.node in node.origin.layers]):
            raise
        session.out.pairs({"now part of": ", ".join(heirs)})
        return
    session.out.pairs({"layers": ", ".join(history.layers), "matchers": ", ".join(history.matchers) or "none"})
