"""What a compiled model looks like from outside."""

from __future__ import annotations

import enum
import re
from collections.abc import Mapping, Sequence

from attrs import evolve, field, frozen

from graphrewrite.core.errors import RequestError, unknown
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Value
from graphrewrite.core.target import CompileOptions
from graphrewrite.core.types import TensorType
from graphrewrite.generators.c.source import c_type
from graphrewrite.ops.camera import FORMATS, camera_behind

_TAKEN_NAMES = frozenset(
    "assert cluster_port errno features float limits math pthread sched stddef stdint stdio stdlib string time".split()  # noqa: SIM905
)


class Passing(enum.Enum):
    """Where an input or an output is."""

    ARENA = enum.auto()
    BUFFER = enum.auto()
    """In the caller's own memory."""
    ROWS = enum.auto()
    """With the caller, who is asked for a few rows at a time."""


@frozen
class Terminal:
    """An input or an output."""

    name: str
    type: TensorType
    passing: Passing = Passing.ARENA
    rows: int = 1
    """For `Passing.ROWS`."""
    pixels: str = ""
    """What a camera's frame holds."""

    @property
    def c_type(self) -> str:
        return c_type(self.type.dtype.numpy)

    @property
    def scales(self) -> list[float]:
        return list(self.type.qtype.scales) if self.type.qtype else [1.0]

    @property
    def zero_points(self) -> list[int]:
        return list(self.type.qtype.zero_points) if self.type.qtype else [0]


def check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise RequestError(f"the name {name!r} must be a letter and up to 63 more letters, digits or underscores")
    if name.lower() in _TAKEN_NAMES:
        raise RequestError(f"the name {name!r} would hide the header {name.lower()}.h")
    return name


@frozen
class Interface:
    name: str = field(converter=check_name)
    inputs: Sequence[Terminal]
    outputs: Sequence[Terminal]
    self_test: bool
    l1_bytes: int | None = None
    further_bytes: Sequence[int] = ()
    """Of the arena's parts in the memories after the first."""
    external_weights: bool = False

    @classmethod
    def of(cls, graph: NNGraph, options: CompileOptions) -> Interface:
        for name in options.caller_owns:
            if name not in (names := (*graph.input_names, *graph.output_names)):
                raise unknown("input or output", name, names)
        for name in options.row_input:
            if name not in graph.input_names:
                raise unknown("input", name, graph.input_names)
            if name in options.caller_owns:
                raise RequestError(f"input {name!r} can come in the caller's buffer or by rows, but not both")
        ways = dict.fromkeys(options.caller_owns, Passing.BUFFER)
        outputs = _terminals(graph.output_names, graph.outputs, ways)
        inputs = _terminals(graph.input_names, graph.inputs, ways | dict.fromkeys(options.row_input, Passing.ROWS))
        for index, x in enumerate(graph.inputs):
            if camera := camera_behind(graph, x):
                inputs[index] = evolve(inputs[index], pixels=FORMATS[camera.format][1])
        return cls(options.name, inputs, outputs, options.self_test)

    @property
    def on_cluster(self) -> bool:
        return self.l1_bytes is not None

    @property
    def reads_rows(self) -> bool:
        return any(terminal.passing is Passing.ROWS for terminal in self.inputs)

    @property
    def arenas(self) -> dict[str, str]:
        """The parameters that give the arena's parts, each with its C type. So do the next two."""
        return dict.fromkeys(["arena", *(f"arena{1 + index}" for index in range(len(self.further_bytes)))], "void *")

    @property
    def memories(self) -> dict[str, str]:
        return self.arenas | ({"l1": "void *"} if self.on_cluster else {})

    @property
    def run(self) -> dict[str, str]:
        buffers = {
            f"{side}{index}": f"{qualifier}{self.name}_{side}{index}_t *"
            for side, qualifier, terminals in (("input", "const ", self.inputs), ("output", "", self.outputs))
            for index, terminal in enumerate(terminals)
            if terminal.passing is Passing.BUFFER
        }
        reader = {"read_rows": f"{self.name}_reader_t ", "context": "void *"} if self.reads_rows else {}
        return self.memories | buffers | reader

    @staticmethod
    def declared(parameters: Mapping[str, str]) -> str:
        return ", ".join(kind + name for name, kind in parameters.items())

    @property
    def run_parameters(self) -> str:
        return self.declared(self.run)


def _terminals(names: Sequence[str], values: Sequence[Value], ways: Mapping[str, Passing]) -> list[Terminal]:
    return [
        Terminal(name, value.type, ways.get(name, Passing.ARENA)) for name, value in zip(names, values, strict=True)
    ]
