"""Recognises the concatenations, splits and slices whose tensors could lie inside one another."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from graphrewrite.core.node import Parameters
from graphrewrite.core.types import Shape
from graphrewrite.generators.c.kernel import Layer
from graphrewrite.generators.c.plan.program import Subview, Tensor
from graphrewrite.ops.movement import ConcatParameters, SliceParameters, SplitParameters


def subviews_of(layer: Layer[Parameters], inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Subview]:
    """A subview for every part, or none at all."""
    match layer.op:
        case ConcatParameters(axis=axis):
            return _end_to_end(inputs, outputs[0], layer.outputs[0].shape, axis)
        case SplitParameters(axis=axis):
            return _end_to_end(outputs, inputs[0], layer.inputs[0].shape, axis)
        case SliceParameters(starts=starts, sizes=sizes, steps=steps) if set(steps) <= {1}:
            return _slice(outputs[0], inputs[0], layer.inputs[0].shape, starts, sizes)
    return []


def _end_to_end(parts: Sequence[Tensor], whole: Tensor, shape: Shape, axis: int) -> list[Subview]:
    runs = math.prod(shape[:axis])
    starts = itertools.accumulate((part.size // runs for part in parts), initial=0)
    return [_subview(part, whole, start, runs) for part, start in zip(parts, starts, strict=False)]


def _slice(part: Tensor, whole: Tensor, shape: Shape, starts: Shape, sizes: Shape) -> list[Subview]:
    axis = max((axis for axis in range(len(shape)) if sizes[axis] < shape[axis]), default=0)
    runs = math.prod(sizes[:axis])
    if runs not in (1, math.prod(shape[:axis])):
        return []
    first = sum(start * math.prod(shape[axis + 1 :]) for axis, start in enumerate(starts))
    return [_subview(part, whole, first * whole.dtype.itemsize, runs)]


def _subview(part: Tensor, whole: Tensor, offset: int, runs: int) -> Subview:
    return Subview(part, whole, offset, (part.count // runs, whole.count // runs) if runs > 1 else None)
