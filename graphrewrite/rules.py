"""The short form of a matcher: a pattern's text with a function, or one equation."""

import inspect
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, overload

from graphrewrite.core.errors import MatcherError, ModelError, located
from graphrewrite.core.matcher import Declined, Faithfulness, Match, Matcher, Replacements, require
from graphrewrite.core.node import Value, drafts_behind
from graphrewrite.core.patterns import Pattern
from graphrewrite.core.terminals import OpaqueParameters

Replace = Callable[..., Value | Sequence[Value]]


class ShortRule(Matcher):
    """It declines where its replacement has another type, or can't be built on these operands.

    It counts as exact where it only moves elements, or defines unknown operators, whose rounding nothing specifies.
    """

    _is_exact = False

    def check_replacements(self, match: Match, replacements: Replacements) -> None:
        for old, new in replacements.items():
            require(
                old.type == new.type or not old.type.static,
                f"its replacement is {new.type}, and not of the type of {old}",
            )
        nodes = [*match.nodes, *(draft.node for draft in drafts_behind(replacements.values()))]
        moves = all(node.selects or hasattr(node, "constant_data") for node in nodes)
        self._is_exact = moves or all(isinstance(node, OpaqueParameters) for node in match.nodes)
        if not self._is_exact:
            self.check_faithful_enough(replacements)

    def rounds(self, match: Match | None) -> bool:
        return not self._is_exact and super().rounds(match)


@overload
def rule(pattern: str | Pattern, /, *, group: str = ..., exact: bool = ...) -> Callable[[Replace], type[Matcher]]: ...
@overload
def rule(name: str, equation: str, /, *, group: str = ..., exact: bool = ...) -> type[Matcher]: ...
def rule(first: Any, equation: str = "", /, *, group: str = "cleanup", exact: bool = False) -> Any:
    """Makes a matcher, as `@rule("pattern")` on a function of its captures, or as `rule(NAME, "pattern => value")`.

    Unless it is `exact`, the engine keeps it from integers, poles and steps wherever it computes anything.
    """
    module = sys._getframe(1).f_globals

    def define(name: str, pattern: Any, replace: Replace, arguments: Sequence[str], doc: str) -> type[Matcher]:
        def method(self: Matcher, **captures: Any) -> Any:
            try:
                return replace(**captures)
            except (ModelError, ArithmeticError) as error:
                raise Declined(f"its replacement can't be built: {error}") from error

        named = [inspect.Parameter(each, inspect.Parameter.POSITIONAL_OR_KEYWORD) for each in ("_self", *arguments)]
        vars(method)["__signature__"] = inspect.Signature(named)
        faithfulness = Faithfulness.EXACT if exact else Faithfulness.ROUNDING
        members = {"name": name, "group": group, "faithfulness": faithfulness, "pattern": pattern, "replace": method}
        return type(name, (ShortRule,), members | {"__doc__": doc, "__module__": module.get("__name__", "")})

    def decorate(function: Replace) -> type[Matcher]:
        name, arguments = function.__name__.replace("_", "-").lower(), list(inspect.signature(function).parameters)
        return define(name, first, function, arguments, function.__doc__ or str(first))

    if not equation:
        if isinstance(first, str) and "=>" in first:
            raise MatcherError(f'an equation needs a name, as in rule("my-rule", {first!r})')
        return decorate
    if not re.fullmatch(r"[a-z][a-z0-9_-]*", first):
        raise MatcherError(f"{first!r} can't name a rule: use lower-case letters, digits and hyphens")
    from graphrewrite.equations import read_equation

    with located(first):
        pattern, replace, arguments = read_equation(equation)
    made = define(first, pattern, replace, arguments, equation)
    module.setdefault("__rules__", []).append(made)  # So that it is found even if no variable holds it.
    return made
