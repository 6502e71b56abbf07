"""The model of the Cortex-M7's and the M55's pipelines, and the order that the scheduler finds for them."""

import pytest
from attrs import evolve

from graphrewrite.core.target import TARGETS
from graphrewrite.generators.c.running.harness import Settings, workshop
from graphrewrite.generators.c.targets.cortex_m7.dual_issue import dual_issue
from graphrewrite.generators.c.targets.cortex_m55.timings import scheduled
from graphrewrite.generators.c.thumb.operations import decode
from tests.support.c import assert_outputs_match, compile_c, random_samples
from tests.support.layers import Layers
from tests.support.llvm_mca import llvm_mca_cycles


def lines(listing):
    return [line.strip() for line in listing.split(";")]


@pytest.mark.parametrize(
    ("line", "reads", "writes"),
    [
        ("add r0, r1, lsl #2", "r0 r1", "r0"),
        ("subs r6, #1", "r6", "r6 flags"),
        ("movt r3, #7", "r3", "r3"),
        ("sel r0, r1, r2", "r1 r2 ge", "r0"),
        ("ldrd r0, ip, [sp, #8]", "sp", "r0 r12"),
        ("vpush {d8-d9}", "s16 s17 s18 s19", ""),
        ("vmlaldava.s16 r0, r1, q0, q0", "r0 r1 s0 s1 s2 s3", "r0 r1"),
        ("vmov r0, r1, d1", "s2 s3", "r0 r1"),
        ("vmov d1, r0, r1", "r0 r1", "s2 s3"),
    ],
)
def test_what_an_instruction_reads_and_writes(line, reads, writes):
    operation = decode(line)
    assert {*operation.reads, *operation.address} == set(reads.split())
    assert set(operation.writes) == set(writes.split())


def test_loads_and_products_take_turns():
    listing = lines("vldrb.u8 q0, [r1]; vldrb.u8 q1, [r3]; vmladava.s8 r0, q0, q2; vmladava.s8 r2, q1, q2")
    assert [line[:4] for line in scheduled(listing)] == ["vldr", "vmla", "vldr", "vmla"]


@pytest.mark.parametrize(
    ("scheduler", "listing"),
    [
        (scheduled, "vmul.i32 q0, q0, q0; vstrw.32 q0, [r0]; vldrw.u32 q1, [r1]; vmul.i32 q1, q1, q1"),
        (scheduled, "vmul.i32 q0, q0, q0; vpstt; vstrbt.32 q0, [r0]; vstrbt.32 q1, [r1]; vctp.32 r2"),
        (dual_issue, "mul r0, r0, r0; tst r0, r1; it eq; subeq r2, r2, #1; subs r3, #1"),
        (dual_issue, "mul r0, r0, r0; ssub16 r1, r0, r2; sel r0, r0, r2; ssub16 r3, r4, r5"),
        (dual_issue, "mul r0, r0, r0; add r0, r0, r0; 1:; mov r1, #0"),
        (dual_issue, "mul r0, r0, r0; add r0, r0, r0; umaal r4, r5, r6, r7; mov r1, #0"),
    ],
)
def test_nothing_passes_a_store_a_condition_a_label_or_an_unknown_instruction(scheduler, listing):
    assert scheduler(lines(listing)) == lines(listing)


@pytest.mark.parametrize(("target", "most"), [("cortex-m7", (0.7, 0.8, 2.1)), ("cortex-m55", (0.17, 0.2, 0.95))])
def test_cycles_agree_with_llvm_mca_and_scheduling_saves_some(target, most):
    layers = Layers(5)
    x = layers.conv(layers.conv(layers.input(1, 8, 10, 32), 48, (3, 3)), 40)
    graph = layers.build.graph(layers.conv(x, 40, (3, 3), groups=40))
    cpu, samples = TARGETS.find(target).cpu, random_samples(graph, 1)
    with workshop(compile_c(graph, evolve(cpu, scheduler=None)), Settings(per_layer=True)) as shop:
        shop.run(samples)
        unscheduled = shop.layer_cycles(cpu.flash)
    with workshop(compile_c(graph, cpu), Settings(per_layer=True)) as shop:
        assert_outputs_match(graph, samples, shop.run(samples).outputs)
        cycles, oracle = shop.layer_cycles(cpu.flash), llvm_mca_cycles(shop, target)
        for number, layer in enumerate(shop.compiled.report["layers"]):
            assert cycles[number].core == pytest.approx(oracle[number], rel=0.06)
            assert cycles[number].core < min(unscheduled[number].core, most[number] * layer["macs"])
