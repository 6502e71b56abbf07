"""Quantized ONNX layers round once and to even, as ONNX Runtime does, in the executor and on every target."""

import itertools
from fractions import Fraction

import numpy as np
import onnx
import pytest

from graphrewrite import api
from graphrewrite.agreement import agreement
from graphrewrite.core.builder import Builder, random_inputs
from graphrewrite.core.errors import RequestError
from graphrewrite.core.executor import run
from graphrewrite.core.fixedpoint import Rescale, Rounding
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT8, INT16, QType
from graphrewrite.generators.c.microkernels.epilogue import even_by_two_products
from graphrewrite.generators.c.microkernels.filters import Dyadic
from graphrewrite.ops.binary import add, mul
from graphrewrite.ops.conversion import dequantize, quantize
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.linear import fully_connected
from graphrewrite.ops.qonnx import int_quant
from graphrewrite.ops.resize import ResizeParameters
from tests.support.c import assert_matches_executor, compile_c, run_c
from tests.support.cli import attempt
from tests.support.onnx import parsed, run_onnx

TARGETS = ["generic", "cortex-m4", "cortex-m55", "rv32imc", "x86-avx2"]
LAYERS = {
    "conv": "Conv<pads=[1,1,1,1]>(a, filters)",
    "pointwise": "Conv(a, points)",
    "depthwise": "Conv<group=8, pads=[1,1,1,1]>(a, planes)",
    "dense": "MatMul(a, matrix)",
    "product": "MatMul(a, b)",
    "add": "Add(a, b)",
    "sub": "Sub(a, b)",
    "mul": "Mul(a, b)",
    "float_term": "Add(a, sw)",
    "float_factor": "Mul(a, sb)",
    "average": "AveragePool<kernel_shape=[2,2], strides=[2,2]>(a)",
    "average_of_six": "AveragePool<kernel_shape=[2,3]>(a)",
    "padded_average": "AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(a)",
    "mean": "GlobalAveragePool(a)",
    "max": "MaxPool<kernel_shape=[2,2]>(a)",
    "requantize": "Identity(a)",
    "leaky": "LeakyRelu<alpha=0.25>(a)",
    "sigmoid": "Sigmoid(a)",
    "swish": "HardSwish(a)",
    "resize": 'Resize<mode="linear">(a, , twice)',
}
WIDE_LAYERS = [name for name in LAYERS if name not in ("sigmoid", "swish", "resize", "product")]
STREAMED = [name for name in LAYERS if name not in ("product", "resize", "dense")]
SCALES = {
    "powers of two": ((2**-4, 2**-3), [2**-3, 2**-5, 2**-4, 2**-6], 2**-2),
    "far powers of two": ((2**-4, 2**-3), [2**-3, 2**-16, 2**-4, 2**-6], 2**-2),
    "short fractions": ((3 / 64, 5 / 32), [3 / 16, 2**-5, 7 / 64, 1 / 2], 2**-2),
    "thirds": ((2**-4, 2**-3), [2**-3, 2**-5, 2**-4, 2**-6], 3 / 8),
    "any": ((0.0613, 0.1171), [0.1313, 0.0307, 0.0719, 0.0171], 0.2693),
    "coarse sums": ((0.0613, 0.1171), [1.4313, 0.0307, 0.0719, 0.0171], 0.2693),
}
"""Of the two inputs, of the weights' channels, and of the results."""
QUICK = {"flags": ("-O0",), "sanitizers": "undefined"}
"""Compiling takes most of the time. The kernels' own tests optimize them, and check their addresses."""


def simulated(tmp_path, scales, names, dtype=np.int8, zero_point=3):
    """A QDQ model with an output for each of these layers, and its graph in integers."""
    random, (inputs, weights, result) = np.random.default_rng(0), SCALES[scales]
    element, zero = np.dtype(dtype).name, 1 if dtype is np.int8 else 0
    arrays = {"sa": inputs[0], "sb": inputs[1], "sw": np.tile(weights, 2), "sy": result, "twice": [1, 1, 2, 2]}
    arrays = {name: np.array(array, np.float32) for name, array in arrays.items()}
    arrays |= {"za": np.array(-5 * zero, dtype), "zy": np.array(zero_point * zero, dtype)}
    lines = ["a = DequantizeLinear(qa, sa, za)", "b = DequantizeLinear(qb, sb, za)"]
    shapes = {"filters": (8, 8, 3, 3), "points": (8, 8, 1, 1), "planes": (8, 1, 3, 3), "matrix": (8, 8)}
    for name, shape in shapes.items():
        arrays[f"q{name}"] = random.integers(-3, 4, shape).astype(np.int8)
        lines.append(f"{name} = DequantizeLinear<axis={int(name == 'matrix')}>(q{name}, sw)")
    for name in names:
        lines += [f"real_{name} = {LAYERS[name]}", f"{name} = QuantizeLinear(real_{name}, sy, zy)"]
    outputs = ", ".join(f"{element}[?,?,?,?] {name}" for name in names)
    text = f"({element}[1,8,8,8] qa, {element}[1,8,8,8] qb) => ({outputs}) {{ {' '.join(lines)} }}"
    onnx.save(model := parsed(text, 21, **arrays), tmp_path / "model.onnx")
    graph = api.optimize(api.load(tmp_path / "model.onnx"), ["cleanup", "integer"])
    assert not any(value.dtype.is_float for node in graph for value in graph.results(node))
    return model, graph


def samples_for(graph, reach=40):
    random = np.random.default_rng(1)
    small = [[random.integers(-reach, reach, x.shape).astype(x.dtype.numpy) for x in graph.inputs] for _ in range(3)]
    return [*small, random_inputs(graph)]


@pytest.mark.parametrize("factor", [Fraction(1, 2), Fraction(3, 256), Fraction(1, 6), Fraction(5, 196), Fraction(5, 2)])
def test_ties_go_to_even(factor):
    sums = np.arange(-3000, 3000)
    assert Rescale.of(float(factor), nearest=True)(sums).tolist() == [round(x * factor) for x in sums.tolist()]


def test_long_sums_keep_the_whole_multiplier():
    multiplier, shift, rounding = rescale = Rescale.of(1.2345e-9, nearest=True)
    sums = np.random.default_rng(0).integers(-(2**46), 2**46, 1000)
    assert rounding is Rounding.ONCE
    assert rescale(sums).tolist() == [round(Fraction(x * multiplier, 2 ** (31 - shift))) for x in sums.tolist()]


@pytest.mark.parametrize("fraction_bits", [31, 32])
@pytest.mark.parametrize("integer", [1, 3])
@pytest.mark.parametrize("bits", range(2, 15))
def test_two_rounded_products_take_ties_to_even(bits, integer, fraction_bits):
    dyadic = Dyadic(np.array([integer]), np.array([bits]))
    multiplier, fraction = even_by_two_products(dyadic, 255, fraction_bits)
    sums = ((np.arange(-511, 512) << (bits - 1)) // integer + np.arange(-2, 3)[:, None]).ravel()
    sums = sums[np.abs(sums * integer) <= 255 << bits]
    product = ((sums << dyadic.boost) * multiplier + 2**30) >> 31
    found = (product * fraction + 2 ** (fraction_bits - 1)) >> fraction_bits
    np.testing.assert_array_equal(found, np.rint(sums * integer / 2**bits))


@pytest.mark.parametrize("zero_point", [3, -128])
@pytest.mark.parametrize("scales", SCALES)
def test_layers_equal_onnx_runtime(tmp_path, scales, zero_point):
    # With other scales, an average's ties are left to the rounding of floats.
    names = [name for name in LAYERS if scales != "thirds" or name not in ("average_of_six", "padded_average")]
    model, graph = simulated(tmp_path, scales, names, zero_point=zero_point)
    for sample in samples_for(graph):
        for name, ours, theirs in zip(names, run(graph, sample), run_onnx(model, sample), strict=True):
            np.testing.assert_array_equal(ours, theirs, err_msg=name)


def test_int16_layers_equal_onnx_runtime(tmp_path):
    model, graph = simulated(tmp_path, "powers of two", WIDE_LAYERS, np.int16)
    for sample in samples_for(graph, 2000)[:3]:
        for name, ours, theirs in zip(WIDE_LAYERS, run(graph, sample), run_onnx(model, sample), strict=True):
            np.testing.assert_array_equal(ours, theirs, err_msg=name)


@pytest.mark.parametrize(
    ("scales", "target"),
    [
        *itertools.product(SCALES, ["cortex-m4", "cortex-m55", "rv32imc"]),
        *itertools.product(["short fractions", "thirds", "coarse sums"], ["generic", "x86-avx2"]),
        ("powers of two", "cluster"),
    ],
)
def test_targets_equal_the_executor(tmp_path, scales, target):
    _, graph = simulated(tmp_path, scales, LAYERS, zero_point=(3, -128, 0, 4, -7, -128)[list(SCALES).index(scales)])
    assert_matches_executor(graph, target, samples_for(graph), **QUICK)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("scales", ["powers of two", "any"])
def test_int16_targets_equal_the_executor(tmp_path, scales, target):
    _, graph = simulated(tmp_path, scales, WIDE_LAYERS, np.int16)
    assert_matches_executor(graph, target, samples_for(graph, 2000), **QUICK)


@pytest.mark.parametrize("scales", ["powers of two", "any"])
def test_hls_equals_the_executor(tmp_path, scales):
    _, graph = simulated(tmp_path, scales, STREAMED)
    samples = samples_for(graph)[2:]
    found = api.run_samples(graph, samples, target="hls", cycles=100_000)
    for sample, outputs in zip(samples, found, strict=True):
        for name, ours, theirs in zip(STREAMED, outputs, run(graph, sample), strict=True):
            np.testing.assert_array_equal(ours, theirs, err_msg=name)


def four_bit_layer(bias=None):
    build = Builder()
    x = dequantize(build.input(64, 16, qtype=QType.of(INT8, 0.31, nearest=True)))
    weights = dequantize(constant(build.random.integers(-7, 8, (8, 16)), qtype=QType.of(INT8, 0.13)))
    y = fully_connected(x, weights, None if bias is None else constant(np.float32(bias)))
    graph = build.graph(quantize(y, QType.of(INT8, 0.2713, nearest=True), ties_to_even=True))
    return graph, [build.random.integers(-8, 8, (64, 16)).astype(np.int8)]


def test_a_bias_between_two_sums_tips_few_results():
    graph, sample = four_bit_layer(np.linspace(-1, 1, 8))
    (ours,), (given,) = run(api.optimize(graph, ["integer"]), sample), run(graph, sample)
    assert np.mean(ours != given) < 0.006


def test_check_compares_with_the_model_as_given():
    graph, sample = four_bit_layer()
    assert agreement(graph, [sample], run_c(graph, [sample]).outputs) == "bit for bit"
    (biased,) = run(graph, sample)
    biased.flat[::16] += 1
    with pytest.raises(RequestError, match="32 of 512 elements differ, by up to 1"):
        agreement(graph, [sample], [[biased]])


@pytest.mark.parametrize("layer", ["Gemm(a, w, bias)", "MatMul(a, w) z = Add(y, bias)"])
def test_check_accepts_only_what_a_rounded_bias_tips(tmp_path, layer):
    random = np.random.default_rng(0)
    text = f"""(int8[64,16] x) => (int8[64,8] q) {{
        a = DequantizeLinear(x, sx) w = DequantizeLinear(qw, sw) y = {layer}
        q = QuantizeLinear({"z" if "Add" in layer else "y"}, sy, zy) }}"""
    floats = {"sx": 0.31, "sw": 0.12377, "sy": 0.27191, "bias": random.normal(size=8)}
    arrays = {"qw": random.integers(-127, 128, (16, 8)).astype(np.int8), "zy": np.array(0, np.int8)}
    arrays |= {name: np.array(value, np.float32) for name, value in floats.items()}
    onnx.save(parsed(text, 21, **arrays), tmp_path / "model.onnx")
    graph, samples = api.load(tmp_path / "model.onnx"), [[random.integers(-1, 2, (64, 16)).astype(np.int8)]]
    results = run_c(graph, samples, **QUICK).outputs
    assert agreement(graph, samples, results).startswith("to the rounding of its float constants")
    wrong = results[0][0].copy()
    wrong[0, 0] ^= 1
    with pytest.raises(RequestError, match="differs"):
        agreement(graph, samples, [[wrong]])


def test_check_accepts_the_rounded_weights_of_a_resize():
    build, qtype = Builder(), QType.of(INT8, 0.0613, nearest=True)
    real = ResizeParameters((1, 11, 13, 8), "linear", "half_pixel")(dequantize(build.input(1, 8, 8, 8, qtype=qtype)))
    graph = build.graph(quantize(real, QType.of(INT8, 0.0571, nearest=True), ties_to_even=True))
    samples = [random_inputs(graph)]
    results = run_c(graph, samples, **QUICK).outputs
    assert agreement(graph, samples, results).startswith("to the rounding of its float constants")


def test_check_allows_a_sum_the_rounding_of_its_terms():
    build = Builder()
    graph = build.graph(fully_connected(build.input(1, 4), constant(np.float32([[1000, -1000, 1, 1]]))))
    sample = [np.float32([[1.5, 1.5, 0.01, 0.02]])]
    (y,) = run(graph, sample)
    assert agreement(graph, [sample], [[y + np.float32(1e-4)]]).startswith("to float rounding")
    with pytest.raises(RequestError, match="differs"):
        agreement(graph, [sample], [[y + np.float32(0.1)]])


def test_an_int16_resize_is_exact_whatever_the_compiler_contracts():
    build = Builder()
    x = build.input(1, 8, 8, 8, qtype=QType.of(INT16, 1.37e-4))
    graph = build.graph(ResizeParameters((1, 16, 16, 8), "linear", "half_pixel")(x))
    assert_matches_executor(graph, "cortex-m4", flags=("-O2", "-ffp-contract=fast"))


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55", "x86-avx2"])
def test_quantized_floats_are_exact_whatever_the_compiler_contracts(target):
    build = Builder()
    # The sum cancels, so the product's last bit is many steps.
    x, factor = build.input(64, 8), build.positive(8)
    real = add(mul(add(x, 4096), factor), constant(-4096 * factor.array))
    graph = build.graph(quantize(real, QType.of(INT16, 1.37e-4)))
    assert_matches_executor(graph, target, flags=("-O2", "-ffp-contract=fast"), sanitizers="")
    assert "contract" not in "".join(compile_c(build.graph(real), target).files.values())


def test_exact_float_sums_keep_their_ties_on_x86():
    build = Builder()
    weights = constant(np.float32(build.random.integers(-7, 8, (32, 32, 3, 3)) / 32))
    graph = build.graph(int_quant(conv(int_quant(build.input(1, 32, 16, 16), 4, 0.5), weights, pads=1), 8, 0.125))
    assert_matches_executor(graph, "x86-avx2", tolerance=0, **QUICK)


def test_a_saved_graph_keeps_its_rounding_and_another_format_says_that_it_does_not(tmp_path):
    _, graph = simulated(tmp_path, "powers of two", ["pointwise", "add"])
    api.save(graph, tmp_path / "model.grw")
    sample = samples_for(graph)[0]
    np.testing.assert_equal(run(api.load(tmp_path / "model.grw"), sample), run(graph, sample))
    for source, suffix, noted in [("onnx", "onnx", False), ("onnx", "tflite", True), ("tflite", "onnx", True)]:
        ended = attempt("convert", tmp_path / f"model.{source}", "-o", tmp_path / f"model.{suffix}")
        assert (ended.status, "rounds quantized layers in its own way" in ended.err) == (0, noted)
