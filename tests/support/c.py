"""Compiles graphs to C, runs them, and holds the results to the executor's."""

import numpy as np
from attrs import fields_dict

from graphrewrite.core.builder import random_inputs
from graphrewrite.core.executor import Executor, conform
from graphrewrite.core.fixing import with_fixed_shapes
from graphrewrite.core.target import TARGETS, CompileOptions
from graphrewrite.generators.c.cpu import Cpu
from graphrewrite.generators.c.running.harness import Compiled, Outcome, Settings, execute
from graphrewrite.generators.c.target import ProcessorTarget

STRICT = ("-std=c99", "-Wall", "-Wextra", "-Wc++-compat", "-Werror")


def compile_c(graph, target="generic", **options) -> Compiled:
    """`target` is a name, a `Cpu` or a target. `options` are those of `CompileOptions`."""
    if isinstance(target, Cpu):
        target = ProcessorTarget(target.name, target)
    graph = with_fixed_shapes(graph)
    return (TARGETS.find(target) if isinstance(target, str) else target).generate(graph, CompileOptions(**options))


def run_compiled(compiled, samples, *, stream=False, flags=("-O2",), **settings) -> Outcome:
    """Warnings are errors, and on this computer ASan and UBSan are on unless `sanitizers` says otherwise."""
    defaults = {"sanitizers": "address,undefined", "strict_port": True, "timeout": 300}
    return execute(compiled, samples, stream, Settings(flags=(*STRICT, *flags), **defaults | settings))


def run_c(graph, samples, target="generic", **keywords) -> Outcome:
    """Takes the keywords of `compile_c`, of `run_compiled` and of `Settings` (such as `compiler` and `per_layer`)."""
    options = {name: keywords.pop(name) for name in list(keywords) if name in fields_dict(CompileOptions)}
    conformed = [conform(graph.inputs, sample) for sample in samples]
    return run_compiled(compile_c(graph, target, **options), conformed, **keywords)


def random_samples(graph, count=3):
    return [random_inputs(graph, seed) for seed in range(count)]


def assert_outputs_match(graph, samples, outputs, *, stream=False, tolerance=1e-5):
    """Integers must be equal. Floats may differ by `tolerance`, relative to the output's largest finite value."""
    executor = Executor(graph)
    for number, (sample, found) in enumerate(zip(samples, outputs, strict=True)):
        if not stream:
            executor.reset()
        for name, actual, expected in zip(graph.output_names, found, executor.run(sample), strict=True):
            where = f"output {name!r} of sample {number}"
            if expected.dtype.kind == "f":
                largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
                np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest, err_msg=where)
            else:
                np.testing.assert_array_equal(actual, expected, err_msg=where, strict=True)


def assert_matches_executor(graph, target="generic", samples=None, *, tolerance=1e-5, **keywords) -> Outcome:
    """Runs `samples`, by default three random ones, through `run_c` and the executor."""
    samples = random_samples(graph) if samples is None else samples
    outcome = run_c(graph, samples, target, **keywords)
    assert_outputs_match(graph, samples, outcome.outputs, stream=keywords.get("stream", False), tolerance=tolerance)
    return outcome
