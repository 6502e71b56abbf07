"""Arguments that several commands take, and what they turn into."""

from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from graphrewrite import api
from graphrewrite.commands.command import Argument, Item, list_of, user_path
from graphrewrite.commands.scripting import split
from graphrewrite.commands.session import Session
from graphrewrite.commands.transform_calls import transformed
from graphrewrite.core.errors import RequestError, in_file
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import MATCHERS, groups
from graphrewrite.core.nesting import graphs_within
from graphrewrite.core.sizes import parse_size
from graphrewrite.core.target import TARGETS
from graphrewrite.core.transform import TRANSFORMS
from graphrewrite.core.types import Layout
from graphrewrite.samples import Samples, load_samples


def size(text: str) -> int:
    try:
        return parse_size(text)
    except RequestError as error:
        raise ArgumentTypeError(str(error)) from error


def positive(convert: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (converted := convert(text)) < float("inf"):
            raise ArgumentTypeError(f"{text} is not a positive number")
        return converted

    return number


def assignment(convert: Callable[[str], Item]) -> Callable[[str], tuple[str, Item]]:
    def name_and_value(text: str) -> tuple[str, Item]:
        name, equals, setting = text.rpartition("=")
        if not equals:
            raise ArgumentTypeError(f"{text!r} is not NAME=VALUE")
        return name, convert(setting)

    return name_and_value


def dimensions(text: str) -> list[int]:
    return list_of(int)(text.lower().replace("x", ","))


def _number(text: str) -> float:
    truth = {"true": True, "false": False}.get(text.lower())
    return truth if truth is not None else int(text) if text.lstrip("+-").isdecimal() else float(text)


def repeatable(flag: str, metavar: str, convert: Callable[[str], Any], help: str) -> Argument:
    return Argument(flag, metavar=metavar, type=assignment(convert), action="append", default=[], help=help)


def flag(name: str, help: str) -> Argument:
    return Argument(name, action="store_true", help=help)


def names(flag: str, help: str, **settings: Any) -> Argument:
    """An option with names between commas, which may be given more than once."""
    return Argument(flag, metavar="A,B", type=list_of(str), action="extend", help=help, **settings)


def node_names(session: Session) -> list[str]:
    graphs = graphs_within(session.graph) if session.past else ()
    return [path + node.name for path, graph in graphs for node in graph.layers()]


def tensor_names(session: Session) -> list[str]:
    return [name for name, value in session.graph.values().items() if value.data is None] if session.past else []


def matcher_names(session: Session) -> list[str]:
    return [*groups(), *MATCHERS]


MODEL = Argument("model", metavar="MODEL", type=user_path, help="a .tflite, .onnx or .grw file, or an .nnir folder")
LOADING = (
    repeatable("--input-shape", "NAME=1,3,160,160", dimensions, "fix an input's symbolic dimensions"),
    names("--outputs", "cut the graph at these tensors"),
    repeatable("--bind", "NAME=VALUE", list_of(_number), "make an input a constant"),
    repeatable("--input-type", "NAME=uint2", str, "narrow an input's range"),
    repeatable("--state", "OUT=IN", str, "make an output the next run's input"),
    Argument(
        "--transform",
        metavar='"NAME KEY=VALUE..."',
        action="append",
        default=[],
        completes=lambda _: TRANSFORMS,
        help="apply one of the `transforms` after loading",
    ),
)
NORMALIZING = (
    Argument("--mean", metavar="M,...", type=list_of(float), default=(), help="subtract this from the data"),
    Argument("--std", metavar="S,...", type=list_of(float), default=(), help="then divide it by this"),
    Argument("--data-layout", type=str.upper, choices=["NCHW", "NHWC"], help="the data's, if it isn't the model's"),
)
JSON = flag("--json", "print JSON")
VERIFY = flag("--verify", "evaluate every single rewrite, and name the first matcher that changes a result")
SKIP = names("--skip", "matchers or groups to leave out", default=[], completes=matcher_names)
FREE_LAYOUT = flag("--free-layout", "let the layout of inputs and outputs change, to save their transposes")


def data(name: str, help: str, required: bool = False) -> Argument:
    kinds = ".npz, .npy, .csv, .wav, an image or a folder"
    return Argument(name, metavar="DATA", type=user_path, required=required, help=f"{help}: {kinds}")


def target(help: str, required: bool = False) -> Argument:
    return Argument(
        "--target", metavar="T", required=required, completes=lambda _: TARGETS, help=f"{help}: a name or a target file"
    )


def load_model(path: Path, args: Namespace) -> NNGraph:
    graph = api.load(
        path,
        input_shapes=dict(args.input_shape),
        outputs=args.outputs,
        bind=dict(args.bind),
        input_types=dict(args.input_type),
        states=dict(args.state),
    )
    for call in args.transform:
        name, *words = split(call) or [""]
        with in_file(path):
            graph = transformed(graph, name, words)
    return graph


def samples_for(graph: NNGraph, path: Path, args: Namespace) -> Samples:
    layout = args.data_layout and Layout(args.data_layout)
    split = "train" if path is getattr(args, "calibration", None) else "test"
    return load_samples(path, graph, mean=args.mean, std=args.std, layout=layout, split=split)
