"""TensorFlow Lite Micro's signal operators. What one of them remembers between runs becomes a state."""

from collections.abc import Sequence

import numpy as np

from graphrewrite.core.errors import check
from graphrewrite.core.matcher import require
from graphrewrite.core.nesting import Body
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT32, INT16, INT32, DType, TensorType
from graphrewrite.importers.tflite import opaque
from graphrewrite.importers.tflite.layer import OperatorView, integers, known
from graphrewrite.importers.tflite.table import Results, reads
from graphrewrite.ops import micro_signals as micro
from graphrewrite.ops.activation import clip
from graphrewrite.ops.binary import EqualParameters, GreaterEqualParameters, WhereParameters, add, as_value, sub
from graphrewrite.ops.composite import StatefulCompositeParameters
from graphrewrite.ops.conversion import cast, reinterpret
from graphrewrite.ops.fourier import InverseRealFFTParameters, framed, is_fast, resized, rfft
from graphrewrite.ops.movement import TileParameters, concat, reshape, sliced, split


def _options(layer: OperatorView, *names: str, least: int = 0) -> list[int]:
    options = layer.custom_options
    for name in names:
        check(isinstance(options.get(name), int) and options[name] >= least, f"its {name} must be {least} or more")
    return [int(options[name]) for name in names]


def _plain(x: Value, dtype: DType | None = None) -> Value:
    """These operators ignore scales."""
    micro.check_rows(dtype or x.dtype, x.type)
    return reinterpret(x, None)


def _memory(layer: OperatorView, size: int, dtype: DType) -> Value:
    """The operator's state, which starts as zeros."""
    name = f"{layer.operator.code}_{len(layer.variables.current)}"
    return layer.variables.read(name, name, TensorType((size,), dtype))


def _remembering(layer: OperatorView, x: Value, memory: Value, results: Sequence[Value], *kept: Value) -> Results:
    """The results as one node that is written back as this operator. The `kept` values make up the next state."""
    following = concat([reshape(value, [-1]) for value in kept if value.size], 0)
    payload = opaque.to_node(layer.operator).payload
    body = Body.between([x, memory], [*results, following])
    *outputs, state = StatefulCompositeParameters(body, opaque.FORMAT, layer.operator.code, payload).apply(x, memory)
    layer.variables.current[memory.node.name] = state
    return outputs


def _columns(x: Value, start: int, stop: int | None = None) -> Value:
    return sliced(x, slice(None), slice(start, stop))


def _at_least(x: Value, number: int) -> Value:
    return GreaterEqualParameters()(x, as_value(number, x))


@reads("SignalWindow")
def read_window(layer: OperatorView, x: Value, weights: Value) -> Value:
    check(weights.size and x.size % weights.size == 0, f"its window {weights.type} doesn't fit {x.type}")
    rows = micro.windowed(reshape(_plain(x), [-1, weights.size]), _plain(weights), *_options(layer, "shift"))
    return layer.as_one([x, weights], reshape(rows, x.shape))


@reads("SignalFftAutoScale")
def read_auto_scale(layer: OperatorView, x: Value) -> Results:
    return layer.as_several([x], micro.AutoScaleParameters().apply(_plain(x)))


@reads("SignalRfft", "SignalIrfft")
def read_real_fft(layer: OperatorView, x: Value) -> Value:
    (length,), inverse, rows = _options(layer, "fft_length", least=2), layer.operator.code == "SignalIrfft", _plain(x)
    require(length % 2 == 0, "its length is odd")
    if x.dtype is not FLOAT32:
        require(is_fast(length), "its length is 2, or has a prime factor above 5")
        return layer.as_one([x], micro.FixedFFTParameters(length, inverse)(rows))
    check(x.shape[-1] == length + 2 if inverse else x.shape[-1] <= length, f"{x.type} doesn't fit its length")
    y = InverseRealFFTParameters(length)(reshape(x, [*x.shape[:-1], -1, 2])) if inverse else rfft(x, length)
    return layer.as_one([x], reshape(y, [*x.shape[:-1], -1]))


@reads("SignalEnergy")
def read_energy(layer: OperatorView, x: Value) -> Value:
    return layer.as_one([x], micro.energies(_plain(x), *_options(layer, "start_index", "end_index")))


@reads("SignalFilterBank")
def read_filter_bank(layer: OperatorView, x: Value, rising: Value, falling: Value, *layout: Value) -> Value:
    """Between two centres, one table weights the bins for the channel below, and the other for the channel above."""
    (channels,) = _options(layer, "num_channels", least=1)
    check(len(layout) == 3 and channels * x.size <= 2**24, "it needs six operands, and at most 2 ** 24 weights")
    tables = [known(value, "weights").ravel() for value in (rising, falling)]
    filters = np.zeros((channels + 2, _plain(x).shape[-1]), np.int32)
    runs = zip(*(integers(value, "layout", channels + 1) for value in layout), strict=True)
    for gap, (first, place, width) in enumerate(runs):
        inside = first + width <= filters.shape[1] and place + width <= min(map(len, tables))
        check(inside and min(first, place, width) >= 0, "a channel lies outside the bins or the weights")
        filters[gap : gap + 2, first : first + width] += [table[place : place + width] for table in tables]
    return layer.as_one([x, rising, falling, *layout], micro.FilterBankParameters(filters[1:-1])(x))


@reads("SignalFilterBankSquareRoot")
def read_root(layer: OperatorView, x: Value, bits: Value) -> Value:
    return layer.as_one([x, bits], micro.RoundedRootParameters()(x, bits))


@reads("SignalFilterBankSpectralSubtraction")
def read_noise_reduction(layer: OperatorView, x: Value) -> Results:
    remaining, bits, extra = _options(layer, "min_signal_remaining", "spectral_subtraction_bits", "smoothing_bits")
    node = micro.NoiseReductionParameters(
        tuple(_options(layer, "smoothing", "alternate_smoothing")),
        tuple(_options(layer, "one_minus_smoothing", "alternate_one_minus_smoothing")),
        remaining,
        bits,
        extra,
        bool(layer.custom_options.get("clamping")),
    )
    memory = _memory(layer, _options(layer, "num_channels", least=1)[0], micro.UINT32)
    *results, estimate = node.apply(x, memory)
    return _remembering(layer, x, memory, results, estimate)


@reads("SignalPCAN")
def read_gain_control(layer: OperatorView, x: Value, noise: Value, gains: Value) -> Value:
    node = micro.GainControlParameters(known(gains, "table of gains").ravel(), *_options(layer, "snr_shift"))
    return layer.as_one([x, noise, gains], node(x, noise))


@reads("SignalFilterBankLog")
def read_log(layer: OperatorView, x: Value) -> Value:
    return layer.as_one([x], micro.ScaledLogParameters(*_options(layer, "output_scale", "input_correction_bits"))(x))


@reads("SignalDelay")
def read_delay(layer: OperatorView, x: Value) -> Results:
    (delay,), rows = _options(layer, "delay_length"), reshape(_plain(x, INT16), [-1, x.shape[-1]])
    if not delay:
        return x
    memory = _memory(layer, rows.shape[0] * delay, INT16)
    y, kept = split(concat([reshape(memory, [-1, delay]), rows], 1), 1, [rows.shape[1], delay])
    return _remembering(layer, x, memory, [reshape(y, x.shape)], kept)


@reads("SignalFramer")
def read_framer(layer: OperatorView, x: Value) -> Results:
    """Its state is each signal's last samples, and then how many steps it has seen, up to those that fill a frame."""
    size, step = _options(layer, "frame_size", "frame_step", least=1)
    rows = reshape(_plain(x, INT16), [-1, x.shape[-1]])
    check(step <= size < 2**15 and rows.shape[1] % step == 0, f"frames of {size}, {step} apart, don't fit {x.type}")
    waiting = 0 if layer.custom_options.get("prefill") else (size - 1) // step
    past, count = waiting * step or size - step, rows.shape[1] // step
    memory = _memory(layer, rows.shape[0] * past + 1, INT16)
    history, seen = split(memory, 0, [memory.size - 1, 1])
    signal = concat([reshape(history, [-1, past]), rows], 1) if past else rows
    results = [reshape(framed(signal, size, step), [*x.shape[:-1], count, size]), reshape(_at_least(seen, waiting), [])]
    seen = cast(clip(add(cast(seen, INT32), count), 0, waiting), INT16)
    return _remembering(layer, x, memory, results, _columns(signal, rows.shape[1]), seen)


@reads("SignalOverlapAdd")
def read_overlap_add(layer: OperatorView, x: Value) -> Results:
    (step,) = _options(layer, "frame_step", least=1)
    check(x.rank > 1 and x.size and step <= x.shape[-1], f"a step of {step} doesn't fit the frames {x.type}")
    require(x.dtype in (INT16, FLOAT32) and x.shape[-2] <= 1024, "it has another type, or more than 1024 frames")
    count, size = x.shape[-2:]
    memory = _memory(layer, x.size // count, x.dtype)
    sums, pieces = reshape(memory, [-1, size]), []
    for frame in split(reshape(_plain(x), [-1, count * size]), 1, [size] * count):
        sums = add(sums, frame) if x.dtype is FLOAT32 else micro.saturated(add(cast(sums, INT32), cast(frame, INT32)))
        pieces.append(_columns(sums, 0, step))
        sums = resized(_columns(sums, step), 1, size) if step < size else constant(np.zeros(sums.shape), x.dtype)
    return _remembering(layer, x, memory, [reshape(concat(pieces, 1), [*x.shape[:-2], -1])], sums)


@reads("SignalStacker")
def read_stacker(layer: OperatorView, x: Value) -> Results:
    """Its state is the last frames, and then how many will be at hand with the next one, or 0 before the first."""
    left, right = _options(layer, "stacker_left_context", "stacker_right_context")
    channels, step = _options(layer, "num_channels", "stacker_step", least=1)
    depth, frame = left + 1 + right, _plain(x, INT16)
    check(x.shape == (channels,) and step <= depth < 2**14, f"its options don't fit {x.type}")
    memory = _memory(layer, depth * channels + 1, INT16)
    history, held = split(memory, 0, [memory.size - 1, 1])
    fresh, where = EqualParameters()(held, as_value(0, held)), WhereParameters()
    shifted = concat([sliced(history, slice(channels, None)), frame], 0) if depth > 1 else frame
    stack, held = where(fresh, TileParameters((depth,))(frame), shifted), where(fresh, as_value(left + 1, held), held)
    valid = _at_least(held, depth)
    return _remembering(
        layer, x, memory, [stack, reshape(valid, [])], stack, add(where(valid, sub(held, step), held), 1)
    )
