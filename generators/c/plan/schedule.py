"""Schedules of tasks, and plans, which give their buffers offsets."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from attrs import evolve, frozen

from graphrewrite.core.errors import RequestError
from graphrewrite.generators.c.plan.homes import Subviews
from graphrewrite.generators.c.plan.memory import Buffer, Moment, Usage, lifetimes, live_bytes, round_up, total_size
from graphrewrite.generators.c.plan.order import order_for_memory
from graphrewrite.generators.c.plan.placement import Move, Placement, Stop, place, place_within
from graphrewrite.generators.c.plan.program import Call, Program, Tensor, copy_call
from graphrewrite.generators.c.plan.tasks import Memory, Task

MEMORY_SPAN = 2**32
_TIME_FOR_SLIDING = 0.01
"""The share of the run that may go into sliding buffers, unless a budget demands more."""


@frozen(slots=False)
class Schedule:
    """Tasks in order. The arena starts with the `fixed` buffers: state, then any inputs that are kept."""

    program: Program
    memory: Memory
    tasks: Sequence[Task]
    keep_inputs: bool
    overread: int = 0
    """Room at the end of the arena, for kernels that read ahead."""

    @functools.cached_property
    def fixed(self) -> Mapping[Buffer, int]:
        tensors = [state.old for state in self.program.states] + (self._arriving if self.keep_inputs else [])
        buffers = self.memory.buffers(tensors)
        return dict(zip(buffers, itertools.accumulate((buffer.size for buffer in buffers), initial=0), strict=False))

    @functools.cached_property
    def moments(self) -> list[Moment]:
        """One for the inputs, one for each task, and one for the outputs."""
        arrival = Usage(writes=self.memory.buffers(self._arriving))
        departure = Usage(reads=self.memory.buffers(self.program.outputs))
        return lifetimes([arrival, *(task.usage for task in self.tasks), departure], self.fixed)

    @property
    def _arriving(self) -> list[Tensor]:
        return [tensor for tensor in self.program.inputs if tensor not in self.program.fetched]

    @property
    def calls(self) -> list[Call]:
        return [call for task in self.tasks for call in task.calls]

    @property
    def state_bytes(self) -> int:
        return total_size(self.memory.buffers([state.old for state in self.program.states]))

    @functools.cached_property
    def reserved(self) -> int:
        """The bytes that are not placed."""
        return total_size(self.fixed) + self.overread

    @property
    def bound(self) -> int:
        """No placement of this schedule is smaller."""
        return self.reserved + max(live_bytes(self.moments))

    def with_tasks(self, tasks: Sequence[Task]) -> Schedule:
        return evolve(self, tasks=tasks)

    def with_room_for(self, calls: Iterable[Call]) -> Schedule:
        overread = max([self.overread, *(call.kernel.overread for call in calls)])
        return evolve(self, overread=round_up(overread, self.program.alignment))


@frozen(slots=False)
class Plan:
    schedule: Schedule
    placement: Placement
    further: Sequence[Placement] = ()
    """In the memories after the first."""

    @property
    def arena_bytes(self) -> int:
        return max(self.schedule.reserved + self.placement.size, self.schedule.program.alignment)

    @property
    def further_bytes(self) -> list[int]:
        return [max(each.size + self.schedule.overread, self.schedule.program.alignment) for each in self.further]

    @functools.cached_property
    def stops(self) -> list[Stop]:
        """Those of all memories, with addresses: a memory's number times `MEMORY_SPAN`, plus an offset in it."""
        bases = [total_size(self.schedule.fixed), *(MEMORY_SPAN * (1 + index) for index in range(len(self.further)))]
        merged = []
        for stops in zip(*(each.stops for each in (self.placement, *self.further)), strict=True):
            pairs = list(zip(bases, stops, strict=True))
            moves = [Move(m.buffer, base + m.source, base + m.destination) for base, s in pairs for m in s.moves]
            born = {buffer: base + offset for base, stop in pairs for buffer, offset in stop.born.items()}
            merged.append(Stop(tuple(move for move in moves if move.buffer.size), born))
        return merged


class RamError(RequestError):
    """A budget is below the `least` RAM, which the task `culprit` sets, or else the inputs and outputs."""

    def __init__(self, ram: object, least: int, culprit: Task | None) -> None:
        names = [repr(call.name) for call in culprit.calls] if culprit else []
        layers = f"layers {names[0]} to {names[-1]}" if names[1:] else f"layer {names[0]}" if names else None
        cause = f"the smallest takes {least}, set by the {layers or 'inputs and outputs'}"
        super().__init__(f"no schedule fits in {ram} bytes of RAM: {cause}")
        self.culprit = culprit


def schedules(program: Program, keep_inputs: bool, strided_views: bool = True) -> Iterator[Schedule]:
    """The whole-tensor schedules worth comparing, fastest first. A subview can keep a large tensor alive for longer."""
    for order in dict.fromkeys((tuple(program.calls), tuple(order_for_memory(program)))):
        calls = _with_state_updates(order, program)
        joins = [call for call in calls if call.subviews and call.subviews[0].whole in call.outputs]
        for dropped in dict.fromkeys((tuple(call for call in calls if call.subviews), tuple(joins), ())):
            views = Subviews(program, calls, strided_views)
            for call in dropped:
                views.try_to_drop(call)
            memory = Memory(views.homes(), program.alignment)
            tasks = [memory.whole(call) for call in views.calls]
            yield Schedule(program, memory, tasks, keep_inputs).with_room_for(views.calls)


def place_freely(schedule: Schedule, copy_cost: float) -> Plan:
    time = sum(call.cost for call in schedule.calls)
    return Plan(schedule, place(schedule.moments, schedule.program.alignment, _TIME_FOR_SLIDING * time / copy_cost))


def place_in_budget(schedule: Schedule, ram: int) -> Plan:
    return Plan(schedule, place_within(schedule.moments, schedule.program.alignment, ram - schedule.reserved))


def _with_state_updates(calls: Sequence[Call], program: Program) -> list[Call]:
    """Each state is replaced as soon as its new value exists and its old one has been read."""
    last_touch = {tensor: time for time, call in enumerate(calls, 1) for tensor in (*call.reads, *call.outputs)}
    made = {tensor: time for time, call in enumerate(calls, 1) for tensor in call.outputs}
    updates = defaultdict(list)
    for state in program.states:
        if state.new is not state.old:
            updates[max(made.get(state.new, 0), last_touch.get(state.old, 0))].append(copy_call(state.new, state.old))
    return [call for time in range(len(calls) + 1) for call in (*calls[max(time - 1, 0) : time], *updates[time])]
