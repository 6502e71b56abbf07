"""Convolutions and fully connected layers, with two MACs in each 32-bit multiplication.

The upper half of `(x0 + 65536 * x1) * (w1 + 65536 * w0)` is `x0 * w0 + x1 * w1`, less one if the lower half is
negative. The shift that takes it out leaves that sign in the carry, so an add with carry mends it for free.
"""

import numpy as np
from attrs import evolve

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.microkernels.epilogue import portable_epilogue
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.interface import DenseMicrokernel
from graphrewrite.generators.c.microkernels.portable import dense_parameters
from graphrewrite.generators.c.microkernels.records import BYTES, NIBBLES, Cell, Records
from graphrewrite.generators.c.source import Definition
from graphrewrite.generators.c.targets.cortex_m0plus.common import EPILOGUE_CYCLES, around_sums

_MOST_PIXELS = 4
_RAISED = {
    8: evolve(BYTES, encode=lambda weights: BYTES.encode(weights + 128), read="((uint8_t)w[{}] - 128)".format),
    4: evolve(
        NIBBLES,
        encode=lambda weights: NIBBLES.encode(weights + 8),
        read=lambda i: f"((((uint8_t)w[{i // 2}] >> {i % 2 * 4}) & 15) - 8)",
    ),
}
"""Weights are stored without a sign, so that a mask and an addition turn a word of them into a pair."""


def paired_dense(filters: Filters, pixels: int, groups: int) -> DenseMicrokernel:
    require(filters.element == np.int8 and filters.weight_bits <= 8, "the products need more than 16 bits")
    require(filters.sums_fit(32), "the sums need more than 32 bits")
    least = filters.weights == -128
    require(not (least[..., :-1:2] & least[..., 1::2]).any(), "a pair of products may need 17 bits")
    step = 32 // filters.weight_bits

    def order(channels: int, positions: int) -> list[Cell | None]:
        return [Cell(0, at) if at < positions else None for at in (*range(1, step, 2), *range(0, step, 2))]

    records = Records(filters, portable_epilogue(filters), 1, step, _RAISED[filters.weight_bits], order)
    words = records.epilogue_at - records.weights_at
    pixels, pairs = min(pixels, _MOST_PIXELS), words * step // 2

    def function(count: int) -> Definition:
        arguments = ["const int32_t *pairs", "const int32_t *record"]
        return around_sums(
            "dense", f"{count}x1", records, dense_parameters(records), arguments, pixels=count, words=words
        )

    return DenseMicrokernel(
        function(pixels),
        pixels,
        1,
        records.pack(groups),
        records,
        cost=pairs * (5 * pixels + 6) + EPILOGUE_CYCLES * pixels + 45,
        call_cost=30 + 11 * pairs * pixels,
        scratch=4 * pairs * pixels,
        shorter=function,
    )
