"""From a graph of TFLite operators to a Model."""

from base64 import b64decode
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from attrs import evolve

from graphrewrite.core.graph import NNGraph, State, distinct
from graphrewrite.core.nesting import Body
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import OpaqueParameters
from graphrewrite.core.types import INT32, TensorType
from graphrewrite.generators.tflite.lengths import TFLiteLengths
from graphrewrite.generators.tflite.versions import version
from graphrewrite.importers.tflite import opaque
from graphrewrite.importers.tflite.model import RESOURCE, Model, Operator, Signature, Subgraph, Tensor
from graphrewrite.importers.tflite.parse import parse
from graphrewrite.importers.tflite.spelling import indices
from graphrewrite.importers.tflite.table import default_options, options_table_of
from graphrewrite.ops.control import IfParameters, WhileParameters
from graphrewrite.ops.lengths import LengthsParameters


def assemble(graph: NNGraph, legalize: Callable[[Body], NNGraph]) -> Model:
    """`legalize` gives a body as TFLite operators."""
    kept = graph.metadata.get(opaque.FORMAT, {})
    source = _source(graph, kept)
    others = [*source.subgraphs[1:], *([_initializer(graph.states)] if graph.states else [])]

    def number(body: Body) -> int:
        others.append(_subgraph(legalize(body), number))
        others[-1].name = f"body_{len(others)}"
        return len(others)

    main = _subgraph(graph, number, initializer=len(others))
    return Model(
        [main, *others],
        kept.get("description") or "Written by graphrewrite.",
        {name: b64decode(held) for name, held in kept.get("metadata", {}).items()},
        _signatures(main, kept) + [signature for signature in source.signatures if signature.subgraph],
    )


def _source(graph: NNGraph, kept: Mapping[str, Any]) -> Model:
    """The file that the graph came from, if an opaque operator or a signature still needs its other subgraphs."""
    source = parse(b64decode(kept["source"])) if kept.get("source") else Model([])
    called = any(isinstance(node, OpaqueParameters) and opaque.may_call(node) for node in graph)
    return source if called or any(signature.subgraph for signature in source.signatures) else Model([])


def _subgraph(graph: NNGraph, number: Callable[[Body], int], initializer: int | None = None) -> Subgraph:
    """`number` adds a body to the model, and gives its index there. Only the main subgraph has an `initializer`."""
    tensors = _tensors(graph)
    inputs, operators = [tensors[value] for value in graph.inputs], []
    handles = [_handle(state) for state in graph.states]
    if handles:
        operators = [Operator("CALL_ONCE", [], [], "CallOnceOptions", {"init_subgraph_index": initializer}), *handles]
    accesses = list(zip(graph.states, handles, strict=True))
    operators += [Operator("READ_VARIABLE", [*handle.outputs], [tensors[state.read]]) for state, handle in accesses]
    lengths = TFLiteLengths(operators)
    for tensor in inputs:
        lengths.offer(tensor, tensor.type.shape)
    for node in graph.order():
        operands, results = ([tensors[v] for v in side] for side in (graph.operands(node), graph.results(node)))
        if isinstance(node, OpaqueParameters):
            operators.append(opaque.to_operator(node, operands, results))
        elif isinstance(node, LengthsParameters):
            tensors[graph.results(node)[0]] = lengths.tensor(np.array(node.lengths, object).reshape(node.shape))
        elif isinstance(node, IfParameters):
            options = {"then_subgraph_index": number(node.then_body), "else_subgraph_index": number(node.else_body)}
            operators.append(Operator("IF", [*operands], results, "IfOptions", options))
        elif isinstance(node, WhileParameters):
            options = {"cond_subgraph_index": number(node.condition), "body_subgraph_index": number(node.body)}
            operators.append(Operator("WHILE", [*operands], results, "WhileOptions", options))
    operators += [
        Operator("ASSIGN_VARIABLE", [*handle.outputs, tensors[state.write]], []) for state, handle in accesses
    ]

    outputs: list[Tensor] = []
    for name, value in graph.named_outputs.items():
        tensor = tensors[value]
        if value.data is not None and initializer is None:
            # LiteRT frees a branch's output twice if an operator computes it from constants.
            tensor = evolve(tensor)
        elif value.data is not None or tensor in outputs or (tensor in inputs and tensor.name != name):
            operators.append(_copy(tensor))
            tensor = operators[-1].outputs[0]
        tensor.name = name
        outputs.append(tensor)
    for operator in operators:
        operator.version = max(operator.version, version(operator))
    return Subgraph(inputs, outputs, operators)


def _tensors(graph: NNGraph) -> dict[Value, Tensor]:
    """A tensor for each value. Their names are distinct, and leave free those that the outputs get later."""
    values = [value for node in graph.order() for value in graph.results(node) if value not in graph.inputs]
    reserved = list(dict.fromkeys([*graph.input_names, *graph.output_names]))
    names = [*graph.input_names, *distinct([*reserved, *(value.name for value in values)])[len(reserved) :]]
    tensors = {
        value: Tensor(name, value.type, value.data, dynamic=not value.type.static)
        for name, value in zip(names, [*graph.inputs, *values], strict=True)
    }
    # The steps of an unrolled loop would each store a scale for every channel of the same weights.
    firsts: dict[tuple[TensorType, bytes], Tensor] = {}
    for value in values:
        if value.data is not None and value.per_channel:
            tensors[value] = firsts.setdefault((value.type, value.data.tobytes()), tensors[value])
    return tensors


def _copy(tensor: Tensor) -> Operator:
    if tensor.type.symbolic:
        table = options_table_of("CONCATENATION")
        return Operator("CONCATENATION", [tensor], [Tensor("", tensor.type)], table, default_options(table))
    shape = Tensor(f"{tensor.name}_shape", TensorType((tensor.type.rank,), INT32), indices(tensor.type.shape).array)
    return Operator("RESHAPE", [tensor, shape], [Tensor("", tensor.type)])


def _handle(state: State) -> Operator:
    name = state.read.node.name
    handle = Tensor(f"{name}_handle", TensorType((), RESOURCE))
    return Operator("VAR_HANDLE", [], [handle], "VarHandleOptions", {"container": "", "shared_name": name})


def _initializer(states: Sequence[State]) -> Subgraph:
    operators = []
    for state in states:
        handle, initial = _handle(state), Tensor(f"{state.read.name}_initial", state.read.type, state.initial)
        operators += [handle, Operator("ASSIGN_VARIABLE", [*handle.outputs, initial], [])]
    return Subgraph([], [], operators, "initialize")


def _signatures(main: Subgraph, kept: Mapping[str, Any]) -> list[Signature]:
    """The source file's signatures, or the default one. An input or output that they lack keeps its own name."""
    signatures = []
    for key, aliases in kept.get("signatures", {"serving_default": [{}, {}]}).items():
        inputs, outputs = (
            {names.get(tensor.name, tensor.name): tensor for tensor in side}
            for names, side in zip(aliases, (main.inputs, main.outputs), strict=True)
        )
        signatures.append(Signature(key, 0, inputs, outputs))
    return signatures
