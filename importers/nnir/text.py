"""The lines of graph.nnir, in both directions."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from graphrewrite.core import limits
from graphrewrite.core.errors import ModelError, check, located
from graphrewrite.core.types import DType, TensorType

GRAPH_FILE, BINARY_FOLDER = "graph.nnir", "binary"
RANK = 4
"""What reshapes and products pad their results to, with trailing ones."""

DTYPES = {
    "BOOL": DType.of("bool"),
    **{f"F{bits:03}": DType.of(f"float{bits}") for bits in (16, 32, 64)},
    **{f"{'UI'[signed]}{bits:03}": DType.integer(bits, signed) for signed in (False, True) for bits in (8, 16, 32, 64)},
}
_ROLES = ("input", "output", "initializer", "local")

Setting: TypeAlias = str | float | Sequence[float]


class Declaration(NamedTuple):
    role: str
    name: str
    type: TensorType
    layout: str = "NCHW"

    def __str__(self) -> str:
        code = next(code for code, dtype in DTYPES.items() if dtype.numpy == self.type.dtype.numpy)
        return f"{self.role}|{self.name};{code};{','.join(map(str, self.type.shape))};{self.layout}"


class Statement(NamedTuple):
    """A node."""

    op_type: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, str]

    def __str__(self) -> str:
        return (
            f"node|{self.op_type}|{','.join(self.inputs)}|{','.join(self.outputs)}|{attributes_text(self.attributes)}"
        )


def attributes_text(attributes: Mapping[str, Setting]) -> str:
    def text(setting: Setting) -> str:
        return ",".join(map(str, setting)) if isinstance(setting, list | tuple) else str(setting)

    return ";".join(f"{name}={text(setting)}" for name, setting in attributes.items())


def attributes_in(text: str) -> dict[str, str]:
    pairs = [_fields(entry, "=") for entry in _fields(text, ";") if entry]
    check(all(len(pair) == 2 for pair in pairs), "an attribute should be KEY=VALUE")
    return dict(pairs)


def parse(text: str) -> Iterator[Declaration | Statement]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            with located(f"line {number}"):
                kind, *fields = _fields(line, "|")
                yield _statement(fields) if kind.lower() == "node" else _declaration(kind.lower(), fields)


def _fields(text: str, separator: str) -> list[str]:
    return [field.strip() for field in text.split(separator)]


def _statement(fields: Sequence[str]) -> Statement:
    check(len(fields) in (3, 4) and all(fields[:3:2]), "a node should be node|OP|INPUTS|OUTPUTS|ATTRIBUTES")
    inputs, outputs = ([name for name in _fields(names, ",") if name] for names in fields[1:3])
    check(outputs, "a node needs an output")
    return Statement(fields[0].lower(), inputs, outputs, attributes_in("".join(fields[3:])))


def _declaration(role: str, fields: Sequence[str]) -> Declaration:
    check(role in _ROLES, f"a line should start with {', '.join(_ROLES)} or node, not {role[:40]!r}")
    parts = _fields(fields[0], ";") if len(fields) == 1 else []
    check(len(parts) == 4 and parts[0], f"a tensor should be {role}|NAME;TYPE;SHAPE;LAYOUT")
    name, code, lengths, layout = parts
    check(code.upper() in DTYPES, f"no element type {code!r}; choose from {', '.join(DTYPES)}")
    check(layout.upper() in ("NCHW", "NHWC"), f"no layout {layout!r}; choose NCHW or NHWC")
    try:
        shape = tuple(int(length) for length in lengths.split(",")) if lengths else ()
    except ValueError as error:
        raise ModelError(f"{lengths[:80]!r} is not a shape") from error
    fits = len(shape) <= limits.MAX_RANK and all(
        0 <= n <= limits.MAX_TENSOR_ELEMENTS for n in (*shape, math.prod(shape))
    )
    check(fits, f"the shape of {name!r} is negative, or past the limit of {limits.MAX_TENSOR_ELEMENTS} elements")
    return Declaration(role, name, TensorType(shape, DTYPES[code.upper()]), layout.upper())
