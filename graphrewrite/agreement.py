"""Whether generated code gave a model's outputs.

Floats are summed in another order there. How far that may move an output is measured, by running the model again with
a little noise: the terms of a sum may be far larger than the sum, and a value at a tie may move by a whole step.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from graphrewrite import api
from graphrewrite.core.errors import RequestError
from graphrewrite.core.executor import run_each
from graphrewrite.core.graph import NNGraph, is_layer
from graphrewrite.core.matcher import DEFAULT_GROUPS
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import constant_like
from graphrewrite.core.types import Array
from graphrewrite.ops.arithmetic import Arithmetic
from graphrewrite.ops.binary import mul
from graphrewrite.ops.conversion import Conversion
from graphrewrite.ops.resize import WEIGHT_BITS, ResizeParameters

Runs = Sequence[Sequence[Array]]
"""The inputs, or the outputs, of each sample."""
_Outputs = Mapping[int, Sequence[Array]]
"""Of some samples, by their indices."""

_NOISE = 2e-6
"""The relative noise that is added to each float: some 16 units in its last place."""
_TRIALS = 16
_MARGIN = 4
"""An output may differ by this many times what noise has done to it."""
_TOLERANCE = 1e-4
"""The error allowed in a float output, relative to its largest value, since the C library rounds unlike numpy."""


class _Gap(NamedTuple):
    """One output of one sample that differs by more than the tolerance."""

    sample: int
    output: int
    errors: Array

    def within(self, reach: Array) -> bool:
        """Whether noise has moved about as many values, about as far. One tie doesn't excuse a bias in all the rest."""
        as_far = self.errors.max() <= _MARGIN * reach[np.isfinite(reach)].max(initial=0)
        return bool(as_far and np.count_nonzero(self.errors) <= _MARGIN * np.count_nonzero(reach))


class _CoarseResize(ResizeParameters):
    """A resize of floats with the weights of an integer one."""

    def taps(self, axis: int, length: int) -> tuple[Array, Array]:
        indices, weights = super().taps(axis, length)
        return indices, np.rint(weights * 2**WEIGHT_BITS) / 2**WEIGHT_BITS


def agreement(graph: NNGraph, samples: Runs, results: Runs, stream: bool = False) -> str:
    """Says how closely the results match the graph's. Raises a RequestError unless rounding explains it."""
    expected = dict(enumerate(run_each(graph, samples, stream)))
    if all(np.array_equal(*pair) for index, run in expected.items() for pair in zip(run, results[index], strict=True)):
        return "bit for bit"
    gaps = _gaps(expected, results)
    if not gaps:
        return "to float rounding"

    def left_by(reference: NNGraph, among: Sequence[_Gap]) -> list[_Gap]:
        runs = _runs_for(among, reference, samples, stream)
        return _unexplained(reference, samples, runs, _gaps(runs, results), stream)

    integer, cause = api.optimize(graph, [*DEFAULT_GROUPS, "integer"]), "float rounding"
    if left := _unexplained(graph, samples, expected, gaps, stream):
        left, cause = left_by(_with_constants_of(integer, graph), left), "the rounding of its float constants"
    # Ties excuse much in a deep model with simulated quantization, but nothing in its integer form.
    if left := left or left_by(integer, gaps):
        sample, output, errors = left[0]
        raise RequestError(
            f"sample {sample}, output {graph.output_names[output]!r} differs from the executor's: "
            f"{np.count_nonzero(errors)} of {errors.size} elements differ, by up to {errors.max():.6g}"
        )
    moved, total = sum(np.count_nonzero(gap.errors) for gap in gaps), sum(y.size for run in results for y in run)
    largest = max(gap.errors.max() for gap in gaps)
    return f"to {cause}, which moves {moved} of {total} values by up to {largest:.3g},"


def _errors(expected: Array, found: Array) -> Array:
    """0 where the model itself gives no finite number."""
    with np.errstate(all="ignore"):
        errors = np.nan_to_num(np.abs(expected.astype(np.float64) - found), nan=np.inf, posinf=np.inf)
    if expected.dtype.kind != "f":
        return np.where(expected != found, np.maximum(errors, 1), 0)
    return np.where(np.isfinite(expected), errors, 0)


def _gaps(expected: _Outputs, results: Runs) -> list[_Gap]:
    gaps = []
    for sample, run in expected.items():
        for output, (old, new) in enumerate(zip(run, results[sample], strict=True)):
            errors = _errors(old, new)
            if old.dtype.kind == "f":
                tolerance = max(_TOLERANCE, 8 * float(np.finfo(old.dtype).eps))
                errors = np.where(errors > tolerance * np.abs(old[np.isfinite(old)]).max(initial=0.0) + 1e-7, errors, 0)
            if errors.any():
                gaps.append(_Gap(sample, output, errors))
    return gaps


def _runs_for(gaps: Sequence[_Gap], graph: NNGraph, samples: Runs, stream: bool) -> _Outputs:
    chosen = list(range(gaps[-1].sample + 1)) if stream else sorted({gap.sample for gap in gaps})
    return dict(zip(chosen, run_each(graph, [samples[index] for index in chosen], stream), strict=True))


def _unexplained(graph: NNGraph, samples: Runs, expected: _Outputs, gaps: list[_Gap], stream: bool) -> list[_Gap]:
    for trial in range(_TRIALS):
        if not gaps or (noisy := _with_noise(graph, trial)) is None:
            break
        runs = _runs_for(gaps, noisy, samples, stream)
        reaches = (_errors(expected[sample][output], runs[sample][output]) for sample, output, _ in gaps)
        gaps = [gap for gap, reach in zip(gaps, reaches, strict=True) if not gap.within(reach)]
    return gaps


def _with_constants_of(integer: NNGraph, graph: NNGraph) -> NNGraph:
    """The graph with each float constant, such as a bias, moved by up to half a step to what its integer form stores.

    Rewrites rename and reshape constants, so they are paired by their values.
    """
    stored = defaultdict(list)
    for x in (x for node in integer for x in integer.results(node) if x.data is not None):
        if x.qtype:
            steps = np.broadcast_to(x.qtype.arrays(x.rank)[0], x.shape)
            stored[x.size].append((x.type.real(x.array).ravel(), steps.ravel()))

    coarse = {
        node.name
        for node in integer
        if isinstance(node, ResizeParameters)
        and integer.qrec(node).quantized
        and node.has_integer_form(integer.qrec(node))
    }

    def rounded(x: Value) -> Value:
        if x.data is None or not x.dtype.is_float:
            return x
        given = x.array.ravel()
        near = [reals for reals, steps in stored[x.size] if np.allclose(reals, given, rtol=_NOISE, atol=steps / 2)]
        nearest = min(near, key=lambda reals: np.abs(reals - given).sum(), default=given)
        return constant_like(x, nearest.reshape(x.shape))

    def translate(node: Parameters, operands: Sequence[Value]) -> Sequence[Value] | None:
        if isinstance(node, ResizeParameters) and node.name in coarse and operands[0].dtype.is_float:
            node = _CoarseResize(**node.attributes)
        return node.apply(*map(rounded, operands)) if isinstance(node, Arithmetic) else None

    return graph.rebuilt(graph.redraft(translate))


def _with_noise(graph: NNGraph, trial: int) -> NNGraph | None:
    """None if no layer computes on floats. Two trials in a row have opposite noise, so one of them tips a tie."""
    random, sign = np.random.default_rng(trial // 2), (-1) ** trial

    def computes_floats(node: Parameters) -> bool:
        floats = any(value.dtype.is_float for value in graph.results(node))
        return floats and is_layer(node) and not isinstance(node, Conversion)

    def shaken(x: Value) -> Value:
        if not x.dtype.is_float or x.data is not None:
            return x
        size = max(_NOISE, float(np.finfo(x.dtype.numpy).eps))
        return mul(x, 1 + sign * size * random.choice((-1, 1), x.shape))

    def translate(node: Parameters, operands: Sequence[Value]) -> list[Value] | None:
        return [shaken(y) for y in node.apply(*map(shaken, operands))] if computes_floats(node) else None

    return graph.rebuilt(graph.redraft(translate)) if any(map(computes_floats, graph)) else None
