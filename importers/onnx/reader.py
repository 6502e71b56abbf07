"""Reads an .onnx file."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from onnx import ModelProto

from graphrewrite.core.errors import ModelError, check
from graphrewrite.core.formats import NODE_COUNTERS, READERS, ReadOptions
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import DefaultInputParameters
from graphrewrite.core.types import INT64, QType, fingerprint
from graphrewrite.importers.onnx import interface
from graphrewrite.importers.onnx.annotations import annotated
from graphrewrite.importers.onnx.descriptions import described_constant, descriptions_in
from graphrewrite.importers.onnx.functions import opsets_of
from graphrewrite.importers.onnx.hints import stated_types
from graphrewrite.importers.onnx.node import Source
from graphrewrite.importers.onnx.opaque import OpaqueNodes
from graphrewrite.importers.onnx.schemas import OLDEST_READ_OPSET
from graphrewrite.importers.onnx.symbols import Symbols
from graphrewrite.importers.onnx.translator import Scope, Translator

_MOST_SQUEEZES = 4
"""Each takes up to two more readings of the model."""


def read(path: Path, options: ReadOptions) -> NNGraph:
    try:
        model = ModelProto.FromString(path.read_bytes())
    except DecodeError as error:
        raise ModelError("not an ONNX model, or a truncated one") from error
    return from_model(model, options, path.parent, path.stem)


def from_model(
    model: ModelProto, options: ReadOptions | None = None, folder: Path | None = None, name: str = "model"
) -> NNGraph:
    """The graph of a model in memory, whose dimensions are fixed or named in place. `folder` has its external data.

    Bound inputs stay in the graph's interface, unused.
    """
    options, proto, opsets = options or ReadOptions(), model.graph, opsets_of(model.opset_import)
    check(proto.output, "not an ONNX model, or one with no outputs")
    check(all(output.name and isinstance(output.name, str) for output in proto.output), "an output has no name")
    opset = opsets.setdefault("", OLDEST_READ_OPSET)
    symbols = interface.settle_dimensions(proto, options.input_shapes, options.bind)
    entries = interface.true_inputs(proto)
    defaults = set() if interface.lists_its_weights(model) else set(interface.optional_inputs(model))

    def translated(qtypes: Mapping[str, QType], assumed: Mapping[str, bool]) -> tuple[NNGraph, Source]:
        inputs = {entry.name: interface.input_value(entry, qtypes.get(entry.name), symbols) for entry in entries}
        opaque = OpaqueNodes(stated_types(proto))
        opaque.types.update((inputs[entry.name], entry.type) for entry in entries)
        values: dict[str, Value | None] = dict(inputs)
        values.update((key, interface.bound(inputs[key], data)) for key, data in options.bind.items() if key in inputs)
        source = Source(model, folder, defaults=defaults, symbols=Symbols(symbols), assumed=assumed)
        translator = Translator(source, opaque)
        outputs = translator.graph(proto, Scope(translator, values, opsets))
        named = {output.name: value for output, value in zip(proto.output, outputs, strict=True)}
        graph = NNGraph(list(inputs.values()), named, name=name)
        graph.metadata["onnx"] = _kept(source, opset, values) | {"unused_defaults": _unused_defaults(source, values)}
        if frozen := source.constants.frozen:
            graph = graph.rebuilt(graph.redraft(lambda node, operands: operands[0] if node in frozen else None))
        return graph, source

    graph, source = _with_squeezes_decided(partial(translated, {}))
    if qtypes := interface.implied_quantizations(graph):
        graph, _ = translated(qtypes, source.assumed)
    return annotated(graph, proto)


def _with_squeezes_decided(read: Callable[[Mapping[str, bool]], tuple[NNGraph, Source]]) -> tuple[NNGraph, Source]:
    """PyTorch squeezes a symbolic axis in an If, which hides the rank from all later layers.

    If those don't fit a tensor that keeps the axis, the length is 1 in every run that succeeds.
    """

    def attempt(condition: str, truth: bool) -> tuple[NNGraph, Source] | None:
        try:
            return read({**source.assumed, condition: truth})
        except ModelError:
            return None

    graph, source = read({})
    tried: list[str] = []
    while len(tried) < _MOST_SQUEEZES and (untried := [name for name in source.squeezing if name not in tried]):
        tried.append(untried[0])
        if not attempt(untried[0], False):
            graph, source = attempt(untried[0], True) or (graph, source)
    return graph, source


def _kept(source: Source, opset: int, values: Mapping[str, Value | None]) -> dict[str, Any]:
    """What the writer puts back. Rules make new constants, so unchanged weights are known by their contents."""
    stored = [value for tensor in source.model.graph.initializer if (value := values.get(tensor.name))]
    weights = {v.name: fingerprint(data) for v in stored if v.type.dtype is not INT64 and (data := v.data) is not None}
    style = "QOperator" if source.is_qoperator else "QDQ"
    return descriptions_in(source.model) | {
        "opset": opset,
        "quantization": style,
        "weights": weights,
        "inputs": [entry.name for entry in source.model.graph.input],
        "optional_inputs": interface.optional_inputs(source.model),
    }


def _unused_defaults(source: Source, values: Mapping[str, Value | None]) -> dict[str, str]:
    """A graph holds only what its outputs need, but a caller may still pass these. They are drafts still."""
    unused = [value.draft for name in sorted(source.defaults) if (value := values.get(name)) and value.draft]
    return {
        draft.node.input_name: described_constant(draft.operands[0])
        for draft in unused
        if isinstance(draft.node, DefaultInputParameters)
        and draft.node not in source.constants.frozen
        and draft.results[0].dtype.bits >= 8
    }


READERS.add(".onnx", read)
NODE_COUNTERS.add(".onnx", lambda path: len(ModelProto.FromString(path.read_bytes()).graph.node))
