"""Elementwise operators, alone and in regions."""

import numpy as np
import pytest

from graphrewrite.core.builder import Builder
from graphrewrite.core.node import OPERATORS, operator
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import BOOL, FLOAT16, FLOAT32, INT8, INT16, INT32, UINT8, DType, QType
from graphrewrite.generators.c.kernels.general.formulas import expression
from graphrewrite.ops import activation, binary, elementary
from graphrewrite.ops.arithmetic import Binary, Unary
from graphrewrite.ops.binary import add, mul, sub
from graphrewrite.ops.conversion import cast, dequantize, quantize
from tests.support.c import assert_matches_executor, compile_c, random_samples, run_c
from tests.support.optimization import optimized_if

ON_BITS = ("Bitwise", "Shift")
ON_TRUTHS = ("And", "Or", "Xor", "Not")
ON_PLAIN_INTEGERS = (*ON_BITS, "Add", "Sub", "Mul", "Div", "Mod", "M", "Abs", "Neg", "Sign", "Equal", "Less", "Greater")
VARIANTS = [
    activation.ClipParameters(-1, 2),
    activation.LeakyReluParameters(0.2),
    activation.GeluParameters(approximate=True),
    elementary.ModParameters(truncated=True),
    elementary.ShiftParameters(left=False),
    elementary.IsInfParameters(detect_negative=False),
]
EVERY_OPERATOR = VARIANTS + [
    kind()
    for name, kind in OPERATORS.items()
    if issubclass(kind, Unary | Binary) and kind.__module__.startswith("graphrewrite.ops") and name != "LeakyRelu"
]
ON_REALS = [op for op in EVERY_OPERATOR if not op.kind.startswith(ON_BITS) and op.kind not in ON_TRUTHS]


def applied(operators, left, right):
    return [op(left) if isinstance(op, Unary) else op(left, right) for op in operators]


def kinds(graph):
    return [layer["kind"] for layer in compile_c(graph).report["layers"]]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 2e-3), ("float32", 1e-5), ("float64", 1e-12)])
def test_every_operator_on_floats(dtype, tolerance):
    build, dtype = Builder(), DType.of(dtype)
    graph = build.graph(*applied(ON_REALS, build.input(3, 1, 8, dtype=dtype), build.input(4, 1, dtype=dtype)))
    samples = random_samples(graph)
    samples[0][0].flat[:5] = np.nan, np.inf, -np.inf, 0, 0.5
    assert_matches_executor(graph, samples=samples, tolerance=tolerance, flags=optimized_if(dtype is FLOAT32))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64"])
def test_plain_integers_wrap_and_never_trap(dtype):
    build, dtype = Builder(), DType.of(dtype)
    operators = [op for op in EVERY_OPERATOR if op.kind.startswith(ON_PLAIN_INTEGERS) and op.kind != "Mish"]
    graph = build.graph(*applied(operators, build.input(9, 1, dtype=dtype), build.input(9, dtype=dtype)))
    edges = np.array([dtype.min, dtype.max, -dtype.signed, 0, 1, 3, 7, 40, -5 * dtype.signed], dtype.numpy)
    assert_matches_executor(graph, samples=[[edges[:, None], edges]], flags=optimized_if(dtype is INT32))


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
def test_constant_and_repeated_operands_draw_no_warnings(compiler):
    build, outputs = Builder(), []
    operators = [op for op in EVERY_OPERATOR if isinstance(op, Binary) and op.kind.startswith(ON_PLAIN_INTEGERS)]
    for dtype in map(DType.of, ("int16", "uint32")):
        x = build.input(5, dtype=dtype)
        for other in (x, constant(0, dtype), constant(dtype.max, dtype)):
            outputs += applied(operators, x, other) + applied(operators, other, x)
    assert_matches_executor(build.graph(*outputs), compiler=compiler, sanitizers="", flags=("-O1",))


def test_logic_and_selection():
    build = Builder()
    left, right = build.input(4, 1, dtype=BOOL), build.input(5, dtype=BOOL)
    outputs = applied([op for op in EVERY_OPERATOR if op.kind in ON_TRUTHS], left, right)
    chosen = binary.WhereParameters()(left, build.input(3, 1, 5), build.weights(1))
    assert_matches_executor(build.graph(*outputs, chosen), tolerance=0)


@pytest.mark.parametrize("target", ["generic", "cortex-m4"])
@pytest.mark.parametrize("dtype", [INT8, UINT8, INT16], ids=str)
def test_every_quantized_operator(dtype, target):
    build = Builder()

    def qtype(span):
        return QType.of(dtype, span / 2**dtype.bits, 0 if dtype is INT16 else int(dtype.min) + int(7 * span))

    left, right = build.input(12, 1, 25, qtype=qtype(9.3)), build.input(4, 1, qtype=qtype(5.1))
    exact = ("Abs", "Clip", "Leaky", "Sigmoid", "Tanh", "Hard", "Rsqrt", "Exp", "Log") if dtype is INT16 else ("",)
    operators = [
        op.but(qtype=qtype(13.7))
        for op in ON_REALS
        if (op.kind.startswith(exact) if isinstance(op, Unary) else op.kind not in ("Pow", "Mod"))
        and op.kind not in ("Expm1", "Log1p")
    ]
    fixed = [op.but(qtype=op.fixed_outputs.get(dtype)) for op in ON_REALS if isinstance(op, activation.Squashing)]
    outputs = applied(operators + fixed, left, right)
    assert_matches_executor(build.graph(*outputs), target, flags=optimized_if(target != "generic"))


def test_casts_between_all_types():
    build = Builder()
    dtypes = [DType.of(name) for name in ("bool", "int8", "uint16", "int32", "int64", "float16", "float32", "float64")]
    graph = build.graph(*(cast(x, to) for x in [build.input(6, dtype=d) for d in dtypes] for to in dtypes))
    values = np.array([0, 1, 2.5, 100.99, 0.3, 127])
    assert_matches_executor(graph, samples=[[values.astype(x.dtype.numpy) for x in graph.inputs]], tolerance=0)


def test_half_floats_round_as_numpy_does():
    build = Builder()
    halves = np.arange(0, 2**16, 7, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        ties = (halves.astype(np.float32) + np.nextafter(halves, np.float16(np.inf))) / 2
    graph = build.graph(cast(build.input(len(halves), dtype=FLOAT16), FLOAT32), cast(build.input(len(ties)), FLOAT16))
    assert_matches_executor(graph, samples=[[halves, ties], [halves, ties * np.float32(1.00001)]], tolerance=0)


def test_scales_along_an_axis():
    build = Builder()
    by_row = QType.of(INT8, [0.02, 0.5, 0.1], [3, -4, 0], axis=1)
    outputs = quantize(build.input(2, 3, 5), by_row, ties_to_even=True), dequantize(build.input(2, 3, 5, qtype=by_row))
    graph = build.graph(*outputs, quantize(build.input(2, 3, 5), QType.of(INT32, 1e-3)))
    assert_matches_executor(graph, tolerance=0)


def test_a_region_is_one_loop_with_no_tensors_inside():
    build = Builder()
    x = build.input(2, 50, 8)
    gate = activation.SigmoidParameters()(mul(x, build.input(2, 1, 8)))
    graph = build.graph(activation.relu(sub(mul(gate, gate), add(x, build.weights(50, 1)))))
    assert len(kinds(graph)) == 1
    assert compile_c(graph).report["arena_bytes"] <= x.type.nbytes + 64
    assert_matches_executor(graph)


def test_a_function_of_one_byte_is_one_table():
    build, qtype = Builder(), QType.of(INT8, 0.07, -9)
    x = build.input(600, qtype=qtype)
    gated = binary.MulParameters(qtype=qtype)(x, activation.TanhParameters(qtype=QType.of(INT8, 1 / 128))(x))
    graph = build.graph(add(gated, constant([5], qtype=qtype)))
    assert len(kinds(graph)) == 1
    assert "math.h" not in "".join(compile_c(graph).files.values())
    assert_matches_executor(graph)


def test_a_plugin_adds_an_operator_with_one_line():
    @operator
    class Bump(Unary):
        width: float

        def compute(self, x):
            return np.exp(-x * x / self.width)

    expression(Bump, "exp{f}(-{0} * {0} / {width})")
    build = Builder()
    graph = build.graph(add(Bump(0.7)(build.input(9)), build.input(4, 9)), mul(Bump(2)(build.input(9)), build.input(9)))
    assert len(kinds(graph)) == 3
    assert_matches_executor(graph)


@pytest.mark.parametrize("op", [activation.SigmoidParameters(), activation.TanhParameters()], ids=repr)
def test_the_fast_activations_keep_their_relative_precision(op):
    build = Builder()
    x = np.concatenate([np.linspace(-86, 100, 20001), np.geomspace(1e-30, 3, 5000), -np.geomspace(1e-30, 3, 5000)])
    x = x.astype(np.float32)
    ((found,),) = run_c(build.graph(op(build.input(len(x)))), [[x]]).outputs
    np.testing.assert_allclose(found, op.compute(x.astype(np.float64)), rtol=4e-7)


@pytest.mark.parametrize("target", ["generic", "cortex-m4"])
def test_16_bit_squashing_is_exact_and_within_a_step_at_any_scale(target):
    build, every = Builder(), np.arange(-(2**15), 2**15).astype(np.int16)
    cases = [(2**-12, 0, 2**-15, 0), (7e-4, 900, 3.3e-5, -7), (1e-6, 0, 2**-21, -32768), (40, 3, 1.6e-5, -32768)]
    outputs = [
        kind(qtype=QType.of(INT16, step, zero, None, nearest))(build.input(2**16, qtype=QType.of(INT16, scale, centre)))
        for kind in (activation.SigmoidParameters, activation.TanhParameters)
        for (scale, centre, step, zero), nearest in zip(cases, (True, False, True, False), strict=True)
    ]
    graph = build.graph(*outputs)
    assert "math.h" not in "".join(compile_c(graph, target).files.values())
    (results,) = assert_matches_executor(graph, target, [[every] * len(outputs)]).outputs
    for x, y, found in zip(graph.inputs, graph.outputs, results, strict=True):
        real = y.node.compute(((every.astype(float) - x.qtype.zero_point) * x.qtype.scale).clip(-99, 99))
        assert np.abs(found - (real / y.qtype.scale + y.qtype.zero_point).clip(-32768, 32767)).max() < 0.8


def test_selecting_among_quantized_values_needs_no_floats():
    build, qtype = Builder(), QType.of(INT16, 3e-4)
    left, right = build.input(7, 5, qtype=qtype), build.input(5, qtype=qtype)
    graph = build.graph(
        binary.WhereParameters()(binary.LessParameters()(left, right), left, build.input(7, 1, qtype=qtype))
    )
    assert "math.h" not in "".join(compile_c(graph).files.values())
    assert_matches_executor(graph)


def test_a_quantized_exponent_counts_at_its_real_value():
    build = Builder()
    x, one = build.input(9, qtype=QType.of(INT16, 1e-4)), constant([2], qtype=QType.of(INT16, 0.5))
    assert_matches_executor(build.graph(binary.PowParameters()(x, one)))


@pytest.mark.parametrize("target", ["generic", "cortex-m4"])
def test_int8_products_equal_the_executor_for_every_pair(target):
    build, every = Builder(), np.arange(-128, 128, dtype=np.int8)
    left, right = (
        build.input(256, 1, qtype=QType.of(INT8, 0.05, -3)),
        build.input(256, qtype=QType.of(INT8, 1 / 256, 127)),
    )
    results = [(0.043, 7), (0.1, -128), (0.05 / 64, 127), (0.0003, 0), (700, 127), (1500, -100)]
    graph = build.graph(*(binary.MulParameters(qtype=QType.of(INT8, *result))(left, right) for result in results))
    assert_matches_executor(graph, target, [[every[:, None], every]])


def test_hard_swish_between_conversions_rounds_as_the_executor_does():
    build, qtype = Builder(), QType.of(INT16, 3e-4)
    x = build.input(2**16, qtype=qtype)
    graph = build.graph(quantize(activation.HardSwishParameters()(dequantize(x)), QType.of(INT16, 6e-4)))
    assert_matches_executor(graph, samples=[[np.arange(2**16).astype(np.int16)]])
