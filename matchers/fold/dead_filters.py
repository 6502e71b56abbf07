"""Weight decay shrinks the filters that training has abandoned to about 1e-30, but never to zero."""

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Examples, Faithfulness, Matcher, require
from graphrewrite.core.node import Value
from graphrewrite.core.patterns import Const, Op
from graphrewrite.core.terminals import constant, constant_like
from graphrewrite.core.types import FLOAT32, Array
from graphrewrite.ops.activation import ClipParameters, relu
from graphrewrite.ops.convolution import ConvParameters, conv

_NEGLIGIBLE = 2.0**-70
"""A weight this much smaller than its bias shows in a float32 sum only for an input beyond 10 ** 13."""


def _has_tiny_filter(weights: Array) -> bool:
    """A quick test, of each filter's first weight."""
    return (
        weights.dtype == np.float32
        and weights.size > 0
        and bool(np.abs(weights.reshape(len(weights), -1)[:, 0]).min() < 1e-15)
    )


class ZeroDeadFilters(Matcher):
    """Behind a ReLU, a float filter that is 2 ** 70 times smaller than its bias and than other filters is zero."""

    group = "fold"
    faithfulness = Faithfulness.ROUNDING
    pattern = Op(
        ConvParameters,
        Op(ClipParameters, result="x", shared=True),
        Const("weights", where=_has_tiny_filter),
        Const("bias"),
        name="layer",
    )

    def replace(self, x: Value, layer: ConvParameters, weights: Value, bias: Value) -> Value:
        require(bias.dtype is FLOAT32, "the bias is not float32")
        filters = weights.array.reshape(weights.shape[0], -1)
        sizes = np.abs(filters).max(axis=1)
        dead = (sizes > 0) & (sizes < _NEGLIGIBLE * np.minimum(np.abs(bias.array), sizes.max()))
        require(dead.any(), "no filter is negligible")
        return layer(x, constant_like(weights, np.where(dead[:, None], 0, filters).reshape(weights.shape)), bias)

    def examples(self, build: Builder) -> Examples:
        scales = np.array([1, 1e-30, 1, 1e-30]).reshape(4, 1, 1, 1)
        weights = constant(build.weights(4, 3, 2, 2).array * scales, FLOAT32)
        yield conv(relu(build.input(1, 3, 5, 5)), weights, build.weights(4))
