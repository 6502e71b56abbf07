"""Packed weights. A record serves a few output channels with all that they need, in the order of use:

    the bias of each channel | the weights, run by run and step by step | the epilogue's words

A target says in what `Order` a step's weights lie and how they are encoded. The same description packs them and
tells the portable twin where to find each.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from attrs import Factory, frozen
from numpy.typing import NDArray

from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.microkernels.epilogue import Epilogue
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.source import Definition
from graphrewrite.generators.templating import literal

_SOURCES = Sources(__file__)


class Cell(NamedTuple):
    channel: int
    position: int


Order = Callable[[int, int], Sequence[Cell | None]]
"""From the channels of a record and the positions of a step, the weights as they are stored. None is a zero."""


def by_position(channels: int, positions: int) -> list[Cell]:
    return [Cell(channel, position) for position in range(positions) for channel in range(channels)]


def by_channel(channels: int, positions: int) -> list[Cell]:
    return [Cell(channel, position) for channel in range(channels) for position in range(positions)]


@frozen
class Encoding:
    bits: int
    unit: np.dtype[Any]
    """What the C pointer `w` to the weights points at."""
    encode: Callable[[NDArray[Any]], NDArray[Any]]
    """From rows of weights to rows of little-endian storage."""
    read: Callable[[int], str]
    """The C expression for the weight so many cells after `w`."""
    helpers: Sequence[Definition] = ()
    borrows: bool = False
    """Whether a halfword is `256 * a + b` for two signed cells, so that a negative `b` takes one from `a`'s byte."""

    def cells_of(self, words: NDArray[Any]) -> NDArray[Any]:
        """The cells in rows of storage, without a sign unless they borrow."""
        stored = np.ascontiguousarray(words)
        if self.borrows:
            low = stored.view(np.int8)[:, 0::2]
            return np.dstack([low, ((stored.view("<i2") - low) >> 8).astype(np.int8)]).reshape(len(stored), -1)
        if self.bits == 4:
            return np.dstack([stored.view(np.uint8) & 15, stored.view(np.uint8) >> 4]).reshape(len(stored), -1)
        return stored.view(f"<u{self.bits // 8}")


def _nibbles(weights: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(weights[:, 0::2] & 15 | weights[:, 1::2] << 4).astype(np.int8)


_BYTE = np.dtype(np.int8)
NIBBLES = Encoding(4, _BYTE, _nibbles, lambda i: f"(w[{i // 2}] >> 4)" if i % 2 else f"(((w[{i // 2}] & 15) ^ 8) - 8)")
BYTES = Encoding(8, _BYTE, lambda weights: weights.astype(np.int8), "w[{}]".format)
HALVES = Encoding(
    16, _BYTE, lambda weights: weights.astype("<i2"), lambda i: f"(w[{2 * i + 1}] * 256 + (uint8_t)w[{2 * i}])"
)
FLOATS = Encoding(32, np.dtype(np.float32), lambda weights: weights.astype("<f4"), "w[{}]".format)
HALF_FLOATS = Encoding(
    16,
    _BYTE,
    lambda weights: weights.astype("<f2"),
    lambda i: f"half_float(w + {2 * i})",
    (Definition("half_float", _SOURCES.render("half_float.c.j2")),),
)
_FLOAT_OF_BITS = Definition("float_of_bits", _SOURCES.render("float_of_bits.c.j2"))
ENCODINGS = {encoding.bits: encoding for encoding in (NIBBLES, BYTES, HALVES, FLOATS)}


@frozen(eq=False, slots=False)
class Records:
    """A layer's weights as one kind of microkernel wants them. Offsets and sizes count 32-bit words."""

    filters: Filters
    epilogue: Epilogue
    channels: int
    """How many a record serves. The last record is filled up with channels of zeros."""
    step: int
    """A run is stored as steps of this many positions, and a shorter one for what is left."""
    encoding: Encoding
    order: Order = by_position
    accumulator: np.dtype[Any] = Factory(lambda self: self.filters.accumulator, takes_self=True)
    """The type of a bias."""

    @property
    def word(self) -> np.dtype[Any]:
        """Records of bytes are stored as integers, since four bytes may form a NaN, which no float literal keeps."""
        return np.dtype("<f4" if self.filters.rescale is None and self.encoding is not BYTES else "<i4")

    @property
    def needs(self) -> list[Definition]:
        """What the C that reads them needs."""
        byte_order = Definition("byte_order", _SOURCES.render("byte_order.h.j2"))
        converting = [_FLOAT_OF_BITS] if self.word.kind != self.accumulator.kind else []
        return [byte_order, self.epilogue.function, *self.encoding.helpers, *converting]

    @property
    def weights_at(self) -> int:
        return self.channels * self.accumulator.itemsize // 4

    @functools.cached_property
    def epilogue_at(self) -> int:
        """Word `i` of channel `c` is `i * channels + c` further on. A uniform `Epilogue` has none stored."""
        return self.weights_at + -(-self.filters.runs * len(self.run_cells) * self.encoding.bits // 32)

    @property
    def size(self) -> int:
        return self.epilogue_at + (0 if self.epilogue.uniform else self.channels * self.epilogue.words.shape[1])

    def cells(self, positions: int) -> list[Cell | None]:
        """One step, filled up to whole bytes."""
        cells = list(self.order(self.channels, positions))
        return cells + [None] * (len(cells) * self.encoding.bits % 8 // 4)

    def units(self, positions: int) -> int:
        """How far `w` moves in a step."""
        return len(self.cells(positions)) * self.encoding.bits // (8 * self.encoding.unit.itemsize)

    def weights(self, positions: int) -> list[list[str]]:
        """C expressions for the weights of the step at `w`, by position and channel."""
        place = {cell: index for index, cell in enumerate(self.cells(positions))}
        return [[self.encoding.read(place[Cell(c, p)]) for c in range(self.channels)] for p in range(positions)]

    def bias(self, channel: int) -> str:
        """The C expression for a bias of the record at `record`."""
        if self.word.kind != self.accumulator.kind:
            return f"float_of_bits(record[{channel}])"
        if self.accumulator.itemsize == 4:
            return f"record[{channel}]"
        return f"record[{2 * channel + 1}] * INT64_C(4294967296) + (uint32_t)record[{2 * channel}]"

    def epilogue_words(self, channel: int, epilogue_at: str = "") -> list[str]:
        """C for a channel's arguments to `Epilogue.function`. `epilogue_at` may name a variable."""
        if self.epilogue.uniform:
            return [literal(word) for word in self.epilogue.words[0].astype(np.int32)]
        places = [i * self.channels + channel for i in range(self.epilogue.words.shape[1])]
        return [f"record[{epilogue_at} + {i}]" if epilogue_at else f"record[{self.epilogue_at + i}]" for i in places]

    def pack(self, groups: int = 1) -> NDArray[Any]:
        """One row for each record. Each of the `groups` of a grouped convolution starts a new one."""
        filters = self.filters
        bias = self._split(filters.bias.astype(self.accumulator.newbyteorder("<")), groups, "constant")
        weights = self._split(filters.weights, groups, "constant")
        weights = np.pad(weights, ((0, 0), (0, 0), (0, 0), (0, 1))).transpose(0, 2, 1, 3)
        channel, position = self.run_cells.T
        stored = self.encoding.encode(weights[:, :, channel, position].reshape(len(weights), -1))
        parts = [bias, stored]
        if not self.epilogue.uniform:
            words = self._split(self.epilogue.words.astype("<i4"), groups, "edge")
            parts.append(words.transpose(0, 2, 1).reshape(len(words), -1))
        rows = [np.ascontiguousarray(part).view(np.uint8) for part in parts]
        return np.hstack([np.pad(row, ((0, 0), (0, -row.shape[1] % 4))) for row in rows]).view(self.word)

    @functools.cached_property
    def run_cells(self) -> NDArray[np.intp]:
        """The channel and the position of each cell of a run. A zero is at the position past the end."""
        length = self.filters.length
        steps, rest = divmod(length, self.step)

        def repeat(positions: int, starts: NDArray[np.intp]) -> NDArray[np.intp]:
            cells = np.array([cell or Cell(0, length) for cell in self.cells(positions)], np.intp).reshape(-1, 2)
            moved = cells + starts[:, None, None] * np.array([0, 1])
            return np.asarray(np.minimum(moved, [self.channels, length])).reshape(-1, 2)

        whole = repeat(self.step, np.arange(steps) * self.step)
        return np.concatenate([whole, repeat(rest, np.array([length - rest]))]) if rest else whole

    def _split(self, array: NDArray[Any], groups: int, mode: Any) -> NDArray[Any]:
        """`array`, whose first axis counts channels, as records by channels by its other axes."""
        grouped = array.reshape(groups, -1, *array.shape[1:])
        filling = [(0, 0), (0, -grouped.shape[1] % self.channels)] + [(0, 0)] * (array.ndim - 1)
        return np.pad(grouped, filling, mode).reshape(-1, self.channels, *array.shape[1:])
