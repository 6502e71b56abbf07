"""What tables say, and how they fit a terminal."""

import json
import os
import sys

import onnx
import pexpect
import pytest

import graphrewrite
from graphrewrite.reports.names import shortened
from tests.support.cli import FLOAT_MODEL, INT8_MODEL, succeed

NAMES = [
    f"/bert/encoder/layer.{layer}/{block}/{kind}"
    for layer in range(12)
    for block in ("attention/self/query", "attention/self/key", "attention/output/dense", "output/dense")
    for kind in ("MatMul", "Add")
]


@pytest.mark.parametrize("width", [30, 36, 44])
def test_short_names_still_differ(width):
    short = shortened(NAMES, width)
    assert len(set(short.values())) == len(NAMES)
    assert max(map(len, short.values())) <= width
    assert all(part in short["/bert/encoder/layer.10/attention/self/key/Add"] for part in ("10", "key", "Add"))


def test_any_text_is_shortened_to_the_width():
    short = shortened(["", "ok", "x" * 999 + "a", "x" * 999 + "b", "/" * 99, "é1" * 99], 16)
    assert len(set(short.values())) == 6 and max(map(len, short.values())) <= 16 and short["ok"] == "ok"


@pytest.mark.parametrize("in_script", [False, True])
def test_a_long_table_goes_to_the_pager_unless_a_script_prints_it(tmp_path, in_script):
    (tmp_path / "steps.grs").write_text("matchers")
    words = ["script", str(tmp_path / "steps.grs")] if in_script else ["matchers"]
    settings = os.environ | {"TERM": "xterm", "PAGER": "sed s/^/paged:/", "MANPAGER": ""}
    shown = pexpect.spawn(sys.executable, ["-m", "graphrewrite", *words], env=settings, timeout=120).read()
    assert b"cleanup" in shown and (b"paged:" in shown) != in_script


def test_optimize_counts_the_nodes_of_both_files(tmp_path):
    said = succeed("optimize", FLOAT_MODEL, "-o", tmp_path / "small.onnx")
    assert f"the file's {len(onnx.load(FLOAT_MODEL).graph.node)} nodes" in said
    assert f"with {len(onnx.load(tmp_path / 'small.onnx').graph.node)} nodes" in said
    assert "nodes were read" in succeed("optimize", INT8_MODEL, "-o", tmp_path / "small.tflite")


def test_show_and_the_report_name_the_kernels_in_the_code(tmp_path):
    shown = json.loads(succeed("show", INT8_MODEL, "--target", "generic", "--json"))["kernels"]
    layers = graphrewrite.compile(graphrewrite.load(INT8_MODEL), "generic", tmp_path)["layers"]
    code = "".join(file.read_text() for file in tmp_path.glob("*.[ch]"))
    assert layers and all(f"{layer['kernel']}(" in code for layer in layers)
    assert {row["name"]: row["kernel"] for row in shown}.items() >= {(x["name"], x["kernel"]) for x in layers}
