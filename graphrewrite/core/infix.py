"""Arithmetic on values, so that a replacement reads as its formula: `x * x + 1`. Constants are computed at once."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphrewrite.core.errors import check

if TYPE_CHECKING:
    from graphrewrite.core.node import Value


def as_operand(operand: Any, beside: "Value") -> "Value":
    """A value as it is, and a number or an array as a constant of the other value's element type."""
    from graphrewrite.core.node import Value  # Imported here to avoid a cycle.
    from graphrewrite.core.terminals import constant

    if isinstance(operand, Value):
        return operand
    check(not beside.qtype, f"a plain number can't stand beside the quantized {beside.type}")
    check(beside.dtype.is_float or not np.any(np.mod(operand, 1)), f"a fraction can't stand beside {beside.type}")
    return constant(operand, beside.dtype)


def as_operands(operands: Sequence[Any], index_ports: Sequence[int]) -> list[Any]:
    """Numbers take the element type of the first value that is no condition, unless they are indices."""
    from graphrewrite.core.node import Value
    from graphrewrite.core.terminals import constant

    values = sorted((x for x in operands if isinstance(x, Value)), key=lambda x: x.dtype.name == "bool")

    def converted(port: int, x: Any) -> Value:
        return as_operand(x, values[0]) if values and port not in index_ports else constant(x)

    return [x if x is None or isinstance(x, Value) else converted(port, x) for port, x in enumerate(operands)]


def _operation(kind: str, reflected: bool = False) -> Callable[..., "Value"]:
    def apply(self: "Value", *others: Any) -> "Value":
        from graphrewrite.core.executor import evaluate_on_constants
        from graphrewrite.core.node import OPERATORS
        from graphrewrite.core.terminals import constant_like

        operands = [self, *(as_operand(other, self) for other in others)][:: -1 if reflected else 1]
        result = OPERATORS[kind]()(*operands)
        if any(operand.data is None for operand in operands):
            return result
        return constant_like(result, evaluate_on_constants(result.node, operands, [result])[0])

    return apply


class Infix:
    __slots__ = ()
    __array_ufunc__ = None
    """This makes numpy leave `array * value` to the value."""

    __add__, __radd__ = _operation("Add"), _operation("Add", reflected=True)
    __sub__, __rsub__ = _operation("Sub"), _operation("Sub", reflected=True)
    __mul__, __rmul__ = _operation("Mul"), _operation("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operation("Div"), _operation("Div", reflected=True)
    __pow__, __rpow__ = _operation("Pow"), _operation("Pow", reflected=True)
    __matmul__, __rmatmul__ = _operation("MatMul"), _operation("MatMul", reflected=True)
    __neg__ = _operation("Neg")
