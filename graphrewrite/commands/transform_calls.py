"""Calls a transform as users write it. Its options come from its signature."""

import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args, get_origin

from graphrewrite.api import load
from graphrewrite.commands.command import UsageError, list_of
from graphrewrite.core.errors import unknown
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.transform import TRANSFORMS

_TRUTHS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def _options(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    parameters = list(inspect.signature(function, eval_str=True).parameters.values())[1:]
    return {parameter.name.replace("_", "-"): parameter for parameter in parameters}


def usage(name: str) -> str:
    options = _options(TRANSFORMS[name]).items()
    return " ".join([name, *(key.upper() if p.default is p.empty else f"[{key}=...]" for key, p in options)])


def _converter(annotation: Any) -> Callable[[str], Any]:
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return str
    if origin is types.UnionType:
        return _converter(inner[0])
    if origin in (Sequence, list, tuple):
        return list_of(_converter(inner[0]))
    if annotation is NNGraph:
        return load
    if annotation is bool:
        return lambda text: _TRUTHS[text.lower()]
    return annotation if annotation in (int, float) else str


def transformed(graph: NNGraph, name: str, words: Sequence[str]) -> NNGraph:
    """Each word is an option, in order or as KEY=VALUE."""
    function = TRANSFORMS.find(name)
    options, settings = _options(function), {}
    try:
        for position, word in enumerate(words):
            key, equals, text = word.partition("=")
            if not equals:
                key, text = list(options)[position], word
            if key not in options:
                raise unknown("option", key, options)
            settings[options[key].name] = _converter(options[key].annotation)(text)
        inspect.signature(function).bind(graph, **settings)
    except (LookupError, TypeError, ValueError) as error:
        raise UsageError(f"the call is `transform {usage(name.lower())}`") from error
    result: NNGraph = function(graph, **settings)
    return result
