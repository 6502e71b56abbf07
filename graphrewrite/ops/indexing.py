"""Operators that take or give indices."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from graphrewrite.core.dimensions import below, shapes_differ
from graphrewrite.core.errors import ModelError, check
from graphrewrite.core.intervals import Interval
from graphrewrite.core.node import Parameters, Permuted, Singularity, Value, operator
from graphrewrite.core.types import INT64, Array, Axes, DType, QRec, Shape, TensorType
from graphrewrite.ops.axes import check_axes, with_length, without
from graphrewrite.ops.movement import Cut, Span, moved_type

Combination: TypeAlias = Literal["none", "add", "mul", "max", "min"]
"""How an update meets the element that is there. With "none" it takes its place."""

_COMBINE = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _inside(indices: Array, length: int) -> Array:
    check(((-length <= indices) & (indices < length)).all(), f"an index is outside an axis of length {length}")
    return indices


def _check_elements(x: TensorType, indices: TensorType, axis: int) -> None:
    check_axes([axis], x.rank)
    check(indices.dtype.is_integer and indices.rank == x.rank, f"{indices} can't index the elements of {x}")
    others = with_length(indices.shape, axis, 0)
    check(not any(map(below, x.shape, others)), f"{indices} reaches outside {x}")


def _element_places(x: Shape, indices: Array, axis: int) -> tuple[Array, ...]:
    grid = np.indices(indices.shape, sparse=True)
    return (*grid[:axis], _inside(indices, x[axis]), *grid[axis + 1 :])


def _slices_shape(x: TensorType, indices: TensorType, batch: int = 0) -> Shape:
    fits = indices.dtype.is_integer and 0 <= batch < indices.rank and 0 < indices.shape[-1] <= x.rank - batch
    check(
        fits and not shapes_differ(x.shape[:batch], indices.shape[:batch]), f"{indices} can't index the slices of {x}"
    )
    return indices.shape[:-1] + x.shape[batch + indices.shape[-1] :]


def _fits(updates: TensorType, x: TensorType, shape: Shape) -> bool:
    return updates == x.with_shape(updates.shape) and not shapes_differ(updates.shape, shape)


def _slice_places(x: Shape, indices: Array, batch: int = 0) -> tuple[Array, ...]:
    grid = np.indices(indices.shape[:-1], sparse=True)
    return (*grid[:batch], *map(_inside, np.moveaxis(indices, -1, 0), x[batch:]))


@operator
class GatherParameters(Cut):
    """The slices of x along an axis that the indices pick. A negative index counts from the end."""

    axis: int

    selects = True
    index_ports = (1,)

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        check_axes([self.axis], x.rank)
        check(indices.dtype.is_integer, f"indices can't be {indices.dtype}")
        return moved_type(x, (*x.shape[: self.axis], *indices.shape, *x.shape[self.axis + 1 :]))

    def evaluate(self, qrec: QRec, x: Array, indices: Array) -> Array:
        return np.asarray(x.take(_inside(indices, x.shape[self.axis]), self.axis))

    def permuted(self, perm: Axes, qrec: QRec) -> Permuted | None:
        results = {0: without(perm, [self.axis]), 1: perm}
        if (rank := qrec.inputs[1].rank) not in results or len(perm) != qrec.inputs[0].rank:
            return None
        return Permuted(self.but(axis=perm.index(self.axis)), (perm, None), (results[rank],))

    def spans_of(self, port: int, operands: Sequence[Value]) -> list[Span] | None:
        x, index = operands
        if index.data is None or not index.size:
            return None
        indices, length = index.data.astype(np.int64).ravel(), x.shape[self.axis]
        if type(length) is int:
            indices = indices + length * (indices < 0)
        start, steps = int(indices[0]), np.diff(indices)
        if steps.size and not (type(length) is int and steps[0] and (steps == steps[0]).all()):
            return None
        picked = Span(start if type(length) is int else start + length * (start < 0), indices.size, *steps[:1].tolist())
        return picked.in_shape(x.shape, self.axis) if type(length) is not int or picked.within(length) else None


@operator
class GatherElementsParameters(Parameters):
    """For each index, the element of x at the index's own place, but for one axis, where it is at the index."""

    axis: int

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        _check_elements(x, indices, self.axis)
        return moved_type(x, indices.shape)

    def evaluate(self, qrec: QRec, x: Array, indices: Array) -> Array:
        return x[_element_places(x.shape, indices, self.axis)]


@operator
class GatherNDParameters(Parameters):
    """The slices of x that the rows of the indices name. The first `batch_dims` axes of both run together."""

    batch_dims: int = 0

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        return moved_type(x, _slices_shape(x, indices, self.batch_dims))

    def evaluate(self, qrec: QRec, x: Array, indices: Array) -> Array:
        return np.asarray(x[_slice_places(x.shape, indices, self.batch_dims)])


@operator
class Scatter(Parameters):
    """Trait: a copy of x with updates applied in order. Operands: x, indices, updates."""

    reduction: Combination = "none"

    def places(self, x: Shape, indices: Array) -> tuple[Array, ...]:
        """The numpy index that picks what the updates go to."""
        raise NotImplementedError

    def evaluate(self, qrec: QRec, x: Array, indices: Array, updates: Array) -> Array:
        result = x.copy()
        if self.reduction == "none":
            result[self.places(x.shape, indices)] = updates
        else:
            _COMBINE[self.reduction].at(result, self.places(x.shape, indices), updates)
        return result


@operator
class ScatterElementsParameters(Scatter):
    """Updates the elements that GatherElements would read."""

    axis: int = 0

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        _check_elements(x, indices, self.axis)
        check(_fits(updates, x, indices.shape), f"updates {updates} don't fit {x} and its indices {indices}")
        return x

    def places(self, x: Shape, indices: Array) -> tuple[Array, ...]:
        return _element_places(x, indices, self.axis)


@operator
class ScatterNDParameters(Scatter):
    """Updates the slices that GatherND would read."""

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        check(_fits(updates, x, _slices_shape(x, indices)), f"updates {updates} don't fit {x} and {indices}")
        return x

    def places(self, x: Shape, indices: Array) -> tuple[Array, ...]:
        return _slice_places(x, indices)


@operator
class ArgMaxParameters(Parameters):
    """The index of the greatest element along an axis, or of the least. Among equals it is the first, or the `last`."""

    axis: int
    keep_dims: bool = False
    largest: bool = True
    last: bool = False
    dtype: DType = INT64

    other_kinds = ("ArgMin",)
    selects = True
    singularity = Singularity.TIE

    @property
    def kind(self) -> str:
        return "ArgMax" if self.largest else "ArgMin"

    def infer(self, x: TensorType) -> TensorType:
        check_axes([self.axis], x.rank)
        check(x.shape[self.axis], "an empty axis has no extreme")
        return TensorType(x.shape[: self.axis] + (1,) * self.keep_dims + x.shape[self.axis + 1 :], self.dtype)

    def evaluate(self, qrec: QRec, x: Array) -> Array:
        searched = np.flip(x, self.axis) if self.last else x
        found = (searched.argmax if self.largest else searched.argmin)(self.axis, keepdims=self.keep_dims)
        return np.asarray(x.shape[self.axis] - 1 - found if self.last else found)

    def permuted(self, perm: Axes, qrec: QRec) -> Permuted:
        result = perm if self.keep_dims else without(perm, [self.axis])
        return Permuted(self.but(axis=perm.index(self.axis)), (perm,), (result,))

    def bounds(self, qrec: QRec, *operands: Interval) -> None:
        """Its indices are not among its operand's elements."""


@operator
class TopKParameters(Parameters):
    """The k greatest elements along an axis, or the least, in order, and their indices. Equal ones keep their order."""

    axis: int
    k: int
    largest: bool = True
    dtype: DType = INT64

    selects = True
    singularity = Singularity.TIE

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        check_axes([self.axis], x.rank)
        if below(self.k, 0) or below(x.shape[self.axis], self.k):
            raise ModelError(f"{x} has no {self.k} elements along axis {self.axis}")
        shape = with_length(x.shape, self.axis, self.k)
        return moved_type(x, shape), TensorType(shape, self.dtype)

    def evaluate(self, qrec: QRec, x: Array) -> list[Array]:
        keys = (-x if x.dtype.kind == "f" else ~x) if self.largest else x
        indices = np.argsort(keys, self.axis, kind="stable").take(range(self.k), self.axis)
        return [np.take_along_axis(x, indices, self.axis), indices]

    def permuted(self, perm: Axes, qrec: QRec) -> Permuted:
        return Permuted(self.but(axis=perm.index(self.axis)), (perm,), (perm, perm))

    def bounds(self, qrec: QRec, *operands: Interval) -> None:
        """Its indices are not among its operand's elements."""
