"""Fourier transforms."""

import numpy as np

from graphrewrite.core.engine import optimize
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import select
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.target import Needs
from graphrewrite.core.types import QRec
from graphrewrite.generators.onnx.table import Context, Written, call, integers, writes
from graphrewrite.ops.fourier import COMPLEX64, RealFFTParameters, resized
from graphrewrite.ops.movement import reshape


def without_complex_numbers(graph: NNGraph) -> NNGraph:
    """ONNX's operators take pairs of floats where TFLite's take complex numbers."""

    def is_real(node: Parameters, qrec: QRec) -> bool:
        return all(tensor.dtype is not COMPLEX64 for tensor in qrec.inputs + qrec.outputs)

    if all(value.dtype is not COMPLEX64 for node in graph for value in graph.results(node)):
        return graph
    graph = graph.copy()
    optimize(graph, select(["complex-as-pairs", "spell-out"]), Needs(takes=is_real, keeps_defaults=True))
    return graph


@writes(RealFFTParameters)
def short_time_fourier(context: Context, node: RealFFTParameters, x: Value) -> Written:
    """ONNX's window is as long as its transform, so the last frame needs zeros after the signal."""
    x, missing = node.with_margins(x), node.length - node.window.size
    signal = reshape(resized(x, 1, x.shape[1] + missing), [x.shape[0], -1, 1])
    window = np.pad(node.window, (0, missing)).astype(x.dtype.numpy)
    return call("STFT", signal, integers(node.hop), window, integers(node.length))
