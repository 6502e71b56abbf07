"""One loop for any region of elementwise operators, with full broadcasting.

Whatever depends on a single 8-bit value is computed here, by the executor, and looked up in a table.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from attrs import evolve

from graphrewrite.core.executor import evaluate
from graphrewrite.core.matcher import Declined, require
from graphrewrite.core.nesting import Body
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import placeholder
from graphrewrite.core.types import Array, DType, QRec, TensorType
from graphrewrite.generators.c.kernel import Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.general.estimates import element_cycles
from graphrewrite.generators.c.kernels.general.formulas import Site, c_expression, has_formula
from graphrewrite.generators.c.kernels.general.loops import narrowest, over
from graphrewrite.generators.c.kernels.general.routine import SOURCES, function, routine
from graphrewrite.generators.c.kernels.general.scalars import loaded, number, register, storable
from graphrewrite.generators.c.kernels.general.tables_in_ram import looking_up
from graphrewrite.generators.c.source import Definition, c_type
from graphrewrite.generators.c.tiling import Overlap
from graphrewrite.ops.activation import ClipParameters
from graphrewrite.ops.arithmetic import Elementwise, Unary
from graphrewrite.ops.conversion import Conversion, QuantizeParameters, ReinterpretParameters
from graphrewrite.ops.region import RegionParameters

_LONGEST_UNROLLED = 5
"""The most statements in a loop that is unrolled."""
_MOST_CHANNEL_TABLES = 4
_LEAST_USES = 4
"""The fewest elements for each entry at which a table for each channel is worth its flash."""


class _Known(NamedTuple):
    """A value's number for each stored number of the value `source`, or its only number."""

    values: Array
    source: Value | None = None


class _Statements:
    """The C for one element of a body. Values get their variables on demand, so a table spares the steps before it."""

    def __init__(self, body: Body, operands: Sequence[Value]) -> None:
        self._body, self._outside = body, dict(zip(body.inputs, operands, strict=True))
        self.statements: list[tuple[str, str, str]] = []
        self.walked: dict[str, Value | Array] = {}
        self.tables: dict[str, Array] = {}
        self.needs: list[Definition] = []
        self._variables: dict[Value, str] = {}
        self._known: dict[Value, _Known] = {}
        for y in (y for node in body.order() for y in body.results(node)):
            if known := self._tabulated(y) or self._as_source(y, 8):
                self._known[y] = known

    def result(self) -> str:
        return self._variable(self._body.outputs[0])

    def _variable(self, y: Value) -> str:
        if y not in self._variables:
            self._variables[y] = self._computed(y)
        return self._variables[y]

    def let(self, dtype: DType, value: str) -> str:
        self.statements.append((c_type(register(dtype).numpy), f"v{len(self.statements)}", value))
        return self.statements[-1][1]

    def spread(self, array: Array) -> str:
        if (array == array.flat[0]).all():
            return number(array.flat[0])
        return self._walk(narrowest(array) if array.dtype.kind == "i" else array)

    def table(self, array: Array) -> str:
        self.tables[f"table{len(self.tables)}"] = array
        return next(reversed(self.tables))

    def call(self, definition: Definition) -> str:
        self.needs.append(definition)
        return definition.name

    def _walk(self, tensor: Value | Array) -> str:
        """An element, whose index is filled in once the loops are known."""
        self.walked[f"x{len(self.walked)}"] = tensor
        return f"{next(reversed(self.walked))}[@]"

    def _computed(self, y: Value) -> str:
        dtype, known = y.dtype, self._known.get(y)
        if known and known.source is None:
            constant = number(known.values.astype(register(dtype).numpy).flat[0])
            # A wide literal would have the wrong type, and comparing an unsigned one draws warnings.
            return self.let(dtype, constant) if dtype.is_integer and dtype.bits > 16 else constant
        if y in self._outside:
            return self.let(dtype, loaded(self._walk(self._outside[y]), dtype))
        step, qrec = y.node, self._body.qrec(y.node)
        if known and known.source != y and not self._is_trivial(step, qrec):
            return self._looked_up(known, dtype)
        operands = self._operands(step)
        constants = [self._constant(operand) for operand in self._body.operands(step)]
        try:
            value = c_expression(Site(step, qrec, operands, constants, self.let, self.spread, self.table, self.call))
        except Declined:
            if not (known := self._tabulated(y, bits=16)):
                raise
            return self._looked_up(known, dtype)
        if value in operands and register(dtype) is register(qrec.inputs[0].dtype) and dtype is qrec.inputs[0].dtype:
            return value
        return self.let(dtype, loaded(storable(value, dtype), dtype))

    def _operands(self, step: Parameters) -> list[str]:
        """An integer that comes twice gets a second variable, since compilers warn of comparing one with itself."""
        names: list[str] = []
        for y in self._body.operands(step):
            name, dtype = self._variable(y), y.dtype
            names.append(self.let(dtype, name) if name in names and not dtype.is_float else name)
        return names

    def _constant(self, y: Value) -> float | None:
        known = self._known.get(y)
        return known.values.item() if known and known.source is None else None

    def _looked_up(self, known: _Known, dtype: DType) -> str:
        source = known.source or self._body.inputs[0]
        index = f"(uint{8 * source.dtype.numpy.itemsize}_t){self._variable(source)}"
        return self.let(dtype, loaded(f"{self.table(known.values)}[{index}]", dtype))

    def _is_trivial(self, step: Parameters, qrec: QRec) -> bool:
        """Whether it takes about as few instructions as a look-up, so that a table would be wasted."""
        direct = all(self._known[operand].source in (None, operand) for operand in self._body.operands(step))
        source, target = qrec.inputs[0].qtype, qrec.output.qtype
        same_scale = source is not None and target is not None and source.scale == target.scale
        shifts = isinstance(step, QuantizeParameters) and same_scale
        clamps = isinstance(step, ClipParameters) and source == target
        plain = not qrec.quantized and (isinstance(step, Conversion) or not isinstance(step, Unary))
        return direct and (shifts or clamps or plain or isinstance(step, ReinterpretParameters))

    def _as_source(self, y: Value, bits: int) -> _Known | None:
        dtype = y.dtype
        if not dtype.is_integer or dtype.bits > bits:
            return None
        patterns = np.arange(256**dtype.numpy.itemsize).astype(dtype.numpy)
        return _Known(np.clip(patterns, int(dtype.min), int(dtype.max)), y)

    def _tabulated(self, y: Value, bits: int = 8) -> _Known | None:
        if y in self._outside:
            x = self._outside[y]
            return _Known(x.data.reshape(1)) if x.data is not None and x.size == 1 else None
        step, qrec = y.node, self._body.qrec(y.node)
        found = [self._known.get(operand) or self._as_source(operand, bits) for operand in self._body.operands(step)]
        operands = [known for known in found if known]
        sources = {known.source for known in operands} - {None}
        if len(operands) < len(found) or len(sources) > 1 or not _scales_are_single(qrec):
            return None
        return _Known(_evaluated(step, qrec, [known.values for known in operands]).ravel(), *sources)


def _scales_are_single(qrec: QRec) -> bool:
    return not any(x.per_channel for x in qrec.inputs + qrec.outputs)


def _is_expressible(op: Parameters, qrec: QRec) -> bool:
    if isinstance(op, RegionParameters):
        return True
    x: TensorType = qrec.inputs[0]
    return has_formula(op) or (len(qrec.inputs) == 1 and x.dtype.is_integer and x.dtype.bits <= 8)


def body_of(op: Parameters, operands: Sequence[Value], activation: Parameters | None = None) -> Body:
    """A region's body, or one for a single operator and its activation."""
    if isinstance(op, RegionParameters):
        return op.body
    return Body.of([x.type for x in operands], lambda *inputs: activation(op(*inputs)) if activation else op(*inputs))


@kernel(RegionParameters, Elementwise, Conversion, fused=True, priority=-1, takes=_is_expressible)
def elementwise(layer: Layer[Parameters]) -> Kernel:
    op, (y,) = layer.op, layer.outputs
    code = _Statements(body_of(op, layer.inputs, layer.activation), layer.inputs)
    result = storable(code.result(), y.dtype)

    tensors: dict[str, Any] = {**code.walked, "y": y}
    nest = over(y.shape, tensors).in_pieces(layer, tensors)
    statements = _live(code.statements, result)
    text = SOURCES.render(
        "elementwise.c.j2", nest=nest, statements=statements, result=result, short=len(statements) <= _LONGEST_UNROLLED
    )
    text = re.sub(r"(\w+)\[@\]", lambda found: f"{found[1]}[{nest.at(found[1])}]", text)
    cost = y.size * element_cycles(statements, code.needs)
    loop = routine(
        layer, text, tensors | code.tables, needs=code.needs, tiling=nest.tiling, overlap=Overlap(), cost=cost
    )
    return looking_up(layer, evolve(loop, method="steps"), y.size * len(code.tables))


@kernel(RegionParameters, takes=lambda op, qrec: False)
def channel_tables(layer: Layer[RegionParameters]) -> Kernel:
    """A function of one 8-bit tensor and of constants for a few channels, such as the normalization of pixels."""
    body, (y,) = layer.op.body, layer.outputs
    varying = [operand for operand in layer.inputs if operand.data is None]
    require(len(varying) == 1 and varying[0].shape == y.shape, "it is no function of one tensor")
    (x,), constants = varying, [operand for operand in layer.inputs if operand.data is not None]
    require(x.dtype.is_integer and x.dtype.bits == 8, "its operand is not of 8 bits")
    channels = np.empty(np.broadcast_shapes(*(constant.shape for constant in constants)))
    worthwhile = 1 < channels.size <= _MOST_CHANNEL_TABLES and y.size >= _LEAST_USES * 256 * channels.size
    require(worthwhile and y.dtype.bits <= 32, "tables don't suit it")
    patterns = np.arange(256).astype(x.dtype.numpy)[None]
    known = {
        inner: patterns if outer == x else np.broadcast_to(outer.array, channels.shape).reshape(-1, 1)
        for inner, outer in zip(body.inputs, layer.inputs, strict=True)
    }
    for step in (step for step in body.order() if body.operands(step) and body.results(step)):
        qrec, arrays = body.qrec(step), [known.get(operand) for operand in body.operands(step)]
        operands = [array for array in arrays if array is not None]
        require(len(operands) == len(arrays) and _scales_are_single(qrec), "a step has constants of its own")
        known[body.results(step)[0]] = _evaluated(step, qrec, operands)
    table = np.broadcast_to(known[body.outputs[0]], (channels.size, 256)).ravel()
    tensors: dict[str, Any] = {"x": x, "y": y, "channel": channels}
    nest = over(y.shape, tensors).in_pieces(layer, tensors)
    text = SOURCES.render("channel_tables.c.j2", nest=nest)
    offered: dict[str, Any] = {"x": x, "y": y, "table": table}
    return looking_up(
        layer, routine(layer, text, offered, tiling=nest.tiling, overlap=Overlap(), cost=6 * y.size), y.size
    )


def _evaluated(step: Parameters, qrec: QRec, operands: Sequence[Array]) -> Array:
    """An elementwise step's result for operands of other shapes than its own."""
    shapes = [operand.shape for operand in operands]
    inputs = tuple(x.with_shape(shape) for x, shape in zip(qrec.inputs, shapes, strict=True))
    output = qrec.output.with_shape(np.broadcast_shapes(*shapes) if shapes else qrec.output.shape)
    return evaluate(step, QRec(inputs, (output,)), operands)[0]


def scalar_function(op: Parameters, dtype: DType) -> Definition:
    """`T f(T x)`, for a unary operator on floats inside another kernel."""
    operands = [placeholder("x", (), dtype)]
    code = _Statements(body_of(op, operands), operands)
    result = code.result()
    text = SOURCES.render("statements.c.j2", statements=_live(code.statements, result)).replace("x0[@]", "x")
    real = c_type(dtype.numpy)
    return function(op.kind, [f"{real} x"], f"{text}return {result};", code.needs, returns=f"inline {real}")


def _live(statements: Sequence[tuple[str, str, str]], result: str) -> list[tuple[str, str, str]]:
    """An expression may ignore an operand, and C compilers warn of unused variables."""
    needed, live = set(re.findall(r"\bv\d+", result)), []
    for statement in reversed(statements):
        if statement[1] in needed:
            needed.update(re.findall(r"\bv\d+", statement[2]))
            live.append(statement)
    return live[::-1]
