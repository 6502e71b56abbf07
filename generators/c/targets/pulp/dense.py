"""Dense layers. Four pixels by four channels take 8 loads and 16 dot products for 64 MACs.

An input of 16 bits counts as two pixels: one of its low bytes, and one of its high bytes.
"""

from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.interface import DenseMicrokernel, balanced
from graphrewrite.generators.c.microkernels.portable import dense_parameters, dense_twin
from graphrewrite.generators.c.targets.pulp.common import (
    LANES,
    Registers,
    finishing_cycles,
    function,
    in_order,
    records_of,
)

_MOST_PIXELS = 4
_LONG_FILTER = 512
"""A single pixel with more inputs gets a record for each channel, so that even a small L1 holds one for each core."""


def dense(filters: Filters, pixels: int, groups: int) -> DenseMicrokernel:
    parts = filters.element.itemsize
    all_pixels, pixels = pixels, balanced(pixels, _MOST_PIXELS // min(parts, 2))
    # One pixel uses each weight once, so DMA bounds its speed and small records cost nothing.
    long = filters.runs * filters.length > _LONG_FILTER and filters.weight_bits > 4
    channels = 4 if pixels > 1 else parts * (1 if long else 2)
    records = records_of(filters, channels, all_pixels, in_order)
    registers = Registers("a0", "a2")
    steps = -(-filters.length // LANES)
    sums = [registers.take(parts * pixels) for _ in range(channels)]
    values = {
        "sums": sums,
        "totals": [each[::parts] for each in sums],
        "pointers": registers.take(pixels),
        "x": registers.take(_MOST_PIXELS),
        "w": registers.take(2),
        "picks": registers.take(2 * (parts > 1)),
        "steps": steps,
        "last": filters.channels // groups % channels,
    }
    twin, parameters = dense_twin(records, pixels, groups), dense_parameters(records)
    micro = function(twin, parameters, "dense.S.j2", records=records, saved=registers.saved, **values)
    loads = pixels * (5 if parts > 1 else 1) + channels * (2 if records.encoding.bits == 4 else 1)
    step, finishing = max(parts * pixels * channels + loads, 4), finishing_cycles(records, pixels) + 3 * parts - 2
    cost = filters.runs * (steps * step + pixels + 3) + pixels * channels * finishing + 30
    call_cost = 2 * len(registers.saved) + 12
    overread = -filters.length % LANES * parts
    return DenseMicrokernel(micro, pixels, channels, records.pack(groups), records, cost, call_cost, overread=overread)
