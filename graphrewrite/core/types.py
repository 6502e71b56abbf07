"""What a value is: a shape, an element type and, perhaps, a quantization."""

import math
import re
from enum import Enum
from functools import cache
from typing import Any, Self, TypeAlias

import numpy as np
from attrs import evolve, field, frozen
from numpy.typing import ArrayLike, DTypeLike, NDArray

from graphrewrite.core.dimensions import Dim
from graphrewrite.core.errors import ModelError, check

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
"""Any of its lengths may be a `Dim`."""
Axes: TypeAlias = tuple[int, ...]


class Layout(Enum):
    """Where a window operator has its channels. The names stand for any number of spatial axes."""

    NCHW = "NCHW"
    NHWC = "NHWC"

    def channel_axis(self, rank: int) -> int:
        return 1 if self is Layout.NCHW else rank - 1

    def spatial_axes(self, rank: int) -> Axes:
        return tuple(range(2, rank) if self is Layout.NCHW else range(1, rank - 1))

    def perm_to(self, other: "Layout", rank: int) -> Axes:
        """The transpose that takes a tensor from this layout to the other."""
        if self is other:
            return tuple(range(rank))
        return (0, *range(2, rank), 1) if other is Layout.NHWC else (0, rank - 1, *range(1, rank - 1))

    @property
    def other(self) -> "Layout":
        return Layout.NHWC if self is Layout.NCHW else Layout.NCHW


@frozen(eq=False, repr=False)
class DType:
    """An element type: one of numpy's, an integer of any width, or bipolar. Each name has one instance."""

    name: str
    bits: int
    numpy: np.dtype[Any]
    """What arrays of it are held in."""
    min: float
    max: float

    @staticmethod
    def of(given: "DType | DTypeLike") -> "DType":
        """The type for a name such as "uint2" or "bipolar", or for a numpy type."""
        if isinstance(given, DType):
            return given
        return _named(given.lower()) if isinstance(given, str) else _of_numpy(given)  # type: ignore[arg-type]

    @staticmethod
    def integer(bits: int, signed: bool = True) -> "DType":
        return _named(f"{'' if signed else 'u'}int{bits}")

    @staticmethod
    def holding(low: int, high: int) -> "DType":
        """The narrowest integer type that holds the whole range."""
        if low >= 0:
            return DType.integer(max(1, high.bit_length()), signed=False)
        return DType.integer(max((~low).bit_length(), max(high, 0).bit_length()) + 1)

    @property
    def is_float(self) -> bool:
        return self.numpy.kind == "f"

    @property
    def is_integer(self) -> bool:
        return self.numpy.kind in "iu"

    @property
    def signed(self) -> bool:
        return self.min < 0

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)


@cache
def _of_numpy(dtype: np.dtype[Any]) -> DType:
    return _named(np.dtype(dtype).name)


@cache
def _named(name: str) -> DType:
    if name == "bipolar":
        return DType(name, 1, np.dtype(np.int8), -1, 1)
    if (integer := re.fullmatch(r"(u?)int([1-9]\d?)", name)) and (bits := int(integer[2])) <= 64:
        container = np.dtype(f"{integer[1]}int{max(8, 1 << (bits - 1).bit_length())}")
        low = 0 if integer[1] else -(1 << (bits - 1))
        return DType(name, bits, container, low, low + (1 << bits) - 1)
    if not name.isidentifier() or name not in np.sctypeDict:
        raise ModelError(f"no element type {name!r}")
    dtype = np.dtype(name)
    if dtype.name != name:
        return _named(dtype.name)
    low_real, high_real = (0, 1) if name == "bool" else (-math.inf, math.inf)
    return DType(name, 8 * dtype.itemsize, dtype, low_real, high_real)


FLOAT16, FLOAT32, FLOAT64, BOOL, BIPOLAR = map(_named, ("float16", "float32", "float64", "bool", "bipolar"))
INT4, INT8, INT16, INT32, INT64, UINT8 = map(_named, ("int4", "int8", "int16", "int32", "int64", "uint8"))


@frozen(repr=False, cache_hash=True)
class QType:
    """How integers stand for real numbers: real = scale * (integer - zero point), per tensor or along one axis."""

    dtype: DType
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None
    nearest: bool = field(default=False, eq=False)
    """A layer with this result rounds once, with ties to even, as in ONNX. Otherwise it rounds as in TFLite.

    Equality ignores it, since the integers stand for the same real numbers either way.
    """

    @classmethod
    def of(
        cls, dtype: DType, scale: ArrayLike, zero_point: ArrayLike = 0, axis: int | None = None, nearest: bool = False
    ) -> Self:
        """Checks the numbers, and rounds the scales to float32, as every format stores them."""
        scales = np.asarray(scale, np.float32).ravel()
        zero_points = np.asarray(zero_point, np.int64).ravel()
        check(dtype.is_integer, f"{dtype} can't be quantized")
        check(scales.size and np.isfinite(scales).all() and (scales > 0).all(), "a scale must be positive and finite")
        check(zero_points.size in (1, scales.size), f"{scales.size} scales have {zero_points.size} zero points")
        check(dtype.min <= zero_points.min() and zero_points.max() <= dtype.max, f"a zero point is outside {dtype}")
        check(scales.size == 1 or axis is not None, "several scales need an axis")
        zero_points = np.broadcast_to(zero_points, scales.shape)
        axis = axis if scales.size > 1 else None
        return cls(dtype, tuple(scales.tolist()), tuple(zero_points.tolist()), axis, nearest)

    @property
    def scale(self) -> float:
        check(self.axis is None, "this tensor needs one scale, but has one for each channel")
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        check(self.axis is None, "this tensor needs one zero point, but has one for each channel")
        return self.zero_points[0]

    def along(self, axis: int) -> Self:
        """The same quantization once its axis has moved."""
        return self if self.axis is None else evolve(self, axis=axis)

    def arrays(self, rank: int) -> tuple[Array, Array]:
        """Scales and zero points, shaped to broadcast against a tensor of this rank."""
        shape = () if self.axis is None else (-1,) + (1,) * (rank - 1 - self.axis)
        return np.array(self.scales, np.float32).reshape(shape), np.array(self.zero_points, np.int64).reshape(shape)

    def dequantize(self, integers: Array) -> Array:
        scale, zero_point = self.arrays(integers.ndim)
        return np.asarray((integers - zero_point).astype(np.float32) * scale)

    def quantize(self, reals: ArrayLike, *, ties_to_even: bool = False) -> Array:
        """The nearest integers, saturated. Ties go away from zero, unless `ties_to_even` or `nearest`."""
        reals = np.asarray(reals)
        scale, zero_point = self.arrays(reals.ndim)
        with np.errstate(over="ignore"):  # What overflows saturates.
            steps = np.nan_to_num((reals / scale).astype(np.float64))
        steps = np.rint(steps) if ties_to_even or self.nearest else np.trunc(steps + np.copysign(0.5, steps))
        return np.asarray(np.clip(steps + zero_point, self.dtype.min, self.dtype.max)).astype(self.dtype.numpy)

    def __repr__(self) -> str:
        if self.axis is None:
            return f"{self.dtype}(scale {self.scale:.6g}, zero {self.zero_point})"
        return f"{self.dtype}(scales {min(self.scales):.3g}..{max(self.scales):.3g} on axis {self.axis})"


@frozen(repr=False)
class TensorType:
    """A value's type. It is `static` unless an opaque node hides even its rank, and then its shape means nothing."""

    shape: Shape
    dtype: DType = FLOAT32
    qtype: QType | None = None
    static: bool = True

    @classmethod
    def quantized(cls, shape: Shape, qtype: QType) -> Self:
        return cls(shape, qtype.dtype, qtype)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def symbolic(self) -> bool:
        return Dim in map(type, self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """In memory, with each element in its numpy container."""
        return self.size * self.dtype.numpy.itemsize

    @property
    def per_tensor(self) -> bool:
        """Whether it is quantized with one scale."""
        return self.qtype is not None and self.qtype.axis is None

    @property
    def per_channel(self) -> bool:
        """Whether it is quantized with a scale for each slice along an axis."""
        return self.qtype is not None and self.qtype.axis is not None

    @property
    def zero_point(self) -> int:
        """The stored number that stands for 0."""
        return self.qtype.zero_point if self.qtype else 0

    def with_shape(self, shape: Shape) -> "TensorType":
        return TensorType(shape, self.dtype, self.qtype)

    def real(self, array: Array) -> Array:
        """The real numbers that an array of this type stands for."""
        return array if self.qtype is None else self.qtype.dequantize(array)

    def __repr__(self) -> str:
        return f"{self.dtype}[{(', ' if self.symbolic else 'x').join(map(str, self.shape)) if self.static else '?'}]"


@frozen
class QRec:
    """The types around one node. It is derived from the graph on demand, and never stored."""

    inputs: tuple[TensorType, ...]
    outputs: tuple[TensorType, ...]

    @property
    def output(self) -> TensorType:
        return self.outputs[0]

    @property
    def quantized(self) -> bool:
        """Whether any operand or result is quantized."""
        return any(tensor.qtype for tensor in self.inputs + self.outputs)

    def in_q(self, index: int = 0) -> QType:
        """An operand's quantization. It is an error if it has none."""
        return _qtype_of(self.inputs[index], f"input {index}")

    def out_q(self, index: int = 0) -> QType:
        """A result's quantization. It is an error if it has none."""
        return _qtype_of(self.outputs[index], f"output {index}")


def _qtype_of(tensor: TensorType, role: str) -> QType:
    if tensor.qtype is None:
        raise ModelError(f"{role} is {tensor.dtype} with no quantization, but the layer is quantized")
    return tensor.qtype


_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def fingerprint(array: Array) -> str:
    """The same for the same elements in any order, and seldom for others. It costs one pass over the array."""
    bits = array.view(_UNSIGNED[array.itemsize])
    return f"{array.dtype.char}{array.size}:{int(np.add.reduce(bits, None, np.uint64)):x}"
