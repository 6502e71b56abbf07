"""Functions of one number."""

from typing import NamedTuple

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.types import BOOL, FLOAT32, INT8, INT16, INT32, UINT8, DType
from graphrewrite.importers.tflite.layer import CLIPS, OperatorView, check_alike
from graphrewrite.importers.tflite.table import reads
from graphrewrite.ops import activation, unary
from graphrewrite.ops.activation import ClipParameters, LeakyReluParameters, clip
from graphrewrite.ops.arithmetic import Unary
from graphrewrite.ops.binary import (
    mul,
)


def _computed(node: Unary, layer: OperatorView, x: Value, plain: tuple[DType, ...] = (FLOAT32,)) -> Value:
    check_alike(x, layer.result)
    require(x.dtype in plain or (x.qtype and x.dtype.bits <= 16 and FLOAT32 in plain), f"its input is {x.dtype}")
    return node.but(qtype=layer.qtype)(x)


class Function(NamedTuple):
    kind: type[Unary]
    quantized: tuple[DType, ...] = ()
    """The quantized types that have a kernel."""
    plain: tuple[DType, ...] = (FLOAT32,)


FUNCTIONS = {
    "ABS": Function(unary.AbsParameters, (INT8, INT16), (FLOAT32, INT16, INT32)),
    "NEG": Function(unary.NegParameters, plain=(FLOAT32, INT32)),
    "CEIL": Function(unary.CeilParameters),
    "FLOOR": Function(unary.FloorParameters),
    "ROUND": Function(unary.RoundParameters),
    "SQRT": Function(unary.SqrtParameters),
    "RSQRT": Function(unary.RsqrtParameters, (INT8, INT16)),
    "EXP": Function(unary.ExpParameters),
    "LOG": Function(unary.LogParameters),
    "SIN": Function(unary.SinParameters),
    "COS": Function(unary.CosParameters),
    "LOGICAL_NOT": Function(unary.NotParameters, plain=(BOOL,)),
    "HARD_SWISH": Function(activation.HardSwishParameters, (INT8, UINT8)),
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
    return kind(qtype=kind.fixed_outputs[x.dtype])(x) if x.dtype in kind.fixed_outputs else y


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
