"""The names and shapes that a model's inputs and outputs had before they were fitted to MIVisionX.

They stand in a file of their own beside graph.nnir, which MIVisionX doesn't read.
"""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from graphrewrite.core.errors import ModelError
from graphrewrite.core.types import Shape
from graphrewrite.importers.nnir.text import Declaration

INTERFACE_FILE = "interface.json"


class Original(NamedTuple):
    name: str
    shape: Shape


def store_originals(folder: Path, originals: Mapping[str, Original]) -> None:
    entries = {name: original._asdict() for name, original in originals.items()}
    (folder / INTERFACE_FILE).write_text(json.dumps(entries) + "\n", "utf-8")


def originals_in(folder: Path) -> dict[str, Original]:
    """By their names in graph.nnir."""
    if not (path := folder / INTERFACE_FILE).is_file():
        return {}
    try:
        entries = json.loads(path.read_bytes())
        return {name: Original(str(entry["name"]), tuple(map(int, entry["shape"]))) for name, entry in entries.items()}
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise ModelError(f"{INTERFACE_FILE} is damaged; the folder opens without it") from error


def original_of(tensor: Declaration, originals: Mapping[str, Original]) -> Original:
    """An entry no longer counts once another tool has changed the tensor's size."""
    found = originals.get(tensor.name)
    return found if found and math.prod(found.shape) == tensor.type.size else Original(tensor.name, tensor.type.shape)
