"""Quantized adds and multiplications, four elements at a time. An add is a linear form where one is exact."""

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.microkernels.products import Product
from graphrewrite.generators.c.microkernels.sums import StreamMicrokernel, Sum, portable_add
from graphrewrite.generators.c.targets.cortex_m55.common import assemble


def vector_add(wanted: Sum) -> StreamMicrokernel:
    tensors = (*wanted.qrec.inputs, wanted.qrec.output)
    require(all(tensor.dtype.numpy.kind == "i" for tensor in tensors), "it is unsigned")
    linear = wanted.fit is not None and not wanted.fit.doubt
    twin, alignment = portable_add(wanted).function, wanted.op.alignment(wanted.qrec)
    function = assemble("add.S.j2", twin, wanted.parameters, sum=wanted, linear=linear, alignment=alignment)
    return StreamMicrokernel(function, 2 if linear else 5.5)


def vector_multiply(wanted: Product) -> StreamMicrokernel:
    require(all(tensor.dtype.numpy.name != "uint16" for tensor in wanted.qrec.inputs), "it is uint16")
    return StreamMicrokernel(assemble("multiply.S.j2", wanted.twin, wanted.parameters, product=wanted), 3.5)
