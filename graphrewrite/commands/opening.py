"""Commands that open, save and cut models."""

from argparse import Namespace

from graphrewrite import interface
from graphrewrite.commands import arguments
from graphrewrite.commands.command import OPSET, Argument, Scope, command, user_path
from graphrewrite.commands.session import Session
from graphrewrite.plugins import load_plugin
from graphrewrite.reports.describe import headline


@command(Scope.SESSION, "open model.onnx --input-shape x=1,3,160,160", arguments.MODEL, *arguments.LOADING)
def open_model(session: Session, args: Namespace) -> None:
    """Opens a model, in place of the open one."""
    session.open(arguments.load_model(args.model, args), args.model)
    session.out.say(f"{args.model.name}: {headline(session.graph)}")


@command(Scope.SESSION, "save out.onnx --opset 20", Argument("file", metavar="OUT", type=user_path), OPSET)
def save(session: Session, args: Namespace) -> None:
    """Writes the graph as .onnx, .tflite, .nnir or .grw, which is lossless."""
    session.save(args.file, args.opset)


@command(Scope.CHANGES, "convert -o out.tflite")
def convert(session: Session, args: Namespace) -> None:
    """Writes a model in another format, with no more rewriting than that format needs."""


@command(
    Scope.CHANGES,
    "extract logits --from features",
    Argument("tensors", metavar="TENSOR", nargs="+", completes=arguments.tensor_names, help="the new outputs"),
    arguments.names("--from", "tensors that become inputs", dest="sources", completes=arguments.tensor_names),
)
def extract(session: Session, args: Namespace) -> None:
    """Keeps only the part of the graph that computes these tensors."""
    session.commit(interface.cut(session.graph, args.tensors, args.sources or ()))
    session.out.say(headline(session.graph))


@command(Scope.SESSION, "plugin my_rules.py", Argument("file", metavar="FILE", type=user_path))
def plugin(session: Session, args: Namespace) -> None:
    """Loads a Python file that adds matchers, operators, formats or targets. Load it again after an edit."""
    load_plugin(args.file)
