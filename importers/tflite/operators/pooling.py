"""Pools."""

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.types import FLOAT32
from graphrewrite.importers.tflite.layer import OperatorView, check_rank
from graphrewrite.importers.tflite.operators.windows import window_of
from graphrewrite.importers.tflite.table import reads
from graphrewrite.ops.binary import mul
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters, Pool
from graphrewrite.ops.unary import SqrtParameters


def _pooled(kind: type[Pool], layer: OperatorView, x: Value) -> Value:
    check_rank(4, x)
    require(x.dtype is FLOAT32 or x.qtype, f"it pools {x.dtype} with no scale")
    kernel = layer["filter_height"], layer["filter_width"]
    return kind(kernel, **window_of(layer, x.shape[1:3], kernel))(x)


@reads("MAX_POOL_2D", options="Pool2DOptions")
def read_max_pool(layer: OperatorView, x: Value) -> Value:
    return layer.activated(_pooled(MaxPoolParameters, layer, x))


@reads("AVERAGE_POOL_2D", options="Pool2DOptions")
def read_average_pool(layer: OperatorView, x: Value) -> Value:
    return layer.activated(_pooled(AveragePoolParameters, layer, x))


@reads("L2_POOL_2D", options="Pool2DOptions")
def read_l2_pool(layer: OperatorView, x: Value) -> Value:
    require(x.dtype is FLOAT32, f"it pools {x.dtype}")
    return layer.activated(SqrtParameters()(_pooled(AveragePoolParameters, layer, mul(x, x))))
