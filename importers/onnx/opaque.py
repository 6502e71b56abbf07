"""Keeps the nodes that have no translation, and finds out what it can about their results."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, TypeProto, checker, numpy_helper, shape_inference

from graphrewrite.core.errors import ModelError
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import OpaqueParameters
from graphrewrite.importers.onnx import payloads
from graphrewrite.importers.onnx.node import Node
from graphrewrite.importers.onnx.payloads import first_line
from graphrewrite.importers.onnx.schemas import schema_of
from graphrewrite.importers.onnx.tensors import is_fixed, type_proto
from graphrewrite.ops.control import UnevenIfParameters
from graphrewrite.ops.lengths import MOST_LENGTHS


class OpaqueNodes:
    """`stated` holds the types that the file gives its tensors, by name."""

    def __init__(self, stated: Mapping[str, TypeProto]) -> None:
        self.stated = stated
        self.types: dict[Value, TypeProto] = {}
        """All that is known about values that are not static."""

    def keep(self, node: Node, reason: str) -> list[Value | None]:
        """A result for each of the node's outputs, with None for those that it leaves out."""
        operands, symbols = node.named_operands(), node.source.symbols
        symbols.name_all(operands.values())
        model = node.packed(list(operands))
        for entry, value in zip(model.graph.input, operands.values(), strict=True):
            entry.type.CopyFrom((not value.type.static and self.types.get(value)) or type_proto(value.type))
        standard = schema_of(node.domain, node.op_type, node.opset) is not None
        inferred = _inferred(model, node, operands) if standard else {}
        for output in model.graph.output:
            stated = self.stated.get(output.name, TypeProto())
            output.type.CopyFrom(_completed(inferred.get(output.name), stated, symbols.named) if standard else stated)
        named_before = len(symbols.named)
        doubted = not standard and any(value.type.symbolic for value in operands.values())
        types = tuple(symbols.type_of(_opened(out.type) if doubted else out.type) for out in model.graph.output)
        kept = OpaqueParameters("onnx", node.op_type, types, model.SerializeToString(), reason, node.domain)
        if node.branches:
            settings: dict[str, Any] = {**kept.attributes, **node.branches}
            kept = UnevenIfParameters(**settings)
        results = kept.apply(*operands.values())
        symbols.note_sources(results, named_before)
        self.types.update((value, out.type) for value, out in zip(results, model.graph.output, strict=True))
        given = iter(results)
        return [next(given) if name else None for name in node.outputs]


def _opened(stated: TypeProto) -> TypeProto:
    """Without its batch of 1 if it has no symbol at all, as in a file whose inputs alone were made symbolic."""
    dimensions = stated.tensor_type.shape.dim
    if not (dimensions and dimensions[0].dim_value == 1 and all(map(is_fixed, dimensions))):
        return stated
    opened = TypeProto()
    opened.CopyFrom(stated)
    opened.tensor_type.shape.dim[0].Clear()
    return opened


def may_decide_shapes(value: Value) -> bool:
    return value.type.static and not value.type.symbolic and value.size <= MOST_LENGTHS


def _inferred(model: ModelProto, node: Node, operands: Mapping[str, Value]) -> dict[str, TypeProto]:
    probe = ModelProto()
    probe.CopyFrom(model)
    for name, value in operands.items():
        if may_decide_shapes(value) and (array := node.known(value)) is not None:
            probe.graph.initializer.append(numpy_helper.from_array(array, name))
    try:
        return {output.name: output.type for output in shape_inference.infer_shapes(probe).graph.output}
    except (shape_inference.InferenceError, checker.ValidationError, ValueError, RuntimeError):
        return {}


def check_node(node: Node) -> None:
    """Holds a standard node to its schema, which ONNX's inference and function builders take for granted."""
    if schema_of(node.domain, node.op_type, node.opset) is None:
        return
    hollow = payloads.pack(node.proto, [], node.scope.opsets).graph.node[0]
    for graph in payloads.subgraphs(hollow):
        graph.CopyFrom(GraphProto(name="hollow"))
    for tensor in payloads.tensors_within(hollow):
        tensor.CopyFrom(numpy_helper.from_array(np.zeros(1)))
    context = checker.C.CheckerContext()
    context.ir_version, context.opset_imports = payloads.IR_VERSION, {node.domain: node.opset}
    try:
        checker.check_node(hollow, context)
    except (checker.ValidationError, UnicodeDecodeError) as error:
        raise ModelError(first_line(error)) from error


def _completed(inferred: TypeProto | None, stated: TypeProto, named: Mapping[str, int]) -> TypeProto:
    """What inference found, else the stated type and rank. Stated lengths may be those of one example run."""
    if inferred and inferred.WhichOneof("value") and not inferred.HasField("tensor_type"):
        return inferred
    if inferred and inferred.tensor_type.HasField("shape"):
        known = inferred
    else:
        known = TypeProto()
        known.CopyFrom(stated if stated.WhichOneof("value") or not inferred else inferred)
    for dimension in known.tensor_type.shape.dim:
        if known is not inferred or (dimension.dim_param and dimension.dim_param not in named):
            dimension.Clear()
    return known
