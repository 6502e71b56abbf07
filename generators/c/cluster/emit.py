"""Writes a cluster's tasks: tiled layers, those that the controller runs in L2, and fetches of external weights."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from graphrewrite.generators.c.cluster.job import Operand
from graphrewrite.generators.c.cluster.loops import stripe_loop, tile_loop
from graphrewrite.generators.c.cluster.plan import ClusterPlan, ClusterTask
from graphrewrite.generators.c.cluster.solver import Tiling
from graphrewrite.generators.c.cluster.tile_code import Place
from graphrewrite.generators.c.emit.calls import Site, whole_layer
from graphrewrite.generators.c.emit.unit import TEMPLATES
from graphrewrite.generators.c.plan.memory import Buffer, round_up
from graphrewrite.generators.c.plan.tasks import Task
from graphrewrite.generators.c.source import Definition

L1 = "(uint8_t *)l1"


class ClusterWriter:
    """Writes the tasks of a plan, which must be asked for in order."""

    def __init__(self, plan: ClusterPlan) -> None:
        self._plan = plan
        self._following = dict(zip(plan.tasks, list(plan.tasks)[1:], strict=False))
        self._l1: dict[Buffer, int] = {}
        self._alignment = plan.l2.schedule.program.alignment
        self._runtime = Definition("span_t", TEMPLATES.render("cluster/runtime.h.j2"), headers=['"cluster_port.h"'])

    def __call__(self, site: Site, task: Task) -> list[str]:
        layer, call = self._plan.tasks[task], task.calls[0]
        self._l1 |= layer.l1.arrivals
        slides = [site.slide(move.destination, move.source, move.buffer.size, L1) for move in layer.l1.moves]
        own_fetch = self._fetch(site, task) if site.numbers[call] == 0 else []
        next_fetch = self._fetch(site, self._following[task]) if task in self._following else []
        work = self._tiled(site, layer) if layer.tilings else whole_layer(site, task)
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
            for operand, data in layer.tilings[0].constants.items():
                yield operand, data, offset
                offset += round_up(data.nbytes, self._alignment)

    def _tiled(self, site: Site, layer: ClusterTask) -> list[str]:
        site.unit.define(self._runtime)
        places, call = list(self._places(site, layer)), layer.tilings[0].job.call
        title = site.enter(call)
        if layer.stripes:
            heading = f"/* {len(places)} layers in stripes of {layer.stripes.height} rows */"
            return [heading, f"{stripe_loop(site, layer.stripes, places)}(ram, {L1});"]
        return [title, site.timed(call, f"{tile_loop(site, layer.tilings[0], places[0])}(ram, {L1})")]

    def _places(self, site: Site, layer: ClusterTask) -> Iterator[list[Place]]:
        """Of each layer's operands."""
        staged = {operand: offset for operand, _, offset in self._staged(site, layer)}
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
                elif operand in staged:
                    places.append(Place(buffer, site.at(staged[operand])))
                else:
                    places.append(self._place(site, tiling, operand, buffer))
                buffer += size * count
            yield places

    def _place(self, site: Site, tiling: Tiling, operand: Operand, buffer: int) -> Place:
        if operand in tiling.constants:
            return Place(buffer, f"(const uint8_t *){site.unit.array(tiling.constants[operand], 'weights')}")
        if operand.port and operand.port.tensor in self._plan.resident:
            return Place(self._l1[site.homes[operand.port.tensor].buffer])
        return Place(buffer, site.at(site.offset(operand.port.tensor)) if operand.port else None)
