"""Holds a matcher to its own examples, and to variations of them."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from graphrewrite.core import engine
from graphrewrite.core.builder import Builder
from graphrewrite.core.dimensions import symbol
from graphrewrite.core.errors import MatcherError, ModelError
from graphrewrite.core.executor import run
from graphrewrite.core.explaining import explain
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Faithfulness, Matcher, Rule
from graphrewrite.core.node import Value
from graphrewrite.core.specializing import bound, holds_symbols, trial_bindings
from graphrewrite.core.verify import SAMPLERS, difference
from graphrewrite.testing.inventing import invented
from graphrewrite.testing.variations import variations

OTHER_SIZES: tuple[dict[int, int], ...] = (
    {length: length + 2 for length in range(4, 33)},
    dict.fromkeys(range(2, 33), 4),  # With all axes alike, a rule that guesses an axis from its length fails.
    {1: 2},
)
MOST_INVENTED = 5


def check_matcher(rule: type[Rule]) -> int:
    """Raises an AssertionError unless the rule rewrites each of its examples, and changes no result.

    A rule with no examples gets random ones in the shape of its pattern. Each is also tried in other shapes, with other
    attributes, with inner values that are outputs or have another consumer, with shared constants, with other signs,
    quantized, symbolic, and before a step. The rule may decline those, but must not get them wrong. Every rewrite is
    verified on edge cases too: zeros, whole numbers, multiples of its constants.
    It returns how many graphs were verified.
    """
    examples = written = list(_examples(rule, Builder()))
    if not examples and issubclass(rule, Matcher):
        fitting = (graph for graph in invented(rule) if _check(rule, graph, _described(graph), verify=False).steps)
        examples = list(islice(fitting, MOST_INVENTED))
    if not examples:
        tried = [_why_not(rule, graph) for graph in islice(invented(rule), 1)] if issubclass(rule, Matcher) else []
        raise AssertionError(": ".join([f"{rule.name} has no examples, and rewrites no random graph", *tried]))
    outcomes = []
    for number, example in enumerate(examples, 1):
        case = f"example {number}" if written else f"on {_described(example)}"
        outcomes.append(_check(rule, example, case))
        if not outcomes[-1].steps:
            raise AssertionError(f"{rule.name} doesn't rewrite its example {number}: {_why_not(rule, example)}")
        if outcomes[-1].unchecked:
            break  # The engine has said that an operator is unknown, which holds for the other graphs too.
        outcomes += [_check(rule, varied, f"{case} with {change}") for change, varied in variations(example)]
    for seed, sizes in enumerate(({}, *OTHER_SIZES), 1):
        try:
            for number, example in enumerate(_examples(rule, Builder(seed, sizes)), 1):
                case = f"example {number} with inputs {list(example.inputs)} and other weights"
                outcomes.append(_check(rule, example, case))
        except (ModelError, ValueError):
            continue  # The examples can't be built in these shapes.
    for length in sorted({n for example in written for x in example.inputs for n in x.shape if type(n) is int}):
        for example in _symbolic_examples(rule, length):
            outcomes.append(_check(rule, example, f"an example with the symbolic inputs {list(example.inputs)}"))
    return sum(1 for outcome in outcomes if outcome.steps and not outcome.unchecked)


def _symbolic_examples(rule: type[Rule], length: int) -> Iterator[NNGraph]:
    """The examples with a symbol for this length in their inputs, as far as they can be built so."""
    with suppress(ModelError, ValueError):
        yield from (graph for graph in _examples(rule, Builder(symbolic={length: symbol("n")})) if holds_symbols(graph))


def _described(graph: NNGraph) -> str:
    return " and ".join(str(value.type) for value in graph.inputs) or "constants"


def assert_equivalent(before: NNGraph, after: NNGraph, faithfulness: Faithfulness = Faithfulness.ROUNDING) -> None:
    """Raises an AssertionError unless both graphs have the same interface, and agree on random and round inputs."""
    for part in ("input_names", "output_names"):
        if getattr(before, part) != getattr(after, part):
            raise AssertionError(f"{getattr(before, part)} became {getattr(after, part)}")
    for seed, (sample, binding) in enumerate(zip(SAMPLERS, trial_bindings(before.inputs), strict=True)):
        random = np.random.default_rng(seed)
        try:
            inputs = [sample(bound(value.type, binding), random) for value in before.inputs]
            expected = run(before, inputs)
        except ModelError:
            if not binding:
                raise
            continue  # A model need not take every length.
        for value, old, new in zip(before.outputs, expected, run(after, inputs), strict=True):
            if fault := difference(old, new, value.type, faithfulness):
                raise AssertionError(f"output {value.name!r} differs: {fault}")


def _examples(rule: type[Rule], build: Builder) -> Iterator[NNGraph]:
    for outputs in rule(rule.example_needs).examples(build):
        yield build.graph(*([outputs] if isinstance(outputs, Value) else outputs))


def _check(rule: type[Rule], graph: NNGraph, case: str, verify: bool = True) -> engine.Outcome:
    rewritten = graph.copy()
    try:
        outcome = engine.optimize(rewritten, [rule], rule.example_needs, verify=verify)
        # Steps of an inexact rule add up over layers, so only its single rewrites are held to its word.
        if verify and outcome.steps and not outcome.unchecked and rule.faithfulness is Faithfulness.EXACT:
            assert_equivalent(graph, rewritten, rule.faithfulness)
    except (MatcherError, AssertionError) as error:
        raise AssertionError(f"{rule.name}, {case}: {error}") from error
    return outcome


def _why_not(rule: type[Rule], graph: NNGraph) -> str:
    return explain(graph, rule(rule.example_needs), graph.outputs[0].node).reason
