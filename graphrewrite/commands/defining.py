"""The command that defines a rule from an equation."""

from argparse import Namespace
from pathlib import Path

from graphrewrite import files, rules
from graphrewrite.commands import arguments
from graphrewrite.commands.command import Argument, Scope, command, output
from graphrewrite.commands.session import Session
from graphrewrite.core import engine
from graphrewrite.core.errors import MatcherError, RequestError
from graphrewrite.core.matcher import MATCHERS, groups

_HEAD = "from graphrewrite import rule\n\n"


@command(
    Scope.NOTHING,
    'rule square "Pow(x, 2) => x * x"',
    Argument("name", metavar="NAME"),
    Argument("equation", metavar="EQUATION", nargs="+", help="pattern => replacement"),
    Argument("--group", default="cleanup", metavar="NAME", help="cleanup by default; a new one runs only when asked"),
    arguments.flag("--exact", "it changes no bit, so it may work on integers and before steps"),
    output("the plugin to add it to, NAME.py by default", metavar="FILE.py"),
)
def rule(session: Session, args: Namespace) -> None:
    """Defines a matcher by an equation, checks it on examples of its own making, and saves it as a plugin.

    It is checked on the open model too. A rule that fails is neither defined nor saved.
    """
    from graphrewrite.testing.checking import check_matcher

    name, equation = args.name.lower(), " ".join(args.equation)
    if name in groups() or (name in MATCHERS and MATCHERS[name].__module__.startswith("graphrewrite.matchers.")):
        raise RequestError(f"{name} names a group or a built-in matcher: choose another name")
    made = rules.rule(name, equation, group=args.group, exact=args.exact)
    fits = len(engine.optimize(session.graph.copy(), [made], verify=True).steps) if session.past else 0
    try:
        checked = check_matcher(made)
    except AssertionError as error:
        if not (fits and error.__cause__ is None):  # The model may hold a match that no random graph has.
            raise MatcherError(str(error)) from error
        checked = 0
    path = args.output or Path(f"{name.replace('-', '_')}.py")
    options = f", group={args.group!r}" * (args.group != "cleanup") + ", exact=True" * args.exact
    _save(path, f"rule({name!r}, ", f"{equation!r}{options})\n")
    MATCHERS.add(name, made)
    in_model = f", and fits the model {fits} time{'s' * (fits != 1)}" if session.past else ""
    verdict = f"was verified on {checked} graphs" if checked else "was verified on no graph of its own"
    session.out.say(f"{name} {verdict}{in_model}; wrote {path}")


def _save(path: Path, start: str, end: str) -> None:
    """Puts a rule's line in a plugin that this command wrote, in the place of an earlier one of the same name."""
    text = path.read_text("utf-8", "replace") if path.exists() else _HEAD
    if path.suffix != ".py" or not text.startswith(_HEAD):
        raise RequestError(f"{path} is no plugin that `rule` wrote: choose another .py file with -o")
    kept = [f"{line}\n" for line in text.splitlines() if not (line.startswith(start) and line.endswith(")"))]
    with files.staged(path) as staged:
        staged.write_text("".join([*kept, start, end]), "utf-8")
