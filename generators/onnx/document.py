"""Names the tensors, and builds the model's protobuf. The weights stay in their arrays."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TypeProto, helper

from graphrewrite.core.errors import RequestError
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Value
from graphrewrite.core.types import DType, Shape, TensorType, fingerprint
from graphrewrite.generators.names import Names
from graphrewrite.generators.onnx import descriptions
from graphrewrite.generators.onnx.emitter import Emitted, EmittedGraph, Emitter, Tensor
from graphrewrite.generators.onnx.sharing import with_weights_shared
from graphrewrite.generators.onnx.table import Call, Dialect, call
from graphrewrite.importers.onnx import payloads
from graphrewrite.importers.onnx.tensors import type_proto


class Document:
    """`model` is complete but for its `initializers`. A state is one more input, and one more output."""

    def __init__(self, graph: NNGraph, dialect: Dialect) -> None:
        self.dialect, self._emitter = dialect, Emitter(graph, dialect)
        self.initializers: dict[str, Tensor] = {}
        kept = graph.metadata.get("onnx", {})
        self.model = descriptions.header(kept, graph.name)
        self._weights: Mapping[str, str] = kept.get("weights", {})
        self._weights_names = {contents: name for name, contents in reversed(list(self._weights.items()))}
        self._opsets = {"": dialect.opset}
        self._stated: dict[Tensor, TypeProto] = {}

        inputs = {
            value.node.name: self._emitter.tensor(value) for value in (*graph.inputs, *(s.read for s in graph.states))
        }
        if optional := descriptions.unused_defaults(kept) | self._emitter.optional_inputs:
            self.initializers.update(optional)
            inputs = _in_source_order(inputs, optional, kept.get("inputs", []))
        outputs = graph.named_outputs
        self._tensor_names, self._node_names = Names([*inputs, *outputs]), Names()
        outputs |= {self._tensor_names.fresh(f"{state.read.name}_next"): state.write for state in graph.states}
        self._names = {tensor: name for name, tensor in inputs.items()}
        for name, text in kept.get("input_types", {}).items():
            if name in inputs:
                self._stated[inputs[name]] = descriptions.parsed(TypeProto, text)
        self._fill(inputs, outputs)
        descriptions.describe(self.model.graph, kept, set(self._names.values()))

    def name_of(self, value: Value) -> str | None:
        """The name of the tensor that holds one of the graph's values, if the file has one."""
        return self._names.get(self._emitter.tensor(value))

    def _fill(self, inputs: Mapping[str, Tensor], outputs: Mapping[str, Value]) -> None:
        wanted = {name: self._emitter.tensor(value) for name, value in outputs.items()}
        nodes = with_weights_shared(self._emitter.nodes_for(wanted.values()), self._weights.values())
        for name, tensor in wanted.items():
            if name in inputs and inputs[name] is not tensor:
                raise RequestError(f"ONNX can't have an input and a different output that are both named {name!r}")
            if self._names.setdefault(tensor, name) != name:
                wanted[name] = copy = Tensor(tensor.type, name)
                self._names[copy] = name
                nodes.append(Emitted(name, call("Identity"), [tensor], [copy]))
            elif tensor.data is not None:
                self.initializers[name] = tensor
        for node in nodes:
            self._add(node, self.model.graph)
        graph, interface = self.model.graph, {*inputs.values(), *wanted.values()}
        for entries, tensors in ((graph.input, inputs), (graph.output, wanted)):
            for name, tensor in tensors.items():
                entries.add(name=name, type=self._type(tensor))
        self._describe(graph, interface)
        self.model.opset_import.extend(helper.make_opsetid(*entry) for entry in self._opsets.items())
        self.model.ir_version = helper.find_min_ir_version_for(self.model.opset_import, ignore_unknown=True)

    def _type(self, tensor: Tensor) -> TypeProto:
        if tensor.type.static:
            return _static_type(tensor.type.shape, self.dialect.stored(tensor.type.dtype))
        return self._stated.get(tensor) or type_proto(tensor.type)

    def _name(self, tensor: Tensor | None) -> str:
        if tensor is None:
            return ""
        if (name := self._names.get(tensor)) is None:
            stem = tensor.stem
            if tensor.data is not None and self._weights and stem not in self._weights:
                stem = self._weights_names.get(fingerprint(tensor.data), stem)
            name = self._names[tensor] = self._tensor_names.fresh(stem)
            if tensor.data is not None:
                self.initializers[name] = tensor
        return name

    def _add(self, node: Emitted, graph: GraphProto) -> None:
        inputs, outputs = list(map(self._name, node.inputs)), list(map(self._name, node.outputs))
        if not isinstance(node.what, Call):
            self._add_verbatim(node, node.what.model, [*inputs, *outputs], graph)
            return
        op_type, _, attributes, domain, version = node.what
        settings = []
        for name, setting in reversed(list(attributes.items())):
            if isinstance(setting, EmittedGraph):
                outer = {tensor: inputs.pop() for tensor in reversed(setting.free)}
                settings.append(helper.make_attribute(name, self._subgraph(name, setting, outer)))
            else:
                settings.append(_attribute(name, setting))
        while inputs and not inputs[-1]:
            inputs.pop()
        self._opsets[domain] = max(self._opsets.get(domain, 0), version) if domain else self.dialect.opset
        graph.node.add(
            op_type=op_type,
            name=self._node_names.fresh(node.layer),
            domain=domain or None,
            input=inputs,
            output=outputs,
            attribute=settings[::-1],
        )
        if op_type == "Identity" and node.inputs[0] in self._stated:
            self._stated[node.outputs[0]] = self._stated[node.inputs[0]]

    def _subgraph(self, name: str, inner: EmittedGraph, outer: dict[Tensor, str]) -> GraphProto:
        """`outer` has the names of its free tensors."""
        graph, around, self._names = GraphProto(name=name), self._names, dict(outer)
        for entries, tensors in ((graph.input, inner.inputs), (graph.output, inner.outputs)):
            for tensor in tensors:
                entries.add(name=self._name(tensor), type=self._type(tensor))
        for node in inner.nodes:
            self._add(node, graph)
        self._describe(graph, {*outer, *inner.inputs, *inner.outputs})
        self._names = around
        return graph

    def _describe(self, graph: GraphProto, interface: set[Tensor]) -> None:
        for tensor, name in self._names.items():
            if (
                tensor.data is None
                and tensor.type.static
                and tensor not in interface
                and self._is_worth_stating(tensor)
            ):
                graph.value_info.add(name=name, type=self._type(tensor))

    def _is_worth_stating(self, tensor: Tensor) -> bool:
        """A runtime infers the symbolic shapes of standard operators for itself, and their names are long."""
        return not tensor.type.symbolic or tensor in self._stated or self.dialect.qonnx

    def _add_verbatim(self, node: Emitted, model: ModelProto, actual: Sequence[str], into: GraphProto) -> None:
        graph = model.graph
        formal = [entry.name for entry in (*graph.input, *graph.output)]
        names = {"": ""} | dict(zip(formal, actual, strict=True))
        self._stated.update((tensor, entry.type) for tensor, entry in zip(node.outputs, graph.output, strict=True))
        for entry in model.opset_import:
            self._opsets.setdefault(entry.domain, entry.version)
        for inner in graph.node:
            copy = into.node.add()
            copy.CopyFrom(inner)
            copy.name = self._node_names.fresh(node.layer)
            self._rename(copy, names)

    def _rename(self, outer: NodeProto, names: dict[str, str]) -> None:
        """Names inside subgraphs get fresh ones too, since none may hide a name of the scopes around it."""

        def renamed(name: str) -> str:
            if name not in names:
                names[name] = self._tensor_names.fresh(str(name))
            return names[name]

        for node in payloads.nodes_within(outer):
            node.input[:], node.output[:] = list(map(renamed, node.input)), list(map(renamed, node.output))
            for graph in payloads.subgraphs(node):
                for entry in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
                    entry.name = renamed(entry.name)


def _in_source_order(required: dict[str, Tensor], optional: dict[str, Tensor], order: list[str]) -> dict[str, Tensor]:
    """The required inputs keep their own order, which callers that go by position rely on."""
    both = required | optional
    listed = {name: both[name] for name in order if name in both} | both
    return listed if [name for name in listed if name in required] == list(required) else both


@lru_cache(maxsize=1024)
def _static_type(shape: Shape, dtype: DType) -> TypeProto:
    return type_proto(TensorType(shape, dtype))


def _attribute(name: str, setting: Any) -> AttributeProto:
    return _hashable_attribute(name, tuple(setting) if isinstance(setting, list) else setting)


@lru_cache(maxsize=1024, typed=True)
def _hashable_attribute(name: str, setting: Any) -> AttributeProto:
    return helper.make_attribute(name, setting, attr_type=AttributeProto.INTS if setting == () else None)
