"""From a file's bytes to a Model."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from graphrewrite.core import limits
from graphrewrite.core.errors import ModelError, check, located
from graphrewrite.core.types import INT4, Array, DType, QType, Shape, TensorType
from graphrewrite.importers.tflite import schema
from graphrewrite.importers.tflite.model import ELEMENT_TYPES, IDENTIFIER, Model, Operator, Signature, Subgraph, Tensor
from graphrewrite.importers.tflite.schema import Source, Table

Item = TypeVar("Item")


def parse(data: bytes) -> Model:
    check(data[4:8] == IDENTIFIER, "it is not a TFLite file")
    source = Source(data)
    root = Table(source, "Model", source.follow(0))
    buffers = [_buffer(table) for table in root.tables("buffers", "Buffer")]
    codes = [_code(table) for table in root.tables("operator_codes", "OperatorCode")]
    tables = root.tables("subgraphs", "SubGraph")
    check(tables, "it has no graph")
    tensors = [[_tensor(tensor, buffers) for tensor in table.tables("tensors", "Tensor")] for table in tables]
    metadata = {
        entry.text("name"): source.copy(_at(buffers, entry["buffer"], "buffer"))
        for entry in root.tables("metadata", "Metadata")
    }
    check("COMPRESSION_METADATA" not in metadata, "its weights are compressed, which is not supported")
    return Model(
        [_subgraph(table, own, codes) for table, own in zip(tables, tensors, strict=True)],
        root.text("description"),
        metadata,
        [_signature(table, tensors) for table in root.tables("signature_defs", "SignatureDef")],
    )


def _at(items: Sequence[Item], index: int, kind: str) -> Item:
    if not 0 <= index < len(items):
        raise ModelError(f"it refers to {kind} {index}, but has {len(items)}")
    return items[index]


def _buffer(table: Table) -> Array:
    return table.source.view("u1", table["offset"], table["size"]) if table["offset"] > 1 else table.view("data", "u1")


def _code(table: Table) -> Operator:
    """An operator with no tensors yet. Old files fill only the deprecated field, which stops at 127."""
    number = max(table["builtin_code"], table["deprecated_builtin_code"])
    name = schema.names("BuiltinOperator").get(number, f"BUILTIN_{number}")
    if name == "CUSTOM":
        return Operator(table.text("custom_code"), [], [], custom_options=b"", version=table["version"])
    return Operator(name, [], [], version=table["version"])


def _tensor(table: Table, buffers: Sequence[Array]) -> Tensor:
    name = table.text("name")
    with located(f"tensor {name!r}"):
        type_name = schema.names("TensorType").get(table["type"], str(table["type"]))
        check(type_name in ELEMENT_TYPES, f"element type {type_name} is not supported")
        check("sparsity" not in table, "sparse tensors are not supported")
        dtype, shape = ELEMENT_TYPES[type_name], tuple(table.vector("shape"))
        check(len(shape) <= limits.MAX_RANK, f"rank {len(shape)} is past the limit of {limits.MAX_RANK}")
        check(min(shape, default=0) >= 0, f"shape {list(shape)} is negative")
        tensor = TensorType(
            shape, dtype, _quantization(table.table("quantization", "QuantizationParameters"), dtype, shape)
        )
        raw = _at(buffers, table["buffer"], "buffer") if table["buffer"] else np.empty(0, np.uint8)
        data = _array(raw, tensor) if raw.size and not table["is_variable"] else None
    return Tensor(name, tensor, data, bool(table["is_variable"]), -1 in table.vector("shape_signature"))


def _quantization(table: Table | None, dtype: DType, shape: Shape) -> QType | None:
    if table is None or not dtype.is_integer or (scales := table.vector("scale", "<f4")) in ([], [0]):
        return None
    # Converters give a dead channel a scale of 0, and a depthwise layer's bias the axis of its weights.
    scales = [scale or float(np.finfo(np.float32).tiny) for scale in scales]
    axis = 0 if len(shape) == 1 else table["quantized_dimension"]
    return QType.of(dtype, scales, table.vector("zero_point", "<i8") or 0, axis)


def _array(raw: Array, tensor: TensorType) -> Array:
    check(tensor.dtype.numpy.kind in "biufc", "constants that are not numbers are not supported")
    needed = (tensor.size + 1) // 2 if tensor.dtype is INT4 else tensor.nbytes
    check(raw.size == needed, f"{tensor} takes {needed} bytes, but its buffer has {raw.size}")
    if tensor.dtype is INT4:
        low_then_high = np.stack([raw << 4, raw], axis=1).view(np.int8) >> 4
        return np.asarray(low_then_high.ravel()[: tensor.size].reshape(tensor.shape))
    elements = raw != 0 if tensor.dtype.numpy.kind == "b" else raw.view(tensor.dtype.numpy)
    return np.require(elements, requirements="A").reshape(tensor.shape)


def _subgraph(table: Table, tensors: Sequence[Tensor], codes: Sequence[Operator]) -> Subgraph:
    count = len(table.view("operators", "<u4"))
    check(count <= limits.MAX_NODES, f"{count} operators are past the limit of {limits.MAX_NODES}")
    operators = [_operator(operator, tensors, codes) for operator in table.tables("operators", "Operator")]
    return Subgraph(
        _listed(table, "inputs", tensors), _listed(table, "outputs", tensors), operators, table.text("name")
    )


def _listed(table: Table, field: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    return [_at(tensors, index, "tensor") for index in table.vector(field)]


def _operator(table: Table, tensors: Sequence[Tensor], codes: Sequence[Operator]) -> Operator:
    code = _at(codes, table["opcode_index"], "operator code")
    operator = Operator(
        code.code,
        [None if index == -1 else _at(tensors, index, "tensor") for index in table.vector("inputs")],
        _listed(table, "outputs", tensors),
        custom_options=None if code.custom_options is None else table.blob("custom_options"),
        intermediates=_listed(table, "intermediates", tensors),
        version=code.version,
    )
    for union, field in (("BuiltinOptions", "builtin_options"), ("BuiltinOptions2", "builtin_options2")):
        if (number := table[f"{field}_type"]) and field in table:
            known = schema.names(union).get(number)
            options = table.table(field, known) if known else None
            operator.options_table, operator.options = known or f"{union} {number}", options.flat() if options else {}
    return operator


def _signature(table: Table, tensors: Sequence[Sequence[Tensor]]) -> Signature:
    own = _at(tensors, table["subgraph_index"], "subgraph")
    inputs, outputs = (
        {entry.text("name"): _at(own, entry["tensor_index"], "tensor") for entry in table.tables(side, "TensorMap")}
        for side in ("inputs", "outputs")
    )
    return Signature(table.text("signature_key"), table["subgraph_index"], inputs, outputs)
