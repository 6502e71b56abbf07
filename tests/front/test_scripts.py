import io
import sys

import pytest

from graphrewrite.commands.scripting import split
from tests.support.cli import EXAMPLES, FLOAT_MODEL, ROOT, fail, succeed


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(*lines, newline="\n", encoding="utf-8"):
        (tmp_path / "steps.grs").write_bytes(newline.join([f'open "{FLOAT_MODEL}"', *lines]).encode(encoding))
        return "steps.grs"

    return write


@pytest.mark.parametrize("path", sorted((EXAMPLES / "scripts").glob("*.grs")), ids=lambda path: path.stem)
def test_each_example_runs_as_its_comment_says(path, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    words = path.read_text().splitlines()[1].split()[2:]
    succeed(*[tmp_path if word == "out" else word for word in words])
    assert list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (r"open C:\models\a.onnx  # the model", ["open", r"C:\models\a.onnx"]),
        ("show layer#1 '#2' \"a b\"", ["show", "layer#1", "#2", "a b"]),
        ("save $1/${2}x$$1", ["save", "a b/cx$1"]),
        ("  # don't mind the quote", []),
    ],
)
def test_split(line, words):
    assert split(line, ["a b", "c"]) == words


def test_the_first_failure_stops_the_run_with_its_place(script, tmp_path):
    assert "steps.grs:3: expected no Transpose, but Transpose is 2" in fail(
        "script", script("", "expect no Transpose", "save out.onnx")
    )
    assert not (tmp_path / "out.onnx").exists()
    assert "steps.grs:2: " in fail("script", script("show --frobnicate"))
    assert "$2 is used" in fail("script", script("save $2"), "one")
    assert "past the limit" in fail("script", script("script steps.grs"))
    assert "UTF-8" in fail("script", script("show", encoding="utf-16"))
    assert "NUL" in fail("script", script("save a\0.onnx"))


def test_a_script_saved_on_windows_gives_the_same(script):
    clean = succeed("script", script("optimize", "expect no transpose", "stats"))
    assert (
        succeed(
            "script",
            script("\tOPTIMIZE ", "", "Expect no transpose", "stats", "", newline="\r\n", encoding="utf-8-sig"),
        )
        == clean
    )


@pytest.mark.parametrize(
    ("claim", "holds"),
    [
        ("macs <= 8K", True),
        ("macs<7.9k", False),
        ("MatMul == 2", True),
        ("layers at-least 99", False),
        ("weight-bytes > 13K", True),
        ("no Gelu", True),
    ],
)
def test_expect(claim, holds):
    assert "ok" in succeed("expect", FLOAT_MODEL, claim) if holds else "expected" in fail("expect", FLOAT_MODEL, claim)


def test_a_measurement_does_not_outlive_its_graph(script):
    assert "hasn't been measured" in fail(
        "script",
        script("compile --target generic -o out", "expect arena_bytes < 1M", "optimize", "expect arena_bytes < 1M"),
    )


def test_piped_input_is_a_script(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"optimize\r\nexpect no Conv\r\n")))
    assert "<stdin>:2: expected no Conv" in fail("shell", FLOAT_MODEL)


def test_steering(script):
    out = succeed(
        "script",
        script(
            "match layout --dry-run",
            "expect Transpose == 2",
            "why remove-noop-slice relu",
            "match fold --at hidden",
            "expect FullyConnected == 1",
            "diff",
            "undo",
            "expect no FullyConnected",
            "redo",
            "match matmul-to-fully-connected --once",
            "match fold",
            "expect FullyConnected == 2",
            "log",
            "origin logits_bias",
            "py \"print('source:', graph.layers()[-2].origin.layers)\"",
            'py "graph = graphrewrite.optimize(graph)"',
            "expect Transpose <= 1",
            "undo",
            "expect Transpose == 2",
        ),
    )
    assert "Relu 'relu' is not Slice" in out
    assert "now part of" in out
    assert "logits_bias" in next(line for line in out.splitlines() if line.startswith("source:"))


def test_a_saved_history_gives_the_same_bytes(script, tmp_path):
    succeed(
        "script",
        script(
            "match fold",
            "undo",
            "optimize",
            "save 'a $$b.onnx'",
            "compile --target generic -o out",
            "history -o again.grs",
        ),
    )
    written = {path: path.read_bytes() for path in [tmp_path / "a $b.onnx", *(tmp_path / "out").glob("*.c")]}
    for path in written:
        path.unlink()
    succeed("script", "again.grs")
    assert {path: path.read_bytes() for path in written} == written
