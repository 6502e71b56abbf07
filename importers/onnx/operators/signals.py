"""Fourier transforms. A complex number is a last axis of length 2."""

from collections.abc import Sequence

import numpy as np

from graphrewrite.core.errors import check
from graphrewrite.core.node import Value
from graphrewrite.importers.onnx.node import Node
from graphrewrite.importers.onnx.table import reads
from graphrewrite.ops.axes import inverse, normalized
from graphrewrite.ops.binary import mul
from graphrewrite.ops.fourier import (
    InverseRealFFTParameters,
    RealFFTParameters,
    fft,
    framed,
    part,
    resized,
    rfft,
    two_sided,
)
from graphrewrite.ops.movement import reshape, transpose


def _is_one_sided(node: Node) -> bool:
    return node.flag("onesided", node.op_type == "STFT")


def _transformed(node: Node, x: Value, length: int) -> Value:
    """The transform along the last axis but one, which is first cut or padded to `length`."""
    check(x.shape[-1] in (1, 2) and length > 0, f"{x.type} is no signal to transform")
    node.table(4, length)
    bins = length // 2 + 1
    if node.flag("inverse") and _is_one_sided(node):
        signal = InverseRealFFTParameters(length)(resized(resized(x, -2, bins), -1, 2))
        return reshape(signal, [*signal.shape, 1])
    if node.flag("inverse"):
        conjugate = np.array([1, -1])
        return mul(fft(mul(x, conjugate) if x.shape[-1] == 2 else x, length), conjugate / length)
    if not _is_one_sided(node):
        return fft(x, length)
    return rfft(part(x, 0), length) if x.shape[-1] == 1 else resized(fft(x, length), -2, bins)


@reads("DFT")
def fourier(node: Node, x: Value, length: Value | None = None, axis: Value | None = None) -> Sequence[Value]:
    along = normalized(node.scalar(axis) if axis else node.integer("axis", 1 if node.opset < 20 else -2), x.rank)
    samples = x.shape[along]
    natural = 2 * (samples - 1) if node.flag("inverse") and node.flag("onesided") else samples
    perm = (*(other for other in range(x.rank - 1) if other != along), along, x.rank - 1)
    result = _transformed(node, transpose(x, perm), node.scalar(length) if length else natural)
    return node.as_one(transpose(result, inverse(perm)))


@reads("STFT")
def short_time_fourier(
    node: Node, signal: Value, step: Value, window: Value | None = None, length: Value | None = None
) -> Sequence[Value]:
    x = signal if signal.rank == 3 else reshape(signal, [*signal.shape, 1])
    size, hop = node.scalar(length) if length else window.size if window else x.shape[1], node.scalar(step)
    check(hop > 0 and 0 < size <= x.shape[1], f"frames of {size} samples, {hop} apart, don't fit {signal.type}")
    check(not window or window.size == size, f"its window doesn't have {size} weights")
    if x.shape[2] == 1 and not (window and window.data is None):
        weights = window.array.ravel() if window else np.ones(size, np.float32)
        spectra = RealFFTParameters(size, weights, hop)(reshape(x, x.shape[:2]))
        return node.as_one(spectra if _is_one_sided(node) else two_sided(spectra, size))
    node.table(x.shape[1] // hop, size)
    frames = framed(x, size, hop)
    return node.as_one(_transformed(node, mul(frames, reshape(window, [-1, 1])) if window else frames, size))
