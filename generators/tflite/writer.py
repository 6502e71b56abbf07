"""Writes a graph as a .tflite file."""

import math
from base64 import b64decode
from collections.abc import Sequence
from pathlib import Path

from graphrewrite.core import engine
from graphrewrite.core.dimensions import Undecided
from graphrewrite.core.formats import WRITERS, WriteOptions, Writer
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import DEFAULT_GROUPS, select
from graphrewrite.core.nesting import Body
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.specializing import batches_of, symbols_of
from graphrewrite.core.target import Needs
from graphrewrite.core.types import Layout, QRec
from graphrewrite.generators.rounding import note_rounding, rounding_as_tflite
from graphrewrite.generators.tflite.assemble import assemble
from graphrewrite.generators.tflite.legalize import legalized
from graphrewrite.generators.tflite.narrow_indices import note_narrowing, with_int32_indices
from graphrewrite.generators.tflite.operators.windows import is_planar
from graphrewrite.generators.tflite.serialize import serialize
from graphrewrite.generators.tflite.unsigned import in_int8
from graphrewrite.importers.tflite.opaque import FORMAT
from graphrewrite.ops.activation import HardSigmoidParameters, clip
from graphrewrite.ops.binary import add, mul
from graphrewrite.ops.composite import CompositeParameters
from graphrewrite.ops.control import ControlFlow
from graphrewrite.ops.conversion import QuantizeParameters
from graphrewrite.ops.indexing import TopKParameters
from graphrewrite.ops.lengths import LengthsParameters
from graphrewrite.ops.scan import Scan
from graphrewrite.ops.softmax import AlongAxis
from graphrewrite.ops.window import Window


def _takes(node: Parameters, qrec: QRec) -> bool:
    """Any node can be written, but one that works along another axis than the last costs two transposes."""
    wants_last_axis = isinstance(node, AlongAxis | TopKParameters) and not isinstance(node, Scan)
    return not wants_last_axis or node.attributes["axis"] == qrec.output.rank - 1


NEEDS = Needs(layout=Layout.NHWC, window_rank=2, takes=_takes)


def write(graph: NNGraph, path: Path, options: WriteOptions) -> None:
    path.write_bytes(to_bytes(graph))
    note_rounding(graph, "TFLite", nearest=False)
    if files := graph.metadata.get(FORMAT, {}).get("files"):
        import zipfile

        with zipfile.ZipFile(path, "a") as archive:
            for name, held in files.items():
                archive.writestr(zipfile.ZipInfo(name), b64decode(held))


def to_bytes(graph: NNGraph) -> bytes:
    lowered = _lowered(graph, keep_interface=FORMAT in graph.metadata)
    if batches_of(graph.inputs) == symbols_of(graph.inputs).keys() and any(
        isinstance(n, LengthsParameters) for n in lowered
    ):
        raise Undecided("shapes would have to be computed from the batch size, which TensorFlow Lite Micro can't do")
    data = serialize(assemble(lowered, _lowered_body))
    note_narrowing(graph, lowered)
    return data


def _lowered(graph: NNGraph, keep_interface: bool) -> NNGraph:
    graph = _with_gates_folded(_prepared(rounding_as_tflite(graph)))
    return legalized(with_int32_indices(graph, keep_interface=keep_interface))


def _lowered_body(body: Body) -> NNGraph:
    """With its constants folded, since no operator may compute an output from them alone: see `assemble`."""
    graph = body.copy()
    engine.optimize(graph, select(["fold-remaining-constants"]))
    return _lowered(graph, keep_interface=True)


def _prepared(graph: NNGraph) -> NNGraph:
    """Optimized for the format, if it has windows of another kind or ONNX's simulated quantization.

    In any other graph, a float layer between two conversions is meant to stay float.
    """
    simulated = any(isinstance(node, QuantizeParameters) and node.ties_to_even for node in graph)
    if not (simulated or any(isinstance(node, Window) and not is_planar(node) for node in graph)):
        return graph
    graph = graph.copy()
    engine.optimize(graph, select(["spell-out"]), Needs(takes=_is_native))
    graph = in_int8(graph)
    engine.optimize(graph, select([*DEFAULT_GROUPS, "integer" if simulated else "cancel-sign-changes"]), NEEDS)
    return graph


def _with_gates_folded(graph: NNGraph) -> NNGraph:
    """Each float hard sigmoid as a RELU6, which the layer before it fuses along with the slope and the offset."""

    def translate(node: Parameters, operands: Sequence[Value]) -> Value | None:
        if isinstance(node, HardSigmoidParameters) and not graph.qrec(node).quantized:
            (x,) = operands
            steep = x if math.isclose(6 * node.alpha, 1, rel_tol=1e-6) else mul(x, 6 * node.alpha)
            return mul(clip(add(steep, 6 * node.beta), 0, 6), 1 / 6)
        return None

    if any(isinstance(node, HardSigmoidParameters) for node in graph):
        graph = graph.rebuilt(graph.redraft(translate))
        engine.optimize(graph, select(["merge-affines", "affine-into-producer"]), NEEDS)
    return graph


def _is_native(node: Parameters, qrec: QRec) -> bool:
    return node.format == FORMAT if isinstance(node, CompositeParameters) else not isinstance(node, ControlFlow)


WRITERS.add(".tflite", Writer(write, lambda graph, options: NEEDS, keeps_symbols=True))
