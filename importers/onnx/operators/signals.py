"""Fourier transforms, as products with their bases. A complex number is a last axis of length 2."""

from collections.abc import Sequence

import numpy as np

from graphrewrite.core.errors import check
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.importers.onnx.node import Node
from graphrewrite.importers.onnx.table import reads
from graphrewrite.ops.axes import inverse, normalized
from graphrewrite.ops.binary import mul
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.linear import fully_connected
from graphrewrite.ops.movement import reshape, transpose


def _transformed(node: Node, x: Value, length: int) -> Value:
    """The transform along the last axis but one, which is first cut or padded to `length`."""
    *batch, samples, parts = x.shape
    check(parts in (1, 2) and length > 0, f"{x.type} is no signal to transform")
    node.table(4, max(length, samples), samples)
    impulses = np.eye(samples)[:, None] * np.array([1, 1j])[:parts, None]
    if node.flag("inverse") and node.flag("onesided"):
        basis = np.fft.irfft(impulses, length)[..., None]
    else:
        spectra = (np.fft.ifft if node.flag("inverse") else np.fft.fft)(impulses, length)
        spectra = spectra[..., : length // 2 + 1] if node.flag("onesided", node.op_type == "STFT") else spectra
        basis = np.stack([spectra.real, spectra.imag], axis=-1)
    weights = constant(basis.reshape(samples * parts, -1).T, x.dtype)
    return reshape(fully_connected(reshape(x, [-1, samples * parts]), weights), [*batch, *basis.shape[2:]])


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
    size = node.scalar(length) if length else window.size if window else x.shape[1]
    starts = range(0, x.shape[1] - size + 1, node.scalar(step))
    node.table(len(starts), size)
    frames = GatherParameters(1)(x, constant(np.add.outer(np.array(starts, np.int64), np.arange(size))))
    return node.as_one(_transformed(node, mul(frames, reshape(window, [-1, 1])) if window else frames, size))
