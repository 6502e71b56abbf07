"""The microkernel of quantized adds and subtractions, which also serves a residual in a convolution's epilogue."""

import functools

import numpy as np
from attrs import frozen

from graphrewrite.core.fixedpoint import Rounding
from graphrewrite.core.types import QRec
from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.fixedpoint import CLAMP, REQUANTIZE, requantizer
from graphrewrite.generators.c.microkernels.linear_fit import LinearFit, even_fit, linear_fit
from graphrewrite.generators.c.source import Definition, c_type
from graphrewrite.ops.binary import Additive, SubParameters

_SOURCES = Sources(__file__)
_LEAST_FITTED = 16
"""The fewest elements for which a linear fit is worth the time that it takes to find."""


def stream_parameters(qrec: QRec) -> list[str]:
    """The parameters of a `StreamMicrokernel`, or of the like with one operand."""
    operands = [f"const {c_type(x.dtype.numpy)} *{name}" for x, name in zip(qrec.inputs, "ab", strict=False)]
    return [*operands, f"{c_type(qrec.output.dtype.numpy)} *y", "int32_t count"]


@functools.lru_cache(1024)
def _fitted(op: Additive, qrec: QRec, low: int, high: int) -> LinearFit | None:
    """It tries all 65,536 pairs of operands, and the planner asks again for each variant of a layer."""
    if qrec.output.size < _LEAST_FITTED or any(tensor.dtype.bits > 8 for tensor in qrec.inputs):
        return None
    a, b = np.ix_(*(np.arange(int(tensor.dtype.min), int(tensor.dtype.max) + 1) for tensor in qrec.inputs))
    results = np.clip(op.compute_quantized(qrec, a, b), low, high).ravel()
    left, right = (qrec.in_q(index).scale / qrec.out_q().scale for index in (0, 1))
    a, b = (operand.ravel() for operand in np.broadcast_arrays(a, b))
    cases = a, b, results, (left, -right if isinstance(op, SubParameters) else right), low, high
    fit = linear_fit(*cases)
    if qrec.out_q().nearest and (fit is None or fit.doubt):
        return even_fit(*cases, [tensor.zero_point for tensor in (qrec.in_q(0), qrec.in_q(1), qrec.out_q())]) or fit
    return fit


@frozen(eq=False, slots=False)
class Sum:
    """A quantized add or subtraction whose results are clamped to `low` and `high`."""

    op: Additive
    qrec: QRec
    low: int
    high: int
    small_code: bool = False
    """Whether flash is so short that a microkernel should unroll nothing."""

    @functools.cached_property
    def fit(self) -> LinearFit | None:
        return _fitted(self.op, self.qrec, self.low, self.high)

    @functools.cached_property
    def shifts(self) -> tuple[int, int, int] | None:
        """If the result is exactly (a << first) + (b << second), rounded by a right shift of the third."""
        headroom, *rescales = self.op.alignment(self.qrec)
        if self.fit or any(r.multiplier != 2**30 or r.rounding is not Rounding.TWICE for r in rescales):
            return None
        left, right, output = (rescale.shift - 1 for rescale in rescales)
        spare = headroom + min(left, right)
        powers = headroom + left + output, headroom + right + output
        # With a zero in its last bit, the sum loses nothing in the first of its two roundings.
        bits = max(-min(powers), 0)
        return (powers[0] + bits, powers[1] + bits, bits) if spare > 0 and output < 0 else None

    @property
    def subtracts(self) -> bool:
        return isinstance(self.op, SubParameters)

    @property
    def cost(self) -> float:
        return 12 if self.shifts else 35 if self.fit is None else 10 if self.fit.doubt else 7

    @property
    def parameters(self) -> list[str]:
        return stream_parameters(self.qrec)

    @functools.cached_property
    def of_elements(self) -> Definition:
        """`y f(int32_t a, int32_t b)`"""
        return _SOURCES.define(
            "add.c.j2",
            self.op.kind.lower(),
            [CLAMP, REQUANTIZE, requantizer(self.op.alignment(self.qrec).output.rounding)],
            sum=self,
            alignment=self.op.alignment(self.qrec),
            result=c_type(self.qrec.output.dtype.numpy),
        )


@frozen(eq=False)
class StreamMicrokernel:
    """`void f(const A *a, const B *b, Y *y, int32_t count)`, at any alignment. `y` may be at or before `a` or `b`."""

    function: Definition
    cost: float
    """Estimated cycles for one element."""


def portable_add(wanted: Sum) -> StreamMicrokernel:
    stem = f"{wanted.op.kind.lower()}_streams"
    unrolled = 4 if (wanted.fit or wanted.shifts) and not wanted.small_code else 1
    function = _SOURCES.define("add_streams.c.j2", stem, [wanted.of_elements], sum=wanted, unrolled=unrolled)
    return StreamMicrokernel(function, wanted.cost)
