"""Operators that change a tensor's shape, join tensors or part them."""

import numpy as np

from graphrewrite.core.dimensions import differ
from graphrewrite.core.errors import check
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.types import UINT8
from graphrewrite.importers.tflite.layer import OperatorView, axis_of, integers, known
from graphrewrite.importers.tflite.table import Results, reads
from graphrewrite.ops.axes import normalized
from graphrewrite.ops.conversion import dequantize, quantize, reinterpret
from graphrewrite.ops.lengths import symbolic_array
from graphrewrite.ops.movement import (
    ExpandParameters,
    TileParameters,
    concat,
    pad,
    reshape,
    split,
    stack,
    transpose,
    unsqueezed,
    unstacked,
)


@reads("RESHAPE")
def read_reshape(layer: OperatorView, x: Value, shape: Value | None = None) -> Value:
    if shape and shape.rank == 1 and (shape.data is not None or symbolic_array(shape) is not None):
        return reshape(x, integers(shape, "shape"))
    require(shape is None or not layer.operator.outputs[0].dynamic, "its shape must be constant")
    return reshape(x, layer["new_shape"] if -1 in (layer["new_shape"] or ()) else layer.result.shape)


@reads("SQUEEZE")
def read_squeeze(layer: OperatorView, x: Value) -> Value:
    axes = [normalized(axis, x.rank) for axis in layer["squeeze_dims"] or ()]
    # A symbolic axis that is named must be 1. Of any other it is undecided.
    units = (
        [axis for axis in axes if not differ(x.shape[axis], 1)]
        if axes
        else [a for a, n in enumerate(x.shape) if 0 < n < 2]
    )
    return reshape(x, [length for axis, length in enumerate(x.shape) if axis not in units])


@reads("EXPAND_DIMS")
def read_expand_dims(layer: OperatorView, x: Value, axis: Value) -> Value:
    return unsqueezed(x, axis_of(axis, x.rank + 1))


@reads("TRANSPOSE")
def read_transpose(layer: OperatorView, x: Value, perm: Value) -> Value:
    return transpose(x, [normalized(axis, x.rank) for axis in integers(perm, "permutation", x.rank)])


def _joinable(layer: OperatorView, part: Value) -> Value:
    """Only the legacy uint8 kernels rescale their parts. The others copy bytes."""
    if part.dtype is UINT8 and part.qtype and layer.qtype and part.qtype != layer.qtype:
        return quantize(dequantize(part), layer.qtype)
    return reinterpret(part, layer.qtype)


@reads("CONCATENATION")
def read_concatenation(layer: OperatorView, *parts: Value) -> Value:
    require(layer.activation == "NONE", "it has a fused activation")
    return concat([_joinable(layer, part) for part in parts], layer["axis"])


@reads("PACK")
def read_pack(layer: OperatorView, *parts: Value) -> Value:
    return stack([_joinable(layer, part) for part in parts], layer["axis"])


@reads("SPLIT")
def read_split(layer: OperatorView, axis: Value, x: Value) -> Results:
    along, count = axis_of(axis, x.rank), len(layer.operator.outputs)
    return split(x, along, [x.shape[along] // count] * count if count else [])


@reads("SPLIT_V")
def read_split_v(layer: OperatorView, x: Value, sizes: Value, axis: Value) -> Results:
    along = axis_of(axis, x.rank)
    given = integers(sizes, "sizes", len(layer.operator.outputs))
    return split(x, along, [x.shape[along] - sum(given) - 1 if size == -1 else size for size in given])


@reads("UNPACK")
def read_unpack(layer: OperatorView, x: Value) -> Results:
    axis = normalized(layer["axis"], x.rank)
    check(x.shape[axis] == len(layer.operator.outputs), f"{x.type} can't be unpacked into its results")
    return unstacked(x, axis)


@reads("BROADCAST_TO")
def read_broadcast_to(layer: OperatorView, x: Value, shape: Value) -> Value:
    return ExpandParameters(tuple(integers(shape, "shape")))(x)


@reads("TILE")
def read_tile(layer: OperatorView, x: Value, repeats: Value) -> Value:
    return TileParameters(tuple(integers(repeats, "repeats", x.rank)))(x)


def _pads(x: Value, pads: Value) -> list[list[int]]:
    return list(np.reshape(integers(pads, "padding", 2 * x.rank), (-1, 2)).tolist())


@reads("PAD", "PADV2")
def read_pad(layer: OperatorView, x: Value, pads: Value, value: Value | None = None) -> Value:
    x = reinterpret(x, layer.qtype)
    if value is None:
        return pad(x, _pads(x, pads))
    check(value.size == 1 and value.dtype is x.dtype, f"{value.type} can't pad {x.type}")
    return pad(x, _pads(x, pads), value=float(x.type.real(known(value, "value")).item()))


@reads("MIRROR_PAD")
def read_mirror_pad(layer: OperatorView, x: Value, pads: Value) -> Value:
    check(layer["mode"] in (0, 1), "its mode is neither REFLECT nor SYMMETRIC")
    return pad(x, _pads(x, pads), "symmetric" if layer["mode"] else "reflect")
