"""The built-in elementwise operators in C, on quantized integers. Each mirrors its `compute_quantized`."""

from typing import Any

from attrs import evolve

from graphrewrite.core.fixedpoint import Rescale, Rounding
from graphrewrite.core.matcher import require
from graphrewrite.core.types import INT8, INT16, INT32, QRec, QType, TensorType
from graphrewrite.generators.c.fixedpoint import requantizer
from graphrewrite.generators.c.kernels.general.formulas import Site, c_expression, integer_form
from graphrewrite.generators.c.kernels.general.scalars import plus, stored
from graphrewrite.generators.c.microkernels.sums import Sum
from graphrewrite.ops import activation, binary, sigmoids, unary

_LONGEST_INT8_SHIFT = 21
"""The longest shift that leaves room for a zero point above the bits that are shifted out."""


def rescaled(value: str, rescale: Rescale, bits: int = 32) -> str:
    """C for `rescale(value)`, where the value has at most so many bits, its sign included."""
    multiplier, shift, rounding = rescale
    if rounding is Rounding.EVEN and rescale.halvings and max(bits, rescale.halvings) <= 30:
        return f"shift_to_even({value}, {rescale.halvings})"
    if rounding is Rounding.TWICE and 0 < rescale.halvings <= 30 and bits <= 31:
        return f"shift_twice({value}, {rescale.halvings})"
    if rounding is Rounding.TWICE and multiplier == 2**30 and 0 < shift <= 31 - bits:
        return f"({value}) * {2 ** (shift - 1)}"
    if rounding is Rounding.TWICE and shift > 0 and bits + shift > 32:
        return f"doubling_high_multiply(saturating_shift({value}, {shift}), {multiplier})"
    return f"{requantizer(rounding, min(bits, 32)).name}({value}, {multiplier}, {shift})"


def requantized(value: str, source: QType, target: QType) -> str:
    """C for `fixedpoint.converted`."""
    shift = target.zero_point - source.zero_point
    fits = target.dtype.min <= source.dtype.min + shift and source.dtype.max + shift <= target.dtype.max
    if source.scale == target.scale and fits:
        return plus(value, shift)
    centred = plus(value, -source.zero_point)
    return stored(rescaled(centred, Rescale.between(source, target), source.dtype.bits + 1), target)


@integer_form(binary.AddParameters, binary.SubParameters)
def additive(site: Site[binary.Additive]) -> str:
    dtype = site.qrec.output.dtype
    require(max(x.dtype.bits for x in (*site.qrec.inputs, site.qrec.output)) <= 16, "it has more than 16 bits")
    function = Sum(site.op, site.qrec, int(dtype.min), int(dtype.max)).of_elements
    return f"{site.call(function)}({', '.join(site.operands)})"


@integer_form(binary.MulParameters)
def product(site: Site[binary.MulParameters]) -> str:
    bits = sum(x.dtype.bits for x in site.qrec.inputs) + 1
    if all(x.dtype is INT16 and x.qtype and not x.qtype.zero_point for x in site.qrec.inputs):
        bits = 31  # The one product past that, 2**30, leaves room for rounding too.
    steps, rescale, result = f"{site.centred(0)} * {site.centred(1)}", site.op.rescale(site.qrec), site.qrec.out_q()
    short = bits <= 30 and -_LONGEST_INT8_SHIFT <= rescale.shift < 0
    if result.dtype is INT8 and short and rescale.rounding is not Rounding.EVEN:
        return _as_int8(site.let(INT32, steps), rescale, result.zero_point)
    return site.stored(rescaled(steps, rescale, bits))


def _as_int8(steps: str, rescale: Rescale, zero_point: int) -> str:
    """The rounding and the zero point are one offset to the high word of a product."""
    bits, twice = 1 - rescale.shift, rescale.rounding is Rounding.TWICE
    high = plus(f"high_word({steps} * 4, {rescale.multiplier})", twice + ((2 * zero_point + 1) << (bits - 1)))
    # With the least zero point, all negative results saturate, however they round.
    away = f" + ({steps} >> 31) * 2" * (twice and zero_point > INT8.min)
    return f"clamp(({high}{away}) >> {bits}, INT8_MIN, INT8_MAX)"


@integer_form(activation.ClipParameters)
def clip(site: Site[activation.ClipParameters]) -> str:
    rescale = site.op.rescale(site.qrec)
    x = site.stored(rescaled(site.centred(0), rescale)) if rescale else site.operands[0]
    low, high = site.op.integer_bounds(site.qrec.out_q())
    return f"clamp({x}, {low}, {high})"


def _on_plain_integers(site: Site[Any], *operands: str) -> str:
    """The operator's `compute`, on operands that have been brought to one scale."""
    plain = TensorType((), INT32)
    qrec = QRec((plain,) * len(operands), (plain,))
    return c_expression(evolve(site, qrec=qrec, operands=[site.let(INT32, x) for x in operands]))


def _shifted_up(site: Site[Any], index: int, bits: int, rescale: Rescale) -> str:
    return rescaled(f"{site.centred(index)} * {2**bits}", rescale, site.qrec.inputs[index].dtype.bits + 1 + bits)


@integer_form(binary.SquaredDifferenceParameters)
def squared_difference(site: Site[binary.SquaredDifferenceParameters]) -> str:
    headroom, left, right, output = site.op.alignment(site.qrec)
    square = _on_plain_integers(site, _shifted_up(site, 0, headroom, left), _shifted_up(site, 1, headroom, right))
    return site.stored(rescaled(site.let(INT32, f"(int32_t)({square})"), output))


@integer_form(binary.Comparison)
def comparison(site: Site[binary.Comparison]) -> str:
    left, right = site.op.rescales(site.qrec)
    return _on_plain_integers(site, _shifted_up(site, 0, 8, left), _shifted_up(site, 1, 8, right))


@integer_form(binary.Choice)
def choice(site: Site[binary.Choice]) -> str:
    qrec = site.qrec
    return _on_plain_integers(site, *(requantized(x, qrec.in_q(i), qrec.out_q()) for i, x in enumerate(site.operands)))


@integer_form(binary.DivParameters)
def quotient(site: Site[binary.DivParameters]) -> str:
    multiplier, shift, _ = site.op.rescale(site.qrec)
    return site.stored(f"scaled_quotient({site.centred(0)}, {site.centred(1)}, {multiplier}, {shift})")


@integer_form(binary.PreluParameters, activation.LeakyReluParameters)
def rectifier(site: Site[binary.PreluParameters | activation.LeakyReluParameters]) -> str:
    (above, below), steps = site.op.rescales(site.qrec), site.let(INT32, site.centred(0))
    bits = [x.dtype.bits for x in site.qrec.inputs]
    sloped = rescaled(f"{steps} * {site.centred(1)}" if len(bits) > 1 else steps, below, sum(bits) + 1)
    return site.stored(f"{steps} < 0 ? {sloped} : {rescaled(steps, above, bits[0] + 1)}")


@integer_form(unary.AbsParameters)
def magnitude(site: Site[unary.AbsParameters]) -> str:
    steps = site.let(INT32, site.centred(0))
    return site.stored(rescaled(f"{steps} < 0 ? -{steps} : {steps}", site.op.rescale(site.qrec)))


@integer_form(unary.RsqrtParameters)
def inverse_root(site: Site[unary.RsqrtParameters]) -> str:
    steps = site.let(INT32, site.centred(0))
    result = site.stored(rescaled(f"scaled_by(1, inverse_sqrt({steps}), 20)", site.op.rescale(site.qrec)))
    return f"{steps} > 0 ? {result} : {site.qrec.output.dtype.max}"


@integer_form(activation.SigmoidParameters, activation.TanhParameters)
def squashing(site: Site[activation.Squashing]) -> str:
    require(site.qrec.output.dtype is INT16, "8-bit operands take a table")
    if not site.op.has_tflites_form(site.qrec):
        inward, outward = site.op.precise_rescales(site.qrec)
        table, x = site.table(sigmoids.rise_table()), rescaled(site.centred(0), inward, 17)
        rise = site.let(INT32, f"precise_rise({table}, {x})")
        return site.stored(rescaled(rise if site.op.steepness == 2 else f"({rise} >> 1) + {2**29}", outward))
    multiplier, shift = site.op.table_steps(site.qrec)
    table = site.table(sigmoids.sigmoid_table())
    return f"{site.op.kind.lower()}_16({table}, {site.operands[0]}, {multiplier}, {shift})"
