"""Sums of products in plain C, for any types and for weights that vary."""

from typing import NamedTuple

import numpy as np

from graphrewrite.core.matcher import require
from graphrewrite.core.node import qrec_of
from graphrewrite.generators.c.fixedpoint import requantizer
from graphrewrite.generators.c.kernel import Layer
from graphrewrite.generators.c.kernels.general.loops import narrowest
from graphrewrite.generators.c.kernels.general.reals import Reals
from graphrewrite.generators.c.kernels.general.routine import Offer
from graphrewrite.generators.c.kernels.general.scalars import number, plus, stored
from graphrewrite.generators.c.kernels.long_sums import Total
from graphrewrite.generators.c.source import c_type
from graphrewrite.ops.accumulation import Accumulating


class Fold(NamedTuple):
    """The C statements that declare a `total`, take it a step further, and store the result."""

    declaration: str
    step: str
    finish: str
    offered: dict[str, Offer]


def sum_of_products(layer: Layer[Accumulating], terms: int, x_at: str, w_at: str, y_at: str, channel: str) -> Fold:
    """For up to so many terms, from the pointers `x`, `w`, `bias` and `y`, at these indices."""
    tensors = dict(zip(("x", "w", "bias"), layer.inputs, strict=False)) | {"y": layer.outputs[0]}
    qrec, biased = qrec_of(layer.inputs, layer.outputs), "bias" in tensors
    if qrec.quantized and layer.op.has_integer_form(qrec):
        fold = _quantized(layer, x_at, w_at, y_at, channel)
        return fold._replace(offered=tensors | fold.offered)
    if qrec.quantized or any(tensor.dtype.is_float for tensor in tensors.values()):
        reals = Reals(layer, tensors)
        total = Total("total", reals.type, terms)
        step = total.add(f"{reals.read('x', x_at)} * {reals.read('w', w_at)}")
        result = f"{total.value} + {reals.read('bias', channel)}" if biased else total.value
        return Fold(total.declaration, step, reals.write("y", y_at, result), dict(reals.tensors))
    wrapping = "uint64_t" if qrec.output.dtype.bits > 32 else "uint32_t"
    return Fold(
        f"{wrapping} total = ({wrapping})bias[{channel}];" if biased else f"{wrapping} total = 0;",
        f"total += ({wrapping})x[{x_at}] * ({wrapping})w[{w_at}];",
        f"y[{y_at}] = ({c_type(qrec.output.dtype.numpy)})total;",
        dict(tensors),
    )


def _quantized(layer: Layer[Accumulating], x_at: str, w_at: str, y_at: str, channel: str) -> Fold:
    op, qrec = layer.op, qrec_of(layer.inputs, layer.outputs)
    require(max(x.dtype.bits for x in qrec.inputs[:2]) <= 16, "its factors have more than 16 bits")
    tables: dict[str, Offer] = {}

    def by_channel(name: str, numbers: np.ndarray) -> str:
        tables[name] = narrowest(numbers)
        return f"{name}[{channel}]" if np.ptp(numbers) else number(int(numbers[0]))

    multipliers, shifts, rounding = op.rescale(qrec)
    rescale = f"{by_channel('multipliers', multipliers)}, {by_channel('shifts', shifts)}"
    x = plus(f"x[{x_at}]", -qrec.in_q().zero_point)
    weight = f"(w[{w_at}] - {by_channel('zero_points', np.array(qrec.in_q(1).zero_points))})"
    if op.wide(qrec):
        total, steps = "int64_t", f"{requantizer(rounding, 64).name}(total, {rescale})"
    else:  # Unsigned, a sum that outgrows 32 bits wraps, where a signed one would be undefined.
        total, steps = "uint32_t", f"{requantizer(rounding).name}((int32_t)total, {rescale})"
    return Fold(
        f"{total} total = ({total})bias[{channel}];" if len(qrec.inputs) > 2 else f"{total} total = 0;",
        f"total += ({total}){x} * ({total}){weight};",
        f"y[{y_at}] = ({c_type(qrec.output.dtype.numpy)}){stored(steps, qrec.out_q())};",
        tables,
    )
