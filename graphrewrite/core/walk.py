"""Depth-first order without recursion, for structures that are not in a networkx graph yet."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item", bound=Hashable)


def post_order(roots: Iterable[Item], children: Callable[[Item], Iterable[Item]]) -> list[Item]:
    """Everything that the roots reach, each item once and after its children."""
    order: list[Item] = []
    seen: set[Item] = set()
    path: list[Item] = []
    unvisited: list[Iterator[Item]] = [iter(roots)]
    while unvisited:
        for item in unvisited[-1]:
            if item not in seen:
                seen.add(item)
                if below := children(item):
                    path.append(item)
                    unvisited.append(iter(below))
                    break
                order.append(item)
        else:
            unvisited.pop()
            if path:
                order.append(path.pop())
    return order
