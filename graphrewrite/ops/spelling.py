"""Decompositions: operators in terms of simpler ones, for targets and formats that lack them.

An operator says how with a method `spelled_out`, or any module says it for float operands with `@spells`.
"""

import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT16
from graphrewrite.ops import activation, binary, elementary, unary
from graphrewrite.ops.activation import clip
from graphrewrite.ops.binary import add, div, mul, sub
from graphrewrite.ops.conversion import cast
from graphrewrite.ops.half_floats import widened
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.movement import reshape
from graphrewrite.ops.normalization import BatchNormParameters, LayerNormParameters, Norm, RMSNormParameters
from graphrewrite.ops.reduction import ReduceSumParameters, mean
from graphrewrite.ops.resize import ResizeParameters

Decomposition: TypeAlias = Callable[..., Value | Sequence[Value] | None]
AnyDecomposition = TypeVar("AnyDecomposition", bound=Decomposition)

_DECOMPOSITIONS: dict[type[Parameters], Decomposition] = {}


def spells(kind: type[Parameters]) -> Callable[[AnyDecomposition], AnyDecomposition]:
    """Registers a function of a node and its operands, none of them quantized, that gives drafts of its results."""

    def register(decompose: AnyDecomposition) -> AnyDecomposition:
        _DECOMPOSITIONS[kind] = decompose
        return decompose

    return register


def spell_out(node: Parameters, operands: Sequence[Value]) -> Sequence[Value] | None:
    """Drafts of the node's results from simpler operators, if it has a decomposition for these operands."""
    importlib.import_module("graphrewrite.ops.builtin")
    decompose: Any = getattr(type(node), "spelled_out", None)
    if not (decompose or any(value.qtype for value in operands) or getattr(node, "qtype", None)):
        decompose = _DECOMPOSITIONS.get(type(node))
    results: Value | Sequence[Value] | None = decompose(node, *operands) if decompose else None
    return [results] if isinstance(results, Value) else results


@spells(binary.AffineParameters)
def _affine(node: Parameters, x: Value, scale: Value, offset: Value) -> Value:
    return add(mul(x, scale), offset)


@spells(binary.NotEqualParameters)
def _not_equal(node: Parameters, left: Value, right: Value) -> Value:
    return unary.NotParameters()(binary.EqualParameters()(left, right))


@spells(unary.RsqrtParameters)
def _rsqrt(node: Parameters, x: Value) -> Value:
    return unary.ReciprocalParameters()(unary.SqrtParameters()(x))


@spells(activation.HardSigmoidParameters)
def _hard_sigmoid(node: activation.HardSigmoidParameters, x: Value) -> Value:
    return clip(add(mul(x, node.alpha), node.beta), 0, 1)


@spells(activation.HardSwishParameters)
def _hard_swish(node: Parameters, x: Value) -> Value:
    return mul(x, activation.HardSigmoidParameters()(x))


@spells(activation.SiluParameters)
def _silu(node: Parameters, x: Value) -> Value:
    return mul(x, activation.SigmoidParameters()(x))


@spells(activation.GeluParameters)
def _gelu(node: activation.GeluParameters, x: Value) -> Value:
    if node.approximate:
        slope = 2 * math.sqrt(2 / math.pi)
        return mul(x, activation.SigmoidParameters()(mul(x, add(mul(mul(x, x), 0.044715 * slope), slope))))
    return mul(mul(x, add(unary.ErfParameters()(mul(x, math.sqrt(0.5))), 1)), 0.5)


@spells(elementary.MishParameters)
def _mish(node: Parameters, x: Value) -> Value:
    return mul(x, activation.TanhParameters()(elementary.SoftplusParameters()(x)))


@spells(elementary.SoftplusParameters)
def _softplus(node: Parameters, x: Value) -> Value:
    small = unary.ExpParameters()(mul(unary.AbsParameters()(x), -1))
    return add(activation.relu(x), unary.LogParameters()(add(small, 1)))


@spells(elementary.Expm1Parameters)
def _expm1(node: Parameters, x: Value) -> Value:
    """Unlike exp(x) - 1, this is precise near zero."""
    return mul(activation.TanhParameters()(mul(x, 0.5)), add(unary.ExpParameters()(x), 1))


@spells(elementary.Log1pParameters)
def _log1p(node: Parameters, x: Value) -> Value:
    """Unlike log(1 + x), this is precise near zero."""
    small = binary.LessParameters()(unary.AbsParameters()(x), binary.as_value(0.5, x))
    near = mul(elementary.AtanhParameters()(div(x, add(x, 2))), 2)
    return binary.WhereParameters()(small, near, unary.LogParameters()(add(x, 1)))


@spells(elementary.SoftsignParameters)
def _softsign(node: Parameters, x: Value) -> Value:
    return div(x, add(unary.AbsParameters()(x), 1))


@spells(elementary.SeluParameters)
def _selu(node: elementary.SeluParameters, x: Value) -> Value:
    return mul(activation.EluParameters(node.alpha)(x), node.gamma)


@spells(BatchNormParameters)
def _batch_norm(node: BatchNormParameters, x: Value, *vectors: Value) -> Value:
    if x.dtype is FLOAT16:
        return cast(_batch_norm(node, *map(widened, (x, *vectors))), FLOAT16)
    scale, offset, centre, variance = (reshape(v, [-1, *[1] * (x.rank - 1 - node.axis)]) for v in vectors)
    gain = div(scale, unary.SqrtParameters()(add(variance, node.epsilon)))
    return add(mul(x, gain), sub(offset, mul(centre, gain)))


@spells(LayerNormParameters)
@spells(RMSNormParameters)
def norm_formula(
    node: Norm, x: Value, scale: Value | None = None, offset: Value | None = None, *, by_power: bool = False
) -> Value:
    """ONNX Runtime fuses it only if it squares `by_power`, as an RMS norm always does."""
    if x.dtype is FLOAT16:
        wide = [widened(value) for value in (x, scale, offset) if value]
        return cast(norm_formula(node, *wide, by_power=by_power), FLOAT16)
    centred = sub(x, mean(x, node.axes)) if node.centres else x
    powered = by_power or not node.centres
    squares = binary.PowParameters()(centred, binary.as_value(2, x)) if powered else mul(centred, centred)
    result = div(centred, unary.SqrtParameters()(add(mean(squares, node.axes), node.epsilon)))
    result = mul(result, scale) if scale else result
    return add(result, offset) if offset else result


@spells(ResizeParameters)
def _resize(node: ResizeParameters, x: Value) -> Value:
    for axis in node.resampled_axes(x.shape):
        indices, weights = node.taps(axis, x.shape[axis])
        if node.mode == "nearest":
            x = GatherParameters(axis)(x, constant(indices[:, 0]))
        else:
            spread = weights.reshape(*weights.shape, *[1] * (x.rank - 1 - axis))
            x = ReduceSumParameters((axis + 1,), False)(mul(GatherParameters(axis)(x, constant(indices)), spread))
    return x
