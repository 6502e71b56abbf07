"""How a kernel's work can be cut up: into stripes, scratchpad tiles and the shares of cores.

A piece of a layer is a small layer of its own. The planner moves every pointer to the piece's first element, so a
kernel never learns where in the tensor it is. Line buffers slide instead of wrapping, so rows are evenly spaced.
"""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from attrs import field, frozen

from graphrewrite.generators.c.source import Struct


class Axis(enum.IntEnum):
    ROWS = 0
    COLUMNS = 1
    CHANNELS = 2


class Box(NamedTuple):
    rows: int
    columns: int
    channels: int

    @property
    def size(self) -> int:
        return self.rows * self.columns * self.channels


class Reach(NamedTuple):
    """Along one axis, output `i` reads `extent` inputs (dilation counted) from `i * stride - padding` on."""

    extent: int = 1
    stride: int = 1
    padding: int = 0

    def inputs(self, start: int, stop: int, size: int) -> tuple[int, int]:
        """The start and stop, among `size` inputs, of those that outputs `start` to `stop` read."""
        extent, stride, padding = self
        first, last = start * stride - padding, (stop - 1) * stride - padding + extent
        if first < 0 or last > size:
            return min(max(first, 0), size), min(max(last, 0), size)
        return first, last

    def padding_before(self, start: int) -> int:
        """How far the window of output `start` begins before the first input."""
        return max(self.padding - start * self.stride, 0)


@frozen
class Flat:
    """The kernel maps `COUNT` consecutive elements of its streamed operands to as many of each result.

    `COUNT` and the starting point are multiples of `granule`: 1 for plain elementwise work, the channel count for a
    per-channel operand, the row length for softmax. Operands as large as the result are streamed, unless they are
    listed in `whole`; the others are always passed whole.
    """

    granule: int = 1
    whole: tuple[int, ...] = ()
    proportional: tuple[int, ...] = ()
    """Streamed operands of other sizes, such as the parts of a concatenation. They have an equal run per granule.

    So have further results. `COUNT` and `granule` count elements of the first.
    """


@frozen
class Windowed:
    """The kernel computes the box of output that its `TILE` describes (see templates/tile.h.j2) from operand 0.

    `input` and `output` are the tensors seen as channels-last images; a matrix of M by K is `Box(M, 1, K)`. If the
    tensors hold several such images, the planner loops over the batch.
    """

    input: Box
    output: Box
    rows: Reach = field(factory=Reach)
    columns: Reach = field(factory=Reach)
    channelwise: bool = False
    """Whether output channel `c` reads only input channel `c // (output.channels // input.channels)`, or all."""
    splits: frozenset[Axis] = frozenset(Axis)
    """The axes along which a tile may be smaller than the output.

    With `ROWS` alone, a kernel may take columns, channels and strides as those of the whole dense tensors.
    With more, it must read them from the tile.
    """
    channel_granule: int = 1
    """Tiles start at a multiple of this many output channels. It is also how many a record of `weights` serves."""
    pixel_granule: int = 1
    """The kernel is at its fastest on multiples of this many pixels. It must be right on any number."""
    beside: tuple[int, ...] = ()
    """Operands of the output's shape, such as a residual, that are read with the tile's `beside_` strides."""
    reduces: Axis | None = None
    """Set by a kernel for a `Layer.partial` layer: the axis of the input that may arrive in parts.

    That is `CHANNELS` for a convolution or a fully connected layer and `ROWS` for a global pool. The same output
    tile is then visited once for each part, and carries its accumulators in `SUMS`.
    """
    depth_granule: int = 1
    """Parts start at a multiple of this."""
    sum_bytes: int = 4
    """The size of one accumulator."""
    record_cost: float = 0
    """On a cluster, the cycles that a call spends on each record, however few pixels it computes."""

    @property
    def depth(self) -> int:
        """How much of the axis `reduces` is read, or 1. A pool's one window may leave the last rows out."""
        if self.reduces is Axis.ROWS:
            return self.rows.inputs(0, 1, self.input.rows)[1]
        return 1 if self.reduces is None else self.input[self.reduces]

    def tile(self, rows: tuple[int, int] | None = None, **changes: int) -> Struct:
        """The `tile_t` of dense tensors for a start and stop of output rows, by default all."""
        start, stop = rows or (0, self.output.rows)
        first, last = self.rows.inputs(start, stop, self.input.rows)
        out_row = self.output.columns * self.output.channels
        # C++ takes the fields only in the order of their declaration.
        fields = {
            "rows": stop - start,
            "columns": self.output.columns,
            "channels": self.output.channels,
            "in_rows": last - first,
            "in_columns": self.input.columns,
            "in_channels": self.input.channels,
            "in_row_stride": self.input.columns * self.input.channels,
            "in_pixel_stride": self.input.channels,
            "out_row_stride": out_row,
            "out_pixel_stride": self.output.channels,
            "beside_row_stride": out_row if self.beside else 0,
            "beside_pixel_stride": self.output.channels if self.beside else 0,
            "pad_top": self.rows.padding_before(start),
            "pad_left": self.columns.padding,
        }
        return Struct("tile_t", {**fields, "resume": 0, "suspend": 0, **changes})


@frozen(eq=False)
class Rows:
    """The kernel makes `ROW_COUNT` of its result's rows, from `FIRST_ROW` on. Only stripes cut it.

    Unlike other kernels it knows its place, so the rows that it reads need follow no stride, as in a resize.
    """

    count: int
    in_rows: int = 0
    """Of operand 0, if there is one. The kernel gets a pointer to the first row that `FIRST_ROW` reads."""
    starts: Sequence[int] = ()
    stops: Sequence[int] = ()
    """Of the rows that each row reads. Neither ever falls, and the first start is 0."""


@frozen
class Overlap:
    """The order in which a kernel reads and writes, from which the planner works out how far tensors may overlap.

    For a `Windowed` kernel: when it writes to output pixel `p` (counted row by row within the call), it will read
    nothing more for pixels up to `p - lag`. So `lag` is 0 if windows are copied to scratch before their outputs are
    written, n if it works on n pixels at a time straight from the input, and `columns` for a row at a time.

    For other kernels, any `Overlap()` says that element `i` of result 0 is written only after elements up to `i` of
    the equally long operands have been read for the last time. Pointers that may overlap can't be `restrict`.
    """

    lag: int = 0
    per_channel: bool = False
    """The promise holds within each channel only, as when a depthwise kernel's outer loop is over channels.

    The tensors then overlap only at a distance of whole pixels, where a write can hit no other channel.
    """
    period: int = 1
    """With `per_channel`, it holds only among pixels that are a multiple of this apart, and so is that distance."""
    slides: bool = False
    """With a `lag` of 0, it has also finished with the first column of the next window in the same row."""
