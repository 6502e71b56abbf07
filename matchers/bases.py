"""Base classes that the rules of several files share, and a builder for their examples."""

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Faithfulness, Matcher
from graphrewrite.core.node import Value
from graphrewrite.ops.normalization import BatchNormParameters


class Folding(Matcher):
    """A rule that regroups float arithmetic."""

    group = "fold"
    faithfulness = Faithfulness.ROUNDING


def batch_norm(build: Builder, x: Value) -> Value:
    """A random batch norm along axis 1, for examples."""
    scale, offset, mean = (build.weights(3) for _ in range(3))
    return BatchNormParameters()(x, scale, offset, mean, build.positive(3))


class Fusion(Matcher):
    """A rule that finds one operator in several."""

    group = "fuse"
    faithfulness = Faithfulness.ROUNDING


class MovesScale(Matcher):
    """A rule that moves a scale and an offset towards the outputs."""

    group = "streamline"
    faithfulness = Faithfulness.ROUNDING
