"""Operators that move blocks of pixels into channels or batches, and back."""

import math

import numpy as np

from graphrewrite.core.errors import check
from graphrewrite.core.node import Value
from graphrewrite.core.types import Layout
from graphrewrite.importers.tflite.layer import OperatorView, integers
from graphrewrite.importers.tflite.table import reads
from graphrewrite.ops.blocks import DepthToSpaceParameters, SpaceToDepthParameters
from graphrewrite.ops.conversion import reinterpret
from graphrewrite.ops.movement import pad, reshape, sliced, transpose


@reads("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def read_shuffle(layer: OperatorView, x: Value) -> Value:
    kind = DepthToSpaceParameters if layer.operator.code == "DEPTH_TO_SPACE" else SpaceToDepthParameters
    return kind(layer["block_size"], Layout.NHWC)(x)


def _blocks_and_margins(x: Value, block: Value, margins: Value) -> tuple[list[int], list[list[int]]]:
    sizes = integers(block, "block")
    check(0 < len(sizes) < x.rank and min(sizes) > 0, f"blocks of {sizes[:8]} don't fit {x.type}")
    pairs = np.reshape(integers(margins, "margins", 2 * len(sizes)), (-1, 2))
    check(pairs.min() >= 0, "a margin is negative")
    return sizes, pairs.tolist()


@reads("SPACE_TO_BATCH_ND")
def read_space_to_batch(layer: OperatorView, x: Value, block: Value, pads: Value) -> Value:
    sizes, pairs = _blocks_and_margins(x, block, pads)
    count, rest = len(sizes), x.shape[1 + len(sizes) :]
    padded = pad(reinterpret(x, layer.qtype), [(0, 0), *pairs, *[(0, 0)] * len(rest)])
    coarse = [length // size for length, size in zip(padded.shape[1:], sizes, strict=False)]
    factors = reshape(padded, (x.shape[0], *np.ravel([coarse, sizes], "F"), math.prod(rest)))
    moved = transpose(factors, (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)))
    return layer.as_one([x, block, pads], reshape(moved, (-1, *coarse, *rest)))


@reads("BATCH_TO_SPACE_ND")
def read_batch_to_space(layer: OperatorView, x: Value, block: Value, crops: Value) -> Value:
    sizes, pairs = _blocks_and_margins(x, block, crops)
    count, coarse, rest = len(sizes), x.shape[1 : 1 + len(sizes)], x.shape[1 + len(sizes) :]
    factors = reshape(x, (*sizes, -1, *coarse, math.prod(rest)))
    interleaved = [axis for spatial in range(count) for axis in (count + 1 + spatial, spatial)]
    lengths = [length * size for length, size in zip(coarse, sizes, strict=True)]
    whole = reshape(transpose(factors, (count, *interleaved, 2 * count + 1)), (-1, *lengths, *rest))
    kept = (slice(before, length - after) for (before, after), length in zip(pairs, lengths, strict=True))
    return layer.as_one([x, block, crops], sliced(whole, slice(None), *kept))
