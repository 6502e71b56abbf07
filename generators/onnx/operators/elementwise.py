"""Elementwise operators and activations."""

import math

import numpy as np

import graphrewrite.importers.onnx.builtin  # noqa: F401 (it fills TWINS)
from graphrewrite.core.node import Parameters, Value
from graphrewrite.generators.onnx.table import Context, Written, call, writes
from graphrewrite.importers.onnx.table import TWINS
from graphrewrite.importers.onnx.tensors import CODES
from graphrewrite.ops import activation, binary, elementary, unary
from graphrewrite.ops.axes import broadcast, with_length
from graphrewrite.ops.conversion import CastParameters
from graphrewrite.ops.movement import ExpandParameters, reshape


@writes(Parameters)
def twin(context: Context, node: Parameters, *operands: Value) -> Written:
    if (entry := TWINS.get(type(node))) is None:
        return None
    settings = {name: type(default)(getattr(node, name)) for name, default in entry.defaults.items()}
    return call(entry.op_type, *operands, **settings)._replace(domain=entry.domain)


@writes(activation.ClipParameters)
def clip(context: Context, node: activation.ClipParameters, x: Value) -> Written:
    if (node.low, node.high) == (0, math.inf) and x.dtype.is_float:
        return call("Relu", x)
    if x.dtype.is_float:
        # A bound that is left out means the largest finite number, which would clip an infinity.
        return call("Clip", x, np.array(node.low, x.dtype.numpy), np.array(node.high, x.dtype.numpy))
    low = None if node.low <= x.dtype.min else np.array(min(node.low, x.dtype.max), x.dtype.numpy)
    high = None if node.high >= x.dtype.max else np.array(max(node.high, x.dtype.min), x.dtype.numpy)
    return call("Clip", x, low, high)


@writes(activation.GeluParameters)
def gelu_formula(context: Context, node: activation.GeluParameters, x: Value) -> Written:
    """For an opset with no Gelu. ONNX Runtime fuses the formulas only in PyTorch's order."""
    if node.approximate:
        cubic = binary.add(x, binary.mul(binary.PowParameters()(x, binary.as_value(3, x)), 0.044715))
        gate = activation.TanhParameters()(binary.mul(cubic, math.sqrt(2 / math.pi)))
        return binary.mul(binary.mul(x, 0.5), binary.add(gate, 1))
    return binary.mul(binary.mul(x, binary.add(unary.ErfParameters()(binary.div(x, math.sqrt(2))), 1)), 0.5)


@writes(activation.GeluParameters)
def gelu(context: Context, node: activation.GeluParameters, x: Value) -> Written:
    return call("Gelu", x, approximate="tanh" if node.approximate else None)


@writes(activation.SiluParameters)
def silu(context: Context, node: Parameters, x: Value) -> Written:
    return call("Swish", x)


@writes(activation.FusedParameters, quantized=True)
def fused(context: Context, node: activation.FusedParameters, *operands: Value) -> Written:
    return node.activation(node.layer(*operands))


@writes(unary.RsqrtParameters)
def inverse_root(context: Context, node: Parameters, x: Value) -> Written:
    return call("Pow", x, np.array(-0.5, x.dtype.numpy))


@writes(binary.PreluParameters)
def prelu(context: Context, node: Parameters, x: Value, slope: Value) -> Written:
    """ONNX's PRelu broadcasts only the slope, so x must have the result's shape."""
    return None if x.shape == context.result.shape else node(ExpandParameters(context.result.shape)(x), slope)


@writes(binary.AffineParameters)
def affine(context: Context, node: Parameters, x: Value, scale: Value, offset: Value) -> Written:
    if not x.dtype.is_float or x.rank < 2 or x.shape != context.result.shape:
        return None
    channels = x.shape[1]
    along = with_length((1,) * x.rank, 1, channels)
    if any(broadcast(value.shape, along) != along for value in (scale, offset)):
        return None
    vectors = [reshape(ExpandParameters(along)(value), [channels]) for value in (scale, offset)]
    unit = np.zeros(channels, x.dtype.numpy), np.ones(channels, x.dtype.numpy)
    return call("BatchNormalization", x, *vectors, *unit, epsilon=0.0)


@writes(elementary.ModParameters)
def remainder(context: Context, node: elementary.ModParameters, left: Value, right: Value) -> Written:
    if node.truncated or left.dtype.is_integer:
        return call("Mod", left, right, fmod=int(node.truncated))
    cut = elementary.ModParameters(truncated=True)(left, right)
    opposed = binary.LessParameters()(binary.mul(cut, unary.SignParameters()(right)), binary.as_value(0, cut))
    return binary.WhereParameters()(opposed, binary.add(cut, right), cut)


@writes(elementary.ShiftParameters)
def shift(context: Context, node: elementary.ShiftParameters, x: Value, count: Value) -> Written:
    return call("BitShift", x, count, direction="LEFT" if node.left else "RIGHT")


@writes(CastParameters, quantized=True)
def cast(context: Context, node: CastParameters, x: Value) -> Written:
    return call("Cast", x, to=CODES[context.dialect.stored(node.dtype)])
