"""The statistics of a float graph on the samples, and the integer weights that follow from them."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Self

import numpy as np

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import Array, DType, QType
from graphrewrite.ops.convolution import ConvTransposeParameters
from graphrewrite.ops.normalization import Norm
from graphrewrite.ops.recurrent import Recurrent
from graphrewrite.quantization.cells import cell_of, has_cells, watching_steps
from graphrewrite.quantization.codebooks import coded, nearest_of
from graphrewrite.quantization.norms import Lengths
from graphrewrite.quantization.observe import Observer, Sample, observe, showing
from graphrewrite.quantization.prepare import has_weights
from graphrewrite.quantization.ranges import Ranges
from graphrewrite.quantization.schemes import Scheme
from graphrewrite.quantization.units import Separation
from graphrewrite.quantization.weights import (
    Moments,
    as_matrices,
    from_matrices,
    least_error_scales,
    nearest_step,
    rounded,
)

LARGEST_BIAS = 2.0**30
"""The largest bias in steps, which leaves half of an int32 for the sum of products."""
LEAST_GAIN = 2.0**-22
"""The least factor from a sum to the result's steps, since runtimes can't shift right by much more."""


class Calibration:
    """One pass over the samples, which serves every scheme. Layers that share weights go on sharing them."""

    def __init__(self, graph: NNGraph, ranges: Ranges, samples: int) -> None:
        """Its `observers` have yet to see so many samples."""
        self.graph, self.ranges = graph, ranges
        self.cells: dict[Parameters, list[Calibration]] = {}
        """For each recurrent layer, the step of each direction."""
        self.lengths: dict[Parameters, Lengths] = {}
        self._moments: dict[Parameters, Moments] = {}
        self._scales: dict[Hashable, Array] = {}
        self._codebooks: dict[Hashable, tuple[Array, Array]] = {}
        self._rounded: dict[Hashable, Array] = {}
        self.observers = ranges.observers + self._watch_weighted_layers(samples)
        for node in graph.layers():
            if isinstance(node, Norm) and (x := graph.operands(node)[0]).size:
                self.lengths[node] = Lengths(node)
                self.observers.append((x, self.lengths[node].add))
            elif isinstance(node, Recurrent) and has_cells(graph, node):
                self.cells[node] = [self._watch_cell(node, index, samples) for index in range(len(node.backwards))]

    @classmethod
    def on(cls, graph: NNGraph, samples: Sequence[Sample], apart: Separation) -> Self:
        calibration = cls(graph, Ranges(graph, apart.floats | apart.untied, apart.fitted), len(samples))
        observe(graph, samples, calibration.observers, "calibrating")
        return calibration

    def _watch_cell(self, node: Recurrent, direction: int, samples: int) -> "Calibration":
        cell = cell_of(self.graph, node, direction)
        calibration = Calibration(cell, Ranges(cell, (), (), zip(cell.inputs[1:], cell.outputs, strict=True)), samples)
        self.observers += watching_steps(self.graph, node, direction, showing(cell, calibration.observers))
        return calibration

    def _watch_weighted_layers(self, samples: int) -> list[Observer]:
        shared: dict[Hashable, Moments] = {}
        observers: list[Observer] = []
        for node in filter(partial(has_weights, self.graph), self.graph.layers()):
            x, weights = self.graph.operands(node)[:2]
            if (key := (weights, node.signature())) not in shared:
                shared[key] = Moments(node, weights.array, samples)
            self._moments[node] = shared[key]
            # Each output of a transposed convolution uses other weights, so these are rounded to the nearest.
            if not isinstance(node, ConvTransposeParameters):
                observers.append((x, partial(shared[key].add, node)))
        return observers

    def weights_and_bias(self, node: Parameters, scheme: Scheme, source: QType, target: QType) -> tuple[Value, Value]:
        """Integer weights for a layer between these quantizations, and a float bias that cancels their mean error."""
        _, weights, *bias = self.graph.operands(node)
        matrices, moments = as_matrices(node, weights.array), self._moments[node]
        offsets = bias[0].array if bias else np.zeros(weights.shape[0])
        require(np.isfinite(matrices).all() and np.isfinite(offsets).all(), "its weights are not finite")
        # A filter of zeros, or one that its bias dwarfs, gets a scale at which the bias still fits.
        least = np.maximum(np.abs(offsets) / LARGEST_BIAS, target.scale * LEAST_GAIN) / source.scale
        floor = (2 ** np.ceil(np.log2(least))).astype(np.float32).reshape(*matrices.shape[:2], 1)
        integers, scales = (self._coded if scheme.index_bits else self._even)(matrices, moments, scheme, floor)
        drift = ((matrices - integers * scales) @ moments.mean()[..., None]).ravel()
        qtype = QType.of(DType.integer(scheme.weight_bits), scales, axis=0)
        return (
            constant(from_matrices(node, integers, weights.shape), qtype=qtype, name=weights.name),
            constant(offsets + drift, name=bias[0].name if bias else f"{node.name}_bias"),
        )

    def _even(self, matrices: Array, moments: Moments, scheme: Scheme, floor: Array) -> tuple[Array, Array]:
        """Evenly spaced integers, and their scales, which are at least `floor`."""
        grid = (moments, scheme.weight_bits, scheme.power_of_two_weights)
        if grid not in self._scales:
            self._scales[grid] = least_error_scales(matrices, moments, scheme)
        scales = np.maximum(self._scales[grid], floor)
        if (key := (grid, scales.tobytes())) not in self._rounded:
            self._rounded[key] = rounded(matrices / scales, moments, partial(nearest_step, scheme))
        return self._rounded[key], scales

    def _coded(self, matrices: Array, moments: Moments, scheme: Scheme, floor: Array) -> tuple[Array, Array]:
        """The same from a codebook."""
        if (key := (moments, scheme.bits)) not in self._codebooks:
            self._codebooks[key] = coded(matrices, moments, scheme.bits)
        integers, scales = self._codebooks[key]
        if (raised := scales < floor).any():
            integers = np.where(raised, nearest_of(np.union1d(integers, 0), matrices / floor).astype(np.int8), integers)
        return integers, np.maximum(scales, floor)
