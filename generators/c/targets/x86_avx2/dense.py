"""Convolutions and fully connected layers: four bytes of a pixel's inputs, in every lane, times a vector of channels.

Floats and int16 are read where they are. int8 windows are first copied to scratch, as unsigned bytes for VPDPBUSD and
VPMADDUBSW. The latter saturates, so it serves only weights that can't make it; for others, even and odd bytes are
widened apart and meet VPMADDWD.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from attrs import evolve, frozen
from numpy.typing import NDArray

from graphrewrite.generators.c.microkernels.epilogue import Epilogue
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.interface import DenseMicrokernel, Sweep, balanced
from graphrewrite.generators.c.microkernels.portable import c_types, dense_parameters
from graphrewrite.generators.c.microkernels.records import BYTES, FLOATS, HALVES, Records, by_channel
from graphrewrite.generators.c.plan.memory import round_up
from graphrewrite.generators.c.source import Definition
from graphrewrite.generators.c.targets.x86_avx2 import vectors
from graphrewrite.generators.c.targets.x86_avx2.vectors import LANES, RECORD_CHANNELS

COST_PER_MAC = 1.3 / LANES
CACHE_LINE = 64
_MOST_PIXELS = 12
_MOST_SWEPT = 2048
"""The most weights of a layer that sweeps. With more, the cost of calls and pointers is negligible."""
_MOST_SINGLES = 0.03
"""The share of the pixels that may go one at a time."""
_WIDEST_PIECE = 32
_FORMS = {1: (FLOATS, vectors.ADD_PRODUCT), 2: (HALVES, vectors.ADD_PAIRS), 4: (BYTES, vectors.ADD_QUADS)}
"""The encoding of weights and the operation that multiplies them, by the number of weights in a lane."""


class _Width(NamedTuple):
    lanes: int
    sums: int
    """How many vectors of them fit in registers."""

    def part(self, pixels: int, channels: int) -> int:
        """How many of the pixels a tile of so many channels takes."""
        return balanced(pixels, self.sums // -(-channels // self.lanes))


_WIDTHS = (_Width(1, 16), _Width(8, 12), _Width(16, 24))
"""Plain C, AVX2 and AVX-512, in the order of the C macro BY_WIDTH."""


class _Staging(NamedTuple):
    """How a block's windows lie in scratch, in bytes."""

    piece: int
    """What is copied at once. It may reach past the end of a run."""
    run: int
    pitch: int
    plane: int
    """The size of all the windows together."""
    streams: bool = False
    """Whether they follow one another in the input, and are copied as one."""


@frozen
class _Packing:
    filters: Filters
    records: Records
    channels: int
    """The output channels of one group."""

    @classmethod
    def of(cls, filters: Filters, epilogue: Epilogue, groups: int) -> Self:
        step = 1 if filters.rescale is None else 4 if filters.element.itemsize == 1 and filters.weight_bits <= 8 else 2
        read, bias = _as_read(filters, step), np.dtype(np.float32 if step == 1 else np.int32)
        records = Records(read, epilogue, RECORD_CHANNELS, step, _FORMS[step][0], by_channel, bias)
        return cls(filters, records, filters.channels // groups)

    def staging(self, pixels: int, sweep: Sweep | None = None) -> _Staging | None:
        filters = self.filters
        if filters.element.itemsize > 1:
            return None
        run = round_up(filters.length * 4 // self.records.step, 2)
        if sweep and filters.runs == 1 and sweep.step == filters.length and filters.length % 2 == 0:
            return _Staging(_WIDEST_PIECE, run, run, round_up(pixels * run + 2, _WIDEST_PIECE), streams=True)
        piece = 16 if run % 32 == 16 else min(max(1 << (run - 1).bit_length(), 8), _WIDEST_PIECE)
        piece = piece if self.records.step == 4 else _WIDEST_PIECE
        pitch = round_up((filters.runs - 1) * run + round_up(run, piece), piece)
        return _Staging(piece, run, pitch, round_up(pixels * pitch + 2, _WIDEST_PIECE))

    @property
    def splits(self) -> bool:
        """Whether two neighbouring products of bytes could pass 16 bits."""
        if self.records.step != 4:
            return False
        pairs = self.records.filters.weights.reshape(-1, 2)
        return bool(np.abs(pairs[:, 0] + pairs[:, 1]).max() * 255 >= 2**15)

    def function(self, pixels: int, sweep: Sweep | None = None) -> Definition:
        filters, operation = self.filters, _FORMS[self.records.step][1]
        store = vectors.store(filters.result, filters.low, filters.high)
        widens = filters.element.itemsize == 1 and self.records.step == 2
        epilogue = self.records.epilogue.function if filters.result.itemsize < 4 else None
        return vectors.SOURCES.define(
            "dense.c.j2",
            f"dense_by_{pixels}",
            [operation, store, *([vectors.WIDEN_TO_HALVES] if widens else []), *([epilogue] if epilogue else [])],
            parameters=dense_parameters(self.records, sweep is not None),
            records=self.records,
            runs=filters.runs,
            length=filters.length,
            channels=self.channels,
            pixels=pixels,
            sweep=sweep,
            staging=self.staging(pixels, sweep),
            epilogue=epilogue,
            splits=self.splits,
            operation=operation.name,
            store=store,
            widest=[self._widest(width, pixels) for width in _WIDTHS],
            parts=functools.partial(_parts, pixels),
            **c_types(self.records),
        )

    def _widest(self, width: _Width, pixels: int) -> int:
        """The channels of the main tile. Few pixels need many, to keep the multipliers busy."""
        count = 8 if pixels == 1 else 4 if pixels == 2 or (width.lanes == 16 and pixels <= 6) else 2
        return max(min(count * width.lanes, self.channels) // RECORD_CHANNELS, 1) * RECORD_CHANNELS


def vector_dense(filters: Filters, pixels: int, groups: int) -> DenseMicrokernel:
    epilogue = vectors.vector_epilogue(filters)
    layer = _Packing.of(filters, epilogue, groups)
    records, depth = layer.records, filters.runs * filters.length
    pixels, even = _block_pixels(pixels)
    sweeps = even and depth * layer.channels <= _MOST_SWEPT
    staging = layer.staging(pixels)
    return DenseMicrokernel(
        layer.function(pixels),
        pixels,
        RECORD_CHANNELS,
        records.pack(groups),
        records,
        cost=(pixels + 0.5) * RECORD_CHANNELS * (COST_PER_MAC * depth + epilogue.cost),
        call_cost=20 + (pixels * (depth / 6 + filters.runs) if staging else 0),
        scratch=staging.plane * (1 + layer.splits) + CACHE_LINE if staging else 0,
        overread=_WIDEST_PIECE if staging else -filters.length % records.step * 2,
        shorter=layer.function,
        sweeping=(lambda sweep, count: layer.function(count, sweep)) if sweeps else None,
        copies_windows=staging is not None,
        margins=True,
    )


def _block_pixels(total: int) -> tuple[int, bool]:
    """The pixels of a block, and whether so few are left over that they may go one at a time, as after a sweep."""
    for count in (_MOST_PIXELS, 10):
        if total % count <= _MOST_SINGLES * total:
            return count, True
    count = balanced(total, _MOST_PIXELS)
    return count, total % count == 0


def product(filters: Filters, pixels: int, sweep: Sweep) -> tuple[Definition, NDArray[Any]]:
    """A sweeping function that stores the sums of floats or int16 as they are, and its records."""
    no_epilogue = Epilogue(vectors.VECTORS, np.zeros((filters.channels, 0), np.int64))
    layer = _Packing.of(filters, no_epilogue, filters.channels // sweep.channels)
    return layer.function(pixels, sweep), layer.records.pack()


def _as_read(filters: Filters, step: int) -> Filters:
    """The same sums over whole steps. A window in scratch is one run."""
    if step == 1:
        return filters
    weights = filters.weights
    if filters.element.itemsize == 1:
        weights = _filled(weights, step // 2).reshape(filters.channels, 1, -1)
    bias = filters.bias - 128 * weights.sum(axis=(1, 2)) if step == 4 else filters.bias
    return evolve(filters, weights=_filled(weights, step), bias=bias)


def _filled(weights: NDArray[Any], multiple: int) -> NDArray[Any]:
    return np.pad(weights, ((0, 0), (0, 0), (0, -weights.shape[2] % multiple)))


def _parts(pixels: int, channels: Sequence[int]) -> list[int]:
    return [width.part(pixels, count) for width, count in zip(_WIDTHS, channels, strict=True)]
