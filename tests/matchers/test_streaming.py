"""A streamed model gives what its source gives on the latest window."""

import logging
import re

import numpy as np
import pytest

import graphrewrite
from graphrewrite import Executor, Layout, RequestError
from graphrewrite.core.builder import random_array, random_inputs
from graphrewrite.core.fixing import with_fixed_shapes
from graphrewrite.core.terminals import constant
from graphrewrite.importers.tflite.reader import from_bytes
from graphrewrite.matchers.transforms.streaming import make_streaming
from graphrewrite.ops.activation import relu
from graphrewrite.ops.axes import with_length
from graphrewrite.ops.binary import add, mul, sub
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.linear import fully_connected, matmul
from graphrewrite.ops.movement import concat, pad, reshape, sliced, split, transpose
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters, pool
from graphrewrite.ops.recurrent import GRUParameters, LSTMParameters
from graphrewrite.ops.reduction import mean
from graphrewrite.ops.softmax import SoftmaxParameters
from graphrewrite.testing import Builder
from tests.quantization.test_sequences import tflite_lstm
from tests.support.c import assert_matches_executor, compile_c
from tests.support.cli import DIGITS, INT8_MODEL, fail, succeed
from tests.support.models import model_path
from tests.support.onnx import run_onnx, written
from tests.support.tflite import run_micro


def cut(signal, axis, start, stop):
    return signal.take(range(start, stop), axis)


def signal_for(graph, axis, steps):
    x = graph.inputs[0]
    return random_array(x.type.with_shape(with_length(x.shape, axis, steps)), np.random.default_rng(0))


def assert_streams(graph, axis, frames, caplog, runs=4):
    """Returns the streamed graph, and the samples that it was fed."""
    caplog.set_level(logging.INFO)
    caplog.clear()
    streamed, length = make_streaming(graph, axis, frames), graph.inputs[0].shape[axis]
    steps = re.search(r"gives steps (\d+) to (\d+)", caplog.text)
    count = -(-length // frames) + runs
    signal, executor = signal_for(graph, axis, count * frames), Executor(streamed)
    samples = [[cut(signal, axis, run * frames, (run + 1) * frames)] for run in range(count)]
    for run, sample in enumerate(samples, 1):
        (actual,) = executor.run(sample)
        if run * frames >= length:
            (expected,) = graphrewrite.run(graph, [cut(signal, axis, run * frames - length, run * frames)])
            for moving in np.flatnonzero(np.not_equal(expected.shape, actual.shape)):
                expected = cut(expected, moving, int(steps[1]), int(steps[2]) + 1)
            # The values inside are of size 1, and a result may be their difference.
            slack = 1e-5 * np.abs(expected).max(initial=1) if expected.dtype.kind == "f" else 0
            np.testing.assert_allclose(actual, expected, rtol=0, atol=slack, strict=True)
    return streamed, samples


def random_layer(build, random, x):
    """On x[1, channels, time]."""
    _, channels, length = x.shape
    size, gap, stride = random.integers(1, 4), int(random.integers(1, 3)), int(random.choice([1, 1, 2]))
    reach = int(size - 1) * gap
    pads = [((0, 0),), ((0, 0),), ((reach, 0),), ((reach // 2, reach - reach // 2),)][random.integers(4)]
    kind = random.integers(10)
    if length <= 6:
        return relu(x)
    if kind < 3:
        groups = channels if kind == 0 else 1
        weights = build.weights(channels if kind == 0 else random.integers(1, 5) * 2, channels // groups, size)
        return relu(
            conv(x, weights, build.weights(weights.shape[0]), strides=stride, dilations=gap, pads=pads, groups=groups)
        )
    if kind == 3:
        return pool(
            [MaxPoolParameters, AveragePoolParameters][gap - 1], x, 3, strides=stride, pads=((min(reach, 1), 0),)
        )
    if kind == 4:
        branch = conv(x, build.weights(channels, channels, size), dilations=gap, pads=pads)
        start = random.integers(length - branch.shape[2] + 1)
        return add(branch, sliced(x, slice(None), slice(None), slice(start, start + branch.shape[2])))
    if kind == 5:
        left, right = split(concat([x, relu(x)], 1), 1, [channels, channels])
        return mul(left, SoftmaxParameters(1)(right))
    if kind == 6:
        return transpose(fully_connected(transpose(x, (0, 2, 1)), build.weights(4, channels)), (0, 2, 1))
    if kind == 7:
        return pad(x, [(0, 0), (0, 0), pads[0]])
    if kind == 8:
        return sliced(x, slice(None), slice(None), slice(gap, None, stride))
    return sub(x, mean(x, [gap]))


def random_network(seed):
    build, random = Builder(seed), np.random.default_rng(seed)
    x = build.input(1, 4, int(random.integers(20, 40)))
    for _ in range(random.integers(2, 7)):
        x = random_layer(build, random, x)
    ends = [x, mean(x, [2]), sliced(x, slice(None), slice(None), slice(-1, None))]
    ends.append(fully_connected(reshape(x, [1, -1]), build.weights(3, x.size)))
    return build.graph(ends[seed % 4]), int(random.choice([1, 1, 2, 3, 4]))


@pytest.mark.parametrize("seed", range(120))
def test_random_networks(seed, caplog):
    graph, frames = random_network(seed)
    assert_streams(graph, 2, frames, caplog)


@pytest.mark.parametrize("seed", range(200, 212))
def test_random_networks_in_integers_and_in_c(seed, caplog):
    graph, frames = random_network(seed)
    samples = [[array] for array in np.random.default_rng(0).normal(size=(8, *graph.inputs[0].shape)).astype("f4")]
    streamed, fed = assert_streams(graphrewrite.quantize(graph, samples), 2, frames, caplog)
    target = ["generic", "cortex-m4", "cluster"][seed % 3]
    assert_matches_executor(streamed, target, fed * 2, stream=True, flags=("-O0",), least_ram=seed % 2 == 0)


def macs(graph):
    return sum(node.macs(graph.qrec(node)) for node in graph.layers())


def test_the_wake_word_model_equals_tflite_micro_on_the_sliding_window(tmp_path):
    path = model_path("tflite/str_ww_ref_model.tflite")
    graph = with_fixed_shapes(graphrewrite.load(path))
    streamed, signal = make_streaming(graph, 1), signal_for(graph, 1, 70)
    samples = [[cut(signal, 1, step, step + 1)] for step in range(70)]
    outputs = assert_matches_executor(streamed, "cortex-m4", samples, stream=True).outputs
    windows = [[cut(signal, 1, end - 30, end)] for end in range(30, 71)]
    np.testing.assert_array_equal(outputs[29:], run_micro(path, windows))
    assert not re.search("memmove|memcpy|slide", compile_c(streamed, "cortex-m4").files["model.c"])
    graphrewrite.save(streamed, tmp_path / "streamed.grw")
    assert macs(graphrewrite.load(tmp_path / "streamed.grw")) == macs(streamed) < macs(graph) / 14


def test_a_causal_network_computes_each_column_once(caplog):
    streamed, _ = assert_streams(graphrewrite.load(model_path("pytorch/causal_tcn.onnx")), 1, 1, caplog)
    assert macs(streamed) == 10 * 32 + 4 * 3 * 32 * 32 + 32 * 12


def test_a_qdq_model_keeps_integers(caplog):
    build = Builder()
    x = conv(build.input(1, 30, 4), build.weights(8, 3, 4), layout=Layout.NHWC)
    graph = build.graph(conv(relu(x), build.weights(8, 5, 8), layout=Layout.NHWC))
    samples = [[signal_for(graph, 1, 30)], [signal_for(graph, 1, 30) / 2]]
    qdq = graphrewrite.importers.onnx.reader.from_model(written(graphrewrite.quantize(graph, samples, io="float")))
    streamed, fed = assert_streams(qdq, 1, 1, caplog)
    assert [state.read.dtype.bits for state in streamed.states] == [8, 8]
    assert_matches_executor(streamed, "generic", fed, stream=True)


@pytest.mark.parametrize(("kind", "gates"), [(GRUParameters, 3), (LSTMParameters, 4)])
def test_a_recurrent_layer_keeps_its_window_or_carries_its_state(kind, gates, caplog):
    def network(steps):
        build = Builder()
        weights = build.weights(4, 2, 3), build.weights(1, gates * 5, 4), build.weights(1, gates * 5, 5)
        rest = build.weights(1, gates * 10), *[constant(np.zeros((1, 1, 5), np.float32))] * kind.states
        x = transpose(conv(build.input(1, 2, steps), weights[0], pads=((2, 0),)), (2, 0, 1))
        return build.graph(kind().apply(x, *weights[1:], *rest)[1])

    assert_streams(network(10), 2, 2, caplog)
    assert "carry=true" in caplog.text
    signal, executor = signal_for(network(10), 2, 30), Executor(make_streaming(network(10), 2, 2, carry=True))
    for end in range(2, 31, 2):
        (expected,) = graphrewrite.run(network(end), [cut(signal, 2, 0, end)])
        np.testing.assert_allclose(executor.run([cut(signal, 2, end - 2, end)])[0], expected, atol=1e-5)


def test_the_report_gives_the_delay_and_the_stop(caplog):
    build = Builder()
    x = conv(build.input(1, 2, 20), build.weights(2, 2, 5), pads=2)
    assert_streams(build.graph(x), 2, 1, caplog)
    assert "steps 17 to 17 of its 20, with a delay of 2 steps" in caplog.text
    build = Builder()
    x = conv(build.input(1, 2, 20), build.weights(2, 2, 5))
    assert_streams(build.graph(matmul(x, transpose(x, (0, 2, 1)))), 2, 1, caplog)
    assert "streaming stops at MatMul" in caplog.text


def test_a_streamed_model_is_written_and_quantized(caplog, tmp_path):
    build = Builder()
    x = relu(conv(build.input(1, 2, 20), build.weights(4, 2, 3), strides=2))
    streamed, fed = assert_streams(build.graph(mean(conv(x, build.weights(4, 4, 3)), [2])), 2, 1, caplog)
    expected = graphrewrite.api.run_samples(streamed, fed, stream=True)
    model, states = written(streamed), [state.initial for state in streamed.states]
    for sample, (wanted,) in zip(fed, expected, strict=True):
        found, *states = run_onnx(model, [*sample, *states])
        np.testing.assert_allclose(found, wanted, atol=1e-5)
    assert {state.read.dtype.bits for state in graphrewrite.quantize(streamed, fed).states} == {8}
    quantized = graphrewrite.quantize(streamed, fed, io="float")
    graphrewrite.save(quantized, tmp_path / "streamed.tflite")
    for graph in (quantized, graphrewrite.load(tmp_path / "streamed.tflite")):
        found = assert_matches_executor(graph, "generic", fed, stream=True).outputs
        np.testing.assert_allclose(found, expected, atol=0.03 * np.abs(expected).max())


def test_the_command_line_takes_transforms():
    words = ["--transform", "make-streaming axis=1", "--transform", "append-topk k=2"]
    assert "indices" in succeed("show", INT8_MODEL, *words)
    assert "has no axis 7" in fail("run", INT8_MODEL, "--input", DIGITS, "--transform", "make-streaming 7")
    assert "make-streaming AXIS" in fail("show", INT8_MODEL, "--transform", "make-streaming 1 carry=ture", status=2)


def test_too_many_frames_are_refused():
    with pytest.raises(RequestError, match="fewer than the"):
        make_streaming(random_network(0)[0], 2, 40)


def test_a_carried_state_waits_for_the_columns_that_look_ahead(caplog):
    caplog.set_level(logging.INFO)
    streamed = make_streaming(graphrewrite.load(model_path("pytorch/cnn_gru.onnx")), 1, 2, carry=True)
    assert "with a delay of 2 steps" in caplog.text
    assert macs(streamed) == 2 * 32 * 50 + 192 * (32 + 64) + 64 * 12


@pytest.mark.parametrize("in_integers", [False, True])
def test_a_recurrent_layer_with_a_state_of_its_own_sees_each_step_once(in_integers, caplog):
    graph = from_bytes(tflite_lstm(""))
    if in_integers:
        graph = graphrewrite.quantize(graph, [random_inputs(graph, seed) for seed in range(4)])
    assert_streams(graph, 1, 1, caplog)
    signal, original = signal_for(graph, 1, 9), Executor(graph)
    expected = [original.run([part])[0] for part in np.split(signal, 3, 1)]
    carried = Executor(make_streaming(graph, 1, carry=True))
    found = [carried.run([part])[0] for part in np.split(signal, 9, 1)]
    np.testing.assert_allclose(np.concatenate(found, 1), np.concatenate(expected, 1), atol=1e-6)


def test_a_stream_is_not_streamed_again():
    with pytest.raises(RequestError, match="is a stream already"):
        make_streaming(make_streaming(random_network(1)[0], 2, 4), 2)


def test_an_input_that_is_as_long_by_chance_can_be_left_whole():
    build = Builder()
    offsets, x = build.input(1, 8), build.input(1, 8, 4)
    graph = build.graph(add(fully_connected(reshape(x, [1, 32]), build.weights(8, 32)), offsets))
    streamed, (given, window) = make_streaming(graph, 1, inputs=["x1"]), random_inputs(graph)
    executor = Executor(streamed)
    found = [executor.run([given, column]) for column in np.split(window, 8, 1)]
    np.testing.assert_allclose(found[-1], graphrewrite.run(graph, [given, window]), atol=1e-5)
    with pytest.raises(RequestError, match="doesn't have the 4 steps"):
        make_streaming(graph, 2, inputs=["x1", "x0"])
