"""Spends the RAM and the flash that a plan leaves spare on faster kernels."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from graphrewrite.generators.c.plan.memory import live_bytes
from graphrewrite.generators.c.plan.program import Call
from graphrewrite.generators.c.plan.schedule import Plan, Schedule, place_in_budget
from graphrewrite.generators.c.plan.spare_stripes import Kernels, cost_of, within_room
from graphrewrite.generators.c.plan.tasks import Task
from graphrewrite.generators.c.source import Definition, arrays_in

_BYTES_PER_INSTRUCTION = 3.6
_BYTES_PER_STATEMENT = 10
_FREE_FLASH = 0.04
_LEAST_GAIN = 0.01
"""The share of a layer's time that is worth another kernel."""
_USUAL_CODE = {"small_code": False}
_USUAL_WEIGHTS = {**_USUAL_CODE, "codebook": False}
_TAKING_FLASH = {**_USUAL_WEIGHTS, "spare_flash": True, "shared": False}
"""The flags of `Layer` under which a kernel may be faster and larger."""


class Offer(NamedTuple):
    """A faster way to do the task at `time`."""

    time: int
    task: Task
    gain: float
    """In cycles."""


class _Piece(NamedTuple):
    """An array or a function. Equal ones are stored once."""

    identity: int | str
    size: float


def offers(schedule: Schedule, ram: int, with_flash: bool, copy_cost: float) -> list[Offer]:
    """Each fits an arena of `ram` bytes, whichever others are taken."""
    needs = live_bytes(schedule.moments)[1:]
    spares = {time: ram - schedule.reserved - need for time, need in enumerate(needs[: len(schedule.tasks)])}
    shrunk = with_flash and schedule.program.shrunk
    first = [*_faster(schedule, spares, {}), *_roomier(schedule, spares, copy_cost, "any")]
    rounds = [_TAKING_FLASH, _USUAL_CODE, _USUAL_WEIGHTS] if shrunk else [_TAKING_FLASH] if with_flash else []
    taking_flash = (list(_faster(schedule, spares, flags)) for flags in rounds)
    batches = (first, *_thriftier(schedule, spares, first, copy_cost), *taking_flash)
    return [offer for batch in batches for offer in _fitting(schedule, batch, ram, max(needs))]


def _fitting(schedule: Schedule, batch: Sequence[Offer], ram: int, peak: int) -> list[Offer]:
    """Of offers for different tasks."""
    trial = _with_offers(schedule, batch)
    # Room for reading ahead would count against every layer.
    if not batch or trial.reserved + peak > ram:
        return []
    needs = live_bytes(trial.moments)[1:]
    return [offer for offer in batch if trial.reserved + needs[offer.time] <= ram]


def _thriftier(
    schedule: Schedule, spares: Mapping[int, int], first: Sequence[Offer], copy_cost: float
) -> Iterator[list[Offer]]:
    """Further offers, in case flash has no room for the first: with no larger weights, and with no new kernels."""
    grown = {time: spares[time] for time, task, _ in first if _weights(task) > _weights(schedule.tasks[time])}
    yield [*_faster(schedule, grown, {"lean": True}), *_roomier(schedule, grown, copy_cost, "lean")]
    changed = {time: spares[time] for time, task, _ in first if task.calls != schedule.tasks[time].calls}
    yield list(_roomier(schedule, changed, copy_cost, "same"))


def _weights(task: Task) -> int:
    return sum(call.packed_weights().nbytes for call in task.calls)


def _faster(schedule: Schedule, spares: Mapping[int, int], flags: Mapping[str, bool]) -> Iterator[Offer]:
    """`spares` are by the times of the tasks to ask."""
    for time, spare in spares.items():
        task = schedule.tasks[time]
        call = task.calls[0]
        may_gain = (call.macs or flags == _USUAL_CODE) if flags else call.kernel.can_spend
        if task.stripes or not may_gain:
            continue
        variant = call.variant(spare_ram=spare + call.kernel.scratch, **flags)
        if variant and (gain := call.cost - variant.cost) > _LEAST_GAIN * call.cost:
            yield Offer(time, schedule.memory.whole(variant), gain)


def _roomier(schedule: Schedule, spares: Mapping[int, int], copy_cost: float, kernels: Kernels) -> Iterator[Offer]:
    for time, spare in spares.items():
        if stripes := schedule.tasks[time].stripes:
            faster = within_room(stripes, stripes.workspace_bytes + spare, copy_cost, kernels)
            if (gain := cost_of(stripes, copy_cost) - cost_of(faster, copy_cost)) > 0:
                yield Offer(time, schedule.memory.striped(faster), gain)


def keeps_code(plan: Plan, offer: Offer) -> bool:
    """Whether it only gives the same functions more RAM, as for a larger tile of decoded weights."""
    old, new = ([call.kernel.function for call in task.calls] for task in (plan.schedule.tasks[offer.time], offer.task))
    return old == new


def spent(plan: Plan, offered: Sequence[Offer], ram: int, flash: float, copy_cost: float) -> Plan:
    """The plan with the offers that gain most for their bytes, until it has grown by `flash` bytes."""
    if not (taken := _best(plan.schedule, offered, flash)):
        return plan
    faster = place_in_budget(_with_offers(plan.schedule, taken), ram)
    sliding = (faster.placement.moved_bytes - plan.placement.moved_bytes) * copy_cost
    return faster if sliding < sum(offer.gain for offer in taken) else plan


def cost_after_spending(schedule: Schedule, ram: int, copy_cost: float) -> float:
    """Estimated cycles, with the offers that it would take without a budget of flash."""
    taken = _best(schedule, offers(schedule, ram, False, copy_cost), free_flash(schedule))
    costs = (cost_of(task.stripes, copy_cost) if task.stripes else task.calls[0].cost for task in schedule.tasks)
    return sum(costs) - sum(offer.gain for offer in taken)


def _best(schedule: Schedule, offered: Sequence[Offer], flash: float) -> list[Offer]:
    tasks, pieces = schedule.tasks, functools.cache(_pieces)
    stored = Counter(piece for call in schedule.calls for piece in pieces(call))

    def change(old: Task, new: Task) -> tuple[Counter[_Piece], float]:
        counts = Counter(piece for call in new.calls for piece in pieces(call))
        counts.subtract(piece for call in old.calls for piece in pieces(call))
        return counts, sum(
            each.size * ((stored[each] + more > 0) - (stored[each] > 0)) for each, more in counts.items()
        )

    taken: dict[int, Offer] = {}
    for offer in sorted(offered, key=lambda each: max(change(tasks[each.time], each.task)[1], 1) / each.gain):
        rival = taken.get(offer.time, Offer(offer.time, tasks[offer.time], 0))
        counts, grown = change(rival.task, offer.task)
        if offer.gain > rival.gain and grown <= max(flash, 0):
            taken[offer.time], flash = offer, flash - grown
            stored.update(counts)
    return list(taken.values())


def _with_offers(schedule: Schedule, taken: Sequence[Offer]) -> Schedule:
    tasks = {offer.time: offer.task for offer in taken}
    changed = schedule.with_tasks([tasks.get(time, task) for time, task in enumerate(schedule.tasks)])
    return changed.with_room_for(call for task in tasks.values() for call in task.calls)


def free_flash(schedule: Schedule) -> float:
    """The bytes that may be spent without a budget: a share of the code and constants."""
    return _FREE_FLASH * flash_of(schedule.calls)


def flash_of(calls: Iterable[Call]) -> float:
    """An estimate of their code and constants, in bytes."""
    return sum(piece.size for piece in {piece for call in calls for piece in _pieces(call)})


def _pieces(call: Call) -> set[_Piece]:
    arrays = call.packed_weights(), *arrays_in(list(call.arguments))
    return {*(_Piece(hash(array.tobytes()), array.nbytes) for array in arrays), *_code(call.kernel.function)}


def _code(function: Definition) -> Iterator[_Piece]:
    size = _BYTES_PER_INSTRUCTION * len(function.listing) or _BYTES_PER_STATEMENT * function.text.count(";")
    yield _Piece(function.name, size)
    for need in function.needs:
        yield from _code(need)
