"""Slices."""

from graphrewrite.core.dimensions import is_symbolic
from graphrewrite.core.errors import check
from graphrewrite.core.node import Value
from graphrewrite.importers.tflite.layer import OperatorView, integers
from graphrewrite.importers.tflite.table import reads
from graphrewrite.ops.axes import normalized
from graphrewrite.ops.movement import SliceParameters, Span, sliced


@reads("SLICE")
def read_slice(layer: OperatorView, x: Value, begin: Value, size: Value) -> Value:
    starts = integers(begin, "start", x.rank)
    axes = zip(x.shape, starts, integers(size, "size", x.rank), strict=True)
    sizes = tuple(length - start if count == -1 else count for length, start, count in axes)
    return SliceParameters(tuple(starts), sizes, (1,) * x.rank)(x)


@reads("STRIDED_SLICE")
def read_strided_slice(layer: OperatorView, x: Value, begin: Value, end: Value, strides: Value) -> Value:
    check(begin.size <= 32, "it has more ranges than its masks have bits")
    bounds = zip(*(integers(v, "bounds", begin.size) for v in (begin, end, strides)), strict=True)
    new_axes = (layer["new_axis_mask"] & ~layer["ellipsis_mask"] & (2**begin.size - 1)).bit_count()
    ranges: list[slice] = []
    shape: list[int] = []
    for position, (start, stop, step) in enumerate(bounds):
        flags = {mask for mask in layer.options if mask.endswith("_mask") and layer[mask] >> position & 1}
        if "ellipsis_mask" in flags:
            skipped = x.shape[len(ranges) :][: max(x.rank + new_axes - begin.size + 1, 0)]
            ranges += [slice(None)] * len(skipped)
            shape += skipped
        elif "new_axis_mask" in flags:
            shape.append(1)
        else:
            check(len(ranges) < x.rank and step, f"the slice doesn't fit {x.type}")
            length = x.shape[len(ranges)]
            ranges.append(_range(flags, start, start + stop if layer["offset"] else stop, step, length))
            shape += [] if "shrink_axis_mask" in flags else [Span.of(ranges[-1], length).size]
    return sliced(x, *ranges).node.but(shape=(*shape, *x.shape[len(ranges) :]))(x)


def _range(flags: set[str], start: int, stop: int, step: int, length: int) -> slice:
    if "shrink_axis_mask" in flags:
        index = 0 if "begin_mask" in flags else start if is_symbolic([start, length]) else normalized(start, length)
        return slice(index, index + 1 or None)
    return slice(None if "begin_mask" in flags else start, None if "end_mask" in flags else stop, step)


@reads("REVERSE_V2")
def read_reverse(layer: OperatorView, x: Value, axes: Value) -> Value:
    reversed_axes = {normalized(axis, x.rank) for axis in integers(axes, "axes")}
    return sliced(x, *(slice(None, None, -1 if axis in reversed_axes else 1) for axis in range(x.rank)))
