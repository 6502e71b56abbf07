"""Arithmetic on shapes, axes and permutations."""

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import zip_longest
from typing import TypeVar

from graphrewrite.core.dimensions import Dim, greater, shapes_differ
from graphrewrite.core.errors import ModelError, check
from graphrewrite.core.types import Axes, Shape

Item = TypeVar("Item")


def normalized(axis: int, rank: int) -> int:
    """An axis that may count from the end, counted from the start. Operators hold only such axes."""
    check(-rank <= axis < rank, f"axis {axis} is outside rank {rank}")
    return int(axis) % rank


def check_axes(axes: Sequence[int], rank: int) -> None:
    if len(set(axes)) != len(axes) or not all(0 <= axis < rank for axis in axes):
        raise ModelError(f"axes {list(axes)} don't fit rank {rank}")


def broadcast(*shapes: Shape) -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    result = []
    for lengths in zip_longest(*map(reversed, shapes), fillvalue=1):
        stretched = set(lengths) - {1}
        if len(stretched) > 1:
            # A symbolic length is 1 or equal to the others, in any run that succeeds.
            stretched = {length for length in stretched if type(length) is not Dim} or {_longest(stretched)}
        if len(stretched) > 1:
            raise ModelError(f"shapes {' and '.join(str(list(shape)) for shape in shapes)} don't broadcast")
        result.append(stretched.pop() if stretched else 1)
    return tuple(reversed(result))


def _longest(lengths: Iterable[int]) -> int:
    return reduce(greater, sorted(lengths, key=str))


def stretches(shape: Shape, *others: Shape) -> bool:
    """Whether it is certain that broadcasting with the others doesn't leave this shape."""
    return shapes_differ(broadcast(shape, *others), shape)


def permute(items: Sequence[Item], perm: Axes) -> tuple[Item, ...]:
    return tuple([items[axis] for axis in perm])


def inverse(perm: Axes) -> Axes:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def moved(axes: Iterable[int], perm: Axes) -> Axes:
    """Where these axes are after the transpose."""
    return tuple(sorted(perm.index(axis) for axis in axes))


def without(perm: Axes, dropped: Sequence[int]) -> Axes:
    """The permutation among the axes that are left."""
    return inverse(inverse(tuple(axis for axis in perm if axis not in dropped)))


def reshaped_axis(before: Shape, after: Shape, axis: int) -> int | None:
    """Where an axis is after a reshape, unless that splits it or merges it with another."""
    place = math.prod(before[:axis]), before[axis]
    return next((at for at, length in enumerate(after) if (math.prod(after[:at]), length) == place), None)


def with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])
