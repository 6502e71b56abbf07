"""What the templates say about each layer and stream."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from graphrewrite.core.types import Array
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.dataflow.epilogue import Clamp, Lookup, MulAdd, Scale, Thresholds
from graphrewrite.generators.dataflow.folding import Option
from graphrewrite.generators.dataflow.layers.arithmetic import Join, LabelSelect, Reduce, WithWeights
from graphrewrite.generators.dataflow.layers.base import Element, Finishing, Stream, StreamLayer
from graphrewrite.generators.dataflow.layers.movement import PortConverter
from graphrewrite.generators.dataflow.lowering import RangedOp, lowered, signed_bits
from graphrewrite.generators.dataflow.project import Project
from graphrewrite.matchers.analysis.ranges import Range

_CHUNK_BITS = 32
_NUMBERS_A_LINE = 16


def element_type(element: Element) -> str:
    return "Bipolar" if element.bipolar else f"ap_{'int' if element.signed else 'uint'}<{element.bits}>"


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
    type: str
    per_chunk: int

    @classmethod
    def of(cls, name: str, words: Array, element: Element) -> "Weights":
        """Each word is packed into chunks, with no weight across two of them."""
        per_chunk = min(max(_CHUNK_BITS // element.bits, 1), words.shape[1])
        fields = (words > 0 if element.bipolar else words & ((1 << element.bits) - 1)).astype(np.int64)
        fields = np.pad(fields, ((0, 0), (0, -words.shape[1] % per_chunk))).reshape(len(words), -1, per_chunk)
        return cls(
            Table(name, (fields << np.arange(per_chunk) * element.bits).sum(2)), element_type(element), per_chunk
        )


def _expression(step: RangedOp) -> str:
    """C++ of `x`, with a field in braces for the current row of each constant."""
    op, bits = step.op, signed_bits(step.operand)
    if isinstance(op, MulAdd):
        product = f"times<{bits}, {signed_bits(Range.of(op.factor))}>(x, {{factor}})" if op.multiplies else "x"
        return product + " + {term}" * bool(op.term.any())
    if isinstance(op, Scale):
        return f"scale_{op.ties}<{bits}, {signed_bits(Range.of(op.multiplier))}>(x, {{multiplier}}, {{shift}})"
    if isinstance(op, Clamp):
        return f"clamp(x, {op.limits.low}, {op.limits.high})"
    if isinstance(op, Thresholds):
        return f"count_reached<{op.count.bit_length()}>(x, {{thresholds}})"
    assert isinstance(op, Lookup)
    return f"{{table}}[x + {-op.first}]"


class StageCode(NamedTuple):
    name: str
    expressions: list[tuple[str, int]]
    """Each with the bits of its result."""
    tables: list[Table]

    @property
    def indexed(self) -> bool:
        return any(table.by_lane for table in self.tables)

    @classmethod
    def of(cls, name: str, steps: Sequence[RangedOp], prefix: str, period: int, lanes: int) -> "StageCode":
        expressions, tables = [], []
        for number, step in enumerate(steps):
            names = {}
            for field, rows in step.op.constants.items():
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
            expressions.append((_expression(step).format_map(names).replace("+ -", "- "), signed_bits(step.result)))
        return cls(name, expressions, tables)


class Wire(NamedTuple):
    """A stream, by its name in the top function."""

    name: str
    word: str
    depth: int | None
    """None for a port."""


class Process(NamedTuple):
    function: str
    option: Option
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


def _types(layer: StreamLayer) -> dict[str, str]:
    """The types that a layer's template reads from its configuration."""
    first = element_type(layer.inputs[0].element)
    if isinstance(layer, LabelSelect):
        return {"Score": first, "Label": element_type(layer.outputs[0].element)}
    types = {"Input": first, "Raw": element_type(Element(layer.raw))} if isinstance(layer, Finishing) else {}
    return types | ({"Operation": layer.operation} if isinstance(layer, Join | Reduce) else {})


class Listing:
    """The processes and FIFOs of a design."""

    def __init__(self, project: Project) -> None:
        self._hardware = hardware = project.design.hardware
        self._ports = {port.stream: port for port in project.inputs + project.outputs}
        self._wires = {
            stream: Wire(name, self._word(stream), hardware.timing.depths.get(stream))
            for stream, name in project.stream_names.items()
        }
        self.processes = list(map(self._process, range(len(hardware.layers)), project.layer_names, hardware.layers))
        self.fifos = [wire for wire in self._wires.values() if wire.depth]

    def _lanes(self, stream: Stream) -> str:
        return f"Word<{element_type(stream.wire)}, {self._hardware.lanes[stream]}>"

    def _word(self, stream: Stream) -> str:
        return f"ap_axiu<{self._ports[stream].bits}, 0, 0, 0>" if stream.port else self._lanes(stream)

    def _process(self, number: int, function: str, option: Option) -> Process:
        layer, folding = option.layer, option.folding
        numbers, types = {"CYCLES": option.cycles, **layer.settings(folding)}, _types(layer)
        if isinstance(layer, PortConverter):
            port = self._ports.get(layer.inputs[0]) or self._ports[layer.outputs[0]]
            numbers["LAST_BYTES"], types["Port"] = port.last_bytes, self._lanes(port.stream)
        weights = (
            Weights.of(f"layer{number}_weights", layer.words(folding), layer.weight)
            if isinstance(layer, WithWeights)
            else None
        )
        period = layer.period if isinstance(layer, Finishing) else 1
        stages = [
            StageCode.of(name, lowered(*stage), f"layer{number}", period, folding.pe)
            for name, stage in layer.stages().items()
        ]
        streams = [self._wires[stream] for stream in layer.inputs + layer.outputs]
        return Process(function, option, streams, numbers, types, weights, stages)
