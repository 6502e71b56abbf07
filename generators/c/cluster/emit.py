"""Writes a cluster's tasks: tiled layers, scans, what the controller runs in L2, and fetches of external weights."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from numpy.typing import NDArray

from graphrewrite.generators.c.cluster.job import Operand
from graphrewrite.generators.c.cluster.loops import step_loop, stripe_loop, tile_loop
from graphrewrite.generators.c.cluster.plan import ClusterPlan, ClusterTask
from graphrewrite.generators.c.cluster.spans import minus, plus, times
from graphrewrite.generators.c.cluster.tile_code import Place
from graphrewrite.generators.c.emit.calls import Site, whole_layer
from graphrewrite.generators.c.emit.unit import TEMPLATES
from graphrewrite.generators.c.kernels.tiled.scans import End, Scan
from graphrewrite.generators.c.plan.memory import Buffer, round_up
from graphrewrite.generators.c.plan.program import Call, Tensor
from graphrewrite.generators.c.plan.schedule import MEMORY_SPAN
from graphrewrite.generators.c.plan.tasks import Task
from graphrewrite.generators.c.source import Definition

L1 = "(uint8_t *)l1"


class _Step(Site):
    """Within a scan, which owns the constants of its body's layers, and is timed as a whole."""

    def enter(self, call: Call) -> str:
        owner, title = self.unit.owner, super().enter(call)
        self.unit.owner = owner
        return title

    def timed(self, call: Call, statement: str) -> str:
        return f"{statement};"


class ClusterWriter:
    """Writes the tasks of a plan, which must be asked for in order."""

    def __init__(self, plan: ClusterPlan, fetched: Mapping[Operand, str] = {}) -> None:
        """`fetched` has C for the addresses of constants that are in the arena."""
        self._plan, self._fetched = plan, dict(fetched)
        self._following = dict(zip(plan.tasks, list(plan.tasks)[1:], strict=False))
        self._l1: dict[Buffer, int] = {}
        self._alignment = plan.l2.schedule.program.alignment
        self._runtime = Definition("span_t", TEMPLATES.render("cluster/runtime.h.j2"), headers=['"cluster_port.h"'])

    def __call__(self, site: Site, task: Task) -> list[str]:
        layer = self._plan.tasks[task]
        self._l1 |= layer.l1.arrivals
        slides = [site.slide(move.destination, move.source, move.buffer.size, L1) for move in layer.l1.moves]
        own_fetch = self._fetch(site, task) if task is next(iter(self._plan.tasks)) else []
        next_fetch = self._fetch(site, self._following[task]) if task in self._following else []
        self._fetched |= {operand: site.at(offset) for operand, _, offset in self._staged(site, layer)}
        work = self._work(site, task, layer)
        wait = ["cluster_fetch_wait();"]
        return [*slides, *own_fetch, *wait * bool(own_fetch), *next_fetch, *work, *wait * bool(next_fetch)]

    def _fetch(self, site: Site, task: Task) -> list[str]:
        """Starts to bring a layer's constants from external memory into L2."""
        site.enter(task.calls[0])
        fetches = []
        for _, data, offset in self._staged(site, self._plan.tasks[task]):
            site.unit.external.add(name := site.unit.array(data, "weights"))
            fetches.append(f"cluster_fetch_start({site.at(offset)}, {name}, {data.nbytes});")
        return fetches

    def _staged(self, site: Site, layer: ClusterTask) -> Iterator[tuple[Operand, NDArray[Any], int]]:
        if layer.staging:
            offset = site.offsets[layer.staging]
            for operand, data in layer.constants.items():
                yield operand, data, offset
                offset += round_up(data.nbytes, self._alignment)

    def _work(self, site: Site, task: Task, layer: ClusterTask) -> list[str]:
        if not (layer.tilings or layer.body):
            return whole_layer(site, task)
        site.unit.define(self._runtime)
        places, call = list(self._places(site, layer)), task.calls[0]
        title = site.enter(call)
        if layer.stripes:
            heading = f"/* {len(places)} layers in stripes of {layer.stripes.height} rows */"
            return [heading, f"{stripe_loop(site, layer.stripes, places)}(ram, {L1});"]
        if layer.tilings and layer.tilings[0].job.copies:
            return [title, site.timed(call, _copy(places[0], call.outputs[0].size, layer.workspace.size))]
        loop = self._steps(site, task, layer.body) if layer.body else tile_loop(site, layer.tilings[0], places[0])
        return [title, site.timed(call, f"{loop}(ram, {L1})")]

    def _steps(self, site: Site, task: Task, body: ClusterPlan) -> str:
        (call,), schedule = task.calls, body.l2.schedule
        scan, homes = cast(Scan, call.kernel), schedule.memory.homes
        constants = self._plan.tasks[task].constants
        known = {operand.port.tensor: operand for operand in constants if operand.port}

        def address(tensor: Tensor) -> str:
            if tensor.data is None:
                return site.at(site.offset(tensor))
            return self._constant(site, known[tensor], tensor.data)

        def base(tensor: Tensor, end: End) -> str:
            whole = address((call.outputs if end.written else call.inputs)[end.port])
            if end.carried:
                return f"(step ? {address(call.outputs[end.port])} : {whole})"
            number = minus(scan.steps - 1, "step") if end.backwards else "step"
            return whole if end.backwards is None else str(plus(whole, times(number, tensor.size)))

        bases = [site.at(site.offsets[cast(Buffer, task.workspace)]), *itertools.starmap(base, scan.ends.items())]
        offsets = {buffer: offset for stop in body.l2.stops for buffer, offset in stop.born.items()}
        offsets |= {homes[tensor].buffer: number * MEMORY_SPAN for number, tensor in enumerate(scan.ends, 1)}
        step = _Step(site.unit, homes, offsets, dict.fromkeys(schedule.calls, site.numbers[call]), bases)
        writer = ClusterWriter(body, self._fetched)
        statements = [statement for each in body.tasks for statement in writer(step, each)]
        loads = [
            f"load_box(l1 + {offset}, {self._constant(site, operand, data)}, {data.nbytes}, 1, 0, 1, 0);"
            for operand, offset in body.pinned.items()
            for data in [constants[operand]]
        ]
        return step_loop(site, scan.steps, loads, statements)

    def _places(self, site: Site, layer: ClusterTask) -> Iterator[list[Place]]:
        """Of each layer's operands."""
        buffer, passed = self._l1[layer.workspace], 0
        stages = layer.stripes.stages if layer.stripes else ()
        for tiling, stage in itertools.zip_longest(layer.tilings, stages):
            site.enter(tiling.job.call)
            places, fed = [], passed
            for operand, (size, count) in zip(tiling.job.operands, tiling.buffers, strict=True):
                if stage and operand is stage.fed:
                    places.append(Place(fed, striped=stage.loop))
                elif stage and operand.written and stage is not stages[-1]:
                    places.append(Place(passed := buffer, striped=stage.loop))
                else:
                    places.append(self._place(site, layer, operand, buffer))
                buffer += size * count
            yield places

    def _place(self, site: Site, layer: ClusterTask, operand: Operand, buffer: int) -> Place:
        if operand in self._plan.pinned:
            return Place(self._plan.pinned[operand])
        if operand in layer.constants:
            return Place(buffer, self._constant(site, operand, layer.constants[operand]))
        if operand.port and operand.is_in(self._plan.resident):
            home = site.homes[operand.port.tensor]
            return Place(self._l1[home.buffer] + home.offset)
        return Place(buffer, site.at(site.offset(operand.port.tensor)) if operand.port else None)

    def _constant(self, site: Site, operand: Operand, data: NDArray[Any]) -> str:
        return self._fetched.get(operand) or f"(const uint8_t *){site.unit.array(data, 'weights')}"


def _copy(places: Sequence[Place], size: int, room: int) -> str:
    target, source = places
    if target.l2 is None:
        return f"load_now({L1} + {target.l1}, {source.l2}, {size})"
    if source.l2 is None:
        return f"store_now({target.l2}, {L1} + {source.l1}, {size})"
    return f"copy_through({target.l2}, {source.l2}, {size}, {L1} + {target.l1}, {room})"
