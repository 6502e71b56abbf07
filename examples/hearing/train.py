"""Trains the example's model on synthetic sounds, and writes it with a recording of some others.

    python examples/hearing/train.py

The model takes features, as one from a training framework does: 16 frames of 16 log-mel bands.
"""

from pathlib import Path

import numpy as np
import soundfile
from numpy.lib.stride_tricks import sliding_window_view

import graphrewrite
from graphrewrite import NNGraph, constant, placeholder
from graphrewrite.core.types import FLOAT32, Layout
from graphrewrite.matchers.transforms.audio import add_audio_front_end
from graphrewrite.ops.activation import relu
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.linear import fully_connected
from graphrewrite.ops.movement import reshape
from graphrewrite.ops.reduction import mean

HERE = Path(__file__).parent
CLASSES = ("silence", "beep", "rising", "falling", "hiss")
RATE, FRAMES, MELS, TAPS, FILTERS = 8000, 16, 16, 6, 32
FRONT_END = {"preset": "tf-signal", "rate": RATE, "window": 256, "hop": 128}
SPREAD = 3
"""Features are divided by this for training. The weights then take that in."""


def sound(kind, rng, seconds=0.5):
    """One of the classes, at a random pitch and loudness, over a little noise."""
    progress = np.linspace(0, 1, int(seconds * RATE))
    low = rng.uniform(300, 700)
    octaves = {"rising": 2 * progress, "falling": 2 - 2 * progress}.get(kind, rng.uniform(0, 2) + 0 * progress)
    tone = np.sin(2 * np.pi * np.cumsum(low * 2**octaves) / RATE)
    wave = {"silence": 0, "hiss": rng.normal(0, 0.3, tone.size)}.get(kind, tone) * 10 ** rng.uniform(-1.5, -0.2)
    return wave + rng.normal(0, 10 ** rng.uniform(-3.5, -2.7), tone.size)


def recording(kinds, rng):
    """The sounds, with silence around each."""
    return np.concatenate([sound("silence", rng), *(sound(each, rng) for kind in kinds for each in (kind, "silence"))])


def training_set(count, rng):
    x = placeholder("features", (count, FRAMES, MELS))
    extractor = add_audio_front_end(NNGraph([x], [x]), **FRONT_END)
    labels, length = rng.integers(len(CLASSES), size=count), extractor.inputs[0].shape[1]
    clips = np.stack([sound(CLASSES[label], rng)[rng.integers(RATE // 2 - length) :][:length] for label in labels])
    return graphrewrite.run(extractor, [clips.astype(np.float32)])[0], labels


def trained(features, labels, rng, steps=3000):
    """The weights and biases of a convolution over time, and of a dense layer on its mean, by Adam."""
    windows = sliding_window_view(features / SPREAD, (TAPS, MELS), (1, 2)).reshape(len(labels), -1, TAPS * MELS)
    shapes = (TAPS * MELS, FILTERS), FILTERS, (FILTERS, len(CLASSES)), len(CLASSES)
    parameters = filters, biases, weights, offsets = [rng.normal(0, 0.1, shape) for shape in shapes]
    moments = [np.zeros((2, *each.shape)) for each in parameters]
    for step in range(steps):
        batch = rng.integers(len(labels), size=64)
        hidden = np.maximum(windows[batch] @ filters + biases, 0)
        logits = hidden.mean(1) @ weights + offsets
        scores = np.exp(logits - logits.max(1, keepdims=True))
        errors = scores / scores.sum(1, keepdims=True) - np.eye(len(CLASSES))[labels[batch]]
        blame = (errors @ weights.T)[:, None] * (hidden > 0)
        inner = np.tensordot(windows[batch], blame, ((0, 1), (0, 1))), blame.sum((0, 1))
        gradients = *inner, hidden.mean(1).T @ errors, errors.sum(0)
        for parameter, gradient, (first, second) in zip(parameters, gradients, moments, strict=True):
            first += 0.1 * (gradient - first)
            second += 0.01 * (gradient**2 - second)
            parameter -= 0.01 * (1 - step / steps) * first / (np.sqrt(second) + 1e-8)
    return filters.T.reshape(FILTERS, TAPS, MELS) / SPREAD, biases, weights.T, offsets


def main():
    rng = np.random.default_rng(0)
    filters, biases, weights, offsets = (constant(a, FLOAT32) for a in trained(*training_set(3000, rng), rng))
    features = placeholder("features", (1, FRAMES, MELS))
    hidden = mean(relu(conv(features, filters, biases, layout=Layout.NHWC)), (1,))
    scores = fully_connected(reshape(hidden, (1, FILTERS)), weights, offsets)
    graphrewrite.save(NNGraph([features], {"scores": scores}, name="sounds"), HERE / "sounds.onnx")
    soundfile.write(HERE / "sounds.wav", recording(["rising", "hiss", "beep", "falling"], rng), RATE, "PCM_16")


if __name__ == "__main__":
    main()
