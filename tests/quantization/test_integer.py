"""QDQ models become integer graphs."""

import numpy as np
import pytest

import graphrewrite
from graphrewrite.core.builder import Builder, random_inputs
from graphrewrite.core.fixing import with_fixed_shapes
from graphrewrite.core.matcher import DEFAULT_GROUPS
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT8, INT16, UINT8, QType
from graphrewrite.matchers.bases import batch_norm
from graphrewrite.ops.activation import SigmoidParameters, clip, relu
from graphrewrite.ops.binary import add
from graphrewrite.ops.conversion import Conversion, QuantizeParameters, dequantize
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.linear import fully_connected
from graphrewrite.ops.movement import concat, reshape
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters, pool
from graphrewrite.ops.softmax import softmax
from graphrewrite.quantization.error import sqnr
from graphrewrite.quantization.io import with_io
from tests.support.c import assert_matches_executor, compile_c
from tests.support.datasets import case, real_outputs
from tests.support.models import model_path
from tests.support.onnx_quantizer import onnx_runtime_outputs, quantized_by_onnx_runtime

FINE, COARSE = QType.of(INT8, 0.02, -7), QType.of(INT8, 0.3, 5)


def quantize(x, qtype):
    return QuantizeParameters(qtype, ties_to_even=True)(x)


def in_integers(graph):
    return graphrewrite.optimize(graph, [*DEFAULT_GROUPS, "integer"], verify=True)


def float_kinds(graph):
    layers = [node for node in graph.layers() if not isinstance(node, Conversion)]
    return [node.kind for node in layers if graph.results(node)[0].dtype.is_float]


def filters(build, *shape):
    return dequantize(constant(build.random.integers(-127, 128, shape), qtype=QType.of(INT8, 0.01)))


@pytest.mark.parametrize(("name", "left_float"), [("k1_resnet", ["Softmax"]), ("micro_kws_m_static_qdq", [])])
def test_public_models_run_on_the_integer_kernels(name, left_float):
    path = model_path(f"onnx/{name}.onnx")
    source = with_fixed_shapes(graphrewrite.load(path))
    graph = in_integers(source)
    assert float_kinds(graph) == left_float
    samples = case("resnet8").unseen[:8] if name == "k1_resnet" else [random_inputs(source, seed) for seed in range(8)]
    assert sqnr(onnx_runtime_outputs(path, samples), real_outputs(graph, samples)) > 20
    assert not float_kinds(with_io(source, "uint8"))
    assert_matches_executor(graph, samples=samples[:2])
    assert sum("Transpose" in layer["kind"] for layer in compile_c(source).report["layers"]) <= 1


@pytest.mark.parametrize(
    "options",
    [
        {"activations": "QUInt8"},
        {"activations": "QUInt8", "weights": "QUInt8", "per_channel": False},
        {"DedicatedQDQPair": True, "AddQDQPairToWeight": True, "QuantizeBias": False},
        {"ActivationSymmetric": True, "QDQKeepRemovableActivations": True},
        {"weights": "QInt4"},
    ],
    ids=str,
)
def test_each_style_of_onnx_runtime_becomes_integer(options, tmp_path):
    mnist = case("mnist-8")
    path = quantized_by_onnx_runtime(mnist._replace(calibration=mnist.calibration[:20]), tmp_path, **options)
    graph, samples = in_integers(graphrewrite.load(path)), mnist.unseen[:10]
    assert not float_kinds(graph)
    assert sum(isinstance(node, Conversion) for node in graph) <= 2 + 2 * ("ActivationSymmetric" in options)
    assert sqnr(onnx_runtime_outputs(path, samples), real_outputs(graph, samples)) > 35
    assert_matches_executor(graph, samples=samples[:2])


def test_16_bit_activations_become_integer_but_for_the_softmax(tmp_path):
    resnet = case("resnet8")
    few = resnet._replace(calibration=resnet.calibration[:4])
    graph = in_integers(
        graphrewrite.load(quantized_by_onnx_runtime(few, tmp_path, activations="QInt16", ActivationSymmetric=True))
    )
    assert float_kinds(graph) == ["Softmax"]


@pytest.mark.parametrize(
    "layers",
    [
        lambda build, x: relu(batch_norm(build, conv(x, filters(build, 3, 4, 3, 3)))),
        lambda build, x: reshape(pool(MaxPoolParameters, clip(conv(x, filters(build, 3, 4, 1, 1)), 0, 6), 2), [-1]),
        lambda build, x: concat([relu(conv(x, filters(build, 3, 4, 1, 1))), x, SigmoidParameters()(x)], 1),
        lambda build, x: pool(AveragePoolParameters, x, 3, pads=1),
        lambda build, x: add(x, build.weights(4, 1, 1)),
    ],
)
@pytest.mark.parametrize("source", [FINE, QType.of(UINT8, 0.02, 100)])
def test_operators_between_the_conversions_stay_within_one_step(layers, source):
    build = Builder()
    graph = build.graph(quantize(layers(build, dequantize(build.input(1, 4, 6, 6, qtype=source))), COARSE))
    integer = in_integers(graph)
    assert not any(value.dtype.is_float for node in integer for value in integer.results(node))
    inputs = random_inputs(graph)
    before, after = (graphrewrite.run(g, inputs)[0].astype(int) for g in (graph, integer))
    assert np.abs(before - after).max() <= 1


@pytest.mark.parametrize(
    ("layer", "result"),
    [
        (lambda build, x: softmax(x), QType.of(INT8, 1e-6, -128)),
        (lambda build, x: pool(AveragePoolParameters, x, 3, pads=1), QType.of(INT8, 2e-3)),
        (lambda build, x: add(x, 1e3 * build.weights(4, 1, 1).array), FINE),
        (lambda build, x: add(x, relu(x)), QType.of(INT16, 1e-3)),
        (lambda build, x: fully_connected(x, build.weights(3, 6)), COARSE),
        (lambda build, x: fully_connected(x, filters(build, 3, 6), constant([1e7] * 3)), QType.of(INT8, 1e5)),
    ],
)
def test_what_integers_would_get_wrong_stays_float(layer, result):
    build = Builder()
    assert float_kinds(
        in_integers(build.graph(quantize(layer(build, dequantize(build.input(1, 4, 6, 6, qtype=FINE))), result)))
    )


def test_a_layer_whose_real_result_is_needed_is_not_computed_twice():
    build = Builder()
    y = conv(dequantize(build.input(1, 4, 6, 6, qtype=FINE)), filters(build, 3, 4, 1, 1))
    assert [node.kind for node in in_integers(build.graph(y, quantize(y, COARSE))).layers()].count("Conv") == 1


def test_a_batch_norm_by_itself_becomes_an_integer_layer():
    build = Builder()
    graph = build.graph(quantize(relu(batch_norm(build, dequantize(build.input(1, 3, 6, 6, qtype=FINE)))), COARSE))
    assert not float_kinds(in_integers(graph))
