"""Checks calibration samples, and sets some aside to judge the result on."""

from collections.abc import Sequence
from typing import NamedTuple, overload

import numpy as np
from attrs import frozen

from graphrewrite.core.errors import RequestError
from graphrewrite.core.graph import NNGraph
from graphrewrite.quantization.observe import Sample

HELD_OUT_SHARE = 1 / 4
LARGEST_SETTING = 4
"""An input of at most this many numbers, such as an image's size, may be constant if another input varies."""


@frozen
class Subset(Sequence[Sample]):
    """Some of the samples, which are still read one at a time."""

    samples: Sequence[Sample]
    indices: Sequence[int]

    def __len__(self) -> int:
        return len(self.indices)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> "Subset": ...
    def __getitem__(self, index: int | slice) -> "Sample | Subset":
        if isinstance(index, slice):
            return Subset(self.samples, self.indices[index])
        return self.samples[self.indices[index]]


class Division(NamedTuple):
    calibrating: Sequence[Sample]
    held_out: Sequence[Sample]


def divided(graph: NNGraph, samples: Sequence[Sample]) -> Division:
    """Holds out the end of a stream, or else a fixed random choice, since samples are often sorted by class."""
    count = len(samples)
    if count < 2:
        raise RequestError("judging the error takes at least 2 samples, since calibration must not see some of them")
    order = list(range(count)) if graph.states else np.random.default_rng(0).permutation(count).tolist()
    kept = count - max(1, int(count * HELD_OUT_SHARE))
    return Division(Subset(samples, sorted(order[:kept])), Subset(samples, sorted(order[kept:])))


def check_samples(graph: NNGraph, samples: Sequence[Sample]) -> None:
    """Raises if the samples can't show the ranges of the graph's tensors. It stops reading once they have varied."""
    if not len(samples):
        raise RequestError("there are no samples to calibrate on")
    first = [np.asarray(array) for array in samples[0]]
    constant = {
        index: array.flat[0]
        for index, (value, array) in enumerate(zip(graph.inputs, first, strict=False))
        if value.dtype.is_float and array.size
    }
    repeated = len(samples) > 1
    for sample in Subset(samples, range(len(samples))):
        constant = {index: number for index, number in constant.items() if np.all(sample[index] == number)}
        repeated = repeated and all(map(np.array_equal, sample, first))
        if not (constant or repeated):
            return
    advice = "so it shows no ranges: calibrate on samples like those that the model will meet"
    for index, number in constant.items():
        if not number or first[index].size > LARGEST_SETTING or len(constant) == len(first):
            name = graph.input_names[index]
            raise RequestError(f"the calibration data is constant: input {name!r} is always {number:g}, {advice}")
    if repeated and first:
        raise RequestError(f"the calibration data is constant: all {len(samples)} samples are the same, {advice}")
