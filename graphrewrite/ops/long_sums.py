"""A float loses the digits of small terms once it is large, so long sums are taken in double precision."""

import numpy as np

from graphrewrite.core.types import Array

LONGEST_PLAIN = 1024
"""The most terms that are summed in one float32, which is then within about 1e-5 of the true sum."""


def summable(x: Array, terms: int) -> Array:
    """The elements, in a type in which sums of so many stay accurate."""
    return x.astype(np.float64) if x.dtype.kind == "f" and terms > LONGEST_PLAIN else x
