"""Negative scales, which TFLite's kernels take and a QType doesn't have.

Such a channel is read with its scale and its integers both negated, which changes no product and so no result.
"""

import numpy as np
from attrs import evolve

from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import Array, QType
from graphrewrite.importers.tflite.model import Tensor


def negative_channels(tensor: Tensor | None) -> Array:
    qtype = tensor.type.qtype if tensor else None
    return np.array(qtype.scales if qtype else [1.0]) < 0


def with_positive_scales(data: Array, qtype: QType | None) -> tuple[Array, QType | None]:
    if qtype is None or min(qtype.scales) > 0:
        return data, qtype
    return negated(data, qtype, np.array(qtype.scales) < 0)


def negated(data: Array, qtype: QType, channels: Array) -> tuple[Array, QType]:
    """The same real numbers, with the opposite scale in the chosen channels.

    The least integer has no opposite. Weights that hold it move down by one, and so does their zero point. A bias has
    no zero point, and saturates.
    """
    scales, zero_points = qtype.arrays(data.ndim)
    chosen, least = channels.reshape(scales.shape), qtype.dtype.min
    others = tuple(axis for axis in range(data.ndim) if axis != qtype.axis)
    overflows = ((data == least).any(others).reshape(scales.shape) | (zero_points == least)) & (qtype.dtype.bits < 32)
    opposite = -np.maximum(data.astype(np.int64), least + 1 - overflows) - overflows
    return np.where(chosen, opposite, data).astype(data.dtype), evolve(
        qtype,
        scales=tuple(np.where(chosen, -scales, scales).ravel().tolist()),
        zero_points=tuple(np.where(chosen, -zero_points - overflows, zero_points).ravel().tolist()),
    )


def with_signs_changed(bias: Value, channels: Array) -> Value:
    """An integer bias with the chosen channels negated."""
    opposite = -np.maximum(bias.array, int(bias.dtype.min) + 1)
    return constant(np.where(channels, opposite, bias.array), bias.dtype, bias.qtype, bias.node.name)
