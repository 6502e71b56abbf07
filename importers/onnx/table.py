"""The operator table: a handler for each ONNX operator, and the pairs that the reader and the writer share."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple, TypeAlias, TypeVar

from onnx.helper import get_attribute_value

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.registry import Registry
from graphrewrite.importers.onnx.node import KnownSequence, Node
from graphrewrite.importers.onnx.schemas import schema_of

Read: TypeAlias = Callable[..., Value | Sequence[Value] | KnownSequence]
AnyRead = TypeVar("AnyRead", bound=Read)


class Handler(NamedTuple):
    read: Read
    quantized: bool
    needed: tuple[bool, ...]
    """For each operand that it names, whether that must be there."""
    variadic: bool

    def arity_fault(self, operands: Sequence[object]) -> str:
        if len(operands) > len(self.needed) and not self.variadic:
            return f"it can't have {len(operands)} inputs"
        absent = any(self.needed[len(operands) :]) or (None in operands and None in compress(operands, self.needed))
        return "one of its inputs is missing" if absent else ""


class Twin(NamedTuple):
    """An ONNX operator that is exactly one of ours, with the same operands and the same names for its attributes."""

    op_type: str
    defaults: Mapping[str, float]
    domain: str


HANDLERS: Registry[Handler] = Registry("ONNX operator", "graphrewrite.importers.onnx.builtin")
TWINS: dict[type[Parameters], Twin] = {}


def qualified(domain: str, op_type: str) -> str:
    return f"{domain}::{op_type}" if domain else op_type


def reads(*op_types: str, domains: Sequence[str] = ("",), quantized: bool = False) -> Callable[[AnyRead], AnyRead]:
    """Registers a function of a Node and its operands, with None for absent ones, that gives drafts of its results.

    Operands are static. They come as plain integers, or with any per-tensor quantization if `quantized` is set.
    It raises Declined to keep the node as it is, and a ModelError if the node is malformed.
    """

    def register(read: AnyRead) -> AnyRead:
        parameters = list(inspect.signature(read).parameters.values())[1:]
        named = [parameter for parameter in parameters if parameter.kind is not parameter.VAR_POSITIONAL]
        handler = Handler(read, quantized, tuple(p.default is p.empty for p in named), len(named) < len(parameters))
        for domain in domains:
            for op_type in op_types:
                HANDLERS.add(qualified(domain, op_type), handler)
        return read

    return register


def twin(op_type: str, kind: type[Parameters], domain: str = "", **defaults: float) -> None:
    """Reads and writes an operator one to one. `defaults` are ONNX's, for its integer and float attributes.

    A node that sets any other attribute means something else, so it is read as if it had no twin.
    """
    TWINS[kind] = Twin(op_type, defaults, domain)

    @reads(op_type, domains=[domain])
    def read(node: Node, *operands: Value) -> Sequence[Value]:
        for name in node.attributes.keys() - defaults.keys():
            require(_is_at_default(node, name), f"it sets the attribute {name}, which its twin doesn't list")
        settings: dict[str, Any] = {
            name: node.real(name, default) if isinstance(default, float) else node.integer(name, default)
            for name, default in defaults.items()
        }
        return kind(**settings).apply(*operands)


def _is_at_default(node: Node, name: str) -> bool:
    schema = schema_of(node.domain, node.op_type, node.opset)
    formal = schema.attributes.get(name) if schema else None
    if not (formal and formal.default_value.type == node.attributes[name].type):
        return False
    return bool(get_attribute_value(formal.default_value) == get_attribute_value(node.attributes[name]))
