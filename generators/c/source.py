"""Pieces of C source that kernels hand to the generator."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from attrs import field, frozen
from numpy.typing import DTypeLike, NDArray

from graphrewrite.core.errors import ModelError

_WRITTEN = ("name", "text", "needs", "headers", "listing")


@frozen
class Definition:
    """File-scope C text: a `static` function, a type or a macro.

    It is emitted once however many layers use it, after everything that it `needs`. Variants of one template must
    differ in `name`. <stddef.h>, <stdint.h>, <string.h>, `tile_t`, `ALIGNED(n)`, `NOINLINE` and `ALWAYS_INLINE` are
    always there; list other `headers`, such as "math.h".
    """

    name: str
    text: str
    needs: Sequence[Definition] = field(default=(), eq=False)
    headers: Sequence[str] = field(default=(), eq=False)
    listing: Sequence[str] = field(default=(), eq=False)
    """The lines of assembly in `text`, if it is such a function."""
    _write: Callable[[], Definition] | None = field(default=None, init=False, eq=False, repr=False)

    @classmethod
    def deferred(cls, write: Callable[[], Definition]) -> Definition:
        """What `write` gives, once anything of it is read. Most kernels that the planner prices are never written."""
        definition = object.__new__(cls)
        object.__setattr__(definition, "_write", write)
        return definition

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in _WRITTEN:
                written = self._write()
                for each in _WRITTEN:
                    object.__setattr__(self, each, getattr(written, each))
            return object.__getattribute__(self, name)


@frozen(eq=False)
class Struct:
    """A `static const` instance of the C type `type`, passed by address. As a field of another, it is nested."""

    type: str
    fields: Mapping[str, Constant]


Constant: TypeAlias = "int | float | np.generic | str | Definition | NDArray[Any] | Struct | Sequence[Constant]"
"""What is known at compile time.

A number is a literal, a `str` is C text as it stands, a `Definition` is its name (and gets emitted), an array is a
pointer to `const` data (equal arrays are stored once), and a list is a braced initializer within a `Struct`.
"""


def arrays_in(constant: object) -> Iterator[NDArray[Any]]:
    if isinstance(constant, np.ndarray):
        yield constant
    elif isinstance(constant, Struct | list | tuple):
        for item in constant.fields.values() if isinstance(constant, Struct) else constant:
            yield from arrays_in(item)


_FLOAT_TYPES = {"float16": "uint16_t", "float32": "float", "float64": "double"}


def c_type(dtype: DTypeLike) -> str:
    """The C type that stores a numpy type. Booleans are bytes, and half floats are their bits."""
    stored = np.dtype(dtype)
    if stored.kind in "iu":
        return f"{stored.name}_t"
    if stored.kind == "b":
        return "uint8_t"
    if stored.name not in _FLOAT_TYPES:
        raise ModelError(f"C has no type for {stored.name}")
    return _FLOAT_TYPES[stored.name]
