"""Graph rewriting that takes trained neural networks to C, Verilog and HLS.

These names load on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphrewrite.public import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name == "__all__" or not (name.startswith("_") or find_spec(f"{__name__}.{name}")):
        public = import_module("graphrewrite.public")
        if hasattr(public, name):
            return getattr(public, name)
    raise AttributeError(f"module 'graphrewrite' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(import_module("graphrewrite.public").__all__)
