"""The `hls` target. Listing the targets imports this module, so it leaves the generator to be imported on use."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.target import TARGETS, CompileOptions
from graphrewrite.generators.dataflow.target import DataflowTarget

if TYPE_CHECKING:
    from graphrewrite.generators.hls.project import HlsProject
    from graphrewrite.generators.hls.simulation import HlsSimulator


class HlsTarget(DataflowTarget):
    name = "hls"
    description = "A streaming FPGA design in HLS C++, with C for what stays on the host"

    def project(self, graph: NNGraph, options: CompileOptions) -> "HlsProject":
        from graphrewrite.generators.hls.project import HlsProject

        return HlsProject.of(graph, self.needs, options)

    def simulator(self, project: "HlsProject") -> "AbstractContextManager[HlsSimulator]":
        from graphrewrite.generators.hls.simulation import HlsSimulator

        return HlsSimulator.of(project)

    def profile(self, graph: NNGraph, options: CompileOptions) -> Mapping[str, Any]:
        """The cycle model needs no simulation."""
        return self.compile(graph, options).report


HLS = HlsTarget()
TARGETS.add(HLS.name, HLS)
