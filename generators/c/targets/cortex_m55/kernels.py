"""Helium's own kernels, for layers that have no shared loop nest: conversions, float arithmetic, softmax, tables."""

from functools import partial
from typing import Any

import numpy as np
from attrs import evolve

from graphrewrite.core.executor import run_body
from graphrewrite.core.fixedpoint import fixed
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Parameters, Value, qrec_of
from graphrewrite.core.terminals import ConstantParameters
from graphrewrite.core.types import FLOAT32, Array, QRec
from graphrewrite.generators.c.fixedpoint import CLAMP, CLAMP_FLOAT
from graphrewrite.generators.c.kernel import COUNT, Kernel, KernelTable, Layer
from graphrewrite.generators.c.kernels.general.bilinear import bilinear
from graphrewrite.generators.c.kernels.general.elementwise import body_of
from graphrewrite.generators.c.kernels.nests.folding import result_bounds
from graphrewrite.generators.c.kernels.quantized.arithmetic import over_streams, require_streams
from graphrewrite.generators.c.kernels.quantized.softmax import softmax_rows
from graphrewrite.generators.c.microkernels.products import Product
from graphrewrite.generators.c.microkernels.sums import StreamMicrokernel, stream_parameters
from graphrewrite.generators.c.source import Definition, c_type
from graphrewrite.generators.c.targets.cortex_m55.arithmetic import vector_multiply
from graphrewrite.generators.c.targets.cortex_m55.common import SOURCES, assemble
from graphrewrite.generators.c.targets.cortex_m55.resize import vector_row
from graphrewrite.generators.c.tiling import Flat, Overlap
from graphrewrite.ops.activation import ClipParameters
from graphrewrite.ops.arithmetic import Unary
from graphrewrite.ops.binary import AddParameters, MulParameters, SubParameters
from graphrewrite.ops.conversion import DequantizeParameters, QuantizeParameters
from graphrewrite.ops.region import RegionParameters
from graphrewrite.ops.resize import ResizeParameters
from graphrewrite.ops.softmax import SUM_BITS, SoftmaxParameters

_INTEGERS = ("int8", "uint8", "int16")
_OPERATIONS: dict[type, tuple[str, str]] = {
    AddParameters: ("+", "vadd"),
    SubParameters: ("-", "vsub"),
    MulParameters: ("*", "vmul"),
}
_ENTRIES = 256
KERNELS = KernelTable()
KERNELS.add(ResizeParameters)(partial(bilinear, tuned=vector_row))


def _accepted(layer: Layer[Any]) -> QRec:
    qrec = qrec_of(layer.inputs, layer.outputs)
    for tensor in (*qrec.inputs, qrec.output):
        quantized = tensor.per_tensor and str(tensor.dtype) in _INTEGERS
        require(tensor.size and (quantized or tensor.dtype is FLOAT32), "it has no vectors of these types")
    return qrec


def _converting(layer: Layer[Any], function: Definition, cost: float) -> Kernel:
    (x,), (y,) = layer.inputs, layer.outputs
    return Kernel(function, [x, y, COUNT], tiling=Flat(), overlap=Overlap(), cost=cost * y.size)


def _with_floats(stem: str, qrec: QRec, scale: float, **values: Any) -> Definition:
    require(1e-20 < scale < 1e20, "Helium would flush its tiniest floats to zero")
    parameters, result = stream_parameters(qrec), c_type(qrec.output.dtype.numpy)
    values |= {"x": qrec.inputs[0], "y": qrec.output, "scale": np.float32(scale)}
    twin = SOURCES.define(f"{stem}.c.j2", stem, [CLAMP], parameters=parameters, result=result, **values)
    return assemble(f"{stem}.S.j2", twin, parameters, True, **values)


@KERNELS.add(QuantizeParameters, merges=True)
def quantize(layer: Layer[QuantizeParameters]) -> Kernel:
    qrec, dtype = _accepted(layer), layer.op.qtype.dtype
    if rescale := layer.op.rescale(qrec):
        micro = vector_multiply(Product(qrec, rescale, int(dtype.min), int(dtype.max)))
        return _converting(layer, micro.function, micro.cost)
    function = _with_floats("quantize", qrec, qrec.out_q().scale, ties_to_even=layer.op.rounds_to_even)
    return _converting(layer, function, 3.75)


@KERNELS.add(DequantizeParameters, merges=True)
def dequantize(layer: Layer[DequantizeParameters]) -> Kernel:
    qrec = _accepted(layer)
    return _converting(layer, _with_floats("dequantize", qrec, qrec.in_q().scale), 1.5)


@KERNELS.add(*_OPERATIONS, fused=True, merges=True)
def float_arithmetic(layer: Layer[Parameters]) -> Kernel:
    qrec = _accepted(layer)
    require(not qrec.quantized and type(layer.op) in _OPERATIONS, "it is not float arithmetic")
    require_streams(qrec)
    (symbol, instruction), parameters = _OPERATIONS[type(layer.op)], stream_parameters(qrec)
    low, high = map(np.float32, result_bounds(layer))
    values: dict[str, Any] = {"parameters": parameters, "symbol": symbol, "low": low, "high": high}
    twin = SOURCES.define(
        "arithmetic_float.c.j2", f"{layer.op.kind.lower()}_floats", [CLAMP_FLOAT], ["math.h"], **values
    )
    function = assemble("arithmetic_float.S.j2", twin, parameters, True, instruction=instruction, low=low, high=high)
    return over_streams(layer, qrec, StreamMicrokernel(function, 1.5))


@KERNELS.add(SoftmaxParameters)
def softmax(layer: Layer[SoftmaxParameters]) -> Kernel:
    qrec, (x,), (y,) = _accepted(layer), layer.inputs, layer.outputs
    length = x.shape[layer.op.axis]
    require(
        x.dtype.bits == 8 and layer.op.axis == len(x.shape) - 1 and length < 2**SUM_BITS,
        "it is not of 8 bits along a short last axis",
    )
    require(not layer.small_code, "its table can't be trimmed")
    portable = softmax_rows(layer)
    pointers = [f"const {c_type(x.dtype.numpy)} *in", f"{c_type(y.dtype.numpy)} *out"]
    parameters = [*pointers, "int32_t count", "const int32_t *exponentials"]
    factor, bits = layer.op.output_stage(qrec)
    values = {"qrec": qrec, "length": length, "factor": factor, "bits": bits, "sum_bits": SUM_BITS, "fixed": fixed}
    function = assemble("softmax.S.j2", portable.function, parameters, False, **values)
    return evolve(portable, function=function, cost=4 * x.size + 50 * x.size / length)


@KERNELS.add(Unary, RegionParameters, takes=lambda op, qrec: False)
def look_up(layer: Layer[Parameters]) -> Kernel:
    """A function of one 8-bit tensor is a gather from a table, at a beat for each lane."""
    require(not isinstance(layer.op, ClipParameters), "a clip is quicker than a table")
    (y,), varying = layer.outputs, [x for x in layer.inputs if x.data is None or x.size > 1]
    require(len(varying) == 1 and varying[0].size == y.size >= _ENTRIES, "it is not a function of one large tensor")
    (x,) = varying
    require(all(tensor.qtype and tensor.dtype.bits == 8 for tensor in (x, y)), "it is not from 8 bits to 8 bits")
    parameters = stream_parameters(qrec_of([x], [y]))
    parameters.append(f"const {y.dtype.numpy.name}_t *table")
    function = assemble("look_up.S.j2", SOURCES.define("look_up.c.j2", "look_up", parameters=parameters), parameters)
    return Kernel(function, [x, y, COUNT, _table(layer, x)], tiling=Flat(), overlap=Overlap(), cost=y.size)


def _table(layer: Layer[Parameters], x: Value) -> Array:
    """The result for each byte of the operand. Declines a layer whose result also depends on an element's place."""
    body = body_of(layer.op, layer.inputs)
    for step in body.computing:
        types = body.qrec(step)
        require(
            types.output.size == 1 or not isinstance(step, ConstantParameters), "a constant in it varies by element"
        )
        require(
            not any(each.per_channel for each in (*types.inputs, types.output)),
            "its scales vary by channel",
        )
    every_byte = np.resize(np.arange(_ENTRIES).astype(x.dtype.numpy), x.shape)
    arrays = [every_byte if operand is x else operand.array for operand in layer.inputs]
    return np.array(run_body(body, arrays)[0].ravel()[:_ENTRIES], layer.outputs[0].dtype.numpy)
