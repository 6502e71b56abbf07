"""Which node reads which value. Only this module touches the networkx graph's insides."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import networkx as nx

from graphrewrite.core.node import Parameters, Value, qrec_of
from graphrewrite.core.types import QRec


class Use(NamedTuple):
    node: Parameters
    port: int


class Wiring:
    """Nodes and edges, held in a networkx MultiDiGraph and nowhere else.

    An edge's key is the port that it enters, and its `value` names the port that it leaves.
    """

    def __init__(self) -> None:
        self.nx: nx.MultiDiGraph[Parameters] = nx.MultiDiGraph()
        """For networkx's algorithms. Read only."""
        # The dictionaries behind networkx's views, which are several times slower to go through. They are private,
        # so pyproject.toml bounds its version, and tests/core/test_wiring.py holds what we assume of them.
        inside: Any = self.nx
        self._data: dict[Parameters, dict[str, Any]] = inside._node
        self._into: dict[Parameters, dict[Parameters, dict[int, dict[str, Value]]]] = inside._pred
        self._out_of: dict[Parameters, dict[Parameters, dict[int, dict[str, Value]]]] = inside._succ
        self._operands: dict[Parameters, tuple[Value, ...]] = {}
        """What `operands` has read from the edges, until one of them moves."""
        self._uses: dict[Value, dict[Use, None]] = {}
        """An index of the edges that leave nodes with several results, since a split may have thousands."""

    def __contains__(self, node: object) -> bool:
        return node in self._data

    def __iter__(self) -> Iterator[Parameters]:
        """Every node, oldest first. That is not an order to evaluate them in."""
        return iter(self._data)

    def __len__(self) -> int:
        return len(self._data)

    def operands(self, node: Parameters) -> tuple[Value, ...]:
        if (operands := self._operands.get(node)) is None:
            by_port = {port: edge["value"] for edges in self._into[node].values() for port, edge in edges.items()}
            operands = self._operands[node] = tuple([by_port[port] for port in range(len(by_port))])
        return operands

    def results(self, node: Parameters) -> tuple[Value, ...]:
        results: tuple[Value, ...] = self._data[node]["results"]
        return results

    def qrec(self, node: Parameters) -> QRec:
        return qrec_of(self.operands(node), self.results(node))

    def uses(self, value: Value) -> list[Use]:
        if len(self.results(value.node)) > 1:
            return list(self._uses.get(value, ()))
        return [Use(user, port) for user, edges in self._out_of[value.node].items() for port in edges]

    def users(self, value: Value) -> list[Parameters]:
        """The nodes that read a value, output nodes included, each once."""
        if len(self.results(value.node)) == 1:
            return list(self._out_of[value.node])
        return list(dict.fromkeys(use.node for use in self.uses(value)))

    def successors(self, node: Parameters) -> Collection[Parameters]:
        """The nodes that read any of its results."""
        return self._out_of[node].keys()

    def _add(self, node: Parameters, operands: tuple[Value, ...], results: tuple[Value, ...]) -> None:
        self._data[node], self._into[node], self._out_of[node] = {"results": results}, {}, {}
        self._operands[node] = operands
        for port, value in enumerate(operands):
            self._connect(value, node, port)

    def _connect(self, value: Value, user: Parameters, port: int) -> None:
        edges = self._into[user][value.node] = self._out_of[value.node].setdefault(user, {})
        edges[port] = {"value": value}
        if len(self._data[value.node]["results"]) > 1:
            self._uses.setdefault(value, {})[Use(user, port)] = None

    def _unindex(self, value: Value, user: Parameters, port: int) -> None:
        if uses := self._uses.get(value):
            del uses[Use(user, port)]

    def _disconnect(self, value: Value, user: Parameters, port: int) -> None:
        edges = self._into[user][value.node]
        del edges[port]
        self._unindex(value, user, port)
        if not edges:
            del self._into[user][value.node], self._out_of[value.node][user]
        self._operands.pop(user, None)

    def _remove(self, node: Parameters) -> Iterable[Parameters]:
        """Takes out a node that nothing reads, and gives those that it read."""
        sources = self._into.pop(node)
        for source, edges in sources.items():
            del self._out_of[source][node]
            for port, edge in edges.items() if self._uses else ():
                self._unindex(edge["value"], node, port)
        del self._data[node], self._out_of[node]
        self._operands.pop(node, None)
        return sources

    def _wire_like(self, other: "Wiring") -> None:
        """Starts afresh, with the other's nodes and edges."""
        Wiring.__init__(self)
        for node, data in other._data.items():
            self._data[node], self._into[node], self._out_of[node] = data, {}, {}
        for node, users in other._out_of.items():
            for user, edges in users.items():
                self._out_of[node][user] = self._into[user][node] = edges.copy()
        self._operands = other._operands.copy()
        self._uses = {value: uses.copy() for value, uses in other._uses.items() if uses}
