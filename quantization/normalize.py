"""Takes a scale and an offset for each channel out of a layer's weights, so that its integers have one range."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Literal, NamedTuple, Self

import numpy as np

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Declined
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import Array
from graphrewrite.matchers.building import as_depthwise
from graphrewrite.ops.accumulation import Weighted
from graphrewrite.ops.binary import AffineParameters
from graphrewrite.quantization.weights import as_matrices, from_matrices


class Normalization(NamedTuple):
    """The layer takes, or gives, (x - centre) / radius for each channel. It is plain data, as metadata must be."""

    layer: str
    side: Literal["operand", "result"]
    centres: list[float]
    radii: list[float]
    in_integers: bool
    """Whether it is a depthwise convolution, which can be quantized, and not a float layer."""

    @classmethod
    def of(
        cls, node: Parameters, side: Literal["operand", "result"], centres: Array, radii: Array, in_integers: bool
    ) -> Self:
        return cls(
            node.name, side, centres.ravel().tolist(), np.where(radii > 1e-30, radii, 1).ravel().tolist(), in_integers
        )


def normalizer_name(layer: str) -> str:
    return f"{layer}_normalize"


def restorer_name(layer: str) -> str:
    return f"{layer}_restore"


def normalized(graph: NNGraph, normalizations: Iterable[Normalization]) -> NNGraph:
    """A graph that computes the same outputs, with an affine layer before or after each of these layers."""
    wanted = {(each.layer, each.side): each for each in normalizations}

    def translate(node: Parameters, operands: tuple[Value, ...]) -> Value | None:
        before, after = wanted.get((node.name, "operand")), wanted.get((node.name, "result"))
        if not (isinstance(node, Weighted) and (before or after)):
            return None
        x, weights, *bias = operands
        matrices = as_matrices(node, weights.array).astype(float)
        groups, filters, columns = matrices.shape
        offsets = bias[0].array.astype(float) if bias else np.zeros(groups * filters)
        by_channel = (-1, *[1] * (x.rank - 1 - node.channel_axis(x.rank)))
        if before:
            centres, radii = np.reshape(before.centres, by_channel), np.reshape(before.radii, by_channel)
            x = _affine(normalizer_name(node.name), x, 1 / radii, -centres / radii, before.in_integers)
            centres, radii = (a.reshape(groups, 1, -1).repeat(groups * columns // a.size, 2) for a in (centres, radii))
            matrices, offsets = matrices * radii, offsets + (matrices * centres).sum(2).ravel()
        if after:
            matrices = matrices / np.reshape(after.radii, (groups, filters, 1))
            offsets = (offsets - after.centres) / after.radii
        y = node(
            x,
            constant(from_matrices(node, matrices, weights.shape), weights.dtype, name=weights.name),
            constant(offsets, weights.dtype, name=bias[0].name if bias else f"{node.name}_bias"),
        )
        if not after:
            return y
        radii, centres = np.reshape(after.radii, by_channel), np.reshape(after.centres, by_channel)
        return _affine(restorer_name(node.name), y, radii, centres, after.in_integers)

    return graph.rebuilt(graph.redraft(translate)) if wanted else graph


def _affine(name: str, x: Value, scale: Array, offset: Array, in_integers: bool) -> Value:
    node = AffineParameters(name=name)
    if in_integers:
        with suppress(Declined):
            return as_depthwise(node, x, scale.astype(x.dtype.numpy), offset.astype(x.dtype.numpy), constant)
    return node(x, constant(scale, x.dtype), constant(offset, x.dtype))
