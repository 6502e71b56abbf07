"""What the transposes around a region cost, and the minimum cut that says which of its nodes to permute."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import networkx as nx

from graphrewrite.core.node import Parameters
from graphrewrite.core.types import Axes, Shape

View: TypeAlias = tuple[int, ...]
"""An arrangement of a tensor: for each axis, the tensor's own axis that it is, or UNIT for any of length 1."""
UNIT = -1

RESHAPE_COST = 1
TRANSPOSE_COST = 64
"""The fixed cost of a transpose, in bytes, on top of the bytes that it moves."""

_AS_IS, _PERMUTED = "as is", "permuted"


@lru_cache(1024)
def view_of(shape: Shape) -> View:
    return tuple([UNIT if length == 1 else axis for axis, length in enumerate(shape)])


@lru_cache(1024)
def turned(view: View, perm: Axes | None) -> View:
    if perm is None:
        return view
    view = (UNIT,) * (len(perm) - len(view)) + view
    return tuple([view[axis] for axis in perm])


@lru_cache(1024)
def order_of(view: View) -> Axes:
    return tuple([axis for axis in view if axis != UNIT])


class Port(NamedTuple):
    """A node that makes or reads a tensor, with its view as it is and once it is permuted."""

    node: Parameters
    views: tuple[View, View]

    def view(self, permuted: Collection[Parameters]) -> View:
        return self.views[self.node in permuted]


class Traffic(NamedTuple):
    """A tensor, and those who read it directly or through transposes. Readers of one view share a transpose."""

    nbytes: int
    maker: Port
    readers: list[Port]

    def price(self, made: View, read: View) -> int:
        if made == read:
            return 0
        return RESHAPE_COST if order_of(made) == order_of(read) else TRANSPOSE_COST + self.nbytes

    def moves(self, permuted: Collection[Parameters]) -> list[int]:
        """The price of each transpose and reshape that it needs. A reshape that follows a transpose is free."""
        made = self.maker.view(permuted)
        reads = {reader.view(permuted) for reader in self.readers} - {made}
        ranks = [0 for read in reads if len(read) != len(made) and order_of(read) != order_of(made)]
        return [self.price(made, read) for read in reads] + ranks


def best_to_permute(traffic: Sequence[Traffic]) -> set[Parameters]:
    """The nodes whose permutation saves the most bytes moved, by a cut that may overstate some costs."""
    network = _Network()
    for tensor in traffic:
        for sources, targets, cost in _charges(tensor):
            network.charge(sources, targets, cost)
    return network.sink_side()


class Bill(NamedTuple):
    """The total cost, and the counts, of the transposes and reshapes that some tensors need."""

    cost: int
    transposes: int
    nodes: int

    @classmethod
    def of(cls, traffic: Sequence[Traffic], permuted: Collection[Parameters] = ()) -> "Bill":
        prices = [price for tensor in traffic for price in tensor.moves(permuted)]
        return cls(sum(prices), sum(price > RESHAPE_COST for price in prices), len(prices))


def _charges(tensor: Traffic) -> Iterator[tuple[Sequence[Hashable], Sequence[Hashable], int]]:
    """Costs that are due if one of the first nodes stays as it is and one of the second is permuted.

    A cut can't charge two nodes for being on the same side. Such a cost goes to the reader alone, overstated.
    """
    wanted: defaultdict[View, tuple[list[Parameters], list[Parameters]]] = defaultdict(lambda: ([], []))
    always = set()
    for node, (plain, other) in tensor.readers:
        wanted[plain][0].append(node)
        wanted[other][1].append(node)
        if plain == other:
            always.add(plain)
    maker = [tensor.maker.node]
    for view, (if_plain, if_permuted) in wanted.items():
        from_plain, from_permuted = (tensor.price(made, view) for made in tensor.maker.views)
        if view in always:
            yield maker, [_PERMUTED], from_plain - from_permuted
            yield [_AS_IS], maker, from_permuted - from_plain
            continue
        if if_plain:
            yield if_plain, [_PERMUTED], from_plain
            yield if_plain, maker, from_permuted - from_plain
        if if_permuted:
            yield [_AS_IS], if_permuted, from_permuted
            yield maker, if_permuted, from_plain - from_permuted


class _Network:
    """A flow network whose source side stays as it is, and whose sink side is permuted."""

    def __init__(self) -> None:
        self.capacities: defaultdict[tuple[Hashable, Hashable], int] = defaultdict(int)
        self.unbounded: list[tuple[Hashable, Hashable]] = []

    def charge(self, sources: Sequence[Hashable], targets: Sequence[Hashable], cost: int) -> None:
        """Adds a cost that is due, once, if any source stays as it is and any target is permuted."""
        if cost <= 0:
            return
        source, target = sources[0], targets[0]
        if len(sources) > 1:
            source = len(self.unbounded)
            self.unbounded += [(node, source) for node in sources]
        if len(targets) > 1:
            target = len(self.unbounded)
            self.unbounded += [(target, node) for node in targets]
        self.capacities[source, target] += cost

    def sink_side(self) -> set[Parameters]:
        """The fewest nodes that a minimum cut leaves with the sink."""
        if all(target is not _PERMUTED for _, target in self.capacities):
            return set()
        network: nx.DiGraph[Hashable] = nx.DiGraph()
        network.add_node(_AS_IS)
        network.add_weighted_edges_from([(*edge, cost) for edge, cost in self.capacities.items()], "capacity")
        network.add_edges_from(self.unbounded)
        _, (_, permuted) = nx.minimum_cut(network, _AS_IS, _PERMUTED, flow_func=nx.flow.boykov_kolmogorov)
        return {node for node in permuted if isinstance(node, Parameters)}
