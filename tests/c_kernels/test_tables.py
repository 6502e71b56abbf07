"""A target's own kernels and microkernels are its alone."""

import numpy as np
import pytest
from attrs import evolve

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Declined
from graphrewrite.generators.c.cpu import Cpu
from graphrewrite.generators.c.kernel import COUNT, Kernel, KernelTable, portable_kernels
from graphrewrite.generators.c.kernels.nests.dense import convolution
from graphrewrite.generators.c.microkernels.portable import portable_dense
from graphrewrite.generators.c.microkernels.table import Microkernels
from graphrewrite.generators.c.source import Definition
from graphrewrite.generators.c.target import ProcessorTarget
from graphrewrite.ops.activation import TanhParameters, relu
from graphrewrite.ops.arithmetic import Unary
from graphrewrite.ops.binary import AddParameters, add, mul
from graphrewrite.ops.convolution import ConvParameters
from tests.support.c import assert_matches_executor, compile_c
from tests.support.layers import Layers

TREBLE = "static void treble(const float *x, float *y, int n) { while (n--) y[n] = 3 * x[n]; }"


class Treble(Unary):
    def compute(self, x):
        return np.asarray(3 * x)


def test_a_kernel_serves_only_the_target_that_has_it():
    own = KernelTable()

    @own.add(Treble)
    def treble(layer):
        return Kernel(Definition("treble", TREBLE), [*layer.inputs, *layer.outputs, COUNT])

    build, cpu = Builder(), Cpu("mine", kernels=own)
    graph = build.graph(Treble()(build.input(2, 5)))
    assert_matches_executor(graph, cpu)
    assert ProcessorTarget("other", evolve(cpu, kernels=KernelTable())).refusals(graph)


@pytest.mark.parametrize(
    ("fused", "ending", "kinds"),
    [
        (False, lambda x, y: relu(y), ["Conv", "Relu"]),
        (True, lambda x, y: relu(y), ["Conv+Relu"]),
        (False, lambda x, y: relu(add(relu(y), x)), ["Conv", "Relu", "Add+Relu"]),
        (True, lambda x, y: add(relu(y), x), ["Conv+Relu", "Add"]),
    ],
)
def test_fusion_hides_no_layer_from_a_targets_kernel(fused, ending, kinds):
    own, layers = KernelTable(), Layers()
    own.add(ConvParameters, fused=fused)(convolution)
    x = layers.input(1, 3, 3, 8)
    graph, cpu = layers.build.graph(ending(x, layers.conv(x, 8))), Cpu("mine", kernels=own)
    assert [row["kind"] for row in ProcessorTarget("mine", cpu).select(graph).kernels()] == kinds
    assert_matches_executor(graph, cpu)


@pytest.mark.parametrize(("merges", "kinds"), [(False, ["Tanh", "Mul+Add"]), (True, ["Tanh+Mul+Add"])])
def test_a_targets_kernel_keeps_its_layer_out_of_a_shared_loop(merges, kinds):
    own, build = KernelTable(), Builder()
    own.add(TanhParameters, merges=merges)(portable_kernels().select)
    y = TanhParameters()(x := build.input(2, 5))
    graph, cpu = build.graph(add(mul(y, x), y)), Cpu("mine", kernels=own)
    assert [row["kind"] for row in ProcessorTarget("mine", cpu).select(graph).kernels()] == kinds
    assert_matches_executor(graph, cpu)


def test_a_targets_kernel_gets_a_residual_add():
    own, layers = KernelTable(), Layers()
    own.add(AddParameters)(portable_kernels().select)
    x = layers.input(1, 3, 3, 8)
    target = ProcessorTarget("mine", Cpu("mine", kernels=own))
    assert [row["kind"] for row in target.select(layers.build.graph(add(layers.conv(x, 8), x))).kernels()] == [
        "Conv",
        "Add",
    ]


def test_a_microkernel_that_declines_passes_the_layer_on():
    def picky(filters, pixels, groups):
        raise Declined("it takes nothing")

    def wide(filters, pixels, groups):
        return portable_dense(filters, pixels, groups, most_pixels=3)

    layers = Layers()
    graph = layers.build.graph(layers.conv(layers.input(1, 3, 3, 8), 8))
    for dense, name in [((picky, wide), "dense_3x4"), ((picky,), "dense_2x4")]:
        assert name in compile_c(graph, Cpu("mine", microkernels=Microkernels(dense=dense))).files["model_kernels.h"]


def test_a_deferred_definition_is_written_once_and_only_when_read():
    written = []

    def write():
        written.append(Definition("f", "static void f(void) {}", headers=["math.h"]))
        return written[-1]

    deferred = Definition.deferred(write)
    assert not written
    assert (deferred.name, deferred.headers) == ("f", ["math.h"])
    assert [deferred] == written
