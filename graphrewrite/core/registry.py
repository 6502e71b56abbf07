"""Tables of named things. What is built in enters them the same way as a plugin's."""

import importlib
import pkgutil
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Generic, TypeVar

from graphrewrite.core.errors import unknown

Entry = TypeVar("Entry")


class Registry(Mapping[str, Entry], Generic[Entry]):
    """Entries by name. The modules that add the built-in ones are imported in turn, only as far as a look-up needs."""

    def __init__(self, kind: str, *modules: str) -> None:
        self.kind = kind
        self._modules = modules
        self._entries: dict[str, Entry] = {}

    def add(self, name: str, entry: Entry) -> Entry:
        self._entries[name] = entry
        return entry

    def loaded(self, name: str) -> Entry | None:
        """The entry if it is there already, without importing anything."""
        return self._entries.get(name)

    def find(self, name: str) -> Entry:
        """The entry, or an error that offers the nearest names."""
        for key in (name, name.lower()):
            if key in self:
                return self[key]
        raise unknown(self.kind, name, self)

    def __getitem__(self, name: str) -> Entry:
        for module in sorted(self._modules, key=lambda module: name not in module):  # The likeliest first.
            if name in self._entries:
                break
            importlib.import_module(module)
        return self._entries[name]

    def load_builtin(self) -> None:
        for module in self._modules:
            importlib.import_module(module)

    def __iter__(self) -> Iterator[str]:
        self.load_builtin()
        return iter(list(self._entries))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def import_submodules(package: str) -> list[ModuleType]:
    """Imports every module below a package, in the order of their names."""
    found = pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}.")
    return [importlib.import_module(module.name) for module in found]
