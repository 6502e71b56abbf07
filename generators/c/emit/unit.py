"""Collects the definitions and constants that a model's code refers to, each once."""

from __future__ import annotations

import functools
import hashlib
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from graphrewrite.generators.c.source import Constant, Definition, Struct, arrays_in, c_type
from graphrewrite.generators.templating import Templates, literal

TEMPLATES = Templates(Path(__file__).parent.parent / "templates")

_LINE = 116


@functools.cache
def runtime(name: str) -> Definition:
    """A piece of the generator's own C, from templates/NAME.h.j2."""
    return Definition(name, TEMPLATES.render(f"{name}.h.j2"))


@frozen
class Array:
    name: str
    data: NDArray[Any]

    @property
    def type(self) -> str:
        return c_type(self.data.dtype)

    @property
    def lines(self) -> str:
        data = self.data.view(np.uint16) if self.data.dtype == np.float16 else self.data
        plain = data.itemsize < 8 and bool(np.isfinite(data).all())
        form = "%s," if not plain else "%.8ef," if data.dtype.kind == "f" else "%d,"
        items = data.tolist() if plain else [literal(item) for item in data]
        per_line = {1: 24, 2: 16, 4: 8}.get(data.itemsize, 4)
        full, rest = divmod(len(items), per_line)
        return (f"    {form * per_line}\n" * full + f"    {form * rest}\n" * bool(rest)) % tuple(items)


class Unit:
    """The file-scope contents of a model. Whatever is added is named after `owner`, the layer being written."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.owner = "model"
        self.definitions: dict[str, Definition] = {}
        self.arrays: dict[tuple[str, bytes], Array] = {}
        self.external: set[str] = set()
        """The names of the arrays that are only ever fetched."""
        self.declarations: list[str] = []
        """Structs and functions of the layers, in order."""
        self.constant_bytes: dict[str, int] = {}
        """The size of the arrays that each owner added."""
        self._structs: dict[str, str] = {}
        self._uses: dict[str, int] = {}

    @property
    def headers(self) -> list[str]:
        return sorted({header for definition in self.definitions.values() for header in definition.headers})

    @property
    def has_infinities(self) -> bool:
        return not all(np.isfinite(array.data).all() for array in self.arrays.values())

    def fresh_name(self, role: str) -> str:
        name = f"{self.owner}_{role}"
        uses = self._uses[name] = self._uses.get(name, 0) + 1
        return name if uses == 1 else f"{name}{uses}"

    def define(self, definition: Definition) -> str:
        known = self.definitions.get(definition.name)
        if known is None:
            for need in definition.needs:
                self.define(need)
            self.definitions[definition.name] = definition
        elif known.text != definition.text:
            raise ValueError(f"two different C definitions are named {definition.name}")
        return definition.name

    def array(self, data: NDArray[Any], role: str = "table", overread: int = 0) -> str:
        padding = max(-(-overread // data.itemsize), int(data.size == 0))  # C has no empty arrays.
        flat = np.concatenate([data.ravel(), np.zeros(padding, data.dtype)])
        key = (flat.dtype.name, flat.tobytes())
        if key not in self.arrays:
            self.arrays[key] = Array(f"{self.prefix}_{self.fresh_name(role)}", flat)
            self.constant_bytes[self.owner] = self.constant_bytes.get(self.owner, 0) + flat.nbytes
        return self.arrays[key].name

    def mark_arrays(self) -> str:
        """Adds a byte whose name has a digest of all the arrays so far, and gives that name."""
        digest = hashlib.sha256()
        for array in self.arrays.values():
            digest.update(f"{array.name} {array.type} {array.data.size}".encode())
            digest.update(array.data.data)
        name = f"{self.prefix}_weights_{digest.hexdigest()[:16]}"
        self.arrays["mark", b""] = Array(name, np.zeros(1, np.uint8))
        return name

    def expression(self, constant: Constant, locate: Callable[[NDArray[Any]], str] | None = None) -> str:
        """C for a constant. `locate` gives the addresses of arrays that are known only at run time."""
        initializer = self.initializer(constant, locate)
        if not isinstance(constant, Struct):
            return initializer
        if locate and any(True for _ in arrays_in(constant)):
            return f"&(const {constant.type}){initializer}"
        key = constant.type + initializer
        if key not in self._structs:
            name = self._structs[key] = self.fresh_name("tile" if constant.type == "tile_t" else "params")
            self.declarations.append(f"static const {constant.type} {name} = {{\n{wrap(initializer[1:-1])}\n}};")
        return f"&{self._structs[key]}"

    def initializer(self, constant: Constant, locate: Callable[[NDArray[Any]], str] | None = None) -> str:
        match constant:
            case str():
                return constant
            case Definition():
                return self.define(constant)
            case np.ndarray():
                return (locate or self.array)(constant)
            case Struct():
                fields = [f".{name} = {self.initializer(field, locate)}" for name, field in constant.fields.items()]
                return "{" + ", ".join([field for field in fields if not field.endswith(" = 0")] or fields) + "}"
            case Sequence():
                return "{" + ", ".join(self.initializer(item, locate) for item in constant) + "}"
        if isinstance(constant, float | np.floating) and not np.isfinite(constant):
            self.define(Definition("INFINITY", "", headers=["math.h"]))
        return literal(constant)


def wrap(items: str, indent: str = "    ", hanging: str = "") -> str:
    """Breaks a line of C between the fields of a struct, or else after any comma."""
    if len(indent + items) <= _LINE:
        return indent + items
    between_fields = ", ." in items and max(map(len, items.split(", ."))) < _LINE
    gap = ", ." if between_fields else ", "
    glued = gap.join(part.replace(" ", "\0") for part in items.split(gap))
    lines = textwrap.wrap(
        glued,
        _LINE,
        initial_indent=indent,
        subsequent_indent=indent + hanging,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return "\n".join(lines).replace("\0", " ")
