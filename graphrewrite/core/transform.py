"""Changes to a model's interface or precision. Unlike matchers, they run only on request."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeAlias

from graphrewrite.core.collector import collector_paused
from graphrewrite.core.fixing import keeping_symbols
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.registry import Registry

Options = ParamSpec("Options")
Transform: TypeAlias = Callable[Concatenate[NNGraph, Options], NNGraph]

TRANSFORMS: Registry[Callable[..., Any]] = Registry("transform", "graphrewrite.matchers.builtin")


def transform(function: Transform[Options]) -> Transform[Options]:
    """Registers a function from a graph to a new one. Its name, signature and docstring make a command.

    Its options may be int, float, str or bool, or sequences of these. If it needs lengths, it gets fixed shapes.
    """

    @wraps(function)
    def transformed(graph: NNGraph, /, *args: Options.args, **kwargs: Options.kwargs) -> NNGraph:
        with collector_paused():
            return keeping_symbols(lambda each: function(each, *args, **kwargs), graph)

    TRANSFORMS.add(function.__name__.replace("_", "-"), transformed)
    return transformed
