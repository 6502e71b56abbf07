"""Writes the few nodes that compute symbolic lengths, each of them once."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, Generic, TypeVar

import numpy as np

from graphrewrite.core.dimensions import Dim, Factor, as_length, is_symbolic, polynomial
from graphrewrite.core.errors import RequestError
from graphrewrite.core.types import Array, Shape
from graphrewrite.generators.onnx.table import Call, call

Tensor = TypeVar("Tensor")
_SHAPE_HAS_BOUNDS_SINCE = 15


class Lengths(Generic[Tensor]):
    """Reads a length from the first tensor that has it, and computes the others from those."""

    def __init__(
        self,
        opset: int,
        emit: Callable[[Call, list[Tensor], Shape], Tensor],
        constant: Callable[[Array], Tensor],
        borrow: Callable[[int], Tensor] | None,
    ) -> None:
        """`emit` writes a node with one int64 result. In a subgraph, `borrow` gets a length from the graph around."""
        self._opset, self._emit, self._constant, self._borrow = opset, emit, constant, borrow
        self._places: dict[Shape, tuple[Tensor, Shape, int]] = {}
        """For each run of axes, a tensor that has it, with its shape and where the run starts."""
        self._made: dict[tuple[Shape, Shape], Tensor] = {}

    def offer(self, tensor: Tensor, shape: Shape) -> None:
        """Tells it of a tensor that has been written."""
        if is_symbolic(shape) and self._places.get(shape, (None, ()))[1] != shape:
            self._places[shape] = tensor, shape, 0
            for start in range(len(shape)):
                for stop in range(start + 1, len(shape) + 1):
                    self._places.setdefault(shape[start:stop], (tensor, shape, start))

    def tensor(self, array: Array) -> Tensor:
        lengths = tuple(map(as_length, array.flat))
        if array.ndim == 1:
            return self._vector(lengths)
        if (key := (lengths, array.shape)) not in self._made:
            inputs = [self._vector(lengths), self._constant(np.array(array.shape, np.int64))]
            node = call("Reshape") if array.ndim else call("Squeeze")
            self._made[key] = self._emit(node, inputs[: 1 + bool(array.ndim)], array.shape)
        return self._made[key]

    def _vector(self, lengths: Shape) -> Tensor:
        if not is_symbolic(lengths):
            return self._constant(np.array(lengths, np.int64))
        if (key := (lengths, (len(lengths),))) not in self._made:
            self._made[key] = self._new_vector(lengths)
        return self._made[key]

    def _new_vector(self, lengths: Shape) -> Tensor:
        if lengths in self._places:
            return self._read(lengths, *self._places[lengths])
        if len(lengths) == 1:
            return self._computed(lengths[0])
        runs: list[Shape] = []
        for symbolic, group in groupby(lengths, lambda length: type(length) is Dim):
            run = tuple(group)
            runs += [(length,) for length in run] if symbolic and run not in self._places else [run]
        return self._node("Concat", list(map(self._vector, runs)), len(lengths), axis=0)

    def _read(self, lengths: Shape, tensor: Tensor, shape: Shape, start: int) -> Tensor:
        count = len(lengths)
        if lengths == shape:
            return self._node("Shape", [tensor], count)
        if self._opset >= _SHAPE_HAS_BOUNDS_SINCE:
            return self._node("Shape", [tensor], count, start=start, end=start + count)
        return self._node("Gather", [self._vector(shape), self._vector(tuple(range(start, start + count)))], count)

    def _computed(self, length: int) -> Tensor:
        assert isinstance(length, Dim)
        if length.factor:
            return self._factor(length.factor)
        (product, count), *others = sorted(length.terms.items(), key=lambda term: (bool(term[0]), term[1] > 0))
        if others:
            part = polynomial({product: abs(count)})
            return self._binary("Add" if count > 0 else "Sub", length - polynomial({product: count}), part)
        first = count if count != 1 else polynomial({product[:1]: 1})
        return self._binary("Mul", polynomial({product[count == 1 :]: 1}), first)

    def _factor(self, factor: Factor) -> Tensor:
        if factor.kind == "floor":
            return self._binary("Div", *factor.operands)  # Neither is negative, so truncation is the floor.
        if factor.kind == "positive":
            return self._binary("Max", factor.operands[0], 0)
        if self._borrow is None:
            raise RequestError(f"no tensor before it has the length {factor.name}")
        return self._borrow(polynomial({(factor,): 1}))

    def _binary(self, op_type: str, *operands: int) -> Tensor:
        return self._node(op_type, [self._vector((operand,)) for operand in operands], 1)

    def _node(self, op_type: str, inputs: Sequence[Tensor], count: int, **attributes: Any) -> Tensor:
        return self._emit(call(op_type, **attributes), list(inputs), (count,))
