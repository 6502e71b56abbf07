"""Dense layers that have the same weights but their own biases or scales, such as the steps of an unrolled RNN.

A record holds all three, so such layers can't share records. They share one array of weights instead, and each puts
its records together in scratch as it goes. That keeps the target's microkernel, and costs a copy of each weight.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from attrs import evolve

from graphrewrite.core.matcher import require
from graphrewrite.core.types import Array
from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.emit.unit import runtime
from graphrewrite.generators.c.kernel import SCRATCH, TILE, Kernel, Layer
from graphrewrite.generators.c.kernels.general.loops import narrowest
from graphrewrite.generators.c.kernels.nests.dense_nest import Join, tensors
from graphrewrite.generators.c.microkernels.interface import DenseMicrokernel
from graphrewrite.generators.c.plan.memory import round_up
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.c.tiling import Axis, Windowed

_SOURCES = Sources(__file__)
_ASSEMBLED_BYTES = 1024
"""The scratch for records, unless a single one is larger."""
_MOST_INLINE_WORDS = 16
"""The most words of weights that are copied without a call."""
_COST_PER_OWN_WORD = 3


class _Field(NamedTuple):
    """The words of each record from `start` on are a row of `values`, times `factor`."""

    start: int
    values: Array
    factor: int


def with_shared_weights(layer: Layer[Any], nest: Kernel, micro: DenseMicrokernel, join: Join | None) -> Kernel:
    """`nest` must take any range of channels."""
    layout, packed, fields = micro.layout, micro.records, list(_own_fields(micro))
    require(not layer.tiled, "a tile would need all of the weights")
    weights = packed[:, layout.weights_at : layout.epilogue_at]
    inline = weights.shape[1] <= _MOST_INLINE_WORDS
    count = min(max(_ASSEMBLED_BYTES // packed[0].nbytes, 1), len(packed))
    records_at = round_up(nest.scratch, layer.cpu.alignment)
    function = _SOURCES.define(
        "dense_shared.c.j2",
        "with_shared_weights",
        [nest.function] if inline else [nest.function, runtime("slide")],
        inline=inline,
        nest=nest.function,
        records=layout,
        fields=fields,
        records_at=records_at,
        channels=layout.filters.channels,
        step=count * layout.channels,
        c_type=c_type,
        element=c_type(layer.inputs[0].dtype.numpy),
        beside=c_type(layer.inputs[-1].dtype.numpy) if join else None,
        result=c_type(layer.outputs[0].dtype.numpy),
        word=c_type(packed.dtype),
    )
    assembling = weights.nbytes * layer.cpu.copy_cost + (packed.size - weights.size) * _COST_PER_OWN_WORD
    return Kernel(
        function,
        [TILE, *tensors(layer, join), weights, *(field.values for field in fields), SCRATCH],
        scratch=records_at + count * packed[0].nbytes,
        tiling=evolve(nest.tiling, splits=frozenset({Axis.ROWS})) if isinstance(nest.tiling, Windowed) else None,
        overread=nest.overread,
        cost=(nest.cost or 0) + assembling,
        call_cost=nest.call_cost + assembling,
    )


def _own_fields(micro: DenseMicrokernel) -> Iterator[_Field]:
    """The biases and each word of the epilogue, in the narrowest types that hold them."""
    layout = micro.layout
    epilogue = [
        range(start, start + layout.channels) for start in range(layout.epilogue_at, layout.size, layout.channels)
    ]
    for words in (range(layout.weights_at), *epilogue):
        values = micro.records[:, words.start : words.stop]
        if values.dtype.kind == "f":
            yield _Field(words.start, values, 1)
        else:
            factor = int(np.gcd(np.gcd.reduce(values.astype(np.int64), None), 1 << 30))
            yield _Field(words.start, narrowest(values // factor), factor)
