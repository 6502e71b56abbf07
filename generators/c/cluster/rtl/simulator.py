"""Builds a model for the simulated cluster of templates/cluster.cpp, and runs it there."""

from __future__ import annotations

import importlib.util
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from attrs import frozen

from graphrewrite.core.errors import RequestError
from graphrewrite.core.types import Array
from graphrewrite.generators.c.cluster.chip import CORE_FLAGS, Chip
from graphrewrite.generators.c.running.harness import Compiled, workshop
from graphrewrite.generators.c.running.platforms import RISCV_GCC
from graphrewrite.generators.templating import Templates
from graphrewrite.generators.tools import run_tool
from graphrewrite.generators.verilator import cached, verilate

_FOLDER = Path(__file__).parent / "templates"
_SIMULATOR_SOURCES = ("core.sv", "cluster.cpp", "memory_map.h")
_VERILATOR_OPTIONS = ("-O3", "--x-assign", "fast", "--x-initial", "fast", "-Wno-fatal", "-Wno-lint", "-Wno-style")
_OUTSIDE_THE_RUN = -2


class Time(NamedTuple):
    """Cycles. The three parts are means over the cores, and add up to the whole."""

    cycles: int
    computing: int
    waiting_for_dma: int
    waiting_for_cores: int
    bank_conflicts: int
    """The part of `computing` in which a core waits for a bank of L1."""


@frozen
class Simulation:
    """Times are means over the samples."""

    outputs: list[list[Array]]
    statuses: list[int]
    total: Time
    layers: Mapping[int, Time]


def simulate(
    compiled: Compiled,
    chip: Chip,
    samples: Sequence[Sequence[Array]],
    stream: bool = False,
    design: Sequence[Path] = (),
    flags: Sequence[str] = (),
) -> Simulation:
    """Each array must be of its input's shape and type.

    `design` may define `cv32e40p_top` as another core, and `flags` are added to the compiler's.
    """
    interface = compiled.interface
    with workshop(compiled) as shop:
        folder = shop.folder
        simulator = _simulator(folder, design or core_sources("cv32e40p"))
        variables = {"interface": interface, "cores": chip.cores, "samples": len(samples), "stream": stream}
        (folder / "harness-main.c").write_text(Templates(_FOLDER).render("main.c.j2", **variables))
        shutil.copy(_FOLDER / "memory_map.h", folder / "harness-map.h")
        defines = "-DGRAPHREWRITE_COREV", f"-D{interface.name.upper()}_PROFILE"
        _build(folder, [*compiled.sources, "harness-main.c"], [*defines, *flags])
        (folder / "inputs.bin").write_bytes(b"".join(array.tobytes() for sample in samples for array in sample))
        dma = chip.dma_setup_cycles, chip.dma_line_cycles, chip.dma_bytes_per_cycle
        settings = chip.cores, *dma, chip.external_bytes_per_cycle
        printed = run_tool([str(simulator), *map(str, settings)], folder, "verilator")
        statuses, outputs, types = [], [], [output.type for output in interface.outputs]
        with (folder / "outputs.bin").open("rb") as stored:
            for _ in samples:
                statuses += np.fromfile(stored, np.int32, 1).tolist()
                outputs.append([np.fromfile(stored, t.dtype.numpy, t.size).reshape(t.shape) for t in types])
    rows = np.array([line.split() for line in printed.splitlines()], np.int64)
    accounts = {int(row[0]): row[1:] / max(len(samples), 1) for row in rows if row[0] != _OUTSIDE_THE_RUN}
    layers = {number: _time(counts, chip.cores) for number, counts in accounts.items() if number >= 0}
    return Simulation(outputs, statuses, _time(sum(accounts.values(), np.zeros(4)), chip.cores), layers)


def _time(counts: Array, cores: int) -> Time:
    cycles, computing, dma, conflicts = (round(count) for count in counts / (1, cores, cores, cores))
    return Time(cycles, computing, dma, cycles - computing - dma, conflicts)


def _build(folder: Path, sources: Sequence[str], flags: Sequence[str]) -> None:
    """Makes program.bin, the image of L2."""
    linking = ("-nostartfiles", f"-T{_FOLDER / 'program.ld'}", "-Wl,--entry=start", "-lm", "-o", "program")
    run_tool([RISCV_GCC.compiler, *CORE_FLAGS, "-O2", *flags, *sources, *linking], folder, RISCV_GCC.packages)
    run_tool([f"{RISCV_GCC.binutils}objcopy", "-O", "binary", "program", "program.bin"], folder, RISCV_GCC.packages)


def core_sources(core: str) -> list[Path]:
    """Of an OpenHW core without an FPU, packages first."""
    package = importlib.util.find_spec(f"pythondata_cpu_{core}")
    if package is None or package.origin is None:
        raise RequestError(f"the cores' RTL is not installed: run 'pip install pythondata-cpu-{core}'")
    rtl = Path(package.origin).parent / "system_verilog" / "rtl"
    design = [*sorted(rtl.glob("include/*.sv")), *sorted(rtl.glob("*.sv"))]
    return [path for path in design if path.stem not in (f"{core}_register_file_latch", f"{core}_fp_wrapper")]


def _simulator(folder: Path, design: Sequence[Path]) -> Path:
    """One program serves every model, every count of cores and every DMA."""
    own = [_FOLDER / name for name in _SIMULATOR_SOURCES]

    def build(scratch: Path) -> Path:
        for path in own:
            shutil.copy(path, scratch)
        options = [*_VERILATOR_OPTIONS, "-Wno-BLKANDNBLK", "-Wno-UNOPTFLAT", "-Wno-COMBDLY"]
        return verilate(scratch, "core", "cluster.cpp", [*options, *map(str, design), "core.sv"], "-O2")

    return cached("cv32e40p-cluster-{}", [path.read_text("latin-1") for path in (*own, *design)], build, folder)
