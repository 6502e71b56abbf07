"""A model of a core that issues up to two instructions in a cycle, and starts and finishes them in order."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from attrs import define, field, frozen

from graphrewrite.generators.c.running.cycles import CycleModel
from graphrewrite.generators.c.thumb.operations import MULTIPLE, Operation, Place, decode

_WIDTH = 2


class Timing(NamedTuple):
    units: tuple[str, ...] = ()
    """What it occupies. "a|b" is either."""
    latency: int = 1
    slot: Literal["any", "first", "alone"] = "any"
    busy: int = 1
    """For how many cycles it occupies its units."""
    last_operand: int = 0
    """How many cycles after its issue it needs the last register that it reads."""


class TimedInstruction(NamedTuple):
    """An instruction with its timing on one core."""

    needs: tuple[tuple[Place, int], ...]
    """Each place that it reads, and how many cycles after its issue."""
    gives: tuple[tuple[Place, int], ...]
    units: tuple[tuple[str, ...], ...]
    timing: Timing
    soonest: int
    """The cycles to its first result."""
    extra: int
    """The cycles for which it holds everything up: one for each further pair of words that it moves."""


@frozen(eq=False, slots=False)
class Core:
    timings: Sequence[tuple[str, Timing]]
    """The first pattern that matches the start of an instruction gives its timing."""
    address_lead: int = 0
    """How many cycles before its issue an access needs its address."""

    @functools.cache  # noqa: B019 (cores last as long as the program)
    def step(self, line: str) -> TimedInstruction:
        operation = decode(line)
        timing = next(timing for pattern, timing in self.timings if re.match(pattern, line))
        needs = [(place, 0) for place in operation.reads[:-1]]
        needs += [(place, timing.last_operand) for place in operation.reads[-1:]]
        needs += [(place, -self.address_lead) for place in operation.address]
        gives = [(place, timing.latency) for place in operation.writes]
        gives += [(place, 1 - self.address_lead) for place in operation.address[:1] if operation.moves_base]
        soonest = min((latency for _, latency in gives), default=timing.latency)
        units = tuple(tuple(unit.split("|")) for unit in timing.units)
        return TimedInstruction(tuple(needs), tuple(gives), units, timing, soonest, _further_pairs(operation))

    @property
    def cycle_model(self) -> CycleModel:
        """Like llvm-mca, it charges nothing for a taken branch or an unaligned access."""
        return CycleModel(
            lambda block: self.cycles([f"{each.mnemonic} {each.operands}" for each in block]),
            taken_branch=lambda branch: 0,
            split_access=0,
        )

    def cycles(self, lines: Sequence[str]) -> float:
        """The cycles of instructions that run in a line, when they follow others like them."""
        pipeline, steps, ends = Pipeline(), [self.step(line) for line in lines], []
        for _ in range(3):
            for step in steps:
                pipeline.issue(step)
            ends.append(pipeline.cycle)
        return (ends[2] - ends[0]) / 2


def _further_pairs(operation: Operation) -> int:
    return (len(operation.reads + operation.writes) - 1) // 2 if MULTIPLE.match(operation.mnemonic) else 0


@define
class Pipeline:
    cycle: int = 0
    issued: int = 0
    """How many of this cycle's slots are taken."""
    finished: int = 0
    """When the last instruction ends."""
    ready: dict[str, int] = field(factory=dict)
    """When each place is written, and each unit is free."""

    @property
    def now(self) -> float:
        """When a quick instruction could start. The second slot of a cycle is half of one later."""
        return self.cycle + 1 if self.issued == _WIDTH else max(self.cycle + self.issued / _WIDTH, self.finished - 1)

    def copy(self) -> Pipeline:
        return Pipeline(self.cycle, self.issued, self.finished, self.ready.copy())

    def earliest(self, step: TimedInstruction) -> int:
        ready = self.ready
        cycle = self.cycle + (self.issued >= (_WIDTH if step.timing.slot == "any" else 1))
        cycle = max(cycle, self.finished - step.soonest)
        for place, delay in step.needs:
            cycle = max(cycle, ready.get(place, -_WIDTH) - delay)
        for choices in step.units:
            cycle = max(cycle, min(ready.get(unit, 0) for unit in choices))
        return cycle

    def issue(self, step: TimedInstruction) -> None:
        cycle, timing = self.earliest(step) + step.extra, step.timing
        self.issued = _WIDTH if timing.slot == "alone" else self.issued + 1 if cycle == self.cycle else 1
        self.cycle, self.finished = cycle, cycle + timing.latency
        for choices in step.units:
            self.ready[min(choices, key=lambda unit: self.ready.get(unit, 0))] = cycle + timing.busy
        for place, latency in step.gives:
            self.ready[place] = cycle + latency
