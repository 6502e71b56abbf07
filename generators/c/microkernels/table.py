"""A target's table of microkernels."""

from collections.abc import Callable, Sequence

from attrs import frozen

from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.interface import (
    DenseMicrokernel,
    DepthwiseMicrokernel,
    Line,
    first_to_accept,
)
from graphrewrite.generators.c.microkernels.parts import PartialMicrokernel
from graphrewrite.generators.c.microkernels.pools import Pooling, PoolMicrokernel
from graphrewrite.generators.c.microkernels.portable import portable_dense, portable_depthwise
from graphrewrite.generators.c.microkernels.products import Product
from graphrewrite.generators.c.microkernels.records import Records
from graphrewrite.generators.c.microkernels.sums import StreamMicrokernel, Sum, portable_add


@frozen(kw_only=True)
class Microkernels:
    """Each field lists functions that make a microkernel for one layer, best first.

    One that declines, with `require`, passes the layer to the next. After the last, the layer runs in portable C.
    """

    dense: Sequence[Callable[[Filters, int, int], DenseMicrokernel]] = ()
    """For convolutions and fully connected layers, given how many output pixels and groups they have."""
    depthwise: Sequence[Callable[[Filters, Line], DepthwiseMicrokernel]] = ()
    partial: Sequence[Callable[[Records], PartialMicrokernel]] = ()
    """For dense layers whose input channels arrive in parts. The records' weights lie position by position."""
    pool: Sequence[Callable[[Pooling], PoolMicrokernel]] = ()
    add: Sequence[Callable[[Sum], StreamMicrokernel]] = ()
    multiply: Sequence[Callable[[Product], StreamMicrokernel]] = ()
    bare_sums: bool = False
    """Whether `dense` and `depthwise` are also offered layers whose results are their 32-bit sums."""

    def _takes(self, filters: Filters) -> bool:
        return filters.usual or (self.bare_sums and filters.bare)

    def dense_for(self, filters: Filters, pixels: int, groups: int = 1) -> DenseMicrokernel:
        return first_to_accept([*(self.dense if self._takes(filters) else ()), portable_dense], filters, pixels, groups)

    def depthwise_for(self, filters: Filters, line: Line) -> DepthwiseMicrokernel:
        return first_to_accept([*(self.depthwise if self._takes(filters) else ()), portable_depthwise], filters, line)

    def add_for(self, wanted: Sum) -> StreamMicrokernel:
        return first_to_accept([*self.add, portable_add], wanted)
