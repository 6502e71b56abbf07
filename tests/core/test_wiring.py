"""Wiring writes to the dictionaries inside networkx's graph. This holds it to the public interface."""

import networkx as nx

from graphrewrite import NNGraph, placeholder
from graphrewrite.ops.activation import relu
from graphrewrite.ops.binary import add, mul


def assert_as_networkx_would_hold_it(graph):
    expected = nx.MultiDiGraph()
    for node in graph:
        expected.add_node(node, results=graph.results(node))
    for node in graph:
        for port, value in enumerate(graph.operands(node)):
            expected.add_edge(value.node, node, port, value=value)
    assert nx.utils.graphs_equal(graph.nx, expected)
    assert graph.nx.pred == expected.pred
    assert dict(graph.nx.degree) == dict(expected.degree)
    assert len(list(nx.topological_sort(graph.nx))) == len(graph)
    # Both directions of an edge are one dictionary there.
    assert all(graph.nx.succ[a][b][port] is graph.nx.pred[b][a][port] for a, b, port in graph.nx.edges)


def test_networkx_sees_every_edit_and_no_edit_of_a_copy():
    x = placeholder("x", (2,))
    square = mul(x, x)
    graph = NNGraph([x], [add(square, x)])
    assert_as_networkx_would_hold_it(graph)  # It also makes networkx cache its views.
    snapshot = graph.copy()
    graph.replace({square: relu(x)})
    assert square.node in snapshot.nx and square.node not in graph.nx
    assert_as_networkx_would_hold_it(graph)
    assert_as_networkx_would_hold_it(snapshot)
