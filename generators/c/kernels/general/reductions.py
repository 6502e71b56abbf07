"""Reductions over any axes, and the searches for extremes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from graphrewrite.core.matcher import Declined, require
from graphrewrite.core.node import Value, qrec_of
from graphrewrite.core.types import INT32, INT64, DType
from graphrewrite.generators.c.kernel import Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.general.formulas import has_own_integer_form
from graphrewrite.generators.c.kernels.general.integer_forms import requantized, rescaled
from graphrewrite.generators.c.kernels.general.loops import Nest, across
from graphrewrite.generators.c.kernels.general.reals import Reals
from graphrewrite.generators.c.kernels.general.routine import SOURCES, routine
from graphrewrite.generators.c.kernels.general.scalars import loaded, number, register, storable, stored
from graphrewrite.generators.c.kernels.long_sums import Total
from graphrewrite.generators.c.source import c_type
from graphrewrite.ops import reduction
from graphrewrite.ops.indexing import ArgMaxParameters, TopKParameters


class _Rule(NamedTuple):
    """How a reduction goes: `total` begins at `start`, and becomes `step` for each `element`."""

    start: float
    step: str
    integer_step: str
    averages: bool = False


_SUM = _Rule(0, "total + element", "({U})total + ({U})element")
_RULES: dict[type, _Rule] = {
    reduction.ReduceSumParameters: _SUM,
    reduction.ReduceMeanParameters: _SUM._replace(averages=True),
    reduction.ReduceProdParameters: _Rule(1, "total * element", "({U})total * ({U})element"),
    reduction.ReduceMaxParameters: _Rule(
        -math.inf, "element > total || isnan(element) ? element : total", "element > total ? element : total"
    ),
    reduction.ReduceMinParameters: _Rule(
        math.inf, "element < total || isnan(element) ? element : total", "element < total ? element : total"
    ),
}


@kernel(reduction.Reduction, priority=-1, takes=lambda op, _: type(op) in _RULES)
def reduce(layer: Layer[reduction.Reduction]) -> Kernel:
    op, (x,), (y,), qrec = layer.op, layer.inputs, layer.outputs, qrec_of(layer.inputs, layer.outputs)
    require(type(op) in _RULES, "there is no C kernel for it")
    rule, tensors = _RULES[type(op)], {"x": x, "y": y}
    outer, inner = _nests(layer, op.axes)
    source, target = outer.at("x", inner), outer.at("y")
    if x.dtype.is_float or y.dtype.is_float or (qrec.quantized and not has_own_integer_form(op, qrec)):
        reals = Reals(layer, tensors)
        dtype, total = reals.dtype, "total"
        declaration, step = f"{reals.type} total = {reals.number(rule.start)};", f"total = {rule.step};"
        if isinstance(op, reduction.Summation):
            summed = Total("total", reals.type, inner.size)
            declaration, step = summed.declaration, summed.add("element")
            total = f"{summed.value} / {reals.number(inner.size)}" if rule.averages else summed.value
        element, finish = reals.read("x", source), reals.write("y", target, total)
    else:
        dtype = _accumulator(x, y, inner.size if isinstance(op, reduction.Summation) else 1)
        start = number(dtype.numpy.type(min(max(rule.start, x.dtype.min), x.dtype.max)))
        declaration = f"{c_type(dtype.numpy)} total = {start};"
        step = f"total = {rule.integer_step};".format(U=f"uint{dtype.bits}_t")
        total = f"total / {max(inner.size, 1)}" if rule.averages else "total"
        total = _quantized_result(layer, inner.size, dtype) if qrec.quantized else total
        element, finish = f"x[{source}]", f"y[{target}] = ({c_type(y.dtype.numpy)})({total});"
    parts = {
        "type": c_type(dtype.numpy),
        "declaration": declaration,
        "element": element,
        "step": step,
        "finish": finish,
    }
    body = SOURCES.render("reduce.c.j2", outer=outer, inner=inner, **parts)
    return routine(
        layer, body, tensors, tiling=outer.tiling, cost=(11 if dtype.is_float else 5.3) * x.size + 15 * y.size
    )


def _nests(layer: Layer[Any], axes: Sequence[int]) -> tuple[Nest, Nest]:
    """One over the results, and one to put inside it over the elements that each reduces."""
    (x,), (y,) = layer.inputs, layer.outputs
    kept = tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))
    outer, inner = across(x.shape, {"x": x, "y": y.type.with_shape(kept)}, axes)
    return outer.in_pieces(layer, {"x": x, "y": y}), inner


def _accumulator(x: Value, y: Value, count: int) -> DType:
    if max(x.dtype.bits, y.dtype.bits) <= 16 and count << x.dtype.bits < 2**31:
        return INT32
    return DType.of("uint64") if x.dtype.bits == 64 and not x.dtype.signed else INT64


def _quantized_result(layer: Layer[Any], count: int, accumulator: DType) -> str:
    op, qrec = layer.op, qrec_of(layer.inputs, layer.outputs)
    source = qrec.in_q()
    if isinstance(op, reduction.Extremum):
        return requantized("total", source, qrec.out_q())
    if not isinstance(op, reduction.Summation):
        raise Declined(f"there is no C for {op.kind} on these types")
    rescale = op.rescale(qrec)
    centred = f"total - {number(count * source.zero_point)}"
    return stored(rescaled(centred if accumulator is INT32 else f"(int32_t)({centred})", rescale), qrec.out_q())


def _comparing(x: Value) -> dict[str, Any]:
    """What templates need in order to compare stored elements, whose order is that of their real values."""
    return {"type": c_type(register(x.dtype).numpy), "read": lambda element: loaded(element, x.dtype)}


@kernel(ArgMaxParameters)
def arg_max(layer: Layer[ArgMaxParameters]) -> Kernel:
    op, (x,), (y,) = layer.op, layer.inputs, layer.outputs
    outer, inner = _nests(layer, [op.axis])
    result = storable("found", y.dtype)
    body = SOURCES.render("arg_max.c.j2", outer=outer, inner=inner, op=op, x=x, result=result, **_comparing(x))
    return routine(layer, body, {"x": x, "y": y}, tiling=outer.tiling, cost=11 * x.size)


@kernel(TopKParameters)
def top_k(layer: Layer[TopKParameters]) -> Kernel:
    op, (x,), (values, indices) = layer.op, layer.inputs, layer.outputs
    outer, _ = across(x.shape, {"x": x, "y": values}, [op.axis])
    body = SOURCES.render(
        "top_k.c.j2",
        outer=outer,
        op=op,
        x=x,
        length=x.shape[op.axis],
        stride=math.prod(x.shape[op.axis + 1 :]),
        element=c_type(x.dtype.numpy),
        index=c_type(indices.dtype.numpy),
        **_comparing(x),
    )
    return routine(layer, body, {"x": x, "values": values, "indices": indices}, cost=10 * x.size + 60 * values.size)
