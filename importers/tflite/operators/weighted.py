"""What convolutions and fully connected layers share: the types that their weights and biases may have."""

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.types import FLOAT32, INT4, INT8, INT16, INT32, INT64, UINT8
from graphrewrite.importers.tflite.layer import OperatorView

WEIGHTS = {FLOAT32: (FLOAT32, INT8, INT4), INT8: (INT8, INT4), INT16: (INT8, INT4, INT16), UINT8: (UINT8,)}
BIASES = {FLOAT32: (FLOAT32,), INT8: (INT32,), INT16: (INT32, INT64), UINT8: (INT32,)}


def is_hybrid(x: Value, weights: Value) -> bool:
    return x.dtype.is_float and weights.qtype is not None


def check_types(layer: OperatorView, x: Value, weights: Value, bias: Value | None) -> None:
    require(weights.dtype in WEIGHTS.get(x.dtype, ()), f"it has {x.dtype} input and {weights.dtype} weights")
    require(bias is None or bias.dtype in BIASES[x.dtype], f"it has {x.dtype} input and a bias of another kind")
    require(x.dtype.is_float == layer.result.dtype.is_float, f"it has {x.dtype} input and {layer.result.dtype} output")
    require(all(t.qtype or t.dtype.is_float for t in (x, weights, layer.result)), "its integers have no scale")


def is_symmetric(weights: Value) -> bool:
    return weights.qtype is None or weights.dtype is UINT8 or not any(weights.qtype.zero_points)
