"""Drafts of TFLite operators, which a handler under `writes` returns."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from graphrewrite.core.node import Value
from graphrewrite.core.types import INT32, TensorType
from graphrewrite.importers.tflite import opaque, schema
from graphrewrite.importers.tflite.model import Operator, Tensor
from graphrewrite.importers.tflite.table import default_options, options_table_of
from graphrewrite.ops.lengths import lengths_value


def emit(code: str, result: TensorType, *operands: Value | None, **options: Any) -> Value:
    """A draft of a TFLite operator. A custom one gets its options as a FlexBuffer."""
    return emit_several(code, [result], *operands, **options)[0]


def emit_several(
    code: str,
    results: Sequence[TensorType],
    *operands: Value | Tensor | None,
    intermediates: Sequence[Tensor] = (),
    **options: Any,
) -> tuple[Value, ...]:
    """Drafts of all of an operator's results. An operand that is a Tensor is a variable of the operator's own."""
    inputs = [Tensor("", operand.type) if isinstance(operand, Value) else operand for operand in operands]
    operator = Operator(code, inputs, [Tensor("", result) for result in results], intermediates=list(intermediates))
    if code in schema.numbers("BuiltinOperator"):
        operator.options_table = options_table_of(code)
        operator.options = default_options(operator.options_table) | options
    else:
        from flatbuffers import flexbuffers

        operator.custom_options = bytes(flexbuffers.Dumps(options))
    return opaque.to_node(operator).apply(*(operand for operand in operands if isinstance(operand, Value)))


def indices(numbers: ArrayLike) -> Value:
    """An operand that holds a shape, axes or the like. It is a constant unless one of them is symbolic."""
    return lengths_value(numbers, INT32)
