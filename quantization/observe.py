"""Streams samples through a graph, past observers whose memory doesn't grow."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from graphrewrite.core.executor import Executor
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Value
from graphrewrite.core.progress import track
from graphrewrite.core.types import Array

Sample: TypeAlias = Sequence[Array]
"""A real-valued array for each input."""
Observer: TypeAlias = tuple[Value, Callable[[Array], None]]


def observe(graph: NNGraph, samples: Sequence[Sample], observers: Iterable[Observer], description: str) -> None:
    """Shows each observer the arrays of its value. State carries over from sample to sample."""
    if (observers := list(observers)) and len(samples):
        show = showing(graph, observers)
        for sample in track(samples, description, len(samples)):
            show(sample)


def showing(graph: NNGraph, observers: Iterable[Observer]) -> Callable[[Sample], None]:
    """The function that runs one sample past the observers."""
    watching, executor = defaultdict(list), Executor(graph)
    for value, observer in observers:
        watching[value].append(observer)

    def show(sample: Sample) -> None:
        unseen = len(watching)
        with np.errstate(all="ignore"):
            for value, array in executor.trace(as_inputs(graph, sample)):
                for observer in watching.get(value, ()):
                    observer(array)
                unseen -= value in watching
                if not (unseen or graph.states):
                    break

    return show


def as_inputs(graph: NNGraph, sample: Sample) -> list[Array]:
    """The sample, rounded for those inputs that are quantized."""
    qtypes = [value.qtype for value in graph.inputs] + [None] * len(sample)
    return [qtype.quantize(array) if qtype else array for array, qtype in zip(sample, qtypes, strict=False)]
