"""Public models: accuracy on unseen samples, and the written files in other runtimes."""

import re
import subprocess
import sys
from functools import cache

import numpy as np
import pytest

import graphrewrite
from graphrewrite.importers.tflite.reader import from_bytes
from graphrewrite.matchers.transforms.interface import free_layout
from graphrewrite.quantization.error import sqnr
from graphrewrite.quantization.io import with_io
from graphrewrite.quantization.observe import as_inputs
from graphrewrite.quantization.quantize import quantize
from graphrewrite.quantization.schemes import SCHEMES
from tests.support.c import assert_matches_executor
from tests.support.datasets import case, real_outputs
from tests.support.onnx import written
from tests.support.onnx_quantizer import onnx_runtime_outputs, quantized_by_onnx_runtime
from tests.support.tflite import as_bytes, assert_executor_matches, run_litert


@cache
def quantized(name, scheme="int8", samples=200):
    return quantize(case(name).graph, case(name).calibration[:samples], scheme=scheme).graph


@cache
def exact(name):
    return onnx_runtime_outputs(written(case(name).graph), case(name).unseen)


def inputs(name, graph, count=3):
    return [as_inputs(graph, sample) for sample in case(name).unseen[:count]]


def transposes(graph):
    return sum(node.kind == "Transpose" for node in from_bytes(as_bytes(graph)))


@pytest.mark.parametrize("name", ["resnet8", "kws_saved_model", "mnist-8"])
def test_int8_keeps_the_accuracy(name):
    scores = real_outputs(quantized(name), case(name).unseen)
    assert case(name).top1(scores) >= case(name).top1(exact(name)) - 0.5
    assert sqnr(exact(name), scores) > 30


def test_4_bit_weights_keep_resnet_useful():
    resnet = case("resnet8")
    assert resnet.top1(real_outputs(quantized("resnet8", "int4x8"), resnet.unseen[:300])) >= 88


def test_mobilenet_v3_beats_onnx_runtime_and_is_integer_throughout(tmp_path):
    mobilenet = case("mobilenet_v3")
    graph, unseen = quantized("mobilenet_v3", samples=32), mobilenet.unseen
    peer = quantized_by_onnx_runtime(mobilenet._replace(calibration=mobilenet.calibration[:32]), tmp_path)
    wanted = onnx_runtime_outputs(mobilenet.path, unseen)
    graphrewrite.save(with_io(graph, "float"), tmp_path / "ours.onnx")
    ours, theirs = (sqnr(wanted, onnx_runtime_outputs(path, unseen)) for path in (tmp_path / "ours.onnx", peer))
    assert ours > theirs
    reloaded = from_bytes(as_bytes(graph))
    assert not any(value.dtype.is_float for node in reloaded for value in reloaded.results(node))
    assert_executor_matches(graph, samples=inputs("mobilenet_v3", graph))
    assert (transposes(graph), transposes(free_layout(graph, "NHWC"))) == (1, 0)


@pytest.mark.parametrize("scheme", [name for name, scheme in SCHEMES.items() if scheme.activation_bits])
@pytest.mark.parametrize("name", ["resnet8", "kws_saved_model"])
def test_written_tflite_equals_the_executor_in_tflite_micro(name, scheme):
    graph = quantized(name, scheme, samples=8)
    assert_executor_matches(graph, samples=inputs(name, graph))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_written_files_run_in_litert_and_onnx_runtime(scheme, tmp_path):
    graph, mnist = quantized("mnist-8", scheme), case("mnist-8")
    samples, tensor = inputs("mnist-8", graph, 10), graph.outputs[0].type
    wanted = real_outputs(graph, mnist.unseen[:10])
    assert sqnr(wanted, np.array([tensor.real(y).ravel() for (y,) in run_litert(graph, samples)])) > 40
    graphrewrite.save(graph, tmp_path / "model.onnx", opset=21)
    assert sqnr(wanted, tensor.real(onnx_runtime_outputs(tmp_path / "model.onnx", samples))) > 40


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_scheme_runs_on_a_cortex_m4(scheme):
    graph = quantized("kws_saved_model", scheme, samples=8)
    assert_matches_executor(graph, "cortex-m4", inputs("kws_saved_model", graph, 1))


def test_vela_places_all_of_resnet_on_the_npu(tmp_path):
    graphrewrite.save(quantized("resnet8"), tmp_path / "resnet.tflite")
    command = [sys.executable, "-m", "ethosu.vela", "resnet.tflite", "--accelerator-config", "ethos-u55-128"]
    printed = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert re.search(r"CPU operators = 0\b", printed), printed
