"""Makes a kernel from the body of a C function: its parameters and its helpers are whatever the body mentions."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphrewrite.core.fixedpoint import fixed
from graphrewrite.core.node import Value
from graphrewrite.core.types import Array
from graphrewrite.generators.c import fixedpoint
from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.emit.unit import runtime, wrap
from graphrewrite.generators.c.kernel import COUNT, FIRST_ROW, ROW_COUNT, SCRATCH, Kernel, Layer, Slot
from graphrewrite.generators.c.kernels.general.integer_forms import rescaled
from graphrewrite.generators.c.kernels.general.scalars import plus, stored
from graphrewrite.generators.c.kernels.long_sums import LONG_SUM, Total
from graphrewrite.generators.c.source import Definition, Struct, c_type
from graphrewrite.generators.templating import identifier

SOURCES = Sources(__file__)
SOURCES.environment.globals.update(fixed=fixed, plus=plus, stored=stored, rescaled=rescaled, Total=Total)
SOURCES.environment.filters["c_type"] = lambda tensor: c_type(tensor.dtype.numpy)
_SLOT_TYPES = {COUNT: "int32_t ", FIRST_ROW: "int32_t ", ROW_COUNT: "int32_t ", SCRATCH: "void *"}
_INDENT = "    "

Offer: TypeAlias = Value | Array | Struct | Slot


def routine(
    layer: Layer[Any],
    body: str,
    offered: Mapping[str, Offer],
    *,
    needs: Sequence[Definition] = (),
    **details: Any,
) -> Kernel:
    """The kernel with this body, which may use what is `offered` and `count`. `details` are a Kernel's."""
    mentioned = _identifiers(body)
    taken = {name: argument for name, argument in {**offered, "count": COUNT}.items() if name in mentioned}
    apart = details.get("overlap") is None
    parameters = [_declaration(layer, argument, apart) + name for name, argument in taken.items()]
    returns = "int" if details.get("can_fail") else "void"
    return Kernel(function(layer.op.kind, parameters, body, needs, returns), list(taken.values()), **details)


def function(
    stem: str, parameters: Sequence[str], body: str, needs: Sequence[Definition] = (), returns: str = "void"
) -> Definition:
    helpers, headers = _dependencies(_identifiers(" ".join([*parameters, body])))
    listed = wrap(", ".join(parameters) or "void")
    return SOURCES.define(
        "routine.c.j2",
        identifier(stem),
        [*needs, *helpers],
        headers,
        returns=returns,
        parameters=listed,
        body=_indented(body),
    )


def _dependencies(mentioned: set[str]) -> tuple[list[Definition], list[str]]:
    helpers = [helper for name in sorted(mentioned) if (helper := helper_named(name))]
    return helpers, ["math.h"] if mentioned & {"float", "double"} else []


def _declaration(layer: Layer[Any], argument: Offer, apart: bool) -> str:
    if isinstance(argument, Slot):
        return _SLOT_TYPES[argument]
    if isinstance(argument, Struct):
        return f"const {argument.type} *"
    if isinstance(argument, np.ndarray):
        return f"const {c_type(argument.dtype)} *"
    if argument in layer.outputs:
        return f"{c_type(argument.dtype.numpy)} *{'restrict ' * apart}"
    return f"const {c_type(argument.dtype.numpy)} *"


def _identifiers(text: str) -> set[str]:
    return set(re.findall(r"\b[A-Za-z_]\w*", re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)))


def _indented(body: str) -> str:
    """Templates nest loops to any depth, so lines are indented afterwards, by their braces."""
    lines, depth = [], 1
    for line in filter(None, map(str.strip, body.splitlines())):
        lines.append(_INDENT * (depth - line.startswith("}")) + line)
        depth += line.count("{") - line.count("}")
    return "\n".join(lines)


@functools.cache
def helper_named(name: str) -> Definition | None:
    """The fixed-point function, or the macro of templates/helpers/, that has this name."""
    if name == "slide":
        return runtime(name)
    if name == LONG_SUM.name:
        return LONG_SUM
    shared = getattr(fixedpoint, name.upper(), None)
    if isinstance(shared, Definition) and shared.name == name:
        return shared
    if name not in _helper_macros():
        return None
    text = str(_helper_macros()[name]())
    return Definition(name, text, *_dependencies(_identifiers(text) - {name}))


@functools.cache
def _helper_macros() -> dict[str, Any]:
    environment = SOURCES.environment
    files = environment.list_templates(filter_func=lambda name: name.startswith("helpers/"))
    modules = [vars(environment.get_template(file).module) for file in files]
    return {name: macro for module in modules for name, macro in module.items() if not name.startswith("_")}
