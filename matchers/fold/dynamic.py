"""Layers of dynamically quantized ONNX models, which quantize their inputs as they run."""

from collections.abc import Sequence

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Examples, Faithfulness, require
from graphrewrite.core.node import Value
from graphrewrite.core.target import Needs
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT32, INT8, INT32, UINT8
from graphrewrite.matchers.analysis.idioms import require_floats
from graphrewrite.matchers.analysis.sharing import WeightFolding
from graphrewrite.ops.binary import add, mul, sub
from graphrewrite.ops.composite import CompositeParameters, composite
from graphrewrite.ops.conversion import cast
from graphrewrite.ops.linear import matmul
from graphrewrite.ops.movement import split


def _layer(payload: bytes, x: Value, zero: Value, step: Value, *constants: Value) -> Value:
    weights, zeros, scales, bias = constants
    centred = [sub(cast(steps, INT32), cast(origin, INT32)) for steps, origin in ((x, zero), (weights, zeros))]
    (sums,) = composite("onnx", "MatMulInteger", payload, [x, weights, zero, zeros], [matmul(*centred)])
    return add(mul(cast(sums, FLOAT32), mul(step, scales)), bias)


class MergeDynamicSiblings(WeightFolding):
    """Integer products of one dynamically quantized value, as for queries, keys and values, are one and a split."""

    faithfulness = Faithfulness.EXACT
    _sums = "sums := onnx.MatMulInteger(x, const(weights), zero, const(zeros), node=layers)"
    _each = f"y := Add(Mul(reals := Cast({_sums}), Mul(step, const(scales))), const(biases))"
    pattern = f"siblings({_each}, x, zero, step)"
    example_needs = Needs(dispatches=True)

    def replace(
        self,
        x: Value,
        zero: Value,
        step: Value,
        layers: tuple[CompositeParameters, ...],
        weights: tuple[Value, ...],
        zeros: tuple[Value, ...],
        scales: tuple[Value, ...],
        biases: tuple[Value, ...],
        reals: tuple[Value, ...],
        y: tuple[Value, ...],
    ) -> Sequence[Value]:
        require(self.needs.dispatches, "the split would cost the target a copy, and save it nothing")
        require_floats(step, *reals, *scales, *biases, *y)
        require(step.dtype is FLOAT32 and zero.rank == step.rank == 0, "the input hasn't one float32 scale")
        require(x.rank > 1, "the input is a vector")
        require({(w.rank, w.dtype) for w in weights} == {(2, weights[0].dtype)}, "the weights aren't alike matrices")
        require(all(each.rank <= 1 for each in (*zeros, *scales, *biases)), "a constant varies between the rows")
        sizes = [w.shape[1] for w in weights]
        require([each.shape[-1] for each in y] == sizes and all(sizes), "a constant stretches the sums")

        def joined(parts: Sequence[Value]) -> Value:
            columns = [np.broadcast_to(part.array, (*part.shape[:-1], n)) for part, n in zip(parts, sizes, strict=True)]
            return constant(np.concatenate(columns, -1))

        matrix, origins, gains, offsets = map(joined, (weights, zeros, scales, biases))
        if (origins.array == origins.array[0]).all():
            origins = constant(origins.array[0])
        return split(_layer(layers[0].payload, x, zero, step, matrix, origins, gains, offsets), -1, sizes)

    def examples(self, build: Builder) -> Examples:
        given = build.input(2, 4, dtype=UINT8), build.input(dtype=UINT8), build.input()
        shapes = [((4, 3), (3,)), ((4, 2), ())]
        yield [
            _layer(b"", *given, *(build.weights(*each, dtype=INT8) for each in (w, z)), *(build.weights(*z) for _ in w))
            for w, z in shapes
        ]
