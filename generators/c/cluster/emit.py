"""C for tiled layers: a description of each for the runtime in templates/cluster, and a function for a core's share."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from numpy.typing import NDArray

from graphrewrite.generators.c.cluster.job import Operand
from graphrewrite.generators.c.cluster.plan import ClusterLayer, ClusterPlan
from graphrewrite.generators.c.cluster.solver import Tiling
from graphrewrite.generators.c.emit.calls import Site, function_body, in_ram, typed, whole_layer
from graphrewrite.generators.c.emit.unit import TEMPLATES, wrap
from graphrewrite.generators.c.kernel import Slot
from graphrewrite.generators.c.plan.memory import Buffer, round_up
from graphrewrite.generators.c.plan.program import Port
from graphrewrite.generators.c.plan.tasks import Task
from graphrewrite.generators.c.source import Constant, Definition, Struct, c_type
from graphrewrite.generators.c.tiling import Axis

L1 = "(uint8_t *)l1"


class ClusterWriter:
    """Writes the tasks of a plan, which must be asked for in order."""

    def __init__(self, plan: ClusterPlan) -> None:
        self._plan = plan
        self._following = dict(zip(plan.layers, list(plan.layers)[1:], strict=False))
        self._l1: dict[Buffer, int] = {}
        self._alignment = plan.l2.schedule.program.alignment
        most = max((len(layer.tiling.job.operands) for layer in plan.layers.values() if layer.tiling), default=1)
        text = TEMPLATES.render("cluster/runtime.h.j2", most_operands=most)
        self._runtime = Definition("run_tiled", text, headers=['"cluster_port.h"'])

    def __call__(self, site: Site, task: Task) -> list[str]:
        layer, (call,) = self._plan.layers[task], task.calls
        self._l1 |= layer.l1.arrivals
        slides = [site.slide(move.destination, move.source, move.buffer.size, L1) for move in layer.l1.moves]
        own_fetch = self._fetch(site, task) if site.numbers[call] == 0 else []
        next_fetch = self._fetch(site, self._following[task]) if task in self._following else []
        if layer.tiling:
            title = site.enter(call)
            described = self._describe(site, layer, layer.tiling)
            work = [title, site.timed(call, f"run_tiled({described}, ram, {L1})")]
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

    def _describe(self, site: Site, layer: ClusterLayer, tiling: Tiling) -> str:
        unit = site.unit
        unit.define(self._runtime)
        operands = unit.fresh_name("operands")
        rows = [wrap(unit.initializer(operand) + ",", hanging="  ") for operand in self._operands(site, layer, tiling)]
        unit.declarations.append(f"static const operand_t {operands}[] = {{\n" + "\n".join(rows) + "\n};")
        fields = {"compute": _compute_function(site, tiling), "operands": operands, **_geometry(tiling)}
        return unit.expression(Struct("layer_t", fields))

    def _operands(self, site: Site, layer: ClusterLayer, tiling: Tiling) -> Iterator[Struct]:
        staged = {operand: offset for operand, _, offset in self._staged(site, layer)}
        buffer = self._l1[layer.workspace]
        for operand, (size, count) in zip(tiling.job.operands, tiling.buffers, strict=True):
            fields: dict[str, Constant] = {"role": f"ROLE_{operand.role.name}", "written": int(operand.written)}
            if operand in staged:
                fields |= {"home": "HOME_ARENA", "offset": staged[operand]}
            elif operand in tiling.constants:
                fields |= {"home": "HOME_CONSTANT", "constant": site.unit.array(tiling.constants[operand], "weights")}
            elif operand.port and operand.port.tensor in self._plan.resident:
                fields |= {"home": "HOME_L1", "offset": self._l1[site.homes[operand.port.tensor].buffer]}
            elif operand.port:
                fields |= {"home": "HOME_ARENA", "offset": site.offset(operand.port.tensor)}
            yield Struct("operand_t", fields | {"item": operand.item, "buffer": buffer, "buffer_bytes": size})
            buffer += size * count


def _geometry(tiling: Tiling) -> dict[str, Constant]:
    job, shape = tiling.job, tiling.job.tiling
    multiplier = shape.output.channels // shape.input.channels if shape.channelwise else 0
    last_depth = job.depth - (job.depth - 1) // tiling.depth * tiling.depth
    return {
        "operand_count": len(job.operands),
        "images": job.call.batches,
        "size": [*shape.output, job.depth],
        "tile": [*tiling.tile, tiling.depth],
        "in_size": list(shape.input),
        "reach": [list(shape.rows), list(shape.columns)],
        "multiplier": multiplier,
        "reduces": "DEPTH" if shape.reduces is None else shape.reduces.name,
        "granule": shape.channel_granule,
        "record_bytes": job.record_bytes(tiling.depth),
        "last_record_bytes": job.record_bytes(last_depth),
        "channels_outermost": int(tiling.channels_outermost),
        "cores": tiling.cores,
        "shared": tiling.shared_axis.name,
        "share_granule": math.lcm(shape.channel_granule, multiplier or 1) if tiling.shared_axis is Axis.CHANNELS else 1,
    }


def _compute_function(site: Site, tiling: Tiling) -> str:
    job = tiling.job

    def address(source: object) -> str:
        same = (
            index
            for index, operand in enumerate(job.operands)
            if operand.source is source or (operand.port and isinstance(source, Port) and operand.port == source)
        )
        return next((f"at[{index}]" for index in same), "NULL")

    def table(data: NDArray[Any], source: object) -> str:
        return f"(const {c_type(data.dtype)} *){address(source)}"

    def slot(wanted: Slot) -> str:
        suppliers: dict[Slot, Callable[[], str]] = {
            Slot.TILE: lambda: "tile",
            Slot.COUNT: lambda: f"tile->rows * {job.call.outputs[0].count // job.tiling.output.rows}",
            Slot.WEIGHTS: lambda: table(job.weights, wanted),
        }
        return suppliers.get(wanted, lambda: address(wanted))()

    invocation = site.invocation(
        job.call, lambda port: typed(port, address(port)), slot, lambda data: table(data, data)
    )
    name = site.unit.fresh_name("compute")
    body = function_body(["(void)tile;"] * (job.call.kernel.tiling is None) + [f"{invocation};"])
    site.unit.declarations.append(f"static void {name}(const tile_t *tile, uint8_t *const *at)\n{{\n{body}\n}}")
    return name
