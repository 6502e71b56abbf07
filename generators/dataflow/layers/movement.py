"""The layers that only move elements."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from attrs import define

from graphrewrite.core.types import Array, Shape
from graphrewrite.generators.dataflow.layers.base import Folding, Settings, Stream, StreamLayer, divisors
from graphrewrite.ops.window import Window

PORT_BITS = (8, 16, 32, 64, 128, 256, 512, 1024)
"""The widths of stream that AMD's DMA takes."""


@define(eq=False, kw_only=True)
class Duplicate(StreamLayer):
    function = "duplicate"


@define(eq=False, kw_only=True)
class WidthConverter(StreamLayer):
    """Regroups words of `simd` lanes into words of `pe`, whatever their ratio."""

    function = "width_converter"

    def lanes(self, folding: Folding) -> tuple[int, int]:
        return folding.simd, folding.pe

    def cycles(self, folding: Folding) -> int:
        return -(-self._output_words(folding) * folding.pe // min(folding))

    def _output_words(self, folding: Folding) -> int:
        return -(-self.outputs[0].size // folding.pe)

    def reads(self, folding: Folding, port: int, words: Array) -> Array:
        return np.asarray(words * folding.simd // min(folding))

    def writes(self, folding: Folding, words: Array) -> Array:
        return np.asarray(((words + 1) * folding.pe - 1) // min(folding))

    def settings(self, folding: Folding) -> Settings:
        size = self.inputs[0].size
        last_read = (size - 1) // folding.simd * folding.simd // min(folding)
        padded = bool(size % folding.pe or size % folding.simd)
        return {"UNIT": math.gcd(*folding), "PADDED": int(padded), "READING_CYCLES": last_read + 1}


@define(eq=False, kw_only=True)
class PortConverter(WidthConverter):
    """The converter at an AXI-Stream port. A frame starts with a new word, so its last may have unused lanes."""

    bits: int | None = None
    """The port's width, if the user has chosen it. A port holds at least one element."""

    def _port_lanes(self, stream: Stream) -> list[int]:
        useful = (bits for bits in PORT_BITS if bits == PORT_BITS[0] or bits < 2 * stream.size * stream.wire.bits)
        return sorted({max(bits // stream.wire.bits, 1) for bits in ([self.bits] if self.bits else useful)})


@define(eq=False, kw_only=True)
class InputPort(PortConverter):
    function = "input_port"

    def foldings(self) -> Iterator[Folding]:
        (stream,) = self.inputs
        return (Folding(pe, lanes) for lanes in self._port_lanes(stream) for pe in divisors(stream.size))


@define(eq=False, kw_only=True)
class OutputPort(PortConverter):
    function = "output_port"

    def foldings(self) -> Iterator[Folding]:
        (stream,) = self.outputs
        return (Folding(lanes, simd) for lanes in self._port_lanes(stream) for simd in divisors(stream.size))


@define(eq=False, kw_only=True)
class Concatenate(StreamLayer):
    """Takes a run of elements from each of its two inputs in turn."""

    function = "concatenate"
    runs: tuple[int, int]

    def foldings(self) -> Iterator[Folding]:
        return map(Folding, divisors(math.gcd(*self.runs)))

    def reads(self, folding: Folding, port: int, words: Array) -> Array:
        runs = [run // folding.pe for run in self.runs]
        return np.asarray(words // runs[port] * sum(runs) + sum(runs[:port]) + words % runs[port])

    def settings(self, folding: Folding) -> Settings:
        return {"FIRST_WORDS": self.runs[0] // folding.pe, "SECOND_WORDS": self.runs[1] // folding.pe}


@define(eq=False, kw_only=True)
class Select(StreamLayer):
    """Of each `run` of elements, it keeps `kept`, from the `first` on."""

    function = "select_range"
    run: int
    first: int
    kept: int

    def foldings(self) -> Iterator[Folding]:
        return map(Folding, divisors(math.gcd(self.run, self.first, self.kept)))

    def cycles(self, folding: Folding) -> int:
        return self.inputs[0].size // folding.pe

    def writes(self, folding: Folding, words: Array) -> Array:
        runs, within = np.divmod(words, self.kept // folding.pe)
        return np.asarray((runs * self.run + self.first) // folding.pe + within)

    def settings(self, folding: Folding) -> Settings:
        elements = {"RUN_WORDS": self.run, "FIRST_WORD": self.first, "END_WORD": self.first + self.kept}
        return {name: count // folding.pe for name, count in elements.items()}


@define(eq=False, kw_only=True)
class Upsample(StreamLayer):
    """Repeats each pixel, and then each row."""

    function = "upsample"
    width: int
    channels: int
    factors: tuple[int, int]

    def foldings(self) -> Iterator[Folding]:
        return map(Folding, divisors(self.channels))

    def reads(self, folding: Folding, port: int, words: Array) -> Array:
        folds = self.channels // folding.pe
        row, column = np.divmod(words // folds, self.width)
        return np.asarray((row * self.factors[0] * self.width + column) * self.factors[1] * folds + words % folds)

    def settings(self, folding: Folding) -> Settings:
        shape = {"WIDTH": self.width, "FOLDS": self.channels // folding.pe}
        return {**shape, "ROW_REPEATS": self.factors[0], "PIXEL_REPEATS": self.factors[1]}


@define(eq=False, kw_only=True, slots=False)
class SlidingWindow(StreamLayer):
    """Writes the pixels of each window, `pe` channels or `simd` whole pixels at a time.

    It works in rounds. While one window goes out, the pixels that the next still lacks come in, and the round lasts
    as long as the slower of the two. The first round only reads, and the last reads whatever is left.
    """

    function = "sliding_window"
    shape: Shape
    """The shape of the input, as NHWC."""
    window: Window
    kernel: Shape
    fill: int

    @property
    def _channels(self) -> int:
        return self.shape[3]

    def _pixel_at(self, reach: Shape) -> Array:
        """For each window, the index of the pixel that lies this far from its corner, or else of the nearest."""
        window = self.window
        axes = zip(
            window.positions(self.shape, self.kernel), window.strides, window.pads, self.shape[1:3], reach, strict=True
        )
        rows, columns = (
            np.clip(np.arange(n) * stride - pad + far, 0, size - 1) for n, stride, (pad, _), size, far in axes
        )
        return np.asarray(rows[:, None] * self.shape[2] + columns).ravel()

    @cached_property
    def _loaded(self) -> Array:
        """How many pixels of an image have come in when each round begins, and when the last ends."""
        last = self._pixel_at(tuple(span - 1 for span in self.window.spans(self.kernel)))
        return np.concatenate([[0], np.maximum.accumulate(last + 1), [self.shape[1] * self.shape[2]]])

    @cached_property
    def _buffered_pixels(self) -> int:
        return int((self._loaded[2:] - self._pixel_at((0, 0))).max())

    def _words(self, folding: Folding) -> tuple[int, int]:
        """How many words are in one pixel of the input, and in one window."""
        folds = self._channels // folding.pe
        return folds, folds * math.prod(self.kernel) // folding.simd

    def _round_starts(self, folding: Folding) -> Array:
        pixel, window = self._words(folding)
        lengths = np.diff(self._loaded) * pixel
        return np.cumsum(np.concatenate([[0, lengths[0]], np.maximum(lengths[1:], window)]))

    def foldings(self) -> Iterator[Folding]:
        yield from map(Folding, divisors(self._channels))
        yield from (Folding(self._channels, simd) for simd in divisors(math.prod(self.kernel))[1:])

    def lanes(self, folding: Folding) -> tuple[int, int]:
        return folding.pe, folding.pe * folding.simd

    def cycles(self, folding: Folding) -> int:
        return self.shape[0] * int(self._round_starts(folding)[-1])

    def reads(self, folding: Folding, port: int, words: Array) -> Array:
        starts, loaded = self._round_starts(folding), self._loaded * self._words(folding)[0]
        image, word = np.divmod(words, loaded[-1])
        rounds = loaded.searchsorted(word, "right") - 1
        return np.asarray(image * starts[-1] + starts[rounds] + word - loaded[rounds])

    def writes(self, folding: Folding, words: Array) -> Array:
        starts = self._round_starts(folding)
        window, word = np.divmod(words, self._words(folding)[1])
        image, position = np.divmod(window, len(starts) - 2)
        return np.asarray(image * starts[-1] + starts[position + 1] + word)

    def settings(self, folding: Folding) -> Settings:
        window = self.window
        pairs = {
            "INPUT": self.shape[1:3],
            "OUTPUT": window.positions(self.shape, self.kernel),
            "KERNEL": self.kernel,
            "STRIDE": window.strides,
            "DILATION": window.dilations,
            "PAD": [before for before, _ in window.pads],
        }
        geometry = {
            f"{name}_{axis}": number for name, pair in pairs.items() for axis, number in zip("YX", pair, strict=True)
        }
        sizes = {"FOLDS": self._words(folding)[0], "BUFFERED_PIXELS": self._buffered_pixels}
        return {**geometry, **sizes, "FILL": self.fill}
