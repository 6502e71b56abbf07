"""Quantization, dequantization and changes of quantization, with one scale for each tensor."""

from typing import Any

import numpy as np

from graphrewrite.core.fixedpoint import Rescale
from graphrewrite.core.matcher import require
from graphrewrite.core.node import qrec_of
from graphrewrite.core.types import FLOAT32
from graphrewrite.generators.c.kernel import COUNT, Kernel, Layer
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.c.targets.x86_avx2 import vectors
from graphrewrite.generators.c.tiling import Flat, Overlap
from graphrewrite.ops.conversion import DequantizeParameters, QuantizeParameters

_MOST_SHIFT = 13
"""The longest shift to the left that can't overflow a centred int16."""


def quantize(layer: Layer[QuantizeParameters]) -> Kernel:
    rescale = layer.op.rescale(qrec_of(layer.inputs, layer.outputs))
    require(rescale is None or rescale.shift <= _MOST_SHIFT, "its scales are too far apart")
    return _converter(layer, rescale=rescale, ties_to_even=layer.op.rounds_to_even)


def dequantize(layer: Layer[DequantizeParameters]) -> Kernel:
    return _converter(layer, rescale=None)


def _converter(layer: Layer[Any], rescale: Rescale | None, **values: Any) -> Kernel:
    (x,), (y,) = layer.inputs, layer.outputs
    for tensor in (x, y):
        narrow = tensor.per_tensor and tensor.dtype.numpy.name in vectors.NARROW_TYPES
        require(tensor.size and (narrow or tensor.dtype is FLOAT32), "it has no vectors of these types")
    store = vectors.store(y.dtype.numpy, y.dtype.min, y.dtype.max)
    function = vectors.SOURCES.define(
        "convert.c.j2",
        layer.op.kind.lower(),
        [vectors.WIDEN, vectors.CONVERT, *([vectors.REQUANTIZERS[rescale.rounding]] if rescale else []), store],
        x=x.type,
        y=y.type,
        element=c_type(x.dtype.numpy),
        result=c_type(y.dtype.numpy),
        store=store,
        rescale=rescale,
        single=np.float32,
        **values,
    )
    return Kernel(function, [x, y, COUNT], tiling=Flat(), overlap=Overlap(), cost=10 * y.size / vectors.LANES)
