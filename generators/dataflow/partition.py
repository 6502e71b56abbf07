"""Splits a graph into the accelerator's part, and what the host does before and after it."""

from collections.abc import Collection, Hashable, Mapping

import networkx as nx
from attrs import frozen

from graphrewrite.core.errors import RequestError
from graphrewrite.core.graph import NNGraph, distinct, is_layer
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import placeholder
from graphrewrite.generators.dataflow.translation.nodes import refusal
from graphrewrite.generators.templating import comment
from graphrewrite.ops.movement import Movement

_LONGEST_NAME = 120


@frozen
class Partition:
    """Each part has its layers in the order in which they can run."""

    graph: NNGraph
    before: list[Parameters]
    accelerator: dict[Parameters, None]
    after: list[Parameters]
    reasons: dict[Parameters, str]
    """Why each of the host's layers is there."""
    names: dict[Value, str]
    """The names of the values that pass between the parts."""

    def host_graph(self, nodes: Collection[Parameters], name: str) -> tuple[NNGraph, list[Value], list[Value]]:
        """A part as a graph of its own, with the values that are its inputs and outputs."""
        graph, inside = self.graph, set(nodes)
        inputs: list[Value] = []
        drafts: dict[Value, Value] = {}
        for node in nodes:
            for value in graph.operands(node):
                if value.data is not None:
                    drafts.setdefault(value, value.node())
                elif value not in drafts:
                    inputs.append(value)
                    drafts[value] = placeholder(self.names[value], value.shape, value.dtype, value.qtype)
            results = node.apply(*(drafts[value] for value in graph.operands(node)))
            drafts.update(zip(graph.results(node), results, strict=True))
        outputs = [
            value for node in nodes for value in graph.results(node) if not inside.issuperset(graph.users(value))
        ]
        part = NNGraph([drafts[x] for x in inputs], {self.names[y]: drafts[y] for y in outputs}, name=name)
        return part, inputs, outputs


def partition(graph: NNGraph) -> Partition:
    """The accelerator gets as much work as it can, given that data goes to it once and comes back once."""
    layers = graph.layers()
    refused = {node: reason for node in layers if (reason := refusal(graph, node))}
    begun, ended = _best_cut(graph, layers, refused)
    for part in list(nx.weakly_connected_components(graph.nx.subgraph(begun - ended))):
        if all(isinstance(node, Movement) for node in part):
            ended |= part
            refused |= dict.fromkeys(part, "it only moves data, with no streaming layer next to it")
    if begun == ended:
        raise _nothing_streams(graph, refused)
    before = [node for node in layers if node not in begun]
    after = [node for node in layers if node in ended]
    reasons = {node: refused.get(node, "it comes before a layer that stays on the host") for node in before}
    reasons |= {node: refused.get(node, "it follows a layer that stays on the host") for node in after}
    accelerator = dict.fromkeys(node for node in layers if node not in reasons)
    return Partition(graph, before, accelerator, after, reasons, _names(graph))


def _nothing_streams(graph: NNGraph, refused: Mapping[Parameters, str]) -> RequestError:
    if not refused:
        return RequestError("no layer can run on the FPGA: the model computes nothing")
    heaviest = max(refused, key=lambda node: _work(graph, node))
    floats = any(x.dtype.is_float for x in graph.operands(heaviest))
    remedy = "; --calibration makes a float model an integer one" * floats
    return RequestError(f"no layer can run on the FPGA ({heaviest}: {refused[heaviest]}){remedy}")


def _work(graph: NNGraph, node: Parameters) -> int:
    qrec = graph.qrec(node)
    return 1 if isinstance(node, Movement) else node.macs(qrec) + sum(x.size for x in qrec.inputs)


def _best_cut(
    graph: NNGraph, layers: list[Parameters], refused: Collection[Parameters]
) -> tuple[set[Parameters], set[Parameters]]:
    """The layers at which the accelerator has begun, and those at which it has ended.

    Each of these facts implies others: about a layer's successors, and about a refused layer itself. So the heaviest
    accelerator is a closure of greatest weight, which a minimum cut finds. An edge with no capacity is an implication.
    """
    facts: nx.DiGraph[Hashable] = nx.DiGraph()
    facts.add_nodes_from(["true", "false"])
    for node in layers:
        facts.add_edge((node, "ended"), (node, "begun"))
        for successor in filter(is_layer, graph.successors(node)):
            facts.add_edges_from(((node, fact), (successor, fact)) for fact in ("begun", "ended"))
        if node in refused:
            facts.add_edge((node, "begun"), (node, "ended"))
        else:
            facts.add_edge("true", (node, "begun"), capacity=_work(graph, node))
            facts.add_edge((node, "ended"), "false", capacity=_work(graph, node))
    _, (true, _) = nx.minimum_cut(facts, "true", "false", flow_func=nx.flow.edmonds_karp)
    begun, ended = ({node for node in layers if (node, fact) in true} for fact in ("begun", "ended"))
    return begun, ended


def _names(graph: NNGraph) -> dict[Value, str]:
    """The model's own inputs and outputs keep their names. All differ even as comments show them."""
    wanted = dict(zip(graph.inputs, graph.input_names, strict=True))
    for value, name in zip(graph.outputs, graph.output_names, strict=True):
        wanted.setdefault(value, name)
    for node in graph.layers():
        wanted.update((value, value.name) for value in graph.results(node) if value not in wanted)
    return dict(zip(wanted, distinct(comment(name[-_LONGEST_NAME:]) for name in wanted.values()), strict=True))
