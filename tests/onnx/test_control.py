"""If, Loop and Scan have bodies that run, are rewritten, are stored and are written back."""

import numpy as np
import pytest

import graphrewrite
from graphrewrite.core import limits
from graphrewrite.core.builder import random_inputs
from graphrewrite.core.errors import ModelError
from graphrewrite.core.nesting import nodes_within
from graphrewrite.core.transform import TRANSFORMS
from graphrewrite.importers.onnx import payloads
from graphrewrite.importers.onnx.reader import from_model
from graphrewrite.quantization.error import output_sqnr
from tests.support.c import assert_matches_executor
from tests.support.onnx import assert_close, op_types, parsed, run_onnx, written
from tests.support.tflite import assert_executor_matches, run_litert

X = np.array([[1, 0, -2], [0, 3, 4]], np.float32)
W = np.random.default_rng(0).normal(size=(3, 3)).astype(np.float32)
CONSTANTS = {"w": W, "three": np.int64(3), "none": np.int64(0), "yes": np.array(True), "bound": np.float32(50)}
STEP = "step(int64 i, bool go, float[2, 3] a)"

IF = """(float[2, 3] x, bool c) => (float[2, 3] y, float[2, 3] z) { r = Relu(x)  y, z = If<
    then_branch = a() => (float[2, 3] p, float[2, 3] q) { t = Transpose(r)  u = Transpose(t)  p = MatMul(u, w)
                                                          q = Identity(p) },
    else_branch = b() => (float[2, 3] e, float[2, 3] f) { e = Identity(x)
        f = Constant<value = float[2, 3] {1, 2, 3, 4, 5, 6}>() }>(c) }"""
COUNTED = f"""(float[2, 3] x) => (float[2, 3] y, float[3, 2, 3] all) {{ y, all = Loop<body = {STEP}
    => (bool on, float[2, 3] b, float[2, 3] each) {{ on = Identity(go)  m = MatMul(a, w)  f = Cast<to = 1>(i)
    s = Add(m, f)  b = Tanh(s)  each = Mul(b, x) }}>(three, yes, x) }}"""
COUNTED_BY_ITS_CONDITION = f"""(float[2, 3] x) => (float[2, 3] y, float[4, 2, 3] all) {{ y, all = Loop<body = {STEP}
    => (bool on, float[2, 3] b, float[2, 3] each) {{ on = Less(i, three)  b = Add(a, x)  each = Neg(a)
    }}>("", yes, x) }}"""
UNTIL = f"""(float[2, 3] x, bool c) => (float[2, 3] y) {{ y = Loop<body = {STEP} => (bool on, float[2, 3] b)
    {{ b = Add(a, a)  most = ReduceMax<keepdims = 0>(b)  on = Less(most, bound) }}>("", c, x) }}"""
NESTED = f"""(float[2, 3] x, bool c) => (float[2, 3] y) {{ y = Loop<body = {STEP} => (bool on, float[2, 3] b)
    {{ on = Identity(go)  b = If<then_branch = p() => (float[2, 3] t) {{ t = MatMul(a, w) }},
                                else_branch = q() => (float[2, 3] e) {{ e = Sub(a, x) }}>(c) }}>(three, "", x) }}"""
SCAN = """(float[2, 3] x) => (float[2] y, float[2, 3] all) { start = ReduceMax<axes = [1], keepdims = 0>(x)
    y, all = Scan<body = step(float[2] a, float[2] column) => (float[2] b, float[2] each)
    { s = Add(a, column)  b = Mul(s, start)  each = Neg(a) }, num_scan_inputs = 1, scan_input_axes = [-1],
    scan_input_directions = [1], scan_output_axes = [1]>(start, x) }"""
GROWING = """(float[2, 3] x) => (float[16, 3] y) { y = Loop<body = step(int64 i, bool go, float[?, 3] a)
    => (bool on, float[?, 3] b) { on = Identity(go)  b = Concat<axis = 0>(a, a) }>(three, "", x) }"""
SLICING_SCAN = """(float[2, 3] x) => (int64[1] end, float[2, 1] all) { zero = Constant<value = int64[1] {0}>()
    end, all = Scan<body = step(int64[1] at, float[3] row) => (int64[1] next, float[1] each)
    { one = Constant<value = int64[1] {1}>()  next = Add(at, one)  each = Slice(row, at, next) },
    num_scan_inputs = 1>(zero, x) }"""


def model_of(text):
    return parsed(text, **{name: value for name, value in CONSTANTS.items() if name in text})


@pytest.mark.parametrize("opset", [None, 21])
@pytest.mark.parametrize(
    ("text", "operator"),
    [
        *((text, "Loop") for text in (COUNTED, COUNTED_BY_ITS_CONDITION, UNTIL, NESTED)),
        *((text, "Composite") for text in (GROWING, SLICING_SCAN)),
        (IF, "If"),
        (SCAN, "ScanLoop"),
    ],
    ids=lambda given: given if len(given) < 20 else "",
)
def test_it_runs_is_stored_and_is_written_back(text, operator, opset, tmp_path):
    model = model_of(text)
    graphrewrite.save(graphrewrite.optimize(from_model(model), verify=True), tmp_path / "model.grw")
    graph = graphrewrite.load(tmp_path / "model.grw")
    assert f"{operator}Parameters" in [type(node).__name__ for node in graph]
    result = written(graph, opset)
    assert op_types(result)[-1] == op_types(model)[-1]
    for condition in (True, False):
        inputs = [X, np.array(condition)][: len(graph.inputs)]
        assert_close(graphrewrite.run(graph, inputs), run_onnx(model, inputs))
        assert_close(run_onnx(result, inputs), run_onnx(model, inputs))


@pytest.mark.parametrize("text", [COUNTED, COUNTED_BY_ITS_CONDITION, SCAN], ids=["limit", "condition", "scan"])
def test_a_counted_loop_is_unrolled_for_c_for_tflite_and_to_be_quantized(text):
    graph = from_model(model_of(text))
    assert_matches_executor(graph)
    assert_executor_matches(graph, graph, run_litert)
    samples = [random_inputs(graph, seed) for seed in range(8)]
    quantized = graphrewrite.quantize(graph, samples)
    assert not {"Loop", "Scan"} & {node.kind for node in quantized}
    assert output_sqnr(graph, quantized, samples) > 15


def test_a_loop_of_no_steps_stacks_nothing():
    graph = from_model(model_of(COUNTED.replace("three", "none").replace("[3, 2, 3]", "[0, 2, 3]")))
    for form in (graph, graphrewrite.optimize(graph, ["unroll-loop"])):
        last, stacked = graphrewrite.run(form, [X])
        assert np.array_equal(last, X) and stacked.shape == (0, 2, 3)


def test_a_branch_is_written_as_tflite_and_as_c():
    graph = from_model(model_of(IF))
    for condition in (True, False):
        inputs = [X, np.array(condition)]
        assert_close(run_litert(graph, [inputs])[0], graphrewrite.run(graph, inputs))
        assert_close(graphrewrite.run(graph, inputs, target="generic"), run_onnx(model_of(IF), inputs))


def test_weights_that_two_branches_share_are_stored_once(tmp_path):
    weights = np.random.default_rng(0).normal(size=(3, 4000)).astype(np.float32)
    branches = """then_branch = a() => (float[2, 4000] t) { t = MatMul(x, w) },
                  else_branch = b() => (float[2, 4000] e) { n = Abs(x)  e = MatMul(n, w) }"""
    text = f"(float[2, 3] x, bool c) => (float[2, 4000] y) {{ y = If<{branches}>(c) }}"
    graph = graphrewrite.optimize(from_model(parsed(text, w=weights)))
    for suffix in (".onnx", ".tflite", ".grw"):
        graphrewrite.save(graph, tmp_path / f"model{suffix}")
        assert (tmp_path / f"model{suffix}").stat().st_size < 1.5 * weights.nbytes  # TFLite adds a bias.


def test_rules_enter_a_body_and_leave_the_snapshot_alone():
    source = from_model(model_of(IF))
    optimized = graphrewrite.optimize(source)
    assert "Transpose" not in [node.kind for node in nodes_within(optimized)]
    assert "Transpose" in [node.kind for node in nodes_within(source)]
    body = source.layers()[-1].then_body
    with pytest.raises(graphrewrite.RequestError, match="never changes"):
        body.replace({body.outputs[0]: body.inputs[0]})


def test_an_unknown_operator_in_a_body_is_named_and_written_back():
    model = model_of(IF.replace("p = MatMul(u, w)", "p = RandomUniformLike<low = 2.0, high = 3.0>(u)"))
    graph = graphrewrite.optimize(from_model(model))
    with pytest.raises(graphrewrite.ModelError, match="RandomUniformLike"):
        graphrewrite.run(graph, [X, np.array(False)])
    result = written(graph)
    assert "Transpose" not in [node.op_type for node in payloads.nodes_within(result.graph.node[-1])]
    assert run_onnx(result, [X, np.array(True)])[0].min() >= 2


def test_a_rule_rounds_in_a_body_only_if_no_step_follows_it():
    branches = """then_branch = a() => (float[2, 3] t) { t = Div(x, divisor) },
                  else_branch = b() => (float[2, 3] e) { e = Neg(x) }"""
    for last, divides in (("Floor", True), ("Tanh", False)):
        text = f"(float[2, 3] x, bool c) => (float[2, 3] y) {{ r = If<{branches}>(c)  y = {last}(r) }}"
        graph = graphrewrite.optimize(from_model(parsed(text, divisor=np.float32(61))))
        assert ("Div" in [node.kind for node in nodes_within(graph)]) == divides


def test_verifying_survives_a_loop_that_random_inputs_never_end(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LOOP_STEPS", 2)
    text = UNTIL.replace("y = Loop", "r = Loop").replace('>("", c, x)', '>("", yes, x)  s = Relu(r)  y = Relu(s)')
    assert len(graphrewrite.optimize(from_model(model_of(text)), verify=True).layers()) == 2


def test_a_long_loop_that_indexes_by_its_step_is_verified_and_unrolled():
    text = f"""(float[2, 3] x, float[400, 2, 3] rows) => (float[2, 3] y) {{ y = Loop<body = {STEP} => (bool on,
        float[2, 3] b) {{ on = Identity(go)  r = Gather(rows, i)  s = Add(a, r)  t = Identity(s)  u = Identity(t)
        v = Identity(u)  z = Identity(v)  b = Tanh(z) }}>(n, "", x) }}"""
    graph = from_model(parsed(text, n=np.int64(400)))
    inputs = random_inputs(graph)
    for form in (graphrewrite.optimize(graph, verify=True), graphrewrite.optimize(graph, ["unroll-loop", "cleanup"])):
        assert_close(graphrewrite.run(form, inputs), graphrewrite.run(graph, inputs))


def test_branches_of_different_shapes_stay_opaque():
    branches = """then_branch = a() => (float[2] t) { t = Neg(x) },
                  else_branch = b() => (float[4] e) { e = Concat<axis = 0>(x, x) }"""
    graph = from_model(parsed(f"(float[2] x, bool c) => (float[?] y) {{ y = If<{branches}>(c) }}"))
    assert graph.layers()[0].reason == "its branches give different types"
    assert run_onnx(written(graph), [X[0, :2], np.array(False)])[0].shape == (4,)


CACHED = """(float[N, 3] x, float[P, 3] past, bool c) => (float[?, 3] y) { j = If<
    then_branch = a() => (float[?, 3] t) { m = MatMul(x, w)  n = Mul(m, bound)  t = Concat<axis = 0>(past, n) },
    else_branch = b() => (float[?, 3] e) { u = Transpose(x)  v = Transpose(u)  e = MatMul(v, w) }>(c)  y = Tanh(j) }"""


@pytest.mark.parametrize("transform", [None, "convert-to-float32"])
def test_rules_work_inside_branches_of_different_shapes(transform, tmp_path):
    model = parsed(CACHED, w=W / 50, bound=np.float32(50))
    graphrewrite.save(from_model(model), tmp_path / "kept.grw")
    graph = graphrewrite.optimize(graphrewrite.load(tmp_path / "kept.grw"), verify=True)
    result = written(TRANSFORMS[transform](graph) if transform else graph)
    kinds = sorted(inner.op_type for node in result.graph.node for inner in payloads.nodes_within(node))
    assert kinds == ["Concat", "Gemm", "Gemm", "If", "Tanh"]
    for inputs in ([X, W, np.array(True)], [X[:1], W[:0], np.array(True)], [X, W, np.array(False)]):
        assert_close(run_onnx(result, inputs), run_onnx(model, inputs))
    with pytest.raises(ModelError, match="its branches give different types"):
        graphrewrite.run(graph, [X, W, np.array(True)])


@pytest.mark.parametrize(("last", "lengths"), [("Transpose<perm = [1, 0]>(s)", [1]), ("Tanh(s)", [1, 2])])
def test_a_squeeze_in_a_branch_is_certain_if_the_next_layer_needs_it(last, lengths):
    text = f"""(float[N, 3, T] x) => (float y) {{ n = Shape<start = 2>(x)  c = Equal(n, one)
        s = If<then_branch = a() => (float[N, 3] t) {{ t = Squeeze(x, two) }},
               else_branch = b() => (float[N, 3, T] e) {{ e = Identity(x) }}>(c)  r = {last}
        y = ReduceSum<keepdims = 0>(r) }}"""
    model = parsed(text, one=np.array([1]), two=np.array([2]))
    result = written(graphrewrite.optimize(from_model(model)))
    assert ("If" in op_types(result)) == (2 in lengths)
    for x in (X[..., None].repeat(length, 2) for length in lengths):
        assert_close(run_onnx(result, [x]), run_onnx(model, [x]))


@pytest.mark.parametrize("text", [UNTIL, NESTED], ids=["uncounted", "counted"])
def test_an_endless_loop_is_stopped(text, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LOOP_STEPS", 100)
    monkeypatch.setitem(CONSTANTS, "three", np.int64(2**60))
    with pytest.raises(graphrewrite.ModelError, match="past the limit of 100 steps"):
        graphrewrite.run(from_model(model_of(text)), [0 * X, np.array(True)])


def test_nested_loops_share_the_limit(monkeypatch):
    inner = """b = Loop<body = inner(int64 j, bool g, float[2, 3] p) => (bool h, float[2, 3] q)
        { h = Identity(g)  q = Neg(p) }>(three, "", a)"""
    text = f"""(float[2, 3] x) => (float[2, 3] y) {{ y = Loop<body = {STEP} => (bool on, float[2, 3] b)
        {{ on = Identity(go)  {inner} }}>(three, "", x) }}"""
    graph = from_model(model_of(text))
    monkeypatch.setattr(limits, "MAX_LOOP_STEPS", 6)
    with pytest.raises(graphrewrite.ModelError, match="past the limit of 6 steps"):
        graphrewrite.run(graph, [X])
    monkeypatch.setattr(limits, "MAX_LOOP_STEPS", 12)
    assert_close(graphrewrite.run(graph, [X]), [-X])


@pytest.mark.parametrize("text", [UNTIL.replace('("", c, x)', '(three, "", x)'), UNTIL.replace("c, x)", '"", x)')])
def test_a_loop_with_no_first_condition_stops_as_in_onnx_runtime(text):
    model, inputs = model_of(text), [8 * X, np.array(True)]
    graph = graphrewrite.optimize(from_model(model))
    assert_close(graphrewrite.run(graph, inputs), [16 * X])
    assert_close(run_onnx(written(graph), inputs), run_onnx(model, inputs))


@pytest.mark.parametrize("text", [IF, NESTED])
def test_an_error_names_the_unknown_operator_inside_a_body(text):
    graph = from_model(model_of(text.replace("MatMul", "custom.Mix")))
    with pytest.raises(ModelError, match="custom::Mix"):
        graphrewrite.run(graph, [X, np.array(True)])
