"""The cluster whose code runs, and is timed, on the RTL of its cores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from attrs import evolve

from graphrewrite.core.builder import random_inputs
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.target import CompileOptions
from graphrewrite.core.types import Array
from graphrewrite.generators.c.cluster.chip import CORE_FLAGS, Chip
from graphrewrite.generators.c.cluster.report import MODELLED_ONLY
from graphrewrite.generators.c.cluster.rtl.simulator import Simulation, Time, simulate
from graphrewrite.generators.c.cluster.target import ClusterTarget
from graphrewrite.generators.c.running.harness import Compiled
from graphrewrite.generators.c.running.platforms import RISCV_GCC, Platform

_MEASURED = (
    "Cycles are from the RTL of the CV32E40P cores, with a modelled L1, L2, DMA and barrier and with no stalls for"
    " instruction fetches. Their parts are means over the cores."
)
_CORES = Platform(RISCV_GCC, (*CORE_FLAGS, "-DGRAPHREWRITE_COREV"))


class PulpTarget(ClusterTarget):
    description = "A PULP cluster, as on GAP8 and GAP9, with SIMD kernels for CORE-V and Xpulp, run on its cores' RTL"
    default_chip = Chip(dma_setup_cycles=20, dma_line_cycles=1, dma_bytes_per_cycle=8, fork_cycles=200)

    def measured(self, compiled: Compiled) -> Compiled:
        """The size is that of the cores' code. The platform of `compiled` would build the twins for this computer."""
        return evolve(compiled, report=super().measured(evolve(compiled, platform=_CORES)).report)

    def execute(self, compiled: Compiled, samples: Sequence[Sequence[Array]], stream: bool = False) -> Simulation:
        return simulate(compiled, evolve(self.chip, cores=compiled.report["cores"]), samples, stream)

    def profile(self, graph: NNGraph, options: CompileOptions) -> Mapping[str, Any]:
        compiled = self.generate(graph, options)
        report, simulation = compiled.report, self.execute(compiled, [random_inputs(graph)])
        nothing = Time(0, 0, 0, 0, 0)
        layers = [row | simulation.layers.get(n, nothing)._asdict() for n, row in enumerate(report["layers"])]
        notes = [_MEASURED if note == MODELLED_ONLY else note for note in report["notes"]]
        return {**report, **simulation.total._asdict(), "layers": layers, "notes": notes}
