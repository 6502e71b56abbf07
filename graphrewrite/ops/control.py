"""Branches and loops. Their bodies get the values that they use from around them as their last inputs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial
from itertools import islice
from typing import ClassVar, Self, TypeAlias

import numpy as np
from attrs import field

from graphrewrite.core import limits
from graphrewrite.core.dimensions import differ, is_symbolic
from graphrewrite.core.errors import ModelError, check
from graphrewrite.core.executor import run_body
from graphrewrite.core.matcher import Declined, require
from graphrewrite.core.nesting import Body, Nested, flat_size, redrafted
from graphrewrite.core.node import Parameters, Value, operator
from graphrewrite.core.terminals import InputParameters, OpaqueParameters, constant, constant_like
from graphrewrite.core.types import BOOL, INT64, Array, QRec, TensorType
from graphrewrite.ops.lengths import as_constants, may_count
from graphrewrite.ops.movement import picked, stack

Drafting: TypeAlias = Callable[..., Sequence[Value]]
"""Drafts a body's outputs from its inputs. A reader's translates the body anew each time, so that shapes may vary."""
_ALLOWANCE: ContextVar[Iterator[int] | None] = ContextVar("the steps that running loops have left", default=None)


@operator
class ControlFlow(Nested):
    """Trait: its operands decide which of its bodies run, and how often."""

    rewritable: ClassVar[bool] = True

    def spelled_out(self, *operands: Value) -> list[Value] | None:
        """The same work with no control flow, if its course is known and not too long."""
        return None


@operator
class IfParameters(ControlFlow):
    """One of two bodies, chosen by the first operand, on the other operands."""

    then_body: Body
    else_body: Body

    runs_one_body: ClassVar[bool] = True

    def body_inputs(self, *operands: TensorType) -> Sequence[TensorType]:
        return operands[1:]

    def infer(self, condition: TensorType, *operands: TensorType) -> tuple[TensorType, ...]:
        _check_truths([condition])
        check(self.then_body.output_types == self.else_body.output_types, "its branches give different types")
        return self.then_body.output_types

    def evaluate(self, qrec: QRec, condition: Array, *operands: Array) -> list[Array]:
        return run_body(self.then_body if condition.item() else self.else_body, operands)

    def macs(self, qrec: QRec) -> int:
        return max(self.then_body.macs, self.else_body.macs)

    def spelled_out(self, *operands: Value) -> list[Value] | None:
        if (condition := operands[0].data) is None:
            return None
        return redrafted(self.then_body if condition.item() else self.else_body, operands[1:])


@operator
class UnevenIfParameters(OpaqueParameters, ControlFlow):
    """An If whose branches differ in shape. Rules work inside, but it can be run only once its condition is known.

    Its bodies take all of its operands, of which the first is the condition.
    """

    then_body: Body = field(kw_only=True)
    else_body: Body = field(kw_only=True)

    runs_one_body: ClassVar[bool] = True


@operator
class WhileParameters(ControlFlow):
    """Its operands go through `body` for as long as `condition` holds for them."""

    condition: Body
    body: Body
    steps: int | None = None
    """How often the body runs, if constants decide that and it can be unrolled. If not, it costs one step."""

    def apply(self, *operands: Value | None) -> tuple[Value, ...]:
        node = self.fitted(*(x.type for x in operands if x))
        steps = _count_steps(node.condition, node.body, tuple(_counter(x) for x in operands if x))
        return Parameters.apply(node.but(steps=steps), *operands)

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        _check_truths(self.condition.output_types)
        _check_carried(operands, self.body.output_types)
        return operands

    def evaluate(self, qrec: QRec, *operands: Array) -> Sequence[Array]:
        carried: Sequence[Array] = operands
        with _step_numbers() as steps:
            for _ in steps:
                if not run_body(self.condition, carried)[0].item():
                    break
                carried = run_body(self.body, carried)
        return carried

    def macs(self, qrec: QRec) -> int:
        return (self.condition.macs + self.body.macs) * (1 if self.steps is None else self.steps)

    @property
    def size(self) -> int:
        return _unrolled_size(self.body, self.steps) + self.condition.size

    def spelled_out(self, *operands: Value) -> list[Value] | None:
        if _count_steps(self.condition, self.body, tuple(map(_counter, operands))) is None:
            return None
        return list(_unrolled_while(self.condition, self.body, operands)[-1])


@operator
class LoopParameters(ControlFlow):
    """A loop with a step limit and a condition, which carries some values round and stacks others.

    Operands: the limit, the first condition, the carried values, and outer ones. The body gets the step's number in
    place of the limit. It gives the next condition, the carried values, and those to be stacked along a new first axis.
    """

    body: Body
    carried: int
    steps: int | None = None
    """How often the body runs, if constants or shapes decide that. If not, it stacks nothing, and costs one step."""

    def body_inputs(self, *operands: TensorType) -> Sequence[TensorType]:
        return TensorType((), INT64), TensorType((), BOOL), *operands[2:]

    def infer(self, limit: TensorType, condition: TensorType, *operands: TensorType) -> tuple[TensorType, ...]:
        going, *results = self.body.output_types
        check(limit.size == 1 and limit.dtype is INT64, f"its step limit can't be {limit}")
        _check_truths([condition])
        _check_carried([TensorType((), BOOL), *operands[: self.carried]], [going, *results[: self.carried]])
        check(self.steps is not None or len(results) == self.carried, "it stacks an unknown number of steps")
        return *results[: self.carried], *(_stacked_type(y, self.steps or 0, 0) for y in results[self.carried :])

    def evaluate(self, qrec: QRec, limit: Array, going: Array, *operands: Array) -> list[Array]:
        carried, outer = list(operands[: self.carried]), operands[self.carried :]
        stacks = [np.zeros(y.shape, y.dtype.numpy) for y in qrec.outputs[self.carried :]]
        with _step_numbers() as steps:
            for step in islice(steps, self.steps):
                if step >= limit.item() or not going.item():
                    break
                going, *results = run_body(self.body, [np.array(step, np.int64), np.array(True), *carried, *outer])
                carried = results[: self.carried]
                for whole, part in zip(stacks, results[self.carried :], strict=True):
                    whole[step] = part
        return carried + stacks

    def macs(self, qrec: QRec) -> int:
        return self.body.macs * (1 if self.steps is None else self.steps)

    @property
    def size(self) -> int:
        return _unrolled_size(self.body, self.steps)

    def spelled_out(self, *operands: Value) -> list[Value] | None:
        if self.steps is None or is_symbolic([self.steps]) or self.size > limits.MAX_UNROLLED_NODES:
            return None
        steps, outer = self.steps, operands[2 + self.carried :]
        carried, rows = loop_steps(
            lambda number, _: number < steps,
            lambda number, _, *values: self.body.inlined(number, constant(True), *values, *outer),
            operands[1 : 2 + self.carried],
        )
        stacks = [stack(parts, 0) for parts in zip(*rows, strict=True)]
        return [*carried, *(stacks or map(_empty, self.apply(*operands)[self.carried :]))]


@operator
class ScanLoopParameters(ControlFlow):
    """A loop over the slices of some tensors, which carries some values round and stacks others.

    Operands: the carried values, the scanned ones, and outer ones. The body gives the carried and the stacked values.
    """

    body: Body
    input_axes: tuple[int, ...]
    inputs_reversed: tuple[bool, ...]
    output_axes: tuple[int, ...]
    outputs_reversed: tuple[bool, ...]
    steps: int = 0
    """The length of the scanned axes, which is filled in when it is applied."""

    other_kinds: ClassVar[tuple[str, ...]] = ("Scan",)

    @property
    def kind(self) -> str:
        return "Scan"

    @property
    def carried(self) -> int:
        return len(self.body.outputs) - len(self.output_axes)

    @property
    def quantized_inside(self) -> bool:
        """Whether it gives plain integers from a quantized body, which is how ONNX holds a quantized scan."""
        body = self.body
        narrow = all(y.dtype.is_integer and y.dtype.bits <= 16 for y in body.outputs)
        return narrow and any(body.qrec(layer).quantized for layer in body.layers())

    def body_inputs(self, *operands: TensorType) -> Sequence[TensorType]:
        return scan_inputs(operands, self.carried, self.input_axes)

    def fitted(self, *operands: TensorType) -> Self:
        return super().fitted(*operands).but(steps=operands[self.carried].shape[self.input_axes[0]])

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        results, count = self.body.output_types, self.carried
        directions = len(self.inputs_reversed), len(self.outputs_reversed)
        check(directions == (len(self.input_axes), len(self.output_axes)), "each of its axes needs a direction")
        lengths = {x.shape[axis] for x, axis in zip(operands[count:], self.input_axes, strict=False)}
        check(not any(differ(length, self.steps) for length in lengths), "the tensors that it scans differ in length")
        _check_carried(operands[:count], results[:count])
        stacked = zip(results[count:], self.output_axes, strict=True)
        return *results[:count], *(_stacked_type(y, self.steps, axis) for y, axis in stacked)

    def evaluate(self, qrec: QRec, *operands: Array) -> list[Array]:
        count = self.carried
        carried, outer = list(operands[:count]), operands[count + len(self.input_axes) :]
        stacks = [np.zeros(y.shape, y.dtype.numpy) for y in qrec.outputs[count:]]
        sources = list(map(_in_order, operands[count:], self.input_axes, self.inputs_reversed))
        targets = list(map(_in_order, stacks, self.output_axes, self.outputs_reversed))
        for step in range(self.steps):
            results = run_body(self.body, [*carried, *(x[step, ...] for x in sources), *outer])
            carried = results[:count]
            for whole, part in zip(targets, results[count:], strict=True):
                whole[step] = part
        return carried + stacks

    def macs(self, qrec: QRec) -> int:
        return self.body.macs * self.steps

    @property
    def size(self) -> int:
        return _unrolled_size(self.body, self.steps)

    def spelled_out(self, *operands: Value) -> list[Value] | None:
        if is_symbolic([self.steps]) or self.size > limits.MAX_UNROLLED_NODES:
            return None
        if not self.steps:
            return [*operands[: self.carried], *map(_empty, self.apply(*operands)[self.carried :])]
        count = self.carried + len(self.input_axes)
        return unrolled_scan(
            lambda *values: self.body.inlined(*values, *operands[count:]),
            operands[:count],
            list(zip(self.input_axes, self.inputs_reversed, strict=True)),
            list(zip(self.output_axes, self.outputs_reversed, strict=True)),
        )


def scan_inputs(operands: Sequence[TensorType], carried: int, axes: Sequence[int]) -> list[TensorType]:
    """The types that a scan's body gets: the scanned operands lose their axes."""
    check(axes and 0 <= carried <= len(operands) - len(axes), f"it can't scan {len(axes)} of its inputs")
    types = list(operands)
    for port, axis in enumerate(axes, carried):
        shape = list(types[port].shape)
        check(0 <= axis < len(shape), f"it can't scan axis {axis} of {types[port]}")
        del shape[axis]
        types[port] = types[port].with_shape(tuple(shape))
    return types


def while_steps(condition: Drafting, body: Drafting, start: Sequence[Value], most: int) -> list[Sequence[Value]]:
    """A While's values at its start, and after each step. Declines unless constants decide how many those are."""
    steps = [start]
    while len(steps) <= most + 1:
        verdict = condition(*steps[-1])
        require(len(verdict) == verdict[0].size == 1 and verdict[0].data is not None, "its end depends on the data")
        if not verdict[0].array.item():
            return steps
        steps.append(body(*steps[-1]))
    raise Declined(f"it is past the limit of {most} steps")


def loop_steps(
    goes_on: Callable[[int, Value], object], body: Drafting, start: Sequence[Value]
) -> tuple[list[Value], list[list[Value]]]:
    """A Loop's last carried values, and what each step gives to be stacked. `start` has the first condition first."""
    (going, *carried), rows = start, list[list[Value]]()
    while goes_on(len(rows), going):
        going, *results = body(constant(len(rows), INT64), going, *carried)
        carried = results[: len(carried)]
        rows.append(results[len(carried) :])
    return carried, rows


def unrolled_scan(
    body: Drafting, operands: Sequence[Value], inward: Sequence[tuple[int, bool]], outward: Sequence[tuple[int, bool]]
) -> list[Value]:
    """A Scan's results. Each tensor that it scans or stacks has an axis, and may run backwards."""
    count, rows = len(operands) - len(inward), []
    carried, sources = operands[:count], list(zip(operands[count:], inward, strict=True))
    length = operands[count].shape[inward[0][0]]
    for step in range(length):
        slices = [picked(x, axis, length - 1 - step if back else step) for x, (axis, back) in sources]
        results = body(*carried, *slices)
        carried = results[:count]
        rows.append(results[count:])
    stacks = zip(zip(*rows, strict=True), outward, strict=False)
    return [*carried, *(stack(parts[:: -1 if back else 1], axis) for parts, (axis, back) in stacks)]


def _unrolled_while(condition: Body, body: Body, start: Sequence[Value]) -> list[Sequence[Value]]:
    """`while_steps` with the counters as constants. The limit on nodes counts those that inner loops stand for."""
    size = 0

    def translate(node: Parameters, operands: Sequence[Value]) -> Sequence[Value]:
        nonlocal size
        results = node.apply(*operands)
        size += flat_size([results[0].node])
        require(size <= limits.MAX_UNROLLED_NODES, "it is too long to unroll")
        return as_constants(results, operands)

    def draft(graph: Body, *inputs: Value) -> list[Value]:
        return redrafted(graph, inputs, translate)

    return while_steps(partial(draft, condition), partial(draft, body), start, limits.MAX_UNROLLED_NODES)


def _counter(x: Value) -> bytes | None:
    return x.array.tobytes() if x.data is not None and may_count(x) else None


@lru_cache(64)
def _count_steps(condition: Body, body: Body, counters: tuple[bytes | None, ...]) -> int | None:
    """It is remembered, since each step of an outer loop asks again for an inner one."""
    start = [
        InputParameters(x)() if data is None else constant(np.frombuffer(data, x.dtype.numpy).reshape(x.shape), x.dtype)
        for x, data in zip(body.input_types, counters, strict=True)
    ]
    try:
        return len(_unrolled_while(condition, body, start)) - 1 if body.output_types == body.input_types else None
    except (Declined, ModelError):
        return None


def _unrolled_size(body: Body, steps: int | None) -> int:
    return (1 + body.size) * (1 if is_symbolic([steps]) else steps or 1)


@contextmanager
def _step_numbers() -> Iterator[Iterator[int]]:
    """Loops inside a loop draw on its allowance, or nesting would multiply the limit."""
    allowance = _ALLOWANCE.get() or iter(range(limits.MAX_LOOP_STEPS + 1))

    def numbers() -> Iterator[int]:
        yield from (number for number, _ in enumerate(allowance))
        raise ModelError(f"its loop goes on past the limit of {limits.MAX_LOOP_STEPS} steps")

    outer = _ALLOWANCE.set(allowance)
    try:
        yield numbers()
    finally:
        _ALLOWANCE.reset(outer)


def _check_truths(conditions: Sequence[TensorType]) -> None:
    check([(x.size, x.dtype) for x in conditions] == [(1, BOOL)], "its condition must be one truth value")


def _check_carried(before: Sequence[TensorType], after: Sequence[TensorType]) -> None:
    check(list(before) == list(after), "its values change their types from step to step")


def _stacked_type(part: TensorType, count: int, axis: int) -> TensorType:
    check(0 <= axis <= part.rank, f"it can't stack {part} along axis {axis}")
    return part.with_shape((*part.shape[:axis], count, *part.shape[axis:]))


def _empty(like: Value) -> Value:
    return constant_like(like, np.zeros(like.shape))


def _in_order(array: Array, axis: int, backwards: bool) -> Array:
    """A view with an entry for each step."""
    return np.moveaxis(array, axis, 0)[:: -1 if backwards else 1]
