"""TFLite operators as opaque nodes: those that the reader doesn't know, and all that the writer has made."""

import json
from collections.abc import Sequence
from typing import Any

from graphrewrite.core.errors import ModelError
from graphrewrite.core.terminals import OpaqueParameters
from graphrewrite.core.types import DType, QType, TensorType
from graphrewrite.importers.tflite.model import Operator, Tensor

FORMAT = "tflite"
_OPERAND = "operand"


def to_node(operator: Operator, reason: str = "", static: bool = True) -> OpaqueParameters:
    """The node's operands are the operator's inputs, less the absent ones and its variables, which it keeps inside."""
    payload = {
        "inputs": [tensor and (_described(tensor) if tensor.variable else _OPERAND) for tensor in operator.inputs],
        "intermediates": [_described(tensor) for tensor in operator.intermediates],
        "options_table": operator.options_table,
        "options": operator.options,
        "custom_options": None if operator.custom_options is None else operator.custom_options.hex(),
        "version": operator.version,
    }
    types = tuple(TensorType(t.type.shape, t.type.dtype, t.type.qtype, static) for t in operator.outputs)
    return OpaqueParameters(FORMAT, operator.code, types, json.dumps(payload).encode(), reason)


def to_operator(node: OpaqueParameters, operands: Sequence[Tensor], results: Sequence[Tensor]) -> Operator:
    remaining = list(reversed(operands))
    try:
        payload = json.loads(node.payload)
        custom = payload["custom_options"]
        return Operator(
            node.op_type,
            [remaining.pop() if slot == _OPERAND else slot and _tensor(**slot) for slot in payload["inputs"]],
            list(results),
            payload["options_table"],
            payload["options"],
            None if custom is None else bytes.fromhex(custom),
            [_tensor(**described) for described in payload["intermediates"]],
            payload["version"],
        )
    except (ValueError, LookupError, TypeError) as error:
        raise ModelError(f"layer {node.name!r}: what was kept of its operator is damaged") from error


def _described(tensor: Tensor) -> dict[str, Any]:
    qtype = tensor.type.qtype
    return {
        "name": tensor.name,
        "shape": tensor.type.shape,
        "dtype": tensor.type.dtype.name,
        "qtype": qtype and (qtype.scales, qtype.zero_points, qtype.axis),
        "variable": tensor.variable,
    }


def _tensor(name: str, shape: list[int], dtype: str, qtype: list[Any] | None, variable: bool) -> Tensor:
    element = DType.of(dtype)
    return Tensor(name, TensorType(tuple(shape), element, QType.of(element, *qtype) if qtype else None), None, variable)


def with_options(node: OpaqueParameters, **options: Any) -> OpaqueParameters:
    payload = json.loads(node.payload)
    return node.but(payload=json.dumps(payload | {"options": payload["options"] | options}).encode())


def may_call(node: OpaqueParameters) -> bool:
    """Whether its options may name a subgraph."""
    return node.op_type.startswith(("WHILE", "IF", "CALL", "STABLEHLO_", "REDUCE_WINDOW"))
