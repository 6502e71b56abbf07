"""Takes a design through Yosys, and for Lattice's parts through nextpnr to a bitstream."""

import json
import re
import shutil
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from graphrewrite.core.errors import RequestError
from graphrewrite.core.target import Build
from graphrewrite.generators.dataflow.project import Project
from graphrewrite.generators.dataflow.resources import ECP5, ICE40
from graphrewrite.generators.tools import run_tool

_CELLS = {
    "luts": {
        r"LUT\d|INV|SRLC?\d+E|SB_LUT4|RAM(32|64)X1S": 1,
        r"RAM(32|64)X1D|RAM128X1S|CCU2C": 2,
        r"RAM(32|64)M|RAM128X1D|RAM256X1S": 4,
        r"TRELLIS_DPR16X4": 6,
    },
    "flip_flops": {r"FD\w+|TRELLIS_FF|SB_DFF\w*": 1},
    "bram18": {r"RAMB18E\d|DP16KD|PDPW16KD|SB_RAM40_4K\w*": 1, r"RAMB36E\d": 2},
    "dsps": {r"DSP48E\d|MULT18X18D|SB_MAC16": 1},
}
"""How much of each resource a cell takes. LUTs include those that are memories, shift registers and inverters."""
_PACKAGES = {"nextpnr-ice40": "nextpnr-ice40", "icepack": "fpga-icestorm"}


def routing_commands(project: Project) -> list[list[str]]:
    """The last word of the last is the bitstream."""
    part, name = project.design.part, project.name
    clock = f"{project.design.options.clock_mhz:g}"
    options = [
        *part.device,
        "--json",
        "netlist.json",
        "--freq",
        clock,
        "--timing-allow-fail",
        "--report",
        "routed.json",
    ]
    if part.family is ECP5:
        return [["nextpnr-ecp5", *options, "--textcfg", "routed.config"], ["ecppack", "routed.config", f"{name}.bit"]]
    if part.family is ICE40:
        return [["nextpnr-ice40", *options, "--asc", "routed.asc"], ["icepack", "routed.asc", f"{name}.bin"]]
    return []


def _program(name: str) -> str:
    """Not every distribution has the tools for the ECP5, so YoWASP's builds of them will do too."""
    if name in _PACKAGES or shutil.which(name):
        return name
    if found := shutil.which(f"yowasp-{name}", path=sysconfig.get_path("scripts")) or shutil.which(f"yowasp-{name}"):
        return found
    raise RequestError(
        f"{name} is not installed: install nextpnr-ecp5 and Trellis, or pip install 'graphrewrite[ecp5]'"
    )


def _check_pins(project: Project) -> None:
    part = project.design.part
    pins = 2 + sum(port.bits + port.bits // 8 + 3 for port in project.inputs + project.outputs)
    if part.pins is not None and pins > part.pins:
        raise RequestError(f"the ports need {pins} pins, but {part.name} has {part.pins}: give a smaller --port-bits")


def synthesized(project: Project, build: Build) -> Build:
    """The build with the tools' figures in its report, and with the bitstream if there is one."""
    _check_pins(project)
    commands = [[_program(name), *words] for name, *words in routing_commands(project)]
    with tempfile.TemporaryDirectory(prefix="graphrewrite-synth-") as name:
        folder = Path(name)
        (folder / "rtl").mkdir()
        for path, content in build.files.items():
            if isinstance(content, str) and path.startswith(("rtl/", "synth.ys")):
                (folder / path).write_text(content, "utf-8")
        run_tool(["yosys", "-q", "synth.ys"], folder, "yosys")
        figures, files = _counted(json.loads((folder / "cells.json").read_text())), {}
        for command in commands:
            run_tool(command, folder, _PACKAGES.get(command[0], ""))
        notes = [f"Synthesized by {figures.pop('tool')} for the {project.design.part.family.name} family."]
        if commands:
            bitstream = commands[-1][-1]
            files[bitstream] = (folder / bitstream).read_bytes()
            figures |= _routed(json.loads((folder / "routed.json").read_text())) | {
                "bitstream_bytes": len(files[bitstream])
            }
            notes.append(
                f"`compile --synth` writes {bitstream}. nextpnr chose its pins, so it suits no board as it is."
            )
            if figures["routed_mhz"] < (asked := project.design.options.clock_mhz):
                notes.append(f"The routed design is too slow for the {asked:g} MHz that frames a second are given at.")
    return Build({**build.files, **files}, {**build.report, **figures, "notes": [*build.report["notes"], *notes]})


def _counted(statistics: dict[str, Any]) -> dict[str, Any]:
    # Names with a dollar are modules that were kept, whose own cells are in the list too.
    cells = {kind: count for kind, count in statistics["design"]["num_cells_by_type"].items() if "$" not in kind}
    totals = {
        f"synthesized_{resource}": sum(
            count * size for cell, count in cells.items() for kind, size in sizes.items() if re.fullmatch(kind, cell)
        )
        for resource, sizes in _CELLS.items()
    }
    return {"tool": statistics["creator"].split(" (")[0], **totals, "cells": cells}


def _routed(report: dict[str, Any]) -> dict[str, Any]:
    used = report["utilization"]
    logic = used.get("ICESTORM_LC") or used["TRELLIS_COMB"]
    mhz = min(clock["achieved"] for clock in report["fmax"].values())
    return {"routed_logic_cells": logic["used"], "routed_mhz": round(mhz, 1)}
