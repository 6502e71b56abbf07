"""Loads plugins: modules that define matchers, or that register operators, formats, kernels and targets."""

import importlib.metadata
import importlib.util
import sys
import traceback
from collections.abc import Callable
from functools import cache
from os import PathLike
from pathlib import Path
from types import ModuleType

from graphrewrite.core.errors import GraphRewriteError, RequestError
from graphrewrite.core.matcher import MATCHERS, register_matchers
from graphrewrite.core.progress import LOG

ENTRY_POINT_GROUP = "graphrewrite.plugins"


def load_plugin(path: str | PathLike[str]) -> None:
    """Runs a Python file, or a package's folder, as a plugin. Loading it again replaces what it defined."""
    path = Path(path, "__init__.py") if Path(path).is_dir() else Path(path)
    stem = path.resolve().parent.name if path.name == "__init__.py" else path.stem
    spec = importlib.util.spec_from_file_location(f"graphrewrite_plugin_{stem}", path)
    if spec is None or not path.is_file():
        raise RequestError(f"plugin {path}: no such Python file")

    def execute() -> ModuleType:
        for name in [name for name in sys.modules if name.startswith(f"{spec.name}.")]:
            del sys.modules[name]
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        # Compiled afresh: cached bytecode would hide an edit made within the same second.
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
        return module

    _register(str(path), execute)


@cache
def load_installed_plugins() -> None:
    """Loads every installed plugin, once. A broken one is named, and the others go on."""
    for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            _register(entry.name, entry.load)
        except RequestError as error:
            LOG.warning("%s", error)


def _register(name: str, execute: Callable[[], ModuleType]) -> None:
    MATCHERS.load_builtin()  # First, so that a plugin's rule replaces a built-in one of the same name.
    try:
        earlier = set(sys.modules)
        plugin = execute()
        package = f"{plugin.__name__.partition('.')[0]}."
        # Its rules may be in any module of its package, or in one that it is the first to import.
        for key, module in list(sys.modules.items()):
            is_its_own = key.startswith(package) or key not in earlier
            if is_its_own and isinstance(module, ModuleType) and not key.startswith("graphrewrite."):
                register_matchers(module)
        register_matchers(plugin, imported=True)
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == name]
        cause = str(error) if isinstance(error, GraphRewriteError) else f"{type(error).__name__}: {error}"
        raise RequestError(f"plugin {name}{f', line {lines[-1]}' if lines else ''}: {cause}") from error
