"""Turns an epilogue into the steps that hardware has: affine, scale, clamp, thresholds and table."""

from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from graphrewrite.core.fixedpoint import INT32_MAX, INT32_MIN, Rounding
from graphrewrite.core.types import Array
from graphrewrite.generators.dataflow.epilogue import (
    Clamp,
    Divide,
    Epilogue,
    EpilogueOp,
    Lookup,
    MulAdd,
    Requantize,
    Scale,
    Thresholds,
    ranges_through,
)
from graphrewrite.matchers.analysis.ranges import Range

SHORT_TABLE = 256
"""The most entries in a row of a table that replaces a multiplier. A longer one costs more logic than that."""


class RangedOp(NamedTuple):
    op: EpilogueOp
    operand: Range
    result: Range


def signed_bits(limits: Range) -> int:
    return limits.including(-1).dtype.bits


def by_lane(rows: Array, lanes: int) -> Array:
    """A step's constants as [fold, lane, ...], as far as they go before they repeat."""
    return np.asarray(rows[np.arange(np.lcm(len(rows), lanes)) % len(rows)].reshape(-1, lanes, *rows.shape[1:]))


def lowered(stage: Epilogue, x: Range) -> tuple[RangedOp, ...]:
    return _lowered(tuple(stage), x)


@lru_cache(maxsize=16)
def _lowered(stage: tuple[EpilogueOp, ...], x: Range) -> tuple[RangedOp, ...]:
    """A layer's foldings are priced in a row, so the last few results are worth keeping."""
    steps: list[RangedOp] = []
    for whole in _with_table(stage, x):
        for op in _primitives(whole, x):
            if steps and isinstance(before := steps[-1].op, MulAdd) and (both := _after(before, op, steps[-1].operand)):
                op, x = both, steps.pop().operand
            if not (op.is_identity if isinstance(op, MulAdd) else isinstance(op, Clamp) and x.within(op.limits)):
                steps.append(RangedOp(op, x, op.result(x)))
                x = steps[-1].result
    return tuple(steps)


def _with_table(stage: Epilogue, x: Range) -> Epilogue:
    """Rescaling few integers in one way, as a residual sum does with each operand, needs no multiplier."""
    run = list(takewhile(lambda op: op.period == 1 and isinstance(op, MulAdd | Requantize | Divide | Clamp), stage))
    if x.length > SHORT_TABLE or not any(isinstance(op, Requantize | Divide) for op in run):
        return stage
    table = [ranges_through(run, Range(number, number))[-1].low for number in range(x.low, x.high + 1)]
    return [Lookup([table], x.low), *stage[len(run) :]]


def _primitives(op: EpilogueOp, x: Range) -> Epilogue:
    if isinstance(op, Divide):
        # The reciprocal is rounded up, so that ties go away from zero. It has enough bits to change no other quotient.
        shift = (2 * int(op.divisor.max()) * max(-x.low, x.high, 1)).bit_length()
        return [Scale([(1 << shift) // divisor + 1 for divisor in op.divisor.tolist()], shift)]
    if not isinstance(op, Requantize):
        return [op]
    if op.rounding is Rounding.WIDE:
        return [Scale(np.minimum((op.multiplier + 2**15) >> 16, 2**15 - 1), 15 - op.shift)]
    if op.rounding is not Rounding.TWICE:
        return [Scale(op.multiplier, 31 - op.shift, "even" if op.rounding is Rounding.EVEN else "up")]
    raising = [MulAdd(1 << np.maximum(op.shift, 0)), Clamp(Range(INT32_MIN, INT32_MAX))] * bool((op.shift > 0).any())
    return [*raising, Scale(op.multiplier, 31 - np.minimum(op.shift, 0), "twice")]


def _after(first: MulAdd, second: EpilogueOp, x: Range) -> EpilogueOp | None:
    """One step that does both, if it needs no more constants than they do."""
    if isinstance(second, MulAdd) and second.period == 1 and not second.multiplies:
        return MulAdd(first.factor, first.term + second.term)
    if isinstance(second, Thresholds) and second.period % first.period == 0 and (first.factor > 0).all():
        factor, term = (np.resize(rows, second.period)[:, None] for rows in (first.factor, first.term))
        return Thresholds(np.clip(-((term - second.thresholds) // factor), x.low, x.high + 1), second.count)
    return None
