"""A twin stands for a node only if it knows all that the node says."""

import pytest

import graphrewrite
from graphrewrite.core.node import operator
from graphrewrite.generators.onnx.writer import to_model
from graphrewrite.importers.onnx import table
from graphrewrite.importers.onnx.reader import from_model
from graphrewrite.ops.arithmetic import Unary
from tests.support.onnx import parsed


@operator
class Shrinking(Unary):
    lambd: float = 0.5


@pytest.mark.parametrize(
    ("call", "kept"),
    [
        ("Shrink<lambd=2.0>", False),
        ("Shrink<lambd=2.0, bias=0.0>", False),
        ("Shrink<lambd=2.0, bias=1.0>", True),
        ('custom.Shrink<lambd=2.0, mode="soft">', True),
    ],
)
def test_an_attribute_that_it_was_not_told_of_is_kept(monkeypatch, call, kept):
    source = parsed(f"(float[3] x) => (float[3] y) {{ y = {call}(x) }}")
    (given,) = source.graph.node
    list(table.HANDLERS)
    monkeypatch.setattr(table.HANDLERS, "_entries", dict(table.HANDLERS._entries))
    monkeypatch.setitem(table.TWINS, Shrinking, None)
    table.twin("Shrink", Shrinking, given.domain, lambd=0.5)
    graph = graphrewrite.optimize(from_model(source))
    assert isinstance(graph.layers()[0], Shrinking) != kept
    assert to_model(graph).graph.node[0].attribute[:] == given.attribute[: 2 if kept else 1]
