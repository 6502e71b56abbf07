"""Patterns as text, and rules in the short form."""

import logging
from functools import reduce
from itertools import permutations

import numpy as np
import pytest

import graphrewrite
from graphrewrite import DType, GraphRewriteError, Matcher, Op, QType, Rest, analysis, attributes_of, ops, require, rule
from graphrewrite.core import matcher, surroundings
from graphrewrite.core.engine import rewrite
from graphrewrite.core.explaining import explain, nearest
from graphrewrite.core.node import OPERATORS
from graphrewrite.core.notation import parse
from graphrewrite.core.patterns import Search, computed
from graphrewrite.importers.tflite.reader import from_bytes
from graphrewrite.testing import Builder, assert_equivalent, check_matcher, random_inputs
from tests.support.onnx import assert_close, op_types, parsed, run_onnx, written
from tests.support.rewriting import kinds
from tests.support.tflite import as_bytes, run_litert

build = Builder()
X, Y, IMAGE = build.input(3, 4), build.input(3, 4), build.input(1, 4, 6, 6)


def found(pattern, *outputs):
    """What a pattern captures at the first output, or None."""
    graph = build.graph(*outputs)
    pattern = parse(pattern)[0] if isinstance(pattern, str) else pattern
    captures = next(pattern.match(graph.outputs[0], {}, Search(graph)), None)
    return captures and {name: computed(each) for name, each in captures.items() if isinstance(name, str)}


def loaded(model, folder):
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return graphrewrite.load(folder / "model.onnx")


@pytest.mark.parametrize(
    ("text", "fitting", "other"),
    [
        ("Pow(x, 2.0)", X**2, X**3),
        ("x * 0.1", 0.1 * X, X * 0.1001),
        ("x - -1", X - -1, X - 1),
        ("x + [1, 2, 3, 4]", X + np.arange(1, 5), X + 1),
        ("-x / x", -X / X, -X / Y),
        ("Relu(x)", ops.relu(X), ops.relu6(X)),
        ("Clip(x, low=0, high=inf)", ops.relu(X), ops.relu6(X)),
        ("LeakyRelu(x, alpha=0.1)", ops.leaky_relu(X, float(np.float32(0.1))), ops.leaky_relu(X, 0.2)),
        ("Transpose(x, perm=[1, 0])", ops.transpose(X, [1, 0]), ops.transpose(X, [0, 1])),
        ("Pad(x, mode='edge')", ops.pad(X, [(1, 1)] * 2, "edge"), ops.pad(X, [(1, 1)] * 2)),
        ("MaxPool(x, strides=1, layout='NCHW')", ops.max_pool(IMAGE, 2), ops.max_pool(IMAGE, 2, strides=[1, 2])),
        ("Softmax(Softmax(x, axis=a), axis=a)", ops.softmax(ops.softmax(X)), ops.softmax(ops.softmax(X, 0))),
        ("Relu(Split(x)[1])", ops.relu(ops.split(X, 1, [1, 3])[1]), ops.relu(ops.split(X, 1, [1, 3])[0])),
        ("(Sin | Cos)(x)", ops.cos(X), ops.tan(X)),
        ("Unary(x, monotone=True)", ops.sigmoid(X), ops.cos(X)),
        ("Binary(varying(Relu))", 2 - ops.relu(X), Y - ops.relu(X)),
        ("Concat(x, *Clip(x))", ops.concat([X, ops.relu(X)], 0), ops.concat([X, ops.relu(X), ops.relu(Y)], 0)),
        ("Concat(*Clip(x)) - x", ops.concat([ops.relu(X)], 0) - X, ops.concat([ops.relu(X)], 0) - Y),
        ("onnx.Gemm(x, ...)", ops.fully_connected(X, Y), X @ ops.transpose(Y, [1, 0])),
        ("tflite.MAX_POOL_2D", ops.max_pool(IMAGE, 2), ops.average_pool(IMAGE, 2)),
    ],
)
def test_a_pattern_tells_two_graphs_apart(text, fitting, other):
    assert found(text, fitting) is not None
    assert found(text, other) is None


def test_rest_honours_an_outer_capture():
    pattern = Op(ops.ConcatParameters, "x", Rest(Op(ops.ClipParameters, "x")))
    assert found(pattern, ops.concat([X, ops.relu(Y)], 0)) is None
    assert found(pattern, ops.concat([X, ops.relu(X)], 0))["x"].shape == X.shape


def test_sums_match_in_any_order_and_association():
    for a, b, c, d in permutations([ops.sin(X), ops.cos(X), ops.tanh(X), Y]):
        for total in (a + b + c + d, a + (b + c) + d, (a + b) + (c + d)):
            assert found("Sin(x) + Cos(x) + Tanh(x) + y", total)
            assert len(found("sum(Cos(x), Sin(x), *rest)", total)["rest"]) == 2
            assert not found("Sin(x) * Cos(x) * Tanh(x) * y", total)


def test_a_partial_sum_with_another_user_is_one_term():
    partial = ops.sin(X) + Y
    assert not found("Sin(x) + Cos(x) + y", partial + ops.cos(X), partial)


def test_a_long_sum_is_rewritten_whole():
    @rule("sum(Neg(a), Neg(b), *rest)")
    def pull_out(a, b, rest):
        return sum(rest, -(a + b))

    graph = build.graph(reduce(ops.add, [-(X * float(factor)) for factor in range(60)]))
    result = graphrewrite.optimize(graph, [pull_out])
    assert kinds(result).count("Neg") == 1
    assert_equivalent(graph, result)


def test_conditions_on_users():
    y = ops.sin(X)
    assert found("Relu(used_only_by(Sin(x), Clip))", ops.relu(y), ops.relu6(y))
    assert not found("Relu(used_only_by(Sin(x), Clip))", ops.relu(y), ops.cos(y))
    assert not found("Relu(not_used_by(x, Cos))", ops.relu(y), ops.cos(y))
    assert len(found("Relu(u := users(x))", ops.relu(y), ops.cos(y))["u"]) == 2


def test_a_rule_is_asked_again_once_a_user_is_gone():
    rules = [rule("a", "Abs(Exp(not_used_by(x, Cos))) => Exp(x)"), rule("b", "Cos(x) => Sin(x + 1.5707963)")]
    assert "Abs" not in kinds(graphrewrite.optimize(build.graph(ops.abs(ops.exp(X)), ops.cos(X)), rules))


def test_analyses_are_captures():
    @analysis
    def producer(graph, value):
        return value.node.kind

    captures = found("Concat(r := bounds(x), *(k := producer(_)))", ops.concat([ops.sigmoid(X), -X, ops.sin(X)], 0))
    assert (captures["r"].low, captures["r"].high, captures["k"]) == (0, 1, ("Neg", "Sin"))


def test_the_varying_operand_keeps_its_place():
    @rule("Binary(f := varying(Identity(x)))")
    def skip(f, x):
        return f(x)

    graph = build.graph(2 - ops.identity(X), ops.identity(Y) / 3)
    result = graphrewrite.optimize(graph, [skip])
    assert_equivalent(graph, result)
    assert kinds(result) == ["Sub", "Div"]


def test_a_result_port_is_replaced_alone():
    last = rule("last", "TopK(x, k=1, axis=a, largest=True)[0] => ReduceMax(x, axes=a, keep_dims=True)", exact=True)
    graph = build.graph(ops.top_k(X, axis=1, k=1)[0])
    assert kinds(graphrewrite.optimize(graph, [last], verify=True)) == ["ReduceMax"]


def test_declined_siblings_are_asked_once_and_not_once_each():
    asked = []

    @rule("siblings(x * const(c), x)")
    def never(c):
        asked.append(len(c))
        require(False, "no")

    rewrite(build.graph(*(X * float(factor) for factor in range(50))), [never])
    assert asked == [50]


def nodes_walked(monkeypatch, module, name):
    """A list that collects all that this function of the module returns."""
    nodes, walk = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: nodes.extend(found := list(walk(*args))) or found)
    return nodes


@rule("siblings(x * const(c) + y, x, y)")
def merge_scaled(x, y, c):
    scaled = ops.concat([x * each for each in c], 0) + ops.concat([y] * len(c), 0)
    return ops.split(scaled, 0, [x.shape[0]] * len(c))


@pytest.mark.parametrize("apart", ["another y", "another piece", "an inner output"])
def test_layers_that_have_no_sibling_do_not_each_look_at_all_the_others(apart, monkeypatch):
    walked, y = nodes_walked(monkeypatch, surroundings, "downstream"), build.input(2)
    xs = ops.split(build.input(100), 0, [2] * 50) if apart == "another piece" else [build.input(2)] * 50
    products = [x * float(factor) for factor, x in enumerate(xs)]
    sums = [product + (build.input(2) if apart == "another y" else y) for product in products]
    rewrite(build.graph(*sums, *products * (apart == "an inner output")), [merge_scaled])
    assert len(walked) < 10 * len(sums)


def test_merging_deep_siblings_does_not_walk_back_to_the_input(monkeypatch):
    walked, x, y = nodes_walked(monkeypatch, matcher, "post_order"), build.input(2), build.input(2)
    for _ in range(50):
        x = ops.maximum(x * 2.0 + y, x * 3.0 + y)
    assert kinds(graphrewrite.optimize(build.graph(x), [merge_scaled])).count("Split") == 50
    assert len(walked) < 50 * 30


def test_two_transposes_into_one_in_three_lines():
    @rule("Transpose(Transpose(x, perm=p), perm=q)")
    def merge_transposes(x, p, q):
        return ops.transpose(x, [p[axis] for axis in q])

    assert check_matcher(merge_transposes) > 10
    integers = build.input(2, 3, qtype=QType.of(DType.of("int8"), 0.5))
    graph = build.graph(ops.transpose(ops.transpose(integers, [1, 0]), [1, 0]))
    assert kinds(graphrewrite.optimize(graph, [merge_transposes])) == ["Transpose"]


@pytest.mark.parametrize(
    "equation",
    [
        "Pow(x, 2.0) => x * x",
        "--x => x",
        "Where(Not(c), a, b) => Where(c, b, a)",
        "Binary(f := varying(Identity(x))) => f(x)",
        "Identity(f := affine(x)) * 0 => x * 0",
        "Where(x > 0, x, 0) => Relu(x)",
        "Relu(x) => Max(x, 0)",
        "Gather(-x, i, axis=a) => -Gather(x, i, axis=a)",
        "x - x => 0",
        "x * y + x * z => x * (y + z)",
        "Sin(x) * Sin(x) + Cos(x) * Cos(x) + y => y + 1",
        "Relu(MaxPool(x, node=pool)) => pool(Relu(x))",
        "Conv(x * 2, w, node=conv) => conv(x, w * 2)",
        "y := Reshape(Reshape(x)) => Reshape(x, y.shape)",
        "Concat(*Relu(parts), axis=a) => Relu(Concat(parts, axis=a))",
        "FullyConnected(x, const(w)) + const(b) + 0 => FullyConnected(x, w) + b",
        "ReduceSum(-x, node=total) => -total(x)",
    ],
)
def test_a_sound_equation_passes_on_invented_examples(equation):
    assert check_matcher(rule("sound", equation))


@pytest.mark.parametrize(
    "equation",
    [
        "Sqrt(x * x) => x",
        "BatchNorm(x, ...) => x",
        "Transpose(Transpose(x)) => x",
        "Softmax(x + c) => Softmax(x)",
        "Relu(x * const(c)) => Relu(x) * c",
        "LeakyRelu(LeakyRelu(x, alpha=a), alpha=b) => LeakyRelu(x, a * b)",
    ],
)
def test_an_unsound_equation_is_caught(equation):
    with pytest.raises(AssertionError, match="changes the result"):
        check_matcher(rule("unsound", equation))


def test_a_merge_that_is_wrong_for_uneven_pads_is_caught():
    class Merge(Matcher):
        group = "fold"
        pattern = "Conv(x, const(w), node=conv, dilations=1, strides=1) + Conv(x, const(v), pads=0, strides=1)"

        def replace(self, x, w, v, conv):
            require(w.shape[2:] == (3, 3) and v.shape[2:] == (1, 1), "other kernels")
            return conv(x, w + ops.pad(v, [(0, 0), (0, 0), (1, 1), (1, 1)]))

        def examples(self, build):
            x = build.input(1, 2, 5, 5)
            yield ops.conv(x, build.weights(3, 2, 3, 3), pads=1) + ops.conv(x, build.weights(3, 2, 1, 1))

    with pytest.raises(AssertionError, match=r"pads=\(\(2, 0\), \(2, 0\)\)"):
        check_matcher(Merge)


def test_a_rule_that_computes_keeps_off_integers_unless_it_is_exact():
    x, c = (build.input(4, dtype=DType.of("int32")) for _ in "xc")
    graph = build.graph(x / c * c)
    assert len(graphrewrite.optimize(graph, [rule("r", "x / c * c => x")]).layers()) == 2
    assert not graphrewrite.optimize(graph, [rule("r", "x / c * c => x", exact=True)]).layers()


@pytest.mark.parametrize(
    ("equation", "cause"),
    [
        ("Transpos(x) => x", "did you mean Transpose"),
        ("Transpose(x, prem=p) => x", "did you mean perm"),
        ("Relu(x, y) => x", "can't have 2 operands"),
        ("Relu(x) => y", "no capture 'y'"),
        ("Relu(x => x", "is no pattern"),
        ("Relu(x | ...) => x", "only for the rest of some operands"),
        ("Relu(maybe(*x)) => x", "only for the rest of some operands"),
        pytest.param("f(x,a=(1," + "[" * 195 + "=1) => x", "nested past the limit", id="parser's stack"),
        ("Relu(x)", "pattern => replacement"),
        ("x => x", "a pattern is an Op"),
        ("Relu(bounds(x)) => x", "needs a name"),
        ("Relu(const(1, 2)) => 1", r"should be const\(NAME\)"),
        ("Relu(x) => x.node", "can't be part of a replacement"),
        ("Relu(x) => __import__('os')", "no operator"),
        ("Relu(x.__class__, axis=open('f')) => x", "no operator|can't be part"),
        ("Relu(x, __dict__=d) => x", "no attribute"),
        ("-" * 390 + "x => x", "nested"),
    ],
)
def test_a_mistake_is_named_when_the_rule_is_defined(equation, cause):
    with pytest.raises(GraphRewriteError, match=cause):
        rule("bad", equation)


def test_a_captured_value_cannot_be_called():
    build = Builder()
    with pytest.raises(GraphRewriteError, match="'x' is no operator"):
        graphrewrite.optimize(build.graph(-build.input(2)), [rule("bad", "Neg(x) => x(x)")])


def test_a_replacement_that_does_not_fit_its_operands_declines_and_says_why():
    @rule("Relu(x)")
    def halves(x):
        return (x + ops.abs(x)) / 2

    graph = build.graph(ops.relu(build.input(4, qtype=QType.of(DType.of("int8"), 0.5))))
    assert kinds(graphrewrite.optimize(graph, [halves])) == ["Relu"]
    with pytest.raises(AssertionError, match="rewrites no random graph: the pattern fits, but its replacement is"):
        check_matcher(rule("flat", "Relu(x) => Reshape(x, [-1])"))


def test_each_operator_has_a_builder_and_a_class():
    from graphrewrite.ops import SoftmaxParameters, Unary, resize, sigmoid, softmax

    assert isinstance(softmax(X).node, SoftmaxParameters)
    assert isinstance(sigmoid(X).node, Unary)
    assert resize(IMAGE, (1, 4, 12, 12)).shape == (1, 4, 12, 12)
    assert ops.where(ops.less(X, 0), 0, X).dtype is X.dtype
    assert ops.gather(X, [0, 2], axis=1).shape == (3, 2)
    assert ops.cast(X, "float16").dtype.name == "float16"
    assert all(hasattr(ops, f"{name}Parameters") for name in OPERATORS)


def test_an_unknown_onnx_operator_is_matched_by_name_and_emitted(tmp_path, caplog):
    text = """(float[3, 4] x) => (float[3, 4] y) { y = custom.Gate<mode = "quick", factors = [1.5, 2.0]>(x) }"""
    graph = loaded(parsed(text), tmp_path)
    assert attributes_of(graph.layers()[0]) == {"mode": "quick", "factors": (1.5, 2.0)}
    slow = rule("slow", "custom.Gate(x, mode='slow') | com.microsoft.Gate(x) => x")
    quick = rule("quick", "custom.Gate(x, mode='quick', factors=f) => com.microsoft.QuickGelu(x, alpha=f[0])")
    with caplog.at_level(logging.WARNING):
        model = written(graphrewrite.optimize(graph, [slow, quick], verify=True))
    assert "can't verify quick, since the operator custom::Gate is unknown" in caplog.text
    (x,) = random_inputs(graph)
    assert_close(run_onnx(model, [x]), [x / (1 + np.exp(-1.5 * x))])


def test_defining_an_operator_of_unknown_shape_makes_what_follows_known(tmp_path):
    text = """(float[3, 4] x) => (float[2, 6] y) {
        a = custom.Swish(x)  t = Transpose(a)  u = Transpose(t)  b = custom.Swish(u)
        r = Reshape(b, s)  y = Add(r, c) }"""
    graph = loaded(parsed(text, s=np.array([2, 6]), c=np.float32(2)), tmp_path)
    swish = rule("swish", "custom.Swish(x) => x * Sigmoid(x)")
    result = graphrewrite.optimize(graph, ["cleanup", "fuse", swish], verify=True)
    assert kinds(result) == ["Silu", "Silu", "Reshape", "Add"]
    (x,) = random_inputs(graph)
    once = x / (1 + np.exp(-x))
    assert_close(run_onnx(written(result), [x]), [(once / (1 + np.exp(-once))).reshape(2, 6) + 2])


def test_a_standard_onnx_operator_is_emitted_with_its_inferred_type():
    graph = build.graph(ops.onnx_op("Einsum", X, Y, equation="ij,kj->ik"), ops.onnx_op("Trilu", X, upper=0))
    x, y = random_inputs(graph)
    model = written(graph, 17)
    assert op_types(model) == ["Einsum", "Trilu"]
    assert_close(run_onnx(model, [x, y]), [x @ y.T, np.tril(x)])


def test_rules_work_on_symbolic_lengths(tmp_path):
    graph = loaded(parsed("(float[N, 4] x) => (float[N, 4] y) { t = Relu(x)  y = Neg(t) }"), tmp_path)
    rules = [rule("a", "Relu(x) => onnx.ThresholdedRelu(x, alpha=0.0)"), rule("b", "-x => Reshape(x, x.shape) * -1")]
    model = written(graphrewrite.optimize(graph, rules))
    assert "ThresholdedRelu" in op_types(model)
    assert_close(run_onnx(model, [x := np.float32([[1, -2, 3, -4]] * 5)]), [-np.maximum(x, 0)])


def test_tflite_operators_are_emitted_and_matched_by_name():
    graph = from_bytes(as_bytes(build.graph(ops.tflite_op("Gate", X, mode="leaky", slopes=[0.25, 3.0]))))
    leaky = rule("leaky", "tflite.Gate(x, mode='leaky', slopes=s) => tflite.LEAKY_RELU(x, alpha=s[0])")
    (x,) = random_inputs(graph)
    assert_close(run_litert(graphrewrite.optimize(graph, [leaky]), [[x]])[0], [np.where(x > 0, x, x / 4)])


def test_why_finds_the_match_that_a_node_is_part_of():
    graph = build.graph(ops.exp(ops.log(ops.abs(X))), ops.exp(ops.log(ops.sin(Y))), ops.exp(X))
    matcher = rule("r", "Exp(Log(Abs(x))) => Abs(x)", exact=True)()
    assert explain(graph, matcher, graph.node("abs"))[:2] == (graph.node("exp"), "")
    assert explain(graph, matcher, graph.node("log_1")).reason == "Sin 'sin' is not Abs"
    assert [attempt.at.name for attempt in nearest(graph, matcher)] == ["exp", "exp_1", "exp_2"]


def test_why_says_what_keeps_a_node_from_being_what_its_name_says(tmp_path):
    text = "(float[3, 4] x) => (float[] e) { t = custom.Unknown(x)  e = Transpose(t) }"
    graph = loaded(parsed(text), tmp_path)
    reason = explain(graph, rule("r", "Transpose(Transpose(x)) => x")(), graph.node("e")).reason
    assert reason.startswith("Transpose 'e' is kept as its file has it, since")
