import numpy as np
import pytest

import graphrewrite
from graphrewrite.core.fixing import with_fixed_shapes
from graphrewrite.importers.onnx.reader import from_model
from graphrewrite.testing import random_inputs
from tests.support.models import model_path, models_in
from tests.support.onnx import FIXED_SHAPES, assert_close, op_types, run_onnx, written
from tests.support.residual_chain import residual_chain
from tests.support.rewriting import kinds
from tests.support.tflite import run_micro

BEST_OF_PEERS = {
    "ch_ppocr_mobile_v2.0_cls_infer.onnx": (179, 0),
    "espdl_tcn.onnx": (25, 0),
    "espdl_tvm_example.onnx": (24, 1),
    "gtcrn_simple.onnx": (379, 30),
    "k1_resnet.onnx": (67, 1),
    "micro_kws_m_static_qdq.onnx": (60, 1),
    "micro_kws_m_static_qoperator.onnx": (20, 1),
    "mnist-8.onnx": (8, 0),
    "silero_vad_16k_op15.onnx": (39, 0),
    "vitTracker.onnx": (203, 9),
    "yunet_n_dynamic.onnx": (109, 6),
}
"""Nodes and transposes, from benchmarks/optimizers.py."""


@pytest.mark.parametrize("name", models_in("onnx") + models_in("traps"))
def test_optimized_model_equals_its_source_in_no_more_nodes_than_any_peer_leaves(name):
    path = model_path(name)
    graph = graphrewrite.load(path, input_shapes=FIXED_SHAPES.get(path.name))
    model = written(graphrewrite.optimize(graph, verify=True))
    inputs = random_inputs(graph)
    assert_close(run_onnx(model, inputs), run_onnx(path, inputs))
    if path.name in BEST_OF_PEERS:
        nodes, transposes = BEST_OF_PEERS[path.name]
        assert len(model.graph.node) <= nodes
        assert op_types(model).count("Transpose") <= transposes


@pytest.mark.parametrize("name", ["k1_resnet.onnx", "micro_kws_m_static_qdq.onnx"])
def test_layers_stay_between_dequantize_and_quantize(name):
    graph = graphrewrite.optimize(graphrewrite.load(model_path(f"onnx/{name}")))
    layers = [node for node in graph.layers() if node.kind in ("Conv", "MatMul", "FullyConnected", "Add")]
    assert layers
    for node in layers:
        assert {value.node.kind for value in graph.operands(node)} <= {"Dequantize", "Reshape"}
        assert {user.kind for user in graph.successors(node)} == {"Quantize"}


def test_residual_chain_ends_with_two_nodes_a_block_and_two_transposes():
    source = residual_chain(150)
    graph = graphrewrite.optimize(from_model(source))
    assert kinds(graph) == ["Transpose", *["Conv", "Tanh"] * 150, "Transpose"]
    inputs = random_inputs(graph)
    assert_close(run_onnx(written(graph), inputs), run_onnx(source, inputs))


@pytest.mark.parametrize(("name", "share"), [("vww_96_int8", 0.5), ("mcunet_vww", 0.95), ("person_detect", 0.99)])
def test_folded_channels_save_work_and_change_no_bit(name, share):
    path = model_path(f"tflite/{name}.tflite")
    graph = with_fixed_shapes(graphrewrite.load(path))
    folded = graphrewrite.optimize(graph, verify=True)
    before, after = (sum(node.macs(each.qrec(node)) for node in each.layers()) for each in (graph, folded))
    assert after < share * before
    samples = [[(x // shrink).astype(x.dtype) for x in random_inputs(graph, shrink)] for shrink in (1, 4, 32)]
    np.testing.assert_array_equal(graphrewrite.api.run_samples(folded, samples), run_micro(path, samples))
