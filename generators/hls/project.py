"""The files of a design in HLS C++."""

import re
from pathlib import Path
from typing import Self

from graphrewrite.core.builder import random_inputs
from graphrewrite.core.errors import RequestError
from graphrewrite.core.executor import Executor
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.target import CompileOptions, Needs
from graphrewrite.generators.dataflow.design import design, streamlined
from graphrewrite.generators.dataflow.project import Project
from graphrewrite.generators.dataflow.resources import DEFAULT_PART, XILINX, find_part
from graphrewrite.generators.hls.estimates import ESTIMATOR
from graphrewrite.generators.hls.processes import Listing, element_type
from graphrewrite.generators.templating import Templates

_FOLDER = Path(__file__).parent / "templates"
_HEADER_NAMES = re.compile(r"stream_(types|arithmetic|movement)|hls_(stream|half|math)|ap_\w+|ucontext", re.IGNORECASE)
_MOST_FRAMES = 3
_TESTBENCH_MACS = 10**8
"""The testbench gets fewer frames where they would take more than this."""


class HlsProject(Project):
    target = "hls"
    templates = Templates(_FOLDER)
    caveat = "Nothing has been through synthesis: cycles are modelled, and resources are estimates."

    @classmethod
    def of(cls, graph: NNGraph, needs: Needs, options: CompileOptions) -> Self:
        part = find_part(options.part or DEFAULT_PART)
        if _HEADER_NAMES.fullmatch(options.name):
            raise RequestError(f"the name {options.name!r} would hide the header {options.name.lower()}.h")
        if options.synth or part.family is not XILINX:
            raise RequestError("--synth and Lattice's parts are for --target verilog, and not for hls")
        return cls(design(streamlined(graph, needs, options), options, part, ESTIMATOR))

    def sources(self) -> dict[str, str]:
        name, listing = self.name, Listing(self)
        files = {path.name: path.read_text("utf-8") for path in sorted((_FOLDER / "include").glob("*.h"))}
        files |= {f"sim/{path.name}": path.read_text("utf-8") for path in sorted((_FOLDER / "sim").glob("*.h"))}
        rendered = {
            f"{name}.h": "top.h.j2",
            f"{name}.cpp": "top.cpp.j2",
            f"{name}_layers.h": "layers.h.j2",
            f"{name}_weights.h": "weights.h.j2",
            "sim/main.cpp": "sim/main.cpp.j2",
        }
        variables = {
            "signature": ", ".join(f"hls::stream<{name}_{p.name}_t> &{p.name}" for p in self.inputs + self.outputs),
            "fifos": listing.fifos,
            "processes": listing.processes,
            "tables": [table for process in listing.processes for table in process.tables],
        }
        return files | {path: self.render(template, **variables) for path, template in rendered.items()}

    def extras(self) -> dict[str, str]:
        graph = self.design.partition.graph
        macs = sum(node.macs(graph.qrec(node)) for node in graph.layers())
        frames = min(max(_TESTBENCH_MACS // (macs + 1), 1), _MOST_FRAMES)
        testbench = self.render("testbench.cpp.j2", frames=frames, element_type=element_type)
        scripts = {path: self.render(f"{path}.j2") for path in ("build.tcl", "hls_config.cfg")}
        return {**self._vectors(frames), f"{self.name}_testbench.cpp": testbench, **scripts}

    def _vectors(self, frames: int) -> dict[str, str]:
        """What passes each port when the whole model gets random inputs, a line for each frame."""
        graph, ports = self.design.partition.graph, self.inputs + self.outputs
        wanted, executor = {port.value for port in ports}, Executor(graph)
        runs = [
            {x: array for x, array in executor.trace(random_inputs(graph, seed)) if x in wanted}
            for seed in range(frames)
        ]
        return {
            f"vectors/{port.name}.txt": "".join(
                " ".join(map(str, run[port.value].ravel().tolist())) + "\n" for run in runs
            )
            for port in ports
        }
