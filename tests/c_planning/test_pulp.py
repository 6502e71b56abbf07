"""The PULP target: on the cores' RTL, and as portable twins on this computer."""

import itertools
import math
import re
from pathlib import Path

import numpy as np
import pytest

import graphrewrite
from graphrewrite.core.errors import RequestError
from graphrewrite.core.fixedpoint import ChannelRescale
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.target import TARGETS, CompileOptions
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT8, Layout, QType
from graphrewrite.generators.c.cluster.chip import CORE_FLAGS, Chip
from graphrewrite.generators.c.cluster.rtl.simulator import core_sources, simulate
from graphrewrite.generators.c.microkernels.filters import Filters, Scaling
from graphrewrite.generators.c.running.harness import workshop
from graphrewrite.generators.c.target_file import read_target_file
from graphrewrite.generators.c.targets.pulp.common import INSTRUCTIONS
from graphrewrite.generators.c.targets.pulp.fitting import fitted
from graphrewrite.generators.tools import run_tool
from graphrewrite.ops.activation import clip
from graphrewrite.ops.binary import AddParameters
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters, pool
from tests.c_kernels.test_filters import extreme_layers, random_graph, residual_blocks
from tests.quantization.test_rounding import samples_for, simulated
from tests.support.c import STRICT, assert_matches_executor, assert_outputs_match, compile_c, random_samples
from tests.support.layers import Layers
from tests.support.networks import Networks
from tests.support.tflite import run_micro

PULP = TARGETS.find("pulp")


def assert_right_on_the_rtl(graph, samples=None, target=PULP, **options):
    samples = samples or random_samples(graph, 1)
    assert_outputs_match(graph, samples, target.run(graph, CompileOptions(**options), samples))


def test_a_small_model_on_the_rtl_equals_tflite_micro():
    graph = Networks().mobile_net(blocks=2, size=16)
    samples = random_samples(graph, 2)
    np.testing.assert_equal(PULP.run(graph, CompileOptions(l1=2048), samples), run_micro(graph, samples))


@pytest.mark.parametrize(("seed", "number_format"), [(0, "int8"), (1, "int8"), (2, "int4"), (3, "int16x8")])
def test_random_layers_on_the_rtl(seed, number_format):
    assert_right_on_the_rtl(random_graph(seed, number_format, count=3), cores=(3, 8, 2, 2)[seed])


@pytest.mark.parametrize("number_format", ["int8", "int4", "int16x8"])
def test_the_portable_twins(number_format):
    assert_matches_executor(random_graph(3, number_format, count=2), "pulp", flags=("-O0",))


def test_milliseconds_are_of_the_measured_cycles():
    layers = Layers()
    graph = layers.build.graph(layers.fully_connected(layers.input(1, 16), 8))
    report = graphrewrite.profile(graph, "pulp", cores=2, clock_mhz=0.001)
    assert all(row["milliseconds"] == pytest.approx(row["cycles"]) for row in (report, *report["layers"]))


def test_extreme_inputs_and_weights_on_the_rtl():
    layers = Layers()
    graph = layers.build.graph(*extreme_layers(layers))
    samples = [[np.full(x.shape, getattr(x.dtype, end), np.int8) for x in graph.inputs] for end in ("min", "max")]
    assert_right_on_the_rtl(graph, samples, cores=2)


@pytest.mark.parametrize(("scales", "zero_point"), [("powers of two", 3), ("thirds", -128), ("any", -7)])
def test_rounding_to_the_nearest_on_the_rtl(tmp_path, scales, zero_point):
    names = ["conv", "pointwise", "depthwise", "dense", "product", "add", "sub", "average", "max"]
    _, graph = simulated(tmp_path, scales, names, zero_point=zero_point)
    assert_right_on_the_rtl(graph, samples_for(graph), cores=4)


def test_factors_of_a_half_and_more_keep_the_simd_kernels():
    layers, outputs = Layers(), []
    for scales, bounds in itertools.product(([0.01, 0.3, 0.6, 1.0, 2.7], [0.7]), (None, (-0.5, 1))):
        x = layers.input(1, 6, 5, 5, scale=0.02, zero_point=3)
        for shape, groups in ((5, 1, 1, 5), 1), ((5, 2, 1, 1), 5):
            qtype = QType.of(INT8, np.array(scales), axis=0) if len(scales) > 1 else QType.of(INT8, scales[0])
            weights = constant(layers.random.integers(-1, 2, shape), qtype=qtype)
            y = conv(x, weights, layout=Layout.NHWC, groups=groups, qtype=layers.qtype(0.02, -5))
            outputs.append(clip(y, *bounds) if bounds else y)
    graph = layers.build.graph(*outputs)
    assert compile_c(graph, "pulp").files["model_kernels.h"].count("From the shift") >= 8
    assert_right_on_the_rtl(graph, cores=2)


@pytest.mark.parametrize("seed", range(12))
def test_a_fitted_line_gives_every_sum_its_result(seed):
    random = np.random.default_rng(seed)
    weights = random.integers(-127, 128, (6, 1, 12)) * np.array([1, 1, 1, 1, 1, 0])[:, None, None]
    zero_point, nearest = int(random.integers(-128, 20)), seed % 3 == 0
    scaling = Scaling(*ChannelRescale.of(2 ** -random.uniform(0.1, 7 + seed / 2, 6), nearest), zero_point)
    low, high, byte = -128 if nearest else zero_point, (127, 60)[seed % 2], np.dtype(np.int8)
    filters = Filters(weights, random.integers(-9000, 9000, 6), byte, byte, low, high, 0, scaling)
    moved, epilogue = fitted(filters)
    least, greatest = filters.sum_range
    sums = np.minimum(least + np.arange((greatest - least).max() + 1)[:, None], greatest)
    most, lower, upper, offset = epilogue.words.T
    x = np.clip(sums + moved.bias - filters.bias, 0, most)
    line = (x * lower % 2**32 >> epilogue.lower_bits) + x * upper + offset
    np.testing.assert_array_equal((line >> 24).astype(np.int8), np.clip(scaling(sums), low, high))


def test_pools_and_adds_on_the_rtl():
    build = Networks()
    image = build.image(7, 6, 11)
    kinds = MaxPoolParameters, AveragePoolParameters
    most, mean = (pool(kind, image, 3, layout=Layout.NHWC, strides=2, pads=1) for kind in kinds)
    assert_right_on_the_rtl(NNGraph([image], [build.add(most, mean), most, build.mean(image)]), cores=2)
    assert_right_on_the_rtl(residual_blocks(1), l1=3000, cores=3)


def test_a_profile_accounts_for_every_cycle_and_the_model_is_near():
    profile = PULP.profile(Networks().mobile_net(blocks=1, size=32), CompileOptions(l1=8192))
    for row in (profile, *profile["layers"]):
        assert row["cycles"] == row["computing"] + row["waiting_for_dma"] + row["waiting_for_cores"]
        assert min(row["computing"], row["waiting_for_cores"]) > 0
    assert 0.98 * profile["cycles"] < sum(row["cycles"] for row in profile["layers"]) <= profile["cycles"]
    assert profile["waiting_for_dma"] > 0
    assert profile["modelled_cycles"] == pytest.approx(profile["cycles"], rel=0.2)


def test_a_convolution_runs_on_the_dot_products_of_all_cores():
    layers = Layers()
    graph = layers.build.graph(layers.conv(layers.input(1, 8, 8, 32), 32, (3, 3), bounds=(0, math.inf)))
    profile = PULP.profile(graph, CompileOptions())
    assert profile["macs"] / profile["cycles"] > 8 * 1.8


def test_a_target_file_sets_the_simulated_chip(tmp_path):
    (tmp_path / "chip.toml").write_text('blocks = "pulp"\n[cluster]\ncores = 2\n[external]\nbytes_per_cycle = 0.01\n')
    target, graph = read_target_file(tmp_path / "chip.toml"), Networks().mobile_net(blocks=1, size=8)
    assert_right_on_the_rtl(graph, target=target)
    profile = target.profile(graph, CompileOptions())
    assert profile["cycles"] > 100 * profile["weights_bytes"]


def test_every_instruction_in_xpulp_s_encoding_on_a_core_that_has_it():
    layers, outputs = Layers(), []
    for layers.format in ("int4", "int16x8", "int8"):
        x = layers.input(1, 6, 5, 18)
        outputs.append(layers.conv(x, 6, (2, 2), bounds=(-0.3, 0.5)))
    outputs += [
        layers.conv(x, 18, (3, 3), groups=18),
        AddParameters(qtype=layers.qtype(0.1, 3))(x, layers.input(*x.shape)),
    ]
    outputs.append(layers.conv(x, 5, bounds=(0, math.inf), per_channel=False, gain=3))
    outputs += [pool(kind, x, 3, layout=Layout.NHWC) for kind in (MaxPoolParameters, AveragePoolParameters)]
    graph = layers.build.graph(*outputs)
    compiled, samples = compile_c(graph, "pulp", cores=2), random_samples(graph, 1)
    kernels = compiled.files["model_kernels.h"].replace(INSTRUCTIONS.text.strip(), "")
    defined = set(re.findall(r"#define (CV_\w+)\(", INSTRUCTIONS.text)) - {"CV_R", "CV_EITHER"}
    assert set(re.findall(r"CV_\w+", kernels)) == defined
    design = [*core_sources("cv32e41p"), Path(__file__).with_name("xpulp_core.sv")]
    # That core's compressed calls return to the wrong address.
    outcome = simulate(compiled, Chip(cores=2), samples, design=design, flags=("-DGRAPHREWRITE_XPULP", "-march=rv32im"))
    assert_outputs_match(graph, samples, outcome.outputs)


def test_both_encodings_build_and_a_build_must_choose():
    with workshop(compile_c(Networks().mobile_net(blocks=1, size=8), "pulp")) as shop:

        def build(*defines):
            command = ["riscv64-unknown-elf-gcc", *CORE_FLAGS, *STRICT, "-O1", *defines, "-c", "model.c"]
            run_tool(command, shop.folder, "gcc-riscv64-unknown-elf")
            return (shop.folder / "model.o").read_bytes()

        assert len({build(f"-DGRAPHREWRITE_{choice}") for choice in ("COREV", "XPULP", "PORTABLE")}) == 3
        with pytest.raises(RequestError, match="Define GRAPHREWRITE_COREV"):
            build()
