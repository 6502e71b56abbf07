"""What the Armv6-M microkernels share. Only their sums are assembly, since C does the rest as well."""

from collections.abc import Sequence
from typing import Any

from graphrewrite.generators.c.definitions import Sources, assembly
from graphrewrite.generators.c.microkernels.portable import c_types
from graphrewrite.generators.c.microkernels.records import Records
from graphrewrite.generators.c.source import Definition
from graphrewrite.generators.c.thumb.conditions import thumb_condition

EPILOGUE_CYCLES = 30
_SOURCES = Sources(__file__)
_CONDITION = thumb_condition("USE_THUMB", {})


def around_sums(
    kind: str, stem: str, records: Records, parameters: Sequence[str], arguments: Sequence[str], **values: Any
) -> Definition:
    """A microkernel with `parameters`. For each channel, it passes `arguments` to a function that makes the sums."""
    values |= {"records": records, **c_types(records)}
    inner = [*arguments, "int32_t *sums"]
    twin = _SOURCES.define(f"{kind}_sums.c.j2", f"sums_{stem}", parameters=inner, **values)
    sums = assembly(twin, inner, _CONDITION, _SOURCES.render(f"{kind}_sums.S.j2", **values))
    needs = [*records.needs, sums]
    return _SOURCES.define(f"{kind}.c.j2", f"{kind}_{stem}", needs, parameters=parameters, sums=sums, **values)
