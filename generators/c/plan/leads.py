"""How far a kernel's result may overlap an operand, from the order in which it reads and writes."""

from __future__ import annotations

import numpy as np

from graphrewrite.generators.c.plan.memory import Lead
from graphrewrite.generators.c.plan.program import Call, Port
from graphrewrite.generators.c.tiling import Box, Overlap, Reach

_MOST_PIXELS = 2**22
"""Overlaps are worked out pixel by pixel, and larger images go without."""


def lead_of(call: Call, port: Port, rows: tuple[int, int] | None = None) -> Lead | None:
    """How far before an operand the call's first result must start, if they may overlap at all.

    With a start and a stop of a windowed kernel's `rows`, it is the distance between the pointers for that tile.
    """
    overlap, tiling, source, target = call.kernel.overlap, call.windowed, port.tensor, call.outputs[0]
    if overlap is None or source.data is not None or (call.kernel.tiling and not call.is_streamed(port)):
        return None
    growth = max(target.size - source.size, 0)
    if tiling is None:
        if source.count != target.count or (overlap.per_channel and source.size != target.size):
            return None
        # Such a kernel's pixels are its elements.
        return Lead(growth, overlap.period * source.dtype.itemsize if overlap.per_channel else 1)
    output = tiling.output
    box, down, across = (output, Reach(), Reach()) if port.index else (tiling.input, tiling.rows, tiling.columns)
    if rows:
        first, last = down.inputs(*rows, box.rows)
        box, output = box._replace(rows=last - first), output._replace(rows=rows[1] - rows[0])
        down = down._replace(padding=down.padding_before(rows[0]))
    if output.rows * output.columns > _MOST_PIXELS or not box.rows:
        return None
    in_pixel, out_pixel = box.channels * source.dtype.itemsize, output.channels * target.dtype.itemsize
    if overlap.per_channel and (in_pixel, box.channels) != (out_pixel, output.channels):
        return None
    # The distance between the tensors changes from each image to the next, and must stay a whole number of periods.
    if call.batches > 1 and (box.rows * box.columns - output.rows * output.columns) % overlap.period:
        return None
    needed = _first_needed_pixels(box, output, (down, across), overlap)
    written = np.arange(1, len(needed) + 1) * out_pixel
    in_one_image = int(np.max(written - needed * in_pixel, initial=0))
    return Lead(in_one_image + growth - growth // call.batches, in_pixel * overlap.period if overlap.per_channel else 1)


def _first_needed_pixels(source: Box, target: Box, reaches: tuple[Reach, Reach], overlap: Overlap) -> np.ndarray:
    """While each output pixel is written, the first input pixel that may yet be read."""
    rows, columns = (
        np.arange(count) * each.stride - each.padding for count, each in zip(target, reaches, strict=False)
    )
    columns[1:] += overlap.slides
    rows, columns = np.clip(rows, 0, source.rows - 1), np.clip(columns, 0, source.columns - 1)
    corners = np.append(np.add.outer(rows * source.columns, columns), source.rows * source.columns)
    from_here_on = np.minimum.accumulate(corners[::-1])[::-1]
    return from_here_on[np.maximum(np.arange(1, len(corners)) - overlap.lag, 0)]
