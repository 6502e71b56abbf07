import numpy as np
import pytest

import graphrewrite
from graphrewrite import ModelError, NNGraph, placeholder
from graphrewrite.cli import main
from graphrewrite.core import engine, limits
from graphrewrite.core.explaining import explain, nearest
from graphrewrite.core.matcher import select
from graphrewrite.core.nesting import Body, nodes_within
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import BOOL, INT32
from graphrewrite.ops.activation import relu
from graphrewrite.ops.binary import LessParameters, add, mul
from graphrewrite.ops.control import IfParameters, WhileParameters
from graphrewrite.ops.unary import FloorParameters


def nested(depth):
    """Ifs around two ReLUs, of which one is redundant."""
    inputs = [placeholder("c", (), BOOL), placeholder("x", (2,))]
    types = [value.type for value in inputs]
    node = IfParameters(Body.of(types, lambda c, x: relu(relu(x))), Body.of(types, lambda c, x: x))
    for _ in range(depth - 1):
        node = node.but(then_body=Body.of(types, lambda c, x, inner=node: inner(c, c, x)))
    return NNGraph(inputs, [node(inputs[0], *inputs)])


def relus(graph):
    return [node.kind for node in nodes_within(graph)].count("Relu")


def test_bodies_nest_up_to_the_limit(tmp_path):
    graphrewrite.save(graphrewrite.optimize(nested(limits.MAX_NESTING)), tmp_path / "deep.grw")
    graph = graphrewrite.load(tmp_path / "deep.grw")
    assert relus(graph) == 1
    np.testing.assert_array_equal(graphrewrite.run(graph, [np.array(True), np.array([-1.0, 2])]), [[0, 2]])
    with pytest.raises(ModelError, match=f"nested past the limit of {limits.MAX_NESTING}"):
        nested(limits.MAX_NESTING + 1)


def test_one_rewrite_may_be_inside_a_body():
    graph = nested(2)
    snapshot, name = graph.copy(), graph.layers()[0].name
    outcome = engine.rewrite(graph, select(), once=True)
    assert len(outcome.steps) == 1 and outcome.stop is engine.Stop.ONCE
    assert (relus(graph), relus(snapshot)) == (1, 2)
    assert graph.layers()[0].name == name


def test_commands_name_a_node_inside_a_body(tmp_path, capsys):
    model, name = str(tmp_path / "m.grw"), "if/then_body/if/then_body/relu_1"
    graphrewrite.save(nested(2), model)
    assert main(["why", model, "merge-clips"]) == main(["why", model, "merge-clips", name]) == 0
    assert f"such as Relu '{name}'\nmerge-clips applies at" in capsys.readouterr().out
    for at, left in ((name, 1), (name.removesuffix("_1"), 2), ("if", 2)):
        assert main(["match", model, "merge-clips", "--at", at, "-o", str(tmp_path / "out.grw")]) == 0
        assert relus(graphrewrite.load(tmp_path / "out.grw")) == left


@pytest.mark.parametrize("matcher", ["merge-clips", "merge-common-subexpressions"])
def test_a_path_tells_apart_the_nodes_that_share_a_body(matcher):
    flag, x = placeholder("c", (), BOOL), placeholder("x", (2,))
    body = Body.of([x.type], lambda x: add(relu(x), relu(relu(x))))
    graph = NNGraph([flag, x], [IfParameters(body, body)(flag, x)])
    rules = select([matcher])
    (at, *_), path = nearest(graph, rules[0]())[0], "if/else_body/"
    assert [step.at for step in engine.rewrite(graph, rules, at=at, path=path).steps] == [path + at.name]
    assert [relus(inner) for inner in graph.layers()[0].bodies.values()] == [3, 2]


@pytest.mark.parametrize(("after", "fits"), [(relu, True), (FloorParameters(), False)])
def test_why_sees_a_step_after_the_node_that_holds_the_body(after, fits):
    flag, x = placeholder("c", (), BOOL), placeholder("x", (2,))
    branch = IfParameters(Body.of([x.type], lambda x: mul(mul(x, 0.3), 0.7)), Body.of([x.type], relu))
    graph, (rule,) = NNGraph([flag, x], [after(branch(flag, x))]), select(["merge-affines"])
    best = nearest(graph, rule())[0]
    assert best.reason == explain(graph, rule(), best.at, best.path).reason
    assert (not best.reason) == bool(engine.rewrite(graph, [rule]).steps) == fits


def repeated(steps, step, x):
    start = constant(0, INT32)
    condition = Body.of([start.type, x.type], lambda count, _: LessParameters()(count, constant(steps, INT32)))
    body = Body.of([start.type, x.type], lambda count, y: [add(count, 1), step(y)])
    return WhileParameters(condition, body).apply(start, x)[1]


@pytest.mark.parametrize(
    ("outer", "inner", "step", "kind"), [(40, 50, relu, "Relu"), (1000, 200, lambda y: mul(y, y), "While")]
)
def test_counted_loops_unroll_up_to_one_limit_for_both(outer, inner, step, kind):
    x = placeholder("x", (2,))
    graph = NNGraph([x], [repeated(outer, lambda y: repeated(inner, step, y), x)])
    engine.optimize(graph, select(["unroll-loop", "merge-clips"]))
    assert [node.kind for node in graph.layers()] == [kind]


def test_a_body_follows_the_types_of_its_operands():
    node, flag = nested(2).layers()[0], placeholder("c", (), BOOL)
    assert node(flag, flag, placeholder("x", (5, 3))).shape == (5, 3)
