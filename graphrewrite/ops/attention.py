"""Attention, and the rotary embedding of its queries and keys."""

import numpy as np

from graphrewrite.core.dimensions import differ, shapes_differ
from graphrewrite.core.errors import check
from graphrewrite.core.executor import run_body
from graphrewrite.core.nesting import Body
from graphrewrite.core.node import Value, operator
from graphrewrite.core.terminals import InputParameters, constant
from graphrewrite.core.types import FLOAT16, Array, QRec, Shape
from graphrewrite.ops.arithmetic import Arithmetic
from graphrewrite.ops.axes import stretches
from graphrewrite.ops.binary import add, mul
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.linear import matmul
from graphrewrite.ops.movement import ReshapeParameters, concat, split, swapped, transpose
from graphrewrite.ops.softmax import softmax
from graphrewrite.ops.unary import NegParameters

HEADS_FIRST = (0, 2, 1, 3)
"""Swaps the steps and the heads."""


def _shaped(x: Value, *shape: int) -> Value:
    return x if x.shape == shape else ReshapeParameters(shape)(x)


@operator
class Defined(Arithmetic):
    """Trait: a float operator that is evaluated by its decomposition."""

    def spelled_out(self, *operands: Value) -> Value:
        raise NotImplementedError

    def evaluate(self, qrec: QRec, *arrays: Array) -> Array:
        inputs = [InputParameters(tensor)() for tensor in qrec.inputs]
        return run_body(Body.between(inputs, [self.spelled_out(*inputs)]), arrays)[0]


@operator
class AttentionParameters(Defined):
    """softmax(scale * queries . keys + mask) . values, for each head. The mask is optional.

    The operands are [batch, heads, steps, width], where consecutive heads of queries may share one of keys and values.
    If `heads` is set, they and the result are [batch, steps, heads * width].
    """

    scale: float = 1.0
    heads: int | None = None

    def result_shape(self, queries: Shape, keys: Shape, values: Shape, mask: Shape = ()) -> Shape:
        ranks = {len(queries), len(keys), len(values)}
        check(ranks == {3 if self.heads else 4} and len(mask) <= 4, "attention's operands have the wrong ranks")
        fits = not (
            differ(queries[-1], keys[-1]) or differ(queries[0], keys[0]) or shapes_differ(keys[:-1], values[:-1])
        )
        check(fits, "the queries, keys and values don't fit together")
        shares = [(queries[2], self.heads), (values[2], self.heads)] if self.heads else [(queries[1], keys[1])]
        check(all(part > 0 and whole % part == 0 for whole, part in shares), "the heads don't divide evenly")
        scores = (queries[0], self.heads or queries[1], queries[-2], keys[-2])
        check(not stretches(scores, mask), "the mask doesn't broadcast to the scores")
        return (*queries[:-1], values[-1])

    def macs(self, qrec: QRec) -> int:
        return (qrec.inputs[0].size + qrec.output.size) * qrec.inputs[1].shape[-2]

    def spelled_out(self, *operands: Value) -> Value:
        queries, keys, values, *masks = operands
        shape = (*queries.shape[:-1], values.shape[-1])
        # ONNX Runtime fuses the transposes into the products if there is no batch.
        batch, order = ((), (1, 0, 2)) if shape[0] == 1 else (shape[:1], HEADS_FIRST)
        if (heads := self.heads or 0) > 1:
            queries, keys, values = (
                transpose(_shaped(x, *batch, x.shape[1], heads, x.shape[2] // heads), order) for x in operands[:3]
            )
            masks = [m if batch else _shaped(m, *m.shape[-3:]) for m in masks]
        elif heads:
            masks = [_shaped(m, m.shape[0], *m.shape[2:]) if m.rank == 4 else m for m in masks]
        elif (groups := keys.shape[1]) not in (1, queries.shape[1]):
            # The heads that share keys get an axis of their own, along which the products broadcast.
            queries, keys, values, *masks = (_grouped(x, groups) for x in operands)
        turned = swapped(keys)
        if queries.dtype is FLOAT16 and abs(self.scale) < 1:  # The unscaled products might overflow.
            scores = matmul(mul(queries, self.scale), turned)
        else:
            scores = matmul(queries, turned) if self.scale == 1 else mul(matmul(queries, turned), self.scale)
        mixed = matmul(softmax(add(scores, *masks) if masks else scores), values)
        return _shaped(transpose(mixed, order) if heads > 1 else mixed, *shape)


def _grouped(x: Value, groups: int) -> Value:
    if x.rank < 3:
        return x
    heads = x.shape[-3]
    return _shaped(x, *x.shape[:-3], min(heads, groups), max(heads // groups, 1), *x.shape[-2:])


@operator
class RotaryEmbeddingParameters(Defined):
    """x[batch, heads, steps, width] as pairs, each turned by an angle.

    The other operands are the angles' cosines and sines, as [batch or 1, 1, steps or 1, width / 2].
    """

    interleaved: bool = False
    """Whether a pair is two neighbours, or has one element from each half of the width."""

    def result_shape(self, x: Shape, cosines: Shape, sines: Shape) -> Shape:
        check(len(x) == len(cosines) == 4 and cosines == sines, "a rotary embedding's operands have the wrong shapes")
        fits = cosines[1] == 1 and 2 * cosines[3] == x[3] and not stretches(x[:3], cosines[:3])
        check(fits, "the angles don't fit the pairs")
        return x

    def spelled_out(self, *operands: Value) -> Value:
        """The sign goes on the sines, which all layers share."""
        x, cosines, sines = operands
        if self.interleaved:
            swapped = GatherParameters(3)(x, constant(np.arange(x.shape[3]) ^ 1))
        else:
            swapped = concat(split(x, 3, [cosines.shape[3]] * 2)[::-1], 3)
        return add(mul(x, self._paired(cosines, cosines)), mul(swapped, self._paired(NegParameters()(sines), sines)))

    def _paired(self, first: Value, second: Value) -> Value:
        if not self.interleaved:
            return concat([first, second], 3)
        columns = [_shaped(each, *each.shape, 1) for each in (first, second)]
        return _shaped(concat(columns, 4), *first.shape[:3], 2 * first.shape[3])
