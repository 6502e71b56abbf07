"""What convolutions and fully connected layers share: the types that their weights and biases may have."""

from graphrewrite.core.errors import check
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.types import FLOAT32, INT4, INT8, INT16, INT32, INT64, UINT8
from graphrewrite.importers.tflite.layer import OperatorView, known
from graphrewrite.importers.tflite.signs import negative_channels, with_signs_changed

WEIGHTS = {FLOAT32: (FLOAT32, INT8, INT4), INT8: (INT8, INT4), INT16: (INT8, INT4, INT16), UINT8: (UINT8,)}
BIASES = {FLOAT32: (FLOAT32,), INT8: (INT32,), INT16: (INT32, INT64), UINT8: (INT32,)}


def is_hybrid(x: Value, weights: Value) -> bool:
    return x.dtype.is_float and weights.qtype is not None


def check_types(layer: OperatorView, x: Value, weights: Value, bias: Value | None) -> None:
    require(weights.dtype in WEIGHTS.get(x.dtype, ()), f"it has {x.dtype} input and {weights.dtype} weights")
    require(bias is None or bias.dtype in BIASES[x.dtype], f"it has {x.dtype} input and a bias of another kind")
    require(x.dtype.is_float == layer.result.dtype.is_float, f"it has {x.dtype} input and {layer.result.dtype} output")
    require(all(t.qtype or t.dtype.is_float for t in (x, weights, layer.result)), "its integers have no scale")


def has_no_zero_points(layer: OperatorView) -> bool:
    """Whether the file's weights are symmetric. Those that are read may not be, if their scales were negative."""
    weights = layer.operator.inputs[1]
    qtype = weights.type.qtype if weights else None
    return qtype is None or qtype.dtype is UINT8 or not any(qtype.zero_points)


def bias_for_weights(layer: OperatorView, bias: Value | None) -> Value | None:
    """Kernels ignore a bias's scale, so its signs must change where those of the weights have, and nowhere else."""
    of_weights, of_bias = (negative_channels(layer.operator.inputs[place]) for place in (1, -1))
    if bias is None or bias.dtype.is_float or not (of_weights.any() or of_bias.any()):
        return bias
    check({of_weights.size, of_bias.size} <= {1, known(bias, "bias").size}, "its bias doesn't fit its weights")
    return with_signs_changed(bias, of_weights != of_bias)
