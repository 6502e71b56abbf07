"""Reads a .tflite file as a graph."""

import re
from collections.abc import Sequence
from pathlib import Path

from graphrewrite.core import progress
from graphrewrite.core.dimensions import Undecided, shapes_differ, symbol
from graphrewrite.core.errors import ModelError, RequestError, check, unknown
from graphrewrite.core.formats import READERS, ReadOptions
from graphrewrite.core.graph import NNGraph, distinct
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import InputParameters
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
    try:
        return _graph(model, data, _inputs(main.inputs, options, symbolic=True), name)
    except ModelError as reason:
        if not any(value.type.symbolic for value in _inputs(main.inputs, options, symbolic=True).values()):
            raise
        try:
            graph = _graph(model, data, _inputs(main.inputs, options, symbolic=False), name)
        except ModelError:
            if isinstance(reason, Undecided):
                raise RequestError(f"{reason}; fix the model's symbolic dimensions with --input-shape") from reason
            raise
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


def _inputs(tensors: Sequence[Tensor], options: ReadOptions, symbolic: bool) -> dict[Tensor, Value]:
    names = distinct(tensor.name or "input" for tensor in tensors)
    for name in options.input_shapes:
        if name not in names:
            raise unknown("input", name, names)
    inputs: dict[Tensor, Value] = {}
    stems = distinct(re.sub(r"\W", "_", name.removeprefix("serving_default_").removesuffix(":0")) for name in names)
    for name, stem, tensor in zip(names, stems, tensors, strict=True):
        free = tensor.free_axes if symbolic and name not in options.bind else ()
        stated = [
            symbol(f"{stem}_{axis}" if axis or inputs else "batch", n) if axis in free else n
            for axis, n in enumerate(tensor.type.shape)
        ]
        shape = tuple(options.input_shapes.get(name, stated))
        if len(shape) != tensor.type.rank:
            raise RequestError(f"input {name!r} has rank {tensor.type.rank}, so its shape can't be {list(shape)}")
        inputs[tensor] = InputParameters(tensor.type.with_shape(shape), name=name)()
    return inputs


READERS.add(".tflite", read)
