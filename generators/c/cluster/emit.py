"""Writes a cluster's tasks: tiled layers, those that the controller runs in L2, and fetches of external weights."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from graphrewrite.generators.c.cluster.job import Operand
from graphrewrite.generators.c.cluster.plan import ClusterLayer, ClusterPlan
from graphrewrite.generators.c.cluster.solver import Tiling
from graphrewrite.generators.c.cluster.tile_loop import Place, TileLoop
from graphrewrite.generators.c.emit.calls import Site, in_ram, whole_layer
from graphrewrite.generators.c.emit.unit import TEMPLATES
from graphrewrite.generators.c.plan.memory import Buffer, round_up
from graphrewrite.generators.c.plan.tasks import Task
from graphrewrite.generators.c.source import Definition

L1 = "(uint8_t *)l1"


class ClusterWriter:
    """Writes the tasks of a plan, which must be asked for in order."""

    def __init__(self, plan: ClusterPlan) -> None:
        self._plan = plan
        self._following = dict(zip(plan.layers, list(plan.layers)[1:], strict=False))
        self._l1: dict[Buffer, int] = {}
        self._alignment = plan.l2.schedule.program.alignment
        self._runtime = Definition("span_t", TEMPLATES.render("cluster/runtime.h.j2"), headers=['"cluster_port.h"'])

    def __call__(self, site: Site, task: Task) -> list[str]:
        layer, (call,) = self._plan.layers[task], task.calls
        self._l1 |= layer.l1.arrivals
        slides = [site.slide(move.destination, move.source, move.buffer.size, L1) for move in layer.l1.moves]
        own_fetch = self._fetch(site, task) if site.numbers[call] == 0 else []
        next_fetch = self._fetch(site, self._following[task]) if task in self._following else []
        if layer.tiling:
            title = site.enter(call)
            site.unit.define(self._runtime)
            function = TileLoop(site, layer.tiling, list(self._places(site, layer, layer.tiling))).define()
            work = [title, site.timed(call, f"{function}(ram, {L1})")]
        else:
            work = whole_layer(site, task)
        wait = ["cluster_fetch_wait();"]
        return [*slides, *own_fetch, *wait * bool(own_fetch), *next_fetch, *work, *wait * bool(next_fetch)]

    def _fetch(self, site: Site, task: Task) -> list[str]:
        """Starts to bring a layer's constants from external memory into L2."""
        site.enter(task.calls[0])
        return [
            f"cluster_fetch_start({in_ram(offset)}, {site.unit.array(data, 'weights')}, {data.nbytes});"
            for _, data, offset in self._staged(site, self._plan.layers[task])
        ]

    def _staged(self, site: Site, layer: ClusterLayer) -> Iterator[tuple[Operand, NDArray[Any], int]]:
        if layer.tiling and layer.staging:
            offset = site.offsets[layer.staging]
            for operand, data in layer.tiling.constants.items():
                yield operand, data, offset
                offset += round_up(data.nbytes, self._alignment)

    def _places(self, site: Site, layer: ClusterLayer, tiling: Tiling) -> Iterator[Place]:
        staged = {operand: offset for operand, _, offset in self._staged(site, layer)}
        buffer = self._l1[layer.workspace]
        for operand, (size, count) in zip(tiling.job.operands, tiling.buffers, strict=True):
            if operand in staged:
                yield Place(buffer, in_ram(staged[operand]))
            elif operand in tiling.constants:
                yield Place(buffer, f"(const uint8_t *){site.unit.array(tiling.constants[operand], 'weights')}")
            elif operand.port and operand.port.tensor in self._plan.resident:
                yield Place(self._l1[site.homes[operand.port.tensor].buffer])
            else:
                yield Place(buffer, in_ram(site.offset(operand.port.tensor)) if operand.port else None)
            buffer += size * count
