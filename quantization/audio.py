"""Keeps audio in 16 bits as far as its spectrogram, and gives inputs of PCM the scale that a microphone has."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from graphrewrite.core.dimensions import Undecided
from graphrewrite.core.graph import NNGraph, is_layer
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Parameters, Value, qrec_of
from graphrewrite.core.types import INT16, Array, QType
from graphrewrite.core.walk import post_order
from graphrewrite.ops.fourier import Framed
from graphrewrite.ops.spectrogram import SpectrogramParameters
from graphrewrite.quantization.io import io_type
from graphrewrite.quantization.observe import Sample, observe
from graphrewrite.quantization.schemes import Scheme

_QUIETEST = 2**-10
"""The least peak of audio whose full scale is 1. Quieter samples are taken to be in another unit."""


def check_lengths(graph: NNGraph) -> None:
    """The rules that make a spectrogram follow each element, so they need lengths. The caller then tries with those."""
    if any(x.type.symbolic for x in graph.inputs) and any(isinstance(node, Framed) for node in graph):
        raise Undecided("a spectrogram is quantized at fixed lengths")


def signal_path(graph: NNGraph, scheme: Scheme, io: str | None) -> list[Parameters]:
    """The inputs and layers whose floats reach a Fourier transform. In 8 bits, their rounding would bury quiet bins."""

    def reals(node: Parameters) -> list[Value]:
        return [x for x in graph.operands(node) if x.dtype.is_float and x.data is None]

    signals = [x for node in graph.layers() if isinstance(node, Framed) for x in reals(node)]
    path = dict.fromkeys(x.node for x in post_order(signals if scheme.activation_bits else [], lambda x: reals(x.node)))
    free = set() if io else {x.node for x in graph.inputs}
    return [node for node in path if node in free or (is_layer(node) and not node.selects)]


def pcm_types(
    graph: NNGraph, path: Sequence[Parameters], io: str | None, samples: Sequence[Sample]
) -> dict[Value, QType]:
    """For each 16-bit input that holds PCM, as whole numbers or from -1 to 1: the type that stores it as it is."""
    inputs = [x for x in graph.inputs if x.dtype.is_float and (x.node in path or (io and io_type(io) is INT16))]
    peaks, whole = dict.fromkeys(inputs, 0.0), dict.fromkeys(inputs, True)

    def watch(x: Value, array: Array) -> None:
        peaks[x] = max(peaks[x], float(np.abs(array).max(initial=0)))
        whole[x] = whole[x] and np.array_equal(array, np.rint(array))

    if inputs:
        observe(graph, samples, [(x, partial(watch, x)) for x in inputs], "looking for PCM")
    fractions = {x: QType.of(INT16, 2**-15) for x in inputs if _QUIETEST <= peaks[x] <= 1}
    return fractions | {x: QType.of(INT16, 1) for x in inputs if whole[x] and 1 < peaks[x] <= 2**15}


def pcm_notes(graph: NNGraph, types: dict[Value, QType]) -> list[str]:
    taken = {x.name for x, qtype in types.items() for new in graph.inputs if (new.name, new.qtype) == (x.name, qtype)}
    return [f"Input {name!r} takes 16-bit PCM as it is." for name in sorted(taken)]


def integer_spectrogram(node: SpectrogramParameters, x: Value, qtype: QType) -> Value:
    """It has 64 bits inside, so only its logarithm is rounded to the scheme's."""
    require(node.logarithm, "a spectrum spans more than 16 bits until its logarithm is taken")
    y = node.but(qtype=qtype)(x)
    require(node.has_integer_form(qrec_of([x], [y])), "its length or its constants have no integer form")
    return y
