"""C for single numbers: literals, loads and stores, casts, and the steps between reals and quantized integers."""

import numpy as np

from graphrewrite.core.matcher import require
from graphrewrite.core.types import BOOL, FLOAT32, INT32, INT64, DType, QType
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.templating import literal


def register(dtype: DType) -> DType:
    """The type of a variable that holds an element."""
    return dtype if dtype.bits >= 32 else FLOAT32 if dtype.is_float else INT32


def converted(value: str, source: DType, target: DType) -> str:
    """A cast. One from a float to an integer is defined for all values, unlike C's."""
    if target is BOOL:
        return value if source is BOOL else f"({value}) != 0"
    if source.is_float and target.is_integer:
        unsigned = target.bits > 32 and not target.signed
        whole = "unsigned_part" if unsigned else "whole_part" if register(target) is INT32 else "long_whole_part"
        return f"{whole}{'_float' * (register(source) is FLOAT32 and whole == 'whole_part')}({value})"
    return value if register(source) is register(target) else f"({c_type(register(target).numpy)})({value})"


def nearest_step(real: str, qtype: QType, scale: str, zero_point: str, ties_to_even: bool = False) -> str:
    """The stored integer that is nearest to a real value."""
    require(
        qtype.dtype.bits <= 16 or (qtype.dtype is INT32 and not any(qtype.zero_points)),
        f"it can't quantize to {qtype.dtype}",
    )
    bounds = ", ".join(literal(int(bound)) for bound in (qtype.dtype.min, qtype.dtype.max))
    return f"nearest_step((float)({real}) / {scale}, {int(ties_to_even or qtype.nearest)}, {zero_point}, {bounds})"


def stored(steps: str, qtype: QType) -> str:
    """A stored integer, from its distance to the zero point."""
    if qtype.dtype.bits >= 32:
        return plus(steps, qtype.zero_point)
    low, high = (int(bound) - qtype.zero_point for bound in (qtype.dtype.min, qtype.dtype.max))
    return plus(f"clamp({steps}, {low}, {high})", qtype.zero_point)


def loaded(element: str, dtype: DType) -> str:
    """The value of a stored element."""
    return f"from_half({element})" if dtype.numpy == np.float16 else element


def storable(value: str, dtype: DType) -> str:
    """What stores a value of the `register` type."""
    if dtype.numpy == np.float16:
        return f"to_half({value})"
    return value if register(dtype) is dtype else f"({c_type(dtype.numpy)})({value})"


def number(value: float | np.generic) -> str:
    """A literal that can stand beside any operator."""
    text = literal(value)
    if isinstance(value, np.integer) and value.dtype.itemsize == INT64.numpy.itemsize and abs(int(value)) >= 2**31 - 1:
        text = f"({c_type(value.dtype)}){text}"
    return f"({text})" if text.startswith("-") else text


def plus(value: str, offset: int) -> str:
    """A sum that can stand beside any operator."""
    return f"({value} {'-' if offset < 0 else '+'} {abs(offset)})" if offset else value
