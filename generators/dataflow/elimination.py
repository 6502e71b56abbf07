"""Minimizes a sum of small tables exactly, by eliminating one variable after another."""

import heapq
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from graphrewrite.core.errors import RequestError
from graphrewrite.core.types import Array

MAX_TABLE_ENTRIES = 2**24


class Factor(NamedTuple):
    """A cost for each choice of some variables, with an axis for each."""

    variables: tuple[Hashable, ...]
    costs: Array

    def over(self, variables: Sequence[Hashable]) -> Array:
        """The costs, shaped to broadcast over these variables."""
        order = sorted(range(len(self.variables)), key=lambda axis: variables.index(self.variables[axis]))
        lengths = dict(zip(self.variables, self.costs.shape, strict=True))
        return self.costs.transpose(order).reshape([lengths.get(variable, 1) for variable in variables])


def minimize(factors: Sequence[Factor]) -> dict[Hashable, int]:
    """The choice for each variable that gives the least sum.

    The time is linear in the number of factors for chains and residual blocks, and grows only where many branches
    cross each other.
    """
    lengths = {v: n for factor in factors for v, n in zip(factor.variables, factor.costs.shape, strict=True)}
    touching: dict[Hashable, list[Factor]] = {variable: [] for variable in lengths}
    for factor in factors:
        for variable in factor.variables:
            touching[variable].append(factor)

    def neighbours(variable: Hashable) -> tuple[Hashable, ...]:
        return tuple(dict.fromkeys(v for factor in touching[variable] for v in factor.variables if v != variable))

    def entries(variable: Hashable) -> int:
        return math.prod(lengths[other] for other in neighbours(variable))

    order = {variable: number for number, variable in enumerate(lengths)}
    queue = sorted((entries(variable), number, variable) for variable, number in order.items())
    decisions = []
    while queue:
        size, _, variable = heapq.heappop(queue)
        if variable not in touching or size != entries(variable):
            continue  # It was queued again when its neighbours changed.
        if size * lengths[variable] > MAX_TABLE_ENTRIES:
            raise RequestError("too many branches cross for the best folding to be found: pin some layers' folding")
        others, used = neighbours(variable), touching.pop(variable)
        joint = np.asarray(sum(factor.over((variable, *others)) for factor in used))
        decisions.append((variable, others, joint.argmin(0)))
        merged = Factor(others, np.asarray(joint.min(0)))
        for other in others:
            touching[other] = [*(factor for factor in touching[other] if variable not in factor.variables), merged]
            heapq.heappush(queue, (entries(other), order[other], other))

    chosen: dict[Hashable, int] = {}
    for variable, others, best in reversed(decisions):
        chosen[variable] = int(best[tuple(chosen[other] for other in others)])
    return chosen
