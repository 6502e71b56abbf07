"""Tensors that mix units, the samples that judge the result, and data that shows no ranges."""

import json

import numpy as np
import pytest

import graphrewrite
from graphrewrite.api import run_samples
from graphrewrite.core.builder import Builder
from graphrewrite.core.errors import RequestError
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT32, INT8, Layout
from graphrewrite.ops.activation import SigmoidParameters, TanhParameters, relu
from graphrewrite.ops.binary import add, div, mul, sub
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.linear import MatMulParameters, fully_connected
from graphrewrite.ops.movement import concat, reshape, sliced, split, transpose
from graphrewrite.ops.normalization import LayerNormParameters
from graphrewrite.ops.pooling import AveragePoolParameters, pool
from graphrewrite.ops.recurrent import LSTMParameters
from graphrewrite.ops.reduction import mean
from graphrewrite.ops.softmax import softmax
from graphrewrite.quantization import quantize as quantizer
from graphrewrite.quantization.error import Judge, layer_errors, sqnr
from graphrewrite.quantization.io import with_io
from graphrewrite.quantization.quantize import quantize
from tests.quantization.test_quantize import classifier, layer, parameters, samples_of, schemes_of
from tests.support.c import assert_matches_executor
from tests.support.cli import succeed
from tests.support.datasets import real_outputs
from tests.support.onnx_quantizer import onnx_runtime_outputs
from tests.support.tflite import run_micro

sigmoid = SigmoidParameters()
PIXELS = np.float32([320, 320, 320, 320, 1, 1])


def head(build, x):
    pixels = [constant(320 * value.array) for value in parameters(build, 4, x.shape[1], 1, 1)]
    boxes = conv(x, *pixels).node.but(name="boxes")(x, *pixels)
    return boxes, SigmoidParameters(name="scores")(layer(build, x, 2))


def rows(x):
    return transpose(reshape(x, [1, x.shape[1], -1]), [0, 2, 1])


def two_levels(build, x):
    levels = x, pool(AveragePoolParameters, x, 2, strides=2)
    return concat([rows(concat(head(build, level), 1)) for level in levels], 1)


def split_again(build, x):
    boxes, scores = split(two_levels(build, x), 2, [4, 2])
    return concat([TanhParameters()(mul(boxes, 1 / 500)), mul(scores, scores)], 2)


# Each gives rows of four numbers in pixels and two scores.
DETECTORS = {
    "concat": lambda build, x: rows(concat(head(build, x), 1)),
    "nested": two_levels,
    "flattened": lambda build, x: reshape(two_levels(build, x), [1, -1]),
    "multiplied": lambda build, x: mul(rows(sigmoid(layer(build, x, 6))), PIXELS),
    "divided": lambda build, x: div(rows(sigmoid(layer(build, x, 6))), constant(1 / PIXELS)),
    "affine": lambda build, x: add(mul(rows(sigmoid(layer(build, x, 6))), PIXELS), -PIXELS / 2),
    "folded": lambda build, x: rows(relu(mul(add(layer(build, x, 6), 1), PIXELS[:, None, None]))),
    "scaled after": lambda build, x: mul(two_levels(build, x), np.repeat([8, 16], [16, 4])[:, None]),
}


def detector(make):
    build = Builder()
    return build.graph(make(build, relu(layer(build, build.input(1, 3, 4, 4), 8, 3))))


def worst_column(exact, found, columns=6):
    return min(map(sqnr, exact.reshape(-1, columns).T, np.reshape(found, (-1, columns)).T))


def assert_columns_survive(graph, quantized, samples, columns=6, least_db=25):
    assert worst_column(real_outputs(graph, samples), real_outputs(quantized, samples), columns) > least_db


def assert_written_forms_keep_columns(graph, quantized, samples, folder, columns=6):
    exact = real_outputs(graph, samples)
    graphrewrite.save(quantized, folder / "model.onnx")
    assert worst_column(exact, onnx_runtime_outputs(folder / "model.onnx", samples), columns) > 25
    assert worst_column(exact, run_micro(quantized, samples), columns) > 25
    reloaded = graphrewrite.load(folder / "model.onnx")
    assert worst_column(exact, run_samples(reloaded, samples, target="generic"), columns) > 25
    assert_matches_executor(quantized, samples=samples[:2])


def assert_weights_are_int8(quantized):
    weighted = [node for node in quantized.layers() if node.kind in ("Conv", "FullyConnected")]
    assert weighted and all(quantized.operands(node)[1].dtype is INT8 for node in weighted)


@pytest.mark.parametrize("kind", DETECTORS)
def test_a_float_output_keeps_its_parts_apart(kind):
    graph = detector(DETECTORS[kind])
    quantized = quantize(graph, samples_of(graph, 100), io="float").graph
    assert_columns_survive(graph, quantized, samples_of(graph, 20, first=1000))
    assert_weights_are_int8(quantized)


@pytest.mark.parametrize("kind", ["nested", "multiplied", "folded"])
def test_written_files_and_c_keep_the_parts_apart(kind, tmp_path):
    graph = detector(DETECTORS[kind])
    quantized = quantize(graph, samples_of(graph, 100), io="float").graph
    assert_written_forms_keep_columns(graph, quantized, samples_of(graph, 10), tmp_path)


@pytest.mark.parametrize("io", ["int8", "uint8"])
@pytest.mark.parametrize("kind", DETECTORS)
def test_one_integer_output_for_both_parts_is_refused(kind, io):
    graph = detector(DETECTORS[kind])
    with pytest.raises(RequestError, match=r"output 'y0' can't be one .* --io float.* give each part an output"):
        quantize(graph, samples_of(graph, 8), io=io)


def test_the_ways_out_that_a_refusal_names_work():
    graph = detector(lambda build, x: concat(head(build, x), 1))
    samples = samples_of(graph)
    with pytest.raises(RequestError, match=r"'boxes' spans .* 'scores' only .*.* --outputs boxes,scores"):
        quantize(graph, samples, io="int8")
    with pytest.raises(RequestError, match="output 'y0' has no one quantization"):
        with_io(quantize(graph, samples, io="float").graph, "int8")
    narrower = detector(lambda build, x: concat([mul(layer(build, x, 4), 20), sigmoid(layer(build, x, 2))], 1))
    with pytest.raises(RequestError, match="no --io, which allows 16 bits"):
        quantize(narrower, samples, io="int8")
    widened, report = quantize(narrower, samples)
    assert widened.outputs[0].dtype.bits == 16
    assert report["sqnr_db"] >= 30
    assert "output 'y0' can't be one int8 tensor" in report["notes"][0]
    assert quantize(narrower, samples, scheme="int16x8").report["sqnr_db"] > 35


@pytest.mark.parametrize("io", [None, "float"])
def test_parts_that_are_split_again_keep_their_steps(io):
    graph = detector(split_again)
    quantized = quantize(graph, samples_of(graph, 100), io=io).graph
    assert_columns_survive(graph, quantized, samples_of(graph, 20, first=1000))
    assert_weights_are_int8(quantized)
    assert_matches_executor(quantized)


def test_a_layer_whose_channels_are_split_into_units_keeps_their_steps():
    build = Builder()
    both = mul(layer(build, build.input(1, 8, 4, 4), 6), PIXELS[:, None, None])
    graph = build.graph(*split(both, 1, [4, 2]))
    assert quantize(graph, samples_of(graph)).report["sqnr_db"] > 33


def test_a_skip_connection_keeps_its_scale_beside_a_larger_part():
    build = Builder()
    skip = relu(layer(build, build.input(1, 3, 4, 4), 8))
    joined = concat([skip, mul(relu(layer(build, skip, 8)), 200)], 1)
    graph = build.graph(layer(build, joined, 4))
    report = quantize(graph, samples_of(graph)).report
    assert report["sqnr_db"] > 30
    assert not report["notes"]


@pytest.mark.parametrize(
    "make",
    [
        lambda build, x: concat([layer(build, x, 4), sigmoid(sub(layer(build, x, 2), 9))], 1),
        lambda build, x: softmax(fully_connected(reshape(x, [1, -1]), mul(build.weights(40, 128), 0.5))),
        lambda build, x: fully_connected(reshape(x, [1, -1]), *parameters(build, 200, 128)),
        lambda build, x: mul(reshape(x, [1, -1]), np.hanning(128)),
        lambda build, x: mul(layer(build, x, 4), np.float32([1, 0, 1e-12, 2])[:, None, None]),
    ],
    ids=["scores that stay low", "unseen classes", "logits", "a window", "dead channels"],
)
def test_small_values_in_one_unit_are_not_refused(make):
    graph = detector(make)
    quantized, report = quantize(graph, samples_of(graph, 2), io="int8")
    assert quantized.outputs[0].dtype is INT8
    assert "float" not in schemes_of(report).values()


FADED = np.float32([1, 1, 1, 1, 3e-6, 1e-6])


@pytest.mark.parametrize("io", [None, "float"])
@pytest.mark.parametrize("as_matmul", [False, True])
def test_outputs_whose_weights_have_decayed_count_as_unused(as_matmul, io):
    build = Builder()
    x, weights, bias = build.input(1, 8), build.weights(8, 6).array * FADED, constant(FADED / 10)
    y = (
        add(MatMulParameters()(x, constant(weights)), bias)
        if as_matmul
        else fully_connected(x, constant(weights.T), bias)
    )
    graph = build.graph(y)
    report = quantize(graph, samples_of(graph), io=io).report
    assert set(schemes_of(report).values()) == {"int8"}
    assert report["sqnr_db"] > 35
    assert "count as unused" in report["notes"][0]


def test_unused_pixels_make_no_parts_of_the_faint_ones():
    build, sizes = Builder(), np.float32([*[1] * 20, 0.3, 0.1, 0.03, 1e-5])
    graph = build.graph(fully_connected(build.input(1, 32), constant(build.weights(24, 32).array * sizes[:, None])))
    assert quantize(graph, samples_of(graph)).report["sqnr_db"] > 35


def test_a_tiny_factor_is_a_unit_even_once_it_is_folded():
    build = Builder()
    graph = build.graph(mul(fully_connected(build.input(1, 8), *parameters(build, 6, 8)), FADED))
    for version in graph, graphrewrite.optimize(graph):
        with pytest.raises(RequestError, match="output 'y0' can't be one"):
            quantize(version, samples_of(graph))


MEANS, DEVIATIONS = np.float32([1013, 0.3, 20, 5e4, 0, 7]), np.float32([5, 0.1, 8, 2e4, 0.01, 1])


def standardized(x, shape=(6,)):
    return div(sub(x, constant(MEANS.reshape(shape))), constant(DEVIATIONS.reshape(shape)))


def dense(build, x):
    return fully_connected(relu(fully_connected(x, *parameters(build, 16, x.shape[-1]))), *parameters(build, 3, 16))


def windowed(build, x, **window):
    filters = parameters(build, 6, 6 // window.get("groups", 1), 3, 1)
    return dense(build, reshape(conv(standardized(transpose(x, [0, 3, 1, 2]), (6, 1, 1)), *filters, **window), [1, -1]))


def pooled(build, x):
    return dense(build, standardized(pool(AveragePoolParameters, x, (2, 1), layout=Layout.NHWC)))


def residual(build, x):
    return dense(build, add(y := standardized(x), fully_connected(y, *parameters(build, 6, 6))))


def by_feature(build, x):
    pieces = [div(sub(sliced(x, *[slice(None)] * 3, slice(i, i + 1)), MEANS[i]), DEVIATIONS[i]) for i in range(6)]
    return dense(build, concat(pieces, 3))


def recurrent(build, x):
    """The standardization is in the LSTM's weights, as if it had been folded or learned."""
    weights = build.weights(1, 32, 6).array / DEVIATIONS
    bias = np.pad(-weights @ MEANS, [(0, 0), (0, 32)])
    operands = constant(weights), build.weights(1, 32, 8), constant(bias), *[constant(np.zeros((1, 1, 8), "f4"))] * 2
    return dense(build, LSTMParameters().apply(reshape(x, [4, 1, 6]), *operands)[1])


SENSORS = {
    "recurrent": recurrent,
    "instance norm": lambda build, x: dense(build, LayerNormParameters((1,), 1e-12)(x)),
    "centred over time": lambda build, x: dense(build, div(sub(x, mean(x, [1])), constant(DEVIATIONS))),
    "dense": lambda build, x: dense(build, standardized(x)),
    "flattened": lambda build, x: dense(build, reshape(standardized(x), [1, -1])),
    "convolution": windowed,
    "padded": lambda build, x: windowed(build, x, pads=((1, 1), (0, 0))),
    "depthwise": lambda build, x: windowed(build, x, groups=6),
    "pooled": pooled,
    "residual": residual,
    "by feature": by_feature,
}


def sensor(kind, count=200):
    build = Builder()
    graph = build.graph(SENSORS[kind](build, build.input(1, 4, 1, 6)))
    return graph, [[MEANS + DEVIATIONS * x] for (x,) in samples_of(graph, count)]


@pytest.mark.parametrize("kind", SENSORS)
def test_a_float_inputs_features_are_normalized_before_they_are_rounded(kind):
    graph, samples = sensor(kind)
    quantized = quantize(graph, samples, io="float").graph
    assert_columns_survive(graph, quantized, samples, columns=1, least_db=30)
    assert_weights_are_int8(quantized)
    assert min(error.accumulated_db for error in layer_errors(graph, quantized, samples[:10])) > 25


@pytest.mark.parametrize("kind", ["dense", "padded"])
def test_written_files_and_c_normalize_the_features(kind, tmp_path):
    graph, samples = sensor(kind)
    assert_written_forms_keep_columns(graph, quantize(graph, samples, io="float").graph, samples[:10], tmp_path, 1)


@pytest.mark.parametrize("scheme", ["int8", "int16x8"])
@pytest.mark.parametrize("kind", SENSORS)
def test_one_integer_input_for_mixed_features_is_refused(kind, scheme):
    graph, samples = sensor(kind, 20)
    with pytest.raises(RequestError, match=r"input 'x0' can't be one .* Use --io float, or standardize"):
        quantize(graph, samples, scheme=scheme)


def test_small_features_that_a_norm_leaves_small_are_not_refused():
    build, sizes = Builder(), np.float32([1, 1, 1, 1, 1e-3, 1e-3])
    graph = build.graph(dense(build, LayerNormParameters((1,))(build.input(4, 6))))
    quantized, report = quantize(graph, [[sizes * x] for (x,) in samples_of(graph)])
    assert quantized.inputs[0].dtype is INT8
    assert report["sqnr_db"] > 30


def test_features_that_are_amplified_after_a_layer_norm_keep_their_steps():
    build, sizes = Builder(), np.float32([1, -1, 1, -1, 1e-3, -1e-3])
    graph = build.graph(dense(build, div(LayerNormParameters((1,))(build.input(4, 6)), constant(sizes))))
    samples = [[sizes * np.repeat(x[:, :3], 2, axis=1)] for (x,) in samples_of(graph, 100)]
    with pytest.raises(RequestError, match="input 'x0' can't be one"):
        quantize(graph, samples, io="int8")
    assert quantize(graph, samples, io="float").report["sqnr_db"] > 30


def test_a_16_bit_input_holds_features_that_8_bit_weights_would_not():
    build, sizes = Builder(), np.geomspace(1, 300, 6, dtype=np.float32)
    graph = build.graph(dense(build, div(build.input(4, 6), constant(sizes))))
    samples = [[sizes * x] for (x,) in samples_of(graph)]
    with pytest.raises(RequestError, match="no --io, which allows 16 bits"):
        quantize(graph, samples, io="int8")
    assert quantize(graph, samples).report["sqnr_db"] > 30
    report = quantize(graph, samples, scheme="int16x8").report
    assert set(schemes_of(report).values()) == {"int16x8"}
    assert report["sqnr_db"] > 40


def test_inputs_in_different_units_that_are_joined_have_a_scale_each():
    build = Builder()
    both = concat([build.input(4, 3), build.input(4, 3)], 1)
    graph = build.graph(dense(build, mul(both, np.repeat([1, 1e-3], 3))))
    quantized, report = quantize(graph, [[x, 1000 * y] for x, y in samples_of(graph)])
    assert [value.dtype for value in quantized.inputs] == [INT8, INT8]
    assert report["sqnr_db"] > 30


def test_an_images_standardization_stays_folded():
    build = Builder()
    x = div(sub(build.input(1, 3, 8, 8), constant([[[124.0]], [[116]], [[104]]], FLOAT32)), constant(58.0, FLOAT32))
    graph = build.graph(layer(build, x, 4))
    pixels = [[np.clip(120 + 60 * x, 0, 255)] for (x,) in samples_of(graph)]
    assert list(schemes_of(quantize(graph, pixels, io="float").report).values()) == ["int8"]


def test_each_part_is_judged_by_itself():
    graph = detector(DETECTORS["concat"])
    samples = samples_of(graph)
    quantized, report = quantize(graph, samples, min_sqnr=-10)
    errors = {error.part: error.sqnr_db for error in Judge(graph).errors(quantized, samples)}
    assert errors["boxes"] > 30 and errors["scores"] < 3
    assert "The SQNR of 'scores' in output 'y0' is only" in report["notes"][0]
    with pytest.raises(RequestError, match=r"dB for 'scores' in output 'y0'.* --io float"):
        quantize(graph, samples, min_sqnr=20)


def test_min_sqnr_holds_on_samples_that_calibration_did_not_see(monkeypatch):
    graph, seen, calibration = detector(two_levels), set(), quantizer.Calibration.on

    def spy(graph, samples, apart):
        seen.update(map(id, samples))
        return calibration(graph, samples, apart)

    monkeypatch.setattr(quantizer.Calibration, "on", spy)
    samples = samples_of(graph, 16)
    quantized, report = quantize(graph, samples, io="float", min_sqnr=42)
    unseen = [sample for sample in samples if id(sample) not in seen]
    assert len(unseen) == report["held_out_samples"] == 4
    exact, found = (real_outputs(each, unseen).reshape(-1, 6) for each in (graph, quantized))
    assert min(sqnr(exact[:, :4], found[:, :4]), sqnr(exact[:, 4:], found[:, 4:])) >= 42


def test_qerror_lists_each_part_on_held_out_samples(tmp_path):
    graph = detector(DETECTORS["concat"])
    graphrewrite.save(graph, tmp_path / "model.onnx")
    samples = np.array(samples_of(graph))[:, 0]
    np.save(tmp_path / "samples.npy", samples)
    report = json.loads(
        succeed("qerror", tmp_path / "model.onnx", "--calibration", tmp_path / "samples.npy", "--io", "float", "--json")
    )
    assert [(row["output"], row["part"]) for row in report["outputs"]] == [("y0", "boxes"), ("y0", "scores")]
    assert min(row["sqnr_db"] for row in report["outputs"]) > 25
    assert report["notes"] == ["Judged on 10 samples that were held out of calibration."]


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize("fill", [0, 127])
def test_constant_data_is_an_error(fill, count):
    with pytest.raises(RequestError, match=f"calibration data is constant: input 'x0' is always {fill},"):
        quantize(classifier(), [[np.full((1, 3, 8, 8), fill, np.float32)]] * count)


def test_one_sample_many_times_is_an_error():
    graph = classifier()
    with pytest.raises(RequestError, match="all 9 samples are the same"):
        quantize(graph, samples_of(graph, 1) * 9)


def test_only_a_setting_may_be_constant_beside_an_input_that_varies():
    build = Builder()
    graph = build.graph(mul(build.input(8), build.input(1)))
    samples = samples_of(graph)
    assert quantize(graph, [[x, np.float32([2])] for x, _ in samples]).report["sqnr_db"] > 35
    with pytest.raises(RequestError, match="input 'x1' is always 0"):
        quantize(graph, [[x, np.float32([0])] for x, _ in samples])
    with pytest.raises(RequestError, match="input 'x0' is always 2"):
        quantize(graph, [[np.full(8, 2, np.float32), gain] for _, gain in samples])
