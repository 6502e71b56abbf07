"""ONNX's element types, tensor types and stored tensors."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
from onnx import TensorProto, TensorShapeProto, TypeProto, helper, numpy_helper

from graphrewrite.core import limits
from graphrewrite.core.dimensions import Dim
from graphrewrite.core.errors import ModelError, check
from graphrewrite.core.types import Array, DType, TensorType

_NAMED_OTHERWISE = {"FLOAT": "float32", "DOUBLE": "float64"}
_NAMED_ALIKE = ["BOOL", "FLOAT16", *(f"{sign}INT{bits}" for sign in ("", "U") for bits in (2, 4, 8, 16, 32, 64))]

DTYPES: dict[int, DType] = {
    code: DType.of(_NAMED_OTHERWISE.get(name, name))
    for name, code in TensorProto.DataType.items()
    if name in _NAMED_OTHERWISE or name in _NAMED_ALIKE
}
CODES = {dtype: code for code, dtype in DTYPES.items()}

FOREIGN = DType.of("object")
"""Stands for whatever numpy has no numbers for: strings, sequences, 8-bit floats, or a type that nobody states."""


def tensor_type(proto: TypeProto, named: Callable[[str], int] | None = None) -> TensorType:
    """Static only for a tensor of numbers whose every dimension is stated, or has a name that `named` looks up."""
    tensor = proto.tensor_type
    dtype = DTYPES.get(tensor.elem_type, FOREIGN)
    if dtype is FOREIGN or not tensor.HasField("shape") or not (named or all(map(is_fixed, tensor.shape.dim))):
        return TensorType((), dtype, static=False)
    lengths = [named(d.dim_param) if named and not is_fixed(d) else d.dim_value for d in tensor.shape.dim]
    return TensorType(tuple(lengths), dtype)


def is_fixed(dimension: TensorShapeProto.Dimension) -> bool:
    return dimension.HasField("dim_value") and dimension.dim_value >= 0


def dimension_name(length: Dim) -> str:
    """Equal names promise a runtime equal lengths, which a canonical form can keep."""
    return length.name or str(length)


def stored_as(dtype: DType) -> DType:
    """The type itself if ONNX has it, and else its container."""
    return dtype if dtype in CODES else DType.of(dtype.numpy)


def type_proto(tensor: TensorType) -> TypeProto:
    if tensor.dtype is FOREIGN:
        return TypeProto()
    shape = [dimension_name(length) if type(length) is Dim else length for length in tensor.shape]
    return helper.make_tensor_type_proto(CODES[stored_as(tensor.dtype)], shape if tensor.static else None)


def decode(tensor: TensorProto, folder: Path | None) -> Array:
    """The elements of a tensor whose type is in DTYPES. Its external data must lie inside the folder."""
    dtype, shape = DTYPES[tensor.data_type], tuple(tensor.dims)
    size = math.prod(shape)
    if len(shape) > limits.MAX_RANK or (shape and (min(shape) < 0 or max(size, *shape) > limits.MAX_TENSOR_ELEMENTS)):
        raise ModelError(f"tensor {tensor.name!r} has the impossible shape {list(shape[: limits.MAX_RANK + 1])}")
    data = external_data(tensor, folder) if tensor.data_location else tensor.raw_data
    try:
        if data and dtype.bits >= 8:
            return np.frombuffer(data, dtype.numpy.newbyteorder("<")).astype(dtype.numpy, copy=False).reshape(shape)
        if data:
            check(len(data) == -(-size * dtype.bits // 8), f"tensor {tensor.name!r} has too few or too many bytes")
            tensor = TensorProto(dims=shape, data_type=tensor.data_type, raw_data=data)
        elif tensor.data_location:
            return np.empty(0, dtype.numpy).reshape(shape)
        return np.asarray(numpy_helper.to_array(tensor), dtype.numpy)
    except ValueError as error:
        raise ModelError(f"the data of tensor {tensor.name!r} doesn't fit {dtype}{list(shape)}") from error


def external_data(tensor: TensorProto, folder: Path | None) -> bytes:
    entries = {entry.key: str(entry.value) for entry in tensor.external_data}
    location, place = entries.get("location", ""), f"the external data of tensor {tensor.name!r}"
    if folder is None:
        raise ModelError(f"{place} can be read only from a model in a file")
    try:
        path = (folder / location).resolve()
        check(path.is_relative_to(folder.resolve()), f"{place} is at {location!r}, outside the model's folder")
        check(path.is_file(), f"{place} is missing: there is no file {location!r}")
        offset, total = int(entries.get("offset", 0)), path.stat().st_size
        length = int(entries.get("length", total - offset))
        check(0 <= offset <= offset + length <= total, f"{place} lies past the end of {location!r}")
        check(length <= limits.MAX_FILE_BYTES, f"{place} is past the limit of {limits.MAX_FILE_BYTES} bytes")
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)
    except (OSError, ValueError, RuntimeError) as error:
        raise ModelError(f"{place} can't be read from {location!r}: {error}") from error
