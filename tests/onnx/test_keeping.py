"""What a model has beside its arithmetic is still there after `optimize`."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import graphrewrite
from graphrewrite.importers.onnx.reader import from_model
from tests.support.onnx import assert_close, op_types, parsed, run_onnx, written

RANDOM = np.random.default_rng(0)
DENSE = "(float[1, 4] x) => (float[1, 3] y) { [dense] t = MatMul(x, w)  u = Add(t, b)  [last] y = Relu(u) }"


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def optimized(model):
    return written(graphrewrite.optimize(from_model(model)))


def initializers(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def test_weights_keep_their_names_and_their_order():
    weights = {"w": floats(4, 3), "b": floats(3)}
    result = optimized(parsed(DENSE, **weights))
    assert op_types(result) == ["Gemm", "Relu"]
    np.testing.assert_equal(initializers(result), weights)


def test_doc_strings_metadata_and_denotations_are_kept(tmp_path):
    model = parsed(DENSE, w=floats(4, 3), b=floats(3))
    model.graph.value_info.append(helper.make_tensor_value_info("u", onnx.TensorProto.FLOAT, [1, 3]))

    def parts(graph):
        return [
            graph,
            *graph.input,
            *graph.output,
            graph.node[0],
            graph.node[-1],
            *graph.initializer,
            *graph.value_info,
        ]

    for number, part in enumerate(parts(model.graph)):
        part.doc_string = f"part {number}"
        part.metadata_props.add(key="number", value=str(number))
    model.graph.input[0].type.denotation = "TENSOR"
    model.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_FEATURE"
    model.graph.quantization_annotation.add(tensor_name="u").quant_parameter_tensor_names.add(key="SCALE", value="b")
    graphrewrite.save(graphrewrite.optimize(from_model(model)), tmp_path / "model.grw")
    graphrewrite.save(graphrewrite.load(tmp_path / "model.grw"), tmp_path / "model.onnx")
    result = onnx.load(tmp_path / "model.onnx").graph
    for ours, theirs in zip(parts(result), parts(model.graph), strict=True):
        assert (ours.doc_string, ours.metadata_props) == (theirs.doc_string, theirs.metadata_props)
    assert (result.input, result.quantization_annotation) == (model.graph.input, model.graph.quantization_annotation)


@pytest.mark.parametrize("shape, last", [("1, 4", "Relu(a)"), ("1, found", "Identity(a)"), ("2, count", "NonZero(x)")])
def test_an_output_behind_an_unknown_operator_keeps_its_declared_shape(shape, last):
    dtype = "int64" if "NonZero" in last else "float"
    model = parsed(f"(float[1, 4] x) => ({dtype}[{shape}] y) {{ a = com.microsoft.Inverse(x)  y = {last} }}")
    assert optimized(model).graph.output == model.graph.output


@pytest.mark.parametrize("opset", [9, 17])
def test_classical_machine_learning_operators_are_written_back(opset):
    model = parsed(
        """(float[1, 2] x) => (float[1, 1] y, string[1] label, seq(map(string, float)) scores) {
        s = ai.onnx.ml.Scaler<offset = [1.0, 2.0], scale = [0.5, 2.0]>(x)
        y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1, nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2],
            nodes_featureids = [0, 0, 0], nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values = [0.0, 0.0, 0.0],
            nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0], target_treeids = [0, 0],
            target_nodeids = [1, 2], target_ids = [0, 0], target_weights = [-1.0, 1.0]>(s)
        label, p = ai.onnx.ml.LinearClassifier<classlabels_strings = ["a", "b"], coefficients = [1.0, 2.0, 3.0, -4.0],
            intercepts = [0.0, 1.0]>(s)
        scores = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b"]>(p) }""",
        opset,
    )
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    result, x = optimized(model), floats(1, 2)
    assert result.graph.output == model.graph.output
    np.testing.assert_equal(run_onnx(result, [x]), run_onnx(model, [x]))


@pytest.mark.parametrize(
    "text, shape",
    [
        ("(int64[1, 4] x) => (float[1, 4, 50] y) { e = Gather(w, x) t = Transpose(w) y = MatMul(e, t) }", (50, 16)),
        ("(float[1, 50] x) => (float[1, 50] y) { e = MatMul(x, w) r = Relu(e) y = Gemm<transB = 1>(r, w) }", (50, 16)),
        ("(float[1, 2, 40] x) => (float[1, 2, 40] y) { e = MatMul(x, w) r = Relu(e) y = MatMul(r, w) }", (40, 40)),
        (
            "(float[1, 8, 4, 4] x) => (float[1, 8, 4, 4] y) { e = Conv(x, w) r = Relu(e) y = ConvTranspose(r, w) }",
            (16, 8, 3, 3),
        ),
    ],
)
def test_weights_that_are_used_twice_are_stored_once(text, shape):
    model = parsed(text, w=floats(*shape))
    x = np.array([[1, 7, 49, 0]]) if "int64" in text else floats(*from_model(model).inputs[0].shape)
    result = optimized(model)
    assert list(initializers(result)) == ["w"]
    assert_close(run_onnx(result, [x]), run_onnx(model, [x]))


def test_weights_with_the_same_elements_in_another_order_stay_apart():
    w, x = floats(20, 20), floats(1, 20)
    text = "(float[1, 20] x) => (float[1, 20] y) { e = MatMul(x, w)  r = Relu(e)  y = MatMul(r, v) }"
    model = parsed(text, w=w, v=w[::-1])
    assert_close(run_onnx(optimized(model), [x]), run_onnx(model, [x]))


TWO_TOWERS = """(float[1, 16, 5, 5] x, float[1, 16, 5, 5] z) => (float[1, 16, 3, 3] y) {
    a = Conv(x, w)  c = BatchNormalization(a, s, s, s, s)  b = Conv(z, w)  d = %s  y = Max(c, d) }"""


@pytest.mark.parametrize(
    "text, shape, nodes",
    [
        (TWO_TOWERS % "BatchNormalization(b, s, s, s, s)", (16, 16, 3, 3), 3),
        (TWO_TOWERS % "BatchNormalization(b, t, t, t, t)", (16, 16, 3, 3), 5),
        (TWO_TOWERS % "Relu(b)", (16, 16, 3, 3), 5),
        (
            """(float[1, 50] x) => (float[1, 50] y) {
            e = MatMul(x, w)  r = Tanh(e)  n = Mul(r, s)  y = Gemm<transB = 1>(n, w) }""",
            (50, 16),
            4,
        ),
    ],
)
def test_a_scale_is_folded_into_shared_weights_only_if_every_use_has_it(text, shape, nodes):
    scales = {name: 1 + np.abs(floats(16)) for name in "st"}
    model = parsed(text, w=floats(*shape), **scales)
    inputs = [floats(*value.shape) for value in from_model(model).inputs]
    result = optimized(model)
    assert sum(array.size > 256 for array in initializers(result).values()) == 1 and len(result.graph.node) <= nodes
    assert_close(run_onnx(result, inputs), run_onnx(model, inputs))


def test_a_branch_makes_no_copy_of_weights_that_are_used_outside_it():
    text = """(float[2, 40] x, bool c) => (float[2, 40] y) { m = MatMul(x, w)  r = Tanh(m)  y = If<
        then_branch = a() => (float[2, 40] p) { t = MatMul(r, w)  p = Mul(t, s) },
        else_branch = b() => (float[2, 40] q) { q = Neg(r) }>(c) }"""
    model, inputs = parsed(text, w=floats(40, 40), s=floats(40)), [floats(2, 40), np.array(True)]
    result = optimized(model)
    assert sum(array.size == 1600 for array in initializers(result).values()) == 1
    assert_close(run_onnx(result, inputs), run_onnx(model, inputs))
