"""Every layer and whole networks in RTL: exact, under stalls and across a reset, and at the reported interval."""

import numpy as np
import pytest

import graphrewrite
from graphrewrite.core.types import BIPOLAR, INT4, INT16, DType
from graphrewrite.generators.dataflow.layers.arithmetic import WithWeights
from graphrewrite.generators.verilog.target import VERILOG
from graphrewrite.importers.onnx.reader import from_model
from graphrewrite.ops.binary import add
from graphrewrite.ops.qonnx import scaled
from graphrewrite.quantization.observe import as_inputs
from tests.hls.test_layers import filters, int8_layers, pair, pools, streamlined_layers, with_constants
from tests.support.hls import project_of, randomly_folded
from tests.support.layers import Layers
from tests.support.models import model_path
from tests.support.qonnx import Quantized, qonnx_path, real_samples
from tests.support.random_qonnx import random_qonnx
from tests.support.tflite import run_micro
from tests.support.verilog import assert_runs


def test_int8_layers():
    assert_runs(randomly_folded(int8_layers(1), 1, VERILOG))


def test_wide_layers_on_narrow_multipliers():
    layers = Layers(0, "int16x8")
    outputs = [*list(filters(layers))[3:], *list(pools(layers))[1:4], *list(with_constants(layers))[::3]]
    assert_runs(randomly_folded(layers.build.graph(*outputs), 0, VERILOG, part="ecp5-85k"))


def test_windows_that_are_mostly_border():
    """Some reach the last row at once, and some lie wholly in the padding."""
    layers, outputs = Layers(3), []
    for height, width in ((1, 4), (2, 2), (2, 3), (3, 1), (4, 4), (3, 5)):
        window = {"strides": pair(layers, 1, 2), "pads": ((layers.pick(1, 1, 4), 2), (layers.pick(1, 1, 4), 2))}
        outputs.append(layers.conv(layers.input(2, height, width, 2), 1, (3, 3), **window))
    assert_runs(randomly_folded(layers.build.graph(*outputs), 3, VERILOG))


def test_streamlined_layers():
    assert_runs(randomly_folded(streamlined_layers(1), 1, VERILOG))


@pytest.mark.parametrize("seed", [2, 21])
def test_random_qonnx_networks(seed):
    assert_runs(randomly_folded(from_model(random_qonnx(seed)), seed, VERILOG))


def test_a_binary_classifier():
    project = project_of(graphrewrite.load(qonnx_path("TFC_1W1A")), VERILOG, cycles=64)
    assert (project.inputs[0].encoding, project.inputs[0].bytes) == ("bipolar", 98)
    assert_runs(project, real_samples("TFC_1W1A", 3))


def test_an_int8_resnet_equals_tflite_micro():
    path = model_path("tflite/pretrainedResnet_quant.tflite")
    project = project_of(graphrewrite.load(path), VERILOG, cycles=98_304)
    images = np.load(model_path("data/cifar10_train1000.npz"))["x"][:2].astype(np.float32)
    samples = [as_inputs(project.design.partition.graph, [x[None]]) for x in images]
    assert project.design.hardware.cost.dsps <= 110
    np.testing.assert_array_equal(assert_runs(project, samples), run_micro(path, samples))


def test_a_wide_residual_block_keeps_its_interval():
    """With a word in each cycle, the skip FIFO must also cover the pipelines beside it."""
    build = Quantized()
    x = build.conv(scaled(build.input(1, 2, 6, 6, dtype=INT4), 0.25), 2, 1, (2, 2))
    graph = build.graph(add(x, build.conv(build.conv(x, 2, 3, (2, 2), pads=1), 2, 1, (2, None))))
    assert_runs(project_of(graph, VERILOG, cycles=48))


def test_unrolled_layers_have_no_multipliers():
    build = Quantized()
    inputs = [scaled(build.input(1, 4, 3, 3, dtype=dtype)) for dtype in (DType.of("int8"), BIPOLAR)]
    outputs = [
        build.conv(x, 4, 2, (bits, None), groups=groups) for x in inputs for bits, groups in ((8, 1), (1, 1), (5, 4))
    ]
    graph = build.graph(*outputs)
    layers = [
        layer
        for layer in project_of(graph, VERILOG, cycles=10**6).design.netlist.layers
        if isinstance(layer, WithWeights)
    ]
    project = project_of(graph, VERILOG, cycles=10**6, folding={layer.name: layer.weights.shape for layer in layers})
    assert len(layers) == 6 and project.design.hardware.cost.dsps == 0
    assert not any("multiply" in text for path, text in project.sources().items() if "_layer" in path)
    assert_runs(project)


@pytest.mark.parametrize("bits", [8, 128])
def test_ports_of_a_chosen_width(bits):
    """No tensor fills its last word, and the narrow ones don't fill their last byte."""
    build = Quantized()
    types = (BIPOLAR, DType.of("int2"), DType.of("uint3"), INT16)
    graph = build.graph(*(build.dense(scaled(build.input(1, 21, dtype=dtype)), 7, (2, None)) for dtype in types))
    project = randomly_folded(graph, bits, VERILOG, port_bits=bits)
    assert sorted(port.bytes for port in project.inputs) == [3, 6, 11, 42]
    assert all(port.bits == max(bits, port.stream.wire.bits) for port in project.inputs + project.outputs)
    assert_runs(project)
