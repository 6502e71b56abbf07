"""Changes of element type and of quantization."""

from graphrewrite.core.matcher import Declined, require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT16, FLOAT32
from graphrewrite.importers.tflite.layer import OperatorView, known
from graphrewrite.importers.tflite.table import reads
from graphrewrite.ops.conversion import (
    cast,
    dequantize,
    quantize,
)


@reads("QUANTIZE")
def read_quantize(layer: OperatorView, x: Value) -> Value:
    require(x.qtype or x.dtype is FLOAT32, f"it quantizes {x.dtype} with no scale")
    if layer.qtype is None:
        raise Declined("its result has no scale")
    return quantize(x, layer.qtype)


@reads("DEQUANTIZE")
def read_dequantize(layer: OperatorView, x: Value) -> Value:
    return cast(x, FLOAT32) if x.dtype is FLOAT16 else dequantize(x)


@reads("CAST")
def read_cast(layer: OperatorView, x: Value) -> Value:
    require(all(t.dtype.numpy.kind in "biuf" for t in (x, layer.result)), "it casts something other than real numbers")
    return cast(x, layer.result.dtype)


@reads("DENSIFY")
def read_densify(layer: OperatorView, x: Value) -> Value:
    """A sparse constant is dense as soon as it is parsed."""
    return constant(known(x, "operand"), x.dtype, x.qtype)
