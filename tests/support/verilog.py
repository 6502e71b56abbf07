"""Simulates designs in RTL, and holds them to the executor and the cycle model."""

from graphrewrite.core.builder import random_inputs
from graphrewrite.core.types import DType
from graphrewrite.generators.verilog.target import VERILOG
from graphrewrite.ops.qonnx import scaled
from tests.support.hls import assert_exact, keeps_schedule
from tests.support.qonnx import Quantized


def small_network():
    build = Quantized()
    x = build.conv(scaled(build.input(1, 1, 5, 5, dtype=DType.of("uint2"))), 4, 3, (2, 2))
    return build.graph(build.dense(x, 3, (2, None)))


def assert_runs(project, samples=None, frames=3):
    """It is bit-exact at full speed, under stalls and across a reset, and as fast as reported. Returns the outputs."""
    graph, hardware = project.design.partition.graph, project.design.hardware
    samples = samples or [random_inputs(graph, seed) for seed in range(frames)]
    with VERILOG.simulator(project) as compiled:
        free = compiled.run(samples)
        disturbed = compiled.run(samples, stalls=60, reset=free.frame_ends[0] * 3 // 4)
        measured = compiled.measured()
    for trace in (free, disturbed):
        assert_exact(graph, samples, trace)
    assert keeps_schedule(free, hardware)
    assert abs(measured["measured_interval_cycles"] - hardware.timing.interval) <= hardware.timing.interval / 100
    return free.outputs
