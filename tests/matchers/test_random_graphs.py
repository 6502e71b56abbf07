from collections import Counter

import pytest

from tests.support.random_graphs import check_random_graph, check_symbolic_graph


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_random_graphs_keep_their_results(first):
    fired = sum(map(check_random_graph, range(first, first + 100)), Counter())
    assert len(fired) > 25


def test_random_graphs_with_symbolic_axes_keep_their_results_at_each_size():
    assert len(sum(map(check_symbolic_graph, range(60)), Counter())) > 15
