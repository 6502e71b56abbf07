"""Whether generated code gave a model's outputs.

Floats are summed in another order there. How far that may move an output is measured, by running the model again with
a little noise: the terms of a sum may be far larger than the sum, and a value at a tie may move by a whole step.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from graphrewrite import api
from graphrewrite.core.errors import RequestError
from graphrewrite.core.executor import run_each
from graphrewrite.core.graph import NNGraph, is_layer
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.types import Array
from graphrewrite.ops.binary import mul
from graphrewrite.ops.conversion import Conversion

Runs = Sequence[Sequence[Array]]
"""The inputs, or the outputs, of each sample."""
_Outputs = Mapping[int, Sequence[Array]]
"""Of some samples, by their indices."""

_NOISE = 2e-6
"""Relative to each float. It is some 16 units in the last place."""
_TRIALS = 16
_MARGIN = 4
"""An output may differ by this many times the most that noise has moved it."""
_TOLERANCE = 1e-4
"""Relative to a float output's largest value. The C library's functions are not numpy's."""


class _Gap(NamedTuple):
    """One output of one sample that differs by more than the tolerance."""

    sample: int
    output: int
    errors: Array


def agreement(graph: NNGraph, samples: Runs, results: Runs, stream: bool = False) -> str:
    """Says how closely the results match the graph's. Raises a RequestError unless float rounding explains it."""
    expected = dict(enumerate(run_each(graph, samples, stream)))
    if all(np.array_equal(*pair) for index, run in expected.items() for pair in zip(run, results[index], strict=True)):
        return "bit for bit"
    gaps = _gaps(expected, results)
    _require_explained(graph, samples, expected, gaps, stream)
    if not gaps:
        return "to float rounding"
    # Ties excuse much in a deep model with simulated quantization, but nothing in its integer form.
    integer = api.optimize(graph, ["cleanup", "integer"])
    exact = _runs_for(gaps, integer, samples, stream)
    _require_explained(integer, samples, exact, _gaps(exact, results), stream)
    moved, total = sum(np.count_nonzero(gap.errors) for gap in gaps), sum(y.size for run in results for y in run)
    largest = max(gap.errors.max() for gap in gaps)
    return f"to float rounding, which moves {moved} of {total} values by up to {largest:.3g},"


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


def _require_explained(graph: NNGraph, samples: Runs, expected: _Outputs, gaps: Sequence[_Gap], stream: bool) -> None:
    for trial in range(_TRIALS):
        if not gaps or (noisy := _with_noise(graph, trial)) is None:
            break
        runs = _runs_for(gaps, noisy, samples, stream)
        reaches = (_errors(expected[sample][output], runs[sample][output]) for sample, output, _ in gaps)
        gaps = [
            gap
            for gap, reach in zip(gaps, reaches, strict=True)
            if gap.errors.max() > _MARGIN * reach[np.isfinite(reach)].max(initial=0)
        ]
    if gaps:
        sample, output, errors = gaps[0]
        raise RequestError(
            f"sample {sample}, output {graph.output_names[output]!r} differs from the executor's: "
            f"{np.count_nonzero(errors)} of {errors.size} elements differ, by up to {errors.max():.6g}"
        )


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
