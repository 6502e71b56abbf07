"""Changes of element type and of quantization."""

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant_like
from graphrewrite.core.types import BOOL, FLOAT16, FLOAT32, INT8, INT16, INT32, UINT8, QType, TensorType
from graphrewrite.importers.tflite.layer import folded
from graphrewrite.importers.tflite.spelling import emit, indices
from graphrewrite.importers.tflite.table import writes
from graphrewrite.ops.binary import NotEqualParameters
from graphrewrite.ops.conversion import (
    CastParameters,
    DequantizeParameters,
    QuantizeParameters,
    ReinterpretParameters,
    cast,
    dequantize,
    quantize,
    reinterpret,
)

_REQUANTIZED = {
    INT8: (INT8, UINT8, INT16, INT32),
    UINT8: (INT8, UINT8),
    INT16: (INT8, INT16, INT32),
    INT32: (INT8, INT16),
}


@writes(QuantizeParameters)
def write_quantize(node: QuantizeParameters, y: TensorType, x: Value) -> Value:
    require(y.dtype in _REQUANTIZED, f"TFLite has no {y.dtype} activations")
    if x.qtype and y.dtype not in _REQUANTIZED.get(x.dtype, ()):
        return quantize(dequantize(x), node.qtype)
    return emit("QUANTIZE", y, x)


@writes(DequantizeParameters)
def write_dequantize(node: DequantizeParameters, y: TensorType, x: Value) -> Value:
    if x.data is not None and (x.dtype not in (INT8, UINT8, INT16) or x.per_channel):
        return folded(node(x))
    require(x.dtype in (INT8, UINT8, INT16), f"TFLite has no {x.dtype} activations")
    return emit("DEQUANTIZE", y, x)


@writes(CastParameters)
def write_cast(node: CastParameters, y: TensorType, x: Value) -> Value:
    if x.type == y:
        return x
    # TensorFlow Lite Micro casts neither from uint8, which cameras give, nor to bool.
    if x.dtype is UINT8 and not x.qtype and y.dtype in (FLOAT32, INT32):
        return cast(dequantize(reinterpret(x, QType.of(UINT8, 1))), y.dtype)
    if y.dtype is BOOL and x.dtype in (FLOAT32, INT32) and not x.qtype:
        return NotEqualParameters()(x, constant_like(x, 0))
    return emit("DEQUANTIZE" if (x.dtype, y.dtype) == (FLOAT16, FLOAT32) else "CAST", y, x)


@writes(ReinterpretParameters)
def write_reinterpret(node: ReinterpretParameters, y: TensorType, x: Value) -> Value:
    return emit("RESHAPE", y, x, indices(y.shape), new_shape=list(y.shape))
