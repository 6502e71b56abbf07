"""What is remembered of the layers on each side of a rewrite, so that a report can draw them."""

from collections.abc import Iterable
from typing import NamedTuple

from attrs import define

from graphrewrite.core.node import Draft, Parameters, Value
from graphrewrite.core.types import Array, TensorType

MOST_SHOWN = 4
"""The elements of a constant are kept if there are no more than this."""


@define
class Wire:
    """A value without its weights, which would otherwise stay in memory for as long as the record of a rewrite."""

    source: str | None
    """The name of the node that gives it. A constant has none."""
    type: TensorType
    elements: Array | None = None

    @classmethod
    def of(cls, value: Value) -> "Wire":
        if (data := value.data) is None:
            return cls(value.node.name, value.type)
        return cls(None, value.type, data if data.size <= MOST_SHOWN else None)


class Excerpt(NamedTuple):
    """Some layers, each with its operands, and the values that the rest of the graph reads."""

    layers: dict[Parameters, list[Wire]]
    results: list[Wire]

    @classmethod
    def of(cls, drafts: Iterable[Draft], results: Iterable[Value]) -> "Excerpt":
        layers = {each.node: list(map(Wire.of, each.operands)) for each in drafts}
        return cls(layers, list(map(Wire.of, results)))
