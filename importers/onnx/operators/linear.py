"""Matrix products."""

import math
from collections import Counter
from collections.abc import Sequence
from string import ascii_letters
from typing import NamedTuple

import numpy as np

from graphrewrite.core.errors import check
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.importers.onnx.node import Node
from graphrewrite.importers.onnx.table import reads
from graphrewrite.ops.axes import broadcast
from graphrewrite.ops.binary import add, mul
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.linear import MatMulParameters, fully_connected, matmul
from graphrewrite.ops.movement import ExpandParameters, reshape, swapped, transpose
from graphrewrite.ops.reduction import ReduceSumParameters, reduce


def product(layer: MatMulParameters, left: Value, right: Value) -> Value:
    """numpy's matmul, in which a vector is a row on the left and a column on the right."""
    if min(left.rank, right.rank) != 1:
        return layer(left, right)
    row, column = left.rank == 1, right.rank == 1
    result = layer(reshape(left, [1, -1]) if row else left, reshape(right, [-1, 1]) if column else right)
    *batch, rows, columns = result.shape
    return reshape(result, [*batch, *[rows] * (not row), *[columns] * (not column)])


@reads("MatMul")
def matrix_product(node: Node, left: Value, right: Value) -> Value | Sequence[Value]:
    result = product(MatMulParameters(), left, right)
    return node.as_one(result) if min(left.rank, right.rank) == 1 else result


@reads("Gemm")
def gemm(node: Node, x: Value, weights: Value, bias: Value | None = None) -> Value | Sequence[Value]:
    require(x.rank == weights.rank == 2, "its operands are not matrices")
    alpha, beta = node.real("alpha", 1.0), node.real("beta", 1.0)
    require(x.dtype.is_float or alpha == beta == 1, "it scales integers")
    stored = node.known(weights) is not None
    x = transpose(x, [1, 0]) if node.flag("transA") else x
    weights = weights if node.flag("transB") else node.folded(transpose(weights, [1, 0]))
    bias = bias if not bias or beta == 1 else node.folded(mul(bias, beta))
    if alpha != 1:  # In the weights it would round each product, which only a rule may do.
        scaled = mul(fully_connected(x, weights), alpha)
        result = add(scaled, bias) if bias else scaled
        return result if stored and not node.flag("transA") and x.dtype.bits > 16 else node.as_one(result)
    units = weights.shape[0]
    if bias and bias.shape[:-1] in ((), (1,)) and bias.shape != (units,):
        bias = node.folded(reshape(ExpandParameters((1, units))(bias), [units]))
    if bias and bias.rank > 1:
        return node.as_one(add(fully_connected(x, weights), bias))
    result = fully_connected(x, weights, bias)
    return result if stored and not node.flag("transA") else node.as_one(result)


class _Term(NamedTuple):
    """An operand of an Einsum, with a letter for each axis."""

    value: Value
    letters: str

    def length(self, letters: str) -> list[int]:
        return [self.value.shape[self.letters.index(letter)] for letter in letters]

    def arranged(self, letters: str) -> Value:
        return transpose(self.value, [self.letters.index(letter) for letter in letters])

    def only(self, needed: str) -> "_Term":
        """Summed over its other letters."""
        axes = [axis for axis, letter in enumerate(self.letters) if letter not in needed]
        summed = reduce(ReduceSumParameters, self.value, axes, keep_dims=False) if axes else self.value
        return _Term(summed, "".join(letter for letter in self.letters if letter in needed))

    def diagonal(self) -> "_Term":
        """With one axis for each letter that it repeats."""
        unique = "".join(dict.fromkeys(self.letters))
        if unique == self.letters:
            return self
        places = np.einsum(f"{self.letters}->{unique}", np.arange(self.value.size).reshape(self.value.shape))
        return _Term(GatherParameters(0)(reshape(self.value, [-1]), constant(places.copy())), unique)

    def times(self, other: "_Term", needed: str) -> "_Term":
        """One batched matrix product, which sums over the shared letters that are not needed later."""
        left, right = self.only(needed + other.letters), other.only(needed + self.letters)
        batch = "".join(letter for letter in left.letters if letter in right.letters and letter in needed)
        inner = "".join(letter for letter in left.letters if letter in right.letters and letter not in needed)
        rows = "".join(letter for letter in left.letters if letter not in right.letters)
        columns = "".join(letter for letter in right.letters if letter not in left.letters)
        depth = broadcast(tuple(left.length(inner)), tuple(right.length(inner)))
        result = matmul(
            left._matrices(batch, rows, inner, depth), swapped(right._matrices(batch, columns, inner, depth))
        )
        shape = [*result.shape[:-2], *left.length(rows), *right.length(columns)]
        return _Term(reshape(result, shape), batch + rows + columns)

    def _matrices(self, batch: str, rows: str, inner: str, depth: Sequence[int]) -> Value:
        whole = ExpandParameters((*self.length(batch + rows), *depth))(self.arranged(batch + rows + inner))
        return reshape(whole, [*self.length(batch), math.prod(self.length(rows)), math.prod(depth)])


@reads("Einsum")
def einsum(node: Node, *operands: Value) -> Sequence[Value]:
    equation = node.text("equation").replace(" ", "")
    sources, arrow, target = equation.partition("->")
    subscripts = sources.split(",")
    check(len(subscripts) == len(operands), f"the equation {equation!r} doesn't fit {len(operands)} inputs")
    covered = [
        x.rank + 3 - len(letters) if "..." in letters else 0 for x, letters in zip(operands, subscripts, strict=True)
    ]
    ellipsis = "".join(letter for letter in ascii_letters if letter not in equation)[: max(covered)]
    terms = []
    for x, letters, count in zip(operands, subscripts, covered, strict=True):
        term = _Term(x, letters.replace("...", ellipsis[len(ellipsis) - count :]))
        check(len(term.letters) == x.rank and set(term.letters) <= set(ascii_letters), f"{letters!r} doesn't fit {x}")
        node.table(x.size if len(set(term.letters)) < x.rank else 0)
        terms.append(term.diagonal())
    if not arrow:
        target = "..." + "".join(
            sorted(letter for letter, n in Counter(sources).items() if n == 1 and letter.isalpha())
        )
    target = target.replace("...", ellipsis)
    result = terms.pop(0)
    while terms:
        result = result.times(terms.pop(0), target + "".join(term.letters for term in terms))
    return node.as_one(result.only(target).arranged(target))
