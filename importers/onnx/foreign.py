"""Any ONNX operator as a rule sees it: with readable attributes, and made from its name alone."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, TensorProto, checker, helper, numpy_helper, shape_inference

from graphrewrite.core.errors import ModelError, check
from graphrewrite.core.foreign import FOREIGN, ForeignFormat
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import OpaqueParameters
from graphrewrite.core.types import TensorType
from graphrewrite.importers.onnx import payloads
from graphrewrite.importers.onnx.opaque import may_decide_shapes
from graphrewrite.importers.onnx.schemas import NEWEST_OPSET, schema_of
from graphrewrite.importers.onnx.symbols import Symbols
from graphrewrite.importers.onnx.tensors import tensor_type, type_proto

_OLDEST_WRITTEN_OPSET = 13


@lru_cache(maxsize=256)
def attributes(op_type: str, payload: bytes) -> dict[str, Any]:
    """One that the node leaves out has the standard's default."""
    try:
        model = ModelProto.FromString(payload)
        node = model.graph.node[0]
    except (DecodeError, IndexError) as error:
        raise ModelError("its ONNX form is damaged") from error
    opset = next((entry.version for entry in model.opset_import if entry.domain == node.domain), 1)
    schema = schema_of(node.domain, op_type, opset)
    defaults = {name: formal.default_value for name, formal in schema.attributes.items()} if schema else {}
    given = defaults | {attribute.name: attribute for attribute in node.attribute}
    return {name: _plain(helper.get_attribute_value(attribute)) for name, attribute in given.items() if attribute.type}


def _plain(setting: Any) -> Any:
    if isinstance(setting, list):
        return tuple(map(_plain, setting))
    # The reader has put external data in place, so a tensor that still names a file is not to be followed.
    if isinstance(setting, TensorProto) and not setting.data_location:
        with suppress(KeyError, TypeError, ValueError):  # A damaged one is shown as any other message is.
            return numpy_helper.to_array(setting)
    if isinstance(setting, Message):
        return f"<{type(setting).__name__}>"
    return setting.decode(errors="replace") if isinstance(setting, bytes) else setting


def emit(
    name: str, operands: Sequence[Value | None], types: Sequence[TensorType], settings: Mapping[str, Any]
) -> tuple[Value, ...]:
    """Without `types`, a standard operator's are inferred, and any other gives one result like its first operand."""
    domain, _, op_type = name.rpartition(".")
    domain = "" if domain == "ai.onnx" else domain
    settings = {key: numpy_helper.from_array(s) if isinstance(s, np.ndarray) else s for key, s in settings.items()}
    opset = settings.pop("opset", None) or _opset_with(domain, op_type, settings)
    schema = schema_of(domain, op_type, opset)
    check(schema or domain, f"ONNX has no operator {op_type} with the attributes {sorted(settings)}")
    present = {f"x{place}": value for place, value in enumerate(operands) if value}
    inputs = [f"x{place}" if value else "" for place, value in enumerate(operands)]
    outputs = [f"y{port}" for port in range(len(types) or (schema.min_output if schema else 1))]
    node = helper.make_node(op_type, inputs, outputs, domain=domain)
    node.attribute.extend(helper.make_attribute(key, setting) for key, setting in settings.items())
    model = payloads.pack(node, list(present), {"": _OLDEST_WRITTEN_OPSET, domain: opset})
    for entry, value in zip(model.graph.input, present.values(), strict=True):
        entry.type.CopyFrom(type_proto(value.type))
    types = types or (_inferred(model, present) if schema else [value.type for value in present.values()][:1])
    check(types and all(tensor.static for tensor in types), f"the result of {name} is unknown: give it with `like`")
    for entry, tensor in zip(model.graph.output, types, strict=True):
        entry.type.CopyFrom(type_proto(tensor))
    return OpaqueParameters("onnx", op_type, tuple(types), model.SerializeToString(), "", domain).apply(*operands)


def _opset_with(domain: str, op_type: str, settings: Mapping[str, Any]) -> int:
    """The oldest that has the operator with these attributes, since the writer converts to newer ones best."""
    for opset in range(1 if domain else _OLDEST_WRITTEN_OPSET, NEWEST_OPSET + 1):
        if (schema := schema_of(domain, op_type, opset)) and settings.keys() <= schema.attributes.keys():
            return opset
    return 1 if domain else 0


def _inferred(model: ModelProto, operands: Mapping[str, Value]) -> list[TensorType]:
    probe = ModelProto()
    probe.CopyFrom(model)
    for name, value in operands.items():
        if value.data is not None and may_decide_shapes(value):
            probe.graph.initializer.append(numpy_helper.from_array(value.data, name))
    try:
        outputs = shape_inference.infer_shapes(probe, check_type=True, strict_mode=True).graph.output
    except (shape_inference.InferenceError, checker.ValidationError) as error:
        raise ModelError(payloads.first_line(error)) from error
    symbols = Symbols()
    symbols.name_all(operands.values())
    try:
        return [tensor_type(output.type, symbols.named.__getitem__) for output in outputs]
    except KeyError:  # A length is neither a number nor one of the operands'.
        return []


FOREIGN.add("onnx", ForeignFormat(attributes, emit))
