"""Operators that stay as their format has them: how to read their attributes, and how to make new ones."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.registry import Registry
from graphrewrite.core.types import TensorType


class ForeignFormat(NamedTuple):
    attributes: Callable[[str, bytes], dict[str, Any]]
    """Of the operator with this type and payload, as numbers, strings, tuples and arrays."""
    emit: Callable[[str, Sequence[Value | None], Sequence[TensorType], Mapping[str, Any]], tuple[Value, ...]]
    """Drafts of an operator's results, given its name, operands, result types (perhaps none) and attributes."""


FOREIGN: Registry[ForeignFormat] = Registry(
    "model format", "graphrewrite.importers.onnx.foreign", "graphrewrite.importers.tflite.foreign"
)


def is_foreign(node: Parameters) -> bool:
    """Whether it is opaque or a composite."""
    return hasattr(node, "payload")


def attributes_of(node: Any) -> dict[str, Any]:
    """A node's attributes. Those of an operator that we have no class for are the ones in its file."""
    if not is_foreign(node):
        return dict(node.attributes)
    return (
        FOREIGN[node.format].attributes(node.op_type, node.payload) if node.payload and node.format in FOREIGN else {}
    )
