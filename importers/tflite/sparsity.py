"""Sparse constants, which are read as dense ones."""

import numpy as np

from graphrewrite.core import limits
from graphrewrite.core.errors import ModelError, check
from graphrewrite.core.types import Array, Shape
from graphrewrite.importers.tflite import schema
from graphrewrite.importers.tflite.schema import Table

_INDEX_TYPES = {"Int32Vector": "<i4", "Uint16Vector": "<u2", "Uint8Vector": "u1"}
_DAMAGED = "its sparse indices don't fit its shape"


def stored_places(sparsity: Table, shape: Shape) -> Array:
    """The flat index of each stored element.

    The elements are the leaves of a tree with a level for each axis, and then one for each axis of a block.
    """
    order, blocked = sparsity.vector("traversal_order"), sparsity.vector("block_map")
    levels, rank = sparsity.tables("dim_metadata", "DimensionMetadata"), len(shape)
    check(sorted(order) == list(range(rank + len(blocked))) and len(levels) == len(order), _DAMAGED)
    check(len(set(blocked)) == len(blocked) and set(blocked) <= set(range(rank)), _DAMAGED)
    check((size := int(np.prod(shape, dtype=object))) <= limits.MAX_TENSOR_ELEMENTS, "it is past the limit of size")
    lengths = list(shape) + [levels[order.index(rank + block)]["dense_size"] for block in range(len(blocked))]
    strides = [int(np.prod(shape[axis + 1 :])) for axis in range(rank)]
    strides += [strides[axis] for axis in blocked]
    for axis, block in zip(blocked, lengths[rank:], strict=True):
        check(block > 0 and shape[axis] % block == 0, _DAMAGED)
        lengths[axis], strides[axis] = shape[axis] // block, strides[axis] * block
    places = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level["format"] == schema.numbers("DimensionType")["DENSE"]:
            places = np.add.outer(places, np.arange(lengths[axis]) * strides[axis]).ravel()
        else:
            counts, indices = np.diff(_indices(level, "array_segments")), _indices(level, "array_indices")
            check(len(counts) == len(places) and counts.sum() == len(indices) and (counts >= 0).all(), _DAMAGED)
            check(((indices >= 0) & (indices < lengths[axis])).all(), _DAMAGED)
            places = places.repeat(counts) + indices * strides[axis]
        check(len(places) <= size, _DAMAGED)
    return places


def _indices(level: Table, field: str) -> Array:
    kind = schema.names("SparseIndexVector").get(level[f"{field}_type"], "")
    if kind not in _INDEX_TYPES or (vector := level.table(field, kind)) is None:
        raise ModelError(_DAMAGED)
    return np.array(vector.vector("values", _INDEX_TYPES[kind]), np.int64)
