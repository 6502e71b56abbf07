"""The Python API. No function changes the graph that it is given."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from numpy.typing import ArrayLike

from graphrewrite import files, interface, manifest
from graphrewrite.core import engine, executor, fixing, limits
from graphrewrite.core.collector import collector_paused
from graphrewrite.core.errors import GraphRewriteError, ModelError, RequestError, in_file
from graphrewrite.core.footprint import Footprint
from graphrewrite.core.formats import READERS, WRITERS, ReadOptions, WriteOptions
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import DEFAULT_GROUPS, Rule, select
from graphrewrite.core.target import TARGET_FILES, TARGETS, CompileOptions, Needs, Target
from graphrewrite.core.types import Array, DType
from graphrewrite.plugins import load_installed_plugins

AnyPath: TypeAlias = str | PathLike[str]


def load(
    path: AnyPath,
    *,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    outputs: Sequence[str] | None = None,
    bind: Mapping[str, ArrayLike] | None = None,
    input_types: Mapping[str, str | DType] | None = None,
    states: Mapping[str, str] | None = None,
) -> NNGraph:
    """Reads a model in the format that its extension names.

    Symbolic dimensions stay, unless `input_shapes` fixes them. `outputs` cuts the graph at these tensors, `bind` makes
    inputs constants, `input_types` narrows their ranges, and `states` makes outputs the next run's inputs.
    """
    load_installed_plugins()
    path = Path(path)
    shapes = {name: tuple(map(int, shape)) for name, shape in (input_shapes or {}).items()}
    with in_file(path, GraphRewriteError), collector_paused():
        if path.stat().st_size > limits.MAX_FILE_BYTES:
            raise ModelError(f"the file is past the limit of {limits.MAX_FILE_BYTES} bytes")
        suffix = ".nnir" if (path / "graph.nnir").is_file() else format_of(path)
        graph = READERS.find(suffix)(path, ReadOptions(input_shapes=shapes, bind=bind or {}))
        graph = fixing.with_input_shapes(graph, shapes)
        graph = interface.bind(graph, bind or {})
        graph = interface.narrow_inputs(graph, input_types or {})
        graph = interface.pair_states(graph, states or {})
        return interface.cut(graph, outputs) if outputs else graph


def save(graph: NNGraph, path: AnyPath, *, opset: int | None = None) -> None:
    """Writes a model in the format that the extension names. A failure leaves existing files as they were."""
    load_installed_plugins()
    writer = WRITERS.find(format_of(Path(path)))
    with files.staged(Path(path)) as staged, collector_paused():
        graph = graph if writer.keeps_symbols else fixing.for_generators(graph)
        fixing.keeping_symbols(lambda each: writer.write(each, staged, WriteOptions(opset=opset)), graph)


def optimize(
    graph: NNGraph,
    matchers: Iterable[str | type[Rule]] = DEFAULT_GROUPS,
    *,
    skip: Iterable[str] = (),
    verify: bool = False,
    needs: Needs | None = None,
) -> NNGraph:
    """The graph at the fixpoint of these matchers: names, groups or classes. `verify` evaluates every rewrite."""
    load_installed_plugins()
    listed = list(matchers)
    named = select([entry for entry in listed if isinstance(entry, str)], skip)
    with collector_paused():
        optimized = graph.copy()
    needs = needs or Needs(keeps_defaults=True)
    engine.optimize(optimized, named + [entry for entry in listed if not isinstance(entry, str)], needs, verify=verify)
    return optimized


def run(graph: NNGraph, inputs: Sequence[Array], *, target: AnyPath | None = None, **options: Any) -> list[Array]:
    """The outputs for one sample, from the executor or from the code generated for a target."""
    return run_samples(graph, [inputs], target=target, **options)[0]


def run_samples(
    graph: NNGraph,
    samples: Sequence[Sequence[Array]],
    *,
    target: AnyPath | None = None,
    stream: bool = False,
    **options: Any,
) -> list[list[Array]]:
    """The outputs for each sample. State is reset between them, unless they are a `stream`."""
    if target is None:
        graph = fixing.fitted_to(graph, samples) if fixing.may_need_lengths(graph) else graph
        return list(executor.run_each(fixing.with_bounded_results(graph), samples, stream))
    graph = fixing.for_generators(fixing.fitted_to(graph, samples))
    conformed = [executor.conform(graph.inputs, sample) for sample in samples]
    return find_target(target).run(graph, CompileOptions(**options), conformed, stream)


def compile(graph: NNGraph, target: AnyPath, folder: AnyPath, **options: Any) -> Mapping[str, Any]:
    """Generates code into a folder, and returns its report. The options are CompileOptions' fields."""
    settings = CompileOptions(**options)
    build = find_target(target).compile(fixing.for_generators(graph), settings)
    contents = {**build.files, manifest.REPORT: json.dumps(build.report, indent=2) + "\n"}
    files.write_folder(Path(folder), contents, settings.name)
    return build.report


def profile(graph: NNGraph, target: AnyPath, **options: Any) -> Mapping[str, Any]:
    """Builds and runs the generated code, and returns its cost for each layer and in total.

    With `clock_mhz`, cycles are given as milliseconds too: the measured ones if there are any, or else the modelled.
    """
    report = find_target(target).profile(fixing.for_generators(graph), CompileOptions(**options))
    if "clock_mhz" not in options or "modelled_cycles" not in report:
        return report
    if not (clock := options["clock_mhz"]) > 0:
        raise RequestError(f"the clock must be above 0 MHz, not {clock}")

    def timed(row: Mapping[str, Any]) -> dict[str, Any]:
        return {**row, "milliseconds": round(row.get("cycles", row["modelled_cycles"]) / clock / 1000, 3)}

    return timed(report) | {"layers": [timed(layer) for layer in report["layers"]]}


def quantize(
    graph: NNGraph,
    samples: Sequence[Sequence[Array]],
    scheme: str = "int8",
    *,
    target: AnyPath | None = None,
    **options: Any,
) -> NNGraph:
    """An integer graph, calibrated on the samples. The options are `io`, `overrides`, `min_sqnr` and `max_flash`.

    With a target, `max_flash` bounds the linked code and constants, and `compile`'s other options may be given too.
    """
    from graphrewrite.quantization.quantize import quantize as quantize_with_report

    load_installed_plugins()
    if target is not None:
        own = {name: options.pop(name) for name in ("io", "overrides", "min_sqnr") if name in options}
        options = own | {"max_flash": measuring(target, **options) or options.get("max_flash")}
    return fixing.as_sampled(lambda g: quantize_with_report(g, samples, scheme=scheme, **options).graph, graph, samples)


def measuring(target: AnyPath, **options: Any) -> Callable[[NNGraph], Footprint] | None:
    """The function that gives the flash of a graph's smallest build, or None if builds are not held to a budget."""
    found, settings = find_target(target), CompileOptions(**options)
    if found.flash_budget(settings) is None:
        return None
    return lambda graph: found.footprint(fixing.for_generators(graph), settings)


def find_target(name: AnyPath) -> Target:
    """A target by its name, or from a target file."""
    load_installed_plugins()
    path = Path(name)
    if not path.suffix or str(name) in TARGETS:
        return TARGETS.find(str(name))
    with in_file(path):
        return TARGET_FILES.find(path.suffix)(path)


def format_of(path: Path) -> str:
    if not path.suffix:
        raise RequestError(f"{path.name!r} needs a model's extension, such as .onnx, .tflite, .nnir or .grw")
    return path.suffix.lower()
