"""The AXI-Stream ports of a design."""

from typing import NamedTuple

from graphrewrite.core.node import Value
from graphrewrite.generators.dataflow.design import Design
from graphrewrite.generators.dataflow.layers.base import Stream


class Port(NamedTuple):
    """It carries a tensor in row-major order, with the first element in the lowest bits. A frame is one packet."""

    name: str
    tensor: str
    value: Value
    stream: Stream
    lanes: int

    @property
    def bits(self) -> int:
        return self.lanes * self.stream.wire.bits

    @property
    def words(self) -> int:
        return -(-self.stream.size // self.lanes)

    @property
    def bytes(self) -> int:
        """The length of a packet."""
        return -(-self.stream.size * self.stream.wire.bits // 8)

    @property
    def last_bytes(self) -> int:
        """How many bytes of a packet's last word TKEEP marks."""
        return self.bytes - (self.words - 1) * self.bits // 8

    @property
    def encoding(self) -> str:
        wire = self.stream.wire
        return "bipolar" if wire.bipolar else f"{'int' if wire.signed else 'uint'}{wire.bits}"


def ports_of(design: Design) -> tuple[list[Port], list[Port]]:
    """The inputs and the outputs."""
    names, lanes = design.partition.names, design.hardware.lanes
    inputs, outputs = (
        [Port(f"{side}{n}", names[x], x, stream, lanes[stream]) for n, (x, stream) in enumerate(streams.items())]
        for side, streams in (("input", design.netlist.inputs), ("output", design.netlist.outputs))
    )
    return inputs, outputs
