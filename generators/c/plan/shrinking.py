"""Gives up speed for flash, where a budget demands it."""

from collections import Counter
from collections.abc import Callable

import numpy as np
from attrs import evolve

from graphrewrite.generators.c.plan.program import Call, Program
from graphrewrite.generators.c.plan.spending import flash_of

_MOST_VALUES = 64


def smallest(program: Program) -> Program:
    small = _with_smaller(program, lambda call: call.variant(small_code=True), lambda call: flash_of([call]))
    return evolve(with_codebooks(small), shrunk=True)


def with_codebooks(program: Program) -> Program:
    """Weights that several layers read stay as they are, so that they can be stored once."""
    constants = (tensor.data for call in program.calls for tensor in call.inputs if tensor.data is not None)
    readers = Counter(data.tobytes() for data in constants)

    def coded(call: Call) -> Call | None:
        weights = call.inputs[1].data if call.kernel.weights else None
        if weights is None or readers[weights.tobytes()] > 1 or len(np.unique(weights)) > _MOST_VALUES:
            return None
        return call.variant(codebook=True)

    def stored(call: Call) -> float:
        return call.packed_weights().nbytes or np.inf

    return _with_smaller(program, coded, stored)


def _with_smaller(program: Program, vary: Callable[[Call], Call | None], size: Callable[[Call], float]) -> Program:
    def smaller(call: Call) -> Call:
        variant = vary(call)
        return variant if variant and size(variant) < size(call) else call

    return evolve(program, calls=list(map(smaller, program.calls)))
