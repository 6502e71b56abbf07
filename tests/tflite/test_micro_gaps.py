"""What real exporters give and TensorFlow Lite Micro lacks is written so that it runs there."""

import numpy as np
import pytest

import graphrewrite
from graphrewrite.core.builder import Builder
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import BOOL, FLOAT32, INT4, INT8, INT16, INT32, INT64, UINT8, Layout, QType
from graphrewrite.generators.tflite.writer import to_bytes
from graphrewrite.importers.tflite.parse import parse
from graphrewrite.ops.activation import GeluParameters, HardSigmoidParameters, SigmoidParameters
from graphrewrite.ops.binary import (
    EqualParameters,
    LessParameters,
    MaximumParameters,
    PreluParameters,
    WhereParameters,
    add,
)
from graphrewrite.ops.conversion import cast, dequantize, quantize
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.elementary import MishParameters
from graphrewrite.ops.indexing import ArgMaxParameters, GatherNDParameters, GatherParameters
from graphrewrite.ops.linear import MatMulParameters, fully_connected
from graphrewrite.ops.movement import ExpandParameters, TileParameters, pad, reshape, sliced, transpose
from graphrewrite.ops.pooling import MaxPoolParameters, pool
from graphrewrite.ops.reduction import ReduceMaxParameters
from graphrewrite.ops.unary import ErfParameters
from tests.support.cli import attempt
from tests.support.models import model_path
from tests.support.tflite import assert_executor_matches

FINE = QType.of(INT8, 0.03, -7)


def written(graph):
    return parse(to_bytes(graph)).subgraphs[0].operators


@pytest.mark.parametrize("kind", [GeluParameters, MishParameters, ErfParameters, HardSigmoidParameters])
def test_an_int8_function_needs_no_floats(kind):
    build = Builder()
    graph = build.graph(kind(qtype=QType.of(INT8, 0.02, -30))(build.input(4, 200, qtype=FINE)))
    assert all(operator.outputs[0].type.dtype is not FLOAT32 for operator in written(graph))
    assert_executor_matches(graph)


@pytest.mark.parametrize("alpha", [1 / 6, 0.2])
def test_a_layer_takes_in_most_of_a_hard_sigmoid(alpha):
    build = Builder()
    graph = build.graph(HardSigmoidParameters(alpha)(fully_connected(build.input(4, 20), build.weights(30, 20))))
    assert len(written(graph)) == 2
    assert_executor_matches(graph)


def test_a_fused_lstm_is_written_back_with_no_reshapes():
    path = model_path("tflite/trained_lstm_int8.tflite")
    assert len(written(graphrewrite.optimize(graphrewrite.load(path)))) <= len(
        parse(path.read_bytes()).subgraphs[0].operators
    )


def test_indices_are_selected():
    build = Builder()
    x, y = (build.input(40, dtype=INT32) for _ in range(2))
    samples = [[np.arange(-20, 20, dtype=np.int32) * 10**8, np.arange(40, dtype=np.int32)]]
    assert_executor_matches(build.graph(WhereParameters()(LessParameters()(x, y), add(y, 200), x)), samples=samples)


@pytest.mark.parametrize(
    "pick",
    [
        lambda x: GatherParameters(1)(x, constant([2, 0])),
        lambda x: GatherNDParameters()(x, constant([[1, 2]])),
        lambda x: pad(x, [(0, 0), (1, 2), (0, 0)], "reflect"),
        ArgMaxParameters(1, dtype=INT32),
        ReduceMaxParameters((1,)),
    ],
)
def test_int16_elements_are_picked(pick):
    build = Builder()
    assert_executor_matches(build.graph(pick(build.input(2, 5, 3, qtype=QType.of(INT16, 3e-4)))))


def test_a_transposed_convolution_takes_int4_weights():
    build = Builder()
    x, weights = build.input(1, 3, 3, 2, qtype=FINE), build.weights(4, 2, 2, 2, qtype=QType.of(INT4, 0.05))
    assert_executor_matches(build.graph(conv(x, weights, layout=Layout.NHWC, strides=2, transposed=True)))


def test_onnxs_uint8_layers_run_in_int8():
    build, unsigned = Builder(), QType.of(UINT8, 0.05, 100)
    x = quantize(build.input(1, 3, 6, 6), unsigned, ties_to_even=True)
    y = conv(x, build.weights(4, 3, 3, 3, qtype=QType.of(INT8, 0.002)), pads=1, qtype=unsigned)
    gate = SigmoidParameters(qtype=QType.of(UINT8, 1 / 256))(pool(MaxPoolParameters, y, 2))
    assert_executor_matches(build.graph(dequantize(gate)), tolerance=1.5 / 256)


def test_keras_upsampling_is_one_resize():
    build = Builder()
    rows = TileParameters((1, 1, 2, 1, 1))(reshape(build.input(1, 3, 4, 5, qtype=FINE), [1, 3, 1, 4, 5]))
    graph = build.graph(reshape(TileParameters((1, 1, 1, 3, 1))(reshape(rows, [1, 6, 4, 1, 5])), [1, 6, 12, 5]))
    optimized = graphrewrite.optimize(graph)
    assert [operator.code for operator in written(optimized)] == ["RESIZE_NEAREST_NEIGHBOR"]
    assert_executor_matches(graph, optimized)


def test_keras_causal_block_keeps_only_its_outer_reshapes():
    build = Builder()

    def conv1d(x, taps):
        image = reshape(pad(x, [(0, 0), (taps - 1, 0), (0, 0)]), [1, 1, -1, 4])
        weights = build.weights(4, 1, taps, 4, qtype=QType.of(INT8, 0.002))
        return reshape(conv(image, weights, layout=Layout.NHWC, qtype=FINE), x.shape)

    x = conv1d(build.input(1, 8, 4, qtype=FINE), 1)
    graph = build.graph(add(x, add(conv1d(x, 3), build.weights(4, qtype=FINE))))
    optimized = graphrewrite.optimize(graph)
    assert [node.kind for node in optimized.layers()] == ["Reshape", "Conv", "Conv", "Add", "Add", "Reshape"]
    assert_executor_matches(graph, optimized)


MANY_AXES = {
    "strided slice": lambda build, x: sliced(x, *[slice(None, None, -2)] * x.rank),
    "slice": lambda build, x: sliced(x, *[slice(1, None)] * x.rank),
    "pad": lambda build, x: pad(x, [(1, 0)] * x.rank, value=1.0),
    "mirror": lambda build, x: pad(x, [(1, 0)] * x.rank, "reflect"),
    "transpose": lambda build, x: transpose(x, range(x.rank)[::-1]),
    "broadcast": lambda build, x: ExpandParameters(x.shape)(build.input(*x.shape[2:-1], 1, qtype=x.qtype)),
    "prelu": lambda build, x: PreluParameters(qtype=x.qtype)(
        x, build.input(*x.shape[1:2], *[1] * (x.rank - 2), qtype=x.qtype)
    ),
    "maximum": lambda build, x: MaximumParameters()(
        x, build.input(*(n if n == 3 else 1 for n in x.shape), qtype=x.qtype)
    ),
    "product": lambda build, x: MatMulParameters(qtype=x.qtype)(x, build.input(x.shape[-3], 2, 5, qtype=x.qtype)),
}


@pytest.mark.parametrize("qtype", [None, FINE], ids=str)
@pytest.mark.parametrize("shape", [(2, 3, 4, 3, 2), (2, 3, 2, 3, 4, 2)], ids=len)
@pytest.mark.parametrize("layer", MANY_AXES)
def test_a_layer_of_many_axes_runs(layer, shape, qtype):
    build = Builder()
    assert_executor_matches(build.graph(MANY_AXES[layer](build, build.input(*shape, qtype=qtype))))


def test_int64_indices_become_int32():
    build = Builder()
    rows = GatherParameters(0)(build.weights(9, 6), reshape(build.input(4, dtype=INT64), [2, 2]))
    best = ArgMaxParameters(2, keep_dims=True, dtype=INT64)(rows)
    labels = GatherParameters(0)(build.weights(6), best)
    graph = build.graph(reshape(best, [4]), labels, EqualParameters()(best, constant(3, INT64)))
    assert not [
        tensor for layer in written(graph) for tensor in layer.inputs + layer.outputs if tensor.type.dtype is INT64
    ]
    assert_executor_matches(graph, samples=[[np.array([8, 0, 3, 5], np.int64)]])


def test_the_user_is_told_which_ends_became_int32(tmp_path):
    build = Builder()
    rows = GatherParameters(0)(build.weights(9, 6), build.input(4, dtype=INT64))
    graphrewrite.save(build.graph(rows, ArgMaxParameters(1, dtype=INT64)(rows)), tmp_path / "model.onnx")
    result = attempt("convert", tmp_path / "model.onnx", "-o", tmp_path / "model.tflite")
    assert "int32 for 'x0', 'y1'" in result.err


def test_tied_weights_are_stored_once():
    build = Builder()
    table = build.weights(200, 16)
    rows = GatherParameters(0)(table, build.input(1, 4, dtype=INT64))
    graph = build.graph(MatMulParameters()(rows, transpose(table, (1, 0))))
    for version in (graph, graphrewrite.optimize(graph)):
        assert len(to_bytes(version)) < 1.25 * table.type.nbytes


@pytest.mark.parametrize(
    ("source", "target"), [(UINT8, FLOAT32), (UINT8, INT32), (FLOAT32, BOOL), (INT32, BOOL)], ids=str
)
def test_a_cast_runs(source, target):
    build = Builder()
    graph = build.graph(cast(build.input(256, dtype=source), target))
    assert_executor_matches(graph, samples=[[np.arange(256).astype(source.numpy)]])
