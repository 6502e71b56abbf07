"""Brings the nodes of older files up to the current version.

A new field with a default needs no migration. To rename, remove or redefine an operator or a field, raise
`codec.VERSION`, add a function to MIGRATIONS, and keep a file of the old version in tests/formats.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from graphrewrite.core.nesting import Body
from graphrewrite.core.node import Value

Apply: TypeAlias = Callable[[Any, Sequence[Value]], Sequence[Value]]
"""Drafts the results of a node as the same file stores it, given its operands."""
Stored: TypeAlias = tuple[str, dict[str, Any]]
"""An operator's name and its fields, as JSON holds them."""


def _nest_as_bodies(name: str, fields: dict[str, Any], operands: Sequence[Value], apply: Apply) -> Stored:
    """Version 1 held inner nodes as fields. A step's operands are places among the operands and earlier results."""
    count = len(operands)
    match name:
        case "Fused":
            steps = [(fields["body"], list(range(count))), (fields["activation"], [count])]
        case "Residual":
            steps = [(fields["body"], list(range(count - 1))), (fields["join"], [count, count - 1])]
        case "Composite" | "Region" | "Shuffle":
            steps = fields["steps"]
        case _:
            return name, fields

    def build(*inputs: Value) -> list[Value]:
        values = list(inputs)
        for node, places in steps:
            values += apply(node, [values[place] for place in places])
        return [values[place] for place in fields.get("results", [-1])]

    kept: dict[str, Any] = {key: fields[key] for key in ("format", "op_type", "payload") if key in fields}
    return name, {"body": Body.of([operand.type for operand in operands], build), **kept}


MIGRATIONS: dict[int, Callable[[str, dict[str, Any], Sequence[Value], Apply], Stored]] = {2: _nest_as_bodies}
"""By the version that each leads to, oldest first."""


def migrated(stored: Any, version: int, operands: Sequence[Value], apply: Apply) -> list[Any]:
    """A node from a file of this version, as the current one would store it."""
    name, fields = stored
    for target, migrate in MIGRATIONS.items():
        if version < target:
            name, fields = migrate(name, fields, operands, apply)
    return [name, fields]
