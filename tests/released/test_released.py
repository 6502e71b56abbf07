"""What a release's manual and example plugin show keeps working, unchanged."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

from tests.support.manual import follow

RELEASE = Path(__file__).parent / "0.1.0"
PAGES = dict(page.split("\n", 1) for page in (RELEASE / "manual.md").read_text().split("\n## ")[1:])
NAMES = {
    "": "AnyOf Chain Const DType Executor Faithfulness GraphMatcher GraphRewriteError Layout Matcher MatcherError "
    "Maybe ModelError NNGraph Op Parameters QRec QType RequestError Rest TensorType Through Value compile constant "
    "load load_plugin load_samples operator optimize placeholder profile quantize require run save transform",
    ".commands.command": "command Argument Scope",
    ".core.formats": "READERS WRITERS Writer",
    ".core.node": "operator Parameters",
    ".core.target": "TARGETS Target CompileOptions",
    ".core.terminals": "constant placeholder",
    ".core.transform": "transform",
    ".generators.c.kernel": "kernel",
    ".generators.c.kernels.general.formulas": "expression",
    ".generators.onnx.table": "writes",
    ".importers.onnx.table": "twin reads",
    ".importers.tflite.table": "reads writes",
    ".ops.arithmetic": "Unary",
    ".ops.spelling": "spells",
    ".testing": "check_matcher",
}
SNAKE = """
<ir_version: 8, opset_import: ["": 17, "org.example": 1]>
snakes (float[2, 5] x) => (float[2, 5] y) {
    a = org.example.Snake<gain = 0.5>(x)
    s = Sin(a)
    square = Mul(s, s)
    gain = Constant<value_float = 2.0>()
    scaled = Mul(square, gain)
    y = Add(a, scaled)
}
"""
USES_OF_THE_PLUGIN = """
open snakes.onnx
optimize --verify
expect Snake == 2
save snakes.grw
open snakes.grw
save again.onnx
save snakes.tflite
run --input x.npy --target generic --check -o y.npz
"""


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, tmp_path):
    follow(PAGES[page], tmp_path)


@pytest.mark.parametrize("module", NAMES)
def test_the_names_are_where_they_were(module):
    assert [name for name in NAMES[module].split() if not hasattr(import_module(f"graphrewrite{module}"), name)] == []


def test_the_example_plugin_works(tmp_path):
    onnx.save(onnx.parser.parse_model(SNAKE), tmp_path / "snakes.onnx")
    x = np.linspace(-3, 3, 10, dtype=np.float32).reshape(1, 2, 5)
    np.save(tmp_path / "x.npy", x)
    shell = [sys.executable, "-m", "graphrewrite", "--plugin", RELEASE / "graphrewrite_snake.py", "shell"]
    ended = subprocess.run(shell, input=USES_OF_THE_PLUGIN, cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    a = x + 0.5 * np.sin(x) ** 2
    np.testing.assert_allclose(np.load(tmp_path / "y.npz")["y"], a + 2 * np.sin(a) ** 2, atol=1e-5)
