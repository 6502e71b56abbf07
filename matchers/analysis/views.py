"""Where a value's elements lie in an earlier tensor, through any reshapes, transposes, slices and broadcasts."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from graphrewrite.core.dimensions import Undecided
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Declined, require
from graphrewrite.core.node import Value
from graphrewrite.core.types import Shape
from graphrewrite.ops.axes import permute
from graphrewrite.ops.movement import Cut, ExpandParameters, ReshapeParameters, TransposeParameters

_MOVES = ReshapeParameters, TransposeParameters, ExpandParameters, Cut
_MOST_MOVES = 12

Run = tuple[int, int]
"""A number of elements, and the distance between them."""


def joined(runs: Iterable[Run]) -> list[Run]:
    """The same elements in the same order, in the fewest runs."""
    result: list[Run] = []
    for count, stride in runs:
        if result and result[-1][1] == count * stride:
            result[-1] = result[-1][0] * count, stride
        elif count != 1:
            result.append((count, stride))
    return result


def _divides(part: int, whole: int) -> bool:
    return part != 0 and whole // part * part == whole


class View(NamedTuple):
    """Places in a flat tensor: the first one, and for each axis the nested runs that it steps through."""

    offset: int
    axes: Sequence[list[Run]]

    @staticmethod
    def of(shape: Shape) -> "View":
        axes, stride = [], 1
        for length in reversed(shape):
            axes.append(joined([(length, stride)]))
            stride *= length
        return View(0, axes[::-1])

    @property
    def runs(self) -> list[Run]:
        return joined(chain(*self.axes))

    def reshaped(self, shape: Shape) -> "View":
        left, axes = self.runs, []
        for length in reversed(shape):
            runs: list[Run] = []
            while length != 1:
                require(left, "the sizes may differ")
                count, stride = left.pop()
                if not _divides(count, length):
                    require(_divides(length, count), "an axis ends within a run")
                    left.append((count // length, stride * length))
                    count = length
                runs.insert(0, (count, stride))
                length //= count
            axes.append(runs)
        require(not left, "the sizes may differ")
        return View(self.offset, axes[::-1])

    def cut(self, axis: int, start: int, size: int, step: int = 1) -> "View":
        require(len(runs := joined(self.axes[axis])) == 1, "the axis has uneven steps")
        axes = [*self.axes[:axis], joined([(size, step * runs[0][1])]), *self.axes[axis + 1 :]]
        return View(self.offset + start * runs[0][1], axes)

    def after(self, value: Value, operands: Sequence[Value]) -> "View":
        """The view of a value, given this one of its first operand."""
        node, shape, view = value.node, operands[0].shape, self
        if isinstance(node, TransposeParameters):
            return View(self.offset, permute(self.axes, node.perm))
        if isinstance(node, ExpandParameters):
            require(len(shape) == value.rank, "it adds axes")
            lengths = zip(self.axes, shape, value.shape, strict=True)
            require(all(old in (1, new) for old, new in zip(shape, value.shape, strict=True)), "a symbol may stretch")
            return View(self.offset, [runs if old == new else [(new, 0)] for runs, old, new in lengths])
        if isinstance(node, Cut):
            spans = node.spans_of(value.port, operands) or []
            require(spans and all(span.step > 0 for span in spans), "it takes no ascending elements")
            for axis, span in enumerate(spans):
                view = view if span == (0, shape[axis], 1) else view.cut(axis, *span)
        return view.reshaped(value.shape)


class Source(NamedTuple):
    value: Value
    view: View
    moves: int
    """How many nodes lie between it and the value that it is a source of."""


def sources(graph: NNGraph, value: Value) -> Iterator[Source]:
    """The tensors that the value is a view of, the earliest first and itself last. Nothing else needs those between."""
    path = [value]
    while len(path) <= _MOST_MOVES and isinstance(path[-1].node, _MOVES) and not graph.is_output(path[-1]):
        users = graph.users(path[-1])
        if len(users) > 1 and not all(isinstance(user, Cut) for user in users):
            break
        path.append(graph.operands(path[-1].node)[0])
    for moves in reversed(range(len(path))):
        with suppress(Declined, Undecided):
            yield Source(path[moves], _view_along(graph, path[: moves + 1]), moves)


def common_views(graph: NNGraph, *values: Value) -> tuple[Value, list[View]]:
    """The latest tensor that all of the values are views of, and their views."""
    paths = [[value] for value in values]
    for path in paths:
        while len(path) <= _MOST_MOVES and isinstance(path[-1].node, _MOVES):
            path.append(graph.operands(path[-1].node)[0])
    common = [value for value in paths[0] if all(value in path for path in paths)]
    require(common, "they are not parts of one tensor")
    return common[0], [_view_along(graph, path[: path.index(common[0]) + 1]) for path in paths]


def _view_along(graph: NNGraph, path: Sequence[Value]) -> View:
    """The first value as a view of the last. Each is the first operand of the one before it."""
    view = View.of(path[-1].shape)
    for moved in reversed(path[:-1]):
        view = view.after(moved, graph.operands(moved.node))
    return view
