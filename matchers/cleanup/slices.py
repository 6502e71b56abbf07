"""Slices, gathers and pads."""

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Declined, Examples, Matcher, require
from graphrewrite.core.node import Value
from graphrewrite.core.target import Needs
from graphrewrite.core.terminals import constant
from graphrewrite.matchers.building import reshaped
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.movement import ConcatParameters, PadParameters, SliceParameters, Span, concat, pad, sliced

_FEW_TO_GATHER = 256
"""The most elements that are gathered one by one in the time that calling another kernel takes."""


def slice_of(x: Value, spans: list[Span], like: Value) -> Value:
    """Those indices of x, in the other value's shape."""
    require(like.size, "the slice is empty")
    node = SliceParameters.of([span._replace(step=1) if span.size == 1 else span for span in spans])
    if node.sizes == x.shape and not any(node.starts):
        return reshaped(x, like.shape)
    return node.but(shape=None if node.sizes == like.shape else like.shape)(x)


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
        unsqueezes = indices.rank == 2 and indices.size > 1 and 1 in indices.shape and not self.needs.dispatches
        one_step = indices.rank == 1 or indices.size == length
        require(one_step or unsqueezes, "it changes the rank too, which a slice does in two steps")
        spans = node.spans_of(0, [x, indices]) or []
        require(spans and spans[node.axis].within(length), "the indices are out of range, or not evenly spaced")
        return slice_of(x, spans, y)

    def examples(self, build: Builder) -> Examples:
        yield GatherParameters(1)(build.input(2, 6), constant([-2, 2, 0]))
        yield GatherParameters(0)(build.input(1, 6), constant(0))


class UnsqueezedSliceToGather(Matcher):
    """A short slice that then gets an axis of length 1 is one gather, with indices that have that axis."""

    group = "cleanup"
    pattern = "y := Reshape(Slice(x, node=node))"
    example_needs = Needs(dispatches=True)

    def replace(self, x: Value, node: SliceParameters, y: Value) -> Value:
        require(self.needs.dispatches and 0 < y.size <= _FEW_TO_GATHER, "a slice copies faster")
        cut = [axis for axis, span in enumerate(node.spans) if span != (0, x.shape[axis], 1)]
        require(len(cut) == 1 and y.rank == x.rank + 1, "it cuts several axes, or adds none")
        indices = np.array(node.ranges[axis := cut[0]]).reshape(-1, 1)
        fitting = [
            each for each in (indices, indices.T) if x.shape[:axis] + each.shape + x.shape[axis + 1 :] == y.shape
        ]
        require(fitting, "the new axis is not beside the one that is cut")
        return GatherParameters(axis)(x, constant(fitting[0]))

    def examples(self, build: Builder) -> Examples:
        yield reshaped(sliced(build.input(2, 8), slice(None), slice(1, 6, 2)), (2, 3, 1))


class MergeSlices(Matcher):
    """A slice of a slice is one."""

    group = "cleanup"
    pattern = "y := Slice(part := Slice(x, node=inner, shared=True), node=outer)"

    def replace(self, x: Value, inner: SliceParameters, part: Value, outer: SliceParameters, y: Value) -> Value:
        require(part.shape == inner.sizes, "the first slice drops axes")
        axes = zip(inner.spans, outer.spans, strict=True)
        return slice_of(x, [Span(a.start + b.start * a.step, b.size, a.step * b.step) for a, b in axes], y)

    def examples(self, build: Builder) -> Examples:
        part = sliced(build.input(8, 6), slice(1, None, 2), slice(None, None, -1))
        yield sliced(part, slice(None, None, -2), slice(1, 4))


class SliceOfConcat(Matcher):
    """A slice that lies within one part of a concatenation is a slice of that part."""

    group = "cleanup"
    pattern = "y := Slice(Concat(*parts, node=joint, shared=True), node=node)"

    def replace(self, parts: tuple[Value, ...], joint: ConcatParameters, node: SliceParameters, y: Value) -> Value:
        ranges = node.spans
        for part in parts:
            if ranges[joint.axis].within(part.shape[joint.axis]):
                return slice_of(part, ranges, y)
            ranges[joint.axis] = ranges[joint.axis].shifted(-part.shape[joint.axis])
        raise Declined("the slice takes from several parts")

    def examples(self, build: Builder) -> Examples:
        x = build.input(2, 4)
        yield sliced(concat([x, build.input(2, 4)], 1), slice(1), slice(x.shape[1] + 1, None))


class SliceOfPad(Matcher):
    """A slice that leaves out the border is a slice of what was padded."""

    group = "cleanup"
    pattern = "y := Slice(Pad(x, node=border, shared=True), node=node)"

    def replace(self, x: Value, border: PadParameters, node: SliceParameters, y: Value) -> Value:
        ranges = [taken.shifted(-before) for taken, (before, _) in zip(node.spans, border.pads, strict=True)]
        require(all(map(Span.within, ranges, x.shape)), "the slice takes some of the border")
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
