"""Opaque and composite nodes, which go back as they came, at the opset that is being written."""

from functools import cache, lru_cache

from onnx import ModelProto, TensorProto, checker, helper, numpy_helper, shape_inference, version_converter

from graphrewrite.core.errors import RequestError
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import OpaqueParameters
from graphrewrite.generators.onnx.table import Context, Verbatim, Written, writes
from graphrewrite.importers.onnx import payloads
from graphrewrite.importers.onnx.opaque import may_decide_shapes
from graphrewrite.importers.onnx.schemas import schema_of, version_of
from graphrewrite.importers.onnx.tensors import type_proto
from graphrewrite.ops.composite import CompositeParameters


@writes(OpaqueParameters, quantized=True)
def opaque(context: Context, node: OpaqueParameters, *operands: Value) -> Written:
    if written := _at_opset(context, node.payload, operands):
        return written
    raise RequestError(f"{node.qualified_name} can't be converted to opset {context.opset}")


@writes(CompositeParameters, quantized=True)
def composite(context: Context, node: CompositeParameters, *operands: Value) -> Written:
    return (node.format == "onnx" and _at_opset(context, node.payload, operands)) or node.spelled_out(*operands)


def _at_opset(context: Context, payload: bytes, operands: tuple[Value, ...]) -> Verbatim | None:
    model = payloads.unpack(payload, len(operands), len(context.results))
    op_types = {node.op_type for node in payloads.nodes_within(model.graph.node[0]) if not node.domain}
    if not all(_carries_over(op_type, model.opset_import[0].version, context.opset) for op_type in op_types):
        if (converted := _converted(_described(model, context, operands).SerializeToString(), context.opset)) is None:
            return None
        model = converted
    schemas = [schema_of("", node.op_type, context.opset) for node in model.graph.node if not node.domain]
    return None if any(schema and schema.deprecated for schema in schemas) else Verbatim(model)


@cache
def _carries_over(op_type: str, source: int, target: int) -> bool:
    """Most new versions of an operator only take more element types."""

    def signature(opset: int) -> object:
        if (schema := schema_of("", op_type, opset)) is None:
            return None
        defaults = {name: attribute.default_value for name, attribute in schema.attributes.items()}
        return [formal.name for formal in (*schema.inputs, *schema.outputs)], defaults

    same = version_of(op_type, source) == version_of(op_type, target)
    return same or (source < target and signature(source) == signature(target))


def _described(model: ModelProto, context: Context, operands: tuple[Value, ...]) -> ModelProto:
    """Adds the types and small constants that a conversion may need, and renames tensors so that it can be cached."""
    graph, (node,) = model.graph, model.graph.node
    names = {}
    for place, (entry, value) in enumerate(
        zip((*graph.input, *graph.output), (*operands, *context.results), strict=True)
    ):
        if value.type.static:
            entry.type.CopyFrom(type_proto(value.type))
        if not payloads.subgraphs(node):
            names[entry.name] = entry.name = f"tensor_{place}"
        if value.data is not None and may_decide_shapes(value):
            graph.initializer.append(numpy_helper.from_array(value.data, entry.name))
    for listed in (node.input, node.output):
        listed[:] = [names.get(name, name) for name in listed]
    return model


@lru_cache(maxsize=4096)
def _converted(serialized: bytes, opset: int) -> ModelProto | None:
    """The model at another opset. It is cached, since each call of ONNX's converter takes milliseconds."""
    model: ModelProto = ModelProto.FromString(serialized)
    graph, given = model.graph, {entry.name for entry in model.graph.input}
    untyped = [entry for entry in graph.input if not entry.type.WhichOneof("value")]
    for entry in untyped:
        entry.type.tensor_type.elem_type = TensorProto.FLOAT
    try:
        result = version_converter.convert_version(model, opset).graph
        added = [helper.make_node("Constant", [], [t.name], value=t) for t in result.initializer if t.name not in given]
        graph.ClearField("node")
        graph.node.extend([*added, *result.node])
        model.opset_import[0].version = opset
        shape_inference.infer_shapes(model, strict_mode=not untyped)  # Some conversions change the operands' shapes.
    except (RuntimeError, version_converter.ConvertError, shape_inference.InferenceError, checker.ValidationError):
        return None
    return model
