"""What is particular to Helium: offsets that don't reach, offset products, averages by a reciprocal, and long sums."""

import numpy as np
import pytest

from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT8, Layout, QType
from graphrewrite.generators.c.targets.cortex_m55.cursor import walk
from graphrewrite.ops.activation import SigmoidParameters, TanhParameters
from graphrewrite.ops.binary import MulParameters
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.movement import reshape
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters, pool
from tests.c_kernels.test_filters import random_stage
from tests.support.c import assert_matches_executor, compile_c, random_samples
from tests.support.layers import Layers


def test_a_walk_visits_its_offsets_within_reach():
    random = np.random.default_rng(0)
    for _ in range(300):
        size, pitch = (int(random.choice(choices)) for choices in ([1, 2, 4], [1, 8, 64, 127, 128, 255, 900]))
        offsets = (random.integers(0, 5, random.integers(1, 9)) * pitch * size).tolist()
        end, at = [None, 0, 8 * size, 300 * size][random.integers(4)], 0
        for offset, access in zip(offsets, walk("r0", offsets, size, end), strict=True):
            immediate = int(access.operand.partition("#")[2].rstrip("]!"))
            afterwards = access.operand.startswith("[r0],")
            at += access.before
            assert abs(immediate) <= 127 * size
            assert at + (0 if afterwards else immediate) == offset
            at += access.after + (immediate if afterwards or access.operand.endswith("!") else 0)
        assert end in (None, at)


@pytest.mark.parametrize("number_format", ["int8", "int16x8", "float32"])
def test_pixels_far_apart(number_format):
    layers = Layers(0, number_format)
    depthwise = [(64, (3, 3), 1), (131, (3, 3), 2), (300, (5, 5), 1), (4200, (2, 2), 1)]
    outputs = [
        layers.conv(layers.input(1, 3, 11, channels), channels, kernel, groups=channels, strides=(stride, stride))
        for channels, kernel, stride in depthwise
    ]
    outputs += [layers.conv(layers.input(1, 2, 3, 4500), 5), layers.conv(layers.input(1, 1, 5, 3), 4300)]
    outputs += [layers.conv(layers.input(1, 4, 300, 20), 3, (3, 3), strides=(1, 7))]
    graph = layers.build.graph(*outputs)
    assert_matches_executor(graph, "cortex-m55", random_samples(graph, 1))


def test_depthwise_products_at_their_extremes():
    layers = Layers()
    signs = np.concatenate([np.zeros((2, 3, 3, 1)), np.ones((2, 3, 3, 1)), layers.random.integers(0, 2, (20, 3, 3, 1))])
    weights = constant(np.where(signs, 127, -128), qtype=QType.of(INT8, np.linspace(1e-3, 2e-3, 24), axis=0))
    x = layers.input(1, 6, 6, 24, scale=0.02, zero_point=0)
    graph = layers.build.graph(conv(x, weights, groups=24, layout=Layout.NHWC, qtype=layers.qtype(0.05, 0)))
    ends = [np.full(x.shape, -128), np.full(x.shape, 127), layers.random.choice([-128, 127], x.shape)]
    assert_matches_executor(graph, "cortex-m55", [[each] for each in ends])


def test_averages_at_ties():
    layers = Layers()
    x = layers.input(1, 12, 12, 70, zero_point=0)
    kernels = [(1, 2), (2, 3), (5, 6), (12, 12)]
    graph = layers.build.graph(*(pool(AveragePoolParameters, x, kernel, layout=Layout.NHWC) for kernel in kernels))
    near_ends = [layers.random.integers(low, low + 2, x.shape) for low in (-128, -1, 126)]
    assert_matches_executor(graph, "cortex-m55", [[each] for each in near_ends])


@pytest.mark.parametrize("flags", [(), ("-DGRAPHREWRITE_PORTABLE",)])
def test_sums_of_more_than_32_bits_stay_in_vectors(flags):
    layers = Layers(1, "int16x8")
    graph = layers.build.graph(layers.conv(layers.input(1, 3, 3, 301), 10, (3, 3)))
    outcome = assert_matches_executor(graph, "cortex-m55", flags=("-O2", *flags))
    assert flags or outcome.time < 0.45 * 9 * 9 * 301 * 10


@pytest.mark.parametrize("flags", [(), ("-DGRAPHREWRITE_PORTABLE",)])
def test_activations_are_looked_up_in_vectors(flags):
    layers = Layers(2)
    x = layers.input(1, 9, 9, 13)
    gate = SigmoidParameters(qtype=layers.qtype(1 / 256, -128))(x)
    graph = layers.build.graph(MulParameters(qtype=layers.qtype())(x, gate), TanhParameters(qtype=layers.qtype())(x))
    outcome = assert_matches_executor(graph, "cortex-m55", flags=("-O2", *flags))
    assert flags or outcome.time < x.size


@pytest.mark.parametrize(("channels", "flags"), [(1, ()), (2, ()), (7, ()), (7, ("-DGRAPHREWRITE_PORTABLE",))])
def test_stripes_feed_a_fully_connected_layer(channels, flags):
    layers = Layers(3)
    features = layers.conv(layers.input(1, 12, 10, 1), 14, (3, 3))
    graph = layers.build.graph(layers.fully_connected(reshape(features, (1, features.size)), channels))
    assert compile_c(graph, "cortex-m55", least_ram=True).report["arena_bytes"] < features.size / 2
    assert_matches_executor(graph, "cortex-m55", least_ram=True, flags=("-O2", *flags))


def test_padded_windows_of_a_short_sequence():
    """GCC 12 vectorizes the choice between input and padding with a wrong mask, unless it is stopped."""
    layers = Layers(0, "int16x8")
    y = layers.conv(layers.input(1, 3, 1, 54), 16, (4, 1), strides=(2, 1))
    assert_matches_executor(layers.build.graph(y), "cortex-m55")


def whole_vector_layers(layers):
    """Windows that a sweep reads in place, near and far apart, and lone pixels with eight channels to a record."""
    windows = [(16, 9, {}), (32, 70, {}), (16, 200, {}), (16, 11, {"dilations": (1, 2), "strides": (1, 2)})]
    for channels, columns, window in windows:
        yield layers.conv(layers.input(1, 4, columns, channels), 7, (3, 3), **window, **random_stage(layers))
    yield layers.conv(layers.input(1, 3, 9, 32), 8, (2, 2), groups=2, **random_stage(layers))
    for depth in (5, 64, 70, 333):
        yield layers.fully_connected(layers.input(1, depth), 24, **random_stage(layers))


@pytest.mark.parametrize(("number_format", "compiler"), [("int8", None), ("int16x8", "clang-19"), ("int4", None)])
def test_windows_of_whole_vectors(number_format, compiler):
    layers = Layers(4, number_format)
    graph = layers.build.graph(*whole_vector_layers(layers))
    assert_matches_executor(graph, "cortex-m55", random_samples(graph, 1), compiler=compiler)


def test_a_striped_pool_of_whole_vectors_builds_without_warnings():
    layers = Layers()
    x = layers.build.input(1, 24, 10, 24)
    y = pool(MaxPoolParameters, pool(MaxPoolParameters, x, 3, pads=1, layout=Layout.NHWC), 2, layout=Layout.NHWC)
    graph = layers.build.graph(y)
    assert "c += 1)" not in "".join(map(str, compile_c(graph, "cortex-m55", ram="min").files.values()))
    assert_matches_executor(graph, "cortex-m55", random_samples(graph, 1), ram="min")
