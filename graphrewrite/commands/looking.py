"""Commands that show a graph."""

import fnmatch
from argparse import Namespace
from collections import Counter

from graphrewrite import api
from graphrewrite.commands import arguments
from graphrewrite.commands.command import Argument, Scope, command, output
from graphrewrite.commands.queries import is_of_kind, is_pattern, kind_names, match_rows
from graphrewrite.commands.session import Session
from graphrewrite.core.collector import collector_paused
from graphrewrite.core.errors import RequestError
from graphrewrite.core.nesting import find_node
from graphrewrite.core.node import Parameters
from graphrewrite.files import write_text
from graphrewrite.reports import costs, describe

FILTERS = (
    Argument("--type", metavar="KIND", completes=kind_names, help="only layers of this operator or trait"),
    Argument("--name", metavar="TEXT", help="only layers whose name has this text, or fits it as a glob"),
)


def _filtered(session: Session, args: Namespace) -> list[Parameters]:
    layers = session.graph.layers()
    if args.type:
        layers = list(filter(is_of_kind(args.type, session.graph), layers))
    return [node for node in layers if _is_named(node, args.name)] if args.name else layers


def _is_named(node: Parameters, text: str) -> bool:
    name, text = node.name.lower(), text.lower()
    return text in name or fnmatch.fnmatchcase(name, text)


@command(
    Scope.GRAPH,
    "show --type Conv",
    Argument("node", metavar="NODE", nargs="?", completes=arguments.node_names, help="one node, in detail"),
    *FILTERS,
    arguments.target("say which kernel takes each layer on this target, and which layers none takes"),
    arguments.JSON,
)
@collector_paused()
def show(session: Session, args: Namespace) -> None:
    """Lists the model's inputs, outputs and layers."""
    graph, out = session.graph, session.out
    if args.target:
        _show_on_target(session, args)
    elif args.node:
        found = find_node(graph, args.node)
        out.json(describe.node_details(*found)) if args.json else out.pairs(describe.node_lines(*found))
    elif args.json:
        out.json(describe.graph_details(graph, _filtered(session, args)))
    else:
        if not (args.type or args.name):
            out.table(describe.interface_rows(graph))
        out.table(describe.layer_rows(graph, _filtered(session, args)))
        out.say(describe.headline(graph))


def _show_on_target(session: Session, args: Namespace) -> None:
    from graphrewrite.generators.c.target import ProcessorTarget

    target = api.find_target(args.target)
    if isinstance(target, ProcessorTarget):
        selection = target.select(session.graph)
        taken, refusals = selection.kernels(), selection.refusals
    else:
        taken, refusals = [], target.refusals(session.graph)
    rows = [{"name": node.name, "kind": node.kind, "reason": why} for node, why in refusals]
    if args.json:
        session.out.json({"target": target.name, "kernels": taken, "refusals": rows})
    else:
        session.out.table(taken)
        session.out.table(rows)
        session.out.say(
            f"{target.name} {target.on_refusal} {len(rows)} of the layers"
            if rows
            else f"{target.name} takes every layer"
        )


@command(Scope.GRAPH, "qshow --type Conv", *FILTERS)
def qshow(session: Session, args: Namespace) -> None:
    """Lists the quantization of each layer's input, weights and output."""
    graph = session.graph
    rows = [describe.quantization_row(graph, node) for node in _filtered(session, args) if graph.qrec(node).quantized]
    session.out.table(rows) if rows else session.out.say("no layer is quantized")


@command(Scope.GRAPH, "stats", arguments.JSON)
def stats(session: Session, args: Namespace) -> None:
    """Counts the layers, multiply-accumulates and bytes of each kind of operator."""
    rows, totals = costs.rows_by_kind(session.graph), costs.totals(session.graph)
    session.out.report({**totals, "kinds": rows}, args.json, table="kinds")


@command(
    Scope.GRAPH,
    "cost --sparse",
    arguments.flag("--sparse", "don't count products with a zero weight, or the zeros' bytes"),
    arguments.JSON,
)
def cost(session: Session, args: Namespace) -> None:
    """Gives each layer's multiply-accumulates by operand types, and its weight and activation bytes."""
    graph = session.graph
    rows = [costs.layer_cost(graph, node, args.sparse) for node in graph.layers()]
    by_types: Counter[str] = Counter()
    for row in rows:
        by_types[f"macs {row['operands']}"] += row["macs"]
    totals = costs.totals(graph, args.sparse)
    session.out.report({**totals, **{key: macs for key, macs in by_types.items() if macs}, "layers": rows}, args.json)


@command(
    Scope.GRAPH, 'find "Relu(Conv(x, const, ...))"', Argument("query", metavar="TEXT", nargs="+", completes=kind_names)
)
@collector_paused()
def find(session: Session, args: Namespace) -> None:
    """Finds layers by name or operator, or by a pattern.

    Patterns are written as in rules. Kind(a, b, axis=1) is a layer with these operands and attributes, and A | B is
    either. `const` or a number is a constant, `_` is any value, `...` is any further operands, and a lower-case name
    is the same value wherever it stands.
    """
    graph, query = session.graph, " ".join(args.query)
    if not is_pattern(query):
        found = [node for node in graph.layers() if _is_named(node, query) or node.kind.lower() == query.lower()]
        rows = describe.layer_rows(graph, found)
    else:
        rows = list(match_rows(query, graph))
    session.out.table(rows)
    session.out.say(f"{len(rows)} found")


@command(
    Scope.GRAPH,
    "draw -o report.html",
    output("an .svg or .html file", required=True),
)
def draw(session: Session, args: Namespace) -> None:
    """Draws the graph as SVG, or as one self-contained HTML report.

    The report also has what each matcher changed, and what `compile`, `profile` and `qerror` found for this graph.
    """
    from graphrewrite.reports import drawing, page

    suffix = args.output.suffix.lower()
    if suffix not in (".svg", ".html", ".htm"):
        raise RequestError(f"{args.output}: a drawing is an .svg or an .html file")
    graph = session.graph
    write_text(
        args.output,
        drawing.svg(graph) if suffix == ".svg" else page.html(graph, session.steps, session.present.figures),
    )
    session.out.say(f"wrote {args.output}")
