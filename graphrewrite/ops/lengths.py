"""Tensors whose elements follow from symbolic lengths, and the folding of shape arithmetic to them."""

import math
import operator as python
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphrewrite.core.dimensions import Dim, Undecided, as_length, differ, greater, is_symbolic, lesser
from graphrewrite.core.errors import check
from graphrewrite.core.executor import evaluate
from graphrewrite.core.node import Parameters, Value, drafts_behind, operator, qrec_of
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT64, Array, DType, QRec, Shape, TensorType
from graphrewrite.ops import binary
from graphrewrite.ops.conversion import CastParameters
from graphrewrite.ops.elementary import ModParameters
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.movement import Movement
from graphrewrite.ops.reduction import ReduceProdParameters, ReduceSumParameters
from graphrewrite.ops.unary import NegParameters

MOST_LENGTHS = 64
"""No tensor with more elements than this decides a shape."""


@operator
class FromLengths(Parameters):
    """Trait: it has no operands, and is a constant once its lengths are fixed."""

    dtype: DType

    def once_fixed(self, *operands: Value) -> list[Value] | None:
        (result,) = self.apply()
        try:
            return [constant(self.evaluate(qrec_of((), [result])), self.dtype, name=self.name)]
        except Undecided:
            return None


@operator
class LengthsParameters(FromLengths):
    """A small tensor of symbolic lengths, which is what shape arithmetic folds to."""

    lengths: tuple[int, ...]
    shape: Shape

    def infer(self) -> TensorType:
        check(self.dtype.is_integer and math.prod(self.shape) == len(self.lengths), "its lengths don't fit its type")
        return TensorType(self.shape, self.dtype)

    def evaluate(self, qrec: QRec) -> Array:
        return np.array(list(map(int, self.lengths)), np.int64).reshape(self.shape)


@operator
class RangeParameters(FromLengths):
    """`count` whole numbers from `start` on, `step` apart. With no symbol among the three, it would be a constant."""

    start: int
    count: int
    step: int = 1

    def infer(self) -> TensorType:
        return TensorType((self.count,), self.dtype)

    def evaluate(self, qrec: QRec) -> Array:
        return int(self.start) + int(self.step) * np.arange(int(self.count))


@operator
class AfterParameters(Parameters):
    """Its last operand, which was made with lengths that only the shapes of the other operands can tell.

    An unknown operator's result has symbols that no input has. This node keeps their source in the graph, and earlier.
    """

    foldable = False

    def infer(self, *operands: TensorType) -> TensorType:
        check(operands, "it has no operands")
        return operands[-1]

    def evaluate(self, qrec: QRec, *arrays: Array) -> Array:
        return arrays[-1]

    def once_fixed(self, *operands: Value) -> list[Value] | None:
        return None if any(value.type.symbolic for value in operands[:-1]) else [operands[-1]]


def lengths_array(lengths: Any) -> Array:
    """An array of int64, or of objects if a length is symbolic."""
    array = np.array(lengths)
    return array if array.dtype == object and is_symbolic(array.flat) else array.astype(np.int64)


def lengths_value(lengths: Any, dtype: DType = INT64) -> Value:
    """A draft of a tensor of lengths, which is a constant unless one is symbolic."""
    array = lengths_array(lengths)
    if array.dtype != object:
        return constant(array, dtype)
    return LengthsParameters(dtype, tuple(map(as_length, array.flat)), array.shape)()


def symbolic_array(value: Value) -> Array | None:
    """The elements of a draft that is a tensor of symbolic lengths."""
    node = value.node
    if isinstance(node, AfterParameters) and value.draft:
        return symbolic_array(value.draft.operands[-1])
    return np.array(node.lengths, object).reshape(node.shape) if isinstance(node, LengthsParameters) else None


def folded_lengths(result: Value, known: Callable[[Value], Array | None]) -> Value | None:
    """A draft of a small integer or boolean result as one tensor of lengths, if it follows from such and constants."""
    try:
        array = _computed(result, known)
    except Undecided:
        return None
    return None if array is None else lengths_value(array, result.dtype)


def _computed(value: Value, known: Callable[[Value], Array | None]) -> Array | None:
    if value.dtype.is_float or value.qtype or not value.type.static or value.size > MOST_LENGTHS:
        return None
    if (array := symbolic_array(value)) is not None:
        return array
    # A reader names each draft once it is done with it, so only those that it is making now can still fold.
    if not (value.draft and value.draft.operands) or value.node.name:
        return known(value)
    arrays = [_computed(operand, known) for operand in value.draft.operands]
    if any(each is None for each in arrays):
        return None
    return _result(value, qrec_of(value.draft.operands, value.draft.results), [np.asarray(each) for each in arrays])


def _result(value: Value, qrec: QRec, arrays: Sequence[Array]) -> Array | None:
    node, objects = value.node, [array.astype(object) for array in arrays]
    floored = isinstance(node, ModParameters) and not node.truncated
    if function := _remainder if floored else _ELEMENTWISE.get(type(node)):
        elements = [function(*each) for each in np.broadcast(*objects)]
        return np.array(elements, object).reshape(value.shape)
    if isinstance(node, CastParameters) and value.dtype.bits >= 32:
        return objects[0]
    results: Array | Sequence[Array]
    if isinstance(node, GatherParameters):
        results = node.evaluate(qrec, objects[0], arrays[1].astype(np.int64))
    elif isinstance(node, Movement | ReduceProdParameters | ReduceSumParameters):
        results = node.evaluate(qrec, *objects)
    else:
        return None
    return np.array(results[value.port] if isinstance(results, list) else results, object)


def _equal(left: int, right: int) -> bool:
    if left != right and not differ(left, right):
        raise Undecided(f"it is unknown whether {left} equals {right}")
    return left == right


def _remainder(dividend: int, divisor: int) -> int:
    if not divisor:
        raise Undecided("it divides by 0")
    return dividend % divisor


def _truncated(dividend: int, divisor: int) -> int:
    if type(divisor) is Dim or (divisor > 0 and (dividend % divisor == 0 or dividend >= 0)):
        return dividend // divisor
    raise Undecided("the quotient may be negative")


_ELEMENTWISE: dict[type[Parameters], Callable[..., int]] = {
    binary.AddParameters: python.add,
    binary.SubParameters: python.sub,
    binary.MulParameters: python.mul,
    binary.DivParameters: _truncated,
    binary.MaximumParameters: greater,
    binary.MinimumParameters: lesser,
    binary.EqualParameters: _equal,
    binary.LessParameters: python.lt,
    binary.LessEqualParameters: python.le,
    binary.GreaterParameters: python.gt,
    binary.GreaterEqualParameters: python.ge,
    binary.WhereParameters: lambda condition, chosen, otherwise: chosen if condition else otherwise,
    NegParameters: python.neg,
}


def may_count(x: Value) -> bool:
    """Whether it is a few plain integers or booleans, as a shape or a loop's counter is."""
    return x.dtype.numpy.kind in "biu" and not x.qtype and x.size <= MOST_LENGTHS


def as_constants(results: Sequence[Value], operands: Sequence[Value]) -> Sequence[Value]:
    """A layer's results, computed now if they and its constant operands are all small plain integers or booleans."""
    if not operands or any(operand.data is None for operand in operands):
        return results
    if not all(map(may_count, (*operands, *results))):
        return results
    arrays = {operand: operand.array for operand in operands}
    for draft in drafts_behind(results):
        computed = evaluate(draft.node, qrec_of(draft.operands, draft.results), [arrays[v] for v in draft.operands])
        arrays.update(zip(draft.results, computed, strict=True))
    return [constant(arrays[value], value.dtype) for value in results]
