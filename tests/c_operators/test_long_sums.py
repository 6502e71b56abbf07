"""Float sums of very many terms, against numpy in double precision."""

import numpy as np
import pytest

from graphrewrite.core.builder import Builder
from graphrewrite.core.executor import Executor
from graphrewrite.core.types import Layout
from graphrewrite.ops.binary import mul
from graphrewrite.ops.normalization import LayerNormParameters
from graphrewrite.ops.pooling import AveragePoolParameters, pool
from graphrewrite.ops.reduction import ReduceSumParameters, mean
from graphrewrite.ops.scan import CumSumParameters
from graphrewrite.ops.softmax import LogSoftmaxParameters, SoftmaxParameters
from graphrewrite.ops.unit_length import L2NormalizeParameters
from tests.support.c import compile_c, run_c


def shares(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def standardized(x):
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)


IMAGE, LINES, LINE = (1, 150, 150, 9), (100_000, 2), (1, 200_000)
CASES = {
    "mean": ((1, 2_000_000), lambda x: mean(x, [1]), lambda x: x.mean(1, keepdims=True)),
    "image mean": (IMAGE, lambda x: mean(x, [1, 2]), lambda x: x.mean((1, 2), keepdims=True)),
    "sum apart": ((300, 2, 300), ReduceSumParameters((0, 2), False), lambda x: x.sum((0, 2))),
    "pool": (
        IMAGE,
        lambda x: pool(AveragePoolParameters, x, (150, 75), strides=(1, 75), layout=Layout.NHWC),
        lambda x: x.reshape(1, 150, 2, 75, 9).mean((1, 3))[:, None],
    ),
    "3-D pool": (
        (1, 1, 50, 50, 100),
        lambda x: pool(AveragePoolParameters, x, (50, 50, 50), strides=50),
        lambda x: x.reshape(1, 1, 2500, 2, 50).mean((2, 4)).reshape(1, 1, 1, 1, 2),
    ),
    "layer norm": (LINE, LayerNormParameters((1,)), standardized),
    "strided layer norm": (LINES, LayerNormParameters((0,)), lambda x: standardized(x.T).T),
    "unit length": (LINES, L2NormalizeParameters(0), lambda x: x / np.sqrt((x * x).sum(0))),
    "softmax": (LINE, SoftmaxParameters(1), lambda x: shares(x, 1)),
    "strided softmax": (LINES, SoftmaxParameters(0), lambda x: shares(x, 0)),
    "log-softmax": (LINES, LogSoftmaxParameters(0), lambda x: np.log(shares(x, 0))),
    "running sum": (LINES, CumSumParameters(0), lambda x: x.cumsum(0)),
}


def two_levels(shape):
    """Repeated terms round the same way each time, so their errors add up."""
    return np.random.default_rng(0).choice(np.float32([0.1, 2.3]), shape)


def graph_of(names):
    build = Builder()
    graph = build.graph(*(CASES[name][1](build.input(*CASES[name][0])) for name in names))
    return graph, [two_levels(CASES[name][0]) for name in names]


def assert_accurate(names, sample, outputs):
    for name, x, found in zip(names, sample, outputs, strict=True):
        np.testing.assert_allclose(found, CASES[name][2](x.astype(np.float64)), rtol=3e-6, err_msg=name)


@pytest.mark.parametrize(
    ("target", "names"), [("generic", CASES), ("x86-avx2", CASES), ("cortex-m55", ["image mean", "pool"])]
)
def test_long_sums_are_accurate(target, names):
    graph, sample = graph_of(names)
    assert_accurate(names, sample, run_c(graph, [sample], target).outputs[0])


@pytest.mark.parametrize("name", CASES)
def test_the_executor_is_as_accurate(name):
    graph, sample = graph_of([name])
    assert_accurate([name], sample, Executor(graph).run(sample))


@pytest.mark.parametrize(("target", "options"), [("generic", {"least_ram": True}), ("cluster", {"l1": 2048})])
def test_a_mean_that_arrives_in_parts_is_accurate(target, options):
    build = Builder()
    x = build.input(1, 20_000, 2, 1)
    wide = mul(x, build.weights(9))
    graph, sample = build.graph(mean(wide, [1, 2])), [two_levels(x.shape)]
    if target == "generic":
        assert compile_c(graph, **options).report["arena_bytes"] < wide.type.nbytes
    (found,) = run_c(graph, [sample], target, **options).outputs[0]
    np.testing.assert_allclose(found, Executor(graph).run(sample)[0], rtol=3e-6)


def test_infinities_survive_a_long_sum():
    build = Builder()
    x = np.ones((3, 5000), np.float32)
    x[0, 7], x[1, 7], x[2, [7, 4000]] = np.inf, -np.inf, (np.inf, -np.inf)
    (found,) = run_c(build.graph(mean(build.input(3, 5000), [1], keep_dims=False)), [[x]]).outputs[0]
    np.testing.assert_array_equal(found, [np.inf, -np.inf, np.nan])
