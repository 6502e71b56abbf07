"""Quantized adds in six instructions an element: two loads, two MLAs, a saturating shift and a store."""

import numpy as np

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.microkernels.sums import StreamMicrokernel, Sum, portable_add
from graphrewrite.generators.c.targets.cortex_m4.common import assemble


def linear_add(wanted: Sum) -> StreamMicrokernel:
    require(wanted.fit and not wanted.fit.doubt, "no linear form gives every result")
    tensors = (*wanted.qrec.inputs, wanted.qrec.output)
    require(all(tensor.dtype.numpy == np.int8 for tensor in tensors), "the tensors are not int8")
    twin = portable_add(wanted).function
    return StreamMicrokernel(
        assemble("add.S.j2", twin, wanted.parameters, sum=wanted), 11 if wanted.small_code else 6.9
    )
