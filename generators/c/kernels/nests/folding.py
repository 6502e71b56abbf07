"""From a layer's operands to `Filters`."""

from typing import Any

import numpy as np
from attrs import evolve

from graphrewrite.core.fixedpoint import Rounding, centred
from graphrewrite.core.matcher import Declined, require
from graphrewrite.core.node import qrec_of
from graphrewrite.core.types import FLOAT32, INT8, INT32, Array, TensorType
from graphrewrite.generators.c.kernel import Layer
from graphrewrite.generators.c.microkernels.filters import Filters, Scaling
from graphrewrite.ops.accumulation import Accumulating
from graphrewrite.ops.activation import ClipParameters

_EIGHTH = (1 << 30, -2)
"""A multiplier and a shift that every form of epilogue takes."""


def result_bounds(layer: Layer[Any]) -> tuple[float, float]:
    """The least and the greatest stored result, with the layer's activation applied."""
    return bounds_of(layer.outputs[0].type, layer.activation)


def bounds_of(result: TensorType, activation: object) -> tuple[float, float]:
    if activation is None:
        return result.dtype.min, result.dtype.max
    if not isinstance(activation, ClipParameters):
        raise Declined("only a clip can be fused")
    return activation.integer_bounds(result.qtype) if result.qtype else (activation.low, activation.high)


def filters_of(layer: Layer[Accumulating]) -> Filters:
    """The filters, with a run for each tap. The weights' first axis is output channels, and their last the input's."""
    x, weights, *bias = layer.inputs
    (y,), qrec = layer.outputs, qrec_of(layer.inputs, layer.outputs)
    require(all(operand.data is not None for operand in (weights, *bias)), "its weights and bias are not constants")
    require(x.size and y.size, "it is empty")
    shape = (weights.shape[0], -1, weights.shape[-1])
    low, high = result_bounds(layer)
    if x.dtype is y.dtype is FLOAT32:
        offsets = bias[0].type.real(bias[0].array) if bias else np.zeros(shape[0])
        reals = weights.type.real(weights.array).astype(np.float32).reshape(shape)
        return Filters(reals, offsets.astype(np.float32), x.dtype.numpy, y.dtype.numpy, low, high)
    if y.dtype is INT32 and not qrec.quantized:
        return _bare_sums(layer, weights.array.reshape(shape))
    require(layer.op.has_integer_form(qrec), "it is neither float32 nor quantized throughout")
    require(max(x.dtype.bits, y.dtype.bits) <= 16, "its activations have more than 16 bits")
    integers, padding = centred(weights.array, qrec.in_q(1)).reshape(shape), qrec.in_q().zero_point
    require(integers.min() >= -(2**15) and integers.max() < 2**15, "its weights have more than 16 bits")
    folded = (bias[0].array.astype(np.int64) if bias else 0) - padding * integers.sum(axis=(1, 2))
    scaling = Scaling(*layer.op.rescale(qrec), qrec.out_q().zero_point)
    filters = Filters(integers.astype(np.int32), folded, x.dtype.numpy, y.dtype.numpy, low, high, padding, scaling)
    return _with_plain_constants(evolve(filters, small_code=layer.small_code), scaling)


def _bare_sums(layer: Layer[Accumulating], integers: Array) -> Filters:
    """Of plain integers, as in a hybrid layer. Narrower weights have kernels that pack them."""
    x, weights, *bias = layer.inputs
    plain = weights.dtype is INT8 and x.dtype.numpy in (np.int8, np.int16) and not (bias or layer.activation)
    require(plain, "it is neither float32 nor quantized throughout")
    zeros = np.zeros(len(integers), np.int64)
    unit = Scaling(zeros + (1 << 30), zeros + 1, Rounding.ONCE, 0)
    filters = Filters(
        integers.astype(np.int32), zeros, x.dtype.numpy, INT32.numpy, INT32.min, INT32.max, 0, unit, bits=x.dtype.bits
    )
    require(filters.sums_fit(32), "its sums may overflow")
    return filters


def _with_plain_constants(filters: Filters, scaling: Scaling) -> Filters:
    """Gives the channels whose result is constant zero weights, and an ordinary scale and bias.

    Training leaves such channels with tiny scales and huge biases, and one would deny the layer its fastest kernels.
    """
    least, greatest = (np.clip(scaling(sums), int(filters.low), int(filters.high)) for sums in filters.sum_range)
    constant = least == greatest
    if not constant.any() or np.ptp(scaling.multiplier) == np.ptp(scaling.shift) == 0:
        return filters
    multiplier, shift = _EIGHTH
    return evolve(
        filters,
        weights=np.where(constant[:, None, None], 0, filters.weights),
        bias=np.where(constant, 8 * (least - scaling.zero_point), filters.bias),
        rescale=evolve(
            scaling,
            multiplier=np.where(constant, multiplier, scaling.multiplier),
            shift=np.where(constant, shift, scaling.shift),
        ),
    )
