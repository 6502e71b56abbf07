"""Spreads the buffers over several memories, with the busiest in the first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from graphrewrite.generators.c.plan.memory import Buffer, Lead, Moment, shared_bytes
from graphrewrite.generators.c.plan.tasks import Task


def heat(tasks: Sequence[Task]) -> Mapping[Buffer, float]:
    """For each buffer, the work of the tasks that use it, for each of its bytes."""
    work: dict[Buffer, float] = defaultdict(float)
    for task in tasks:
        for buffer in {*task.usage.reads, *task.usage.writes}:
            work[buffer] += sum(call.cost for call in task.calls) / max(buffer.size, 1)
    return work


def spread(moments: Sequence[Moment], heats: Mapping[Buffer, float], sizes: Sequence[int]) -> list[list[Moment]] | None:
    """The moments of each memory, whose live bytes stay within its size, if a way is found."""
    buffers = [buffer for moment in moments for buffer in moment.born]
    hottest = sorted(buffers, key=lambda buffer: -heats[buffer])
    memories = [_Memory(moments, size) for size in sizes]
    if not all(any(memory.take(buffer) for memory in memories) for buffer in hottest):
        # Small busy buffers have left no room for a large one, so the large ones go first, into the largest memory.
        memories = [_Memory(moments, size) for size in sizes]
        roomiest = sorted(memories, key=lambda memory: -memory.size)
        largest = sorted(buffers, key=lambda buffer: -buffer.size)
        if not all(any(memory.take(buffer) for memory in roomiest) for buffer in largest):
            return None
        for buffer in hottest:
            home = next(memory for memory in memories if buffer in memory.buffers)
            if any(memory.take(buffer) for memory in memories[: memories.index(home)]):
                home.release(buffer)
    return [[_within(moment, memory.buffers) for moment in moments] for memory in memories]


class _Memory:
    def __init__(self, moments: Sequence[Moment], size: int) -> None:
        self.size, self.buffers = size, set[Buffer]()
        self._moments, self._live = moments, [0] * len(moments)
        births = {buffer: time for time, moment in enumerate(moments) for buffer in moment.born}
        self._lives = {b: range(births[b], time + 1) for time, moment in enumerate(moments) for b in moment.dying}

    def take(self, buffer: Buffer) -> bool:
        """Takes the buffer if it fits for all of its life."""
        self.buffers.add(buffer)
        for time in self._lives[buffer]:
            self._live[time] += buffer.size
        if any(self._live[time] - self._overlap(self._moments[time]) > self.size for time in self._lives[buffer]):
            self.release(buffer)
        return buffer in self.buffers

    def release(self, buffer: Buffer) -> None:
        self.buffers.remove(buffer)
        for time in self._lives[buffer]:
            self._live[time] -= buffer.size

    def _overlap(self, moment: Moment) -> int:
        leads = _leads(moment, self.buffers).items()
        return max((shared_bytes(moment.born[0], old, lead) for old, lead in leads), default=0)


def _leads(moment: Moment, buffers: Collection[Buffer]) -> dict[Buffer, Lead]:
    """An output can overlap only an input in its own memory."""
    return {old: lead for old, lead in moment.leads.items() if old in buffers and moment.born[0] in buffers}


def _within(moment: Moment, buffers: Collection[Buffer]) -> Moment:
    born, dying = (tuple(buffer for buffer in listed if buffer in buffers) for listed in (moment.born, moment.dying))
    return Moment(born, dying, _leads(moment, buffers))
