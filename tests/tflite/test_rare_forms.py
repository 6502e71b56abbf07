"""Sparse weights, MediaPipe's transposed convolution, and a GatherElements that TFLite has no operator for."""

import struct

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as fb

from graphrewrite import ops
from graphrewrite.core.builder import Builder
from graphrewrite.core.errors import ModelError
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT32, INT32, TensorType
from graphrewrite.generators.tflite.serialize import serialize
from graphrewrite.importers.tflite.model import Model, Operator, Subgraph, Tensor
from graphrewrite.importers.tflite.reader import from_bytes
from tests.support.tflite import assert_executor_matches, run_litert

RANDOM = np.random.default_rng(0)


def tensor(name, *shape, filled=False):
    return Tensor(name, TensorType(shape, FLOAT32), RANDOM.normal(size=shape).astype(np.float32) if filled else None)


def level(size=0, segments=None, indices=None):
    made = fb.DimensionMetadataT()
    made.denseSize = size
    if segments:
        made.format, made.arraySegmentsType, made.arrayIndicesType = 1, 1, 3
        made.arraySegments, made.arrayIndices = fb.Int32VectorT(), fb.Uint8VectorT()
        made.arraySegments.values, made.arrayIndices.values = segments, indices
    return made


def sparse_model(stored, order, blocked, levels):
    x, w, dense, y = tensor("x", 4, 6), tensor("w", stored, filled=True), tensor("dense", 4, 6), tensor("y", 4, 6)
    layers = [Operator("DENSIFY", [w], [dense]), Operator("ADD", [x, dense], [y], "AddOptions", {})]
    model = fb.ModelT.InitFromPackedBuf(serialize(Model([Subgraph([x], [y], layers)])))
    (weights,) = [each for each in model.subgraphs[0].tensors if each.name == b"w"]
    weights.shape, weights.sparsity = [4, 6], fb.SparsityParametersT()
    weights.sparsity.traversalOrder, weights.sparsity.blockMap, weights.sparsity.dimMetadata = order, blocked, levels
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


@pytest.mark.parametrize(
    "form",
    [
        (4, [0, 1], [], [level(4), level(0, [0, 2, 2, 3, 4], [0, 5, 2, 1])]),
        (8, [1, 0], [], [level(0, [0, 2], [1, 4]), level(4)]),
        (18, [0, 1, 2, 3], [0, 1], [level(2), level(0, [0, 1, 3], [1, 0, 1]), level(2), level(3)]),
    ],
)
def test_sparse_weights(form):
    data = sparse_model(*form)
    assert_executor_matches(from_bytes(data), data, run_litert)


def test_a_sparse_index_outside_its_axis():
    with pytest.raises(ModelError, match="tensor 'w': its sparse indices"):
        from_bytes(sparse_model(1, [0, 1], [], [level(4), level(0, [0, 1, 1, 1, 1], [6])]))


@pytest.mark.parametrize(("padding", "kernel", "shape"), [(1, 2, (10, 8)), (1, 3, (10, 8)), (2, 3, (11, 9))])
def test_mediapipes_transposed_convolution(padding, kernel, shape):
    x, y = tensor("x", 1, 5, 4, 3), tensor("y", 1, *shape, 2)
    operands = [x, tensor("w", 2, kernel, kernel, 3, filled=True), tensor("b", 2, filled=True)]
    layer = Operator("Convolution2DTransposeBias", operands, [y], custom_options=struct.pack("<3i", padding, 2, 2))
    data = serialize(Model([Subgraph([x], [y], [layer])]))
    assert_executor_matches(from_bytes(data), data, lambda *given, stream: run_litert(*given, kernels="AUTO"))


def test_gather_elements():
    build = Builder()
    x, places = build.input(2, 3, 4), build.input(2, 5, 3, dtype=INT32)
    fixed, best = constant(RANDOM.integers(-4, 4, (1, 2, 6))), ops.argmax(x, axis=0, keep_dims=True)
    graph = build.graph(*(ops.gather_elements(x, i, axis=axis) for axis, i in enumerate([best, places, fixed])))
    sample = [RANDOM.normal(size=x.shape).astype(np.float32), RANDOM.integers(-3, 3, places.shape, np.int32)]
    assert_executor_matches(graph, samples=[sample])
