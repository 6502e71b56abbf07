"""Reductions, scans, softmax and normalizations."""

import math
from collections.abc import Sequence

import numpy as np

from graphrewrite.core.errors import check
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT16, FLOAT32
from graphrewrite.importers.onnx.node import Node
from graphrewrite.importers.onnx.table import reads
from graphrewrite.ops import reduction, scan
from graphrewrite.ops.axes import normalized
from graphrewrite.ops.binary import EqualParameters, WhereParameters, add, as_value, div, mul, sub
from graphrewrite.ops.conversion import cast
from graphrewrite.ops.elementary import IsInfParameters
from graphrewrite.ops.half_floats import half_batch_norm, widened
from graphrewrite.ops.indexing import ArgMaxParameters
from graphrewrite.ops.movement import ExpandParameters, IdentityParameters, reshape
from graphrewrite.ops.normalization import BatchNormParameters, LayerNormParameters, LRNParameters, RMSNormParameters
from graphrewrite.ops.reduction import ReduceMaxParameters, ReduceSumParameters, reduce
from graphrewrite.ops.softmax import LogSoftmaxParameters, SoftmaxParameters
from graphrewrite.ops.unary import AbsParameters, ExpParameters, LogParameters, SqrtParameters

REDUCTIONS: dict[str, type[reduction.Reduction]] = {
    "ReduceMean": reduction.ReduceMeanParameters,
    "ReduceSum": reduction.ReduceSumParameters,
    "ReduceMax": reduction.ReduceMaxParameters,
    "ReduceMin": reduction.ReduceMinParameters,
    "ReduceProd": reduction.ReduceProdParameters,
}
SCANS: dict[str, type[scan.Scan]] = {"CumSum": scan.CumSumParameters, "CumProd": scan.CumProdParameters}


def _axes(node: Node, x: Value, axes: Value | None) -> Sequence[int]:
    return node.listed(axes, "axes", ()) or range(0 if node.flag("noop_with_empty_axes") else x.rank)


def _reduced(node: Node, op_type: str, x: Value, axes: Value | None) -> Value:
    if not (along := _axes(node, x, axes)):
        return IdentityParameters()(x)
    result = reduce(REDUCTIONS[op_type], x, along, node.flag("keepdims", True))
    if x.size:
        return result
    nothing = {"ReduceMax": x.dtype.min, "ReduceMin": x.dtype.max, "ReduceProd": 1}.get(op_type, 0)
    return ExpandParameters(result.shape)(constant(nothing, x.dtype))


@reads(*REDUCTIONS)
def reduce_axes(node: Node, x: Value, axes: Value | None = None) -> Value:
    return _reduced(node, node.op_type, x, axes)


@reads("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum")
def reduce_function(node: Node, x: Value, axes: Value | None = None) -> Sequence[Value]:
    terms = {"ReduceL1": AbsParameters()(x), "ReduceLogSum": x}.get(node.op_type) or mul(x, x)
    last = {"ReduceL2": SqrtParameters(), "ReduceLogSum": LogParameters()}.get(node.op_type, IdentityParameters())
    return node.as_one(last(_reduced(node, "ReduceSum", terms, axes)))


@reads("ReduceLogSumExp")
def log_sum_exp(node: Node, x: Value, axes: Value | None = None) -> Sequence[Value]:
    require(x.dtype.is_float, "it is on integers")
    if not x.size:
        return node.as_one(LogParameters()(_reduced(node, "ReduceSum", x, axes)))
    wide = widened(x)
    peak = reduce(ReduceMaxParameters, wide, _axes(node, x, axes))
    shift = WhereParameters()(IsInfParameters()(peak), as_value(0, wide), peak)
    sums = _reduced(node, "ReduceSum", ExpParameters()(sub(wide, shift)), axes)
    return node.as_one(cast(add(LogParameters()(sums), reshape(shift, sums.shape)), x.dtype))


@reads(*SCANS)
def running(node: Node, x: Value, axis: Value) -> Value:
    return SCANS[node.op_type](normalized(node.scalar(axis), x.rank), node.flag("exclusive"), node.flag("reverse"))(x)


def along_axis(node: Node, x: Value, flattens: bool) -> tuple[Value, int]:
    """What a softmax works on, and its axis. Before opset 13 it joins all axes from its own on."""
    axis = node.axis(x.rank, 1 if flattens and x.rank > 1 else -1)
    long = [later for later in range(axis, x.rank) if x.shape[later] != 1] if flattens else []
    if len(long) > 1:
        return reshape(x, [*x.shape[:axis], math.prod(x.shape[axis:])]), axis
    return x, long[0] if long else axis


def like(result: Value, x: Value) -> Value:
    return result if result.shape == x.shape else reshape(result, x.shape)


@reads("Softmax", "LogSoftmax")
def softmax(node: Node, x: Value) -> Value:
    rows, axis = along_axis(node, x, node.opset < 13)
    return like((SoftmaxParameters if node.op_type == "Softmax" else LogSoftmaxParameters)(axis)(rows), x)


@reads("Hardmax")
def hardmax(node: Node, x: Value) -> Sequence[Value]:
    rows, axis = along_axis(node, x, node.opset < 13)
    node.table(rows.shape[axis])
    places = constant(np.arange(rows.shape[axis]).reshape(-1, *[1] * (rows.rank - 1 - axis)))
    result = like(cast(EqualParameters()(ArgMaxParameters(axis, keep_dims=True)(rows), places), x.dtype), x)
    return node.as_one(result) if node.opset >= 13 else [result]


@reads("BatchNormalization")
def batch_norm(node: Node, x: Value, scale: Value, offset: Value, centre: Value, variance: Value) -> Value:
    require(not node.flag("training_mode"), "it is in training mode")
    require(node.flag("spatial", True) or x.rank <= 2, "it has statistics for each pixel")
    require(x.rank > 1, "its input has no channels")
    norm, vectors = BatchNormParameters(1, node.real("epsilon", 1e-5)), (scale, offset, centre, variance)
    if x.dtype is FLOAT16 and any(vector.dtype is not FLOAT16 for vector in vectors):
        return half_batch_norm(norm, x, vectors)
    alike = [vector if vector.dtype is x.dtype else node.folded(cast(vector, x.dtype)) for vector in vectors]
    return norm(x, *alike)


@reads("LayerNormalization")
def layer_norm(node: Node, x: Value, scale: Value, offset: Value | None = None) -> Value:
    axes = tuple(range(node.axis(x.rank, -1), x.rank))
    return LayerNormParameters(axes, node.real("epsilon", 1e-5))(x, scale, offset)


@reads("RMSNormalization")
def rms_norm(node: Node, x: Value, scale: Value) -> Value:
    require(x.dtype is scale.dtype, "its scale has another type")
    return RMSNormParameters(tuple(range(node.axis(x.rank, -1), x.rank)), node.real("epsilon", 1e-5))(x, scale)


@reads("InstanceNormalization")
def instance_norm(node: Node, x: Value, scale: Value, offset: Value) -> Value:
    check(x.rank > 2, "it needs spatial axes")
    affine = [node.folded(reshape(vector, [-1, *[1] * (x.rank - 2)])) for vector in (scale, offset)]
    return LayerNormParameters(tuple(range(2, x.rank)), node.real("epsilon", 1e-5))(x, *affine)


@reads("GroupNormalization")
def group_norm(node: Node, x: Value, scale: Value, offset: Value) -> Sequence[Value]:
    groups = node.integer("num_groups")
    check(x.rank > 1 and groups > 0 and x.shape[1] % groups == 0, f"{groups} groups don't divide {x.type}")
    grouped = reshape(x, [x.shape[0], groups, x.shape[1] // groups, -1])
    affine = [reshape(vector, [groups, -1, 1]) for vector in (scale, offset)]
    return node.as_one(reshape(LayerNormParameters((2, 3), node.real("epsilon", 1e-5))(grouped, *affine), x.shape))


@reads("MeanVarianceNormalization")
def standardized(node: Node, x: Value) -> Sequence[Value]:
    """The standard's own definition has a float32 epsilon, and so fits no other type."""
    axes, wide = node.integers("axes", (0, 2, 3)), cast(x, FLOAT32) if x.dtype is FLOAT16 else x
    centred = sub(wide, reduction.mean(wide, axes))
    result = div(
        centred, add(SqrtParameters()(reduction.mean(mul(centred, centred), axes)), node.real("epsilon", 1e-9))
    )
    return node.as_one(result if wide is x else cast(result, x.dtype))


@reads("LpNormalization")
def lp_norm(node: Node, x: Value) -> Sequence[Value]:
    axes, p = [node.axis(x.rank, -1)], node.integer("p", 2)
    require(p in (1, 2), f"its p is {p}")
    sums = reduce(ReduceSumParameters, AbsParameters()(x) if p == 1 else mul(x, x), axes)
    norms = sums if p == 1 else SqrtParameters()(sums)
    return node.as_one(div(x, WhereParameters()(EqualParameters()(norms, as_value(0, x)), as_value(1, x), norms)))


@reads("LRN")
def local_response_norm(node: Node, x: Value) -> Value:
    settings = node.real("alpha", 1e-4), node.real("beta", 0.75), node.real("bias", 1.0)
    return LRNParameters(1, node.integer("size"), *settings)(x)
