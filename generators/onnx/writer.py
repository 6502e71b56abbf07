"""Writes an .onnx file."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from attrs import evolve
from onnx import ModelProto

from graphrewrite.core import progress
from graphrewrite.core.errors import RequestError
from graphrewrite.core.formats import WRITERS, WriteOptions, Writer
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.target import Needs
from graphrewrite.core.types import FLOAT32, Layout
from graphrewrite.core.unsupported import refuse_opaque
from graphrewrite.generators.onnx import storage
from graphrewrite.generators.onnx.document import Document
from graphrewrite.generators.onnx.operators.signals import without_complex_numbers
from graphrewrite.generators.onnx.qonnx import Containers
from graphrewrite.generators.onnx.table import WIDE_QUANTIZATION_SINCE, Dialect
from graphrewrite.generators.onnx.translation import is_one_node
from graphrewrite.generators.rounding import note_rounding
from graphrewrite.importers.onnx.schemas import NEWEST_OPSET
from graphrewrite.matchers.analysis.padding import CHANNEL_BLOCK
from graphrewrite.ops.activation import ClipParameters
from graphrewrite.ops.convolution import ConvParameters
from graphrewrite.ops.movement import PadParameters
from graphrewrite.ops.normalization import BatchNormParameters
from graphrewrite.ops.pooling import MaxPoolParameters

OLDEST_OPSET = 13
_MOST_ROUNDED_UP = 1.2
"""The factor by which rounding channels up may grow the filters before 2-D kernels lose to 1-D ones."""


def dialect_for(graph: NNGraph, opset: int | None) -> Dialect:
    """By default the source's opset, or the oldest that is written, or the first with the graph's integer types."""
    source = graph.metadata.get("onnx", {})
    if opset is None:
        widths = {value.qtype.dtype.bits for node in graph for value in graph.results(node) if value.qtype}
        opset = max(source.get("opset", 0), WIDE_QUANTIZATION_SINCE if widths & {4, 16} else OLDEST_OPSET)
        opset = min(opset, NEWEST_OPSET)
    if not OLDEST_OPSET <= opset <= NEWEST_OPSET:
        raise RequestError(f"opset {opset} can't be written; choose one from {OLDEST_OPSET} to {NEWEST_OPSET}")
    return Dialect(opset, qoperator=source.get("quantization") == "QOperator")


def _built(graph: NNGraph, opset: int | None) -> tuple[ModelProto, list[storage.Initializer]]:
    refuse_opaque(graph, unless_from="onnx")
    graph = without_complex_numbers(graph)
    containers = Containers(graph)
    document = Document(containers.graph, evolve(dialect_for(graph, opset), qonnx=containers.graph is not graph))
    containers.annotate(document.model.graph, document.name_of)
    comments = graph.metadata.get("onnx", {}).get("initializers", {})
    return document.model, [
        storage.Initializer(name, document.dialect.stored(tensor.type.dtype), tensor.data, comments.get(name, ""))
        for name, tensor in document.initializers.items()
        if tensor.data is not None
    ]


def to_model(graph: NNGraph, opset: int | None = None) -> ModelProto:
    """The model in memory."""
    return storage.embed(*_built(graph, opset))


def write(graph: NNGraph, path: Path, options: WriteOptions) -> None:
    model, initializers = _built(graph, options.opset)
    written = {entry.name for entry in model.graph.input}
    frozen = [name for name in graph.metadata.get("onnx", {}).get("optional_inputs", ()) if name not in written]
    storage.store(model, initializers, path)
    if frozen:
        more = f" and {len(frozen) - 1} more" * (len(frozen) > 1)
        progress.note(f"inputs that had a default value are now constants: {frozen[0]!r}{more}")
    note_rounding(graph, "ONNX", nearest=True)
    if graph.states:
        progress.note("ONNX has no state, so each state NAME is an input, and its next value the output NAME_next")


def _window_rank(graph: NNGraph) -> int | None:
    """2 for a float network of 1-D convolutions that are depthwise separable, or that mostly follow each other.

    Other 1-D networks lose as much to ONNX Runtime's changes of layout as they gain from its 2-D kernels.
    """
    layers = [node for node in graph if isinstance(node, ConvParameters) and len(node.strides) == 1]
    weights = [(node, graph.operands(node)[1]) for node in layers]
    depthwise = sum(node.groups > 1 and node.channels(w.shape) == 1 for node, w in weights)
    floats = all(w.data is not None and w.dtype is FLOAT32 for _, w in weights)
    chained = sum(_follows_convolution(graph, node) for node in layers)
    separable = depthwise > 1 and 4 * depthwise >= len(layers)
    plain = floats and chained > 1 and 2 * chained >= len(layers) and _fill_their_blocks([w for _, w in weights])
    return 2 if floats and (separable or plain) else None


def _fill_their_blocks(filters: Sequence[Value]) -> bool:
    rounded_up = sum(math.ceil(w.shape[0] / CHANNEL_BLOCK) * CHANNEL_BLOCK * math.prod(w.shape[1:]) for w in filters)
    return rounded_up <= _MOST_ROUNDED_UP * sum(w.size for w in filters)


def _follows_convolution(graph: NNGraph, node: Parameters) -> bool:
    """With nothing between them that makes the runtime change the layout. A border of zeros will be folded away."""
    node = graph.operands(node)[0].node
    if isinstance(node, PadParameters) and node.mode == "constant" and node.value == 0:
        node = graph.operands(node)[0].node
    while isinstance(node, ClipParameters | BatchNormParameters | MaxPoolParameters):
        if len(graph.successors(node)) > 1:
            return False
        node = graph.operands(node)[0].node
    return isinstance(node, ConvParameters)


def needs(graph: NNGraph, options: WriteOptions) -> Needs:
    takes = partial(is_one_node, dialect_for(graph, options.opset))
    return Needs(Layout.NCHW, window_rank=_window_rank(graph), takes=takes, keeps_defaults=True, dispatches=True)


WRITERS.add(".onnx", Writer(write, needs, keeps_symbols=True))
