"""Gives up speed for flash, where a budget demands it."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
from attrs import evolve

from graphrewrite.generators.c.plan.program import Call, Program
from graphrewrite.generators.c.plan.spending import flash_of

_MOST_VALUES = 64


def with_small_code(program: Program) -> Program:
    small = _with_smaller(program, lambda call: call.variant(small_code=True), lambda call: flash_of([call]))
    return evolve(small, shrunk=True)


def coded_forms(program: Program, least_ram: bool) -> Iterator[Program]:
    """The program with codebooks, first with the usual tiles of decoded weights and then with one record in each."""
    return (_with_codebooks(program, spare_ram) for spare_ram in ((1,) if least_ram else (0, 1)))


def _with_codebooks(program: Program, spare_ram: int) -> Program:
    """Weights that several layers read stay as they are, so that they can be stored once."""
    constants = (tensor.data for call in program.calls for tensor in call.inputs if tensor.data is not None)
    readers = Counter(data.tobytes() for data in constants)

    def coded(call: Call) -> Call | None:
        weights = call.inputs[1].data if call.kernel.weights else None
        if weights is None or readers[weights.tobytes()] > 1 or len(np.unique(weights)) > _MOST_VALUES:
            return None
        return call.variant(codebook=True, spare_ram=spare_ram)

    def stored(call: Call) -> float:
        return call.packed_weights().nbytes or np.inf

    return _with_smaller(program, coded, stored)


def _with_smaller(program: Program, vary: Callable[[Call], Call | None], size: Callable[[Call], float]) -> Program:
    def smaller(call: Call) -> Call:
        variant = vary(call)
        return variant if variant and size(variant) < size(call) else call

    return evolve(program, calls=list(map(smaller, program.calls)))
