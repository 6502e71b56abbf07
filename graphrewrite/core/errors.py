"""The errors that users see: one line that names the cause, and no traceback."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from graphrewrite.core.footprint import Footprint


class GraphRewriteError(Exception):
    """Something that the user can mend."""

    names_file = False


class ModelError(GraphRewriteError):
    """A model or a data file is malformed, or uses what isn't supported."""


class RequestError(GraphRewriteError):
    """The model is fine, but what was asked of it can't be done."""


class FlashError(RequestError):
    """The code and the constants exceed the budget, even with nothing spent on speed."""

    def __init__(self, footprint: Footprint, condition: str = "") -> None:
        total, constants, budget = footprint
        taken = f"{total} bytes of flash, {constants} of them for constants"
        super().__init__(f"{condition}the model takes {taken}, which is more than {budget}")
        self.footprint = footprint


class MatcherError(GraphRewriteError):
    """A matcher is wrongly defined, has crashed, or has changed a result."""


def check(condition: object, cause: str) -> None:
    """Raises a ModelError unless the condition holds."""
    if not condition:
        raise ModelError(cause)


@contextmanager
def located(place: object) -> Iterator[None]:
    """Puts a place, such as a layer's name, in front of any error raised inside."""
    try:
        yield
    except GraphRewriteError as error:
        error.args = (f"{place}: {error}",)
        raise


@contextmanager
def in_file(path: object, kind: type[GraphRewriteError] = ModelError) -> Iterator[None]:
    """Puts a file's name in front of any such error raised inside that doesn't name one yet."""
    try:
        yield
    except kind as error:
        if not error.names_file:
            error.args, error.names_file = (f"{path}: {error}",), True
        raise


def unknown(kind: str, name: str, known: Iterable[str]) -> RequestError:
    """The error for a misspelt name, with the nearest ones."""
    names = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), names) or [s for s in names if name.lower() in s][:3]
    if nearest:
        return RequestError(f"no {kind} {name!r}; did you mean {' or '.join(names[s] for s in nearest)}?")
    choices = f"; choose from {', '.join(names.values())}" if 0 < len(names) <= 24 else ""
    return RequestError(f"no {kind} {name!r}{choices}")
