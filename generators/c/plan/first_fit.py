"""A placement in one pass, for programs with so many live buffers that the searches would take quadratic time."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Sequence

from graphrewrite.generators.c.plan.memory import Buffer, Moment, round_up

_FIRST_GROWTH = 0.005


def first_fit_offsets(moments: Sequence[Moment], alignment: int, bound: int) -> dict[Buffer, int]:
    """Tries arenas from `bound` up, each further above it than the last."""
    extra = 0
    while (offsets := _within(moments, bound + extra)) is None:
        extra = max(2 * extra, round_up(int(bound * _FIRST_GROWTH) + 1, alignment))
    return offsets


def _within(moments: Sequence[Moment], height: int) -> dict[Buffer, int] | None:
    """What lasts to the end is stacked from the bottom, and the rest comes and goes at the top."""
    gaps, lasting = _Gaps(height), set(moments[-1].dying)
    offsets: dict[Buffer, int] = {}
    for moment in moments:
        pivot, _ = moment.best_overlap
        # The output comes last, because it alone may take the place of the input that it overlaps.
        for buffer in reversed(moment.born):
            overlapping = pivot is not None and buffer is moment.born[0]
            if pivot and overlapping:
                gaps.release(offsets[pivot], pivot.size)
            for low, high in gaps.starts_for(buffer.size, upwards=buffer in lasting):
                ends = [low, high]
                if pivot and overlapping:
                    old, lead = offsets[pivot], moment.leads[pivot]
                    ends += [old - round_up(max(lead.bytes, old - high), lead.step), old + pivot.size]
                    ends = [
                        end
                        for end in ends
                        if not -pivot.size < old - end < buffer.size
                        or (old - end >= lead.bytes and (old - end) % lead.step == 0)
                    ]
                if ends := [end for end in ends if low <= end <= high]:
                    offsets[buffer] = min(ends) if buffer in lasting else max(ends)
                    gaps.take(offsets[buffer], buffer.size)
                    break
            else:
                return None
        for buffer in moment.dying:
            if buffer is not pivot:
                gaps.release(offsets[buffer], buffer.size)
    return offsets


class _Gaps:
    """The free bytes, as the sorted offsets at which a gap starts or stops."""

    def __init__(self, height: int) -> None:
        self._edges = [0, height]

    def starts_for(self, size: int, upwards: bool) -> Iterator[tuple[int, int]]:
        """The least and the greatest offset in each gap that is large enough."""
        edges, places = self._edges, range(0, len(self._edges), 2)
        if not size:
            yield 0, 0
        for place in places if upwards else reversed(places):
            if edges[place] + size <= edges[place + 1]:
                yield edges[place], edges[place + 1] - size

    def take(self, offset: int, size: int) -> None:
        """Taking and releasing both turn a range over, which adds its two edges or removes those that are there."""
        for edge in (offset, offset + size):
            place = bisect.bisect_left(self._edges, edge)
            if self._edges[place : place + 1] == [edge]:
                del self._edges[place]
            else:
                self._edges.insert(place, edge)

    release = take
