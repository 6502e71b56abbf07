"""C expressions that Python's operators combine, so that the executor's butterflies also write the C."""

from typing import Any

from attrs import frozen

from graphrewrite.core.types import INT16, DType
from graphrewrite.generators.c.kernels.general.scalars import number
from graphrewrite.generators.c.source import c_type
from graphrewrite.ops.butterflies import Complex, Fractions, Numbers, Words

_SHIFT, _SUM, _PRODUCT, _ATOM = range(4)


@frozen
class Term:
    text: str
    binding: int = _ATOM

    def __str__(self) -> str:
        return self.text

    def _with(self, symbol: str, other: Any, binding: int, left: int, right: int) -> "Term":
        operands = (self, left), (other if isinstance(other, Term) else Term(number(other)), right)
        return Term(f" {symbol} ".join(f"({x})" if x.binding < least else x.text for x, least in operands), binding)

    def __add__(self, other: Any) -> "Term":
        return self._with("+", other, _SUM, _SUM, _PRODUCT)

    def __sub__(self, other: Any) -> "Term":
        return self._with("-", other, _SUM, _SUM, _PRODUCT)

    def __mul__(self, other: Any) -> "Term":
        return self._with("*", other, _PRODUCT, _PRODUCT, _ATOM)

    def __rshift__(self, other: Any) -> "Term":
        return self._with(">>", other, _SHIFT, _ATOM, _ATOM)


class Listing(Numbers):
    """Numbers whose variables are declarations. A template takes them with `flushed` before it uses a result."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self.variables = 0
        """How many the current function has."""

    @property
    def element(self) -> str:
        return c_type(self.dtype.numpy)

    @property
    def register(self) -> str:
        return self.element

    def storable(self, x: Term) -> str:
        return x.text

    def _declared(self, text: object) -> Term:
        self.variables += 1
        name = f"v{self.variables}"
        self._lines.append(f"const {self.register} {name} = {text};")
        return Term(name)

    def kept(self, x: Term) -> Term:
        return self._declared(self.storable(x))

    def loaded(self, array: str, index: int = 0) -> Complex:
        return Complex(self._declared(f"{array}[{index}]"), self._declared(f"{array}[{index + 1}]"))

    def weighted(self, sample: Term | str, weight: Term | str | float) -> Term:
        """A sample times the window's weight."""
        x = Term(str(sample))
        return x if weight == 1 else x * (Term(weight) if isinstance(weight, str) else weight)

    def flushed(self) -> str:
        text, self._lines = "\n".join(self._lines), []
        return text


class WordListing(Listing, Words):
    def high(self, x: Term, factor: Any) -> Term:
        return Term(f"high_product({x}, {factor})")

    def plus_high(self, total: Term, x: Term, factor: Term) -> Term:
        return Term(f"plus_high_product({total}, {x}, {factor})")

    def minus_high(self, total: Term, x: Term, factor: Term) -> Term:
        return Term(f"minus_high_product({total}, {x}, {factor})")

    def weighted(self, sample: Term | str, weight: Term | str | float) -> Term:
        return Term(f"weighted_sample({sample}, {weight})")


class FractionListing(Listing, Fractions):
    def __init__(self, dtype: DType) -> None:
        super().__init__()
        self.dtype = dtype

    @property
    def register(self) -> str:
        return "int32_t" if self.dtype is INT16 else "int64_t"

    def storable(self, x: Term) -> str:
        return f"({self.element}){x if x.binding == _ATOM else f'({x})'}"
