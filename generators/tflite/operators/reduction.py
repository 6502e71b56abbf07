"""Reductions and softmax."""

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.types import INT8, INT16, QRec, TensorType
from graphrewrite.generators.tflite.fallbacks import is_wide, through_floats, with_fixed_output
from graphrewrite.importers.tflite.operators.reduction import (
    BOOLEAN_REDUCTIONS,
    PROBABILITIES,
    REDUCTIONS,
    WIDE_PROBABILITY,
    probabilities,
)
from graphrewrite.importers.tflite.spelling import emit, indices
from graphrewrite.importers.tflite.table import writes
from graphrewrite.ops.axes import inverse
from graphrewrite.ops.conversion import quantize
from graphrewrite.ops.movement import transpose
from graphrewrite.ops.normalization import LRNParameters
from graphrewrite.ops.reduction import Extremum, Reduction
from graphrewrite.ops.scan import CumSumParameters
from graphrewrite.ops.softmax import AlongAxis, LogSoftmaxParameters, SoftmaxParameters
from graphrewrite.ops.unit_length import L2NormalizeParameters


@writes(*REDUCTIONS.values())
def write_reduction(node: Reduction, y: TensorType, x: Value) -> Value:
    if y.qtype and y.qtype != x.qtype and isinstance(node, Extremum):
        return quantize(node.but(qtype=None)(x), y.qtype)
    codes = BOOLEAN_REDUCTIONS if x.dtype.numpy.kind == "b" else REDUCTIONS
    code = next((code for code, kind in codes.items() if kind is type(node)), "")
    lacking = code == "REDUCE_PROD" or (is_wide(x) and isinstance(node, Extremum))
    if x.qtype and (y.dtype is not x.dtype or lacking):
        return through_floats(node, y, x)
    require(code and y.dtype is x.dtype, f"TFLite can't reduce {x.dtype} to {y.dtype} in this way")
    return emit(code, y, x, indices(node.axes), keep_dims=node.keep_dims)


def along_last_axis(node: AlongAxis, x: Value) -> Value:
    perm = (*(axis for axis in range(x.rank) if axis != node.axis), node.axis)
    return transpose(node.but(axis=x.rank - 1)(transpose(x, perm)), inverse(perm))


@writes(SoftmaxParameters)
def write_softmax(node: SoftmaxParameters, y: TensorType, x: Value) -> Value:
    if node.axis != x.rank - 1:
        return along_last_axis(node, x)
    if not x.qtype:
        return emit("SOFTMAX", y, x, beta=node.beta)
    if x.dtype not in PROBABILITIES or (y.dtype is not x.dtype and (x.dtype, y.dtype) != (INT8, INT16)):
        return through_floats(node, y, x)
    if x.dtype is INT16 and x.shape[-1] == 1:  # CMSIS-NN's probability of 1 wraps round.
        return through_floats(node, y, x)
    fixed = probabilities(x, y)
    if x.dtype is INT8 and y.qtype and y.qtype.scale < fixed.scale:
        fixed = WIDE_PROBABILITY
    return with_fixed_output(node, y, x, fixed, lambda: emit("SOFTMAX", y, x, beta=node.beta))


@writes(LogSoftmaxParameters, L2NormalizeParameters)
def write_along_last_axis(node: AlongAxis, y: TensorType, x: Value) -> Value:
    if node.axis != x.rank - 1:
        return along_last_axis(node, x)
    if x.qtype and not node.has_integer_form(QRec((x.type,), (y,))):
        return through_floats(node, y, x)
    return emit("LOG_SOFTMAX" if isinstance(node, LogSoftmaxParameters) else "L2_NORMALIZATION", y, x)


@writes(LRNParameters)
def write_lrn(node: LRNParameters, y: TensorType, x: Value) -> Value:
    if x.qtype:
        return through_floats(node, y, x)
    if node.axis != x.rank - 1:
        return along_last_axis(node, x)
    require(x.rank == 4 and node.size % 2, "TFLite normalizes only images, over an odd number of channels")
    options = {"radius": node.size // 2, "alpha": node.alpha / node.size, "beta": node.beta, "bias": node.bias}
    return emit("LOCAL_RESPONSE_NORMALIZATION", y, x, **options)


@writes(CumSumParameters)
def write_cumsum(node: CumSumParameters, y: TensorType, x: Value) -> Value:
    if x.qtype:
        return through_floats(node, y, x)
    return emit("CUMSUM", y, x, indices(node.axis), exclusive=node.exclusive, reverse=node.reverse)
