"""The Cortex-M4's own kernels, and those that spend spare RAM and flash."""

import math
import re

import numpy as np
import pytest

from graphrewrite.core.fixedpoint import Rounding
from graphrewrite.generators.c.microkernels.filters import Filters, Scaling
from graphrewrite.generators.c.targets.cortex_m4.fitting import fit
from graphrewrite.ops.binary import AddParameters
from tests.c_kernels.test_filters import random_graph, random_stage
from tests.support.c import assert_matches_executor, compile_c, random_samples
from tests.support.layers import Layers

ROOMY = {"ram": 1 << 20, "max_flash": 1 << 21}
PORTABLE = {"flags": ("-O1", "-DGRAPHREWRITE_PORTABLE")}


def kernels_of(graph, **options):
    return compile_c(graph, "cortex-m4", **options).files["model_kernels.h"]


@pytest.mark.parametrize("rounding", [Rounding.TWICE, Rounding.ONCE])
def test_a_fitted_line_gives_the_result_of_every_sum(rounding):
    random, int8, fitted = np.random.default_rng(0), np.dtype(np.int8), 0
    for _ in range(20):
        weights = random.integers(-127, 128, (3, 1, 4)).astype(np.int32)
        zero_point = int(random.choice([-128, -128, 5]))
        scaling = Scaling(random.integers(2**30, 2**31, 3), random.integers(-9, -2, 3), rounding, zero_point)
        filters = Filters(weights, random.integers(-9000, 9000, 3), int8, int8, -128, 127, 0, scaling)
        if line := fit(filters, scaling):
            least, greatest = filters.sum_range
            sums = np.minimum(least + np.arange((greatest - least).max() + 1)[:, None], greatest)
            results = (((sums + line.nudge) * line.multiplier >> 32) + line.offset) >> line.shift
            np.testing.assert_array_equal(results.clip(-128, 127), scaling(sums).clip(-128, 127))
            fitted += 1
    assert fitted >= 10


def three_by_three(layers, rows, columns, channels):
    pads = layers.pick("same", "same", 0, ((1, 0), (0, 1)))
    x = layers.input(1, layers.between(3, rows), layers.between(3, columns), layers.pick(*channels))
    return x, {"kernel": (3, 3), "pads": pads, **random_stage(layers), "gain": layers.pick(1, 1, 3)}


def depthwise_layers(seed, count):
    layers = Layers(seed)
    windows = [three_by_three(layers, 7, 30, (2, 5, 16)) for _ in range(count)]
    strides = [layers.pick((1, 1), (2, 2), (1, 2), (3, 1)) for _ in windows]
    outputs = [
        layers.conv(x, x.shape[-1], groups=x.shape[-1], strides=stride, **window)
        for (x, window), stride in zip(windows, strides, strict=True)
    ]
    return layers.build.graph(*outputs)


@pytest.mark.parametrize(("seed", "count", "build"), [(0, 16, {}), (1, 4, PORTABLE)])
def test_depthwise_layers_by_rows(seed, count, build):
    graph = depthwise_layers(seed, count)
    assert "depthwise_row_" in kernels_of(graph)
    assert_matches_executor(graph, "cortex-m4", **build)


def test_depthwise_layers_by_rows_in_stripes():
    layers = Layers(2)
    x = layers.input(1, 21, 9, 2)
    for strides in [(1, 1), (2, 2)]:
        x = layers.conv(layers.conv(x, 24), 24, (3, 3), groups=24, strides=strides, bounds=(0, math.inf))
        x = layers.conv(x, 3)
    graph = layers.build.graph(x)
    assert any("stripe_rows" in layer for layer in compile_c(graph, "cortex-m4", least_ram=True).report["layers"])
    assert_matches_executor(graph, "cortex-m4", least_ram=True)


def winograd_layers(seed, count):
    layers = Layers(seed)
    outputs = []
    for number in range(count):
        x, window = three_by_three(layers, 4, 4, (16, 23, 70))
        x = layers.input(1, x.shape[1] + 5, layers.between(8, 14), x.shape[-1])
        y = layers.conv(x, layers.between(15, 22), **window)
        outputs.append(y if number % 2 else AddParameters(qtype=layers.qtype())(y, layers.input(*y.shape)))
    return layers.build.graph(*outputs)


@pytest.mark.parametrize(("seed", "count", "build"), [(0, 5, {}), (1, 2, PORTABLE)])
def test_winograd_is_exact(seed, count, build):
    graph = winograd_layers(seed, count)
    assert "winograd" not in kernels_of(graph, ram=1 << 20)
    assert "winograd" in kernels_of(graph, **ROOMY)
    assert_matches_executor(graph, "cortex-m4", **ROOMY, **build)


def test_winograd_is_exact_at_the_extremes():
    """Inputs at the ends of their range, in the signs of a row of the transform, give its largest values."""
    layers = Layers(3)
    graph = layers.build.graph(layers.conv(layers.input(1, 14, 14, 16), 16, (3, 3), pads=0))
    signs = np.array([[1, 1, -1, 1, 1, 1], [1, -1, -1, 1, 1, 1], [1, 1, -1, -1, 1, 1]])
    planes = [sign * np.outer(np.resize(row, 14), np.resize(row, 14)) for row in signs for sign in (1, -1)]
    samples = [
        [np.broadcast_to(np.where(p > 0, 127, -128)[..., None], (1, 14, 14, 16)).astype(np.int8)] for p in planes
    ]
    assert_matches_executor(graph, "cortex-m4", samples, **ROOMY)


@pytest.mark.parametrize("number_format", ["int8", "int16x8"])
def test_random_layers_with_ram_to_spare(number_format):
    assert_matches_executor(random_graph(50, number_format, 3), "cortex-m4", ram=1 << 20)


@pytest.mark.parametrize(
    ("number_format", "kernel", "pads", "depth", "build"),
    [
        ("int8", (1, 1), 0, 65, {}),
        ("int8", (3, 3), "same", 18, {}),
        ("int8", (2, 3), 0, 33, PORTABLE),
        ("int16x8", (2, 3), 0, 33, {}),
    ],
)
def test_four_pixels_at_a_time(number_format, kernel, pads, depth, build):
    """RAM that is too little for the weights buys a taller block. Runs and rows leave several remainders."""
    layers = Layers(5, number_format)
    graph = layers.build.graph(layers.conv(layers.input(1, 5, 13, depth), 91, kernel, pads=pads))
    options = {"ram": compile_c(graph, "cortex-m4").report["arena_bytes"] + 500}
    assert "dense_4x2" in kernels_of(graph, **options)
    assert_matches_executor(graph, "cortex-m4", **options, **build)


def test_a_lone_pixel_of_int16_mixes_its_weights_in_long_sums():
    layers = Layers(7, "int16x8")
    sizes = [(64, 24), (130, 7), (37, 18), (300, 5)]
    graph = layers.build.graph(*(layers.fully_connected(layers.input(1, depth), width) for depth, width in sizes))
    assert "smlald" in kernels_of(graph)
    samples = random_samples(graph)
    extremes = [[np.full_like(x, end) for x in samples[0]] for end in (-32768, 32767)]
    assert_matches_executor(graph, "cortex-m4", samples + extremes)


def sliding_layer(layers):
    """A first layer, a depthwise one or one with small groups."""
    groups, depth, each = layers.pick(
        (1, 1, 7), (1, 2, 5), (1, 3, 4), (6, 1, 1), (5, 1, 1), (3, 1, 2), (3, 4, 4), (2, 5, 3)
    )
    x = layers.input(layers.pick(1, 1, 2), layers.between(12, 19), layers.between(14, 27), groups * depth)
    kernel = layers.pick((5, 5), (7, 7), (3, 3), (4, 2), (1, 5), (7, 8))
    window = {"strides": layers.pick((1, 1), (2, 2), (1, 2), (3, 1)), "pads": layers.pick("same", "same", 0)}
    dilations = (2 if kernel[0] < 5 and window["strides"] == (1, 1) else 1, 1)
    return layers.conv(x, groups * each, kernel, groups=groups, dilations=dilations, **window, **random_stage(layers))


@pytest.mark.parametrize(
    ("seed", "number_format", "count", "build"), [(0, "int8", 14, {}), (1, "int16x8", 4, {}), (2, "int8", 4, PORTABLE)]
)
def test_few_channels_slide_along_widened_planes(seed, number_format, count, build):
    layers = Layers(seed, number_format)
    graph = layers.build.graph(*(sliding_layer(layers) for _ in range(count)))
    kernels = [layer["kernel"] for layer in compile_c(graph, "cortex-m4", **ROOMY).report["layers"]]
    assert sum(name.startswith("planar") for name in kernels) >= count / 2
    assert_matches_executor(graph, "cortex-m4", **ROOMY, **build)


@pytest.mark.parametrize(
    ("depth", "channels", "groups", "size", "stride"), [(40, 40, 40, 5, 1), (48, 48, 48, 7, 2), (1, 24, 1, 5, 2)]
)
def test_planes_go_in_bands_and_in_place_by_default(depth, channels, groups, size, stride):
    layers = Layers(6)
    y = layers.conv(layers.input(1, 41, 18, depth), channels, (size, size), groups=groups, strides=(stride, stride))
    graph = layers.build.graph(y)
    rows = re.search(r"widened for (\d+) rows", kernels_of(graph, max_flash=1 << 20))
    assert 0 < int(rows[1]) < y.shape[1]
    assert_matches_executor(graph, "cortex-m4", max_flash=1 << 20)


def test_first_layers_in_padded_bands():
    layers = Layers(4)
    outputs = [
        layers.conv(layers.input(1, 37, 30, channels), 24, kernel, strides=strides, **random_stage(layers))
        for channels, kernel, strides in [(3, (3, 3), (2, 2)), (1, (10, 8), (2, 2)), (3, (3, 3), (1, 1))]
    ]
    graph = layers.build.graph(*outputs)
    assert "padded_convolution" in kernels_of(graph, ram=1 << 20)
    assert_matches_executor(graph, "cortex-m4", ram=1 << 20)
