"""Recurrent layers, attention and transposes are cut into tiles and shared among a cluster's cores."""

import numpy as np
import pytest

import graphrewrite
from graphrewrite.core.builder import Builder
from graphrewrite.core.target import CompileOptions
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT8, INT16, INT32, QType
from graphrewrite.generators.c.cluster.chip import Chip
from graphrewrite.generators.c.cluster.target import ClusterTarget
from graphrewrite.generators.c.targets.generic import CPU
from graphrewrite.ops.linear import MatMulParameters, fully_connected
from graphrewrite.ops.movement import reshape, transpose
from graphrewrite.ops.recurrent import GRUParameters, LSTMParameters, ProjectedLSTMParameters, RNNParameters
from graphrewrite.ops.resize import ResizeParameters
from graphrewrite.ops.softmax import SoftmaxParameters
from graphrewrite.ops.spectrogram import SpectrogramParameters
from graphrewrite.ops.streaming import QuantizedLSTMParameters, SVDFParameters
from tests.c_planning.test_cluster import checked_report
from tests.c_planning.test_codebooks import clustered, marked
from tests.c_planning.test_pulp import PULP, assert_right_on_the_rtl
from tests.support.c import compile_c, random_samples
from tests.support.layers import Layers

WEIGHTS = QType.of(INT8, 0.002)


def integer_lstms(units=37):
    build, outputs = Builder(), []
    data, hidden = QType.of(INT8, 0.02, -20), QType.of(INT8, 1 / 128, 3)
    for steps, batch in ((4, 1), (3, 3), (1, 1)):
        weights = [build.weights(4 * units, depth, qtype=WEIGHTS) for depth in (21, units)]
        states = build.input(batch, units, qtype=hidden), build.input(batch, units, qtype=QType.of(INT16, 2**-12))
        x, bias = build.input(steps, batch, 21, qtype=data), build.weights(4 * units, dtype=INT32)
        outputs += QuantizedLSTMParameters(3.0).apply(x, *weights, bias, *states)
    return build.graph(*outputs)


def attention(tokens=22, heads=3, width=10):
    build, data = Builder(), QType.of(INT8, 0.02, 7)
    queries, keys, values = (build.input(1, tokens, heads * width, qtype=data) for _ in range(3))

    def by_head(x, order):
        return transpose(reshape(x, (1, tokens, heads, width)), order)

    scores = MatMulParameters(qtype=QType.of(INT8, 0.2, -9))(
        by_head(queries, (0, 2, 1, 3)), by_head(keys, (0, 2, 3, 1))
    )
    shares = SoftmaxParameters(axis=3, qtype=QType.of(INT8, 1 / 256, -128))(scores)
    mixed = MatMulParameters(qtype=data)(shares, by_head(values, (0, 2, 1, 3)))
    return build.graph(reshape(transpose(mixed, (0, 2, 1, 3)), queries.shape))


def assert_all_tiled_and_shared(report):
    assert not any("controller" in note for note in report["notes"])
    assert all(layer["cores"] > 1 for layer in report["layers"] if layer["macs"] or layer["kind"] == "Transpose")
    assert max(layer["tiles"] for layer in report["layers"]) > 1


@pytest.mark.parametrize("l1", [2048, 32768])
def test_integer_lstms(l1):
    assert_all_tiled_and_shared(checked_report(integer_lstms(), l1=l1, cores=3))


def test_float_cells():
    build, outputs = Builder(), []
    for cell, batch, optional in (
        (RNNParameters("reverse"), 1, 0),
        (GRUParameters(linear_before_reset=True), 2, 0),
        (GRUParameters("bidirectional"), 1, 0),
        (LSTMParameters(), 1, 1),
        (ProjectedLSTMParameters(cells=23), 1, 3),
    ):
        x = build.input(4, batch, 6)
        shapes = cell.operand_shapes(x.shape, 19)
        states = [constant(np.zeros(shape, np.float32)) for shape in shapes[3 : 3 + cell.states]]
        weights = [build.weights(*shape) for shape in shapes[:3] + shapes[3 + cell.states :][:optional]]
        outputs += cell.apply(x, *weights[:3], *states, *weights[3:])
    report = checked_report(build.graph(*outputs), l1=4096, cores=2)
    assert_all_tiled_and_shared(report)
    assert sum(layer["kind"] == "Scan" for layer in report["layers"]) == 6


def test_a_long_sequence_with_weights_that_vary():
    build, cell = Builder(), GRUParameters("reverse")
    x = build.input(300, 1, 3)
    graph = build.graph(*cell.apply(x, *(build.input(*shape) for shape in cell.operand_shapes(x.shape, 5))))
    assert checked_report(graph, l1=2048, cores=1)["arena_bytes"] < 300 * 15 * 4


def quantized_gru(units=24):
    build, cell = Builder(), GRUParameters("bidirectional", linear_before_reset=True)
    x = build.input(6, 1, 9)
    graph = build.graph(*cell.apply(x, *(build.weights(*shape) for shape in cell.operand_shapes(x.shape, units))))
    return graphrewrite.quantize(graph, random_samples(graph, 2), io="int8")


def test_a_scan_s_weights_stay_in_l1_if_they_fit():
    graph = quantized_gru()
    roomy, tight = (checked_report(graph, l1=l1, cores=3) for l1 in (16384, 1500))
    assert_all_tiled_and_shared(tight)
    assert roomy["bytes_moved"] < 2.5 * roomy["weights_bytes"] < tight["bytes_moved"]


def test_a_scan_s_weights_may_be_external():
    target = ClusterTarget("chip", CPU, chip=Chip(external_weights=True))
    report = checked_report(quantized_gru(), target, l1=4096, cores=2)
    assert report["external_bytes"] > 0.99 * report["weights_bytes"]


@pytest.mark.parametrize("target", ["cluster", "pulp"])
def test_attention(target):
    assert_all_tiled_and_shared(checked_report(attention(), target, l1=2048, cores=4))


def test_a_product_with_a_transposed_or_a_shared_factor():
    build = Builder()
    x = build.input(2, 30, 17)
    outputs = fully_connected(x, build.input(25, 17)), MatMulParameters()(build.input(9, 30), x)
    assert_all_tiled_and_shared(checked_report(build.graph(*outputs), l1=2048, cores=4))


def test_transposes():
    build = Builder()
    x, wide = build.input(2, 19, 14, 9, dtype=INT8), build.input(50, 41)
    orders = (0, 3, 1, 2), (0, 2, 3, 1), (0, 2, 1, 3), (0, 3, 2, 1), (2, 0, 1, 3), (1, 0, 2, 3)
    graph = build.graph(*(transpose(x, order) for order in orders), transpose(wide, (1, 0)))
    assert_all_tiled_and_shared(checked_report(graph, l1=1024, cores=4))


def test_transposes_of_many_axes_take_several_passes():
    build = Builder()
    x = build.input(3, 5, 4, 7, 6, dtype=INT16)
    graph = build.graph(*(transpose(x, order) for order in [(4, 3, 2, 1, 0), (0, 3, 1, 4, 2), (1, 3, 0, 2, 4)]))
    assert_all_tiled_and_shared(checked_report(graph, l1=1024, cores=4))


def svdfs():
    build, outputs = Builder(), []
    for batch, units, rank, memory, dtype in (1, 21, 1, 8, INT16), (2, 11, 3, 19, INT8), (1, 9, 2, 1, INT16):
        x = build.input(batch, 14, qtype=QType.of(INT8, 0.02, -20))
        features = build.weights(units * rank, 14, qtype=WEIGHTS)
        times = build.weights(units * rank, memory, qtype=QType.of(dtype, 2.0**-dtype.bits))
        history = build.input(batch, units * rank, memory, qtype=QType.of(dtype, 2.0 ** (2 - dtype.bits)))
        layer = SVDFParameters(rank, QType.of(INT8, 0.02, -4))
        outputs += layer.apply(x, features, times, build.weights(units, dtype=INT32), history)
    return build.graph(*outputs)


def test_svdfs():
    assert_all_tiled_and_shared(checked_report(svdfs(), "pulp", l1=2048, cores=3))


def test_resizes_and_spectrograms_are_cut_into_rows():
    build = Builder()
    image, signal, window = build.input(1, 23, 9, 5, qtype=QType.of(INT8, 0.1)), build.input(1, 700), np.hanning(64)
    outputs = [ResizeParameters((1, rows, 13, 5), mode)(image) for rows, mode in ((50, "linear"), (17, "cubic"))]
    for hop, margins, reflects in (24, (0, 0), False), (20, (32, 32), True), (90, (70, 150), False), (7, (9, 60), True):
        outputs.append(SpectrogramParameters(64, window, hop, margins=margins, reflects=reflects)(signal))
    report = checked_report(build.graph(*outputs), l1=4096, cores=3)
    assert all(layer["cores"] > 1 for layer in report["layers"])
    assert sum(layer["tiles"] > 1 for layer in report["layers"]) >= 4


def test_windows_of_few_channels_at_the_borders_of_narrow_and_wide_tiles():
    layers = Layers()
    shapes = (21, 1, (4, 8), (2, 2)), (9, 3, (3, 3), (1, 1)), (6, 2, (2, 5), (1, 3)), (3, 1, (3, 3), (1, 1))
    outputs = [layers.conv(layers.input(1, 3, n, depth), 4, kernel, strides=by) for n, depth, kernel, by in shapes]
    for cores in (2, 8):
        checked_report(layers.build.graph(*outputs), l1=4096, cores=cores)


def test_the_model_is_near_for_portable_kernels():
    for graph in quantized_gru(), attention(tokens=13):
        profile = PULP.profile(graph, CompileOptions(cores=4))
        assert profile["modelled_cycles"] == pytest.approx(profile["cycles"], rel=0.2)


def lines_that_stay_whole():
    build = Builder()
    return build.graph(
        transpose(build.input(30, 4, 33, dtype=INT8), (1, 0, 2)), transpose(build.input(9, 3, 17), (1, 0, 2))
    )


def windows_that_are_copied_tap_by_tap():
    layers = Layers(format="int16x8")
    return layers.build.graph(layers.conv(layers.input(1, 6, 8, 7), 8, (5, 5)))


def sums_of_64_bits():
    layers = Layers(format="int16x8")
    return layers.build.graph(layers.fully_connected(layers.input(1, 1800), 8))


def weights_in_a_codebook():
    layers = Layers()
    return marked(layers.build.graph(clustered(layers, layers.fully_connected(layers.input(1, 403), 32), 8)))


@pytest.mark.parametrize(
    "make", [lines_that_stay_whole, windows_that_are_copied_tap_by_tap, sums_of_64_bits, weights_in_a_codebook]
)
def test_the_model_is_near_off_the_usual_paths(make):
    profile = PULP.profile(make(), CompileOptions(l1=8192, cores=4))
    assert profile["modelled_cycles"] == pytest.approx(profile["cycles"], rel=0.2)


def test_filters_come_in_parts_where_whole_ones_would_leave_cores_idle():
    layers = Layers(format="int16x8")
    graph = layers.build.graph(layers.fully_connected(layers.input(1, 2500), 32))
    (layer,) = compile_c(graph, "pulp", l1=65536, cores=8).report["layers"]
    assert layer["cores"] == 8


def test_the_model_is_near_for_shallow_filters_in_parts():
    layers = Layers()
    graph = layers.build.graph(layers.conv(layers.input(1, 5, 4, 7), 8, (5, 5)))
    profile = PULP.profile(graph, CompileOptions(l1=1200, cores=4))
    assert profile["layers"][0]["kernel"].startswith("partial_product")
    assert profile["modelled_cycles"] == pytest.approx(profile["cycles"], rel=0.2)


def test_on_the_rtl():
    assert_right_on_the_rtl(integer_lstms(units=13), l1=2048, cores=4)
    assert_right_on_the_rtl(quantized_gru(), cores=4)
    assert_right_on_the_rtl(attention(tokens=13), l1=2048, cores=4)
