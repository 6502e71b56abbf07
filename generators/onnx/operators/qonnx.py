"""QONNX's operators."""

from typing import Any

import numpy as np

from graphrewrite.core.node import Value
from graphrewrite.core.types import Array
from graphrewrite.generators.onnx.operators.windows import window_attributes
from graphrewrite.generators.onnx.qonnx import ChannelsLastPool
from graphrewrite.generators.onnx.table import Call, Context, Written, writes
from graphrewrite.importers.onnx.annotations import datatype_name
from graphrewrite.importers.onnx.operators.qonnx import DOMAIN
from graphrewrite.ops.movement import reshape
from graphrewrite.ops.qonnx import (
    BipolarQuantParameters,
    IntegerQuantizer,
    IntQuantParameters,
    QuantAvgPoolParameters,
    ThresholdParameters,
    TruncParameters,
)

_LAYOUTS = {(2, 1): "NC", (3, 1): "NCW", (3, 2): "NWC", (4, 1): "NCHW", (4, 3): "NHWC"}
"""QONNX's names for layouts, by rank and channel axis."""


def _width(bits: int) -> Array:
    return np.array(bits, np.float32)


def _grid(node: IntegerQuantizer) -> dict[str, Any]:
    return {"signed": int(node.signed), "narrow": int(node.narrow), "rounding_mode": node.rounding}


@writes(IntQuantParameters)
def int_quant(context: Context, node: IntQuantParameters, x: Value) -> Written:
    return Call("Quant", [x, node.scale, node.zero_point, _width(node.bits)], _grid(node), DOMAIN)


@writes(BipolarQuantParameters)
def bipolar_quant(context: Context, node: BipolarQuantParameters, x: Value) -> Written:
    return Call("BipolarQuant", [x, node.scale], {}, DOMAIN)


@writes(TruncParameters)
def trunc(context: Context, node: TruncParameters, x: Value) -> Written:
    source = (x, node.scale, node.zero_point, _width(node.input_bits))
    if node.output_scale is None:
        return Call("Trunc", [*source, _width(node.bits)], {"rounding_mode": node.rounding}, DOMAIN)
    return Call("Trunc", [*source, node.output_scale, _width(node.bits)], _grid(node), DOMAIN, version=2)


@writes(ThresholdParameters)
def multi_threshold(context: Context, node: ThresholdParameters, x: Value, thresholds: Value) -> Written:
    axis = 1 if thresholds.shape[0] == 1 else node.axis
    if (x.rank, axis) not in _LAYOUTS:
        three_axes = (int(np.prod(x.shape[:axis])), thresholds.shape[0], -1)
        return reshape(node.but(axis=1)(reshape(x, three_axes), thresholds), x.shape)
    dtype = node.least_type(thresholds.shape[1])
    attributes = {"out_dtype": datatype_name(dtype), "out_scale": float(node.scale), "out_bias": float(node.bias)}
    return Call("MultiThreshold", [x, thresholds], attributes | {"data_layout": _LAYOUTS[x.rank, axis]}, DOMAIN)


@writes(QuantAvgPoolParameters)
def quant_avg_pool(context: Context, node: QuantAvgPoolParameters, x: Value) -> Written:
    widths = {"ibits": node.input_bits, "obits": node.bits, "signed": int(node.signed)}
    window = {"kernel": node.kernel[0], "stride": node.strides[0], "data_layout": node.layout.value}
    return Call("QuantAvgPool2d", [x], window | widths, DOMAIN)


@writes(ChannelsLastPool)
def channels_last_pool(context: Context, node: ChannelsLastPool, x: Value) -> Written:
    if isinstance(node.pool, QuantAvgPoolParameters):
        return quant_avg_pool(context, node.pool, x)
    attributes = window_attributes(node.pool, node.pool.kernel)
    return Call("MaxPoolNHWC", [x], {name: setting for name, setting in attributes.items() if setting}, DOMAIN)
