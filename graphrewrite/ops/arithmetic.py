"""What operators that compute have in common."""

from typing import Any, ClassVar

import numpy as np
from attrs import field

from graphrewrite.core.intervals import Interval, corners
from graphrewrite.core.node import Noise, Parameters, Permuted, operator
from graphrewrite.core.types import Array, Axes, DType, QRec, QType, Shape, TensorType
from graphrewrite.ops.axes import broadcast


@operator
class Arithmetic(Parameters):
    """An operator with one result that has a meaning on real numbers, and perhaps an integer form of it.

    The result has the first operand's element type and quantization, unless `qtype` or `dtype` says otherwise.
    """

    qtype: QType | None = field(default=None, kw_only=True)
    dtype: DType | None = field(default=None, kw_only=True)
    """The type of a result that isn't quantized, such as a sum of products of plain integers."""
    noise = Noise.KEPT

    fixed_outputs: ClassVar[dict[DType, QType]] = {}
    """For each type of operand, the quantization that TFLite prescribes for a result with fixed bounds."""

    def result_shape(self, *shapes: Any, **_: Any) -> Shape:
        """The result's shape, given each operand's. Raises a ModelError if they don't fit."""
        raise NotImplementedError

    def compute(self, *arrays: Any, **_: Any) -> Array:
        """The result for real numbers, or for plain integers."""
        raise NotImplementedError

    def has_integer_form(self, qrec: QRec) -> bool:
        """Whether `compute_quantized` takes these types."""
        return all(tensor.per_tensor for tensor in (*qrec.inputs, qrec.output))

    def compute_quantized(self, qrec: QRec, *arrays: Any) -> Array:
        """The result for quantized operands. An operator with no integer form of its own rounds its real result."""
        return self.compute_rounded(qrec, *arrays)

    def compute_rounded(self, qrec: QRec, *arrays: Array) -> Array:
        real = self.compute(*(tensor.real(array) for tensor, array in zip(qrec.inputs, arrays, strict=True)))
        return qrec.output.qtype.quantize(real) if qrec.output.qtype else real

    def infer(self, *operands: TensorType) -> TensorType:
        shape = self.result_shape(*[operand.shape for operand in operands])
        if self.qtype:
            return TensorType.quantized(shape, self.qtype)
        return TensorType(shape, self.dtype) if self.dtype else operands[0].with_shape(shape)

    def evaluate(self, qrec: QRec, *arrays: Array) -> Array:
        if qrec.quantized:
            return (self.compute_quantized if self.has_integer_form(qrec) else self.compute_rounded)(qrec, *arrays)
        if self.dtype:
            arrays = tuple(array.astype(np.int64) if array.dtype.kind in "iu" else array for array in arrays)
        # Half floats are only a way to store numbers.
        return self.compute(*(array.astype(np.float32) if array.dtype == np.float16 else array for array in arrays))


@operator
class Elementwise(Arithmetic):
    """Trait: each element of the result depends only on the elements at its place, after broadcasting."""

    def result_shape(self, *shapes: Any, **_: Any) -> Shape:
        return broadcast(*shapes)

    def permuted(self, perm: Axes, qrec: QRec) -> Permuted | None:
        if len(perm) != qrec.output.rank or (self.qtype and self.qtype.axis is not None):
            return None
        scalars = [tensor.size == 1 and tensor.shape != qrec.output.shape for tensor in qrec.inputs]
        return Permuted(self, tuple(None if scalar else perm for scalar in scalars), (perm,))

    def axis_after(self, axis: int, qrec: QRec) -> int:
        return axis

    def bounds(self, qrec: QRec, *operands: Interval) -> Interval | None:
        return corners(self.compute, *operands) if self.monotone else None


@operator
class Unary(Elementwise):
    """Trait: a function of one number."""

    noise = Noise.LOST

    approximated: ClassVar[bool] = False
    """Its integer form is TFLite's approximation, so a table of the real function serves a `nearest` 8-bit result."""

    def result_shape(self, x: Shape) -> Shape:
        return x

    def bounds(self, qrec: QRec, *operands: Interval) -> Interval | None:
        """Of plain integers it bounds only those that it selects, since numpy has no curves for Python integers."""
        return super().bounds(qrec, *operands) if self.selects or qrec.inputs[0].dtype.is_float else None

    def has_integer_form(self, qrec: QRec) -> bool:
        if not super().has_integer_form(qrec):
            return False
        return not (self.approximated and qrec.out_q().nearest and qrec.inputs[0].dtype.bits <= 8)

    def table(self, qrec: QRec) -> Array:
        """Its result for each integer of its operand's type, from the least to the greatest."""
        dtype = qrec.inputs[0].dtype
        with np.errstate(all="ignore"):
            results = self.evaluate(qrec, np.arange(int(dtype.min), int(dtype.max) + 1).astype(dtype.numpy))
        return results.astype(qrec.output.dtype.numpy)


@operator
class Binary(Elementwise):
    """Trait: a function of two numbers."""

    def result_shape(self, left: Shape, right: Shape) -> Shape:
        return broadcast(left, right)
