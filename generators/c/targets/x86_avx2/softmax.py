"""Softmax of floats and of 8-bit integers, along rows that fill a vector."""

import numpy as np
from attrs import evolve

from graphrewrite.core.matcher import require
from graphrewrite.core.node import qrec_of
from graphrewrite.generators.c.fixedpoint import LEADING_ZEROS
from graphrewrite.generators.c.kernel import Kernel, Layer
from graphrewrite.generators.c.kernels.long_sums import PART
from graphrewrite.generators.c.kernels.quantized import softmax as portable
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.c.targets.x86_avx2 import vectors
from graphrewrite.ops.long_sums import LONGEST_PLAIN
from graphrewrite.ops.softmax import SUM_BITS, SoftmaxParameters


def softmax(layer: Layer[SoftmaxParameters]) -> Kernel:
    (x,), (y,), op = layer.inputs, layer.outputs, layer.op
    require(
        op.axis == x.rank - 1 and x.shape[-1] >= vectors.RECORD_CHANNELS and op.beta > 0,
        "its rows fill no vector, or are not the last axis",
    )
    plain = portable.softmax_rows(layer)
    if x.qtype:
        require(
            x.dtype.bits <= 8 and x.shape[-1] < 2**SUM_BITS and y.dtype.numpy.name in vectors.NARROW_TYPES,
            "it has no vectors of these types",
        )
        needs = [vectors.WIDEN, vectors.LOOK_UP, vectors.REQUANTIZE_LANES, LEADING_ZEROS, portable.RECIPROCAL]
    else:
        needs = [vectors.EXPONENTIAL]
    store = vectors.store(y.dtype.numpy, y.dtype.min, y.dtype.max)
    function = vectors.SOURCES.define(
        "softmax.c.j2",
        "softmax",
        [*needs, store],
        plain.function.headers,
        x=x.type,
        y=y.type,
        length=x.shape[-1],
        beta=np.float32(op.beta),
        stage=op.output_stage(qrec_of(layer.inputs, layer.outputs)) if x.qtype else None,
        part=PART if not x.qtype and x.shape[-1] > LONGEST_PLAIN else None,
        sum_bits=SUM_BITS,
        store=store,
        element=c_type(x.dtype.numpy),
        result=c_type(y.dtype.numpy),
    )
    return evolve(plain, function=function, cost=30 * x.size / vectors.LANES + 150 * x.size / x.shape[-1])
