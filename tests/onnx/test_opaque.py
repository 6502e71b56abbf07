"""Nodes with no translation survive rewriting, and are written back valid."""

import numpy as np
import onnx
import pytest

import graphrewrite
from graphrewrite.importers.onnx import foreign
from graphrewrite.importers.onnx.reader import from_model
from tests.support.onnx import assert_close, op_types, parsed, run_onnx, written

X = np.array([[1, 0, -2], [0, 3, 4]], np.float32)


def survives(model, inputs, opset, folder):
    expected = run_onnx(model, inputs)
    graphrewrite.save(graphrewrite.optimize(from_model(model)), folder / "kept.grw")
    result = written(graphrewrite.load(folder / "kept.grw"), opset)
    for ours, theirs in zip(run_onnx(result, inputs), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    return result


@pytest.mark.parametrize("opset", [None, 20])
def test_known_operators_behind_an_unknown_shape_move_to_the_new_opset(opset, tmp_path):
    body = """{ a = Identity(x)  n = NonZero(a)  f = Cast<to = 1>(n)  u = Unsqueeze<axes = [0]>(f)
                y = ReduceMax<axes = [1], keepdims = 0>(u) }"""
    result = survives(parsed("(float[2, 3] x) => (float[1, ?] y)" + body, 11), [X], opset, tmp_path)
    assert result.opset_import[0].version == (opset or 13)
    assert "Identity" not in op_types(result)


@pytest.mark.parametrize("opset", [None, 20])
def test_a_subgraph_follows_the_values_that_it_captures(opset, tmp_path):
    branches = """then_branch = a() => (float[2] t) { s = Add(same, w)  t = ReduceMax<axes = [1], keepdims = 0>(s) },
                  else_branch = b() => (float[2] e) { e = ReduceMin<axes = [1], keepdims = 0>(x) }"""
    text = f"(float[2, 3] x, bool c) => (float[2] s) {{ same = Identity(x)  r = If<{branches}>(c)  s = Neg(r) }}"
    for condition in (True, False):
        result = survives(parsed(text, 11, w=X), [X, np.array(condition)], opset, tmp_path)
        assert op_types(result) == ["If", "Neg"]


def test_rules_work_on_both_sides_of_a_custom_operator_whose_shape_is_stated(tmp_path):
    text = """(float[2, 3] x) => (float[2, 3] y) <float[2, 3] g>
              { a = Identity(x)  g = com.microsoft.Trilu(a)  t = Transpose(g)  y = Transpose(t) }"""
    assert op_types(survives(parsed(text), [X], None, tmp_path)) == ["Trilu"]


@pytest.mark.parametrize("opset", [None, 20])
def test_known_operators_behind_an_unknown_type_move_to_the_new_opset(opset, tmp_path):
    body = """{ g = com.microsoft.Trilu(x)  r = Relu(g)  u = Unsqueeze<axes = [0]>(r)  s = Softmax(u)
                i = ArgMax(s)  t = Squeeze<axes = [0]>(i)  f = Cast<to = 1>(t)  y = Add(s, f) }"""
    survives(parsed("(float[2, 3] x) => (float[1, 2, 3] y)" + body, 11), [X], opset, tmp_path)


def test_strings_and_sequences_pass_through(tmp_path):
    text = """(string[2] words, float[2, 3] x) => (string[4] all, seq(float[3]) rows)
              { all = Concat<axis = 0>(words, more)  rows = SplitToSequence<keepdims = 0>(x) }"""
    survives(parsed(text, more=np.array(["c", "d"], object)), [np.array(["a", "b"], object), X], None, tmp_path)


def test_running_names_the_operator_the_reason_and_the_cut():
    graph = from_model(parsed("(float[6] x, int64[2] s) => (float[?, ?] y) { r = Relu(x)  y = Reshape(r, s) }"))
    with pytest.raises(graphrewrite.ModelError, match=r"Reshape \('s' is not a constant\).*--outputs r"):
        graphrewrite.run(graph, [X.ravel(), np.array([2, 3])])


def test_broadcasting_from_before_opset_7_is_not_taken_for_numpys():
    text = "(float[3, 3] x) => (float[3, 3] y) { y = Add<broadcast = 1, axis = 0>(x, w) }"
    (layer,) = from_model(parsed(text, 6, w=X[0])).layers()
    assert layer.reason == "it is older than opset 7"


def test_a_composite_is_one_node_where_the_opset_has_it_and_spelled_out_elsewhere():
    graph = from_model(parsed("(float[2, 3] x) => (float[2, 3] y) { y = Trilu(x) }"))
    assert op_types(written(graph)) == ["Trilu"]
    older = written(graph, 13)
    assert "Trilu" not in op_types(older)
    assert_close(run_onnx(older, [X]), [np.triu(X)])


def test_a_constant_of_a_type_that_numpy_lacks_is_kept(tmp_path):
    model = parsed("(float[2, 3] x) => (float[2, 3] y) { f = Cast<to = 1>(w)  y = Add(x, f) }")
    model.graph.initializer.append(onnx.helper.make_tensor("w", onnx.TensorProto.BFLOAT16, [3], [1.0, 2.0, 3.0]))
    survives(model, [X], None, tmp_path)


@pytest.mark.parametrize("value", [2**60 + 1, 2**63 - 1])
def test_a_border_that_no_float_holds(value, tmp_path):
    text = "(int64[2] x) => (int64[4] y) { y = Pad(x, pads, value) }"
    survives(parsed(text, pads=[1, 1], value=value), [np.array([1, 2])], None, tmp_path)


@pytest.mark.parametrize(
    "damage",
    [
        {"data_type": 99},
        {"data_type": 0},
        {"data_type": 1, "raw_data": bytes(16)},
        {"data_type": 1, "data_location": 1, "external_data": [{"key": "location", "value": "private"}]},
    ],
)
def test_a_damaged_tensor_in_an_attribute_stays_unread(damage, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private").write_bytes(bytes(4))
    model = parsed("(float[2] x) => (float[2] y) { y = custom.Thing(x) }")
    model.graph.node[0].attribute.add(name="table", type=onnx.AttributeProto.TENSOR, t=onnx.TensorProto(**damage))
    assert foreign.attributes("Thing", model.SerializeToString()) == {"table": "<TensorProto>"}
