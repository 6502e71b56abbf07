"""Graphs that look like a rule's pattern, but on which it would be wrong. `left` also compares the results."""

import math

import numpy as np
import pytest

import graphrewrite
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT16, FLOAT32, INT8, INT16, INT32, QType
from graphrewrite.matchers.bases import batch_norm
from graphrewrite.ops.activation import clip, relu
from graphrewrite.ops.binary import MaximumParameters, add, div, mul, sub
from graphrewrite.ops.conversion import cast, dequantize, quantize
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.linear import fully_connected
from graphrewrite.ops.movement import ExpandParameters, concat, pad, reshape, sliced, split, transpose
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters, pool
from tests.support.rewriting import left, optimized

BORDER = [(0, 0), (0, 0), (1, 1), (1, 1)]


@pytest.fixture
def x(build):
    return build.input(1, 3, 3, 3)


@pytest.fixture
def filters(build):
    return build.weights(3, 3, 3, 3)


class TestForks:
    def test_a_layer_whose_result_is_an_output_keeps_its_weights(self, build, x, filters):
        y = conv(x, filters)
        assert left(y, batch_norm(build, y)) == ["Conv", "Affine"]

    def test_two_norms_of_one_layer_stay(self, build, x, filters):
        y = conv(x, filters)
        assert left(batch_norm(build, y), batch_norm(build, y)) == ["Conv", "Affine", "Affine"]

    def test_shared_weights_are_scaled_for_one_layer_only(self, build, x, filters):
        assert left(batch_norm(build, conv(x, filters)), conv(relu(x), filters)) == ["Conv", "Relu", "Conv"]

    def test_one_value_as_both_operands(self, x):
        y = transpose(mul(x, 2), [0, 2, 3, 1])
        assert left(sub(y, y)).count("Transpose") == 1

    def test_one_pad_goes_into_both_of_its_convolutions(self, x, filters):
        padded = pad(x, BORDER)
        assert left(conv(padded, filters), conv(padded, filters, strides=2)) == ["Conv", "Conv"]


class TestPadding:
    def test_a_zero_border_is_not_a_max_pools_padding(self, x):
        assert left(pool(MaxPoolParameters, pad(x, BORDER), 3)) == ["Pad", "MaxPool"]

    def test_a_zero_border_is_not_padding_that_an_average_leaves_out(self, x):
        assert left(pool(AveragePoolParameters, pad(x, BORDER), 3, pads=1)) == ["Pad", "AveragePool"]

    @pytest.mark.parametrize("options", [{"value": 0.5}, {"mode": "edge"}])
    def test_only_zeros_are_a_convolutions_padding(self, x, filters, options):
        assert left(conv(pad(x, BORDER, **options), filters)) == ["Pad", "Conv"]

    @pytest.mark.parametrize("pads", [1, ((0, 0), (0, 1))])
    def test_an_offset_stays_out_of_a_padded_convolution(self, x, filters, pads):
        assert left(conv(add(x, 1), filters, pads=pads)) == ["Add", "Conv"]

    def test_an_offset_stays_out_of_a_transposed_convolution(self, x, filters):
        assert left(conv(add(x, 1), filters, transposed=True)) == ["Add", "ConvTranspose"]

    def test_an_offset_does_not_cross_an_average_that_counts_padding(self, x):
        assert left(pool(AveragePoolParameters, pad(add(x, 1), BORDER), 3)) == ["Add", "AveragePool"]


class TestSign:
    def test_a_negative_scale_does_not_cross_a_max_pool(self, x, filters):
        y = pool(MaxPoolParameters, conv(x, filters, pads=1), 2)
        assert left(mul(y, np.array([1.0, -1, 2]).reshape(3, 1, 1))) == ["Conv", "MaxPool", "Mul"]
        assert left(mul(y, np.array([1.0, 3, 2]).reshape(3, 1, 1))) == ["Conv", "MaxPool"]

    def test_a_norm_does_not_cross_a_relu(self, build, x, filters):
        assert left(batch_norm(build, relu(conv(x, filters)))) == ["Conv", "Relu", "Affine"]

    def test_a_scale_does_not_cross_relu6(self, x, filters):
        assert left(mul(clip(conv(x, filters), 0, 6), 2)) == ["Conv", "Relu6", "Mul"]

    def test_a_relu_does_not_cross_an_average(self, x, filters):
        assert left(relu(pool(AveragePoolParameters, conv(x, filters, pads=1), 2))) == ["Conv", "AveragePool", "Relu"]

    @pytest.mark.parametrize(("first", "second"), [((-3, -1), (0, math.inf)), ((1, 2), (-1, 0)), ((2, 1), (0, 5))])
    def test_clips_that_do_not_overlap_are_one_constant_clip(self, x, first, second):
        assert left(clip(clip(x, *first), *second)) == ["Clip"]

    def test_a_slope_above_one_is_no_leaky_relu(self, x):
        assert left(MaximumParameters()(x, mul(x, 1.5))) == ["Mul", "Maximum"]


class TestIdentity:
    def test_nearly_neutral_constants_stay(self, x):
        assert left(add(x, 1e-12), mul(x, 1.000001)) == ["Add", "Mul"]

    def test_zeros_that_broadcast_stay(self, x):
        assert left(add(x, np.zeros((2, 1, 1, 1)))) == ["Add"]

    def test_a_slice_of_full_length_may_reverse(self, x):
        backwards = sliced(x, slice(None), slice(None, None, -1))
        assert left(backwards) == ["Slice"]
        assert left(relu(sliced(backwards, slice(None), slice(None, None, -1)))) == ["Relu"]

    def test_pieces_that_swap_places_stay(self, x):
        assert left(concat(split(x, 1, [1, 2])[::-1], 1)) == ["Split", "Concat"]

    def test_a_cast_that_rounds_stays(self, x):
        assert left(cast(cast(x, FLOAT16), FLOAT32), cast(cast(x, INT32), FLOAT32)) == ["Cast"] * 4

    def test_quantizing_rounds_even_if_it_is_undone(self, x):
        assert left(dequantize(quantize(x, QType.of(INT8, 0.1)))) == ["Quantize", "Dequantize"]

    def test_a_clip_that_rescales_stays(self, build):
        y = relu(build.input(2, 8, qtype=QType.of(INT8, 0.1, -128)))
        assert left(y.node.but(qtype=QType.of(INT8, 0.2, -128))(*y.draft.operands)) == ["Relu"]


class TestAxes:
    @pytest.mark.parametrize(("shape", "expected"), [((3,), ["Mul", "Conv"]), ((3, 1, 1), ["Conv"])])
    def test_a_vector_runs_along_the_last_axis_whatever_its_length(self, build, x, filters, shape, expected):
        assert left(conv(mul(x, build.weights(*shape)), filters)) == expected

    def test_a_scale_follows_a_depthwise_multiplier(self, build, x):
        assert left(conv(mul(x, build.weights(3, 1, 1)), build.weights(6, 1, 2, 2), groups=3)) == ["Conv"]

    def test_a_transposed_cube_is_no_reshape(self, x):
        assert left(transpose(x, [0, 2, 1, 3])) == ["Transpose"]

    def test_a_transpose_that_mixes_rows_stays_before_a_flatten(self, build):
        flat = reshape(transpose(build.input(3, 3, 3), [1, 0, 2]), [3, 9])
        assert left(fully_connected(flat, build.weights(2, 9))) == ["Transpose", "Reshape", "FullyConnected"]


class TestNumbers:
    def test_integers_get_no_rule_that_rounds(self, build):
        assert left(mul(div(build.input(4, 5, dtype=INT16), 3), 3)) == ["Div", "Mul"]

    def test_a_mask_keeps_its_exact_zero(self, x):
        assert left(mul(sub(x, 0.3), -1e9)) == ["Add", "Mul"]

    def test_a_division_by_zero_is_not_a_multiplication(self, x, filters):
        assert left(div(conv(x, filters), 0)) == ["Conv", "Div"]

    def test_weights_do_not_overflow_half_floats(self, build):
        y = fully_connected(build.input(1, 2, dtype=FLOAT16), constant([[300.0, 0]], FLOAT16))
        assert left(mul(y, 300)) == ["FullyConnected", "Mul"]

    def test_a_small_constant_is_not_blown_up(self, build):
        large = ExpandParameters((1000, 1000))(constant(2.0))
        assert left(concat([build.input(1, 1000), large], 0)) == ["Expand", "Concat"]

    def test_quantized_weights_stay_quantized(self, build):
        weights = dequantize(build.weights(4, 3, qtype=QType.of(INT8, [0.1, 0.2, 0.3], axis=1)))
        graph = optimized(fully_connected(build.input(2, 4), transpose(weights, [1, 0])))
        assert [graph.operands(node)[0].dtype for node in graph.layers()] == [INT8, FLOAT32]

    def test_an_index_out_of_range_is_left_for_the_run_to_report(self, build):
        graph = build.graph(add(build.input(1), GatherParameters(0)(build.weights(3), constant([5]))))
        assert len(graphrewrite.optimize(graph).layers()) == 2
