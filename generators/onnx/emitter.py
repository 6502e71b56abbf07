"""Turns a graph's layers into a list of ONNX nodes on tensors that have no names yet."""

from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from attrs import define

from graphrewrite.core.dimensions import Undecided
from graphrewrite.core.errors import GraphRewriteError, ModelError
from graphrewrite.core.executor import evaluate_on_constants
from graphrewrite.core.graph import NNGraph, is_layer
from graphrewrite.core.nesting import Nested
from graphrewrite.core.node import Draft, Parameters, Value
from graphrewrite.core.specializing import holds_symbols
from graphrewrite.core.terminals import DefaultInputParameters, constant_like
from graphrewrite.core.types import INT64, Array, DType, Shape, TensorType
from graphrewrite.core.walk import post_order
from graphrewrite.generators.lengths import Lengths
from graphrewrite.generators.onnx.table import Call, Context, Dialect, GraphAttribute, Input, Verbatim, call
from graphrewrite.generators.onnx.translation import translate
from graphrewrite.ops.axes import permute
from graphrewrite.ops.conversion import DequantizeParameters, ReinterpretParameters, dequantize
from graphrewrite.ops.lengths import AfterParameters, FromLengths, LengthsParameters
from graphrewrite.ops.movement import Movement, ReshapeParameters, TransposeParameters, transpose

_SHAPE_HAS_BOUNDS_SINCE = 15
SMALL = 256
"""The most elements of a constant that is compared with the others as soon as it is made."""


@define(eq=False)
class Tensor:
    type: TensorType
    stem: str
    """Its name in the file, unless another tensor has that already."""
    data: Array | None = None
    overridable: bool = False
    """It is an input, and its data is the default."""


class Emitted(NamedTuple):
    layer: str
    what: Call | Verbatim
    inputs: list[Tensor | None]
    outputs: list[Tensor]


class EmittedGraph(NamedTuple):
    """A subgraph. Its node's last inputs, which are not written, say what its `free` tensors are outside it."""

    inputs: list[Tensor]
    free: list[Tensor]
    nodes: list[Emitted]
    outputs: list[Tensor]


class _Lengths(Lengths[Tensor]):
    def __init__(self, emitter: "Emitter", around: "_Lengths | None") -> None:
        super().__init__()
        self._emitter, self._around = emitter, around
        self.outer: dict[Tensor, Tensor] = {}
        """The lengths that a subgraph reads from the graph around it."""

    def constant(self, array: Array) -> Tensor:
        return self._emitter._array(array)

    def operator(self, kind: str, inputs: Sequence[Tensor], shape: Shape, **attributes: int) -> Tensor:
        name = f"{self._emitter._layer}_{kind.lower()}"
        result, node = (
            Tensor(TensorType(shape, INT64), name),
            call(kind, axis=0 if kind == "Concat" else None, **attributes),
        )
        self._emitter._nodes.append(Emitted(name, node, [*inputs], [result]))
        return result

    def part_of_shape(self, tensor: Tensor, shape: Shape, start: int, count: int) -> Tensor:
        if self._emitter._dialect.opset >= _SHAPE_HAS_BOUNDS_SINCE:
            return self.operator("Shape", [tensor], (count,), start=start, end=start + count)
        return self.operator("Gather", [self.vector(shape), self.vector(tuple(range(start, start + count)))], (count,))

    def from_outside(self, length: int) -> Tensor:
        if self._around is None:
            raise Undecided(f"no tensor before it has the length {length}")
        outer = self._around.vector((length,))
        self.outer[inner := Tensor(outer.type, outer.stem)] = outer
        return inner


class Emitter:
    def __init__(self, graph: NNGraph, dialect: Dialect, around: "_Lengths | None" = None) -> None:
        self._graph, self._dialect, self._lengths = graph, dialect, _Lengths(self, around)
        self._nodes: list[Emitted] = []
        self._tensors: dict[Value, Tensor] = {}
        self._stand_ins: dict[Value, Value] = {}
        self._small: dict[Hashable, Tensor] = {}
        self._made: dict[Hashable, Sequence[Value]] = {}
        self._layer = ""
        self.optional_inputs: dict[str, Tensor] = {}
        for value in graph.inputs:
            self._lengths.offer(self.tensor(value), value.shape)
        for node in graph.order():
            if is_layer(node):
                self._layer = node.name
                try:
                    self._emit(node, graph.operands(node), graph.results(node))
                except GraphRewriteError as error:
                    raise type(error)(f"layer {node.name!r}: {error}") from error

    def tensor(self, value: Value) -> Tensor:
        value = self._stand_ins.get(value, value)
        if (tensor := self._tensors.get(value)) is None:
            stem, data = value.name or f"{self._layer}_constant", value.data
            tensor = Tensor(value.type, stem) if data is None else self._constant(data, value.type, stem)
            self._tensors[value] = tensor
        return tensor

    def nodes_for(self, outputs: Iterable[Tensor]) -> list[Emitted]:
        """The nodes that these tensors need, in order."""
        needed, kept = set[Tensor | None](outputs), []
        for node in reversed(self._nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        return kept[::-1]

    def _constant(self, data: Array, tensor: TensorType, stem: str) -> Tensor:
        if data.size > SMALL:
            return Tensor(tensor, stem, data)
        return self._small.setdefault((tensor.dtype, data.shape, data.tobytes()), Tensor(tensor, stem, data))

    def _emit(self, node: Parameters, operands: Sequence[Value], results: Sequence[Value]) -> None:
        operands = [self._stand_ins.get(value, value) for value in operands]
        if isinstance(node, ReinterpretParameters | AfterParameters):
            self._tensors[results[0]] = self.tensor(operands[-1])
            return
        if isinstance(node, LengthsParameters) and node.dtype is INT64:
            self._tensors[results[0]] = self._lengths.tensor(np.array(node.lengths, object).reshape(node.shape))
            return
        if isinstance(node, DefaultInputParameters) and (default := operands[0].data) is not None:
            tensor = Tensor(results[0].type, node.input_name, default, overridable=True)
            self._tensors[results[0]] = self.optional_inputs.setdefault(node.input_name, tensor)
            return
        if isinstance(node, ReshapeParameters) and (source := self._before_reshape(operands[0], results[0])):
            operands = [source]
        written = translate(Context(self._dialect, results), node, operands)
        if not isinstance(written, Call | Verbatim):
            self._replace(results, written)
            return
        inputs: Sequence[Input] = written.inputs if isinstance(written, Call) else operands
        self._emit_drafts([given for given in inputs if isinstance(given, Value)])
        outputs = [Tensor(value.type, value.name or f"{self._layer}_{node.kind.lower()}") for value in results]
        self._tensors.update(zip(results, outputs, strict=True))
        tensors = [self._input(given) for given in inputs]
        if isinstance(written, Call) and isinstance(node, Nested):
            graphs = {k: self._subgraph(a, tensors) for k, a in written.attributes.items() if type(a) is GraphAttribute}
            written = written._replace(attributes={**written.attributes, **graphs})
        self._nodes.append(Emitted(self._layer, written, tensors, outputs))
        for tensor in outputs:
            self._lengths.offer(tensor, tensor.type.shape)

    def _subgraph(self, attribute: GraphAttribute, read: list[Tensor | None]) -> EmittedGraph:
        """Adds what it needs from outside to `read`. That includes its constants, which others may then share."""
        body, inner = attribute.body, Emitter(attribute.body, self._dialect, self._lengths)
        inputs, own = list(map(inner.tensor, body.inputs)), len(body.inputs) - len(attribute.outer)
        outputs = list(map(inner.tensor, body.outputs))
        nodes = inner.nodes_for(outputs)
        # Each output must be a result of one of the subgraph's own nodes.
        unclaimed = {tensor for node in nodes for tensor in node.outputs}
        for port, tensor in enumerate(outputs):
            if tensor not in unclaimed:
                outputs[port] = Tensor(tensor.type, f"{tensor.stem}_copy")
                nodes.append(Emitted(outputs[port].stem, call("Identity"), [tensor], [outputs[port]]))
            unclaimed.discard(tensor)
        self._emit_drafts(attribute.outer)
        free = dict(zip(inputs[own:], map(self.tensor, attribute.outer), strict=True)) | inner._lengths.outer
        used = dict.fromkeys(tensor for node in nodes for tensor in node.inputs if tensor)
        free = {tensor: outer for tensor, outer in free.items() if tensor in used}
        free |= {each: self._constant(each.data, each.type, each.stem) for each in used if each.data is not None}
        read += free.values()
        return EmittedGraph(inputs[:own], list(free), nodes, outputs)

    def _input(self, given: Input) -> Tensor | None:
        if given is None or isinstance(given, Value):
            return self.tensor(given) if given else None
        return self._lengths.tensor(given) if given.dtype == object else self._array(given)

    def _array(self, data: Array) -> Tensor:
        return self._constant(data, TensorType(data.shape, DType.of(data.dtype)), f"{self._layer}_constant")

    def _replace(self, results: Sequence[Value], replacements: Sequence[Value]) -> None:
        for old, new in zip(results, replacements, strict=True):
            if self._is_pending(new):
                new.named(old.name)
        self._emit_drafts(replacements)
        for old, new in zip(results, replacements, strict=True):
            self._stand_ins[old] = self._stand_ins.get(new, new)

    def _is_pending(self, value: Value) -> bool:
        computed = value.draft and (value.draft.operands or isinstance(value.node, FromLengths))
        return bool(computed) and value not in self._tensors and value not in self._stand_ins

    def _emit_drafts(self, values: Sequence[Value]) -> None:
        """Writes what handlers have made, but nothing twice, and nothing that can be done at once."""

        def pending(of: Sequence[Value]) -> list[Draft]:
            return [value.draft for value in of if value.draft and self._is_pending(value)]

        for draft in post_order(first, lambda draft: pending(draft.operands)) if (first := pending(values)) else ():
            operands = tuple([self._stand_ins.get(value, value) for value in draft.operands])
            key = draft.node.signature(), operands
            if shortcut := self._made.get(key) or self._shortcut(draft, operands):
                self._replace(draft.results, shortcut)
            else:
                self._emit(draft.node, operands, draft.results)
            self._made[key] = draft.results

    def _shortcut(self, draft: Draft, operands: Sequence[Value]) -> Sequence[Value] | None:
        if holds_symbols(draft.node):
            return None
        node, first = draft.node, operands[0]
        if all(value.data is not None for value in operands) and not isinstance(node, DequantizeParameters):
            return list(map(constant_like, draft.results, evaluate_on_constants(node, operands, draft.results)))
        if len(operands) > 1 or not isinstance(node, Movement):
            return None
        if isinstance(first.node, DequantizeParameters) and (weights := self._source(first)).data is not None:
            with suppress(ModelError):  # Its scales may lie along an axis that doesn't survive.
                return [dequantize(moved) for moved in node.apply(weights)]
        if isinstance(node, TransposeParameters) and isinstance(first.node, TransposeParameters):
            perm = permute(first.node.perm, node.perm)
            return [self._source(first) if list(perm) == sorted(perm) else transpose(self._source(first), perm)]
        return None

    def _before_reshape(self, x: Value, y: Value) -> Value | None:
        """What a reshape of x to y can start from instead, if a handler has put two reshapes in a row."""
        twice = isinstance(x.node, ReshapeParameters) and (x.draft or y.draft) and not x.type.symbolic
        return self._source(x) if twice else None

    def _source(self, value: Value) -> Value:
        operand = value.draft.operands[0] if value.draft else self._graph.operands(value.node)[0]
        return self._stand_ins.get(operand, operand)
