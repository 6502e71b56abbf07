"""WHILE loops as Keras 3 exports its recurrent layers, held to LiteRT, and to tflite-micro once written."""

from functools import reduce

import numpy as np
import pytest

import graphrewrite
from graphrewrite.core.builder import random_inputs
from graphrewrite.core.errors import ModelError
from graphrewrite.core.types import BOOL, FLOAT16, FLOAT32, INT8, INT32, QType, TensorType
from graphrewrite.generators.tflite.serialize import serialize
from graphrewrite.generators.tflite.writer import to_bytes
from graphrewrite.importers.tflite.model import Model, Operator, Subgraph, Tensor
from graphrewrite.importers.tflite.parse import parse
from graphrewrite.importers.tflite.reader import from_bytes
from graphrewrite.importers.tflite.table import CODES
from graphrewrite.quantization.error import output_sqnr
from tests.support.c import assert_matches_executor
from tests.support.onnx import assert_close
from tests.support.tflite import as_bytes, assert_executor_matches, run_litert, run_micro
from tests.support.tflite_cases import numbers

STEPS, DEPTH, UNITS = 5, 3, 4


def tensor(*shape, dtype=FLOAT32, data=None):
    return Tensor("t", TensorType(shape, dtype), data if data is None else np.asarray(data, np.float32))


class Body:
    def __init__(self):
        self.operators, self.random = [], np.random.default_rng(0)

    def __call__(self, code, *inputs, like=None, count=1, **options):
        outputs = [Tensor("t", (like or inputs[0]).type) for _ in range(count)]
        self.operators.append(Operator(code, list(inputs), outputs, CODES[code].options_table, options))
        return outputs if count > 1 else outputs[0]

    def weights(self, *shape):
        return tensor(*shape, data=self.random.normal(size=shape))

    def dense(self, x, gates, biased=False):
        rows = gates * UNITS
        bias = self.weights(rows) if biased else None
        return self("FULLY_CONNECTED", x, self.weights(rows, x.type.shape[1]), bias, like=tensor(1, rows))

    def split(self, x, count):
        return self("SPLIT", numbers(1), x, like=tensor(1, UNITS), count=count, num_splits=count)


def rnn(op, x, hidden, activation="TANH"):
    return [op(activation, op("ADD", op.dense(x, 1, biased=True), op.dense(hidden, 1)))]


def gru(op, x, hidden):
    fed, recalled = (op.split(op.dense(source, 3, biased=True), 3) for source in (x, hidden))
    update, reset = (op("LOGISTIC", op("ADD", fed[gate], recalled[gate])) for gate in (0, 1))
    candidate = op("TANH", op("ADD", fed[2], op("MUL", reset, recalled[2])))
    return [op("ADD", op("MUL", update, hidden), op("MUL", candidate, op("SUB", tensor(data=1), update, like=update)))]


def lstm(op, x, hidden, cell, order=range(4)):
    gates = op.split(op("ADD", op("ADD", op.dense(x, 4), op.dense(hidden, 4)), op.weights(4 * UNITS)), 4)
    entry, forget, candidate, exit_ = (gates[place] for place in order)
    cell = op("ADD", op("MUL", op("LOGISTIC", forget), cell), op("MUL", op("LOGISTIC", entry), op("TANH", candidate)))
    return [op("MUL", op("LOGISTIC", exit_), op("TANH", cell)), cell]


def looped(step, states=1, end=STEPS):
    """A file whose loop gives each step's output. With no `end`, that is a second input."""

    def carried():
        buffers = [tensor(STEPS, 1, UNITS), *(tensor(1, UNITS) for _ in range(states)), tensor(STEPS, 1, DEPTH)]
        return [tensor(dtype=INT32), tensor(dtype=INT32), *buffers]

    test, asked = Body(), carried()
    condition = Subgraph(asked, [test("LESS", *asked[:2], like=tensor(dtype=BOOL))], test.operators)
    op, given = Body(), carried()
    time, limit, outputs, *before, x = given
    after = step(op, op("GATHER", x, time, like=tensor(1, DEPTH)), *before)
    kept = op("SLICE", outputs, numbers([1, 0, 0]), numbers([-1, -1, -1]), like=tensor(STEPS - 1, 1, UNITS))
    newest = op("RESHAPE", after[0], numbers([1, 1, UNITS]), like=tensor(1, 1, UNITS))
    results = [op("ADD", time, numbers(1)), limit, op("CONCATENATION", kept, newest, like=outputs), *after, x]
    start, ends = carried(), carried()
    start[0], start[1] = numbers(0), start[1] if end is None else numbers(end)
    for zeros in start[2:-1]:
        zeros.data = np.zeros(zeros.type.shape, np.float32)
    loop = Operator("WHILE", start, ends, "WhileOptions", {"cond_subgraph_index": 1, "body_subgraph_index": 2})
    main = Subgraph([start[-1], *start[1:2] * (end is None)], ends[2:4], [loop])
    return serialize(Model([main, condition, Subgraph(given, results, op.operators)]))


@pytest.mark.parametrize(
    ("step", "states", "kind"),
    [
        (rnn, 1, "RNN"),
        (gru, 1, "GRU"),
        (lstm, 2, "LSTM"),
        (lambda *operands: lstm(*operands, order=(1, 0, 2, 3)), 2, "FullyConnected"),
        (lambda *operands: rnn(*operands, activation="RELU6"), 1, "FullyConnected"),
    ],
)
def test_a_loop_is_a_recurrent_layer_only_if_it_computes_one(step, states, kind):
    data = looped(step, states)
    graph = graphrewrite.optimize(from_bytes(data))
    assert kind in [node.kind for node in graph.layers()[0].body.layers()]
    assert_executor_matches(graph, data, run_litert)
    assert_executor_matches(graph)
    assert len(parse(to_bytes(graph)).subgraphs) == 1
    samples = [random_inputs(graph, seed) for seed in range(8)]
    quantized = graphrewrite.quantize(graph, samples)
    assert output_sqnr(graph, quantized, samples) > 20
    assert_executor_matches(quantized, steps=1)


def test_a_loop_with_float16_weights_is_one_layer(monkeypatch):
    def halves(op, *shape):
        stored = Tensor("w", TensorType(shape, FLOAT16), op.random.normal(size=shape).astype(np.float16))
        return op("DEQUANTIZE", stored, like=tensor(*shape))

    monkeypatch.setattr(Body, "weights", halves)
    data = looped(lstm, 2)
    graph = from_bytes(data)
    assert "LSTM" in [node.kind for node in graph.layers()[0].body.layers()]
    assert_executor_matches(graph, data, run_litert)
    assert_executor_matches(graph)


@pytest.mark.parametrize(("step", "states"), [(gru, 1), (lstm, 2)])
def test_a_loop_with_hybrid_weights_is_quantized_as_one_layer(step, states, monkeypatch, tmp_path):
    floats = Body.weights

    def bytes_(op, *shape):
        data, qtype = op.random.integers(-127, 128, shape, np.int8), QType.of(INT8, 0.01)
        return Tensor("w", TensorType.quantized(shape, qtype), data) if len(shape) == 2 else floats(op, *shape)

    monkeypatch.setattr(Body, "weights", bytes_)
    data = looped(step, states)
    graphrewrite.save(from_bytes(data), tmp_path / "hybrid.grw")
    graph = graphrewrite.load(tmp_path / "hybrid.grw")
    assert_executor_matches(graph, data, run_litert)
    samples = [random_inputs(graph, seed) for seed in range(8)]
    quantized = graphrewrite.quantize(graph, samples)
    assert [node.kind for node in quantized.layers()].count("Scan") == 1
    assert output_sqnr(graph, quantized, samples) > 30


def test_a_loop_compiles():
    assert_matches_executor(from_bytes(looped(lstm, 2)))


def test_a_loop_that_reads_past_its_sequence_says_why():
    with pytest.raises(ModelError, match="index"):
        graph = from_bytes(looped(rnn, end=STEPS + 1))
        graphrewrite.run(graph, random_inputs(graph))


def assert_has_bodies(data, kind, samples):
    graph = graphrewrite.optimize(from_bytes(data))
    assert [node.kind for node in graph.layers()] == [kind]
    written = parse(as_bytes(graph))
    assert len(written.subgraphs) == 3
    expected = run_litert(data, samples)
    for ours in ([graphrewrite.run(graph, s) for s in samples], run_litert(graph, samples), run_micro(graph, samples)):
        for results, reference in zip(ours, expected, strict=True):
            assert_close(results, reference)
    return written


def test_a_loop_that_ends_on_the_data_runs_and_is_written_back():
    data = looped(rnn, end=None)
    x = random_inputs(from_bytes(data))[0]
    assert_has_bodies(data, "While", [[x, np.array(end, np.int32)] for end in (0, 2, STEPS)])


def branching(*branches):
    flag, x, y = tensor(1, dtype=BOOL), tensor(3), tensor(3)
    choice = Operator("IF", [flag, x], [y], "IfOptions", {"then_subgraph_index": 2, "else_subgraph_index": 1})
    return serialize(Model([Subgraph([flag, x], [y], [choice]), *branches]))


def chain(*codes):
    op, x = Body(), tensor(3)
    return Subgraph([x], [reduce(lambda y, code: op(code, y), codes, x)], op.operators)


def test_the_branches_of_an_if_are_rewritten():
    samples = [[np.array([flag]), np.array([1, -2, 7], np.float32)] for flag in (True, False)]
    written = assert_has_bodies(branching(chain("NEG"), chain("RELU", "RELU6")), "If", samples)
    assert [[op.code for op in each.operators] for each in written.subgraphs] == [["IF"], ["RELU6"], ["NEG"]]


def test_a_body_may_give_a_constant():
    op, x, flag = Body(), tensor(3), tensor(1, dtype=BOOL)
    fixed = Subgraph([x], [op("NEG", tensor(3, data=[7, 8, 9]))], op.operators)
    samples = [[np.array([flag]), np.array([1, -2, 7], np.float32)] for flag in (True, False)]
    graph = from_bytes(branching(chain("NEG"), fixed))
    assert not parse(as_bytes(graph)).subgraphs[1].operators
    for run in (run_litert, run_micro):
        np.testing.assert_array_equal(run(graph, samples), [[[-7, -8, -9]], [[-1, 2, -7]]])

    test, asked, start, ends = Body(), tensor(1), tensor(1), tensor(1)
    condition = Subgraph([asked], [test("LESS", asked, tensor(1, data=[5]), like=flag)], test.operators)
    loop = Operator("WHILE", [start], [ends], "WhileOptions", {"cond_subgraph_index": 1, "body_subgraph_index": 2})
    body = Subgraph([tensor(1)], [tensor(1, data=[6])], [])
    data = serialize(Model([Subgraph([start], [ends], [loop]), condition, body]))
    assert_has_bodies(data, "While", [[np.array([first], np.float32)] for first in (1, 9)])


def test_a_counted_loop_inside_a_branch_compiles():
    def carried():
        return [tensor(dtype=INT32), tensor(3)]

    test, asked, op, given = Body(), carried(), Body(), carried()
    condition = Subgraph(asked, [test("LESS", asked[0], numbers(3), like=tensor(dtype=BOOL))], test.operators)
    body = Subgraph(given, [op("ADD", given[0], numbers(1)), op("ADD", given[1], given[1])], op.operators)
    start, ends = [numbers(0), tensor(3)], carried()
    loop = Operator("WHILE", start, ends, "WhileOptions", {"cond_subgraph_index": 3, "body_subgraph_index": 4})
    graph = from_bytes(branching(chain("NEG"), Subgraph(start[1:], ends[1:], [loop]), condition, body))
    sample = [np.array([True]), np.array([1, -2, 7], np.float32)]
    np.testing.assert_array_equal(graphrewrite.run(graph, sample, target="generic"), [[8, -16, 56]])


def loop_in_a_loop(outer_steps, inner_steps):
    def carried():
        return [tensor(dtype=INT32), tensor(3)]

    def until(steps):
        op, given = Body(), carried()
        return Subgraph(given, [op("LESS", given[0], numbers(steps), like=tensor(dtype=BOOL))], op.operators)

    def loop(x, first):
        options = {"cond_subgraph_index": first, "body_subgraph_index": first + 1}
        return Operator("WHILE", [numbers(0), x], carried(), "WhileOptions", options)

    op, given = Body(), carried()
    inner = Subgraph(given, [op("ADD", given[0], numbers(1)), op("TANH", given[1])], op.operators)
    op, given = Body(), carried()
    op.operators.append(within := loop(given[1], 3))
    outer = Subgraph(given, [op("ADD", given[0], numbers(1)), within.outputs[1]], op.operators)
    whole = loop(x := tensor(3), 1)
    main = Subgraph([x], whole.outputs[1:], [whole])
    return serialize(Model([main, until(outer_steps), outer, until(inner_steps), inner]))


def test_a_loop_in_a_loop_compiles_unless_both_are_too_long():
    data, sample = loop_in_a_loop(3, 4), [np.array([1, -2, 7], np.float32)]
    assert_close(graphrewrite.run(from_bytes(data), sample, target="generic"), run_micro(data, [sample])[0])
    with pytest.raises(graphrewrite.ModelError, match="unsupported layers: While"):
        graphrewrite.run(from_bytes(loop_in_a_loop(150, 150)), sample, target="generic")


def test_a_subgraph_that_calls_itself_stays_opaque():
    flag, x, y = Tensor("flag", TensorType((1,), BOOL), np.array([True])), tensor(3), tensor(3)
    again = Operator("IF", [flag, x], [y], "IfOptions", {"then_subgraph_index": 2, "else_subgraph_index": 2})
    graph = from_bytes(branching(chain("NEG"), Subgraph([x], [y], [again])))
    assert "nested past the limit" in graph.layers()[0].reason
    assert len(parse(as_bytes(graph)).subgraphs) == 3
