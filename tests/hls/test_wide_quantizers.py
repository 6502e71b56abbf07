"""Quantizers of 11 to 16 bits stream, as a multiplication and a shift."""

import numpy as np
import pytest

from graphrewrite import api
from graphrewrite.core.builder import random_inputs
from graphrewrite.core.executor import run
from graphrewrite.core.types import INT8
from graphrewrite.generators.onnx.writer import to_model
from graphrewrite.generators.verilog.target import VERILOG
from graphrewrite.importers.onnx.reader import from_model
from graphrewrite.ops.activation import clip, relu
from graphrewrite.ops.qonnx import ROUNDINGS, int_quant, scaled
from tests.support.hls import assert_simulates, project_of, randomly_folded
from tests.support.qonnx import Quantized, run_qonnx
from tests.support.verilog import assert_runs


def with_exact_ties():
    """Its floats are exact, so every rounding has only one right answer."""
    build = Quantized()
    sums = build.dense(scaled(build.input(1, 6, dtype=INT8), 0.5), 40, (3, None))
    outputs = [int_quant(relu(sums), 11, 1.0, signed=False, rounding=rounding) for rounding in ROUNDINGS]
    outputs += [int_quant(sums, 16, 2.0, 3, rounding=rounding) for rounding in ("ROUND", "FLOOR", "CEIL")]
    return build.graph(*outputs, int_quant(clip(sums, -8, 6), 12, 1.0))


def with_batch_norms():
    build = Quantized()
    x = build.conv(int_quant(build.input(1, 3, 5, 5), 16, 2.0**-12), 4, 3, (8, 16))
    return build.graph(build.conv(x, 4, 2, (8, 12)))


def streamed(graph):
    parts = project_of(graph, cycles=10**6).design.partition
    assert {node.kind for node in parts.after} <= {"Scaled", "Transpose"}
    return parts.graph


def test_ties_round_as_in_qonnx():
    graph = with_exact_ties()
    sample, integer = random_inputs(graph), streamed(graph)
    expected = run_qonnx(to_model(graph), sample)
    written, in_c = run(from_model(to_model(integer)), sample), api.run_samples(integer, [sample], target="generic")[0]
    for outputs in (run(integer, sample), written, in_c):
        np.testing.assert_array_equal(outputs, expected)


def test_any_scale_is_within_a_step_of_qonnx():
    graph = with_batch_norms()
    sample = random_inputs(graph)
    np.testing.assert_allclose(run(streamed(graph), sample), run_qonnx(to_model(graph), sample), 0, 1.01 * 3 / 2**12)


@pytest.mark.parametrize("network", [with_exact_ties, with_batch_norms])
def test_both_back_ends_are_exact(network):
    assert_simulates(project_of(network(), cycles=10**6))
    assert_runs(
        randomly_folded(network(), 0, VERILOG)
        if network is with_batch_norms
        else project_of(network(), VERILOG, cycles=10**6)
    )
