"""Matrix products."""

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.types import FLOAT32, INT4, INT8, INT16, UINT8, Layout, TensorType
from graphrewrite.generators.tflite.fallbacks import through_floats
from graphrewrite.generators.tflite.operators import weighted
from graphrewrite.importers.tflite.operators.linear import swapped
from graphrewrite.importers.tflite.operators.weighted import is_hybrid, is_symmetric
from graphrewrite.importers.tflite.spelling import emit
from graphrewrite.importers.tflite.table import writes
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.linear import FullyConnectedParameters, MatMulParameters, fully_connected
from graphrewrite.ops.movement import reshape


@writes(FullyConnectedParameters)
def write_fully_connected(node: FullyConnectedParameters, y: TensorType, *operands: Value) -> Value:
    x, weights, bias = weighted.parts(*operands)
    offsets_fit = is_symmetric(weights) or (x.dtype is INT8 and weights.qtype and weights.qtype.axis is None)
    if not (weighted.has_kernel(node, y, x, weights, bias) and offsets_fit):
        return through_floats(node, y, *operands)
    # The uint8 kernel always rounds once, and TensorFlow Lite Micro's int4 one has one scale.
    per_channel = weights.qtype and weights.qtype.axis is not None
    if (x.dtype is UINT8 and not node.rounds_once) or (weights.dtype is INT4 and per_channel):
        pixels, filters = (reshape(matrix, (-1, 1, 1, x.shape[-1])) for matrix in (x, weights))
        return reshape(conv(pixels, filters, bias, layout=Layout.NHWC, qtype=y.qtype), y.shape)
    if x.rank == 1:
        return reshape(node(reshape(x, (1, -1)), weights, bias), y.shape)
    source = weighted.unrounded(x, x.rank - 1) if is_hybrid(x, weights) else (x, False)
    if not source:
        return through_floats(node, y, *operands)
    options = {"keep_num_dims": x.rank > 2, "asymmetric_quantize_inputs": source[1]}
    return emit("FULLY_CONNECTED", y, source[0], weights, weighted.written_bias(node, y, x, weights, bias), **options)


@writes(MatMulParameters)
def write_matmul(node: MatMulParameters, y: TensorType, left: Value, right: Value) -> Value:
    if right.rank == 2 and right.data is not None:
        return fully_connected(left, swapped(right), qtype=y.qtype)
    require(y.rank <= 5, "TFLite multiplies matrices of rank 5 at most")
    require(y.dtype is FLOAT32 or y.qtype, "TFLite has no products of integers without a scale")
    alike = all(side.dtype is y.dtype and (not side.qtype or side.qtype.axis is None) for side in (left, right))
    if not (alike and y.dtype in (FLOAT32, INT8, INT16)):
        return through_floats(node, y, left, right)
    return emit("BATCH_MATMUL", y, left, right)
