"""QONNX's annotations: the integer type that a float tensor holds, its layout and its sparsity.

All are kept as text, to be written back. Types of weights and inputs also enter the graph, where rules can see them.
"""

import re

import numpy as np
from onnx import GraphProto

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import InputParameters, constant
from graphrewrite.core.types import BIPOLAR, FLOAT32, DType
from graphrewrite.importers.onnx.operators.qonnx import OWN_DOMAINS
from graphrewrite.ops.accumulation import Accumulating
from graphrewrite.ops.conversion import cast
from graphrewrite.ops.qonnx import scaled

DATATYPE = "finn_datatype"
QONNX_KEYS = (DATATYPE, "tensor_layout", "tensor_sparsity")
_OTHER_NAMES = {"BINARY": "UINT1", "TERNARY": "INT2"}
_MAX_BITS = 32


def datatype_name(dtype: DType) -> str:
    return "BINARY" if dtype.name == "uint1" else dtype.name.upper()


def integer_type(name: str) -> DType | None:
    """None for QONNX's float, fixed-point and scaled types."""
    name = _OTHER_NAMES.get(name, name)
    known = re.fullmatch(r"BIPOLAR|U?INT([1-9]\d?)", name, re.ASCII)
    return DType.of(name) if known and int(known[1] or 1) <= _MAX_BITS else None


def tensor_name(value: Value) -> str:
    """In the source model. A rewritten layer may keep its name and give other numbers, but a tensor can't."""
    is_source = value.data is not None or isinstance(value.node, InputParameters)
    return value.name if is_source else value.label


def annotated(graph: NNGraph, proto: GraphProto) -> NNGraph:
    notes: dict[str, dict[str, str]] = {}
    for annotation in proto.quantization_annotation:
        for entry in annotation.quant_parameter_tensor_names:
            if entry.key in QONNX_KEYS and entry.value != "FLOAT32":
                notes.setdefault(str(annotation.tensor_name), {})[entry.key] = str(entry.value)
    if notes or any(node.domain in OWN_DOMAINS for node in proto.node):
        graph.metadata["qonnx"] = notes
    return _with_declared_types(graph, notes) if notes else graph


def _with_declared_types(graph: NNGraph, notes: dict[str, dict[str, str]]) -> NNGraph:
    inputs: dict[Parameters, Value] = {}

    def declared(value: Value) -> DType | None:
        return integer_type(notes.get(tensor_name(value), {}).get(DATATYPE, "")) if value.dtype is FLOAT32 else None

    def translate(node: Parameters, operands: tuple[Value, ...]) -> Value | None:
        if isinstance(node, InputParameters):
            x = inputs[node] = node()
            return scaled(cast(x, dtype)) if x.type.static and (dtype := declared(x)) else x
        if isinstance(node, Accumulating) and (dtype := declared(operands[1])) and _holds(dtype, operands[1]):
            return node(operands[0], scaled(constant(operands[1].array, dtype, name=operands[1].name)), *operands[2:])
        return None

    return graph.rebuilt(graph.redraft(translate), inputs=[inputs[value.node] for value in graph.inputs])


def _holds(dtype: DType, weights: Value) -> bool:
    if (array := weights.data) is None:
        return False
    fits = (array == np.clip(np.rint(array), dtype.min, dtype.max)).all()
    return bool(fits and (dtype is not BIPOLAR or array.all()))
