"""Slices, gathers and pads."""

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Declined, Examples, Matcher, require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.matchers.building import reshaped
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.movement import ConcatParameters, PadParameters, SliceParameters, concat, pad, sliced


def slice_of(x: Value, ranges: list[range], like: Value) -> Value:
    """Those indices of x, in the other value's shape."""
    require(like.size, "the slice is empty")
    starts, sizes = tuple(taken.start for taken in ranges), tuple(map(len, ranges))
    if sizes == x.shape and not any(starts):
        return reshaped(x, like.shape)
    steps = tuple(taken.step if len(taken) > 1 else 1 for taken in ranges)
    return SliceParameters(starts, sizes, steps, None if sizes == like.shape else like.shape)(x)


def _shifted(taken: range, by: int) -> range:
    return range(taken.start + by, taken.stop + by, taken.step)


def _within(taken: range, length: int) -> bool:
    return not taken or (0 <= taken[0] < length and 0 <= taken[-1] < length)


class RemoveNoopSlice(Matcher):
    """A slice that takes everything, in order, does nothing. If it drops axes, it is a reshape."""

    group = "cleanup"
    pattern = "y := Slice(x, node=node)"

    def replace(self, x: Value, node: SliceParameters, y: Value) -> Value:
        require(node.sizes == x.shape, "it leaves elements out")
        require(not any(node.starts), "it reverses an axis")
        return reshaped(x, y.shape)

    def examples(self, build: Builder) -> Examples:
        x = build.input(1, 4, 3)
        yield sliced(x, slice(None), slice(0, 1000))
        yield SliceParameters((0, 0, 0), x.shape, (1, 1, 1), x.shape[1:])(x)


class GatherToSlice(Matcher):
    """Evenly spaced indices are a slice, and all of them in order are a reshape."""

    group = "cleanup"
    pattern = "y := Gather(x, const(indices), node=node)"

    def replace(self, x: Value, indices: Value, node: GatherParameters, y: Value) -> Value:
        length = x.shape[node.axis]
        require(indices.rank == 1 or indices.size == length, "it changes the rank too, which a slice does in two steps")
        picked = indices.array.astype(np.int64).ravel()
        require(y.size and ((-length <= picked) & (picked < length)).all(), "an index is missing or out of range")
        picked %= length
        steps = set(np.diff(picked).tolist()) or {1}
        require(len(steps) == 1 and 0 not in steps, "the indices are not evenly spaced")
        ranges = list(map(range, x.shape))
        ranges[node.axis] = range(picked[0], picked[-1] + min(steps), min(steps))
        return slice_of(x, ranges, y)

    def examples(self, build: Builder) -> Examples:
        yield GatherParameters(1)(build.input(2, 6), constant([-2, 2, 0]))
        yield GatherParameters(0)(build.input(1, 6), constant(0))


class MergeSlices(Matcher):
    """A slice of a slice is one."""

    group = "cleanup"
    pattern = "y := Slice(part := Slice(x, node=inner, shared=True), node=outer)"

    def replace(self, x: Value, inner: SliceParameters, part: Value, outer: SliceParameters, y: Value) -> Value:
        require(part.shape == inner.sizes, "the first slice drops axes")
        axes = zip(inner.ranges, outer.starts, outer.sizes, outer.steps, strict=True)
        return slice_of(x, [taken[start::step][:size] for taken, start, size, step in axes], y)

    def examples(self, build: Builder) -> Examples:
        part = sliced(build.input(8, 6), slice(1, None, 2), slice(None, None, -1))
        yield sliced(part, slice(None, None, -2), slice(1, 4))


class SliceOfConcat(Matcher):
    """A slice that lies within one part of a concatenation is a slice of that part."""

    group = "cleanup"
    pattern = "y := Slice(Concat(*parts, node=joint, shared=True), node=node)"

    def replace(self, parts: tuple[Value, ...], joint: ConcatParameters, node: SliceParameters, y: Value) -> Value:
        ranges = node.ranges
        for part in parts:
            if _within(ranges[joint.axis], part.shape[joint.axis]):
                return slice_of(part, ranges, y)
            ranges[joint.axis] = _shifted(ranges[joint.axis], -part.shape[joint.axis])
        raise Declined("the slice takes from several parts")

    def examples(self, build: Builder) -> Examples:
        x = build.input(2, 4)
        yield sliced(concat([x, build.input(2, 4)], 1), slice(1), slice(x.shape[1] + 1, None))


class SliceOfPad(Matcher):
    """A slice that leaves out the border is a slice of what was padded."""

    group = "cleanup"
    pattern = "y := Slice(Pad(x, node=border, shared=True), node=node)"

    def replace(self, x: Value, border: PadParameters, node: SliceParameters, y: Value) -> Value:
        ranges = [_shifted(taken, -before) for taken, (before, _) in zip(node.ranges, border.pads, strict=True)]
        require(all(map(_within, ranges, x.shape)), "the slice takes some of the border")
        return slice_of(x, ranges, y)

    def examples(self, build: Builder) -> Examples:
        yield sliced(pad(build.input(2, 4), [(1, 0), (1, 2)]), slice(1, None), slice(2, -2))


class MergePads(Matcher):
    """Two borders of the same constant, or of the edge's elements, are one."""

    group = "cleanup"
    pattern = "Pad(Pad(x, node=inner), node=outer)"

    def replace(self, x: Value, inner: PadParameters, outer: PadParameters) -> Value:
        require((inner.mode, inner.value) == (outer.mode, outer.value), "the borders differ")
        pairs = list(zip(inner.pads, outer.pads, strict=True))
        apart = not any(any(first) and any(second) for first, second in pairs)
        require(apart or inner.mode in ("constant", "edge"), "the second border would mirror the first")
        return outer.but(pads=tuple((first[0] + second[0], first[1] + second[1]) for first, second in pairs))(x)

    def examples(self, build: Builder) -> Examples:
        x = build.input(3, 4)
        yield pad(pad(x, [(1, 0), (1, 2)]), [(1, 1), (0, 0)])
        yield pad(pad(x, [(1, 1), (0, 0)], "reflect"), [(0, 0), (2, 1)], "reflect")
