"""Commands that quantize a model, and that find where it loses accuracy."""

from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from graphrewrite.commands import arguments
from graphrewrite.commands.command import Argument, Scope, UsageError, command, output
from graphrewrite.commands.session import Recipe, Session
from graphrewrite.commands.steering import needs_of, with_free_layout
from graphrewrite.core.errors import RequestError
from graphrewrite.core.fixing import with_bounded_results
from graphrewrite.core.footprint import Footprint
from graphrewrite.core.graph import NNGraph
from graphrewrite.files import write_text
from graphrewrite.quantization.observe import Sample
from graphrewrite.quantization.schemes import LAYER_SCHEMES, SCHEMES

QUANTIZING = (
    arguments.data("--calibration", "quantize the model, with ranges from these samples"),
    Argument(
        "--scheme",
        type=str.lower,
        completes=lambda _: SCHEMES,
        help="int8 (the default), int16x8, int4x8, pow2 or float16",
    ),
    Argument(
        "--io",
        type=str.lower,
        choices=["int8", "uint8", "int16", "float"],
        help="the type of a quantized model's inputs and outputs",
    ),
    Argument("--min-sqnr", metavar="DB", type=float, help="give more bits to the layers that need them to reach this"),
    Argument(
        "--max-flash",
        metavar="SIZE",
        type=arguments.size,
        help="give fewer bits to weights until they fit this; with --target, bound all flash, and spend it on speed",
    ),
    arguments.repeatable("--layer", "NAME=SCHEME", str.lower, "use another scheme, or float, for a layer"),
    *arguments.NORMALIZING,
)


def _wants_quantizing(args: Namespace) -> bool:
    narrowing = args.max_flash and not getattr(args, "target", None)
    return bool(args.calibration or args.scheme or args.layer or narrowing) or args.min_sqnr is not None


def _calibration(graph: NNGraph, args: Namespace) -> Recipe:
    if not args.calibration and args.scheme != "float16":
        raise UsageError("quantizing needs samples: give --calibration DATA")
    graph = with_bounded_results(graph)
    samples = arguments.samples_for(graph, args.calibration, args) if args.calibration else ()
    settings = {"scheme": args.scheme or "int8", "io": args.io, "min_sqnr": args.min_sqnr, "max_flash": args.max_flash}
    return Recipe(graph, samples, settings | {"overrides": dict(args.layer)}, _normalization(args))


def _normalization(args: Namespace) -> tuple[Sequence[float], Sequence[float]] | None:
    """What `--io uint8` puts into the model. An FPGA has no layer for it."""
    wanted = args.io == "uint8" and (args.mean or args.std) and getattr(args, "target", None) not in ("hls", "verilog")
    return (args.mean or [0], args.std or [1]) if wanted else None


def _with_raw_pixels(graph: NNGraph, calibration: Recipe) -> NNGraph:
    """Only an input whose first sample was pixels takes them: other data may need more than 256 whole numbers."""
    if not (calibration.pixels and calibration.samples):
        return graph
    from graphrewrite.matchers.transforms.camera import taking_raw_pixels, were_pixels

    for name, x, sample in zip(graph.input_names, graph.inputs, calibration.samples[0], strict=True):
        if x.qtype and were_pixels(x, sample, *calibration.pixels):
            graph = taking_raw_pixels(graph, name, *calibration.pixels)
    return graph


def _quantized(
    calibration: Recipe, samples: Sequence[Sample] | None = None, **settings: Any
) -> tuple[NNGraph, Mapping[str, Any]]:
    from graphrewrite.quantization.quantize import quantize

    result = quantize(calibration.float_graph, samples or calibration.samples, **{**calibration.settings, **settings})
    return result.graph, result.report


def _commit(session: Session, calibration: Recipe, graph: NNGraph, report: Mapping[str, Any]) -> None:
    session.commit(_with_raw_pixels(graph, calibration), calibration=calibration)
    session.measured("quantization", report)
    session.out.report(report)


def as_requested(session: Session, args: Namespace, footprint: Callable[[NNGraph], Footprint] | None) -> NNGraph:
    """The open graph, quantized or with other types at its ends if the options ask for that.

    `footprint` measures a graph's build, if that has a budget of flash.
    """
    if _wants_quantizing(args):
        calibration, limit = _calibration(session.graph, args), {}
        if footprint:
            limit["max_flash"] = (lambda g: footprint(_with_raw_pixels(g, calibration))) if args.calibration else None
        graph, report = _quantized(calibration, None, **limit)
        session.out.report({"notes": report["notes"]})
        return _with_raw_pixels(graph, calibration)
    if args.io:
        from graphrewrite.quantization.io import with_io

        graph = with_io(session.graph, args.io)
        if pixels := _normalization(args):
            from graphrewrite.matchers.transforms.camera import taking_raw_pixels

            for name in [name for name, x in zip(graph.input_names, graph.inputs, strict=True) if x.qtype]:
                graph = taking_raw_pixels(graph, name, *pixels)
        return graph
    return with_bounded_results(session.graph)


@command(Scope.CHANGES, "quantize --calibration samples.npz --scheme int8", *QUANTIZING, arguments.FREE_LAYOUT)
def quantize_model(session: Session, args: Namespace) -> None:
    """Turns a float model into an integer one."""
    calibration = _calibration(session.graph, args)
    graph, report = _quantized(calibration)
    if args.free_layout:
        graph = with_free_layout(graph, needs_of(graph, args))
    _commit(session, calibration, graph, report)


@command(
    Scope.SESSION,
    "qtune conv_3 int16x8",
    Argument("layer", metavar="LAYER", completes=arguments.node_names),
    Argument("scheme", metavar="SCHEME", type=str.lower, completes=lambda _: LAYER_SCHEMES),
)
def qtune(session: Session, args: Namespace) -> None:
    """Quantizes the model again, with another scheme, or float, for one layer. Earlier choices stay."""
    if (earlier := session.present.calibration) is None:
        raise RequestError("there is nothing to tune: use `quantize` first")
    overrides = {**earlier.settings["overrides"], args.layer: args.scheme}
    calibration = attrs.evolve(earlier, settings={**earlier.settings, "overrides": overrides})
    _commit(session, calibration, *_quantized(calibration))


@command(
    Scope.GRAPH,
    "qerror --calibration samples.npz -o report.html",
    *QUANTIZING,
    arguments.data("--input", "judge on these samples, and not on some that are held out of calibration"),
    output("write an HTML report with a plot"),
    arguments.JSON,
)
def qerror(session: Session, args: Namespace) -> None:
    """Gives each layer's signal-to-quantization-noise ratio, alone and with the error of the layers before it.

    Each part of each output gets a figure too. With --input it judges the graph that `quantize` left open, or else
    quantizes a float model first. Without, it calibrates anew on most of the samples, and judges on the others.
    """
    from graphrewrite.quantization.error import Judge, layer_errors
    from graphrewrite.quantization.prepare import prepared
    from graphrewrite.quantization.samples import divided

    earlier = session.present.calibration
    if earlier and not _wants_quantizing(args):
        calibration = earlier
    else:
        calibration = _calibration(earlier.float_graph if earlier else session.graph, args)
    source, used = calibration.float_graph, None
    samples: Sequence[Sample]
    if args.input:
        samples = arguments.samples_for(source, args.input, args)
    elif len(calibration.samples) < 2:
        raise UsageError("qerror needs samples that calibration didn't use: give --input DATA")
    else:
        used, samples = divided(source, calibration.samples)
        if calibration.settings["min_sqnr"] is not None:
            used = None  # The quantizer holds out the same samples itself.
    is_open = calibration is earlier and used is None and not calibration.pixels
    graph = session.graph if is_open else _quantized(calibration, used)[0]
    rows = [
        {"name": e.name, "kind": e.kind, "alone_db": round(e.alone_db, 1), "accumulated_db": round(e.accumulated_db, 1)}
        for e in layer_errors(source, graph, samples)
    ]
    session.measured("errors", {"errors": rows})
    outputs = [
        {"output": e.output, "part": e.part, "sqnr_db": round(e.sqnr_db, 1)}
        for e in Judge(prepared(source)).errors(graph, samples)
    ]
    notes = [f"Judged on {len(samples)} samples that were held out of calibration."] * (not args.input)
    if args.json:
        session.out.report({"layers": rows, "outputs": outputs, "notes": notes}, as_json=True)
    else:
        session.out.table(rows)
        session.out.report({"outputs": outputs, "notes": notes}, table="outputs")
    if args.output:
        from graphrewrite.reports import page

        write_text(args.output, page.html(graph, session.steps, {"errors": rows}))
