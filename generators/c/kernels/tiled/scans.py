"""A scan on a cluster has no function. Its body is a program, whose layers are tiled and shared like any others."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from attrs import evolve, frozen

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.kernel import Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.general.rolled_loops import body_program, can_roll
from graphrewrite.generators.c.plan.program import Program, Tensor, copy_call
from graphrewrite.generators.c.source import Definition
from graphrewrite.ops.control import ScanLoopParameters


class End(NamedTuple):
    """The place, in an operand or a result of the scan, of a tensor that each step reads or writes."""

    port: int
    written: bool
    backwards: bool | None = None
    """Whether the steps take its slices from the last. None if each takes all of it."""
    carried: bool = False
    """Whether steps after the first read the result of the same port."""


@frozen(eq=False, kw_only=True)
class Scan(Kernel):
    body: Program
    steps: int
    ends: Mapping[Tensor, End]
    """For the body's inputs and outputs."""


@kernel(ScanLoopParameters, priority=1, takes=can_roll)
def scan(layer: Layer[ScanLoopParameters]) -> Kernel:
    """A step starts and ends with copies, so that the tensors in between can stay in L1, and be cut into subviews."""
    op = layer.op
    require(layer.tiled and can_roll(op, layer.qrec), "it is not for a cluster")
    body, whole = body_program(layer), [None] * op.carried
    directions = [*whole, *op.inputs_reversed]
    loads = [copy_call(evolve(x), x) for x in body.inputs[: len(directions)]]
    stores = [copy_call(y, evolve(y)) for y in body.outputs]
    inputs = [*(call.inputs[0] for call in loads), *body.inputs[len(loads) :]]
    outputs = [call.outputs[0] for call in stores]
    directions += [None] * (len(inputs) - len(loads))
    ends = {x: End(port, False, directions[port], port < op.carried) for port, x in enumerate(inputs)}
    ends |= {y: End(port, True, [*whole, *op.outputs_reversed][port]) for port, y in enumerate(outputs)}
    program = evolve(body, calls=[*loads, *body.calls, *stores], inputs=inputs, outputs=outputs)
    return _running(layer, program, op.steps, ends)


def once(layer: Layer[Any], body: Program) -> Scan:
    """The kernel of a layer that is a few others, which read its operands and write its results where they are."""
    ends = {x: End(port, False) for port, x in enumerate(body.inputs)}
    return _running(layer, body, 1, ends | {y: End(port, True) for port, y in enumerate(body.outputs)})


def _running(layer: Layer[Any], body: Program, steps: int, ends: Mapping[Tensor, End]) -> Scan:
    return Scan(
        Definition("steps", ""),
        [*layer.inputs, *layer.outputs],
        cost=steps * sum(call.cost for call in body.calls),
        body=evolve(body, outside=dict.fromkeys(ends, "")),
        steps=steps,
        ends=ends,
    )
