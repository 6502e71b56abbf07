"""Operators that work element by element."""

import numpy as np

from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import constant
from graphrewrite.generators.nnir.table import Line, Written, stored_shape, write
from graphrewrite.importers.nnir.layers import ELEMENTWISE
from graphrewrite.importers.nnir.text import RANK
from graphrewrite.matchers.building import folded, raised, reshaped
from graphrewrite.ops import binary, unary
from graphrewrite.ops.activation import (
    ClipParameters,
    LeakyReluParameters,
    SigmoidParameters,
    TanhParameters,
    clip,
    relu,
)
from graphrewrite.ops.binary import MaximumParameters, PowParameters, PreluParameters, add, mul, sub
from graphrewrite.ops.conversion import CastParameters
from graphrewrite.ops.movement import ExpandParameters

_CAST_CODES = {"float32": 1, "int32": 6, "int64": 7}
"""ONNX's codes for the types that MIVisionX casts to."""
_NAMES = {kind: name for name, kind in ELEMENTWISE.items() if name not in ("div", "copy")}


def _same_name(node: Parameters, result: Value, *operands: Value) -> Written:
    """MIVisionX takes the result's shape from the first operand."""
    first, *rest = (reshaped(x, raised(x.shape, result.rank)) for x in operands)
    if first.shape != result.shape:
        if node.commutative and rest[0].shape == result.shape:
            first, rest = rest[0], [first]
        else:
            first = folded(ExpandParameters(result.shape), first)
    rest = [x if x.data is None else _broadcast(x, result) for x in rest]
    # Past the fourth axis a tensor's axes are merged, so an operand must broadcast along all of those or none.
    if any(stored_shape(x.shape)[-1] != 1 and x.shape[RANK - 1 :] != result.shape[RANK - 1 :] for x in rest):
        return None
    return Line(_NAMES[type(node)], [first, *rest], {})


for _kind in _NAMES:
    write.register(_kind, _same_name)


def _broadcast(x: Value, result: Value) -> Value:
    """A constant with a value for each channel or for each element, as MIVisionX's kernels need."""
    channels = tuple(length if axis == 1 else 1 for axis, length in enumerate(result.shape))
    shape = channels if np.broadcast_shapes(x.shape, channels) == channels else result.shape
    return x if x.shape == shape else constant(np.broadcast_to(x.array, shape), x.dtype, name=x.name)


@write.register
def _quotient(node: binary.DivParameters, result: Value, x: Value, divisor: Value) -> Written:
    """`nnir_to_openvx` has no division."""
    if not result.dtype.is_float:
        return None
    if divisor.data is not None:
        return mul(x, folded(node, binary.as_value(1, divisor), divisor))
    reciprocal = unary.ExpParameters()(mul(unary.LogParameters()(unary.AbsParameters()(divisor)), -1))
    sign = mul(divisor, reciprocal)
    return mul(mul(x, sign), reciprocal)


@write.register
def _clip(node: ClipParameters, result: Value, x: Value) -> Written:
    largest = float(np.finfo(np.float32).max)
    bounds = {"min": float(max(node.low, -largest)), "max": float(min(node.high, largest))}
    return Line("relu", [x], {}) if node.kind == "Relu" else Line("clamp", [x], bounds)


@write.register
def _leaky_relu(node: LeakyReluParameters, result: Value, x: Value) -> Written:
    return Line("leaky_relu", [x], {"alpha": float(node.alpha)})


@write.register
def _prelu(node: PreluParameters, result: Value, x: Value, slope: Value) -> Written:
    return add(relu(x), mul(clip(x, high=0), slope))


@write.register
def _tanh(node: TanhParameters, result: Value, x: Value) -> Written:
    return sub(mul(SigmoidParameters()(mul(x, 2)), 2), 1)


@write.register
def _sign(node: unary.NegParameters | unary.AbsParameters, result: Value, x: Value) -> Written:
    return mul(x, -1) if isinstance(node, unary.NegParameters) else MaximumParameters()(x, mul(x, -1))


@write.register
def _root(node: unary.SqrtParameters, result: Value, x: Value) -> Written:
    return unary.ExpParameters()(mul(unary.LogParameters()(x), 0.5))


@write.register
def _square(node: PowParameters, result: Value, x: Value, exponent: Value) -> Written:
    return mul(x, x) if exponent.data is not None and exponent.size == 1 and (exponent.data == 2).all() else None


@write.register
def _cast(node: CastParameters, result: Value, x: Value) -> Written:
    return Line("cast", [x], {"to": _CAST_CODES[node.dtype.name]}) if node.dtype.name in _CAST_CODES else None
