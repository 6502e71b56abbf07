"""Quantized adds and subtractions: by their linear form where it is sure, and else in TFLM's own steps."""

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.microkernels.sums import StreamMicrokernel, Sum
from graphrewrite.generators.c.targets.x86_avx2 import vectors


def vector_add(wanted: Sum) -> StreamMicrokernel:
    qrec, alignment = wanted.qrec, wanted.op.alignment(wanted.qrec)
    types = {tensor.dtype.numpy.name for tensor in (*qrec.inputs, qrec.output)}
    require(types <= vectors.NARROW_TYPES, "it has no vectors of these types")
    if wanted.fit is None or wanted.fit.doubt:
        rescales = (alignment.left, alignment.right, alignment.output)
        require(all(rescale.shift <= 0 for rescale in rescales), "its scales are too far apart")
    store = vectors.store(qrec.output.dtype.numpy, wanted.low, wanted.high)
    function = vectors.SOURCES.define(
        "add.c.j2",
        f"{wanted.op.kind.lower()}_streams",
        [vectors.WIDEN, vectors.ANY_ZERO, vectors.REQUANTIZERS[alignment.output.rounding], store, wanted.of_elements],
        sum=wanted,
        alignment=alignment,
        store=store,
    )
    return StreamMicrokernel(function, wanted.cost / vectors.LANES)
