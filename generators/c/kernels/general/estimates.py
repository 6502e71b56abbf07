"""Estimated cycles of plain C that runs in a line, on a Cortex-M4. benchmarks/estimates.py holds them to `profile`."""

import re
from collections.abc import Sequence

from graphrewrite.generators.c.source import Definition

_OPERATORS = {"[": 1.7, " / ": 14, " % ": 9, " ? ": 3}
_OTHER_OPERATORS = re.compile(r" [-+*&|^<>=!]{1,2} ")
_SOFT_DOUBLE = 50
"""An operation on doubles, which the FPU lacks."""
_CALLS = {
    1: "clamp fabsf high_word",
    4: "shift_twice shift_to_even doubling_high_multiply saturating_shift requantize_once isnan isinf copysignf",
    7: "requantize_small requantize betweenf",
    14: "requantize_wide requantize_even rounding_quotient whole_part_float from_half to_half sqrtf",
    20: "nearest_step sigmoid_16 tanh_16 scaled_by ceilf floorf truncf rintf nearbyintf",
    28: "precise_rise",
    72: "logisticf hyperbolic_tangentf",
    115: "expf expm1f logf log1pf erff fmodf atanf asinf acosf tanhf sinhf coshf scaled_quotient",
    240: "inverse_sqrt sinf cosf tanf powf asinhf acoshf atanhf",
    2500: "exp expm1 log log1p erf sin cos tan tanh pow sqrt logistic hyperbolic_tangent",
}
_CALL_CYCLES: dict[str, float] = {name: cycles for cycles, names in _CALLS.items() for name in names.split()}
_OTHER_CALL = 2
_TURN = 3
"""To store an element and go on to the next."""


def element_cycles(statements: Sequence[tuple[str, str, str]], needs: Sequence[Definition]) -> float:
    """For a loop's typed assignments. A function in `needs` costs what its last body does."""
    calls = _CALL_CYCLES | {need.name: _cycles(need.text.rpartition(")\n{")[2], _CALL_CYCLES) for need in needs}
    return _TURN + sum(_cycles(value, calls, _SOFT_DOUBLE if kind == "double" else 1) for kind, _, value in statements)


def _cycles(text: str, calls: dict[str, float], operation: float = 1) -> float:
    called = sum(calls.get(name, _OTHER_CALL) for name in re.findall(r"(\w+)\(", text))
    operators = sum(each != " = " for each in _OTHER_OPERATORS.findall(text))
    return called + operation * operators + sum(cycles * text.count(sign) for sign, cycles in _OPERATORS.items())
