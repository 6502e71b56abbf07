"""Dense layers whose weights have few distinct values, stored as a codebook of those and an index for each weight.

The target's own records are coded, cell by cell, so each target keeps its microkernel. A tile of records at a time is
decoded into scratch. A coded record is a record still, which DMA can move:

    the indices, lowest bits first | the biases | the epilogue's words
"""

import math
from typing import Any, NamedTuple

import numpy as np
from attrs import evolve

from graphrewrite.core.types import Array
from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.kernel import SCRATCH, TILE, WEIGHTS, Kernel, Layer
from graphrewrite.generators.c.kernels.nests.dense_nest import Join, dense_nest, tensors
from graphrewrite.generators.c.kernels.nests.dense_schedule import DenseSchedule
from graphrewrite.generators.c.microkernels.interface import DenseMicrokernel, balanced
from graphrewrite.generators.c.plan.memory import round_up
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.c.tiling import Windowed

_SOURCES = Sources(__file__)
_MOST_BITS = 6
_DECODING_BYTES = 128
"""The code that a layer takes for decoding, roughly."""
_TILE_BYTES = 2048
"""The scratch for records, unless a single one is larger or the planner names the RAM that it has."""
_CELL_COST = 6


class _Coded(NamedTuple):
    codebook: Array
    bits: int
    records: Array


def with_codebook(layer: Layer[Any], schedule: DenseSchedule, join: Join | None) -> Kernel | None:
    """None where that would save nothing. The schedule must take any range of channels."""
    micro, layout = schedule.micro, schedule.micro.layout
    if not (coded := _coded(micro)):
        return None
    nest, count = dense_nest(layer, schedule, join), len(micro.records)
    records_at, record_bytes = round_up(nest.scratch, layer.cpu.alignment), micro.records[0].nbytes
    room = max(layer.spare_ram - records_at, 0) if layer.spare_ram else _TILE_BYTES
    # With a single tile, the output may still lie over the input, which saves more RAM than the tile takes.
    overlapping = 0 if layer.striped or layer.tiled else min(each.type.nbytes for each in tensors(layer, join))
    step = count if micro.records.nbytes <= room + overlapping else balanced(count, max(room // record_bytes, 1))
    tiles, words = math.ceil(count / step), layout.epilogue_at - layout.weights_at
    values: dict[str, Any] = {"bits": coded.bits, "entry_type": c_type(coded.codebook.dtype)}
    decode = _SOURCES.define("decode.c.j2", f"decode_{coded.bits}_bits", encoding=layout.encoding, **values)
    function = _SOURCES.define(
        "dense_coded.c.j2",
        "with_codebook",
        [nest.function, decode],
        nest=nest.function,
        decode=decode,
        records=layout,
        records_at=records_at,
        words=words,
        fields=[field for field in schedule.geometry.varying if field != "channels"],
        element=c_type(layer.inputs[0].dtype.numpy),
        beside=c_type(layer.inputs[-1].dtype.numpy) if join else None,
        result=c_type(layer.outputs[0].dtype.numpy),
        **values,
    )
    decoding = count * words * 32 / layout.encoding.bits * _CELL_COST + coded.records.nbytes * layer.cpu.flash.streaming
    # Each tile finds and widens the windows again. No tile waits for flash, since it is in RAM.
    blocks = math.ceil(schedule.geometry.pixels / micro.pixels)
    computing = blocks * (schedule.block_cost + (tiles - 1) * schedule.pointing_cost)
    coded_nest = evolve(
        nest,
        function=function,
        arguments=[TILE, *tensors(layer, join), WEIGHTS, coded.codebook, step * layout.channels, SCRATCH],
        scratch=records_at + step * record_bytes,
        weights=lambda channels: coded.records,
        layout=None,
        overlap=nest.overlap if tiles == 1 else None,
        cost=computing + decoding,
        call_cost=tiles * nest.call_cost + decoding,
        passes=None,
        can_spend=tiles > 1,
    )
    if not (layer.tiled and isinstance(nest.tiling, Windowed)):
        return coded_nest
    # A core decodes only the channels of its own share.
    tiling = evolve(nest.tiling, record_cost=decoding / count)
    return evolve(coded_nest, tiling=tiling, cost=computing, call_cost=nest.call_cost)


def _coded(micro: DenseMicrokernel) -> _Coded | None:
    layout, records = micro.layout, micro.records
    if layout.filters.rescale is None:
        return None
    cells = layout.encoding.cells_of(records[:, layout.weights_at : layout.epilogue_at])
    codebook, indices = np.unique(cells, return_inverse=True)
    bits = max((len(codebook) - 1).bit_length(), 1)
    if bits > _MOST_BITS or cells.size * (layout.encoding.bits - bits) / 8 <= codebook.nbytes + _DECODING_BYTES:
        return None
    digits = np.unpackbits(indices.astype(np.uint8).reshape(*cells.shape, 1), axis=2, count=bits, bitorder="little")
    packed = np.packbits(digits.reshape(len(cells), -1), axis=1, bitorder="little")
    packed = np.pad(packed, ((0, 0), (0, -packed.shape[1] % 4))).view(records.dtype)
    coded = np.hstack([packed, records[:, : layout.weights_at], records[:, layout.epilogue_at :]])
    return _Coded(codebook, bits, coded)
