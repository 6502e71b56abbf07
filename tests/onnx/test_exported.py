"""The idioms of exported models: what they become, and that ONNX Runtime agrees and still fuses them."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

import graphrewrite
from graphrewrite.core.formats import WRITERS, WriteOptions
from graphrewrite.core.transform import TRANSFORMS
from graphrewrite.importers.onnx.reader import from_model
from tests.support.onnx import assert_close, op_types, parsed, run_onnx, written

RANDOM = np.random.default_rng(0)
LOWEST = np.finfo(np.float32).min


def floats(*shape):
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


def ints(*numbers):
    return np.array(numbers, np.int64)


def optimized(model, opset=None):
    graph = from_model(model)
    needs = WRITERS[".onnx"].needs(graph, WriteOptions(opset=opset))
    return written(graphrewrite.optimize(graph, needs=needs, verify=True), opset)


def kinds_left(model, opset, *samples):
    result = optimized(model, opset)
    for inputs in samples:
        assert_close(run_onnx(result, inputs), run_onnx(model, inputs))
    return Counter(op_types(result))


def kernels(model, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "fused.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return op_types(onnx.load(folder / "fused.onnx"))


@pytest.mark.parametrize("opset", [17, 23])
@pytest.mark.parametrize("batch", ["N", "1"])
def test_attention_has_one_projection_and_keeps_a_row_that_is_masked_throughout(opset, batch):
    heads = " ".join(
        f"{n}1 = MatMul(x, w{n})  {n}2 = Reshape({n}1, apart)  {n} = Transpose<perm = [0, 2, 1, 3]>({n}2)"
        for n in "qkv"
    )
    text = f"""(float[{batch}, S, 8] x, float[{batch}, 1, 1, S] mask) => (float[{batch}, S, 8] y) {{ {heads}
        t = Transpose<perm = [0, 1, 3, 2]>(k)  s = MatMul(q, t)  d = Div(s, two)  m = Add(d, mask)  p = Softmax(m)
        o = MatMul(p, v)  u = Transpose<perm = [0, 2, 1, 3]>(o)  y = Reshape(u, joined) }}"""
    weights = {f"w{n}": floats(8, 8) for n in "qkv"}
    model = parsed(text, apart=ints(0, 0, 2, 4), joined=ints(0, 0, 8), two=np.float32(2), **weights)
    sizes = [(1, 1), (1, 5), (3, 4)][: 3 if batch == "N" else 2]
    samples = [[floats(n, s, 8), LOWEST * (floats(n, 1, 1, s) > limit)] for n, s in sizes for limit in (0, -2)]
    left = kinds_left(model, opset, *samples)
    assert (left["Attention"], left["MatMul"], left["Split"]) == ((1, 1, 1) if opset == 23 else (0, 3, 1))


@pytest.mark.parametrize("opset", [17, 23])
@pytest.mark.parametrize("outer", [(1, 1), (1, 6), (6,), ()])
def test_heads_share_keys_without_a_copy(opset, outer):
    repeated = " ".join(
        f"{n}1 = Unsqueeze({n}, two)  {n}2 = Expand({n}1, thrice)  {n}3 = Reshape({n}2, six)" for n in "kv"
    )
    mask = ", ".join(map(str, [*outer, "S", "T"]))
    text = f"""(float[N, 6, S, 4] q, float[N, 2, T, 4] k, float[N, 2, T, 4] v, float[{mask}] mask)
        => (float[N, 6, S, 4] y) {{ {repeated}
        t = Transpose<perm = [0, 1, 3, 2]>(k3)  s = MatMul(q, t)  m = Add(s, mask)  p = Softmax(m)
        y = MatMul(p, v3) }}"""
    model = parsed(text, two=ints(2), thrice=ints(1, 1, 3, 1, 1), six=ints(0, 6, -1, 4))
    samples = [
        [floats(n, 6, s, 4), floats(n, 2, t, 4), floats(n, 2, t, 4), floats(*outer, s, t)]
        for n, s, t in ((1, 1, 1), (2, 3, 5))
    ]
    left = kinds_left(model, opset, *samples)
    assert (left["Attention"], left["Expand"]) == (opset == 23, 0)


@pytest.mark.parametrize("opset", [17, 23])
@pytest.mark.parametrize("alike", [True, False])
@pytest.mark.parametrize(
    "halves", ["a = Slice(x, zero, four, last)  b = Slice(x, four, eight, last)", "a, b = Split<axis = 3>(x)"]
)
def test_a_rotary_embedding_needs_the_same_angles_in_both_halves(opset, alike, halves):
    text = f"""(float[N, 2, 3, 8] x) => (float[N, 2, 3, 8] y) {{
        {halves}  n = Neg(b)  t = Concat<axis = -1>(n, a)  c = Mul(x, cos)  s = Mul(t, sin)  y = Add(c, s) }}"""
    angles = np.tile(floats(3, 4), 2) if alike else floats(3, 8)
    bounds = {"zero": ints(0), "four": ints(4), "eight": ints(8), "last": ints(-1)}
    model = parsed(text, cos=np.cos(angles), sin=np.sin(angles), **bounds)
    left = kinds_left(model, opset, [floats(1, 2, 3, 8)], [floats(3, 2, 3, 8)])
    assert (left["RotaryEmbedding"], left["Neg"]) == (alike and opset == 23, not alike)


def test_an_rms_norm_is_one_kernel_at_any_opset(tmp_path):
    text = """(float[N, 3, 8] x) => (float[N, 3, 8] y) {
        p = Mul(x, x)  m = ReduceMean<axes = [-1]>(p)  e = Add(m, tiny)  r = Sqrt(e)  i = Reciprocal(r)
        y = Mul(x, i) }"""
    model = parsed(text, tiny=np.float32(1e-6))
    assert kinds_left(model, 23, [floats(2, 3, 8)]) == {"RMSNormalization": 1}
    assert kernels(optimized(model), tmp_path) == ["SimplifiedLayerNormalization"]
    assert op_types(optimized(optimized(model, 23), 23)) == ["RMSNormalization"]


@pytest.mark.parametrize(("form", "kernel"), [("none", "Gelu"), ("tanh", "FastGelu")])
def test_a_layer_norm_and_a_gelu_still_fuse_at_an_old_opset(form, kernel, tmp_path):
    text = f"""(float[N, S, 8] x) => (float[N, S, 8] y) {{
        n = LayerNormalization(x, g, b)  a = Gelu<approximate = "{form}">(n)  y = Sin(a) }}"""
    model = parsed(text, 20, g=floats(8), b=floats(8))
    assert kinds_left(model, 14, [floats(2, 3, 8)])["Pow"]
    assert kernels(optimized(model, 14), tmp_path) == ["LayerNormalization", kernel, "Sin"]


def test_a_dequantize_still_follows_each_quantize():
    pairs = "q{0} = QuantizeLinear({1}, scale, zero)  d{0} = DequantizeLinear(q{0}, scale, zero)".format
    text = f"""(float[N, 2, 4] x) => (float[N, 8] y) {{
        {pairs(0, "x")}  r = Flatten(d0)  {pairs(1, "r")}  y = Sigmoid(d1) }}"""
    left = op_types(optimized(parsed(text, scale=np.float32(0.01), zero=np.int8(3))))
    assert {left[at + 1] for at, kind in enumerate(left) if kind == "QuantizeLinear"} == {"DequantizeLinear"}


@pytest.mark.parametrize("index", [0, -1])
def test_only_the_token_that_is_read_is_computed(index):
    text = """(float[N, S, 64] x) => (float[N, 64] y) {
        a = MatMul(x, w)  t = Tanh(a)  b = MatMul(t, v)  s = Add(b, x)  n = LayerNormalization(s, g)
        y = Gather<axis = 1>(n, index) }"""
    model = parsed(text, w=floats(64, 64), v=floats(64, 64), g=floats(64), index=np.int64(index))
    kinds_left(model, None, [floats(1, 1, 64)], [floats(2, 7, 64)])
    graph = graphrewrite.optimize(from_model(model))
    assert sum(node.macs(graph.qrec(node)) for node in graph.layers()) == 2 * 64 * 64 * graph.inputs[0].shape[0]


@pytest.mark.parametrize("seed", range(25))
def test_windows_before_a_crop_give_the_same_pixels(seed):
    random, layers = np.random.default_rng(seed), []
    for n, kind in enumerate(["Conv", *random.choice(["Conv", "MaxPool", "AveragePool"], 2)]):
        window = f"kernel_shape = [3], strides = [{random.integers(1, 3)}], pads = {random.integers(0, 3, 2).tolist()}"
        more = {"Conv": f"dilations = [{random.integers(1, 3)}]", "AveragePool": f"count_include_pad = {seed % 2}"}
        operands = f"h{n}, w{n}" if kind == "Conv" else f"h{n}"
        layers.append(f"t{n} = {kind}<{window}, {more.get(kind, 'ceil_mode = 0')}>({operands})  h{n + 1} = Tanh(t{n})")
    start, stop = [(0, 2), (3, 5), (-2, 1000)][seed % 3]
    text = f"(float[1, 16, 96] h0) => (float[1, 16, 2] y) {{ {' '.join(layers)}  y = Slice(h3, start, stop, axis) }}"
    weights = {f"w{n}": floats(16, 16, 3) / 4 for n in range(3)}
    model = parsed(text, start=ints(start), stop=ints(stop), axis=ints(2), **weights)
    kinds_left(model, None, [floats(1, 16, 96)])
    assert op_types(optimized(model))[0] == "Slice"


def test_separable_convolutions_get_a_second_axis():
    text = """(float[N, 8, T] x) => (float[N, 8, T] y) {
        a = Conv<group = 8, pads = [2, 0]>(x, d)  r = Relu(a)  b = Conv(r, p)  s = Relu(b)
        y = Conv<group = 8, pads = [1, 1]>(s, d) }"""
    model = parsed(text, d=floats(8, 1, 3), p=floats(8, 8, 1))
    assert kinds_left(model, None, [floats(1, 8, 1)], [floats(2, 8, 9)]).total() == 7
    assert {len(each.dims) for each in optimized(model).graph.initializer if each.data_type == 1} == {4}


@pytest.mark.parametrize(
    ("between", "channels", "window"),
    [
        ("Relu({})", 16, [1, 3]),
        ("Pad({}, border)", 16, [1, 3]),
        ("Sin({})", 16, [3]),
        ("Relu({})", 4, [3]),
        ("Relu({})", 20, [3]),
    ],
)
def test_a_chain_of_convolutions_with_full_channel_blocks_works_on_an_image_of_one_row(between, channels, window):
    text = f"""(float[N, {channels}, T] x) => (float[N, {channels}, ?] y) {{
        a = Conv<pads = [2, 0], dilations = [2]>(x, w)  r = {between.format("a")}  b = Conv<strides = [2]>(r, w)
        p = MaxPool<kernel_shape = [2]>(b)  s = {between.format("p")}  y = Conv<pads = [1, 1]>(s, w) }}"""
    model = parsed(text, w=floats(channels, channels, 3), border=ints(0, 0, 1, 0, 0, 0))
    kinds_left(model, None, [floats(1, channels, 7)], [floats(2, channels, 20)])
    assert [each.dims[2:] for each in optimized(model).graph.initializer if each.data_type == 1] == [window]


def test_a_gather_that_saves_a_node_is_a_slice_again_for_other_targets():
    text = "(float[2, 8] x) => (float[2, 3, 1] y) { s = Slice(x, start, stop, axis)  y = Unsqueeze(s, last) }"
    model = parsed(text, start=ints(2), stop=ints(5), axis=ints(1), last=ints(2))
    assert kinds_left(model, None, [floats(2, 8)]) == {"Gather": 1}
    assert [node.kind for node in graphrewrite.optimize(from_model(optimized(model))).layers()] == ["Slice"]


def test_a_repvgg_block_is_one_convolution():
    text = """(float[N, 4, H, W] x) => (float[N, 4, H, W] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w)  b = Conv(x, v, g)  c = BatchNormalization(x, g, g, g, variance)
        t = Add(b, c)  y = Add(t, a) }"""
    model = parsed(text, w=floats(4, 4, 3, 3), v=floats(4, 4, 1, 1), g=floats(4), variance=floats(4) + 2)
    assert kinds_left(model, None, [floats(1, 4, 1, 1)], [floats(2, 4, 5, 3)]) == {"Conv": 1}


@pytest.mark.parametrize(("image", "reshapes"), [((16, 20), 2), ((2, 3), 0), ((1, 320), 0)])
def test_a_large_softmax_has_one_axis_after_its_own(image, reshapes):
    shape = "float[N, 4, {}, {}]".format(*image)
    model = parsed(f"({shape} x) => ({shape} y) {{ y = Softmax<axis = 1>(x) }}")
    assert kinds_left(model, None, [floats(1, 4, *image)], [floats(2, 4, *image)]).total() == 1 + reshapes


@pytest.mark.parametrize(("opset", "norm"), [(14, "InstanceNormalization"), (17, "LayerNormalization")])
def test_a_layer_norm_before_a_matrix_is_one_node_at_any_opset(opset, norm):
    text = (
        "(float[N, 5, 8] x) => (float[N, 5, 3] y) { n = LayerNormalization(x, g, b)  m = MatMul(n, w)  y = Add(m, c) }"
    )
    model = parsed(text, g=floats(8), b=floats(8), w=floats(8, 3), c=floats(3))
    assert kinds_left(model, opset, [floats(1, 5, 8)], [floats(3, 5, 8)]) == {norm: 1, "MatMul": 1, "Add": 1}


@pytest.mark.parametrize(("channels", "dilation", "convs"), [(10, 1, 2), (10, 2, 4), (32, 1, 6)])
def test_narrow_heads_share_their_convolutions(channels, dilation, convs):
    heads = {"a": (1, 1), "b": (channels, dilation), "c": (4, 1)}
    layers = " ".join(
        f"{n}1 = Conv(x, {n}w, {n}b)  {n} = Conv<group = {c}, dilations = [{d}], pads = [{d}, {d}]>({n}1, {n}d)"
        for n, (c, d) in heads.items()
    )
    outputs = ", ".join(f"float[N, {c}, T] {n}" for n, (c, _) in heads.items())
    shapes = {
        n + k: (c, *rest) for n, (c, _) in heads.items() for k, rest in {"w": (20, 1), "b": (), "d": (1, 3)}.items()
    }
    model = parsed(f"(float[N, 20, T] x) => ({outputs}) {{ {layers} }}", **{n: floats(*s) for n, s in shapes.items()})
    assert kinds_left(model, None, [floats(1, 20, 1)], [floats(2, 20, 7)])["Conv"] == convs


STACK = "u = Unsqueeze({}, last)  v = Unsqueeze({}, last)  j = Concat<axis = -1>(u, v)  {} = Reshape(j, flat)".format
STRIDED = "a = Slice({0}, zero, eight, last, two)  b = Slice({0}, one, eight, last, two)".format
REPEATED = "{0}1 = Unsqueeze({0}, last)  {0}2 = {1}({0}1, twice)  {0}3 = Reshape({0}2, flat)".format
TURNED = "l = Mul({}, c3)  r = Mul(t, s3)  y = Add(l, r)".format
PRODUCTS = "ac = Mul(a, c)  bs = Mul(b, s)  bc = Mul(c, b)  sa = Mul(a, s)  re = Sub(ac, bs)  im = Add(sa, bc)"
UNBOUND = "p = Reshape(x, pairs)  a = Gather<axis = -1>(p, at0)  b = Gather<axis = -1>(p, at1)"
HALVES = "a = Slice({0}, zero, four, last)  b = Slice({0}, four, eight, last)".format
INTERLEAVED_ANGLES = f"{REPEATED('c', 'Expand')} {REPEATED('s', 'Tile')}"
DOUBLED_ANGLES = "c3 = Concat<axis = -1>(c, c)  s3 = Concat<axis = -1>(s, s)"
ROTATIONS = {
    "every two": f"{STRIDED('x')}  n = Neg(b)  {STACK('n', 'a', 't')} {INTERLEAVED_ANGLES} {TURNED('x')}",
    "a part of each head": f"""h = Slice(x, zero, eight, last)  {HALVES("h")}  n = Neg(b)
        t = Concat<axis = -1>(n, a)  {DOUBLED_ANGLES} {TURNED("h")}""",
    "complex products": f"{UNBOUND} {PRODUCTS} {STACK('re', 'im', 'y')}",
    "products of halves": f"{HALVES('x')} {PRODUCTS}  y = Concat<axis = -1>(re, im)",
    "not: turned backwards": f"{STRIDED('x')}  n = Neg(a)  {STACK('n', 'b', 't')} {INTERLEAVED_ANGLES} {TURNED('x')}",
    "not: the angles of halves": f"{STRIDED('x')}  n = Neg(b)  {STACK('n', 'a', 't')} {DOUBLED_ANGLES} {TURNED('x')}",
    "not: neighbours to halves": f"{UNBOUND} {PRODUCTS}  y = Concat<axis = -1>(re, im)",
}


@pytest.mark.parametrize(("heads", "angles"), [("N, 2, S", "1, 1, S"), ("N, S, 2", "N, S, 1"), ("1, 2, 3", "1, 1, 3")])
@pytest.mark.parametrize(("form", "opset"), [("every two", 17), *((form, 23) for form in ROTATIONS)])
def test_the_forms_of_a_rotary_embedding(form, heads, angles, opset):
    width = 12 if "part" in form else 8
    inputs = f"float[{heads}, {width}] x, float[{angles}, 4] c, float[{angles}, 4] s"
    numbers = {"zero": [0], "one": [1], "two": [2], "four": [4], "eight": [8], "last": [-1], "at0": 0, "at1": 1}
    numbers |= {"flat": [0, 0, 0, 8], "pairs": [0, 0, 0, 4, 2], "twice": [1, 1, 1, 1, 2]}
    text = f"({inputs}) => (float[{heads}, 8] y) {{ {ROTATIONS[form]} }}"
    model = parsed(text, **{name: np.array(each) for name, each in numbers.items()})
    shapes = [(heads, width), (angles, 4), (angles, 4)]
    samples = [
        [floats(*(int(lengths.get(n, n)) for n in outer.split(", ")), last) for outer, last in shapes]
        for lengths in ({"N": 1, "S": 1}, {"N": 3, "S": 5})
    ]
    assert kinds_left(model, opset, *samples)["RotaryEmbedding"] == (opset == 23 and not form.startswith("not"))


@pytest.mark.parametrize("opset", [17, 23])
@pytest.mark.parametrize("shares", ["p = Softmax(m)", "w = Cast<to = 1>(m)  r = Softmax(w)  p = Cast<to = 10>(r)"])
@pytest.mark.parametrize("gain", [1, 200])
def test_float16_attention_does_not_overflow(opset, shares, gain):
    inputs = ", ".join(f"float16[N, 2, S, 8] {n}" for n in "qkv")
    text = f"""({inputs}, float16[N, 1, 1, S] mask) => (float16[N, 2, S, 8] y) {{
        t = Transpose<perm = [0, 1, 3, 2]>(k)  d = Mul(q, scale)  s = MatMul(d, t)  m = Add(s, mask)  {shares}
        y = MatMul(p, v) }}"""
    model = parsed(text, scale=np.float16(0.125))
    mask = np.array([0, 0, 0, np.finfo(np.float16).min]) * np.ones((3, 1, 1, 1))
    sample = [x.astype(np.float16) for x in (*(floats(3, 2, 4, 8) * n for n in (gain, gain, 1)), mask)]
    result = optimized(model, opset)
    assert op_types(result).count("Attention") == (opset == 23)
    np.testing.assert_allclose(run_onnx(result, sample), run_onnx(model, sample), atol=2e-3)


@pytest.mark.parametrize(("batch", "blocks", "gemms"), [("2", 2, 4), ("2", 1, 0), ("N", 2, 0)])
def test_fixed_rows_are_a_matrix_if_that_saves_nodes(batch, blocks, gemms):
    layers = " ".join(
        f"""a{n} = MatMul(h{n}, w{n})  b{n} = Add(a{n}, c)  r{n} = Relu(b{n})  d{n} = MatMul(r{n}, v{n})
        e{n} = Add(d{n}, c)  s{n} = Add(e{n}, h{n})  h{n + 1} = LayerNormalization(s{n}, c)"""
        for n in range(blocks)
    )
    weights = {f"{name}{n}": floats(4, 4) for name in "wv" for n in range(blocks)}
    model = parsed(
        f"(float[{batch}, 3, 4] h0) => (float[{batch}, 3, 4] h{blocks}) {{ {layers} }}", c=floats(4), **weights
    )
    left = kinds_left(model, None, [floats(2, 3, 4)])
    assert (left["Gemm"], left["Reshape"]) == (gemms, 2 * bool(gemms))


@pytest.mark.parametrize(
    "middle",
    [
        """d = DequantizeLinear(x, scale, zero)  t = Tanh(d)  q = QuantizeLinear(t, scale, zero)
        e = DequantizeLinear(q, scale, zero)  f = DequantizeLinear(w, scale)  c = Conv(e, f)
        k = QuantizeLinear(c, scale, zero)  g = DequantizeLinear(k, scale, zero)  a = Add(g, e)
        s = QuantizeLinear(a, scale, zero)""",
        "s = QLinearConv(x, scale, zero, w, scale, none, scale, zero)",
    ],
    ids=["QDQ", "QOperator"],
)
def test_uint8_activations_hold_the_same_numbers(middle, tmp_path):
    text = f"(int8[N, 4, 3, 3] x) => (int8[N, 4, 3, 3] y) {{ {middle}  y = Transpose<perm = [0, 1, 3, 2]>(s) }}"
    weights = (floats(4, 4, 1, 1) * 50).astype(np.int8)
    model = parsed(text, w=weights, scale=np.float32(1 / 64), zero=np.int8(-3), none=np.int8(0))
    graph, x = TRANSFORMS["convert-to-uint8"](from_model(model)), (floats(2, 4, 3, 3) * 128).astype(np.int8)
    result = written(graph)
    assert_close(run_onnx(result, [x]), run_onnx(model, [x]))
    assert_close(graphrewrite.run(graph, [x]), run_onnx(model, [x]))
    assert any(each.data_type == onnx.TensorProto.UINT8 for each in result.graph.initializer)
    assert "QLinearConv" in kernels(result, tmp_path)


def dynamically_quantized_siblings(rows, each):
    layers = " ".join(
        f"""{n}1 = MatMulInteger(i, {n}w, zero, {n}z)  {n}2 = Cast<to = 1>({n}1)  {n}3 = Mul(step, {n}s)
        {n}4 = Mul({n}2, {n}3)  {n} = Add({n}b, {n}4)"""
        for n in "qkv"
    )
    outputs = ", ".join(f"float[{rows} 5] {n}" for n in "qkv")
    constants = {f"{n}{k}": floats(*shape) for n in "qkv" for k, shape in (("s", each), ("b", (5,)))}
    constants |= {
        n + k: (floats(*shape) * 50).astype(np.int8) for n in "qkv" for k, shape in (("w", (8, 5)), ("z", each))
    }
    text = f"(float[{rows} 8] x) => ({outputs}) {{ i, step, zero = DynamicQuantizeLinear(x)  {layers} }}"
    return parsed(text, **constants)


def test_dynamically_quantized_siblings_may_read_a_vector():
    kinds_left(dynamically_quantized_siblings("", ()), None, [floats(8)])


@pytest.mark.parametrize("each", [(), (5,)], ids=["per tensor", "per channel"])
def test_dynamically_quantized_siblings_are_one_product(each, tmp_path):
    result, x = optimized(model := dynamically_quantized_siblings("N, S,", each)), floats(2, 3, 8)
    np.testing.assert_array_equal(run_onnx(result, [x]), run_onnx(model, [x]))
    assert kernels(result, tmp_path) == ["DynamicQuantizeMatMul", "Split"]
