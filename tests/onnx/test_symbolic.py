"""Models keep their symbolic dimensions, and equal their sources at several sizes."""

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import graphrewrite
from graphrewrite.core.builder import random_inputs
from graphrewrite.core.errors import RequestError
from graphrewrite.core.fixing import with_fixed_shapes
from graphrewrite.core.matcher import Matcher, require
from graphrewrite.core.patterns import Op
from graphrewrite.importers.onnx.reader import from_model
from graphrewrite.matchers.transforms.batch import set_batch_size
from graphrewrite.ops.movement import reshape
from graphrewrite.ops.reduction import ReduceMaxParameters
from graphrewrite.testing import check_matcher
from tests.support.onnx import assert_close, parsed, run_onnx, written

SIZES = [{"N": 1, "T": 1}, {"N": 2, "T": 7}, {"N": 3, "T": 4}]
WEIGHTS = {"w": np.random.default_rng(0).standard_normal((4, 4, 3)).astype(np.float32)}
NUMBERS = "zero = Constant<value_ints=[0]>() one = Constant<value_ints=[1]>() last = Constant<value_ints=[-1]>()"
PLAIN = {
    "reduction": "(float[4, ?] y) { y = ReduceMax<axes=[0], keepdims=0>(x) }",
    "heads": """(float[?, ?, 2, 2] y) { n = Shape<end=1>(x) t = Shape<start=2>(x) h = Constant<value_ints=[2, 2]>()
        s = Concat<axis=0>(n, t, h) m = Transpose<perm=[0, 2, 1]>(x) y = Reshape(m, s) }""",
    "rows": """(float[?, ?, ?] y) { s = Shape(x) f = Flatten<axis=2>(x) m = Transpose(f) y = Reshape(m, s) }""",
    "same": """(float[?, 4, ?] y) { c = Conv<auto_pad="SAME_UPPER", strides=[2]>(x, w) y = Relu(c) }""",
    "tail": f"(float[?, 4, ?] y) {{ {NUMBERS} e = Constant<value_ints=[99999]>() y = Slice(x, last, e, last) }}",
    "backwards": f"""(float[?, 4, ?] y) {{ {NUMBERS} e = Constant<value_ints=[-9223372036854775807]>()
        r = Slice(x, last, e, last, last) y = Slice(r, zero, one, zero) }}""",
    "positions": """(float[?, 4, ?] y) { s = Shape(x) two = Constant<value_int=2>() t = Gather(s, two)
        u = Add(t, two) one = Constant<value_int=1>() r = Range(two, u, one) f = Cast<to=1>(r) y = Mul(x, f) }""",
}
OTHERS = {
    "branch": f"""(float[?, ?, ?] y) {{ {NUMBERS} s = Shape(x) t = Shape<start=2>(x) c = Greater(t, one) f = Flatten(x)
        y = If<then_branch = a () => (float[?, ?, ?] p) {{ m = Transpose(f) k = Transpose(m) p = Reshape(k, s) }},
               else_branch = b () => (float[?, ?, ?] q) {{ n = Neg(f) q = Reshape(n, s) }}>(c) }}""",
    "scan": """(float[?, 4, ?] y) { y = Scan<num_scan_inputs=1, scan_input_axes=[2], scan_output_axes=[2],
        body = b (float[?, 4] r) => (float[?, 4] o) { m = Transpose(r) k = Transpose(m) o = Tanh(k) }>(x) }""",
    "loop": """(float[?, ?, 4, ?] y) { s = Shape(x) two = Constant<value_int=2>() t = Gather(s, two)
        z, y = Loop<body = b (int64 i, bool c, float[?, 4, ?] v) => (bool d, float[?, 4, ?] u, float[?, 4, ?] o) {
            d = Identity(c) m = Transpose(v) k = Transpose(m) u = Tanh(k) o = Neg(u) }>(t, , x) }""",
}
UNKNOWN = """(float[N, 4, T] x) => (float[?, ?] y) { r = Relu(x) i = NonZero(r) s = Shape(i)
    m = Transpose<perm=[1, 0]>(i) k = Transpose<perm=[1, 0]>(m) ones = ConstantOfShape<value=float[1]{1}>(s)
    f = Cast<to=1>(k) y = Concat<axis=0>(ones, f) }"""


def model_of(name):
    return parsed(f"(float[N, 4, T] x) => {(PLAIN | OTHERS)[name]}", 17, **WEIGHTS)


def kinds(model):
    return [node.op_type for node in model.graph.node]


@pytest.mark.parametrize("name", PLAIN | OTHERS)
def test_any_size_through_the_rules_grw_the_executor_and_onnx(name, tmp_path):
    graphrewrite.save(graphrewrite.optimize(from_model(model_of(name)), verify=True), tmp_path / "m.grw")
    graph = graphrewrite.load(tmp_path / "m.grw")
    assert name in PLAIN or "Transpose" not in onnx.printer.to_text(written(graph))
    for lengths in SIZES:
        inputs = random_inputs(graph, lengths=lengths)
        expected = run_onnx(model_of(name), inputs)
        assert_close(graphrewrite.run(graph, inputs), expected)
        assert_close(run_onnx(written(graph), inputs), expected)


@pytest.mark.parametrize("name", PLAIN)
def test_any_size_through_tflite(name, tmp_path):
    graphrewrite.save(from_model(model_of(name)), path := tmp_path / "m.tflite")
    graph = graphrewrite.load(path)
    for lengths in SIZES:
        inputs = random_inputs(from_model(model_of(name)), lengths=lengths)
        expected = run_onnx(model_of(name), inputs)
        runtime = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
        runtime.resize_tensor_input(0, inputs[0].shape, strict=True)
        assert_close(list(runtime.get_signature_runner()(x=inputs[0]).values()), expected)
        assert_close(graphrewrite.run(graph, inputs), expected)


def test_shape_arithmetic_is_written_as_0_and_minus_1():
    assert kinds(written(graphrewrite.optimize(from_model(model_of("heads"))))) == ["Transpose", "Reshape"]


def test_rules_go_on_behind_a_length_that_the_data_decides():
    graph = graphrewrite.optimize(from_model(parsed(UNKNOWN, 17)))
    assert "Transpose" not in kinds(written(graph))
    for inputs in (random_inputs(graph, lengths=lengths) for lengths in SIZES):
        assert_close(run_onnx(written(graph), inputs), run_onnx(parsed(UNKNOWN, 17), inputs))


def test_an_unknown_operators_type_follows_from_its_use():
    text = "(float[1, 4, 8] x) => (float[1, 8, 4] y) { g = my.Op(x) m = Transpose<perm=[0, 2, 1]>(g) y = Relu(m) }"
    assert from_model(parsed(text, 17)).outputs[0].shape == (1, 8, 4)


def test_a_layer_that_a_symbol_leaves_opaque_still_runs_and_converts(tmp_path):
    model = parsed("(float[N, 1, 3] x) => (float[3] y) { s = Squeeze(x) y = Relu(s) }", 17)
    graph = from_model(model)
    for inputs in (random_inputs(graph, lengths=lengths) for lengths in SIZES):
        assert_close(graphrewrite.run(graph, inputs), [np.maximum(inputs[0].squeeze(), 0)])
    graphrewrite.save(graph, tmp_path / "m.tflite")
    assert graphrewrite.load(tmp_path / "m.tflite").outputs[0].shape == (3,)
    assert graphrewrite.quantize(graph, [random_inputs(graph, seed) for seed in range(8)]).outputs[0].qtype


def test_generated_code_takes_its_lengths_from_the_samples_or_asks(tmp_path):
    graph = graphrewrite.optimize(from_model(model_of("positions")))
    inputs = random_inputs(graph, lengths=SIZES[1])
    assert_close(graphrewrite.run(graph, inputs, target="generic"), run_onnx(model_of("positions"), inputs))
    with pytest.raises(RequestError, match="--input-shape x=1,4,T"):
        graphrewrite.compile(graph, "generic", tmp_path)


def test_a_quantized_model_takes_other_sizes_than_it_was_calibrated_on():
    graph = from_model(model_of("same"))
    samples = [random_inputs(graph, seed, lengths=SIZES[1]) for seed in range(20)]
    quantized = graphrewrite.quantize(graph, samples, io="float")
    inputs = random_inputs(graph, lengths={"N": 3, "T": 10}, spread=0.5)
    assert_close(run_onnx(written(quantized), inputs), run_onnx(model_of("same"), inputs), 0.05)


def test_check_matcher_catches_a_rule_that_takes_a_symbol_for_1():
    class MaximumOfFew(Matcher):
        group = "cleanup"
        pattern = Op(ReduceMaxParameters, "x", result="y")

        def replace(self, x, y):
            require(y.type == x.type.with_shape((1, *x.shape[1:])), "it reduces other axes, or rescales")
            require(not isinstance(x.shape[0], int) or x.shape[0] == 1, "it has several rows")
            return reshape(x, y.shape)

        def examples(self, build):
            yield ReduceMaxParameters((0,))(build.input(1, 3))

    with pytest.raises(AssertionError, match="symbolic"):
        check_matcher(MaximumOfFew)


def assert_same_at_each_length(model, lengths):
    graph = graphrewrite.optimize(from_model(model))
    for inputs in (random_inputs(graph, lengths={"T": length}) for length in lengths):
        assert_close(graphrewrite.run(graph, inputs), expected := run_onnx(model, inputs))
        assert_close(run_onnx(written(graph), inputs), expected)
    return written(graph)


@pytest.mark.parametrize("length", ["T", 1])
@pytest.mark.parametrize("bounds", [(-1, -(2**63) + 1, -1), (5, 0, -2), (-2, -6, -1), (-4, -(2**63) + 1, -1)])
@pytest.mark.parametrize("after", ["Identity(r)", "Slice(r, one, three, zero)"])
def test_backward_slices_whose_ends_are_clamped(length, bounds, after):
    numbers = dict(zip(("a", "b", "c", "zero", "one", "three"), np.array([*bounds, 0, 1, 3])[:, None], strict=True))
    text = f"(float[{length}, 2] x) => (float[?, 2] y) {{ r = Slice(x, a, b, zero, c) y = {after} }}"
    assert_same_at_each_length(parsed(text, 17, **numbers), (1, 2, 3, 7))


@pytest.mark.parametrize("kind", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, "])
@pytest.mark.parametrize("window", ["kernel_shape=[2]", "kernel_shape=[3], pads=[1, 1]"])
def test_a_pool_that_rounds_up_stays_one_node(kind, window):
    text = f"(float[1, 2, T] x) => (float[1, 2, ?] y) {{ y = {kind}{window}, strides=[2], ceil_mode=1>(x) }}"
    assert len(assert_same_at_each_length(parsed(text, 17), (2, 3, 4, 7)).graph.node) == 1


@pytest.mark.parametrize(
    "text",
    [
        "(float[N, 2, 2] x) => (float[?, 4] y) { s = Constant<value_ints=[1, -1]>() y = Reshape(x, s) }",
        "(float[N, 4] x, float[M, 4] z) => (float[?, 4] y) { y = Add(x, z) }",
        "(float[N, T] x) => (float[?, ?] y) { y = Relu(x) }",
    ],
)
def test_set_batch_size_reaches_all_inputs_and_outputs(text):
    graph = set_batch_size(from_model(parsed(text, 17)), 3)
    assert {value.shape[0] for value in (*graph.inputs, *graph.outputs)} == {3}


def test_an_unknown_operators_stated_batch_of_1_is_not_trusted_behind_a_symbol():
    text = """(float[N, 2, 2] x) => (float[2, 2] y) <float[1, 2, 2] i> {
        i = com.microsoft.Inverse(x) y = ReduceMax<axes=[0], keepdims=0>(i) }"""
    graph = graphrewrite.optimize(from_model(parsed(text, 17)))
    assert kinds(written(graph)) == ["Inverse", "ReduceMax"]
    for inputs in (random_inputs(graph, lengths=lengths) for lengths in SIZES):
        assert_close(run_onnx(written(graph), inputs), [np.linalg.inv(inputs[0]).max(0)], 1e-3)
    assert not any(value.type.symbolic for value in with_fixed_shapes(graph).values().values())


def test_a_minus_1_beside_a_computed_length_is_not_computed():
    text = """(float[T, 4] x) => (float[?, ?] y) { t = Shape<end=1>(x) h = Div(t, two) s = Concat<axis=0>(h, rest)
        y = Reshape(x, s) }"""
    model = parsed(text, 17, two=np.array([2]), rest=np.array([-1]))
    assert kinds(assert_same_at_each_length(model, (2, 3, 4))) == kinds(model)


def test_a_copy_of_any_size_is_removed():
    model = parsed("(float[N, T] x) => (float[N, T] y) { c = Identity(x)  y = Tanh(c) }")
    assert kinds(written(graphrewrite.optimize(from_model(model)))) == ["Tanh"]
