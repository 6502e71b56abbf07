"""What a command is, and how its words become a call."""

import argparse
import inspect
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from pathlib import Path
from typing import Any, NoReturn, TypeAlias, TypeVar

from attrs import field, frozen

from graphrewrite.commands.session import Session
from graphrewrite.core import fixing
from graphrewrite.core.errors import GraphRewriteError, RequestError, in_file
from graphrewrite.core.formats import MODEL_SUFFIXES
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.registry import Registry
from graphrewrite.samples.folders import SAMPLE_SUFFIXES

Item = TypeVar("Item")
Action: TypeAlias = Callable[[Session, argparse.Namespace], None]
Completer: TypeAlias = Callable[[Session], Iterable[str]]


class UsageError(GraphRewriteError):
    """A command was called wrongly."""


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


@frozen(init=False)
class Argument:
    """The arguments of argparse's `add_argument`, and what the shell completes it with. A Path completes to files."""

    flags: tuple[str, ...]
    settings: dict[str, Any]
    completes: Completer | None

    def __init__(self, *flags: str, completes: Completer | None = None, **settings: Any) -> None:
        self.__attrs_init__(flags, settings, completes)

    @property
    def is_path(self) -> bool:
        return self.settings.get("type") is user_path

    def add_to(self, parser: argparse.ArgumentParser) -> argparse.Action:
        return parser.add_argument(*self.flags, **self.settings)


def user_path(text: str) -> Path:
    return Path(text).expanduser()


def list_of(convert: Callable[[str], Item]) -> Callable[[str], list[Item]]:
    def comma_separated(text: str) -> list[Item]:
        return [convert(part.strip()) for part in text.split(",") if part.strip()]

    return comma_separated


class Scope(Enum):
    """What a command acts on, which decides its form on the command line."""

    NOTHING = "needs no graph"
    GRAPH = "reads the graph: the command line names a MODEL"
    CHANGES = "changes the graph: the command line names a MODEL and -o OUT"
    SESSION = "only in the shell and in scripts"


def output(help: str, required: bool = False, metavar: str = "OUT") -> Argument:
    return Argument("-o", "--output", metavar=metavar, type=user_path, required=required, help=help)


OPSET = Argument("--opset", type=int, metavar="N", help="the ONNX opset to write, 13 or later")


@frozen
class Command:
    name: str
    action: Action
    scope: Scope
    example: str
    """As typed in the shell."""
    own_arguments: tuple[Argument, ...] = field(default=())

    @property
    def description(self) -> str:
        return inspect.getdoc(self.action) or ""

    @property
    def summary(self) -> str:
        return self.description.partition("\n")[0]

    @property
    def takes_model(self) -> bool:
        return self.scope in (Scope.GRAPH, Scope.CHANGES)

    def arguments(self, command_line: bool = False) -> list[Argument]:
        if self.scope is not Scope.CHANGES:
            return list(self.own_arguments)
        save = output("save the result; the extension picks the format", required=command_line)
        return [*self.own_arguments, save, OPSET]

    def parser(self, before: Sequence[Argument] = (), command_line: bool = False) -> Parser:
        prog, example = self.name, self.example
        if command_line:
            prog = f"graphrewrite {prog}"
            example = example.replace(self.name, prog + " model.onnx" * self.takes_model, 1)
            example += " -o out.onnx" * (self.scope is Scope.CHANGES and " -o " not in example)
        parser = Parser(prog=prog, description=self.description, epilog=f"example:\n  {example}")
        for argument in [*before, *self.arguments(command_line)]:
            argument.add_to(parser)
        return parser

    def run(self, session: Session, args: argparse.Namespace) -> None:
        """Runs it so that a failure or Ctrl-C leaves the session's graph as it was."""
        if self.scope is not Scope.CHANGES:
            _protect_inputs(session, args)
        # A pager waits for a key, which neither a script nor a file that is still to be written should.
        pages = not session.script_depth and not getattr(args, "output", None)
        with session.transaction(), in_file(session.path or self.name), session.out.paging(pages):
            self._act(session, args)
            if self.scope is Scope.CHANGES and args.output:
                session.save(args.output, args.opset)

    def _act(self, session: Session, args: argparse.Namespace) -> None:
        """Code for a target, and samples from a file, have fixed shapes. Anything else first tries with symbols."""

        def on(graph: NNGraph) -> None:
            with session.showing(graph):
                self.action(session, args)

        if not self.takes_model or not session.past:
            self.action(session, args)
        elif self.scope is Scope.GRAPH and any(vars(args).get(name) for name in ("target", "input", "calibration")):
            on(fixing.with_fixed_shapes(session.graph))
        else:
            fixing.keeping_symbols(on, session.graph)


def _protect_inputs(session: Session, args: argparse.Namespace) -> None:
    """Refuses a report or a result in the place of a model, or of anything that the command reads."""
    written = getattr(args, "output", None)
    if not isinstance(written, Path) or not written.is_file():
        return
    calibration = session.present.calibration if session.past else None
    read = [session.path, getattr(calibration and calibration.samples, "path", None)]
    read += [path for name, path in vars(args).items() if name != "output"]
    for path in read:
        if not isinstance(path, Path) or not path.exists():
            continue
        is_sample = written.suffix.lower() in SAMPLE_SUFFIXES and path.resolve() in written.resolve().parents
        if is_sample or written.samefile(path):
            raise RequestError(f"-o {written} would overwrite what is read from {path}: choose another file")
    if written.suffix.lower() in MODEL_SUFFIXES:
        raise RequestError(f"-o {written} would overwrite a model: choose another file")


COMMANDS: Registry[Command] = Registry("command", "graphrewrite.commands.builtin")


def command(scope: Scope, example: str, *arguments: Argument) -> Callable[[Action], Action]:
    """Registers a function as the command that its example begins with. Its docstring is the help."""

    def register(action: Action) -> Action:
        name = example.split()[0]
        COMMANDS.add(name, Command(name, action, scope, example, arguments))
        return action

    return register
