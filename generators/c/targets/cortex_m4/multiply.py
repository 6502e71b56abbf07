"""Quantized multiplications in seven instructions an element, from words of four operands."""

import numpy as np

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.microkernels.epilogue import nudge_rounds_away
from graphrewrite.generators.c.microkernels.products import Product
from graphrewrite.generators.c.microkernels.sums import StreamMicrokernel
from graphrewrite.generators.c.targets.cortex_m4.common import assemble


def packed_multiply(wanted: Product) -> StreamMicrokernel:
    tensors, bits = (*wanted.qrec.inputs, wanted.qrec.output), -wanted.rescale.shift
    require(all(tensor.dtype.numpy == np.int8 for tensor in tensors), "the tensors are not int8")
    require((wanted.low, wanted.high) == (-128, 127), "it clips")
    require(bits >= 2 and nudge_rounds_away(255, bits, 32), "its scale is too large or too small")
    return StreamMicrokernel(assemble("multiply.S.j2", wanted.twin, wanted.parameters, product=wanted), 7.5)
