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
from graphrewrite.generators.c.cluster.plan import plan_cluster
from graphrewrite.generators.c.cluster.report import cluster_report
from graphrewrite.generators.c.cpu import Cpu
from graphrewrite.generators.c.emit.model import emit_model
from graphrewrite.generators.c.emit.unit import TEMPLATES
from graphrewrite.generators.c.interface import Interface
from graphrewrite.generators.c.plan.program import Program
from graphrewrite.generators.c.report import plan_report
from graphrewrite.generators.c.running.harness import Compiled
from graphrewrite.generators.c.target import ProcessorTarget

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
        report = cluster_report(plan, chip, plan_report(plan.l2, emitted.constant_bytes))
        report |= {"external_bytes": emitted.external_bytes} if emitted.external_bytes else {}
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
