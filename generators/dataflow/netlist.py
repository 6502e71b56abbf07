"""Layers and the streams between them, built up node by node."""

from collections.abc import Collection

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.types import BIPOLAR
from graphrewrite.generators.dataflow.epilogue import EpilogueOp, MulAdd
from graphrewrite.generators.dataflow.layers.arithmetic import Map
from graphrewrite.generators.dataflow.layers.base import Element, Finishing, Stream, StreamLayer
from graphrewrite.generators.dataflow.layers.movement import Duplicate, InputPort, OutputPort
from graphrewrite.matchers.analysis.ranges import Range, value_range


class Netlist:
    """The hardware for some nodes of a graph. Its layers are in the order in which data flows through them."""

    def __init__(self, graph: NNGraph, nodes: Collection[Parameters]) -> None:
        self.graph = graph
        self.layers: list[StreamLayer] = []
        self.inputs: dict[Value, Stream] = {}
        self.outputs: dict[Value, Stream] = {}
        self.node = next(iter(nodes))
        """Whose layers are being added."""
        self._nodes = nodes
        self._unread: dict[Value, list[Stream]] = {}
        self._writers: dict[Stream, StreamLayer] = {}

    def take(self, value: Value) -> Stream:
        """A stream of the value for one reader. What the accelerator doesn't compute comes in through a port."""
        if value not in self._unread:
            port = Stream(value.size, self._element(value), Element.packed(value.dtype))
            stream = self._add_port(InputPort(name=f"input{len(self.inputs)}", inputs=[port]))
            self.inputs[value] = port
            self._unread[value] = self.copies(value, stream, self._readers(value))
        return self._unread[value].pop()

    def give(self, value: Value, stream: Stream) -> None:
        """Says which stream carries a result. If the host needs it, it goes out through a port too."""
        known = self._element(value)
        ends = max(known.range.low, stream.element.range.low), min(known.range.high, stream.element.range.high)
        stream.element = Element(Range(*ends), known.bipolar or stream.element.bipolar)
        leaves = any(user not in self._nodes for user in self.graph.users(value))
        self._unread[value] = self.copies(value, stream, self._readers(value) + leaves)
        if leaves:
            port = self._add_port(OutputPort(name=f"output{len(self.outputs)}", inputs=[self.take(value)]))
            port.port = Element.container(value.dtype)
            self.outputs[value] = port

    def add(
        self, layer: StreamLayer, size: int | None = None, element: Element | None = None, role: str = ""
    ) -> Stream:
        """Gives a new layer its output: like its first input, unless `size`, `element` or its epilogue differ."""
        layer.name, layer.sources = f"{self.node.name}/{role}" if role else self.node.name, self.node.origin.layers
        first = layer.inputs[0]
        self.layers.append(layer)
        computed = Element(layer.finished) if isinstance(layer, Finishing) else first.element
        return self._add_output(layer, Stream(size or first.size, element or computed))

    def through(self, stream: Stream, *steps: EpilogueOp) -> Stream:
        """Applies the steps in its writer's epilogue, if it takes them, or else in a layer of their own."""
        for step in steps:
            if isinstance(step, MulAdd) and step.is_identity:
                continue
            layer = self._writers.get(stream)
            if not (isinstance(layer, Finishing) and layer.takes(step)):
                follows_own = layer is not None and layer.name == self.node.name
                layer = Map(inputs=[stream])
                stream = self.add(layer, role="stage" * follows_own)
            layer.epilogue.append(step)
            layer.sources = tuple(dict.fromkeys(layer.sources + self.node.origin.layers))
            stream.element = Element(step.result(stream.element.range))
        return stream

    def unfinished(self, stream: Stream) -> tuple[Stream, list[EpilogueOp]]:
        """Takes back a layer that only applies the same steps to every element, so that its reader can do that."""
        layer = self._writers.get(stream)
        if type(layer) is not Map or layer.period > 1:
            return stream, []
        self.layers.remove(layer)
        return layer.inputs[0], layer.epilogue

    def copies(self, value: Value, stream: Stream, count: int) -> list[Stream]:
        """Makes `count` streams of a value from one, through a chain of duplicates."""
        streams = []
        for _ in range(count - 1):
            fork = Duplicate(inputs=[stream])
            streams.append(self.add(fork))
            fork.name, fork.sources = f"{value.node.name}/fork", ()
            stream = self._add_output(fork, Stream(stream.size, stream.element))
        return [*streams, stream]

    def _element(self, value: Value) -> Element:
        return Element(value_range(self.graph, value), value.dtype is BIPOLAR)

    def _readers(self, value: Value) -> int:
        return sum(use.node in self._nodes for use in self.graph.uses(value))

    def _add_port(self, layer: StreamLayer) -> Stream:
        self.layers.append(layer)
        return self._add_output(layer, Stream(layer.inputs[0].size, layer.inputs[0].element))

    def _add_output(self, layer: StreamLayer, stream: Stream) -> Stream:
        layer.outputs.append(stream)
        self._writers[stream] = layer
        return stream
