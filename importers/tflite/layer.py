"""What a handler sees of the operator that it reads."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from attrs import frozen

from graphrewrite.core.dimensions import Undecided
from graphrewrite.core.errors import check
from graphrewrite.core.executor import evaluate_on_constants
from graphrewrite.core.matcher import require
from graphrewrite.core.nesting import Body
from graphrewrite.core.node import Value
from graphrewrite.core.specializing import holds_symbols
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import Array, QType, Shape, TensorType
from graphrewrite.importers.tflite import opaque, schema
from graphrewrite.importers.tflite.model import Operator
from graphrewrite.importers.tflite.variables import Variables
from graphrewrite.ops.activation import clip
from graphrewrite.ops.axes import normalized
from graphrewrite.ops.composite import composite
from graphrewrite.ops.conversion import reinterpret
from graphrewrite.ops.lengths import symbolic_array

CLIPS = {"RELU": (0.0, math.inf), "RELU_N1_TO_1": (-1.0, 1.0), "RELU6": (0.0, 6.0)}
"""The bounds of each activation that can be fused, which is an operator of the same name too."""


@frozen
class OperatorView:
    operator: Operator
    options: dict[str, Any]
    """A builtin's options, with defaults for any that the file leaves out."""
    variables: Variables
    initialize: Callable[[int], None]
    """Runs a subgraph to give variables their first values."""
    call: Callable[..., list[Value]]
    """Drafts of a subgraph's outputs, given its index and its inputs. Declines unless all of it is understood."""
    body: Callable[[int, tuple[TensorType, ...]], Body]
    """A subgraph as a body, given its inputs' types. Raises unless all of it is understood."""

    def __getitem__(self, option: str) -> Any:
        return self.options[option]

    @property
    def result(self) -> TensorType:
        """The type that the file declares for the first result."""
        check(self.operator.outputs, "it has no result")
        return self.operator.outputs[0].type

    @property
    def qtype(self) -> QType | None:
        return self.result.qtype

    @property
    def activation(self) -> str:
        number = self["fused_activation_function"]
        return schema.names("ActivationFunctionType").get(number, str(number))

    def activated(self, y: Value) -> Value:
        """The result after the fused activation, whose bounds are in the result's declared quantization."""
        if self.activation == "NONE":
            return y
        require(self.activation in CLIPS, f"its fused activation is {self.activation}")
        return clip(reinterpret(y, self.qtype), *CLIPS[self.activation])

    @property
    def custom_options(self) -> dict[str, Any]:
        """The options of a custom operator that keeps them as a FlexBuffer map of numbers and text."""
        return schema.flat_flexbuffer(self.operator.custom_options or b"")

    def state(self, operand: int, shape: Shape) -> Value:
        """The contents of the variable tensor that is one of the operands."""
        tensor = self.operator.inputs[operand]
        require(tensor and tensor.variable, "its state is not a variable tensor")
        return self.variables.reshaped(tensor, shape)

    def update(self, operand: int, value: Value) -> None:
        """Stores a value in that variable tensor."""
        self.variables.current[self.operator.inputs[operand]] = value

    def as_one(self, operands: Sequence[Value], result: Value) -> Value:
        return self.as_several(operands, [result])[0]

    def as_several(self, operands: Sequence[Value], results: Sequence[Value]) -> tuple[Value, ...]:
        """The drafts from all of the operands to the results, as one node that is written back as this operator."""
        return composite(opaque.FORMAT, self.operator.code, opaque.to_node(self.operator).payload, operands, results)


def known(value: Value, role: str) -> Array:
    """The contents of an operand that decides a shape. The operator stays opaque if they are computed."""
    if symbolic_array(value) is not None:
        raise Undecided(f"a symbolic length is in its {role}")
    require(value.data is not None, f"its {role} must be constant")
    return value.array


def integers(value: Value, role: str, count: int | None = None) -> list[int]:
    check(value.dtype.is_integer, f"its {role} can't be {value.dtype}")
    check(count in (None, value.size), f"its {role} must be {count} numbers, not {value.size}")
    lengths = symbolic_array(value)
    return list((known(value, role) if lengths is None else lengths).ravel().tolist())


def axis_of(value: Value, rank: int) -> int:
    return normalized(integers(value, "axis", 1)[0], rank)


def check_rank(rank: int, *values: Value) -> None:
    for value in values:
        check(value.rank == rank, f"it needs rank {rank}, but got {value.type}")


def check_alike(*values: Value | TensorType) -> None:
    """Declines unless the values have one element type, and either all are quantized or none."""
    if len({(value.dtype, value.qtype is None) for value in values}) > 1:
        described = (f"{'quantized ' * bool(value.qtype)}{value.dtype}" for value in values)
        require(False, f"it mixes {' and '.join(dict.fromkeys(described))}")


def folded(value: Value) -> Value:
    """A fresh draft as a constant, if its operands are constants."""
    draft = value.draft
    if not (draft and draft.operands and all(operand.data is not None for operand in draft.operands)) or holds_symbols(
        draft.node
    ):
        return value
    array = evaluate_on_constants(draft.node, draft.operands, draft.results)[value.port]
    return constant(array, value.dtype, value.qtype, draft.operands[0].node.name)
