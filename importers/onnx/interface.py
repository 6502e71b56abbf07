"""A model's inputs: their symbolic dimensions, their bindings and their quantization."""

from collections.abc import Mapping, Sequence

import numpy as np
from attrs import evolve
from numpy.typing import ArrayLike
from onnx import GraphProto, ModelProto, TensorShapeProto, TypeProto, ValueInfoProto

from graphrewrite.core import limits, progress
from graphrewrite.core.errors import RequestError, check, unknown
from graphrewrite.core.executor import conform
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import InputParameters, constant
from graphrewrite.core.types import QType, Shape
from graphrewrite.core.walk import post_order
from graphrewrite.importers.onnx.tensors import tensor_type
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


def fix_dimensions(graph: GraphProto, shapes: Mapping[str, Shape]) -> None:
    """Gives every input's dimensions a length, in place, and the same to their symbols wherever else they appear."""
    inputs = {entry.name: entry.type for entry in true_inputs(graph)}
    symbols: dict[str, int] = {}
    for name, shape in shapes.items():
        if name not in inputs:
            raise unknown("input", name, inputs)
        _fix(name, inputs[name], shape, symbols)
    tensors = {name: stated.tensor_type for name, stated in inputs.items() if stated.HasField("tensor_type")}
    batched = [name for name, tensor in tensors.items() if _default_batch(tensor.shape.dim, symbols)]
    if batched:
        progress.note(f"the batch size of {', '.join(map(repr, batched))} is taken as 1; --input-shape sets another")
    for entry in (*graph.input, *graph.value_info, *graph.output) if symbols else ():
        for dimension in entry.type.tensor_type.shape.dim:
            if dimension.dim_param in symbols:
                dimension.dim_value = symbols[dimension.dim_param]
    flags = [
        f"--input-shape {name}={_shape_text(tensor.shape.dim) if tensor.HasField('shape') else 'D0,D1,...'}"
        for name, tensor in tensors.items()
        if not (tensor.HasField("shape") and all(map(_is_fixed, tensor.shape.dim)))
    ]
    if flags:
        raise RequestError(f"the model has symbolic dimensions; put in their lengths and pass {' '.join(flags)}")


def _fix(name: str, stated: TypeProto, shape: Shape, symbols: dict[str, int]) -> None:
    check(stated.HasField("tensor_type"), f"input {name!r} is not a tensor")
    if not all(0 <= length <= limits.MAX_TENSOR_ELEMENTS for length in shape):
        raise RequestError(f"input {name!r} can't have the shape {list(shape)}")
    if not stated.tensor_type.HasField("shape"):
        stated.tensor_type.shape.SetInParent()
        stated.tensor_type.shape.dim.extend(TensorShapeProto.Dimension() for _ in shape)
    dimensions = stated.tensor_type.shape.dim
    if len(shape) != len(dimensions) or any(
        _is_fixed(dimension) and dimension.dim_value != length
        for dimension, length in zip(dimensions, shape, strict=True)
    ):
        raise RequestError(f"input {name!r} has the shape {_shape_text(dimensions)}, which {list(shape)} doesn't fit")
    for dimension, length in zip(dimensions, shape, strict=True):
        if _symbol(dimension):
            symbols.setdefault(dimension.dim_param, length)
        dimension.dim_value = length


def _default_batch(dimensions: Sequence[TensorShapeProto.Dimension], symbols: dict[str, int]) -> bool:
    """Sets a first axis that nothing has fixed to 1, and says whether there was one."""
    if not dimensions or _is_fixed(first := dimensions[0]) or first.dim_param in symbols:
        return False
    if _symbol(first):
        symbols[first.dim_param] = 1
    first.dim_value = 1
    return True


def _is_fixed(dimension: TensorShapeProto.Dimension) -> bool:
    return dimension.HasField("dim_value") and dimension.dim_value >= 0


def _symbol(dimension: TensorShapeProto.Dimension) -> str:
    """Some exporters give every unknown length the same meaningless name."""
    return "" if dimension.dim_param in ("?", "None", "-1") else str(dimension.dim_param)


def _shape_text(dimensions: Sequence[TensorShapeProto.Dimension]) -> str:
    return ",".join(str(d.dim_value) if _is_fixed(d) else _symbol(d) or f"D{axis}" for axis, d in enumerate(dimensions))


def input_value(entry: ValueInfoProto, qtype: QType | None) -> Value:
    return InputParameters(evolve(tensor_type(entry.type), qtype=qtype), name=entry.name)()


def bound(value: Value, given: ArrayLike) -> Value:
    """The constant that takes an input's place. One number fills all of it."""
    array = np.asarray(given)
    if array.size not in (1, value.size) or not value.type.static:
        raise RequestError(f"input {value.name!r} is {value.type}, so it can't be bound to {array.size} numbers")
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
