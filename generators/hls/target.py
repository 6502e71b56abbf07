"""The `hls` target. Listing the targets imports this module, so it leaves the generator to be imported on use."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters
from graphrewrite.core.target import TARGETS, Build, CompileOptions, Needs, Target
from graphrewrite.core.types import Array, Layout
from graphrewrite.core.unsupported import opaque_refusals

if TYPE_CHECKING:
    from graphrewrite.generators.hls.project import Project


class HlsTarget(Target):
    name = "hls"
    description = "A streaming FPGA design in HLS C++, with C for what stays on the host"
    on_refusal = "leaves to the host"
    needs = Needs(layout=Layout.NHWC, window_rank=2)

    def refusals(self, graph: NNGraph) -> list[tuple[Parameters, str]]:
        """The layers that would stay on the host, unless there are unknown ones, which the host can't run either."""
        from graphrewrite.generators.hls.design import streamlined
        from graphrewrite.generators.hls.translation.nodes import refusal

        graph = streamlined(graph, self.needs, CompileOptions())
        return opaque_refusals(graph) or [(node, reason) for node in graph.layers() if (reason := refusal(graph, node))]

    def project(self, graph: NNGraph, options: CompileOptions) -> "Project":
        from graphrewrite.generators.hls.design import design, streamlined
        from graphrewrite.generators.hls.project import Project

        return Project(design(streamlined(graph, self.needs, options), options))

    def compile(self, graph: NNGraph, options: CompileOptions) -> Build:
        return self.project(graph, options).build()

    def run(
        self, graph: NNGraph, options: CompileOptions, samples: Sequence[Sequence[Array]], stream: bool = False
    ) -> list[list[Array]]:
        from graphrewrite.generators.hls.simulation import simulator

        with simulator(self.project(graph, options)) as compiled:
            return compiled.run(samples).outputs if samples else []

    def profile(self, graph: NNGraph, options: CompileOptions) -> Mapping[str, Any]:
        """The cycle model needs no simulation."""
        return self.compile(graph, options).report


HLS = HlsTarget()
TARGETS.add(HLS.name, HLS)
