"""From a file's bytes to a Model."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from attrs import evolve

from graphrewrite.core import limits
from graphrewrite.core.errors import ModelError, check, located
from graphrewrite.core.types import INT4, Array, DType, QType, Shape, TensorType
from graphrewrite.importers.tflite import schema
from graphrewrite.importers.tflite.model import (
    ELEMENT_TYPES,
    IDENTIFIER,
    UNKNOWN_OPTIONS,
    Blocks,
    Model,
    Operator,
    Signature,
    Subgraph,
    Tensor,
)
from graphrewrite.importers.tflite.schema import Source, Table
from graphrewrite.importers.tflite.sparsity import stored_places

Item = TypeVar("Item")


def parse(data: bytes) -> Model:
    check(data[4:8] == IDENTIFIER, "it is not a TFLite file")
    source = Source(data)
    root = Table(source, "Model", source.follow(0))
    buffers = [_buffer(table) for table in root.tables("buffers", "Buffer")]
    codes = [_code(table) for table in root.tables("operator_codes", "OperatorCode")]
    tables = root.tables("subgraphs", "SubGraph")
    check(tables, "it has no graph")
    tensors = [_tensors(table.tables("tensors", "Tensor"), buffers) for table in tables]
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


def _tensors(tables: Sequence[Table], buffers: Sequence[Array]) -> list[Tensor]:
    tensors = [_tensor(table, buffers) for table in tables]
    for table, tensor in zip(tables, tensors, strict=True):
        quantization = table.table("quantization", "QuantizationParameters")
        if quantization and quantization["details_type"]:
            with located(f"tensor {tensor.name!r}"):
                tensor.blocks = _blocks(quantization, tensor, tensors)
    return tensors


def _blocks(quantization: Table, tensor: Tensor, tensors: Sequence[Tensor]) -> Blocks:
    blockwise = quantization["details_type"] == schema.BLOCKWISE
    details = quantization.table("details", "BlockwiseQuantization") if blockwise else None
    if details is None:
        raise ModelError("its quantization is a custom or multi-axis one, which is not supported")
    scales = _at(tensors, details["scales"], "tensor")
    zero_points = _at(tensors, details["zero_points"], "tensor") if details["zero_points"] >= 0 else None
    constant = all(part.data is not None for part in (tensor, scales, zero_points) if part)
    check(constant, "it is quantized in blocks, but it or its scales are not constant")
    # Copies keep a damaged file from giving blocks to the scales themselves.
    parts = evolve(scales, blocks=None), zero_points and evolve(zero_points, blocks=None)
    return Blocks(*parts, details["block_size"], details.vector("block_shape") or None)


def _tensor(table: Table, buffers: Sequence[Array]) -> Tensor:
    name = table.text("name")
    with located(f"tensor {name!r}"):
        type_name = schema.names("TensorType").get(table["type"], str(table["type"]))
        check(type_name in ELEMENT_TYPES, f"element type {type_name} is not supported")
        check(not table["external_buffer"], "its data is in another file, which is not supported")
        dtype, shape = ELEMENT_TYPES[type_name], tuple(table.vector("shape"))
        check(len(shape) <= limits.MAX_RANK, f"rank {len(shape)} is past the limit of {limits.MAX_RANK}")
        check(min(shape, default=0) >= 0, f"shape {list(shape)} is negative")
        tensor = TensorType(
            shape, dtype, _quantization(table.table("quantization", "QuantizationParameters"), dtype, shape)
        )
        raw = _at(buffers, table["buffer"], "buffer") if table["buffer"] else np.empty(0, np.uint8)
        data = _array(raw, tensor) if raw.size and not (table["is_variable"] or "sparsity" in table) else None
        if sparsity := table.table("sparsity", "SparsityParameters"):
            places, data = stored_places(sparsity, shape), np.zeros(shape, dtype.numpy)
            data.put(places, _array(raw, TensorType(places.shape, dtype)))
        positive = tensor.qtype is None or min(tensor.qtype.scales) > 0
        check(positive or data is not None, "only a constant's scale may be negative")
    free = tuple(axis for axis, length in enumerate(table.vector("shape_signature")) if length == -1)
    return Tensor(name, tensor, data, bool(table["is_variable"]), bool(free), free_axes=free)


def _quantization(table: Table | None, dtype: DType, shape: Shape) -> QType | None:
    if table is None or not dtype.is_integer or (scales := table.vector("scale", "<f4")) in ([], [0]):
        return None
    # Converters give a dead channel a scale of 0, and a depthwise layer's bias the axis of its weights.
    scales = [scale or float(np.finfo(np.float32).tiny) for scale in scales]
    axis = 0 if len(shape) == 1 else table["quantized_dimension"]
    qtype = QType.of(dtype, np.abs(scales), table.vector("zero_point", "<i8") or 0, axis)
    return qtype if min(scales) > 0 else evolve(qtype, scales=tuple(scales))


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
        custom_options=None if code.custom_options is None else _custom_options(table),
        intermediates=_listed(table, "intermediates", tensors),
        version=code.version,
    )
    for union, field in (("BuiltinOptions", "builtin_options"), ("BuiltinOptions2", "builtin_options2")):
        if (number := table[f"{field}_type"]) and field in table:
            known = schema.names(union).get(number)
            options = table.table(field, known) if known else None
            if known and options and not options.has_unknown_fields:
                operator.options_table, operator.options = known, options.flat()
            else:
                operator.options_table = UNKNOWN_OPTIONS
    return operator


def _custom_options(table: Table) -> bytes:
    if (offset := table["large_custom_options_offset"]) > 1:
        return table.source.copy(table.source.view("u1", offset, table["large_custom_options_size"]))
    return table.blob("custom_options")


def _signature(table: Table, tensors: Sequence[Sequence[Tensor]]) -> Signature:
    own = _at(tensors, table["subgraph_index"], "subgraph")
    inputs, outputs = (
        {entry.text("name"): _at(own, entry["tensor_index"], "tensor") for entry in table.tables(side, "TensorMap")}
        for side in ("inputs", "outputs")
    )
    return Signature(table.text("signature_key"), table["subgraph_index"], inputs, outputs)
