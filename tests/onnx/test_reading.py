"""Symbolic dimensions, functions, control flow, external data and malformed files."""

import logging

import numpy as np
import onnx
import pytest
from onnx import helper

import graphrewrite
from graphrewrite import ModelError, RequestError
from graphrewrite.core.builder import random_inputs
from graphrewrite.core.fixing import with_fixed_shapes
from graphrewrite.core.formats import ReadOptions
from graphrewrite.importers.onnx.reader import from_model
from tests.support.onnx import assert_close, op_types, parsed, run_onnx, written

UNARY = "(float[2, 3] x) => (float[2, 3] y)"


def kinds(graph):
    return [node.kind for node in graph.layers()]


def assert_read_faithfully(model):
    graph = from_model(onnx.ModelProto.FromString(model.SerializeToString()))
    inputs = random_inputs(graph)
    assert_close(graphrewrite.run(graph, inputs), run_onnx(model, inputs))
    assert_close(run_onnx(written(graph), inputs), run_onnx(model, inputs))
    return graph


def test_the_batch_is_1_wherever_it_appears_and_the_user_is_told(caplog):
    model = parsed("(float[N, 3] x, float[2, N, 3] state) => (float[2, N, 3] y) { y = Add(x, state) }")
    with caplog.at_level(logging.INFO, "graphrewrite"):
        assert [value.shape for value in with_fixed_shapes(from_model(model)).inputs] == [(1, 3), (2, 1, 3)]
    assert "batch size of 'x', 'state' is taken as 1" in caplog.text


def test_another_symbol_needs_the_flag_and_then_holds_for_every_input():
    text = "(float[N, T] x, float[N, T] mask) => (float[N, T] y) { y = Mul(x, mask) }"
    with pytest.raises(RequestError, match="--input-shape x=1,T"):
        with_fixed_shapes(from_model(parsed(text)))
    assert from_model(parsed(text), ReadOptions(input_shapes={"x": (2, 5)})).inputs[1].shape == (2, 5)
    with pytest.raises(RequestError, match="doesn't fit"):
        from_model(parsed(text), ReadOptions(input_shapes={"x": (2, 5, 1)}))


def test_a_bound_input_decides_a_branch(tmp_path):
    branches = "then_branch = a() => (float[2] t) { t = Relu(x) }, else_branch = b() => (float[2] e) { e = Neg(x) }"
    onnx.save(parsed(f"(float[2] x, bool c) => (float[2] y) {{ y = If<{branches}>(c) }}"), tmp_path / "if.onnx")
    for bind, expected in (({"c": True}, ["Relu"]), ({"c": False}, ["Neg"]), ({}, ["If"])):
        assert kinds(graphrewrite.load(tmp_path / "if.onnx", bind=bind)) == expected


def test_local_functions_are_inlined_with_their_attributes_and_absent_inputs():
    functions = """
        <domain: "custom", opset_import: ["": 17, "custom": 1]>
        Outer <slope> (a, low) => (b) { t = custom.Inner<steepness: float = @slope>(a)  b = Clip(t, low) }
        <domain: "custom", opset_import: ["": 17]>
        Inner <steepness: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @steepness>(a) }"""
    body = "{ t = custom.Outer<slope = 0.5>(x, floor)  u = custom.Outer<slope = 2.0>(t)  y = custom.Inner(u) }"
    model = parsed(UNARY + body, functions=functions, floor=np.float32(-0.2))
    model.ir_version = 10
    graph = assert_read_faithfully(model)
    assert [node.alpha for node in graph.layers() if node.kind == "LeakyRelu"] == [0.5, 2, 0.25]


def test_a_counted_loop_runs_and_is_written_as_a_loop():
    body = """step(int64 i, bool go, float[2, 3] a) => (bool still, float[2, 3] b, float[2, 3] each)
              { still = Identity(go)  b = Mul(a, x)  each = Neg(b) }"""
    text = f'(float[2, 3] x) => (float[2, 3] y, float[3, 2, 3] all) {{ y, all = Loop<body = {body}>(n, "", x) }}'
    assert op_types(written(assert_read_faithfully(parsed(text, n=np.int64(3))))) == ["Loop"]


def test_a_sequence_of_known_tensors_disappears():
    body = "{ s = SplitToSequence<axis = 1, keepdims = 0>(x)  y = SequenceAt(s, last) }"
    graph = assert_read_faithfully(parsed("(float[2, 3] x) => (float[2] y)" + body, last=np.int64(-1)))
    assert "SplitToSequence" not in kinds(graph)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_softmax_flattens_before_opset_13(axis):
    assert_read_faithfully(parsed(f"(float[2, 3, 4] x) => (float[2, 3, 4] y) {{ y = Softmax<axis = {axis}>(x) }}", 11))


@pytest.mark.parametrize("op_type, gates, states", [("RNN", 1, "h"), ("GRU", 3, "h"), ("LSTM", 4, "h, c")])
def test_each_direction_of_a_recurrent_layer_has_its_own_state(op_type, gates, states):
    shapes = {"w": (2, gates * 4, 3), "r": (2, gates * 4, 4), "b": (2, gates * 8), "h": (2, 2, 4), "c": (2, 2, 4)}
    random = np.random.default_rng(0)
    arrays = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    layer = f'{op_type}<hidden_size = 4, direction = "bidirectional">(x, w, r, b, "", {states})'
    text = f"(float[5, 2, 3] x) => (float[5, 2, 2, 4] y, float[2, 2, 4] last) {{ y, last = {layer} }}"
    assert_read_faithfully(parsed(text, **arrays))


@pytest.mark.parametrize("equation", ["bij,bjk->bik", "bij,bjk->kb", "...j,...jk", "bij,bjk->ijk", "aij,bjk->abik"])
def test_einsum(equation):
    first = "2, 1, 4" if "..." in equation else "2, 3, 4"
    model = parsed(f'(float[{first}] a, float[2, 4, 5] b) => (float y) {{ y = Einsum<equation = "{equation}">(a, b) }}')
    model.graph.output[0].type.tensor_type.ClearField("shape")
    graph = from_model(model)
    inputs = random_inputs(graph)
    assert_close(graphrewrite.run(graph, inputs), [np.einsum(equation, *inputs)])


@pytest.mark.parametrize(
    "layer", ["Transpose(x)", "Concat<axis = 1>(x, c, x)", "Pad(x, pads)", "MaxPool<kernel_shape = [2]>(x)"]
)
def test_an_integer_input_takes_the_quantization_that_it_is_used_with(layer):
    text = f"(int8[1, 2, 3] x) => (float[?, ?, ?] y) {{ t = {layer}  y = DequantizeLinear(t, s, z) }}"
    constants = {"s": np.float32(0.5), "z": np.int8(3), "c": np.int8([[[1, 2, 3]]]), "pads": [0, 1, 0, 0, 0, 2]}
    graph = assert_read_faithfully(parsed(text, **constants))
    assert "Reinterpret" not in kinds(graph)
    assert (graph.inputs[0].qtype.scale, graph.inputs[0].qtype.zero_point) == (0.5, 3)


def test_nodes_may_come_in_any_order():
    assert kinds(from_model(parsed(UNARY + "{ y = Neg(t)  t = Relu(x) }"))) == ["Relu", "Neg"]


@pytest.fixture
def external(tmp_path):
    """Saves a model whose weights are at the location given, and gives its path."""
    folder = tmp_path / "model"
    folder.mkdir()
    for place in (folder, tmp_path):
        (place / "weights.bin").write_bytes(bytes(8) + np.arange(6, dtype="<f4").tobytes())
    (folder / "link.bin").symlink_to(tmp_path / "weights.bin")

    def save(location, length=24):
        model = parsed(UNARY + "{ y = Add(x, w) }")
        tensor = model.graph.initializer.add(name="w", dims=(2, 3), data_type=1, data_location=1)
        for key, value in {"location": location, "offset": 8, "length": length}.items():
            tensor.external_data.add(key=key, value=str(value))
        (folder / "m.onnx").write_bytes(model.SerializeToString())
        return folder / "m.onnx"

    return save


def test_external_data_is_read(external):
    (y,) = graphrewrite.run(graphrewrite.load(external("weights.bin")), [np.zeros((2, 3))])
    assert y.ravel().tolist() == list(range(6))


def test_external_data_stays_inside_the_folder_and_the_file(external, tmp_path):
    for location in ("../weights.bin", tmp_path / "weights.bin", "link.bin"):
        with pytest.raises(ModelError, match="outside the model's folder"):
            graphrewrite.load(external(location))
    with pytest.raises(ModelError, match="past the end"):
        graphrewrite.load(external("weights.bin", 10**12))
    with pytest.raises(ModelError, match="missing"):
        graphrewrite.load(external("other.bin"))


def doubling_functions(depth):
    header = '<domain: "custom", opset_import: ["": 17, "custom": 1]>'
    calls = [f"{header} F{n} (a) => (b) {{ t = custom.F{n + 1}(a)  b = custom.F{n + 1}(t) }}" for n in range(depth)]
    return "\n".join(calls)


@pytest.mark.parametrize(
    "body, functions, message",
    [
        ("{ t = Add(x, y)  y = Relu(t) }", "", "is part of a cycle"),
        ("{ y = Add(x, ghost) }", "", "'ghost' is computed by nothing"),
        ("{ t = Relu(x) }", "", "nothing computes the tensor 'y'"),
        ("{ y = Relu(x)  y = Neg(x) }", "", "defined twice"),
        ("{ y = Add(x) }", "", "can't have 1 inputs"),
        ("{ y = Add(x, huge) }", "", "can't mix float32 and int64"),
        ("{ y = Transpose<perm = 1>(x) }", "", "should be of type INTS"),
        ("{ y = Expand(x, absurd) }", "", "past the limit"),
        ("{ t = ConstantOfShape(huge)  n = ArgMax(t)  y = Reshape(x, n) }", "", "must be computed are past the limit"),
        ("{ y = custom.F0(x) }", doubling_functions(30), "expand past the limit"),
        ("{ y = custom.F0(x) }", doubling_functions(3).replace("F3", "F0"), "calls itself"),
    ],
    ids=lambda text: text[:30],
)
def test_a_malformed_graph_is_refused_in_one_line(body, functions, message):
    model = parsed(UNARY + body, functions=functions, huge=[2**30], absurd=[2**30, 2, 3])
    with pytest.raises(ModelError, match=message) as raised:
        from_model(model)
    assert "\n" not in str(raised.value)


def test_deep_nesting_is_refused():
    model = parsed(UNARY + "{ y = Relu(x) }", c=True)
    node = model.graph.node[0]
    for _ in range(200):
        node.CopyFrom(helper.make_node("If", ["c"], ["y"]))
        branch = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        branch.output.add(name="y")
        node = branch.node.add()
    with pytest.raises(ModelError, match="nested past the limit"):
        from_model(model)


def test_wrong_sizes_and_other_files_are_refused(tmp_path):
    model = parsed(UNARY + "{ y = Add(x, w) }", w=np.zeros(3, np.float32))
    model.graph.initializer[0].raw_data = bytes(8)
    named_oddly = parsed(UNARY + "{ y = Neg(x) }", odd=["text"])
    for data, message in (
        (parsed(UNARY + "{ odd = Neg(x)  y = Neg(odd) }").SerializeToString().replace(b"odd", b"o\xffd"), "not UTF-8"),
        (named_oddly.SerializeToString().replace(b"odd", b"o\xffd"), "not UTF-8"),
        (model.SerializeToString(), "doesn't fit float32"),
        (b"", "not an ONNX"),
        (b"\xff", "not an"),
    ):
        (tmp_path / "m.onnx").write_bytes(data)
        with pytest.raises(ModelError, match=f"m.onnx: .*{message}"):
            graphrewrite.load(tmp_path / "m.onnx")


def test_integers_that_are_interpolated_go_back_as_they_came():
    """ONNX Runtime truncates them, where a Resize between DequantizeLinear and QuantizeLinear would round."""
    nodes = 'q = QuantizeLinear(x, scale) r = Resize<mode="linear">(q, , factors) y = DequantizeLinear(r, scale)'
    text = f"(float[1,2,4,4] x) => (float[1,2,8,8] y) {{ {nodes} }}"
    model = parsed(text, scale=np.float32(0.02), factors=np.float32([1, 1, 2, 2]))
    graph = graphrewrite.optimize(from_model(model))
    inputs = [np.random.default_rng(0).uniform(0, 5, (1, 2, 4, 4)).astype(np.float32)]
    assert_close(graphrewrite.run(graph, inputs), run_onnx(model, inputs), tolerance=0.005)
    assert_close(run_onnx(written(graph), inputs), run_onnx(model, inputs))


@pytest.mark.parametrize(("direction", "columns"), [("forward", ()), ("reverse", (12,)), ("bidirectional", ())])
def test_the_dynamic_quantizers_lstm(direction, columns):
    random, count = np.random.default_rng(0), 1 + (direction == "bidirectional")
    results = f"float[5,{count},2,3] y, float[{count},2,3] hidden, float[{count},2,3] cell"
    call = f'com.microsoft.DynamicQuantizeLSTM<hidden_size=3, direction="{direction}">(x, w, r, b, , h, , , s, z, s, z)'
    model = parsed(
        f"(float[5,2,4] x, float[{count},2,3] h) => ({results}) {{ y, hidden, cell = {call} }}",
        w=random.integers(-60, 60, (count, 4, 12), np.int8),
        r=random.integers(-60, 60, (count, 3, 12), np.int8),
        b=random.standard_normal((count, 24), np.float32),
        s=random.uniform(0.01, 0.02, (count, *columns)).astype(np.float32),
        z=np.zeros((count, *columns), np.int8),
    )
    graph = from_model(model)
    inputs = random_inputs(graph)
    assert_close(graphrewrite.run(graph, inputs), run_onnx(model, inputs))
    assert op_types(written(graphrewrite.optimize(graph))) == ["DynamicQuantizeLSTM"]


@pytest.mark.parametrize("name, dtype", [("float16", np.float16), ("double", np.float64)])
def test_mean_variance_normalization_on_other_floats(name, dtype):
    text = "({0}[2, 3] x) => ({0}[2, 3] y) {{ y = MeanVarianceNormalization<axes = [-1]>(x) }}"
    x = np.float32([[1, 2, 4], [300, 500, -700]])
    (expected,) = run_onnx(parsed(text.format("float").replace("-1", "1")), [x])
    assert_close(
        graphrewrite.run(from_model(parsed(text.format(name))), [x.astype(dtype)]), [expected.astype(dtype)], 1e-3
    )
