"""What the rest of the tool knows about a model format."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeAlias

from attrs import field, frozen
from numpy.typing import ArrayLike

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.registry import Registry
from graphrewrite.core.target import Needs
from graphrewrite.core.types import Shape


@frozen(kw_only=True)
class ReadOptions:
    """What a reader may need to fix shapes. One that has no use for an option leaves it to its caller."""

    input_shapes: Mapping[str, Shape] = field(factory=dict)
    bind: Mapping[str, ArrayLike] = field(factory=dict)
    """Inputs that the caller will make constants. A reader may use their values, but keeps them among the inputs."""


@frozen(kw_only=True)
class WriteOptions:
    opset: int | None = None


@frozen
class Writer:
    write: Callable[[NNGraph, Path, WriteOptions], None]
    """Writes a file or a folder, and any companions beside it, in an empty folder. It doesn't change the graph."""
    needs: Callable[[NNGraph, WriteOptions], Needs] = field(default=lambda graph, options: Needs(keeps_defaults=True))
    """What to optimize for. `write` must take a graph that doesn't meet it, too."""
    keeps_symbols: bool = False
    """Whether `write` takes symbolic dimensions. If not, they are fixed first."""


Reader: TypeAlias = Callable[[Path, ReadOptions], NNGraph]

_FORMATS = ("tflite", "grw", "nnir", "onnx")
MODEL_SUFFIXES = tuple(f".{name}" for name in _FORMATS)
READERS: Registry[Reader] = Registry("model format", *(f"graphrewrite.importers.{name}.reader" for name in _FORMATS))
WRITERS: Registry[Writer] = Registry("model format", *(f"graphrewrite.generators.{name}.writer" for name in _FORMATS))
NODE_COUNTERS: Registry[Callable[[Path], int]] = Registry("model format")
"""They count a file's nodes as other tools do. A format's reader adds its own."""
