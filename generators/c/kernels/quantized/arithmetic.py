"""Quantized adds, subtractions and multiplications of whole tensors, or of one and an element for each channel.

Other broadcasts are left to the elementwise loop.
"""

from typing import Any

from graphrewrite.core.matcher import require
from graphrewrite.core.node import qrec_of
from graphrewrite.core.types import QRec
from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.kernel import COUNT, Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.nests.folding import result_bounds
from graphrewrite.generators.c.microkernels.interface import first_to_accept
from graphrewrite.generators.c.microkernels.products import Product
from graphrewrite.generators.c.microkernels.sums import StreamMicrokernel, Sum, stream_parameters
from graphrewrite.generators.c.tiling import Flat, Overlap
from graphrewrite.ops.binary import Additive, MulParameters

_SOURCES = Sources(__file__)
_FEWEST_CHANNELS = 8
"""With fewer channels than this, a call for each pixel costs more than it saves."""


@kernel(Additive, fused=True, priority=1)
def add(layer: Layer[Additive]) -> Kernel:
    qrec = _accepted(layer)
    low, high = map(int, result_bounds(layer))
    wanted = Sum(layer.op, qrec, low, high, layer.small_code)
    return over_streams(layer, wanted.qrec, layer.cpu.microkernels.add_for(wanted))


@kernel(MulParameters, fused=True, priority=1, takes=lambda op, qrec: False)
def multiply(layer: Layer[MulParameters]) -> Kernel:
    qrec = _accepted(layer)
    wanted = Product(qrec, layer.op.rescale(qrec), *map(int, result_bounds(layer)))
    return over_streams(layer, qrec, first_to_accept(layer.cpu.microkernels.multiply, wanted))


def _accepted(layer: Layer[Any]) -> QRec:
    qrec = qrec_of(layer.inputs, layer.outputs)
    narrow = all(tensor.dtype.bits <= 16 for tensor in (*qrec.inputs, qrec.output))
    require(narrow and layer.op.has_integer_form(qrec), "it is not quantized to at most 16 bits")
    require_streams(qrec)
    return qrec


def require_streams(qrec: QRec) -> None:
    y, (small, large) = qrec.output, sorted(qrec.inputs, key=lambda tensor: tensor.size)
    by_channel = small.size >= _FEWEST_CHANNELS and small.size == small.shape[-1] == y.shape[-1]
    require(large.size == y.size and (small.size == y.size or by_channel), "it broadcasts")


def over_streams(layer: Layer[Any], qrec: QRec, micro: StreamMicrokernel) -> Kernel:
    """The kernel that calls `micro` once, or else for each pixel."""
    (y,), period, function = layer.outputs, 1, micro.function
    whole = [operand.size == y.size for operand in layer.inputs]
    if not all(whole):
        period = y.shape[-1]
        values: dict[str, Any] = {
            "micro": function,
            "parameters": stream_parameters(qrec),
            "period": period,
            "whole": whole,
        }
        function = _SOURCES.define("by_channel.c.j2", f"{layer.op.kind.lower()}_by_channel", [function], **values)
    return Kernel(function, [*layer.inputs, y, COUNT], tiling=Flat(period), overlap=Overlap(), cost=y.size * micro.cost)
