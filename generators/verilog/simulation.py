"""Builds a design with Verilator, and measures it."""

from pathlib import Path
from typing import Any

import numpy as np

from graphrewrite.generators.dataflow.simulation import Simulator
from graphrewrite.generators.verilator import verilate
from graphrewrite.generators.verilog.project import VerilogProject

_LEAST_FRAMES, _MOST_FRAMES = 4, 64
_CYCLES = 200_000
"""The cycles that a measurement aims to simulate, within those bounds on its frames."""


class RtlSimulator(Simulator[VerilogProject]):
    """The setting `stalls` makes the ports stall at random, more as it nears 100. `reset` is a cycle to restart at."""

    def compiled(self) -> tuple[Path, Path]:
        sources = [path for path in self.sources if path.endswith(".sv")]
        options = ["-Wno-fatal", "--x-assign", "unique", "--x-initial", "unique", "--unroll-stmts", "200"]
        return verilate(
            self.folder, f"{self.project.name}_top", "sim/main.cpp", [*options, *sources]
        ), self.folder / "rtl"

    def measured(self) -> dict[str, Any]:
        """Timing doesn't depend on the data. The first frames find the FIFOs empty, so they don't count."""
        project = self.project
        frames = int(np.clip(_CYCLES // project.design.hardware.timing.interval, _LEAST_FRAMES, _MOST_FRAMES))
        ends = self.transfer([[bytes(port.bytes)] * frames for port in project.inputs])[1]["end"]
        interval = float(np.diff(ends[frames // 2 :]).mean())
        return {"measured_interval_cycles": round(interval), "measured_latency_cycles": ends[0]}
