"""A model's names stay text in every file of every target."""

import re
from itertools import cycle

import onnx
import pytest

import graphrewrite
from graphrewrite.core.target import TARGETS
from tests.support.cli import attempt
from tests.support.hls import assert_simulates, project_of
from tests.support.random_qonnx import random_qonnx

HOSTILE = [
    "*/ EVIL(); /*",
    'a" EVIL "\\',
    "a\nEVIL\r#error EVIL",
    "??/\nEVIL ??/",
    "`<script>EVIL</script>` | EVIL",
    "../../EVIL",
    "[exec EVIL] $EVIL ${EVIL} $(EVIL)",
    "{{ EVIL }} {0} %s",
    "é\u2028EVIL\u202e",
    "int",
    "层",
    "卷",
    "a.b",
    "a_b",
]
_C_TEXT = re.compile(r'/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_QUOTING = {".md": re.compile(r"`[^`\n]*`")} | dict.fromkeys((".c", ".h", ".cpp", ".sv", ".v"), _C_TEXT)


def named_model(names):
    """Each name goes to some nodes and to one tensor, the first ones to the input and the output."""
    model = random_qonnx(11)
    graph = model.graph
    tensors = dict.fromkeys([graph.input[0].name, graph.output[0].name, *(x for n in graph.node for x in n.input)])
    renamed = dict(zip(tensors, names, strict=False))
    graph.name = graph.doc_string = model.producer_name = "".join(names)
    for entry in (*graph.input, *graph.output, *graph.initializer):
        entry.name = renamed.get(entry.name, entry.name)
    for node, name in zip(graph.node, cycle(names)):
        node.name = name
        for side in (node.input, node.output):
            side[:] = [renamed.get(x, x) for x in side]
    return model


def saved(folder, names):
    folder.mkdir()
    onnx.save(named_model(names), folder / "model.onnx")
    return folder / "model.onnx"


def compiled(folder, names, target):
    words = ("compile", saved(folder, names), "--target", target, "-o", folder / "out")
    assert attempt(*words, *["--self-test"] * (target not in ("hls", "verilog"))).status == 0
    paths = [path for path in (folder / "out").rglob("*") if path.is_file() and path.suffix != ".json"]
    return {path.relative_to(folder): path.read_text("ascii") for path in paths}


@pytest.mark.parametrize("first", [0, 4])
@pytest.mark.parametrize("target", list(TARGETS))
def test_names_reach_only_comments_strings_and_identifiers(tmp_path, target, first):
    plain = compiled(tmp_path / "plain", [f"name{number}" for number in range(len(HOSTILE))], target)
    hostile = compiled(tmp_path / "hostile", HOSTILE[first:] + HOSTILE[:first], target)
    assert hostile.keys() == plain.keys()
    assert any("EVIL" in text for text in hostile.values())
    for path, text in hostile.items():
        if quoting := _QUOTING.get(path.suffix):
            assert "EVIL" not in quoting.sub("", text), path
            assert "??" not in text and text.count("\\\n") == plain[path].count("\\\n"), path
        else:
            assert text == plain[path], path


def test_a_design_and_its_host_code_still_run(tmp_path):
    assert_simulates(project_of(graphrewrite.load(saved(tmp_path / "in", HOSTILE))), frames=1)


def test_tensors_that_pass_to_the_host_can_be_told_apart(tmp_path):
    """The README pairs them by name, so names must differ even once they are cleaned."""
    project = project_of(graphrewrite.load(saved(tmp_path / "in", ["层", "卷"])))
    listed = re.findall(r"puts, in order: `(.*)`", project.build().files["README.md"])
    assert len(set(listed)) == len(listed) == 4
