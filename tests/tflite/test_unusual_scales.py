"""Coarse, tiny and negative scales give tflite-micro's results: in the executor, written back, and in C."""

import numpy as np
import pytest
from attrs import evolve

import graphrewrite
from graphrewrite.core.types import INT8, INT16, QType, TensorType
from graphrewrite.importers.tflite.model import Operator, Tensor
from graphrewrite.importers.tflite.reader import from_bytes
from graphrewrite.ops.activation import SigmoidParameters, TanhParameters
from tests.support.c import assert_matches_executor
from tests.support.tflite import assert_executor_matches
from tests.support.tflite_cases import cases
from tests.support.tflite_cases.drawing import Case, model_of, side_by_side


def function(code, source, target, steps):
    x, y = (Tensor(name, TensorType.quantized(steps.shape, qtype)) for name, qtype in (("x", source), ("y", target)))
    operator = Operator(code, [x], [y])
    return Case(model_of(operator, [x]), [[steps.astype(source.dtype.numpy)]], operator)


def coarse():
    for code, kind in (("LOGISTIC", SigmoidParameters), ("TANH", TanhParameters)):
        for scale in (3.99, 4, 5.2, 7.9, 8, 10.7, 16.93, 1000):
            yield function(code, QType.of(INT8, scale, 17), kind.fixed_outputs[INT8], np.arange(-128, 128))
            yield function(code, QType.of(INT16, scale), kind.fixed_outputs[INT16], np.arange(-32, 32))


def tiny():
    """Nearer to zero than these steps, tflite-micro overflows."""
    for scale in (1e-30, 1e-12, 1e-9, 3e-7):
        for factor in (2**10, 2**17.3, 2**21.6, 2**31.5):
            yield function(
                "RSQRT", QType.of(INT16, scale), QType.of(INT16, scale**-0.5 / factor), np.arange(9, 2**15, 13)
            )


def negate_scales(tensor, signs):
    qtype = tensor.type.qtype
    tensor.type = evolve(tensor.type, qtype=evolve(qtype, scales=tuple(signs * np.array(qtype.scales))))


def negative():
    """Some have the weight -128, which has no opposite, and some a bias whose scales stay positive."""
    random = np.random.default_rng(0)
    for code in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"):
        for number, case in enumerate(cases(code, "int8", 12)):
            inputs = [tensor for tensor in case.operator.inputs if tensor]
            weights, biases = inputs[1], [tensor for tensor in inputs if tensor.name == "b"]
            if weights.type.qtype.axis is not None:
                signs = np.append(-1, random.choice([-1, 1], len(weights.type.qtype.scales) - 1))
                weights.data.flat[0] = -128 if number % 2 else 5
                for tensor in [weights, *biases * (number % 3 > 0)]:
                    negate_scales(tensor, signs)
                yield case._replace(data=model_of(case.operator, [t for t in inputs if t.data is None]))


@pytest.mark.parametrize("make", [coarse, tiny, negative])
def test_results_equal_tflite_micros(make):
    chosen = list(make())
    for case in chosen:
        graph = from_bytes(case.data)
        assert_executor_matches(graph, case.data, samples=case.samples)
        assert_executor_matches(graph, graphrewrite.optimize(graph), samples=case.samples)
    graph, samples = side_by_side(chosen)
    assert_matches_executor(graph, "generic", samples, flags=("-O0",))
