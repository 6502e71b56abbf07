import random
import re

import pytest
from attrs import evolve

from graphrewrite.core.errors import RequestError
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.target import TARGETS
from graphrewrite.core.types import INT8, Layout, QType
from graphrewrite.generators.c.cluster.chip import Chip
from graphrewrite.generators.c.cluster.target import ClusterTarget
from graphrewrite.generators.c.targets.generic import CPU
from graphrewrite.ops.activation import SigmoidParameters
from graphrewrite.ops.movement import sliced
from graphrewrite.ops.pooling import MaxPoolParameters, pool
from tests.support.c import assert_matches_executor, assert_outputs_match, compile_c, random_samples, run_compiled
from tests.support.networks import Networks


def checked_report(graph, target="cluster", sanitizers="address,undefined", **options):
    """The report of a build that gave the right answers on the strict port, and moved no more than it said."""
    compiled = compile_c(graph, target, **options)
    samples = random_samples(graph, 2)
    outcome = run_compiled(compiled, samples, sanitizers=sanitizers, flags=("-O0",))
    assert_outputs_match(graph, samples, outcome.outputs)
    assert compiled.report["l1_bytes"] <= options["l1"]
    assert 0.9 * compiled.report["bytes_moved"] <= outcome.dma_bytes <= compiled.report["bytes_moved"]
    return compiled.report


def assert_right_on_a_random_cluster(seed):
    chance = random.Random(seed)
    target = ClusterTarget("chip", CPU, chip=Chip(external_weights=chance.random() < 0.3))
    l1, cores = chance.choice([2500, 3000, 4096, 8192, 30000]), chance.choice([1, 2, 3, 8])
    checked_report(Networks(seed).network(), target, "address,undefined" if seed % 4 else "thread", l1=l1, cores=cores)


@pytest.mark.parametrize("seed", range(100, 112))
def test_random_networks_are_right_on_random_clusters(seed):
    assert_right_on_a_random_cluster(seed)


def test_input_channels_are_split_where_one_filter_would_not_fit():
    build = Networks()
    image = build.image(5, 3, 301)
    graph = NNGraph([image], [build.dense(image, 7), build.conv(image, 6, (3, 3))])
    report = checked_report(graph, l1=2048, cores=3)
    assert all("inputs" in layer["tile"] for layer in report["layers"])


def test_rows_are_split_where_a_pool_s_window_would_not_fit():
    build = Networks()
    image = build.image(61, 40, 3)
    graph = NNGraph(
        [image], [build.mean(image), pool(MaxPoolParameters, image, (60, 39), layout=Layout.NHWC, strides=2)]
    )
    assert all("inputs" in layer["tile"] for layer in checked_report(graph, l1=2048)["layers"])


def test_tensors_that_fit_stay_in_l1():
    build = Networks()
    image = build.image(16, 16, 8)
    graph = NNGraph([image], [build.inverted_residual(build.conv(image, 8), 8)])
    report = checked_report(graph, l1=64 * 1024)
    assert report["bytes_moved"] <= 2 * image.size + report["weights_bytes"] < report["least_bytes_moved"]


@pytest.mark.parametrize(("target", "cores"), [("cluster", 3), ("pulp", 8)])
def test_layers_run_in_stripes_where_that_saves_traffic(target, cores):
    build = Networks()
    image = build.image(45, 16, 4)
    x = build.conv(build.depthwise(build.conv(image, 12), stride=2), 8)
    y = SigmoidParameters(qtype=QType.of(INT8, 1 / 256, -128))(build.depthwise(x))
    graph = NNGraph([image], [build.add(x, build.conv(y, 8))])
    slow_dma = evolve(TARGETS.find(target).chip, dma_bytes_per_cycle=0.05)
    report = checked_report(graph, ClusterTarget("chip", TARGETS.find(target).cpu, chip=slow_dma), l1=3500, cores=cores)
    assert sum("stripe_rows" in layer for layer in report["layers"]) >= 5
    assert report["bytes_moved"] < 0.5 * report["least_bytes_moved"]
    assert report["arena_bytes"] < 45 * 16 * 12


def test_more_cores_and_more_l1_are_modelled_as_faster():
    graph = Networks().mobile_net(blocks=3, size=48)
    cycles = [
        compile_c(graph, "cluster", l1=l1, cores=cores).report["modelled_cycles"]
        for l1, cores in ((4096, 1), (4096, 8), (65536, 8))
    ]
    assert cycles[0] > 2 * cycles[1] > 2 * cycles[2]


def test_a_layer_that_cannot_be_cut_runs_on_the_controller():
    build = Networks()
    image = build.image(24, 20, 8)
    graph = NNGraph([image], [build.conv(sliced(build.conv(image, 8), slice(None), slice(None, None, -1)), 4, (3, 3))])
    assert any("controller" in note for note in checked_report(graph, l1=4096)["notes"])


def test_too_little_memory_is_told_what_would_do():
    graph = Networks().mobile_net(blocks=1, size=16)
    with pytest.raises(RequestError, match=r"layer '.*' needs \d+ bytes of L1"):
        compile_c(graph, "cluster", l1=64)
    with pytest.raises(RequestError, match=r"the smallest takes \d+"):
        compile_c(graph, "cluster", ram=100)
    with pytest.raises(RequestError, match="from 1 to 64 cores"):
        compile_c(graph, "cluster", cores=0)


def test_the_pthreads_port_gives_the_same_results():
    graph = Networks().mobile_net(blocks=1, size=24)
    assert_matches_executor(graph, "cluster", l1=4096, cores=3, strict_port=False, sanitizers="thread")


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (r"cluster_load_wait\(\);", ""),
        (r"next\.buffer\d = .*", ""),
        (r"\(const int8_t \*\)\(task->l1[^,]*,", "(const int8_t *)model_layer0_conv_clip_weights,"),
    ],
    ids=["no wait", "one buffer", "computes from L2"],
)
def test_the_strict_port_catches_a_faulty_runtime(right, wrong):
    build = Networks()
    image = build.image(256, 8, 8)
    graph = NNGraph([image], [build.conv(image, 8)])
    slow_dma = ClusterTarget("chip", CPU, chip=Chip(dma_bytes_per_cycle=0.5))
    compiled, samples = compile_c(graph, slow_dma, l1=8192), random_samples(graph, 1)
    text, changes = re.subn(right, wrong, compiled.files["model.c"])
    assert changes
    broken = evolve(compiled, files={**compiled.files, "model.c": text})
    with pytest.raises((AssertionError, RequestError), match=r"Mismatched|program failed"):
        assert_outputs_match(graph, samples, run_compiled(broken, samples, flags=("-w",), sanitizers="").outputs)
