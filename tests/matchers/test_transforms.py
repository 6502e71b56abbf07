import logging

import numpy as np
import pytest

import graphrewrite
from graphrewrite.core.errors import ModelError, RequestError
from graphrewrite.core.executor import run
from graphrewrite.core.graph import NNGraph, State
from graphrewrite.core.terminals import placeholder
from graphrewrite.core.types import FLOAT16, FLOAT32, INT8, INT32, Layout, QType
from graphrewrite.matchers.transforms.batch import set_batch_size
from graphrewrite.matchers.transforms.interface import append_topk, fold_normalization, free_layout, rename_tensor
from graphrewrite.matchers.transforms.layers import convert_to_float16, convert_to_float32, split_grouped_convs
from graphrewrite.ops.activation import relu
from graphrewrite.ops.binary import add
from graphrewrite.ops.conversion import dequantize, quantize
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.movement import concat, transpose
from graphrewrite.ops.reduction import mean
from graphrewrite.ops.softmax import softmax
from graphrewrite.testing import assert_equivalent, random_inputs
from tests.support.models import model_path
from tests.support.onnx import FIXED_SHAPES, assert_close, run_written
from tests.support.rewriting import kinds


def load(name):
    path = model_path(name)
    return graphrewrite.load(path, input_shapes=FIXED_SHAPES.get(path.name))


def accumulator():
    x, total = placeholder("x", [1, 4]), placeholder("total", [1, 4])
    y = add(x, total)
    return NNGraph([x], {"y": y}, [State(total, y, np.ones((1, 4), np.float32))])


@pytest.mark.parametrize(
    "name", ["onnx/mnist-8.onnx", "onnx/vitTracker.onnx", "onnx/yunet_n_dynamic.onnx", "tflite/kws_ref_model.tflite"]
)
def test_a_batch_gives_what_its_samples_give(name):
    graph = load(name)
    batched = set_batch_size(graph, 2)
    samples = [random_inputs(graph, seed) for seed in range(2)]
    expected = [np.concatenate(parts) for parts in zip(*(run(graph, sample) for sample in samples), strict=True)]
    assert_close(run(batched, [np.concatenate(parts) for parts in zip(*samples, strict=True)]), expected)
    assert_close(run(set_batch_size(batched, 1), samples[0]), run(graph, samples[0]))


def test_a_batch_reaches_recurrent_layers_and_states():
    assert [value.shape for value in set_batch_size(load("onnx/silero_vad_16k_op15.onnx"), 3).outputs] == [
        (3, 1),
        (2, 3, 128),
    ]
    assert {value.shape[0] for value in set_batch_size(load("tflite/rnnoise_INT8.tflite"), 2).inputs} == {2}
    assert set_batch_size(accumulator(), 3).states[0].initial.shape == (3, 4)


def test_constants_beside_each_sample_are_repeated(build):
    tokens = concat([build.weights(1, 1, 4), build.input(1, 5, 4)], 1)
    assert set_batch_size(build.graph(tokens), 3).outputs[0].shape == (3, 6, 4)


@pytest.mark.parametrize("mixing", [lambda x: softmax(x, 0), lambda x: mean(x, [0])])
def test_a_model_that_would_mix_its_samples_is_refused(build, mixing):
    with pytest.raises(ModelError, match="samples"):
        set_batch_size(build.graph(mixing(build.input(1, 4))), 2)


def test_free_layout_changes_inputs_and_outputs_and_says_so(build, caplog):
    x = dequantize(quantize(build.input(1, 3, 6, 5), QType.of(INT8, 0.1)))
    graph = build.graph(relu(conv(x, build.weights(4, 3, 3, 3), pads=1)))
    with caplog.at_level(logging.INFO, "graphrewrite"):
        freed = free_layout(graph, "nhwc")
    assert "Transpose" not in kinds(freed)
    assert "input 'x0' is now float32[1x6x5x3] (NHWC, not NCHW)" in caplog.text
    assert "output 'y0' is now float32[1x6x5x4] (NHWC, not NCHW)" in caplog.text
    (x,) = random_inputs(graph)
    assert_close([run(freed, [x.transpose(0, 2, 3, 1)])[0].transpose(0, 3, 1, 2)], run(graph, [x]))


def test_free_layout_keeps_an_input_that_is_needed_both_ways(build):
    x = build.input(1, 3, 3, 3)
    filters = build.weights(2, 3, 3, 3)
    graph = build.graph(conv(x, filters), conv(transpose(x, [0, 3, 1, 2]), filters))
    assert_equivalent(graph, free_layout(graph))


def test_topk_replaces_the_scores(build):
    graph = build.graph(relu(build.input(1, 10, 1, 1)))
    ranked = append_topk(graph, 3, values=True)
    indices, scores = run(ranked, [np.float32([4, 9, 1, 7, 0, 0, 8, 2, 3, 5]).reshape(1, 10, 1, 1)])
    assert ranked.output_names == ("y0_indices", "y0_values")
    assert (indices.ravel().tolist(), scores.ravel().tolist()) == ([1, 6, 3], [9, 8, 7])
    with pytest.raises(RequestError, match="no 11 greatest"):
        append_topk(graph, 11)


def test_inputs_outputs_and_inner_tensors_are_renamed(tmp_path):
    graph = load("onnx/mnist-8.onnx")
    for old, new in {"Input3": "image", "Plus214_Output_0": "scores", "ReLU32_Output_0": "features"}.items():
        graph = rename_tensor(graph, old, new)
    graphrewrite.save(graph, tmp_path / "renamed.onnx")
    saved = graphrewrite.load(tmp_path / "renamed.onnx")
    assert (saved.input_names, saved.output_names, saved.value("features").node.kind) == (
        ("image",),
        ("scores",),
        "Relu",
    )
    with pytest.raises(RequestError, match="taken"):
        rename_tensor(graph, "image", "scores")


@pytest.mark.parametrize(("pads", "expected"), [(0, ["Transpose", "Conv"]), (1, ["Add", "Transpose", "Conv"])])
def test_normalization_goes_into_the_first_layer_as_far_as_padding_allows(build, pads, expected):
    graph = build.graph(conv(transpose(build.input(1, 3, 3, 3), [0, 3, 1, 2]), build.weights(4, 3, 2, 2), pads=pads))
    means, deviations = np.float32([120, 110, 100]), np.float32([50, 60, 70])
    folded = fold_normalization(graph, means, deviations)
    raw = np.random.default_rng(0).uniform(0, 255, (1, 3, 3, 3)).astype(np.float32)
    assert kinds(folded) == expected
    assert folded.input_names == graph.input_names
    assert_close(run(folded, [raw]), run(graph, [(raw - means) / deviations]))


@pytest.mark.parametrize("options", [{"std": [0]}, {"mean": [1, 2]}, {"input": "other"}])
def test_normalizations_that_do_not_fit_are_refused(build, options):
    with pytest.raises(RequestError):
        fold_normalization(build.graph(conv(build.input(1, 3, 4, 4), build.weights(4, 3, 2, 2))), **options)


def test_grouped_convolutions_are_split_exactly(build):
    scales = np.linspace(0.001, 0.002, 6)
    x, weights = build.input(1, 5, 5, 4, qtype=QType.of(INT8, 0.1)), QType.of(INT8, scales, axis=0)
    bias = build.weights(6, qtype=QType.of(INT32, scales / 10, axis=0))
    y = conv(x, build.weights(6, 3, 3, 2, qtype=weights), bias, layout=Layout.NHWC, groups=2)
    graph = build.graph(conv(y, build.weights(6, 1, 1, 1, qtype=weights), layout=Layout.NHWC, groups=6))
    assert kinds(split_grouped_convs(graph)) == ["Split", "Conv", "Conv", "Concat", "Conv"]
    assert_equivalent(graph, split_grouped_convs(graph, depthwise=True))


@pytest.mark.parametrize("name", ["mnist-8.onnx", "espdl_tcn.onnx", "silero_vad_16k_op15.onnx", "k1_resnet.onnx"])
def test_float16_is_near_the_source_under_onnx_runtime(name):
    graph = load(f"onnx/{name}")
    halved, inputs = convert_to_float16(graph, keep_io=True), random_inputs(graph, spread=0.1)
    assert all(halved.results(node)[0].dtype is FLOAT16 for node in halved.layers() if node.kind == "Conv")
    assert_close(run_written(halved, inputs), run(graph, inputs), tolerance=0.03)


def test_precision_changes_inputs_outputs_and_states():
    halved = convert_to_float16(accumulator())
    assert {value.dtype for value in (*halved.inputs, *halved.outputs, halved.states[0].read)} == {FLOAT16}
    restored = convert_to_float32(halved)
    assert kinds(restored) == ["Add"]
    assert restored.outputs[0].dtype is FLOAT32


def test_float16_keeps_masks_finite_and_epsilons_above_zero(build):
    halved = convert_to_float16(build.graph(add(add(build.input(2), -1e9), 1e-12)))
    mask, epsilon = (halved.operands(node)[1].array for node in halved.layers())
    assert mask == -65504
    assert epsilon > 0
