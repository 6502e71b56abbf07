import numpy as np
import pytest

import graphrewrite
from graphrewrite.core.builder import Builder
from graphrewrite.core.executor import Executor
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.terminals import constant, placeholder
from graphrewrite.core.types import INT16, QType
from graphrewrite.generators.tflite.writer import to_bytes
from graphrewrite.importers.tflite.reader import from_bytes
from graphrewrite.importers.tflite.spelling import emit, indices
from graphrewrite.ops.activation import clip
from graphrewrite.ops.binary import add, mul
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.fourier import InverseRealFFTParameters, RealFFTParameters, framed, resized, rfft
from graphrewrite.ops.linear import fully_connected, matmul
from graphrewrite.ops.movement import pad, reshape, sliced, split
from graphrewrite.ops.spectrogram import SpectrogramParameters
from graphrewrite.ops.unary import LogParameters
from tests.support.c import assert_matches_executor, assert_outputs_match, compile_c, random_samples, run_c
from tests.support.signals import as_pcm, chirps, tensor
from tests.support.tflite import assert_executor_matches, run_litert

PCM = QType.of(INT16, 2**-15)


def hann(size):
    return np.hanning(size + 2)[1:-1].astype(np.float32)


def triangles(bands, bins):
    centres = np.linspace(0, bins - 1, bands + 2)[1:-1, None]
    return np.maximum(1 - np.abs(np.arange(bins) - centres) / centres[0], 0).astype(np.float32)


def kinds_in_c(graph):
    return [layer["kind"] for layer in compile_c(graph).report["layers"]]


def test_float_kernels_of_every_radix_equal_numpys_transforms():
    build, results = Builder(), []
    for length in (3, 4, 6, 14, 16, 45, 50, 96, 256):
        results.append(RealFFTParameters(length, hann(length - length % 3), 5)(build.input(2, length + 11)))
        results.append(InverseRealFFTParameters(length)(build.input(3, length // 2 + 1, 2)))
    assert_matches_executor(build.graph(*results, rfft(build.input(2, 3, 20), 20)), flags=("-O0",), tolerance=1e-6)


def test_a_transform_pads_the_ends_of_its_signals_by_itself():
    build, fft = Builder(), RealFFTParameters(16, hann(16), 5)
    graph = build.graph(*(fft(pad(build.input(2, 30), [(0, 0), (8, 7)], mode)) for mode in ("reflect", "constant")))
    assert kinds_in_c(graph) == ["RealFFT"] * 2
    assert_matches_executor(graph, flags=("-O0",))


def test_a_frame_of_512_points_is_small_and_fast_on_a_cortex_m4():
    build = Builder()
    graph = build.graph(RealFFTParameters(512, hann(512), 160)(build.input(1, 512)))
    assert_matches_executor(graph, "cortex-m4", tolerance=1e-6)
    profile = graphrewrite.profile(graph, "cortex-m4")
    assert profile["modelled_cycles"] - profile["flash_stalls"] < 17_000
    assert profile["flash_bytes"] < 10_000


def integer_spectrograms():
    for length, size, magnitudes, bands in (
        (512, 400, False, 40),
        (45, 45, True, 5),
        (64, 64, False, 0),
        (6, 6, True, 2),
    ):
        filters = triangles(bands, length // 2 + 1) if bands else None
        floors = {"offset": 1e-6} if bands else {"floor": 1e-5}
        y = QType.of(INT16, 2**-10)
        yield SpectrogramParameters(length, hann(size), 97, magnitudes, filters, logarithm=True, qtype=y, **floors)


def loud_and_quiet():
    square = np.where(np.arange(800) % 8 < 4, 1, -1)
    extremes = np.stack([square, -np.ones(800), (-1) ** np.arange(800), np.zeros(800)])
    return as_pcm(np.concatenate([chirps(8, 800), extremes]))


@pytest.mark.parametrize("node", list(integer_spectrograms()), ids=lambda node: str(node.length))
def test_an_integer_spectrogram_keeps_quiet_sounds_and_quiet_bins(node):
    x = placeholder("x", (8, 800), qtype=PCM)
    sounds = loud_and_quiet()[:8]
    ((found,), expected) = Executor(NNGraph([x], [node(x)])).run([sounds]), node.compute(sounds / 2**15)
    errors = np.abs(node.qtype.dequantize(found) - expected)
    assert errors.max() < 0.03
    assert errors.mean() < 0.001


@pytest.mark.parametrize("target", ["generic", "cortex-m4"])
def test_integer_spectrograms_are_exact_in_c_and_never_overflow(target):
    x = placeholder("x", (12, 800), qtype=PCM)
    graph = NNGraph([x], [node(x) for node in integer_spectrograms()])
    assert_matches_executor(graph, target, [[loud_and_quiet()]], flags=("-O1",))
    assert "float" not in compile_c(graph, target).files["model_kernels.h"]


def fourier_filters(size):
    angles = 2 * np.pi * np.outer(np.arange(size // 2 + 1), np.arange(size)) / size
    return [constant((wave(angles) * hann(size))[:, None].astype(np.float32)) for wave in (np.cos, np.sin)]


@pytest.mark.parametrize("stacked", [False, True])
def test_convolutions_with_sines_and_the_layers_after_them_become_one_spectrogram(stacked):
    build, waves = Builder(), fourier_filters(40)
    x = build.input(1, 1, 200)
    if stacked:
        both = constant(np.concatenate([wave.array for wave in waves]))
        re, im = split(conv(x, both, strides=(16,)), 1, [21, 21])
    else:
        re, im = (conv(x, wave, strides=(16,)) for wave in waves)
    powers = sliced(add(mul(re, re), mul(im, im)), slice(None), slice(None), slice(-1))
    graph = build.graph(mul(LogParameters()(clip(matmul(constant(triangles(6, 21)), powers), 1e-10)), 4.3))
    # Two convolutions each leave out the frame that isn't read, so no slice is left behind them.
    assert kinds_in_c(graph) == ["Spectrogram", "Slice+Transpose" if stacked else "Transpose"]
    assert_matches_executor(graph, flags=("-O0",))


def test_filters_that_training_has_moved_stay_a_convolution():
    build, (cosines, sines) = Builder(), fourier_filters(40)
    moved = np.concatenate([cosines.array, sines.array * 1.001])
    assert "RealFFT" not in kinds_in_c(build.graph(conv(build.input(1, 1, 200), constant(moved), strides=(16,))))


def test_a_filter_bank_by_itself_stores_only_its_bands():
    build, filters = Builder(), triangles(40, 257)
    graph = build.graph(fully_connected(build.input(3, 257), constant(filters), build.weights(40)))
    assert compile_c(graph).report["weights_bytes"] < filters.nbytes / 10
    assert_matches_executor(graph, flags=("-O0",))


def test_tensorflows_spectrogram_is_one_layer_in_c():
    x = placeholder("x", (1, 100))
    frames = reshape(resized(mul(framed(x, 24, 8), hann(24)), -1, 32), [1, 10, 1, 32])
    spectra = reshape(emit("RFFT2D", tensor("complex64", 1, 10, 1, 17), frames, indices([1, 32])), [1, 10, 17])
    bands = fully_connected(emit("COMPLEX_ABS", tensor("float32", 1, 10, 17), spectra), constant(triangles(4, 17)))
    data = to_bytes(NNGraph([x], [LogParameters()(add(bands, 1e-6))]))
    graph = from_bytes(data)
    assert [kind for kind in kinds_in_c(graph) if kind != "Slice"] == ["Spectrogram"]
    samples = random_samples(graph)
    assert_outputs_match(graph, samples, run_litert(data, samples))
    assert_outputs_match(graph, samples, run_c(graph, samples, flags=("-O0",)).outputs)


def test_a_transform_of_two_axes_and_its_parts_equal_literts_and_convert(tmp_path):
    x = placeholder("x", (2, 3, 10))
    spectra = emit("RFFT2D", tensor("complex64", 2, 4, 5), x, indices([4, 8]))
    data = to_bytes(NNGraph([x], [emit(code, tensor("float32", 2, 4, 5), spectra) for code in ("REAL", "IMAG")]))
    graph = from_bytes(data)
    assert_executor_matches(graph, data, run_litert)
    assert_executor_matches(graph, None, run_litert)
    assert_matches_executor(graph, flags=("-O0",))
    samples = random_samples(graph)
    for name in ("parts.grw", "parts.onnx"):
        graphrewrite.save(graph, tmp_path / name)
        assert_outputs_match(graph, samples, map(Executor(graphrewrite.load(tmp_path / name)).run, samples))
