"""The microkernel of layers whose input channels arrive in parts."""

from attrs import frozen

from graphrewrite.generators.c.source import Definition


@frozen(eq=False)
class PartialMicrokernel:
    """`int32_t f(const T *run, const unit *w, int32_t depth, accumulator *sums)`

    Adds the products of the first positions of a run to each sum of a record, and returns how many positions that was:
    a multiple of four. The loop nest does the rest in plain C, so the twin only has to return 0.
    """

    function: Definition
    cost: float
    """Estimated cycles for one product."""
