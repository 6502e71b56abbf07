"""The nodes at a graph's edges: inputs, outputs, constants, and operators that we don't know."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from graphrewrite.core.errors import ModelError
from graphrewrite.core.node import Draft, Parameters, Singularity, Value, checked, operator
from graphrewrite.core.types import FLOAT32, Array, DType, QRec, QType, TensorType


@operator
class InputParameters(Parameters):
    """An input of the graph, or the value that a state has when a run begins."""

    type: TensorType
    evaluable: ClassVar[bool] = False

    def infer(self) -> TensorType:
        return self.type


@operator
class OutputParameters(Parameters):
    """An output of the graph, or the value that a state has when a run ends. It has one operand and no result."""

    evaluable: ClassVar[bool] = False


@operator
class ConstantParameters(Parameters):
    """A read-only array."""

    constant_data: Array
    type: TensorType

    def infer(self) -> TensorType:
        return self.type

    def evaluate(self, qrec: QRec) -> Array:
        return self.constant_data


@operator
class DefaultInputParameters(Parameters):
    """An input that a caller may leave out. Its operand is its default, a constant that no rule can see through it.

    It is no input of the graph: only an ONNX file can offer the choice, and all else computes with the default.
    """

    input_name: str

    def infer(self, default: TensorType) -> TensorType:
        return default

    def evaluate(self, qrec: QRec, default: Array) -> Array:
        return default

    def spelled_out(self, default: Value) -> Value:
        return default


@operator
class OpaqueParameters(Parameters):
    """An operator that we don't know. It survives rewriting, and its format's writer writes it back."""

    format: str
    op_type: str
    types: tuple[TensorType, ...]
    payload: bytes = b""
    """Whatever the writer needs."""
    reason: str = ""
    """Why a known operator couldn't be translated."""
    domain: str = ""
    """The operator set that it is from, unless that is the format's standard one."""

    takes_unknown_shapes: ClassVar[bool] = True
    evaluable: ClassVar[bool] = False
    singularity = Singularity.STEP  # For all we know.

    @property
    def kind(self) -> str:
        return self.op_type

    @property
    def qualified_name(self) -> str:
        return f"{self.domain}::{self.op_type}" if self.domain else self.op_type

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return self.types


def placeholder(name: str, shape: Sequence[int], dtype: DType = FLOAT32, qtype: QType | None = None) -> Value:
    """A draft of a graph input. A quantization brings its own element type."""
    return InputParameters(TensorType(tuple(shape), qtype.dtype if qtype else dtype, qtype), name=name)()


def constant(data: ArrayLike, dtype: DType | None = None, qtype: QType | None = None, name: str = "") -> Value:
    """A draft of a constant, which shares the array: don't write to it afterwards. Python floats become float32."""
    dtype = qtype.dtype if qtype else dtype
    array = np.asarray(data, dtype.numpy if dtype else None).view()
    if dtype is None:
        if array.dtype == np.float64 and not isinstance(data, np.ndarray | np.generic):
            array = array.astype(np.float32)
        dtype = DType.of(array.dtype)
    elif dtype.is_integer and array.size and not dtype.min <= array.min() <= array.max() <= dtype.max:
        raise ModelError(f"a constant has values outside {dtype}")
    array.setflags(write=False)
    # Most nodes are constants, so this skips the copy and the inference of `apply`.
    tensor = checked(TensorType(array.shape, dtype, qtype))
    value = Value(ConstantParameters(array, tensor, name=name), 0, tensor, array)
    value.draft = Draft(value.node, (), (value,))
    return value


def constant_like(value: Value, data: ArrayLike) -> Value:
    """A constant of a value's element type and quantization."""
    return constant(data, value.dtype, value.qtype)
