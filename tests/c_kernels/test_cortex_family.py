"""The Cortex-M0+, M3, M7, M33 and M85, and the warnings for flags that turn assembly off."""

import numpy as np
import pytest

import graphrewrite
from graphrewrite.core.errors import RequestError
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT8, QType
from graphrewrite.generators.c.running.harness import Settings, workshop
from graphrewrite.generators.tools import run_tool
from graphrewrite.ops.linear import fully_connected
from tests.c_kernels.test_filters import extreme_layers, random_graph, residual_blocks
from tests.quantization.test_rounding import LAYERS, QUICK, samples_for, simulated
from tests.support.c import STRICT, assert_matches_executor, compile_c, random_samples
from tests.support.layers import Layers


@pytest.mark.parametrize(
    ("target", "number_format", "build"),
    [
        ("cortex-m0plus", "int8", {}),
        ("cortex-m0plus", "int4", {"flags": ("-Os",), "compiler": "clang-19"}),
        ("cortex-m0plus", "int16x8", {"flags": ("-O0",)}),
        ("cortex-m0plus", "int8", {"flags": ("-O1", "-DGRAPHREWRITE_PORTABLE")}),
        ("cortex-m0plus", "int4", {"flags": ("-O1", "-DGRAPHREWRITE_PORTABLE")}),
        ("cortex-m7", "int8", {}),
        ("cortex-m7", "int4", {"flags": ("-Os",), "compiler": "clang-19"}),
        ("cortex-m7", "int16x8", {}),
    ],
)
def test_random_layers(target, number_format, build):
    assert_matches_executor(random_graph(70 + len(build), number_format, 3), target, **build)


@pytest.mark.parametrize("target", ["cortex-m0plus", "cortex-m7"])
def test_residual_blocks_in_stripes(target):
    assert_matches_executor(residual_blocks(2), target, least_ram=True)


def test_paired_products_at_their_extremes():
    layers = Layers()
    weights = constant(np.array([[-128, -127] * 4, [127, -128] * 4, [127] * 8]), qtype=QType.of(INT8, 1e-3))
    nearly = fully_connected(layers.input(5, 8, scale=0.1, zero_point=0), weights, qtype=layers.qtype(0.11, 0))
    graph = layers.build.graph(nearly, *extreme_layers(layers))
    samples = [[np.full(x.shape, end) for x in graph.inputs] for end in (-128, 127)]
    assert_matches_executor(graph, "cortex-m0plus", samples + random_samples(graph, 1))


def small_network(number_format="int8"):
    layers = Layers(0, number_format)
    x = layers.conv(layers.input(1, 6, 6, 32), 32, (3, 3), groups=32)
    return layers.build.graph(layers.conv(x, 32))


@pytest.mark.parametrize(
    ("core", "least", "most"),
    [("m0plus", 1.1, 1.5), ("m3", 1.2, 2), ("m33", 1.1, 1.7), ("m7", 0.5, 0.8), ("m55", 1, 1.4), ("m85", 1, 1.4)],
)
def test_every_core_has_cycles_for_each_layer(core, least, most):
    profile = graphrewrite.profile(small_network(), f"cortex-{core}")
    assert profile["modelled_cycles"] == sum(layer["modelled_cycles"] for layer in profile["layers"])
    for layer in profile["layers"]:
        assert least < layer["modelled_cycles"] / layer["instructions"] < most


GCC, CLANG = ["arm-none-eabi-gcc", "-mthumb"], ["clang-19", "--target=arm-none-eabi"]


@pytest.mark.parametrize(
    ("target", "number_format", "compiler", "flags", "named"),
    [
        ("cortex-m55", "int8", GCC, "-mcpu=cortex-m55 -mfloat-abi=soft", "not -mfloat-abi=soft"),
        ("cortex-m55", "int8", GCC, "-mcpu=cortex-m55+nomve -mfloat-abi=hard", "has [+]nomve"),
        ("cortex-m55", "float32", GCC, "-mcpu=cortex-m55+nomve.fp -mfloat-abi=hard", "[+]nomve.fp"),
        ("cortex-m55", "int8", CLANG, "-mcpu=cortex-m55 -mfloat-abi=hard -frwpi", "-frwpi reserves r9"),
        ("cortex-m7", "int8", GCC, "-mcpu=cortex-m7 -mno-unaligned-access", "-mno-unaligned-access"),
        ("cortex-m33", "int8", GCC, "-mcpu=cortex-m33+nodsp", "[+]nodsp"),
        ("rv32imc", "int8", ["clang-19", "--target=riscv32"], "-march=rv32i", "-march lacks the M extension"),
    ],
)
def test_a_flag_that_turns_assembly_off_is_named(target, number_format, compiler, flags, named):
    with workshop(compile_c(small_network(number_format), target), Settings()) as shop:
        (shop.folder / "string.h").touch()
        command = [*compiler, *flags.split(), *STRICT, "-ffreestanding", "-I.", "-E", "model.c"]
        with pytest.raises(RequestError, match=f"fast kernels are off: .*{named}"):
            run_tool(command, shop.folder, "")
        for macro in ("GRAPHREWRITE_PORTABLE", "GRAPHREWRITE_ALLOW_PORTABLE"):
            assert "naked" not in run_tool([*command, f"-D{macro}"], shop.folder, "")
        assert "naked" not in run_tool(["cc", *STRICT, "-E", "model.c"], shop.folder, "")


@pytest.mark.parametrize("target", ["cortex-m0plus", "cortex-m7"])
@pytest.mark.parametrize("scales", ["powers of two", "any"])
def test_layers_that_round_to_the_nearest(tmp_path, scales, target):
    _, graph = simulated(tmp_path, scales, LAYERS, zero_point=3)
    assert_matches_executor(graph, target, samples_for(graph), **QUICK)


def test_the_m7_spends_spare_flash_on_winograd():
    layers = Layers(6)
    graph = layers.build.graph(layers.conv(layers.conv(layers.input(1, 9, 11, 18), 22, (3, 3)), 17, (3, 3)))
    plain = assert_matches_executor(graph, "cortex-m7")
    assert assert_matches_executor(graph, "cortex-m7", max_flash=1 << 20, ram=1 << 18).time < 0.9 * plain.time
