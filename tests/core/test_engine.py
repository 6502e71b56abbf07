import pytest

from graphrewrite import (
    AnyOf,
    Const,
    Faithfulness,
    GraphMatcher,
    Matcher,
    MatcherError,
    Maybe,
    Op,
    Rest,
    Through,
    require,
)
from graphrewrite.core.engine import Stop, optimize, rewrite
from graphrewrite.core.explaining import explain
from graphrewrite.core.patterns import Search
from graphrewrite.core.terminals import OpaqueParameters
from graphrewrite.core.types import INT8, INT32, QType, TensorType
from graphrewrite.ops.activation import ClipParameters, relu
from graphrewrite.ops.arithmetic import Unary
from graphrewrite.ops.binary import AddParameters, MulParameters, SubParameters, add, mul, sub
from graphrewrite.ops.conversion import ReinterpretParameters, cast
from graphrewrite.ops.linear import FullyConnectedParameters, fully_connected
from graphrewrite.ops.movement import (
    ConcatParameters,
    IdentityParameters,
    TransposeParameters,
    concat,
    reshape,
    split,
    transpose,
)
from graphrewrite.ops.unary import NegParameters
from graphrewrite.testing import Builder, assert_equivalent

neg = NegParameters()


class JoinTransposes(Matcher):
    group = "cleanup"
    pattern = Op(TransposeParameters, Op(TransposeParameters, "x", name="inner"), name="outer")

    def replace(self, x, inner, outer):
        return transpose(x, [inner.perm[axis] for axis in outer.perm])


def rule(pattern, replace, name="Trial", **more):
    return type(name, (Matcher,), {"group": "cleanup", "pattern": pattern, "replace": replace, **more})


def kinds(graph):
    return [node.kind for node in graph.layers()]


def chain(length):
    build = Builder()
    y = build.input(2, 3, 4)
    for _ in range(length):
        y = transpose(y, (1, 2, 0))
    return build.graph(y)


def test_a_long_chain_reaches_its_fixpoint_and_remembers_its_layers():
    graph = chain(3000)
    before = graph.copy()
    outcome = rewrite(graph, [JoinTransposes])
    assert (outcome.stop, outcome.fired) == (Stop.FIXPOINT, {"join-transposes": 2999})
    (node,) = graph.layers()
    assert set(node.origin.layers) == {layer.name for layer in before.layers()}
    assert node.origin.matchers == ("join-transposes",)
    assert_equivalent(before, graph)


def test_once_and_at_make_one_rewrite():
    graph = chain(5)
    assert rewrite(graph, [JoinTransposes], once=True).stop is Stop.ONCE
    last = graph.layers()[-1]
    assert [step.at for step in rewrite(graph, [JoinTransposes], at=last).steps] == [last.name]
    assert len(graph.layers()) == 3


@pytest.mark.parametrize("expose", [lambda inner: inner, relu])
def test_an_inner_value_with_another_use_is_refused_unless_shared(expose):
    build = Builder()
    inner = neg(build.input(3))
    graph = build.graph(neg(inner), expose(inner))
    strict = rule(Op(NegParameters, Op(NegParameters, "x")), lambda self, x: x)
    assert not rewrite(graph, [strict]).steps
    assert "also used by" in explain(graph, strict(), graph.outputs[0].node).reason
    assert rewrite(graph, [rule(Op(NegParameters, Op(NegParameters, "x", shared=True)), lambda self, x: x)]).steps
    assert graph.outputs[0] is graph.inputs[0]
    assert graph.output_names == ("y0", "y1")


@pytest.mark.parametrize(
    "wrong",
    [
        lambda self, x: reshape(x, [6]),
        lambda self, x: cast(x, INT32),
        lambda self, x: ReinterpretParameters(QType.of(INT8, 0.25))(x),
        lambda self, x: 1 / 0,
        lambda self, x: None,
        lambda self, x: chain(1).inputs[0],
    ],
)
def test_a_faulty_rule_is_named_and_leaves_the_graph_untouched(wrong):
    build = Builder()
    graph = build.graph(relu(build.input(2, 3, qtype=QType.of(INT8, 0.5))))
    before = graph.order()
    with pytest.raises(MatcherError, match="matcher trial failed at Relu"):
        rewrite(graph, [rule(Op(ClipParameters, "x"), wrong)])
    assert graph.order() == before and len(graph) == len(before)


def test_a_cycle_names_its_rules():
    there = rule(Op(SubParameters, "a", "b"), lambda self, a, b: add(a, neg(b)), "There")
    back = rule(Op(AddParameters, "a", Op(NegParameters, "b")), lambda self, a, b: sub(a, b), "Back")
    build = Builder()
    graph = build.graph(sub(build.input(2), build.input(2)))
    with pytest.raises(MatcherError, match="back, there"):
        optimize(graph, [there, back, JoinTransposes])


def test_verify_names_the_first_rule_that_changes_a_result():
    build = Builder()
    graph = build.graph(relu(transpose(transpose(build.input(3, 4), (1, 0)), (1, 0))))
    with pytest.raises(MatcherError, match="matcher drop-relu changes the result of Relu"):
        rewrite(graph, [JoinTransposes, rule(Op(ClipParameters, "x"), lambda self, x: x, "DropRelu")], verify=True)
    assert kinds(graph) == ["Transpose", "Relu"]


def test_integer_values_get_only_exact_rules():
    rounding = rule(Op(IdentityParameters, "x"), lambda self, x: x, faithfulness=Faithfulness.ROUNDING)
    build = Builder()
    graph = build.graph(IdentityParameters()(build.input(2, dtype=INT8)), IdentityParameters()(build.input(2)))
    assert len(rewrite(graph, [rounding]).steps) == 1
    assert "only exact rules" in explain(graph, rounding(), graph.outputs[0].node).reason


def test_a_match_that_a_later_change_frees_is_found():
    build = Builder()
    x = build.input(3)
    inner = neg(x)
    graph = build.graph(neg(inner), sub(inner, inner))
    cancel = rule(Op(SubParameters, "x", "x"), lambda self, graph: mul(graph.inputs[0], 0))
    rewrite(graph, [rule(Op(NegParameters, Op(NegParameters, "x")), lambda self, x: x), cancel])
    assert kinds(graph) == ["Mul"]


def test_a_rule_that_reads_the_graph_sees_far_changes_but_makes_no_other_rule_look_again():
    build, visits = Builder(), []
    y = neg(IdentityParameters()(relu(build.input(3))))
    for _ in range(20):
        y = mul(y, 2)
    graph = build.graph(sub(y, 1))

    class DropCopy(GraphMatcher):
        group = "cleanup"

        def rewrites(self, graph):
            for node in [node for node in graph if isinstance(node, IdentityParameters)]:
                yield {graph.results(node)[0]: graph.operands(node)[0]}

    def once_the_copy_is_gone(self, graph, x, c):
        require("Identity" not in kinds(graph), "there is a copy")
        return add(x, -c.array)

    def count(self, x):
        visits.append(x)
        require(False, "it only counts")

    far = rule(Op(SubParameters, "x", Const("c")), once_the_copy_is_gone, "Far")
    assert rewrite(graph, [DropCopy, far, rule(Op(MulParameters, "x", Const()), count)]).fired["far"] == 1
    assert len(visits) == 20 + 2  # Each product once, and again those within a pattern's depth of the change.


def test_the_uses_of_a_split_follow_every_edit():
    build = Builder()
    first, second = split(build.input(4), 0, [2, 2])
    graph = build.graph(add(neg(neg(first)), first), relu(second))
    before = graph.copy()
    rewrite(graph, [rule(Op(NegParameters, Op(NegParameters, "x")), lambda self, x: x)])
    for version, readers in ((before, ["Add", "Neg"]), (graph, ["Add", "Add"])):
        pieces = version.results(version.layers()[0])
        assert [sorted(use.node.kind for use in version.uses(piece)) for piece in pieces] == [readers, ["Relu"]]


def test_rules_keep_off_unknown_shapes():
    build = Builder()
    unknown = OpaqueParameters("onnx", "Mystery", (TensorType((), static=False),))(build.input(3))
    graph = build.graph(unknown)
    assert not rewrite(graph, [rule(Op(OpaqueParameters, "x"), lambda self, x: x)]).steps


def test_a_whole_graph_rule_takes_turns_with_the_others():
    class DropCopies(GraphMatcher):
        group = "cleanup"

        def rewrites(self, graph):
            for node in graph.layers():
                if isinstance(node, IdentityParameters):
                    yield {graph.results(node)[0]: graph.operands(node)[0]}

    build = Builder()
    graph = build.graph(transpose(IdentityParameters()(transpose(build.input(2, 3), (1, 0))), (1, 0)))
    assert [step.matcher for step in rewrite(graph, [JoinTransposes, DropCopies]).steps] == [
        "drop-copies",
        "join-transposes",
    ]


def captured(pattern, graph, *names):
    """What the names capture at the first output, or None."""
    captures = next(pattern.match(graph.outputs[0], {}, Search(graph)), None)
    return captures and tuple(captures.get(name) for name in names)


def test_commutative_operands_match_either_way_and_others_do_not():
    build = Builder()
    x, c = build.input(3), build.weights(3)
    assert captured(Op(AddParameters, "x", Const("c")), build.graph(add(c, x)), "c")[0].data is not None
    assert captured(Op(SubParameters, "x", Const("c")), build.graph(sub(c, x))) is None
    assert captured(Op(AddParameters, "x", Const("c", where=lambda c: not c.any())), build.graph(add(x, c))) is None


def test_a_name_used_twice_is_a_diamond():
    build = Builder()
    x, other = build.input(3), build.input(3)
    diamond = Op(MulParameters, "x", Op(Unary, "x"))
    assert captured(diamond, build.graph(mul(relu(x), x))) == ()
    assert captured(diamond, build.graph(mul(relu(x), other))) is None


def test_optional_nodes_operands_and_alternatives():
    build = Builder()
    x, w = build.input(1, 3), build.weights(2, 3)
    pattern = Op(
        FullyConnectedParameters,
        Through(Op(ClipParameters, "x", name="clip")),
        AnyOf(Const("w"), "other"),
        Maybe("bias"),
    )
    clip, bias, other = captured(pattern, build.graph(fully_connected(x, w)), "clip", "bias", "other")
    assert clip is bias is other is None
    clip, bias = captured(pattern, build.graph(fully_connected(relu(x), w, build.weights(2))), "clip", "bias")
    assert clip.kind == "Relu" and bias.shape == (2,)


def test_variadic_operands_capture_tuples():
    build = Builder()
    a, b = build.input(2), build.input(3)
    pattern = Op(ConcatParameters, Rest(Op(NegParameters, "parts")))
    assert [part.shape for part in captured(pattern, build.graph(concat([neg(a), neg(b)], 0)), "parts")[0]] == [
        (2,),
        (3,),
    ]
    assert captured(pattern, build.graph(concat([neg(a), b], 0))) is None


def test_a_match_with_several_outputs_makes_no_loop():
    class ShareSum(Matcher):
        group = "fuse"
        pattern = (Op(AddParameters, "x", "a"), Op(MulParameters, "x", "b"))

        def replace(self, x, a, b):
            return sub(x, neg(a)), mul(neg(x), neg(b))

    build = Builder()
    x, a, b = build.input(1), build.input(1), build.input(1)
    graph = build.graph(add(x, a), mul(x, b))
    before = graph.copy()
    assert rewrite(graph, [ShareSum]).fired == {"share-sum": 1}
    assert_equivalent(before, graph)
    looping = build.graph(mul(x, relu(add(x, a))))
    assert "needed to compute another" in explain(looping, ShareSum(), looping.layers()[0]).reason


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: rule(Op(NegParameters, "value"), lambda self, valeu: valeu), "did you mean value"),
        (lambda: rule(Op("Neg", "x"), lambda self, x: x), "operator's class"),
        (lambda: rule(Op(NegParameters, 3), lambda self: None), "a pattern or a name"),
        (lambda: rule("x", lambda self, x: x), "a pattern is an Op"),
        (lambda: rule(Op(ConcatParameters, Rest("x"), "y"), lambda self: None), "last operand"),
        (lambda: rule(Op(NegParameters, "x"), lambda self, x: x, group="clean"), "did you mean cleanup"),
        (lambda: rule((Op(NegParameters, "x"), Op(NegParameters, "y")), lambda self: None), "share a capture"),
        (lambda: rule(Op(NegParameters, "x", name="x"), lambda self, x: x), "both a node and a value"),
        (lambda: rule(Op(NegParameters, "x", "y"), lambda self, x: x), "can't have 2 operands"),
    ],
)
def test_a_mistake_is_reported_when_the_class_is_defined(define, message):
    with pytest.raises(MatcherError, match=message):
        define()
