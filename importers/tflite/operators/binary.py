"""Functions of two or more numbers."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from graphrewrite.core.errors import check
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value, qrec_of
from graphrewrite.core.types import BOOL, FLOAT32, INT8, INT16, INT32, INT64, UINT8, DType, QType
from graphrewrite.importers.tflite.layer import OperatorView, check_alike
from graphrewrite.importers.tflite.table import reads
from graphrewrite.ops import binary
from graphrewrite.ops.arithmetic import Binary
from graphrewrite.ops.binary import Choice, WhereParameters, add, div, sub
from graphrewrite.ops.conversion import quantize, reinterpret
from graphrewrite.ops.elementary import ModParameters
from graphrewrite.ops.movement import reshape
from graphrewrite.ops.unary import RoundParameters

NUMBERS = (FLOAT32, INT32, INT64)


def _check_operands(left: Value, right: Value, plain: tuple[DType, ...]) -> None:
    check_alike(left, right)
    require(
        left.dtype in plain or (left.qtype and left.dtype.bits <= 16 and FLOAT32 in plain), f"it takes {left.dtype}"
    )


def has_narrow_slopes(kind: type[Binary], left: Value, right: Value) -> bool:
    return kind is binary.PreluParameters and left.dtype is INT16 and right.dtype is INT8 and right.qtype is not None


class BinaryEntry(NamedTuple):
    kind: type[Binary]
    quantized: tuple[DType, ...] = ()
    """The quantized types that have a kernel."""
    plain: tuple[DType, ...] = NUMBERS
    options: str = ""


_EIGHT_BITS, _ANY_WIDTH = (INT8, UINT8), (INT8, UINT8, INT16)
FUNCTIONS = {
    "ADD": BinaryEntry(binary.AddParameters, _ANY_WIDTH),
    "SUB": BinaryEntry(binary.SubParameters, _ANY_WIDTH),
    "MUL": BinaryEntry(binary.MulParameters, _ANY_WIDTH),
    "DIV": BinaryEntry(binary.DivParameters, _EIGHT_BITS, (FLOAT32, INT32)),
    "PRELU": BinaryEntry(binary.PreluParameters, _EIGHT_BITS, (FLOAT32,)),
    "SQUARED_DIFFERENCE": BinaryEntry(binary.SquaredDifferenceParameters, (INT8, INT16), (FLOAT32, INT32)),
    "MAXIMUM": BinaryEntry(binary.MaximumParameters, _ANY_WIDTH, (*NUMBERS, INT8, INT16), "MaximumMinimumOptions"),
    "MINIMUM": BinaryEntry(binary.MinimumParameters, _ANY_WIDTH, (*NUMBERS, INT8, INT16), "MaximumMinimumOptions"),
    "LOGICAL_AND": BinaryEntry(binary.AndParameters, plain=(BOOL,)),
    "LOGICAL_OR": BinaryEntry(binary.OrParameters, plain=(BOOL,)),
    "EQUAL": BinaryEntry(binary.EqualParameters, _EIGHT_BITS, (*NUMBERS, BOOL)),
    "NOT_EQUAL": BinaryEntry(binary.NotEqualParameters, _EIGHT_BITS, (*NUMBERS, BOOL)),
    "LESS": BinaryEntry(binary.LessParameters, _EIGHT_BITS),
    "LESS_EQUAL": BinaryEntry(binary.LessEqualParameters, _EIGHT_BITS),
    "GREATER": BinaryEntry(binary.GreaterParameters, _EIGHT_BITS),
    "GREATER_EQUAL": BinaryEntry(binary.GreaterEqualParameters, _EIGHT_BITS),
}


def read_function(layer: OperatorView, left: Value, right: Value) -> Value:
    code = layer.operator.code
    kind = FUNCTIONS[code].kind
    _check_operands(left, left if has_narrow_slopes(kind, left, right) else right, FUNCTIONS[code].plain)
    if issubclass(kind, Choice):
        return kind()(reinterpret(left, layer.qtype), reinterpret(right, layer.qtype))
    require(issubclass(kind, binary.Comparison) or bool(left.qtype) == bool(layer.qtype), "it is half quantized")
    y = kind(qtype=layer.qtype)(left, right)
    ignored = code == "ADD" and y.dtype is INT32  # TensorFlow Lite Micro's int32 kernel ignores its activation.
    return layer.activated(y) if "fused_activation_function" in layer.options and not ignored else y


for _code, _function in FUNCTIONS.items():
    reads(_code, options=_function.options)(read_function)


@reads("POW")
def read_power(layer: OperatorView, base: Value, exponent: Value) -> Value:
    require(base.dtype is exponent.dtype is FLOAT32, f"it takes {base.dtype}")
    return binary.PowParameters()(base, exponent)


@reads("FLOOR_MOD", "FLOOR_DIV")
def read_floored(layer: OperatorView, left: Value, right: Value) -> Value:
    _check_operands(left, right, NUMBERS)
    require(not left.qtype, "it is quantized")
    remainder = ModParameters()(left, right)
    if layer.operator.code == "FLOOR_MOD":
        return remainder
    # The floor of a rounded quotient would be wrong just below a whole number.
    quotient = div(sub(left, remainder), right)
    return RoundParameters()(quotient) if left.dtype.is_float else quotient


def long_sum(total: Callable[..., Value], terms: Sequence[Value], qtype: QType) -> Value:
    """A total of int8 tensors, taken in plain int32 with 19 fraction bits.

    TensorFlow Lite Micro starts it from the real number that a stored 0 stands for, rather than from zero.
    """
    source = qrec_of(terms, []).in_q()
    require(
        source.dtype is INT8 and all(term.qtype == source for term in terms), "it sums other than int8 of one scale"
    )
    fine = QType.of(INT32, source.scale / 2**19)
    plain = total(*(reinterpret(quantize(term, fine), None) for term in terms))
    return quantize(reinterpret(add(plain, -source.zero_point << 19), fine), qtype)


@reads("ADD_N")
def read_add_n(layer: OperatorView, first: Value, *rest: Value) -> Value:
    check_alike(first, *rest, layer.result)
    check(all(part.shape == first.shape for part in rest), "its inputs differ in shape")
    if not layer.qtype:
        require(first.dtype in NUMBERS, f"it sums {first.dtype}")
        return reduce(add, rest, first)
    return layer.as_one([first, *rest], long_sum(lambda *terms: reduce(add, terms), [first, *rest], layer.qtype))


@reads("SELECT", "SELECT_V2")
def read_select(layer: OperatorView, condition: Value, chosen: Value, otherwise: Value) -> Value:
    check(condition.dtype is BOOL and chosen.dtype is otherwise.dtype, "its inputs have the wrong types")
    if layer.operator.code == "SELECT" and condition.rank == 1 < chosen.rank:
        condition = reshape(condition, (-1, *[1] * (chosen.rank - 1)))
    return WhereParameters()(condition, reinterpret(chosen, layer.qtype), reinterpret(otherwise, layer.qtype))
