"""Several memories, the caller's buffers, input by rows, and weights in external flash."""

import subprocess

import pytest

import graphrewrite
from graphrewrite import Layout, RequestError
from graphrewrite.core.builder import Builder
from graphrewrite.files import write_folder
from graphrewrite.ops.activation import relu
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.movement import concat, split
from graphrewrite.ops.pooling import MaxPoolParameters, pool
from graphrewrite.ops.resize import ResizeParameters
from tests.support.c import assert_matches_executor, compile_c, random_samples
from tests.support.cli import DIGITS, INT8_MODEL, fail, succeed
from tests.support.layers import Layers
from tests.support.networks import Networks

QUICK = {"flags": ("-O0",)}


def arena(graph, target="generic", **options):
    return compile_c(graph, target, **options).report["arena_bytes"]


@pytest.mark.parametrize("seed", range(12))
def test_random_networks_with_their_ends_outside_the_arena(seed):
    graph = Networks(seed).network()
    ways = [{"row_input": graph.input_names, "caller_owns": graph.output_names}, {"caller_owns": graph.input_names}]
    options = ways[seed % 2] | {"least_ram": seed % 3 > 0, "keep_inputs": seed % 4 == 0}
    assert_matches_executor(graph, "cortex-m4" if seed % 6 == 2 else "generic", **options, **QUICK)
    assert arena(graph, **ways[seed % 2], least_ram=True) <= arena(graph, least_ram=True)


def test_outputs_that_are_inputs_or_parts_of_each_other():
    build = Builder()
    x = build.input(1, 16)
    y = relu(x)
    graph = build.graph(x, y, y, split(y, 1, [8, 8])[1])
    for owned in (graph.input_names, graph.output_names, graph.output_names[1:2]):
        assert_matches_executor(graph, caller_owns=owned, **QUICK)


def test_an_image_that_comes_by_rows_is_never_whole():
    graph = Networks().mobile_net(blocks=1, size=64)
    assert arena(graph, least_ram=True, row_input=graph.input_names) < graph.inputs[0].type.nbytes


@pytest.mark.parametrize("seed", range(8))
def test_random_networks_in_several_memories(seed):
    graph = Networks(seed).network()
    whole, least = arena(graph), arena(graph, least_ram=True)
    sizes = [(whole // 4, whole), (least // 8, least // 2, least + 16)][seed % 2]
    report = compile_c(graph, ram=sizes).report
    used = [report[f"arena{number or ''}_bytes"] for number in range(len(sizes))]
    assert all(0 < size <= limit for size, limit in zip(used, sizes, strict=True))
    assert_matches_executor(graph, ram=sizes, **QUICK)


def test_two_memories_hold_what_neither_can_and_the_busiest_buffers_are_in_the_first():
    build = Builder()
    x = build.input(1, 256)
    graph = build.graph(graphrewrite.ops.linear.fully_connected(x, build.weights(200, 256)))
    with pytest.raises(RequestError):
        compile_c(graph, ram=1200)
    buffers = compile_c(graph, ram=(1200, 1200)).report["buffers"]
    assert {buffer["bytes"]: buffer["memory"] for buffer in buffers} == {800: 0, 1024: 1}
    with pytest.raises(RequestError, match=r"900 \+ 900 bytes"):
        compile_c(graph, ram=(900, 900))


def u_net(upsampling, size=48):
    build, channels_last = Builder(), {"layout": Layout.NHWC}
    skip = relu(conv(build.input(1, size, size, 1), build.weights(8, 3, 3, 1), pads=1, **channels_last))
    low = pool(MaxPoolParameters, skip, 2, strides=2, **channels_last)
    low = conv(low, build.weights(8, 3, 3, 8), pads=1, **channels_last)
    if upsampling == "transposed":
        high = conv(low, build.weights(8, 2, 2, 8), strides=2, transposed=True, **channels_last)
    else:
        mode, coordinates = upsampling.split()
        high = ResizeParameters(skip.shape, mode, coordinates)(low)
    return build.graph(conv(concat([high, skip], 3), build.weights(1, 3, 3, 16), pads=1, **channels_last))


@pytest.mark.parametrize(
    "upsampling", ["transposed", "nearest asymmetric", "linear half_pixel", "linear align_corners", "cubic half_pixel"]
)
def test_a_u_net_runs_in_stripes(upsampling):
    graph = u_net(upsampling)
    quantized = graphrewrite.quantize(graph, random_samples(graph))
    assert arena(quantized, least_ram=True) < arena(quantized) / 3
    assert_matches_executor(quantized, least_ram=True, **QUICK)
    assert_matches_executor(graph, ram=arena(graph) // 2, **QUICK)


def test_a_shrinking_resize_reads_rows_as_they_come():
    build = Builder()
    graph = build.graph(ResizeParameters((1, 9, 7, 3), "linear", "half_pixel")(build.input(1, 60, 40, 3)))
    options = {"least_ram": True, "row_input": graph.input_names}
    assert arena(graph, **options) < graph.inputs[0].type.nbytes / 4
    assert_matches_executor(graph, **options, **QUICK)


SLOW_DMA = """#include <string.h>
#include "model.h"
static struct { void *to; const void *from; size_t bytes; } queue[64];
static int count;
void model_fetch_start(void *to, const void *from, size_t bytes)
{
    memset(to, 0xDB, bytes);
    queue[count].to = to, queue[count].from = from, queue[count++].bytes = bytes;
}
void model_fetch_wait(void)
{
    while (count)
        count--, memcpy(queue[count].to, queue[count].from, queue[count].bytes);
}
"""


def run_example(folder, *flags):
    command = ["cc", "-Wall", "-Wextra", "-Werror", "-fsanitize=address", "-DMODEL_EXAMPLE", *flags, f"-I{folder}"]
    subprocess.run([*command, *folder.rglob("*.c"), "-lm", "-o", folder / "program"], check=True)
    assert "The self-test passed." in subprocess.check_output(folder / "program", text=True)


@pytest.mark.parametrize("options", [{}, {"least_ram": True}, {"ram": (2048, 65536)}])
def test_external_weights_are_fetched_a_layer_ahead(options, tmp_path):
    (tmp_path / "chip.toml").write_text('blocks = "cortex-m4"\n[external]\n')
    target = graphrewrite.api.find_target(tmp_path / "chip.toml")
    graph = Networks().mobile_net(blocks=2, size=16)
    compiled = compile_c(graph, target, self_test=True, **options)
    assert (
        not compiled.interface.on_cluster and compiled.report["external_bytes"] > compiled.report["weights_bytes"] / 2
    )
    write_folder(tmp_path, {**compiled.files, "dma.c": SLOW_DMA})
    run_example(tmp_path, "-DMODEL_OWN_FETCH", '-DMODEL_EXTERNAL_SECTION=".external"')
    assert_matches_executor(graph, target, random_samples(graph, 1), **options)


def test_no_budget_below_the_least_fits_with_external_weights(tmp_path):
    (tmp_path / "chip.toml").write_text('blocks = "cortex-m4"\n[external]\n')
    target, layers = graphrewrite.api.find_target(tmp_path / "chip.toml"), Layers()
    x = layers.conv(layers.conv(layers.input(1, 29, 12, 4), 1, strides=(1, 2)), 1, (3, 3), strides=(2, 2))
    x = pool(MaxPoolParameters, x, (2, 3), strides=(3, 1), pads=((0, 0), (1, 1)), layout=Layout.NHWC)
    graph = layers.build.graph(layers.conv(x, 1, (3, 3), dilations=(1, 2)))
    least = arena(graph, target, least_ram=True, row_input=graph.input_names)
    with pytest.raises(RequestError, match=f"takes {least},"):
        compile_c(graph, target, ram=least - 1, row_input=graph.input_names)


def test_the_example_and_the_self_test_follow_the_interface(tmp_path):
    build = Builder()
    a, b, c = (build.input(1, 8, 8, 4) for _ in range(3))
    graph = build.graph(relu(concat([a, b], 3)), relu(c))
    options = {"row_input": ("x0",), "caller_owns": ("x1", graph.output_names[0]), "ram": (512, 4096)}
    write_folder(tmp_path, compile_c(graph, self_test=True, **options).files)
    run_example(tmp_path)


def test_the_command_line():
    graph = graphrewrite.load(INT8_MODEL)
    words = ["run", INT8_MODEL, "--input", DIGITS, "--check", "--row-input", graph.input_names[0]]
    assert "bit for bit" in succeed(
        *words, "--target", "generic", "--ram", "256,1K", "--caller-owns", *graph.output_names
    )
    assert "single processor" in fail(*words, "--target", "cluster")
    assert "no input or output 'z'" in fail(*words, "--target", "generic", "--caller-owns", "z")
