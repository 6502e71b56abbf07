"""Operators outside the standard that decompose: scikit-learn's, ONNX Runtime's and QONNX's."""

import numpy as np
import pytest
from onnx import helper, numpy_helper
from qonnx.custom_op.general.floatquant import float_quant

import graphrewrite
from graphrewrite.core.builder import random_inputs
from graphrewrite.importers.onnx.reader import from_model
from tests.support.c import run_c
from tests.support.onnx import assert_close, op_types, parsed, run_onnx, written

RANDOM = np.random.default_rng(0)
ML, MS, LAST = "ai.onnx.ml", "com.microsoft", "qonnx.custom_op.channels_last"


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def with_domains(text, *domains, **initializers):
    model = parsed(text, **initializers)
    model.opset_import.extend(helper.make_opsetid(domain, 1) for domain in domains)
    return model


def assert_compiles_and_is_kept(model, oracle=None):
    graph = from_model(model)
    inputs = random_inputs(graph)
    expected = run_onnx(oracle or model, inputs)
    assert_close(graphrewrite.run(graph, inputs), expected)
    assert_close(run_c(graph, [inputs], flags=["-O0"]).outputs[0], expected)
    assert sorted(op_types(written(graphrewrite.optimize(graph)))) == sorted(op_types(model))


def test_the_operators_around_a_linear_model():
    linear = "coefficients = [1.0, 2.0, 3.0, -4.0, 0.5, -1.0], intercepts = [0.1, 0.2, 0.3]"
    text = f"""(float[5, 2] x) => (int64[5] label, float[5, 3] p, float[5, 3] q, float[5, 3] r, float[5, 2] b,
                                   float[5, 2] n, float[5, 2] m, int64[1, 5] picked, int64[5] other) {{
        s = {ML}.Scaler<offset = [1.0, -2.0], scale = [0.5, 2.0]>(x)
        label, z = {ML}.LinearClassifier<classlabels_ints = [2, 0, 1], {linear}, post_transform = "LOGISTIC">(s)
        other, q = {ML}.LinearClassifier<classlabels_ints = [7, 8, 9], {linear}, post_transform = "SOFTMAX">(x)
        p = {ML}.Normalizer<norm = "L1">(z)
        r = {ML}.LinearRegressor<targets = 3, {linear}>(x)
        a = {ML}.Binarizer<threshold = 0.3>(x)
        b = {ML}.Imputer<imputed_value_floats = [5.0, 6.0], replaced_value_float = 1.0>(a)
        n = {ML}.Normalizer<norm = "L2">(a)
        m = {ML}.Normalizer<norm = "MAX">(x)
        picked = {ML}.ArrayFeatureExtractor(classes, label) }}"""
    assert_compiles_and_is_kept(with_domains(text, ML, classes=np.array([10, 20, 30])))


def test_onnx_runtimes_fused_operators():
    text = f"""(float[2, 3, 4] x, float[3, 4] m, float[1, 4, 5, 5] image) => (float[2, 3, 4] g, float[2, 3, 4] n,
            float[2, 3, 4] total, float[2, 4, 4] p, float[3, 2, 2] t, float[4, 4] d, float[1, 4, 5, 5] c) {{
        a = {MS}.Gelu(x)  e = {MS}.BiasGelu(a, b)  f = {MS}.FastGelu(e, b)  g = {MS}.QuickGelu<alpha = 1.5>(f)
        n, , , total = {MS}.SkipLayerNormalization<epsilon = 0.01>(x, g, b, b, b)
        p = {MS}.FusedMatMul<transA = 1, alpha = 0.5>(x, m)
        t = {MS}.FusedMatMul<transBatchA = 1, transBatchB = 1, transB = 1>(x, g)
        d = {MS}.FusedGemm<transA = 1, activation = "LeakyRelu", activation_alpha = 0.2>(m, m, b)
        c = {MS}.FusedConv<pads = [1, 1, 1, 1], activation = "Clip", activation_params = [0.0, 6.0]>(image, w, b, image)
    }}"""
    assert_compiles_and_is_kept(parsed(text, b=normal(4), w=normal(4, 4, 3, 3)))


def test_channels_last_layers():
    layers = """c = {0}Conv<strides = [2, 1], kernel_shape = [3, 2]>({1}, w, b)
                n = {0}BatchNormalization(c, b, b, b, v)  {2} = {0}MaxPool<kernel_shape = [2, 2]>(n)"""
    ends, w, vectors = "(float[1, 7, 6, 3] x) => (float[1, 2, 4, 4] y)", normal(4, 3, 3, 2), {"b": normal(4)}
    vectors["v"] = np.abs(normal(4))
    turned = (
        f"t = Transpose<perm = [0, 3, 1, 2]>(x) {layers.format('', 't', 'p')} y = Transpose<perm = [0, 2, 3, 1]>(p)"
    )
    model = with_domains(
        f"{ends} {{ {layers.format(LAST + '.', 'x', 'y')} }}", LAST, w=w.transpose(0, 2, 3, 1), **vectors
    )
    assert_compiles_and_is_kept(model, parsed(f"{ends} {{ {turned} }}", w=w, **vectors))


@pytest.mark.parametrize(("mode", "saturation"), [("ROUND", 1), ("FLOOR", 1), ("HALF_UP", 0)])
def test_float_quant(mode, saturation):
    node = f'qonnx.custom_op.general.FloatQuant<rounding_mode = "{mode}", saturation = {saturation}, has_inf = 1>'
    x = np.concatenate([normal(300) * 2 ** RANDOM.uniform(-12, 11, 300), 2.0 ** np.arange(-12, 12), [0, 17, 232]])
    x, numbers = x.astype(np.float32), {"s": 0.5, "e": 4, "m": 3, "b": 7, "top": 448}
    numbers = {name: np.float32(number) for name, number in numbers.items()}
    text = f"""(float[327] x) => (float[327] y, float[327] z)
               {{ y = {node}(x, s, e, m, b, top)  z = {node}(w, s, e, m, b, top) }}"""
    graph = from_model(with_domains(text, "qonnx.custom_op.general", w=x, **numbers))
    s, e, m, b, top = numbers.values()
    expected = float_quant(x, s, e, m, b, True, top, has_inf=True, rounding_mode=mode, saturation=saturation)
    for found in (*graphrewrite.run(graph, [x]), *run_c(graph, [[x]], flags=["-O0"]).outputs[0]):
        np.testing.assert_array_equal(found, expected)
    assert op_types(written(graphrewrite.optimize(graph))) == ["FloatQuant"] * 2


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_initializer(indices):
    model = parsed("(float[2, 3] x) => (float[2, 3] y) { y = Add(x, w) }")
    parts = numpy_helper.from_array(normal(2), "w"), numpy_helper.from_array(np.array(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    x = [normal(2, 3)]
    assert_close(graphrewrite.run(from_model(model), x), run_onnx(model, x))
