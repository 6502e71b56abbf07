"""The files that fit a model into a firmware build."""

from __future__ import annotations

from graphrewrite.core.builder import random_inputs
from graphrewrite.core.executor import Executor
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.target import PACKAGE_FILES
from graphrewrite.generators.c.cpu import Cpu
from graphrewrite.generators.c.emit.unit import TEMPLATES, Array
from graphrewrite.generators.c.interface import Interface

_GOLDEN_RUNS = 2
"""The second run shows that state carries over, and that nothing else does."""


def firmware_files(interface: Interface, cpu: Cpu, graph: NNGraph) -> dict[str, str]:
    name = interface.name
    variables = {"interface": interface, "cpu": cpu, "self_test": interface.self_test}
    templates = {f"{name}.cmake": "model.cmake", f"{name}.mk": "model.mk"}
    templates |= {f"{name}_example/{file}": file for file in ("main.c", "CMakeLists.txt", "Makefile")}
    files = {path: TEMPLATES.render(f"firmware/{template}.j2", **variables) for path, template in templates.items()}
    if not interface.on_cluster:
        files |= {path: TEMPLATES.render(f"package/{path}.j2", name=name) for path in PACKAGE_FILES}
    if interface.self_test:
        text = TEMPLATES.render("firmware/self_test.c.j2", runs=_golden_runs(graph), **variables)
        files[f"{name}_test/self_test.c"] = text
    return files


def _golden_runs(graph: NNGraph) -> list[tuple[list[Array], list[Array]]]:
    executor = Executor(graph)
    runs = []
    for run in range(_GOLDEN_RUNS):
        inputs = random_inputs(graph, seed=run)
        outputs = executor.run(inputs)
        given = [Array(f"run{run}_input{index}", data.ravel()) for index, data in enumerate(inputs)]
        expected = [Array(f"run{run}_output{index}", data.ravel()) for index, data in enumerate(outputs)]
        runs.append((given, expected))
    return runs
