"""Convolutions and fully connected layers on SMLAD.

SMLAD multiplies a pair of inputs by an operand: the pair of one channel's weights for them. Several pixels are widened
to 16 bits once, into scratch, and then share every operand. A lone pixel is widened as it is read, and is shared by
up to eight channels instead.
"""

import functools
from typing import Any

import numpy as np
from attrs import evolve, frozen
from numpy.typing import NDArray

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.flash import Flash
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.interface import DenseMicrokernel
from graphrewrite.generators.c.microkernels.portable import dense_parameters, dense_twin, portable_dense
from graphrewrite.generators.c.microkernels.records import BYTES, HALVES, NIBBLES, Cell, Encoding, Records
from graphrewrite.generators.c.source import Definition
from graphrewrite.generators.c.targets.cortex_m4.common import REGISTERS, assemble, longest_loop, staged_epilogue

_STEP = 4
_MOST_PIXELS = 3


def _mix(weights: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(weights[:, 0::2] + 256 * weights[:, 1::2]).astype("<i2")


MIXED = Encoding(8, BYTES.unit, _mix, lambda i: f"(w[{i}] + (w[{i - 1}] < 0))" if i % 2 else f"w[{i}]")
"""Each halfword is `256 * a + b` for two channels. SMLAD takes it as it is, which saves unpacking `a`, and the sum of
`b` is subtracted at the end."""


@frozen
class _Format:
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


_MIXED = _Format("mixed", MIXED, (1, 0), 0.5, 0, decoding=1)
_BYTES = _Format("bytes", BYTES, (0, 1), 1, 1)
_HALVES = _Format("halves", HALVES, (0,), 0, 0)
_NIBBLES = _Format("nibbles", NIBBLES, (3, 2, 1, 0), 1.75, 1, decoding=1)


def _formats(filters: Filters) -> list[_Format]:
    """The formats that hold the weights, and leave room for the sums."""
    if filters.weight_bits == 16:
        return [_HALVES]
    # A word of nibbles serves two pairs of inputs.
    if filters.weight_bits == 4 and filters.length % _STEP in (0, _STEP - 1) and filters.sums_fit(20):
        return [_NIBBLES]
    return [_MIXED, _BYTES] if filters.sums_fit(24) and filters.weights.min() > -128 else [_BYTES]


def _order(stored: _Format, bytes_in: bool, channels: int, positions: int) -> list[Cell | None]:
    # SXTB16 takes every other byte of a word.
    pairs = [(0, 2), (1, 3)] if bytes_in and positions == _STEP else [(k, k + 1) for k in range(0, positions, 2)]
    operands = [(channel, pair) for pair in pairs for channel in range(channels)]
    cells: list[Cell | None] = [None] * (2 * len(operands))
    per_word = len(stored.places)
    for index, (channel, pair) in enumerate(operands):
        word, place = divmod(index, per_word)
        for half, position in enumerate(pair):
            if position < positions:
                cells[(2 * word + half) * per_word + stored.places[place]] = Cell(channel, position)
    return cells


@frozen
class _Tile:
    """The registers of a microkernel. r0 walks the inputs and r1 the record."""

    pixels: int
    channels: int
    widens: bool
    stored: _Format

    @property
    def spare(self) -> tuple[str, ...]:
        return REGISTERS[2 : -self.pixels * self.channels]

    @property
    def sums(self) -> list[list[str]]:
        registers = REGISTERS[-self.pixels * self.channels :]
        return [list(registers[channel :: self.channels]) for channel in range(self.channels)]

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.spare[: self.pixels if self.widens else 2]

    @property
    def weights(self) -> tuple[str, ...]:
        return self.spare[len(self.inputs) : len(self.spare) - self.stored.temporaries]

    @property
    def pair_cost(self) -> float:
        loads = self.channels / len(self.stored.places) / len(self.weights) + (1 if self.widens else 1.5)
        return loads + self.channels * (self.pixels + self.stored.unpacking)

    def record_cost(self, pairs: int, epilogue: float) -> float:
        return pairs * self.pair_cost + self.pixels * self.channels * (epilogue + self.stored.decoding) + 9

    def unrolling(self, pairs: int, longest: int) -> tuple[int, int]:
        """How many pairs come before the loop, and how many are in it."""
        most = int(longest / self.pair_cost)
        if pairs <= most:
            return pairs, 0
        # The first operands add the bias to the sums of all pixels, so they can't be in the loop.
        heads = {body: (pairs - 1) % body + 1 if self.pixels > 1 else pairs % body for body in range(2, most + 1, 2)}
        return next((head, body) for body, head in reversed(heads.items()) if head + body <= most)


def dual_mac_dense(flash: Flash, filters: Filters, pixels: int, groups: int) -> DenseMicrokernel:
    epilogue = staged_epilogue(filters)
    group_channels = filters.channels // groups
    pairs = filters.runs * -(-filters.length // 2)
    pixels = min(pixels, _MOST_PIXELS)
    widens = not (pixels == filters.runs == 1 and filters.length % _STEP == 0)
    widths = (2,) if widens else (8, 6, 4, 2)
    tiles = [_Tile(pixels, channels, widens, stored) for channels in widths for stored in _formats(filters)]
    tile = min(tiles, key=lambda tile: -(-group_channels // tile.channels) * tile.record_cost(pairs, epilogue.cost))
    order = functools.partial(_order, tile.stored, filters.element == np.int8)
    records = Records(filters, epilogue, tile.channels, _STEP, tile.stored.encoding, order)

    def function(count: int) -> Definition:
        own = evolve(tile, pixels=count)
        head, body = own.unrolling(pairs, longest_loop(flash) // 7)
        values = {"pairs": pairs, "head": head, "body": body, "last_channels": group_channels % tile.channels}
        twin = dense_twin(records, count, groups)
        return assemble("dense.S.j2", twin, dense_parameters(records), records=records, tile=own, **values)

    widened_words = pairs * pixels if tile.widens else 0
    return DenseMicrokernel(
        function(pixels),
        pixels,
        tile.channels,
        records.pack(groups),
        records,
        cost=tile.record_cost(pairs, epilogue.cost),
        call_cost=10 + 2 * widened_words,
        scratch=4 * widened_words,
        shorter=function,
    )


def float_dense(filters: Filters, pixels: int, groups: int) -> DenseMicrokernel:
    """Plain C, with a tile that fills the FPU's 32 registers."""
    require(filters.rescale is None, "the layer is quantized")
    return portable_dense(filters, pixels, groups, most_pixels=4)
