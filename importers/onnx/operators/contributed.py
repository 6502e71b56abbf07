"""The fused float operators that ONNX Runtime's optimizers leave in a model."""

from collections.abc import Sequence

from graphrewrite import ops
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.importers.onnx.node import Node
from graphrewrite.importers.onnx.operators.linear import gemm, product
from graphrewrite.importers.onnx.operators.quantization import MICROSOFT
from graphrewrite.importers.onnx.operators.windows import conv
from graphrewrite.importers.onnx.table import reads
from graphrewrite.ops.composite import CompositeParameters
from graphrewrite.ops.linear import MatMulParameters
from graphrewrite.ops.movement import transpose

_ACTIVATIONS = {"Relu": 0, "Tanh": 0, "Sigmoid": 0, "LeakyRelu": 1, "HardSigmoid": 2, "Clip": 2}
"""How many parameters each takes."""


def _plus(x: Value, term: Value | None) -> Value:
    return x + term if term else x


@reads("Gelu", "BiasGelu", "FastGelu", domains=[MICROSOFT])
def gelu(node: Node, x: Value, bias: Value | None = None) -> Sequence[Value]:
    return node.as_one(ops.gelu(_plus(x, bias), approximate=node.op_type == "FastGelu"))


@reads("QuickGelu", domains=[MICROSOFT])
def quick_gelu(node: Node, x: Value) -> Sequence[Value]:
    return node.as_one(x * ops.sigmoid(x * node.real("alpha", 1.702)))


def _activated(node: Node, x: Value, parameters: Sequence[float]) -> Value:
    kind = node.choice("activation", "", *_ACTIVATIONS)
    if not kind:
        return x
    require(len(parameters) >= _ACTIVATIONS[kind], f"its {kind} lacks its parameters")
    build = getattr(ops, ops.builders.builder_name(kind))
    activated: Value = build(x, *parameters[: _ACTIVATIONS[kind]])
    return activated


@reads("FusedConv", domains=[MICROSOFT])
def fused_conv(
    node: Node, x: Value, weights: Value, bias: Value | None = None, residual: Value | None = None
) -> Sequence[Value]:
    sums = _plus(conv(node, x, weights, bias), residual)
    return node.as_one(_activated(node, sums, node.reals("activation_params", ())))


@reads("FusedGemm", domains=[MICROSOFT])
def fused_gemm(node: Node, x: Value, weights: Value, bias: Value | None = None) -> Sequence[Value]:
    made = gemm(node, x, weights, bias)
    sums = made if isinstance(made, Value) else made[0]
    if sums.draft and isinstance(sums.node, CompositeParameters):
        (sums,) = sums.node.spelled_out(*sums.draft.operands)
    parameters = [node.real(name) for name in ("activation_alpha", "activation_beta") if name in node.attributes]
    return node.as_one(_activated(node, sums, parameters))


def _as_multiplied(node: Node, x: Value, side: str) -> Value:
    """`transBatch` moves the first axis to just before the last, and then `trans` swaps the last two."""
    axes = list(range(x.rank))
    if node.flag(f"transBatch{side}") and x.rank > 2:
        axes.insert(-1, axes.pop(0))
    if node.flag(f"trans{side}"):
        axes[-2:] = reversed(axes[-2:])
    return x if axes == sorted(axes) else transpose(x, axes)


@reads("FusedMatMul", "TransposeMatMul", domains=[MICROSOFT])
def fused_matmul(node: Node, left: Value, right: Value) -> Sequence[Value]:
    result = product(MatMulParameters(), _as_multiplied(node, left, "A"), _as_multiplied(node, right, "B"))
    return node.as_one(result * node.real("alpha", 1.0))


@reads("SkipLayerNormalization", domains=[MICROSOFT])
def skip_layer_norm(
    node: Node, x: Value, skip: Value, scale: Value, offset: Value | None = None, bias: Value | None = None
) -> Sequence[Value]:
    """Its last result is the sum before the norm. The two before that are for training."""
    require(not any(node.outputs[1:3]), "it gives its statistics")
    total = _plus(x + skip, bias)
    result = ops.layer_norm(total, scale, offset, axes=-1, epsilon=node.real("epsilon", 1e-12))
    return node.as_one(result, total, total, total)
