"""The commands for transforms."""

from argparse import Namespace

from graphrewrite.commands.command import Argument, Scope, command
from graphrewrite.commands.session import Session
from graphrewrite.commands.transform_calls import transformed, usage
from graphrewrite.core.transform import TRANSFORMS
from graphrewrite.reports.describe import headline, summary_of


@command(Scope.NOTHING, "transforms")
def transforms(session: Session, args: Namespace) -> None:
    """Lists the transforms: changes of interface or precision, which run only on request."""
    session.out.table([{"transform": usage(name), "does": summary_of(TRANSFORMS[name])} for name in sorted(TRANSFORMS)])


@command(
    Scope.CHANGES,
    "transform append-topk k=5",
    Argument("name", metavar="NAME", completes=lambda _: TRANSFORMS, help="one of those that `transforms` lists"),
    Argument("settings", metavar="VALUE", nargs="*", help="its options, in order or as NAME=VALUE"),
)
def transform(session: Session, args: Namespace) -> None:
    """Changes the model's interface or precision: batch size, layout, float16, TopK and more."""
    session.commit(transformed(session.graph, args.name, args.settings))
    session.out.say(headline(session.graph))
