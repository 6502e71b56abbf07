"""Unknown and custom operators, computed shapes, and malformed files."""

import random
import re
import time
from pathlib import Path

import numpy as np
import pytest

import graphrewrite
from graphrewrite.core.errors import GraphRewriteError, ModelError
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.terminals import placeholder
from graphrewrite.core.types import BOOL, FLOAT16, FLOAT32, INT4, INT8, INT32, QType, TensorType
from graphrewrite.generators.tflite.serialize import _Serializer, serialize
from graphrewrite.generators.tflite.writer import to_bytes
from graphrewrite.importers.tflite import schema, table
from graphrewrite.importers.tflite.model import Blocks, Model, Operator, Subgraph, Tensor
from graphrewrite.importers.tflite.parse import parse
from graphrewrite.importers.tflite.reader import from_bytes
from graphrewrite.importers.tflite.schema import Source, Table
from tests.support.tflite import assert_executor_matches, run_litert
from tests.support.tflite_cases import numbers
from tests.support.tflite_fuzz import exercise, mutations

MANUAL = (Path(__file__).parents[2] / "docs" / "tflite.md").read_text()


def tensor(name, *shape, dtype=FLOAT32, **keywords):
    return Tensor(name, TensorType(shape, dtype), **keywords)


def file_of(inputs, outputs, *operators, others=()):
    return serialize(Model([Subgraph(inputs, outputs, list(operators)), *others]))


def test_unknown_operators_are_listed_and_written_back():
    x, flat, hot, y = (
        tensor("x", 2, 2, dtype=INT32),
        tensor("flat", 4, dtype=INT32),
        tensor("hot", 3, 4),
        tensor("y", 3, 4),
    )
    on, off = (tensor(name, data=np.array(number, np.float32)) for name, number in (("on", 2), ("off", -1)))
    data = file_of(
        [x],
        [y],
        Operator("RESHAPE", [x, numbers([4])], [flat]),
        Operator("ONE_HOT", [flat, numbers(3), on, off], [hot], "OneHotOptions", {"axis": 0}),
        Operator("ATAN2", [hot, hot], [y]),
    )
    graph, samples = graphrewrite.optimize(from_bytes(data)), [[np.array([[0, 2], [1, 1]], np.int32)]]
    with pytest.raises(ModelError, match=r"ONE_HOT in 'hot'; ATAN2 in 'y'\. --outputs flat"):
        graphrewrite.run(graph, samples[0])
    np.testing.assert_array_equal(run_litert(graph, samples), run_litert(data, samples))


def test_control_flow_keeps_its_subgraphs():
    def branch(code):
        x, y = tensor("x", 3), tensor("y", 3)
        return Subgraph([x], [y], [Operator(code, [x], [y])], code)

    flag, x, y = tensor("flag", 1, dtype=BOOL), tensor("x", 3), tensor("y", 3)
    choice = Operator("IF", [flag, x], [y], "IfOptions", {"then_subgraph_index": 2, "else_subgraph_index": 1})
    graph = from_bytes(file_of([flag, x], [y], choice, others=[branch("NEG"), branch("ABS")]))
    samples = [[np.array([flag]), np.array([1, -2, 3], np.float32)] for flag in (True, False)]
    np.testing.assert_array_equal(run_litert(graph, samples), [[[1, 2, 3]], [[-1, 2, -3]]])


def test_an_operator_with_unsupported_options_says_why_and_keeps_its_variables():
    x, y, history = tensor("x", 1, 2), tensor("y", 1, 3), tensor("history", 1, 12, variable=True)
    features, times = (
        Tensor("w", TensorType.quantized(shape, QType.of(INT8, 0.1)), np.ones(shape, np.int8))
        for shape in [(3, 2), (3, 4)]
    )
    options = {"rank": 1, "fused_activation_function": 4}
    data = file_of([x], [y], Operator("SVDF", [x, features, times, None, history], [y], "SVDFOptions", options))
    graph, samples = from_bytes(data), [[np.ones((1, 2), np.float32)]] * 3
    with pytest.raises(ModelError, match=r"SVDF \(its fused activation is TANH"):
        graphrewrite.run(graph, samples[0])
    np.testing.assert_array_equal(run_litert(graph, samples, stream=True), run_litert(data, samples, stream=True))


def test_blockwise_weights_are_kept(tmp_path):
    random, x, y = np.random.default_rng(0), tensor("x", 1, 64), tensor("y", 1, 4)
    scales = tensor("scales", 4, 2, dtype=FLOAT16, data=random.uniform(0.01, 0.1, (4, 2)).astype(np.float16))
    data = random.integers(-8, 8, (4, 64)).astype(np.int8)
    weights = tensor("w", 4, 64, dtype=INT4, data=data, blocks=Blocks(scales, None, 32))
    source = file_of(
        [x], [y], Operator("FULLY_CONNECTED", [x, weights, None], [y], "FullyConnectedOptions", version=12)
    )
    graphrewrite.save(graphrewrite.optimize(from_bytes(source)), tmp_path / "kept.grw")
    graph, samples = graphrewrite.load(tmp_path / "kept.grw"), [[random.normal(size=(1, 64)).astype(np.float32)]]
    with pytest.raises(ModelError, match="quantized in blocks"):
        graphrewrite.run(graph, samples[0])
    ours, theirs = (run_litert(model, samples, kernels="AUTO")[0][0] for model in (graph, source))
    np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_allclose(ours, samples[0][0] @ (data * scales.data.repeat(32, 1)).T, atol=0.1)


@pytest.mark.parametrize("kind", ["Model", "SubGraph", "Tensor", "Operator", "AddOptions"])
def test_a_field_from_a_newer_schema_is_refused(kind, monkeypatch):
    def with_a_new_field(self, name, /, **values):
        return table_of(self, name, **values, **({"new": 1} if name == kind else {}))

    x, y, table_of = tensor("x", 3), tensor("y", 3), _Serializer._table
    with monkeypatch.context() as patch:
        patch.setitem(schema.fields(kind), "new", schema.Field("Int32", 20, 0, 0))
        patch.setattr(_Serializer, "_table", with_a_new_field)
        data = file_of([x], [y], Operator("ADD", [x, x], [y], "AddOptions"))
    for action in (to_bytes, lambda graph: graphrewrite.run(graph, [np.ones(3, np.float32)])):
        with pytest.raises(GraphRewriteError, match="newer schema"):
            action(from_bytes(data))


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("FlexTensorListReserve", "fixed batch size"),
        ("FlexErf", "without SELECT_TF_OPS"),
        ("ethos-u", "file that Vela was given"),
        ("edgetpu-custom-op", "file that edgetpu_compiler was given"),
    ],
)
def test_an_operator_that_a_tool_put_in_says_what_to_do(code, advice):
    x, y = tensor("x", 3), tensor("y", 3)
    with pytest.raises(ModelError, match=advice):
        graphrewrite.run(
            from_bytes(file_of([x], [y], Operator(code, [x], [y], custom_options=b""))), [np.ones(3, "f4")]
        )


def test_the_manuals_plugin_reads_and_writes_its_custom_operator(monkeypatch):
    monkeypatch.setattr(table.CODES, "_entries", dict(table.CODES))
    plugin = {}
    exec(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1], plugin)
    x = placeholder("x", [2])
    data = to_bytes(NNGraph([x], [plugin["Gain"](1.5)(x)]))
    assert parse(data).subgraphs[0].operators[0].code == "MyGain"
    assert graphrewrite.run(from_bytes(data), [np.array([2, 4], np.float32)])[0].tolist() == [3, 6]


def test_the_manual_lists_the_operators_that_are_read():
    rows = re.findall(r"^\|.*", MANUAL.split("| Family")[1].split("\n\n")[0], re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", "".join(rows))) == set(table.CODES)


def test_shapes_computed_from_shapes_are_static():
    x, y = tensor("x", 2, 3, 4), tensor("y", 1, 1, dynamic=True)
    shape, both, wanted = (tensor(name, n, dtype=INT32) for name, n in (("shape", 3), ("both", 3), ("wanted", 2)))
    batch, rank = tensor("batch", dtype=INT32), tensor("rank", dtype=INT32)
    counted = tensor("counted", 1, dtype=INT32, dynamic=True)
    bounds = numbers([0]), numbers([1]), numbers([1])
    data = file_of(
        [x],
        [y, counted],
        Operator("SHAPE", [x], [shape], "ShapeOptions", {"out_type": 2}),
        Operator("BROADCAST_ARGS", [shape, numbers([1, 4])], [both]),
        Operator("STRIDED_SLICE", [both, *bounds], [batch], "StridedSliceOptions", {"shrink_axis_mask": 1}),
        Operator("PACK", [batch, numbers(-1)], [wanted], "PackOptions", {"values_count": 2}),
        Operator("RESHAPE", [x, wanted], [y]),
        Operator("RANK", [x], [rank]),
        Operator("RANGE", [numbers(0), rank, numbers(1)], [counted]),
    )
    graph = from_bytes(data)
    assert [node.kind for node in graph.layers()] == ["Reshape"]
    assert_executor_matches(graph, data, run_litert)


def test_select_takes_a_condition_for_each_row():
    rows, a, b, y = tensor("rows", 3, dtype=BOOL), tensor("a", 3, 3), tensor("b", 3, 3), tensor("y", 3, 3)
    data = file_of([rows, a, b], [y], Operator("SELECT", [rows, a, b], [y]))
    assert_executor_matches(from_bytes(data), data, run_litert)


def test_unnamed_and_equally_named_tensors():
    a, b, y, z = tensor("", 2), tensor("", 2), tensor("t", 2), tensor("t", 2)
    graph = from_bytes(file_of([a, b], [y, z], Operator("ADD", [a, b], [y]), Operator("SUB", [a, b], [z])))
    assert (graph.input_names, graph.output_names) == (("input", "input_1"), ("t", "t_1"))


def malformed():
    x, y, other = tensor("x", 4), tensor("y", 4), tensor("other", 4)
    good = file_of([x], [y], Operator("ABS", [x], [y]))
    short = tensor("w", 4, data=np.zeros(3, np.float32))
    huge = tensor("x", 2**30, 2**30)
    return {
        "not a TFLite file": b"\x08\x07\x12\x07pytorch",
        "truncated": good[: len(good) // 2],
        "'other' is read before it is written": file_of(
            [x], [y], Operator("ADD", [x, other], [y]), Operator("ABS", [y], [other])
        ),
        "'y' is read before": file_of([x], [y]),
        "'y' already has a value": file_of([x], [y], Operator("ABS", [x], [y]), Operator("NEG", [x], [y])),
        "takes 16 bytes, but its buffer has 12": file_of([x], [y], Operator("ADD", [x, short], [y])),
        "past the limit": file_of([huge], [huge]),
        "is negative": file_of([tensor("x", -3)], [y]),
        "input 1 is missing": file_of([x], [y], Operator("ADD", [x], [y])),
        "too many": file_of([x], [y], Operator("ABS", [x, x], [y])),
        r"gives float32\[4\], but the file says": file_of([x], [z := tensor("z", 5)], Operator("ABS", [x], [z])),
        "no subgraph 0": file_of([x], [x], Operator("CALL_ONCE", [], [])),
        "has no outputs": file_of([x], []),
    }


@pytest.mark.parametrize("cause", malformed())
def test_a_malformed_file_gets_one_line_with_its_name_and_the_cause(cause, tmp_path):
    path = tmp_path / "bad.tflite"
    path.write_bytes(malformed()[cause])
    with pytest.raises(ModelError, match=rf"^.*bad\.tflite: .*{cause}[^\n]*$"):
        graphrewrite.load(path)


def test_a_table_that_is_pointed_to_over_and_over_is_refused_quickly():
    x, count = tensor("n" * 2**20, 1), 2**14
    data = bytearray(file_of([x, *(tensor("", 1) for _ in range(count - 1))], [x]))
    source = Source(bytes(data))
    (main,) = Table(source, "Model", source.follow(0)).tables("subgraphs", "SubGraph")
    tensors_at = source.data.index(main.view("tensors", "<u4").tobytes())
    offsets = np.frombuffer(data, "<u4", count, tensors_at)
    offsets[:] = offsets[0] - 4 * np.arange(count)
    start = time.process_time()
    with pytest.raises(ModelError, match="far more than the file holds"):
        from_bytes(bytes(data))
    assert time.process_time() - start < 2


def test_mutated_files_end_in_a_result_or_a_clear_error():
    outcomes = {exercise(data) for data in mutations(random.Random(0), 600)}
    assert outcomes == {"ran", "refused"}
