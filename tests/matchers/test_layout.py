import pytest

from graphrewrite.core.target import Needs
from graphrewrite.core.types import INT8, Layout, QType
from graphrewrite.matchers.analysis.layout_regions import regrouped
from graphrewrite.ops.activation import relu
from graphrewrite.ops.binary import add, mul
from graphrewrite.ops.conversion import dequantize, quantize
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.linear import fully_connected, matmul
from graphrewrite.ops.movement import concat, reshape, sliced, transpose
from graphrewrite.ops.normalization import LayerNormParameters
from graphrewrite.ops.pooling import MaxPoolParameters, pool
from graphrewrite.ops.reduction import mean
from graphrewrite.ops.softmax import softmax
from tests.support.rewriting import kinds, left, optimized

FIRST, LAST = [0, 3, 1, 2], [0, 2, 3, 1]
CHANNELS_LAST = Needs(Layout.NHWC, window_rank=2)


def transposed_values(graph):
    return [graph.results(node)[0] for node in graph.layers() if node.kind == "Transpose"]


@pytest.mark.parametrize(
    ("before", "after", "perm", "expected"),
    [
        ((1, 4, 6, 3), (1, 24, 3), FIRST, (0, 2, 1)),
        ((24, 3), (4, 6, 1, 3), (1, 0), (3, 0, 2, 1)),
        ((6, 4, 5), (4, 6, 5), (2, 0, 1), (2, 0, 1)),
        ((1, 4, 6, 3), (1, 4, 18), FIRST, None),
        ((4, 6, 3), (24, 3), (1, 0, 2), None),
    ],
)
def test_a_permutation_crosses_a_reshape_that_keeps_its_groups_whole(before, after, perm, expected):
    assert regrouped(before, after, tuple(perm)) == expected


def test_a_network_changes_layout_with_one_transpose_at_its_input(build):
    x = relu(conv(build.input(1, 3, 8, 8), build.weights(4, 3, 3, 3), pads=1))
    gate = fully_connected(mean(x, [2, 3], keep_dims=False), build.weights(4, 4))
    x = add(x, conv(mul(x, reshape(gate, [1, 4, 1, 1])), build.weights(4, 1, 3, 3), groups=4, pads=1))
    x = pool(MaxPoolParameters, concat([x, relu(x)], 1), 2, strides=2)
    graph = optimized(matmul(reshape(x, [1, -1]), build.weights(128, 5)), needs=CHANNELS_LAST)
    assert [value.shape for value in transposed_values(graph)] == [(1, 8, 8, 3)]


def test_one_channel_changes_layout_by_a_reshape(build):
    assert left(conv(build.input(1, 1, 8), build.weights(1, 1, 3)), needs=CHANNELS_LAST) == [
        "Reshape",
        "Conv",
        "Reshape",
    ]


def test_a_transpose_that_must_stay_moves_the_fewest_bytes(build):
    x = quantize(transpose(build.input(1, 8, 8, 4), FIRST), QType.of(INT8, 0.1))
    y = conv(dequantize(sliced(x, slice(None), slice(2))), build.weights(3, 2, 3, 3))
    assert [value.type.nbytes for value in transposed_values(optimized(y))] == [8 * 8 * 2]


def test_transposes_before_a_join_become_one_after_it(build):
    parts = [transpose(build.input(1, 4, 6, 3), FIRST) for _ in range(3)]
    assert left(concat(parts, 1)) == ["Concat", "Transpose"]


def test_one_transpose_does_not_become_several(build):
    x = transpose(build.input(1, 16, 16, 8), FIRST)
    corners = [sliced(x, slice(None), slice(start, start + 2), slice(2)) for start in (0, 3)]
    assert left(*corners).count("Transpose") == 1


def test_an_axis_does_not_move_where_the_target_cannot_follow(build):
    y = transpose(softmax(transpose(build.input(2, 3, 4), [0, 2, 1])), [0, 2, 1])
    last_only = Needs(takes=lambda node, qrec: node.attributes.get("axis", 2) == 2)
    assert left(y) == ["Softmax"]
    assert left(y, needs=last_only) == ["Transpose", "Softmax", "Transpose"]


def test_a_layer_norm_stays_on_the_last_axes(build):
    y = LayerNormParameters((3,))(transpose(build.input(1, 3, 4, 6), LAST))
    assert left(transpose(y, FIRST)) == ["Transpose", "LayerNorm", "Transpose"]


def test_an_instance_norm_changes_layout_with_its_convolutions(build):
    x = conv(build.input(1, 1, 6, 6), build.weights(4, 1, 3, 3))
    y = conv(LayerNormParameters((2, 3))(x, build.weights(4, 1, 1)), build.weights(1, 4, 3, 3))
    assert "Transpose" not in left(y, needs=CHANNELS_LAST)


def test_quantized_weights_behind_a_flatten_take_the_transpose(build):
    x = dequantize(reshape(transpose(build.input(2, 3, 4, 5, qtype=QType.of(INT8, 0.1)), LAST), [2, -1]))
    weights = dequantize(build.weights(60, 2, qtype=QType.of(INT8, [0.1, 0.3], axis=1)))
    assert kinds(optimized(matmul(x, weights))) == ["Reshape", "Dequantize", "Dequantize", "MatMul"]
