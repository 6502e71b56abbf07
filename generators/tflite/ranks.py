"""Ways to write a layer that has more axes than a kernel takes."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby

from graphrewrite.core.node import Value
from graphrewrite.core.types import Shape
from graphrewrite.matchers.building import raised
from graphrewrite.ops.movement import ExpandParameters, reshape

MOST_AXES = 4
"""The rank that all of TensorFlow Lite Micro's kernels take, with or without CMSIS-NN."""


def axis_by_axis(x: Value, axes: Iterable[int], change: Callable[[Value, int], Value]) -> Value:
    """Calls `change(view, axis)` for each axis in turn. The view has rank 3, with that axis in the middle."""
    for axis in axes:
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        changed = change(reshape(x, (math.prod(before), x.shape[axis], math.prod(after))), axis)
        x = reshape(changed, (*before, changed.shape[1], *after))
    return x


def expanded(x: Value, shape: Shape) -> Value:
    return reshape(x, shape) if x.size == math.prod(shape) else ExpandParameters(shape)(x)


def with_axes_merged(operands: Sequence[Value], shape: Shape, most: int) -> list[Value]:
    """Operands that broadcast to the shape, in at most so many axes. Neighbours that broadcast alike become one."""
    shapes = [raised(x.shape, len(shape)) for x in operands]
    axes = (axis for axis, length in enumerate(shape) if length != 1)
    runs = [list(run) for _, run in groupby(axes, lambda axis: [own[axis] == 1 for own in shapes])]
    if len(runs) > most:
        return [reshape(expanded(x, shape), [-1]) for x in operands]
    merged = ([math.prod(own[axis] for axis in run) for run in runs] for own in shapes)
    return [reshape(x, own) for x, own in zip(operands, merged, strict=True)]
