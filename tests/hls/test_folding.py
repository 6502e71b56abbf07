"""The choice of PE and SIMD."""

import itertools

import numpy as np
import pytest

import graphrewrite
from graphrewrite.core.errors import RequestError
from graphrewrite.generators.dataflow.design import Hardware, fits
from graphrewrite.generators.dataflow.elimination import Factor, minimize
from graphrewrite.generators.dataflow.folding import USUAL_DEPTH, Choices, lanes_then_area
from graphrewrite.generators.dataflow.resources import PARTS
from graphrewrite.generators.hls.estimates import ESTIMATOR
from graphrewrite.importers.onnx.reader import from_model
from graphrewrite.ops.binary import add
from tests.support.hls import assert_simulates, project_of, randomly_folded
from tests.support.layers import Layers
from tests.support.qonnx import qonnx_path
from tests.support.random_qonnx import random_qonnx


@pytest.fixture(scope="module")
def tfc():
    return graphrewrite.load(qonnx_path("TFC_1W1A"))


def foldings(project):
    return {option.layer.name: option.folding for option in project.design.hardware.layers if option.mac_lanes}


@pytest.mark.parametrize("seed", range(10))
def test_elimination_finds_the_least_sum(seed):
    random = np.random.default_rng(seed)
    lengths = random.integers(1, 4, 7)
    pairs = [(variable, (variable + 1) % 7) for variable in range(7)] + [
        tuple(random.permutation(7)[:2]) for _ in range(4)
    ]
    factors = [Factor(pair, random.random(lengths[list(pair)])) for pair in pairs]

    def cost(choice):
        return sum(factor.costs[tuple(choice[variable] for variable in factor.variables)] for factor in factors)

    assert cost(minimize(factors)) == pytest.approx(min(map(cost, itertools.product(*map(range, lengths)))))


def test_no_pinned_design_of_a_residual_block_is_cheaper():
    layers, cycles = Layers(), 12
    x = layers.fully_connected(layers.input(2, 3), 4)
    netlist = project_of(layers.build.graph(add(x, layers.fully_connected(x, 4)))).design.netlist

    def price(pins):
        options = Choices(netlist.layers, pins, ESTIMATOR).best(cycles, lanes_then_area)
        words = [o.lanes[1] * stream.element.bits for o in options for stream in o.layer.outputs if not stream.port]
        fifos = sum(ESTIMATOR.fifo(USUAL_DEPTH, bits).area for bits in words)
        return fifos + sum(lanes_then_area(o.cost, o.mac_lanes) for o in options)

    inner = netlist.layers[1:-1]
    fast = [[folding for folding in layer.foldings() if layer.cycles(folding) <= cycles] for layer in inner]
    names = [layer.name for layer in inner]
    assert price({}) == min(price(dict(zip(names, choice, strict=True))) for choice in itertools.product(*fast))


def test_tfc_needs_922_lanes_for_64_cycles(tfc):
    assert sum(pe * simd for pe, simd in foldings(project_of(tfc, cycles=64)).values()) == 922


def test_frames_per_second_follow_the_clock(tfc):
    assert foldings(project_of(tfc, fps=1e6, clock_mhz=250)) == foldings(project_of(tfc, cycles=250))


def test_a_pin_holds(tfc):
    name = next(iter(foldings(project_of(tfc, cycles=64))))
    assert foldings(project_of(tfc, cycles=64, folding={name: (16, 49)}))[name] == (16, 49)


def test_a_part_gets_the_fastest_design_that_fits():
    graph = graphrewrite.load(qonnx_path("kws_mlp_w3a3"))
    small, large = (project_of(graph, part=part).design for part in ("xc7z020", "XCZU28DR-ffvg1517-2-e"))
    assert fits(small.hardware, PARTS["xc7z020"]) and large.hardware.timing.interval < small.hardware.timing.interval
    faster = Choices(small.netlist.layers, {}, ESTIMATOR).best(small.hardware.timing.interval - 1, lanes_then_area)
    assert not fits(Hardware(faster, ESTIMATOR), PARTS["xc7z020"])
    with pytest.raises(RequestError, match="xc7z020clg400-1 has room for"):
        project_of(graph, part="xc7z020", cycles=large.hardware.timing.interval)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cycles": 1}, r"no design takes 1 cycles a frame: layer 'MatMul_\d+' needs \d+ at its widest"),
        ({"cycles": 64, "folding": {"MatMul_16": (1, 1)}}, "needs 50176 as it is pinned"),
        ({"folding": {"MatMul_16": (5, 1)}}, "PE is one of 1, 2, 4, 8"),
        ({"folding": {"matmul_16x": (1, 1)}}, "did you mean MatMul_16"),
        ({"part": "zynq [exec]"}, "no part"),
        ({"part": "xczu9eg-ffvb1156-2-e"}, "give --cycles or --fps"),
        ({"fps": float("nan")}, "--fps must be a positive number"),
        ({"name": "../x"}, "must be a letter"),
    ],
)
def test_requests_that_cannot_be_met(tfc, options, cause):
    with pytest.raises(RequestError, match=cause):
        project_of(tfc, **options)


def test_a_design_that_is_timed_in_batches_keeps_its_schedule(monkeypatch):
    monkeypatch.setattr("graphrewrite.generators.dataflow.timing._BATCHES_IN_ALL", 200)
    assert_simulates(randomly_folded(from_model(random_qonnx(7)), 7))
