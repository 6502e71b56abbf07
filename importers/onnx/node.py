"""What a handler is given: one ONNX node, with its attributes and a way to learn its constant operands."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
from attrs import Factory, define, frozen
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto

from graphrewrite.core.dimensions import as_length
from graphrewrite.core.errors import ModelError, check
from graphrewrite.core.executor import evaluate_on_constants
from graphrewrite.core.matcher import Declined, require
from graphrewrite.core.nesting import Body
from graphrewrite.core.node import Value
from graphrewrite.core.specializing import holds_symbols
from graphrewrite.core.terminals import constant, constant_like
from graphrewrite.core.types import Array, DType
from graphrewrite.importers.onnx import payloads
from graphrewrite.importers.onnx.constants import Constants
from graphrewrite.importers.onnx.symbols import Symbols
from graphrewrite.importers.onnx.tensors import DTYPES, decode
from graphrewrite.ops.axes import normalized
from graphrewrite.ops.composite import composite
from graphrewrite.ops.lengths import symbolic_array

Choice = TypeVar("Choice", bound=str)
_GRAPHS = (AttributeProto.GRAPH, AttributeProto.GRAPHS)


@frozen
class KnownSequence:
    """What a handler returns for an ONNX sequence. Its node is kept, and later nodes use the elements instead."""

    elements: Sequence[Value]


@define
class Source:
    """What all nodes of one model share."""

    model: ModelProto
    folder: Path | None
    constants: Constants = Factory(Constants)
    symbols: Symbols = Factory(Symbols)
    sequences: dict[Value, Sequence[Value]] = Factory(dict)
    """The tensors in each sequence whose contents are known."""
    defaults: Collection[str] = ()
    """The initializers that a caller may override."""
    unrolled: int = 0
    """The nodes that loops have been unrolled to."""
    assumed: Mapping[str, bool] = Factory(dict)
    """Conditions that are taken to be true or false, by name."""
    squeezing: list[str] = Factory(list)
    """The conditions on lengths under which an If drops an axis, as PyTorch writes a squeeze."""

    @cached_property
    def is_qoperator(self) -> bool:
        return any(str(node.op_type).startswith(("QLinear", "QGemm")) for node in self.model.graph.node)


class Surroundings(Protocol):
    """The graph or function that a node is in."""

    @property
    def opsets(self) -> Mapping[str, int]: ...

    @property
    def depth(self) -> int: ...

    def value(self, name: str) -> Value: ...

    def subgraph(
        self, graph: GraphProto, inputs: Sequence[Value], strict: bool, around: Mapping[str, Value] = ...
    ) -> list[Value]: ...


class Node:
    """One ONNX node. Asking for an attribute that it lacks is an error, unless a default is given."""

    def __init__(self, proto: NodeProto, scope: Surroundings, source: Source) -> None:
        self.proto, self.scope, self.source = proto, scope, source
        self.op_type: str = proto.op_type
        self.domain: str = "" if proto.domain == "ai.onnx" else proto.domain
        self.inputs: list[str] = proto.input[:]
        self.outputs: list[str] = proto.output[:]
        self.attributes = {attribute.name: attribute for attribute in proto.attribute[:]}
        self.name: str = proto.name or next(filter(None, self.outputs), self.op_type)
        payloads.check_text(self.name, self.op_type, self.domain, *self.inputs, *self.outputs)
        self.operands: Sequence[Value | None] = ()
        self.branches: dict[str, Body] = {}
        """What a handler has made of an If's subgraphs before it declined. They take the `named_operands`."""

    @property
    def opset(self) -> int:
        return self.scope.opsets.get(self.domain, 1)

    @property
    def captured(self) -> list[str]:
        """The names that its subgraphs take from around it."""
        nests = self.attributes and any(attribute.type in _GRAPHS for attribute in self.attributes.values())
        return payloads.captured_by(self.proto) if nests else []

    def drop_absent_inputs(self) -> None:
        """In a function's body, an input may name an optional one that the caller has left out."""
        self.inputs = [name if operand else "" for name, operand in zip(self.inputs, self.operands, strict=True)]
        self.proto.input[:] = self.inputs

    # Attributes

    def integer(self, name: str, default: int | None = None) -> int:
        return int(self._setting(name, default, AttributeProto.INT, "i"))

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.integer(name, default))

    def real(self, name: str, default: float | None = None) -> float:
        return float(self._setting(name, default, AttributeProto.FLOAT, "f"))

    def text(self, name: str, default: str | None = None) -> str:
        setting: bytes | str = self._setting(name, default, AttributeProto.STRING, "s")
        return setting if isinstance(setting, str) else setting.decode(errors="replace")

    def choice(self, name: str, *choices: Choice) -> Choice:
        """One of these texts, of which the first is the default."""
        text = self.text(name, choices[0])
        require(text in choices, f"its {name} is {text!r}")
        return choices[choices.index(text)]

    def integers(self, name: str, default: Sequence[int] | None = None) -> tuple[int, ...]:
        return tuple(self._setting(name, default, AttributeProto.INTS, "ints")[:])

    def reals(self, name: str, default: Sequence[float] | None = None) -> tuple[float, ...]:
        return tuple(self._setting(name, default, AttributeProto.FLOATS, "floats")[:])

    def texts(self, name: str) -> list[str]:
        return [text.decode(errors="replace") for text in self._setting(name, (), AttributeProto.STRINGS, "strings")]

    def axis(self, rank: int, default: int | None = None) -> int:
        return normalized(self.integer("axis", default), rank)

    def dtype(self, name: str, default: DType | None = None) -> DType:
        if default and not self.integer(name, 0):
            return default
        return known_dtype(self.integer(name))

    def tensor(self, name: str) -> Value:
        tensor = self._setting(name, None, AttributeProto.TENSOR, "t")
        dtype = known_dtype(tensor.data_type)
        return constant(decode(tensor, self.source.folder), dtype)

    def graph(self, name: str) -> GraphProto:
        graph: GraphProto = self._setting(name, None, AttributeProto.GRAPH, "g")
        return graph

    def _setting(self, name: str, default: object, kind: int, field: str) -> Any:
        if (attribute := self.attributes.get(name)) is None:
            if default is None:
                raise ModelError(f"attribute {name} is missing")
            return default
        if attribute.type != kind:
            raise ModelError(f"attribute {name} should be of type {AttributeProto.AttributeType.Name(kind)}")
        return getattr(attribute, field)

    # Operands

    def known(self, value: Value) -> Array | None:
        """The array of a value that follows from constants and shapes alone."""
        return self.source.constants.array(value)

    def array(self, value: Value) -> Array:
        """The array of a value that must be known, or the node stays opaque."""
        if (array := self.source.constants.array(value, freezing=True)) is None:
            raise Declined(f"{value.name!r} is not a constant")
        return array

    def scalar(self, value: Value) -> Any:
        check(value.size == 1, f"{value.name!r} should be one number, but is {value.type}")
        return self.array(value).item()

    def lengths(self, value: Value) -> Array:
        """Like `array`, but its elements may be symbolic lengths."""
        return self.array(value) if (array := symbolic_array(value)) is None else array

    def listed(self, value: Value | None, name: str = "", default: Sequence[int] | None = None) -> tuple[int, ...]:
        """An operand's integers, which may be symbolic, or else those of the attribute that older opsets have."""
        if value is None:
            return self.integers(name, default)
        check(value.rank <= 1, f"{value.name!r} should be a list, but is {value.type}")
        return tuple(map(as_length, self.lengths(value).ravel().tolist()))

    def table(self, *shape: int) -> None:
        """Announces a constant that the handler is about to compute, so that an absurd one is refused first."""
        check(min(map(int, shape), default=0) >= 0, f"the shape {list(shape)} is negative")
        self.source.constants.spend(8 * int(np.prod(shape, dtype=object)))

    def folded(self, result: Value) -> Value:
        """What the handler has just made from an operand: a constant if that is one, and else the draft."""
        made = result.draft
        if result.node.name or not (made and made.operands):
            return result
        operands = [self.folded(operand) for operand in made.operands]
        if any(operand.data is None for operand in operands) or holds_symbols(made.node):
            return result
        self.source.constants.spend(max(0, result.type.nbytes - sum(operand.type.nbytes for operand in operands)))
        return constant_like(result, evaluate_on_constants(made.node, operands, [result])[0])

    def named_operands(self) -> dict[str, Value]:
        """Each value that it reads, its subgraphs too."""
        own = {name: value for name, value in zip(self.inputs, self.operands, strict=True) if value}
        return own | {name: self.scope.value(name) for name in self.captured if name not in own}

    # Results

    def packed(self, operands: Sequence[str]) -> ModelProto:
        payload = payloads.pack(self.proto, operands, self.scope.opsets)
        return payloads.make_self_contained(payload, self.source.model.functions, self.source.folder)

    def as_one(self, *results: Value) -> tuple[Value, ...]:
        """The results of several drafts as one composite node, which is written back as this ONNX node."""
        operands = self.named_operands()
        require(all(value.type.static for value in operands.values()), "the shape of an operand is unknown")
        wanted = [result for name, result in zip(self.outputs, results, strict=False) if name]
        require(len(wanted) == sum(map(bool, self.outputs)), "it has optional outputs")
        payload = self.packed(list(operands)).SerializeToString()
        given = iter(composite("onnx", self.op_type, payload, list(operands.values()), wanted, self.domain))
        return tuple(next(given) if name else result for name, result in zip(self.outputs, results, strict=False))


def known_dtype(code: int) -> DType:
    require(code in DTYPES, "numpy has no such element type")
    return DTYPES[code]
