import numpy as np
import pytest

from graphrewrite.core.errors import ModelError
from graphrewrite.core.executor import Executor
from graphrewrite.core.graph import NNGraph
from graphrewrite.generators.tflite.writer import to_bytes
from graphrewrite.importers.tflite.reader import from_bytes
from tests.support.c import assert_matches_executor
from tests.support.signals import operator_file, tensor
from tests.support.tflite import assert_executor_matches, run_micro

RNG = np.random.default_rng(0)
TYPE_CODES = {"float32": 0, "int32": 2, "int16": 7}


def words(numbers):
    return np.asarray(numbers, np.int16)


def transforms(dtype, length):
    options = {"T": TYPE_CODES[dtype], "fft_length": length}
    spectra = tensor(dtype, 2, length + 2)
    return {
        f"rfft-{dtype}-{length}": ("SignalRfft", [tensor(dtype, 2, length - length % 3)], [spectra], options),
        f"irfft-{dtype}-{length}": ("SignalIrfft", [spectra], [tensor(dtype, 2, length)], options),
    }


def subtraction(clamping):
    weights = {"smoothing": 409, "alternate_smoothing": 983, "min_signal_remaining": 819}
    weights |= {"one_minus_smoothing": 15975, "alternate_one_minus_smoothing": 15401}
    options = weights | {"num_channels": 9, "smoothing_bits": 10, "spectral_subtraction_bits": 14, "clamping": clamping}
    return "SignalFilterBankSpectralSubtraction", [tensor("uint32", 9)], [tensor("uint32", 9)] * 2, options


def framer(size, step, prefill):
    results = [tensor("int16", 2, 2, size), tensor("bool")]
    options = {"frame_size": size, "frame_step": step, "prefill": prefill}
    return "SignalFramer", [tensor("int16", 2, 2 * step)], results, options


def overlap_add(dtype, step):
    options = {"T": TYPE_CODES[dtype], "frame_step": step}
    return "SignalOverlapAdd", [tensor(dtype, 2, 3, 7)], [tensor(dtype, 2, 3 * step)], options


def stacker(left, right, step):
    options = {"num_channels": 3, "stacker_left_context": left, "stacker_right_context": right, "stacker_step": step}
    return "SignalStacker", [tensor("int16", 3)], [tensor("int16", 3 * (left + right + 1)), tensor("bool")], options


LEVELS = tensor("uint32", 200)
BANDS = [*map(words, RNG.integers(0, 4097, (2, 12))), words([0, 2, 5, 8]), words([0, 4, 4, 8]), words([4, 3, 0, 4])]
CASES = {
    "window": (
        "SignalWindow",
        [tensor("int16", 2, 9), words(RNG.integers(-9000, 9000, 9))],
        [tensor("int16", 2, 9)],
        {"shift": 12},
    ),
    "scale": ("SignalFftAutoScale", [tensor("int16", 5)], [tensor("int16", 5), tensor("int32")], {}),
    "energy": ("SignalEnergy", [tensor("int16", 18)], [tensor("uint32", 9)], {"start_index": 0, "end_index": 9}),
    "bank": ("SignalFilterBank", [tensor("uint32", 12), *BANDS], [tensor("uint64", 3)], {"num_channels": 3}),
    "root": ("SignalFilterBankSquareRoot", [tensor("uint64", 200), np.int32(1)], [LEVELS], {}),
    "subtraction": subtraction(False),
    "clamped-subtraction": subtraction(True),
    "pcan": ("SignalPCAN", [LEVELS, LEVELS, words(RNG.integers(-9000, 9000, 125))], [LEVELS], {"snr_shift": 6}),
    "log": (
        "SignalFilterBankLog",
        [LEVELS],
        [tensor("int16", 200)],
        {"output_scale": 1600, "input_correction_bits": 3},
    ),
    "delay": ("SignalDelay", [tensor("int16", 2, 4)], [tensor("int16", 2, 4)], {"delay_length": 7}),
    "framer": framer(11, 3, False),
    "prefilled-framer": framer(7, 3, True),
    "bare-framer": framer(3, 3, False),
    "overlap": overlap_add("int16", 3),
    "float-overlap": overlap_add("float32", 2),
    "no-overlap": overlap_add("int16", 7),
    "stacker": stacker(2, 1, 1),
    "skipping-stacker": stacker(1, 2, 3),
    **transforms("int16", 512),
    **transforms("int16", 60),
    **transforms("int32", 120),
    **transforms("float32", 40),
}


def drawn(rng, x):
    """Numbers of every size, with the ends of the range among them. Q31 has room, since its sums must not overflow."""
    if x.dtype.is_float:
        return rng.normal(size=x.shape).astype(np.float32)
    numbers = rng.integers(x.dtype.min, x.dtype.max, x.shape, x.dtype.numpy, endpoint=True)
    numbers[rng.random(x.shape) < 0.15] = rng.choice(np.array([x.dtype.min, x.dtype.max], x.dtype.numpy))
    shifts = rng.integers(x.dtype.bits, size=x.shape) * rng.integers(2) if not x.dtype.signed else rng.choice([0, 0, 6])
    return numbers >> np.asarray(shifts + 2 * (x.dtype.name == "int32"), x.dtype.numpy)


def samples_for(graph):
    rng = np.random.default_rng(1)
    return [[drawn(rng, x) for x in graph.inputs] for _ in range(12)]


def case_file(name):
    code, operands, results, options = CASES[name]
    return operator_file(code, operands, results, **options)


@pytest.mark.parametrize("name", CASES)
def test_an_operator_equals_tflite_micros_and_is_written_back(name):
    graph = from_bytes(data := case_file(name))
    samples, executor = samples_for(graph), Executor(graph)
    if graph.outputs[-1].dtype.name == "bool":  # A result that is not valid yet is undefined.
        expected = run_micro(data, samples, stream=True)
        for (ours, ready), (theirs, valid) in zip(map(executor.run, samples), expected, strict=True):
            assert ready == valid
            assert not valid or np.array_equal(ours, theirs)
        assert any(valid for _, valid in expected)
    else:
        assert_executor_matches(graph, data, samples=samples, stream=True)
    assert [node.kind for node in from_bytes(to_bytes(graph)).layers()] == [CASES[name][0]]


def test_all_of_them_compile():
    inputs, outputs, states = [], [], []
    for name in CASES:
        graph = from_bytes(case_file(name))
        drafts = graph.redraft()
        inputs += [drafts[x] for x in graph.inputs]
        outputs += [drafts[y] for y in graph.outputs]
        states += graph.states_among(drafts)
    graph = NNGraph(inputs, outputs, states)
    assert_matches_executor(graph, samples=samples_for(graph), stream=True, flags=("-O0",))


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("window", {"shift": 40}, "a shift must be"),
        ("energy", {"end_index": 10}, "are not in"),
        ("bank", {"num_channels": 4}, "must be 5 numbers"),
        ("framer", {"frame_step": 4}, "don't fit"),
        ("rfft-int16-512", {"fft_length": 256}, "doesn't fit a length"),
        ("delay", {"delay_length": "long"}, "delay_length must be"),
    ],
)
def test_bad_options_are_named(name, change, cause):
    code, operands, results, options = CASES[name]
    with pytest.raises(ModelError, match=f"{code}.*{cause}"):
        from_bytes(operator_file(code, operands, results, **options | change))
