"""The algebra of symbolic lengths, held to that of ints."""

import operator
import random
from contextlib import suppress

import numpy as np
import pytest

from graphrewrite.core.dimensions import Undecided, below, greater, lesser, never_below, substituted, symbol

N, M = symbol("n"), symbol("m")


def test_equal_lengths_have_one_form():
    assert (N + 1) * (N - 1) == N * N - 1
    assert (N * M * 384 + N * 768) // (N * 12) == 32 * M + 64
    assert ((N + 1) // 2 + 1) // 2 == (N + 3) // 4
    assert greater(N, M) == greater(M, N) == greater(greater(N, M), N)
    assert lesser(N, N + M) == N
    assert type(N - N) is int


@pytest.mark.parametrize("ask", [lambda: N > 1, lambda: range(N), lambda: N / 2, lambda: np.zeros(N), lambda: [0] * N])
def test_open_questions_are_undecided(ask):
    with pytest.raises(Undecided):
        ask()


def test_random_expressions_and_proofs_agree_with_ints():
    draw = random.Random(0)
    bindings = [{"n": n, "m": m} for n in (0, 1, 2, 5, 12, 33) for m in (0, 1, 3, 8)]
    kinds = [operator.add, operator.sub, operator.mul, greater, lesser]

    def expression(depth):
        if not depth:
            leaf = draw.choice([N, M, draw.randint(-3, 6)])
            return leaf, [substituted(leaf, binding) for binding in bindings]
        left, lefts = expression(depth - 1)
        if draw.random() < 0.3:
            divisor, kind = draw.choice([2, 3, 4, -2]), draw.choice([operator.floordiv, operator.mod])
            return kind(left, divisor), [kind(each, divisor) for each in lefts]
        (right, rights), kind = expression(draw.randrange(depth)), draw.choice(kinds)
        return kind(left, right), list(map(kind, lefts, rights))

    proofs = 0
    for _ in range(600):
        with suppress(Undecided):
            (a, firsts), (b, seconds) = expression(3), expression(2)
            assert [substituted(a, binding) for binding in bindings] == firsts
            assert not below(a, b) or all(map(operator.lt, firsts, seconds))
            assert not never_below(a, b) or all(map(operator.ge, firsts, seconds))
            proofs += below(a, b) or never_below(a, b)
    assert proofs > 100
