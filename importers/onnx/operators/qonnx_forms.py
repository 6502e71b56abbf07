"""QONNX's operators that are short for standard ones: the channels-last layers, and rounding to small floats."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from graphrewrite import ops
from graphrewrite.core.errors import check
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.types import FLOAT32, Layout
from graphrewrite.importers.onnx.node import Node
from graphrewrite.importers.onnx.operators.qonnx import OWN_DOMAINS
from graphrewrite.importers.onnx.table import HANDLERS, reads
from graphrewrite.ops.composite import QuantizingCompositeParameters
from graphrewrite.ops.movement import transpose

_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "ROUND": lambda x: ops.round(x),
    "HALF_EVEN": lambda x: ops.round(x),
    "CEIL": lambda x: ops.ceil(x),
    "FLOOR": lambda x: ops.floor(x),
    "UP": lambda x: ops.sign(x) * ops.ceil(ops.abs(x)),
    "DOWN": lambda x: ops.sign(x) * ops.floor(ops.abs(x)),
    "HALF_UP": lambda x: ops.sign(x) * ops.floor(ops.abs(x) + 0.5),
    "HALF_DOWN": lambda x: ops.sign(x) * ops.ceil(ops.abs(x) - 0.5),
}


@reads("Conv", "MaxPool", "BatchNormalization", domains=["qonnx.custom_op.channels_last"])
def channels_last(node: Node, x: Value, *others: Value | None) -> Sequence[Value]:
    """The standard operator between transposes. Weights have their channels last too."""

    def turned(value: Value, layout: Layout) -> Value:
        return transpose(value, layout.other.perm_to(layout, value.rank)) if value.rank > 2 else value

    require(not any(node.outputs[1:]), "it has optional outputs")
    standard, operands = HANDLERS[node.op_type], [value and turned(value, Layout.NCHW) for value in (x, *others)]
    check(not (fault := standard.arity_fault(operands)), fault)
    result = standard.read(node, *operands)
    assert isinstance(result, Value)
    return node.as_one(turned(result, Layout.NHWC))


def _binade(size: Value) -> Value:
    """The greatest power of two that is not above it. The logarithm's rounding may leave the first guess one off."""
    guess = 2.0 ** ops.floor(ops.log(size) * (1 / math.log(2)) + 0.5)
    power: Value = ops.where(ops.greater(guess, size), guess * 0.5, guess)
    return power


@reads("FloatQuant", domains=OWN_DOMAINS)
def float_quant(
    node: Node, x: Value, scale: Value, exponent_bits: Value, mantissa_bits: Value, bias: Value, greatest: Value
) -> Sequence[Value]:
    mode = node.text("rounding_mode", "ROUND").upper()
    require(mode in _ROUNDINGS, f"its rounding mode is {mode!r}")
    require(x.dtype is FLOAT32, f"it quantizes {x.dtype}")
    exponent, mantissa, offset = (node.array(v).astype(np.float64) for v in (exponent_bits, mantissa_bits, bias))
    require(np.all((exponent <= 8) & (mantissa <= 23) & (offset + mantissa <= 127)), "its format exceeds float32")
    limit = np.minimum((2 - 2**-mantissa) * 2 ** (2**exponent - 1 - offset), node.array(greatest))
    scaled = x / scale
    # Subnormal numbers have the steps of the least normal ones, and all above the limit is clipped anyway.
    step = _binade(ops.minimum(ops.maximum(ops.abs(scaled), 2 ** (1 - offset)), limit)) * 2**-mantissa
    rounded = _ROUNDINGS[mode](scaled / step) * step
    kept = ops.minimum(ops.maximum(rounded, -limit), limit)
    if not node.flag("saturation", True):
        check(node.flag("has_inf") or node.flag("has_nan"), "it neither saturates nor has an infinity or a NaN")
        overflow = rounded * (math.inf if node.flag("has_inf") else math.nan)
        kept = ops.where(ops.greater(ops.abs(rounded), limit), overflow, kept)
    (result,) = node.as_one(kept * scale)
    assert result.draft
    return QuantizingCompositeParameters(**result.node.attributes).apply(*result.draft.operands)
