"""Operators that move elements and compute nothing."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from graphrewrite.core import limits
from graphrewrite.core.dimensions import (
    Dim,
    Undecided,
    as_length,
    at_least,
    below,
    common,
    differ,
    greater,
    is_symbolic,
    lesser,
    never_below,
    shapes_differ,
    substituted,
    symbols_in,
    unless_empty,
)
from graphrewrite.core.errors import ModelError, check
from graphrewrite.core.intervals import Interval, hull
from graphrewrite.core.node import Noise, Parameters, Permuted, Value, operator
from graphrewrite.core.types import Array, Axes, QRec, Shape, TensorType
from graphrewrite.ops.axes import check_axes, normalized, permute, reshaped_axis, stretches, with_length

Pads: TypeAlias = tuple[tuple[int, int], ...]
"""Before and after, for each axis."""
PadMode: TypeAlias = Literal["constant", "reflect", "symmetric", "edge", "wrap"]

PAST_THE_END = 2**63 - 1
_LONG = 2**24
"""A length at which no bound of a slice is clamped."""


@operator
class Movement(Parameters):
    """Trait: every element of a result is an element of an operand, so any unary function can cross it."""

    selects = monotone = homogeneous = odd = passes_offset = True
    noise = Noise.KEPT


@operator
class Rearrangement(Movement):
    """Trait: its one result takes each element of its one operand at most once, so it is never larger."""


@operator
class Cut(Parameters):
    """Trait: its results are parts of its first operand."""

    def spans_of(self, port: int, operands: Sequence[Value]) -> "list[Span] | None":
        """The indices that a result has along each axis of that operand, if they are known and evenly spaced."""
        raise NotImplementedError


@operator
class Ordered(Parameters):
    """Trait: it may part, repeat or add elements, but leaves them in their order."""

    def is_noop(self, qrec: QRec) -> bool:
        return True


def moved_type(x: TensorType, shape: Shape) -> TensorType:
    """The type of x's elements in another arrangement, which scales along an axis would not follow."""
    check(not x.per_channel, "it can't move a tensor that has a scale for each channel")
    return x.with_shape(shape)


@operator
class IdentityParameters(Movement, Ordered):
    """A copy."""

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, qrec: QRec, x: Array) -> Array:
        return x

    def permuted(self, perm: Axes, qrec: QRec) -> Permuted:
        return Permuted(self, (perm,), (perm,))


@operator
class ReshapeParameters(Rearrangement):
    """The same elements, in the same order, in another shape. Squeezing and flattening are reshapes."""

    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        if differ(math.prod(self.shape), x.size):
            raise ModelError(f"{x} can't be reshaped to {list(self.shape)}")
        axis = reshaped_axis(x.shape, self.shape, x.qtype.axis) if x.qtype and x.qtype.axis is not None else None
        if x.qtype and axis is not None:
            return TensorType.quantized(self.shape, x.qtype.along(axis))
        return moved_type(x, self.shape)

    def evaluate(self, qrec: QRec, x: Array) -> Array:
        return x.reshape(self.shape)

    def axis_after(self, axis: int, qrec: QRec) -> int | None:
        return reshaped_axis(qrec.inputs[0].shape, self.shape, axis)


@operator
class TransposeParameters(Rearrangement):
    """Axis i of the result is axis perm[i] of the operand."""

    perm: Axes

    def infer(self, x: TensorType) -> TensorType:
        if sorted(self.perm) != list(range(x.rank)):
            raise ModelError(f"{list(self.perm)} is no permutation of the axes of {x}")
        qtype = x.qtype.along(self.perm.index(x.qtype.axis)) if x.qtype and x.qtype.axis is not None else x.qtype
        return TensorType(permute(x.shape, self.perm), x.dtype, qtype)

    def evaluate(self, qrec: QRec, x: Array) -> Array:
        return x.transpose(self.perm)

    def axis_after(self, axis: int, qrec: QRec) -> int:
        return self.perm.index(axis)


class Span(NamedTuple):
    """Like a `range`, but any of its numbers may be symbolic."""

    start: int
    size: int
    step: int = 1

    @staticmethod
    def of(part: slice, length: int) -> "Span":
        """What a slice takes from an axis, by Python's rules."""
        if not is_symbolic([part.start, part.stop, length]):
            taken = range(length)[part]
            return Span(taken.start if taken else 0, len(taken), taken.step if len(taken) > 1 else 1)
        step, length = int(part.step or 1), at_least(length, 0)
        first, last = (0, length) if step > 0 else (-1, length - 1)

        def place(index: int | None, default: int) -> int:
            if index is None:
                return default
            if type(index) is not Dim and abs(index) >= limits.MAX_TENSOR_ELEMENTS - 1:
                return last if index > 0 else first
            index = unless_empty(as_length(index))
            return lesser(index, last) if never_below(index, 0) else greater(index + length, first)

        start, stop = place(part.start, first if step > 0 else last), place(part.stop, last if step > 0 else first)
        distance = greater(stop - start if step > 0 else start - stop, 0)
        return Span(start, (distance + abs(step) - 1) // abs(step), step)

    def bounds(self, length: int) -> tuple[int, int]:
        """The start and stop of a slice that takes it. On a symbolic axis they are constants where those will do."""
        if not self.size:
            return 0, 0
        start, stop = self.start, self.start + self.size * self.step
        if not is_symbolic([*self, length]):
            return start, -PAST_THE_END if stop < 0 else stop
        long = {factor.name: _LONG for factor in symbols_in([*self, length])}

        def guesses(index: int) -> list[int]:
            at, whole = substituted(index, long), substituted(length, long)
            # A stop may lie anywhere within a step of the last index.
            near = [at - slack * (1 if self.step > 0 else -1) for slack in range(min(abs(self.step), 64))]
            counted = [each if each < _LONG // 64 else each - whole for each in near]
            return [*(each for each in counted if abs(each) < _LONG // 64), PAST_THE_END, -PAST_THE_END, index]

        for first, last in product(guesses(start), guesses(stop)):
            # Formats disagree on a backward slice that starts before its axis.
            agreed = self.step > 0 or never_below(first, -1) or never_below(first + length, 0)
            with suppress(Undecided):
                if agreed and Span.of(slice(first, last, self.step), length) == self:
                    return first, last
        if self.step > 0 or never_below(stop, 0):
            return start, stop
        # Only a stop that counts from the end can lie before the first index. An empty slice goes from 0 to 0.
        filled = lesser(self.size, 1)
        return start * filled, (stop - length) * filled

    def in_shape(self, shape: Shape, axis: int) -> list["Span"]:
        """It on one axis, and all of the others."""
        return [self if at == axis else Span(0, length) for at, length in enumerate(shape)]

    @property
    def last(self) -> int:
        return self.start + (self.size - 1) * self.step

    def shifted(self, by: int) -> "Span":
        return self._replace(start=self.start + by)

    def within(self, length: int) -> bool:
        """Whether it is certain that an axis of this length has all of its indices."""
        low, high = (self.start, self.last) if self.step > 0 else (self.last, self.start)
        return not self.size or (never_below(low, 0) and below(high, length))


@operator
class SliceParameters(Rearrangement, Cut):
    """Along each axis, `sizes` elements from `starts` on, `steps` apart. `shape` may drop or add unit axes."""

    starts: tuple[int, ...]
    sizes: Shape
    steps: tuple[int, ...]
    shape: Shape | None = None

    @classmethod
    def of(cls, spans: Sequence[Span], shape: Shape | None = None) -> Self:
        return cls(tuple(s.start for s in spans), tuple(s.size for s in spans), tuple(s.step for s in spans), shape)

    @property
    def spans(self) -> list[Span]:
        return list(map(Span, self.starts, self.sizes, self.steps))

    def spans_of(self, port: int, operands: Sequence[Value]) -> list[Span]:
        return self.spans

    @property
    def ranges(self) -> list[range]:
        """The indices that it takes along each axis."""
        axes = zip(self.starts, self.sizes, self.steps, strict=True)
        return [range(start, start + size * step, step) for start, size, step in axes]

    def infer(self, x: TensorType) -> TensorType:
        check(len(self.starts) == len(self.sizes) == len(self.steps) == x.rank, "a slice needs a range for each axis")
        for start, size, step, length in zip(self.starts, self.sizes, self.steps, x.shape, strict=True):
            ends = (start, start + (size - 1) * step) if size else ()
            if not step or any(below(end, 0) or below(length - 1, end) for end in ends):
                raise ModelError(f"the slice reaches outside {x}")
        fits = self.shape is None or not differ(math.prod(self.shape), math.prod(self.sizes))
        check(fits, "the slice doesn't fit its shape")
        return moved_type(x, self.sizes if self.shape is None else self.shape)

    def evaluate(self, qrec: QRec, x: Array) -> Array:
        from_start = x[tuple(slice(start, None, step) for start, step in zip(self.starts, self.steps, strict=True))]
        return np.asarray(from_start[tuple(map(slice, self.sizes))]).reshape(qrec.output.shape)

    def permuted(self, perm: Axes, qrec: QRec) -> Permuted | None:
        if qrec.output.shape != self.sizes:
            return None
        starts, sizes, steps = (permute(items, perm) for items in (self.starts, self.sizes, self.steps))
        return Permuted(self.but(starts=starts, sizes=sizes, steps=steps, shape=None), (perm,), (perm,))


@operator
class ConcatParameters(Movement, Ordered):
    """Its operands, end to end along an axis. They all have one element type and quantization."""

    axis: int

    def infer(self, *parts: TensorType) -> TensorType:
        check(parts, "there is nothing to concatenate")
        first = parts[0]
        check_axes([self.axis], first.rank)
        shape = first.shape
        for part in parts:
            other = with_length(part.shape, self.axis, shape[self.axis])
            if part.rank != first.rank or shapes_differ(other, shape) or part.with_shape(first.shape) != first:
                raise ModelError(f"{first} and {part} differ in type, in quantization or off axis {self.axis}")
            shape = shape if other == shape else tuple(map(common, zip(shape, other, strict=True)))
        return moved_type(first, with_length(shape, self.axis, sum(part.shape[self.axis] for part in parts)))

    def evaluate(self, qrec: QRec, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def permuted(self, perm: Axes, qrec: QRec) -> Permuted:
        return Permuted(self.but(axis=perm.index(self.axis)), (perm,) * len(qrec.inputs), (perm,))


@operator
class SplitParameters(Movement, Cut, Ordered):
    """Consecutive pieces of these sizes along an axis."""

    axis: int
    sizes: tuple[int, ...]

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        check_axes([self.axis], x.rank)
        if not self.sizes or differ(sum(self.sizes), x.shape[self.axis]):
            raise ModelError(f"pieces of {list(self.sizes)} don't make up {x}")
        return tuple(moved_type(x, with_length(x.shape, self.axis, size)) for size in self.sizes)

    def evaluate(self, qrec: QRec, x: Array) -> list[Array]:
        return np.split(x, np.cumsum(self.sizes[:-1], dtype=np.int64), self.axis)

    def permuted(self, perm: Axes, qrec: QRec) -> Permuted:
        return Permuted(self.but(axis=perm.index(self.axis)), (perm,), (perm,) * len(self.sizes))

    def spans_of(self, port: int, operands: Sequence[Value]) -> list[Span]:
        return Span(sum(self.sizes[:port]), self.sizes[port]).in_shape(operands[0].shape, self.axis)


@operator
class ExpandParameters(Movement, Ordered):
    """A broadcast to a shape."""

    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        check(not stretches(self.shape, x.shape), f"{x} doesn't broadcast to {list(self.shape)}")
        return moved_type(x, self.shape)

    def evaluate(self, qrec: QRec, x: Array) -> Array:
        return np.broadcast_to(x, self.shape)

    def permuted(self, perm: Axes, qrec: QRec) -> Permuted | None:
        fits = len(perm) == len(self.shape)
        return Permuted(self.but(shape=permute(self.shape, perm)), (perm,), (perm,)) if fits else None


@operator
class TileParameters(Movement, Ordered):
    """The whole tensor, repeated along each axis."""

    repeats: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        check(len(self.repeats) == x.rank, f"{list(self.repeats)} is not one count for each axis of {x}")
        return moved_type(x, tuple(length * count for length, count in zip(x.shape, self.repeats, strict=True)))

    def evaluate(self, qrec: QRec, x: Array) -> Array:
        return np.tile(x, self.repeats)

    def permuted(self, perm: Axes, qrec: QRec) -> Permuted:
        return Permuted(self.but(repeats=permute(self.repeats, perm)), (perm,), (perm,))


@operator
class PadParameters(Ordered):
    """A border of one real `value`, or of the tensor's own elements, in numpy's modes.

    It is no Movement, since a unary function would change the value.
    """

    pads: Pads
    mode: PadMode = "constant"
    value: float = 0.0

    selects = monotone = True

    @property
    def homogeneous(self) -> bool:
        return self.value == 0

    def infer(self, x: TensorType) -> TensorType:
        if len(self.pads) != x.rank or any(below(side, 0) for sides in self.pads for side in sides):
            raise ModelError(f"the pads don't fit {x}")
        check(self.mode == "constant" or x.size, "an empty tensor has nothing to pad with")
        return moved_type(x, tuple(length + sum(pad) for length, pad in zip(x.shape, self.pads, strict=True)))

    def evaluate(self, qrec: QRec, x: Array) -> Array:
        qtype = qrec.output.qtype
        fill: dict[str, Any] = {"constant_values": qtype.quantize(self.value) if qtype else self.value}
        return np.pad(x, self.pads, self.mode, **(fill if self.mode == "constant" else {})) if x.ndim else x

    def permuted(self, perm: Axes, qrec: QRec) -> Permuted:
        return Permuted(self.but(pads=permute(self.pads, perm)), (perm,), (perm,))

    def axis_after(self, axis: int, qrec: QRec) -> int | None:
        return None if any(self.pads[axis]) else axis

    def bounds(self, qrec: QRec, *operands: Interval) -> Interval:
        return hull(*operands).including(self.value) if self.mode == "constant" else hull(*operands)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    """One length may be -1, for whatever is left."""
    lengths = [at_least(as_length(length), 0) for length in shape]
    if -1 in lengths:
        size = math.prod(at_least(length, 0) for length in x.shape)
        rest = size // (math.prod(length for length in lengths if length != -1) or 1)
        lengths = [rest if length == -1 else length for length in lengths]
    return ReshapeParameters(tuple(lengths))(x)


def transpose(x: Value, perm: Sequence[int]) -> Value:
    return TransposeParameters(tuple(map(int, perm)))(x)


def sliced(x: Value, *ranges: slice) -> Value:
    """x[ranges], with Python's rules for bounds. Axes with no range are taken whole."""
    check(len(ranges) <= x.rank and all(part.step != 0 for part in ranges), f"the slice doesn't fit {x.type}")
    whole = [slice(None)] * (x.rank - len(ranges))
    return SliceParameters.of(list(map(Span.of, [*ranges, *whole], x.shape)))(x)


def sliced_along(x: Value, axis: int, start: int | None, stop: int | None, step: int | None = None) -> Value:
    return sliced(x, *[slice(None)] * axis, slice(start, stop, step))


def picked(x: Value, axis: int, index: int) -> Value:
    """The slice at one index, without that axis."""
    return reshape(sliced_along(x, axis, index, index + 1), x.shape[:axis] + x.shape[axis + 1 :])


def swapped(x: Value) -> Value:
    """The transpose of each matrix in a stack."""
    check(x.rank >= 2, f"{x.type} is not a matrix")
    return transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))


def unsqueezed(x: Value, axis: int) -> Value:
    axis = normalized(axis, x.rank + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def stack(parts: Sequence[Value], axis: int) -> Value:
    return concat([unsqueezed(part, axis) for part in parts], axis)


def unstacked(x: Value, axis: int = 0) -> list[Value]:
    return [reshape(part, x.shape[:axis] + x.shape[axis + 1 :]) for part in split(x, axis, [1] * x.shape[axis])]


def concat(parts: Sequence[Value], axis: int) -> Value:
    check(parts, "there is nothing to concatenate")
    return ConcatParameters(normalized(axis, parts[0].rank))(*parts)


def split(x: Value, axis: int, sizes: Sequence[int]) -> tuple[Value, ...]:
    return SplitParameters(normalized(axis, x.rank), tuple(map(as_length, sizes))).apply(x)


def pad(x: Value, pads: Sequence[Sequence[int]], mode: PadMode = "constant", value: float = 0.0) -> Value:
    return PadParameters(tuple((as_length(before), as_length(after)) for before, after in pads), mode, value)(x)
