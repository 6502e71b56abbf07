"""The operators, a file for each family. One set serves every format.

Each has a builder here, such as `ops.leaky_relu(x, 0.1)`, and a class, such as `ops.LeakyReluParameters`. These names
load on first use, so that a job imports only the operators that it needs.
"""

import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

_ALSO_MODULES = ("resize", "softmax")


class _Package(ModuleType):
    def __setattr__(self, name: str, found: Any) -> None:
        """Importing a module binds it here, where it would hide the builder of the same name."""
        if name not in _ALSO_MODULES:
            super().__setattr__(name, found)


sys.modules[__name__].__class__ = _Package


def _exports() -> dict[str, Any]:
    exports: dict[str, Any] = import_module(f"{__name__}.builders").exports()
    return exports


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return list(_exports())
    is_ours = name in _ALSO_MODULES or not (name.startswith("_") or find_spec(f"{__name__}.{name}"))
    if is_ours and name in (exports := _exports()):
        globals().update(exports)
        return exports[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(_exports())
