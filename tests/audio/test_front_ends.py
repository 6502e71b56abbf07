import numpy as np
import pytest

import graphrewrite
from graphrewrite.commands.transform_calls import transformed
from graphrewrite.core.builder import Builder
from graphrewrite.core.dimensions import symbol
from graphrewrite.core.errors import RequestError
from graphrewrite.core.executor import Executor
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.terminals import constant, placeholder
from graphrewrite.core.types import FLOAT32, INT8, INT16, QType
from graphrewrite.matchers.transforms.audio import add_audio_front_end
from graphrewrite.matchers.transforms.joining import prepend
from graphrewrite.matchers.transforms.streaming import make_streaming
from graphrewrite.ops.activation import relu
from graphrewrite.ops.binary import add, mul
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.fourier import RealFFTParameters
from graphrewrite.ops.linear import fully_connected
from graphrewrite.ops.reduction import ReduceSumParameters, mean
from graphrewrite.ops.unary import LogParameters, SqrtParameters
from tests.support.c import assert_matches_executor, compile_c
from tests.support.signals import as_pcm, chirps

SOUND = chirps(3, 1600, seed=4).sum(0, keepdims=True)
REFERENCE = {
    "torchaudio fft=256 window=200": (17, [-5.468, -5.15, -4.95, -4.341, 6.091, 4.386]),
    "torchaudio mfcc mels=20": (9, [-58.393, -45.965, 8.261, 13.349, -27.469, 21.554]),
    "librosa fft=512 hop=160 low=50": (11, [-41.073, -43.008, -40.602, -42.512, 0.987, -4.807]),
    "librosa mfcc": (4, [-235.421, -50.074, -19.299, 31.558, -40.519, 45.888]),
    "tf-signal": (4, [-0.859, -0.688, -0.612, -0.528, -0.155, 1.332]),
    "tf-signal mfcc": (4, [-8.534, -3.228, 1.534, -1.659, 0.517, -0.815]),
    "micro": (4, [
        80, 66, 81, 71, 87, 66, 93, 67, 78, 69, 83, 68, 91, 62, 84, 65, 82, 60, 83, 51,
        82, 67, 91, 67, 91, 81, 111, 93, 104, -128, 100, 100, 99, 75, 84, 0, 46, -14, 73, 67,
    ]),
}  # fmt: skip
"""Of SOUND's third frame, from torchaudio 2.11, librosa 0.11, TensorFlow 2.22 and tflite-micro's audio preprocessor."""


def passing(*shape, dtype=FLOAT32):
    x = placeholder("features", shape, dtype)
    return NNGraph([x], {"y": x})


def classifier():
    build = Builder()
    x = relu(conv(build.input(1, 12, 9), build.weights(8, 12, 3), build.weights(8)))
    return build.graph(mean(conv(x, build.weights(4, 8, 3)), (2,)))


@pytest.mark.parametrize("settings", REFERENCE)
def test_a_preset_equals_its_library(settings):
    frames, expected = REFERENCE[settings]
    model = passing(1, frames, len(expected), dtype=INT8 if settings == "micro" else FLOAT32)
    graph = transformed(model, "add-audio-front-end", [*settings.split(), "axis=1", "samples=1600"])
    (found,) = graphrewrite.run(graph, [as_pcm(SOUND) if settings == "micro" else SOUND])
    np.testing.assert_allclose(found[0, 2], expected, atol=2e-3)


@pytest.mark.parametrize(("scale", "step"), [(1, 2**-15), (2**15, 1)])
def test_a_front_end_is_quantized_to_take_pcm_and_needs_no_floats(scale, step):
    graph = add_audio_front_end(classifier(), "torchaudio", fft=256, epsilon=1e-6 * scale**2)
    seen, unseen = ([[as_pcm(x[None]) * np.float32(step)] for x in chirps(16, 1024, seed)] for seed in (1, 2))
    quantized = graphrewrite.quantize(graph, seen)
    assert quantized.inputs[0].qtype == QType.of(INT16, step)
    assert quantized.outputs[0].dtype is INT8
    pcm = [[quantized.inputs[0].qtype.quantize(x)] for (x,) in unseen]
    found = np.array(assert_matches_executor(quantized, samples=pcm, flags=("-O0",)).outputs)
    expected = np.array([graphrewrite.run(graph, sample) for sample in unseen])
    error = quantized.outputs[0].qtype.dequantize(found) - expected
    assert 10 * np.log10(np.square(expected).sum() / np.square(error).sum()) > 25
    assert "float" not in compile_c(quantized).files["model_kernels.h"]


@pytest.mark.parametrize("batch", [1, symbol("N", 1)])
@pytest.mark.parametrize("epsilon", [0, 1e-9])
def test_a_models_own_spectrum_keeps_its_range_whether_or_not_it_becomes_one_layer(batch, epsilon):
    x = placeholder("x", (batch, 256))
    spectra = RealFFTParameters(64, np.hanning(64).astype(np.float32), 32)(x)
    magnitudes = SqrtParameters()(add(ReduceSumParameters((3,), keep_dims=False)(mul(spectra, spectra)), epsilon))
    bands = fully_connected(magnitudes, constant(np.repeat(np.eye(11, dtype=np.float32), 3, 1)))
    graph, samples = NNGraph([x], [LogParameters()(add(bands, 1e-5))]), [[x[None]] for x in chirps(16, 256)]
    quantized = graphrewrite.quantize(graph, samples)
    assert any(node.kind == "Log" for node in quantized.layers()) == bool(epsilon)
    for (sound,) in samples:
        (found,), (expected,) = (
            graphrewrite.run(quantized, [as_pcm(sound)]),
            graphrewrite.run(graph, [as_pcm(sound) / np.float32(2**15)]),
        )
        np.testing.assert_allclose(quantized.outputs[0].type.real(found), expected, atol=0.1)


def test_io_int16_gives_a_waveform_model_pcm_and_other_inputs_their_own_range():
    build = Builder()
    graph = build.graph(conv(build.input(1, 1, 64), build.weights(2, 1, 8)))
    quiet = graphrewrite.quantize(graph, [[x[None, None] / 9] for x in chirps(8, 64)], io="int16")
    assert (quiet.inputs[0].qtype, quiet.outputs[0].dtype) == (QType.of(INT16, 2**-15), INT16)
    loud = graphrewrite.quantize(graph, [[x[None, None] * 50] for x in chirps(8, 64)], io="int16")
    assert loud.inputs[0].qtype.scale > 2**-15


@pytest.mark.parametrize("network_first", [False, True])
def test_a_front_end_streams(network_first):
    settings = {"preset": "tf-signal", "window": 60, "hop": 40, "axis": 2, "high": 8000}
    whole = add_audio_front_end(classifier(), **settings)
    if network_first:
        streamed = add_audio_front_end(make_streaming(classifier(), 2), mels=12, **settings)
    else:
        streamed = make_streaming(whole, 1, 40)
    sound = chirps(1, 600)
    found = assert_matches_executor(
        streamed, samples=[[x] for x in np.split(sound, 15, 1)], stream=True, flags=("-O0",)
    )
    np.testing.assert_allclose(found.outputs[-1][0], graphrewrite.run(whole, [sound[:, -380:]])[0], atol=1e-3)
    assert streamed.inputs[0].shape == (1, 40)


@pytest.mark.parametrize(("preset", "hop"), [("torchaudio", 16), ("torchaudio", 40), ("librosa", 24)])
def test_only_the_centred_frames_at_a_windows_ends_are_computed_again(preset, hop):
    x = placeholder("features", (1, 6, 30))
    whole = add_audio_front_end(NNGraph([x], [mean(x, (2,))]), preset, fft=64, hop=hop, decibels=False)
    streamed, sound = make_streaming(whole, 1, hop), chirps(1, 40 * hop)
    *_, (found,) = map(Executor(streamed).run, ([x] for x in np.split(sound, 40, 1)))
    (expected,) = graphrewrite.run(whole, [sound[:, -whole.inputs[0].size :]])
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert compile_c(streamed).report["macs"] < compile_c(whole).report["macs"] / 5


def test_a_streamed_micro_front_end_carries_its_noise_estimate():
    pcm = as_pcm(SOUND)
    whole = add_audio_front_end(passing(1, 5, 40, dtype=INT8), "micro")
    streamed = add_audio_front_end(passing(1, 40, dtype=INT8), "micro", stream=True)
    found = assert_matches_executor(streamed, samples=[[x] for x in np.split(pcm, 5, 1)], stream=True, flags=("-O0",))
    (expected,) = graphrewrite.run(whole, [np.pad(pcm, [(0, 0), (160, 0)])])
    np.testing.assert_array_equal(np.concatenate([y for (y,) in found.outputs]), expected[0])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"preset": "kaldi"}, "preset"),
        ({"mels": 13}, "not 13"),
        ({"window": 600, "fft": 512}, "must fit an FFT"),
        ({"high": 9000}, "half of the rate"),
        ({"samples": 99}, "9 frames take 1600 to 1799 samples"),
        ({"features": "mfcc", "stream": True}, "top-db=0"),
        ({"preset": "micro", "fft": 480}, "power of 2"),
    ],
)
def test_settings_that_dont_fit_are_refused(settings, cause):
    with pytest.raises(RequestError, match=cause):
        add_audio_front_end(classifier(), **{"preset": "torchaudio"} | settings)


def test_prepend_joins_files_and_collects_frames(tmp_path):
    x = placeholder("raw", (1, 4))
    graphrewrite.save(NNGraph([x], {"frame": mul(x, 2.0)}), tmp_path / "front.onnx")
    features = placeholder("features", (1, 3, 4), qtype=QType.of(INT8, 1, 5))
    joined = transformed(NNGraph([features], {"y": features}), "prepend", [str(tmp_path / "front.onnx")])
    executor = Executor(joined)
    *_, (last,) = (executor.run([np.full((1, 4), step, np.float32)]) for step in (1, 2))
    assert joined.input_names == ("raw",)
    assert last[0, :, 0].tolist() == [5, 7, 9]


def test_prepend_refuses_a_transposed_output():
    with pytest.raises(RequestError, match="doesn't fit input"):
        prepend(classifier(), passing(1, 9, 12))
