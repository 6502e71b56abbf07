"""Operators that keep the shape and mix elements along some axes: softmaxes, normalizations and scans."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphrewrite.core.matcher import require
from graphrewrite.core.node import qrec_of
from graphrewrite.generators.c.kernel import Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.general.formulas import has_own_integer_form
from graphrewrite.generators.c.kernels.general.loops import across
from graphrewrite.generators.c.kernels.general.reals import Reals
from graphrewrite.generators.c.kernels.general.routine import SOURCES, routine
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.c.tiling import Overlap
from graphrewrite.ops.normalization import LRNParameters, Norm
from graphrewrite.ops.scan import CumProdParameters, CumSumParameters, Scan
from graphrewrite.ops.softmax import DIFFERENCE_BITS, SUM_BITS, AlongAxis, LogSoftmaxParameters, SoftmaxParameters
from graphrewrite.ops.unit_length import L2NormalizeParameters


def by_lines(
    layer: Layer[Any], template: str, axes: Sequence[int], *, cost: float, in_place: bool = True, **values: Any
) -> Kernel:
    """The template gets the nests `outer` and `inner`, and arrays among `values` as pointers.

    `cost` is for an element. A template that works `in_place` never reads x behind the last y that it has written.
    """
    tensors = dict(zip(("x", "scale", "offset"), layer.inputs, strict=False)) | {"y": layer.outputs[0]}
    x, reals = tensors["x"], Reals(layer, tensors)
    # In any other order, a result that overlaps x would overwrite elements that are yet to be read.
    outer, inner = across(x.shape, tensors, sorted(axes))
    outer = outer.in_pieces(layer, reals.tensors)
    body = SOURCES.render(
        template,
        op=layer.op,
        outer=outer,
        inner=inner,
        reals=reals,
        stride=inner.loops[-1].steps["x"] if inner.loops else 1,
        read=lambda name: reals.read(name, outer.at(name, inner)),
        write=lambda real: reals.write("y", outer.at("y", inner), real),
        **values,
    )
    contiguous = math.prod(x.shape[min(axes, default=x.rank) :]) == inner.size
    overlap = Overlap() if in_place and contiguous else None
    tables = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    return routine(layer, body, reals.tensors | tables, tiling=outer.tiling, overlap=overlap, cost=cost * x.size)


def _is_real(layer: Layer[Any]) -> bool:
    return not has_own_integer_form(layer.op, qrec_of(layer.inputs, layer.outputs))


@kernel(SoftmaxParameters, LogSoftmaxParameters, priority=-1)
def softmax(layer: Layer[AlongAxis]) -> Kernel:
    require(_is_real(layer), "its integer form has no kernel for these types")
    beta = layer.op.beta if isinstance(layer.op, SoftmaxParameters) else None
    return by_lines(layer, "softmax.c.j2", [layer.op.axis], cost=160, beta=beta)


@kernel(LogSoftmaxParameters)
def integer_log_softmax(layer: Layer[LogSoftmaxParameters]) -> Kernel:
    require(not _is_real(layer), "it has no integer form")
    differences, powers = (t.astype(np.int32) for t in layer.op.tables(qrec_of(layer.inputs, layer.outputs)))
    values: dict[str, Any] = {"differences": differences, "powers": powers}
    values |= {"sum_bits": SUM_BITS, "difference_bits": DIFFERENCE_BITS}
    return by_lines(layer, "log_softmax_8.c.j2", [layer.op.axis], cost=30, **values)


@kernel(L2NormalizeParameters)
def unit_length(layer: Layer[L2NormalizeParameters]) -> Kernel:
    qtypes = None if _is_real(layer) else (layer.inputs[0].qtype, layer.outputs[0].qtype)
    return by_lines(layer, "unit_length.c.j2", [layer.op.axis], cost=20, qtypes=qtypes)


@kernel(Norm)
def layer_norm(layer: Layer[Norm]) -> Kernel:
    return by_lines(layer, "layer_norm.c.j2", layer.op.axes, cost=18)


@kernel(LRNParameters)
def local_response_norm(layer: Layer[LRNParameters]) -> Kernel:
    return by_lines(layer, "lrn.c.j2", [layer.op.axis], cost=100 + 5 * layer.op.size, in_place=False)


@kernel(CumSumParameters, CumProdParameters)
def scan(layer: Layer[Scan]) -> Kernel:
    (x,), adds = layer.inputs, isinstance(layer.op, CumSumParameters)
    plain = c_type(layer.outputs[0].dtype.numpy) if x.dtype.is_integer and not x.qtype else None
    return by_lines(layer, "scan.c.j2", [layer.op.axis], cost=6, in_place=not layer.op.reverse, adds=adds, plain=plain)
