"""Functions of one number."""

import math

import numpy as np

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value, qrec_of
from graphrewrite.core.terminals import constant_like
from graphrewrite.core.types import FLOAT32, INT8, INT16, UINT8, DType, TensorType
from graphrewrite.generators.tflite.fallbacks import (
    by_table_or_floats,
    through_floats,
)
from graphrewrite.importers.tflite.layer import CLIPS
from graphrewrite.importers.tflite.operators.unary import (
    FUNCTIONS,
)
from graphrewrite.importers.tflite.spelling import emit
from graphrewrite.importers.tflite.table import writes
from graphrewrite.ops import activation, unary
from graphrewrite.ops.activation import ClipParameters, LeakyReluParameters, Squashing, clip
from graphrewrite.ops.arithmetic import Unary
from graphrewrite.ops.binary import (
    GreaterParameters,
    LessParameters,
    MaximumParameters,
    MinimumParameters,
    add,
    div,
    mul,
    sub,
)
from graphrewrite.ops.conversion import cast, quantize

_CODES = {function.kind: code for code, function in FUNCTIONS.items()}


def _emitted(code: str, node: Unary, y: TensorType, x: Value, quantized: tuple[DType, ...], **options: float) -> Value:
    """`quantized` lists the types that have a kernel."""
    if x.qtype or y.qtype:
        symmetric = x.dtype is not INT16 or not (x.type.zero_point or y.zero_point)
        if not (x.dtype is y.dtype in quantized and symmetric and node.has_integer_form(qrec_of([x], [node(x)]))):
            return through_floats(node, y, x)
    return emit(code, y, x, **options)


@writes(*_CODES)
def write_function(node: Unary, y: TensorType, x: Value) -> Value:
    code = _CODES[type(node)]
    require(x.qtype or x.dtype in FUNCTIONS[code].plain, f"TFLite has no {code} of {x.dtype}")
    return _emitted(code, node, y, x, FUNCTIONS[code].quantized)


@writes(activation.SigmoidParameters, activation.TanhParameters)
def write_squashing(node: Squashing, y: TensorType, x: Value) -> Value:
    if x.qtype and not node.has_tflites_form(qrec_of([x], [node(x)])):
        return through_floats(node, y, x)
    return _emitted("TANH" if isinstance(node, activation.TanhParameters) else "LOGISTIC", node, y, x, (INT8, INT16))


@writes(unary.SignParameters)
def write_sign(node: Unary, y: TensorType, x: Value) -> Value:
    """It is written as comparisons, since TensorFlow Lite Micro has no SIGN."""
    if x.qtype:
        return through_floats(node, y, x)
    above, below = (cast(kind()(x, constant_like(x, 0)), x.dtype) for kind in (GreaterParameters, LessParameters))
    return sub(above, below)


@writes(unary.ReciprocalParameters)
def write_reciprocal(node: Unary, y: TensorType, x: Value) -> Value:
    return through_floats(node, y, x) if x.qtype else div(constant_like(x, 1), x)


@writes(unary.ErfParameters)
def write_erf(node: Unary, y: TensorType, x: Value) -> Value:
    """It is approximated by formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7."""
    if x.qtype:
        return by_table_or_floats(node, y, x)
    t = unary.ReciprocalParameters()(add(mul(unary.AbsParameters()(x), 0.3275911), 1))
    series = mul(t, 1.061405429)
    for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series = mul(add(series, coefficient), t)
    tail = mul(series, unary.ExpParameters()(mul(mul(x, x), -1)))
    return mul(sub(constant_like(x, 1), tail), unary.SignParameters()(x))


@writes(activation.EluParameters)
def write_elu(node: activation.EluParameters, y: TensorType, x: Value) -> Value:
    if node.alpha == 1 or x.qtype:
        return _emitted("ELU", node, y, x, (INT8,))
    return LeakyReluParameters(node.alpha)(node.but(alpha=1.0)(x))


@writes(LeakyReluParameters)
def write_leaky_relu(node: LeakyReluParameters, y: TensorType, x: Value) -> Value:
    return _emitted("LEAKY_RELU", node, y, x, (INT8, UINT8, INT16), alpha=node.alpha)


@writes(ClipParameters, last=True)
def write_clip(node: ClipParameters, y: TensorType, x: Value) -> Value:
    bounds = node.low, node.high
    if y.qtype and y.qtype != x.qtype:
        rescaled = emit("RELU", y, x) if node.low >= 0 and x.dtype is y.dtype else quantize(x, y.qtype)
        return rescaled if bounds == CLIPS["RELU"] and x.dtype is y.dtype else clip(rescaled, *bounds)
    for code in ("RELU", "RELU6"):
        if bounds == CLIPS[code] and (x.qtype or x.dtype is FLOAT32):
            return emit(code, y, x)
    for kind, bound in zip((MaximumParameters, MinimumParameters), bounds, strict=True):
        if math.isfinite(bound):
            held = x.qtype.quantize(np.float32(bound)) if x.qtype else np.clip(bound, x.dtype.min, x.dtype.max)
            x = kind()(x, constant_like(x, held))
    return x
