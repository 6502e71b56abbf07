"""The target for N cores that compute from a small L1, fed by DMA."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from attrs import evolve

from graphrewrite.core.errors import RequestError
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.target import CompileOptions
from graphrewrite.generators.c.cluster.chip import CORE_FLAGS, MOST_CORES, Chip
from graphrewrite.generators.c.cluster.emit import ClusterWriter
from graphrewrite.generators.c.cluster.job import Loop
from graphrewrite.generators.c.cluster.plan import ClusterPlan, plan_cluster
from graphrewrite.generators.c.cpu import Cpu
from graphrewrite.generators.c.emit.model import emit_model
from graphrewrite.generators.c.emit.unit import TEMPLATES
from graphrewrite.generators.c.interface import Interface
from graphrewrite.generators.c.plan.program import Program
from graphrewrite.generators.c.report import plan_report
from graphrewrite.generators.c.running.harness import Compiled
from graphrewrite.generators.c.target import ProcessorTarget

MODELLED_ONLY = "Cycles are modelled from the target's description, not measured."
_PORTS = ("pthreads.c", "team.h", "strict.c", "strict.h", "pmsis.c")


class ClusterTarget(ProcessorTarget):
    tiled = True
    description = "Cores that compute from a small L1, fed by DMA, as on GAP8, GAP9 and PULP"
    default_chip: ClassVar[Chip] = Chip()

    def __init__(self, name: str, cpu: Cpu | str, ram: int | None = None, chip: Chip | None = None) -> None:
        super().__init__(name, cpu, ram)
        self.chip = chip or self.default_chip

    def realize(self, program: Program, interface: Interface, options: CompileOptions) -> Compiled:
        chosen: dict[str, Any] = {"l1": options.l1, "cores": options.cores}
        chip = evolve(self.chip, **{name: setting for name, setting in chosen.items() if setting is not None})
        if not 1 <= chip.cores <= MOST_CORES:
            raise RequestError(f"a cluster has from 1 to {MOST_CORES} cores, not {chip.cores}")
        if isinstance(ram := self.budget(options), tuple) or options.caller_owns or options.row_input:
            raise RequestError("several memories, --caller-owns and --row-input are for a single processor")
        plan = plan_cluster(program, chip, ram, options.keep_inputs)
        interface = evolve(interface, l1_bytes=plan.l1_bytes)
        emitted = emit_model(plan.l2, interface, self.cpu, ClusterWriter(plan))
        ports = _port_files(interface, chip)
        report = _report(plan, chip, plan_report(plan.l2, emitted.constant_bytes))
        return Compiled({**emitted.files, **ports}, report, interface, self.cpu.platform, emitted.arrays)

    def profile(self, graph: NNGraph, options: CompileOptions) -> Mapping[str, Any]:
        """There is no cluster here to measure, so this is the report with its modelled figures."""
        return self.generate(graph, options).report


def _port_files(interface: Interface, chip: Chip) -> dict[str, str]:
    example = f"{interface.name}_pmsis"
    templates = {
        "cluster_port.h": "cluster_port.h",
        f"{example}/main.c": "pmsis_main.c",
        f"{example}/Makefile": "pmsis.mk",
    }
    templates |= {f"ports/{name}": name for name in _PORTS}
    variables = {"interface": interface, "most_cores": MOST_CORES, "chip": chip, "flags": CORE_FLAGS}
    return {path: TEMPLATES.render(f"cluster/{template}.j2", **variables) for path, template in templates.items()}


def _report(plan: ClusterPlan, chip: Chip, common: dict[str, Any]) -> dict[str, Any]:
    rows, notes = [], [*common["notes"], MODELLED_ONLY]
    layers = list(plan.layers.values())
    fetches = [layer.staging.size / chip.external_bytes_per_cycle if layer.staging else 0 for layer in layers] + [0]
    for row, call, layer, next_fetch in zip(common["layers"], plan.l2.schedule.calls, layers, fetches[1:], strict=True):
        tiling = layer.tiling
        if tiling is None:
            cause = "checks its indices" if call.kernel.can_fail else "can't be cut to fit L1"
            notes.append(f"Layer {call.name!r} {cause}, so it runs on the controller.")
            rows.append(row | {"modelled_cycles": round(max(call.cost * chip.cycles_per_instruction, next_fetch))})
            continue
        depth = f" by {tiling.tile[Loop.DEPTH]} inputs" if Loop.DEPTH in tiling.loops else ""
        rows.append(
            row
            | {
                "tile": "x".join(map(str, tiling.tile[: Loop.DEPTH])) + depth,
                "tiles": tiling.tiles,
                "cores": tiling.ways.size,
                "bytes_moved": tiling.traffic,
                "least_bytes_moved": tiling.job.least_traffic,
                "modelled_cycles": round(max(tiling.cycles, next_fetch)),
            }
        )
    totals = {key: sum(row.get(key, 0) for row in rows) for key in ("bytes_moved", "least_bytes_moved")}
    cycles = round(fetches[0]) + sum(row["modelled_cycles"] for row in rows)
    own = {"l1_bytes": plan.l1_bytes, "cores": chip.cores, **totals, "modelled_cycles": cycles}
    return common | own | {"layers": rows, "notes": notes}
