"""A file can't say how its layers round: its format's runtimes decide. Writers say so where that changes results."""

from collections.abc import Sequence

from attrs import evolve

from graphrewrite.core import progress
from graphrewrite.core.graph import NNGraph, is_layer
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import InputParameters
from graphrewrite.core.types import QType


def _stated(node: Parameters) -> QType | None:
    return node.type.qtype if isinstance(node, InputParameters) else vars(node).get("qtype")


def note_rounding(graph: NNGraph, runtime: str, nearest: bool) -> None:
    """Tells the user if the runtime rounds the graph's quantized layers in another way than `run` does."""
    if any(qtype and qtype.nearest != nearest for qtype in map(_stated, filter(is_layer, graph))):
        progress.note(
            f"{runtime} rounds quantized layers in its own way, so a few of each layer's results may move by a step; "
            "`run` on the written file shows what it gives"
        )


def rounding_as_tflite(graph: NNGraph) -> NNGraph:
    """The graph with no `nearest` quantization, so that the integer rules choose forms that TFLite has."""

    def translate(node: Parameters, operands: Sequence[Value]) -> Sequence[Value] | None:
        if not ((qtype := _stated(node)) and qtype.nearest):
            return None
        qtype = evolve(qtype, nearest=False)
        if isinstance(node, InputParameters):
            return node.but(type=evolve(node.type, qtype=qtype)).apply()
        return node.but(qtype=qtype).apply(*operands)

    if any(qtype and qtype.nearest for qtype in map(_stated, graph)):
        return graph.rebuilt(graph.redraft(translate))
    return graph
