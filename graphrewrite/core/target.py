"""What the rest of the tool knows about a target."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import field, frozen

from graphrewrite.core.footprint import Footprint
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters
from graphrewrite.core.registry import Registry
from graphrewrite.core.types import Array, Layout, QRec


@frozen
class Needs:
    """What a target or a file format asks of a graph. Matchers read it as `self.needs`."""

    layout: Layout | None = None
    """Of window operators. None leaves each as it is."""
    window_rank: int | None = None
    """The number of spatial axes that window operators must be raised to."""
    takes: Callable[[Parameters, QRec], bool] = field(default=lambda node, qrec: True)
    """Whether it has this operator, for these types."""
    keeps_defaults: bool = False
    """Whether inputs with default values must stay inputs. Otherwise they fold like any constant."""
    dispatches: bool = False
    """Whether a runtime fuses idioms and then calls a kernel for each node, so that fewer nodes are worth a copy."""
    rolls: bool = False
    """Whether it runs a scan's body as layers of its own, and recurrent layers best as such scans."""
    keeps_apart: Callable[[Parameters, QRec], bool] = field(default=lambda node, qrec: False)
    """Whether it has a kernel of its own for this layer, which a loop shared with other layers would bypass."""


@frozen(kw_only=True)
class CompileOptions:
    name: str = "model"
    """Of the files, and the prefix of their symbols."""
    skip: tuple[str, ...] = ()
    """Matchers or groups to leave out."""
    verify: bool = False
    """Whether each rewrite is evaluated before it is made."""

    ram: int | tuple[int, ...] | None = None
    """A bound on the arena, in bytes. Several give it a part in each memory, the fastest first."""
    least_ram: bool = False
    """Whether to take the smallest arena, as `--ram min` does."""
    max_flash: int | None = None
    """A bound on the linked code and constants, in bytes. What is spare may be spent on speed."""
    keep_inputs: bool = False
    """Whether a run must leave its inputs as they were."""
    caller_owns: Sequence[str] = ()
    """The inputs and outputs that are in the caller's buffers, and not in the arena."""
    row_input: Sequence[str] = ()
    """The inputs that a callback gives, a few rows at a time."""
    self_test: bool = False
    """Whether to add a self-test with golden vectors."""
    l1: int | None = None
    """A cluster's scratchpad, in bytes."""
    cores: int | None = None
    """The number of a cluster's cores."""

    cycles: int | None = None
    """The most cycles that an FPGA design may take for each frame."""
    fps: float | None = None
    """The least frames a second of an FPGA design."""
    clock_mhz: float = 100.0
    """For an FPGA design, and for a profile's milliseconds."""
    part: str | None = None
    """The FPGA to fit."""
    folding: Mapping[str, tuple[int, int]] = field(factory=dict)
    """PE and SIMD of the layers that the user has pinned."""
    port_bits: int | None = None
    """The width of an FPGA design's ports."""
    synth: bool = False
    """Whether Verilog goes through synthesis."""


PACKAGE_FILES = ("CMakeLists.txt", "idf_component.yml", "library.json", "library.properties", "zephyr/module.yml")
"""They present a folder, with all of its models, to build systems. Any that the folder has already will do."""


@frozen
class Build:
    """The files of a compiled model, by relative path, and what goes into report.json beside them.

    `report["layers"]` is a list of flat dictionaries, each with a `name` and a `kind`, which is shown as a table.
    `report["buffers"]` has each arena buffer's `name`, `offset`, `bytes`, `first` and `last` layer index, and
    `report["notes"]` has sentences for the user. Every other number or text in it is shown as a total.
    """

    files: Mapping[str, str | bytes]
    report: Mapping[str, Any]


class Target:
    """Something to generate code for. No method changes the graph that it is given."""

    name: str
    description: str = ""
    needs: Needs = Needs()
    on_refusal: str = "can't take"
    """What becomes of the layers in `refusals`, as `show` puts it."""

    def refusals(self, graph: NNGraph) -> list[tuple[Parameters, str]]:
        """The layers that it can't take, each with the reason."""
        raise NotImplementedError

    def compile(self, graph: NNGraph, options: CompileOptions) -> Build:
        raise NotImplementedError

    def flash_budget(self, options: CompileOptions) -> int | None:
        """The bytes that its builds are held to, if it links them."""
        return None

    def footprint(self, graph: NNGraph, options: CompileOptions) -> Footprint:
        """The flash of the smallest build, for a target that has a `flash_budget`."""
        raise NotImplementedError

    def run(
        self, graph: NNGraph, options: CompileOptions, samples: Sequence[Sequence[Array]], stream: bool = False
    ) -> list[list[Array]]:
        """Each sample's outputs, from the generated code. State is reset between samples, unless `stream`."""
        raise NotImplementedError

    def profile(self, graph: NNGraph, options: CompileOptions) -> Mapping[str, Any]:
        """A report like a build's, with what can be measured or modelled added."""
        raise NotImplementedError


TARGETS: Registry[Target] = Registry(
    "target",
    "graphrewrite.generators.c.targets",
    "graphrewrite.generators.hls.target",
    "graphrewrite.generators.verilog.target",
)
TARGET_FILES: Registry[Callable[[Path], Target]] = Registry("kind of target file", "graphrewrite.generators.c.targets")
"""Readers of target descriptions, by suffix."""
