"""Functions of two or more numbers."""

from functools import reduce

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant_like
from graphrewrite.core.types import BOOL, FLOAT32, INT8, INT16, INT32, DType, TensorType
from graphrewrite.generators.tflite.fallbacks import through_floats
from graphrewrite.generators.tflite.ranks import MOST_AXES, expanded, with_axes_merged
from graphrewrite.importers.tflite.operators.binary import FUNCTIONS, NUMBERS, has_narrow_slopes
from graphrewrite.importers.tflite.spelling import emit
from graphrewrite.importers.tflite.table import writes
from graphrewrite.ops import binary
from graphrewrite.ops.arithmetic import Binary
from graphrewrite.ops.binary import Choice, WhereParameters, add, mul, sub
from graphrewrite.ops.conversion import cast, in_dtype, quantize
from graphrewrite.ops.elementary import ModParameters
from graphrewrite.ops.movement import reshape
from graphrewrite.ops.unary import SqrtParameters

_MOST_BROADCAST_AXES = 6
_CODES = {function.kind: code for code, function in FUNCTIONS.items()}


def _has_kernel(y: TensorType, left: Value, right: Value, quantized: tuple[DType, ...]) -> bool:
    tensors = [tensor for tensor in (left.type, right.type, y) if tensor.dtype is not BOOL]
    alike = all(tensor.per_tensor and tensor.dtype is left.dtype in quantized for tensor in tensors)
    return alike and not any(tensor.dtype is INT16 and tensor.zero_point for tensor in tensors)


@writes(*_CODES)
def write_function(node: Binary, y: TensorType, left: Value, right: Value) -> Value:
    code = _CODES[type(node)]
    kind, quantized, plain, _ = FUNCTIONS[code]
    if left.qtype or right.qtype or y.qtype:
        narrow = has_narrow_slopes(kind, left, right)
        if not (_has_kernel(y, left, left, (INT16,)) if narrow else _has_kernel(y, left, right, quantized)):
            return through_floats(node, y, left, right)
        if isinstance(node, Choice) and y.qtype:
            left, right = (side if side.qtype == y.qtype else quantize(side, y.qtype) for side in (left, right))
    else:
        require(left.dtype in plain and y.dtype in (left.dtype, BOOL), f"TFLite has no {code} of {left.dtype}")
        right = in_dtype(right, left.dtype)
    most = MOST_AXES if code in ("PRELU", "MAXIMUM", "MINIMUM") else _MOST_BROADCAST_AXES
    if y.rank > most:
        return reshape(node(*with_axes_merged([left, right], y.shape, most)), y.shape)
    if isinstance(node, Choice) and y.dtype is INT8:
        # CMSIS-NN loses its place in an operand that is broadcast, unless that is one number or one row.
        left, right = (x if x.size in (1, y.size, *x.shape[-1:]) else expanded(x, y.shape) for x in (left, right))
    if code in ("ADD", "SUB"):
        return emit(code, y, left, right, pot_scale_int16=False)
    return emit(code, y, left, right)


@writes(binary.PowParameters)
def write_power(node: Binary, y: TensorType, base: Value, exponent: Value) -> Value:
    """Small whole powers and square roots are written without POW, which TensorFlow Lite Micro lacks."""
    if base.qtype or exponent.qtype:
        return through_floats(node, y, base, exponent)
    require(base.dtype is FLOAT32, f"TFLite has no POW of {base.dtype}")
    power = exponent.data.item() if exponent.data is not None and exponent.size == 1 and base.type == y else None
    if power in (2, 3, 4):
        return reduce(mul, [base] * int(power))
    return SqrtParameters()(base) if power == 0.5 else emit("POW", y, base, cast(exponent, FLOAT32))


@writes(binary.XorParameters)
def write_xor(node: Binary, y: TensorType, left: Value, right: Value) -> Value:
    return binary.NotEqualParameters()(left, right)


@writes(ModParameters)
def write_mod(node: ModParameters, y: TensorType, left: Value, right: Value) -> Value:
    require(not node.truncated and left.dtype in NUMBERS, "TFLite has only the floored remainder of plain numbers")
    return emit("FLOOR_MOD", y, left, right)


@writes(WhereParameters)
def write_where(node: WhereParameters, y: TensorType, condition: Value, *branches: Value) -> Value:
    if any(branch.qtype != y.qtype for branch in branches):
        return through_floats(node, y, condition, *branches)
    if y.dtype is INT32 and not y.qtype:  # TensorFlow Lite Micro can't select these, which Keras' embeddings ask for.
        chosen = cast(condition, INT32)
        return add(mul(branches[0], chosen), mul(branches[1], sub(constant_like(chosen, 1), chosen)))
    return emit("SELECT_V2", y, condition, *branches)
