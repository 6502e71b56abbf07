"""Divides a tensor into the parts that may be in different units, such as a detector's boxes and scores.

The division follows from the graph alone. Samples would mislead: a class that they lack also has a small range.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from graphrewrite.core.executor import evaluate
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.types import INT8, Array
from graphrewrite.core.walk import post_order
from graphrewrite.matchers.analysis.integer_forms import fixed_output, real_bounds
from graphrewrite.ops.accumulation import Weighted
from graphrewrite.ops.arithmetic import Elementwise
from graphrewrite.ops.binary import AffineParameters, DivParameters, MulParameters
from graphrewrite.ops.movement import ConcatParameters, PadParameters
from graphrewrite.quantization.extremes import NEGLIGIBLE
from graphrewrite.quantization.prepare import SCALED, has_weights

FEW = 16
"""The most operands, or channels, that may each be a part. More are taken for like items, such as time steps."""
LARGEST_LEARNED_BIAS = 32
"""The largest bias that is taken as trained. A larger one is an offset in some unit, such as a mean pressure."""
UNUSED = 1e-3
"""A trained output that stays below this size, such as a blank pixel, is unused and needs no steps of its own."""


class Part(NamedTuple):
    name: str
    least_span: float = 0.0
    """The width of a bounded function's range, such as a sigmoid's, which counts even if the samples don't fill it."""
    learned: bool = False
    """Whether its size is that of trained filters, and not of a factor that converts to some unit."""

    def is_unused(self, size: float, largest: float) -> bool:
        return size <= NEGLIGIBLE * largest or (self.learned and size < UNUSED * min(1, largest))


class Partition(NamedTuple):
    labels: Array
    """For each element, the index of its part. It broadcasts against the tensor."""
    parts: list[Part]


def partitions(graph: NNGraph, values: Iterable[Value]) -> dict[Value, Partition]:
    """The parts of these values, and of those that hand their parts on to them."""
    found: dict[Value, Partition] = {}
    for value in post_order(values, lambda value: _carriers(graph, value.node)):
        node, carriers = value.node, _carriers(graph, value.node)
        given = [found[carrier] for carrier in carriers]
        if not (carriers and value.size):
            found[value] = _at_source(graph, value)
        elif isinstance(node, Elementwise):
            found[value] = _combined(value, [*given, _by_size(value, factors(graph, node))])
        else:
            found[value] = _moved(graph, value, dict(zip(carriers, given, strict=True)))
    return found


def factors(graph: NNGraph, node: Parameters) -> Array | None:
    """The magnitudes of the constants by which an elementwise node multiplies, if they differ from place to place."""
    if not isinstance(node, MulParameters | DivParameters | AffineParameters):
        return None
    left, right = (value.data for value in graph.operands(node)[:2])
    given = left if right is None and not isinstance(node, DivParameters) else right
    if given is None or given.size < 2:
        return None
    with np.errstate(divide="ignore"):
        sizes = np.abs(given.astype(float)) ** (-1 if isinstance(node, DivParameters) else 1)
    return np.asarray(np.nan_to_num(sizes, posinf=0))


def _carriers(graph: NNGraph, node: Parameters) -> list[Value]:
    """The operands whose units reach the result."""
    if fixed_output(node, INT8) or not (node.selects or isinstance(node, Elementwise)):
        return []
    reals = [value for value in graph.operands(node) if value.dtype.is_float]
    return [value for value in reals if value.data is None or isinstance(node, ConcatParameters)]


def _whole(value: Value, least_span: float = 0.0) -> Partition:
    return Partition(np.zeros((), np.intp), [Part(value.name, least_span)])


def _at_source(graph: NNGraph, value: Value) -> Partition:
    node = value.node
    if bounded := fixed_output(node, INT8):
        return _whole(value, float(np.ptp(real_bounds(bounded))))
    if not (isinstance(node, Weighted) and has_weights(graph, node)):
        return _whole(value)
    # A multiplication after the layer has been folded into it, and shows in the sizes of its filters.
    _, weights, *bias = graph.operands(node)
    sizes = np.linalg.norm(weights.array.reshape(weights.shape[0], -1).astype(float), axis=1)
    if bias:
        sizes = np.hypot(sizes, np.where(np.abs(bias[0].array) > LARGEST_LEARNED_BIAS, bias[0].array, 0))
    trailing = value.rank - 1 - node.channel_axis(value.rank)
    labels, parts = _by_size(value, sizes.reshape(-1, *[1] * trailing))
    return Partition(labels, [part._replace(learned=len(parts) > 1 and SCALED not in graph.metadata) for part in parts])


def _by_size(value: Value, sizes: Array | None) -> Partition:
    """Channels whose factors are within a ratio of 4 form a part, if the factors suggest different units at all."""
    if sizes is None or not (np.isfinite(sizes).all() and sizes.any()):
        return _whole(value)
    shares = sizes / sizes.max()
    alive = np.sort(shares[shares > NEGLIGIBLE])
    above_gaps = alive[1:][alive[1:] >= 8 * alive[:-1]]
    mostly_small = alive[(len(alive) - 1) // 2] <= 1 / 16
    if not (above_gaps.size or mostly_small or (len(alive) <= FEW and alive[0] <= 1 / 64)):
        return _whole(value)
    shares = np.where(shares > NEGLIGIBLE, shares, 1)
    # Many channels of one unit, such as pixels, have a tail of smaller ones, so only the gaps divide them.
    ranks = -np.log2(shares) // 2 if mostly_small or len(alive) <= FEW else -np.digitize(shares, above_gaps)
    classes, labels = np.unique(ranks, return_inverse=True)
    names = [f"{value.name}[{_runs(np.flatnonzero(labels == label))}]" for label in range(len(classes))]
    return Partition(labels.reshape(sizes.shape), list(map(Part, names)))


def _runs(indices: Array) -> str:
    """Such as "0-3,7"."""
    runs = [[index for _, index in run] for _, run in groupby(enumerate(indices), lambda pair: pair[1] - pair[0])]
    listed = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ",".join([*listed[:4], "..."] if len(listed) > 5 else listed)


def _combined(value: Value, given: Sequence[Partition]) -> Partition:
    """Elements of an elementwise result are in one part if they are in one part of each operand."""
    divided = [partition for partition in given if len(partition.parts) > 1]
    if not divided:
        return _whole(value)
    labels, names = divided[0].labels, [part.name for part in divided[0].parts]
    for other in divided[1:]:
        count, pairs = len(other.parts), labels * len(other.parts) + other.labels
        codes, inverse = np.unique(pairs, return_inverse=True)
        if len(codes) > len(names):
            names = [f"{names[code // count]} & {other.parts[code % count].name}" for code in codes]
            labels = inverse.reshape(pairs.shape)
    learned = all(part.learned for partition in divided for part in partition.parts)
    return Partition(labels, [Part(name, learned=learned) for name in names])


def _moved(graph: NNGraph, value: Value, given: dict[Value, Partition]) -> Partition:
    """Runs an operator that selects elements on the labels of its operands."""
    node, first = value.node, next(iter(given.values()))
    is_stack = len(given) > FEW and len({(carrier.shape, len(each.parts)) for carrier, each in given.items()}) == 1
    if len(first.parts) == 1 and (is_stack or len(given) == 1):
        return _whole(value, first.parts[0].least_span) if is_stack else first._replace(labels=np.zeros((), np.intp))
    parts: list[Part] = []
    labels: dict[Value, Array] = {}
    for carrier, partition in given.items():
        labels[carrier] = np.broadcast_to(partition.labels + (0 if is_stack else len(parts)), carrier.shape)
        parts += partition.parts
    arrays = [
        (labels.get(x, np.zeros(x.shape)) if x.data is None or x in labels else x.data).astype(x.dtype.numpy)
        for x in graph.operands(node)
    ]
    mover = node.but(value=0.0) if isinstance(node, PadParameters) else node
    moved = evaluate(mover, graph.qrec(node), arrays)[value.port].astype(np.intp)
    present = np.bincount(moved.ravel(), minlength=len(parts)) > 0
    return Partition((np.cumsum(present) - 1)[moved], [parts[label] for label in np.flatnonzero(present)])
