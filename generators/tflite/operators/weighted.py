"""What convolutions and fully connected layers share: the types that their weights and biases may have."""

import numpy as np
from attrs import evolve

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value, qrec_of
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT32, INT4, INT8, INT16, INT32, INT64, UINT8, TensorType
from graphrewrite.importers.tflite.layer import folded
from graphrewrite.importers.tflite.operators.weighted import BIASES, WEIGHTS
from graphrewrite.importers.tflite.signs import negated
from graphrewrite.ops.accumulation import Accumulating, with_scale_of_sums
from graphrewrite.ops.hybrid import DynamicRoundParameters


def parts(
    x: Value, weights: Value, bias: Value | None = None, *, takes_int4: bool = True
) -> tuple[Value, Value, Value | None]:
    """The operands to write. Narrow weights become int8, but for int4 under an int8 input, which stays packed."""
    narrow = weights.dtype.bits < 8 and not (takes_int4 and weights.dtype is INT4 and x.dtype is INT8)
    if narrow and weights.qtype and weights.data is not None:
        weights = constant(weights.data, qtype=evolve(weights.qtype, dtype=INT8), name=weights.node.name)
    return x, weights, bias


def unrounded(x: Value, axis: int) -> tuple[Value, bool] | None:
    """What a hybrid layer's input was before its rounding, and whether that is asymmetric."""
    if isinstance(x.node, DynamicRoundParameters) and x.node.axis == axis and x.draft:
        return x.draft.operands[0], x.node.asymmetric
    return None


def is_symmetric(weights: Value) -> bool:
    return weights.qtype is None or weights.dtype is UINT8 or not any(weights.qtype.zero_points)


def can_be_symmetric(x: Value, weights: Value, bias: Value | None) -> bool:
    """Whether the weights can be stored with no zero point. One of -1 is stored as a negative scale."""
    qtype, constant_parts = weights.qtype, all(part.data is not None for part in (weights, bias) if part)
    if is_symmetric(weights) or qtype is None:
        return True
    return constant_parts and x.dtype is INT8 and qtype.axis is not None and set(qtype.zero_points) <= {0, -1}


def has_kernel(node: Accumulating, y: TensorType, x: Value, weights: Value, bias: Value | None) -> bool:
    """Whether TFLite computes the layer in these types."""
    if x.dtype.is_float:
        return y.dtype is FLOAT32 and weights.dtype in WEIGHTS[FLOAT32] and is_symmetric(weights)
    require(x.qtype and weights.qtype, "TFLite has no products of integers without a scale")
    return (
        y.dtype is x.dtype
        and weights.dtype in WEIGHTS.get(x.dtype, ())
        and weights.dtype is not INT16
        and (bias is None or bias.dtype in BIASES[x.dtype])
        and (x.dtype is not INT16 or not (x.type.zero_point or y.zero_point))
        and (x.dtype is not UINT8 or weights.per_tensor)
    )


def written(node: Accumulating, y: TensorType, x: Value, weights: Value, bias: Value | None) -> tuple[Value, Value]:
    """The weights and the bias, as the file holds them."""
    bias = _checked_bias(node, y, x, weights, bias)
    if is_symmetric(weights) or not (weights.qtype and bias.qtype) or weights.qtype.axis is None:
        return weights, bias
    channels = np.array(weights.qtype.zero_points) == -1
    # Inverting the bits of w gives -(w + 1), which always fits.
    flipped = np.where(channels.reshape(-1, *[1] * (weights.rank - 1)), ~weights.array, weights.array)
    scales = tuple(np.where(channels, -1, 1) * np.array(weights.qtype.scales))
    qtype = evolve(weights.qtype, scales=scales, zero_points=(0,) * len(scales))
    data, bias_qtype = negated(folded(bias).array, bias.qtype, channels)
    return constant(flipped, qtype=qtype, name=weights.node.name), constant(data, qtype=bias_qtype)


def _checked_bias(node: Accumulating, y: TensorType, x: Value, weights: Value, bias: Value | None) -> Value:
    """The bias as runtimes check it: present, and with the scale of the sums."""
    if not (x.qtype and weights.qtype):
        return bias or constant(np.zeros(y.shape[-1]), FLOAT32)
    if bias is None:
        bias = constant(np.zeros(y.shape[-1]), INT64 if node.wide(qrec_of([x, weights], [])) else INT32)
    return with_scale_of_sums(bias, x.qtype, weights.qtype)
