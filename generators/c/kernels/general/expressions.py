"""The built-in elementwise operators in C, on real numbers and plain integers."""

import math
from typing import Any

from graphrewrite.core.types import FLOAT32
from graphrewrite.generators.c.kernels.general.formulas import Site, expression, formula, rendered
from graphrewrite.generators.c.kernels.general.integer_forms import requantized
from graphrewrite.generators.c.kernels.general.scalars import converted, number, register
from graphrewrite.ops import activation, binary, conversion, elementary, unary

expression(unary.AbsParameters, "fabs{f}({0})", integer="{0} > 0 ? ({U}){0} : 0 - ({U}){0}")
expression(unary.NegParameters, "-{0}", integer="0 - ({U}){0}")
expression(unary.SignParameters, "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}", integer="{0} > 0 ? 1 : -({0} != 0)")
expression(unary.FloorParameters, "floor{f}({0})", integer="{0}")
expression(unary.CeilParameters, "ceil{f}({0})", integer="{0}")
expression(unary.RoundParameters, "nearbyint{f}({0})", integer="{0}")
expression(unary.SqrtParameters, "sqrt{f}({0})")
expression(unary.RsqrtParameters, "1 / sqrt{f}({0})")
expression(unary.ReciprocalParameters, "1.0{f} / {0}")
expression(unary.ExpParameters, "exp{f}({0})")
expression(unary.LogParameters, "log{f}({0})")
expression(unary.SinParameters, "sin{f}({0})")
expression(unary.CosParameters, "cos{f}({0})")
expression(unary.ErfParameters, "erf{f}({0})")
expression(unary.NotParameters, "!{0}")

expression(elementary.TanParameters, "tan{f}({0})")
expression(elementary.AsinParameters, "asin{f}({0})")
expression(elementary.AcosParameters, "acos{f}({0})")
expression(elementary.AtanParameters, "atan{f}({0})")
expression(elementary.SinhParameters, "sinh{f}({0})")
expression(elementary.CoshParameters, "cosh{f}({0})")
expression(elementary.AsinhParameters, "asinh{f}({0})")
expression(elementary.AcoshParameters, "acosh{f}({0})")
expression(elementary.AtanhParameters, "atanh{f}({0})")
expression(elementary.Expm1Parameters, "expm1{f}({0})")
expression(elementary.Log1pParameters, "log1p{f}({0})")
expression(elementary.IsNaNParameters, "isnan({0}) != 0", integer="0")
expression(
    elementary.IsInfParameters, "isinf({0}) && ({0} < 0 ? {detect_negative} : {detect_positive}) != 0", integer="0"
)
expression(elementary.BitwiseNotParameters, "~{0}")
expression(elementary.BitwiseAndParameters, "{0} & {1}")
expression(elementary.BitwiseOrParameters, "{0} | {1}")
expression(elementary.BitwiseXorParameters, "{0} ^ {1}")

expression(elementary.SoftplusParameters, "({0} > 0 ? {0} : 0) + log1p{f}(exp{f}(-fabs{f}({0})))")
expression(elementary.SoftsignParameters, "{0} / (1 + fabs{f}({0}))")
expression(elementary.MishParameters, "{0} * tanh{f}(log1p{f}(exp{f}({0})))")
expression(elementary.SeluParameters, "{gamma} * ({0} < 0 ? {alpha} * expm1{f}({0}) : {0})")
expression(elementary.CeluParameters, "{0} < 0 ? {alpha} * expm1{f}({0} / {alpha}) : {0}")
expression(elementary.ThresholdedReluParameters, "{0} > {alpha} ? {0} : 0")
expression(activation.LeakyReluParameters, "{0} < 0 ? {0} * {alpha} : {0}")
expression(activation.EluParameters, "{0} < 0 ? {alpha} * expm1{f}({0}) : {0}")
expression(activation.SigmoidParameters, "logistic{f}({0})")
expression(activation.TanhParameters, "hyperbolic_tangent{f}({0})")
expression(activation.HardSigmoidParameters, "between{f}({0} * {alpha} + {beta}, 0, 1)")
expression(activation.HardSwishParameters, "{0} * between{f}({0} + 3, 0, 6) / 6")
expression(activation.SiluParameters, "{0} * logistic{f}({0})")

expression(binary.AddParameters, "{0} + {1}", integer="({U}){0} + ({U}){1}")
expression(binary.SubParameters, "{0} - {1}", integer="({U}){0} - ({U}){1}")
expression(binary.MulParameters, "{0} * {1}", integer="({U}){0} * ({U}){1}")
expression(
    binary.SquaredDifferenceParameters, "({0} - {1}) * ({0} - {1})", "(({U}){0} - ({U}){1}) * (({U}){0} - ({U}){1})"
)
expression(binary.AffineParameters, "{0} * {1} + {2}", integer="({U}){0} * ({U}){1} + ({U}){2}")
expression(binary.PreluParameters, "{0} < 0 ? {0} * {1} : {0}", integer="({U}){0} * ({0} > 0 ? 1 : ({U}){1})")
expression(binary.MaximumParameters, "{0} > {1} || isnan({0}) ? {0} : {1}", integer="{0} > {1} ? {0} : {1}")
expression(binary.MinimumParameters, "{0} < {1} || isnan({0}) ? {0} : {1}", integer="{0} < {1} ? {0} : {1}")
expression(binary.AndParameters, "!!{0} & !!{1}")
expression(binary.OrParameters, "!!{0} | !!{1}")
expression(binary.XorParameters, "!!{0} ^ !!{1}")
expression(binary.EqualParameters, "{0} == {1}")
expression(binary.NotEqualParameters, "{0} != {1}")
expression(binary.LessParameters, "{0} < {1}")
expression(binary.LessEqualParameters, "{0} <= {1}")
expression(binary.GreaterParameters, "{0} > {1}")
expression(binary.GreaterEqualParameters, "{0} >= {1}")
expression(binary.WhereParameters, "{0} ? {1} : {2}")
expression(conversion.ReinterpretParameters, "{0}")

_POWERS = {2.0: "{0} * {0}", 3.0: "{0} * {0} * {0}", 0.5: "sqrt{f}({0})", -1.0: "1 / {0}", -0.5: "1 / sqrt{f}({0})"}


@formula(binary.PowParameters)
def power(site: Site[Any]) -> str:
    exponent = site.constants[1]
    real = _POWERS.get(exponent) if exponent and site.qrec.output.dtype.is_float else None
    return rendered(site, real or "pow{f}({0}, {1})", integer="whole_power((int64_t){0}, (int64_t){1})")


def _guarded(site: Site[Any], division: str, by_minus_one: str) -> str:
    """C leaves a division of integers by 0 undefined, and one of the least by -1. The first gives 0 here."""
    if site.constants[1] == 0:
        return "0"
    return "{1} == 0 ? 0 : " + f"{{1}} == -1 ? {by_minus_one} : " * site.qrec.inputs[1].dtype.signed + division


@formula(binary.DivParameters)
def quotient(site: Site[Any]) -> str:
    return rendered(site, "{0} / {1}", _guarded(site, "({U})({0} / {1})", "0 - ({U}){0}"))


@formula(elementary.ModParameters)
def remainder(site: Site[elementary.ModParameters]) -> str:
    dtype, divisor = site.qrec.output.dtype, site.operands[1]
    rest = rendered(site, "fmod{f}({0}, {1})", _guarded(site, "{0} % {1}", "0"))
    if site.op.truncated or not dtype.signed:
        return rest
    rest = site.let(dtype, rest)
    return f"{rest} != 0 && ({rest} < 0) != ({divisor} < 0) ? {rest} + {divisor} : {rest}"


@formula(elementary.ShiftParameters)
def shift(site: Site[elementary.ShiftParameters]) -> str:
    dtype = site.qrec.output.dtype
    bits = 8 * dtype.numpy.itemsize
    inside = f"({{U}}){{1}} < {bits}"
    if site.op.left or not dtype.signed:
        return rendered(site, "", f"{inside} ? ({{U}}){{0}} {'<<' if site.op.left else '>>'} ({{1}} & {bits - 1}) : 0")
    return rendered(site, "", f"{{0}} >> ({inside} ? {{1}} & {bits - 1} : {bits - 1})")


@formula(activation.GeluParameters)
def gelu(site: Site[activation.GeluParameters]) -> str:
    if site.op.approximate:
        return rendered(site, "{0} * logistic{f}(1.5957691216057308{f} * ({0} + 0.044715{f} * {0} * {0} * {0}))")
    return rendered(site, "0.5{f} * {0} * (1 + erf{f}({0} * 0.7071067811865476{f}))")


@formula(activation.ClipParameters)
def clip(site: Site[activation.ClipParameters]) -> str:
    (x,), dtype = site.operands, site.qrec.inputs[0].dtype
    for bound, beyond, limit in ((site.op.low, "<", dtype.min), (site.op.high, ">", dtype.max)):
        if bound > limit if beyond == "<" else bound < limit:
            edge = number(register(dtype).numpy.type(bound if dtype.is_float else _held(bound, dtype.min, dtype.max)))
            x = site.let(dtype, f"{x} {beyond} {edge} ? {edge} : {x}")
    return x


def _held(bound: float, low: float, high: float) -> int:
    return math.trunc(min(max(bound, low), high))


@formula(conversion.CastParameters)
def cast(site: Site[conversion.CastParameters]) -> str:
    return converted(site.operands[0], site.qrec.inputs[0].dtype, site.op.dtype)


@formula(conversion.DequantizeParameters)
def dequantize(site: Site[conversion.DequantizeParameters]) -> str:
    return converted(site.real(0), FLOAT32, site.op.dtype)


@formula(conversion.QuantizeParameters)
def quantize(site: Site[conversion.QuantizeParameters]) -> str:
    if site.op.rescale(site.qrec):
        return requantized(site.operands[0], site.qrec.in_q(), site.op.qtype)
    return site.rounded(site.real(0), site.op.ties_to_even)
