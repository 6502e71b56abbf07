import random
import re

import pytest

from graphrewrite.core.errors import RequestError
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.target import TARGETS
from graphrewrite.core.types import Layout
from graphrewrite.generators.c.plan.planner import make_plan
from graphrewrite.ops.movement import PadParameters, concat, reshape, sliced, split
from graphrewrite.ops.pooling import AveragePoolParameters, pool
from tests.support.c import assert_matches_executor, assert_outputs_match, compile_c, random_samples, run_compiled
from tests.support.layers import Layers
from tests.support.networks import Networks


def arena(graph, target="generic", **options):
    return compile_c(graph, target, **options).report["arena_bytes"]


def kinds(graph):
    return [layer["kind"] for layer in compile_c(graph).report["layers"]]


def assert_right_within_a_random_budget(seed, target):
    graph = Networks(seed).network()
    whole, least = compile_c(graph, target).report, arena(graph, target, least_ram=True)
    assert least <= whole["live_bytes_bound"] <= whole["arena_bytes"]
    chance = random.Random(seed)
    budget = chance.choice([least, chance.randint(least, whole["arena_bytes"]), None])
    compiled = compile_c(graph, target, ram=budget)
    assert compiled.report["arena_bytes"] <= (budget or whole["arena_bytes"])
    samples = random_samples(graph, 2)
    assert_outputs_match(graph, samples, run_compiled(compiled, samples, flags=("-O0",)).outputs)


@pytest.mark.parametrize("seed", range(16))
def test_random_networks_are_right_within_random_budgets(seed):
    assert_right_within_a_random_budget(seed, "generic" if seed % 4 else "cortex-m4")


def test_a_budget_that_is_too_small_is_told_the_least_and_its_layers():
    graph = Networks().mobile_net(blocks=2, size=32)
    least = arena(graph, least_ram=True)
    with pytest.raises(RequestError, match=rf"the smallest takes {least}, set by the layers? '"):
        compile_c(graph, ram=least - 1)
    assert arena(graph, ram=least) == least


def test_the_least_can_be_asked_for_where_a_faster_kernel_has_lowered_it():
    layers = Layers()
    y = reshape(layers.conv(layers.input(1, 11, 3, 5), 2, (4, 2), strides=(2, 1), pads=((3, 0), (0, 1))), (1, 36))
    for _ in range(5):  # Their weights make the flash that may be spent large enough.
        y = layers.fully_connected(y, 64)
    graph = layers.build.graph(y)
    owned = {"caller_owns": graph.input_names}
    least = arena(graph, "cortex-m4", least_ram=True, **owned)
    assert arena(graph, "cortex-m4", ram=least, **owned) == least
    with pytest.raises(RequestError, match=f"takes {least},"):
        compile_c(graph, "cortex-m4", ram=least - 1, **owned)


def test_the_least_keeps_no_room_for_the_kernels_of_stripes_that_it_does_without():
    layers = Layers()
    y = layers.conv(layers.input(1, 24, 22, 1), 32, (3, 3))
    graph = layers.build.graph(PadParameters(((0, 0), (1, 0), (0, 0), (0, 0)))(y))
    least = arena(graph, "cortex-m4", least_ram=True, row_input=graph.input_names)
    with pytest.raises(RequestError, match=f"takes {least},"):
        compile_c(graph, "cortex-m4", ram=least - 1, row_input=graph.input_names)


@pytest.mark.parametrize("target", ["generic", "cluster"])
def test_inputs_that_nothing_reads_count_towards_the_least(target):
    build = Networks()
    image, unused = build.image(8, 4, 4), build.image(32, 32, 4, name="unused")
    graph = NNGraph([image, unused], [build.mean(build.conv(image, 32))])
    assert arena(graph, target, least_ram=True) >= image.size + unused.size
    with pytest.raises(RequestError, match="set by the inputs and outputs"):
        compile_c(graph, target, ram=unused.size)


@pytest.mark.parametrize("head", ["mean", "dense", "pool"])
def test_a_large_tensor_before_a_reducing_layer_never_exists(head):
    build = Networks()
    image = build.image(24, 8, 3)
    wide = build.inverted_residual(build.conv(image, 32, (3, 3)), 32, expansion=2)
    all_but_a_row = pool(AveragePoolParameters, wide, (23, 8), layout=Layout.NHWC, strides=2)
    graph = NNGraph([image], [{"mean": build.mean(wide), "dense": build.dense(wide, 3), "pool": all_but_a_row}[head]])
    assert arena(graph, least_ram=True) < wide.size
    assert_matches_executor(graph, least_ram=True)


def test_a_long_signal_goes_in_few_pieces():
    build = Networks()
    x = signal = build.image(4000, 1, 1)
    for dilation in (1, 2, 4):
        x = build.conv(x, 8, (3, 1), dilation=dilation)
    graph = NNGraph([signal], [build.mean(x)])
    compiled = compile_c(graph, least_ram=True)
    assert compiled.report["arena_bytes"] < 1.5 * signal.size
    tasks = make_plan(TARGETS["generic"].select(graph).program(), "min", False, 0.5).schedule.tasks
    assert sum(len(task.stripes.pieces) for task in tasks if task.stripes) in range(1, 1100)
    assert_matches_executor(graph, least_ram=True)


def test_a_larger_budget_buys_speed():
    graph = Networks().mobile_net(blocks=2, size=32)
    least, whole = arena(graph, "cortex-m4", least_ram=True), arena(graph, "cortex-m4")
    times = [assert_matches_executor(graph, "cortex-m4", ram=ram).time for ram in (least, (least + whole) // 2)]
    assert times[0] > times[1]


def test_a_chain_runs_in_little_more_than_one_tensor():
    build = Networks()
    x = image = build.image(32, 16, 16)
    for _ in range(4):
        x = build.conv(build.depthwise(x), 16)
    graph = NNGraph([image], [x])
    report = compile_c(graph).report
    assert report["arena_bytes"] <= 1.02 * report["live_bytes_bound"] < 1.1 * image.size
    assert_matches_executor(graph)


def test_branches_are_ordered_for_memory():
    build = Networks()
    image = build.image(16, 16, 4)
    lasting, brief = build.conv(image, 32), build.conv(build.conv(image, 64), 1)
    graph = NNGraph([image], [lasting, brief])
    assert arena(graph) < 16 * 16 * (64 + 32)
    assert_matches_executor(graph)


def test_reshapes_joins_splits_and_slices_are_views():
    build = Networks()
    image = build.image(8, 4, 4)
    top, bottom = split(concat([build.conv(image, 8), build.conv(image, 8, (3, 3))], 1), 1, (10, 6))
    middle = reshape(sliced(top, slice(None), slice(2, 8)), (1, 12, 2, 8))
    graph = NNGraph([image], [build.conv(middle, 2), build.conv(bottom, 2)])
    assert all(kind.startswith("Conv") for kind in kinds(graph))
    assert_matches_executor(graph)


def test_layers_write_their_channels_of_a_join_directly():
    build = Networks()
    image = build.image(8, 8, 4)
    graph = NNGraph([image], [concat([build.conv(image, 16), build.conv(image, 24, (3, 3))], 3)])
    assert "Concat" not in kinds(graph)
    assert_matches_executor(graph)


def test_the_report_places_every_buffer_in_the_arena():
    report = compile_c(Networks().mobile_net(blocks=3, size=32)).report
    ends = [buffer["offset"] + buffer["bytes"] for buffer in report["buffers"]]
    assert report["arena_bytes"] - 32 <= max(ends) <= report["arena_bytes"]
    assert all(0 <= buffer["first"] <= buffer["last"] < len(report["layers"]) for buffer in report["buffers"])


def test_kept_inputs_are_never_written():
    build = Networks()
    image = build.image(8, 8, 8)
    graph = NNGraph([image], [build.depthwise(build.conv(image, 8))])
    compiled = compile_c(graph, keep_inputs=True)
    assert re.search(r"model_input.*?arena \+ 0;", compiled.files["model.c"], re.DOTALL)
    assert sorted(buffer["offset"] for buffer in compiled.report["buffers"])[1] >= image.size
    assert_matches_executor(graph, keep_inputs=True)
