"""Float16 only stores numbers: what an operator computes on the way has float32's range."""

import numpy as np
import pytest

import graphrewrite
from graphrewrite.core import engine
from graphrewrite.core.matcher import select
from graphrewrite.core.target import Needs
from graphrewrite.importers.onnx.reader import from_model
from graphrewrite.matchers.transforms.layers import convert_to_float16
from tests.support.onnx import op_types, parsed, run_onnx, written

CONSTANTS = {
    "gamma": np.float16([1, 2, 3, 0.5]),
    "beta": np.float16([0, 1, 0, 0.5]),
    "centre": np.float32([0, 300.1, 1, 2]),
    "variance": np.float32([1e5, 1, 1e-9, 1e6]),
    "vast": np.float32([1e5, 1, 1e12, 1e6]),
    "ones": np.ones(64, np.float16),
    "last": np.array([2]),
    "filters": np.eye(4, dtype=np.float16)[:, :, None],
}
NOISE = np.random.default_rng(0).standard_normal((1, 4, 64))


def model_of(nodes, opset=18):
    used = {name: array for name, array in CONSTANTS.items() if name in nodes}
    return parsed(f"(float16[1,4,64] x) => (float16[1,4,n] y) {{ {nodes} }}", opset, **used)


def assert_channels_agree(found, expected):
    (found,), (expected,) = np.float64(found), np.float64(expected)
    allowed = 0.005 * np.abs(expected).max(-1, keepdims=True) + 1e-7
    assert np.isfinite(expected).all() and (np.abs(found - expected) <= allowed).all()


@pytest.mark.parametrize("x", [np.float16(300 + NOISE), np.float16(10 * NOISE), np.float16(1e-4 * NOISE)])
@pytest.mark.parametrize(
    "nodes",
    [
        "y = BatchNormalization<epsilon=0.01>(x, gamma, beta, centre, variance)",
        "y = BatchNormalization(x, gamma, beta, centre, vast)",
        "y = InstanceNormalization(x, gamma, beta)",
        "y = LayerNormalization<epsilon=1e-12>(x, ones)",
        "y = LpNormalization(x)",
        "y = ReduceL2(x, last)",
        "y = GlobalLpPool(x)",
        "y = LpPool<kernel_shape=[4]>(x)",
    ],
)
def test_it_equals_onnx_runtime_as_read_as_optimized_and_spelled_out(nodes, x):
    source = model_of(nodes)
    graph, expected = from_model(source), run_onnx(source, [x])
    assert_channels_agree(graphrewrite.run(graph, [x]), expected)
    assert_channels_agree(run_onnx(written(graphrewrite.optimize(graph)), [x]), expected)
    engine.optimize(graph, select(["spell-out"]), Needs(takes=lambda *_: False))
    assert_channels_agree(graphrewrite.run(graph, [x]), expected)


def test_float32_statistics_still_fold_into_a_float16_layer():
    source = model_of("c = Conv(x, filters) y = BatchNormalization(c, gamma, beta, small, large)")
    statistics = parsed("() => () {}", small=np.float32([0, 1, 2, 3]), large=np.float32([1e5, 1, 2, 1e6]))
    source.graph.initializer.extend(statistics.graph.initializer)
    result, x = written(graphrewrite.optimize(from_model(source))), np.float16(100 * NOISE)
    assert op_types(result) == ["Conv"]
    assert_channels_agree(run_onnx(result, [x]), run_onnx(source, [x]))


def test_converting_to_float16_keeps_a_large_variance():
    text = "(float[1,4,64] x) => (float[1,4,64] y) { y = BatchNormalization(x, one, one, one, variance) }"
    source = parsed(text, one=np.ones(4, np.float32), variance=np.float32([1e5, 1, 4, 1e6]))
    result, x = written(convert_to_float16(from_model(source))), np.float16(300 * NOISE)
    assert op_types(result) == ["BatchNormalization"]
    assert_channels_agree(run_onnx(result, [x]), run_onnx(source, [np.float32(x)]))
