"""Patterns and guards that the rules which recognize an operator share."""

import math

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.patterns import Const, Op, Pattern
from graphrewrite.core.types import FLOAT64
from graphrewrite.ops.activation import (
    ClipParameters,
)


def is_exactly(number: float) -> Const:
    return Const(where=lambda array: array.size == 1 and array.item() == number)


def require_plain(x: Value, y: Value) -> None:
    require(x.dtype.is_float and x.type == y.type, "it isn't float arithmetic on one tensor")
    require(x.dtype is not FLOAT64, "fused operators have float32 constants, and runtimes lack them for float64")


def relu_of(x: Pattern | str) -> Pattern:
    return Op(ClipParameters, x, where=lambda node: (node.low, node.high) == (0, math.inf))


def require_floats(result: Value, *operands: Value | None) -> None:
    alike = all(value is None or value.dtype is result.dtype for value in operands)
    require(result.dtype.is_float and alike, "the layer doesn't compute in floats throughout")
    require(all(value is None or value.size for value in operands), "an operand is empty")
