"""Sounds, and small TFLite files of signal operators."""

import numpy as np

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.terminals import constant, placeholder
from graphrewrite.core.types import DType, TensorType
from graphrewrite.generators.tflite.writer import to_bytes
from graphrewrite.importers.tflite.spelling import emit_several


def chirps(count, samples, seed=0, rate=16000):
    """Sweeps over a little noise, between -1 and 1, whose loudness ranges over 50 dB."""
    rng, time = np.random.default_rng(seed), np.arange(samples) / rate
    start, end = rng.uniform(100, rate * 0.45, (2, count, 1))
    sweeps = np.sin(2 * np.pi * (start + (end - start) * time / time[-1] / 2) * time)
    loudness = 0.9 * 10 ** -rng.uniform(0, 2.5, (count, 1))
    return (loudness * (sweeps + rng.normal(0, 0.01, sweeps.shape))).astype(np.float32)


def as_pcm(sound):
    return np.clip(np.rint(sound * 2**15), -(2**15), 2**15 - 1).astype(np.int16)


def tensor(dtype, *shape):
    return TensorType(shape, DType.of(dtype))


def operator_file(code, operands, results, **options):
    """The bytes of a model of one operator. An operand is an array, or the type of an input."""
    values = [
        placeholder(f"x{port}", x.shape, x.dtype) if isinstance(x, TensorType) else constant(x)
        for port, x in enumerate(operands)
    ]
    return to_bytes(NNGraph([x for x in values if x.data is None], emit_several(code, results, *values, **options)))
