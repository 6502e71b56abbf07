"""Matrix products."""

import math

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.types import FLOAT32, INT4, INT8, INT16, INT32, UINT8, Layout, TensorType
from graphrewrite.generators.tflite.fallbacks import through_floats
from graphrewrite.generators.tflite.operators import weighted
from graphrewrite.generators.tflite.ranks import MOST_AXES, expanded
from graphrewrite.importers.tflite.layer import folded
from graphrewrite.importers.tflite.operators.weighted import is_hybrid
from graphrewrite.importers.tflite.spelling import emit
from graphrewrite.importers.tflite.table import writes
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.linear import FullyConnectedParameters, MatMulParameters, fully_connected
from graphrewrite.ops.movement import reshape, swapped


def _needs_convolution(node: FullyConnectedParameters, x: Value, weights: Value, bias: Value | None) -> bool:
    """Whether the layer must become a 1x1 convolution to give its results on every runtime."""
    if x.dtype is UINT8:  # The uint8 kernel always rounds once.
        return not node.rounds_once
    if x.dtype is INT16 and bias and bias.dtype is INT32:  # CMSIS-NN reads that bias as int64.
        return True
    # The int4 kernels, and CMSIS-NN's int16 one, have one scale for all channels.
    return weights.per_channel and (weights.dtype is INT4 or x.dtype is INT16)


@writes(FullyConnectedParameters)
def write_fully_connected(node: FullyConnectedParameters, y: TensorType, *operands: Value) -> Value:
    x, weights, bias = weighted.parts(*operands)
    offsets_fit = weighted.can_be_symmetric(x, weights, bias) or (x.dtype is INT8 and weights.per_tensor)
    if not (weighted.has_kernel(node, y, x, weights, bias) and offsets_fit):
        return through_floats(node, y, *operands)
    if _needs_convolution(node, x, weights, bias):
        pixels, filters = (reshape(matrix, (-1, 1, 1, x.shape[-1])) for matrix in (x, weights))
        return reshape(conv(pixels, filters, bias, layout=Layout.NHWC, qtype=y.qtype), y.shape)
    if x.rank == 1 or (x.rank > MOST_AXES and not is_hybrid(x, weights)):
        return reshape(node(reshape(x, (-1, x.shape[-1])), weights, bias), y.shape)
    source = weighted.unrounded(x, x.rank - 1) if is_hybrid(x, weights) else (x, False)
    if not source:
        return through_floats(node, y, *operands)
    # With one scale and more than two axes, CMSIS-NN's int8 kernel fails an assertion and drops the weights' offset.
    one_scale = x.dtype is weights.dtype is INT8 and weights.per_tensor
    flat = y.with_shape((math.prod(y.shape[:-1]), y.shape[-1])) if one_scale and x.shape[-1] % 4 == 0 else y
    options = {"keep_num_dims": flat.rank > 2, "asymmetric_quantize_inputs": source[1]}
    weights, bias = weighted.written(node, y, x, weights, bias)
    written = emit("FULLY_CONNECTED", flat, source[0], weights, bias, **options)
    return written if flat == y else reshape(written, y.shape)


def _in_one_batch(x: Value, y: TensorType) -> Value:
    matrix = x.shape[-2:]
    return reshape(x if x.size == math.prod(matrix) else expanded(x, y.shape[:-2] + matrix), (-1, *matrix))


@writes(MatMulParameters)
def write_matmul(node: MatMulParameters, y: TensorType, left: Value, right: Value) -> Value:
    if right.rank == 2 and right.data is not None:
        return fully_connected(left, folded(swapped(right)), qtype=y.qtype)
    if y.rank > MOST_AXES:
        return reshape(node(*(_in_one_batch(side, y) for side in (left, right))), y.shape)
    require(y.dtype is FLOAT32 or y.qtype, "TFLite has no products of integers without a scale")
    alike = all(side.dtype is y.dtype and not side.per_channel for side in (left, right))
    if not (alike and y.dtype in (FLOAT32, INT8, INT16)):
        return through_floats(node, y, left, right)
    return emit("BATCH_MATMUL", y, left, right)
