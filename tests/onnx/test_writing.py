"""Graphs that no ONNX file gave, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest

import graphrewrite
from graphrewrite.core.builder import Builder, random_inputs
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT4, INT8, INT16, INT32, DType, Layout, QType
from graphrewrite.generators.onnx import storage
from graphrewrite.importers.onnx.reader import from_model
from graphrewrite.ops import activation, binary, elementary
from graphrewrite.ops.blocks import DepthToSpaceParameters, SpaceToDepthParameters
from graphrewrite.ops.conversion import dequantize, quantize
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.indexing import ArgMaxParameters, TopKParameters
from graphrewrite.ops.linear import FullyConnectedParameters, fully_connected
from graphrewrite.ops.movement import SliceParameters, pad, sliced
from graphrewrite.ops.normalization import BatchNormParameters, LayerNormParameters, LRNParameters
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters, pool
from graphrewrite.ops.resize import ResizeParameters
from graphrewrite.ops.softmax import SoftmaxParameters
from tests.support.onnx import assert_close, assert_written_faithfully, op_types, parsed, run_onnx, written
from tests.support.random_graphs import random_graph

NHWC = Layout.NHWC
WINDOW = {"layout": Layout.NCHW, "strides": (2, 1), "dilations": (1, 1), "pads": ((2, 1), (1, 2))}

LAYERS = {
    "NHWC convolution": lambda b, x: conv(x, b.weights(4, 3, 2, 3), b.weights(4), layout=NHWC, groups=2, pads=1),
    "grouped transposed convolution": lambda b, x: conv(x, b.weights(6, 2, 2, 3), groups=2, strides=2, transposed=True),
    "extended transposed convolution": lambda b, x: conv(
        x, b.weights(3, 4, 2, 2), b.weights(3), pads=((-1, 0), (1, -2)), transposed=True
    ),
    "pads as long as the window": lambda b, x: pool(MaxPoolParameters, x, (3, 2), pads=((3, 0), (0, 1))),
    "partly counted pads": lambda b, x: AveragePoolParameters((3, 3), ((1, 0), (1, 1)), **WINDOW)(x),
    "dilated average": lambda b, x: AveragePoolParameters((3, 3), **WINDOW | {"dilations": (2, 1)})(x),
    "dense layer of rank 4": lambda b, x: fully_connected(x, b.weights(3, 6), b.weights(3)),
    "affine on the last axis": lambda b, x: binary.AffineParameters()(x, b.weights(6), b.weights(6)),
    "batch norm on the last axis": lambda b, x: BatchNormParameters(3)(x, *(b.positive(6) for _ in range(4))),
    "layer norm": lambda b, x: LayerNormParameters((3,))(x, b.weights(6), b.weights(6)),
    "layer norm of the channels": lambda b, x: LayerNormParameters((1,))(x, b.weights(4, 1, 1)),
    "layer norm with a wide scale": lambda b, x: LayerNormParameters((2, 3))(x, b.weights(4, 1, 6), b.weights(1)),
    "local response norm": lambda b, x: LRNParameters(3, 3, 0.5)(x),
    "softmax with a beta": lambda b, x: SoftmaxParameters(1, 0.5)(x),
    "exact GELU": lambda b, x: activation.GeluParameters()(x),
    "approximate GELU": lambda b, x: activation.GeluParameters(approximate=True)(x),
    "hard swish": lambda b, x: activation.HardSwishParameters()(x),
    "mish": lambda b, x: elementary.MishParameters()(x),
    "Python's remainder": lambda b, x: elementary.ModParameters()(x, b.weights(6)),
    "PReLU that broadcasts x": lambda b, x: binary.PreluParameters()(x, b.weights(3, 1, 1, 1, 1)),
    "symmetric pad": lambda b, x: pad(x, [(0, 0), (1, 0), (2, 3), (0, 7)], "symmetric"),
    "wrapping pad": lambda b, x: pad(x, [(0, 0), (0, 0), (2, 3), (0, 1)], "wrap"),
    "reversing slice": lambda b, x: sliced(x, slice(None), slice(None, None, -1), slice(3, 0, -2)),
    "slice that drops two axes": lambda b, x: SliceParameters((1, 2, 0, 0), (1, 1, 5, 6), (1,) * 4, (5, 6))(x),
    "resize of the channels": lambda b, x: ResizeParameters((2, 7, 5, 9), "linear", "half_pixel")(x),
    "TensorFlow's nearest resize": lambda b, x: ResizeParameters((2, 4, 8, 4), coordinates="tf_half_pixel_for_nn")(x),
    "NHWC depth to space": lambda b, x: DepthToSpaceParameters(2, NHWC)(b.input(1, 2, 3, 8)),
    "pixel unshuffle": lambda b, x: SpaceToDepthParameters(2, Layout.NCHW, True)(b.input(1, 2, 4, 6)),
    "narrow indices": lambda b, x: binary.add(
        ArgMaxParameters(3, True, dtype=INT32)(x), TopKParameters(3, 2, dtype=INT32).apply(x)[1]
    ),
    "plain integer products": lambda b, x: FullyConnectedParameters(dtype=INT32)(
        b.input(2, 9, dtype=INT8), b.weights(3, 9, dtype=DType.of("int3"))
    ),
    "three-bit activations": lambda b, x: dequantize(quantize(x, QType.of(DType.of("int3"), 0.3, 1), True)),
}


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_that_onnx_lacks_is_spelled_out(name, opset):
    build = Builder()
    assert_written_faithfully(build.graph(LAYERS[name](build, build.input(2, 4, 5, 6))), opset)


@pytest.mark.parametrize("seed", range(100))
def test_random_graphs(seed):
    assert_written_faithfully(random_graph(seed), 13 + seed % 9)


@pytest.mark.parametrize(
    "layer, op_type",
    [
        (lambda b, x: binary.AffineParameters()(x, b.weights(4, 1), b.weights(1)), "BatchNormalization"),
        (lambda b, x: LayerNormParameters((2,))(x, b.weights(4, 1), b.weights(4, 1)), "InstanceNormalization"),
        (lambda b, x: SliceParameters((0, 2, 0), (2, 1, 5), (1, 1, 1), (2, 5))(x), "Gather"),
    ],
)
def test_one_node_is_enough(layer, op_type):
    build = Builder()
    assert op_types(assert_written_faithfully(build.graph(layer(build, build.input(2, 4, 5))))) == [op_type]


def quantized_conv(activations, weights):
    build = Builder()
    x = build.input(1, 5, 5, 3, qtype=QType.of(activations, 2 / activations.max))
    filters = build.weights(4, 3, 3, 3, qtype=QType.of(weights, np.array([1, 2, 0.01, 3]) / weights.max, axis=0))
    bias_type = QType.of(DType.integer(4 * activations.bits), x.qtype.scale * np.float32(filters.qtype.scales), axis=0)
    qtype = QType.of(activations, 16 / activations.max)
    return build.graph(conv(x, filters, constant([40, -9, 0, 7], qtype=bias_type), layout=NHWC, pads=1, qtype=qtype))


@pytest.mark.parametrize("activations, weights, opset", [(INT8, INT8, 13), (INT8, INT4, 21), (INT16, INT8, 21)])
def test_integer_layers_become_qdq_at_the_first_opset_with_their_types(activations, weights, opset):
    model = assert_written_faithfully(quantized_conv(activations, weights), steps=1)
    assert model.opset_import[0].version == opset
    assert from_model(model).inputs[0].qtype.dtype is activations


def test_an_older_opset_widens_int4_and_refuses_int16():
    assert_written_faithfully(quantized_conv(INT8, INT4), 13, steps=1)
    with pytest.raises(graphrewrite.RequestError, match="int16 quantization only from opset 21"):
        written(quantized_conv(INT16, INT8), 20)
    with pytest.raises(graphrewrite.RequestError, match="choose one from 13"):
        written(quantized_conv(INT8, INT8), 12)


def test_outputs_keep_their_names_when_they_are_inputs_constants_or_twins():
    build = Builder()
    x = build.input(3)
    y = activation.relu(x).named("constant")
    outputs = {"x0": x, "copy": x, "constant": build.weights(2), "y": y, "twin": y}
    model = assert_written_faithfully(NNGraph([x], outputs))
    assert [output.name for output in model.graph.output] == list(outputs)


def test_a_nearest_resize_stays_on_its_integers():
    build = Builder()
    graph = build.graph(ResizeParameters((1, 2, 6, 6))(build.input(1, 2, 3, 3, qtype=QType.of(INT8, 0.5))))
    assert op_types(assert_written_faithfully(graph)) == ["Resize"]


def test_an_integer_global_pool_stays_one_when_it_has_taken_in_a_flatten():
    body = "{ p = com.microsoft.QLinearGlobalAveragePool(x, s, z, s, z)  y = Flatten(p) }"
    model = parsed("(uint8[1, 3, 4, 4] x) => (uint8[1, 3] y)" + body, s=np.float32(0.5), z=np.uint8(3))
    result = assert_written_faithfully(graphrewrite.optimize(from_model(model)), steps=1)
    assert op_types(result) == ["QLinearGlobalAveragePool", "Reshape"]


def test_metadata_is_kept():
    model = parsed("(float[2] x) => (float[2] y) { y = Relu(x) }", 15)
    model.producer_name, model.doc_string, model.model_version = "maker", "about", 7
    onnx.helper.set_model_props(model, {"labels": "a,b"})
    copy = written(graphrewrite.optimize(from_model(model)))
    assert (copy.producer_name, copy.doc_string, copy.model_version) == ("maker", "about", 7)
    assert (copy.metadata_props, copy.opset_import[0].version) == (model.metadata_props, 15)


def test_weights_past_protobufs_limit_go_to_a_file_beside_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "MAX_PROTOBUF_BYTES", 4000)
    build = Builder()
    graph = build.graph(
        fully_connected(fully_connected(build.input(1, 30), build.weights(30, 30)), build.weights(9, 30))
    )
    graphrewrite.save(graph, tmp_path / "big.onnx")
    assert (tmp_path / "big.onnx").stat().st_size < 1000 < (tmp_path / "big.onnx.data").stat().st_size
    inputs = random_inputs(graph)
    assert_close(run_onnx(tmp_path / "big.onnx", inputs), graphrewrite.run(graph, inputs))
    assert_close(graphrewrite.run(graphrewrite.load(tmp_path / "big.onnx"), inputs), graphrewrite.run(graph, inputs))


@pytest.mark.parametrize("opset", [13, 21, 23])
def test_a_quantized_layer_on_rows_loads_with_onnx_runtimes_own_fusions(opset):
    build, qtype = Builder(), QType.of(INT8, 0.05, 3)
    weights, bias = build.weights(6, 4, qtype=QType.of(INT8, 0.01)), build.weights(6, qtype=QType.of(INT32, 5e-4))
    rows = quantize(build.input(1, 5, 4), qtype)
    graph = build.graph(dequantize(fully_connected(rows, weights, bias, QType.of(INT8, 0.2, -7))))
    model = assert_written_faithfully(graph, opset)
    runtime = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    assert runtime.run(None, {"x0": random_inputs(graph)[0]})[0].shape == (1, 5, 6)


@pytest.mark.parametrize("stated", [None, QType.of(INT32, 0.5)])
def test_an_integer_bias_has_the_scale_of_the_sums(stated):
    build = Builder()
    x, weights = build.input(2, 9, qtype=QType.of(INT8, 0.02)), build.weights(4, 9, qtype=QType.of(INT8, 0.01))
    bias = constant(np.int32([900, -4000, 0, 70]), INT32, stated)
    assert_written_faithfully(build.graph(fully_connected(x, weights, bias, qtype=QType.of(INT8, 0.1))), steps=1)
