"""Ways to write a layer whose types have no kernel in TFLite."""

from collections.abc import Callable

from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT8, INT16, INT32, QRec, QType, TensorType
from graphrewrite.importers.tflite.layer import folded
from graphrewrite.importers.tflite.spelling import emit
from graphrewrite.ops.arithmetic import Arithmetic, Unary
from graphrewrite.ops.binary import add
from graphrewrite.ops.conversion import dequantize, quantize
from graphrewrite.ops.indexing import GatherParameters


def through_floats(node: Arithmetic, y: TensorType, *operands: Value) -> Value:
    """An operator on its operands' real numbers, for types that TFLite has no kernel for."""
    real = node.but(qtype=None)(*(dequantize(operand) if operand.qtype else operand for operand in operands))
    return quantize(real, y.qtype) if y.qtype else real


def is_wide(x: Value) -> bool:
    """Whether it is quantized int16, which several of TensorFlow Lite Micro's kernels refuse."""
    return x.dtype is INT16 and x.qtype is not None


def picked_in_floats(node: Parameters, y: TensorType, x: Value, *positions: Value) -> Value:
    """An operator that only picks elements, on their real numbers. That loses nothing."""
    picked = node(folded(dequantize(x)), *positions)
    return quantize(picked, y.qtype) if y.qtype else picked


def with_fixed_output(node: Arithmetic, y: TensorType, x: Value, fixed: QType, write: Callable[[], Value]) -> Value:
    """Writes an operator whose integer kernel gives only one quantization, whichever its result has."""
    if y.qtype == fixed:
        return write()
    if y.qtype and y.qtype.scale >= fixed.scale:
        return quantize(node.but(qtype=fixed)(x), y.qtype)
    return through_floats(node, y, x)


def by_table_or_floats(node: Unary, y: TensorType, x: Value) -> Value:
    """A quantized function that takes several operators in floats. In int8, it is looked up among its 256 results."""
    if not (x.dtype is y.dtype is INT8 and all(tensor.per_tensor for tensor in (x, y))):
        return through_floats(node, y, x)
    table = constant(node.table(QRec((x.type,), (y,))), y.dtype, y.qtype)
    return GatherParameters(0)(table, add(emit("CAST", TensorType(x.shape, INT32), x), -INT8.min))
