"""Reductions and softmax."""

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.types import FLOAT32, INT8, INT16, UINT8, QType, TensorType
from graphrewrite.importers.tflite.layer import OperatorView, axis_of, check_alike, integers
from graphrewrite.importers.tflite.operators.binary import long_sum
from graphrewrite.importers.tflite.table import reads
from graphrewrite.ops import reduction
from graphrewrite.ops.axes import normalized
from graphrewrite.ops.normalization import LRNParameters
from graphrewrite.ops.reduction import Extremum, Reduction
from graphrewrite.ops.scan import CumSumParameters
from graphrewrite.ops.softmax import PROBABILITY_16, LogSoftmaxParameters, SoftmaxParameters
from graphrewrite.ops.unit_length import L2NormalizeParameters

PROBABILITIES = {INT8: QType.of(INT8, 1 / 256, -128), UINT8: QType.of(UINT8, 1 / 256), INT16: PROBABILITY_16}
WIDE_PROBABILITY = QType.of(INT16, 2**-16, -(2**15))


REDUCTIONS: dict[str, type[Reduction]] = {
    "MEAN": reduction.ReduceMeanParameters,
    "SUM": reduction.ReduceSumParameters,
    "REDUCE_PROD": reduction.ReduceProdParameters,
    "REDUCE_MAX": reduction.ReduceMaxParameters,
    "REDUCE_MIN": reduction.ReduceMinParameters,
}
BOOLEAN_REDUCTIONS: dict[str, type[Reduction]] = {
    "REDUCE_ANY": reduction.ReduceMaxParameters,
    "REDUCE_ALL": reduction.ReduceMinParameters,
}


@reads(*REDUCTIONS, *BOOLEAN_REDUCTIONS, options="ReducerOptions")
def read_reduction(layer: OperatorView, x: Value, axes: Value) -> Value:
    check_alike(x, layer.result)
    require(x.size, "its input is empty")
    kind = (REDUCTIONS | BOOLEAN_REDUCTIONS)[layer.operator.code]
    reduced = tuple(sorted({normalized(axis, x.rank) for axis in integers(axes, "axes")})) if x.rank else ()
    return kind(reduced, bool(layer["keep_dims"]), qtype=None if issubclass(kind, Extremum) else layer.qtype)(x)


@reads("SOFTMAX")
def read_softmax(layer: OperatorView, x: Value) -> Value:
    if x.dtype is FLOAT32:
        return SoftmaxParameters(normalized(-1, x.rank), layer["beta"])(x)
    require(x.qtype and layer.result.dtype in PROBABILITIES, f"it takes {x.dtype} to {layer.result.dtype}")
    return SoftmaxParameters(normalized(-1, x.rank), layer["beta"], qtype=probabilities(x, layer.result))(x)


def probabilities(x: Value, y: TensorType) -> QType:
    """The quantization that the softmax kernel gives its result, whatever the file says."""
    return WIDE_PROBABILITY if (x.dtype, y.dtype) == (INT8, INT16) else PROBABILITIES[y.dtype]


@reads("LOG_SOFTMAX")
def read_log_softmax(layer: OperatorView, x: Value) -> Value:
    check_alike(x, layer.result)
    require(x.qtype or x.dtype is FLOAT32, f"its input is {x.dtype}")
    return LogSoftmaxParameters(normalized(-1, x.rank), qtype=layer.qtype)(x)


@reads("L2_NORMALIZATION", options="L2NormOptions")
def read_l2_normalization(layer: OperatorView, x: Value) -> Value:
    check_alike(x, layer.result)
    require(x.qtype or x.dtype is FLOAT32, f"its input is {x.dtype}")
    require(layer.activation == "NONE", "it has a fused activation")
    return L2NormalizeParameters(normalized(-1, x.rank), qtype=layer.qtype)(x)


@reads("LOCAL_RESPONSE_NORMALIZATION")
def read_lrn(layer: OperatorView, x: Value) -> Value:
    require(x.dtype is FLOAT32, f"its input is {x.dtype}")
    size = 2 * min(layer["radius"], x.size) + 1
    return LRNParameters(normalized(-1, x.rank), size, layer["alpha"] * size, layer["beta"], layer["bias"])(x)


@reads("CUMSUM")
def read_cumsum(layer: OperatorView, x: Value, axis: Value) -> Value:
    check_alike(x, layer.result)
    along = axis_of(axis, x.rank)
    node = CumSumParameters(along, bool(layer["exclusive"]), bool(layer["reverse"]))
    if not (x.qtype and layer.qtype):
        return node(x)
    return layer.as_one([x, axis], long_sum(node, [x], layer.qtype))
