"""How elementwise operators say what they are in C, so that any of them can share a loop with any other.

    expression(SoftsignParameters, "{0} / (1 + fabs{f}({0}))")

is all that an operator needs, a plugin's too. `{0}`, `{1}`... are its operands, `{f}` is the suffix of <math.h>'s
functions, `{alpha}` is an attribute, and `{U}` is an unsigned type in which integers may wrap.
"""

import string
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

from attrs import evolve, frozen

from graphrewrite.core.matcher import Declined
from graphrewrite.core.node import Parameters
from graphrewrite.core.types import BOOL, FLOAT32, FLOAT64, Array, DType, QRec, TensorType
from graphrewrite.generators.c.kernel import Op
from graphrewrite.generators.c.kernels.general.scalars import converted, nearest_step, number, plus, register, stored
from graphrewrite.generators.c.source import Definition
from graphrewrite.ops.arithmetic import Arithmetic
from graphrewrite.ops.binary import Comparison, WhereParameters


@frozen
class Site(Generic[Op]):
    """One operator, at one element."""

    op: Op
    qrec: QRec
    operands: Sequence[str]
    """Variables or literals, each of its operand's `register` type."""
    constants: Sequence[float | None]
    """The value of each operand that is a single constant."""
    let: Callable[[DType, str], str]
    """Gives an expression a variable."""
    spread: Callable[[Array], str]
    """The element here of an array that broadcasts against the result."""
    table: Callable[[Array], str]
    """A pointer to a whole array."""
    call: Callable[[Definition], str]
    """The name of a function, which is then emitted too."""

    def real(self, index: int) -> str:
        """An operand's real value."""
        x, name = self.qrec.inputs[index], self.operands[index]
        if x.qtype is None:
            return name
        scale, zero_point = x.qtype.arrays(x.rank)
        wide = "(int64_t)" * (x.dtype.bits > 16 and bool(zero_point.any()))
        return self.let(FLOAT32, f"(float)({wide}{name} - {self.spread(zero_point)}) * {self.spread(scale)}")

    def centred(self, index: int) -> str:
        """An operand less its zero point."""
        return plus(self.operands[index], -self.qrec.in_q(index).zero_point)

    def stored(self, steps: str) -> str:
        """The result, from its distance to its zero point."""
        return stored(steps, self.qrec.out_q())

    def rounded(self, real: str, ties_to_even: bool = False) -> str:
        """The result, from its real value."""
        qtype = self.qrec.output.qtype
        if qtype is None:
            return real
        scale, zero_point = map(self.spread, qtype.arrays(self.qrec.output.rank))
        return nearest_step(real, qtype, scale, zero_point, ties_to_even)


Formula: TypeAlias = Callable[[Site[Any]], str]
Registered = TypeVar("Registered", bound=Formula)

_FORMULAS: dict[type, Formula] = {}
_INTEGER_FORMS: dict[type, Formula] = {}


def formula(*operators: type[Parameters]) -> Callable[[Registered], Registered]:
    """Registers a function that gives the expression on real numbers and plain integers, where text won't do."""
    return _registering(_FORMULAS, operators)


def integer_form(*operators: type[Parameters]) -> Callable[[Registered], Registered]:
    """Registers a function that gives the expression for an operator's `compute_quantized`."""
    return _registering(_INTEGER_FORMS, operators)


def _registering(table: dict[type, Formula], operators: Sequence[type]) -> Callable[[Registered], Registered]:
    def add(function: Registered) -> Registered:
        table.update(dict.fromkeys(operators, function))
        return function

    return add


def expression(operator: type[Parameters], text: str, integer: str | None = None) -> None:
    """Registers an operator's C. Integers take `integer`, or else `text`: as doubles, if it has {f} or attributes."""
    _FORMULAS[operator] = lambda site: rendered(site, text, integer)


def rendered(site: Site[Any], text: str, integer: str | None = None) -> str:
    """The text of an `expression`, at a site."""
    dtypes = [tensor.dtype for tensor in (*site.qrec.inputs, site.qrec.output)]
    fields = {name for _, name, _, _ in string.Formatter().parse(text) if name and not name.isdigit()}
    if not any(dtype.is_float for dtype in dtypes) and (integer or not fields):
        unsigned = "uint64_t" if any(dtype.bits > 32 for dtype in dtypes) else "uint32_t"
        return (integer or text).format(*site.operands, U=unsigned)
    single = any(dtype.is_float for dtype in dtypes) and FLOAT64 not in dtypes and site.qrec.output.dtype.bits <= 32
    working = FLOAT32 if single else FLOAT64
    operands = [
        name if dtype is BOOL or register(dtype) is working else site.let(working, name)
        for name, dtype in zip(site.operands, dtypes, strict=False)
    ]
    attributes = {name: number(working.numpy.type(getattr(site.op, name))) for name in fields - {"f"}}
    result = text.format(*operands, f="f" * single, **attributes)
    return converted(result, working, site.qrec.output.dtype) if site.qrec.output.dtype.is_integer else result


def has_formula(op: Parameters) -> bool:
    return any(base in _FORMULAS for base in type(op).__mro__)


def c_expression(site: Site[Any]) -> str:
    """The result at a site, by the way that the executor takes for these types."""
    op, qrec = site.op, site.qrec
    if not (isinstance(op, Arithmetic) and qrec.quantized):
        return _inherited(_FORMULAS, op)(site)
    if has_own_integer_form(op, qrec):
        return _inherited(_INTEGER_FORMS, op)(site)
    return _inherited(_FORMULAS, op)(site) if _only_orders_or_selects(op, qrec) else through_reals(site)


def _only_orders_or_selects(op: Parameters, qrec: QRec) -> bool:
    """Whether stored integers will do for their real values, which spares an integer model its floats."""
    qtype, *others = {x.qtype for x in (*qrec.inputs, qrec.output) if x.dtype is not BOOL}
    alike = qtype is not None and not others and qtype.axis is None and qtype.dtype.bits <= 16
    return alike and isinstance(op, Comparison | WhereParameters)


def has_own_integer_form(op: Arithmetic, qrec: QRec) -> bool:
    return op.has_integer_form(qrec) and type(op).compute_quantized is not Arithmetic.compute_quantized


def through_reals(site: Site[Any]) -> str:
    """The C for `compute_rounded`."""
    inputs, outputs = (
        tuple(TensorType(x.shape) if x.qtype else x for x in tensors)
        for tensors in (site.qrec.inputs, site.qrec.outputs)
    )
    operands = [site.real(index) for index in range(len(inputs))]
    real = evolve(site, qrec=QRec(inputs, outputs), operands=operands, constants=[None] * len(inputs))
    return site.rounded(_inherited(_FORMULAS, site.op)(real))


def _inherited(table: dict[type, Formula], op: Parameters) -> Formula:
    for base in type(op).__mro__:
        if base in table:
            return table[base]
    raise Declined(f"there is no C expression for {op.kind} on these types")
