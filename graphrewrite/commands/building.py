"""Commands that generate code, and that run a model."""

import re
from argparse import ArgumentTypeError, Namespace
from typing import Any

import numpy as np

from graphrewrite import api
from graphrewrite.agreement import agreement
from graphrewrite.commands import arguments, quantizing
from graphrewrite.commands.command import Argument, Scope, UsageError, command, output, user_path
from graphrewrite.commands.session import Session
from graphrewrite.commands.steering import needs_of, with_free_layout
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.types import Array
from graphrewrite.files import write_arrays
from graphrewrite.reports.board_log import with_board_log
from graphrewrite.samples import Samples


def _ram(text: str) -> tuple[int, ...] | str:
    """A comma before three digits and no unit could also be one between thousands."""
    if re.search(r"\d,\d{3}(,|$)", text):
        raise ArgumentTypeError(f"{text!r} could be one size or several: leave the comma out, or give units")
    return "min" if text.lower() == "min" else tuple(map(arguments.size, text.split(",")))


def _pe_and_simd(text: str) -> tuple[int, ...]:
    if len(numbers := arguments.dimensions(text)) != 2:
        raise ArgumentTypeError(f"{text!r} is not PExSIMD, such as 8x16")
    return tuple(numbers)


BUILDING = (
    Argument("--name", default="model", help="of the files, and the prefix of their symbols"),
    Argument(
        "--ram",
        metavar="SIZE,...|min",
        type=_ram,
        help="a bound on the arena: bytes, 64K, 1M, one for each memory from the fastest on, or the least it can meet",
    ),
    arguments.names("--caller-owns", "inputs and outputs that stay in the caller's own buffers", default=[]),
    arguments.names("--row-input", "inputs that a callback gives a few rows at a time", default=[]),
    arguments.flag("--keep-inputs", "don't let a run overwrite its inputs"),
    arguments.flag("--self-test", "add a self-test with golden vectors"),
    Argument("--l1", metavar="SIZE", type=arguments.size, help="cluster: the scratchpad's size"),
    Argument("--cores", metavar="N", type=arguments.positive(int), help="cluster: the number of cores"),
    Argument("--cycles", metavar="N", type=arguments.positive(int), help="FPGA: the most cycles for each frame"),
    Argument("--fps", type=arguments.positive(float), help="FPGA: the least frames a second"),
    Argument(
        "--clock",
        metavar="MHZ",
        type=arguments.positive(float),
        help="for a profile's milliseconds, and for an FPGA (100)",
    ),
    Argument("--part", help="FPGA: the part to fit"),
    arguments.repeatable("--fold", "LAYER=PExSIMD", _pe_and_simd, "FPGA: pin a layer's folding"),
    Argument("--port-bits", metavar="N", type=arguments.positive(int), help="FPGA: the width of the ports, 8 to 1024"),
    arguments.flag("--synth", "verilog: synthesize, and for Lattice's parts also route and make a bitstream"),
    arguments.FREE_LAYOUT,
    arguments.SKIP,
    arguments.VERIFY,
    *quantizing.QUANTIZING,
)
INPUT = arguments.data("--input", "the samples", required=True)
STREAM = arguments.flag("--stream", "keep the state from sample to sample")


def _options(args: Namespace) -> dict[str, Any]:
    same = (
        "name",
        "keep_inputs",
        "caller_owns",
        "row_input",
        "self_test",
        "l1",
        "cores",
        "cycles",
        "fps",
        "part",
        "port_bits",
        "synth",
        "verify",
    )
    return {name: getattr(args, name) for name in same} | {
        "ram": None if args.ram in ("min", None) else args.ram if args.ram[1:] else args.ram[0],
        "least_ram": args.ram == "min",
        "skip": tuple(args.skip),
        "max_flash": args.max_flash,
        **({"clock_mhz": args.clock} if args.clock else {}),
        "folding": dict(args.fold),
    }


def _prepared(session: Session, args: Namespace) -> NNGraph:
    """The graph with the quantization and the interface that the options ask for."""

    def laid_out(graph: NNGraph) -> NNGraph:
        if not args.free_layout:
            return graph
        needs = needs_of(graph, args) if args.target else api.find_target("generic").needs
        return with_free_layout(api.optimize(graph, needs=needs), needs)

    measure = api.measuring(args.target, **_options(args)) if args.target else None
    return laid_out(quantizing.as_requested(session, args, measure and (lambda graph: measure(laid_out(graph)))))


@command(
    Scope.GRAPH,
    "compile --target cortex-m4 -o out --ram 32K",
    arguments.target("what to generate code for", required=True),
    output("the folder to write", required=True, metavar="DIR"),
    *BUILDING,
)
def compile_model(session: Session, args: Namespace) -> None:
    """Generates C for a processor, or HLS C++ or Verilog for an FPGA, with a report.json."""
    report = api.compile(_prepared(session, args), args.target, args.output, **_options(args))
    session.measured("build", report)
    session.out.report(report, table=None)
    session.out.say(f"wrote {args.output}")


@command(
    Scope.GRAPH,
    "profile --target cortex-m4",
    arguments.target("where to measure", required=True),
    Argument("--from", dest="log", metavar="LOG", type=user_path, help="add the cycles that a board has printed"),
    arguments.JSON,
    *BUILDING,
)
def profile(session: Session, args: Namespace) -> None:
    """Builds and runs the generated code, and gives its time, RAM and flash, for each layer and in total."""
    with session.out.to_stderr(args.json):
        report = api.profile(_prepared(session, args), args.target, **_options(args))
    if args.log:
        report = with_board_log(report, args.log)
    session.measured("build", report)
    session.out.report(report, args.json)


def run_as_requested(session: Session, args: Namespace) -> tuple[NNGraph, Samples, list[list[Array]]]:
    """The graph that the options ask for, the samples, and its outputs for each."""
    if not args.target and any(
        (args.ram, args.caller_owns, args.row_input, args.l1, args.cores, args.cycles, args.fps, args.part)
    ):
        raise UsageError("options for generated code need --target")
    graph, options = _prepared(session, args), _options(args) if args.target else {}
    samples = arguments.samples_for(graph, args.input, args)
    return graph, samples, api.run_samples(graph, samples, target=args.target, stream=args.stream, **options)


@command(
    Scope.GRAPH,
    "run --input samples.npz -o outputs.npz --target cortex-m4",
    INPUT,
    output("an .npz file, with an array for each output"),
    arguments.target("build and run the code for this target, in place of the executor"),
    STREAM,
    arguments.flag("--check", "fail unless the generated code gives the executor's outputs"),
    *BUILDING,
)
def run(session: Session, args: Namespace) -> None:
    """Runs the model on samples, with the numpy executor or as generated code."""
    if args.check and not args.target:
        raise UsageError("--check needs --target")
    graph, samples, results = run_as_requested(session, args)
    outputs = dict(zip(graph.output_names, map(np.stack, zip(*results, strict=True)), strict=True))
    session.out.table(
        [
            {"output": name, "shape": list(a.shape), "type": a.dtype, "first values": a.ravel()[:8]}
            for name, a in outputs.items()
        ]
    )
    if args.check:
        closeness = agreement(graph, samples, results, args.stream)
        session.out.say(f"{args.target} matches the executor {closeness} on {len(samples)} samples")
    if args.output:
        write_arrays(args.output, outputs.items())
        session.out.say(f"wrote {args.output}")
