"""When a build for a Cortex-M can use assembly, and which flags stop it."""

from collections.abc import Mapping

from graphrewrite.generators.c.definitions import assembly_condition
from graphrewrite.generators.c.source import Definition

NEEDS_R9 = {"defined(__ARM_RWPI)": "-frwpi reserves r9, which they use"}


def thumb_condition(name: str, obstacles: Mapping[str, str]) -> Definition:
    return assembly_condition(name, "defined(__thumb__) || defined(__ICCARM__)", obstacles)
