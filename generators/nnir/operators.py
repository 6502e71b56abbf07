"""Finds the way in which a layer is written, and writes those with weights, windows or axes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphrewrite.core.executor import evaluate_on_constants
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.target import Needs
from graphrewrite.core.terminals import InputParameters, OpaqueParameters, constant
from graphrewrite.core.types import INT64, Layout, QRec
from graphrewrite.generators.nnir import elementwise, movement  # noqa: F401 (they register handlers)
from graphrewrite.generators.nnir.table import Line, Written, around, write
from graphrewrite.importers.nnir.text import RANK, Setting, attributes_in
from graphrewrite.matchers.building import reshaped, transposed, with_border_apart
from graphrewrite.ops.activation import (
    LeakyReluParameters,
)
from graphrewrite.ops.binary import add, mul
from graphrewrite.ops.composite import CompositeParameters
from graphrewrite.ops.conversion import cast
from graphrewrite.ops.convolution import ConvParameters, ConvTransposeParameters
from graphrewrite.ops.indexing import ArgMaxParameters
from graphrewrite.ops.linear import FullyConnectedParameters, MatMulParameters, fully_connected
from graphrewrite.ops.movement import pad, sliced
from graphrewrite.ops.normalization import BatchNormParameters, LRNParameters
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters, pool
from graphrewrite.ops.reduction import ReduceMaxParameters, ReduceMeanParameters, ReduceSumParameters
from graphrewrite.ops.resize import ResizeParameters
from graphrewrite.ops.softmax import SoftmaxParameters
from graphrewrite.ops.spelling import spell_out
from graphrewrite.ops.window import Window


def translate(node: Parameters, operands: Sequence[Value], result: Value) -> Written:
    return write(node, result, *operands) or spell_out(node, operands)


def _takes(node: Parameters, qrec: QRec) -> bool:
    result, *operands = (InputParameters(tensor)() for tensor in (qrec.output, *qrec.inputs))
    return not qrec.quantized and write(node, result, *operands) is not None


NEEDS = Needs(Layout.NCHW, window_rank=2, takes=_takes)


def fused(line: Line, user: Parameters) -> Line | None:
    """A convolution or a pool with the activation that follows it."""
    if line.op_type == "conv" and (user.kind == "Relu" or isinstance(user, LeakyReluParameters)):
        return line._replace(attributes={**line.attributes, "mode": 1, "alpha": user.attributes.get("alpha", 0.0)})
    if line.op_type.endswith("_pool") and user.kind == "Relu":
        return line._replace(attributes={**line.attributes, "mode": 1})
    return None


@write.register
def _kept(node: OpaqueParameters | CompositeParameters, result: Value, *operands: Value) -> Written:
    own = node.format == "nnir"
    return Line(node.op_type, operands, attributes_in(node.payload.decode(errors="replace")), True) if own else None


def _is_planar(node: Window) -> bool:
    return node.layout is Layout.NCHW and len(node.pads) == 2 and min(map(min, node.pads)) >= 0


def _window(node: Window, kernel: Sequence[int], even: int) -> dict[str, Any]:
    """Only padding that is equal on all sides means the same to all of MIVisionX's tools."""
    return {"kernel_shape": kernel, "strides": node.strides, "dilations": node.dilations, "pads": (even,) * 4}


def _evenly_padded(node: Window, x: Value, fill: float = 0.0) -> tuple[Value, int]:
    """x with the padding that only some sides have, and the padding that is left on all of them."""
    even = min(map(min, node.pads))
    rest = [(before - even, after - even) for before, after in node.pads]
    return pad(x, [(0, 0), (0, 0), *rest], value=fill) if any(map(any, rest)) else x, even


@write.register
def _conv(node: ConvParameters, result: Value, x: Value, weights: Value, *bias: Value) -> Written:
    if not _is_planar(node):
        return None
    x, even = _evenly_padded(node, x)
    return Line("conv", [x, weights, *bias], _window(node, weights.shape[2:], even) | {"group": node.groups}, True)


@write.register
def _conv_transpose(node: ConvTransposeParameters, result: Value, x: Value, weights: Value, *bias: Value) -> Written:
    if not _is_planar(node):
        lengthens = min(map(min, node.pads)) < 0 and node.layout is Layout.NCHW
        return with_border_apart(node, x, weights, *bias) if lengthens else None
    even = min(map(min, node.pads))
    if node.pads != ((even, even),) * 2:
        cuts = [slice(before - even, even - after or None) for before, after in node.pads]
        return sliced(node.but(pads=((even, even),) * 2)(x, weights, *bias), slice(None), slice(None), *cuts)
    groups, (outputs, inputs, *kernel) = node.groups, weights.shape
    swapped = transposed(reshaped(weights, [groups, outputs // groups, inputs, math.prod(kernel)]), (0, 2, 1, 3))
    attributes = _window(node, kernel, even) | {"group": groups}
    return Line("conv_transpose", [x, reshaped(swapped, weights.shape), *bias], attributes, True)


@write.register
def _max_pool(node: MaxPoolParameters, result: Value, x: Value) -> Written:
    if not _is_planar(node):
        return None
    x, even = _evenly_padded(node, x, -math.inf if x.dtype.is_float else x.dtype.min)
    return Line("max_pool", [x], _window(node, node.kernel, even) | {"border_mode": "discard"})


@write.register
def _average_pool(node: AveragePoolParameters, result: Value, x: Value) -> Written:
    if not _is_planar(node):
        return None
    padded, even = _evenly_padded(node, x)
    if node.counted_pads == node.pads or (padded is x and not any(map(any, node.counted_pads or ()))):
        border = "fill_0" if node.counted_pads == node.pads else "discard"
        return Line("avg_pool", [padded], _window(node, node.kernel, even) | {"border_mode": border})
    # Each window is divided by its whole size, and then scaled to the number of elements that really count.
    whole, ones = node.but(counted_pads=node.pads), constant(np.ones((1, 1, *x.shape[2:]), np.float32))
    wanted, given = (evaluate_on_constants(layer, [ones], [layer(ones)])[0] for layer in (node, whole))
    return mul(whole(x), constant(wanted / np.where(given, given, 1), x.dtype))


@write.register
def _reduction(
    node: ReduceMeanParameters | ReduceSumParameters | ReduceMaxParameters, result: Value, x: Value
) -> Written:
    if isinstance(node, ReduceMeanParameters) and node.axes == tuple(range(2, x.rank)) and x.rank <= RANK:
        return Line("global_avg_pool", [x], {})
    if not x.dtype.is_float:
        return None
    count = math.prod(x.shape[axis] for axis in node.axes)
    others = [axis for axis in range(x.rank) if axis not in node.axes]
    rows = reshaped(transposed(x, (*others, *node.axes)), [1, result.size, 1, count])
    pooled = pool(
        MaxPoolParameters if isinstance(node, ReduceMaxParameters) else AveragePoolParameters, rows, (1, count)
    )
    return reshaped(mul(pooled, count) if isinstance(node, ReduceSumParameters) else pooled, result.shape)


@write.register
def _batch_norm(node: BatchNormParameters, result: Value, *operands: Value) -> Written:
    return Line("batch_norm", operands, {"epsilon": float(node.epsilon)}, True) if node.axis == 1 else None


@write.register
def _local_response_norm(node: LRNParameters, result: Value, x: Value) -> Written:
    settings = {name: node.attributes[name] for name in ("size", "alpha", "beta", "bias")}
    return Line("lrn", [x], settings | {"mode": 1}) if node.axis == 1 else None


@write.register
def _fully_connected(node: FullyConnectedParameters, result: Value, x: Value, *rest: Value) -> Written:
    if rest[1:] and rest[1].data is None:
        return add(node(x, rest[0]), rest[1])
    if x.rank == 2:
        return Line("gemm", [x, *rest], {"transB": 1, "beta": float(len(rest) - 1)}, True)
    return reshaped(node(reshaped(x, [math.prod(x.shape[:-1]), x.shape[-1]]), *rest), result.shape)


@write.register
def _matrix_product(node: MatMulParameters, result: Value, left: Value, right: Value) -> Written:
    if left.rank == right.rank == 2:
        return Line("matmul", [left, right], {"beta": 0.0}, True)
    if right.size != math.prod(right.shape[-2:]):
        return None
    return reshaped(fully_connected(left, transposed(reshaped(right, right.shape[-2:]), (1, 0))), result.shape)


@write.register
def _softmax(node: SoftmaxParameters, result: Value, x: Value) -> Written:
    if node.beta != 1:
        return node.but(beta=1.0)(mul(x, node.beta))
    if node.axis not in (1, 2):
        return reshaped(node.but(axis=1)(around(x, node.axis)), x.shape)
    return Line("softmax", [x], {"axis": node.axis})


@write.register
def _argmax(node: ArgMaxParameters, result: Value, x: Value) -> Written:
    """`nnir_to_openvx` always searches the channels."""
    if node.last or not node.largest:
        return None
    if node.axis == 1 and node.keep_dims and result.dtype is INT64:
        return Line("argmax", [x], {"axis": 1, "keepdims": 1})
    found = reshaped(node.but(axis=1, keep_dims=True, dtype=INT64)(around(x, node.axis)), result.shape)
    return found if result.dtype is INT64 else cast(found, result.dtype)


@write.register
def _resize(node: ResizeParameters, result: Value, x: Value) -> Written:
    if x.rank != 4 or (factor := node.shape[2] // x.shape[2]) < 1:
        return None
    shape = (*x.shape[:2], x.shape[2] * factor, x.shape[3] * factor)

    def samples_as(other: ResizeParameters) -> bool:
        return node.shape == shape and all(
            np.array_equal(node.taps(axis, x.shape[axis]), other.taps(axis, x.shape[axis])) for axis in (2, 3)
        )

    nearest = samples_as(ResizeParameters(shape))
    if nearest and factor == 2:
        return Line("upsample", [x], {"zoom_factor": 2})
    window: dict[str, Setting] = {"coord": (0, 0), "shape": x.shape[:1:-1], "scale": factor, "mode": int(not nearest)}
    smooth = samples_as(ResizeParameters(shape, "linear", "half_pixel"))
    return Line("crop_and_resize", [x], window) if nearest or smooth else None
