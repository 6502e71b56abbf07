"""Rules as plugin authors and users of the shell write them."""

import runpy

import numpy as np
import pytest

import graphrewrite
from graphrewrite.core.matcher import DEFAULT_GROUPS, MATCHERS
from graphrewrite.matchers.analysis.affine import Affine
from graphrewrite.testing import check_matcher, random_inputs
from tests.support.cli import EXAMPLES, FLOAT_MODEL, fail, succeed
from tests.support.onnx import assert_close, op_types, parsed, run_onnx, written

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def own_registry(monkeypatch, tmp_path):
    MATCHERS.load_builtin()
    monkeypatch.setattr(MATCHERS, "_entries", dict(MATCHERS))
    monkeypatch.chdir(tmp_path)


def weights(*shape):
    return RANDOM.uniform(0.5, 1.5, shape).astype(np.float32) * RANDOM.choice([-1, 1], shape).astype(np.float32)


def with_example(name, group, model, folder):
    """The operators that are left, once ONNX Runtime has agreed on both models."""
    (path := folder / "model.onnx").write_bytes(model.SerializeToString())
    graphrewrite.load_plugin(EXAMPLES / f"{name}.py")
    graph = graphrewrite.load(path)
    skip = ["sum-parallel-convs"]  # It would do an example's work.
    result = written(graphrewrite.optimize(graph, [*DEFAULT_GROUPS, group], skip=skip, verify=True))
    assert_close(run_onnx(result, random_inputs(graph)), run_onnx(model, random_inputs(graph)))
    assert op_types(written(graphrewrite.optimize(graph, skip=skip))) != op_types(result), (
        "its group runs only when asked"
    )
    return op_types(result)


@pytest.mark.parametrize("name", ["repvgg", "qkv", "bias_gelu"])
def test_an_example_is_short_and_sound(name):
    lines = (EXAMPLES / f"{name}.py").read_text().splitlines()
    assert len(lines) < 15
    assert sum(line.startswith(("import ", "from ")) for line in lines) <= 2
    (matcher,) = [each for each in runpy.run_path(EXAMPLES / f"{name}.py").values() if hasattr(each, "patterns")]
    assert bool(check_matcher(matcher)) == (name != "bias_gelu")


@pytest.mark.parametrize(("groups", "stride"), [(1, 1), (2, 1), (4, 1), (1, 2)])
@pytest.mark.parametrize("order", ["a b c", "c b a", "b c a"])
def test_repvgg_branches_merge(groups, stride, order, tmp_path):
    terms = [term for term in order.split() if term != "c" or stride == 1]
    total = f"t = Add({terms[0]}, {terms[1]}) " + (f"s = Add(t, {terms[2]})" if stride == 1 else "s = Identity(t)")
    window = f"group = {groups}, strides = [{stride}, {stride}]"
    text = f"""(float[1, 4, 6, 6] x) => (float[1, 4, {6 // stride}, {6 // stride}] y) {{
        p = Conv<pads = [1, 1, 1, 1], {window}>(x, w)  a = BatchNormalization(p, g, o, m, var)
        q = Conv<{window}>(x, v)  b = BatchNormalization(q, o, m, g, var)
        c = BatchNormalization(x, m, g, o, var)  {total}  y = Relu(s) }}"""
    vectors = {"g": weights(4), "o": weights(4), "m": weights(4), "var": abs(weights(4))}
    model = parsed(text, w=weights(4, 4 // groups, 3, 3), v=weights(4, 4 // groups, 1, 1), **vectors)
    assert with_example("repvgg", "repvgg", model, tmp_path) == ["Conv", "Relu"]


@pytest.mark.parametrize("count", [2, 3, 7])
def test_any_number_of_projections_merge(count, tmp_path):
    outputs = ", ".join(f"float[2, 5, {n + 2}] y{n}" for n in range(count))
    layers = [f"p{n} = MatMul(x, w{n})  y{n} = Add(p{n}, b{n})" for n in range(1, count)]
    arrays = {f"w{n}": weights(8, n + 2) for n in range(count)} | {f"b{n}": weights(n + 2) for n in range(1, count)}
    model = parsed(f"(float[2, 5, 8] x) => ({outputs}) {{ y0 = MatMul(x, w0) {' '.join(layers)} }}", **arrays)
    assert with_example("qkv", "qkv", model, tmp_path) == ["MatMul", "Add", "Split"]


def test_a_bias_and_a_gelu_fuse(tmp_path):
    text = """(float[2, 5, 8] x) => (float[2, 5, 8] y) {
        p = MatMul(x, w)  q = Add(p, b)  d = Div(q, root)  e = Erf(d)  s = Add(e, one)  m = Mul(q, s)  g = Mul(m, half)
        p2 = MatMul(g, w)  q2 = Add(p2, b)  d2 = Div(q2, root)  e2 = Erf(d2)  s2 = Add(e2, one)  m2 = Mul(q2, s2)
        y = Mul(m2, half) }"""
    numbers = {"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    model = parsed(text, w=weights(8, 8), b=weights(8), **numbers)
    assert with_example("bias_gelu", "onnxruntime", model, tmp_path) == ["MatMul", "BiasGelu"] * 2


def test_the_rule_command_checks_and_saves_a_plugin(tmp_path):
    assert "verified on" in succeed("rule", "square", "Pow(x, 2) => x * x")
    succeed("rule", "twice", "x * 2 => x + x", "-o", "square.py", "--group", "mine")
    succeed("rule", "square", "x ** 2 => x * x", "-o", "square.py")
    assert (tmp_path / "square.py").read_text().count("rule(") == 2
    assert "x ** 2" in succeed("--plugin", "square.py", "matchers", "square")
    assert "twice" in succeed("matchers", "mine")


def test_the_rule_command_keeps_no_wrong_rule_and_overwrites_no_other_file(tmp_path):
    assert "changes the result" in fail("rule", "wrong", "Sqrt(x * x) => x")
    assert "wrong" not in MATCHERS
    assert "built-in" in fail("rule", "merge-transposes", "x * 1 => x")
    assert "can't name" in fail("rule", "../up", "x * 1 => x")
    assert not list(tmp_path.iterdir())
    (tmp_path / "one.py").write_text("mine = 1\n")
    assert "choose another" in fail("rule", "one", "x * 1 => x")
    assert (tmp_path / "one.py").read_text() == "mine = 1\n"


def test_rules_that_a_package_imports_are_found(tmp_path):
    (package := tmp_path / "pack").mkdir()
    (package / "__init__.py").write_text("from . import a\nfrom .b import named\n")
    (package / "a.py").write_text("from graphrewrite import rule\nrule('first', '--x => x', group='mine')\n")
    (package / "b.py").write_text("from graphrewrite import rule\nnamed = rule('second', 'x * 1 => x', group='mine')\n")
    assert {"first", "second"} <= set(succeed("--plugin", package, "matchers", "mine").split())


def test_why_lists_the_nearest_misses():
    assert "is not Transpose" in succeed("why", FLOAT_MODEL, "merge-transposes")
    assert "applies at" in succeed("why", FLOAT_MODEL, "matmul-to-fully-connected")


def test_find_reads_attributes_and_arithmetic():
    assert succeed("find", FLOAT_MODEL, "x @ const + const").endswith("2 found\n")
    assert "0, 3, 1, 2" in succeed("find", FLOAT_MODEL, "Transpose(x, perm=p)")


def test_an_affine_along_an_axis_has_a_number_for_each_channel():
    spread = Affine(np.array(2.0), np.arange(4.0).reshape(4, 1, 1)).along((1, 4, 5, 5), 1)
    assert (spread.scale.tolist(), spread.offset.tolist()) == ([2] * 4, [0, 1, 2, 3])
