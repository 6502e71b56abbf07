"""What stands between a classifier's scores and the choice of its labels."""

import math

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Examples, Faithfulness, Matcher, Replacements, require
from graphrewrite.core.node import Value
from graphrewrite.matchers.analysis.affine import Affine
from graphrewrite.matchers.analysis.scaled import Scaled, axis_before_reshape, example
from graphrewrite.ops.binary import add, mul
from graphrewrite.ops.indexing import ArgMaxParameters, TopKParameters
from graphrewrite.ops.movement import reshape

Ranking = TopKParameters | ArgMaxParameters


class KeepsOrder(Matcher):
    group = "streamline"
    faithfulness = Faithfulness.ROUNDING

    def check_faithful_enough(self, replacements: Replacements) -> None:
        """The indices are integers, but can differ only among scores that float rounding had made equal."""


class ScaledPastTopK(KeepsOrder):
    """Integers with a positive scale rank as they are. The scale vanishes unless the greatest values are used."""

    pattern = "(TopK | ArgMax)(x := scaled(_), node=ranking)"

    def replace(self, ranking: Ranking, x: Scaled) -> list[Value]:
        if x.varies_along([ranking.axis]):
            x = x.even([ranking.axis], offset=False)
        x = x.in_steps_of(np.where(x.scale == 0, 1.0, np.abs(x.scale)))
        *values, indices = ranking.apply(x.integers)
        return [*map(x.on, values), indices]

    def examples(self, build: Builder) -> Examples:
        yield TopKParameters(1, 3).apply(example(build, 2, 6))
        yield ArgMaxParameters(1)(example(build, 2, 6, axis=1))


class RemoveAffineBeforeTopK(KeepsOrder):
    """A positive factor and a term, each the same for all scores, don't change their ranking."""

    pattern = "(TopK | ArgMax)(f := affine(x), node=ranking, results=old, used=used)"

    def replace(
        self, ranking: Ranking, x: Value, f: Affine, old: tuple[Value, ...], used: tuple[int, ...]
    ) -> list[Value]:
        require(used == (len(old) - 1,), "the greatest values are used")
        require(f.is_scalar and 0 < f.scale.item() < math.inf, "the affine is not one positive factor and one term")
        return [*old[:-1], ranking.apply(x)[-1]]

    def examples(self, build: Builder) -> Examples:
        yield TopKParameters(1, 3).apply(add(mul(build.input(2, 6), 0.7), -2))[1]


class FlattenPastTopK(Matcher):
    """A reshape that keeps the ranked axis whole moves the few labels, and not all of the scores."""

    group = "streamline"
    pattern = "TopK(flat := Reshape(x), node=ranking, results=results)"

    def replace(self, ranking: TopKParameters, x: Value, flat: Value, results: tuple[Value, ...]) -> list[Value]:
        ranked = ranking.but(axis=axis_before_reshape(x.shape, flat.shape, ranking.axis)).apply(x)
        return [reshape(new, old.shape) for new, old in zip(ranked, results, strict=True)]

    def examples(self, build: Builder) -> Examples:
        x = build.input(1, 6, 1, 1)
        yield TopKParameters(1, 3).apply(reshape(x, [x.shape[0], -1]))
