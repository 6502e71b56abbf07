"""What a handler is given, and the table of handlers."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias, TypeVar

from attrs import frozen

from graphrewrite.core.errors import ModelError, check
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import Shape
from graphrewrite.importers.nnir.text import RANK, Declaration, Statement, attributes_text
from graphrewrite.ops.composite import composite
from graphrewrite.ops.movement import reshape

Number = TypeVar("Number", int, float)
Read: TypeAlias = Callable[..., Value | Sequence[Value]]
AnyRead = TypeVar("AnyRead", bound=Read)

HANDLERS: dict[str, Read] = {}


def reads(*op_types: str) -> Callable[[AnyRead], AnyRead]:
    """Registers a function of a Node and its operands that gives drafts of its results."""

    def register(read: AnyRead) -> AnyRead:
        HANDLERS.update(dict.fromkeys(op_types, read))
        return read

    return register


@frozen
class Node:
    statement: Statement
    declared: Mapping[str, Declaration]
    """Every tensor that the file declares."""

    @property
    def op_type(self) -> str:
        return self.statement.op_type

    @property
    def result(self) -> Declaration | None:
        return self.declared.get(self.statement.outputs[0])

    def text(self, name: str, default: str = "") -> str:
        """Names match in any letter case, since version 0.1.0 wrote `transb`."""
        attributes = {key.lower(): setting for key, setting in self.statement.attributes.items()}
        return attributes.get(name.lower(), default).lower()

    def numbers(self, name: str, kind: Callable[[str], Number], default: Sequence[Number]) -> tuple[Number, ...]:
        try:
            return tuple(map(kind, text.split(",")) if (text := self.text(name)) else default)
        except ValueError as error:
            raise ModelError(f"attribute {name} can't be {self.text(name)[:80]!r}") from error

    def integers(self, name: str, default: Sequence[int] = ()) -> tuple[int, ...]:
        return self.numbers(name, int, default)

    def reals(self, name: str, default: Sequence[float] = ()) -> tuple[float, ...]:
        return self.numbers(name, float, default)

    def integer(self, name: str, default: int = 0) -> int:
        return _only(name, self.integers(name, [default]))

    def real(self, name: str, default: float = 0.0) -> float:
        return _only(name, self.reals(name, [default]))

    def as_one(self, operands: Sequence[Value], result: Value) -> Sequence[Value]:
        """The drafts that lead to the result as one composite node, which is written back as this node."""
        return composite("nnir", self.op_type, attributes_text(self.statement.attributes).encode(), operands, [result])


def _only(name: str, numbers: Sequence[Number]) -> Number:
    check(len(numbers) == 1, f"attribute {name} should be one number")
    return numbers[0]


def padded(shape: Sequence[int], rank: int = RANK) -> Shape:
    return (*shape, *[1] * (rank - len(shape)))


def shaped(x: Value, shape: Sequence[int]) -> Value:
    """x reshaped. A constant is reshaped at once, so that it stays a constant."""
    result = reshape(x, shape)
    if result.shape == x.shape:
        return x
    return result if x.data is None else constant(x.data.reshape(result.shape), name=x.name)
