"""Weights that several layers use are stored once."""

import numpy as np
import pytest

from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT32, Layout
from graphrewrite.ops.binary import AddParameters
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.linear import fully_connected
from tests.support.c import assert_matches_executor, compile_c, run_c
from tests.support.layers import Layers

TARGETS = ["generic", "cortex-m4", "cortex-m55", "rv32imc", "x86-avx2"]


def unrolled(number_format, steps=4):
    """Each step has a bias and scales of its own, around one convolution's and one dense layer's weights."""
    layers, outputs = Layers(1, number_format), []
    x, v = layers.input(1, 3, 4, 21), layers.input(2, 150)
    (_, filters, offsets), (_, matrix, bias) = (
        y.draft.operands for y in (layers.conv(x, 21, (3, 3)), layers.fully_connected(v, 37))
    )

    def varied(value):
        return constant(layers.random.permutation(value.array), value.dtype)

    for _ in range(steps):
        inner = conv(x, filters, varied(offsets), pads=1, layout=Layout.NHWC, qtype=layers.qtype())
        x = AddParameters(qtype=layers.qtype())(inner, x)
        outputs.append(fully_connected(v, matrix, varied(bias), qtype=layers.qtype()))
    return layers.build.graph(x, *outputs), filters.type.nbytes + matrix.type.nbytes


@pytest.mark.parametrize(
    ("target", "number_format"), [*((each, "int8") for each in TARGETS), ("cortex-m55", "float32")]
)
def test_steps_with_their_own_scales_share_weights(target, number_format):
    graph, weights_bytes = unrolled(number_format)
    assert compile_c(graph, target).report["weights_bytes"] < 2 * weights_bytes
    assert_matches_executor(graph, target)


@pytest.mark.parametrize("number_format", ["int16x8", "int4", "uint8"])
def test_other_formats(number_format):
    assert_matches_executor(unrolled(number_format, 3)[0], "cortex-m4")


def test_a_budget_comes_before_sharing():
    graph, _ = unrolled("int8")
    least, shared = (compile_c(graph, least_ram=least_ram).report for least_ram in (True, False))
    assert least["arena_bytes"] < shared["arena_bytes"]
    assert compile_c(graph, ram=least["arena_bytes"]).report["arena_bytes"] == least["arena_bytes"]
    assert compile_c(graph, ram=shared["arena_bytes"]).report["weights_bytes"] == shared["weights_bytes"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("number_format", "depth"), [("int8", 35), ("float32", 18)])
def test_a_tied_embedding_reads_the_dense_layers_records(target, number_format, depth):
    layers = Layers(2, number_format)
    scores = layers.fully_connected(layers.input(1, depth), 101, per_channel=False)
    table = scores.draft.operands[1]
    graph = layers.build.graph(scores, GatherParameters(0)(table, layers.build.input(101, dtype=INT32)))
    assert compile_c(graph, target).report["weights_bytes"] < 1.6 * table.type.nbytes
    x, tokens = np.ones((1, depth), table.dtype.numpy), np.arange(-50, 51, dtype=np.int32)
    outcome = run_c(graph, [[x, tokens], [x, tokens + 51]], target)
    np.testing.assert_array_equal(outcome.outputs[0][1], table.array[tokens])
    assert outcome.statuses[0] == 0 != outcome.statuses[1]
