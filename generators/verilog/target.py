"""The `verilog` target. Listing the targets imports this module, so it leaves the generator to be imported on use."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.target import TARGETS, Build, CompileOptions
from graphrewrite.generators.dataflow.target import DataflowTarget

if TYPE_CHECKING:
    from graphrewrite.generators.verilog.project import VerilogProject
    from graphrewrite.generators.verilog.simulation import RtlSimulator


class VerilogTarget(DataflowTarget):
    name = "verilog"
    description = "A streaming FPGA design in SystemVerilog, with C for what stays on the host"

    def project(self, graph: NNGraph, options: CompileOptions) -> "VerilogProject":
        from graphrewrite.generators.verilog.project import VerilogProject

        return VerilogProject.of(graph, self.needs, options)

    def simulator(self, project: "VerilogProject") -> "AbstractContextManager[RtlSimulator]":
        from graphrewrite.generators.verilog.simulation import RtlSimulator

        return RtlSimulator.of(project)

    def compile(self, graph: NNGraph, options: CompileOptions) -> Build:
        return _built(self.project(graph, options))

    def profile(self, graph: NNGraph, options: CompileOptions) -> Mapping[str, Any]:
        project = self.project(graph, options)
        with self.simulator(project) as compiled:
            measured = compiled.measured()
        return {**_built(project).report, **measured}


def _built(project: "VerilogProject") -> Build:
    from graphrewrite.generators.verilog.synthesis import synthesized

    return synthesized(project, project.build()) if project.design.options.synth else project.build()


VERILOG = VerilogTarget()
TARGETS.add(VERILOG.name, VERILOG)
