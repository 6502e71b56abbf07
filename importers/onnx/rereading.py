"""Reads opaque nodes again once symbols have lengths. Many were opaque only for want of those."""

from collections.abc import Sequence

from attrs import evolve
from onnx import ModelProto

from graphrewrite.core.dimensions import Binding
from graphrewrite.core.node import Value
from graphrewrite.core.specializing import REREADERS, Reread
from graphrewrite.core.terminals import OpaqueParameters
from graphrewrite.importers.onnx import payloads
from graphrewrite.importers.onnx.functions import opsets_of
from graphrewrite.importers.onnx.node import Source
from graphrewrite.importers.onnx.opaque import OpaqueNodes
from graphrewrite.importers.onnx.symbols import Symbols
from graphrewrite.importers.onnx.translator import Scope, Translator


def rereader(binding: Binding) -> Reread:
    shared, opaque = Source(ModelProto(), None, symbols=Symbols(binding)), OpaqueNodes({})

    def reread(node: OpaqueParameters, operands: Sequence[Value]) -> Sequence[Value]:
        model = payloads.unpack(node.payload, len(operands), len(node.types))
        graph = model.graph
        graph.node[0].name = node.name
        opaque.stated = {entry.name: entry.type for entry in graph.output}
        values: dict[str, Value | None] = {entry.name: x for entry, x in zip(graph.input, operands, strict=True)}
        translator = Translator(evolve(shared, model=model), opaque)
        return translator.graph(graph, Scope(translator, values, opsets_of(model.opset_import)))

    return reread


REREADERS.add("onnx", rereader)
