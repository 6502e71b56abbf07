"""Reads the graph and the initializers of an NNIR folder."""

import inspect
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from attrs import evolve

from graphrewrite.core import limits
from graphrewrite.core.errors import ModelError, check, located
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import OpaqueParameters, constant, placeholder
from graphrewrite.core.types import Shape
from graphrewrite.importers.naming import credit
from graphrewrite.importers.nnir import detection, layers, movement  # noqa: F401 (they fill HANDLERS)
from graphrewrite.importers.nnir.interface import original_of, originals_in
from graphrewrite.importers.nnir.node import HANDLERS, Node, shaped
from graphrewrite.importers.nnir.text import BINARY_FOLDER, GRAPH_FILE, Declaration, Statement, attributes_text, parse

_PER_AXIS = {"kernel_shape": (1, 0), "strides": (1, 0), "dilations": (1, 0), "pads": (1, 0, 3, 2)}


class Folder:
    def __init__(self, path: Path) -> None:
        text_file = path / GRAPH_FILE if path.is_dir() else path
        self._root = text_file.parent.resolve()
        check(text_file.is_file(), f"the folder has no {GRAPH_FILE}")
        check(text_file.stat().st_size <= limits.MAX_FILE_BYTES, f"{GRAPH_FILE} is past {limits.MAX_FILE_BYTES} bytes")
        try:
            lines = list(parse(text_file.read_text("utf-8-sig")))
        except UnicodeDecodeError as error:
            raise ModelError(f"{GRAPH_FILE} is not UTF-8 text") from error
        self._statements = [line for line in lines if isinstance(line, Statement)]
        self._declarations = [line for line in lines if isinstance(line, Declaration)]
        self._declared = {line.name: line for line in (*self._declarations, *self._with_role("initializer"))}
        self._originals = originals_in(self._root)
        self._values: dict[str, Value] = {}

    def _with_role(self, role: str) -> list[Declaration]:
        return [tensor for tensor in self._declarations if tensor.role == role]

    def graph(self) -> NNGraph:
        inputs = {tensor.name: self._input(tensor) for tensor in self._with_role("input")}
        outputs = self._with_role("output")
        check(outputs, "it declares no output")
        check(len(self._statements) <= limits.MAX_NODES, f"it is past the limit of {limits.MAX_NODES} nodes")
        for statement in self._statements:
            with located(f"layer {statement.outputs[0]!r}"):
                results = self._translate(Node(statement, self._declared))
            for name, result in zip(statement.outputs, results, strict=True):
                self._values[name] = result.named(name)
                credit(result, statement.outputs[0])
        return NNGraph(list(inputs.values()), dict(map(self._output, outputs)), name=self._root.stem)

    def _input(self, tensor: Declaration) -> Value:
        value = placeholder(*original_of(tensor, self._originals), tensor.type.dtype)
        self._values[tensor.name] = shaped(value, tensor.type.shape)
        return value

    def _output(self, tensor: Declaration) -> tuple[str, Value]:
        (name, shape), value = original_of(tensor, self._originals), self._value(tensor.name)
        return name, value if shape == tensor.type.shape else shaped(value, shape)

    def _value(self, name: str, true_shape: Shape | None = None) -> Value:
        if name not in self._values:
            stored = name in self._declared and self._declared[name].role == "initializer"
            check(stored, f"nothing before it computes the tensor {name!r}")
            self._values[name] = self._initializer(self._declared[name], true_shape)
        return self._values[name]

    def _initializer(self, tensor: Declaration, true_shape: Shape | None) -> Value:
        relative = f"{BINARY_FOLDER}/{tensor.name}.raw"
        shape, dtype = true_shape or tensor.type.shape, tensor.type.dtype.numpy
        try:
            path = (self._root / relative).resolve()
            check(path.is_relative_to(self._root / BINARY_FOLDER), f"{relative!r} is outside the model's folder")
            check(path.is_file(), f"the file {relative!r} is missing")
            size, count = path.stat().st_size, math.prod(shape)
            fits = size in (tensor.type.nbytes, count * dtype.itemsize) and size <= limits.MAX_FILE_BYTES
            check(fits, f"{relative!r} has {size} bytes, which is not {tensor.type}")
            array = np.fromfile(path, dtype.newbyteorder("<"), count)
        except (OSError, ValueError, RuntimeError) as error:
            raise ModelError(f"{relative!r} can't be read: {error}") from error
        return constant(array.astype(dtype, copy=False).reshape(shape), name=tensor.name)

    def _operands(self, node: Node) -> list[Value]:
        # MIVisionX's ONNX importer moves a reshape's second operand into an attribute, but leaves its name.
        names = node.statement.inputs[: 1 if node.op_type == "reshape" and node.text("shape") else None]
        # Its Caffe importer declares grouped weights as if each filter saw every channel.
        if node.op_type == "conv" and len(names) > 1 and (groups := node.integer("group", 1)) > 1:
            x, stated = self._value(names[0]), self._declared.get(names[1])
            if stated and (shape := stated.type.shape)[1:2] == x.shape[1:2] and len(shape) > 1:
                self._value(stated.name, (shape[0], shape[1] // groups, *shape[2:]))
        return [self._value(name) for name in names]

    def _translate(self, node: Node) -> Sequence[Value]:
        operands, statement = self._operands(node), node.statement
        if node.op_type not in HANDLERS:
            check(all(name in self._declared for name in statement.outputs), f"there is no operator {node.op_type!r}")
            types = tuple(self._declared[name].type for name in statement.outputs)
            return OpaqueParameters("nnir", node.op_type, types, attributes_text(statement.attributes).encode()).apply(
                *operands
            )
        try:
            return _as_declared(node, operands)
        except ModelError as error:
            try:
                return _as_declared(_with_x_first(node), operands)
            except ModelError:
                raise error from None


def _with_x_first(node: Node) -> Node:
    """Its window's attributes as the Caffe importer orders them."""
    attributes = dict(node.statement.attributes)
    for name, order in _PER_AXIS.items():
        if len(numbers := node.integers(name)) == len(order):
            attributes[name] = ",".join(str(numbers[place]) for place in order)
    return evolve(node, statement=node.statement._replace(attributes=attributes))


def _as_declared(node: Node, operands: Sequence[Value]) -> list[Value]:
    """The handler's results, in shapes that may differ from the declared ones only by axes of length 1."""
    handler, outputs = HANDLERS[node.op_type], node.statement.outputs
    try:
        inspect.signature(handler).bind(node, *operands)
    except TypeError as error:
        raise ModelError(f"{node.op_type} can't have {len(operands)} inputs") from error
    try:
        given = handler(node, *operands)
    except (ValueError, LookupError, ArithmeticError) as error:
        raise ModelError(f"its inputs and attributes don't fit together ({error})") from error
    results = [given] if isinstance(given, Value) else list(given)
    check(len(results) == len(outputs), f"{node.op_type} can't have {len(outputs)} outputs")
    for port, (name, result) in enumerate(zip(outputs, results, strict=True)):
        if (stated := node.declared.get(name)) and node.op_type != "detection_output":
            lengths = [[length for length in shape if length != 1] for shape in (result.shape, stated.type.shape)]
            check(lengths[0] == lengths[1], f"it gives {result.type}, but {name!r} is declared as {stated.type}")
            results[port] = shaped(result, stated.type.shape)
    return results
