"""What the templates say about each layer and stream."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphrewrite.core.types import Array, DType
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.hls.design import Design
from graphrewrite.generators.hls.epilogue import Epilogue
from graphrewrite.generators.hls.folding import Option
from graphrewrite.generators.hls.layers.arithmetic import Weighted
from graphrewrite.generators.hls.layers.base import Element, Finishing, Folding, Stream, StreamLayer
from graphrewrite.generators.templating import identifier
from graphrewrite.matchers.analysis.ranges import Range

_CHUNK_BITS = 32
_NUMBERS_A_LINE = 16


class Table(NamedTuple):
    """A constant array."""

    name: str
    array: Array
    by_lane: bool = False
    """Its second axis is the lane, so each lane gets a memory of its own."""
    searched: bool = False
    """A row is read at an index that depends on the data, perhaps several times in a cycle."""

    @property
    def stored(self) -> str:
        return c_type(Range.of(self.array).dtype.numpy)

    @property
    def initializer(self) -> str:
        """Inner braces are left out, as C++ allows."""
        numbers = list(map(str, self.array.ravel().tolist()))
        lines = (
            ", ".join(numbers[start : start + _NUMBERS_A_LINE]) for start in range(0, len(numbers), _NUMBERS_A_LINE)
        )
        return "{\n    " + ",\n    ".join(lines) + "\n}"


class Weights(NamedTuple):
    table: Table
    element: Element
    per_chunk: int

    @classmethod
    def of(cls, name: str, words: Array, element: Element) -> "Weights":
        """Each word is packed into chunks, with no weight across two of them."""
        per_chunk = min(max(_CHUNK_BITS // element.bits, 1), words.shape[1])
        fields = (words > 0 if element.bipolar else words & ((1 << element.bits) - 1)).astype(np.int64)
        fields = np.pad(fields, ((0, 0), (0, -words.shape[1] % per_chunk))).reshape(len(words), -1, per_chunk)
        return cls(Table(name, (fields << np.arange(per_chunk) * element.bits).sum(2)), element, per_chunk)


class StageCode(NamedTuple):
    name: str
    expressions: list[str]
    tables: list[Table]

    @property
    def indexed(self) -> bool:
        return any(table.by_lane for table in self.tables)

    @classmethod
    def of(cls, name: str, stage: Epilogue, prefix: str, period: int, lanes: int) -> "StageCode":
        expressions, tables = [], []
        for number, step in enumerate(stage):
            names = {}
            for field, rows in step.constants.items():
                table = f"{prefix}_{name}{number}_{field}"
                if len(rows) > 1:
                    by_lane = rows[np.arange(period) % len(rows)].reshape(-1, lanes, *rows.shape[1:])
                    tables.append(Table(table, by_lane, by_lane=True, searched=rows.ndim > 1))
                    names[field] = f"{table}[fold][lane]"
                elif rows.ndim > 1:
                    tables.append(Table(table, rows[0], searched=True))
                    names[field] = table
                else:
                    names[field] = str(rows[0])
            expressions.append(step.expression.format_map(names).replace("+ -", "- "))
        return cls(name, expressions, tables)


class Wire(NamedTuple):
    """A stream, by its name in the top function."""

    name: str
    word: str
    depth: int | None
    """None for a port."""


class Process(NamedTuple):
    function: str
    layer: StreamLayer
    folding: Folding
    streams: list[Wire]
    numbers: dict[str, int]
    types: dict[str, str]
    weights: Weights | None
    stages: list[StageCode]

    @property
    def tables(self) -> Iterator[Table]:
        if self.weights:
            yield self.weights.table
        for stage in self.stages:
            yield from stage.tables


class Port(NamedTuple):
    name: str
    word: str
    tensor: str
    shape: tuple[int, ...]
    range: Range
    stored: str
    lanes: int
    words: int


class Listing:
    """The processes, FIFOs and ports of a design, under names that are unique and safe in C++."""

    def __init__(self, design: Design) -> None:
        self._hardware, netlist, names = design.hardware, design.netlist, design.partition.names
        self._wires: dict[Stream, Wire] = {}
        self.inputs, self.outputs = (
            [
                self._port(f"{side}{n}", stream, names[x], x.shape, x.dtype)
                for n, (x, stream) in enumerate(ports.items())
            ]
            for side, ports in (("input", netlist.inputs), ("output", netlist.outputs))
        )
        self.processes = [self._process(number, option) for number, option in enumerate(design.hardware.layers)]
        self.fifos = [wire for wire in self._wires.values() if wire.depth]

    def wire(self, stream: Stream) -> Wire:
        return self._wires[stream]

    def _add_wire(self, name: str, stream: Stream) -> Wire:
        word = f"Word<{stream.wire.cpp}, {self._hardware.lanes[stream]}>"
        return self._wires.setdefault(stream, Wire(name, word, self._hardware.timing.depths.get(stream)))

    def _port(self, name: str, stream: Stream, tensor: str, shape: tuple[int, ...], dtype: DType) -> Port:
        lanes, word = self._hardware.lanes[stream], self._add_wire(name, stream).word
        return Port(name, word, tensor, shape, stream.element.range, c_type(dtype.numpy), lanes, stream.size // lanes)

    def _process(self, number: int, option: Option) -> Process:
        layer, folding = option.layer, option.folding
        function = f"layer{number}_{identifier(layer.name)}"
        outputs = [
            self._add_wire(f"from{number}{'ab'[port] * (len(layer.outputs) > 1)}", s)
            for port, s in enumerate(layer.outputs)
        ]
        settings = {"CYCLES": option.cycles, **layer.settings(folding)}
        numbers = {key: setting for key, setting in settings.items() if isinstance(setting, int)}
        types = {key: setting for key, setting in settings.items() if isinstance(setting, str)}
        weights = (
            Weights.of(f"layer{number}_weights", layer.words(folding), layer.weight)
            if isinstance(layer, Weighted)
            else None
        )
        period = layer.period if isinstance(layer, Finishing) else 1
        stages = [
            StageCode.of(name, stage, f"layer{number}", period, folding.pe) for name, stage in layer.stages().items()
        ]
        streams = [self._wires[stream] for stream in layer.inputs] + outputs
        return Process(function, layer, folding, streams, numbers, types, weights, stages)
