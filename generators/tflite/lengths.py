"""Operators that compute symbolic lengths from the shapes of a subgraph's tensors."""

from collections.abc import Sequence

import numpy as np

from graphrewrite.core.dimensions import Undecided
from graphrewrite.core.types import INT32, Array, Shape, TensorType
from graphrewrite.generators.lengths import Lengths
from graphrewrite.importers.tflite import schema
from graphrewrite.importers.tflite.model import Operator, Tensor
from graphrewrite.importers.tflite.table import default_options, options_table_of

_CODES = {"Concat": "CONCATENATION", "Div": "FLOOR_DIV", "Max": "MAXIMUM"}


class TFLiteLengths(Lengths[Tensor]):
    def __init__(self, operators: list[Operator]) -> None:
        super().__init__()
        self._operators = operators

    def constant(self, array: Array) -> Tensor:
        return Tensor(f"lengths_{len(self._operators)}", TensorType(array.shape, INT32), array.astype(np.int32))

    def operator(self, kind: str, inputs: Sequence[Tensor], shape: Shape) -> Tensor:
        code = _CODES.get(kind, kind.upper())
        result = Tensor(f"{code.lower()}_{len(self._operators)}", TensorType(shape, INT32))
        options = default_options(table := options_table_of(code))
        if kind == "Shape":
            options["out_type"] = schema.numbers("TensorType")["INT32"]
        self._operators.append(Operator(code, [*inputs], [result], table, options))
        return result

    def part_of_shape(self, tensor: Tensor, shape: Shape, start: int, count: int) -> Tensor:
        return self.operator("Slice", [self.vector(each) for each in (shape, (start,), (count,))], (count,))

    def from_outside(self, length: int) -> Tensor:
        raise Undecided(f"no input of a subgraph has the length {length}")
