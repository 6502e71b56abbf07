"""Matrix products, windows that the tuned kernels decline, and recurrent layers."""

import re

import pytest

from graphrewrite.core.builder import Builder
from graphrewrite.core.types import FLOAT16, FLOAT32, FLOAT64, INT8, INT16, INT32, UINT8, Layout, QType
from graphrewrite.ops.activation import HardSigmoidParameters, LeakyReluParameters
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.linear import FullyConnectedParameters, MatMulParameters
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters, pool
from graphrewrite.ops.recurrent import GRUParameters, LSTMParameters, RNNParameters
from tests.support.c import assert_matches_executor, compile_c
from tests.support.optimization import optimized_if

SCHEMES = {
    "float": ({"dtype": FLOAT32}, {"dtype": FLOAT32}, {"dtype": FLOAT32}, None),
    "int8": (
        {"qtype": QType.of(INT8, 0.05, -9)},
        {"qtype": QType.of(INT8, 0.01, 4)},
        {"dtype": INT32},
        QType.of(INT8, 0.3, 5),
    ),
    "uint8": (
        {"qtype": QType.of(UINT8, 0.05, 99)},
        {"qtype": QType.of(UINT8, 0.01, 140)},
        {"dtype": INT32},
        QType.of(UINT8, 0.3, 120),
    ),
    "int16": (
        {"qtype": QType.of(INT16, 2e-4)},
        {"qtype": QType.of(INT8, 0.01)},
        {"dtype": INT32},
        QType.of(INT16, 2e-3),
    ),
}
each_scheme = pytest.mark.parametrize(("data", "weights", "bias", "result"), SCHEMES.values(), ids=SCHEMES)


@each_scheme
@pytest.mark.parametrize("target", ["generic", "cortex-m4"])
def test_products_of_varying_matrices(data, weights, bias, result, target):
    build = Builder()
    shapes = [
        ((2, 7, 13), (2, 13, 9)),
        ((3, 1, 8, 16), (2, 16, 4)),
        ((2, 5, 3), (3, 1)),
        ((4, 1, 6), (4, 6, 5)),
        ((5, 150), (150, 23)),
    ]
    outputs = [MatMulParameters(qtype=result)(build.input(*a, **data), build.input(*b, **weights)) for a, b in shapes]
    operands = build.input(6, 10, **data), build.input(7, 10, **weights), build.input(7, **bias)
    assert_matches_executor(
        build.graph(*outputs, FullyConnectedParameters(qtype=result)(*operands)),
        target,
        flags=optimized_if(target != "generic"),
    )


@pytest.mark.parametrize("scheme", ["int8", "float"])
def test_a_batched_product_runs_on_the_microkernel(scheme):
    """benchmarks/operators.py sets its cost beside a fully connected layer's."""
    build, (data, weights, _, result) = Builder(), SCHEMES[scheme]
    graph = build.graph(
        MatMulParameters(qtype=result)(build.input(2, 48, 32, **data), build.input(2, 32, 48, **weights))
    )
    assert re.search(r"\bdense_\w+\(", compile_c(graph, "cortex-m4").files["model_kernels.h"])
    assert_matches_executor(graph, "cortex-m4")


@each_scheme
def test_transposed_and_volume_convolutions(data, weights, bias, result):
    build, outputs = Builder(), []
    cases = [
        ((1, 4, 5, 4), (6, 3, 3, 4), {"strides": 2, "pads": ((1, 0), (0, 1)), "transposed": True}),
        ((2, 3, 4, 4), (4, 2, 5, 2), {"strides": (3, 1), "pads": ((0, -2), (5, 1)), "groups": 2, "transposed": True}),
        ((1, 6, 3), (3, 3, 1), {"strides": 2, "dilations": 2, "groups": 3, "transposed": True}),
        ((1, 3, 2, 3, 2), (3, 2, 2, 2, 2), {"strides": 2, "transposed": True}),
        ((2, 5, 4, 4, 4), (6, 3, 2, 2, 2), {"strides": (2, 1, 1), "pads": 1, "groups": 2}),
    ]
    for x, shape, options in cases:
        for make in (build.weights, build.input):
            operands = build.input(*x, **data), make(*shape, **weights), make(shape[0], **bias)
            outputs.append(conv(*operands, layout=Layout.NHWC, qtype=result, **options))
    assert_matches_executor(build.graph(*outputs), flags=optimized_if(result and result.dtype is INT8))


@each_scheme
def test_pools_over_volumes(data, weights, bias, result):
    build = Builder()
    x = build.input(2, 3, 5, 4, 6, **data)
    outputs = [
        pool(kind, x, (3, 2, 2), strides=(2, 1, 2), pads=1) for kind in (MaxPoolParameters, AveragePoolParameters)
    ]
    graph = build.graph(*outputs, *(y.node.but(qtype=result)(x) for y in outputs))
    assert_matches_executor(graph, flags=optimized_if(result and result.dtype is INT8))


@pytest.mark.parametrize(("dtype", "tolerance"), [(FLOAT16, 4e-3), (FLOAT64, 1e-12), (INT8, 0)], ids=str)
def test_convolutions_in_other_types(dtype, tolerance):
    build = Builder()
    x, weights = build.input(1, 3, 5, 5, dtype=dtype), build.weights(4, 3, 2, 2, dtype=dtype)
    layer = conv(x, weights, pads=1).node.but(dtype=INT32 if dtype is INT8 else None)
    assert_matches_executor(build.graph(layer(x, weights)), tolerance=tolerance)


@pytest.mark.parametrize(("target", "constant"), [("generic", True), ("generic", False), ("cortex-m4", True)])
def test_recurrent_layers(target, constant):
    build, outputs = Builder(), []
    cells = [
        (RNNParameters("reverse", activations=(LeakyReluParameters(0.1),)), 1),
        (GRUParameters("bidirectional", clip=1.5), 2),
        (GRUParameters(linear_before_reset=True), 1),
        (LSTMParameters("bidirectional", cell_clip=0.8), 1),
        (LSTMParameters(activations=(HardSigmoidParameters(), *LSTMParameters().activations[1:])), 5),
    ]
    for cell, batch in cells:
        x = build.input(7, batch, 6)
        shapes = cell.operand_shapes(x.shape, 5)[: 3 + cell.states + (batch == 1)]
        makers = [build.weights if constant else build.input] * 3 + [build.input] * 3
        outputs += cell.apply(x, *(make(*shape) for make, shape in zip(makers, shapes, strict=False)))
    assert_matches_executor(
        build.graph(*outputs), target, tolerance=1e-4, flags=optimized_if(target != "generic" or not constant)
    )


def test_a_transposed_convolution_multiplies_hardly_any_zeros():
    build = Builder()
    x, weights = build.input(1, 40, 40, 4), build.weights(4, 3, 3, 4)
    graph = build.graph(conv(x, weights, layout=Layout.NHWC, strides=2, transposed=True))
    assert compile_c(graph).report["macs"] < 1.06 * 40 * 40 * weights.size


def test_a_product_of_varying_floats_runs_on_x86_vectors():
    build = Builder()
    shapes = [(5, 7, 3), (13, 16, 17), (4, 200, 50)]
    graph = build.graph(*(MatMulParameters()(build.input(2, m, k), build.input(2, k, n)) for m, k, n in shapes))
    assert "add_product" in compile_c(graph, "x86-avx2").files["model_kernels.h"]
    assert_matches_executor(graph, "x86-avx2")
