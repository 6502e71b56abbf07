"""An error names the operators that are at fault, with their domains, and none of the known layers behind them."""

import json

import numpy as np
import onnx
import pytest

from tests.support.cli import fail, succeed
from tests.support.onnx import parsed

TEXT = """(float[1, 2] x) => (float[1, 2] y) {
    [scale] s = ai.onnx.ml.SVMRegressor<coefficients = [1.0, 2.0], rho = [0.5]>(x)
    [dense] m = MatMul(s, w)
    [defined] d = Shrink(m)
    [size] n = Shape(d)
    [fixed] r = Reshape(d, shape)
    [lengths] l = Shape(r)
    [fill] z = ConstantOfShape(n)
    [second] g = com.microsoft.Inverse(z)
    [sum] a = Add(g, r)
    [last] y = Reshape(a, l)
}"""


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    proto = parsed(TEXT, w=np.eye(2, dtype=np.float32), shape=[1, 2])
    proto.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 1))
    onnx.save(proto, "model.onnx")
    np.save("x.npy", np.float32([[[1, 2]], [[3, 4]]]))
    return "model.onnx"


@pytest.mark.parametrize(
    "words",
    [
        "compile --target generic -o out",
        "compile --target hls -o out",
        "convert -o out.tflite",
        "convert -o out.nnir",
        "optimize -o out.tflite",
        "quantize --calibration x.npy -o out.onnx",
        "run --input x.npy",
    ],
)
def test_every_command_names_only_the_causes(model, words):
    command, *options = words.split()
    expected = "unsupported operators: ai.onnx.ml::SVMRegressor in 'scale'; com.microsoft::Inverse in 'second'"
    assert fail(command, model, *options).endswith(f"model.onnx: {expected}")


@pytest.mark.parametrize("target", ["generic", "hls"])
def test_show_lists_only_the_causes(model, target):
    rows = json.loads(succeed("show", model, "--target", target, "--json"))["refusals"]
    assert [row["name"] for row in rows] == ["scale", "second"]
    assert "ai.onnx.ml::SVMRegressor" in rows[0]["reason"]


def test_a_known_operator_that_is_at_fault_itself_is_named(tmp_path):
    text = """(float[6] x, int64[2] s) => (float[?, ?] y) { [first] r = Reshape(x, s)  y = Relu(r) }"""
    onnx.save(parsed(text), tmp_path / "model.onnx")
    line = fail("convert", tmp_path / "model.onnx", "-o", tmp_path / "out.tflite")
    assert line.endswith("unsupported operators: Reshape ('s' is not a constant) in 'first'")
