"""The microkernels of dense and depthwise layers, and what the loop nests promise them.

A block is the few pixels that one call computes. The target chooses its size, how weights are packed, what is widened
into scratch, and the form of the epilogue. In the signatures, `T` is `Filters.element`, `U` is
`Filters.result`, and `W` is the type of the array of records.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from attrs import frozen
from numpy.typing import NDArray

from graphrewrite.core.matcher import Declined
from graphrewrite.generators.c.microkernels.records import Records
from graphrewrite.generators.c.source import Definition


class Sweep(NamedTuple):
    """Evenly spaced windows that have no padding. Distances count elements."""

    runs: tuple[int, ...]
    """Where each run of a window starts, from the first."""
    step: int
    """The distance from one window to the next."""
    result_step: int
    channels: int
    """How many to compute."""


@frozen(eq=False)
class DenseMicrokernel:
    """`void f(const T *const *runs, U **results, const W *record, int32_t channels, void *scratch)`

    Computes `channels` output channels of `pixels` pixels. Run `r` of pixel `p` is at `runs[r * pixels + p]`, at any
    alignment, and its outputs go to `results[p]`. It may change `results`. Where too few pixels are left, the
    last is given more than once. `channels` is a multiple of a record's, or ends at the last channel of a group.
    """

    function: Definition
    pixels: int
    channels: int
    """How many output channels a record serves."""
    records: NDArray[Any]
    """One row each, group by group."""
    layout: Records
    """How they were packed, for kernels that read or pack them at run time."""
    cost: float
    """Estimated cycles for one record."""
    call_cost: float = 20
    """Estimated cycles for the rest of a call."""
    scratch: int = 0
    overread: int = 0
    """How many bytes past the end of a run it may load and ignore."""
    shorter: Callable[[int], Definition] | None = None
    """Makes the function for fewer pixels, with the same records and no more scratch, if that is faster."""
    sweeping: Callable[[Sweep, int], Definition] | None = None
    """Makes `void f(const T *in, U *out, const W *record, int32_t blocks, void *scratch)` for `pixels` or for one.

    It does that many blocks, at least one, in turn. That spares small layers most of their calls and pointers.
    """
    sweeps_alone: bool = False
    """Whether it sweeps only evenly spaced runs of layers that need no other function, which would evict its code."""
    sweeps_any_count: bool = False
    """Whether `sweeping` takes every count of pixels up to `pixels`."""
    others: Callable[[], Iterable["DenseMicrokernel"]] | None = None
    """Makes those with other blocks, which may suit the layer's rows better, or be faster with more scratch."""
    copies_windows: bool = False
    """Whether it takes in its windows once, before it writes anything, so that many short runs cost it little."""
    widens_windows: bool = False
    """Whether it too takes in its windows before it writes anything, though each short run costs it more."""
    margins: bool = False
    """Whether to spend scratch on padding between patches, which spares a load that straddles a fresh store."""


class Span(NamedTuple):
    """Neighbouring output pixels of one row. Input columns count from the left edge of the first pixel's window."""

    pixels: int
    inside: range
    """The input columns that exist. The others are `Filters.padding`, and must not be read."""


@frozen
class Line:
    """How a depthwise layer's rows lie in memory. Its `Filters` has a run for each row of the window."""

    columns: int
    """The columns of the output."""
    stride: int
    dilation: int
    channels: int
    """The channels of the input."""
    multiplier: int
    """Output channels per input channel."""
    pitch: int
    """The distance between input pixels. Output pixels are `multiplier` times as far apart."""
    edges: tuple[range, ...] = ()
    """For each output column whose window has padding, the taps that exist."""

    def column(self, pixel: int, tap: int) -> int:
        return pixel * self.stride + tap * self.dilation


class Descent(NamedTuple):
    """`void f(const T *in, U *out, const W *record, int32_t channels)`, for a span down an image of one column.

    `in` is at the row `inside.start`. It writes an output only after all reads of that channel for those before it.
    """

    function: Definition
    cost: float
    """Estimated cycles for one output."""


@frozen(eq=False)
class DepthwiseMicrokernel:
    """For each span, `void f(const T **rows, U *out, const W *record, int32_t channels)`

    Computes the span's pixels for `channels` input channels: a multiple of a record's, or up to the layer's last.
    `rows[r]` points at the first channel of column `inside.start` in row `r` of the window. It may change
    `rows`. Input channel `c` gives `out[c * multiplier]`; the loop nest calls once for each multiple, and each call
    finds its next record `multiplier` records on. The output may lie over the input: it must read all that it
    needs of a channel before it writes to that channel.
    """

    function: Callable[[Span], Definition]
    pixels: int
    """The most that a span may have."""
    channels: int
    """How many input channels a record serves. A power of two up to 16."""
    records: NDArray[Any]
    cost: float
    """Estimated cycles for one output."""
    overread: int = 0
    repeating: Callable[[Span], Definition] | None = None
    """Makes a function whose last argument is a count of spans, at least one. It does all channels of each in turn."""
    descent: Callable[[Span, int, int], Descent | None] | None = None
    """For windows of one column. It takes a span of any length, the stride, and how many pixels apart its rows are."""


Made = TypeVar("Made")


def first_to_accept(makers: Iterable[Callable[..., Made]], *request: object) -> Made:
    """What the first of `makers` that doesn't decline makes."""
    reason = Declined("the target has no microkernel for it")
    for maker in makers:
        try:
            return maker(*request)
        except Declined as declined:
            reason = declined
    raise reason


def first_or_none(makers: Iterable[Callable[..., Made]], *request: object) -> Made | None:
    """The same, for microkernels that a loop nest can do without."""
    try:
        return first_to_accept(makers, *request)
    except Declined:
        return None


def taps_within(inside: range, taps: int, dilation: int) -> range:
    """The taps of a window that starts at 0 whose columns are `inside`."""
    return range(max(-(-inside.start // dilation), 0), min(-(-inside.stop // dilation), taps))


def balanced(total: int, most: int) -> int:
    """The least size that covers `total` in as few pieces as `most` does."""
    return -(-total // -(-total // most))
