"""Graphs that TFLite has no one operator for are spelt out, or refused with the reason."""

import subprocess
import sys
from collections import Counter
from functools import partial

import numpy as np
import pytest

import graphrewrite
from graphrewrite.core.builder import Builder
from graphrewrite.core.errors import RequestError
from graphrewrite.core.graph import NNGraph, State
from graphrewrite.core.terminals import constant, placeholder
from graphrewrite.core.types import INT8, INT16, INT32, UINT8, DType, Layout, QType
from graphrewrite.generators.tflite.versions import version
from graphrewrite.generators.tflite.writer import to_bytes
from graphrewrite.importers.tflite.parse import parse
from graphrewrite.importers.tflite.reader import from_bytes
from graphrewrite.ops import activation, binary, elementary, unary
from graphrewrite.ops.activation import clip, relu
from graphrewrite.ops.binary import add, mul
from graphrewrite.ops.blocks import DepthToSpaceParameters
from graphrewrite.ops.conversion import dequantize, quantize
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.hybrid import DynamicRoundParameters
from graphrewrite.ops.indexing import ArgMaxParameters, GatherNDParameters, GatherParameters, TopKParameters
from graphrewrite.ops.linear import fully_connected, matmul
from graphrewrite.ops.movement import concat, pad, sliced, transpose
from graphrewrite.ops.normalization import LayerNormParameters, LRNParameters
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters, pool
from graphrewrite.ops.recurrent import GRUParameters, LSTMParameters, RNNParameters
from graphrewrite.ops.resize import ResizeParameters
from graphrewrite.ops.softmax import softmax
from graphrewrite.ops.streaming import SVDFParameters
from tests.support.models import model_path
from tests.support.tflite import assert_executor_matches, run_litert, run_micro

FINE, COARSE, WEIGHTS = QType.of(INT8, 0.02, -7), QType.of(INT8, 0.11, 5), QType.of(INT8, 0.004)


def codes(graph):
    return Counter(operator.code for operator in parse(to_bytes(graph)).subgraphs[0].operators)


def assert_runs_alike(graph, **keywords):
    """LiteRT rounds fully connected layers in its own way."""
    data = to_bytes(graph)
    assert_executor_matches(graph, data, run_micro, **keywords)
    assert_executor_matches(graph, data, run_litert, **{"steps": 1} | keywords)


def random_window(random, rank):
    """A kernel, and keywords for it."""
    kernel = tuple(random.integers(1, 5, rank).tolist())
    pads = tuple((int(random.integers(size)), int(random.integers(size))) for size in kernel)
    return kernel, {
        "strides": random.integers(1, 4, rank).tolist(),
        "pads": pads,
        "layout": random.choice(list(Layout)),
    }


def shaped(layout, first, spatial, channels):
    return (first, channels, *spatial) if layout is Layout.NCHW else (first, *spatial, channels)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("qtype", [None, FINE])
@pytest.mark.parametrize("seed", range(10))
def test_any_convolution(seed, qtype, transposed):
    build = Builder(seed)
    rank, groups, dilation = (int(build.random.choice(among)) for among in ([1, 2, 2], [1, 1, 2, 4], [1, 1, 2]))
    kernel, window = random_window(build.random, rank)
    if transposed and seed % 3 == 0:
        window["pads"] = tuple((before - 1, after - 1) for before, after in window["pads"])
    x = build.input(*shaped(window["layout"], 2, [8, 9][:rank], 4), qtype=qtype)
    weights = build.weights(*shaped(window["layout"], 8, kernel, 4 // groups), qtype=qtype and WEIGHTS)
    y = conv(x, weights, groups=groups, dilations=dilation, qtype=qtype and COARSE, transposed=transposed, **window)
    assert_runs_alike(build.graph(relu(y)))


@pytest.mark.parametrize("kind", [MaxPoolParameters, AveragePoolParameters])
@pytest.mark.parametrize(("qtype", "result"), [(None, None), (FINE, None), (COARSE, FINE)])
@pytest.mark.parametrize("seed", range(8))
def test_any_pool(seed, qtype, result, kind):
    build = Builder(seed)
    kernel, window = random_window(build.random, 1 + (seed > 1))
    x = build.input(*shaped(window["layout"], 1, [8, 9][: len(kernel)], 3), qtype=qtype)
    node = pool(kind, x, kernel, **window).node.but(qtype=result)
    if kind is AveragePoolParameters and seed % 2:
        node = node.but(counted_pads=node.pads)
    graph = build.graph(node(x))
    exact = kind is MaxPoolParameters or not (result or "DEQUANTIZE" in codes(graph))
    assert_runs_alike(graph, steps=0 if exact else 1)


def recurrent(kind, build, *extra, **attributes):
    node = kind(direction="bidirectional", **attributes)
    rows, states = 5 * node.gates, [build.weights(2, 2, 5) for _ in range(node.states)]
    weights = build.weights(2, rows, 3), build.weights(2, rows, 5), build.weights(2, 2 * rows)
    return node.apply(build.input(4, 2, 3), *weights, *states, *extra)


SPELT_OUT = {
    "erf": lambda b: unary.ErfParameters()(b.input(300)),
    "gelu": lambda b: activation.GeluParameters()(b.input(300)),
    "elu": lambda b: activation.EluParameters(0.4)(b.input(30)),
    "mish": lambda b: elementary.MishParameters()(b.input(30)),
    "integer silu": lambda b: activation.SiluParameters(qtype=FINE)(b.input(300, qtype=FINE)),
    "sigmoid of any scale": lambda b: activation.SigmoidParameters(qtype=FINE)(b.input(300, qtype=COARSE)),
    "clip": lambda b: clip(b.input(30), -0.3, 0.7),
    "integer clip": lambda b: clip(b.input(300, qtype=FINE), -0.3, 0.7),
    "rescaling clip": lambda b: activation.ClipParameters(-1, 2, qtype=FINE)(b.input(300, qtype=COARSE)),
    "rescaling maximum": lambda b: binary.MaximumParameters()(b.input(99, qtype=FINE), b.input(99, qtype=COARSE)),
    "layer norm": lambda b: LayerNormParameters((2,))(b.input(2, 3, 8), b.weights(8), b.weights(8)),
    "softmax on an inner axis": lambda b: softmax(b.input(2, 5, 3), 1),
    "long concatenation": lambda b: concat([b.input(2, 1) for _ in range(23)], 1),
    "long transpose": lambda b: transpose(b.input(2, 3, 1, 2, 3, 2, 4), (6, 1, 4, 0, 2, 5, 3)),
    "pixel shuffle": lambda b: DepthToSpaceParameters(2, Layout.NCHW, True)(b.input(2, 8, 3, 2)),
    "reversal": lambda b: sliced(b.input(5, 6), slice(None, None, -1), slice(4, 0, -2)),
    "edge pad": lambda b: pad(b.input(3, 4), [(2, 1), (0, 5)], "edge"),
    "negative index": lambda b: GatherParameters(1)(b.input(3, 4), constant([-1, 0])),
    "batched gather": lambda b: GatherNDParameters(1)(b.input(3, 4, 2), b.input(3, 5, 1, dtype=INT32)),
    "last maximum": lambda b: ArgMaxParameters(1, True, last=True, dtype=INT32)(b.input(9, 99, qtype=FINE)),
    "cubic resize": lambda b: ResizeParameters((1, 2, 7, 9), "cubic", "half_pixel")(b.input(1, 2, 4, 4)),
    "integer resize": lambda b: ResizeParameters((1, 8, 8, 2), "linear", "half_pixel")(b.input(1, 4, 4, 2, qtype=FINE)),
    "nearest resize": lambda b: ResizeParameters((7, 3), rounding="ceil")(b.input(4, 5)),
    "vector product": lambda b: fully_connected(b.input(7), b.weights(3, 7)),
    "constant matrix": lambda b: matmul(b.input(2, 3, 7), b.weights(7, 4)),
    "quantized weights alone": lambda b: fully_connected(b.input(2, 7), b.weights(3, 7, qtype=WEIGHTS)),
    "dynamic rounding": lambda b: [DynamicRoundParameters(1, flag)(b.input(3, 9)) for flag in (False, True)],
    "rnn": partial(recurrent, RNNParameters),
    "gru": partial(recurrent, GRUParameters),
    "gru that resets late": partial(recurrent, GRUParameters, linear_before_reset=True),
    "lstm": lambda b: recurrent(LSTMParameters, b, b.weights(2, 15), clip=2.0, cell_clip=0.8),
    "svdf": lambda b: SVDFParameters(2).apply(*(b.input(*s) for s in [(2, 3), (4, 3), (4, 5), (2,), (2, 4, 5)])),
    "outputs that no layer gives": lambda b: [x := b.input(3), x, b.weights(2), y := relu(x), y],
}


@pytest.mark.parametrize("name", SPELT_OUT)
def test_what_the_format_lacks_is_spelt_out(name):
    build = Builder()
    outputs = SPELT_OUT[name](build)
    assert_runs_alike(build.graph(*(outputs if isinstance(outputs, list | tuple) else [outputs])))


def test_operators_that_only_litert_has():
    build = Builder()
    x = build.input(1, 6, 3, 4)
    graph = build.graph(LRNParameters(1, 3, 0.3)(x), *TopKParameters(1, 2).apply(x))
    for ours in (graph, from_bytes(to_bytes(graph))):
        # The reference kernel of LOCAL_RESPONSE_NORMALIZATION leaves out the last channel of each window.
        assert_executor_matches(ours, graph, partial(run_litert, kernels="BUILTIN"))


def test_activations_are_fused_unless_their_input_is_needed():
    build = Builder()
    x = build.input(2, 7)
    shared = add(x, x)
    graph = build.graph(clip(fully_connected(x, build.weights(3, 7)), 0, 6), relu(shared), mul(shared, x))
    assert codes(graph) == {"FULLY_CONNECTED": 1, "ADD": 1, "RELU": 1, "MUL": 1}
    assert_runs_alike(graph)


def test_simulated_quantization_becomes_integer_operators():
    build = Builder()
    x = dequantize(quantize(build.input(1, 3, 6, 6), QType.of(UINT8, 0.03, 120), ties_to_even=True))
    y = relu(conv(x, dequantize(build.weights(4, 3, 3, 3, qtype=WEIGHTS)), build.weights(4), pads=1))
    graph = build.graph(quantize(y, COARSE, ties_to_even=True))
    assert codes(graph) == {"QUANTIZE": 1, "TRANSPOSE": 2, "CONV_2D": 1}
    assert_runs_alike(graph, steps=1)


def test_states_become_variables_with_their_initial_values():
    x, total = placeholder("x", (2, 3), qtype=FINE), placeholder("total", (2, 3), qtype=COARSE)
    updated = add(total, x)
    graph = NNGraph([x], {"y": updated, "before": total}, [State(total, updated, np.full((2, 3), -20, np.int8))])
    assert_runs_alike(graph, stream=True)
    assert_executor_matches(from_bytes(to_bytes(graph)), graph, stream=True)


def test_a_16_bit_sum_past_32_bits():
    x = placeholder("x", (1, 1024), qtype=QType.of(INT16, 1.0))
    weights = constant(np.full((1, 1024), 127), qtype=QType.of(INT8, 1.0))
    graph = NNGraph([x], {"y": fully_connected(x, weights, qtype=QType.of(INT16, 2.0**18))})
    sample = [np.full((1, 1024), 32767, np.int16)]
    assert graphrewrite.run(graph, sample)[0].item() == 16256
    assert_runs_alike(graph, samples=[sample])


def test_all_refusals_come_at_once_with_layers_and_reasons(tmp_path):
    build = Builder()
    volume = build.input(1, 4, 4, 4, 2)
    graph = build.graph(
        conv(volume, build.weights(2, 2, 2, 2, 2), layout=Layout.NHWC),
        elementary.AtanParameters(name="angle")(volume),
        quantize(volume, QType.of(DType.of("int3"), 0.1)),
    )
    with pytest.raises(RequestError) as refusal:
        graphrewrite.save(graph, tmp_path / "out.tflite")
    for part in ("Conv 'conv': its window has 3 dimensions", "Atan 'angle': TFLite has no such", "no int3 activations"):
        assert part in str(refusal.value)
    assert not list(tmp_path.iterdir())


def test_vela_places_a_written_model_on_the_npu(tmp_path):
    graph = graphrewrite.optimize(graphrewrite.load(model_path("tflite/pretrainedResnet_quant.tflite")))
    graphrewrite.save(graph, tmp_path / "net.tflite")
    subprocess.run([sys.executable, "-m", "ethosu.vela", "net.tflite"], cwd=tmp_path, check=True, capture_output=True)
    compiled = parse((tmp_path / "output" / "net_vela.tflite").read_bytes())
    assert [operator.code for operator in compiled.subgraphs[0].operators] == ["ethos-u"]


@pytest.mark.parametrize("name", ["kws_ref_model", "mww_v2_okay_nabu", "trained_lstm_int8", "keyword_scrambled"])
def test_operator_versions_are_the_converters(name):
    operators = parse(model_path(f"tflite/{name}.tflite").read_bytes()).subgraphs[0].operators
    assert [version(operator) for operator in operators] == [operator.version for operator in operators]
