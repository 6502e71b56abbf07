"""Operators that work along axes: reductions, searches, normalizations, scans, gathers, scatters and resizing."""

import itertools

import numpy as np
import pytest

from graphrewrite.core.builder import Builder
from graphrewrite.core.errors import ModelError
from graphrewrite.core.target import TARGETS, CompileOptions
from graphrewrite.core.types import FLOAT16, FLOAT32, INT8, INT16, INT32, INT64, UINT8, QType
from graphrewrite.ops import indexing, reduction
from graphrewrite.ops.normalization import LayerNormParameters, LRNParameters
from graphrewrite.ops.resize import ResizeParameters
from graphrewrite.ops.scan import CumProdParameters, CumSumParameters
from graphrewrite.ops.softmax import LogSoftmaxParameters, SoftmaxParameters
from graphrewrite.ops.unit_length import L2NormalizeParameters
from tests.support.c import assert_matches_executor, random_samples, run_c
from tests.support.optimization import optimized_if

ELEMENTS = {
    "float": {"dtype": FLOAT32},
    "int8": {"qtype": QType.of(INT8, 0.05, -11)},
    "int16": {"qtype": QType.of(INT16, 2e-4)},
    "int32": {"dtype": INT32},
}
each_element = pytest.mark.parametrize("element", ELEMENTS.values(), ids=ELEMENTS)
AXES = [(0,), (3,), (1, 3), (0, 1, 2, 3), (2,)]
REDUCTIONS = [getattr(reduction, f"Reduce{name}Parameters") for name in ("Sum", "Mean", "Max", "Min", "Prod")]


@each_element
def test_reductions_and_searches(element):
    build = Builder()
    x = build.input(3, 4, 1, 9, **element)
    outputs = [kind(axes, len(axes) == 1)(x) for kind in REDUCTIONS for axes in AXES]
    for axis, largest in itertools.product([1, 2, 3], [False, True]):
        outputs += [indexing.ArgMaxParameters(axis, largest=largest, last=last)(x) for last in (False, True)]
        for k in {1, (x.shape[axis] + 1) // 2, x.shape[axis]}:
            outputs += indexing.TopKParameters(axis, k, largest).apply(x)
    assert_matches_executor(build.graph(*outputs), flags=optimized_if(element is ELEMENTS["int8"]))


def test_searches_rank_nan_as_the_executor_does():
    build = Builder()
    x = build.input(2, 6)
    outputs = [*indexing.TopKParameters(1, 5).apply(x), indexing.ArgMaxParameters(1)(x), REDUCTIONS[2]((1,))(x)]
    sample = np.array([[1, np.nan, 3, np.nan, 3, -np.inf], [np.nan, 0, 0, np.inf, 2, 0]], np.float32)
    assert_matches_executor(build.graph(*outputs), samples=[[sample]])


@pytest.mark.parametrize(("dtype", "tolerance"), [(FLOAT32, 1e-5), (FLOAT16, 5e-3)], ids=str)
def test_real_lines(dtype, tolerance):
    build = Builder()
    x = build.input(3, 4, 1, 9, dtype=dtype)
    outputs = []
    for axis in (1, 2, 3):
        outputs += [SoftmaxParameters(axis, 0.7)(x), LogSoftmaxParameters(axis)(x)]
        outputs += [LRNParameters(axis, size, 0.3, beta)(x) for size, beta in ((3, 0.75), (4, 0.6))]
        outputs += [CumSumParameters(axis, reverse=True)(x), CumProdParameters(axis, exclusive=True)(x)]
    outputs += [L2NormalizeParameters(axis)(x) for axis in (1, 3)]
    affine = build.weights(9, dtype=dtype), build.input(4, 1, 1, dtype=dtype)
    outputs += [LayerNormParameters(axes)(x, *affine[:count]) for count, axes in enumerate(AXES[1:4])]
    assert_matches_executor(build.graph(*outputs), tolerance=tolerance, flags=optimized_if(dtype is FLOAT32))


@pytest.mark.parametrize("name", ["int8", "int16"])
def test_quantized_lines(name):
    build = Builder()
    x = build.input(3, 7, 9, **ELEMENTS[name])
    probability = QType.of(INT8, 1 / 256, -128) if name == "int8" else QType.of(INT16, 2**-15)
    outputs = [SoftmaxParameters(axis, qtype=probability)(x) for axis in (0, 1)]
    for axis in (1, 2) if name == "int8" else ():
        outputs.append(LogSoftmaxParameters(axis, qtype=QType.of(INT8, 1 / 16, 127))(x))
        outputs.append(L2NormalizeParameters(axis, qtype=QType.of(INT8, 1 / 128))(x))
    legacy = L2NormalizeParameters(0, qtype=QType.of(UINT8, 1 / 128, 128))(
        build.input(5, 40, qtype=QType.of(UINT8, 1, 9))
    )
    assert_matches_executor(build.graph(*outputs, legacy, CumSumParameters(1)(x)))


def indexed_graph(element):
    build = Builder()
    x = build.input(4, 5, 6, **element)

    def indices(*shape):
        return build.input(*shape, dtype=INT64)

    outputs = [indexing.GatherParameters(axis)(x, indices(*shape)) for axis, shape in enumerate([(2, 3), (), (7,)])]
    outputs += [indexing.GatherElementsParameters(1)(x, indices(3, 7, 6))]
    outputs += [indexing.GatherNDParameters(batch)(x, indices(4, 3, 2)) for batch in (0, 1)]
    for how in ("none",) if "qtype" in element else ("none", "add", "mul", "max", "min"):
        outputs += [indexing.ScatterElementsParameters(how, 2)(x, indices(4, 2, 3), build.input(4, 2, 3, **element))]
        outputs += [indexing.ScatterNDParameters(how)(x, indices(3, 2), build.input(3, 6, **element))]
    return build.graph(*outputs)


def with_indices(graph, low, high):
    random = np.random.default_rng(0)
    return [
        [random.integers(low, high, a.shape) if a.dtype == np.int64 else a for a in s] for s in random_samples(graph)
    ]


@each_element
def test_gathers_and_scatters(element):
    graph = indexed_graph(element)
    assert_matches_executor(graph, samples=with_indices(graph, -4, 4), flags=optimized_if(element is ELEMENTS["float"]))


def test_wild_indices_stay_in_bounds():
    graph = indexed_graph(ELEMENTS["float"])
    samples = with_indices(graph, 6, 2**62) + with_indices(graph, -(2**63), -6)
    for (x, *_), outputs in zip(samples, run_c(graph, samples).outputs, strict=True):
        np.testing.assert_array_equal(outputs[1], x[:, 0])
        np.testing.assert_array_equal(outputs[-1], x)


@pytest.mark.parametrize("target", ["generic", "x86-avx2", "cortex-m4", "cluster"])
def test_a_run_says_which_layer_met_an_index_outside_its_axis(target):
    build = Builder()
    x, picked, placed = build.input(4, 3), build.input(2, dtype=INT32), build.input(2, 1, dtype=INT32)
    rows = indexing.GatherParameters(0, name="pick")(x, picked)
    graph = build.graph(indexing.ScatterNDParameters("add", name="place")(x, placed, rows))
    data = np.ones((4, 3), np.float32)
    cases = [([3, -4], [0, -1]), ([0, 4], [0, 9]), ([0, 1], [-5, 0]), ([0, 1], [2, 3])]
    samples = [[data, np.int32(first), np.int32(second)[:, None]] for first, second in cases]
    assert run_c(graph, samples, target).statuses == [0, 1, 2, 0]
    with pytest.raises(ModelError, match="sample 1: layer 'pick': an index is outside its axis"):
        TARGETS[target].run(graph, CompileOptions(), samples)


@pytest.mark.parametrize("name", ["float", "int8", "int16"])
def test_resizing(name):
    build = Builder()
    x = build.input(2, 5, 7, 3, **ELEMENTS[name])
    outputs = [
        ResizeParameters(shape, "linear", coordinates, fixed_point=fixed)(x)
        for fixed in {False, name != "float"}
        for shape in [(2, 10, 14, 3), (2, 4, 9, 3), (2, 5, 1, 3)]
        for coordinates in ["asymmetric", "half_pixel", "align_corners"]
    ]
    if name == "float":
        outputs += [
            ResizeParameters((2, 3, 2, 5), "cubic", "half_pixel", antialias=smooth)(x) for smooth in (False, True)
        ]
    assert_matches_executor(build.graph(*outputs), flags=optimized_if(name == "int8"))
