"""Commands about the tensors inside a run."""

from argparse import Namespace
from pathlib import Path

import numpy as np

from graphrewrite.commands import arguments
from graphrewrite.commands.command import Argument, Scope, UsageError, command, output, user_path
from graphrewrite.commands.session import Session
from graphrewrite.core.builder import random_inputs
from graphrewrite.core.errors import RequestError
from graphrewrite.core.executor import Executor
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.types import Array, Layout
from graphrewrite.files import write_arrays
from graphrewrite.samples.sources import is_numeric, read_npz

ONE_SAMPLE = (
    arguments.data("--input", "the samples, in place of a random one"),
    Argument("--sample", metavar="N", type=int, default=0, help="which of them, from 0"),
    *arguments.NORMALIZING,
)


def _sample(graph: NNGraph, args: Namespace) -> list[Array]:
    if not args.input:
        return random_inputs(graph)
    samples = arguments.samples_for(graph, args.input, args)
    if not 0 <= args.sample < len(samples):
        raise RequestError(f"{args.input} has samples 0 to {len(samples) - 1}")
    return samples[args.sample]  # type: ignore[no-any-return]


def _tensors(graph: NNGraph, inputs: list[Array], raw: bool = False) -> dict[str, Array]:
    """Every computed tensor by name, in the order of the run."""
    traced = {
        value: a if raw else value.type.real(a) for value, a in Executor(graph).trace(inputs) if value.data is None
    }
    named = {value.name: array for value, array in traced.items()}
    return named | {name: traced[value] for name, value in graph.named_outputs.items() if value in traced}


@command(
    Scope.GRAPH,
    "dump --input samples.npz -o tensors.npz",
    Argument("tensors", metavar="TENSOR", nargs="*", default=[], completes=arguments.tensor_names, help="only these"),
    *ONE_SAMPLE,
    arguments.flag("--raw", "give quantized tensors as their integers, not as real values"),
    output("an .npz file for the arrays"),
)
def dump(session: Session, args: Namespace) -> None:
    """Runs one sample, and shows or saves the inner tensors."""
    graph = session.graph
    tensors = _tensors(graph, _sample(graph, args), args.raw)
    if args.tensors:
        values = {name: graph.value(name) for name in args.tensors}
        tensors = {name: tensors[value.name] if value.data is None else value.array for name, value in values.items()}
    session.out.table(
        [{"tensor": name, "shape": list(array.shape), **_statistics(array)} for name, array in tensors.items()]
    )
    if args.output:
        write_arrays(args.output, tensors.items())
        session.out.say(f"wrote {args.output}")


def _statistics(array: Array) -> dict[str, float]:
    return (
        {"min": float(array.min()), "mean": float(array.mean(dtype=np.float64)), "max": float(array.max())}
        if array.size
        else {}
    )


@command(
    Scope.NOTHING,
    "compare before.onnx after.onnx --input samples.npz",
    Argument(
        "sides",
        metavar="MODEL|DUMP",
        nargs="*",
        default=[],
        type=user_path,
        help="models, or .npz files from `dump` or `run`",
    ),
    *ONE_SAMPLE,
    *arguments.LOADING,
)
def compare(session: Session, args: Namespace) -> None:
    """Compares two graphs or two runs, tensor by tensor, on real values.

    With one file, the other side is the open graph. With none, the open graph is compared with how it was opened.
    """
    if len(args.sides) > 2:
        raise UsageError("compare takes at most two files")
    sides: list[NNGraph | Path] = [
        p if p.suffix.lower() == ".npz" else arguments.load_model(p, args) for p in args.sides
    ]
    if len(sides) < 2:
        opened = session.graph
        sides = [*(sides or [session.past[0].graph]), opened]
    graphs = [side for side in sides if isinstance(side, NNGraph)]
    first, second = (
        _tensors(s, _sample_like(s, graphs[0], args)) if isinstance(s, NNGraph) else _dumped(s) for s in sides
    )
    rows = [{"tensor": name, **_distance(first[name], second[name])} for name in first if name in second]
    if not rows:
        raise RequestError("the two sides have no tensor name in common")
    session.out.table(rows)


def _dumped(path: Path) -> dict[str, Array]:
    return {name: array for name, array in read_npz(path).items() if is_numeric(array)}


def _sample_like(graph: NNGraph, leader: NNGraph, args: Namespace) -> list[Array]:
    """The same real values for both graphs, even where only one of them is quantized."""
    if args.input or graph is leader:
        return _sample(graph, args)
    if [value.shape for value in graph.inputs] != [value.shape for value in leader.inputs]:
        raise RequestError("the two graphs take different inputs: give --input")
    reals = [value.type.real(array) for value, array in zip(leader.inputs, random_inputs(leader), strict=True)]
    return [
        value.qtype.quantize(real) if value.qtype else real for value, real in zip(graph.inputs, reals, strict=True)
    ]


def _distance(reference: Array, other: Array) -> dict[str, object]:
    from graphrewrite.quantization.error import sqnr

    if reference.size != other.size or not reference.size:
        return {"note": f"shapes {list(reference.shape)} and {list(other.shape)}"}
    reference = reference.astype(np.float64)
    # A tensor that keeps its name may have changed its layout.
    turned = [other.transpose(layout.perm_to(layout.other, other.ndim)) for layout in Layout if other.ndim >= 3]
    arrangements = [a for a in [other, *turned] if a.shape == reference.shape] or [other.reshape(reference.shape)]
    closest = min(arrangements, key=lambda array: float(np.abs(reference - array).max()))
    return {"max error": float(np.abs(reference - closest).max()), "sqnr_db": round(sqnr(reference, closest), 1)}
