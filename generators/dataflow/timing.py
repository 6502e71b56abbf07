"""The cycle-level model: when each word is written and read, and so how deep each FIFO has to be.

It builds a schedule that repeats with every frame. A pass forwards starts each loop pass as soon as its words have
been written. A pass backwards then gives each FIFO the least depth that its writer could get by with, if it wrote as
late as its readers allow, and holds that writer back just as such a FIFO would. The real processes run as soon as
they can, so with these depths they are never behind the schedule: they neither deadlock nor lose throughput.

A word takes its place in a FIFO from the pass that writes it, although it arrives only after the writer's latency.
So a pipeline never has to stop with words inside.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphrewrite.core.types import Array
from graphrewrite.generators.dataflow.folding import Option
from graphrewrite.generators.dataflow.layers.base import Stream

LEAST_DEPTH = 2
"""A word is read a cycle after it is written at the earliest, and its place is free a cycle after that."""
_PORT_CYCLES = 2
"""A word waits for a cycle in the register of each port."""
MOST_BATCHES = 2**16
"""The words of a longer stream are timed in batches, which is safe and costs a few words of depth."""
_BATCHES_IN_ALL = 2**22
"""The streams of a deep design share these, and so get fewer each."""


class Timing(NamedTuple):
    interval: int
    """The cycles from one frame to the next."""
    latency: int
    """Cycles from a frame's first word in to its last word out, at most."""
    depths: dict[Stream, int]


class _Bound(NamedTuple):
    """A time for each of some passes of a loop."""

    passes: Array
    times: Array


class _Schedule(NamedTuple):
    """For how many cycles a loop has stalled when it makes each pass, as the passes at which that number changes."""

    passes: Array
    stalls: Array

    @classmethod
    def earliest(cls, bounds: Sequence[_Bound], slack: int) -> "_Schedule":
        """The first schedule with no pass before its bound. Within a frame, a loop can stall only for its `slack`."""
        passes, times = (np.concatenate(part) for part in zip(*bounds, strict=True))
        order = passes.argsort(kind="stable")
        stalls = np.maximum.accumulate((times - passes)[order])
        least = stalls[-1] - slack
        stalls = np.concatenate([[least], np.maximum(stalls, least)])
        changes = np.flatnonzero(np.diff(stalls, prepend=least - 1))
        return cls(np.concatenate([[np.iinfo(np.int32).min], passes[order]])[changes], stalls[changes])

    @classmethod
    def latest_times(cls, deadlines: Sequence[_Bound], slack: int, passes: Array) -> Array:
        """The last times for some passes that meet all deadlines: the earliest ones, with time running backwards."""
        return -cls.earliest([_Bound(-bound.passes, -bound.times) for bound in deadlines], slack).times(-passes)

    def times(self, passes: Array) -> Array:
        return np.asarray(passes + self.stalls[self.passes.searchsorted(passes, "right") - 1])


class _Link(NamedTuple):
    """A FIFO, with the passes in which the first (`[0]`) and last (`[-1]`) word of each batch are written and read."""

    stream: Stream
    writer: int
    reader: int
    batch: int
    delay: int
    """The cycles from the pass that writes a word to the first that can read it."""
    writes: tuple[Array, ...]
    reads: tuple[Array, ...]


def _links(options: Sequence[Option]) -> list[_Link]:
    writers = {stream: index for index, option in enumerate(options) for stream in option.layer.outputs}
    links, most = [], min(MOST_BATCHES, max(_BATCHES_IN_ALL // len(writers), 1))
    for index, reader in enumerate(options):
        for port, stream in enumerate(reader.layer.inputs):
            if stream in writers:
                writer, words = options[writers[stream]], stream.size // reader.lanes[0]
                batch = next(size for size in range(-(-words // most), words + 1) if words % size == 0)
                ends = [np.arange(0, words, batch) + within for within in sorted({0, batch - 1})]
                writes = tuple(writer.layer.writes(writer.folding, end) for end in ends)
                reads = tuple(reader.layer.reads(reader.folding, port, end) for end in ends)
                links.append(_Link(stream, writers[stream], index, batch, writer.latency + 1, writes, reads))
    return links


def timing(options: Sequence[Option]) -> Timing:
    """Times layers, given in the order in which data flows through them, at the interval of the slowest."""
    interval = max(option.cycles for option in options)
    slack = [interval - option.cycles for option in options]
    incoming: list[list[_Link]] = [[] for _ in options]
    outgoing: list[list[_Link]] = [[] for _ in options]
    for link in _links(options):
        incoming[link.reader].append(link)
        outgoing[link.writer].append(link)

    start = np.zeros(1, np.int64)
    bounds: list[list[_Bound]] = []
    schedules: list[_Schedule] = []
    for links, spare in zip(incoming, slack, strict=True):
        arrivals = [_Bound(link.reads[0], schedules[link.writer].times(link.writes[-1]) + link.delay) for link in links]
        bounds.append([_Bound(start, start), *arrivals])
        schedules.append(_Schedule.earliest(bounds[-1], spare))

    depths = {}
    for index in reversed(range(len(options))):
        deadlines = [
            _Bound(link.writes[-1], schedules[link.reader].times(link.reads[0]) - link.delay)
            for link in outgoing[index]
        ]
        for link in outgoing[index]:
            latest = _Schedule.latest_times(deadlines, slack[index], link.writes[0])
            batches, room = _least_room(latest, schedules[link.reader].times(link.reads[-1]) + 1, interval)
            depths[link.stream] = batches * link.batch
            bounds[index].append(_Bound(link.writes[0], room))
        schedules[index] = _Schedule.earliest(bounds[index], slack[index])

    spans = np.array([s.times(np.array([0, option.cycles - 1])) for s, option in zip(schedules, options, strict=True)])
    ends = spans[:, 1] + [option.latency for option in options]
    return Timing(interval, int(ends.max() - spans.min()) + 1 + _PORT_CYCLES, depths)


def _least_room(written: Array, freed: Array, interval: int) -> tuple[int, Array]:
    """The fewest batches that a FIFO must hold for these times, and when it then has room for each batch."""
    batches = np.arange(len(freed))
    frames, within = np.divmod(written - freed[0], interval)
    gone = frames * len(freed) + (freed - freed[0]).searchsorted(within, "right")
    depth = max(int((batches + 1 - gone).max()), LEAST_DEPTH)
    frames, earlier = np.divmod(batches - depth, len(freed))
    return depth, freed[earlier] + frames * interval
