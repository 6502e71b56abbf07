"""A tile of sums in registers: how its weights are stored, and what its loop costs. templates/tile.S.j2 writes it."""

import functools
from typing import Any, NamedTuple

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.records import BYTES, HALVES, NIBBLES, Cell, Encoding
from graphrewrite.generators.c.targets.cortex_m4.common import REGISTERS

STEP = 4
_TURN_CYCLES = 5
_MOST_UNROLLED = 64


def _mix(weights: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(weights[:, 0::2] + 256 * weights[:, 1::2]).astype("<i2")


MIXED = Encoding(8, BYTES.unit, _mix, lambda i: f"(w[{i}] + (w[{i - 1}] < 0))" if i % 2 else f"w[{i}]", borrows=True)
"""Each halfword is `256 * a + b` for two channels. SMLAD takes it as it is, which saves unpacking `a`, and the sum of
`b` is subtracted at the end."""


@frozen(eq=False)
class Format:
    """How operands are stored. The template has the instructions that unpack each."""

    name: str
    encoding: Encoding
    places: tuple[int, ...]
    """For each operand of a word, in the order of use, its cell within each of the word's halves."""
    unpacking: float
    """Instructions per operand."""
    temporaries: int
    decoding: int = 0
    """Instructions to recover a finished sum."""


_MIXED = Format("mixed", MIXED, (1, 0), 0.5, 0, decoding=1)
_LONG = Format("long", MIXED, (1, 0), 0.5, 0, decoding=4)
"""Mixed, for sums that don't fit 24 bits. SMLALD sums the first of two channels in a pair of registers."""
_BYTES = Format("bytes", BYTES, (0, 1), 1, 1)
_NIBBLES = Format("nibbles", NIBBLES, (3, 2, 1, 0), 1.75, 1, decoding=1)
WIDE = Format("halves", HALVES, (0,), 0, 0)


def formats(filters: Filters, channels_alone: int = 0) -> list[Format]:
    """The formats that hold the weights, and leave room for the sums, which may be a lone pixel's `channels_alone`."""
    if filters.weight_bits == 16:
        return [WIDE]
    # A word of nibbles serves two pairs of inputs.
    if filters.weight_bits == 4 and filters.length % STEP in (0, STEP - 1) and filters.sums_fit(20):
        return [_NIBBLES]
    if filters.weights.min() == -128:
        return [_BYTES]
    return [_MIXED, _BYTES] if filters.sums_fit(24) else [_LONG, _BYTES] if 0 < channels_alone <= 6 else [_BYTES]


class Unrolling(NamedTuple):
    """`head` pairs of inputs come before a loop, which does `body` pairs in each of its turns."""

    head: int
    body: int = 0
    turns: int = 0


class Load(NamedTuple):
    register: str
    pointer: str


@frozen
class Tile:
    """The registers of a microkernel. r0 walks the inputs and r1 the record."""

    pixels: int
    channels: int
    stored: Format
    widens: bool = True
    """Whether it reads its inputs from scratch, as pairs of halfwords."""
    bytes_in: bool = True

    @property
    def spare(self) -> tuple[str, ...]:
        return REGISTERS[2 : -self.pixels * self.channels - len(self.upper_words)]

    @property
    def upper_words(self) -> tuple[str, ...]:
        """Of the long sums, one for every two channels."""
        return REGISTERS[-3 * self.channels // 2 : -self.channels] if self.stored is _LONG else ()

    @property
    def sum_registers(self) -> tuple[str, ...]:
        """Pixel by pixel."""
        return REGISTERS[-self.pixels * self.channels :]

    @property
    def sums(self) -> list[list[str]]:
        """Channel by channel."""
        return [list(self.sum_registers[channel :: self.channels]) for channel in range(self.channels)]

    @property
    def halved(self) -> bool:
        """Whether the pixels' inputs are loaded half at a time, past both operands of one word of weights."""
        return self.pixels >= len(self.spare)

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.spare[: self.pixels if self.widens and not self.halved else 2]

    @property
    def weights(self) -> tuple[str, ...]:
        return self.spare[len(self.inputs) : len(self.spare) - max(self.stored.temporaries, self.halved)]

    def order(self, channels: int, positions: int) -> list[Cell | None]:
        # SXTB16 takes every other byte of a word.
        whole_word = self.bytes_in and positions == STEP
        pairs = [(0, 2), (1, 3)] if whole_word else [(k, k + 1) for k in range(0, positions, 2)]
        operands = [(channel, pair) for pair in pairs for channel in range(channels)]
        cells: list[Cell | None] = [None] * (2 * len(operands))
        per_word = len(self.stored.places)
        for index, (channel, pair) in enumerate(operands):
            word, place = divmod(index, per_word)
            for half, position in enumerate(pair):
                if position < positions:
                    cells[(2 * word + half) * per_word + self.stored.places[place]] = Cell(channel, position)
        return cells

    def loads(self, pairs: int) -> list[list[Load]]:
        """For each operand, the loads that come before it. Those in a row take a cycle each, and one more in all."""
        per_word, operands = len(self.stored.places), pairs * self.channels
        loads: list[list[Load]] = [[] for _ in range(operands)]
        for index in range(0, operands, per_word * len(self.weights)):
            loads[index] += [Load(register, "r1") for register in self.weights[: (operands - index) // per_word]]
        inputs = self.inputs[1:] if self.bytes_in and not self.widens else self.inputs
        for pair in range(0, pairs, 1 if self.widens else 2):
            loads[pair * self.channels] += [Load(register, "r0") for register in inputs]
        return loads

    def size(self, pairs: int) -> int:
        """The bytes of code for so many pairs."""
        return _measure(self, pairs)[1]

    def cycles(self, unrolling: Unrolling) -> int:
        head, body, turns = unrolling
        return _measure(self, head)[0] + turns * (_measure(self, body)[0] + _TURN_CYCLES)

    def unrolling(self, pairs: int, room: int) -> Unrolling:
        """The quickest whose code is within `room` bytes, or else the shortest."""
        if pairs <= _MOST_UNROLLED and self.size(pairs) <= room:
            return Unrolling(pairs)
        granule = 1 if self.widens and self.channels % len(self.stored.places) == 0 else 2
        # The first operands add the bias to the sums of all pixels, so they can't be in the loop.
        first = granule if self.pixels > 1 else 0
        options = [
            Unrolling(first + (pairs - first) % body, body, (pairs - first) // body)
            for body in range(granule, min((pairs - first) // 2, _MOST_UNROLLED) + 1, granule)
        ]
        fitting = [option for option in options if self.size(option.head) + self.size(option.body) <= room]
        return min(fitting or options[:1], key=self.cycles, default=Unrolling(pairs))


@functools.cache
def _measure(tile: Tile, pairs: int) -> tuple[int, int]:
    """The cycles and the bytes of code for so many pairs."""
    unpacking = tile.channels * tile.stored.unpacking + (tile.bytes_in and not tile.widens)
    arithmetic = round(pairs * (tile.pixels * tile.channels + unpacking))
    chains = [chain for chain in tile.loads(pairs) if chain]
    chains += [[Load(register, "r0") for register in tile.inputs]] * (pairs if tile.halved else 0)
    # A chain from one pointer is an LDM of two bytes.
    loading = sum(2 if len(chain) > 1 and chain[0].pointer == chain[-1].pointer else 4 * len(chain) for chain in chains)
    return arithmetic + sum(len(chain) + 1 for chain in chains), 4 * arithmetic + loading
