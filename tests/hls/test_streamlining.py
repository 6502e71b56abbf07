"""The streamlining rules together. Each one alone is checked with every other matcher."""

import numpy as np
import pytest

from graphrewrite.core import engine
from graphrewrite.core.builder import Builder, random_inputs
from graphrewrite.core.executor import Executor, run
from graphrewrite.core.matcher import DEFAULT_GROUPS, select
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import BIPOLAR, FLOAT32, INT4, INT8, DType, Layout
from graphrewrite.generators.onnx.writer import to_model
from graphrewrite.importers.onnx.reader import from_model
from graphrewrite.matchers.analysis.ranges import Range, value_range
from graphrewrite.matchers.analysis.scaled import common_step
from graphrewrite.ops.activation import relu
from graphrewrite.ops.binary import add, mul
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.indexing import TopKParameters
from graphrewrite.ops.linear import fully_connected
from graphrewrite.ops.movement import concat, pad, reshape, transpose
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters, pool
from graphrewrite.ops.qonnx import ROUNDINGS, Quantizer, ThresholdParameters, TruncParameters, int_quant, scaled
from graphrewrite.ops.reduction import mean
from graphrewrite.ops.resize import ResizeParameters
from tests.support.hls import project_of
from tests.support.qonnx import Quantized, run_qonnx
from tests.support.random_qonnx import random_qonnx


def streamlined(graph, groups=(*DEFAULT_GROUPS, "streamline")):
    graph = graph.copy()
    engine.optimize(graph, select(groups), verify=True)
    return graph


def kinds(graph):
    return [node.kind for node in graph.layers()]


def with_ties_moved(graph, inputs):
    """The output with one quantizer's operand moved by a rounding error, for each quantizer and direction."""
    for node in graph.layers():
        if isinstance(node, Quantizer) and (x := graph.operands(node)[0]).data is None:
            for error in (-1e-5, 1e-5):
                moved = graph.copy()
                moved.replace({graph.results(node)[0]: node.but()(add(x, np.float32(error) * node.step))})
                yield run(moved, inputs)[0]


def block(build, x, number):
    """One of the shapes that quantized networks are made of."""
    channels, bits = x.shape[1], build.random.choice([1, 2, 3, 4, 8], 2).tolist()
    sums = build.conv(x, channels, 3, (bits[0], None), pads=1)
    spread = (9 * channels) ** 0.5
    return [
        lambda: build.conv(x, 5, 2, bits, strides=2),
        lambda: build.conv(x, channels, 3, bits, groups=channels, pads=1),
        lambda: build.activation(add(sums, x), bits[1], spread),
        lambda: build.activation(pool(MaxPoolParameters, build.normalized(sums, spread), 2), bits[1]),
        lambda: int_quant(build.normalized(relu(sums), spread), 4, 0.3),
        lambda: build.conv(concat([x, build.conv(x, 2, 1, bits)], 1), 4, 3, bits, pads=1),
        lambda: build.conv(int_quant(sums, 4, 0.7, 5, signed=False), 4, 3, bits, pads=1),
        lambda: build.activation(pool(AveragePoolParameters, x, 2), bits[1]),
        lambda: TruncParameters(0.5, 0, 4, input_bits=6)(mul(pool(AveragePoolParameters, int_quant(x, 4, 0.5), 2), 4)),
        lambda: build.conv(ResizeParameters((1, channels, 2 * x.shape[2], x.shape[3]))(x), 3, 2, bits),
        lambda: build.activation(mul(x, int_quant(mean(x, [2, 3]), 4, 0.11)), bits[1]),
    ][number]()


BLOCKS = 11


def random_network(seed):
    build = Quantized(seed)
    x = int_quant(add(mul(build.input(1, 3, 9, 10), 1.3), -0.2), 5, 0.2)
    for number in (seed % BLOCKS, *build.random.integers(BLOCKS, size=2)):
        x = block(build, x, number)
    return build.graph(build.dense(build.dense(x, 12), 7, (3, None)))


@pytest.mark.parametrize("seed", range(2 * BLOCKS))
def test_only_the_ends_of_a_network_stay_in_floats(seed):
    graph = random_network(seed)
    simpler = streamlined(graph)
    floats = [
        n.kind for n in simpler.layers() if any(x.dtype.is_float for x in (*simpler.operands(n), *simpler.results(n)))
    ]
    assert floats == ["Threshold", "Scaled"]
    for x in (random_inputs(graph, number) for number in range(10)):
        np.testing.assert_allclose(run(simpler, x)[0], run(graph, x)[0], rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("seed", range(BLOCKS))
def test_ranges_hold_every_value_and_set_the_widths(seed):
    graph = streamlined(random_network(seed))
    for value, array in Executor(graph).trace(random_inputs(graph, spread=4)):
        if value.dtype.is_integer:
            limits = value_range(graph, value)
            assert Range.of(array).within(limits)
            assert value.node.kind == "Cast" or value.dtype.bits <= limits.dtype.bits + 1


def test_an_accumulator_is_as_wide_as_its_weights_need():
    build = Builder()
    weights = scaled(constant([[7, 7, 7], [-8, 1, 0]], INT4))
    graph = streamlined(build.graph(fully_connected(scaled(build.input(1, 3, dtype=DType.of("uint2"))), weights)))
    sums = graph.results(graph.layers()[0])[0]
    assert (value_range(graph, sums), sums.dtype.name) == ((-24, 63), "int7")


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("scale", [0.25, -0.25])
def test_thresholds_are_exact_at_ties(rounding, scale):
    build = Builder()
    graph = build.graph(int_quant(scaled(build.input(1, 256, dtype=INT8), scale), 5, 1.0, rounding=rounding))
    every = [np.arange(-128, 128, dtype=np.int8)[None]]
    np.testing.assert_array_equal(run(streamlined(graph), every), run(graph, every))


def test_a_threshold_beyond_its_inputs_range_is_never_or_always_reached():
    build = Builder()
    graph = build.graph(ThresholdParameters(1)(scaled(build.input(1, 256, dtype=INT8)), constant([[-1e9, 127, 1e9]])))
    simpler, every = streamlined(graph), [np.arange(-128, 128, dtype=np.int8)[None]]
    assert simpler.operands(simpler.layers()[0])[1].array.tolist() == [[-128, 127, 128]]
    np.testing.assert_array_equal(run(simpler, every), run(graph, every))


def test_a_falling_batch_norm_before_a_pool_ends_in_the_weights():
    build = Quantized()
    sums = build.conv(scaled(build.input(1, 4, 6, 6, dtype=BIPOLAR)), 8, 3, (1, None))
    graph = streamlined(build.graph(build.quantized(pool(MaxPoolParameters, build.normalized(sums, 6), 2), 1)))
    assert kinds(graph) == ["Conv", "Threshold", "MaxPool", "Scaled"]


def test_transposes_go_into_thresholds_and_flattens():
    build = Quantized()
    sums = conv(scaled(build.input(1, 4, 4, 3, dtype=INT4)), build.filters(3, 5, 2, 2, 3), layout=Layout.NHWC)
    graph = build.graph(build.dense(build.activation(transpose(sums, [0, 3, 1, 2]), 4, 20), 6, (3, None)))
    assert kinds(streamlined(graph)) == ["Conv", "Threshold", "Reshape", "FullyConnected", "Scaled"]


@pytest.mark.parametrize(
    ("factor", "uses_values", "left"),
    [(2.5, False, set()), (-2.5, False, {"Affine"}), (2.5, True, {"Affine"})],
)
def test_only_a_positive_affine_vanishes_before_unused_top_values(factor, uses_values, left):
    build = Builder()
    values, indices = TopKParameters(1, 2).apply(add(mul(reshape(build.input(1, 6, 1, 1), [1, 6]), factor), 1))
    found = kinds(streamlined(build.graph(*[values] * uses_values, indices)))
    assert set(found) == {"TopK", "Reshape", *left}


def test_the_group_works_with_no_other():
    build = Quantized()
    graph = streamlined(
        build.graph(build.dense(build.conv(int_quant(build.input(1, 3, 5, 5), 4, 0.3), 4), 5)), ["streamline"]
    )
    assert all(graph.results(node)[0].dtype is not FLOAT32 for node in graph.layers()[:-1])


@pytest.mark.parametrize(("terms", "step"), [((0.5, 2**-6), 2**-6), ((0.3, 0.45), 0.15), ((-3, 0), 3), ((0, 0), 1)])
def test_common_steps_are_as_large_as_they_can_be(terms, step):
    assert common_step([np.float32([term]).astype(float) for term in terms]) == pytest.approx(step)


def test_random_qonnx_networks_equal_qonnx_and_stream_whole():
    """With scales of both signs and for each channel. Now and then float rounding decides a tie."""
    ties = 0
    for seed in range(30):
        model = random_qonnx(seed)
        graph = from_model(model)
        inputs, parts = random_inputs(graph, seed), project_of(graph, cycles=10**6).design.partition
        assert {node.kind for node in parts.reasons} <= {"Mul", "Threshold", "Transpose", "Reshape", "Scaled"}, seed
        found = run(parts.graph, inputs)[0]
        if not np.allclose(found, run_qonnx(model, inputs)[0], atol=1e-4):
            ties += 1
            assert any(np.allclose(found, y, atol=1e-4) for y in with_ties_moved(graph, inputs)), seed
    assert ties <= 1


def test_padded_integers_are_written_in_floats_as_qonnx_holds_them():
    build = Quantized()
    padded = pad(build.quantized(build.input(1, 2, 3, 3), 1), [(0, 0), (1, 1), (0, 0), (0, 0)])
    graph = build.graph(build.activation(add(padded, int_quant(build.input(1, 4, 3, 3), 4, 0.25)), 4))
    model, inputs = to_model(streamlined(graph), None), random_inputs(graph)
    assert "Pad" in (written := {node.op_type for node in model.graph.node}) and "Cast" not in written
    np.testing.assert_allclose(run_qonnx(model, inputs)[0], run(graph, inputs)[0], atol=1e-6)
