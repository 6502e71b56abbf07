"""Functions of one number."""

from typing import NamedTuple

import numpy as np

from graphrewrite.core.fixedpoint import stored
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant, constant_like
from graphrewrite.core.types import BOOL, FLOAT32, INT8, INT16, INT32, UINT8, DType, QType
from graphrewrite.importers.tflite.layer import CLIPS, OperatorView, check_alike
from graphrewrite.importers.tflite.table import reads
from graphrewrite.ops import activation, sigmoids, unary
from graphrewrite.ops.activation import ClipParameters, LeakyReluParameters, clip
from graphrewrite.ops.arithmetic import Unary
from graphrewrite.ops.binary import (
    MaximumParameters,
    MinimumParameters,
    add,
    mul,
)
from graphrewrite.ops.conversion import cast, reinterpret
from graphrewrite.ops.indexing import GatherParameters


def _computed(node: Unary, layer: OperatorView, x: Value, plain: tuple[DType, ...] = (FLOAT32,)) -> Value:
    check_alike(x, layer.result)
    require(x.dtype in plain or (x.qtype and x.dtype.bits <= 16 and FLOAT32 in plain), f"its input is {x.dtype}")
    return node.but(qtype=layer.qtype)(x)


class UnaryEntry(NamedTuple):
    kind: type[Unary]
    quantized: tuple[DType, ...] = ()
    """The quantized types that have a kernel."""
    plain: tuple[DType, ...] = (FLOAT32,)


FUNCTIONS = {
    "ABS": UnaryEntry(unary.AbsParameters, (INT8, INT16), (FLOAT32, INT16, INT32)),
    "NEG": UnaryEntry(unary.NegParameters, plain=(FLOAT32, INT32)),
    "CEIL": UnaryEntry(unary.CeilParameters),
    "FLOOR": UnaryEntry(unary.FloorParameters),
    "ROUND": UnaryEntry(unary.RoundParameters),
    "SQRT": UnaryEntry(unary.SqrtParameters),
    "RSQRT": UnaryEntry(unary.RsqrtParameters, (INT8, INT16)),
    "EXP": UnaryEntry(unary.ExpParameters),
    "LOG": UnaryEntry(unary.LogParameters),
    "SIN": UnaryEntry(unary.SinParameters),
    "COS": UnaryEntry(unary.CosParameters),
    "LOGICAL_NOT": UnaryEntry(unary.NotParameters, plain=(BOOL,)),
    "HARD_SWISH": UnaryEntry(activation.HardSwishParameters, (INT8, UINT8)),
}


@reads(*FUNCTIONS)
def read_function(layer: OperatorView, x: Value) -> Value:
    function = FUNCTIONS[layer.operator.code]
    return _computed(function.kind(), layer, x, function.plain)


@reads("LOGISTIC", "TANH")
def read_squashing(layer: OperatorView, x: Value) -> Value:
    """The signed kernels give a fixed quantization, whatever the file says."""
    kind = activation.TanhParameters if layer.operator.code == "TANH" else activation.SigmoidParameters
    y = _computed(kind(), layer, x)
    if not (x.qtype and x.dtype in kind.fixed_outputs):
        return y
    if x.qtype.scale < sigmoids.COARSE:
        return kind(qtype=kind.fixed_outputs[x.dtype])(x)
    return layer.as_one([x], _coarse_squashing(layer.operator.code, x, x.qtype, kind.fixed_outputs[x.dtype]))


def _coarse_squashing(code: str, x: Value, source: QType, target: QType) -> Value:
    """TFLite's results, which are further from the real function than our operators allow, from a table of seven."""
    steps = np.arange(-3, 4)
    if x.dtype is INT8:
        results = (sigmoids.tanh_8 if code == "TANH" else sigmoids.sigmoid_8)(steps, source.scale)
    else:
        results = (sigmoids.tanh_16 if code == "TANH" else sigmoids.sigmoid_16)(
            steps, sigmoids.coarse_steps(source.scale)
        )
    place = add(cast(reinterpret(x, None), INT32), 3 - source.zero_point)
    place = MinimumParameters()(MaximumParameters()(place, constant_like(place, 0)), constant_like(place, 6))
    return GatherParameters(0)(constant(stored(results, target), qtype=target), place)


@reads("SQUARE")
def read_square(layer: OperatorView, x: Value) -> Value:
    require(x.dtype in (FLOAT32, INT32), f"its input is {x.dtype}")
    return mul(x, x)


@reads("SIGN")
def read_sign(layer: OperatorView, x: Value) -> Value:
    return _computed(unary.SignParameters(), layer, x, (FLOAT32, INT32))


@reads("GELU")
def read_gelu(layer: OperatorView, x: Value) -> Value:
    return _computed(activation.GeluParameters(bool(layer["approximate"])), layer, x)


@reads("ELU")
def read_elu(layer: OperatorView, x: Value) -> Value:
    return _computed(activation.EluParameters(), layer, x)


@reads("LEAKY_RELU")
def read_leaky_relu(layer: OperatorView, x: Value) -> Value:
    return _computed(LeakyReluParameters(layer["alpha"]), layer, x)


@reads(*CLIPS, "RELU_0_TO_1")
def read_clip(layer: OperatorView, x: Value) -> Value:
    bounds = CLIPS.get(layer.operator.code, (0.0, 1.0))
    y = _computed(ClipParameters(*bounds), layer, x)
    # TensorFlow Lite Micro's RELU6 never rescales.
    return clip(x, *bounds) if layer.qtype == x.qtype or (layer.operator.code == "RELU6" and x.dtype.signed) else y
