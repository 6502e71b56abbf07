"""Written files keep to what tflite-micro's CMSIS-NN kernels compute rightly. No registry has that build to run."""

import pytest

from graphrewrite.core.builder import Builder
from graphrewrite.core.types import INT4, INT8, INT16, INT64, QType
from graphrewrite.generators.tflite.writer import to_bytes
from graphrewrite.importers.tflite.parse import parse
from graphrewrite.importers.tflite.reader import from_bytes
from graphrewrite.ops.softmax import SoftmaxParameters
from tests.support.tflite import assert_executor_matches
from tests.support.tflite_cases import MAKERS, cases


def convolution(layer, x, weights, bias):
    return x.shape[3] == weights.shape[3] or not (x.dtype is INT16 or weights.dtype is INT4)


def depthwise(layer, x, weights, bias):
    plain = [layer.options[name] for name in ("depth_multiplier", "dilation_h_factor", "dilation_w_factor")] == [1] * 3
    return weights.dtype is not INT4 or x.shape[3] % 2 == 0 or (plain and x.shape[0] == 1)


def fully_connected(layer, x, weights, bias):
    if x.dtype is INT16:
        return weights.qtype.axis is None and bias.dtype is INT64
    if weights.dtype is INT4:
        return weights.qtype.axis is None
    return weights.qtype.axis is not None or layer.outputs[0].type.rank == 2 or x.shape[-1] % 4


def transposed(layer, shape, weights, x, bias):
    return x.dtype is not INT8 or (
        weights.shape[1] >= layer.options["stride_h"] and weights.shape[2] >= layer.options["stride_w"]
    )


def choice(layer, *operands):
    y = layer.outputs[0].type
    return y.dtype is not INT8 or all(x.size in (1, y.size, x.shape[-1]) for x in operands if x.rank)


def movement(layer, x, *rest):
    return x.dtype is not INT8 or x.rank <= 4


LIMITS = {
    "CONV_2D": convolution,
    "DEPTHWISE_CONV_2D": depthwise,
    "FULLY_CONNECTED": fully_connected,
    "TRANSPOSE_CONV": transposed,
    "MAXIMUM": choice,
    "MINIMUM": choice,
    "TRANSPOSE": movement,
    "PAD": movement,
}


@pytest.mark.parametrize(("code", "kind"), [key for key in MAKERS if key[0] in LIMITS and key[1].startswith("int")])
def test_each_written_operator_is_within_the_kernels_limits(code, kind):
    for case in cases(code, kind, 12):
        for layer in parse(to_bytes(from_bytes(case.data))).subgraphs[0].operators:
            if layer.code in LIMITS:
                assert LIMITS[layer.code](layer, *(tensor.type for tensor in layer.inputs)), layer


def test_an_int16_softmax_of_one_value_is_computed_in_floats():
    build = Builder()
    x = build.input(5, 1, qtype=QType.of(INT16, 3e-4))
    graph = build.graph(SoftmaxParameters(1, qtype=QType.of(INT16, 2**-15))(x))
    assert [layer.code for layer in parse(to_bytes(graph)).subgraphs[0].operators] == [
        "DEQUANTIZE",
        "SOFTMAX",
        "QUANTIZE",
    ]
    assert_executor_matches(graph)
