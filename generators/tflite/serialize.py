"""From a Model to a file's bytes."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeVar

import flatbuffers
import numpy as np

from graphrewrite.core.dimensions import Dim, substituted, symbols_in
from graphrewrite.core.errors import RequestError, located
from graphrewrite.core.types import INT4, Array, DType, QType, Shape
from graphrewrite.importers.tflite import schema
from graphrewrite.importers.tflite.model import (
    ELEMENT_TYPES,
    IDENTIFIER,
    Blocks,
    Model,
    Operator,
    Signature,
    Subgraph,
    Tensor,
)

Key = TypeVar("Key", bound=Hashable)

_SCHEMA_VERSION = 3
_ALIGNMENT = 16
_LAST_OLD_CODE = 127


def serialize(model: Model) -> bytes:
    try:
        return _Serializer().model(model)
    except flatbuffers.builder.BuilderSizeError as error:
        raise RequestError("the model is past the 2 GB that a TFLite file holds") from error


def _numbered(numbers: dict[Key, int], key: Key) -> int:
    return numbers.setdefault(key, len(numbers))


def _type_number(dtype: DType) -> int:
    for name, known in ELEMENT_TYPES.items():
        if known is dtype:
            return schema.numbers("TensorType")[name]
    raise RequestError(f"TFLite has no element type {dtype}")


def _packed(tensor: Tensor) -> bytes:
    if tensor.data is None:
        return b""
    if tensor.type.dtype is not INT4:
        return tensor.data.tobytes()
    nibbles = np.pad(tensor.data.ravel() & 15, (0, tensor.data.size % 2)).astype(np.uint8)
    return bytes(nibbles[0::2] | nibbles[1::2] << 4)


class _Serializer:
    def __init__(self) -> None:
        self._builder = flatbuffers.Builder(2**16)
        self._buffers: dict[bytes, int] = {b"": 0}
        self._codes: dict[tuple[str, bool, int], int] = {}

    def model(self, model: Model) -> bytes:
        numbers: list[dict[Tensor, int]] = [{} for _ in model.subgraphs]
        subgraphs = list(map(self._subgraph, model.subgraphs, numbers))
        metadata = [
            self._table("Metadata", name=name, buffer=_numbered(self._buffers, held))
            for name, held in model.metadata.items()
        ]
        root = self._table(
            "Model",
            version=_SCHEMA_VERSION,
            description=model.description,
            subgraphs=self._tables(subgraphs),
            metadata=self._tables(metadata),
            signature_defs=self._tables([self._signature(s, numbers[s.subgraph]) for s in model.signatures]),
            operator_codes=self._tables([self._code(*key) for key in self._codes]),
            buffers=self._tables([self._table("Buffer", data=self._aligned(held)) for held in self._buffers]),
        )
        self._builder.Finish(root, IDENTIFIER)
        return bytes(self._builder.Output())

    def _table(self, kind: str, /, **values: Any) -> int:
        """Texts and lists of integers are written first. An offset is given as it is, and None is left out."""
        fields = schema.fields(kind)
        given = {name: self._inline(value, fields[name]) for name, value in values.items() if value is not None}
        self._builder.StartObject(max((field.slot + 1 for field in fields.values()), default=0))
        for name, value in given.items():
            getattr(self._builder, f"Prepend{fields[name].kind}Slot")(fields[name].slot, value, fields[name].default)
        return int(self._builder.EndObject())

    def _inline(self, value: Any, field: schema.Field) -> Any:
        if isinstance(value, str):
            return self._builder.CreateString(value, errors="replace")
        if isinstance(value, bytes):
            return self._builder.CreateByteVector(value)
        if isinstance(value, list | tuple):
            value = np.array(value, f"<i{field.element_bytes}")
        return self._builder.CreateNumpyVector(value) if isinstance(value, np.ndarray) else value

    def _tables(self, offsets: Sequence[int]) -> int:
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def _aligned(self, data: bytes) -> int | None:
        if not data:
            return None
        self._builder.Prep(_ALIGNMENT, len(data))
        return int(self._builder.CreateByteVector(data))

    def _code(self, name: str, custom: bool, version: int) -> int:
        known = schema.numbers("BuiltinOperator")
        number = known["CUSTOM"] if custom else known[name] if name in known else int(name.removeprefix("BUILTIN_"))
        return self._table(
            "OperatorCode",
            builtin_code=number,
            deprecated_builtin_code=min(number, _LAST_OLD_CODE),
            custom_code=name if custom else None,
            version=version,
        )

    def _subgraph(self, subgraph: Subgraph, numbers: dict[Tensor, int]) -> int:
        inputs = _indices(subgraph.inputs, numbers)
        operators = [self._operator(operator, numbers) for operator in subgraph.operators]
        outputs = _indices(subgraph.outputs, numbers)
        for blocks in [tensor.blocks for tensor in numbers if tensor.blocks]:
            _indices([blocks.scales, blocks.zero_points], numbers)
        return self._table(
            "SubGraph",
            name=subgraph.name,
            inputs=inputs,
            outputs=outputs,
            operators=self._tables(operators),
            tensors=self._tables([self._tensor(tensor, numbers) for tensor in numbers]),
        )

    def _operator(self, operator: Operator, numbers: dict[Tensor, int]) -> int:
        options = {}
        if table := operator.options_table:
            first = table in schema.numbers("BuiltinOptions")
            union, field = ("BuiltinOptions", "builtin_options") if first else ("BuiltinOptions2", "builtin_options2")
            if table not in schema.numbers(union):
                raise RequestError(f"{operator.code} has options from a newer schema, which would be lost")
            options = {field: self._table(table, **operator.options), f"{field}_type": schema.numbers(union)[table]}
        return self._table(
            "Operator",
            opcode_index=_numbered(self._codes, (operator.code, operator.custom_options is not None, operator.version)),
            inputs=_indices(operator.inputs, numbers),
            outputs=_indices(operator.outputs, numbers),
            intermediates=_indices(operator.intermediates, numbers) or None,
            custom_options=operator.custom_options or None,
            **options,
        )

    def _tensor(self, tensor: Tensor, numbers: dict[Tensor, int]) -> int:
        qtype, blocks = tensor.type.qtype, tensor.blocks
        with located(f"tensor {tensor.name!r}"):
            return self._table(
                "Tensor",
                name=tensor.name,
                type=_type_number(tensor.type.dtype),
                shape=_stored_shape(tensor.type.shape),
                shape_signature=_shape_signature(tensor),
                has_rank=True,
                buffer=_numbered(self._buffers, _packed(tensor)),
                is_variable=tensor.variable,
                quantization=self._blockwise(blocks, numbers) if blocks else qtype and self._quantization(qtype),
            )

    def _quantization(self, qtype: QType) -> int:
        scales: Array = np.array(qtype.scales, "<f4")
        return self._table(
            "QuantizationParameters", scale=scales, zero_point=qtype.zero_points, quantized_dimension=qtype.axis
        )

    def _blockwise(self, blocks: Blocks, numbers: dict[Tensor, int]) -> int:
        scales, zero_points = _indices([blocks.scales, blocks.zero_points], numbers)
        details = self._table(
            "BlockwiseQuantization",
            scales=scales,
            zero_points=zero_points,
            block_size=blocks.size,
            block_shape=blocks.shape,
        )
        return self._table("QuantizationParameters", details_type=schema.BLOCKWISE, details=details)

    def _signature(self, signature: Signature, numbers: dict[Tensor, int]) -> int:
        inputs, outputs = (
            self._tables([self._table("TensorMap", name=name, tensor_index=numbers[t]) for name, t in side.items()])
            for side in (signature.inputs, signature.outputs)
        )
        return self._table(
            "SignatureDef",
            signature_key=signature.key,
            subgraph_index=signature.subgraph,
            inputs=inputs,
            outputs=outputs,
        )


def _indices(tensors: Iterable[Tensor | None], numbers: dict[Tensor, int]) -> list[int]:
    return [-1 if tensor is None else _numbered(numbers, tensor) for tensor in tensors]


def _stored_shape(shape: Shape) -> Shape:
    """What a runtime takes until its inputs are resized, and TensorFlow Lite Micro always."""
    usual = {factor.name: factor.usual or 1 for factor in symbols_in(shape)}
    return tuple(max(substituted(length, usual), 1) if type(length) is Dim else length for length in shape)


def _shape_signature(tensor: Tensor) -> list[int] | None:
    if tensor.type.symbolic:
        return [-1 if type(length) is Dim else length for length in tensor.type.shape]
    free = tensor.free_axes or range(tensor.type.rank)
    return [-1 if axis in free else n for axis, n in enumerate(tensor.type.shape)] if tensor.dynamic else None
