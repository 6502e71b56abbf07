"""What the two sides of an equation can say alike."""

import numpy as np
import pytest

from graphrewrite import Builder, ops, optimize, rule
from graphrewrite.testing import check_matcher


@pytest.mark.parametrize(
    "equation",
    [
        "sum(x * a, x * b, *rest) => sum(rest, x * (a + b))",
        "product(Exp(a), Exp(b), *rest) => product(*rest, Exp(a + b))",
        "Maximum(x, 0) => Where(x > 0, x, 0)",
        "Concat(*Relu(parts), axis=a) => Relu(Concat(*parts, axis=a))",
        "Concat(*Relu(parts), axis=a) => Relu(Concat(parts, a))",
        "y := Reshape(Relu(x)) => Relu(Reshape(x, [*y.shape[:1], *y.shape[1:]]))",
        "ReduceSum(x, axes=[a], keep_dims=k) => ReduceMean(x, axes=[a], keep_dims=k) * x.shape[a]",
        "Relu6(x) => Minimum(Maximum(x, 0), 6)",
    ],
)
def test_a_sound_equation_passes_its_check(equation):
    assert check_matcher(rule("tried", equation))


@pytest.mark.parametrize(("pads", "fits"), [([(1, 1), (1, 1)], True), ([(1, 1), (1, 2)], False)])
def test_a_name_in_a_list_is_the_same_number_wherever_it_stands(pads, fits):
    even = rule("even", "Neg(Pad(x, pads=[[p, p], [_, p]], value=0, node=pad)) => pad(-x)")
    build = Builder()
    graph = optimize(build.graph(-ops.pad(build.input(2, 3), pads)), [even])
    assert (graph.outputs[0].node.kind == "Pad") == fits


def test_a_captured_node_takes_arrays_and_numbers():
    @rule("Neg(FullyConnected(x, const(w), node=dense))")
    def negate_weights(x, w, dense):
        return dense(x, -w.array.astype(np.float64), None)

    @rule("Neg(Mul(x, 2.0, node=times))")
    def negate_factor(x, times):
        return times(-2, x)

    check_matcher(negate_weights)
    check_matcher(negate_factor)
