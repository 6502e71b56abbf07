"""Merges the rows of reshapes that are left when each layer is written by itself."""

from collections.abc import Sequence

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import OpaqueParameters


def with_reshapes_merged(graph: NNGraph) -> NNGraph:
    def translate(node: Parameters, operands: Sequence[Value]) -> Value | None:
        if not _is_reshape(node):
            return None
        x, *shape = operands
        if _is_reshape(x.node) and x.draft:
            x = x.draft.operands[0]
        return x if x.type == graph.results(node)[0].type else node(x, *shape)

    return graph.rebuilt(graph.redraft(translate))


def _is_reshape(node: Parameters) -> bool:
    """A RESHAPE with a `reason` doesn't count: the reader declined it, and its shape may be computed."""
    return isinstance(node, OpaqueParameters) and node.op_type == "RESHAPE" and len(node.types) == 1 and not node.reason
