"""Stores a model with its weights, which go from their arrays to the file with no copy of them all in between."""

from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto

from graphrewrite.core.types import Array, DType
from graphrewrite.generators.onnx.descriptions import parsed
from graphrewrite.importers.onnx.tensors import CODES

MAX_PROTOBUF_BYTES = 2**31 - 1
EXTERNAL_FROM_BYTES = 1024
PAGE_BYTES = 4096
"""External tensors start on a page, so that runtimes can map them."""


class Initializer(NamedTuple):
    name: str
    dtype: DType
    data: Array
    description: str = ""

    @property
    def nbytes(self) -> int:
        return -(-self.data.size * self.dtype.bits // 8)

    def header(self) -> TensorProto:
        tensor = TensorProto(name=self.name, dims=self.data.shape, data_type=CODES[self.dtype])
        if self.description:
            tensor.MergeFrom(parsed(TensorProto, self.description))
        return tensor

    def raw(self) -> bytes:
        if (bits := self.dtype.bits) >= 8:
            return self.data.astype(self.data.dtype.newbyteorder("<"), copy=False).tobytes()
        planes = np.unpackbits(self.data.astype(np.uint8).reshape(-1, 1), axis=1, count=bits, bitorder="little")
        return np.packbits(planes, bitorder="little").tobytes()


def embed(model: ModelProto, initializers: list[Initializer]) -> ModelProto:
    for initializer in initializers:
        model.graph.initializer.append(initializer.header())
        model.graph.initializer[-1].raw_data = initializer.raw()
    return model


def store(model: ModelProto, initializers: list[Initializer], path: Path) -> None:
    """Weights that protobuf can't hold go to a file beside it, with .data after its name."""
    if model.ByteSize() + sum(each.nbytes + len(each.name) + 256 for each in initializers) > MAX_PROTOBUF_BYTES:
        large = [each for each in initializers if each.nbytes >= EXTERNAL_FROM_BYTES]
        initializers = [each for each in initializers if each.nbytes < EXTERNAL_FROM_BYTES]
        with path.with_name(f"{path.name}.data").open("wb") as file:
            model.graph.initializer.extend(_external(each, file, f"{path.name}.data") for each in large)
    graph = model.graph.SerializeToString()
    model.ClearField("graph")
    starts = []
    for each in initializers:
        header = each.header().SerializeToString() + _field(TensorProto.RAW_DATA_FIELD_NUMBER, each.nbytes)
        starts.append(_field(GraphProto.INITIALIZER_FIELD_NUMBER, len(header) + each.nbytes) + header)
    length = len(graph) + sum(map(len, starts)) + sum(each.nbytes for each in initializers)
    with path.open("wb") as file:
        file.write(model.SerializeToString() + _field(ModelProto.GRAPH_FIELD_NUMBER, length) + graph)
        for start, each in zip(starts, initializers, strict=True):
            file.write(start)
            file.write(each.raw())


def _external(initializer: Initializer, file: BinaryIO, location: str) -> TensorProto:
    file.write(bytes(-file.tell() % PAGE_BYTES))
    tensor = initializer.header()
    tensor.data_location = TensorProto.EXTERNAL
    entries: Mapping[str, object] = {"location": location, "offset": file.tell(), "length": initializer.nbytes}
    for key, entry in entries.items():
        tensor.external_data.add(key=key, value=str(entry))
    file.write(initializer.raw())
    return tensor


def _field(number: int, length: int) -> bytes:
    """What comes before the contents of a length-delimited field, in protobuf's wire format."""
    encoded = bytearray([number << 3 | 2])
    while length >= 0x80:
        encoded.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*encoded, length])
