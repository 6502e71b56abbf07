"""The TFLite schema, learnt from the `tflite` package's generated modules, and a reader of its tables."""

import re
import struct
from collections.abc import Callable
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any, NamedTuple

import numpy as np

from graphrewrite.core.errors import ModelError, check
from graphrewrite.core.types import Array

OFFSET = "UOffsetTRelative"
_FORMATS = {
    "Bool": "?", "Int8": "b", "Uint8": "B", "Int16": "h", "Uint16": "H", "Int32": "i", "Uint32": "I",
    "Int64": "q", "Uint64": "Q", "Float32": "f", "Float64": "d",
}  # fmt: skip


class Field(NamedTuple):
    kind: str
    """What flatbuffers calls its type, such as Int32, or OFFSET for a string, a vector or a table."""
    slot: int
    default: Any
    element_bytes: int
    """The size of a vector's elements, or 0 for any other field."""


@cache
def _generated(name: str) -> dict[str, Any]:
    """One generated module's contents. Importing it would import nearly 200 others, which takes 20 ms or more."""
    package = find_spec("tflite")
    spec = PathFinder.find_spec(name, package.submodule_search_locations) if package else None
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError(f"No module named 'tflite.{name}'")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return vars(module)


_NEWER_FIELDS = {
    "Model": {"external_buffer_groups": Field(OFFSET, 8, 0, 4), "external_buffers": Field(OFFSET, 9, 0, 4)},
    "Tensor": {"external_buffer": Field("Uint32", 10, 0, 0)},
}
"""Fields that converters write, and that the `tflite` package may be too old to have."""
_NEWER_TABLES = {
    "BlockwiseQuantization": {
        "scales": Field("Int32", 0, 0, 0),
        "zero_points": Field("Int32", 1, 0, 0),
        "block_size": Field("Int32", 2, 0, 0),
        "block_shape": Field(OFFSET, 3, 0, 4),
    }
}
BLOCKWISE = 2
"""The number of BlockwiseQuantization among a quantization's kinds of details."""


class _Recorder:
    """Stands in for a flatbuffers builder, and records the last call that a generated function made on it."""

    call: tuple[Any, ...]

    def __getattr__(self, method: str) -> Callable[..., None]:
        return lambda *arguments: setattr(self, "call", (method, *arguments))


@cache
def fields(table: str) -> dict[str, Field]:
    """A table's fields, under names like those of schema.fbs."""
    if table in _NEWER_TABLES:
        return _NEWER_TABLES[table]
    module, recorder, found = _generated(table), _Recorder(), {}
    for name in (name.removeprefix(f"{table}Add") for name in module if name.startswith(f"{table}Add")):
        module[f"{table}Add{name}"](recorder, 0)
        method, slot, _, default = recorder.call
        element_bytes = 0
        if start_vector := module.get(f"{table}Start{name}Vector"):
            start_vector(recorder, 0)
            element_bytes = recorder.call[1]
        kind = method.removeprefix("Prepend").removesuffix("Slot")
        found[re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()] = Field(kind, slot, default, element_bytes)
    return found | _NEWER_FIELDS.get(table, {})


@cache
def _slot_count(table: str) -> int:
    return max((field.slot + 1 for field in fields(table).values()), default=0)


@cache
def numbers(enum: str) -> dict[str, int]:
    return {name: number for name, number in vars(_generated(enum)[enum]).items() if not name.startswith("_")}


@cache
def names(enum: str) -> dict[int, str]:
    return {number: name for name, number in numbers(enum).items()}


class Source:
    """A file's bytes. Many tables can point to the same part, so the total that is decoded from them is limited."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._allowance = 8 * len(data) + 2**16

    def spend(self, nbytes: int) -> None:
        self._allowance -= nbytes
        check(self._allowance >= 0, "its tables add up to far more than the file holds")

    def copy(self, view: Array) -> bytes:
        self.spend(view.nbytes)
        return view.tobytes()

    def number(self, code: str, at: int) -> Any:
        check(0 <= at <= len(self.data) - struct.calcsize(code), "it is truncated or damaged")
        return struct.unpack_from(f"<{code}", self.data, at)[0]

    def follow(self, at: int) -> int:
        return at + int(self.number("I", at))

    def view(self, dtype: str, at: int, count: int) -> Array:
        check(at + count * np.dtype(dtype).itemsize <= len(self.data), "it is truncated or damaged")
        return np.frombuffer(self.data, dtype, count, at)


class Table:
    """One table in a file. Every read is checked against the file's bounds."""

    def __init__(self, source: Source, kind: str, at: int) -> None:
        self.source, self.fields, self._at = source, fields(kind), at
        source.spend(8)
        layout = at - source.number("i", at)
        slots = min(source.number("H", layout) // 2 - 2, 32)
        self._offsets: list[int] = source.view("<u2", layout + 4, max(slots, 0)).tolist()
        self.has_unknown_fields = any(self._offsets[_slot_count(kind) :])
        # Unknown options affect one operator, which can stay opaque. Anything else may change the whole file's meaning.
        if self.has_unknown_fields and not kind.endswith("Options"):
            raise ModelError(f"one of its {kind} tables has a field from a newer schema, whose meaning is unknown")

    def _find(self, name: str) -> int:
        slot = self.fields[name].slot
        return self._at + self._offsets[slot] if slot < len(self._offsets) and self._offsets[slot] else 0

    def __contains__(self, name: str) -> bool:
        return bool(self._find(name))

    def __getitem__(self, name: str) -> Any:
        """A scalar field."""
        field, at = self.fields[name], self._find(name)
        return self.source.number(_FORMATS[field.kind], at) if at else field.default

    def view(self, name: str, dtype: str) -> Array:
        """A vector, without a copy."""
        if not (at := self._find(name)):
            return np.empty(0, dtype)
        start = self.source.follow(at)
        return self.source.view(dtype, start + 4, self.source.number("I", start))

    def vector(self, name: str, dtype: str = "<i4") -> list[Any]:
        elements = self.view(name, dtype)
        self.source.spend(elements.nbytes)
        return list(elements.tolist())

    def blob(self, name: str) -> bytes:
        return self.source.copy(self.view(name, "u1"))

    def text(self, name: str) -> str:
        return self.blob(name).decode(errors="replace")

    def table(self, name: str, kind: str) -> "Table | None":
        return Table(self.source, kind, self.source.follow(at)) if (at := self._find(name)) else None

    def tables(self, name: str, kind: str) -> list["Table"]:
        offsets = self.vector(name, "<u4")
        first = self.source.follow(self._find(name)) + 4 if offsets else 0
        return [Table(self.source, kind, first + 4 * index + offset) for index, offset in enumerate(offsets)]

    def flat(self) -> dict[str, Any]:
        """Every field of a table that holds no other. A vector's elements are read as integers."""
        return {name: self._plain(name, field) for name, field in self.fields.items()}

    def _plain(self, name: str, field: Field) -> Any:
        if field.kind != OFFSET:
            return self[name]
        if name not in self:
            return None
        return self.vector(name, f"<i{field.element_bytes}") if field.element_bytes else self.text(name)


def _elements(entry: Any) -> Any:
    return (
        entry.AsVector if entry.IsVector else entry.AsTypedVector if entry.IsTypedVector else entry.AsFixedTypedVector
    )


def flat_flexbuffer(data: bytes, vectors: bool = False) -> dict[str, Any]:
    """The numbers and texts of a FlexBuffer map, and perhaps `vectors` of them. Deeper ones could be endless."""
    from flatbuffers import flexbuffers

    def is_plain(entry: Any) -> bool:
        return bool(entry.IsNumeric or entry.IsBool or entry.IsString)

    def is_flat(entry: Any) -> bool:
        is_vector = not entry.IsMap and (entry.IsVector or entry.IsTypedVector or entry.IsFixedTypedVector)
        return is_vector and len(_elements(entry)) <= len(data) and all(map(is_plain, _elements(entry)))

    if not data:
        return {}
    try:
        entries = flexbuffers.GetRoot(data).AsMap
        check(len(entries) <= min(len(data), 1024), "its custom options are damaged")
        found = {entries.Keys[index].AsKey: entries.Values[index] for index in range(len(entries))}
        return {key: entry.Value for key, entry in found.items() if is_plain(entry) or (vectors and is_flat(entry))}
    except (ValueError, TypeError, LookupError, OverflowError, AssertionError, struct.error) as error:
        raise ModelError("its custom options are damaged") from error
