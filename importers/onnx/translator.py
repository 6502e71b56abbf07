"""Turns ONNX nodes into drafts, one handler call at a time."""

import math
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from typing import NamedTuple

import numpy as np
from onnx import FunctionProto, GraphProto, NodeProto, SparseTensorProto, TensorProto, helper

from graphrewrite.core import limits
from graphrewrite.core.dimensions import Undecided
from graphrewrite.core.errors import ModelError, check
from graphrewrite.core.matcher import Declined, require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import DefaultInputParameters, constant
from graphrewrite.core.types import Array
from graphrewrite.core.walk import post_order
from graphrewrite.importers.naming import credit
from graphrewrite.importers.onnx import functions
from graphrewrite.importers.onnx.node import KnownSequence, Node, Source
from graphrewrite.importers.onnx.opaque import OpaqueNodes, check_node
from graphrewrite.importers.onnx.payloads import check_text
from graphrewrite.importers.onnx.schemas import OLDEST_READ_OPSET, is_defined_by_function, misfit, version_of
from graphrewrite.importers.onnx.table import HANDLERS, Handler, qualified
from graphrewrite.importers.onnx.tensors import DTYPES, decode
from graphrewrite.ops.conversion import reinterpret


class Scope(NamedTuple):
    """The values that nodes can name. None is an optional input that a function's caller has left out."""

    translator: "Translator"
    values: MutableMapping[str, Value | None]
    opsets: Mapping[str, int]
    prefix: str = ""
    """What the names of the layers in a function's body start with."""
    depth: int = 0
    strict: bool = False
    """Whether a node with no translation declines, so that the node around it is kept whole instead."""

    def value(self, name: str) -> Value:
        if (value := self.values.get(name)) is None:
            raise ModelError(f"nothing computes the tensor {name!r}")
        return value

    def subgraph(
        self, graph: GraphProto, inputs: Sequence[Value], strict: bool, around: Mapping[str, Value] = {}
    ) -> list[Value]:
        """Drafts of its outputs. `around` has stand-ins for values of the scopes around it."""
        check(len(inputs) == len(graph.input), f"its subgraph has {len(graph.input)} inputs, not {len(inputs)}")
        own: dict[str, Value | None] = {entry.name: value for entry, value in zip(graph.input, inputs, strict=True)}
        return self.translator.graph(
            graph, self.inner(ChainMap({**around, **own}, self.values))._replace(strict=strict or self.strict)
        )

    def inner(self, values: MutableMapping[str, Value | None]) -> "Scope":
        check(self.depth < limits.MAX_NESTING, f"graphs are nested past the limit of {limits.MAX_NESTING}")
        return self._replace(values=values, depth=self.depth + 1)


class Translator:
    def __init__(self, source: Source, opaque: OpaqueNodes) -> None:
        self._source, self._opaque = source, opaque
        self._functions = functions.local_functions(source.model)
        self._handlers = dict(HANDLERS)

    def graph(self, graph: GraphProto, scope: Scope) -> list[Value]:
        """The graph's outputs. Its inputs must be in the scope."""
        for sparse in graph.sparse_initializer:
            check_text(name := sparse.values.name)
            scope.values[name] = constant(self._dense(sparse), name=name)
        given = {entry.name for entry in graph.input if entry.name in scope.values}
        for tensor in graph.initializer:
            check_text(name := tensor.name)
            if name not in given:
                scope.values[name] = self._initializer(tensor, name, scope)
        return self._nodes(graph.node, [output.name for output in graph.output], scope)

    def _dense(self, sparse: SparseTensorProto) -> Array:
        """Its indices are flat, or a row of coordinates for each value."""
        shape, what = tuple(sparse.dims), f"the sparse initializer {sparse.values.name!r}"
        check({sparse.values.data_type, sparse.indices.data_type} <= DTYPES.keys(), f"{what} is not of numbers")
        values, indices = (decode(part, self._source.folder) for part in (sparse.values, sparse.indices))
        check(math.prod(map(abs, shape)) <= limits.MAX_TENSOR_ELEMENTS, f"{what} is past the limit of size")
        try:
            dense = np.zeros(shape, values.dtype)
            dense.flat[np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices] = values
        except (ValueError, IndexError, TypeError) as error:
            raise ModelError(f"the indices of {what} don't fit its shape") from error
        return dense

    def _initializer(self, tensor: TensorProto, name: str, scope: Scope) -> Value | None:
        if dtype := DTYPES.get(tensor.data_type):
            value = constant(decode(tensor, self._source.folder), dtype if dtype.bits < 8 else None, name=name)
            if not scope.depth and name in self._source.defaults:
                return DefaultInputParameters(name, name=f"{name}_input")(value)
            return value
        node = Node(helper.make_node("Constant", [], [name], value=tensor), scope, self._source)
        return self._opaque.keep(node, "numpy has no such element type")[0]

    def _nodes(self, protos: Sequence[NodeProto], wanted: Sequence[str], scope: Scope) -> list[Value]:
        """Translates the nodes that the wanted tensors need, in whatever order the file has them."""
        check(len(protos) <= limits.MAX_NODES, f"the graph is past the limit of {limits.MAX_NODES} nodes")
        producers: dict[str, Node] = {}
        for proto in protos:
            node = Node(proto, scope, self._source)
            for name in node.outputs:
                if name and (name in producers or (not scope.depth and name in scope.values)):
                    raise ModelError(f"the tensor {name!r} is defined twice")
                producers[name] = node
        producers.pop("", None)

        def needed_for(names: Sequence[str]) -> list[Node]:
            return [producers[name] for name in names if name in producers]

        for node in post_order(needed_for(wanted), lambda node: needed_for(node.inputs + node.captured)):
            try:
                self._translate(node, scope)
            except KeyError as error:
                cause = "is part of a cycle" if error.args[0] in producers else "is computed by nothing"
                raise ModelError(f"layer {node.name!r}: its input {error.args[0]!r} {cause}") from error
            except ModelError as error:
                raise ModelError(f"layer {node.name!r}: {error}") from error
        return [scope.value(name) for name in wanted]

    def _translate(self, node: Node, scope: Scope) -> None:
        values = scope.values
        node.operands = [values[name] if name else None for name in node.inputs]
        if scope.depth and None in node.operands:
            node.drop_absent_inputs()
        results: Sequence[Value | None]
        try:
            results = self._results(node, scope)
            require(not any(node.outputs[len(results) :]), "it has optional outputs")
        except Declined as reason:
            results = self._defined_or_kept(node, scope, str(reason))
        for name, result in zip(node.outputs, results, strict=False):
            if name and result:
                values[name] = result.named(f"{scope.prefix}{name}")
                credit(result, scope.prefix + node.name)

    def _results(self, node: Node, scope: Scope) -> Sequence[Value]:
        if self._functions and (function := self._functions.get(functions.key_of(node.proto))):
            return self._call(function, node, scope._replace(prefix=f"{scope.prefix}{node.name}/"))
        name = qualified(node.domain, node.op_type)
        require(name in self._handlers, "")
        results = _handled(self._handlers[name], node)
        if not isinstance(results, KnownSequence):
            return results
        kept = [value for value in self._defined_or_kept(node, scope, "it makes a sequence") if value]
        self._source.sequences.update(dict.fromkeys(kept, results.elements))
        return kept

    def _call(self, function: FunctionProto, node: Node, scope: Scope) -> list[Value]:
        values = dict.fromkeys(function.input) | dict(zip(function.input, node.operands, strict=False))
        inner = scope.inner(values)._replace(opsets={**scope.opsets, **functions.opsets_of(function.opset_import)})
        wanted = [formal for formal, name in zip(function.output, node.outputs, strict=False) if name]
        check(len(wanted) == sum(map(bool, node.outputs)), f"function {function.name!r} has fewer outputs")
        results = self._nodes(functions.body_for(function, node.attributes), wanted, inner)
        given = iter(results)
        return [next(given) if name else results[0] for name in node.outputs]

    def _defined_or_kept(self, node: Node, scope: Scope, reason: str) -> Sequence[Value | None]:
        """The node as the standard defines it by other operators, or else as an opaque node."""
        check_node(node)
        node.operands = [operand and reinterpret(operand, None) for operand in node.operands]
        if dynamic := next((value for value in node.operands if value and not value.type.static), None):
            if is_defined_by_function(node.domain, node.op_type, node.opset):
                reason = reason or _not_static(dynamic)
        elif function := functions.standard_function(node):
            try:
                return node.as_one(*self._call(function, node, scope._replace(strict=True)))
            except Declined as inner:
                reason = reason or str(inner)
        if scope.strict:
            raise Declined(reason or f"it needs {qualified(node.domain, node.op_type)}")
        return self._opaque.keep(node, reason)


def _not_static(operand: Value) -> str:
    return f"{operand.name!r} is not a tensor of numbers with a static shape"


def _handled(handler: Handler, node: Node) -> Sequence[Value] | KnownSequence:
    if node.opset < OLDEST_READ_OPSET and not node.domain:
        unchanged = version_of(node.op_type, node.opset) == version_of(node.op_type, OLDEST_READ_OPSET)
        require(unchanged, f"it is older than opset {OLDEST_READ_OPSET}")
    operands = list(node.operands)
    for index, operand in enumerate(operands):
        if operand is None:
            continue
        if not operand.type.static and not (operand in node.source.sequences and "Sequence" in node.op_type):
            raise Declined(_not_static(operand))
        if (qtype := operand.type.qtype) and not (handler.quantized and qtype.axis is None):
            operands[index] = reinterpret(operand, None)
    node.operands = operands
    dtypes = tuple([operand and operand.type.dtype for operand in operands])
    if fault := (not node.domain and misfit(node.op_type, node.opset, dtypes)) or handler.arity_fault(dtypes):
        raise ModelError(fault)
    try:
        results = handler.read(node, *operands)
        results = [results] if isinstance(results, Value) else results
        if (symbols := node.source.symbols).named and not isinstance(results, KnownSequence):
            return symbols.followed([x for x in operands if x], results, node.known, node.scope.depth > 0)
    except Undecided as reason:
        raise Declined(str(reason)) from reason
    except (ValueError, LookupError, ArithmeticError) as error:
        raise ModelError(f"its inputs and attributes don't fit together ({error})") from error
    return results
