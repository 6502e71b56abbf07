"""The model of Cortex-M4 cycles."""

import pytest

import graphrewrite
from graphrewrite.core.target import TARGETS
from graphrewrite.core.types import Layout
from graphrewrite.generators.c.running.cycles import Instruction
from graphrewrite.generators.c.targets.cortex_m4.timings import block_cycles
from graphrewrite.ops.activation import SigmoidParameters
from graphrewrite.ops.binary import MulParameters
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters, pool
from graphrewrite.ops.reduction import ReduceMeanParameters
from tests.support.layers import Layers


@pytest.mark.parametrize(
    ("listing", "cycles"),
    [
        ("ldr r0, [r1]; ldr r1, [r2]", 3),
        ("ldr r0, [r1]; ldr r1, [r0]", 4),
        ("ldr r0, [r1, r2]; str r0, [r3, #20]", 3),
        ("ldr r0, [r1, r5]; ldr r1, [r2]; ldr r2, [r3, #4]", 4),
        ("str r0, [r1, r2]; strb r0, [r1], #1", 3),
        ("ldm r0!, {r2, r3, r4}; smlad r8, r2, r5, r8", 5),
        ("ldrd r0, r1, [sp]; ldr r2, [r3]", 5),
        ("vpush {d8-d9}; vfma.f32 s0, s1, s2; vdiv.f32 s0, s1, s2", 22),
    ],
)
def test_timings(listing, cycles):
    assert block_cycles([Instruction(*line.strip().split(" ", 1)) for line in listing.split(";")]) == cycles


@pytest.mark.parametrize("options", [{}, {"least_ram": True}])
def test_a_profile_gives_each_layer_its_own_cycles(options):
    layers = Layers()
    x = layers.input(1, 16, 8, 4)
    for channels, kernel in [(16, (3, 3)), (4, (1, 1)), (24, (3, 3)), (3, (1, 1)), (2, (3, 3))]:
        x = layers.conv(x, channels, kernel)
    profile = graphrewrite.profile(layers.build.graph(x), "cortex-m4", **options)
    assert profile["modelled_cycles"] == sum(layer["modelled_cycles"] for layer in profile["layers"])
    for layer in profile["layers"]:
        # A border only copies, and one LDM or STM takes up to nine cycles.
        most = 2 if layer["kind"] == "Pad" else 1.8
        assert 1.1 < (layer["modelled_cycles"] - layer["flash_stalls"]) / layer["instructions"] < most


@pytest.mark.parametrize("number_format", ["int8", "float32"])
def test_the_planner_estimates_cycles(number_format):
    layers, target = Layers(1, number_format), TARGETS.find("cortex-m4")
    images = [layers.input(1, 9, 12, 24) for _ in range(6)]
    graph = layers.build.graph(
        pool(MaxPoolParameters, images[0], 2, strides=2, layout=Layout.NHWC),
        pool(AveragePoolParameters, images[1], 3, strides=2, layout=Layout.NHWC),
        ReduceMeanParameters((3,), qtype=layers.qtype())(images[2]),
        MulParameters(qtype=layers.qtype())(images[3], images[4]),
        SigmoidParameters(qtype=layers.qtype())(images[5]),
    )
    estimates = {call.name: call.cost for call in target.select(graph).program().calls}
    profiled = {layer["name"]: layer["modelled_cycles"] for layer in graphrewrite.profile(graph, "cortex-m4")["layers"]}
    assert estimates == pytest.approx(profiled, rel=0.25)
