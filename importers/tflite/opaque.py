"""TFLite operators as opaque nodes: those that the reader doesn't know, and all that the writer has made."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import evolve

from graphrewrite.core.errors import ModelError
from graphrewrite.core.terminals import OpaqueParameters
from graphrewrite.core.types import DType, QType, TensorType
from graphrewrite.importers.tflite.model import Blocks, Operator, Tensor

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
    if blocks := [(place, _described_blocks(t.blocks)) for place, t in enumerate(operator.inputs) if t and t.blocks]:
        payload["blocks"] = blocks
    types = tuple(TensorType(t.type.shape, t.type.dtype, t.type.qtype, static) for t in operator.outputs)
    return OpaqueParameters(FORMAT, operator.code, types, json.dumps(payload).encode(), reason)


def to_operator(node: OpaqueParameters, operands: Sequence[Tensor], results: Sequence[Tensor]) -> Operator:
    remaining = list(reversed(operands))
    try:
        payload = json.loads(node.payload)
        custom = payload["custom_options"]
        inputs = [remaining.pop() if slot == _OPERAND else slot and _tensor(**slot) for slot in payload["inputs"]]
        for place, blocks in payload.get("blocks", ()):
            inputs[place] = evolve(inputs[place], blocks=_blocks(**blocks))
        return Operator(
            node.op_type,
            inputs,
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


def _described_blocks(blocks: Blocks) -> dict[str, Any]:
    scales, zero_points = (
        (_described(tensor), tensor.data.tobytes().hex()) if tensor and tensor.data is not None else None
        for tensor in (blocks.scales, blocks.zero_points)
    )
    return {"scales": scales, "zero_points": zero_points, "size": blocks.size, "shape": blocks.shape}


def _blocks(scales: list[Any], zero_points: list[Any] | None, size: int, shape: list[int] | None) -> Blocks:
    return Blocks(_constant(*scales), _constant(*zero_points) if zero_points else None, size, shape)


def _constant(described: dict[str, Any], data: str) -> Tensor:
    tensor = _tensor(**described)
    tensor.data = np.frombuffer(bytes.fromhex(data), tensor.type.dtype.numpy).reshape(tensor.type.shape)
    return tensor


def with_options(node: OpaqueParameters, **options: Any) -> OpaqueParameters:
    payload = json.loads(node.payload)
    return node.but(payload=json.dumps(payload | {"options": payload["options"] | options}).encode())


def may_call(node: OpaqueParameters) -> bool:
    """Whether its options may name a subgraph."""
    return node.op_type.startswith(("WHILE", "IF", "CALL", "STABLEHLO_", "REDUCE_WINDOW"))
