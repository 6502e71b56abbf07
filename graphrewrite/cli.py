"""The command line."""

import argparse
import io
import os
import shlex
import sys
from collections.abc import Sequence
from importlib.metadata import version

from graphrewrite.commands import arguments
from graphrewrite.commands.command import COMMANDS, Argument, Parser, Scope, UsageError, user_path
from graphrewrite.commands.scripting import execute, run_lines
from graphrewrite.commands.session import Session
from graphrewrite.core.errors import RequestError
from graphrewrite.plugins import load_installed_plugins, load_plugin
from graphrewrite.reports.terminal import Terminal, explanation

PLUGIN = Argument("--plugin", metavar="FILE", type=user_path, action="append", default=[], help="load a Python plugin")
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0 done, 1 a bad model or a request that can't be met, 2 a wrong call."""
    terminal = Terminal()
    try:
        with terminal.watching():
            _dispatch(terminal, list(sys.argv[1:] if argv is None else argv))
    except SystemExit as ended:
        return int(ended.code or 0)
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        if os.environ.get("GRAPHREWRITE_DEBUG"):
            raise
        terminal.error(explanation(error))
        return 2 if isinstance(error, UsageError) else 1
    return 0


def _dispatch(terminal: Terminal, argv: list[str]) -> None:
    plugins = Parser(prog="graphrewrite", add_help=False)
    PLUGIN.add_to(plugins)
    known, words = plugins.parse_known_args(argv)
    name, words = (words[0], words[1:]) if words else ("shell", [])
    if name.startswith("-"):
        _overview().parse_args([name])
    load_installed_plugins()
    interactive = name.lower() == "shell" and sys.stdin.isatty()
    for path in known.plugin:
        try:
            load_plugin(path)
        except RequestError as error:
            if not interactive:
                raise
            terminal.error(str(error))
    if name.lower() == "shell":
        _shell(Session(terminal), words, known.plugin, interactive)
    else:
        _one_command(terminal, name, words)


def _one_command(terminal: Terminal, name: str, words: list[str]) -> None:
    try:
        command = COMMANDS.find(name)
    except RequestError as error:
        raise UsageError(str(error)) from error
    if command.scope is Scope.SESSION:
        raise UsageError(f"`{command.name}` works in the shell and in scripts: try `graphrewrite shell MODEL`")
    loading = (arguments.MODEL, *arguments.LOADING) if command.takes_model else ()
    args = command.parser([*loading, PLUGIN], command_line=True).parse_intermixed_args(words)
    session = Session(terminal, one_command=command.takes_model)
    if command.takes_model:
        session.open(arguments.load_model(args.model, args), args.model)
    command.run(session, args)


def _shell(session: Session, words: list[str], plugins: Sequence[os.PathLike[str]], interactive: bool) -> None:
    session.history += [f"plugin {shlex.quote(str(path))}" for path in plugins]
    if words:
        parser = COMMANDS["open"].parser([PLUGIN])
        parser.prog, parser.description, parser.epilog = "graphrewrite shell", "Starts the shell.", None
        parser.parse_args(words)
        execute(session, ["open", *words])
    if interactive:
        from graphrewrite.shell import Shell

        Shell(session).cmdloop()
    else:
        run_lines(session, io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig"), "<stdin>")


def _overview() -> argparse.ArgumentParser:
    summaries = {name: c.summary for name, c in sorted(COMMANDS.items()) if c.scope is not Scope.SESSION}
    summaries = {"shell": "Starts the shell, or runs the commands that are piped in. This is the default."} | summaries
    parser = Parser(
        prog="graphrewrite",
        usage="graphrewrite [--plugin FILE] [COMMAND ...]",
        description="Takes a trained network to C for microcontrollers and Verilog or HLS for FPGAs.",
        epilog="commands:\n" + "\n".join(f"  {name:<12}{summary}" for name, summary in summaries.items()),
    )
    parser.add_argument("--version", action="version", version=f"graphrewrite {version('graphrewrite')}")
    PLUGIN.add_to(parser)
    return parser
