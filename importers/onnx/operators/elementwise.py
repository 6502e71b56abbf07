"""Elementwise operators and activations."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT64
from graphrewrite.importers.onnx.node import Node
from graphrewrite.importers.onnx.table import reads, twin
from graphrewrite.ops import activation, binary, elementary, unary
from graphrewrite.ops.conversion import cast
from graphrewrite.ops.movement import ExpandParameters, IdentityParameters

for kind in (
    *(unary.AbsParameters, unary.NegParameters, unary.SignParameters, unary.NotParameters, unary.ErfParameters),
    *(unary.FloorParameters, unary.CeilParameters, unary.RoundParameters, unary.ReciprocalParameters),
    *(unary.SqrtParameters, unary.ExpParameters, unary.LogParameters, unary.SinParameters, unary.CosParameters),
    *(elementary.TanParameters, elementary.AsinParameters, elementary.AcosParameters, elementary.AtanParameters),
    *(elementary.SinhParameters, elementary.CoshParameters, elementary.Expm1Parameters, elementary.Log1pParameters),
    *(elementary.AsinhParameters, elementary.AcoshParameters, elementary.AtanhParameters, elementary.IsNaNParameters),
    *(elementary.SoftplusParameters, elementary.SoftsignParameters, elementary.MishParameters),
    *(activation.SigmoidParameters, activation.TanhParameters, activation.HardSwishParameters),
    *(binary.AddParameters, binary.SubParameters, binary.MulParameters, binary.DivParameters, binary.PowParameters),
    *(binary.AndParameters, binary.OrParameters, binary.XorParameters, binary.WhereParameters),
    *(binary.EqualParameters, binary.LessParameters, binary.GreaterParameters),
    *(elementary.BitwiseAndParameters, elementary.BitwiseOrParameters, elementary.BitwiseXorParameters),
    elementary.BitwiseNotParameters,
):
    twin(kind.__name__.removesuffix("Parameters"), kind)

twin("LessOrEqual", binary.LessEqualParameters)
twin("GreaterOrEqual", binary.GreaterEqualParameters)
twin("PRelu", binary.PreluParameters)
twin("LeakyRelu", activation.LeakyReluParameters, alpha=0.01)
twin("Elu", activation.EluParameters, alpha=1.0)
twin("Celu", elementary.CeluParameters, alpha=1.0)
twin("Selu", elementary.SeluParameters, alpha=1.6732631921768188, gamma=1.0507010221481323)
twin("HardSigmoid", activation.HardSigmoidParameters, alpha=0.2, beta=0.5)
twin("ThresholdedRelu", elementary.ThresholdedReluParameters, alpha=1.0)
twin("IsInf", elementary.IsInfParameters, detect_negative=1, detect_positive=1)
twin("Max", binary.MaximumParameters)
twin("Min", binary.MinimumParameters)

_FOLDS: dict[str, Parameters] = {
    "Max": binary.MaximumParameters(),
    "Min": binary.MinimumParameters(),
    "Sum": binary.AddParameters(),
    "Mean": binary.AddParameters(),
}


@reads(*_FOLDS)
def variadic(node: Node, first: Value, *rest: Value) -> Value | Sequence[Value]:
    if not rest:
        return IdentityParameters()(first)
    result = reduce(_FOLDS[node.op_type], rest, first)
    if node.op_type == "Mean":
        return node.as_one(binary.div(result, 1 + len(rest)))
    return node.as_one(result) if len(rest) > 1 else result


@reads("Relu")
def relu(node: Node, x: Value) -> Value:
    return activation.relu(x)


@reads("Clip")
def clip(node: Node, x: Value, low: Value | None = None, high: Value | None = None) -> Value | Sequence[Value]:
    if all(node.known(bound) is not None for bound in (low, high) if bound) and (x.dtype.is_float or x.dtype.bits < 64):
        # A bound that is left out is the largest finite number. A clip at 0 alone is still read as a Relu.
        largest = float(np.finfo(x.dtype.numpy).max) if x.dtype.is_float else math.inf
        lowest = node.scalar(low) if low else node.real("min", -largest)
        highest = node.scalar(high) if high else node.real("max", largest if lowest else math.inf)
        return activation.clip(x, lowest, highest)
    raised = binary.MaximumParameters()(x, low) if low else x
    return node.as_one(binary.MinimumParameters()(raised, high) if high else raised)


@reads("Gelu")
def gelu(node: Node, x: Value) -> Value:
    return activation.GeluParameters(node.choice("approximate", "none", "tanh") == "tanh")(x)


@reads("Swish")
def swish(node: Node, x: Value) -> Value:
    require(node.real("alpha", 1.0) == 1, "its alpha is not 1")
    return activation.SiluParameters()(x)


@reads("Mod")
def mod(node: Node, left: Value, right: Value) -> Value:
    return elementary.ModParameters(node.flag("fmod"))(left, right)


@reads("BitShift")
def bit_shift(node: Node, x: Value, count: Value) -> Value:
    return elementary.ShiftParameters(node.choice("direction", "LEFT", "RIGHT") == "LEFT")(x, count)


@reads("Cast", "CastLike")
def cast_to(node: Node, x: Value, example: Value | None = None) -> Value | Sequence[Value]:
    dtype = example.dtype if example else node.dtype("to")
    if dtype.bits >= 8:
        return cast(x, dtype)
    if x.dtype.is_float:
        # The standard leaves numbers out of range undefined, and its reference gives 0 for them.
        whole = unary.RoundParameters()(x)
        fits = binary.EqualParameters()(activation.clip(whole, dtype.min, dtype.max), whole)
        return node.as_one(cast(binary.WhereParameters()(fits, whole, binary.as_value(0, x)), dtype))
    wrapped = elementary.ModParameters()(binary.sub(cast(x, INT64), dtype.min), constant(2**dtype.bits, INT64))
    return node.as_one(cast(binary.add(wrapped, dtype.min), dtype))


@reads("Dropout")
def dropout(node: Node, x: Value, ratio: Value | None = None, training: Value | None = None) -> Sequence[Value]:
    require(not (training and node.scalar(training)) or (ratio and not node.scalar(ratio)), "it is in training mode")
    kept = constant(True) if node.opset >= 10 else constant(1, x.dtype)
    return IdentityParameters()(x), ExpandParameters(x.shape)(kept)
