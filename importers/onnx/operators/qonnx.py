"""QONNX's operators."""

from typing import Any

import numpy as np

from graphrewrite.core.errors import check
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.types import FLOAT32, Layout
from graphrewrite.importers.onnx.node import Node
from graphrewrite.importers.onnx.operators.windows import pool
from graphrewrite.importers.onnx.table import reads
from graphrewrite.ops.movement import transpose
from graphrewrite.ops.pooling import MaxPoolParameters
from graphrewrite.ops.qonnx import (
    ROUNDINGS,
    BipolarQuantParameters,
    IntQuantParameters,
    QuantAvgPoolParameters,
    Quantizer,
    ThresholdParameters,
    TruncParameters,
)

DOMAIN = "qonnx.custom_op.general"
OWN_DOMAINS = (DOMAIN, "finn.custom_op.general", "onnx.brevitas")
_DOMAINS = (*OWN_DOMAINS, "")


def _bits(node: Node, width: Value) -> int:
    widths = np.unique(node.array(width))
    require(widths.size == 1 and widths[0] in range(1, 65), "its bit width is not one whole number from 1 to 64")
    return int(widths[0])


def _grid(node: Node, signed: bool, narrow: bool, rounding: str) -> dict[str, Any]:
    mode = node.text("rounding_mode", rounding).upper().replace("HALF_EVEN", "ROUND")
    require(mode in ROUNDINGS, f"its rounding mode is {mode!r}")
    return {"signed": node.flag("signed", signed), "narrow": node.flag("narrow", narrow), "rounding": mode}


def _quantized(quantizer: Quantizer, x: Value) -> Value:
    require(x.dtype is FLOAT32, f"it quantizes {x.dtype}")
    scalars = {name: array.reshape(()) for name, array in quantizer.arrays.items() if array.size == 1}
    return quantizer.but(**scalars)(x)


@reads("Quant", "IntQuant", domains=_DOMAINS)
def int_quant(node: Node, x: Value, scale: Value, zero_point: Value, width: Value) -> Value:
    grid = _grid(node, True, True, "ROUND")
    return _quantized(IntQuantParameters(node.array(scale), node.array(zero_point), _bits(node, width), **grid), x)


@reads("BipolarQuant", domains=_DOMAINS)
def bipolar_quant(node: Node, x: Value, scale: Value) -> Value:
    return _quantized(BipolarQuantParameters(node.array(scale)), x)


@reads("Trunc", domains=_DOMAINS)
def trunc(node: Node, x: Value, scale: Value, zero_point: Value, input_width: Value, *rest: Value) -> Value:
    """Version 2 has the result's scale before its width. Files don't always say which version they hold."""
    check(len(rest) in (1, 2) and all(rest), "it needs five inputs, or six")
    grid = _grid(node, True, False, "FLOOR")
    grid["input_bits"] = _bits(node, input_width)
    if len(rest) == 2:
        grid["output_scale"] = node.array(rest[0]).astype(np.float32)
    return _quantized(TruncParameters(node.array(scale), node.array(zero_point), _bits(node, rest[-1]), **grid), x)


@reads("MultiThreshold", domains=_DOMAINS)
def multi_threshold(node: Node, x: Value, thresholds: Value) -> Value:
    require(x.dtype is FLOAT32, f"it compares {x.dtype}")
    layout = node.text("data_layout", "") or ("NWC" if x.rank == 3 else "NC")
    axis = layout.index("C") if "C" in layout else 1
    return ThresholdParameters(axis, node.real("out_scale", 1.0), node.real("out_bias", 0.0))(x, thresholds)


@reads("QuantAvgPool2d", domains=_DOMAINS)
def quant_avg_pool(node: Node, x: Value) -> Value:
    return QuantAvgPoolParameters(
        (node.integer("kernel"),) * 2,
        layout=Layout(node.choice("data_layout", "NCHW", "NHWC")),
        strides=(node.integer("stride"),) * 2,
        dilations=(1, 1),
        pads=((0, 0), (0, 0)),
        input_bits=node.integer("ibits"),
        bits=node.integer("obits"),
        signed=node.flag("signed"),
    )(x)


@reads("MaxPoolNHWC", domains=_DOMAINS)
def max_pool_nhwc(node: Node, x: Value) -> Value:
    check(x.rank == 4, f"{x.type} is no image")
    channels_first = transpose(x, Layout.NHWC.perm_to(Layout.NCHW, x.rank))
    return pool(MaxPoolParameters, node, channels_first).but(layout=Layout.NHWC)(x)
