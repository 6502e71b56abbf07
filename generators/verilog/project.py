"""The files of a design in SystemVerilog."""

from pathlib import Path
from typing import NamedTuple, Self

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.target import CompileOptions, Needs
from graphrewrite.generators.dataflow.design import design, streamlined
from graphrewrite.generators.dataflow.folding import Option
from graphrewrite.generators.dataflow.ports import Port
from graphrewrite.generators.dataflow.project import Project
from graphrewrite.generators.dataflow.resources import DEFAULT_PART, find_part
from graphrewrite.generators.templating import Templates
from graphrewrite.generators.verilog.layers import RtlEstimator, circuit_of, port_depth
from graphrewrite.generators.verilog.synthesis import routing_commands

_FOLDER = Path(__file__).parent / "templates"


class Fifo(NamedTuple):
    """The FIFO after a layer."""

    name: str
    bits: int
    depth: int
    port: Port | None


class Module(NamedTuple):
    module: str
    option: Option
    inputs: list[str]
    outputs: list[Fifo]


class VerilogProject(Project):
    target = "verilog"
    templates = Templates(_FOLDER)
    caveat = "Cycles are modelled, and resources are estimates, unless they are marked as measured or synthesized."

    @classmethod
    def of(cls, graph: NNGraph, needs: Needs, options: CompileOptions) -> Self:
        part = find_part(options.part or DEFAULT_PART)
        return cls(design(streamlined(graph, needs, options), options, part, RtlEstimator(part.family)))

    def sources(self) -> dict[str, str]:
        files = {f"rtl/{path.name}": path.read_text("utf-8") for path in sorted((_FOLDER / "rtl").glob("*.sv"))}
        hardware, names, modules = self.design.hardware, self.stream_names, []
        ports = {port.stream: port for port in self.outputs}
        bits = {stream: lanes * stream.wire.bits for stream, lanes in hardware.lanes.items()}
        for index, (name, option) in enumerate(zip(self.layer_names, hardware.layers, strict=True)):
            module, layer = f"{self.name}_{name}", option.layer
            circuit = circuit_of(layer, option.folding, self.design.part.family, f"{self.name}_layer{index}")
            files[f"rtl/{self.name}_layer{index}.sv"] = self.render(
                "layer.sv.j2",
                module=module,
                option=option,
                circuit=circuit,
                input_bits=[bits[stream] for stream in layer.inputs],
                output_bits=[bits[stream] for stream in layer.outputs],
            )
            files |= {f"rtl/{path}": text for path, text in circuit.files.items()}
            links = [
                Fifo(names[s], bits[s], hardware.timing.depths.get(s, port_depth(option.latency)), ports.get(s))
                for s in layer.outputs
            ]
            modules.append(Module(module, option, [names[stream] for stream in layer.inputs], links))
        files[f"rtl/{self.name}_top.sv"] = self.render("top.sv.j2", layers=modules)
        return files | {"sim/main.cpp": self.render("main.cpp.j2")}

    def extras(self) -> dict[str, str]:
        wrapper = {f"zynq/{self.name}_wrapper.v": self.render("wrapper.v.j2")} if self.on_zynq else {}
        return {"synth.ys": self.render("synth.ys.j2"), **wrapper}

    def introduction(self) -> str:
        return self.render("README.md.j2", routing=routing_commands(self))
