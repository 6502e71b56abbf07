"""What a graph costs before any target is chosen. A symbolic batch counts as 1."""

from collections import Counter
from typing import Any

import numpy as np

from graphrewrite.core.dimensions import as_usual
from graphrewrite.core.executor import evaluate_on_constants
from graphrewrite.core.graph import NNGraph, is_layer
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import ConstantParameters
from graphrewrite.core.types import BIPOLAR, DType
from graphrewrite.ops.conversion import Conversion, QuantizeParameters
from graphrewrite.ops.movement import Rearrangement
from graphrewrite.ops.qonnx import Quantizer

LONGEST_DETOUR = 4


def _packed(elements: int, dtype: DType) -> int:
    return -(-elements * dtype.bits // 8)


def _stored(graph: NNGraph, value: Value) -> Value:
    """The value before it was converted or rearranged, since a model may keep narrow weights behind such layers."""
    for _ in range(LONGEST_DETOUR):
        if isinstance(node := value.node, Conversion | Rearrangement) and not isinstance(node, QuantizeParameters):
            source = graph.operands(node)[0]
            value = source if source.size == value.size else value
    return value


def _working_type(graph: NNGraph, value: Value) -> DType:
    """The type of the numbers that are really multiplied, also where quantization is only simulated."""
    node = (stored := _stored(graph, value)).node
    if isinstance(node, Quantizer) and node.limits:
        return BIPOLAR if node.bipolar else DType.holding(*node.limits)
    return stored.dtype


def _as_weights(graph: NNGraph, constant: Value) -> Value:
    """A constant, or what its only user makes of it if that is a quantizer."""
    users = graph.successors(constant.node)
    user = next(iter(users))
    return graph.results(user)[0] if len(users) == 1 and isinstance(user, Quantizer) else constant


def _nonzeros(graph: NNGraph, value: Value) -> int:
    """Of weights, perhaps behind a quantizer. Of any other value, every element counts."""
    operands = graph.operands(value.node)
    if isinstance(value.node, Quantizer) and operands[0].data is not None:
        return int(np.count_nonzero(evaluate_on_constants(value.node, operands, [value])[0]))
    return as_usual(value.size) if value.data is None else int(np.count_nonzero(value.type.real(value.data)))


def _weight_bytes(graph: NNGraph, constant: Value, sparse: bool) -> int:
    weights = _as_weights(graph, constant)
    return _packed(_nonzeros(graph, weights) if sparse else weights.size, _working_type(graph, weights))


def _activation_bytes(graph: NNGraph, node: Parameters) -> int:
    if all(_stored(graph, value).data is not None for value in graph.operands(node)):
        return 0
    return sum(_packed(as_usual(value.size), value.dtype) for value in graph.results(node) if value.type.static)


def _macs(graph: NNGraph, node: Parameters, sparse: bool) -> int:
    macs = as_usual(node.macs(graph.qrec(node)))
    if macs and sparse:
        for factor in graph.operands(node)[:2]:
            macs = macs * _nonzeros(graph, _stored(graph, factor)) // (as_usual(factor.size) or 1)
    return macs


def layer_cost(graph: NNGraph, node: Parameters, sparse: bool = False) -> dict[str, Any]:
    operands, macs = graph.operands(node), _macs(graph, node, sparse)
    return {
        "name": node.name,
        "kind": node.kind,
        "operands": " x ".join(_working_type(graph, value).name for value in operands[:2]) if macs else "",
        "macs": macs,
        "weight_bytes": sum(_weight_bytes(graph, value, sparse) for value in operands if value.data is not None),
        "activation_bytes": _activation_bytes(graph, node),
    }


def totals(graph: NNGraph, sparse: bool = False) -> dict[str, int]:
    """A constant that several layers share counts once. Activations are summed, not placed."""
    layers = list(filter(is_layer, graph))
    constants = [graph.results(node)[0] for node in graph if isinstance(node, ConstantParameters)]
    return {
        "layer_count": len(layers),
        "macs": sum(_macs(graph, node, sparse) for node in layers),
        "weight_bytes": sum(_weight_bytes(graph, value, sparse) for value in constants),
        "activation_bytes": sum(_activation_bytes(graph, node) for node in layers),
    }


def rows_by_kind(graph: NNGraph) -> list[dict[str, Any]]:
    sums: dict[str, Counter[str]] = {}
    for node in graph.layers():
        numbers = {key: entry for key, entry in layer_cost(graph, node).items() if not isinstance(entry, str)}
        sums.setdefault(node.kind, Counter()).update({"layers": 1} | numbers)
    return [{"kind": kind, **counts} for kind, counts in sorted(sums.items(), key=lambda item: -item[1]["layers"])]
