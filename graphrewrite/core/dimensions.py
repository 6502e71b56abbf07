"""Lengths that are known only when a model runs.

A length is an int or a `Dim`, and arithmetic mixes the two. Equal means provably equal, so `a != b` only says that they
may differ. A question that the symbols leave open, such as `n > 4` or `range(n)`, raises `Undecided`. That makes a rule
decline, and a reader keep the node as it is.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeAlias

from attrs import field, frozen

from graphrewrite.core.errors import ModelError, check

MOST_PARTS = 200
"""The most symbols and operations in one length."""
_PROOF_DEPTH = 4


class Undecided(ModelError):  # noqa: N818 (most are caught, as a rule's refusal)
    """The answer depends on a symbol's length."""


@frozen(cache_hash=True)
class Factor:
    """A symbol, the floor of a quotient, or the greater of a length and 0. None is ever negative."""

    kind: Literal["symbol", "floor", "positive"]
    name: str = ""
    operands: tuple[int, ...] = ()
    usual: int | None = field(default=None, eq=False)
    """The length that a symbol gets where one is needed and none is given, as 1 for a batch."""

    def __str__(self) -> str:
        if self.kind == "symbol":
            return self.name if self.name.isidentifier() else f"[{self.name}]"
        if self.kind == "positive":
            return f"max({self.operands[0]},0)"
        texts = (text if text.isidentifier() or text.isdecimal() else f"({text})" for text in map(str, self.operands))
        return f"({'//'.join(texts)})"


Product: TypeAlias = tuple[Factor, ...]
Terms: TypeAlias = Mapping[Product, int]
Binding: TypeAlias = Mapping[str, int]
"""The lengths of some symbols, by name."""

if TYPE_CHECKING:
    _Length = int  # A Dim goes wherever a length does. At run time it is no int, so nothing can read it as one.
else:
    _Length = object


class Dim(_Length):
    """A polynomial in factors, in one canonical form. It is never a constant, since arithmetic gives ints for those."""

    terms: Terms
    least: float
    """A lower bound. It may know more than the terms do: no tensor's length is negative."""
    parts: int
    _hash: int
    __array_ufunc__ = None

    @property
    def factor(self) -> Factor | None:
        """The one factor that it is, if it is no more than that."""
        (product, count), *others = self.terms.items()
        return product[0] if not others and count == len(product) == 1 else None

    @property
    def name(self) -> str:
        """The symbol's name, or nothing if it is computed."""
        return self.factor.name if self.factor else ""

    def __add__(self, other: int) -> int:
        terms = defaultdict(int, self.terms)
        for product, count in _terms(other).items():
            terms[product] += count
        return polynomial(terms, self.least + _least(other))

    def __mul__(self, other: int) -> int:
        if isinstance(other, list | tuple):
            self.__index__()
        terms = defaultdict[Product, int](int)
        for theirs, times in _terms(other).items():
            for ours, count in self.terms.items():
                terms[tuple(sorted(ours + theirs, key=str)) if theirs else ours] += count * times
        return polynomial(terms, self.least * _least(other) if min(self.least, _least(other)) >= 0 else -math.inf)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> int:
        return self * -1

    def __sub__(self, other: int) -> int:
        return self + -other

    def __rsub__(self, other: int) -> int:
        return -self + other

    def __floordiv__(self, other: int) -> int:
        return _quotient(self, other)

    def __rfloordiv__(self, other: int) -> int:
        return _quotient(other, self)

    def __mod__(self, other: int) -> int:
        return self - self // other * other

    def __rmod__(self, other: int) -> int:
        return other - other // self * self

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __lt__(self, other: int) -> bool:
        return _is_less(self, other)

    def __gt__(self, other: int) -> bool:
        return _is_less(other, self)

    def __le__(self, other: int) -> bool:
        return not _is_less(other, self)

    def __ge__(self, other: int) -> bool:
        return not _is_less(self, other)

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is Dim and self._hash == other._hash and self.terms == other.terms)

    def __hash__(self) -> int:
        return self._hash

    def __index__(self, *_: Any) -> NoReturn:
        raise Undecided(f"the length {self} is symbolic")

    __int__ = __float__ = __truediv__ = __rtruediv__ = __pow__ = __rpow__ = __abs__ = bit_length = __index__

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        def text(product: Product, count: int) -> str:
            return "+-"[count < 0] + "*".join(
                [str(abs(count))] * (abs(count) != 1 or not product) + [*map(str, product)]
            )

        return "".join(sorted((text(*term) for term in self.terms.items()), key=_reading_order)).removeprefix("+")


def _reading_order(term: str) -> tuple[bool, str]:
    return term[1:].isdecimal(), term


def symbol(name: str, usual: int | None = None) -> int:
    """A length that may be any whole number from 0 up."""
    return polynomial({(Factor("symbol", name, usual=usual),): 1})


def polynomial(terms: Terms, least: float = -math.inf) -> int:
    terms = {product: count for product, count in terms.items() if count}
    if not any(terms):
        return terms.get((), 0)
    made = object.__new__(Dim)
    operands = [operand for product in terms for factor in product for operand in factor.operands]
    made.parts = sum(map(len, terms)) + sum(operand.parts for operand in operands if type(operand) is Dim)
    if made.parts > MOST_PARTS or max(map(abs, terms.values())) >> 64:
        raise Undecided("a symbolic length is too intricate to follow")
    rises = all(count > 0 for product, count in terms.items() if product)
    made.terms, made.least = terms, max(least, terms.get((), 0)) if rises else least
    made._hash = hash(frozenset(terms.items()))
    return made


def _terms(length: int) -> Terms:
    if type(length) is Dim:
        return length.terms
    if not isinstance(length, Integral):
        raise Undecided("a symbolic length is no number to compute with")
    return {(): int(length)}


def _least(length: int) -> float:
    return length.least if type(length) is Dim else int(length)


def at_least(length: int, least: int) -> int:
    """The same length, which is known not to be below this in any run that succeeds."""
    return polynomial(length.terms, least) if type(length) is Dim and length.least < least else length


def _quotient(dividend: int, divisor: int) -> int:
    if type(divisor) is Dim:
        if (exact := _exact_quotient(dividend, divisor)) is not None:
            return at_least(exact, 0) if min(_least(dividend), divisor.least) >= 0 else exact
        if not (never_below(dividend, 0) and never_below(divisor, 0)):
            raise Undecided(f"the sign of {dividend} over {divisor} is unknown")
        return polynomial({(Factor("floor", operands=(dividend, divisor)),): 1})
    if (divisor := _terms(divisor)[()]) < 0:
        return -dividend // -divisor
    whole = polynomial({product: count // divisor for product, count in _terms(dividend).items()})
    rest = {product: count % divisor for product, count in _terms(dividend).items() if count % divisor}
    least = _least(dividend)
    result = whole + _floor(rest, divisor)
    return at_least(result, int(least) // divisor) if math.isfinite(least) else result


def _floor(terms: Terms, divisor: int) -> int:
    """For coefficients between 0 and the divisor."""
    if not any(terms):
        return 0
    common = math.gcd(divisor, *(count for product, count in terms.items() if product))
    dividend, divisor = polynomial({product: count // common for product, count in terms.items()}), divisor // common
    for product, count in _terms(dividend).items():
        if count == len(product) == 1 and product[0].kind == "floor" and type(product[0].operands[1]) is int:
            inner, first = product[0].operands
            return (inner + first * (dividend - polynomial({product: 1}))) // (first * divisor)
    return polynomial({(Factor("floor", operands=(dividend, divisor)),): 1})


def _exact_quotient(dividend: int, divisor: Dim) -> int | None:
    """Long division, which gives up at a remainder."""

    def leading(length: int) -> tuple[Product, int]:
        return max(_terms(length).items(), key=lambda term: (len(term[0]), list(map(str, term[0]))))

    (factors, coefficient), quotient = leading(divisor), 0
    for _ in range(MOST_PARTS):
        if dividend == 0:
            return quotient
        product, count = leading(dividend)
        left = list(product)
        for factor in factors:
            if factor not in left or count % coefficient:
                return None
            left.remove(factor)
        term = polynomial({tuple(left): count // coefficient})
        quotient, dividend = quotient + term, dividend - term * divisor
    return None


def _never_negative(length: int, depth: int = _PROOF_DEPTH) -> bool:
    """Tries to prove it by putting bounds in the place of one factor after another."""
    if _least(length) >= 0 or type(length) is not Dim or not depth:
        return _least(length) >= 0
    computed = [(p[0], count) for p, count in length.terms.items() if len(p) == 1 and p[0].operands]
    if not computed:
        return False
    factor, count = max(computed, key=lambda term: (len(text := str(term[0])), text))
    rest, inner = length - polynomial({(factor,): count}), factor.operands[0]
    if factor.kind == "positive":
        cases = (_never_negative(case, depth - 1) for case in (rest, rest + count * inner))
        return any(cases) if count > 0 else all(cases)
    if type(divisor := factor.operands[1]) is Dim:
        return _never_negative(rest if count > 0 else rest + count * inner, depth - 1)
    return _never_negative(divisor * rest + count * (inner - (divisor - 1) * (count > 0)) + divisor - 1, depth - 1)


def never_below(first: int, second: int) -> bool:
    """Whether first >= second is certain."""
    return _never_negative(first - second)


def below(first: int, second: int) -> bool:
    """Whether first < second is certain. A check of a model's shapes lets pass what may fit."""
    return _never_negative(second - first - 1) if Dim in (type(first), type(second)) else first < second


def differ(first: int, second: int) -> bool:
    """Whether first != second is certain."""
    return first != second and (below(first, second) or below(second, first))


def shapes_differ(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    return first != second and (len(first) != len(second) or any(map(differ, first, second)))


def _is_less(first: int, second: int) -> bool:
    if below(first, second):
        return True
    if never_below(first, second):
        return False
    raise Undecided(f"it is unknown whether {first} is less than {second}")


def greater(first: int, second: int) -> int:
    """Like `max`, but always with an answer."""
    if never_below(first, second):
        return first
    if never_below(second, first):
        return second
    least = max(_least(first), _least(second))
    # Of the two ways to write it, the one in which the first term of the difference is positive is canonical.
    if min((list(map(str, product)), count) for product, count in _terms(first - second).items() if product)[1] < 0:
        first, second = second, first
    return polynomial(_terms(second + polynomial({(Factor("positive", operands=(first - second,)),): 1})), least)


def lesser(first: int, second: int) -> int:
    result = first + second - greater(first, second)
    return polynomial(_terms(result), min(_least(first), _least(second)))


def common(lengths: Iterable[int]) -> int:
    """The plainest of some lengths that are equal in any run that succeeds."""
    return min(lengths, key=lambda length: (length.parts, str(length)) if type(length) is Dim else (0, ""))


def as_length(number: Any) -> int:
    """A Dim as it is, and any other number as an int."""
    return number if type(number) is Dim else int(number)


def is_symbolic(lengths: Iterable[Any]) -> bool:
    return Dim in map(type, lengths)


def symbols_in(lengths: Iterable[int]) -> Iterator[Factor]:
    for length in lengths:
        for product in length.terms if type(length) is Dim else ():
            for factor in product:
                yield from symbols_in(factor.operands) if factor.operands else [factor]


def substituted(length: int, binding: Binding) -> int:
    """With the bound symbols' lengths put in."""

    def value(factor: Factor) -> int:
        if factor.kind == "symbol":
            return binding[factor.name] if factor.name in binding else polynomial({(factor,): 1})
        first, *others = (substituted(operand, binding) for operand in factor.operands)
        check(others != [0], f"the length {length} divides by 0")
        return first // others[0] if others else greater(first, 0)

    if type(length) is not Dim:
        return length
    return sum(count * math.prod(map(value, product)) for product, count in length.terms.items())


def unless_empty(length: int) -> int:
    """The length with its sign as it is where no symbol is 0. So `n - 1` counts from an axis's start, not its end."""
    if type(length) is not Dim or length.least >= 0:
        return length
    shifted = substituted(length, {factor.name: symbol(factor.name) + 1 for factor in symbols_in([length])})
    return at_least(length, 0) if shifted >= 0 else length


def as_usual(length: int) -> int:
    """With the symbols that have a usual length at that."""
    return substituted(length, {f.name: f.usual for f in symbols_in([length]) if f.usual is not None})


def usual_shape(shape: Iterable[int]) -> tuple[int, ...]:
    return tuple(map(as_usual, shape))
