"""Quantized multiplications in seven instructions an element, from words of four operands."""

import numpy as np

from graphrewrite.core.fixedpoint import Rounding
from graphrewrite.core.matcher import Declined, require
from graphrewrite.generators.c.microkernels.filters import Dyadic, Scaling
from graphrewrite.generators.c.microkernels.products import Product
from graphrewrite.generators.c.microkernels.sums import StreamMicrokernel
from graphrewrite.generators.c.targets.cortex_m4.common import assemble, even_stages, stages_of

_STEPS = 255


def packed_multiply(wanted: Product) -> StreamMicrokernel:
    tensors = (*wanted.qrec.inputs, wanted.qrec.output)
    require(all(tensor.dtype.numpy == np.int8 for tensor in tensors), "the tensors are not int8")
    require((wanted.low, wanted.high) == (-128, 127), "it clips")
    multiplier, shift = np.array(wanted.rescale[:2], np.int64)[:, None]
    if wanted.rescale.rounding is not Rounding.EVEN:
        stages = stages_of(Scaling(multiplier, shift, wanted.rescale.rounding, 0), _STEPS)
    elif dyadic := Dyadic.of(multiplier, shift, _STEPS):
        stages = even_stages(dyadic, _STEPS)
    else:
        raise Declined("its ties go to even, and its factor is no short binary fraction")
    require(len(stages) == 2, "its scale is too large")
    function = assemble("multiply.S.j2", wanted.twin, wanted.parameters, product=wanted, stages=stages)
    return StreamMicrokernel(function, 7.5)
