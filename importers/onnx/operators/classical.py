"""The operators of `ai.onnx.ml` that surround a scikit-learn linear model or MLP."""

from collections.abc import Sequence

import numpy as np

from graphrewrite import ops
from graphrewrite.core.errors import check
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT32, INT64
from graphrewrite.importers.onnx.node import Node
from graphrewrite.importers.onnx.table import reads
from graphrewrite.ops.conversion import cast, in_dtype
from graphrewrite.ops.linear import fully_connected
from graphrewrite.ops.movement import reshape
from graphrewrite.ops.softmax import SoftmaxParameters

_ML = ["ai.onnx.ml"]


def _per_feature(node: Node, name: str, x: Value, default: float | None = None) -> Value:
    numbers = node.reals(name, None if default is None else [default])
    check(x.rank and len(numbers) in (1, x.shape[-1]), f"{len(numbers)} numbers in {name} don't fit {x.type}")
    return constant(numbers, FLOAT32)


@reads("Scaler", domains=_ML)
def scaler(node: Node, x: Value) -> Sequence[Value]:
    require(x.rank <= 2, "runtimes disagree on which axis has the features")
    return node.as_one((in_dtype(x, FLOAT32) - _per_feature(node, "offset", x, 0)) * _per_feature(node, "scale", x, 1))


@reads("Normalizer", domains=_ML)
def normalizer(node: Node, x: Value) -> Sequence[Value]:
    """A row whose norm is 0 stays as it is."""
    rows, kind = in_dtype(x, FLOAT32), node.choice("norm", "MAX", "L1", "L2")
    if kind == "MAX":
        norms = ops.reduce_max(rows, -1)
    else:
        norms = ops.reduce_sum(ops.abs(rows), -1) if kind == "L1" else ops.sqrt(ops.reduce_sum(rows * rows, -1))
    return node.as_one(rows / ops.where(ops.equal(norms, 0), 1, norms))


@reads("Binarizer", domains=_ML)
def binarizer(node: Node, x: Value) -> Sequence[Value]:
    return node.as_one(cast(ops.greater(in_dtype(x, FLOAT32), node.real("threshold", 0.0)), x.dtype))


@reads("Imputer", domains=_ML)
def imputer(node: Node, x: Value) -> Sequence[Value]:
    require(x.dtype is FLOAT32, f"it fills in {x.dtype}")
    marker = node.real("replaced_value_float", 0.0)
    missing = ops.is_nan(x) if np.isnan(marker) else ops.equal(x, marker)
    return node.as_one(ops.where(missing, _per_feature(node, "imputed_value_floats", x), x))


@reads("ArrayFeatureExtractor", domains=_ML)
def feature_extractor(node: Node, x: Value, indices: Value) -> Sequence[Value]:
    rows = reshape(x, [1, -1]) if x.rank == 1 else x
    return node.as_one(ops.gather(rows, reshape(indices, [-1]), axis=-1))


def _scores(node: Node, x: Value) -> Value:
    check(x.rank in (1, 2), f"{x.type} is no table of features")
    rows = in_dtype(x if x.rank == 2 else reshape(x, [1, -1]), FLOAT32)
    weights = np.reshape(node.reals("coefficients"), (-1, int(x.shape[-1])))
    bias = node.reals("intercepts", ()) or [0.0] * len(weights)
    return fully_connected(rows, constant(weights, FLOAT32), constant(bias, FLOAT32))


def _post_transformed(node: Node, scores: Value) -> Value:
    kind = node.choice("post_transform", "NONE", "LOGISTIC", "SOFTMAX")
    require(kind == "NONE" or scores.shape[1] > 1, "runtimes disagree on the post_transform of a single score")
    return scores if kind == "NONE" else ops.sigmoid(scores) if kind == "LOGISTIC" else SoftmaxParameters(1)(scores)


@reads("LinearRegressor", domains=_ML)
def linear_regressor(node: Node, x: Value) -> Sequence[Value]:
    return node.as_one(_post_transformed(node, _scores(node, x)))


@reads("LinearClassifier", domains=_ML)
def linear_classifier(node: Node, x: Value) -> Sequence[Value]:
    require(not node.texts("classlabels_strings"), "its labels are text: train it on class numbers")
    scores, labels = _scores(node, x), node.integers("classlabels_ints")
    require(scores.shape[1] == len(labels) > 1, "it doesn't have a score for each of its classes")
    best = ops.argmax(scores, axis=1, keep_dims=False)
    return node.as_one(ops.gather(constant(labels, INT64), best, axis=0), _post_transformed(node, scores))
