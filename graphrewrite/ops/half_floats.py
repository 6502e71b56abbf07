"""Float16 as a way to store numbers. What one operator computes on the way to its result needs float32's range."""

from collections.abc import Sequence

import numpy as np

from graphrewrite.core.nesting import Body, redrafted
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT16, FLOAT32
from graphrewrite.ops.arithmetic import Arithmetic
from graphrewrite.ops.conversion import cast, in_dtype
from graphrewrite.ops.normalization import BatchNormParameters


def widened(x: Value) -> Value:
    """x in float32 if it is in float16."""
    if x.dtype is not FLOAT16:
        return x
    return cast(x, FLOAT32) if x.data is None else constant(x.data, FLOAT32)


def with_float32_inside(body: Body) -> Body:
    """The body with the same interface, but no float16 between its arithmetic steps, where a square might overflow."""
    steps = [node for node in body.layers() if isinstance(node, Arithmetic)]
    if len(steps) < 2 or not any(body.results(node)[0].dtype is FLOAT16 for node in steps):
        return body

    def build(*inputs: Value) -> list[Value]:
        results = redrafted(body, list(map(widened, inputs)), lambda node, xs: list(map(widened, node.apply(*xs))))
        return [in_dtype(new, old.dtype) for old, new in zip(body.outputs, results, strict=True)]

    return Body.of(body.input_types, build)


def half_batch_norm(node: BatchNormParameters, x: Value, vectors: Sequence[Value]) -> Value:
    """A batch norm of float16 with wider statistics, which float16 may not hold. A variance often exceeds it."""
    if all(vector.data is not None for vector in vectors):
        scale, offset, mean, variance = (vector.array.astype(np.float64) for vector in vectors)
        with np.errstate(all="ignore"):
            gain, centre = scale / np.sqrt(variance + node.epsilon), mean.astype(np.float16)
            # The variance goes into the scale, and what the mean loses by rounding goes into the offset.
            halves = np.array([gain, offset + (centre - mean) * gain, centre, np.ones_like(gain)], np.float16)
        if np.isfinite(halves).all() and ((gain == 0) | (np.abs(gain) >= np.finfo(np.float16).tiny)).all():
            return node.but(epsilon=0.0)(x, *map(constant, halves))
    return cast(node(widened(x), *(in_dtype(vector, FLOAT32) for vector in vectors)), FLOAT16)
