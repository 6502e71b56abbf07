"""A model's inputs: their symbolic dimensions, their bindings and their quantization."""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from attrs import evolve
from numpy.typing import ArrayLike
from onnx import GraphProto, ModelProto, TensorShapeProto, TypeProto, ValueInfoProto

from graphrewrite.core import limits
from graphrewrite.core.dimensions import symbol
from graphrewrite.core.errors import RequestError, check, unknown
from graphrewrite.core.executor import conform
from graphrewrite.core.graph import NNGraph, distinct
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import InputParameters, constant
from graphrewrite.core.types import QType, Shape
from graphrewrite.core.walk import post_order
from graphrewrite.importers.onnx.tensors import is_fixed, tensor_type
from graphrewrite.ops.conversion import ReinterpretParameters

_FEW_INITIALIZERS = 8


def true_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    """The inputs that a caller must give."""
    initializers = {tensor.name for tensor in graph.initializer}
    inputs = [entry for entry in graph.input if entry.name not in initializers]
    check(all(entry.name and isinstance(entry.name, str) for entry in inputs), "an input's name is empty or not text")
    check(len({entry.name for entry in inputs}) == len(inputs), "two inputs have the same name")
    return inputs


def optional_inputs(model: ModelProto) -> list[str]:
    """The inputs that have an initializer as their default. Before IR version 4, every initializer had to be listed."""
    initializers = {tensor.name for tensor in model.graph.initializer}
    return [entry.name for entry in model.graph.input if entry.name in initializers and model.ir_version >= 4]


def lists_its_weights(model: ModelProto) -> bool:
    """Whether its optional inputs are just all of its many weights, as some exporters still write them."""
    return len(optional_inputs(model)) == len(model.graph.initializer) > _FEW_INITIALIZERS


def settle_dimensions(graph: GraphProto, shapes: Mapping[str, Shape], bound: Collection[str]) -> dict[str, int]:
    """Gives each dimension of an input its length or a name, in place, and returns the symbols by name.

    A symbol that `shapes` fixes has that length wherever else it appears. So has the batch of a `bound` input, at 1.
    """
    inputs = {entry.name: entry.type for entry in true_inputs(graph)}
    fixed: dict[str, int] = {}
    for name, shape in shapes.items():
        if name not in inputs:
            raise unknown("input", name, inputs)
        _fix(name, inputs[name], shape, fixed)
    tensors = {name: stated.tensor_type for name, stated in inputs.items() if stated.HasField("tensor_type")}
    if shapeless := [f"--input-shape {name}=D0,D1,..." for name, t in tensors.items() if not t.HasField("shape")]:
        raise RequestError(f"the model doesn't state the rank of each input; pass {' '.join(shapeless)}")
    places = [(name, axis, d) for name, t in tensors.items() for axis, d in enumerate(t.shape.dim) if not is_fixed(d)]
    taken = list(dict.fromkeys(_symbol(dimension) for *_, dimension in places))
    made_up = distinct([*taken, *(re.sub(r"\W", "_", f"{name}_{axis}") for name, axis, _ in places)])[len(taken) :]
    for (*_, dimension), name in zip(places, made_up, strict=True):
        dimension.dim_param = _symbol(dimension) or name
    batches = {dimension.dim_param: 1 for _, axis, dimension in places if not axis}
    fixed = {d.dim_param: 1 for name, axis, d in places if name in bound and not axis} | fixed
    for entry in (*graph.input, *graph.value_info, *graph.output) if fixed else ():
        for dimension in entry.type.tensor_type.shape.dim:
            if dimension.dim_param in fixed:
                dimension.dim_value = fixed[dimension.dim_param]
    return {d.dim_param: symbol(d.dim_param, batches.get(d.dim_param)) for *_, d in places if not is_fixed(d)}


def _fix(name: str, stated: TypeProto, shape: Shape, symbols: dict[str, int]) -> None:
    check(stated.HasField("tensor_type"), f"input {name!r} is not a tensor")
    if not all(0 <= length <= limits.MAX_TENSOR_ELEMENTS for length in shape):
        raise RequestError(f"input {name!r} can't have the shape {list(shape)}")
    if not stated.tensor_type.HasField("shape"):
        stated.tensor_type.shape.SetInParent()
        stated.tensor_type.shape.dim.extend(TensorShapeProto.Dimension() for _ in shape)
    dimensions = stated.tensor_type.shape.dim
    if len(shape) != len(dimensions) or any(
        is_fixed(dimension) and dimension.dim_value != length
        for dimension, length in zip(dimensions, shape, strict=True)
    ):
        raise RequestError(f"input {name!r} has the shape {_shape_text(dimensions)}, which {list(shape)} doesn't fit")
    for dimension, length in zip(dimensions, shape, strict=True):
        if _symbol(dimension):
            symbols.setdefault(dimension.dim_param, length)
        dimension.dim_value = length


def _symbol(dimension: TensorShapeProto.Dimension) -> str:
    """Some exporters give every unknown length the same meaningless name."""
    return "" if dimension.dim_param in ("?", "None", "-1") else str(dimension.dim_param)


def _shape_text(dimensions: Sequence[TensorShapeProto.Dimension]) -> str:
    return ",".join(str(d.dim_value) if is_fixed(d) else _symbol(d) or f"D{axis}" for axis, d in enumerate(dimensions))


def input_value(entry: ValueInfoProto, qtype: QType | None, symbols: Mapping[str, int]) -> Value:
    return InputParameters(evolve(tensor_type(entry.type, symbols.__getitem__), qtype=qtype), name=entry.name)()


def bound(value: Value, given: ArrayLike) -> Value:
    """The constant that takes an input's place. One number fills all of it."""
    array = np.asarray(given)
    if array.size not in (1, value.size) or not value.type.static or value.type.symbolic:
        advice = "; fix its shape with --input-shape" * value.type.symbolic
        raise RequestError(
            f"input {value.name!r} is {value.type}, so it can't be bound to {array.size} numbers{advice}"
        )
    (data,) = conform([value], [np.resize(array, value.shape)])
    return constant(data, value.dtype, name=value.name)


def implied_quantizations(graph: NNGraph) -> dict[str, QType]:
    """ONNX states a quantization where a tensor is used. These inputs' elements are only ever used with one."""

    def selections(value: Value) -> list[Value]:
        users = [node for node, port in graph.uses(value) if node.keeps_scale and port not in node.index_ports]
        return [result for node in users for result in graph.results(node)]

    found = {}
    for name, value in zip(graph.input_names, graph.inputs, strict=True):
        reached = post_order([value], selections) if value.dtype.is_integer else []
        users = [node for each in reached for node in graph.users(each)]
        qtypes = {node.qtype for node in users if isinstance(node, ReinterpretParameters)}
        if len(qtypes) == 1 and (qtype := qtypes.pop()) and qtype.axis is None and qtype.dtype is value.dtype:
            found[name] = qtype
    return found
