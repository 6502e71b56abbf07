"""Products with a matrix from inside another kernel, such as a recurrent cell."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from attrs import frozen

from graphrewrite.core.types import Array
from graphrewrite.generators.c.kernel import SCRATCH, Kernel, Layer, Tuning
from graphrewrite.generators.c.kernels.general.routine import SOURCES, Offer, function, routine
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.source import Definition, c_type


@frozen(eq=False)
class Matrix:
    """`void f(const T *x, U *y, int32_t rows, const W *records, void *scratch)`, on the target's microkernel."""

    function: Definition
    records: Array
    pixels: int
    """How many rows it takes at a time."""
    scratch: int
    overread: int
    cost: float
    """Estimated cycles for one row."""

    @classmethod
    def of(cls, cpu: Tuning, filters: Filters, rows: int) -> Self:
        micro = cpu.microkernels.dense_for(filters, rows)
        element, result, word = map(c_type, (filters.element, filters.result, micro.records.dtype))
        parameters = [f"const {element} *x", f"{result} *y", "int32_t rows", f"const {word} *records", "void *scratch"]
        body = SOURCES.render("matrix.c.j2", micro=micro, filters=filters, element=element, result=result)
        cost = (len(micro.records) * micro.cost + micro.call_cost) / micro.pixels
        multiply = function("multiply", parameters, body, [micro.function])
        return cls(multiply, micro.records, micro.pixels, micro.scratch, micro.overread, cost)

    @classmethod
    def of_floats(cls, cpu: Tuning, weights: Array, bias: Array, rows: int) -> Self:
        real = np.dtype(np.float32)
        filters = Filters(weights[:, None].astype(real), bias.astype(real), real, real, -math.inf, math.inf)
        return cls.of(cpu, filters, rows)


class Workspace:
    """Arrays in a kernel's scratch, behind what its matrices need."""

    def __init__(self, *matrices: Matrix) -> None:
        self._matrices = matrices
        self._spare = max((matrix.overread for matrix in matrices), default=0)
        self.bytes = max((matrix.scratch for matrix in matrices), default=0)

    def array(self, name: str, dtype: np.dtype[np.generic], count: int) -> str:
        """The C that declares a new one."""
        start = 8 * math.ceil(self.bytes / 8)
        self.bytes = start + count * dtype.itemsize + self._spare
        return f"{c_type(dtype)} *const {name} = ({c_type(dtype)} *)((uint8_t *)scratch + {start});"

    def kernel(
        self, layer: Layer[Any], body: str, offered: Mapping[str, Offer], cost: float, needs: Sequence[Definition] = ()
    ) -> Kernel:
        """The `routine` whose body uses these arrays and matrices."""
        functions = [*needs, *(matrix.function for matrix in self._matrices)]
        sizes = {"scratch": self.bytes, "overread": self._spare}
        return routine(layer, body, {**offered, "scratch": SCRATCH}, needs=functions, cost=cost, **sizes)
