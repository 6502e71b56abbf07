"""Gives every buffer an offset in the arena.

A beam search walks through the tasks within a given height, putting each new buffer at an end of a gap. An output
that overlaps its input starts lower, so a chain of layers creeps down the arena; where nothing else fits, the search
slides live buffers out of the way. Sliding can always reach the live-bytes bound, and the search keeps it to the least.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from attrs import frozen

from graphrewrite.generators.c.plan.first_fit import first_fit_offsets
from graphrewrite.generators.c.plan.greedy import greedy_offsets
from graphrewrite.generators.c.plan.memory import Buffer, Lead, Moment, live_bytes, round_up, total_size

Offsets = dict[Buffer, int]

_CLOSE_ENOUGH = 0.02
_WIDEST_BEAM = 24
_BEAM_EFFORT = 200
"""The beam narrows so that its width times the usual number of live buffers stays about this."""
_CROWDED = 200
"""With more live buffers than this, on average, no search is made, since each step of one visits them all."""


class Move(NamedTuple):
    buffer: Buffer
    source: int
    destination: int


class Stop(NamedTuple):
    """What happens at one task: first the moves, in order, then the new buffers appear."""

    moves: tuple[Move, ...]
    born: Offsets

    @property
    def arrivals(self) -> Offsets:
        """The offsets that are new at this task."""
        return {move.buffer: move.destination for move in self.moves} | self.born


@frozen
class Placement:
    stops: Sequence[Stop]

    @property
    def size(self) -> int:
        ends = [offset + buffer.size for stop in self.stops for buffer, offset in stop.born.items()]
        ends += [move.destination + move.buffer.size for stop in self.stops for move in stop.moves]
        return max(ends, default=0)

    @property
    def moved_bytes(self) -> int:
        return sum(move.buffer.size for stop in self.stops for move in stop.moves)


def place(moments: Sequence[Moment], alignment: int, movable_bytes: float) -> Placement:
    """The smallest placement found that slides at most `movable_bytes`."""
    bound = max(live_bytes(moments), default=0)
    near = int(bound * (1 + _CLOSE_ENOUGH)) // alignment * alignment
    if _mean_live(moments) > _CROWDED:
        return _unmoved(moments, first_fit_offsets(moments, alignment, bound))
    if found := _search(moments, bound, 0):
        return found
    best = _unmoved(moments, greedy_offsets(moments, alignment, near))
    if best.size <= near:
        return best
    for height, allowance in dict.fromkeys(((near, 0), (bound, movable_bytes), (near, movable_bytes))):
        if found := _search(moments, height, allowance):
            return found
    low = near
    while best.size - low > max(alignment, bound * _CLOSE_ENOUGH / 4):
        height = (low + best.size) // 2 // alignment * alignment
        if found := _search(moments, height, movable_bytes):
            best = found
        else:
            low = height
    return best


def place_within(moments: Sequence[Moment], alignment: int, limit: int) -> Placement:
    """A placement in `limit` bytes that slides little. `limit` must be at least the live-bytes bound."""
    if limit < max(live_bytes(moments), default=0):
        raise ValueError(f"{limit} bytes is below the live-bytes bound")
    unslid = place(moments, alignment, movable_bytes=0)
    found = unslid if unslid.size <= limit else _search(moments, limit // alignment * alignment, math.inf)
    if found is None:
        raise RuntimeError("sliding failed to reach the live-bytes bound")
    return found


def _unmoved(moments: Sequence[Moment], offsets: Offsets) -> Placement:
    return Placement([Stop((), {buffer: offsets[buffer] for buffer in moment.born}) for moment in moments])


def _mean_live(moments: Sequence[Moment]) -> float:
    """How many buffers are live at once, on average."""
    return sum(itertools.accumulate(len(each.born) - len(each.dying) for each in moments)) / max(len(moments), 1)


class _State(NamedTuple):
    live: Offsets
    moved: int
    stop: Stop
    previous: _State | None


def _search(moments: Sequence[Moment], height: int, movable_bytes: float) -> Placement | None:
    width = max(2, int(min(_WIDEST_BEAM, _BEAM_EFFORT / max(_mean_live(moments), 1))))
    beam = [_State({}, 0, Stop((), {}), None)]
    for moment in moments:
        successors: dict[tuple[int, ...], _State] = {}
        for state in beam:
            for successor in _advance(state, moment, height, width):
                key = tuple(successor.live.values())
                if successor.moved <= movable_bytes:
                    successors[key] = min(successors.get(key, successor), successor, key=lambda state: state.moved)
        beam = sorted(successors.values(), key=lambda state: (state.moved, -_largest_gap(state.live, height)))[:width]
        if not beam:
            return None
    stops = []
    state = beam[0]
    while state.previous is not None:
        stops.append(state.stop)
        state = state.previous
    return Placement(stops[::-1])


def _advance(state: _State, moment: Moment, height: int, width: int) -> Iterator[_State]:
    moves: tuple[Move, ...] = ()
    layouts = _add_born(state.live, moment, height, width)
    if not layouts:
        moves, layout = _make_room(state.live, moment, height)
        layouts = [layout]
    moved = state.moved + sum(move.buffer.size for move in moves)
    for layout in layouts:
        stop = Stop(moves, {buffer: layout[buffer] for buffer in moment.born})
        for buffer in moment.dying:
            del layout[buffer]
        yield _State(layout, moved, stop, state)


def _add_born(live: Offsets, moment: Moment, height: int, width: int) -> list[Offsets]:
    layouts = [dict(live)]
    for index, buffer in enumerate(moment.born):
        leads = {} if index else moment.leads
        choices = 1 if index and buffer in moment.dying else width  # Nothing later depends on where scratch was.
        layouts = [
            layout | {buffer: offset}
            for layout in layouts
            for offset in itertools.islice(_positions(buffer, layout, leads, height), choices)
        ][:width]
    return layouts


def _positions(buffer: Buffer, live: Offsets, leads: Mapping[Buffer, Lead], height: int) -> Iterator[int]:
    """The ends of each range of offsets at which `buffer` may start."""
    barred = sorted(
        (offset - (min(leads[old].bytes, buffer.size) if old in leads else buffer.size), offset + old.size)
        for old, offset in live.items()
    )
    low = 0
    for high, resume in (*barred, (height - buffer.size, 0)):
        high = min(high, height - buffer.size)
        if low <= high:
            ends = [low, high, *(live[old] - round_up(live[old] - high, lead.step) for old, lead in leads.items())]
            for offset in dict.fromkeys(ends):
                if low <= offset <= high and all(_in_step(buffer, offset, live[old], leads[old]) for old in leads):
                    yield offset
        low = max(low, resume)


def _in_step(buffer: Buffer, offset: int, old_offset: int, lead: Lead) -> bool:
    distance = old_offset - offset
    return not 0 <= distance < buffer.size or distance % lead.step == 0


def _make_room(live: Offsets, moment: Moment, height: int) -> tuple[tuple[Move, ...], Offsets]:
    """Slides a run of live buffers apart, so that its free space lies just below the input that the output overlaps."""
    pivot, shared = moment.best_overlap
    ordered, floor, ceiling = _lightest_run(live, height, total_size(moment.born) - shared, pivot)
    split = ordered.index(pivot) if pivot is not None else len(ordered)
    layout = dict(live)
    for buffer in ordered[:split]:
        layout[buffer] = floor
        floor += buffer.size
    for buffer in reversed(ordered[split:]):
        ceiling -= buffer.size
        layout[buffer] = ceiling
    in_safe_order = (*ordered[:split], *reversed(ordered[split:]))
    moves = tuple(Move(old, live[old], layout[old]) for old in in_safe_order if layout[old] != live[old])
    ceiling += shared
    for buffer in moment.born:
        ceiling -= buffer.size
        layout[buffer] = ceiling
    return moves, layout


def _lightest_run(live: Offsets, height: int, room: int, pivot: Buffer | None) -> tuple[list[Buffer], int, int]:
    """The neighbours, `pivot` among them, of the least size that have `room` around them, and where that space ends."""
    # An empty buffer goes before a full one at its offset, or the free space would seem to begin there.
    ordered = sorted(live, key=lambda buffer: (live[buffer], buffer.size))
    floors = [0, *(live[buffer] + buffer.size for buffer in ordered)]
    ceilings = [*(live[buffer] for buffer in ordered), height]
    used = list(itertools.accumulate((buffer.size for buffer in ordered), initial=0))
    free_to = [ceiling - below for ceiling, below in zip(ceilings, used, strict=True)]
    last_start, least_stop = (len(ordered), 0) if pivot is None else (ordered.index(pivot), ordered.index(pivot) + 1)
    runs = [
        (start, bisect.bisect_left(free_to, room + floors[start] - used[start], max(start, least_stop)))
        for start in range(last_start + 1)
    ]
    start, stop = min((run for run in runs if run[1] <= len(ordered)), key=lambda run: used[run[1]] - used[run[0]])
    return ordered[start:stop], floors[start], ceilings[stop]


def _largest_gap(live: Offsets, height: int) -> int:
    largest = floor = 0
    for offset, size in sorted((offset, buffer.size) for buffer, offset in live.items()):
        largest = max(largest, offset - floor)
        floor = offset + size
    return max(largest, height - floor)
