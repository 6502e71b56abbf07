"""Recurrent layers, norms and attention in integers, held to the float model and to each runtime."""

import numpy as np
import pytest

import graphrewrite
from graphrewrite.core.builder import Builder
from graphrewrite.core.executor import Executor
from graphrewrite.core.fixing import with_input_shapes
from graphrewrite.core.graph import NNGraph, State
from graphrewrite.core.terminals import constant, placeholder
from graphrewrite.core.types import BOOL, FLOAT32, INT8, INT16, QType, TensorType
from graphrewrite.generators.tflite.serialize import serialize
from graphrewrite.importers.tflite.model import Model, Operator, Subgraph, Tensor
from graphrewrite.importers.tflite.parse import parse
from graphrewrite.importers.tflite.reader import from_bytes
from graphrewrite.importers.tflite.table import CODES
from graphrewrite.matchers.transforms.streaming import make_streaming
from graphrewrite.ops.activation import GeluParameters, HardSigmoidParameters, TanhParameters, relu
from graphrewrite.ops.binary import AddParameters, MulParameters, SubParameters, WhereParameters, add, div, mul
from graphrewrite.ops.elementary import SoftsignParameters
from graphrewrite.ops.linear import MatMulParameters, fully_connected, matmul
from graphrewrite.ops.movement import reshape, transpose
from graphrewrite.ops.normalization import LayerNormParameters, RMSNormParameters
from graphrewrite.ops.recurrent import GRUParameters, LSTMParameters, ProjectedLSTMParameters, RNNParameters
from graphrewrite.ops.reduction import mean
from graphrewrite.ops.softmax import softmax
from graphrewrite.ops.unary import SqrtParameters
from graphrewrite.quantization import cells
from graphrewrite.quantization.error import layer_errors, output_sqnr, sqnr
from graphrewrite.quantization.observe import as_inputs
from graphrewrite.quantization.quantize import quantize
from tests.quantization.test_quantize import parameters, samples_of
from tests.support.c import assert_matches_executor, assert_outputs_match, compile_c, run_compiled
from tests.support.onnx import assert_close, parsed, run_onnx, run_written
from tests.support.tflite import as_bytes, assert_executor_matches, run_litert


def recurrent(build, node, x, units=6, peepholes=False, states=()):
    shapes = node.operand_shapes(x.shape, units)
    if isinstance(node, LSTMParameters) and not peepholes:
        shapes.pop()
    operands = [constant(0.4 * build.random.standard_normal(shape), FLOAT32) for shape in shapes]
    operands[3 : 3 + len(states)] = states
    return node.apply(x, *operands)


def assert_runs_in_integers(graph, scheme, least_db, samples=None):
    """Accurate on unseen samples, with no float anywhere, and the same in C, tflite-micro and ONNX Runtime."""
    samples = samples or samples_of(graph, 160)
    quantized, report = quantize(graph, samples[:-6], scheme=scheme)
    assert report["notes"] == []
    assert output_sqnr(graph, quantized, samples[-6:]) > least_db
    assert not any(
        tensor.type.dtype.is_float for op in parse(as_bytes(quantized)).subgraphs[0].operators for tensor in op.outputs
    )
    assert not any(
        "math.h" in text or "float " in text for name, text in compile_c(quantized).files.items() if "kernels" in name
    )
    inputs = [as_inputs(quantized, sample) for sample in samples[-2:]]
    assert_executor_matches(quantized, samples=inputs)
    assert_matches_executor(quantized, samples=inputs)
    for y, ours, theirs in zip(
        quantized.outputs, graphrewrite.run(quantized, inputs[0]), run_written(quantized, inputs[0]), strict=True
    ):
        assert sqnr(y.type.real(ours), y.type.real(theirs)) > least_db
    return quantized


RAMPS = HardSigmoidParameters(0.2), TanhParameters(), TanhParameters()


@pytest.mark.parametrize(
    ("node", "batch", "units", "scheme"),
    [
        (RNNParameters("reverse"), 1, 5, "int8"),
        (GRUParameters("bidirectional", linear_before_reset=True), 1, 8, "int8"),
        (GRUParameters(clip=1.5), 3, 5, "int16x8"),
        (LSTMParameters("bidirectional", cell_clip=0.9), 2, 6, "int16x8"),
        (LSTMParameters(activations=RAMPS), 1, 6, "int8"),
        (ProjectedLSTMParameters(cells=7, projection_clip=0.8), 1, 4, "int8"),
    ],
)
def test_a_recurrent_layer_is_a_loop_over_integers(node, batch, units, scheme):
    build = Builder()
    graph = build.graph(*recurrent(build, node, build.input(7, batch, 5), units, peepholes=batch > 1))
    quantized = assert_runs_in_integers(graph, scheme, 30 if scheme == "int8" else 36)
    assert [each.kind for each in quantized.layers()].count("Scan") == len(node.backwards)


@pytest.mark.parametrize("node", [GRUParameters(), LSTMParameters()])
def test_a_loop_that_comes_back_from_onnx_stays_a_loop(node, tmp_path):
    build = Builder()
    graph = build.graph(*recurrent(build, node, build.input(7, 1, 5), 8))
    graphrewrite.save(quantize(graph, samples_of(graph), io="float").graph, tmp_path / "loop.onnx")
    loaded = graphrewrite.load(tmp_path / "loop.onnx")
    compiled, samples = compile_c(loaded), samples_of(loaded, 2)
    assert [layer["kind"] for layer in compiled.report["layers"]].count("Scan") == 1
    assert "logisticf" not in compiled.files["model_kernels.h"]
    # The loaded model computes in floats between its steps, so a result may be a step off.
    assert_outputs_match(loaded, samples, run_compiled(compiled, samples).outputs, tolerance=0.02)


def stacked(steps=6):
    build = Builder()
    y, *_ = recurrent(build, LSTMParameters(name="first"), build.input(steps, 1, 4))
    x = LayerNormParameters((2,), name="norm")(reshape(y, (steps, 1, 6)))
    return build.graph(recurrent(build, GRUParameters(name="second"), x)[1])


def test_stacked_layers_are_listed_and_can_be_pinned():
    graph = stacked()
    quantized = assert_runs_in_integers(graph, "int8", 26)
    assert {"first", "norm", "second"} <= {error.name for error in layer_errors(graph, quantized, samples_of(graph, 2))}
    report = quantize(graph, samples_of(graph), overrides={"first": "float"}).report
    assert [layer["scheme"] for layer in report["layers"]] == ["float", "int8", "int16x8"]


def test_a_long_sequence_takes_no_more_code_and_keeps_its_products_in_the_loop(monkeypatch):
    monkeypatch.setattr(cells, "MOST_BYTES_AHEAD", 500)
    graphs = [stacked(steps) for steps in (4, 24)]
    short, long = (quantize(graph, samples_of(graph, 3), min_sqnr=0).graph for graph in graphs)
    assert "FullyConnected" not in [node.kind for node in long.layers()]
    assert compile_c(long).report["weights_bytes"] < 1.1 * compile_c(short).report["weights_bytes"]
    assert_matches_executor(long, "rv32imc")


@pytest.mark.parametrize("steps", [1, 3])
def test_state_carries_over_in_16_bits(steps):
    x, states = placeholder("x", (steps, 1, 4)), [placeholder(name, (1, 1, 6)) for name in "hc"]
    y, *last = recurrent(Builder(), LSTMParameters(), x, states=states)
    graph = NNGraph(
        [x], [y], [State(*pair, np.zeros((1, 1, 6), np.float32)) for pair in zip(states, last, strict=True)]
    )
    quantized = quantize(graph, samples_of(graph)).graph
    assert [state.read.dtype for state in quantized.states] == [INT16, INT16]
    assert output_sqnr(graph, quantized, samples_of(graph, 40, first=100)) > 32
    assert_matches_executor(quantized, stream=True)
    assert_executor_matches(quantized, stream=True)


def test_state_that_the_caller_keeps_has_16_bits():
    build = Builder()
    x, states = build.input(1, 1, 4), [build.input(1, 1, 6) for _ in range(2)]
    graph = build.graph(*recurrent(build, LSTMParameters(), x, states=states))
    quantized, report = quantize(graph, samples_of(graph))
    assert [value.dtype for value in quantized.inputs + quantized.outputs] == [INT8, INT16, INT16] * 2
    assert "they carry a recurrent layer's state" in report["notes"][0]
    assert_matches_executor(quantized)
    assert {value.dtype for value in quantize(graph, samples_of(graph), io="int8").graph.inputs} == {INT8}


@pytest.mark.parametrize("frames", [1, 2])
def test_integer_recurrent_layers_and_norms_carry_their_state_in_a_stream(frames):
    graph = stacked()
    quantized = quantize(graph, samples_of(graph)).graph
    (signal,), executor = (
        as_inputs(quantized, samples_of(graph, 1)[0]),
        Executor(make_streaming(quantized, 0, frames, True)),
    )
    results = [executor.run([part]) for part in np.split(signal, len(signal) // frames)]
    np.testing.assert_array_equal(results[-1], graphrewrite.run(quantized, [signal]))


def test_a_cell_with_no_integer_form_stays_float_and_says_why():
    build = Builder()
    graph = build.graph(recurrent(build, RNNParameters(activations=(SoftsignParameters(),)), build.input(4, 1, 3))[0])
    assert quantize(graph, samples_of(graph)).report["notes"] == [
        "'rnn' stays float: in its cell, Softsign has no 16-bit form."
    ]


@pytest.mark.parametrize(
    ("norm", "scheme"),
    [
        (lambda b, x: LayerNormParameters((2,))(x, b.weights(20), b.weights(20)), "int8"),
        (lambda b, x: LayerNormParameters((1, 2), 0.1)(x, b.weights(6, 1)), "int16x8"),
        (lambda b, x: LayerNormParameters((1,))(x), "int8"),
        (lambda b, x: mul(div(x, SqrtParameters()(add(mean(mul(x, x), [2]), 1e-6))), b.weights(20)), "int8"),
        (lambda b, x: GeluParameters()(RMSNormParameters((2,))(x, b.weights(20))), "int16x8"),
        (lambda b, x: GeluParameters(approximate=True)(mul(x, 10)), "int16x8"),
    ],
)
def test_norms_and_gelu_are_integer_layers(norm, scheme):
    build = Builder()
    graph = build.graph(norm(build, build.input(2, 6, 20)))
    assert_runs_in_integers(graph, scheme, 30 if scheme == "int8" else 55)
    assert_matches_executor(graph)


def test_a_norm_keeps_rows_that_are_far_quieter_than_the_loudest():
    build, loudness = Builder(), np.float32([[1], [0.1], [0.01], [0.003], [0]])
    graph = build.graph(LayerNormParameters((1,), 1e-6)(build.input(5, 64)))
    samples = [[x * loudness] for (x,) in samples_of(graph, 48)]
    assert_runs_in_integers(graph, "int16x8", 35, samples)


CAUSAL = np.tril(np.ones((6, 6), bool))


@pytest.mark.parametrize("scheme", ["int8", "int16x8"])
@pytest.mark.parametrize(
    "masked",
    [
        lambda scores: add(scores, np.where(CAUSAL, 0, -np.inf)),
        lambda scores: WhereParameters()(constant(CAUSAL), scores, constant(-1e9)),
    ],
)
def test_masked_attention_is_integer(masked, scheme):
    build = Builder()
    x = build.input(2, 6, 8)
    q, k, v = (fully_connected(x, *parameters(build, 8, 8)) for _ in range(3))
    graph = build.graph(matmul(softmax(masked(mul(matmul(q, transpose(k, (0, 2, 1))), 0.35))), v))
    assert_runs_in_integers(graph, scheme, 26 if scheme == "int8" else 36)


def test_a_mask_that_varies_leaves_attention_its_steps():
    build = Builder()
    mask = WhereParameters()(build.input(6, 6, dtype=BOOL), constant(0.0), constant(-3e38))
    graph = build.graph(softmax(add(build.input(2, 6, 6), mask)))
    samples = [[keep | np.eye(6, dtype=bool), x] for keep, x in samples_of(graph, 48)]
    assert_runs_in_integers(graph, "int8", 30, samples)


def test_a_tensor_that_8_bits_would_ruin_gets_16_by_itself():
    build = Builder()
    x = relu(fully_connected(build.input(4, 16), *parameters(build, 16, 16)))
    offset = add(fully_connected(x, *parameters(build, 16, 16)), build.input(4, 1))
    graph = build.graph(fully_connected(LayerNormParameters((1,))(offset), *parameters(build, 4, 16)))
    samples = [[x, 30 * y] for x, y in samples_of(graph, 60)]
    quantized, report = quantize(graph, samples[:40])
    assert output_sqnr(graph, quantized, samples[40:]) > 27
    assert report["notes"][0].startswith("16 bits were given to")
    assert [layer["scheme"] for layer in report["layers"]] == ["int8", "int8", "int16x8", "int8", "int8"]
    assert output_sqnr(graph, quantize(graph, samples[:40], min_sqnr=-10).graph, samples[40:]) < 15


@pytest.mark.parametrize("node", [AddParameters, SubParameters, MulParameters])
def test_scales_that_are_powers_of_two_round_as_any_other(node):
    build = Builder()
    x, y = (build.input(4000, qtype=QType.of(INT16, 2.0**-power)) for power in (10, 12))
    graph = build.graph(*(node(qtype=QType.of(INT16, 2.0**-power))(x, y) for power in (3, 9, 10, 11, 12, 14, 21)))
    assert_matches_executor(graph)


@pytest.mark.parametrize("target", ["generic", "cortex-m4"])
def test_16_bit_products_of_any_shape_and_scale_match_the_executor(target):
    build, unit, products = Builder(), QType.of(INT16, 2**-15), []
    for depth, width, scale in (3, 9, 2**-14), (13, 6, 2**-12), (8, 4, 3e-4), (40, 1, 2**-27):
        left, right = build.input(2, 3, depth, qtype=unit), build.input(2, depth, width, qtype=unit)
        products.append(MatMulParameters(qtype=QType.of(INT16, scale))(left, right))
    assert_matches_executor(build.graph(*products), target)


@pytest.mark.parametrize("peepholes", ["", ", , , , p"])
def test_an_onnx_lstm_with_coupled_gates_is_read(peepholes, tmp_path):
    random = np.random.default_rng(0)
    shapes = {"x": (5, 2, 3), "w": (2, 16, 3), "r": (2, 16, 4), "b": (2, 32), "p": (2, 12)}
    arrays = {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    x, call = arrays.pop("x"), 'LSTM <hidden_size = 4, direction = "bidirectional", input_forget = 1>'
    model = parsed(f"(float[5,2,3] x) => (float[5,2,2,4] y) {{ y = {call} (x, w, r, b{peepholes}) }}", **arrays)
    (tmp_path / "lstm.onnx").write_bytes(model.SerializeToString())
    assert_close(graphrewrite.run(graphrewrite.load(tmp_path / "lstm.onnx"), [x]), run_onnx(model, [x]))


def tflite_lstm(features):
    random, cells_, depth = np.random.default_rng(0), 6, 5
    units = 4 if "projection" in features else cells_

    def floats(*shape, **details):
        return Tensor(
            "t", TensorType(shape), None if details else random.normal(0, 0.5, shape).astype(np.float32), **details
        )

    def weights(*shape):
        tensor = TensorType.quantized(shape, QType.of(INT8, 0.007))
        return (
            Tensor("w", tensor, random.integers(-127, 128, shape, np.int8)) if "hybrid" in features else floats(*shape)
        )

    x, y = floats(2, 3, depth, variable=False), floats(2, 3, units, variable=False)
    inputs = [x, *(weights(cells_, n) for n in (depth, units) for _ in range(4))]
    inputs += [weights(cells_) if "peepholes" in features else None for _ in range(3)] + [
        floats(cells_) for _ in range(4)
    ]
    inputs += [weights(units, cells_), floats(units)] if "projection" in features else [None, None]
    inputs += [floats(2, units, variable=True), floats(2, cells_, variable=True), *[None] * 4]
    for position in (1, 5, 9, 12) * ("coupled" in features):
        inputs[position] = None
    code, options = "UNIDIRECTIONAL_SEQUENCE_LSTM", {"fused_activation_function": 4, "proj_clip": 0.7, "cell_clip": 1.0}
    return serialize(Model([Subgraph([x], [y], [Operator(code, inputs, [y], CODES[code].options_table, options)])]))


@pytest.mark.parametrize(
    "features",
    ["peepholes", "projection", "coupled", "peepholes projection coupled", "hybrid peepholes projection coupled"],
)
def test_each_kind_of_tflite_lstm_is_read_and_quantized(features):
    data = tflite_lstm(features)
    graph = from_bytes(data)
    assert_executor_matches(graph, data, run_litert, stream=True)
    assert_executor_matches(graph, oracle=run_litert, stream=True)
    quantized, report = quantize(graph, samples_of(graph))
    assert [layer["scheme"] for layer in report["layers"]] == ["int16x8"]
    assert output_sqnr(graph, quantized, samples_of(graph, 10, first=100)) > 28
    if "coupled" in features:
        assert_matches_executor(graph, stream=True)


def bits_at_the_ends(graph):
    return [value.dtype.bits for value in graph.inputs + graph.outputs]


def test_inputs_and_outputs_keep_8_bits_where_wider_layers_are_enough():
    build = Builder()
    offset = add(fully_connected(build.input(4, 16), *parameters(build, 16, 16)), build.input(4, 1))
    graph = build.graph(LayerNormParameters((1,))(offset))
    quantized, report = quantize(graph, [[x, 30 * y] for x, y in samples_of(graph, 40)])
    assert "int16x8_layers" in report
    assert bits_at_the_ends(quantized) == [8, 8, 8]


def test_only_the_input_that_ruins_a_model_gets_16_bits():
    build = Builder()
    x, y = build.input(4, 16), build.input(4, 16)
    graph = build.graph(add(LayerNormParameters((1,))(x), y))
    samples = [[x + 40 * x[:, :1], y] for x, y in samples_of(graph, 40)]
    quantized, report = quantize(graph, samples)
    assert bits_at_the_ends(quantized) == [16, 8, 8]
    assert report["sqnr_db"] > 27
    assert report["notes"][0].startswith("16 bits were given to input 'x0'")


def test_only_the_ends_that_mix_units_get_16_bits():
    build, sizes = Builder(), np.geomspace(1, 300, 6, dtype=np.float32)
    raw, even = div(build.input(4, 6), constant(sizes)), build.input(4, 6)
    graph = build.graph(add(*(fully_connected(x, *parameters(build, 5, 6)) for x in (raw, even))))
    quantized, report = quantize(graph, [[sizes * x, y] for x, y in samples_of(graph)])
    assert bits_at_the_ends(quantized) == [16, 8, 8]
    assert report["sqnr_db"] > 30


@pytest.mark.parametrize(
    ("steps", "batch", "sampled", "other"),
    [(5, "B", (5, 1), (5, 3)), ("T", 1, (6, 1), (4, 1)), ("T", "B", (6, 2), (4, 3))],
)
def test_a_recurrent_layer_keeps_its_symbolic_lengths(steps, batch, sampled, other, tmp_path):
    def normal(*shape):
        return random.normal(0, 0.5, shape).astype(np.float32)

    random, call = np.random.default_rng(0), 'LSTM <hidden_size = 4, direction = "bidirectional">'
    text = f"(float[{steps},{batch},3] x) => (float[{steps},2,{batch},4] y) {{ y = {call} (x, w, r) }}"
    model = parsed(text, w=normal(2, 16, 3), r=normal(2, 16, 4))
    (tmp_path / "lstm.onnx").write_bytes(model.SerializeToString())
    quantized = graphrewrite.quantize(
        graphrewrite.load(tmp_path / "lstm.onnx"), [[normal(*sampled, 3)] for _ in range(9)]
    )
    x = normal(*other, 3) / 2
    inputs, y = as_inputs(quantized, [x]), quantized.outputs[0].type
    for (found,) in (graphrewrite.run(quantized, inputs), run_written(quantized, inputs)):
        assert sqnr(run_onnx(model, [x])[0], y.real(found)) > 25
    graphrewrite.save(quantized, tmp_path / "lstm.grw")
    if steps == 5:
        assert_matches_executor(with_input_shapes(quantized, {"x": (5, 1, 3)}))
        graphrewrite.save(quantized, tmp_path / "lstm.tflite")
        assert_executor_matches(graphrewrite.load(tmp_path / "lstm.tflite", input_shapes={"x": (5, 1, 3)}))
