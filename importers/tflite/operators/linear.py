"""Matrix products."""

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.types import FLOAT32, UINT8
from graphrewrite.importers.tflite.layer import OperatorView, check_alike, check_rank, folded
from graphrewrite.importers.tflite.operators import weighted
from graphrewrite.importers.tflite.table import reads
from graphrewrite.ops.hybrid import DynamicRoundParameters
from graphrewrite.ops.linear import FullyConnectedParameters, MatMulParameters
from graphrewrite.ops.movement import reshape, swapped


@reads("FULLY_CONNECTED")
def read_fully_connected(layer: OperatorView, x: Value, weights: Value, bias: Value | None = None) -> Value:
    check_rank(2, weights)
    weighted.check_types(layer, x, weights, bias)
    bias = weighted.bias_for_weights(layer, bias)
    require(layer["weights_format"] == 0, "its weights are shuffled")
    depth = weights.shape[1]
    if x.shape[-1:] != (depth,) or not (x.rank == 2 or layer["keep_num_dims"]):
        x = reshape(x, (-1, depth))
    if weighted.is_hybrid(x, weights):
        x = DynamicRoundParameters(axis=x.rank - 1, asymmetric=bool(layer["asymmetric_quantize_inputs"]))(x)
    if bias and bias.rank != 1:
        bias = folded(reshape(bias, (-1,)))
    return layer.activated(FullyConnectedParameters(qtype=layer.qtype, rounds_once=x.dtype is UINT8)(x, weights, bias))


@reads("BATCH_MATMUL")
def read_matmul(layer: OperatorView, left: Value, right: Value) -> Value:
    left, right = (folded(swapped(side)) if layer[flag] else side for side, flag in ((left, "adj_x"), (right, "adj_y")))
    if left.dtype is FLOAT32 and right.qtype and left.rank:
        left = DynamicRoundParameters(left.rank - 1, bool(layer["asymmetric_quantize_inputs"]))(left)
        return MatMulParameters()(left, right)
    check_alike(left, right, layer.result)
    return MatMulParameters(qtype=layer.qtype)(left, right)
