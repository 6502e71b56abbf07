"""Changes of element type and of quantization."""

from collections.abc import Sequence

from graphrewrite.core.errors import check
from graphrewrite.core.fixedpoint import Rescale, converted
from graphrewrite.core.intervals import Interval, hull
from graphrewrite.core.node import Parameters, Permuted, Singularity, Value, operator
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT32, Array, Axes, DType, QRec, QType, TensorType


@operator
class Conversion(Parameters):
    """Trait: it turns each element into another type, by itself."""

    def permuted(self, perm: Axes, qrec: QRec) -> Permuted:
        qtype: QType | None = getattr(self, "qtype", None)
        node = self.but(qtype=qtype.along(perm.index(qtype.axis))) if qtype and qtype.axis is not None else self
        return Permuted(node, (perm,), (perm,))

    def axis_after(self, axis: int, qrec: QRec) -> int:
        return axis


@operator
class QuantizeParameters(Conversion):
    """Real numbers, or integers of another quantization, to the nearest integers of this one."""

    qtype: QType
    ties_to_even: bool = False
    """ONNX rounds ties to even, and TFLite away from zero."""

    monotone = True

    def infer(self, x: TensorType) -> TensorType:
        return TensorType.quantized(x.shape, self.qtype)

    @property
    def rounds_to_even(self) -> bool:
        return self.ties_to_even or self.qtype.nearest

    def rescale(self, qrec: QRec) -> Rescale | None:
        """From the centred operand to the result's steps, if each has one scale. Otherwise it goes through floats."""
        source = qrec.inputs[0].qtype
        return Rescale.between(source, self.qtype) if source and source.axis is self.qtype.axis is None else None

    def evaluate(self, qrec: QRec, x: Array) -> Array:
        if self.rescale(qrec):
            return converted(x, qrec.in_q(), self.qtype)
        return self.qtype.quantize(qrec.inputs[0].real(x), ties_to_even=self.ties_to_even)


@operator
class DequantizeParameters(Conversion):
    """Quantized integers to the real numbers that they stand for."""

    dtype: DType = FLOAT32

    def infer(self, x: TensorType) -> TensorType:
        check(x.qtype, f"{x} has no quantization to undo")
        return TensorType(x.shape, self.dtype)

    def evaluate(self, qrec: QRec, x: Array) -> Array:
        return qrec.in_q().dequantize(x)


@operator
class ReinterpretParameters(Conversion):
    """The same integers under another quantization, or under none."""

    qtype: QType | None

    def infer(self, x: TensorType) -> TensorType:
        check(self.qtype is None or self.qtype.dtype is x.dtype, f"{x} can't be read as {self.qtype}")
        return TensorType(x.shape, x.dtype, self.qtype)

    def evaluate(self, qrec: QRec, x: Array) -> Array:
        return x


@operator
class CastParameters(Conversion):
    """The stored numbers in another element type, as C converts them."""

    dtype: DType

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, self.dtype)

    def evaluate(self, qrec: QRec, x: Array) -> Array:
        return x.astype(self.dtype.numpy)

    def bounds(self, qrec: QRec, *operands: Interval) -> Interval:
        return hull(*operands)

    def singularity_at(self, port: int, operands: Sequence[Value]) -> Singularity | None:
        return None if self.dtype.is_float else Singularity.STEP


def quantize(x: Value, qtype: QType, ties_to_even: bool = False) -> Value:
    return QuantizeParameters(qtype, ties_to_even)(x)


def dequantize(x: Value) -> Value:
    return DequantizeParameters()(x)


def cast(x: Value, dtype: DType) -> Value:
    return CastParameters(dtype)(x)


def in_dtype(x: Value, dtype: DType) -> Value:
    """x, cast only if it has another element type."""
    return x if x.dtype is dtype else cast(x, dtype)


def reinterpret(x: Value, qtype: QType | None) -> Value:
    """x under another quantization: itself if it has that one, and a constant if it is one."""
    if x.qtype == qtype:
        return x
    view = ReinterpretParameters(qtype)(x)
    return view if x.data is None else constant(x.data, x.dtype, qtype, x.node.name)
