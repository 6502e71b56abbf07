"""Brings a graph's audio front end into the form in which it is quantized and streamed."""

from collections.abc import Collection

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters, Value
from graphrewrite.ops.fourier import Framed
from graphrewrite.ops.movement import concat, sliced

SPECTRAL_RULES = (
    "dft-to-fft",
    "dft-pair-to-fft",
    "frames-into-fft",
    "fuse-power-spectrum",
    "filter-bank-into-spectrogram",
    "function-into-spectrogram",
)


def with_edge_frames_apart(graph: NNGraph, layers: Collection[Parameters]) -> NNGraph:
    """Gives the frames in these layers' margins layers of their own, so that those between slide with the signal."""

    def translate(node: Parameters, operands: tuple[Value, ...]) -> Value | None:
        return _in_three(node, *operands) if node in layers and isinstance(node, Framed) else None

    return graph.rebuilt(graph.redraft(translate))


def _in_three(node: Framed, x: Value) -> Value | None:
    (before, after), size, samples = node.margins, node.window.size, x.shape[1]
    inner = range(-(-before // node.hop), (samples + before - size) // node.hop + 1)
    if len(inner) < 2 or max(before, after) >= size:
        return None
    pieces = []
    for frames in filter(None, (range(inner.start), inner, range(inner.stop, node.frame_count(x.shape)))):
        start, stop = frames[0] * node.hop - before, frames[-1] * node.hop - before + size
        margins = max(-start, 0), max(stop - samples, 0)
        # A reflection reads one sample further than it is long.
        first = max(min(start, samples - margins[1] - 1), 0)
        near = node.but(margins=margins).with_margins(sliced(x, slice(None), slice(first, max(stop, margins[0] + 1))))
        skipped = start + margins[0] - first
        pieces.append(node.but(margins=(0, 0))(sliced(near, slice(None), slice(skipped, skipped + stop - start))))
    return concat(pieces, 1)
