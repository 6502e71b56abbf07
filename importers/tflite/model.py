"""What a TFLite file holds, as plain objects."""

from typing import Any

from attrs import Factory, define

from graphrewrite.core.types import Array, DType, TensorType

IDENTIFIER = b"TFL3"
UNKNOWN_OPTIONS = "unknown"
"""Stands for an operator's table of options that is, or has a field that is, from a newer schema."""
RESOURCE = DType.of("void")
"""The element type of a variable's handle."""
_NUMERIC = "float16 float32 float64 int4 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool complex64 complex128"
ELEMENT_TYPES = {name.upper(): DType.of(name) for name in _NUMERIC.split()} | {
    "RESOURCE": RESOURCE,
    "STRING": DType.of("bytes"),
    "VARIANT": DType.of("object"),
}


@define(eq=False)
class Tensor:
    name: str
    type: TensorType
    """As the file has it, so a constant's scales may be negative."""
    data: Array | None = None
    variable: bool = False
    """Whether it keeps its contents from run to run, and operators update it in place."""
    dynamic: bool = False
    """Whether its shape is only a stand-in for one that follows from the inputs'."""
    blocks: "Blocks | None" = None
    free_axes: tuple[int, ...] = ()
    """Those that its `shape_signature` leaves open."""


@define(eq=False)
class Blocks:
    """Blockwise quantization, in which each run of `size` weights has a scale of its own."""

    scales: Tensor
    zero_points: Tensor | None
    size: int
    shape: list[int] | None = None


@define(eq=False)
class Operator:
    code: str
    """A builtin's name, such as CONV_2D, or a custom operator's."""
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options_table: str = ""
    options: dict[str, Any] = Factory(dict)
    custom_options: bytes | None = None
    """A custom operator's options, or None for a builtin."""
    intermediates: list[Tensor] = Factory(list)
    version: int = 1


@define(eq=False)
class Subgraph:
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]
    name: str = "main"


@define(eq=False)
class Signature:
    key: str
    subgraph: int
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


@define(eq=False)
class Model:
    subgraphs: list[Subgraph]
    description: str = ""
    metadata: dict[str, bytes] = Factory(dict)
    signatures: list[Signature] = Factory(list)
