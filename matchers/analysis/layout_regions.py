"""Regions that a permutation can pass through."""

import math
from collections import deque
from collections.abc import Iterator

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters, Permuted, Value
from graphrewrite.core.target import Needs
from graphrewrite.core.types import Axes, Layout, QRec, Shape, TensorType
from graphrewrite.matchers.analysis.flatten import stored_constant
from graphrewrite.matchers.building import moves_data, raised
from graphrewrite.ops.arithmetic import Elementwise
from graphrewrite.ops.axes import permute
from graphrewrite.ops.movement import ReshapeParameters, TransposeParameters
from graphrewrite.ops.normalization import Norm
from graphrewrite.ops.window import Window

PATIENCE = 16
"""A region stops growing once it needs this many bytes of new transposes for each byte of those that it removes."""

Region = dict[Parameters, Permuted]
"""Each node that could work on transposed values, with the form in which it would."""


def axis_groups(before: Shape, after: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The smallest runs of axes longer than 1 that a reshape turns into each other."""
    shapes = before, after
    remaining = [[axis for axis, length in enumerate(shape) if length > 1] for shape in shapes]
    while remaining[0]:
        group: tuple[list[int], list[int]] = [remaining[0].pop(0)], []
        while len(set(sizes := [math.prod(permute(s, tuple(g))) for s, g in zip(shapes, group, strict=True)])) > 1:
            side = sizes.index(min(sizes))
            group[side].append(remaining[side].pop(0))
        yield group


def regrouped(before: Shape, after: Shape, perm: Axes) -> Axes | None:
    """The transpose after a reshape that matches this one before it, unless that tears a group of axes apart."""
    order = [axis for axis in perm if before[axis] > 1]
    groups = sorted(axis_groups(before, after), key=lambda group: order.index(group[0][0]))
    if [axis for source, _ in groups for axis in source] != order:
        return None
    moved = iter(axis for _, target in groups for axis in target)
    return tuple(next(moved) if length > 1 else axis for axis, length in enumerate(after))


class RegionFinder:
    """Grows regions in one graph."""

    def __init__(self, graph: NNGraph, needs: Needs) -> None:
        self.graph, self.needs = graph, needs
        self.settled: set[Value] = set()
        """No region starts from these."""
        self.visited: set[tuple[Value, Axes]] = set()
        """No region passes through these values under these permutations."""

    def around(self, start: Value, perm: Axes) -> Region:
        """The nodes that could follow if this value were transposed, as far as the next transposes.

        It grows nearest first, and gives up once it needs far more new transposes than it has met old ones.
        """
        region: Region = {}
        reached, credit = set[tuple[Value, Axes]](), 0
        pending = deque([] if start in self.settled else [(start, perm)])
        while pending and credit >= 0:
            value, perm = step = pending.popleft()
            if step in reached or step in self.visited or len(perm) != value.rank or stored_constant(self.graph, value):
                continue
            reached.add(step)
            fixed = []
            for node in [value.node, *self.graph.successors(value.node)]:
                if node in region:
                    continue
                if form := self._form(node, value, perm):
                    region[node] = form
                    values = self.graph.operands(node) + self.graph.results(node)
                    pending += [(v, p) for v, p in zip(values, form.operands + form.results, strict=True) if p]
                else:
                    fixed.append(node)
            if fixed and moves_data(value.shape, perm):
                meets_transpose = any(isinstance(node, TransposeParameters) for node in fixed)
                credit += value.type.nbytes * (PATIENCE if meets_transpose else -1)
        if pending:
            self.settled.update(value for value, _ in reached)
        else:
            self.visited |= reached
        return region

    def pass_over(self, region: Region) -> None:
        """Starts no further region from the values that this one reads, under any permutation."""
        self.settled.update(value for node in region for value in self.graph.operands(node))

    def _form(self, node: Parameters, value: Value, perm: Axes) -> Permuted | None:
        """The node with `perm` on this value, if that is one of its operands or results."""
        # Windows keep the layout that the model or the target gave them.
        if isinstance(node, (Window, TransposeParameters)) or not node.evaluable:
            return None
        around = self.graph.operands(node) + self.graph.results(node)
        if value not in around:
            return None
        qrec = self.graph.qrec(node)
        if not all(tensor.static and 0 not in tensor.shape for tensor in qrec.inputs + qrec.outputs):
            return None
        if isinstance(node, ReshapeParameters):
            return _reshape_form(node, qrec, perm, forwards=value.node is not node)
        if len(perm) != (qrec.output if isinstance(node, Elementwise) else qrec.inputs[0]).rank:
            return None
        form = node.permuted(perm, qrec)
        if form is None or (form.operands + form.results)[around.index(value)] != perm:
            return None
        return form if form.node is node or self._is_as_welcome(node, qrec, form) else None

    def _is_as_welcome(self, node: Parameters, qrec: QRec, form: Permuted) -> bool:
        # Runtimes have a layer norm over the last axes only. An instance norm follows the convolutions around it.
        follows = self.needs.layout is Layout.NHWC and len(node.attributes.get("axes", ())) > 1
        if not follows and _normalizes_last_axes(node, qrec) and not _normalizes_last_axes(form.node, qrec):
            return False
        return not needs_decomposing(self.needs, node, qrec, form)


def needs_decomposing(needs: Needs, node: Parameters, qrec: QRec, form: Permuted) -> bool:
    """Whether the target has the node as it is, but not in this form."""
    types = QRec(tuple(map(_permuted, qrec.inputs, form.operands)), tuple(map(_permuted, qrec.outputs, form.results)))
    return not needs.takes(form.node, types) and needs.takes(node, qrec)


def _reshape_form(node: ReshapeParameters, qrec: QRec, perm: Axes, forwards: bool) -> Permuted | None:
    shapes = qrec.inputs[0].shape, node.shape
    other = regrouped(*(shapes if forwards else shapes[::-1]), perm)
    if other is None or qrec.output.per_channel:
        return None
    before, after = (perm, other) if forwards else (other, perm)
    return Permuted(node.but(shape=permute(node.shape, after)), (_unless_identity(before),), (_unless_identity(after),))


def _unless_identity(perm: Axes) -> Axes | None:
    return None if perm == tuple(range(len(perm))) else perm


def _normalizes_last_axes(node: Parameters, qrec: QRec) -> bool:
    return isinstance(node, Norm) and min(node.axes, default=0) + len(node.axes) == qrec.output.rank


def _permuted(tensor: TensorType, perm: Axes | None) -> TensorType:
    if perm is None:
        return tensor
    qtype = tensor.qtype
    if qtype and qtype.axis is not None:
        qtype = qtype.along(perm.index(qtype.axis + len(perm) - tensor.rank))
    return TensorType(permute(raised(tensor.shape, len(perm)), perm), tensor.dtype, qtype)
