"""Pools, means, quantized arithmetic, softmax and conversions equal the executor's."""

import math

import numpy as np
import pytest

from graphrewrite.core.types import INT8, INT16, UINT8, Layout, QRec, QType, TensorType
from graphrewrite.generators.c.microkernels.sums import Sum
from graphrewrite.ops.activation import clip
from graphrewrite.ops.binary import AddParameters, MulParameters, SubParameters
from graphrewrite.ops.conversion import dequantize, quantize
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters
from graphrewrite.ops.reduction import ReduceMeanParameters, ReduceSumParameters
from graphrewrite.ops.softmax import SoftmaxParameters
from tests.support.c import assert_matches_executor
from tests.support.layers import Layers


def perhaps_clipped(layers, y):
    return layers.pick(y, y, clip(y, 0), clip(y, -0.5, 1))


def random_pool(layers):
    kernel = layers.pick((2, 2), (3, 3), (1, 4), (5, 3))
    x = layers.input(
        layers.pick(1, 1, 2), kernel[0] + layers.between(0, 4), kernel[1] + layers.between(0, 4), layers.pick(1, 8, 11)
    )
    pads = layers.pick(((0, 0), (0, 0)), tuple((layers.between(0, n - 1), layers.between(0, n - 1)) for n in kernel))
    window = {"layout": Layout.NHWC, "strides": layers.pick((1, 1), (2, 2), kernel), "dilations": (1, 1), "pads": pads}
    qtype = layers.pick(None, None, layers.qtype())
    average = AveragePoolParameters(kernel, layers.pick(None, pads), qtype=qtype, **window)
    return perhaps_clipped(layers, layers.pick(average, MaxPoolParameters(kernel, qtype=qtype, **window))(x))


def random_reduction(layers):
    x = layers.input(layers.pick(1, 2), layers.between(1, 6), layers.between(1, 6), layers.between(1, 20))
    kind = layers.pick(ReduceMeanParameters, ReduceMeanParameters, ReduceSumParameters)
    return kind(layers.pick((1, 2), (1, 2), (1,), (2,), (3,)), layers.pick(True, False), qtype=layers.qtype())(x)


def random_binary(layers):
    left = layers.input(2, 5, 3, 9)
    right = layers.input(*layers.pick((2, 5, 3, 9), (2, 5, 3, 9), (9,), (9,), (1,), (2, 1, 1, 9), (5, 1, 1)))
    kind = layers.pick(AddParameters, SubParameters, MulParameters)
    return perhaps_clipped(layers, kind(qtype=layers.qtype())(*layers.pick((left, right), (right, left))))


def random_softmax(layers):
    x = layers.input(2, layers.pick(1, 3, 40), layers.pick(2, 12, 300), scale=layers.pick(0.01, 0.1, 0.6))
    usual = {"int8": QType.of(INT8, 1 / 256, -128), "int16x8": QType.of(INT16, 2**-15)}.get(layers.format)
    return SoftmaxParameters(
        layers.pick(1, 2, 2), layers.pick(1.0, 0.7), qtype=layers.pick(usual, layers.qtype(0.003))
    )(x)


@pytest.mark.parametrize("number_format", ["int8", "int16x8", "float32"])
@pytest.mark.parametrize("make", [random_pool, random_reduction, random_binary, random_softmax])
def test_random_layers(make, number_format):
    layers = Layers(0, number_format)
    assert_matches_executor(layers.build.graph(*(make(layers) for _ in range(12 if number_format == "int8" else 5))))


@pytest.mark.parametrize("flags", [("-O2",), ("-O0",), ("-O1", "-DGRAPHREWRITE_PORTABLE")])
def test_cortex_m4_blocks(flags):
    layers = Layers(1)
    outputs = [make(layers) for make in (random_pool, random_pool, random_reduction, random_binary) for _ in range(5)]
    assert_matches_executor(layers.build.graph(*outputs), "cortex-m4", flags=flags)


@pytest.mark.parametrize(
    ("number_format", "build"),
    [
        ("int8", {}),
        ("int8", {"flags": ("-O0",), "compiler": "clang-19"}),
        ("int8", {"flags": ("-O1", "-DGRAPHREWRITE_PORTABLE")}),
        ("int16x8", {}),
        ("float32", {"flags": ("-Os",)}),
    ],
)
def test_cortex_m55_blocks(number_format, build):
    layers = Layers(2, number_format)
    kinds = (random_pool, random_pool, random_reduction, random_binary, random_binary, random_softmax)
    graph = layers.build.graph(*(make(layers) for make in kinds for _ in range(5)))
    assert_matches_executor(graph, "cortex-m55", **build)


@pytest.mark.parametrize(
    ("target", "flags"), [("generic", ()), ("cortex-m55", ()), ("cortex-m55", ("-DGRAPHREWRITE_PORTABLE",))]
)
@pytest.mark.parametrize("ties_to_even", [False, True])
def test_quantize_at_ties_and_beyond_the_range(target, flags, ties_to_even):
    layers = Layers(format="float32")
    reals = np.float32(
        [*np.arange(-1100, 1100) / 8, 1e30, -1e30, 0.12499999, -0.12499999, math.inf, -math.inf, math.nan, 1e-42]
    )
    near_ties = ((np.arange(-260, 260) + 0.5) * np.float32(0.3)).astype(np.float32)
    reals = np.concatenate([reals, near_ties, np.nextafter(near_ties, 0), np.nextafter(near_ties, near_ties * 2)])
    x = layers.input(len(reals) // 2, 2)
    qtypes = [
        QType.of(INT8, 0.25, 3),
        QType.of(UINT8, 0.3, 100),
        QType.of(INT8, 0.3, -128),
        QType.of(INT16, 0.3),
        QType.of(INT16, [0.25, 0.001], [0, 7], axis=1),
    ]
    graph = layers.build.graph(*(quantize(x, qtype, ties_to_even) for qtype in qtypes))
    assert_matches_executor(graph, target, [[reals.reshape(x.shape)]], flags=("-O2", *flags))


@pytest.mark.parametrize("target", ["generic", "cortex-m55"])
def test_changes_of_quantization(target):
    layers = Layers()
    x, wide = layers.input(600, scale=0.5, zero_point=-3), layers.build.input(600, qtype=QType.of(INT16, 0.002))
    by_channel = layers.build.input(3, 50, qtype=QType.of(INT8, [0.1, 0.2, 0.3], [1, 2, 3], axis=0))
    qtypes = [QType.of(UINT8, 0.5, 125), QType.of(INT8, 0.5, 90), QType.of(INT8, 0.37, 9), QType.of(INT16, 0.003)]
    converted = [quantize(source, qtype) for source in (x, wide) for qtype in qtypes]
    assert_matches_executor(layers.build.graph(*converted, dequantize(x), dequantize(by_channel)), target, tolerance=0)


@pytest.mark.parametrize("target", ["generic", "cortex-m55"])
def test_sums_of_every_pair_of_operands(target):
    """Equal scales put many sums on ties, which no linear form rounds as TFLM does."""
    layers = Layers(3)
    a, b = layers.input(256, 256, scale=0.02), layers.input(256, 256, scale=0.02)
    c = layers.input(256, 256)
    sums = [
        AddParameters(qtype=layers.qtype(0.04, 5))(a, b),
        *(AddParameters(qtype=layers.qtype())(a, c) for _ in range(4)),
    ]
    rows, columns = np.indices((256, 256)) - 128
    assert_matches_executor(layers.build.graph(*sums), target, samples=[[rows, columns, columns]])


@pytest.mark.parametrize(("target", "most"), [("cortex-m4", 7.5), ("cortex-m55", 4)])
def test_products_of_every_pair_of_operands_by_channel(target, most):
    """Scales that are powers of two put many products on ties."""
    layers = Layers(5)
    x, factors = layers.input(256, 256, scale=1, zero_point=3), layers.input(256, scale=1, zero_point=-128)
    products = [MulParameters(qtype=layers.qtype(scale))(factors, x) for scale in (8, 100, 256, 4096)]
    rows, columns = np.indices((256, 256)) - 128
    outcome = assert_matches_executor(layers.build.graph(*products), target, [[rows, columns[0]]])
    assert outcome.time < most * 4 * x.size


def test_most_sums_have_a_perfect_linear_form():
    layers = Layers(1)
    perfect = 0
    for _ in range(10):
        a, b, y = (TensorType.quantized((100,), layers.qtype()) for _ in range(3))
        perfect += Sum(AddParameters(), QRec((a, b), (y,)), -128, 127).fit.doubt == 0
    assert perfect >= 5
