"""The model of Cortex-M4 cycles."""

import pytest

import graphrewrite
from graphrewrite.generators.c.running.cycles import Instruction
from graphrewrite.generators.c.targets.cortex_m4.timings import block_cycles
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
        assert 1.1 < (layer["modelled_cycles"] - layer["flash_stalls"]) / layer["instructions"] < 1.8
