"""Weights with few distinct values are stored as indices where flash is short, and results don't change."""

import math

import numpy as np
import pytest

from graphrewrite.core.errors import FlashError, RequestError
from graphrewrite.core.footprint import HAS_CODEBOOKS
from graphrewrite.core.target import TARGETS, CompileOptions
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT8, QType
from graphrewrite.ops.binary import AddParameters
from graphrewrite.ops.reduction import ReduceMeanParameters
from graphrewrite.ops.softmax import SoftmaxParameters
from tests.c_planning.test_target_files import target_of
from tests.support.c import assert_matches_executor, compile_c
from tests.support.layers import Layers


def clustered(layers, y, count):
    """The layer with weights of so many values, among them 0 and the ends of int8."""
    x, weights, bias = y.draft.operands
    others = layers.random.choice([*range(-126, 0), *range(1, 127)], count - 2, replace=False)
    values = np.array([0, 127, *others]) if count > 3 else np.arange(count) - 1
    qtype = QType.of(INT8, np.full(weights.shape[0], 1 / 127 / math.sqrt(weights.size / weights.shape[0])), axis=0)
    return y.node(x, constant(layers.random.choice(values, weights.shape), qtype=qtype), bias)


def network(format="int8", counts=(64, 8, 32, 3)):
    """Channels and depths leave records and steps unfilled, and the last two layers take several tiles."""
    layers = Layers(3, format)
    x = clustered(layers, layers.conv(layers.input(1, 9, 6, 9), 20, (3, 3)), counts[0])
    y = clustered(layers, layers.conv(x, 20, (3, 3)), counts[1])
    y = AddParameters(qtype=layers.qtype())(y, x)
    y = clustered(layers, layers.conv(y, 37, (3, 3), strides=(2, 2)), counts[2])
    return layers.build.graph(y, clustered(layers, layers.fully_connected(layers.input(1, 403), 21), counts[3]))


def marked(graph):
    graph.metadata[HAS_CODEBOOKS] = True
    return graph


def coded_layers(report):
    return sum(layer["kernel"].startswith("with_codebook") for layer in report["layers"])


def least_flash(graph, target="cortex-m4", **options):
    return TARGETS.find(target).footprint(graph, CompileOptions(**options)).total


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m0plus", "cortex-m55", "rv32imc", "cluster"])
def test_each_target_decodes_into_its_own_records(target):
    plain, coded = (compile_c(graph, target).report for graph in (network(), marked(network())))
    assert (coded_layers(plain), coded_layers(coded)) == (0, 4)
    assert coded["weights_bytes"] < 0.7 * plain["weights_bytes"]
    assert_matches_executor(marked(network()), target)


@pytest.mark.parametrize("options", [{"least_ram": True}, {"ram": 30_000}, {"ram": (3000, 6000)}])
def test_codebooks_keep_to_the_ram(options):
    graph = marked(network("int16x8" if options.get("least_ram") else "int8", (16, 4, 2, 16)))
    assert coded_layers(compile_c(graph, "cortex-m4", **options).report) == 4
    assert_matches_executor(graph, "cortex-m4", **options)


def test_external_weights_are_fetched_as_indices(tmp_path):
    target = target_of(tmp_path, 'blocks = "generic"\n[external]')
    plain, coded = (compile_c(graph, target).report for graph in (network(), marked(network())))
    assert coded["external_bytes"] < 0.7 * plain["external_bytes"]
    assert_matches_executor(marked(network()), target)


def test_a_budget_takes_no_more_speed_than_it_must():
    graph = network()
    least = least_flash(graph)
    tight, between = (compile_c(graph, "cortex-m4", max_flash=least + more).report for more in (0, 6000))
    assert tight["flash_bytes"] <= least and between["flash_bytes"] <= least + 6000
    assert coded_layers(tight) == 4 > coded_layers(between) > 0
    assert "To fit the flash" in tight["notes"][0]
    with pytest.raises(FlashError, match=f"takes {least} bytes"):
        compile_c(graph, "cortex-m4", max_flash=least - 1)


@pytest.mark.parametrize("target", ["cortex-m4", "rv32imc"])
def test_small_code_gives_the_same_results(target):
    layers = Layers(2)
    x = layers.conv(layers.input(1, 7, 7, 12), 12, (3, 3), groups=12)
    y = AddParameters(qtype=layers.qtype())(layers.conv(x, 12, (3, 3)), x)
    pooled = ReduceMeanParameters((1, 2), qtype=layers.qtype())(y)
    shares = SoftmaxParameters(1, qtype=QType.of(INT8, 1 / 256, -128))(layers.input(3, 10, scale=0.2))
    graph = layers.build.graph(pooled, shares)
    least = least_flash(graph, target)
    assert least < 0.8 * compile_c(graph, target, max_flash=1 << 20, least_ram=True).report["flash_bytes"]
    assert_matches_executor(graph, target, max_flash=least)


def test_a_lack_of_ram_for_decoding_is_named():
    layers = Layers()
    graph = layers.build.graph(clustered(layers, layers.fully_connected(layers.input(1, 2000), 16), 8))
    with pytest.raises(RequestError, match="20000, and with smaller code and weights no schedule fits in 2500"):
        compile_c(graph, "cortex-m4", max_flash=20_000, ram=2500)


def test_tiles_shrink_to_one_record_where_ram_is_short():
    layers = Layers()
    graph = layers.build.graph(clustered(layers, layers.fully_connected(layers.input(1, 100), 64), 8))
    least = compile_c(graph, "cortex-m4", least_ram=True, max_flash=5000).report["arena_bytes"]
    assert least < 1500
    assert_matches_executor(graph, "cortex-m4", ram=least, max_flash=5000)
    assert coded_layers(compile_c(marked(graph), "cortex-m4", ram=least).report) == 1


def test_small_code_alone_serves_where_no_record_fits_the_ram():
    layers = Layers()
    y = clustered(layers, layers.fully_connected(layers.input(1, 2000), 16), 8)
    graph = layers.build.graph(AddParameters(qtype=layers.qtype())(y, layers.input(1, 16)))
    least = least_flash(graph, ram=2500)
    report = compile_c(graph, "cortex-m4", ram=2500, max_flash=least).report
    assert coded_layers(report) == 0 and "To fit the flash" in report["notes"][0]
