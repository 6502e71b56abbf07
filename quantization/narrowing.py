"""Chooses the bits of each layer's weights that save so much flash for the least noise."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from graphrewrite.core.dimensions import usual_shape
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters, Value
from graphrewrite.quantization.convert import Plan
from graphrewrite.quantization.flash import stored_bytes, takes_codebook
from graphrewrite.quantization.prepare import has_weights
from graphrewrite.quantization.schemes import CODEBOOKS, SCHEMES, Scheme

_EVEN_STEPS_NOISE = 1.3
"""How much noisier evenly spaced values are than as many in a codebook."""
_TWO_BITS_NOISE = 1.6
"""How much more harm 2 bits do than the others foretell, since they clip so many weights."""
_LEAST_USES = 16
"""Weights that a run uses less often take longer to decode than to apply, so at 4 bits they get no codebook."""
_RESOLUTION = 1 << 14
"""Savings are counted in this many parts of what is asked for."""


class _Option(NamedTuple):
    scheme: Scheme
    saved: int


class Narrowing:
    """The ways in which the free layers of a plan can take less flash. Layers that share weights change together."""

    def __init__(
        self,
        graph: NNGraph,
        plan: Plan,
        free: Collection[Parameters],
        codebooks: bool,
        weigh: Callable[[Plan], Mapping[Parameters, float]],
    ) -> None:
        """`weigh` gives the noise at the outputs that each of some layers makes alone, under its scheme."""
        readers: dict[Value, list[Parameters]] = defaultdict(list)
        for node in free:
            if has_weights(graph, node):
                readers[graph.operands(node)[1]].append(node)
        found = {tuple(nodes): _options(graph, nodes[0], plan[nodes[0]], codebooks) for nodes in readers.values()}
        self._plan, self._weigh = plan, weigh
        self._options = {nodes: options for nodes, options in found.items() if options[1:]}
        self._noises: list[list[float]] = []
        self.most = sum(options[-1].saved for options in self._options.values())
        """The bytes that the narrowest plan saves."""

    def saving(self, wanted: int) -> tuple[Plan, int]:
        """The least noisy plan that saves so many bytes, or else the narrowest, and what it saves."""
        savings = [[option.saved for option in options] for options in self._options.values()]
        picks = _cheapest(savings, self._measured(), wanted) if wanted < self.most else [-1] * len(savings)
        chosen = {nodes: options[pick] for (nodes, options), pick in zip(self._options.items(), picks, strict=True)}
        schemes = {node: option.scheme for nodes, option in chosen.items() for node in nodes}
        return {**self._plan, **schemes}, sum(option.saved for option in chosen.values())

    def _measured(self) -> list[list[float]]:
        """Each layer is tried once, near 4 bits. That gives the noise of its other options too."""
        if not self._noises:
            tried = {
                nodes: min((option.scheme for option in options[1:]), key=lambda scheme: abs(scheme.bits - 4))
                for nodes, options in self._options.items()
            }
            noises = self._weigh({node: scheme for nodes, scheme in tried.items() for node in nodes})
            for nodes, options in self._options.items():
                gain = np.clip(sum(noises[node] for node in nodes), 1e-12, 1e12) / _noise(tried[nodes])
                self._noises.append([gain * _noise(option.scheme) for option in options])
        return self._noises


def _options(graph: NNGraph, node: Parameters, present: Scheme, codebooks: bool) -> list[_Option]:
    """The present scheme, and then those that save more and more."""
    weights, result = graph.operands(node)[1], graph.results(node)[0]
    schemes = [present]
    while schemes[-1].narrower:
        schemes.append(SCHEMES[schemes[-1].narrower])
    if codebooks and schemes[1:] and takes_codebook(graph, node):
        wide = present.activation_bits == 16
        keeps_int4 = not wide and math.prod(usual_shape(result.shape)) < _LEAST_USES * weights.shape[0]
        fitting = [each for each in CODEBOOKS if (each.activation_bits == 16) == wide]
        schemes = schemes[:-1] if wide else schemes
        schemes += [each for each in fitting if not (keeps_int4 and each.index_bits == 4)]
    before = stored_bytes(weights.size, present)
    options = [_Option(scheme, before - stored_bytes(weights.size, scheme)) for scheme in schemes[1:]]
    return [_Option(present, 0), *sorted((each for each in options if each.saved > 0), key=lambda each: each.saved)]


def _noise(scheme: Scheme) -> float:
    """The power of the rounding errors, of which each further bit leaves a quarter."""
    return 0.25**scheme.bits * {None: _EVEN_STEPS_NOISE, 2: _TWO_BITS_NOISE}.get(scheme.index_bits, 1)


def _cheapest(savings: Sequence[Sequence[int]], costs: Sequence[Sequence[float]], wanted: int) -> list[int]:
    """The place of one option in each row, for the least cost that saves `wanted`: a multiple-choice knapsack."""
    unit = max(math.ceil(wanted / _RESOLUTION), 1)
    goals = np.arange(max(math.ceil(wanted / unit), 0) + 1)
    least, choices = np.where(goals > 0, np.inf, 0), []
    for row, prices in zip(savings, costs, strict=True):
        totals = np.array([least[np.maximum(goals - saved // unit, 0)] for saved in row]) + np.c_[prices]
        least = totals.min(0)
        choices.append(np.where(np.isfinite(least), totals.argmin(0), len(row) - 1).astype(np.int8))
    picks, goal = [], len(goals) - 1
    for row, choice in zip(savings[::-1], choices[::-1], strict=True):
        picks.append(int(choice[goal]))
        goal = max(goal - row[picks[-1]] // unit, 0)
    return picks[::-1]
