"""Rules that round keep off values whose last bit could cross a pole, a domain's edge or a step."""

import numpy as np
import pytest

import graphrewrite
from graphrewrite import Const, Faithfulness, Matcher, MatcherError, Op
from graphrewrite.core.engine import rewrite
from graphrewrite.core.explaining import explain
from graphrewrite.core.graph import NNGraph, State
from graphrewrite.core.matcher import MATCHERS
from graphrewrite.core.terminals import OpaqueParameters, constant
from graphrewrite.importers.onnx.reader import from_model
from graphrewrite.ops.binary import AddParameters, DivParameters, SubParameters, add, div, mul, sub
from graphrewrite.ops.unary import CeilParameters, FloorParameters, LogParameters, SqrtParameters
from graphrewrite.testing import Builder, check_matcher
from tests.support.onnx import op_types, parsed, run_onnx, written

RANDOM = np.random.default_rng(0)
NUMBERS = {f"c{n}": n for n in (0, 1, 2, 3, 7, 20, 61, 100)} | {"eps": 1e-8, "half": 0.5, "tenth": 0.1}
ARRAYS = {
    "eye": np.eye(8),
    "whole": RANDOM.integers(-9, 9, (8, 8)),
    "bands": RANDOM.uniform(0, 1, (8, 8)),
    "trained": RANDOM.standard_normal((8, 8)),
    "row": RANDOM.standard_normal(8),
    "table": np.arange(1000),
}


def source_and_result(nodes, result="float[128,8]"):
    used = {name: np.float32(data) for name, data in (NUMBERS | ARRAYS).items() if name in nodes}
    source = parsed(f"(float[128,8] x) => ({result} y) {{ {nodes} }}", 18, **used)
    return source, written(graphrewrite.optimize(from_model(source), verify=True))


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Sub(c1, x) b = Add(a, eps) y = Log(b)",
        "a = Sub(c1, x) b = Add(a, eps) y = Div(x, b)",
        "a = Sub(c1, x) b = Add(a, eps) y = Reciprocal(b)",
        "a = Sub(c1, x) b = Add(a, eps) e = Neg(c1) y = Pow(b, e)",
        "a = Sub(x, c20) b = Div(a, c100) y = Sqrt(b)",
        "a = Sub(x, c20) b = Div(a, c100) y = Pow(b, half)",
        "a = Sub(x, c20) b = Div(a, c100) y = Sign(b)",
        "a = Sub(x, c20) b = Div(a, c100) c = Abs(b) d = Add(c, eps) y = Log(d)",
        "a = Sub(x, c20) b = Div(a, c100) c = MatMul(b, eye) y = Sqrt(c)",
        "a = Sub(x, c20) b = Div(a, c100) c = Cast<to=9>(b) y = Cast<to=1>(c)",
        "a = Div(x, c61) y = Floor(a)",
        "a = Div(x, c7) y = Ceil(a)",
        "a = Div(x, c61) b = Mul(a, half) y = Round(b)",
        "a = Div(x, c61) y = Mod<fmod=1>(a, c1)",
        "a = Div(x, c61) y = Acosh(a)",
        "a = Div(x, c61) b = Less(a, c1) y = Where(b, x, c0)",
        "a = Div(x, c61) b = Equal(a, c1) y = Where(b, x, c0)",
        "a = Div(x, c7) y = ThresholdedRelu<alpha=3.0>(a)",
        "a = Sub(c1, x) b = Add(a, eps) c = Relu(b) d = Min(c, eps) e = ArgMin<axis=1>(d) y = Cast<to=1>(e)",
        "a = Div(x, c61) b = Cast<to=7>(a) y = Gather(table, b)",
        "a = Div(x, c61) b = Transpose(a) c = Relu(b) d = Transpose(c) y = Floor(d)",
        "a = Reciprocal(x) b = Add(x, x) c = Mul(b, a) y = Floor(c)",
        "a = MatMul(x, whole) b = Div(a, c61) y = Floor(b)",
        "a = Gemm<alpha=0.1>(x, whole) y = Floor(a)",
        "a = Div(x, c61) b = Floor(a) y = MatMul(b, trained)",
    ],
)
def test_results_at_edges_stay_as_they_are(nodes):
    source, result = source_and_result(nodes, "float[128,1]" if "ArgMin" in nodes else "float[128,8]")
    x = np.arange(1024, dtype=np.float32).reshape(128, 8)
    np.testing.assert_allclose(run_onnx(result, [x])[0], run_onnx(source, [x])[0], rtol=1e-6)


@pytest.mark.parametrize(
    ("nodes", "left"),
    [
        ("a = Div(x, c61) b = Sub(a, c1) y = Mul(b, b)", ["BatchNormalization", "Mul"]),
        ("y = Gemm<alpha=0.1, beta=2.0>(x, trained, row)", ["Gemm"]),
        ("a = Div(x, c2) y = Floor(a)", ["Mul", "Floor"]),
        ("a = MatMul(x, bands) b = Add(a, eps) y = Log(b)", ["Gemm", "Log"]),
        ("a = Div(x, c7) b = MatMul(a, trained) c = Add(b, row) d = Mul(c, c3) y = Floor(d)", ["Gemm", "Floor"]),
        (
            "w = Transpose(trained) a = MatMul(x, w) b = Div(a, c3) c = Sigmoid(b) y = Log(c)",
            ["Gemm", "Sigmoid", "Log"],
        ),
    ],
)
def test_other_arithmetic_still_folds(nodes, left):
    assert op_types(source_and_result(nodes)[1]) == left


@pytest.mark.parametrize(
    "unit",
    [
        "m = ReduceMax(a) p = Div(a, m)",
        "m = Abs(a) p = Div(a, m)",
        "p = Sigmoid(a)",
        "s = Mul(a, a) m = Sqrt(s) p = Div(a, m)",
        "s = Mul(a, a) m = Add(s, c1) p = Div(s, m)",
        "t = Mul(a, eps) s = Mul(t, t) m = Add(s, c1) p = Reciprocal(m)",
    ],
)
def test_an_exact_one_behind_trained_weights_keeps_its_epsilon(unit):
    source, result = source_and_result(f"a = MatMul(x, trained) {unit} b = Sub(c1, p) c = Add(b, eps) y = Log(c)")
    x = np.arange(1024, dtype=np.float32).reshape(128, 8)
    assert run_onnx(result, [x])[0].min() == run_onnx(source, [x])[0].min() == pytest.approx(np.log(1e-8))


@pytest.mark.parametrize("nodes", ["y = Min(x, c3)", "y = Max(x, c3)", "y = Clip(x, , c3)", "y = Clip(x, c3)"])
def test_a_bound_on_one_side_treats_infinities_as_the_source_does(nodes):
    source, result = source_and_result(nodes)
    x = np.resize(np.float32([-np.inf, 0, 5, np.inf]), (128, 8))
    np.testing.assert_array_equal(run_onnx(result, [x])[0], run_onnx(source, [x])[0])


def test_a_rewrite_that_a_fusion_frees_is_made():
    norm = "m = ReduceMean(b, last) c = Sub(b, m) s = Mul(c, c) v = ReduceMean(s, last) w = Add(v, tenth) d = Sqrt(w)"
    nodes = f"last = Constant<value_ints=[1]>() a = Mul(x, c3) b = Mul(a, c7) {norm} y = Div(c, d)"
    assert op_types(source_and_result(nodes)[1]) == ["Mul", "LayerNormalization"]


def test_exposure_reaches_through_state_and_unknown_operators():
    build, rules = Builder(), [MATCHERS["div-to-mul"]]
    x, before = build.input(3), build.input(3)
    stateful = NNGraph([x], [FloorParameters()(before)], [State(before, div(x, 61), np.zeros(3, np.float32))])
    assert not rewrite(stateful, rules).steps
    x = build.input(3)
    unknown = build.graph(OpaqueParameters("onnx", "Mystery", (x.type,))(div(x, 61)))
    assert not rewrite(unknown, rules).steps
    assert "it rounds, and Mystery" in explain(unknown, rules[0](), unknown.layers()[0]).reason


class ReciprocalIsExact(Matcher):
    group = "fold"
    pattern = Op(DivParameters, "x", Const("c"))

    def replace(self, x, c):
        return mul(x, 1 / c.array)

    def examples(self, build):
        yield div(build.input(3), 4.0)


class OffsetsMergeExactly(Matcher):
    group = "fold"
    pattern = Op(AddParameters, Op(SubParameters, Const("a"), "x"), Const("b"))

    def replace(self, a, x, b):
        return sub(add(a, b), x)


class DivisionDistributesExactly(Matcher):
    group = "fold"
    pattern = Op(DivParameters, Op(SubParameters, "x", Const("a")), Const("b"))

    def replace(self, x, a, b):
        return sub(mul(x, 1 / b.array), a.array / b.array)


@pytest.mark.parametrize(
    ("rule", "formula"),
    [
        (ReciprocalIsExact, lambda x: FloorParameters()(div(x, 61))),
        (ReciprocalIsExact, lambda x: CeilParameters()(div(x, 7))),
        (OffsetsMergeExactly, lambda p: LogParameters()(add(sub(constant(1.0), p), 1e-8))),
        (DivisionDistributesExactly, lambda x: SqrtParameters()(div(sub(x, 20), 100))),
    ],
)
@pytest.mark.parametrize("length", [1, 100])
def test_verify_catches_a_rule_that_hides_its_rounding(rule, formula, length):
    build = Builder()
    graph = build.graph(formula(build.input(length)))
    with pytest.raises(MatcherError, match=f"changes the result of {graph.outputs[0].node.kind}"):
        rewrite(graph, [rule], verify=True)


def test_check_matcher_passes_that_rule_only_once_it_says_that_it_rounds():
    with pytest.raises(AssertionError, match="steps after it"):
        check_matcher(ReciprocalIsExact)
    check_matcher(type("Honest", (ReciprocalIsExact,), {"faithfulness": Faithfulness.ROUNDING}))


@pytest.mark.parametrize(
    "end", ["y = Sign(c)", "y = Sqrt(c)", "d = Relu(c) e = MatMul(d, trained) y = Ceil(e)", "d = Mul(c, c) y = Log(d)"]
)
def test_silence_stays_zero_through_layers_with_no_bias(end):
    source, result = source_and_result(f"a = Sub(x, c20) b = Div(a, c100) c = MatMul(b, trained) {end}")
    x = np.full((128, 8), 20, np.float32)
    np.testing.assert_array_equal(run_onnx(result, [x])[0], run_onnx(source, [x])[0])
