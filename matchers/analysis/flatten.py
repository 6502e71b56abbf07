"""The weights behind a flatten can read their input in any order."""

import math
from typing import NamedTuple

import numpy as np

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Replacements
from graphrewrite.core.node import Parameters, Value
from graphrewrite.matchers.building import reshaped, taken
from graphrewrite.ops.arithmetic import Unary
from graphrewrite.ops.conversion import CastParameters, Conversion, DequantizeParameters
from graphrewrite.ops.linear import FullyConnectedParameters, MatMulParameters
from graphrewrite.ops.movement import ReshapeParameters, TransposeParameters

MOST_BETWEEN = 4
"""The most elementwise nodes that are looked through between a flatten and its weights."""


class Flatten(NamedTuple):
    """A reshape whose one use, perhaps after some functions of one number, is a product with constant weights."""

    flat: Value
    between: list[Parameters]
    layer: Parameters
    weights: Value
    """The weights as they are stored, before any conversion."""
    axis: int
    """The axis of the weights that is multiplied with the input."""


def stored_constant(graph: NNGraph, value: Value) -> Value | None:
    """The constant that a value is, or is converted from."""
    if isinstance(value.node, DequantizeParameters | CastParameters):
        value = graph.operands(value.node)[0]
    return None if value.data is None else value


def flatten_at(graph: NNGraph, node: Parameters) -> Flatten | None:
    if not isinstance(node, ReshapeParameters):
        return None
    flat = x = graph.results(node)[0]
    between: list[Parameters] = []
    while len(uses := graph.uses(x)) == 1 and uses[0].port == 0 and not x.per_channel:
        user = uses[0].node
        if isinstance(user, FullyConnectedParameters | MatMulParameters):
            weights = stored_constant(graph, graph.operands(user)[1])
            fits = weights and weights.rank == 2
            return Flatten(flat, between, user, weights, 1 - user.weight_channel_axis(2)) if weights and fits else None
        if not isinstance(user, Unary | Conversion) or len(between) == MOST_BETWEEN:
            break
        between.append(user)
        x = graph.results(user)[0]
    return None


def into_weights(graph: NNGraph, node: TransposeParameters, flatten: Flatten) -> Replacements:
    """The layer without the transpose before its flatten, if that only reorders elements within each row."""
    (x,) = graph.operands(node)
    columns = flatten.flat.shape[-1]
    tail = next((axis for axis in range(x.rank) if math.prod(x.shape[axis:]) == columns), None)
    if tail is None or not x.size or x.per_channel:
        return {}
    rows = [axis for axis in range(tail) if x.shape[axis] > 1]
    if [axis for axis in node.perm if x.shape[axis] > 1][: len(rows)] != rows:
        return {}
    places = np.arange(columns).reshape((1,) * tail + x.shape[tail:]).transpose(node.perm).ravel()
    weights = taken(flatten.weights, np.argsort(places), flatten.axis)
    _, used, *bias = graph.operands(flatten.layer)
    y = reshaped(x, flatten.flat.shape)
    for step in flatten.between:
        y = step(y)
    weights = weights if used is flatten.weights else used.node(weights)
    return {graph.results(flatten.layer)[0]: flatten.layer(y, weights, *bias)}
