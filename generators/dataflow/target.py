"""What the FPGA targets share. Listing the targets imports this module, so it leaves the rest to be imported on use."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters
from graphrewrite.core.target import Build, CompileOptions, Needs, Target
from graphrewrite.core.types import Array, Layout
from graphrewrite.core.unsupported import opaque_refusals

if TYPE_CHECKING:
    from graphrewrite.generators.dataflow.project import Project
    from graphrewrite.generators.dataflow.simulation import Simulator


class DataflowTarget(Target):
    on_refusal = "leaves to the host"
    needs = Needs(layout=Layout.NHWC, window_rank=2)

    def project(self, graph: NNGraph, options: CompileOptions) -> "Project":
        raise NotImplementedError

    def simulator(self, project: Any) -> "AbstractContextManager[Simulator[Any]]":
        """Builds a project of this target."""
        raise NotImplementedError

    def refusals(self, graph: NNGraph) -> list[tuple[Parameters, str]]:
        """The layers that would stay on the host, unless there are unknown ones, which the host can't run either."""
        from graphrewrite.generators.dataflow.design import streamlined
        from graphrewrite.generators.dataflow.translation.nodes import refusal

        graph = streamlined(graph, self.needs, CompileOptions())
        return opaque_refusals(graph) or [(node, reason) for node in graph.layers() if (reason := refusal(graph, node))]

    def compile(self, graph: NNGraph, options: CompileOptions) -> Build:
        return self.project(graph, options).build()

    def run(
        self, graph: NNGraph, options: CompileOptions, samples: Sequence[Sequence[Array]], stream: bool = False
    ) -> list[list[Array]]:
        with self.simulator(self.project(graph, options)) as compiled:
            return compiled.run(samples).outputs if samples else []
