import tracemalloc
from itertools import combinations

import numpy as np
import pytest

import graphrewrite
from graphrewrite.core.builder import Builder, random_inputs
from graphrewrite.core.errors import RequestError
from graphrewrite.core.executor import run
from graphrewrite.core.graph import NNGraph, State
from graphrewrite.core.terminals import constant, placeholder
from graphrewrite.core.types import FLOAT32, INT4, INT8, INT16, INT64, UINT8, Layout
from graphrewrite.importers.tflite.reader import from_bytes
from graphrewrite.ops.activation import (
    GeluParameters,
    HardSigmoidParameters,
    HardSwishParameters,
    LeakyReluParameters,
    SiluParameters,
    TanhParameters,
    clip,
    relu,
)
from graphrewrite.ops.binary import AddParameters, AffineParameters, PowParameters, PreluParameters, add, div, mul, sub
from graphrewrite.ops.conversion import Conversion
from graphrewrite.ops.convolution import ConvParameters, conv
from graphrewrite.ops.indexing import ArgMaxParameters, GatherParameters
from graphrewrite.ops.linear import FullyConnectedParameters, fully_connected, matmul
from graphrewrite.ops.movement import concat, pad, reshape, sliced, split, transpose
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters, pool
from graphrewrite.ops.reduction import mean
from graphrewrite.ops.resize import ResizeParameters
from graphrewrite.ops.softmax import LogSoftmaxParameters, softmax
from graphrewrite.ops.unary import AbsParameters, LogParameters, SqrtParameters
from graphrewrite.quantization import mixed
from graphrewrite.quantization import quantize as quantizer
from graphrewrite.quantization.equalize import equalized, equalizing_gains
from graphrewrite.quantization.error import layer_errors, output_sqnr, sqnr
from graphrewrite.quantization.io import with_io
from graphrewrite.quantization.observe import as_inputs
from graphrewrite.quantization.quantize import quantize
from graphrewrite.testing import assert_equivalent
from tests.support.c import assert_matches_executor, compile_c
from tests.support.datasets import real_outputs
from tests.support.random_graphs import random_graph
from tests.support.tflite import as_bytes, assert_executor_matches, run_litert, run_micro


def samples_of(graph, count=40, first=0):
    return [random_inputs(graph, seed) for seed in range(first, first + count)]


def unseen_sqnr(graph, quantized, index=0):
    unseen = samples_of(graph, 20, first=1000)
    return sqnr(real_outputs(graph, unseen, index), real_outputs(quantized, unseen, index))


def parameters(build, *shape):
    weights = build.random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
    return constant(weights, FLOAT32), constant(0.2 * build.random.standard_normal(shape[0]), FLOAT32)


def layer(build, x, channels, kernel=1, groups=1, name="", **window):
    weights = parameters(build, channels, x.shape[1] // groups, kernel, kernel)
    return conv(x, *weights, pads=kernel // 2, groups=groups, **window).node.but(name=name)(x, *weights)


def classifier():
    build = Builder()
    x = relu(layer(build, build.input(1, 3, 8, 8), 8, 3, name="stem"))
    x = relu(layer(build, relu(layer(build, x, 32, 3, name="middle")), 16, 1, name="last"))
    head = FullyConnectedParameters(name="head")(reshape(mean(x, [2, 3]), [1, 16]), *parameters(build, 5, 16))
    return build.graph(head)


def menagerie():
    """Most of the operators that have an integer form."""
    build = Builder()
    x = HardSwishParameters()(layer(build, build.input(1, 3, 8, 8), 8, 3))
    gate = HardSigmoidParameters()(layer(build, relu(layer(build, mean(x, [2, 3]), 4)), 8))
    x = add(x, layer(build, mul(clip(layer(build, x, 8, 3, groups=8), 0, 6), gate), 8))
    left, right = split(x, 1, [4, 4])
    left = pool(AveragePoolParameters, SiluParameters()(left), 2, strides=2)
    right = pool(MaxPoolParameters, LeakyReluParameters(0.1)(right), 2, strides=2)
    x = AffineParameters()(concat([left, right], 1), build.positive(8, 1, 1), build.weights(8, 1, 1))
    x = sub(TanhParameters()(x), PreluParameters()(x, constant(np.full((8, 1, 1), 0.25), FLOAT32)))
    grown = conv(ResizeParameters((1, 8, 8, 8))(x), *parameters(build, 2, 8, 2, 2), strides=2, transposed=True)
    rows = reshape(pad(x, [(0, 0), (0, 0), (1, 0), (0, 0)]), [1, 8, 20])
    scores = mul(matmul(rows, transpose(rows, [0, 2, 1])), 0.1)
    return build.graph(grown, softmax(fully_connected(reshape(scores, [1, 64]), *parameters(build, 6, 64))))


def weights_of(graph):
    weighted = (ConvParameters, FullyConnectedParameters)
    return {node.name: graph.operands(node)[1] for node in graph.layers() if isinstance(node, weighted)}


def schemes_of(report):
    return {row["name"]: row["scheme"] for row in report["layers"]}


@pytest.mark.parametrize(
    ("scheme", "least_db"), [("int8", 24), ("int16x8", 38), ("int4x8", 15), ("pow2", 19), ("float16", 60)]
)
def test_each_scheme_is_accurate_and_runs_in_c(scheme, least_db):
    graph = menagerie()
    quantized, report = quantize(graph, samples_of(graph), scheme=scheme)
    assert set(schemes_of(report).values()) == {scheme}, report["notes"]
    assert min(unseen_sqnr(graph, quantized, index) for index in range(2)) > least_db
    assert_matches_executor(quantized, samples=[as_inputs(quantized, sample) for sample in samples_of(graph, 3)])


@pytest.mark.parametrize("seed", range(25))
def test_random_graphs_keep_their_function(seed):
    graph = random_graph(seed)
    samples = samples_of(graph, 4)
    assert_equivalent(graph, equalized(graph, equalizing_gains(graph, samples)))
    assert output_sqnr(graph, quantize(graph, samples, io="float").graph, samples) > 20
    try:
        assert output_sqnr(graph, quantize(graph, samples).graph, samples) > 20
    except RequestError as refusal:
        # A random factor may leave one channel of an output too small to share a scale with the others.
        assert "can't be one int8 tensor" in str(refusal)
        index = graph.output_names.index(str(refusal).split("'")[1])
        y = np.stack([run(graph, sample)[index] for sample in samples])
        others = [(0, *axes) for axes in combinations(range(1, y.ndim), y.ndim - 2)]
        spans = np.concatenate([y.max(axes, initial=0) - y.min(axes, initial=0) for axes in others])
        assert 16 * spans[spans > 0].min() < y.max(initial=0) - y.min(initial=0)


def test_schemes_have_their_number_formats():
    graph = classifier()
    graphs = {name: quantize(graph, samples_of(graph), scheme=name).graph for name in ("int4x8", "int16x8", "pow2")}
    assert all(w.dtype is INT4 and w.qtype.axis == 0 for w in weights_of(graphs["int4x8"]).values())
    wide = graphs["int16x8"]
    assert all(v.dtype is INT16 and v.qtype.zero_point == 0 for node in wide.layers() for v in wide.results(node))
    for qtype in (value.qtype for node in graphs["pow2"] for value in graphs["pow2"].results(node)):
        assert not any(qtype.zero_points)
        assert not (np.log2(qtype.scales) % 1).any()


def test_narrow_weights_take_less_flash_in_c():
    build = Builder()
    graph = build.graph(fully_connected(build.input(1, 256), *parameters(build, 64, 256)))

    def flash(scheme):
        return compile_c(quantize(graph, samples_of(graph, 4), scheme=scheme).graph).report["weights_bytes"]

    assert flash("int4x8") < 0.55 * flash("int8")
    assert flash("float16") < 2.1 * flash("int8")


def test_float16_needs_no_samples_and_keeps_weights_that_it_cannot_hold():
    build = Builder()
    x = relu(fully_connected(build.input(1, 8), constant(1e6 * build.weights(8, 8).array)))
    graph = build.graph(fully_connected(x, build.weights(4, 8)))
    quantized, report = quantize(graph, [], scheme="float16")
    assert report["weights_bytes"] == 4 * 64 + 2 * 32
    assert unseen_sqnr(graph, quantized) > 60


def test_the_source_graph_is_left_alone_and_the_result_is_repeatable():
    graph = classifier()
    before = graph.order()
    first, second = (quantize(graph, samples_of(graph)).graph for _ in range(2))
    assert graph.order() == before
    assert (first.input_names, first.output_names) == (graph.input_names, graph.output_names)
    np.testing.assert_array_equal(*(real_outputs(g, samples_of(graph, 3)) for g in (first, second)))


def test_memory_does_not_grow_with_the_samples():
    graph = classifier()

    class Lazy:
        def __init__(self, count):
            self.indices = range(count)

        def __len__(self):
            return len(self.indices)

        def __getitem__(self, index):
            return random_inputs(graph, self.indices[index])

    def peak(count):
        tracemalloc.start()
        quantize(graph, Lazy(count))
        _, largest = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return largest

    peak(2)
    assert peak(320) < 1.05 * peak(64)


def imbalanced(build):
    """A residual block whose channels have been scaled up to 300 times apart, without changing its function."""
    x = relu(layer(build, build.input(1, 3, 8, 8), 8, 3, name="stem"))
    y = relu(layer(build, x, 8, 3, groups=8, name="depthwise"))
    y = pool(MaxPoolParameters, relu(add(x, layer(build, y, 8, groups=2))), 2)
    graph = build.graph(fully_connected(mean(transpose(y, [0, 2, 3, 1]), [1, 2], False), *parameters(build, 4, 8)))
    skew = np.geomspace(1, 300, 8)
    return graph, equalized(graph, {"stem": skew, "depthwise": skew[::-1]})


def test_equalization_keeps_the_function_and_restores_the_accuracy(monkeypatch):
    balanced, graph = imbalanced(Builder())
    assert set(equalizing_gains(graph, samples_of(graph))) == {"stem", "depthwise"}
    assert_equivalent(balanced, graph)
    equalizing = unseen_sqnr(graph, quantize(graph, samples_of(graph)).graph)
    monkeypatch.setattr(quantizer, "equalizing_gains", lambda *_: {})
    assert equalizing > unseen_sqnr(graph, quantize(graph, samples_of(graph), min_sqnr=-100).graph) + 15
    assert equalizing > unseen_sqnr(balanced, quantize(balanced, samples_of(graph)).graph) - 3


@pytest.mark.parametrize(
    "between",
    [
        lambda x: clip(x, 0, 1),
        lambda x: add(x, 1),
        lambda x: mul(x, x),
        lambda x: mul(x, relu(x)),
        lambda x: add(x, transpose(x, [0, 2, 1, 3])),
        lambda x: add(x, mean(x, [1])),
        lambda x: pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], value=1),
        lambda x: transpose(x, [0, 3, 2, 1]),
        lambda x: pool(MaxPoolParameters, x, 3, pads=1, layout=Layout.NHWC),
        lambda x: PreluParameters()(x, x),
    ],
)
def test_equalization_stops_where_a_gain_would_change_the_function(between):
    build = Builder()
    graph = build.graph(layer(build, between(layer(build, build.input(1, 4, 4, 4), 4, name="first")), 4))
    assert_equivalent(graph, equalized(graph, {"first": [1, 2, 3, 4]}))


def test_rounding_makes_up_for_its_own_error():
    build = Builder()
    mixing, (weights, bias) = build.random.standard_normal((8, 64)), parameters(build, 16, 64)
    graph = build.graph(fully_connected(build.input(32, 64), weights, bias))
    samples = [[np.float32(build.random.standard_normal((32, 8)) @ mixing + 3)] for _ in range(40)]
    quantized = quantize(graph, samples[:30], scheme="int4x8", io="float").graph
    (rounded,) = weights_of(quantized).values()
    nearest = rounded.qtype.dequantize(rounded.qtype.quantize(weights.array))
    exact, found = real_outputs(graph, samples[30:]), real_outputs(quantized, samples[30:])
    assert sqnr(exact, found) > sqnr(exact, [(x @ nearest.T + bias.array).ravel() for (x,) in samples[30:]]) + 10
    assert np.abs((found - exact).reshape(-1, 16).mean(0)).max() < 0.02


def test_a_range_leaves_out_what_the_activation_drops():
    build = Builder()
    wide = FullyConnectedParameters(name="wide")(build.input(64, 8), build.weights(8, 8), constant([-9.0] * 8))
    graph = build.graph(HardSwishParameters()(wide))
    qtype = (quantized := quantize(graph, samples_of(graph)).graph).results(quantized.node("wide"))[0].qtype
    assert -4 < qtype.dequantize(np.array(-128)) < -2.5


def test_whole_number_pixels_are_not_rounded():
    graph = classifier()
    pixels = [[np.rint(np.clip(100 + 50 * x, 3, 240))] for (x,) in samples_of(graph)]
    qtype = quantize(graph, pixels).graph.inputs[0].qtype
    assert (qtype.scale, qtype.zero_point) == (1, -128)


@pytest.mark.parametrize("scheme", ["int8", "int16x8", "int4x8", "pow2"])
@pytest.mark.parametrize("fill", [None, 0.0, 5.0])
def test_dead_layers_and_constant_channels_stay_integer(scheme, fill):
    build = Builder()
    x = build.input(1, 3, 4, 4)
    weights = build.weights(4, 3, 1, 1).array * np.float32([1, 0, 1e-12, 1]).reshape(4, 1, 1, 1)
    alive = relu(conv(x, constant(weights), constant([0.0, 2.0, 1.0, -1e3])))
    dead = relu(conv(x, build.weights(4, 3, 1, 1), constant([-1e3] * 4)))
    graph = build.graph(add(layer(build, alive, 4), layer(build, dead, 4)), dead)
    samples = samples_of(graph) if fill is None else [[np.full(x.shape, fill, np.float32)]]
    if fill is not None:
        samples[0][0][0, 0, 0, 0] += 1  # Data that is wholly constant is refused.
    quantized, report = quantize(graph, samples, scheme=scheme)
    assert set(schemes_of(report).values()) == {scheme}, report["notes"]
    assert sqnr(real_outputs(graph, samples), real_outputs(quantized, samples)) > 18
    assert not real_outputs(quantized, samples, 1).any()


def test_layers_with_no_integer_form_stay_float_and_are_named():
    build = Builder()
    x = LogSoftmaxParameters(1, name="norm")(fully_connected(build.input(4, 16), *parameters(build, 16, 16)))
    graph = build.graph(fully_connected(GeluParameters()(x), *parameters(build, 4, 16)))
    quantized, report = quantize(graph, samples_of(graph))
    assert [name for name, scheme in schemes_of(report).items() if scheme == "float"] == ["norm"]
    assert report["notes"] == ["'norm' stays float: LogSoftmax has no integer form."]
    assert unseen_sqnr(graph, quantized) > 30
    assert_matches_executor(quantized)


@pytest.mark.parametrize(
    "function", [lambda x: LogParameters()(add(mul(x, x), 1e-6)), lambda x: div(x, add(AbsParameters()(x), 1e-6))]
)
def test_the_epsilon_before_a_pole_is_not_rounded_away(function):
    build = Builder()
    graph = build.graph(function(relu(fully_connected(build.input(8, 8), *parameters(build, 8, 8)))))
    quantized, report = quantize(graph, samples_of(graph), io="float")
    assert "a division, a logarithm" in report["notes"][-1]
    assert unseen_sqnr(graph, quantized) > 15


@pytest.mark.parametrize("root", [SqrtParameters(), lambda power: PowParameters()(power, constant(0.5, FLOAT32))])
def test_a_spectrums_magnitudes_keep_their_small_values(root):
    build = Builder()
    real, imaginary = (mul(build.input(64), np.geomspace(1, 0.01, 64)) for _ in range(2))
    graph = build.graph(root(add(mul(real, real), mul(imaginary, imaginary))))
    assert unseen_sqnr(graph, quantize(graph, samples_of(graph, 200)).graph) > 25


def test_attention_over_a_long_row_gets_fine_steps():
    build = Builder()
    graph = build.graph(matmul(softmax(mul(build.input(4, 400), 0.5)), build.input(400, 8)))
    quantized = quantize(graph, samples_of(graph)).graph
    assert unseen_sqnr(graph, quantized) > 25
    assert_matches_executor(quantized)
    samples = samples_of(graph, 8)
    for oracle in (run_micro, run_litert):
        found = oracle(quantized, [as_inputs(quantized, sample) for sample in samples])
        assert sqnr(real_outputs(graph, samples).ravel(), quantized.outputs[0].type.real(np.ravel(found))) > 25


@pytest.mark.parametrize("coordinates", ["align_corners", "pytorch_half_pixel"])
def test_a_bilinear_resize_is_tflites_integer_one(coordinates):
    build = Builder()
    graph = build.graph(ResizeParameters((1, 14, 15, 2), "linear", coordinates)(build.input(1, 6, 7, 2)))
    quantized = quantize(graph, samples_of(graph)).graph
    assert [node.kind for node in from_bytes(as_bytes(quantized)).layers()] == ["Resize"]
    assert_executor_matches(quantized)
    assert unseen_sqnr(graph, quantized) > 30


def test_the_search_tries_a_deep_model_in_a_bounded_number_of_runs(monkeypatch):
    monkeypatch.setattr(mixed, "MOST_TRIALS", 4)
    plans, convert = [], mixed.convert
    monkeypatch.setattr(mixed, "convert", lambda *given: plans.append(given) or convert(*given))
    build = Builder()
    x = build.input(1, 16)
    for _ in range(24):
        x = TanhParameters()(fully_connected(x, *parameters(build, 16, 16)))
    graph = build.graph(x)
    report = quantize(graph, samples_of(graph, 4), max_flash=9000).report
    assert report["weights_bytes"] <= 9000 and report["int4x8_layers"] < 24
    assert len(plans) < 24


def test_a_partly_quantized_model_keeps_the_scales_that_it_has():
    graph = classifier()
    partly = quantize(graph, samples_of(graph), io="float", overrides={"middle": "float"}).graph
    finished, report = quantize(partly, samples_of(graph, 4))
    assert schemes_of(report) == {"middle": "int8"}
    assert not any(isinstance(node, Conversion) for node in finished)


@pytest.mark.parametrize("mask", [-1e4, -1e9, -np.inf])
def test_a_mask_before_a_softmax_does_not_swamp_the_scores(mask):
    build = Builder()
    scores = matmul(build.input(8, 4), build.input(4, 8))
    graph = build.graph(softmax(add(scores, np.triu(np.full((8, 8), mask), 1))))
    assert unseen_sqnr(graph, quantize(graph, samples_of(graph)).graph) > 25


def test_an_embedding_keeps_the_rows_that_calibration_missed_and_indices_stay_indices():
    build = Builder()
    table = build.weights(4, 32).array * np.float32([[1], [1], [1], [3]])
    rows = GatherParameters(0)(constant(table), build.input(2, dtype=INT64))
    graph = build.graph(rows, ArgMaxParameters(1)(rows))
    quantized = quantize(graph, samples_of(graph, 4)).graph
    assert [value.dtype for value in (*quantized.inputs, *quantized.outputs)] == [INT64, INT8, INT64]
    assert sqnr(table[2:].ravel(), real_outputs(quantized, [[np.array([2, 3])]])[0]) > 35


def test_shared_weights_stay_shared():
    build = Builder()
    weights, x = parameters(build, 32, 32), build.input(4, 32)
    graph = build.graph(fully_connected(TanhParameters()(fully_connected(x, *weights)), *weights))
    assert len(set(weights_of(quantize(graph, samples_of(graph)).graph).values())) == 1


def test_state_is_calibrated_as_a_stream_and_held_in_integers():
    build = Builder()
    x, past = placeholder("x", (1, 4)), placeholder("past", (3, 4))
    total = placeholder("total", (1, 4))
    window = concat([past, x], 0)
    running = add(mul(total, 0.9), fully_connected(reshape(window, [1, 16]), *parameters(build, 4, 16)))
    zeros = np.zeros((3, 4), np.float32)
    states = [State(past, sliced(window, slice(1, None)), zeros), State(total, running, zeros[:1] + 1)]
    graph = NNGraph([x], {"y": running}, states)
    quantized = quantize(graph, samples_of(graph, 200)).graph
    assert [state.read.dtype for state in quantized.states] == [INT8, INT8]
    assert not any(isinstance(node, Conversion) for node in quantized)
    assert unseen_sqnr(graph, quantized) > 25
    assert_matches_executor(quantized, stream=True)


@pytest.mark.parametrize("scheme", ["int8", "int16x8"])
@pytest.mark.parametrize(("io", "dtype"), [("int8", INT8), ("uint8", UINT8), ("float", FLOAT32)])
def test_the_interface_takes_the_type_asked_for(scheme, io, dtype):
    graph = classifier()
    asked = quantize(graph, samples_of(graph), scheme=scheme, io=io).graph
    changed = with_io(quantize(graph, samples_of(graph), scheme=scheme, io="float").graph, io)
    for result in asked, changed, with_io(with_io(asked, "float"), io):
        assert [value.dtype for value in (*result.inputs, *result.outputs)] == [dtype, dtype]
        at_each_end = 1 if io == "float" else (scheme == "int16x8") + (io == "uint8")
        assert sum(isinstance(node, Conversion) for node in result) == 2 * at_each_end
        assert unseen_sqnr(graph, result) > 30


def test_a_quantized_model_passes_through():
    graph = classifier()
    once = quantize(graph, samples_of(graph), io="float").graph
    twice, report = quantize(once, samples_of(graph, 1), io="int8")
    assert (twice.inputs[0].dtype, report["notes"]) == (INT8, ["The model is quantized already."])
    np.testing.assert_array_equal(*(real_outputs(g, samples_of(graph, 3)) for g in (once, twice)))


def test_overrides_take_the_names_of_layers_and_of_their_activations():
    graph = classifier()
    (activation,) = graph.successors(graph.node("last"))
    overrides = {"stem": "float", "middle": "int4x8", activation.name: "INT16X8"}
    quantized, report = quantize(graph, samples_of(graph), overrides=overrides)
    assert [schemes_of(report)[name] for name in ("stem", "middle", "last", "head")] == [
        "float",
        "int4x8",
        "int16x8",
        "int8",
    ]
    assert [weights.dtype for weights in weights_of(quantized).values()] == [FLOAT32, INT4, INT8, INT8]
    assert unseen_sqnr(graph, quantized) > 25


def test_a_layer_that_is_pinned_to_float_is_compiled_as_float():
    build = Builder()
    graph = build.graph(AddParameters(name="sum")(build.input(8, 64), build.input(8, 64)))
    quantized = quantize(graph, samples_of(graph), overrides={"sum": "float"}).graph
    assert graphrewrite.optimize(quantized, ["integer"]).order() == quantized.order()


def test_min_sqnr_widens_only_some_layers():
    graph = classifier()
    samples = samples_of(graph, 80)
    wanted = quantize(graph, samples, scheme="int4x8").report["sqnr_db"] + 3
    quantized, report = quantize(graph, samples, scheme="int4x8", min_sqnr=wanted, overrides={"last": "int4x8"})
    assert sqnr(real_outputs(graph, samples), real_outputs(quantized, samples)) >= wanted
    assert report["int8_layers"] in (1, 2)
    assert schemes_of(report)["last"] == "int4x8"


def test_max_flash_narrows_no_more_than_it_must():
    graph = classifier()
    samples = samples_of(graph, 20)
    limit = quantize(graph, samples).report["weights_bytes"] - 1000
    report = quantize(graph, samples, max_flash=limit, min_sqnr=20).report
    assert report["weights_bytes"] <= limit
    assert [name for name, scheme in schemes_of(report).items() if scheme == "int4x8"] == ["middle"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scheme": "int9"}, "no scheme 'int9'; did you mean int8"),
        ({"io": "half"}, "no interface type 'half'"),
        ({"overrides": {"stme": "float"}}, "no layer 'stme'; did you mean stem"),
        ({"overrides": {"stem": "double"}}, "no scheme 'double'"),
        ({"min_sqnr": 90}, r"90 dB is out of reach: the most is \d+\.\d dB.*--io float"),
        ({"max_flash": 100}, r"need at least \d+ bytes"),
        ({"max_flash": 2600, "min_sqnr": 45, "io": "float"}, "45 dB"),
        ({"samples": []}, "no samples"),
    ],
)
def test_a_request_that_cannot_be_met_says_why(options, message):
    graph = classifier()
    with pytest.raises(RequestError, match=message):
        quantize(graph, **{"samples": samples_of(graph, 4)} | options)


def test_a_float_graph_has_no_integer_interface():
    with pytest.raises(RequestError, match="input 'x0' has no one quantization"):
        with_io(classifier(), "int8")


def test_layer_errors_point_at_the_layer_that_loses_the_accuracy():
    _, graph = imbalanced(Builder())
    samples = samples_of(graph)
    quantized = quantize(graph, samples, scheme="int16x8", overrides={"depthwise": "int4x8"}).graph
    errors = {error.name: error for error in layer_errors(graph, quantized, samples)}
    assert errors.pop("depthwise").alone_db < min(error.alone_db for error in errors.values()) - 6
    assert errors["stem"].accumulated_db > 40
    last = list(errors.values())[-1]
    overall = sqnr(real_outputs(graph, samples), real_outputs(quantized, samples))
    assert last.accumulated_db == pytest.approx(overall, abs=0.01)


def test_sqnr():
    assert sqnr([3, 4], [3, 4.5]) == pytest.approx(20)
    assert (sqnr([0, 1], [0, 1]), sqnr([0], [1]), sqnr([1], [np.nan])) == (np.inf, -np.inf, -np.inf)
