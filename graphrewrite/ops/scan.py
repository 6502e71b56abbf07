"""Running sums and products."""

from typing import Any, ClassVar

import numpy as np

from graphrewrite.core.node import operator
from graphrewrite.core.types import Array
from graphrewrite.ops.long_sums import summable
from graphrewrite.ops.softmax import AlongAxis


@operator
class Scan(AlongAxis):
    """Trait: each element is combined with all before it, or with all after it if `reverse`."""

    exclusive: bool = False
    """The element itself is left out."""
    reverse: bool = False

    function: ClassVar[Any]

    def compute(self, x: Array) -> Array:
        order = slice(None, None, -1 if self.reverse else 1)
        line = np.moveaxis(summable(x, x.shape[self.axis]), self.axis, 0)[order]
        if self.exclusive:
            line = np.concatenate([np.full_like(line[:1], self.function.identity), line[:-1]])
        return np.moveaxis(np.asarray(self.function.accumulate(line))[order], 0, self.axis)


@operator
class CumSumParameters(Scan):
    """The running sum along an axis."""

    function = np.add


@operator
class CumProdParameters(Scan):
    """The running product along an axis."""

    function = np.multiply
