"""Passes ask an operator for its facts, so one that they have never heard of gets all of them."""

import numpy as np
import pytest

import graphrewrite
from graphrewrite.core.bounds import Bounds
from graphrewrite.core.builder import random_inputs
from graphrewrite.core.executor import Executor
from graphrewrite.core.node import Parameters, operator
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import BOOL, FLOAT16, INT8, INT32, INT64, UINT8, QType
from graphrewrite.matchers.analysis.ranges import may_wrap, value_range
from graphrewrite.matchers.transforms.layers import convert_to_float16
from graphrewrite.ops.activation import TanhParameters, clip, relu
from graphrewrite.ops.binary import AddParameters, add, mul
from graphrewrite.ops.conversion import cast, dequantize
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.linear import FullyConnectedParameters, fully_connected, matmul
from graphrewrite.ops.movement import Cut, Ordered, Rearrangement, Span, concat, pad
from graphrewrite.ops.pooling import MaxPoolParameters, Pool, pool
from graphrewrite.quantization.equalize import equalized, equalizing_gains
from graphrewrite.reports.costs import layer_cost
from graphrewrite.testing import assert_equivalent
from tests.support.random_graphs import random_graph
from tests.support.rewriting import left, optimized


@operator
class Roll(Parameters):
    """A plugin's operator with no trait: the elements, rotated by one place along an axis."""

    axis: int

    selects = monotone = homogeneous = True

    def infer(self, x):
        return x

    def evaluate(self, qrec, x):
        return np.roll(x, 1, self.axis)

    def axis_after(self, axis, qrec):
        return None if axis == self.axis else axis


@operator
class Mirror(Rearrangement):
    """A plugin's operator with a trait: the last axis, reversed."""

    def infer(self, x):
        return x

    def evaluate(self, qrec, x):
        return x[..., ::-1]


@operator
class Rows(Rearrangement, Cut, Ordered):
    """A plugin's own slice."""

    start: int
    stop: int

    def infer(self, x):
        return x.with_shape((self.stop - self.start, *x.shape[1:]))

    def evaluate(self, qrec, x):
        return x[self.start : self.stop]

    def spans_of(self, port, operands):
        return Span(self.start, self.stop - self.start).in_shape(operands[0].shape, 0)


@operator
class NormPool(Pool):
    """A plugin's pool that passes a positive scale, but no sign and no offset."""

    homogeneous = True

    def compute(self, x):
        return self.from_last(self.reduced(np.hypot, np.abs(x)))


def two_layers(build, axis=2, silent=slice(0)):
    weights = build.weights(6, 3, 1, 1).array.copy()
    weights[silent] = 0
    hidden = relu(conv(build.input(1, 3, 4, 4), constant(weights)))
    return conv(Roll(axis)(hidden), build.weights(2, 6, 1, 1))


def rolled(graph):
    return next(graph.results(node)[0] for node in graph if isinstance(node, Roll))


@pytest.mark.parametrize(("axis", "channels"), [(2, 4), (1, 6)])
def test_dead_channels_are_followed_through_it(build, axis, channels):
    assert rolled(optimized(two_layers(build, axis, silent=slice(2)))).shape[1] == channels


@pytest.mark.parametrize(
    ("cut", "kinds"),
    [
        (lambda x: [relu(Rows(0, 6)(x))], ["Relu"]),
        (lambda x: [relu(concat([Rows(0, 2)(x), Rows(2, 6)(x)], 0))], ["Relu"]),
        (lambda x: [Rows(0, 2)(x), Rows(2, 6)(x)], ["Split"]),
    ],
)
def test_a_cut_is_removed_joined_or_made_a_split(build, cut, kinds):
    assert left(*cut(build.input(6, 4))) == kinds


def test_what_a_cut_leaves_unread_is_not_computed(build):
    graph = optimized(Rows(3, 4)(fully_connected(build.input(64, 64), build.weights(64, 64))))
    assert sum(node.macs(graph.qrec(node)) for node in graph.layers()) == 64 * 64


@pytest.mark.parametrize(("step", "number", "folds"), [(mul, 3, True), (mul, -3, False), (add, 3, False)])
def test_only_what_a_pool_passes_folds_across_it(build, step, number, folds):
    y = step(pool(NormPool, conv(build.input(1, 3, 4, 4), build.weights(2, 3, 1, 1)), 1), number)
    assert (left(y) == ["Conv", "NormPool"]) == folds


def test_costs_find_narrow_weights_behind_it(build):
    weights = Mirror()(dequantize(constant(np.eye(4), INT8, QType.of(INT8, 0.1))))
    graph = build.graph(matmul(build.input(1, 4), weights))
    cost = layer_cost(graph, graph.layers()[-1], sparse=True)
    assert (cost["operands"], cost["macs"]) == ("float32 x int8", 4)


def test_it_works_on_the_integers_behind_a_dequantize(build):
    graph = build.graph(Roll(1)(dequantize(build.input(2, 5, qtype=QType.of(INT8, 0.1)))))
    assert rolled(graphrewrite.optimize(graph, matchers=["integer"])).dtype is INT8


def test_the_quantizer_keeps_its_scale(build):
    graph = build.graph(two_layers(build))
    samples = [random_inputs(graph, seed) for seed in range(4)]
    quantized = graphrewrite.quantize(graph, samples)
    y = rolled(quantized)
    assert y.dtype is INT8
    assert y.qtype == quantized.operands(y.node)[0].qtype


def test_channels_are_equalized_across_it(build):
    graph = build.graph(two_layers(build))
    gains = equalizing_gains(graph, [random_inputs(graph)])
    assert [len(each) for each in gains.values()] == [6]
    assert_equivalent(graph, equalized(graph, dict.fromkeys(gains, range(1, 7))))


def test_it_takes_half_floats(build):
    assert rolled(convert_to_float16(build.graph(two_layers(build)))).dtype is FLOAT16


def test_bounds_pass_through_it(build):
    graph = build.graph(Roll(0)(clip(build.input(4, dtype=UINT8), 2, 9)))
    assert value_range(graph, rolled(graph)) == (2, 9)


def test_a_scale_folds_across_any_rearrangement(build):
    y = mul(Mirror()(conv(build.input(1, 3, 4, 4), build.weights(2, 3, 1, 1))), -3)
    assert "Mul" not in [node.kind for node in optimized(y)]


@pytest.mark.parametrize(("kernel", "low"), [(1, -128), (2, 2)])
def test_a_window_of_only_padding_is_within_the_bounds(build, kernel, low):
    graph = build.graph(pool(MaxPoolParameters, clip(build.input(1, 2, 4, 4, dtype=INT8), 2, 9), kernel, pads=1))
    assert value_range(graph, graph.outputs[0]).low == low


def test_bounds_of_floats(build):
    ones = fully_connected(TanhParameters()(build.input(1, 3)), constant(np.array([[1, -2, 0]], np.float32)))
    x = relu(build.input(1, 3))
    unread = fully_connected(x, constant(np.array([[1, 0, 2]], np.float32)))
    graph = build.graph(ones, mul(x, x), unread, pad(clip(x, 1, 2), [(0, 0), (1, 1)], value=7))
    assert [Bounds(graph)[y] for y in graph.outputs] == [(-3, 3), (0, np.inf), (0, np.inf), (1, 7)]


def test_bounds_of_wide_integers_are_exact_and_see_wrapping(build):
    x = cast(build.input(1, 2, dtype=INT32), INT64)
    sums = FullyConnectedParameters()(x, constant(np.array([[2**30, 1]]), INT64))
    narrow = AddParameters()(build.input(2, dtype=INT8), constant(np.array(1), INT8))
    graph = build.graph(sums, mul(sums, sums), narrow)
    sums, square, narrow = graph.outputs
    assert value_range(graph, sums) == (-(2**31) * (2**30 + 1), (2**31 - 1) * (2**30 + 1))
    assert value_range(graph, square) == (INT64.min, INT64.max)
    assert may_wrap(graph, narrow)


def test_a_product_of_wide_matrices_may_wrap(build):
    left, right = (cast(build.input(4, 4, dtype=INT32), INT64) for _ in range(2))
    graph = build.graph(matmul(left, right))
    assert value_range(graph, graph.outputs[0]) == (INT64.min, INT64.max)


def test_small_floats_may_be_true(build):
    graph = build.graph(x := clip(build.input(4), 0, 0.5), cast(x, BOOL))
    bounds = Bounds(graph)
    assert [bounds[y] for y in graph.outputs] == [(0, 0.5), (0, 1)]


@pytest.mark.parametrize("seed", range(40))
def test_every_value_of_a_random_graph_is_within_its_bounds(seed):
    graph = random_graph(seed)
    bounds = Bounds(graph)
    for value, array in Executor(graph).trace(random_inputs(graph, seed)):
        low, high = (end.astype(float) for end in bounds[value])
        slack = 1e-5 * np.maximum(np.abs(array.astype(float)), 1)
        assert not ((array < low - slack) | (array > high + slack)).any(), value
