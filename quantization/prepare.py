"""Brings a float graph into the operators that quantize well and that every integer runtime has."""

import math
from functools import singledispatch

from graphrewrite.core import engine
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import DEFAULT_GROUPS, Declined, require, select
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.target import Needs
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import QRec
from graphrewrite.core.walk import post_order
from graphrewrite.matchers.analysis.framing import SPECTRAL_RULES
from graphrewrite.matchers.building import as_depthwise, transposed
from graphrewrite.ops.accumulation import Accumulating, Weighted
from graphrewrite.ops.activation import ClipParameters, HardSigmoidParameters, SigmoidParameters, SiluParameters
from graphrewrite.ops.binary import (
    AddParameters,
    AffineParameters,
    DivParameters,
    MulParameters,
    PowParameters,
    add,
    mul,
)
from graphrewrite.ops.composite import CompositeParameters
from graphrewrite.ops.control import ControlFlow
from graphrewrite.ops.conversion import Conversion
from graphrewrite.ops.hybrid import DynamicRoundParameters, HybridLoopParameters
from graphrewrite.ops.linear import FullyConnectedParameters, MatMulParameters
from graphrewrite.ops.movement import sliced
from graphrewrite.ops.normalization import BatchNormParameters
from graphrewrite.ops.pooling import AveragePoolParameters
from graphrewrite.ops.reduction import ReduceMeanParameters
from graphrewrite.ops.softmax import SoftmaxParameters
from graphrewrite.ops.unary import SqrtParameters

SCALED = "scaled_outputs"
"""A prepared graph's metadata has this key if its last layers' results were multiplied, which folding hides."""


def prepared(graph: NNGraph) -> NNGraph:
    """An optimized copy that computes the same. The same graph always gives the same layer names."""
    hybrid = any(isinstance(node, HybridLoopParameters) for node in graph)
    graph = graph.rebuilt(graph.redraft(_unrounded_layers)) if hybrid else graph.copy()
    if _ends_in_factors(graph):
        graph.metadata |= {SCALED: True}
    engine.optimize(graph, select([*DEFAULT_GROUPS, "integer", "spell-out", *SPECTRAL_RULES]), Needs(takes=_is_plain))
    graph = substituted(graph)
    # Without `fuse`, which would join again what was just taken apart.
    engine.optimize(graph, select(["cleanup", "fold", "fold-remaining-constants"]))
    return substituted(graph)


def _unrounded_layers(node: Parameters, operands: tuple[Value, ...]) -> tuple[Value, ...] | None:
    if isinstance(node, HybridLoopParameters):
        return CompositeParameters(node.unrounded, "", node.op_type, name=node.name, origin=node.origin).apply(
            *operands
        )
    return None


def _ends_in_factors(graph: NNGraph) -> bool:
    tail = post_order(graph.outputs, lambda y: () if isinstance(y.node, Accumulating) else graph.operands(y.node))
    kinds = MulParameters, DivParameters, AffineParameters, BatchNormParameters
    return any(isinstance(y.node, kinds) or "affine-into-producer" in y.node.origin.matchers for y in tail)


def _is_plain(node: Parameters, qrec: QRec) -> bool:
    """A composite or a loop of floats hides layers that could be quantized."""
    return not (
        isinstance(node, CompositeParameters | ControlFlow) and any(tensor.dtype.is_float for tensor in qrec.outputs)
    )


def computes_reals(graph: NNGraph, node: Parameters) -> bool:
    """Whether it is a float layer with a precision of its own, unlike one that only passes on what it is given."""
    reals = [value for value in graph.operands(node) if value.dtype.is_float]
    passes_on = isinstance(node, Conversion) or (node.selects and any(value.data is None for value in reals))
    return bool(reals) and not passes_on and any(value.dtype.is_float for value in graph.results(node))


def has_weights(graph: NNGraph, node: Parameters) -> bool:
    """Whether it is a convolution or a fully connected layer with constant float weights and bias."""
    operands = graph.operands(node)
    return isinstance(node, Weighted) and all(v.data is not None and v.dtype.is_float and v.size for v in operands[1:])


def substituted(graph: NNGraph) -> NNGraph:
    """The graph with layers that compute the same and quantize better."""

    def translate(node: Parameters, operands: tuple[Value, ...]) -> Value | None:
        if not (operands and operands[0].dtype.is_float and graph.results(node)[0].dtype.is_float):
            return None
        if isinstance(node, Weighted | MatMulParameters):
            operands = tuple(map(_dequantized_if_constant, operands))
            return _substitute(node, *operands) or node(*operands)
        return _substitute(node, *operands)

    return graph.rebuilt(graph.redraft(translate))


def _dequantized_if_constant(value: Value) -> Value:
    return constant(value.type.real(value.data)) if value.qtype and value.data is not None else value


def _in_place_of(node: Parameters, heir: Parameters) -> Parameters:
    return heir.but(name=node.name, origin=node.origin)


@singledispatch
def _substitute(node: Parameters, *operands: Value) -> Value | None:
    """What computes the same as the node and quantizes better, or None to keep the node."""
    return None


@_substitute.register
def _dense(node: MatMulParameters, left: Value, right: Value) -> Value | None:
    if right.data is None or right.rank != 2:
        return None
    return _in_place_of(node, FullyConnectedParameters())(left, transposed(right, (1, 0)))


@_substitute.register
def _unrounded(node: DynamicRoundParameters, x: Value) -> Value:
    """A hybrid layer is quantized anew, as the float layer that it stands for."""
    return x


@_substitute.register
def _mean(node: AveragePoolParameters, x: Value) -> Value | None:
    """A global pool becomes a mean, which may have a finer scale than its operand, as its small range needs."""
    if node.padded or max(*node.dilations, *node.positions(x.shape, node.kernel)) > 1:
        return None
    window = node.shape_of(x.shape[0], node.kernel, node.channels(x.shape))
    covered = x if window == x.shape else sliced(x, *map(slice, window))
    return _in_place_of(node, ReduceMeanParameters(node.layout.spatial_axes(x.rank)))(covered)


@_substitute.register
def _ramp(node: HardSigmoidParameters, x: Value) -> Value:
    """A hard sigmoid is an affine, which folds into the layer before it, and a clip, which integers do for free."""
    return _in_place_of(node, ClipParameters(0.0, 1.0))(add(mul(x, node.alpha), node.beta))


@_substitute.register
def _power(node: PowParameters, x: Value, exponent: Value) -> Value | None:
    if exponent.data is None or exponent.size != 1 or exponent.rank > x.rank:
        return None
    if exponent.data == 0.5:
        return _in_place_of(node, SqrtParameters())(x)
    return _in_place_of(node, MulParameters())(x, x) if exponent.data == 2 else None


@_substitute.register
def _tempered(node: SoftmaxParameters, x: Value) -> Value | None:
    """The factors on attention's scores, or on its queries and keys, become the softmax's own."""
    scores, beta = _without_factor(x)
    if isinstance(scores.node, MatMulParameters) and scores.draft:
        (queries, left), (keys, right) = map(_without_factor, scores.draft.operands)
        if left * right != 1:
            scores, beta = scores.node(queries, keys), beta * left * right
    return node.but(beta=node.beta * beta)(scores) if beta != 1 else None


def _without_factor(y: Value) -> tuple[Value, float]:
    """A draft as another times one positive number."""
    if isinstance(y.node, MulParameters) and y.draft:
        x, factor = sorted(y.draft.operands, key=lambda value: value.data is not None)
        if factor.data is not None and factor.size == 1 and x.type == y.type and 0 < factor.data.item() < math.inf:
            return x, factor.data.item()
    return y, 1.0


@_substitute.register
def _gated(node: SiluParameters, x: Value) -> Value:
    return _in_place_of(node, MulParameters())(x, SigmoidParameters(name=f"{node.name}_gate", origin=node.origin)(x))


@_substitute.register
def _depthwise(node: AffineParameters, x: Value, scale: Value, offset: Value) -> Value:
    try:
        require(scale.data is not None and offset.data is not None, "its coefficients vary")
        return as_depthwise(node, x, scale.array, offset.array, constant)
    except Declined:
        return _in_place_of(node, AddParameters())(MulParameters(origin=node.origin)(x, scale), offset)
