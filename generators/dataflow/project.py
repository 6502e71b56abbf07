"""The files of a design that don't depend on the language of its accelerator."""

import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Value
from graphrewrite.core.target import TARGETS, Build, CompileOptions
from graphrewrite.generators.c.interface import check_name
from graphrewrite.generators.dataflow.design import Design
from graphrewrite.generators.dataflow.layers.base import Stream
from graphrewrite.generators.dataflow.ports import Port, ports_of
from graphrewrite.generators.dataflow.report import report
from graphrewrite.generators.templating import Templates, identifier

HOST_TARGET = "generic"
_FOLDER = Path(__file__).parent
_TEMPLATES = Templates(_FOLDER / "templates")
_ZYNQS = ("xc7z", "xczu", "xck2")


class HostCode(NamedTuple):
    side: str
    graph: NNGraph
    inputs: list[Value]
    outputs: list[Value]
    """The values of the whole graph that the part's own stand for."""
    options: CompileOptions


class Project:
    """A back end adds the accelerator's sources, its scripts and the start of the README."""

    target: ClassVar[str]
    templates: ClassVar[Templates]
    caveat: ClassVar[str]
    """Where the report's figures come from."""

    def __init__(self, design: Design) -> None:
        self.design, self.name = design, check_name(design.options.name)
        self.inputs, self.outputs = ports_of(design)
        layers = [option.layer for option in design.hardware.layers]
        self.layer_names = [f"layer{number}_{identifier(layer.name)}" for number, layer in enumerate(layers)]
        self.stream_names: dict[Stream, str] = {
            stream: f"from{number}{'ab'[port] * (len(layer.outputs) > 1)}"
            for number, layer in enumerate(layers)
            for port, stream in enumerate(layer.outputs)
        } | {port.stream: port.name for port in self.inputs + self.outputs}

    def sources(self) -> dict[str, str]:
        """The accelerator and its simulator."""
        raise NotImplementedError

    def extras(self) -> dict[str, str]:
        """What else the back end's tools need."""
        raise NotImplementedError

    def introduction(self) -> str:
        """The README's text on how to build the accelerator."""
        return self.render("README.md.j2")

    @property
    def on_zynq(self) -> bool:
        return self.design.part.name.lower().startswith(_ZYNQS)

    @cached_property
    def hosts(self) -> list[HostCode]:
        parts = self.design.partition
        sides = [(side, nodes) for side, nodes in (("before", parts.before), ("after", parts.after)) if nodes]
        names = {side: f"{self.name}_{side}" for side, _ in sides}
        return [
            HostCode(side, *parts.host_graph(nodes, names[side]), self._host_options(names[side]))
            for side, nodes in sides
        ]

    def _host_options(self, name: str) -> CompileOptions:
        asked = self.design.options
        return CompileOptions(
            name=name,
            ram=asked.ram,
            least_ram=asked.least_ram,
            keep_inputs=asked.keep_inputs,
            self_test=asked.self_test,
        )

    def build(self) -> Build:
        summary = report(self.design, self.target, self.stream_names)
        summary["notes"].append(self.caveat)
        files: dict[str, str | bytes] = {**self.sources(), **self.extras()}
        builds = {host.side: TARGETS[HOST_TARGET].compile(host.graph, host.options) for host in self.hosts}
        for side, built in builds.items():
            files |= {f"host/{side}/{path}": content for path, content in built.files.items()}
            summary["arena_bytes"] += built.report["arena_bytes"]
        if self.on_zynq:
            files["zynq/block_design.tcl"] = self.render("block_design.tcl.j2", _TEMPLATES, target=self.target)
            files["zynq/driver.py"] = (_FOLDER / "driver.py").read_text("utf-8")
            files["zynq/design.json"] = json.dumps(self._for_driver(builds), indent=1) + "\n"
        files["README.md"] = self.render(
            "README.md.j2", _TEMPLATES, report=summary, hosts=self.hosts, own=self.introduction()
        )
        return Build(files, summary)

    def _for_driver(self, builds: Mapping[str, Build]) -> dict[str, Any]:
        parts = self.design.partition

        def tensor(value: Value) -> dict[str, Any]:
            described = {"name": parts.names[value], "shape": list(value.shape), "dtype": value.dtype.numpy.name}
            return described if value.data is None else described | {"data": value.data.tolist()}

        def port(port: Port) -> dict[str, Any]:
            wire = {"port": port.name, "encoding": port.encoding, "bytes": port.bytes}
            return tensor(port.value) | wire | {"range": list(port.stream.element.range)}

        def host(part: HostCode) -> dict[str, Any]:
            built = builds[part.side]
            return {
                "name": part.options.name,
                "sources": [
                    f"../host/{part.side}/{path}" for path in built.files if path.endswith(".c") and "/" not in path
                ],
                "arena_bytes": built.report["arena_bytes"],
                "inputs": list(map(tensor, part.inputs)),
                "outputs": list(map(tensor, part.outputs)),
            }

        return {
            "name": self.name,
            "inputs": list(map(tensor, parts.graph.inputs)),
            "outputs": list(map(tensor, parts.graph.outputs)),
            "input_ports": list(map(port, self.inputs)),
            "output_ports": list(map(port, self.outputs)),
            **{side: [host(part) for part in self.hosts if part.side == side] for side in ("before", "after")},
        }

    def render(self, template: str, templates: Templates | None = None, /, **variables: Any) -> str:
        design = self.design
        return (templates or self.templates).render(
            template,
            name=self.name,
            part=design.part,
            on_zynq=self.on_zynq,
            clock_mhz=design.options.clock_mhz,
            period=f"{1000 / design.options.clock_mhz:.4g}",
            timing=design.hardware.timing,
            inputs=self.inputs,
            outputs=self.outputs,
            **variables,
        )
