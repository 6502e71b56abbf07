"""Softmax along any axis. Quantized exponentials come from tables that are made at compile time."""

import math

import numpy as np

from graphrewrite.core import fixedpoint
from graphrewrite.core.fixedpoint import Rescale
from graphrewrite.core.matcher import require
from graphrewrite.core.node import qrec_of
from graphrewrite.core.types import FLOAT32, INT8
from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.fixedpoint import (
    CLAMP,
    INTERPOLATE,
    LEADING_ZEROS,
    REQUANTIZE,
    REQUANTIZE_SMALL,
    requantizer,
)
from graphrewrite.generators.c.kernel import COUNT, Argument, Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.general.routine import helper_named
from graphrewrite.generators.c.kernels.general.tables_in_ram import looking_up
from graphrewrite.generators.c.kernels.long_sums import LONG_SUM, Total
from graphrewrite.generators.c.source import Definition, c_type
from graphrewrite.generators.c.tiling import Flat, Overlap
from graphrewrite.ops.softmax import PROBABILITY_16, SUM_BITS, SoftmaxParameters, softmax_tables_16

_SOURCES = Sources(__file__)
_HINTS = [*filter(None, map(helper_named, ("UNROLLED", "in_register")))]
RECIPROCAL = Definition("reciprocal", _SOURCES.render("reciprocal.c.j2", fixed=fixedpoint.fixed), [REQUANTIZE, *_HINTS])
_GREATEST_BYTE = Definition("greatest_byte", _SOURCES.render("greatest_byte.c.j2"), _HINTS)


@kernel(SoftmaxParameters)
def softmax(layer: Layer[SoftmaxParameters]) -> Kernel:
    return looking_up(layer, softmax_rows(layer, layer.small_code), 2 * layer.inputs[0].size)


def softmax_rows(layer: Layer[SoftmaxParameters], small: bool = False) -> Kernel:
    """Unless it is `small`, an 8-bit layer's table has all 256 entries, which the targets' own functions rely on."""
    (x,), (y,), op, qrec = layer.inputs, layer.outputs, layer.op, qrec_of(layer.inputs, layer.outputs)
    require(x.size, "it is empty")
    length, stride = x.shape[op.axis], math.prod(x.shape[op.axis + 1 :])
    in_words = x.dtype is INT8 and stride == 1 and length >= 4

    def define(template: str, needs: list[Definition], **values: object) -> Definition:
        types = {"element": c_type(x.dtype.numpy), "result": c_type(y.dtype.numpy)}
        needs = [*filter(None, [helper_named("UNROLLED")]), *[_GREATEST_BYTE] * in_words, *needs]
        values["in_words"] = in_words
        headers = ["math.h"] * x.dtype.is_float
        return _SOURCES.define(
            template, "softmax", needs, headers, length=length, stride=stride, y=y.type, **types, **values
        )

    tables: list[Argument] = []
    if x.dtype is y.dtype is FLOAT32:
        total = Total("sum", "float", length)
        function = define("softmax_float.c.j2", [LONG_SUM] * total.long, total=total, beta=np.float32(op.beta))
    else:
        require(op.has_integer_form(qrec) and y.dtype.bits <= 16, "it is neither float32 nor quantized throughout")
        if x.dtype.bits <= 8:
            factor, bits = op.output_stage(qrec)
            needs = [CLAMP, LEADING_ZEROS, RECIPROCAL]
            table = op.exponentials(qrec).astype(np.int32)
            # Where flash is short, one zero stands for all those at the table's end.
            last, turn = (min(np.count_nonzero(table), 255), 1) if small else (255, 4)
            shape = {"last": last, "turn": turn}
            function = define("softmax_8.c.j2", needs, factor=factor, bits=bits, sum_bits=SUM_BITS, **shape)
            tables = [table[last::-1]]
        else:
            conversion = None if qrec.out_q() == PROBABILITY_16 else Rescale.between(PROBABILITY_16, qrec.out_q())
            needs = [CLAMP, INTERPOLATE, LEADING_ZEROS, REQUANTIZE_SMALL]
            needs += [requantizer(conversion.rounding)] if conversion else []
            function = define("softmax_16.c.j2", needs, rescale=op.difference_rescale(qrec), conversion=conversion)
            tables = list(softmax_tables_16())
    cost = x.size * ((17 + 13 * small if x.dtype.bits <= 8 else 155 if x.dtype.is_float else 52) + 150 / length)
    # Strided rows lie among each other, so a result may only take the place of an operand of its own row.
    overlap = Overlap(per_channel=stride > 1, period=stride)
    return Kernel(function, [x, y, COUNT, *tables], tiling=Flat(length * stride), overlap=overlap, cost=cost)
