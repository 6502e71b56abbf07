"""The operator table that the reader and the writer share. Plugins add to it with `reads` and `writes`."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from types import NoneType
from typing import Any, NamedTuple, TypeAlias, TypeVar, get_args

from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.registry import Registry
from graphrewrite.importers.tflite import schema

Results: TypeAlias = Value | Sequence[Value]
Handler = TypeVar("Handler", bound=Callable[..., Results])


class Entry(NamedTuple):
    read: Callable[..., Results]
    options_table: str
    """The name of its table of options. It is empty if the operator has none, or custom ones."""
    optional: tuple[bool, ...]
    """For each operand that `read` names, whether it may be absent."""
    more_optional: bool | None
    """Whether further operands may be absent, or None if there can't be any."""


class Writing(NamedTuple):
    write: Callable[..., Results]
    last: bool = False
    """Whether the node is written after all others, since one of those may fuse it."""
    states: int = 0


CODES: Registry[Entry] = Registry("TFLite operator", "graphrewrite.importers.tflite.builtin")
WRITINGS: dict[type[Parameters], Writing] = {}
STATEFUL_WRITINGS: dict[type[Parameters], Writing] = {}


def reads(*codes: str, options: str = "") -> Callable[[Handler], Handler]:
    """Registers `handler(layer, *operands)`, which gives drafts of the results of a builtin or custom operator.

    An operand that may be None can be absent. A handler that declines (`require`) leaves the operator opaque.
    `options` names the table of a builtin's options, where that isn't named after it.
    """

    def register(handler: Handler) -> Handler:
        operands = list(inspect.signature(handler).parameters.values())[1:]
        optional = [operand.default is None or NoneType in get_args(operand.annotation) for operand in operands]
        more = optional.pop() if operands and operands[-1].kind is inspect.Parameter.VAR_POSITIONAL else None
        for code in codes:
            table = options or _table_named_after(code)
            CODES.add(code, Entry(handler, table, tuple(optional), more))
        return handler

    return register


def writes(*kinds: type[Parameters], last: bool = False) -> Callable[[Handler], Handler]:
    """Registers `handler(node, result_type, *operands)`, which gives drafts that compute what the node does.

    They may be TFLite operators, from `spelling.emit`, or any others, which are then written in turn. A handler
    declines (`require`) with the reason why the format can't hold the node.
    """

    def register(handler: Handler) -> Handler:
        WRITINGS.update(dict.fromkeys(kinds, Writing(handler, last)))
        return handler

    return register


def writes_with_states(kind: type[Parameters], states: int) -> Callable[[Handler], Handler]:
    """Registers `handler(node, result_type, operands, *variables)`, which gives the draft of a node's first result.

    It is called where the last operands and results are graph states that the operator can keep in its variables.
    """

    def register(handler: Handler) -> Handler:
        STATEFUL_WRITINGS[kind] = Writing(handler, states=states)
        return handler

    return register


@cache
def _options_tables() -> dict[str, str]:
    return {name.removesuffix("Options").lower(): name for name in schema.numbers("BuiltinOptions")}


def _table_named_after(code: str) -> str:
    return _options_tables().get(code.replace("_", "").lower(), "")


def options_table_of(code: str) -> str:
    return CODES[code].options_table if code in CODES else _table_named_after(code)


def default_options(table: str) -> dict[str, Any]:
    fields = schema.fields(table) if table else {}
    return {name: None if field.kind == schema.OFFSET else field.default for name, field in fields.items()}
