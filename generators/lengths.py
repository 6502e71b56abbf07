"""Writes the few nodes that compute symbolic lengths, each of them once."""

from collections.abc import Sequence
from itertools import groupby
from typing import Generic, TypeVar

import numpy as np

from graphrewrite.core.dimensions import Dim, Factor, as_length, is_symbolic, polynomial
from graphrewrite.core.types import Array, Shape

Tensor = TypeVar("Tensor")


class Lengths(Generic[Tensor]):
    """Reads a length from the first tensor that has it, and computes the others from those.

    A model format's writer fills in how operators and constants are written.
    """

    def __init__(self) -> None:
        self._places: dict[Shape, tuple[Tensor, Shape, int]] = {}
        """For each run of axes, a tensor that has it, with its shape and where the run starts."""
        self._made: dict[tuple[Shape, Shape], Tensor] = {}

    def constant(self, array: Array) -> Tensor:
        raise NotImplementedError

    def operator(self, kind: str, inputs: Sequence[Tensor], shape: Shape) -> Tensor:
        """Writes one operator on integers, which ONNX has under this name."""
        raise NotImplementedError

    def part_of_shape(self, tensor: Tensor, shape: Shape, start: int, count: int) -> Tensor:
        raise NotImplementedError

    def from_outside(self, length: int) -> Tensor:
        """A symbol that no tensor of this graph has told."""
        raise NotImplementedError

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
            return self.vector(lengths)
        if (key := (lengths, array.shape)) not in self._made:
            inputs = [self.vector(lengths), self.constant(np.array(array.shape, np.int64))]
            self._made[key] = self.operator("Reshape", inputs, array.shape)
        return self._made[key]

    def vector(self, lengths: Shape) -> Tensor:
        if not is_symbolic(lengths):
            return self.constant(np.array(lengths, np.int64))
        if (key := (lengths, (len(lengths),))) not in self._made:
            self._made[key] = self._new_vector(lengths)
        return self._made[key]

    def _new_vector(self, lengths: Shape) -> Tensor:
        if lengths in self._places:
            tensor, shape, start = self._places[lengths]
            if lengths == shape:
                return self.operator("Shape", [tensor], (len(shape),))
            return self.part_of_shape(tensor, shape, start, len(lengths))
        if len(lengths) == 1:
            return self._computed(lengths[0])
        runs: list[Shape] = []
        for symbolic, group in groupby(lengths, lambda length: type(length) is Dim):
            run = tuple(group)
            runs += [(length,) for length in run] if symbolic and run not in self._places else [run]
        return self.operator("Concat", list(map(self.vector, runs)), (len(lengths),))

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
        return self.from_outside(polynomial({(factor,): 1}))

    def _binary(self, op_type: str, *operands: int) -> Tensor:
        return self.operator(op_type, [self.vector((operand,)) for operand in operands], (1,))
