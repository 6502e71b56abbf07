"""Turns templates into `Definition`s whose names tell their variants apart."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from attrs import evolve

from graphrewrite.generators.c.source import Definition
from graphrewrite.generators.templating import Templates

_PLACEHOLDER = "$name"
_PRODUCT = re.compile(r"(?:(?<=[-+=,] )|(?<=[(\[]))(\d+) \* (\d+)(?![\w.])")
_NO_EFFECT = re.compile(r" \* 1(?![\w.])| \+ 0(?=[)\],;])|(?<=[(\[])0 \+ |(?<== )-(?=0[,;])")


class Sources(Templates):
    """The `templates` folder beside a module."""

    def __init__(self, module_file: str) -> None:
        super().__init__(Path(module_file).parent / "templates")

    def define(
        self,
        template: str,
        stem: str,
        /,
        needs: Sequence[Definition] = (),
        headers: Sequence[str] = (),
        **values: object,
    ) -> Definition:
        """Renders a function called `{{ name }}`: `stem` and a digest of its text, so that equal variants are one."""
        lines = self.render(template, name=_PLACEHOLDER, **values).split("\n")
        return named(stem, "\n".join(map(_tidied, lines)), needs, headers)


@lru_cache(1 << 14)
def _tidied(text: str) -> str:
    """Spares the reader the likes of `2 * 1 + 0`, which templates leave wherever a stride or an offset is trivial."""
    for _ in range(2):
        text = _NO_EFFECT.sub("", _PRODUCT.sub(lambda product: str(int(product[1]) * int(product[2])), text))
    return re.sub(r" \+ -(?=\d+[)\],;])", " - ", text)


def named(stem: str, text: str, needs: Sequence[Definition] = (), headers: Sequence[str] = ()) -> Definition:
    name = f"{stem}_{hashlib.sha256(text.encode()).hexdigest()[:6]}"
    return Definition(name, text.replace(_PLACEHOLDER, name), tuple(needs), tuple(headers))


def stem_of(function: Definition) -> str:
    return function.name.rpartition("_")[0]


_SOURCES = Sources(__file__)


def assembly_condition(name: str, family: str, obstacles: Mapping[str, str]) -> Definition:
    """The macro `name`, which is true if the build can use a target's assembly.

    `family` and the keys of `obstacles` are tests for the preprocessor. A build for the family that meets an obstacle
    gets its text as a warning. Other builds, such as tests on a desktop, get the portable C in silence.
    """
    obstacles = {"!defined(__GNUC__)": "they need GCC or clang", **obstacles}
    return Definition(name, _SOURCES.render("condition.h.j2", name=name, family=family, obstacles=obstacles))


def assembly(twin: Definition | str, parameters: Sequence[str], condition: Definition, listing: str) -> Definition:
    """A function written in assembly where the macro `condition` is true, and else the portable C of `twin`.

    `listing` is the whole body, with its return. A line that starts with `//` is a comment. A function that is
    called only where `condition` is true needs no twin, and gives the stem of its name instead.
    """
    lines = [" ".join(words) for line in listing.splitlines() if (words := line.split())]
    if isinstance(twin, str):
        twin = Definition(f"{twin}_", "")
    portable = twin.text.replace(twin.name, _PLACEHOLDER)
    function = _SOURCES.define(
        "assembly.c.j2",
        stem_of(twin),
        [condition, Definition("NAKED", _SOURCES.render("naked.h.j2")), *twin.needs],
        twin.headers,
        condition=condition.name,
        parameters=parameters,
        body=_quoted(lines),
        portable=portable,
    )
    return evolve(function, listing=lines)


def rescheduled(function: Definition, scheduler: Callable[[Sequence[str]], Sequence[str]]) -> Definition:
    if not function.listing:
        return function
    lines = scheduler(function.listing)
    return evolve(function, text=function.text.replace(_quoted(function.listing), _quoted(lines)), listing=lines)


def _quoted(lines: Sequence[str]) -> str:
    return _SOURCES.render("listing.c.j2", lines=lines).rstrip()
