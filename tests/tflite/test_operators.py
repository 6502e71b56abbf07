"""Single-operator models over random shapes, options and scales: in the executor, written back, and in C."""

import pytest

from graphrewrite.core.types import FLOAT32, INT8, QType, TensorType
from graphrewrite.generators.tflite.serialize import serialize
from graphrewrite.importers.tflite.model import Model, Operator, Subgraph, Tensor
from graphrewrite.importers.tflite.reader import from_bytes
from graphrewrite.importers.tflite.table import CODES
from tests.audio.test_micro_signals import CASES as SIGNAL_CASES
from tests.support.c import assert_matches_executor
from tests.support.tflite import assert_executor_matches, run_litert, run_micro
from tests.support.tflite_cases import MAKERS, cases
from tests.support.tflite_cases.drawing import side_by_side

TESTED_ELSEWHERE = {
    *("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE", "IF", "WHILE"),
    *("BROADCAST_ARGS", "RANK", "RANGE", "SELECT", "LOCAL_RESPONSE_NORMALIZATION"),
    *("DENSIFY", "Convolution2DTransposeBias", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"),
    *("RFFT2D", "REAL", "IMAG", "COMPLEX_ABS"),
    *(code for code, *_ in SIGNAL_CASES.values()),
}


def run_detector(model, samples, stream):
    """LiteRT leaves the rows past the count as it found them."""
    results = run_litert(model, samples, stream=stream)
    for *listed, count in results:
        for array in listed:
            array[0, int(count[0]) :] = 0
    return results


def test_every_operator_of_the_table_has_cases():
    assert set(CODES) - {code for code, _ in MAKERS} <= TESTED_ELSEWHERE


@pytest.mark.parametrize(("code", "kind"), MAKERS)
def test_operator_is_read_and_written_as_the_oracle_runs_it(code, kind):
    oracle = run_micro if MAKERS[code, kind][1] else run_detector if "Detection" in code else run_litert
    for case in cases(code, kind, 12):
        graph = from_bytes(case.data)
        assert_executor_matches(graph, case.data, oracle, case.samples, stream=True)
        assert_executor_matches(graph, graph, oracle, case.samples, stream=True)


def test_a_float_layer_between_integer_ones_stays_float_in_c():
    def tensor(name, qtype=None):
        return Tensor(name, TensorType((999,), INT8 if qtype else FLOAT32, qtype))

    x, y, z = (tensor(name, QType.of(INT8, scale, 3)) for name, scale in (("x", 0.03), ("y", 0.11), ("z", 0.3)))
    real, square = tensor("real"), tensor("square")
    operators = [
        Operator("DEQUANTIZE", [x], [real]),
        Operator("QUANTIZE", [real], [y]),
        Operator("MUL", [real, real], [square], "MulOptions"),
        Operator("QUANTIZE", [square], [z]),
    ]
    data = serialize(Model([Subgraph([x], [y, z], operators)]))
    graph = from_bytes(data)
    assert_executor_matches(graph, data)
    assert_matches_executor(graph, "generic")


@pytest.mark.parametrize("kind", sorted({kind for _, kind in MAKERS}))
def test_generated_c_equals_the_executor(kind):
    graph, samples = side_by_side([case for code, own in MAKERS if own == kind for case in cases(code, kind, 2)])
    assert_matches_executor(graph, "generic", samples, stream=True, flags=("-O0",))
