"""What a group of layers in stripes keeps in RAM, and what it does with the bytes that are idle."""

import random

import pytest

import graphrewrite
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.target import TARGETS
from graphrewrite.generators.c.plan.lines import lay_out
from graphrewrite.generators.c.plan.planner import make_plan
from graphrewrite.generators.c.plan.spare_stripes import within_room
from graphrewrite.generators.c.plan.spending import keeps_code, offers
from graphrewrite.generators.c.plan.stripes import Stripes
from graphrewrite.ops.movement import reshape
from tests.support.c import assert_matches_executor, compile_c
from tests.support.layers import Layers
from tests.support.networks import Networks

PORTABLE = ("-O1", "-DGRAPHREWRITE_PORTABLE")


def groups_of(graph):
    plan = make_plan(TARGETS["cortex-m4"].select(graph).program(), "min", False, 0.5)
    return [task.stripes for task in plan.schedule.tasks if task.stripes]


def least(graph):
    return {"least_ram": True, "row_input": graph.input_names}


def assert_no_row_is_lost(stripes):
    """Each byte of the workspace is labelled with the byte of the tensor that it holds."""
    memory, held = [None] * stripes.workspace_bytes, {}
    for step in lay_out(stripes, 0.5):
        stage = step.piece.stage
        for destination, source, size in step.slides:
            memory[destination : destination + size] = memory[source : source + size]
        memory[step.scratch : step.scratch + stage.call.kernel.scratch] = [None] * stage.call.kernel.scratch
        if step.weights and not step.weights.in_output:
            memory[step.weights.offset : step.weights.offset + stage.weights_bytes] = [None] * stage.weights_bytes

        def check(spans, origins=step.origins):
            for tensor, span in spans.items():
                assert all(memory[origins[tensor] + byte] == (tensor, byte) for byte in span)

        check(held)
        for byte in step.piece.filled:
            memory[step.origins[stage.output] + byte] = (stage.output, byte)
        held |= {tensor: rest for tensor, rest in step.piece.left.items() if tensor in stripes.inner}
        check(held)
        assert len(memory) == stripes.workspace_bytes


@pytest.mark.parametrize("seed", range(8))
def test_no_slide_scratch_or_result_hits_rows_that_are_needed(seed):
    groups = groups_of(Networks(seed).network()) or groups_of(Networks(seed).mobile_net(blocks=2, size=16))
    assert groups
    for stripes in groups:
        assert_no_row_is_lost(stripes)
        room = stripes.workspace_bytes + random.Random(seed).randrange(2000)
        roomy = within_room(stripes, room, 0.5)
        assert roomy.workspace_bytes <= room
        assert_no_row_is_lost(roomy)


@pytest.mark.parametrize("flags", [("-O2",), PORTABLE])
def test_a_chain_takes_its_halos_and_one_more_row(flags):
    build = Networks()
    image = build.image(24, 9, 1)
    x = build.conv(image, 32)
    for _ in range(3):
        x = build.conv(build.depthwise(x), 32)
    graph = NNGraph([image], [build.mean(x)])
    row, scratch_and_sums = 9 * 32, 400
    assert compile_c(graph, "cortex-m4", **least(graph)).report["arena_bytes"] <= (3 * 2 + 1) * row + scratch_and_sums
    assert_matches_executor(graph, "cortex-m4", flags=flags, **least(graph))


@pytest.mark.parametrize(("columns", "channels", "flags"), [(38, 1, ("-O2",)), (27, 2, PORTABLE)])
def test_large_windows_slide_along_widened_rows(columns, channels, flags, monkeypatch):
    # Whether they pay is a matter of estimates, which this test leaves out.
    widened = property(lambda stripes: 1 if any(stage.call.kernel.widened for stage in stripes.stages) else 100)
    monkeypatch.setattr(Stripes, "cost", widened)
    layers = Layers(4)
    y = layers.conv(layers.input(1, 14, columns, channels), 24, (9, 8), strides=(2, 1))
    graph = layers.build.graph(layers.fully_connected(reshape(y, (1, y.size)), 6))
    kernels = [layer["kernel"] for layer in compile_c(graph, "cortex-m4", **least(graph)).report["layers"]]
    assert kernels[2].startswith("planar_convolution")
    assert_matches_executor(graph, "cortex-m4", flags=flags, **least(graph))


def test_the_least_ram_has_no_widened_rows_without_row_input():
    layers = Layers(4)
    x = layers.conv(layers.input(1, 30, 44, 1), 2, (3, 3))
    graph = layers.build.graph(layers.conv(layers.conv(x, 24, (9, 8)), 2, strides=(2, 2)))
    calls = [stage.call for stripes in groups_of(graph) for stage in stripes.stages]
    assert "Pad" in [call.kind for call in calls]
    assert not any(call.kernel.widened for call in calls)


def test_a_layer_in_stripes_gets_a_faster_kernel_where_ram_is_spare():
    layers = Layers(5)
    y = layers.conv(layers.input(1, 40, 40, 1), 8, (10, 8), strides=(2, 2))
    graph = layers.build.graph(layers.fully_connected(reshape(y, (1, y.size)), 4))
    smallest = compile_c(graph, "cortex-m4", least_ram=True).report["arena_bytes"]
    tight, roomy = (assert_matches_executor(graph, "cortex-m4", ram=ram).time for ram in (smallest, smallest + 800))
    assert "stripe_rows" in compile_c(graph, "cortex-m4", ram=smallest + 800).report["layers"][0]
    assert roomy < 0.9 * tight


def residual_network():
    build = Networks()
    image = build.image(16, 16, 3)
    x = build.conv(image, 16, (3, 3))
    x = build.add(x, build.conv(build.conv(x, 16, (3, 3)), 16, (3, 3)))
    x = build.add(build.conv(build.conv(x, 32, (3, 3), stride=2), 32, (3, 3)), build.conv(x, 32, stride=2))
    return NNGraph([image], [build.mean(x)])


def test_a_larger_budget_is_not_slower():
    """The second has room for kernels that take too much flash, and the third for whole tensors but no weights."""
    graph = residual_network()
    first, *larger = (
        graphrewrite.profile(graph, "cortex-m4", ram=ram, row_input=graph.input_names)["modelled_cycles"]
        for ram in (5000, 5500, 6500)
    )
    assert max(larger) < 1.02 * first


def test_a_group_uses_spare_ram_where_no_flash_is_spare():
    plan = make_plan(TARGETS["cortex-m4"].select(residual_network()).program(), "min", False, 0.5)
    offered = offers(plan.schedule, plan.arena_bytes + 4000, False, 0.5)
    assert {keeps_code(plan, offer) for offer in offered if offer.task.stripes} == {False, True}


def test_weights_wait_in_output_rows_that_are_yet_to_be_written():
    build = Networks()
    image = build.image(32, 24, 4)
    graph = NNGraph([image], [build.conv(build.depthwise(build.conv(image, 48)), 8)])
    found = [step.weights for stripes in groups_of(graph) for step in lay_out(stripes, 0.5) if step.weights]
    assert {each.copied for each in found if each.in_output} == {False, True}
    assert_matches_executor(graph, "cortex-m4", least_ram=True)


@pytest.mark.parametrize(
    ("scheme", "target", "pads"),
    [
        ("int8", "cortex-m4", "same"),
        ("int16x8", "cortex-m4", ((7, 0), (0, 2))),
        ("float32", "generic", ((0, 6), (3, 1))),
    ],
)
def test_few_channels_are_read_from_rows_that_hold_their_border(scheme, target, pads):
    layers = Layers(1, scheme)
    y = layers.conv(layers.input(1, 30, 17, 1), 6, (5, 7), strides=(2, 1), pads=pads)
    graph = layers.build.graph(layers.fully_connected(reshape(y, (1, y.size)), 5))
    assert "Pad" in [layer["kind"] for layer in compile_c(graph, target, **least(graph)).report["layers"]]
    assert_matches_executor(graph, target, **least(graph))
