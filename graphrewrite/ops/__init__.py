"""The operators, a file for each family. One set serves every format.

Each has a builder here, such as `ops.leaky_relu(x, 0.1)`, and a class, such as `ops.LeakyReluParameters`. These names
load on first use, so that a job imports only the operators that it needs.
"""

import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any


def _hides_builder(name: str, found: object) -> bool:
    """Whether it is a module with the name of an operator in it, as `softmax` is."""
    return isinstance(found, ModuleType) and hasattr(found, f"{name.title().replace('_', '')}Parameters")


class _Package(ModuleType):
    def __setattr__(self, name: str, found: Any) -> None:
        """Importing a module binds it here."""
        if not _hides_builder(name, found):
            super().__setattr__(name, found)


sys.modules[__name__].__class__ = _Package


def _exports() -> dict[str, Any]:
    exports: dict[str, Any] = import_module(f"{__name__}.builders").exports()
    return exports


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return list(_exports())
    if not name.startswith("_"):
        if find_spec(f"{__name__}.{name}") and not _hides_builder(name, module := import_module(f"{__name__}.{name}")):
            return module
        if name in (exports := _exports()):
            globals().update(exports)
            return exports[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(_exports())
