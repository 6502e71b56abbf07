"""How a .grw file stores attributes. It is a zip archive of graph.json and a file of elements for each array.

An attribute is read as its field's annotation says, so a file can name nothing but operators, and can't put text
where generated code expects a number. A field that a file lacks has its default.
"""

import math
from collections.abc import Callable
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import attrs
import numpy as np

from graphrewrite.core import limits
from graphrewrite.core.dimensions import Dim, Factor, at_least, greater, symbol
from graphrewrite.core.errors import ModelError, check
from graphrewrite.core.nesting import Body
from graphrewrite.core.node import OPERATORS, Parameters
from graphrewrite.core.types import Array, DType, QType

VERSION = 2
GRAPH_MEMBER = "graph.json"


def array_member(index: int) -> str:
    return f"arrays/{index}"


def encode(setting: Any, store: Callable[[Array | Body], Any]) -> Any:
    """An attribute as JSON holds it. `store` keeps an array or a body, and gives what stands for it."""
    if isinstance(setting, np.generic):
        setting = setting.item()
    if type(setting) is Dim:
        return {"sum": [[count, *(encode(f, store) for f in product)] for product, count in setting.terms.items()]}
    if isinstance(setting, Enum | DType):
        return setting.name
    if isinstance(setting, float) and not math.isfinite(setting):
        return repr(setting)
    if isinstance(setting, int | float | str | None):
        return setting
    if isinstance(setting, tuple | list):
        return [encode(item, store) for item in setting]
    if isinstance(setting, bytes | np.ndarray | Body):
        return store(np.frombuffer(setting, np.uint8) if isinstance(setting, bytes) else setting)
    if isinstance(setting, Parameters):
        fields = {key: encode(field, store) for key, field in setting.attributes.items()}
        return [type(setting).__name__.removesuffix("Parameters"), fields]
    check(attrs.has(type(setting)), f"an attribute of type {type(setting).__name__} can't be stored")
    return {key: encode(field, store) for key, field in attrs.asdict(setting, recurse=False).items()}


@attrs.frozen
class Decoder:
    fetch: Callable[[int], Array]
    """Gives an array by its index."""
    read_body: Callable[[Any], Body]

    def decode(self, stored: Any, annotation: Any, depth: int = 0) -> Any:
        check(depth <= limits.MAX_NESTING, f"attributes are nested past the limit of {limits.MAX_NESTING}")
        origin, inner = get_origin(annotation), get_args(annotation)
        if origin in (UnionType, Union):
            return None if stored is None and NoneType in inner else self.decode(stored, inner[0], depth)
        if origin is Literal:
            check(stored in inner, f"{stored!r} is none of {list(inner)}")
            return stored
        if origin is tuple:
            return self._items(stored, inner[:1] * len(stored) if inner[-1] is ... else inner, depth)
        return self._instance(stored, origin or annotation, depth)

    def _instance(self, stored: Any, kind: Any, depth: int) -> Any:
        match stored:
            case _ if kind is Body:
                return stored if isinstance(stored, Body) else self.read_body(stored)  # A migration may have built it.
            case int() | float() | "inf" | "-inf" | "nan" if kind is float:
                return float(stored)
            case {"sum": list(terms)} if kind is int:
                return sum(self._term(term, depth + 1) for term in terms)
            case int(number) if kind in (int, bool):
                check(-(2**63) <= number < 2**64, "an integer has more than 64 bits")
                return kind(number)
            case int(index) if kind in (np.ndarray, bytes):
                return self.fetch(index).tobytes() if kind is bytes else self.fetch(index)
            case str(text) if kind in (str, DType) or issubclass(kind, Enum):
                return text if kind is str else DType.of(text) if kind is DType else kind[text]
            case [str(name), dict(fields)] if issubclass(kind, Parameters):
                check(
                    name in OPERATORS and issubclass(OPERATORS[name], kind),
                    f"no operator {name!r}: is a plugin missing?",
                )
                return self._record(fields, OPERATORS[name], depth)
            case list() if issubclass(kind, tuple):
                return kind(*self._items(stored, tuple(_annotations(kind).values()), depth))
            case dict() if attrs.has(kind) and kind is not DType and not issubclass(kind, Parameters):
                return self._record(stored, kind, depth)
        raise ModelError(f"{str(stored)[:40]!r} is no {kind.__name__}")

    def _term(self, stored: Any, depth: int) -> int:
        """One term of a symbolic length. It is computed anew, so a file can't give it a form that is not canonical."""
        product: int = self.decode(stored[0], int, depth)
        for factor in (self.decode(each, Factor, depth) for each in stored[1:]):
            if factor.kind == "symbol":
                product *= symbol(factor.name, factor.usual)
            elif factor.kind == "positive":
                product *= greater(factor.operands[0], 0)
            else:
                product *= at_least(factor.operands[0], 0) // at_least(factor.operands[1], 0)
        return product

    def _items(self, stored: Any, annotations: tuple[Any, ...], depth: int) -> tuple[Any, ...]:
        return tuple(
            [self.decode(item, annotation, depth + 1) for item, annotation in zip(stored, annotations, strict=True)]
        )

    def _record(self, fields: dict[str, Any], kind: Any, depth: int) -> Any:
        record = kind(**{key: self.decode(field, _annotations(kind)[key], depth + 1) for key, field in fields.items()})
        if isinstance(record, QType):
            checked = QType.of(record.dtype, record.scales, record.zero_points, record.axis)
            check(checked.zero_points == record.zero_points, "each scale needs a zero point")
        return record


_annotations: Callable[[Any], dict[str, Any]] = cache(get_type_hints)
