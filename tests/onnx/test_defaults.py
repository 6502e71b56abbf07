"""Inputs that have a default value stay inputs in ONNX, and are constants everywhere else."""

import numpy as np
import onnx
import pytest
from onnx import helper

import graphrewrite
from graphrewrite.core.transform import TRANSFORMS
from graphrewrite.importers.onnx.reader import from_model
from tests.support.c import assert_matches_executor
from tests.support.cli import attempt, succeed
from tests.support.onnx import assert_close, op_types, parsed, run_onnx, session, written

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((1, 2, 4, 4), np.float32)
WEIGHTS = {
    name: RANDOM.uniform(0.5, 1, shape).astype(np.float32)
    for name, shape in {"w": (3, 2, 3, 3), "s": 3, "m": (12, 5), "b": 5, "low": ()}.items()
}
TEXT = """(float[1, 2, 4, 4] x) => (float[1, 5] y) { c = Conv(x, w)  n = BatchNormalization(c, s, s, s, s)
    f = Reshape(n, shape)  g = Gemm(f, m, b)  y = Clip(g, low) }"""


def with_defaults(*names, **more):
    model = parsed(TEXT, **WEIGHTS, shape=[1, 12], **more)
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    for name in names:
        model.graph.input.insert(0, helper.make_tensor_value_info(name, tensors[name].data_type, tensors[name].dims))
    return model


def input_names(model):
    return [entry.name for entry in model.graph.input]


@pytest.mark.parametrize("names", [*([name] for name in WEIGHTS), list(WEIGHTS)])
def test_a_caller_can_still_override_a_default(names, tmp_path):
    model = with_defaults(*names)
    onnx.save(model, tmp_path / "in.onnx")
    succeed("optimize", tmp_path / "in.onnx", "-o", tmp_path / "between.grw")
    succeed("optimize", tmp_path / "between.grw", "-o", tmp_path / "out.onnx")
    for result in (onnx.load(tmp_path / "out.onnx"), written(graphrewrite.optimize(from_model(model)))):
        assert result.graph.input == model.graph.input
        for feeds in ({"x": X}, {"x": X} | {name: np.asarray(3 * WEIGHTS[name]) for name in names}):
            assert_close(session(result).run(None, feeds), session(model).run(None, feeds))


def test_all_else_computes_with_the_defaults(tmp_path):
    model = with_defaults(*WEIGHTS)
    graph, expected = from_model(model), run_onnx(model, [X])
    assert_close(graphrewrite.run(graph, [X]), expected)
    assert_matches_executor(graph)
    for suffix in ("tflite", "nnir"):
        graphrewrite.save(graph, tmp_path / f"model.{suffix}")
        (y,) = graphrewrite.run(graphrewrite.load(tmp_path / f"model.{suffix}"), [X])
        assert_close([y.reshape(1, 5)], expected)
    kinds = [[n.kind for n in graphrewrite.quantize(g, [[X]]).layers()] for g in (graph, from_model(with_defaults()))]
    assert kinds[0] == kinds[1]


def test_a_default_that_decides_a_shape_is_frozen_with_a_note(tmp_path):
    onnx.save(with_defaults("shape", "b"), tmp_path / "in.onnx")
    assert "now constants: 'shape'" in attempt("optimize", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx").err
    assert input_names(onnx.load(tmp_path / "out.onnx")) == ["b", "x"]


def test_weights_that_an_exporter_lists_as_inputs_are_folded():
    old = with_defaults(*WEIGHTS, "shape")
    old.ir_version = 3
    more = {f"unused_{number}": np.float32(number) for number in range(4)}
    frozen = TRANSFORMS["freeze-defaults"](from_model(with_defaults("w")))
    for graph in (from_model(old), from_model(with_defaults(*WEIGHTS, "shape", *more, **more)), frozen):
        result = written(graphrewrite.optimize(graph))
        assert input_names(result) == ["x"] and "BatchNormalization" not in op_types(result)


def test_a_caller_can_still_pass_a_default_that_nothing_reads(tmp_path):
    model = with_defaults("spare", "b", spare=np.float32([1, 2]))
    graphrewrite.save(graphrewrite.optimize(from_model(model)), tmp_path / "model.grw")
    graph = graphrewrite.load(tmp_path / "model.grw")
    assert written(graph).graph.input == model.graph.input
    feeds = {"x": X, "spare": np.float32([3, 4])}
    assert_close(session(written(graph)).run(None, feeds), session(model).run(None, feeds))
    assert input_names(written(TRANSFORMS["freeze-defaults"](graph))) == ["x"]
