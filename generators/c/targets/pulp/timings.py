"""The cycles that portable kernels take on a CV32E40P, fitted to its RTL.

Their own estimates are for cores with an FPU and a quick multiplier. Here floats are library calls, the high word of a
product takes five cycles, and a taken branch three.
"""

import math

from attrs import evolve

from graphrewrite.core.nesting import Body
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.types import QRec
from graphrewrite.generators.c.kernel import Kernel, Layer, portable_kernels
from graphrewrite.generators.c.kernels.general.elementwise import body_of
from graphrewrite.generators.c.kernels.general.formulas import has_own_integer_form
from graphrewrite.generators.c.kernels.tiled.scans import Scan
from graphrewrite.generators.c.tiling import Windowed
from graphrewrite.ops.arithmetic import Elementwise
from graphrewrite.ops.conversion import Conversion
from graphrewrite.ops.pooling import MaxPoolParameters, Pool
from graphrewrite.ops.reduction import Reduction, Summation
from graphrewrite.ops.region import RegionParameters

_ACCESS = 3
"""To load or store an element, or to look one up, with its share of the loop."""
_INTEGER_STEPS = {"Mul": 20, "Abs": 19, "SquaredDifference": 31, "Sigmoid": 28, "Tanh": 28, "Div": 290, "Rsqrt": 350}
_FLOAT_STEPS = {"Neg": 0, "Abs": 0, "Relu": 35, "Maximum": 50, "Minimum": 50, "Div": 190, "SquaredDifference": 230}
_FLOAT_STEPS |= {"Sqrt": 290, "Rsqrt": 430, "HardSigmoid": 310, "HardSwish": 470, "Quantize": 340, "Dequantize": 185}
_FLOAT_STEPS |= dict.fromkeys(("Sigmoid", "Tanh", "Silu", "Exp", "Log", "Sin", "Cos", "Pow", "Softplus"), 2600)
_FLOAT_STEPS |= dict.fromkeys(("Gelu", "Erf", "Mish"), 5000)
_PLAIN_STEP, _INTEGER_STEP, _RESCALING, _FLOAT_STEP, _FLOAT_MAC = 3, 10, 13, 110, 200
_THROUGH_FLOATS = 520
"""What it adds to convert an integer to a float and back."""
_WIDE_MAC = 5
"""What it adds to sum a product in 64 bits."""
_DECODING = 1.3
"""How many times its estimate it takes to decode weights from a codebook."""
_BY_THRESHOLDS = 33
"""To quantize a float by comparing its bits with a table."""
_FACTORS = {"Softmax": (1.7, 1, 17), "Spectrogram": (1.9, 1.9, 1), "Resize": (1.25, 1.25, 35)}
"""What a kernel's own estimate is multiplied by: on bytes, on wider integers, and with floats."""
_OTHER_FACTORS = 1.1, 1.1, 4
_POOLS = {True: ((0.9, 6.5, 45), (4, 10, 10)), False: ((1.6, 4, 100), (32, 26, 170))}
"""For maxima and for sums, by the same types: the cycles of a tap, and of an output."""
_LONE_TAP = 8
"""What a tap takes at least in a channel that is left over."""


def retimed(layer: Layer[Parameters]) -> Kernel:
    kernel, op, qrec = portable_kernels().select(layer), layer.op, layer.qrec
    if kernel.cost is None or isinstance(kernel, Scan):
        return kernel
    if isinstance(op, RegionParameters | Elementwise | Conversion):
        if kernel.method == "thresholds":
            return evolve(kernel, cost=qrec.output.size * _BY_THRESHOLDS)
        # The specialized kernels on integers know their own cost better.
        if kernel.method != "steps" and not qrec.inputs[0].dtype.is_float:
            return evolve(kernel, cost=kernel.cost * (1.3 if qrec.output.dtype.bits > 8 else 1))
        body = body_of(op, layer.inputs, layer.activation)
        return evolve(kernel, cost=qrec.output.size * _element_cycles(body, layer))
    floats = "math.h" in kernel.function.headers or any(x.dtype.is_float for x in qrec.inputs)
    numbers = 2 if floats else int(any(x.dtype.bits > 8 for x in qrec.inputs[:1]))
    if isinstance(op, Pool | Summation) and isinstance(kernel.tiling, Windowed):
        return _pool(kernel, kernel.tiling, layer, numbers)
    if op.selects and not isinstance(op, Reduction):
        return kernel
    if (macs := op.macs(qrec)) and floats:
        return evolve(kernel, cost=kernel.cost + _FLOAT_MAC * macs)
    if macs and op.kind not in _FACTORS:
        return _on_integers(kernel, kernel.cost, macs)
    return evolve(kernel, cost=kernel.cost * _FACTORS.get(op.kind, _OTHER_FACTORS)[numbers])


def _on_integers(kernel: Kernel, cost: float, macs: int) -> Kernel:
    if not isinstance(tiling := kernel.tiling, Windowed):
        return kernel
    wide = (kernel.layout.accumulator.itemsize if kernel.layout else tiling.sum_bytes) == 8
    tiling = evolve(tiling, record_cost=tiling.record_cost * _DECODING)
    return evolve(kernel, cost=cost + _WIDE_MAC * macs * wide, tiling=tiling)


def _pool(kernel: Kernel, tiling: Windowed, layer: Layer[Parameters], numbers: int) -> Kernel:
    """It is quick only on whole groups of channels, so a core's share has those."""
    group, channels = 8 if numbers else 4, tiling.output.channels
    tap, output = (cycles[numbers] for cycles in _POOLS[isinstance(layer.op, MaxPoolParameters)])
    lone = channels % group if channels > 1 or not numbers else 1
    taps = tiling.rows.extent * tiling.columns.extent * (channels * tap + lone * max(_LONE_TAP - tap, 0))
    cost = layer.outputs[0].size / channels * (taps + channels * output)
    return evolve(kernel, cost=cost, tiling=tiling if numbers == 2 else evolve(tiling, channel_granule=group))


def _element_cycles(body: Body, layer: Layer[Parameters]) -> float:
    """What depends on a single 8-bit value is in a table, however many steps lead to it."""
    varying = [
        inner for inner, outer in zip(body.inputs, layer.inputs, strict=True) if outer.data is None or outer.size > 1
    ]
    sources: dict[Value, set[Value]] = {x: {x} for x in varying}
    looked_up: set[Value] = set()
    cycles = _ACCESS * (len(varying) + 1)
    for step in body.layers():
        operands, (y,) = body.operands(step), body.results(step)
        behind = set().union(*(sources.get(x, ()) for x in operands))
        if len(behind) <= 1 and all(x.dtype.bits <= 8 for x in behind):
            sources[y] = behind
        else:
            sources[y] = {y}
            looked_up.update(x for x in operands if sources.get(x, {x}) != {x})
            cycles += _step_cycles(step, body.qrec(step))
    return cycles + _ACCESS * (len(looked_up) + (sources[body.outputs[0]] != {body.outputs[0]}))


def _step_cycles(step: Parameters, qrec: QRec) -> int:
    if any(x.dtype.is_float for x in (*qrec.inputs, qrec.output)):
        return _FLOAT_STEPS.get(step.kind, _FLOAT_STEP)
    if not qrec.quantized:
        return _PLAIN_STEP
    if isinstance(step, Elementwise) and not has_own_integer_form(step, qrec):
        return _FLOAT_STEPS.get(step.kind, _FLOAT_STEP) + _THROUGH_FLOATS
    left, right, result = (x.qtype.scales[0] if x.qtype else 1 for x in (qrec.inputs[0], qrec.inputs[-1], qrec.output))
    if step.kind in ("Add", "Sub", "Maximum", "Minimum"):
        cycles = _PLAIN_STEP + _RESCALING * sum(not math.log2(scale / result).is_integer() for scale in (left, right))
        return min(cycles, _INTEGER_STEP) if step.kind in ("Add", "Sub") and qrec.output.dtype.bits <= 8 else cycles
    if step.kind == "Mul" and math.log2(left * right / result).is_integer():
        return _INTEGER_STEP
    return _INTEGER_STEPS.get(step.kind, _INTEGER_STEP)
