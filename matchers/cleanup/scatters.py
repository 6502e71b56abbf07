"""Scatters that are assignments to slices, which is how streaming models update their caches."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.chains import Chain, Link
from graphrewrite.core.matcher import Examples, Matcher, declining, require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.matchers.building import reshaped
from graphrewrite.ops.axes import with_length
from graphrewrite.ops.indexing import GatherParameters, Scatter, ScatterNDParameters
from graphrewrite.ops.movement import SliceParameters, concat, sliced

MOST_TRACED = 2**22
"""The most elements that a scatter may have, since the rules trace where each one goes."""


class Block(NamedTuple):
    """The places along one axis that a scatter assigns to, in order."""

    axis: int
    start: int
    stop: int


def block_of(node: Scatter, x: Value, indices: Value) -> Block:
    require(node.reduction == "none" and indices.data is not None, "it doesn't assign to fixed places")
    require(0 < x.size <= MOST_TRACED and indices.size and x.rank, "the tensor is empty, or too large to follow")
    numbers = np.arange(x.size).reshape(x.shape)
    with declining():
        written = numbers[node.places(x.shape, indices.array)].ravel()
    first, last = np.unravel_index(written[0], x.shape), np.unravel_index(written[-1], x.shape)
    axis = next((a for a, length in enumerate(x.shape) if last[a] - first[a] + 1 != length), 0)
    block = Block(axis, int(first[axis]), int(last[axis]) + 1)
    fills = np.array_equal(written, numbers.take(range(block.start, block.stop), axis).ravel())
    require(fills, "the places are not one block along one axis")
    return block


def _assigned(x: Value, row: int, updates: Value) -> Value:
    return ScatterNDParameters()(x, constant([[row]]), updates)


class ReadPastScatter(Matcher):
    """What an assignment to a slice leaves alone is read from the tensor before it."""

    group = "cleanup"
    _scatter = "Scatter(x, const(indices), _, node=write, shared=True)"
    pattern = f"Slice({_scatter}, node=cut) | Gather({_scatter}, const(picked), node=pick)"

    def replace(
        self,
        x: Value,
        indices: Value,
        write: Scatter,
        cut: SliceParameters | None,
        pick: GatherParameters,
        picked: Value,
    ) -> Value:
        block = block_of(write, x, indices)
        require(cut or pick.axis == block.axis, "it reads across the assignment")
        read = np.array(cut.ranges[block.axis]) if cut else picked.array % x.shape[block.axis]
        require(not ((block.start <= read) & (read < block.stop)).any(), "it reads what was assigned")
        return cut(x) if cut else pick(x, picked)

    def examples(self, build: Builder) -> Examples:
        updated = _assigned(build.input(3, 4), 1, reshaped(row := build.input(4), (1, row.size)))
        yield sliced(updated, slice(None, None, 2)), GatherParameters(0)(updated, constant(-1))


class ScattersToConcat(Matcher):
    """Assignments to slices that together overwrite a tensor are a concatenation."""

    group = "cleanup"
    pattern = Chain(Scatter, "x", "writes", least=1, most=16)

    def replace(self, x: Value, writes: tuple[Link, ...]) -> Value:
        require(sum(link.operands[2].size for link in writes) == x.size, "they don't write each element once")
        blocks = sorted(
            (
                (block_of(link.node, x, link.operands[1]), link.operands[2])
                for link in writes
                if isinstance(link.node, Scatter)
            ),
            key=lambda pair: pair[0],
        )
        axis = blocks[0][0].axis
        adjoin = all(first.stop == second.start and second.axis == axis for (first, _), (second, _) in pairwise(blocks))
        require(adjoin, "the blocks overlap, or lie along different axes")
        return concat([reshaped(part, with_length(x.shape, axis, b.stop - b.start)) for b, part in blocks], axis)

    def examples(self, build: Builder) -> Examples:
        yield _assigned(_assigned(build.input(2, 4), 1, build.input(1, 4)), 0, build.input(1, 4))
