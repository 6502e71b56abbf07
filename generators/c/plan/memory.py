"""Buffers, how tasks use them, and the least memory that a sequence of tasks can run in."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from attrs import field, frozen


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


@frozen(eq=False)
class Buffer:
    """A run of bytes in the arena. Its size is a multiple of the plan's alignment."""

    name: str
    size: int


class Lead(NamedTuple):
    """An output may overlap an input if it starts at least `bytes` before it, by a multiple of `step`."""

    bytes: int
    step: int


@frozen
class Usage:
    """What one task does with memory. A buffer that only one task mentions is its scratch."""

    reads: tuple[Buffer, ...] = ()
    writes: tuple[Buffer, ...] = ()
    leads: Mapping[Buffer, Lead] = field(factory=dict)
    """How `writes[0]` may overlap each input, provided that no later task needs that input."""


@frozen
class Moment:
    """A task, with the buffers whose lives begin and end there."""

    born: tuple[Buffer, ...]
    dying: tuple[Buffer, ...]
    leads: Mapping[Buffer, Lead]
    """How `born[0]` may overlap the dying inputs."""

    @property
    def best_overlap(self) -> tuple[Buffer | None, int]:
        """The input that the output can share most with, and the bytes shared."""
        shared = [(old, shared_bytes(self.born[0], old, lead)) for old, lead in self.leads.items()]
        return max(shared, key=lambda pair: pair[1], default=(None, 0))


def shared_bytes(new: Buffer, old: Buffer, lead: Lead) -> int:
    """The most that two buffers can have in common."""
    distance = round_up(max(lead.bytes, new.size - old.size), lead.step)
    return max(new.size - distance, 0)


def lifetimes(usages: Sequence[Usage], fixed: Collection[Buffer] = ()) -> list[Moment]:
    """Each buffer lives from its first mention to its last. The `fixed` ones have a home elsewhere and are left out."""
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for time, usage in enumerate(usages):
        for buffer in (*usage.writes, *usage.reads):
            if buffer not in fixed:
                first.setdefault(buffer, time)
                last[buffer] = time
    moments = []
    for time, usage in enumerate(usages):
        used = dict.fromkeys((*usage.writes, *usage.reads))
        born = tuple(buffer for buffer in used if first.get(buffer) == time)
        dying = tuple(buffer for buffer in used if last.get(buffer) == time)
        output_is_new = bool(born) and born[:1] == usage.writes[:1]
        leads = {old: lead for old, lead in usage.leads.items() if output_is_new and old in dying and old not in born}
        moments.append(Moment(born, dying, leads))
    return moments


def held_bytes(moments: Sequence[Moment]) -> list[int]:
    """The bytes that are live just before each task, and after the last."""
    changes = (total_size(moment.born) - total_size(moment.dying) for moment in moments)
    return list(itertools.accumulate(changes, initial=0))


def live_bytes(moments: Sequence[Moment]) -> list[int]:
    """The bytes that each task needs, with its output overlapped as far as allowed. No placement beats the largest."""
    return [
        held + total_size(moment.born) - moment.best_overlap[1]
        for held, moment in zip(held_bytes(moments), moments, strict=False)
    ]


def total_size(buffers: Collection[Buffer]) -> int:
    return sum(buffer.size for buffer in buffers)
