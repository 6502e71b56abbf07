"""Measures what rounding one input does to a float graph's outputs."""

import math
from collections.abc import Sequence

import numpy as np

from graphrewrite.core.dimensions import usual_shape
from graphrewrite.core.executor import Executor
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Value
from graphrewrite.quantization.observe import Sample, as_inputs
from graphrewrite.quantization.samples import Subset

MOST_SAMPLES = 32


def effective_steps(graph: NNGraph, samples: Sequence[Sample], entry: Value, step: float) -> float:
    """How many levels the most harmed output can still tell apart, if the input is rounded to multiples of `step`.

    An output spans about 6 of its deviations from sample to sample, and a step is sqrt(12) deviations of its noise.
    """
    index, exact, rough = graph.inputs.index(entry), Executor(graph), Executor(graph)
    chosen = Subset(samples, range(0, len(samples), math.ceil(len(samples) / MOST_SAMPLES)))
    sums = [np.zeros((3, *usual_shape(y.shape))) for y in graph.outputs]
    with np.errstate(all="ignore"):
        for sample in chosen:
            arrays = as_inputs(graph, sample)
            wanted = exact.run(arrays)
            arrays[index] = (np.rint(arrays[index] / step) * step).astype(entry.dtype.numpy)
            for total, y, found in zip(sums, wanted, rough.run(arrays), strict=True):
                real = y.astype(float)
                total += [real, np.square(real), np.square(found - real)]
        # A label that flips in one close case says little, so only real outputs count.
        reals = (total for total, y in zip(sums, graph.outputs, strict=True) if y.dtype.is_float)
        powers = [((squares - ys**2 / len(chosen)).sum(), noise.sum()) for ys, squares, noise in reals]
    steps = (math.sqrt(3 * signal / noise) for signal, noise in powers if signal > 0 and noise > 0)
    return min(steps, default=math.inf)
