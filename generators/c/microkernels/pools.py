"""The microkernel of pools and means."""

from typing import Literal

from attrs import frozen

from graphrewrite.core.fixedpoint import Rescale
from graphrewrite.core.types import TensorType
from graphrewrite.generators.c.source import Definition

Kind = Literal["max", "average", "sum"]


@frozen(eq=False)
class Pooling:
    """Each channel's window is reduced to its greatest stored value, or else to the sum of them."""

    kind: Kind
    x: TensorType
    y: TensorType
    channels: int
    taps: int
    epilogue: Definition
    """`U f(accumulator, int32_t found)` gives the result, where `found` is how many elements the window had."""
    divisor: int
    """What a sum is divided by, or 0 for the count of elements found. A quantized mean's is part of `rescale`."""
    rescale: Rescale | None
    low: float
    high: float
    common: int = 0
    """If not 0, an average's sum is multiplied up to this count before `rescale`, and not divided after it."""

    @property
    def plain(self) -> bool:
        """Whether `epilogue` neither rescales nor clips, so that a maximum is the result as it stands."""
        return self.rescale is None and (self.low, self.high) == (self.y.dtype.min, self.y.dtype.max)


@frozen(eq=False)
class PoolMicrokernel:
    """`int32_t f(const T *corner, int32_t rows, int32_t row_step, int32_t columns, int32_t column_step, U *results,
    int32_t channels)`

    Computes the first channels of one window, none of which is padding, and returns how many. The loop nest does the
    rest in plain C, so the twin only has to return 0.
    """

    function: Definition
    cost: float
    """Estimated cycles for each element of a window."""
    lanes: int = 1
    """It may load up to the next multiple of this many channels."""
    all_or_none: bool = False
    """Whether it never does only some of the channels."""
