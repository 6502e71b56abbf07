"""Reads a .tflite file as a graph."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from graphrewrite.core import progress
from graphrewrite.core.dimensions import Undecided, shapes_differ, symbol
from graphrewrite.core.errors import ModelError, RequestError, check, unknown
from graphrewrite.core.formats import NODE_COUNTERS, READERS, ReadOptions
from graphrewrite.core.graph import NNGraph, distinct
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import InputParameters
from graphrewrite.core.types import Axes
from graphrewrite.importers.tflite.extras import extras
from graphrewrite.importers.tflite.model import Model, Tensor
from graphrewrite.importers.tflite.opaque import FORMAT
from graphrewrite.importers.tflite.parse import parse
from graphrewrite.importers.tflite.translate import Translation


def read(path: Path, options: ReadOptions) -> NNGraph:
    return from_bytes(path.read_bytes(), options, path.stem)


def from_bytes(data: bytes, options: ReadOptions | None = None, name: str = "model") -> NNGraph:
    """The graph of the file's first subgraph."""
    model = parse(data)
    main = model.subgraphs[0]
    check(main.outputs, "it has no outputs")
    check(len(set(main.inputs)) == len(main.inputs), "one tensor is listed as two inputs")
    options = options or ReadOptions()
    stored = _inputs(main.inputs, options)
    free = {
        tensor: tensor.free_axes
        for tensor, value in stored.items()
        if tensor.free_axes and value.node.name not in (*options.input_shapes, *options.bind)
    }
    if not free:
        return _graph(model, data, stored, name)
    # A converter stores 1 for any free length, which a batch can always be.
    usable = set(free.values()) == {(0,)}
    with suppress(ModelError):
        usable = usable or bool(_graph(model, data, stored, name))
    try:
        return _graph(model, data, _with_symbols(_inputs(main.inputs, options), free, usable), name)
    except ModelError as reason:
        if not usable and isinstance(reason, Undecided):
            raise RequestError(f"{reason}; fix the model's symbolic dimensions with --input-shape") from reason
        graph = _graph(model, data, _inputs(main.inputs, options), name)
        progress.note(f"symbolic dimensions get the lengths in the file, since they can't be kept: {reason}")
        return graph


def _graph(model: Model, data: bytes, inputs: dict[Tensor, Value], name: str) -> NNGraph:
    main = model.subgraphs[0]
    resized = any(shapes_differ(value.shape, tensor.type.shape) for tensor, value in inputs.items())
    translation = Translation(model, inputs, resized)
    translation.run(0)

    output_names = distinct(tensor.name or "output" for tensor in main.outputs)
    names = dict(zip(main.outputs, output_names, strict=True)) | {tensor: v.node.name for tensor, v in inputs.items()}
    return NNGraph(
        list(inputs.values()),
        dict(zip(output_names, map(translation.value, main.outputs), strict=True)),
        translation.variables.states(),
        name=name,
        metadata={FORMAT: extras(model, data, names, translation.initializers)},
    )


def _inputs(tensors: Sequence[Tensor], options: ReadOptions) -> dict[Tensor, Value]:
    names = distinct(tensor.name or "input" for tensor in tensors)
    for name in options.input_shapes:
        if name not in names:
            raise unknown("input", name, names)
    inputs = {}
    for name, tensor in zip(names, tensors, strict=True):
        shape = tuple(options.input_shapes.get(name, tensor.type.shape))
        if len(shape) != tensor.type.rank:
            raise RequestError(f"input {name!r} has rank {tensor.type.rank}, so its shape can't be {list(shape)}")
        inputs[tensor] = InputParameters(tensor.type.with_shape(shape), name=name)()
    return inputs


def _with_symbols(inputs: dict[Tensor, Value], free: Mapping[Tensor, Axes], usable: bool) -> dict[Tensor, Value]:
    """Each free axis is a symbol of its own. Its stored length is the usual one, if the model is `usable` at those."""
    places = [(tensor, axis) for tensor, axes in free.items() for axis in axes]
    names = distinct("length" if axis else "batch" for _, axis in places)
    symbols = dict(zip(places, names, strict=True))
    for tensor in free:
        shape = tuple(
            symbol(symbols[tensor, axis], length if usable or not axis else None) if axis in free[tensor] else length
            for axis, length in enumerate(tensor.type.shape)
        )
        inputs[tensor] = InputParameters(tensor.type.with_shape(shape), name=inputs[tensor].node.name)()
    return inputs


READERS.add(".tflite", read)
NODE_COUNTERS.add(".tflite", lambda path: len(parse(path.read_bytes()).subgraphs[0].operators))
