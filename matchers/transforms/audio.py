"""Puts the features that a library computes from audio before a model that was trained on them."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from graphrewrite.core.errors import RequestError, unknown
from graphrewrite.core.fixing import with_fixed_shapes
from graphrewrite.core.graph import NNGraph, State
from graphrewrite.core.node import Value
from graphrewrite.core.progress import note
from graphrewrite.core.terminals import InputParameters, constant, placeholder
from graphrewrite.core.transform import transform
from graphrewrite.core.types import FLOAT32, INT8, INT16, INT32, Array
from graphrewrite.matchers.analysis import mel
from graphrewrite.matchers.analysis.feeding import chosen_input, fed, latest
from graphrewrite.matchers.building import transposed
from graphrewrite.ops import micro_signals as micro
from graphrewrite.ops.activation import clip
from graphrewrite.ops.binary import MaximumParameters, add, div, mul, sub
from graphrewrite.ops.conversion import cast
from graphrewrite.ops.fourier import framed
from graphrewrite.ops.linear import FullyConnectedParameters
from graphrewrite.ops.movement import PadMode, pad
from graphrewrite.ops.reduction import ReduceMaxParameters
from graphrewrite.ops.spectrogram import SpectrogramParameters

_LONGEST, _MOST_BANDS = 2**15, 2**10
_MICRO_UNIT = 25.6
"""The ratio of the micro front end's integer features to its float ones. Its int8 features cover floats up to 26."""


class _Preset(NamedTuple):
    """A library's conventions, and its defaults."""

    filters: Callable[[Array, Array, int], Array]
    window: int
    hop: Callable[[int], int]
    """From the window's size."""
    mels: int
    edges: tuple[float, float] = (0, math.inf)
    padding: PadMode | None = None
    """Of centred frames. A library that has them centres the window in the transform too, and puts time last."""


_PRESETS = {
    "torchaudio": _Preset(mel.htk_filters, 400, lambda window: window // 2, 128, padding="reflect"),
    "librosa": _Preset(mel.slaney_filters, 2048, lambda _: 512, 128, padding="constant"),
    "tf-signal": _Preset(mel.warped_filters, 480, lambda _: 320, 20, (125, 3800)),
    "micro": _Preset(mel.micro_filters, 480, lambda _: 320, 40, (125, 7500)),
}


class _Layout(NamedTuple):
    batch: int
    frames: int
    features: int
    time_last: bool = False


def _layout(x: Value, features: int, axis: int | None, time_last: bool) -> _Layout:
    """How the input holds its frames. `features` is their size, or 0 if the input is to say."""
    long = [place for place, length in enumerate(x.shape) if length > 1]
    batch = x.shape[long.pop(0)] if len(long) == 3 and long[0] == 0 else 1
    lengths = [x.shape[place] for place in long]
    if len(long) == 1 and x.size % (features or x.size) == 0:
        return _Layout(1, x.size // (features or x.size), features or x.size)
    if len(long) != 2 or (axis is not None and axis not in (*long, *(place - x.rank for place in long))):
        raise RequestError(f"input {x.name!r} is {x.type}, whose axes are not such frames and features")
    if axis is not None:
        time_last = axis % x.rank == long[1]
    elif lengths.count(features) == 1:
        time_last = lengths[0] == features
    layout = _Layout(batch, lengths[time_last], lengths[not time_last], time_last)
    if features not in (0, layout.features):
        raise RequestError(f"input {x.name!r} is {x.type}, with {layout.features} features a frame, not {features}")
    return layout


@transform
def add_audio_front_end(
    graph: NNGraph,
    preset: Literal["torchaudio", "librosa", "tf-signal", "micro"],
    features: Literal["log-mel", "mfcc"] = "log-mel",
    rate: int = 16000,
    fft: int = 0,
    window: int = 0,
    hop: int = 0,
    mels: int = 0,
    coefficients: int = 0,
    low: float | None = None,
    high: float | None = None,
    center: bool = True,
    decibels: bool | None = None,
    top_db: float = 80.0,
    epsilon: float | None = None,
    samples: int = 0,
    stream: bool | None = None,
    input: str = "",
    axis: int | None = None,
) -> NNGraph:
    """Makes an input of log-mel or MFCC `features` take audio, as a library computes them.

    The `preset` names the library. Sizes are in samples and frequencies in hertz, and default to that library's.
    """
    graph, name, mfcc = with_fixed_shapes(graph), preset.lower().replace(".", "-"), features.lower() == "mfcc"
    x = chosen_input(graph, input)
    if name not in _PRESETS:
        raise unknown("preset", preset, _PRESETS)
    if features.lower() not in ("log-mel", "mfcc"):
        raise unknown("kind of features", features, ["log-mel", "mfcc"])
    library = _PRESETS[name]
    if min(fft, window, hop, mels, coefficients, samples) < 0:
        raise RequestError("no size can be negative")
    if (name == "micro" and (mfcc or decibels or epsilon is not None)) or (coefficients and not mfcc):
        raise RequestError("only MFCCs have coefficients, and the micro front end has only its own logarithm")
    flat = sum(length > 1 for length in x.shape) == 1
    size = coefficients if mfcc else mels or library.mels * (name == "micro" and flat)
    layout = _layout(x, size, axis, time_last=bool(library.padding))
    bands = (mels or library.mels) if mfcc else layout.features
    window = window or fft or library.window
    fft = fft or (max(window, library.window) if library.padding else 1 << (window - 1).bit_length())
    hop, stream = hop or library.hop(window), bool(graph.states) if stream is None else stream
    edges = np.array(
        [library.edges[0] if low is None else low, min(library.edges[1], rate // 2) if high is None else high]
    )
    if not (2 <= window <= fft <= _LONGEST and hop and layout.features <= bands <= _MOST_BANDS):
        raise RequestError(
            f"a window of {window} must fit an FFT of {fft}, which is at most {_LONGEST}, and {layout.features} "
            f"features must fit {bands} mels, which are at most {_MOST_BANDS}"
        )
    if not 0 <= edges[0] < edges[1] <= rate / 2:
        raise RequestError(f"the band from {edges[0]:g} to {edges[1]:g} Hz must lie within half of the rate, {rate}")
    filters = library.filters(np.fft.rfftfreq(fft, 1 / rate), edges.astype(float), bands)

    span, padding = (fft, library.padding if center and not stream else None) if library.padding else (window, None)
    audio = placeholder(
        "audio", _shape(layout, span, hop, samples, stream, padding), INT16 if name == "micro" else FLOAT32
    )
    signal, states = _signal(audio, layout, span, hop, stream, padding)
    if name == "micro":
        y = _micro_features(signal, x, mel.hann(window, 0.5), fft, hop, filters, states if stream else None)
    else:
        decibels = (name == "librosa" or (name == "torchaudio" and mfcc)) if decibels is None else decibels
        weights = np.pad(mel.hann(window), ((span - window) // 2, (span - window + 1) // 2))
        node = SpectrogramParameters(fft, weights, hop, name == "tf-signal", filters.astype(np.float32), name="log_mel")
        y = _log_mel(node, signal, decibels, top_db, epsilon, stream)
    if mfcc:
        matrix = mel.cosine_transform(layout.features, bands)
        matrix[0] /= 1 if name == "tf-signal" else math.sqrt(2)
        y = FullyConnectedParameters(name="mfcc")(y, constant(matrix, FLOAT32))
    note(
        f"'audio' is {audio.type} at {rate} Hz, for {layout.frames} frames of {layout.features} features: a window of "
        f"{window} every {hop}, an FFT of {fft}, and {bands} mels from {edges[0]:g} to {edges[1]:g} Hz"
    )
    return fed(graph, {x: transposed(y, (0, 2, 1)) if layout.time_last else y}, [audio], states)


def _shape(layout: _Layout, span: int, hop: int, samples: int, stream: bool, padding: PadMode | None) -> list[int]:
    fewest = (layout.frames - 1) * hop + (span % 2 if padding else span)
    fitting = range(layout.frames * hop, layout.frames * hop + 1) if stream else range(max(fewest, 1), fewest + hop)
    if samples and samples not in fitting:
        raise RequestError(f"{layout.frames} frames take {fitting[0]} to {fitting[-1]} samples, not {samples}")
    if padding == "reflect" and (samples or fitting[0]) <= span // 2:
        raise RequestError("the audio is too short to reflect around its first frame: give center=false or stream=true")
    return [layout.batch, samples or fitting[0]]


def _signal(
    audio: Value, layout: _Layout, span: int, hop: int, stream: bool, padding: PadMode | None
) -> tuple[Value, list[State]]:
    """What the frames are cut from."""
    if not stream or span <= hop:
        return pad(audio, [(0, 0), (span // 2, span // 2)], padding) if padding else audio, []
    signal, state = latest(transposed(audio, (1, 0)), (layout.frames - 1) * hop + span, "audio")
    return transposed(signal, (1, 0)), [state]


def _log_mel(
    node: SpectrogramParameters, signal: Value, decibels: bool, top_db: float, epsilon: float | None, stream: bool
) -> Value:
    if not (top_db >= 0 and 0 <= (epsilon or 0) < math.inf):
        raise RequestError("top-db and epsilon can't be negative")
    if not decibels:
        return node.but(logarithm=True, offset=1e-6 if epsilon is None else epsilon)(signal)
    y = node.but(logarithm=True, floor=1e-10 if epsilon is None else epsilon, gain=10 / math.log(10))(signal)
    if top_db and stream:
        raise RequestError("top-db counts from the loudest band of a whole window, so a stream needs top-db=0")
    return MaximumParameters()(y, sub(ReduceMaxParameters((1, 2))(y), top_db)) if top_db else y


def _micro_features(
    signal: Value, x: Value, window: Array, fft: int, hop: int, filters: Array, states: list[State] | None
) -> Value:
    """With `states`, the estimate of the noise is added to them. Otherwise it starts at zero in each run."""
    correction = fft.bit_length() - 7
    if signal.shape[0] > 1 or fft & (fft - 1) or not 0 <= correction <= 8 or not filters.any():
        raise RequestError("the micro front end takes one signal, and an FFT whose size is a power of 2 up to 16384")
    frames = micro.windowed(framed(signal, window.size, hop), constant(np.rint(window * 2**12), INT16), 12)
    scaled, bits = micro.AutoScaleParameters().apply(frames)
    used = np.flatnonzero(filters.any(0))
    energies = micro.energies(micro.FixedFFTParameters(fft)(scaled), int(used[0]), int(used[-1]) + 1)
    levels = micro.RoundedRootParameters()(micro.FilterBankParameters(filters)(energies), bits)
    quiet = constant(np.zeros(len(filters)), micro.UINT32)
    before = quiet if states is None else InputParameters(quiet.type, name="noise")()
    smoothing, remaining = (int(0.025 * 2**14), int(0.06 * 2**14)), int(0.05 * 2**14)
    reduction = micro.NoiseReductionParameters(smoothing, tuple(2**14 - new for new in smoothing), remaining, 14, 10)
    levels, noise, after = reduction.apply(levels, before)
    if states is not None:
        states.append(State(before, after, quiet.array))
    levels = micro.GainControlParameters(mel.micro_gains(10 - correction), 9 - correction)(levels, noise)
    y = micro.ScaledLogParameters(64, correction)(levels)
    if x.dtype is not INT8:
        return div(cast(y, FLOAT32), _MICRO_UNIT)
    span = round(26 * _MICRO_UNIT)
    return cast(clip(sub(div(add(mul(cast(y, INT32), 256), span // 2), span), 128), INT8.min, INT8.max), INT8)
