"""Cross-layer equalization: the channels of a tensor share one scale, so they should have like ranges.

A gain on a layer's output channel passes through ReLUs, pools and residual sums, and the layers that read the channel
divide it out again. The weights have a scale for each output channel, so the gain costs the first layer nothing.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from attrs import Factory, define
from networkx.utils import UnionFind

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import Array
from graphrewrite.ops.accumulation import Accumulating
from graphrewrite.ops.binary import MulParameters, PreluParameters
from graphrewrite.quantization.observe import Sample, observe
from graphrewrite.quantization.prepare import has_weights
from graphrewrite.quantization.weights import as_matrices, from_matrices

HEADROOM = 1.5
"""A raised channel stays this many times below its tensor's peak, since other samples may go further."""
MAX_GAIN = 2.0**10


@define(eq=False)
class _Region:
    """Values that carry the same channels, each with the axis that they lie on."""

    axes: dict[Value, int] = Factory(dict)
    writers: list[Parameters] = Factory(list)
    readers: list[Parameters] = Factory(list)

    @property
    def name(self) -> str:
        return self.writers[0].name


def equalizing_gains(graph: NNGraph, samples: Sequence[Sample]) -> dict[str, list[float]]:
    """A gain for each channel of each region that can take one, by the name of the region's first layer."""
    regions = _regions(graph)
    peaks = {value: np.zeros(value.shape[axis]) for region in regions for value, axis in region.axes.items()}

    def record(peak: Array, axis: int, array: Array) -> None:
        np.maximum(peak, np.abs(array).max(tuple(set(range(array.ndim)) - {axis}), initial=0), out=peak)

    observers = [(v, partial(record, peaks[v], axis)) for region in regions for v, axis in region.axes.items()]
    observe(graph, samples, observers, "equalizing")
    return {region.name: _gains(graph, region, [peaks[value] for value in region.axes]).tolist() for region in regions}


def equalized(graph: NNGraph, gains: Mapping[str, Sequence[float]]) -> NNGraph:
    """A graph that computes the same outputs, with these gains on its inner channels."""
    regions = [region for region in _regions(graph) if region.name in gains]
    raising = {node: np.array(gains[region.name]) for region in regions for node in region.writers}
    lowering = {node: np.array(gains[region.name]) for region in regions for node in region.readers}

    def translate(node: Parameters, operands: tuple[Value, ...]) -> Value | None:
        if node not in raising and node not in lowering:
            return None
        x, weights, *bias = operands
        matrices, gain = as_matrices(node, weights.array), raising.get(node, np.ones(weights.shape[0]))
        groups, filters, columns = matrices.shape
        matrices = matrices * gain.reshape(groups, filters, 1)
        if node in lowering:
            by_channel = lowering[node].reshape(groups, 1, -1)
            matrices /= by_channel.repeat(columns // by_channel.shape[2], 2)
        scaled = [from_matrices(node, matrices, weights.shape), *(value.array * gain for value in bias)]
        return node(
            x, *(constant(new, old.dtype, name=old.name) for new, old in zip(scaled, operands[1:], strict=True))
        )

    return graph.rebuilt(graph.redraft(translate))


def _gains(graph: NNGraph, region: _Region, peaks: Sequence[Array]) -> Array:
    """Splits each channel's imbalance evenly between its activations and the weights that read them."""
    reach = np.max([peak / (peak.max() or 1) for peak in peaks], axis=0)
    if not np.isfinite(reach).all():
        return np.ones(len(reach))
    reach = np.where(reach > 0, np.clip(HEADROOM * reach, 1 / MAX_GAIN, 1), 1)
    demand = np.max([_demand(node, graph.operands(node)[1].array, reach) for node in region.readers], axis=0)
    gains = np.sqrt(np.maximum(demand, 1 / MAX_GAIN) / reach)
    return np.asarray(np.maximum(gains / (gains * reach).max(), 1))


def _demand(reader: Parameters, weights: Array, reach: Array) -> Array:
    """How large each input channel's weights are, beside the largest ones that share their scales."""
    magnitudes = np.abs(as_matrices(reader, weights))
    groups, filters, _ = magnitudes.shape
    if groups == len(reach):
        return 1 / reach  # A depthwise layer has scales for each channel, and loses nothing.
    largest = magnitudes.max(2, keepdims=True)
    relative = (magnitudes / np.where(largest > 0, largest, 1)).reshape(groups, filters, len(reach) // groups, -1)
    strength = np.sqrt(np.square(relative).mean((1, 3))).ravel()
    return np.asarray(strength / (strength.max() or 1))


def _regions(graph: NNGraph) -> list[_Region]:
    """The largest sets of values whose channels can be scaled by changing only the weights around them."""
    axes, sets, pinned = _follow_channels(graph)
    regions = {sets[value]: _Region() for value in axes}
    for value, axis in axes.items():
        region = regions[sets[value]]
        region.axes[value] = axis
        region.writers += [value.node] * has_weights(graph, value.node)
        region.readers += [user for user in graph.users(value) if has_weights(graph, user)]
    return [region for region in regions.values() if pinned.isdisjoint(region.axes) and _is_uniform(region)]


def _follow_channels(graph: NNGraph) -> tuple[dict[Value, int], "UnionFind[Value]", set[Value]]:
    """Each value's channel axis, the sets of values that must share gains, and the values that can't take any."""
    axes: dict[Value, int] = {}
    sets: UnionFind[Value] = UnionFind()
    pinned = {*graph.outputs, *(state.write for state in graph.states)}
    for node in graph.layers():
        operands, result = graph.operands(node), graph.results(node)[0]
        carriers = _carriers(node, operands, result)
        found = {axes.get(value) for value in carriers}
        axis = found.pop() if len(found) == 1 else None
        if isinstance(node, Accumulating) and has_weights(graph, node):
            axes[result] = node.channel_axis(result.rank)
            carriers = carriers if axis == axes[result] else ()
        elif axis is not None and (moved := _axis_after(graph, node, axis)) is not None:
            axes[result] = moved
            sets.union(result, *carriers)
        else:
            carriers = ()
        pinned.update(Counter(operands) - Counter(carriers))
    return axes, sets, pinned


def _is_uniform(region: _Region) -> bool:
    """Whether no channel is broadcast over others."""
    counts = {value.shape[axis] for value, axis in region.axes.items()}
    return len(counts) == 1 and counts.pop() > 1 and bool(region.readers)


def _carriers(node: Parameters, operands: Sequence[Value], result: Value) -> Sequence[Value]:
    """The operands whose gain would reach the result."""
    if node.homogeneous and len(operands) > 1:
        return operands if all(value.rank == result.rank for value in operands) else ()
    if isinstance(node, MulParameters):
        return [value for value in operands if value.shape == result.shape][:1]
    return operands[:1] if not isinstance(node, PreluParameters) or operands[0].shape == result.shape else ()


def _axis_after(graph: NNGraph, node: Parameters, axis: int) -> int | None:
    """Where the channels are in the result, if a positive gain for each passes through from the `_carriers`."""
    passes = node.homogeneous or isinstance(node, MulParameters | PreluParameters)
    return node.axis_after(axis, graph.qrec(node)) if passes else None
