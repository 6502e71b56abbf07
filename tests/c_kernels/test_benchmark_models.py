"""The seven benchmark models equal tflite-micro bit for bit, and keep their lead over CMSIS-NN."""

import statistics

import numpy as np
import pytest

import graphrewrite
from benchmarks.microcontrollers import BENCHMARK_MODELS, PEER, resolve
from graphrewrite.core.fixing import with_fixed_shapes
from tests.support.c import assert_matches_executor, random_samples, run_c
from tests.support.models import model_path
from tests.support.tflite import run_micro


def real_samples(model, graph):
    """Recordings or images for the models that have some."""
    files = {
        "kws_ref_model": "kws_mfcc_test1000",
        "pretrainedResnet_quant": "cifar10_train1000",
        "str_ww_ref_model": "str_ww_calib45",
    }
    if model not in files:
        return []
    (x,), arrays = graph.inputs, np.load(model_path(f"data/{files[model]}.npz"))
    data = next(arrays[name] for name in arrays if name != "y")[:4]
    return [[(each if each.dtype == np.int8 else x.qtype.quantize(each)).reshape(x.shape)] for each in data]


def run_checked(model, target, **settings):
    path = model_path(f"tflite/{model}.tflite")
    graph = with_fixed_shapes(graphrewrite.load(path))
    samples = real_samples(model, graph) + random_samples(graph, 2)
    outcome = run_c(graph, samples, target, **settings)
    np.testing.assert_array_equal(outcome.outputs, run_micro(path, samples), err_msg=model)
    return outcome


@pytest.mark.parametrize(
    ("name", "mean", "each"), [("cortex-m4", 2.5, 1.5), ("cortex-m55", 2.5, 1.3), ("rv32imc", 2, 1.4)]
)
def test_fewer_instructions_than_the_peer(name, mean, each):
    outcomes = {model: run_checked(model, name) for model in BENCHMARK_MODELS}
    gains = [int(PEER[model][name]) / outcome.time for model, outcome in outcomes.items()]
    assert statistics.geometric_mean(gains) >= mean
    assert min(gains) >= each
    if name == "cortex-m4":
        shares = [outcome.flash_bytes / int(PEER[model]["flash_bytes"]) for model, outcome in outcomes.items()]
        assert statistics.geometric_mean(shares) <= 0.62
        assert max(shares) < 1


@pytest.mark.parametrize("model", ["mcunet_vww", "mcunet_detection"])
def test_mcunet_on_helium(model):
    graph = graphrewrite.load(model_path(f"tflite/{model}.tflite"))
    outcome = assert_matches_executor(graph, "cortex-m55", random_samples(graph, 1))
    assert int(PEER[model]["cortex-m55"]) / outcome.time >= 2.5


@pytest.mark.parametrize("model", BENCHMARK_MODELS)
def test_generic_under_sanitizers(model):
    run_checked(model, "generic", flags=("-O0",))


def test_generic_is_no_slower_than_the_peers_plain_c():
    """On the model where the peer does best."""
    target, column = resolve("generic")
    assert run_checked("micro_speech_quantized", target).time <= int(PEER["micro_speech_quantized"][column])


@pytest.mark.parametrize("model", ["pretrainedResnet", "vww_96_float"])
def test_float_models(model):
    graph = graphrewrite.load(model_path(f"tflite/{model}.tflite"))
    assert_matches_executor(graph, samples=random_samples(graph, 1), flags=("-O1",), sanitizers="")
