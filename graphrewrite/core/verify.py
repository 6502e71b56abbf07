"""Checks single rewrites by evaluating the matched values and their replacements."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
from attrs import evolve

from graphrewrite.core.builder import ROUND_NUMBERS, random_array, round_array
from graphrewrite.core.dimensions import Binding, never_below
from graphrewrite.core.errors import MatcherError, ModelError
from graphrewrite.core.executor import at_lengths, evaluate
from graphrewrite.core.exposure import Exposure, singular_operands
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Faithfulness, Match, Matcher, Replacements, Rule
from graphrewrite.core.nesting import Nested
from graphrewrite.core.node import Noise, Parameters, Value, drafts_behind, qrec_of
from graphrewrite.core.specializing import bound, trial_bindings
from graphrewrite.core.types import Array, TensorType
from graphrewrite.core.walk import post_order

Sampler: TypeAlias = Callable[[TensorType, np.random.Generator], Array]

SAMPLERS: tuple[Sampler, ...] = (random_array, partial(random_array, spread=8.0), round_array)
"""Inputs in the ordinary range, wide ones that reach the clips, and round ones that fall on steps and ties."""
MOST_FOLLOWED = 16
"""The most nodes after a rewrite through which its error is followed, so that verifying takes linear time."""
MOST_CONSTANTS = 8
"""The most numbers of a match from which edge cases are made."""

_MULTIPLES = np.array([1, -1, 2, 3, -3, 5, 7, 10])


class Verifier:
    """Checks each rewrite on the values that reach it from the graph's inputs, and on edge cases at the match."""

    def __init__(self, graph: NNGraph) -> None:
        self._graph = graph
        random = np.random.default_rng(0)
        # An opaque node's results have symbols of their own.
        bindings = trial_bindings([value for node in graph for value in graph.results(node)])
        self._probes = [
            _Probe(graph, partial(_input_array, sample, random, binding), binding)
            for sample, binding in zip(SAMPLERS, bindings, strict=True)
        ]

    def check(self, rule: Rule, replacements: Replacements, match: Match | None, exposure: Exposure) -> None:
        """Raises a MatcherError unless the replacements are as faithful as the rule says."""
        pairs = {old: new for old, new in replacements.items() if old.type == new.type and old.type.static}
        followers = [] if _may_move_last_bits(rule, pairs) else self._followers(pairs, exposure)
        fitting = [probe for probe in self._probes if probe.fits(match.nodes if match else (), pairs)]
        trials = [[probe] for probe in fitting]
        if fitting and match and isinstance(rule, Matcher) and not rule.looks_around:
            trials.append(list(self._edge_probes(fitting, match, pairs, followers)))
        for probes in trials:
            for value, (before, after) in self._compared(probes, pairs, followers).items():
                if fault := difference(before, after, value.type, rule.faithfulness):
                    raise MatcherError(f"matcher {rule.name} changes the result of {value.node}: {fault}")
        for probe in fitting:
            probe.forget_after(old for old in pairs if not np.array_equal(probe.array(old), probe.array(pairs[old])))

    def _followers(self, values: Iterable[Value], exposure: Exposure) -> list[Parameters]:
        """The nearest nodes that lead from these values to a pole or a step, and those that have one."""
        found: dict[Parameters, None] = {}
        pending = [value for value in values if value in exposure]
        while pending and len(found) < MOST_FOLLOWED:
            for user in list(self._graph.successors(pending.pop(0).node))[:MOST_FOLLOWED]:
                exposed = [result for result in self._graph.results(user) if result in exposure]
                if user.evaluable and user not in found and (exposed or any(singular_operands(self._graph, [user]))):
                    found[user] = None
                    pending += exposed
        return list(found)

    def _compared(
        self, probes: Sequence["_Probe"], pairs: Replacements, followers: Sequence[Parameters]
    ) -> dict[Value, Array]:
        """The replaced values and their followers' results, before and after, stacked over the probes."""
        found: defaultdict[Value, list[tuple[Array, Array]]] = defaultdict(list)
        later = [result for node in followers for result in self._graph.results(node) if result not in pairs]
        for probe in probes:
            replaced = {old: probe.array(new) for old, new in pairs.items()}
            for old, after in replaced.items():
                found[old].append((probe.array(old), after))
            changed = probe.but(replaced, followers)
            try:
                for value in later:
                    found[value].append((probe.array(value), changed.array(value)))
            except ModelError:
                continue  # The probe is no valid input for what follows: it may give an index outside its axis.
        return {value: np.stack(arrays, 1) for value, arrays in found.items() if arrays}

    def _edge_probes(
        self, probes: Sequence["_Probe"], match: Match, pairs: Replacements, followers: Sequence[Parameters]
    ) -> Iterator["_Probe"]:
        """Probes that put each edge case at the match's float operands, as far as it is in their range."""
        graph, inside = self._graph, [*match.nodes, *followers]
        leaves = [x for node in match.nodes for x in graph.operands(node) if x.node not in match.captures]
        leaves = [x for x in dict.fromkeys(leaves) if x.dtype.is_float and x.data is None and x.size]
        if not leaves:
            return
        cases = self._edge_cases(inside)
        inside += [draft.node for draft in drafts_behind(pairs.values())]
        shapes = {x: probes[0].array(x).shape for x in leaves}
        for start in range(0, len(cases), min(map(math.prod, shapes.values()))):
            arrays = {x: _in_range(probes, x, np.resize(np.roll(cases, -start), shapes[x])) for x in leaves}
            yield probes[0].but(arrays, inside)

    def _edge_cases(self, nodes: Iterable[Parameters]) -> Array:
        """Zero, whole numbers and halves, and the nodes' constants with some of their multiples."""
        numbers: list[float] = []
        for node in nodes:
            numbers += [setting for setting in node.attributes.values() if isinstance(setting, float)]
            for x in self._graph.operands(node):
                numbers += x.array.flat[:2].tolist() if x.data is not None and x.dtype.is_float else []
        usable = [number for number in dict.fromkeys(numbers) if 0 < abs(number) < 2**20][:MOST_CONSTANTS]
        return np.concatenate([ROUND_NUMBERS, np.outer(usable, _MULTIPLES).ravel()])


def _in_range(probes: Sequence["_Probe"], value: Value, cases: Array) -> Array:
    """A computed value keeps within what the graph's inputs gave it, since a rule may rely on its range."""
    if value.node.evaluable:
        seen = np.concatenate([probe.array(value).ravel() for probe in probes])
        cases = np.clip(cases, seen.min(), seen.max())
    largest = np.sqrt(np.finfo(value.dtype.numpy).max)
    return np.asarray(np.clip(cases, -largest, largest), value.dtype.numpy)


def _may_move_last_bits(rule: Rule, replacements: Replacements) -> bool:
    """Even at exposed values, a rule may bring an operator to a target's form, or reorder a sum as any runtime does."""
    if rule.group == "layout" or (rule.group in ("integer", "lower") and rule.faithfulness is not Faithfulness.EXACT):
        return True
    for draft in drafts_behind(replacements.values()):
        reduces = not draft.node.selects and any(not never_below(draft.results[0].size, x.size) for x in draft.operands)
        if reduces or draft.node.noise is Noise.MADE:
            return True
    return False


def _input_array(sample: Sampler, random: np.random.Generator, binding: Binding, value: Value) -> Array:
    tensor = bound(value.type, binding)
    return sample(evolve(tensor, shape=tuple(max(length, 0) for length in tensor.shape)), random)


def difference(before: Array, after: Array, tensor: TensorType, faithfulness: Faithfulness) -> str:
    """How two arrays differ by more than is allowed. Empty if they don't."""
    if np.array_equal(before, after):
        return ""
    with np.errstate(all="ignore"):
        old, new = before.astype(np.float64), after.astype(np.float64)
        error = np.nan_to_num(np.abs(old - new), nan=np.inf, posinf=np.inf)
    if tensor.dtype.is_float:
        finite = np.isfinite(old)
        # Rounding is relative to the terms of a sum, and the largest result is the best measure of them at hand.
        allowed = max(1e-4, 8 * float(np.finfo(before.dtype).eps)) * np.abs(old[finite]).max(initial=0.0) + 1e-7
        wrong = finite & (error > allowed)
        if faithfulness is Faithfulness.ONE_STEP and np.count_nonzero(wrong) <= 0.01 * wrong.size:
            # Only values at a tie may move, and only to the next level. A float's type has no step to go by.
            wrong &= error > np.diff(np.unique(old[finite])).max(initial=0.0) + allowed
    else:
        step = 2 if tensor.dtype.name == "bipolar" else 1
        wrong = error > step if faithfulness is Faithfulness.ONE_STEP else before != after
    if not wrong.any():
        return ""
    worst = np.unravel_index(np.argmax(np.where(wrong, error, -1)), error.shape)
    return f"{np.count_nonzero(wrong)} of {wrong.size} elements differ, such as {before[worst]} against {after[worst]}"


class _Probe:
    """The arrays that follow from one set of inputs, computed when they are first asked for."""

    def __init__(
        self,
        graph: NNGraph,
        given: Callable[[Value], Array],
        binding: Binding,
        computed: Collection[Parameters] | None = None,
    ) -> None:
        """It computes the results of these nodes, or of all that can be evaluated, and is `given` the others."""
        self._graph, self._given, self._binding, self._computed = graph, given, binding, computed
        self._arrays: dict[Value, Array] = {}

    def but(self, arrays: Mapping[Value, Array], recomputed: Iterable[Parameters]) -> "_Probe":
        """This probe with other arrays for some values. Only the `recomputed` nodes see them."""
        probe = _Probe(self._graph, self.array, self._binding, set(recomputed))
        probe._arrays.update(arrays)
        return probe

    def fits(self, nodes: Iterable[Parameters], replaced: Iterable[Value]) -> bool:
        """Whether the replaced work can be done at its lengths. A model need not take every length."""
        if not self._binding:
            return True
        old = {*nodes, *(value.node for value in replaced)}
        near = old | {x.node for node in old for x in self._graph.operands(node)}
        try:
            fixed = [at_lengths(node, self._graph.qrec(node), self._binding)[1] for node in near]
        except ModelError:
            return False
        return all(min(y.shape, default=1) > 0 for qrec in fixed for y in qrec.outputs)

    def array(self, wanted: Value) -> Array:
        for value in post_order([wanted], self._missing_operands):
            if value in self._arrays:
                continue
            if not self._computes(value.node):
                self._arrays[value] = self._given(value)
                continue
            operands, results = self._around(value)
            node, qrec = value.node, qrec_of(operands, results)
            try:
                node, qrec = at_lengths(node, qrec, self._binding) if self._binding else (node, qrec)
                arrays = evaluate(node, qrec, [self._arrays[each] for each in operands])
            except ModelError:
                # A loop need not end on random inputs, and an earlier layer need not take these lengths.
                if not ((isinstance(node, Nested) and node.rewritable) or (self._binding and not value.draft)):
                    raise
                arrays = list(map(self._given, results))
            self._arrays.update(zip(results, arrays, strict=True))
        return self._arrays[wanted]

    def forget_after(self, values: Iterable[Value]) -> None:
        def computed_from(value: Value) -> list[Value]:
            results = [result for user in self._graph.users(value) for result in self._graph.results(user)]
            return [result for result in results if result in self._arrays and result.node.evaluable]

        for stale in post_order([result for value in values for result in computed_from(value)], computed_from):
            del self._arrays[stale]

    def _computes(self, node: Parameters) -> bool:
        return node.evaluable and (self._computed is None or node in self._computed)

    def _missing_operands(self, value: Value) -> Sequence[Value]:
        return () if value in self._arrays or not self._computes(value.node) else self._around(value)[0]

    def _around(self, value: Value) -> tuple[Sequence[Value], Sequence[Value]]:
        if value.draft:
            return value.draft.operands, value.draft.results
        return self._graph.operands(value.node), self._graph.results(value.node)
