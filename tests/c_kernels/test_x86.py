"""The x86-avx2 target equals the executor at every vector width and in every kind of build."""

import math

import numpy as np
import pytest

import graphrewrite
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT8, INT16, UINT8, Layout, QType
from graphrewrite.generators.c.running.harness import workshop
from graphrewrite.generators.tools import run_tool
from graphrewrite.ops.binary import AddParameters, SubParameters
from graphrewrite.ops.conversion import dequantize, quantize
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.linear import fully_connected
from graphrewrite.ops.pooling import MaxPoolParameters, pool
from graphrewrite.ops.reduction import ReduceMeanParameters
from graphrewrite.ops.softmax import SoftmaxParameters
from tests.c_kernels.test_benchmark_models import run_checked
from tests.c_kernels.test_filters import extreme_layers, random_graph, random_stage, residual_blocks
from tests.c_kernels.test_pools_and_elements import random_pool, random_reduction
from tests.support.c import assert_matches_executor, compile_c, random_samples
from tests.support.layers import Layers
from tests.support.models import model_path

TARGET = "x86-avx2"
AVX2 = "-DGRAPHREWRITE_NO_AVX512"
BUILDS = {
    "default": {"sanitizers": ""},
    "default-sanitized": {"flags": ("-O0",)},
    "default-clang": {"flags": ("-Os",), "compiler": "clang-19", "sanitizers": ""},
    "avx2": {"flags": ("-O2", AVX2), "sanitizers": ""},
    "avx2-sanitized": {"flags": ("-O0", AVX2)},
    "avx2-clang": {"flags": ("-O2", AVX2), "compiler": "clang-19", "sanitizers": ""},
    "portable": {"flags": ("-O0", "-DGRAPHREWRITE_PORTABLE")},
}
"""The default builds run their AVX-512 copy, if this computer can."""
WIDTHS = ["default-sanitized", "avx2-sanitized", "portable"]


def kernels_of(graph, **options):
    return compile_c(graph, TARGET, **options).files["model_kernels.h"]


def extremes(graph):
    return [[np.full(x.shape, getattr(x.dtype, end)) for x in graph.inputs] for end in ("min", "max")]


def wide_layers(layers):
    """With more channels than a register tile, and a few left over."""
    yield layers.conv(layers.input(1, 9, 9, 10), 83, **random_stage(layers))
    yield layers.conv(layers.input(1, 3, 11, 35), 35, (3, 3), groups=35, **random_stage(layers))
    yield layers.fully_connected(layers.input(1, 37), 149, **random_stage(layers))


def winograd_layers(layers):
    yield layers.conv(layers.input(1, 15, 11, 29), 27, (3, 3), **random_stage(layers))
    yield layers.conv(layers.input(2, 10, 10, 16), 32, (3, 3), pads=0, **random_stage(layers))


@pytest.mark.parametrize(
    ("number_format", "build"),
    [
        *(("int8", build) for build in BUILDS),
        *(("float32", build) for build in ("default", "avx2-sanitized", "portable")),
        ("int16x8", "avx2-sanitized"),
        ("int16x8", "default"),
        ("int4", "avx2-sanitized"),
        ("offset-weights", "avx2-sanitized"),
    ],
)
def test_random_layers(number_format, build):
    graph = random_graph(70 + list(BUILDS).index(build), number_format, 2)
    assert_matches_executor(graph, TARGET, **BUILDS[build])


@pytest.mark.parametrize("build", WIDTHS)
def test_wide_layers_pools_and_winograd(build):
    layers, outputs = Layers(5), []
    for layers.format in ("int8", "float32"):
        outputs += [*wide_layers(layers), *winograd_layers(layers), random_pool(layers), random_reduction(layers)]
        outputs.append(ReduceMeanParameters((1, 2), True, qtype=layers.qtype())(layers.input(1, 3, 4, 77)))
        outputs.append(pool(MaxPoolParameters, layers.input(1, 4, 4, 21), 2, layout=Layout.NHWC))
    graph = layers.build.graph(*outputs)
    assert kernels_of(graph).count("NOINLINE void winograd") == 4
    assert_matches_executor(graph, TARGET, **BUILDS[build])


def test_residuals_whole_and_in_stripes():
    layers = Layers(6)
    x = layers.input(1, 12, 11, 30)
    graph = layers.build.graph(
        AddParameters(qtype=layers.qtype())(layers.conv(layers.conv(x, 30, (3, 3)), 30, (3, 3)), x)
    )
    assert kernels_of(graph).count("NOINLINE void winograd") == 2
    assert_matches_executor(graph, TARGET, **BUILDS["avx2-sanitized"])
    assert_matches_executor(residual_blocks(1), TARGET, least_ram=True, **BUILDS["avx2-sanitized"])


def test_extreme_inputs_and_weights():
    """Pairs of weights at and just past what VPMADDUBSW holds, and the greatest sums that Winograd's form takes."""
    layers, outputs = Layers(), []
    for pair in [(64, 64), (-64, -64), (65, 64), (-65, -64), (127, -128)]:
        weights = constant(np.tile(pair, (2, 8)), qtype=QType.of(INT8, 1 / 2048))
        x = layers.input(1, 16, scale=1, zero_point=0)
        outputs.append(fully_connected(x, weights, qtype=QType.of(INT16, 0.01)))
    for depth in (112, 240):
        signs = np.stack(
            [np.ones((3, 3, depth)), np.zeros((3, 3, depth)), *layers.random.integers(0, 2, (30, 3, 3, depth))]
        )
        weights = constant(np.where(signs, 127, -128), qtype=QType.of(INT8, 1e-3 / depth))
        x = layers.input(1, 8, 8, depth, scale=1, zero_point=-128)
        outputs.append(conv(x, weights, layout=Layout.NHWC, pads=1, qtype=QType.of(INT8, 3.0)))
    for layers.format in ("int8", "int16x8"):
        outputs += extreme_layers(layers)
    graph = layers.build.graph(*outputs)
    assert kernels_of(graph).count("NOINLINE void winograd") == 1
    assert_matches_executor(graph, TARGET, extremes(graph) + random_samples(graph, 1), **BUILDS["avx2-sanitized"])


@pytest.mark.parametrize("build", WIDTHS)
def test_sums_and_conversions(build):
    """Equal scales put many sums on ties, where the linear form is in doubt."""
    layers = Layers(3)
    a, b, c = (layers.input(257 * 255, scale=scale) for scale in (0.02, 0.02, None))
    ties = ((np.arange(-260, 260) + 0.5) * np.float32(0.3)).astype(np.float32)
    odd = np.float32([*np.arange(-40, 41) / 8, 1e30, -1e30, 0.12499999, math.inf, -math.inf, math.nan, 1e-42])
    reals = np.concatenate([odd, ties, np.nextafter(ties, 0), np.nextafter(ties, ties * 2)])
    real, wide = layers.build.input(len(reals)), layers.build.input(257 * 255, qtype=QType.of(INT16, 0.002))
    qtypes = [QType.of(INT8, 0.25, 3), QType.of(UINT8, 0.3, 100), QType.of(INT16, 0.003)]
    graph = layers.build.graph(
        AddParameters(qtype=layers.qtype(0.04, 5))(a, b),
        SubParameters(qtype=layers.qtype())(a, c),
        AddParameters(qtype=qtypes[2])(wide, wide),
        *(quantize(real, qtype, to_even) for qtype in qtypes for to_even in (False, True)),
        *(quantize(source, qtype) for source in (a, wide) for qtype in qtypes),
        dequantize(a),
    )
    rows, columns = np.divmod(np.arange(a.size), 256)
    sample = [rows - 128, columns - 128, columns - 128, reals, np.arange(a.size) - 2**15]
    assert_matches_executor(graph, TARGET, [sample], tolerance=0, **BUILDS[build])


@pytest.mark.parametrize("build", WIDTHS)
def test_softmax(build):
    layers, outputs = Layers(7), []
    for layers.format in ("int8", "uint8", "float32"):
        for length, scale, beta in [(16, 0.6, 1.0), (21, 0.1, 40.0), (1000, 0.01, 0.7)]:
            qtype = layers.pick(layers.qtype(1 / 256, -128), layers.qtype(0.003))
            outputs.append(SoftmaxParameters(1, beta, qtype=qtype)(layers.input(3, length, scale=scale)))
    assert_matches_executor(layers.build.graph(*outputs), TARGET, tolerance=2e-6, **BUILDS[build])


def test_resnet_equals_tflite_micro():
    run_checked("pretrainedResnet_quant", TARGET, flags=("-O1", AVX2), sanitizers="")


def test_a_float_mobilenet_equals_the_executor():
    graph = graphrewrite.load(model_path("tflite/vww_96_float.tflite"))
    assert_matches_executor(graph, TARGET, random_samples(graph, 1), flags=("-O0", AVX2), sanitizers="")


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
def test_only_the_second_copy_needs_avx512(compiler):
    with workshop(compile_c(random_graph(80, count=1), TARGET)) as shop:
        command = [compiler, "-O1", *shop.compiled.platform.flags, "-S", "-o-"]
        first, second = (run_tool([*command, name], shop.folder, compiler) for name in ("model.c", "model_avx512.c"))
    assert "ymm" in first
    assert "zmm" not in first
    assert "model_avx512_run" in first
    assert "zmm" in second
