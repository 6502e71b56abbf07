"""The table of handlers that say how operators are written."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from attrs import frozen
from numpy.typing import ArrayLike
from onnx import ModelProto

from graphrewrite.core.nesting import Body
from graphrewrite.core.node import Parameters, Value, qrec_of
from graphrewrite.core.types import Array, Axes, DType
from graphrewrite.importers.onnx.tensors import stored_as
from graphrewrite.ops.axes import inverse
from graphrewrite.ops.lengths import lengths_array
from graphrewrite.ops.movement import reshape, transpose

WIDE_QUANTIZATION_SINCE = 21
"""The opset that quantizes to 4 and to 16 bits."""
_PACKED_SINCE = {2: 25, 4: WIDE_QUANTIZATION_SINCE}


@frozen
class Dialect:
    """The kind of ONNX that is being written."""

    opset: int
    qoperator: bool = False
    """Quantized layers are QLinear operators where there are any, rather than float ones between DQ and Q."""
    qonnx: bool = False
    """Tensors have annotations, so each constant must be written as the graph has it."""

    def stored(self, dtype: DType) -> DType:
        """The type that the file holds these elements in."""
        return stored_as(dtype) if self.opset >= _PACKED_SINCE.get(dtype.bits, 0) else DType.of(dtype.numpy)


class Context(NamedTuple):
    """What a handler is told beside its node and operands."""

    dialect: Dialect
    results: Sequence[Value]

    @property
    def opset(self) -> int:
        return self.dialect.opset

    @property
    def result(self) -> Value:
        return self.results[0]


Input: TypeAlias = Value | Array | None


class Call(NamedTuple):
    """One ONNX node that gives all of a layer's results. An array among its inputs becomes an initializer."""

    op_type: str
    inputs: Sequence[Input]
    attributes: Mapping[str, Any]
    domain: str = ""
    version: int = 1
    """The domain's version, unless that is the standard domain."""


class GraphAttribute(NamedTuple):
    """A body as an attribute of a Call, with the values that it reads in place of its last inputs."""

    body: Body
    outer: Sequence[Value]


class Verbatim(NamedTuple):
    """The nodes of a small model, whose inputs are the layer's operands and whose outputs are its results."""

    model: ModelProto


Written: TypeAlias = Call | Verbatim | Value | Sequence[Value] | None
"""A handler gives nodes, or drafts to be written in the layer's place, or None to leave it to the next handler."""
Write: TypeAlias = Callable[..., Written]
AnyWrite = TypeVar("AnyWrite", bound=Write)

_HANDLERS: dict[tuple[type, bool], list[Write]] = defaultdict(list)


def call(op_type: str, *inputs: Input, **attributes: Any) -> Call:
    """A node of the standard domain. Attributes that are None are left out."""
    return Call(op_type, inputs, {name: setting for name, setting in attributes.items() if setting is not None})


def between_transposes(context: Context, node: Parameters, perm: Axes, *operands: Value) -> list[Value] | None:
    """The node as it works on its operands transposed by `perm`."""
    if (permuted := node.permuted(perm, qrec_of(operands, context.results))) is None:
        return None

    def moved(value: Value, order: Axes) -> Value:
        missing = len(order) - value.rank
        return transpose(reshape(value, (1,) * missing + value.shape) if missing else value, order)

    inputs = [moved(value, order) if order else value for value, order in zip(operands, permuted.operands, strict=True)]
    results = zip(permuted.node.apply(*inputs), permuted.results, strict=True)
    return [moved(value, inverse(order)) if order else value for value, order in results]


def integers(numbers: ArrayLike) -> Array:
    """For an input that holds a shape, axes or indices. Symbolic lengths among them are computed."""
    return lengths_array(numbers)


def writes(*kinds: type[Parameters], plain: bool = True, quantized: bool = False) -> Callable[[AnyWrite], AnyWrite]:
    """Registers a function of a Context, a node of one of these classes, and its operands.

    It gets the layers that have no quantized value if `plain` is set, and the others if `quantized` is.
    """

    def register(write: AnyWrite) -> AnyWrite:
        for kind in kinds:
            for wanted, key in ((plain, False), (quantized, True)):
                if wanted:
                    _HANDLERS[kind, key].insert(0, write)
        return write

    return register


def handlers_of(node: Parameters, quantized: bool) -> Iterator[Write]:
    """Those of its own class first, the newest first, and then those of its traits."""
    for kind in type(node).__mro__:
        yield from _HANDLERS.get((kind, quantized), ())
