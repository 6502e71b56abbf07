"""Activation functions."""

import math
from typing import ClassVar, cast

import numpy as np

from graphrewrite.core.errors import check
from graphrewrite.core.fixedpoint import Rescale, centred, round_half_away, rounding_shift, stored
from graphrewrite.core.nesting import Body
from graphrewrite.core.node import Parameters, Value, operator
from graphrewrite.core.types import INT8, INT16, Array, DType, QRec, QType, TensorType
from graphrewrite.ops import sigmoids
from graphrewrite.ops.arithmetic import Unary
from graphrewrite.ops.composite import Subgraph
from graphrewrite.ops.unary import UnaryFunction, erf


def _logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


@operator
class ClipParameters(Unary):
    """min(max(x, low), high), with bounds in real numbers. ReLU and ReLU6 are clips."""

    low: float = -math.inf
    high: float = math.inf

    other_kinds = ("Relu", "Relu6")
    selects = monotone = True

    @property
    def kind(self) -> str:
        return {(0.0, math.inf): "Relu", (0.0, 6.0): "Relu6"}.get((self.low, self.high), "Clip")

    @property
    def homogeneous(self) -> bool:
        return self.low in (0, -math.inf) and self.high in (0, math.inf)

    def integer_bounds(self, qtype: QType) -> tuple[int, int]:
        low, high = qtype.quantize(np.array([self.low, self.high], np.float32)).tolist()
        return low, high

    def compute(self, x: Array) -> Array:
        return np.asarray(np.minimum(np.maximum(x, self.low), self.high))

    def rescale(self, qrec: QRec) -> Rescale | None:
        """What comes before the bounds, if the quantization changes."""
        source, target = qrec.in_q(), qrec.out_q()
        return None if source == target else Rescale.between(source, target)

    def compute_quantized(self, qrec: QRec, x: Array) -> Array:
        if rescale := self.rescale(qrec):
            x = stored(rescale(centred(x, qrec.in_q())), qrec.out_q())
        return np.asarray(np.clip(x, *self.integer_bounds(qrec.out_q())))


@operator
class LeakyReluParameters(Unary):
    """x, or alpha * x below zero."""

    alpha: float

    homogeneous = True

    @property
    def monotone(self) -> bool:
        return self.alpha >= 0

    def compute(self, x: Array) -> Array:
        return np.where(x < 0, x * self.alpha, x)

    def rescales(self, qrec: QRec) -> tuple[Rescale, Rescale]:
        """Of a centred operand at or above zero, and below it."""
        source, target = qrec.in_q(), qrec.out_q()
        below = source.scale * float(np.float32(self.alpha)) / target.scale
        return Rescale.between(source, target), Rescale.of(below, target.nearest)

    def compute_quantized(self, qrec: QRec, x: Array) -> Array:
        (above, below), steps = self.rescales(qrec), centred(x, qrec.in_q())
        return stored(np.where(steps < 0, below(steps), above(steps)), qrec.out_q())


@operator
class EluParameters(Unary):
    """x, or alpha * (exp(x) - 1) below zero."""

    alpha: float = 1.0

    approximated = True

    def compute(self, x: Array) -> Array:
        return np.where(x < 0, self.alpha * np.expm1(x), x)

    def has_integer_form(self, qrec: QRec) -> bool:
        return super().has_integer_form(qrec) and qrec.inputs[0].dtype is INT8 and self.alpha == 1

    def compute_quantized(self, qrec: QRec, x: Array) -> Array:
        real = qrec.in_q().dequantize(x)
        real = np.where(real < 0, np.exp(real.astype(float)).astype(np.float32) - 1, real)
        return stored(round_half_away(real * (1 / np.float32(qrec.out_q().scale))), qrec.out_q())


@operator
class Squashing(UnaryFunction):
    """Trait: its results are at most 1 in size, and TFLite's integer form gives them in a fixed quantization.

    Other 16-bit operands, and ONNX's, have an integer form that is about as precise as a float.
    """

    exact_powers: ClassVar[range]
    steepness: ClassVar[int]
    """The `k` for which it is `k * sigmoid(k * x) - (k - 1)`."""
    monotone = True
    approximated = True

    def has_integer_form(self, qrec: QRec) -> bool:
        if not super().has_integer_form(qrec):
            return False
        wide = qrec.inputs[0].dtype is qrec.output.dtype is INT16
        return self.has_tflites_form(qrec) or (wide and qrec.out_q().scale >= sigmoids.FINEST_STEP)

    def has_tflites_form(self, qrec: QRec) -> bool:
        x, y = qrec.inputs[0].qtype, qrec.output.qtype
        if not (x and y and x.axis is None and y == self.fixed_outputs.get(x.dtype)):
            return False
        return not y.nearest and x.scale < sigmoids.COARSE and (x.dtype is INT8 or x.zero_point == 0)

    def precise_rescales(self, qrec: QRec) -> tuple[Rescale, Rescale]:
        """To the operand of `sigmoids.precise_rise`, and from its result."""
        x, y = qrec.in_q(), qrec.out_q()
        # One step of 31 saturates it already.
        return Rescale.of(min(self.steepness * x.scale, 31) * 2**26), Rescale.of(2**-30 / y.scale, y.nearest)

    def compute_precisely(self, qrec: QRec, x: Array) -> Array:
        inward, outward = self.precise_rescales(qrec)
        rise = sigmoids.precise_rise(inward(centred(x, qrec.in_q())))
        return stored(outward(rise if self.steepness == 2 else (rise >> 1) + 2**29), qrec.out_q())

    def table_steps(self, qrec: QRec) -> tuple[int, int]:
        """For int16: what `sigmoids.sigmoid_16` and `tanh_16` take."""
        return sigmoids.table_steps(qrec.in_q().scale, self.exact_powers)


@operator
class SigmoidParameters(Squashing):
    """1 / (1 + exp(-x))."""

    function = _logistic
    fixed_outputs: ClassVar[dict[DType, QType]] = {INT8: sigmoids.UNIT_8, INT16: sigmoids.UNIT_16}
    exact_powers = range(-12, -11)
    steepness = 1

    def compute_quantized(self, qrec: QRec, x: Array) -> Array:
        if not self.has_tflites_form(qrec):
            return self.compute_precisely(qrec, x)
        if qrec.output.dtype is INT16:
            return sigmoids.sigmoid_16(x, self.table_steps(qrec))
        return stored(sigmoids.sigmoid_8(centred(x, qrec.in_q()), qrec.in_q().scale), qrec.out_q())


@operator
class TanhParameters(Squashing):
    """The hyperbolic tangent."""

    function = np.tanh
    fixed_outputs: ClassVar[dict[DType, QType]] = {INT8: sigmoids.SIGNED_UNIT_8, INT16: sigmoids.UNIT_16}
    exact_powers = range(-12, -10)
    steepness = 2

    def compute_quantized(self, qrec: QRec, x: Array) -> Array:
        if not self.has_tflites_form(qrec):
            return self.compute_precisely(qrec, x)
        if qrec.output.dtype is INT16:
            return sigmoids.tanh_16(x, self.table_steps(qrec))
        return stored(sigmoids.tanh_8(centred(x, qrec.in_q()), qrec.in_q().scale), qrec.out_q())


@operator
class HardSigmoidParameters(Unary):
    """alpha * x + beta, clipped to [0, 1]."""

    alpha: float = 1 / 6
    beta: float = 0.5

    @property
    def monotone(self) -> bool:
        return self.alpha >= 0

    def compute(self, x: Array) -> Array:
        return np.asarray(np.clip(x * self.alpha + self.beta, 0, 1))


@operator
class HardSwishParameters(Unary):
    """x * relu6(x + 3) / 6."""

    approximated = True

    def compute(self, x: Array) -> Array:
        return np.asarray(x * np.clip(x + 3, 0, 6) / 6)

    def has_integer_form(self, qrec: QRec) -> bool:
        narrow = super().has_integer_form(qrec) and qrec.inputs[0].dtype.bits == qrec.output.dtype.bits == 8
        return narrow and qrec.in_q().scale / 128 < qrec.out_q().scale

    def compute_quantized(self, qrec: QRec, x: Array) -> Array:
        """In 16 bits throughout: x in the result's scale, times a ramp from 0 to 1."""

        def times(numbers: Array, rescale: Rescale) -> Array:
            return np.asarray((numbers * min((rescale.multiplier + 2**15) >> 16, 2**15 - 1) + 2**14) >> 15)

        def doubled(numbers: Array, bits: int) -> Array:
            return np.asarray(np.clip(numbers << bits, -(2**15), 2**15 - 1))

        fine, fine_scale = centred(x, qrec.in_q()) << 7, np.float32(qrec.in_q().scale / 128)
        to_result, to_ramp = (Rescale.of(float(fine_scale / scale)) for scale in (qrec.out_q().scale, 3 / 2**15))
        if to_ramp.shift > 0:
            ramp = doubled(times(doubled(fine, to_ramp.shift - 1), to_ramp), 1)
        else:
            ramp = rounding_shift(times(fine, to_ramp), -to_ramp.shift)
        product = ((ramp + 2**15) >> 1) * times(fine, to_result)
        return stored(rounding_shift(np.sign(product) * (np.abs(product) >> 15), -to_result.shift), qrec.out_q())


@operator
class SiluParameters(Unary):
    """x * sigmoid(x)."""

    def compute(self, x: Array) -> Array:
        return np.asarray(x * _logistic(x))


@operator
class GeluParameters(Unary):
    """x times the normal distribution's integral up to x, or its approximation by tanh."""

    approximate: bool = False

    def compute(self, x: Array) -> Array:
        if self.approximate:
            return np.asarray(0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))
        return np.asarray(0.5 * x * (1 + erf(x / math.sqrt(2))))


@operator
class FusedParameters(Subgraph):
    """An operator with a clip in its output stage. Only `lower` makes these, and the clip keeps the type."""

    @property
    def layer(self) -> Parameters:
        return self.body.computing[0]

    @property
    def activation(self) -> ClipParameters:
        return cast(ClipParameters, self.body.computing[-1])

    @property
    def kind(self) -> str:
        return f"{self.layer.kind}+{self.activation.kind}"

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        check(len(self.body.computing) == 2 and isinstance(self.activation, ClipParameters), "it is no layer and clip")
        return super().infer(*operands)


def fused(layer: Parameters, activation: ClipParameters, *operands: Value) -> Value:
    """Both as one node, which has the layer's name and origin."""
    body = Body.of([x.type for x in operands], lambda *inputs: activation(layer(*inputs)))
    return FusedParameters(body, name=layer.name, origin=layer.origin)(*operands)


def clip(x: Value, low: float = -math.inf, high: float = math.inf) -> Value:
    return ClipParameters(float(low), float(high))(x)


def relu(x: Value) -> Value:
    return clip(x, 0)


def sigmoid(x: Value) -> Value:
    return SigmoidParameters()(x)
