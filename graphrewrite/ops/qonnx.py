"""QONNX's quantizers, and the two operators between which streamlining leaves plain integers.

A quantizer gives floats that lie on a grid. Streamlining splits it into a `Threshold`, which picks an integer, and a
`Scaled`, which says what that integer stands for.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
from attrs import field
from numpy.typing import ArrayLike

from graphrewrite.core.errors import check
from graphrewrite.core.intervals import Interval
from graphrewrite.core.node import Noise, Parameters, Permuted, Singularity, Value, operator
from graphrewrite.core.types import BIPOLAR, FLOAT32, INT64, Array, Axes, DType, QRec, Shape, TensorType
from graphrewrite.ops.activation import clip
from graphrewrite.ops.arithmetic import Elementwise
from graphrewrite.ops.axes import check_axes, stretches
from graphrewrite.ops.binary import add, div, mul
from graphrewrite.ops.broadcasting import at_rank, compact
from graphrewrite.ops.conversion import cast, in_dtype
from graphrewrite.ops.pooling import AveragePoolParameters, Pool, pool

Rounding: TypeAlias = Literal["ROUND", "CEIL", "FLOOR", "UP", "DOWN", "HALF_UP", "HALF_DOWN"]

ROUNDINGS: dict[str, Callable[[Array], Any]] = {
    "ROUND": np.rint,
    "CEIL": np.ceil,
    "FLOOR": np.floor,
    "UP": lambda x: np.sign(x) * np.ceil(np.abs(x)),
    "DOWN": np.trunc,
    "HALF_UP": lambda x: np.sign(x) * np.floor(np.abs(x) + 0.5),
    "HALF_DOWN": lambda x: np.sign(x) * np.ceil(np.abs(x) - 0.5),
}


def _floats(numbers: ArrayLike) -> Array:
    return np.asarray(numbers, np.float32)


@operator
class Grid(Parameters):
    """Trait: its float results stand for integers, so it is not folded on a constant, which would hide these.

    Its array attributes broadcast against its one operand.
    """

    foldable: ClassVar[bool] = False

    @property
    def arrays(self) -> dict[str, Array]:
        return {name: setting for name, setting in self.attributes.items() if isinstance(setting, np.ndarray)}

    def infer(self, x: TensorType) -> TensorType:
        for name, array in self.arrays.items():
            check(not stretches(x.shape, array.shape), f"a {name} of shape {list(array.shape)} doesn't fit {x}")
        return TensorType(x.shape, FLOAT32)

    def permuted(self, perm: Axes, qrec: QRec) -> Permuted:
        arrays = {name: at_rank(array, len(perm)).transpose(perm) for name, array in self.arrays.items()}
        return Permuted(self.but(**arrays), (perm,), (perm,))


@operator
class ScaledParameters(Grid):
    """Plain integers as real numbers: x * scale + offset."""

    scale: Array = field(converter=_floats)
    offset: Array = field(converter=_floats)

    def infer(self, x: TensorType) -> TensorType:
        check(x.dtype.is_integer and not x.qtype, f"{x} is no plain integer")
        return super().infer(x)

    def evaluate(self, qrec: QRec, x: Array) -> Array:
        return np.asarray(x.astype(np.float32) * self.scale + self.offset)

    def spelled_out(self, x: Value) -> Value:
        """The operand may also be floats that hold such integers, as in QONNX."""
        x = in_dtype(x, FLOAT32)
        x = x if (self.scale == 1).all() else mul(x, self.scale)
        return add(x, self.offset) if self.offset.any() else x


@operator
class Quantizer(Grid):
    """Trait: a rising staircase. It picks an integer code, and gives (code - code_of_zero) * step."""

    scale: Array = field(converter=_floats)
    singularity = Singularity.GRID

    def codes(self, x: Array) -> Array:
        """The code that it picks for each element, as a whole float."""
        raise NotImplementedError

    @property
    def limits(self) -> tuple[int, int] | None:
        """The least and the greatest code, if it clips."""
        raise NotImplementedError

    @property
    def bipolar(self) -> bool:
        """Its only codes are -1 and 1."""
        return False

    @property
    def step(self) -> Array:
        return self.scale

    @property
    def code_of_zero(self) -> Array:
        return _floats(0)

    def infer(self, x: TensorType) -> TensorType:
        check(x.dtype is FLOAT32, f"a quantizer takes float32, not {x.dtype}")
        check(all(np.isfinite(array).all() for array in self.arrays.values()), "a scale or zero point is not finite")
        return super().infer(x)

    def evaluate(self, qrec: QRec, x: Array) -> Array:
        return np.asarray((self.codes(x) - self.code_of_zero) * self.step)


@operator
class BipolarQuantParameters(Quantizer):
    """The scale where x is at least zero, and minus the scale elsewhere."""

    @property
    def limits(self) -> tuple[int, int]:
        return -1, 1

    @property
    def bipolar(self) -> bool:
        return True

    def codes(self, x: Array) -> Array:
        return np.where(x >= 0, np.float32(1), np.float32(-1))


@operator
class IntegerQuantizer(Quantizer):
    """Trait: its codes are integers of `bits` bits. A `narrow` range lacks the code that is furthest from zero."""

    zero_point: Array = field(converter=_floats)
    bits: int
    signed: bool = True
    narrow: bool = False
    rounding: Rounding = "ROUND"

    @property
    def limits(self) -> tuple[int, int] | None:
        if self.signed:
            return -(1 << (self.bits - 1)) + self.narrow, (1 << (self.bits - 1)) - 1
        return 0, (1 << self.bits) - 1 - self.narrow

    def infer(self, x: TensorType) -> TensorType:
        check(1 <= self.bits <= 64, f"a quantizer can't have {self.bits} bits")
        check(self.rounding in ROUNDINGS, f"there is no rounding mode {self.rounding!r}")
        check(self.scale.all(), "a scale is zero")
        return super().infer(x)

    def rounded(self, steps: Array) -> Array:
        return _floats(ROUNDINGS[self.rounding](np.clip(steps, *_floats(self.limits)) if self.limits else steps))


@operator
class IntQuantParameters(IntegerQuantizer):
    """x, rounded and clipped to a grid of integers of any width. One signed bit is bipolar."""

    @property
    def bipolar(self) -> bool:
        return self.signed and self.bits == 1

    @property
    def limits(self) -> tuple[int, int] | None:
        return (-1, 1) if self.bipolar else super().limits

    @property
    def code_of_zero(self) -> Array:
        return self.zero_point

    def codes(self, x: Array) -> Array:
        steps = x / self.scale + self.zero_point
        return np.where(steps >= 0, np.float32(1), np.float32(-1)) if self.bipolar else self.rounded(steps)


@operator
class TruncParameters(IntegerQuantizer):
    """x on its grid, without the lowest bits. With no `output_scale` it is version 1, which doesn't clip."""

    input_bits: int = field(kw_only=True)
    output_scale: Array | None = field(default=None, kw_only=True)

    @property
    def divisor(self) -> Array:
        if self.output_scale is None:
            return _floats(2.0 ** (self.input_bits - self.bits))
        return _floats(2 ** np.rint(np.log2(self.output_scale / self.scale)))

    @property
    def limits(self) -> tuple[int, int] | None:
        return None if self.output_scale is None else super().limits

    @property
    def step(self) -> Array:
        return self.scale if self.output_scale is None else self.output_scale

    @property
    def code_of_zero(self) -> Array:
        return self.zero_point if self.output_scale is None else self.zero_point / self.divisor

    def infer(self, x: TensorType) -> TensorType:
        check(1 <= self.input_bits <= 64, f"a quantizer can't have {self.input_bits} bits")
        return super().infer(x)

    def codes(self, x: Array) -> Array:
        return self.rounded(np.rint(x / self.scale + self.zero_point) / self.divisor)


@operator
class ThresholdParameters(Parameters):
    """bias + scale * the number of thresholds that x reaches. These are [1, N], or [channels, N] along `axis`."""

    axis: int
    scale: float = 1.0
    bias: float = 0.0
    dtype: DType = FLOAT32

    saturates = True
    singularity = Singularity.GRID

    def least_type(self, count: int) -> DType:
        """The least type that holds its results, given this many thresholds in a row."""
        if (self.scale, self.bias, count) == (2, -1, 1):
            return BIPOLAR
        if self.scale % 1 or self.bias % 1 or abs(self.bias) + abs(self.scale) * count >= 2**24:
            return FLOAT32
        return DType.holding(*sorted((int(self.bias), int(self.bias + self.scale * count))))

    def infer(self, x: TensorType, thresholds: TensorType) -> TensorType:
        check(thresholds.rank == 2 and not x.qtype, f"{thresholds} is no table of thresholds for {x}")
        if thresholds.shape[0] != 1:
            check_axes([self.axis], x.rank)
            check(thresholds.shape[0] == x.shape[self.axis], f"thresholds {thresholds} don't fit the channels of {x}")
        return TensorType(x.shape, self.dtype)

    def evaluate(self, qrec: QRec, x: Array, thresholds: Array) -> Array:
        channels = x[None] if len(thresholds) == 1 else np.moveaxis(x, self.axis, 0)
        counts = np.empty(channels.shape, np.int64)
        for channel, row in enumerate(np.sort(thresholds)):
            counts[channel] = row.searchsorted(channels[channel], "right")
        counts = counts[0] if len(thresholds) == 1 else np.moveaxis(counts, 0, self.axis)
        counts = counts * (x == x)  # NaN sorts last, but reaches nothing.
        if self.dtype.is_integer:
            return np.asarray(counts * int(self.scale) + int(self.bias))
        return np.asarray(counts.astype(np.float32) * self.scale + self.bias)

    def permuted(self, perm: Axes, qrec: QRec) -> Permuted:
        return Permuted(self.but(axis=perm.index(self.axis) if self.axis in perm else 0), (perm, None), (perm,))

    def bounds(self, qrec: QRec, *operands: Interval) -> Interval:
        return Interval(np.array(self.bias), np.array(self.bias)).including(
            self.bias + self.scale * qrec.inputs[1].shape[1]
        )


@operator
class RequantParameters(Elementwise):
    """(x * factor + term) / 2**shift on plain integers, rounded and clipped. It stands for a wide quantizer."""

    shift: int
    low: int
    high: int
    ties_to_even: bool = False
    """They go up otherwise."""

    def compute(self, *operands: Array) -> Array:
        x, factor, term = (operand.astype(np.int64) for operand in operands)
        raised = x * factor + term + (1 << self.shift >> 1)
        odd_tie = self.ties_to_even & (raised % (2 << self.shift) == 1 << self.shift)
        return np.asarray(np.clip((raised >> self.shift) - odd_tie, self.low, self.high))

    def bounds(self, qrec: QRec, *operands: Interval) -> Interval:
        return Interval(np.array(self.low), np.array(self.high))

    def spelled_out(self, x: Value, factor: Value, term: Value) -> Value:
        """A division rounds towards zero, so it counts from an even number of steps below the least result."""
        step, base = 1 << self.shift, (self.low - 2) & -2
        x, factor, term = (cast(operand, INT64) for operand in (x, factor, term))
        raised = add(add(mul(x, factor), term), step // 2 - base * step)
        if self.ties_to_even:
            steps = add(div(raised, 2 * step), div(add(raised, step - 1), 2 * step))
        else:
            steps = div(raised, step)
        return cast(clip(add(steps, base), self.low, self.high), self.dtype or INT64)


@operator
class QuantAvgPoolParameters(Pool):
    """The sum of each window of whole numbers, shifted right until it fits `bits` bits."""

    input_bits: int = field(kw_only=True)
    bits: int = field(kw_only=True)
    signed: bool = field(kw_only=True)
    singularity = Singularity.GRID
    noise = Noise.LOST

    @property
    def shift(self) -> int:
        return max(0, (((1 << self.input_bits) - 1) * math.prod(self.kernel)).bit_length() - self.bits)

    def result_shape(self, x: Shape) -> Shape:
        check(1 <= self.input_bits <= 32 and 1 <= self.bits <= 32, "a quantized pool takes and gives 1 to 32 bits")
        check(not self.padded and set(self.dilations) <= {1}, "a quantized pool has no padding or dilation")
        return super().result_shape(x)

    def compute(self, x: Array) -> Array:
        return self.from_last(np.floor(np.rint(self.patches(x, self.kernel).sum(self.taps)) / 2**self.shift))

    def spelled_out(self, x: Value) -> Value:
        average = pool(AveragePoolParameters, x, self.kernel, layout=self.layout, strides=self.strides)
        dropping = TruncParameters(
            _floats(1), _floats(0), self.bits, rounding="FLOOR", input_bits=self.bits + self.shift
        )
        return dropping(mul(average, math.prod(self.kernel)))


def scaled(x: Value, scale: ArrayLike = 1.0, offset: ArrayLike = 0.0) -> Value:
    """The scale and the offset get the rank of x, and vary only along the axes that they have to."""
    return ScaledParameters(*(compact(at_rank(_floats(part), x.rank)) for part in (scale, offset)))(x)


def int_quant(x: Value, bits: int, scale: ArrayLike = 1.0, zero_point: ArrayLike = 0.0, **options: Any) -> Value:
    return IntQuantParameters(_floats(scale), _floats(zero_point), bits, **options)(x)
